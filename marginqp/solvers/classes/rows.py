"""Compiled loops over the rows of a problem for many classes, whose multipliers are n x k tables.

Each row's multipliers lie in a box, and their sum may have a limit. `limits` is the tuple
(upper, ridge, sum_limit).
"""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled

#: With no exceptions to raise, Numba drops its counting of references from the inner loops.
_INNER = {"_nrt": False, "forceinline": True}


@compiled(**_INNER)
def _project(z: Vector, i: int, step: float, upper: Dense, ridge: Dense, sum_limit: Vector) -> bool:
    """Replace z by the proximal point of row i's conjugate. Returns whether its sum is at its limit."""
    total = top = 0.0
    for c in range(len(z)):
        value = max(z[c], 0.0) * (upper[i, c] > 0)
        z[c], total, top = value, total + value, max(top, value)
    if total <= sum_limit[i]:
        for c in range(len(z) if total else 0):
            z[c] = min(z[c] / (1 + step * ridge[i, c]) if ridge[i, c] else z[c], upper[i, c])
        return False
    # Michelot's method, measured from the largest entry so that the sum keeps its digits.
    level, count = -sum_limit[i], len(z) + 1
    while True:
        total, above = 0.0, 0
        for c in range(len(z)):
            counted = (z[c] > 0) & (z[c] - top >= level)
            total, above = total + (z[c] - top) * counted, above + counted
        if above >= count:
            break
        level, count = (total - sum_limit[i]) / above, above
        if above == 1:
            break
    for c in range(len(z)):
        z[c] = max(z[c] - top - level, 0.0) * (z[c] > 0)
    return True


@compiled()
def gathered(matrix: Dense, rows: Index, columns: Index) -> Dense:
    """matrix[np.ix_(rows, columns)], several times sooner."""
    found = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        line = matrix[rows[i]]
        for j in range(len(columns)):
            found[i, j] = line[columns[j]]
    return found


@compiled()
def shortfalls(level: Dense, scores: Dense, labels: Index) -> Dense:
    s = np.empty_like(level)
    for i in range(len(s)):
        for c in range(s.shape[1]):
            s[i, c] = level[i, c] + (scores[i, c] - scores[i, labels[i]])
    return s


@compiled()
def coefficients(a: Dense, labels: Index) -> Dense:
    """The coefficient of each row in each class's w."""
    found = np.empty_like(a)
    for i in range(len(a)):
        total = 0.0
        for c in range(a.shape[1]):
            found[i, c], total = -a[i, c], total + a[i, c]
        found[i, labels[i]] = total
    return found


@compiled()
def multipliers(centre: Dense, s: Dense, step: float, limits: Any) -> tuple[Dense, Any]:
    """The proximal points of centre + step * s, and whether each row's sum is at its limit."""
    a, binds, z = np.empty_like(s), np.empty(len(s), np.bool_), np.empty(s.shape[1])
    upper, ridge, sum_limit = limits
    for i in range(len(s)):
        for c in range(len(z)):
            z[c] = centre[i, c] + step * s[i, c]
        binds[i] = _project(z, i, step, upper, ridge, sum_limit)
        for c in range(len(z)):
            a[i, c] = z[c]
    return a, binds


@compiled()
def free_directions(a: Dense, binds: Any, step: float, labels: Index, limits: Any) -> tuple[Index, Dense]:
    """Rows, and vectors v over the classes. The sum of a row's v v' is its loss's Hessian in its scores."""
    (n, k), (upper, ridge, _) = a.shape, limits
    most = 0
    for i in range(n):
        for c in range(k):
            most += (a[i, c] > 0) & (a[i, c] < upper[i, c])
    rows, vectors, count = np.empty(most, np.intp), np.zeros((most, k)), 0
    for i in range(n):
        earlier = 0
        for c in range(k):
            if not (a[i, c] > 0) & (a[i, c] < upper[i, c]):
                continue
            if not binds[i]:
                size = (step / (1 + step * ridge[i, c])) ** 0.5
                vectors[count, labels[i]], vectors[count, c] = size, -size
            elif earlier:  # Helmert's contrasts, which are orthogonal and leave the sum alone
                size = (step / (earlier * (earlier + 1))) ** 0.5
                for other in range(c):
                    vectors[count, other] = size * (0 < a[i, other] < upper[i, other])
                vectors[count, c] = -earlier * size
            if earlier or not binds[i]:
                rows[count], count = i, count + 1
            earlier += 1
    return rows[:count], vectors[:count]


