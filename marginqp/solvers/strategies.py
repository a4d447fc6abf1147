"""Whole solves of the QP of `problem.py`: a fast method to come near the optimum, then an exact one."""

from collections.abc import Callable

import numpy as np

from marginqp.core.arrays import Vector, entries, is_dense
from marginqp.solvers.active_set import active_set
from marginqp.solvers.barrier import CROSSOVER_GAP, interior_point
from marginqp.solvers.coordinate import coordinate_descent
from marginqp.solvers.handover import (
    CROSSOVER_PIVOTS,
    FINISH_PIVOTS,
    NEAR,
    PIVOTS_PER_ROW,
    TIGHTENING,
    exact_finish_cost,
)
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.screening import SubproblemSolver, screened
from marginqp.solvers.smo import TINY, SMOSolver
from marginqp.solvers.smoothing import smoothed_start
from marginqp.solvers.spaces import Features, KernelSpace, ScreeningSpace, Space

#: A screened row may violate its condition by this much, which is far below any certificate's notice.
_SCREEN_SLACK = 1e-12
#: A gap or a violation that is little more than rounding.
FINEST = 1e-13
#: SMO's first pause, to see what an exact finish would cost, is at this violation.
_FIRST_GOAL = 2e-3
#: An exact finish of fewer multiply-adds than this is always worth taking.
_CHEAP_FINISH = 1e8
#: Where no exact finish fits, SMO gives up after the cost of this many Gram matrices.
_MOST_GRAMS = 300
#: Coordinate descent first gets this many passes, and then twice as many each time, until past the second.
_FIRST_PASSES, _MOST_PASSES = 150.0, 2000
#: On fewer rows than this, a subproblem would save less than it costs to set up.
_FEWEST_TO_SCREEN, _FEWEST_TO_SCREEN_KERNEL = 600, 400
#: The most free rows whose kernel block is factored.
_MOST_FACTORED_ROWS = 9000


def cold_point(problem: BoxQP, space: Space) -> BoxPoint:
    beta = problem.feasible(np.zeros(problem.n))
    return BoxPoint(beta, space.weight_vector(beta), np.zeros(len(problem.totals)))


def barrier_then_crossover(
    problem: BoxQP, space: Space, guess: BoxPoint | None, monitor: Monitor, patient: bool = False
) -> BoxPoint:
    """The interior-point method, and pivots from its limit to a basis, where the zeros are exact."""
    guess = guess if isinstance(space, Features) else None
    for gap in (CROSSOVER_GAP, FINEST):
        point = interior_point(problem, space, monitor, gap, guess, patient)
        vertex, reached = active_set(problem, space, point, monitor, CROSSOVER_PIVOTS, PIVOTS_PER_ROW)
        if reached:
            return vertex
    return point


def _exact_solver(monitor: Monitor, pivots_first: bool) -> SubproblemSolver:
    """Pivots where few will be needed, and otherwise, or if they run out, the barrier."""

    def method(problem: BoxQP, space: Space, start: BoxPoint, violated: int | None) -> BoxPoint:
        if isinstance(space, KernelSpace):
            most_pivots = FINISH_PIVOTS + problem.n // 3
        else:
            most_pivots = FINISH_PIVOTS + min(problem.free_count(start.beta), space.d) // 2
        few_needed = pivots_first if violated is None else violated < most_pivots / 3
        if few_needed:
            point, reached = active_set(problem, space, start, monitor, most_pivots)
            if reached:
                return point
        return barrier_then_crossover(problem, space, start if start.offsets.any() else None, monitor)

    return method


def _extra_rows(space: Features) -> int:
    """About d rows are on the margin, so a subproblem starts with twice that many beyond the free ones."""
    return 80 + 2 * space.d


def worth_screening(problem: BoxQP, space: Features) -> bool:
    return problem.n >= 3 * _extra_rows(space) + _FEWEST_TO_SCREEN


