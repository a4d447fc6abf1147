"""Dual coordinate descent (Hsieh and others, 2008) on the QP of `problem.py`, for many sparse features.

One beta at a time cannot keep a total, so the totals go into an augmented Lagrangian whose
multipliers, the offsets, move after each pass. Once the rows inside the box have settled, conjugate gradients
solve for them in about the square root of the passes that would be left.
"""

from typing import Any

import numpy as np

from marginqp.core.arrays import Index, Vector, row_storage
from marginqp.core.compiled import compiled
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.newton import Slope
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import Features

#: The weight of a total's violation, as a share of the mean |x|^2.
_PENALTY = 0.1
#: Below this violation, few rows will still reach or leave a bound.
_SETTLED = 0.05
#: For one run of conjugate gradients.
_MOST_PRODUCTS, _MOST_RESTARTS = 400, 8
#: A smooth loss that needs more passes is left to Newton's method.
_MOST_SMOOTH_PASSES = 70
#: Its quadratic model is trusted over this change in a score.
_LONGEST_MOVE = 3.0
#: The columns of the table that `_passes` works on. A row's entry in each equality follows them.
_BETA, _TARGET, _LOWER, _UPPER, _RIDGE, _SIZE, _EQUALITIES = range(7)
#: Between two checks of all rows the violation is to fall by the first factor, or below `_SMALL` the second.
_EARLY_FALL, _LATE_FALL, _SMALL = 4, 100, 0.02


@compiled(fastmath={"contract", "reassoc"})
def _passes(
    values: Vector, starts: Any, columns: Any, rows: Index, table: Any, state: Any, penalty: float, count: int
) -> float:
    """Pass over `rows` in random order, and return the last pass's largest violation.

    `table` has a line for each row. `state` is w, the offsets, and by how much each sum passes its total.
    """
    w, offsets, surplus = state
    worst, seed = 0.0, np.uint64(len(rows))
    for _ in range(count):
        worst = 0.0
        for at in range(len(rows)):  # a Fisher-Yates shuffle, on a linear congruential generator
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = at + np.int64(((seed >> np.uint64(32)) * np.uint64(len(rows) - at)) >> np.uint64(32))
            rows[at], rows[other] = rows[other], rows[at]
        for i in rows:
            line = table[i]
            beta, target, lower, upper = line[_BETA], line[_TARGET], line[_LOWER], line[_UPPER]
            ridge, size = line[_RIDGE], line[_SIZE]
            start = np.uint64(starts[i])
            length, score = np.uint64(starts[i + 1]) - start, 0.0
            for k in range(length):
                score += values[start + k] * w[k if columns is None else columns[start + k]]
            residual, curvature = target - score - ridge * beta, size + ridge + 1e-300
            for g in range(len(offsets)):
                residual -= line[_EQUALITIES + g] * (offsets[g] + penalty * surplus[g])
                curvature += penalty * line[_EQUALITIES + g] ** 2
            moved = min(max(beta + residual / curvature, lower), upper)
            if moved != beta:
                table[i, _BETA], step = moved, moved - beta
                worst = max(worst, abs(residual))
                for g in range(len(offsets)):
                    surplus[g] += step * line[_EQUALITIES + g]
                for k in range(length):
                    w[k if columns is None else columns[start + k]] += step * values[start + k]
        for g in range(len(offsets)):
            offsets[g] += penalty * surplus[g]
    return worst


def coordinate_descent(
    problem: BoxQP, space: Features, start: BoxPoint, monitor: Monitor, gap: float, most_passes: float
) -> tuple[BoxPoint, float]:
    """A feasible point and its largest violation, or 0 once the relative gap is `gap`."""
    m, storage = len(problem.totals), row_storage(space.X)
    columns = start.beta, problem.target, problem.lower, problem.upper, problem.ridge, space.diagonal
    table = np.column_stack([*columns, *problem.equalities])
    # With a tiny C the totals are tiny too, and must still move the offsets by about 1.
    penalty = max(_PENALTY * space.diagonal.mean(), 4 / (problem.upper - problem.lower).sum()) if m else 0.0
    w, offsets, surplus = (
        space.weight_vector(start.beta),
        start.offsets.copy(),
        -problem.unmet_totals(start.beta),
    )
    constrained = (np.isinf(problem.upper - problem.lower) & (problem.ridge == 0)).any()
    # Where every loss is curved, the gap is about the square of the violation.
    enough = gap**0.5 / 30 if problem.ridge.min() > 0 else gap
    rows, goal, spent, settled = np.arange(problem.n), np.inf, 0.0, _SETTLED
    while True:
        # Passes over the rows in play, until they reach the goal. `spent` counts passes over all rows.
        batch = 2 if goal == np.inf else int(min(2 + problem.n / (len(rows) + 1), 50))
        while spent < most_passes:
            spent += batch * (len(rows) / problem.n + 0.01)
            worst = _passes(*storage, rows, table, (w, offsets, surplus), penalty, batch)
            monitor.step("coordinate descent", BoxPoint(table[:, _BETA], w, offsets))
            if max(worst, penalty * np.abs(surplus).max(initial=0.0)) <= goal:
                break
        # Check all the rows, and near the end the gap.
        point = BoxPoint(table[:, _BETA].copy(), w, offsets)
        violations = problem.violations(point.beta, problem.residuals(point, space.scores(point)))
        violation = max(float(violations.max()), penalty * np.abs(surplus).max(initial=0.0))
        spent += 1
        goal = violation / (_EARLY_FALL if violation > _SMALL else _LATE_FALL)
        may_be_done = not violation > min(1e3 * enough, 1e-3)
        if may_be_done or spent >= most_passes:
            point = _made_feasible(problem, space, point)
            left = problem.gap(point, space.scores(point))
            if left <= gap or spent >= most_passes or not violation > 1e-15:
                return point, 0.0 if left <= gap else violation
            goal = max(goal, violation * gap / left / 2)
        else:
            goal = max(goal, 30 * enough)
        # Shrinking: a row whose bound has a large multiplier is left out until the next check.
        rows = np.flatnonzero(violations > -violation / 2)
        if violation < settled:
            aim = max(violation / 1000, min(goal, 10 * enough))
            if aim < 1e3 * gap and constrained:  # to repair a violated constraint costs the audit much
                aim = max(gap / 1e4, 1e-14)
            found, passes, reached = _on_face(problem, space, point, aim, monitor)
            table[:, _BETA], w[:], offsets[:] = found
            surplus[:], spent = -problem.unmet_totals(found.beta), spent + passes / 4
            # If many rows met their bounds, the face had not settled after all.
            goal, settled = (np.inf, settled) if reached else (goal, violation / 10)


