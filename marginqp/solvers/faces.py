"""The active-set method's basis, and a triangular factor that follows it as rows come and go.

R'R = K + diag(ridge) + rho^2 equalities' equalities on the basis. The last term makes that matrix definite
exactly when the face's equations have one solution. With kernel values, R is a Cholesky factor. With features
it comes of a QR factorisation of the rows themselves, which keeps the digits that squaring them would lose.
"""

import math
from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.core.lapack import LOWER, dgeqp3, dgeqrf, dorgqr, dpotrf, dpstrf
from marginqp.core.sorting import descending
from marginqp.solvers.cholesky import back_substitute, forward_substitute
from marginqp.solvers.operators import BY_FEATURES, Operator, fetch
from marginqp.solvers.problem import Box

#: The entries of `Face.counts`: the rows in the basis, the pivots so far, and the latest steps of length 0.
SIZE, PIVOTS, STALLS = range(3)
#: A row is dependent if what is left of it is this small: against each column with features, and with
#: kernel values, squared, against its own size.
_DEPENDENT = 1e-13
#: The first basis is chosen more strictly. These are its least pivots, with features and with kernel values.
_LEAST_QR_PIVOT, _LEAST_CHOLESKY_PIVOT = 1e-9, 1e3 * _DEPENDENT
#: In that choice a row is weighted by its distance from its bounds, but by no less than this.
_LEAST_PREFERENCE = 1e-2
#: In `spanning`, a given row counts if it is this far outside the span of the others. A row is added only if
#: it is this share as far as the farthest, which keeps the offsets well conditioned.
_OUTSIDE_SPAN, _SHARE_OF_FARTHEST = 3e-7, 1e-3


class Face(NamedTuple):
    """The face of the box on which only the rows of the basis move."""

    basis: Index
    #: Only its upper triangle is read.
    R: Dense
    #: R'^-1 A for the basis rows of A = [rho equalities', features]: the Q of a QR factorisation.
    Q: Dense
    #: The weight of the equalities, which gives them the size of the features.
    rho: float
    #: With features, the size of each column of A. With kernel values, the diagonal of R'R for every row.
    sizes: Vector
    counts: Index


@compiled()
def face_at(box: Box, K: Operator, beta: Vector) -> Face:
    """On independent rows among those inside the box, preferring those that are well inside."""
    n, m, count = len(beta), len(box.totals), 0
    d = len(K.base) if len(K) == BY_FEATURES else 0
    rows, room = np.empty(n, np.intp), np.empty(n)
    for i in range(n):
        rows[count], room[count] = i, min(min(beta[i] - box.lower[i], box.upper[i] - beta[i]), abs(beta[i]))
        count += room[count] > 0
    if len(K) == BY_FEATURES:
        capacity = min(n, m + d)
    elif len(K.panels):  # K is not stored whole, so neither is a factor of its size
        capacity = min(n, 2 * count + 64)
    else:
        capacity = n
    R, Q, counts = np.empty((capacity, capacity)), np.empty((capacity, m + d)), np.zeros(3, np.intp)
    sizes, rho = np.zeros(m + d if d else n), 0.0
    if len(K) == BY_FEATURES:
        for i in range(n):
            row, units = K.values[K.starts[i] : K.starts[i + 1]], sizes[m:]
            if len(K.columns) < len(K.values):
                for j in range(d):
                    units[j] = max(units[j], abs(row[j]))
            else:
                for k in range(len(row)):
                    units[K.columns[K.starts[i] + k]] = max(units[K.columns[K.starts[i] + k]], abs(row[k]))
        for size in sizes:
            rho = max(rho, size)
        rho = rho if rho else 1.0
        for g in range(m):
            sizes[g] = rho
    else:
        for i in range(n):
            rho += K.diagonal[i] / n
        rho = math.sqrt(rho) if rho else 1.0
        for i in range(n):
            sizes[i] = K.diagonal[i] + box.ridge[i]
            for g in range(m):
                sizes[i] += (rho * box.equalities[g, i]) ** 2
    face = Face(np.empty(capacity + 1, np.intp), R, Q, rho, sizes, counts)
    if not count:
        return face
    if len(K) == BY_FEATURES:
        counts[SIZE] = _factor_features(box.equalities, K, face, rows[:count], room[:count])
    else:
        counts[SIZE] = _factor_kernel(box.equalities, K, face, rows[:count])
    return face


