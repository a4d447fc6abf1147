"""The active-set method's compiled steps. R, Q and the basis are those of a `Face`."""

import math

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.triangles import back_substitute, forward_substitute

#: After this many steps of length zero in a row, Bland's rule takes over and prevents a cycle.
STALLS_BEFORE_BLAND = 30
#: The entries of `counts`.
PIVOTS, STALLS = range(2)
#: `descend` returns to its caller after about this many multiply-adds.
_MOST_WORK = 2e8


@compiled(nogil=True, error_model="numpy")
def descend(
    R: Dense,
    Q: Dense,
    lift: float,
    basis: Index,
    box: tuple[Vector, Vector, Dense],
    point: tuple[Vector, Vector, Vector],
    errors: tuple[Vector, Vector, Vector],
    counts: Index,
) -> tuple[int, bool]:
    """Newton steps to the optimum of the face, dropping the rows that meet a bound on the way.

    `point` is beta, w and the offsets. `errors` is the basis rows' residuals, what the equalities lack of
    their totals, and what w lacks of base + X' beta. All of them change in place, as does `basis`.
    Returns how many rows are left in it, and whether the optimum was reached.
    """
    (beta, w, offsets), (pull, lacking, drift) = point, errors
    size, groups, work = len(basis), len(offsets), 0.0
    while work < _MOST_WORK:
        z = np.empty(size)
        for k in range(size):
            z[k] = pull[k]
        forward_substitute(R, z)
        for k in range(size):
            for j in range(len(w)):
                z[k] -= Q[k, groups + j] * drift[j]
        shift = _meet_totals(Q, z, lift, lacking)
        d_w = np.zeros(len(w))
        for k in range(size):
            for j in range(len(w)):
                d_w[j] += z[k] * Q[k, groups + j]
        length, blocking = advance(basis[:size], back_substitute(R, z), 1.0, box, beta, counts)
        for j in range(len(w)):
            w[j] += length * (drift[j] + d_w[j])
            drift[j] *= 1 - length
        for g in range(groups):
            offsets[g] += length * lift * (shift[g] + lift * lacking[g])
            lacking[g] *= 1 - length
        if blocking < 0:
            return size, True
        drop_column(R, Q, size, blocking)
        size -= 1
        for k in range(size):
            kept = k + (k >= blocking)
            basis[k], pull[k] = basis[kept], (1 - length) * pull[kept]
        work += 4 * size * (size + len(w))
    return size, False


@compiled(nogil=True, error_model="numpy")
def _meet_totals(Q: Dense, z: Vector, lift: float, lacking: Vector) -> Vector:
    """Take from z the multiple of Q's first columns that makes the step meet the equalities. Returns it."""
    groups = len(lacking)
    gram, shift = np.zeros((groups, groups)), np.zeros(groups)
    for g in range(groups):
        for k in range(len(z)):
            shift[g] += z[k] * Q[k, g]
            for h in range(groups):
                gram[g, h] += Q[k, g] * Q[k, h]
        shift[g] -= lift * lacking[g]
    for g in range(groups):  # Gauss-Jordan elimination, on a matrix of a few rows that is definite
        for other in range(groups):
            factor = 0.0 if other == g else gram[other, g] / gram[g, g]
            shift[other] -= factor * shift[g]
            for h in range(groups):
                gram[other, h] -= factor * gram[g, h]
    for g in range(groups):
        shift[g] /= gram[g, g]
        for k in range(len(z)):
            z[k] -= Q[k, g] * shift[g]
    return shift


@compiled(nogil=True, error_model="numpy")
def advance(
    rows: Index, change: Vector, most: float, box: tuple[Vector, Vector, Dense], beta: Vector, counts: Index
) -> tuple[float, int]:
    """Move `rows` along `change` within the box. Returns the length, and which row stopped it, or -1."""
    lower, upper, members = box
    lengths, length = _leverages(members, rows), most
    for k in range(len(rows)):
        bound = upper[rows[k]] if change[k] > 0 else lower[rows[k]]
        pinned = lengths[k] > 1 - 1e-12  # the equalities hold it still, so any change in it is rounding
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
            merit = -1.0 * i if counts[STALLS] > STALLS_BEFORE_BLAND else abs(change[k])
            if merit > best:
                blocking, best = k, merit
        moved |= new != beta[i]
        beta[i] = new
    counts[PIVOTS] += length < most
    counts[STALLS] = counts[STALLS] + 1 if length == 0 else 0 if moved else counts[STALLS]
    return length, blocking


@compiled(nogil=True, error_model="numpy")
def _leverages(members: Dense, rows: Index) -> Vector:
    """The diagonal of the projection on the equalities, among `rows`."""
    leverages, found, rank = np.zeros(len(rows)), np.zeros((len(members), len(rows))), 0
    for g in range(len(members)):
        rest, before = np.empty(len(rows)), 0.0
        for k in range(len(rows)):
            rest[k] = members[g, rows[k]]
            before += rest[k] * rest[k]
        after = orthogonalise(found, rank, rest)[1]
        if after > 1e-12 * math.sqrt(before):
            for k in range(len(rows)):
                found[rank, k] = rest[k] / after
                leverages[k] += found[rank, k] * found[rank, k]
            rank += 1
    return leverages


@compiled(nogil=True, fastmath={"contract", "reassoc"})
def orthogonalise(Q: Dense, size: int, rest: Vector) -> tuple[Vector, float]:
    """Take from `rest` its parts along the first rows of Q. Returns them, and the norm that is left."""
    column = np.zeros(size)
    for _ in range(3):  # repeated, as each pass leaves the rounding of the largest columns behind
        for k in range(size):
            part = 0.0
            for j in range(len(rest)):
                part += Q[k, j] * rest[j]
            column[k] += part
            for j in range(len(rest)):
                rest[j] -= part * Q[k, j]
    squared = 0.0
    for j in range(len(rest)):
        squared += rest[j] * rest[j]
    return column, math.sqrt(squared)


@compiled(nogil=True)
def drop_column(R: Dense, Q: Dense, size: int, at: int) -> None:
    """Close the gap, and rotate R back to a triangle. The rows of Q turn with those of R."""
    for i in range(size):
        line = R[i, max(at, i - 1) : size]
        for j in range(len(line) - 1):
            line[j] = line[j + 1]
    for i in range(at, size - 1):
        length = math.hypot(R[i, i], R[i + 1, i])
        cosine, sine = R[i, i] / length, R[i + 1, i] / length
        for upper, lower in ((R[i, i : size - 1], R[i + 1, i : size - 1]), (Q[i], Q[i + 1])):
            for j in range(len(upper)):
                upper[j], lower[j] = cosine * upper[j] + sine * lower[j], cosine * lower[j] - sine * upper[j]
