"""A repaired point as the checker takes it: with more digits, and the entries that settle each equation."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr

from marginqp.certify.cone.enclosure import Proposal, Stage
from marginqp.certify.cone.problem import System
from marginqp.certify.repair.feasibility import Draft, Repair
from marginqp.certify.repair.layers import peel
from marginqp.certify.repair.least_change import least_change
from marginqp.core.arrays import Dense, Index, Matrix, Vector
from marginqp.core.balls import Ball
from marginqp.declare import cones

#: Rational elimination takes about a second on a table of this many cells, or with this many rows if dense.
_MOST_CELLS, _MOST_DENSE_ROWS = 1_000_000, 120
#: The most cramped entries that a first attempt moves, and the most equations that are searched for repeats.
_MOST_SPARE, _MOST_THINNED_ROWS = 200, 4000
#: An entry that is nearer than this share of its size to a bound moves less, and at first not at all.
_CRAMPED = 1e-4


def proposals(system: System, draft: Draft, repair: Repair) -> Iterator[Proposal]:
    """Ways to make the equations exact, cheapest first."""
    v, rows = draft.v, np.flatnonzero(system.rows_in(cones.Zero) | draft.pinned)
    equations = system.matrix[rows]
    residuals = equations.times(Ball.exact(v), system.offset[rows])
    if not residuals.magnitude.any():
        yield Proposal(v, np.zeros(len(v)))
        return
    (lower, upper), sizes = system.box(outward=False), repair.sizes
    terms = equations.sizes @ np.abs(v) + np.abs(system.offset.mid[rows])
    room = np.maximum(np.minimum(upper - v, v - lower), 0.0) * ~draft.fixed
    cautious = np.minimum(np.minimum(sizes, np.abs(v) / _CRAMPED), room / _CRAMPED)
    cautious[cautious < 100 * _CRAMPED * sizes] = 0.0
    # At a degenerate vertex, too few entries are clear of their bounds. The next roomiest make up for that.
    share = np.where((cautious == 0) & (v != 0), room / sizes, 0.0)
    spare = np.argsort(-share)[: min(len(rows), _MOST_SPARE, np.count_nonzero(share > _CRAMPED**3))]
    cautious[spare] = np.minimum(100 * _CRAMPED * sizes, room / _CRAMPED**2)[spare]
    bold = np.where(room > 0, sizes, 0.0)
    for weights, method in (
        (cautious, "bound"),
        (bold, "bound"),
        (bold, "thin"),
        (np.minimum(sizes, room), "exact"),
    ):
        used = np.flatnonzero(equations.sizes @ weights > 0)
        if np.count_nonzero(residuals.magnitude[used]) < np.count_nonzero(residuals.magnitude):
            continue
        least, every = _CRAMPED * terms[used], np.ones(len(used), dtype=bool)
        core, layers = peel(equations.mid[used], every, weights, weights, least, least)
        core, tail, redundant = used[core], np.zeros(len(v)), None
        stages = [Stage(rows[used[layer.rows]], layer.columns, weights[layer.columns]) for layer in layers]
        if not len(core):
            if method == "bound":
                yield Proposal(v, tail, stages)
            continue
        columns = np.flatnonzero((np.isin(np.arange(len(rows)), core) @ equations.sizes) * weights > 0)
        if method == "exact":
            if (order := _best_first(equations.mid[core], columns, weights)) is not None:
                yield Proposal(v, tail, [Stage(rows[core], order, None), *stages])
            continue
        if method == "thin":
            if (found := _redundant(equations.mid[core])) is None:
                continue
            kept, dropped, combinations = found
            placed = (
                sp.csr_array(combinations)
                @ sp.eye_array(system.matrix.shape[0], format="csr")[rows[core[kept]]]
            )
            core, redundant = core[kept], (rows[core[dropped]], placed)
        tail[columns] = least_change(equations.mid[:, columns][core], -residuals.mid[core], weights[columns])
        yield Proposal(v, tail, [Stage(rows[core], columns, weights[columns]), *stages], redundant)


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


def _best_first(matrix: Matrix, columns: Index, weights: Vector) -> Index | None:
    """The columns, with a well-conditioned basis first. None if rationals would be slow or add nothing."""
    count = matrix.shape[0]
    whole = np.array_equal(matrix.data, np.round(matrix.data)) and np.abs(matrix.data).max() < 100
    if matrix.nnz > _MOST_CELLS / 4 or (min(count, len(columns)) > _MOST_DENSE_ROWS and not whole):
        return None
    if count * len(columns) > 10 * _MOST_CELLS or count**2 > _MOST_CELLS:
        return None
    table = matrix[:, columns].toarray() * weights[columns]
    if not np.isfinite(table).all():
        return None
    triangle, order = qr(table / np.abs(table).max(axis=1, keepdims=True), mode="r", pivoting=True)
    if count <= len(columns) and abs(triangle[count - 1, count - 1]) > _CRAMPED:
        return None
    return columns[order[: count + 20]]