@compiled()
def _augmented_row(equalities: Dense, K: Operator, rho: float, row: int, out: Vector) -> None:
    """out = that row of [rho equalities', features]"""
    m, start = len(equalities), K.starts[row]
    for j in range(len(out)):
        out[j] = rho * equalities[j, row] if j < m else 0.0
    for k in range(K.starts[row + 1] - start):
        column = k if len(K.columns) < len(K.values) else np.intp(K.columns[start + k])
        out[m + column] = K.values[start + k]


@compiled()
def _factor_features(equalities: Dense, K: Operator, face: Face, rows: Index, room: Vector) -> int:
    """Choose a basis among `rows` by QR with column pivoting, and factor it. Returns its size."""
    units, width, chosen = face.sizes, len(face.sizes), descending(room)
    count = min(len(rows), 4 * width)
    A, row, scales = np.empty((count, width)), np.empty(width), np.empty(width)
    pivots, work = np.zeros(count, np.int32), np.empty(64 * (count + 1))
    for k in range(count):  # rank does not depend on units, so it is decided without them
        _augmented_row(equalities, K, face.rho, rows[chosen[k]], row)
        preference = max(room[chosen[k]] / room[chosen[0]], _LEAST_PREFERENCE)
        for j in range(width):
            A[k, j] = row[j] / units[j] * preference if units[j] else 0.0
    dgeqp3((width, count, A, width, pivots, scales, work, len(work)))
    size, order = 0, descending(units)  # Householder's method is stable with large rows first
    while size < min(count, width) and abs(A[size, size]) > _LEAST_QR_PIVOT:
        face.basis[size] = rows[chosen[pivots[size] - 1]]
        _augmented_row(equalities, K, face.rho, face.basis[size], row)
        for j in range(width):
            A[size, j] = row[order[j]]
        size += 1
    dgeqrf((width, size, A, width, scales, work, len(work)))
    for k in range(size):
        for j in range(k + 1):
            face.R[j, k] = A[k, j]
    dorgqr((width, size, size, A, width, scales, work, len(work)))
    for k in range(size):
        for j in range(width):
            face.Q[k, order[j]] = A[k, j]
    return size


@compiled()
def _augmented_values(
    equalities: Dense, K: Operator, rho: float, row: int, others: Index, out: Vector
) -> None:
    """out = (K + rho^2 equalities' equalities)[row, others]"""
    if K.places[row] < 0:
        fetch(K, row, np.intp(-1))
    line = K.cache[K.places[row] :]
    for k in range(len(others)):
        out[k] = line[np.uint64(others[k])]
    for g in range(len(equalities)):
        own, member = rho * rho * equalities[g, row], equalities[g]
        for k in range(len(others)):
            out[k] += own * member[np.uint64(others[k])]


@compiled()
def _factor_kernel(equalities: Dense, K: Operator, face: Face, rows: Index) -> int:
    """Choose a basis among `rows` by Cholesky's method, and factor it. Returns its size."""
    R, count, least = face.R, len(rows), 0.0
    pivots, rank = np.zeros(count, np.int32), np.zeros(1, np.int32)
    # Pivoting halves the speed, and is needed only where rows depend on each other.
    for pivoting in (False, True):
        for k in range(count):
            _augmented_values(equalities, K, face.rho, rows[k], rows[k:], R[k, k:])
            R[k, k], pivots[k] = face.sizes[rows[k]], k + 1
            least = max(least, _LEAST_CHOLESKY_PIVOT * R[k, k])
        if pivoting:
            dpstrf((LOWER, count, R, len(R), pivots, rank, least, np.empty(2 * count)))
        elif dpotrf((LOWER, count, R, len(R))) == 0:
            while rank[0] < count and R[rank[0], rank[0]] ** 2 > least:
                rank[0] += 1
            if rank[0] == count:
                break
    size = np.intp(rank[0])
    column = np.empty(size)
    for k in range(size):
        face.basis[k] = rows[pivots[k] - 1]
    for g in range(len(equalities)):
        for k in range(size):
            column[k] = face.rho * equalities[g, face.basis[k]]
        forward_substitute(R, column)
        for k in range(size):
            face.Q[k, g] = column[k]
    return int(size)


