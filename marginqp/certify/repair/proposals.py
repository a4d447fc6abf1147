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
from marginqp.certify.repair.layers import peel
from marginqp.certify.repair.least_change import least_change
from marginqp.core.arrays import Dense, Index, Matrix, Vector
from marginqp.core.balls import Ball
from marginqp.declare.conic import cones

#: Rational elimination takes about a second on a table of this many cells, or with this many rows if dense.
_MOST_CELLS, _MOST_DENSE_ROWS = 1_000_000, 120
#: The most cramped entries that a first attempt moves, and the most equations that are searched for repeats.
_MOST_SPARE, _MOST_THINNED_ROWS = 200, 4000
#: An entry that is nearer than this share of its size to a bound moves less, and at first not at all.
_CRAMPED = 1e-4


def proposals(system: System, draft: PointUnderRepair, repair: Repair) -> Iterator[ConeProposal]:
    """Ways to make the equations exact, cheapest first."""
    v, rows = draft.v, np.flatnonzero(system.rows_in(cones.ZeroCone) | draft.pinned)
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
    yield from bold.thinned(system.matrix.shape[0])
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
    """The equations as a core to solve together, and layers in which each has an entry of its own."""

    def __init__(self, v: Vector, rows: Index, matrix: Matrix, residuals: Ball, weights: Vector) -> None:
        self.v, self.weights, free = v, weights, np.flatnonzero(weights)
        matrix = matrix[:, free]
        used = np.flatnonzero(np.diff(matrix.indptr))
        #: Whether each equation that is not met holds an entry that may move.
        self.possible = np.count_nonzero(residuals.magnitude[used]) == np.count_nonzero(residuals.magnitude)
        matrix, rows, room = matrix[used], rows[used], weights[free]
        least = _CRAMPED * (abs(matrix) @ np.abs(v[free])) + residuals.magnitude[used] / _CRAMPED**2
        core, layers = peel(matrix, np.ones(len(used), dtype=bool), room, room, least, least)
        self.layers = [Stage(rows[layer.rows], free[layer.columns], room[layer.columns]) for layer in layers]
        matrix = matrix[core]
        held = np.flatnonzero(np.bincount(matrix.indices, minlength=len(free)))
        self.matrix, self.rows, self.columns = matrix[:, held], rows[core], free[held]
        self.missing = -residuals.mid[used[core]]

    def bounded(self, kept: Index | slice = slice(None)) -> Iterator[ConeProposal]:
        if self.possible:
            tail, weights, core = np.zeros(len(self.v)), self.weights[self.columns], []
            if len(self.rows):
                tail[self.columns] = least_change(self.matrix[kept], self.missing[kept], weights)
                core = [Stage(self.rows[kept], self.columns, weights)]
            yield ConeProposal(self.v, tail, [*core, *self.layers])

    def thinned(self, row_count: int) -> Iterator[ConeProposal]:
        """Without the equations that follow from others, as one does in any network."""
        if self.possible and len(self.rows) and (found := _redundant(self.matrix)) is not None:
            kept, dropped, multiples = found
            placed = sp.csr_array(multiples) @ sp.eye_array(row_count, format="csr")[self.rows[kept]]
            yield replace(next(self.bounded(kept)), redundant=(self.rows[dropped], placed))

    def rational(self) -> Iterator[ConeProposal]:
        if self.possible and len(self.rows):
            order = _best_first(self.matrix, self.weights[self.columns])
            if order is not None:
                core = Stage(self.rows, self.columns[order], None)
                yield ConeProposal(self.v, np.zeros(len(self.v)), [core, *self.layers])


def _redundant(matrix: Matrix) -> tuple[Index, Index, Dense] | None:
    """Independent rows, the others, and the simple multiples of the first that seem to give the second."""
    if matrix.shape[0] > _MOST_THINNED_ROWS or not np.isfinite(gram := (matrix @ matrix.T).toarray()).all():
        return None
    lengths = np.sqrt(gram.diagonal())
    _, pivots, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_CRAMPED**3)
    kept, dropped = pivots[:rank] - 1, pivots[rank:] - 1
    if not len(dropped) or not len(kept):
        return None
    multiples = np.linalg.solve(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)]).T
    return kept, dropped, np.round(multiples * 64) / 64


def _best_first(matrix: Matrix, weights: Vector) -> Index | None:
    """The columns, with a well-conditioned basis first. None if rationals would be slow or add nothing."""
    count, width = matrix.shape
    whole = np.array_equal(matrix.data, np.round(matrix.data)) and np.abs(matrix.data).max() < 100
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
    return order[: count + 20]