@compiled(fastmath=True)
def curvature_times(rows: Index, vectors: Dense, scores: Dense) -> Dense:
    """The Hessian that `free_directions` describes, times a change in the scores."""
    found = np.zeros_like(scores)
    for t in range(len(rows)):
        i, along = rows[t], 0.0
        for c in range(vectors.shape[1]):
            along += vectors[t, c] * scores[i, c]
        for c in range(vectors.shape[1]):
            found[i, c] += along * vectors[t, c]
    return found


@compiled()
def step_length(
    centre: Dense, s: Dense, change: Dense, a: Dense, step: float, limits: Any, slope: float, curvature: float
) -> float:
    """About the t in (0, 1] that minimises the augmented Lagrangian, as s becomes s + t * change.

    Its derivative is piecewise linear. It starts at `slope`, and the penalty on w adds `curvature` * t.
    """
    upper, ridge, sum_limit = limits
    moving, count, z = np.arange(len(s)), len(s), np.empty(s.shape[1])
    t, low, high, at_low, at_high, side = 1.0, 0.0, 1.0, slope, 0.0, 0
    for _ in range(50):
        derivative, kept = slope + t * curvature, 0
        for i in moving[:count]:
            for c in range(len(z)):
                z[c] = centre[i, c] + step * (s[i, c] + t * change[i, c])
            _project(z, i, step, upper, ridge, sum_limit)
            moved = False
            for c in range(len(z)):
                derivative, moved = derivative + (z[c] - a[i, c]) * change[i, c], moved | (z[c] != a[i, c])
            if t == 1.0 and moved:  # a row that is the same at both ends is so between them
                moving[kept], kept = i, kept + 1
        count = kept if t == 1.0 else count
        if abs(derivative) <= -0.02 * slope or (t == 1.0 and derivative < 0):
            return t
        # The Illinois form of false position.
        if derivative < 0:
            low, at_low, at_high, side = t, derivative, at_high / (1 + 3 * (side < 0)), -1
        else:
            high, at_high, at_low, side = t, derivative, at_low / (1 + 3 * (side > 0)), 1
        t = low + (high - low) * at_low / (at_low - at_high)
        if not low < t < high:
            break
    return low


@compiled()
def loss_and_gap(a: Dense, s: Dense, limits: Any) -> tuple[float, float]:
    """The loss at s, and loss + conjugate - a.s. A constraint that is violated costs twice its multiplier."""
    upper, ridge, sum_limit = limits
    total = gap = 0.0
    for i in range(len(s)):
        loss = dual_part = 0.0
        for c in range(s.shape[1]):
            best = 0.0
            if s[i, c] > 0:
                best = min(upper[i, c], s[i, c] / ridge[i, c]) if ridge[i, c] else upper[i, c]
                best = 2 * a[i, c] if best == np.inf else best
            value = best * (s[i, c] - ridge[i, c] * best / 2)
            loss = max(loss, value) if sum_limit[i] < np.inf else loss + value
            dual_part += a[i, c] * (s[i, c] - ridge[i, c] * a[i, c] / 2)
        total, gap = total + loss, gap + abs(loss - dual_part)
    return total, gap


@compiled(**_INNER)
def _row_optimum(
    z: Vector, a: Dense, i: int, square: float, upper: Dense, ridge: Dense, sum_limit: Vector
) -> float:
    """Replace z, row i's shortfalls, by its best multipliers. Returns the largest change in a shortfall.

    A change e in the multipliers lowers shortfall c by square * (e_c + sum(e)). So the step is a clipped
    one less t = sum(e), and t is the root of a falling, piecewise linear function.
    """
    before, wanted, boxed = 0.0, False, sum_limit[i] == np.inf
    for c in range(len(z)):
        before, wanted = before + a[i, c], wanted | ((z[c] > 0) & (upper[i, c] > 0))
    if not (wanted or before):
        return 0.0
    t, low, high, step = 0.0, -np.inf, np.inf, 1 / square
    for c in range(len(z)):
        z[c] = a[i, c] + step * z[c]
    for _ in range(2 * len(z) + 40):
        excess, rate = -t, 1.0
        for c in range(len(z)):
            share = square / (square + ridge[i, c]) if ridge[i, c] else 1.0
            value, most = share * (z[c] - t), upper[i, c] if boxed or not upper[i, c] else np.inf
            rate += share * ((value > 0) & (value < most))
            excess += min(max(value, 0.0), most) - a[i, c]
        if abs(excess) <= 1e-15 * rate * (before + abs(t)):
            break
        low, high = (t, high) if excess > 0 else (low, t)
        t += excess / rate
        if not low < t < high and high - low < np.inf:
            t = (low + high) / 2
    for c in range(len(z)):
        z[c] -= t
    _project(z, i, step, upper, ridge, sum_limit)
    largest = 0.0
    for c in range(len(z)):
        largest = max(largest, abs(z[c] - a[i, c]))
    return square * largest