@compiled(fastmath={"contract", "reassoc"})
def add(equalities: Dense, K: Operator, face: Face, row: int, column: Vector) -> bool:
    """Add a row, if it is independent and fits. If not, `column` gets the combination that gives it."""
    R, Q, size = face.R, face.Q, face.counts[SIZE]
    rest, column, independent = np.empty(Q.shape[1]), column[:size], False
    if len(K) == BY_FEATURES:
        _augmented_row(equalities, K, face.rho, row, rest)
        distance = orthogonalise(Q, size, rest, column)
        for j in range(len(rest)):
            independent |= abs(rest[j]) > _DEPENDENT * face.sizes[j] > 0
    else:
        _augmented_values(equalities, K, face.rho, row, face.basis[:size], column)
        forward_substitute(R, column)
        squared = face.sizes[row]
        for k in range(size):
            squared -= column[k] * column[k]
        for g in range(len(rest)):
            rest[g] = face.rho * equalities[g, row]
            for k in range(size):
                rest[g] -= column[k] * Q[k, g]
        independent, distance = squared > _DEPENDENT * face.sizes[row], math.sqrt(abs(squared))
    if not independent or size == len(R):
        back_substitute(R, column)
        return False
    for k in range(size):
        R[k, size] = column[k]
    for j in range(len(rest)):
        Q[size, j] = rest[j] / distance
    R[size, size], face.basis[size], face.counts[SIZE] = distance, row, size + 1
    return True


@compiled()
def remove(face: Face, at: int) -> None:
    """Drop a row, and make R a triangle again by Givens rotations. The rows of Q turn with those of R."""
    R, Q, size = face.R, face.Q, face.counts[SIZE]
    for i in range(size):
        line = R[i, max(at, i - 1) : size]
        for j in range(len(line) - 1):
            line[j] = line[j + 1]
    for i in range(at, size - 1):
        face.basis[i] = face.basis[i + 1]
        length = math.hypot(R[i, i], R[i + 1, i])
        cosine, sine = R[i, i] / length, R[i + 1, i] / length
        for upper, lower in ((R[i, i : size - 1], R[i + 1, i : size - 1]), (Q[i], Q[i + 1])):
            for j in range(len(upper)):
                upper[j], lower[j] = cosine * upper[j] + sine * lower[j], cosine * lower[j] - sine * upper[j]
    face.counts[SIZE] = size - 1


@compiled(fastmath={"contract", "reassoc"})
def orthogonalise(Q: Dense, size: int, rest: Vector, parts: Vector) -> float:
    """Gram-Schmidt: move from `rest` into `parts` what lies along Q[:size]. Returns the norm left."""
    for turn in range(3):  # repeated, as each pass leaves the rounding of the largest columns behind
        for k in range(size):
            part = 0.0
            for j in range(len(rest)):
                part += Q[k, j] * rest[j]
            parts[k] = parts[k] + part if turn else part
            for j in range(len(rest)):
                rest[j] -= part * Q[k, j]
    squared = 0.0
    for j in range(len(rest)):
        squared += rest[j] * rest[j]
    return math.sqrt(squared)


@compiled()
def spanning(equalities: Dense, rows: Index, cost: Vector) -> Index:
    """The cheapest rows to add to these, so that together they determine every offset."""
    m, n, rank, count = len(equalities), len(cost), np.intp(0), 0
    Q, rest, parts = np.empty((m, m)), np.empty(m), np.empty(m)
    added, distance = np.empty(m, np.intp), np.empty(n)
    for at in range(len(rows) + m):
        if rank == m:
            break
        row = rows[at] if at < len(rows) else -1
        if row < 0:  # the given rows are used up, so take the cheapest that is well outside their span
            farthest = 0.0
            for i in range(n):
                for g in range(m):
                    rest[g] = equalities[g, i]
                distance[i] = orthogonalise(Q, rank, rest, parts)
                farthest = max(farthest, distance[i])
            for i in range(n):
                if distance[i] > max(_SHARE_OF_FARTHEST * farthest, _DEPENDENT) and (
                    row < 0 or cost[i] < cost[row]
                ):
                    row = i
            if row < 0:
                break
            added[count], count = row, count + 1
        for g in range(m):
            rest[g] = equalities[g, row]
        left = orthogonalise(Q, rank, rest, parts)
        if left > _OUTSIDE_SPAN or at >= len(rows):
            for g in range(m):
                Q[rank, g] = rest[g] / left
            rank += 1
    return added[:count]