def screened_barrier(problem: BoxQP, space: Features, start: BoxPoint | None, monitor: Monitor) -> BoxPoint:
    """Find the rows near the margin with smoothed Newton steps, and run the barrier on those alone."""
    extra = _extra_rows(space)
    if problem.bounded or problem.totals.any() or np.isfinite(problem.upper - problem.lower).any():
        start = smoothed_start(problem, space, start, monitor, band_rows=2 * extra + problem.n // 500)
    method = _exact_solver(monitor, pivots_first=False)
    return screened(
        problem, space, start or cold_point(problem, space), extra, method, monitor, _SCREEN_SLACK
    )


def pivots_alone(problem: BoxQP, space: Space, start: BoxPoint | None, monitor: Monitor) -> BoxPoint:
    """The active-set method, on ever larger subproblems if there are many rows."""

    def method(part: BoxQP, part_space: Space, point: BoxPoint, violated: int | None) -> BoxPoint:
        return active_set(part, part_space, point, monitor, most_pivots=1000 + 200 * part.n)[0]

    start = start or cold_point(problem, space)
    return screened(problem, space, start, _FEWEST_TO_SCREEN, method, monitor, _SCREEN_SLACK)


def smo_then_finish(
    problem: BoxQP,
    space: KernelSpace,
    beta: Vector,
    smo: SMOSolver,
    accuracy: float,
    single: tuple[KernelSpace, float] | None = None,
) -> BoxPoint:
    """SMO for as long as it is the cheaper way on, then exact steps on the rows that it leaves in doubt.

    `single` is K in single precision, with the least violation that it can show. SMO begins on that.
    """
    n, monitor, value_cost = problem.n, smo.monitor, space.values.value_cost
    if n <= TINY:  # one run of pairs often reaches rounding, sooner than a factorisation is set up
        point, violation = smo.solve(problem, space, beta, FINEST, smo.work + 1)
        room, beta = problem.room(point.beta), point.beta
        barely_free = (room > 0) & (room < 1e-8 * np.abs(beta).max())  # these may belong on their bounds
        if violation <= FINEST and not barely_free.any():
            return point

    goal, began = _FIRST_GOAL, smo.work
    allowance = 1e7 + n * n * (3 * value_cost + 60)  # the work until the next pause: some three Gram matrices
    if single is not None and single[1] < NEAR:
        approximate, rounding = single
        point, violation = smo.solve(
            problem, approximate, beta, max(goal, rounding), smo.work + 2 * allowance
        )
        if (
            violation < NEAR
            and _finishing_cost(problem, approximate, point, violation) < smo.work - began + _CHEAP_FINISH
        ):
            return exact_finish(
                problem, ScreeningSpace(approximate, space.values), point, violation, monitor, -rounding
            )
        beta = point.beta

    smo.exact_solver = lambda part, part_space: barrier_then_crossover(part, part_space, None, monitor)
    while True:
        goal, before = max(goal, accuracy), smo.work
        point, violation = smo.solve(problem, space, beta, goal, smo.work + allowance)
        if violation <= accuracy:
            return point
        free, spent = problem.free_count(point.beta), smo.work - began
        finishing = _finishing_cost(problem, space, point, violation)
        finish_pays = finishing < max(8 * n * free * value_cost + _CHEAP_FINISH, spent)
        stalled = smo.work == before and violation > goal
        hopeless = free > _MOST_FACTORED_ROWS and spent > _MOST_GRAMS * n * n * value_cost
        if finish_pays or stalled or hopeless:
            return exact_finish(problem, space, point, violation, monitor, accuracy)
        if violation <= goal:
            goal = violation / TIGHTENING
        beta, allowance = point.beta, min(finishing / 4, max(allowance, spent / 2))


def descent_then_finish(
    problem: BoxQP,
    features: Features,
    kernel: Callable[[], KernelSpace],
    start: BoxPoint,
    monitor: Monitor,
    accuracy: float,
) -> BoxPoint:
    """Coordinate descent for as long as it is the cheaper way on. Far from the end, it gives up."""
    pass_cost = 120.0 * entries(features.X).size / (8 if is_dense(features.X) else 1)
    passes, point = _FIRST_PASSES, start
    while True:
        point, violation = coordinate_descent(problem, features, point, monitor, accuracy, passes)
        if not violation:
            return point
        if passes * pass_cost > _finishing_cost(problem, features, point, violation) or passes > _MOST_PASSES:
            break
        passes *= 2
    if violation > NEAR:
        return point
    return exact_finish(problem, kernel(), point._replace(w=None), violation, monitor, accuracy)


def exact_finish(
    problem: BoxQP, space: KernelSpace, point: BoxPoint, violation: float, monitor: Monitor, accuracy: float
) -> BoxPoint:
    """From a point whose largest violation is `violation`, by exact steps on the rows in doubt."""
    if problem.free_count(point.beta) > _MOST_FACTORED_ROWS:
        return point
    extra = 50 + problem.n // 200 if problem.n > _FEWEST_TO_SCREEN_KERNEL else problem.n
    method = _exact_solver(monitor, pivots_first=violation < NEAR)
    return screened(problem, space, point, extra, method, monitor, min(accuracy, 1e-10))


def _finishing_cost(problem: BoxQP, space: Space, point: BoxPoint, violation: float) -> float:
    violations = problem.violations(point.beta, problem.residuals(point, space.scores(point)))
    return exact_finish_cost(problem.free_count(point.beta), int((violations > 0).sum()), violation)
