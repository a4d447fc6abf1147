"""Steps of the active-set method within one face: the Newton step, and the ratio test."""

import math

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.cholesky import back_substitute, factor, forward_substitute
from marginqp.solvers.faces import PIVOTS, SIZE, STALLS, Face, orthogonalise, remove
from marginqp.solvers.problem import Box

#: After this many steps of length zero in a row, Bland's rule takes over and prevents a cycle.
STALLS_BEFORE_BLAND = 30
#: A share that is taken for rounding, in a projection on the equalities.
_ROUNDING = 1e-12


@compiled(fastmath={"contract"})
def newton_step(
    box: Box, face: Face, point: tuple[Vector, Vector, Vector], errors: tuple[Vector, Vector, Vector]
) -> bool:
    """Toward the optimum of the face. False if a row met its bound on the way, and left the basis.

    `point` is beta, w and the offsets. `errors` is the basis rows' residuals, what the equalities lack of
    their totals, and what w lacks of base + X' beta. All of them change in place.
    """
    (beta, w, offsets), (residuals, unmet, w_error) = point, errors
    Q, rho, size, m = face.Q, face.rho, face.counts[SIZE], len(offsets)
    z, d_w = np.empty(size), np.zeros(len(w))
    for k in range(size):
        z[k] = residuals[k]
    forward_substitute(face.R, z)
    for k in range(size):
        for j in range(len(w)):
            z[k] -= Q[k, m + j] * w_error[j]
    # Take from z the multiple of Q's first columns that makes the step meet the equalities.
    gram, root, shift = np.zeros((m, m)), np.empty((m, m)), np.zeros(m)
    for g in range(m):
        for k in range(size):
            shift[g] += z[k] * Q[k, g]
            for h in range(m):
                gram[g, h] += Q[k, g] * Q[k, h]
        shift[g] -= rho * unmet[g]
    factor(gram, np.zeros(m), 0.0, 0.0, root)
    back_substitute(root, forward_substitute(root, shift))
    for k in range(size):
        for g in range(m):
            z[k] -= Q[k, g] * shift[g]
        for j in range(len(w)):
            d_w[j] += z[k] * Q[k, m + j]
    length, blocking = step_to_bound(
        box, face.basis[:size], back_substitute(face.R, z), 1.0, beta, face.counts
    )
    for j in range(len(w)):
        w[j] += length * (w_error[j] + d_w[j])
        w_error[j] *= 1 - length
    for g in range(m):
        offsets[g] += length * rho * (shift[g] + rho * unmet[g])
        unmet[g] *= 1 - length
    if blocking < 0:
        return True
    remove(face, blocking)
    for k in range(size - 1):
        residuals[k] = (1 - length) * residuals[k + (k >= blocking)]
    return False


@compiled()
def step_to_bound(
    box: Box, rows: Index, change: Vector, most: float, beta: Vector, counts: Index
) -> tuple[float, int]:
    """The ratio test: move `rows` along `change`. Returns the length, and the blocking row or -1."""
    lower, upper = box.lower, box.upper
    lengths, length = _leverages(box.equalities, rows), most
    for k in range(len(rows)):
        bound = upper[rows[k]] if change[k] > 0 else lower[rows[k]]
        pinned = lengths[k] > 1 - _ROUNDING  # the equalities hold it still, so any change in it is rounding
        lengths[k] = np.inf if pinned or change[k] == 0 else (bound - beta[rows[k]]) / change[k]
        if lengths[k] < length:
            length = lengths[k]
    if length == np.inf:
        return length, -1
    blocking, best, moved = -1, -np.inf, False
    for k in range(len(rows)):
        i = rows[k]
        new = beta[i] + length * change[k]
        new = lower[i] if new < lower[i] else upper[i] if new > upper[i] else new
        if length < most and lengths[k] == length:
            new = upper[i] if change[k] > 0 else lower[i]
            # Among ties, Bland's rule takes the first row. Otherwise the largest pivot is the most stable.
            merit = -1.0 * i if counts[STALLS] > STALLS_BEFORE_BLAND else abs(change[k])
            if merit > best:
                blocking, best = k, merit
        moved |= new != beta[i]
        beta[i] = new
    counts[PIVOTS] += length < most
    if length == 0:
        counts[STALLS] += 1
    elif moved:
        counts[STALLS] = 0
    return length, blocking


@compiled()
def _leverages(equalities: Dense, rows: Index) -> Vector:
    """The diagonal of the projection on the equalities, among `rows`."""
    leverages, found, rank = np.zeros(len(rows)), np.empty((len(equalities), len(rows))), np.intp(0)
    parts = np.empty(len(equalities))
    for g in range(len(equalities)):
        rest, before = found[rank], 0.0
        for k in range(len(rows)):
            rest[k] = equalities[g, rows[k]]
            before += rest[k] * rest[k]
        after = orthogonalise(found, rank, rest, parts)
        if after > _ROUNDING * math.sqrt(before):
            for k in range(len(rows)):
                rest[k] /= after
                leverages[k] += rest[k] * rest[k]
            rank += 1
    return leverages
