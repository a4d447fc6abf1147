"""A repaired point as the checker takes it: with more digits, and the entries that settle each equation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr

from marginqp.certify.cone.enclosure import ConeProposal, Stage
from marginqp.certify.cone.problem import System
from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.certify.repair.least_change import least_change
from marginqp.certify.repair.triangular import split_triangular
from marginqp.core.arrays import Dense, Index, Matrix, Vector
from marginqp.core.balls import Ball
from marginqp.declare.conic import cones

#: Rational elimination takes about a second on a table of this many cells, or with this many rows if dense.
_MOST_CELLS, _MOST_DENSE_ROWS = 1_000_000, 120
#: The most cramped entries that a first attempt moves, and the most equations that are searched for repeats.
_MOST_SPARE, _MOST_SEARCHED_ROWS = 200, 4000
#: An entry that is nearer than this share of its size to a bound moves less, and at first not at all.
_CRAMPED = 1e-4
#: A pivot of the normalised Gram matrix below this marks an equation that depends on the others.
_DEPENDENT = _CRAMPED**3
#: A dependency is guessed in multiples of 1 over this power of two, which the checker can verify exactly.
_DENOMINATOR = 64
#: Whole coefficients below this keep rational elimination quick at any size.
_SMALL_INTEGER = 100
#: Columns beyond a basis that the rational solve may use.
_EXTRA_COLUMNS = 20


def proposals(system: System, draft: PointUnderRepair, repair: Repair) -> Iterator[ConeProposal]:
    """Ways to make the equations exact, cheapest first."""
    v, rows = draft.v, np.flatnonzero(system.rows_in(cones.ZeroCone) | draft.zero_rows)
    equations = system.matrix[rows]
    residuals = equations.times(Ball.exact(v), system.offset[rows])
    if not residuals.magnitude.any():
        yield ConeProposal(v, np.zeros(len(v)))
        return
    (lower, upper), sizes = system.box(outward=False), repair.sizes
    room = np.where(draft.fixed, 0.0, np.maximum(np.minimum(upper - v, v - lower), 0.0))
    plan = partial(_Plan, v, rows, equations.mid, residuals)
    yield from plan(_cautious(v, room, sizes, len(rows))).bounded()
    yield from (bold := plan(np.where(room > 0, sizes, 0.0))).bounded()
    yield from bold.without_redundant(system.matrix.shape[0])
    yield from plan(np.minimum(sizes, room)).rational()


def _cautious(v: Vector, room: Vector, sizes: Vector, count: int) -> Vector:
    """Weights that leave alone the entries that are nearly 0 or nearly at a bound."""
    weights = np.minimum(sizes, np.minimum(np.abs(v), room) / _CRAMPED)
    weights[weights < 100 * _CRAMPED * sizes] = 0.0
    # At a degenerate vertex, too few entries are clear of their bounds. The next roomiest make up for that.
    share = np.where((weights == 0) & (v != 0), room / sizes, 0.0)
    spare = np.argsort(-share)[: min(count, _MOST_SPARE, np.count_nonzero(share > _CRAMPED**3))]
    weights[spare] = np.minimum(100 * _CRAMPED * sizes, room / _CRAMPED**2)[spare]
    return weights


class _Plan:
    """The equations as coupled ones to solve together, and blocks in which each has an entry of its own."""

    def __init__(self, v: Vector, rows: Index, matrix: Matrix, residuals: Ball, weights: Vector) -> None:
        self.v, self.weights, free = v, weights, np.flatnonzero(weights)
        matrix = matrix[:, free]
        used = np.flatnonzero(np.diff(matrix.indptr))
        #: Whether each equation that is not yet exact holds an entry that may move.
        self.possible = np.count_nonzero(residuals.magnitude[used]) == np.count_nonzero(residuals.magnitude)
        matrix, rows, room = matrix[used], rows[used], weights[free]
        least = _CRAMPED * (abs(matrix) @ np.abs(v[free])) + residuals.magnitude[used] / _CRAMPED**2
        coupled, blocks = split_triangular(matrix, np.ones(len(used), dtype=bool), room, room, least, least)
        self.blocks = [Stage(rows[block.rows], free[block.columns], room[block.columns]) for block in blocks]
        matrix = matrix[coupled]
        present = np.flatnonzero(np.bincount(matrix.indices, minlength=len(free)))
        self.matrix, self.rows, self.columns = matrix[:, present], rows[coupled], free[present]
        self.missing = -residuals.mid[used[coupled]]

    def bounded(self, kept: Index | slice = slice(None)) -> Iterator[ConeProposal]:
        """For the checker to prove by a bound on the least singular value."""
        if self.possible:
            tail, weights, coupled = np.zeros(len(self.v)), self.weights[self.columns], []
            if len(self.rows):
                tail[self.columns] = least_change(self.matrix[kept], self.missing[kept], weights)
                coupled = [Stage(self.rows[kept], self.columns, weights)]
            yield ConeProposal(self.v, tail, [*coupled, *self.blocks])

    def without_redundant(self, row_count: int) -> Iterator[ConeProposal]:
        """Without the equations that follow from others, as one does in any network."""
        if self.possible and len(self.rows) and (found := _redundant(self.matrix)) is not None:
            kept, dropped, multiples = found
            placed = sp.csr_array(multiples) @ sp.eye_array(row_count, format="csr")[self.rows[kept]]
            yield replace(next(self.bounded(kept)), redundant=(self.rows[dropped], placed))

    def rational(self) -> Iterator[ConeProposal]:
        """For the checker to solve in rational arithmetic."""
        if self.possible and len(self.rows):
            order = _best_first(self.matrix, self.weights[self.columns])
            if order is not None:
                coupled = Stage(self.rows, self.columns[order], None)
                yield ConeProposal(self.v, np.zeros(len(self.v)), [coupled, *self.blocks])


def _redundant(matrix: Matrix) -> tuple[Index, Index, Dense] | None:
    """Independent rows, the others, and the simple multiples of the first that seem to give the second."""
    if matrix.shape[0] > _MOST_SEARCHED_ROWS or not np.isfinite(gram := (matrix @ matrix.T).toarray()).all():
        return None
    lengths = np.sqrt(gram.diagonal())
    _, pivots, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_DEPENDENT)
    kept, dropped = pivots[:rank] - 1, pivots[rank:] - 1
    if not len(dropped) or not len(kept):
        return None
    multiples = np.linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)]).T
    return kept, dropped, np.round(multiples * _DENOMINATOR) / _DENOMINATOR


def _best_first(matrix: Matrix, weights: Vector) -> Index | None:
    """The columns, with a well-conditioned basis first. None if rationals would be slow or add nothing."""
    count, width = matrix.shape
    whole = np.array_equal(matrix.data, np.round(matrix.data)) and np.abs(matrix.data).max() < _SMALL_INTEGER
    if matrix.nnz > _MOST_CELLS / 4 or (min(count, width) > _MOST_DENSE_ROWS and not whole):
        return None
    if count * width > 10 * _MOST_CELLS or count**2 > _MOST_CELLS:
        return None
    table = matrix.toarray() * weights
    if not np.isfinite(table).all():
        return None
    triangle, order = qr(table / np.abs(table).max(axis=1, keepdims=True), mode="r", pivoting=True)
    if count <= width and abs(triangle[count - 1, count - 1]) > _CRAMPED:
        return None
    return order[: count + _EXTRA_COLUMNS]