def smooth_descent(
    problem: BoxQP, space: Features, loss: Slope, start: BoxPoint, monitor: Monitor, gap: float
) -> tuple[BoxPoint, bool]:
    """For a smooth loss: each pass is on its quadratic model, about where the last pass left each row.

    There is no line search. It says whether it reached the relative `gap`, and gives up if it is slow.
    """
    storage, rows, beta = row_storage(space.X), np.arange(problem.n), problem.feasible(start.beta)
    free = np.full(problem.n, np.inf)
    table = np.column_stack([beta, beta, -free, free, beta, space.diagonal, *problem.equalities])
    point = BoxPoint(table[:, _BETA], space.weight_vector(beta), start.offsets.copy())
    state, penalty = (point.w, point.offsets, np.zeros(len(problem.totals))), _PENALTY * space.diagonal.mean()
    excess = problem.target - problem.per_row(point.offsets) - space.scores(point)
    for _ in range(_MOST_SMOOTH_PASSES):
        slope, curvature = loss.slope(excess), loss.curvature(excess) + 1e-30
        table[:, _TARGET] = problem.target - excess + slope / curvature
        table[:, _RIDGE] = 1 / curvature
        _passes(*storage, rows, table, state, penalty, 1)
        monitor.step("coordinate descent", point)
        moved = (point.beta - slope) / curvature
        excess += np.clip(moved, -_LONGEST_MOVE, _LONGEST_MOVE)
        allowed = gap * float(point.w @ point.w)  # type: ignore[operator]
        if curvature @ moved**2 <= 4 * allowed:  # about the gap, but later rows have moved the earlier ones
            found = _made_feasible(problem, space, point)
            missed = problem.target - problem.per_row(found.offsets) - space.scores(found) - excess
            if curvature @ missed**2 <= allowed:
                return found, True
    return _made_feasible(problem, space, point), False


def _made_feasible(problem: BoxQP, space: Features, point: BoxPoint) -> BoxPoint:
    beta = problem.feasible(np.nan_to_num(point.beta))
    return BoxPoint(beta, space.weight_vector(beta), point.offsets)


def _on_face(
    problem: BoxQP, space: Features, start: BoxPoint, aim: float, monitor: Monitor
) -> tuple[BoxPoint, float, bool]:
    """Projected conjugate gradients on the rows inside the box, until no residual of theirs passes `aim`.

    Returns the point, the work in passes over all rows, and whether it got there.
    """
    start = _made_feasible(problem, space, start)
    beta = start.beta
    rows = np.flatnonzero(problem.free(beta))
    if not len(rows):
        return start, 0.0, False
    face, features = problem.restricted(rows, beta), space.take(rows)
    inner, offsets = beta[rows], start.offsets
    residual = face.residuals(start._replace(beta=inner), features.scores(start))
    # The preconditioner. It is 0 for a row that has met a bound, after which the method starts again.
    sizes = space.diagonal[rows] + face.ridge
    scaling = 1 / np.where(sizes > 0, sizes, 1.0)
    restarts, blocked, reached = 0, True, False
    for products in range(_MOST_PRODUCTS):  # noqa: B007
        if blocked:
            restarts += 1
            if restarts > _MOST_RESTARTS:
                break
            scaled = face.equalities * scaling
            gram = scaled @ face.equalities.T
            inverse = np.linalg.pinv(gram, hermitian=True) if len(gram) != 1 or not gram.any() else 1 / gram
            to_offsets = inverse @ scaled
            direction, size, free = np.zeros(len(rows)), np.inf, scaling > 0
        shift = to_offsets.dot(residual)
        offsets, residual = offsets + shift, (residual - face.per_row(shift)) * free
        reached = bool(np.abs(residual).max() <= aim)
        if reached:
            break
        monitor.check(start)
        before, size = size, residual.dot(scaling * residual)
        direction = scaling * residual + size / before * direction
        image = features.times(features.combine(direction)) + face.ridge * direction
        bounds = np.where(direction > 0, face.upper, face.lower)
        to_bounds = np.where(direction != 0, (bounds - inner) / direction, np.inf)
        longest = to_bounds.min()
        length = min(size / np.maximum(direction.dot(image), 0.0), longest)
        if not length < np.inf:
            break
        inner, residual = inner + length * direction, residual - length * image
        blocked = length == longest
        if blocked:
            blocking = to_bounds == longest
            inner[blocking], scaling[blocking] = bounds[blocking], 0.0
    beta[rows] = np.clip(inner, face.lower, face.upper)
    return BoxPoint(beta, space.weight_vector(beta), offsets), 2 + products * len(rows) / problem.n, reached
