"""A repaired point as the checker takes it: with more digits, and with the entries that settle each equation."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from marginqp.certify.cone.enclosure import Proposal, Stage
from marginqp.certify.cone.problem import System
from marginqp.certify.repair.feasibility import Draft, Repair
from marginqp.certify.repair.layers import peel
from marginqp.certify.repair.least_change import least_change
from marginqp.core.arrays import Index, Matrix, Vector
from marginqp.core.balls import Ball
from marginqp.declare import cones

#: Rational elimination takes about a second on a table of this many cells, or with this many rows if dense.
_MOST_CELLS, _MOST_DENSE_ROWS = 1_000_000, 120
_MOST_SPARE = 200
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
    for weights, exact in ((cautious, False), (bold, False), (np.minimum(sizes, room), True)):
        used = np.flatnonzero(equations.sizes @ weights > 0)
        if np.count_nonzero(residuals.magnitude[used]) < np.count_nonzero(residuals.magnitude):
            continue
        least = _CRAMPED * terms[used]
        core, layers = peel(
            equations.mid[used], np.ones(len(used), dtype=bool), weights, weights, least, least
        )
        core, tail, stages = used[core], np.zeros(len(v)), []
        if len(core):
            columns = np.flatnonzero((np.isin(np.arange(len(rows)), core) @ equations.sizes) * weights > 0)
            matrix = equations.mid[:, columns][core] if not exact else equations.mid[core]
            if not exact:
                tail[columns] = least_change(matrix, -residuals.mid[core], weights[columns])
                stages.append(Stage(rows[core], columns, weights[columns]))
            elif (order := _best_first(matrix, columns, weights)) is not None:
                stages.append(Stage(rows[core], order, None))
            else:
                return
        stages += [Stage(rows[used[layer.rows]], layer.columns, weights[layer.columns]) for layer in layers]
        yield Proposal(v, tail, stages)


def _best_first(matrix: Matrix, columns: Index, weights: Vector) -> Index | None:
    """The columns in the order of a well-conditioned basis. None if rationals would be slow, or add nothing."""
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