@compiled(**_INNER)
def _shuffle(order: Index, count: int, state: int) -> int:
    for at in range(count - 1):
        state = (state * 1103515245 + 12345) % 2**31
        other = at + (state * (count - at) >> 31)
        order[at], order[other] = order[other], order[at]
    return state


@compiled(fastmath=True, **_INNER)
def _add_scores(scores: Vector, row: Vector, columns: Any, start: int, w: Dense) -> None:
    if columns is None:
        for c in range(len(scores)):
            total = 0.0
            for j in range(len(row)):
                total += row[j] * w[c, j]
            scores[c] += total
    else:
        held, last = columns[start : start + len(row)], len(scores) - 1
        for c in range(0, len(scores), 4):  # four sums at once stay in registers
            c0, c1 = np.uint64(c), np.uint64(min(c + 1, last))
            c2, c3 = np.uint64(min(c + 2, last)), np.uint64(min(c + 3, last))
            s0, s1, s2, s3 = scores[c0], scores[c1], scores[c2], scores[c3]
            for at in range(len(row)):
                j, value = held[at], row[at]
                s0 += value * w[j, c0]
                s1 += value * w[j, c1]
                s2 += value * w[j, c2]
                s3 += value * w[j, c3]
            scores[c0], scores[c1], scores[c2], scores[c3] = s0, s1, s2, s3


@compiled(fastmath=True, **_INNER)
def _add_row(factors: Vector, row: Vector, columns: Any, start: int, w: Dense) -> None:
    for c in range(len(factors)):
        factor = factors[c]
        if factor != 0:
            for at in range(len(row)):
                if columns is None:
                    w[c, at] += factor * row[at]
                else:
                    w[columns[np.uint64(start + at)], np.uint64(c)] += factor * row[at]


@compiled()
def sweeps(
    storage: Any,
    columns: Any,
    weights: Any,
    order: Index,
    a: Dense,
    problem: Any,
    constant: float,
    limit: Any,
) -> int:
    """Give the rows of `order` their best multipliers in turn, and return how many turns that took.

    With features, `storage` is X's values and row starts, and `weights` is w with the classes side by side.
    With a kernel, the values are a Gram matrix, and `weights` has each class's scores in a row.
    `limit` is the most turns, and a change so small that it ends the sweeps. Rows that twice move by less
    than half of that drop out, which leaves the turns to the few that are slow.
    """
    (values, starts, by_kernel), (w, b) = storage, weights
    level, labels, squares, upper, ridge, sum_limit = problem
    k, count, turns, state = a.shape[1], len(order), 0, 1
    z, change, idle = np.empty(k), np.empty(k), np.zeros(len(a), np.int8)
    while count and turns < limit[0]:
        state, largest, kept = _shuffle(order, count, state), 0.0, 0
        for i in order[:count]:
            start, own = starts[i], labels[i]
            row = values[start : starts[i + 1]]
            for c in range(k):
                change[c] = b[c] + (w[c, i] if by_kernel else 0.0)
            if not by_kernel:
                _add_scores(change, row, columns, start, w)
            for c in range(k):
                z[c] = level[i, c] + (change[c] - change[own])
            moved = _row_optimum(z, a, i, squares[i], upper, ridge, sum_limit)
            largest = max(largest, moved)
            idle[i] = 0 if moved > limit[1] / 2 else idle[i] + 1
            if idle[i] < 2:
                order[kept], kept = i, kept + 1
            if not moved:
                continue
            total = 0.0
            for c in range(k):
                change[c], total, a[i, c] = a[i, c] - z[c], total + (z[c] - a[i, c]), z[c]
            change[own] = total
            for c in range(k):
                b[c] += constant * change[c]
            _add_row(change, row, columns, start, w)
        turns, count = turns + count, kept * (largest > limit[1])
    return turns
