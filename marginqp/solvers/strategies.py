"""How the algorithms hand over to each other on the way to an exact answer."""

from collections.abc import Callable

import numpy as np

from marginqp.core.arrays import Vector, entries, is_dense
from marginqp.solvers.active_set import active_set
from marginqp.solvers.barrier import CROSSOVER_GAP, interior_point
from marginqp.solvers.coordinate import coordinate_descent
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.screening import Method, screened
from marginqp.solvers.smo import BARRIER_STEPS, TINY, Smo, factoring_cost
from marginqp.solvers.smoothing import smoothed_start
from marginqp.solvers.spaces import Features, KernelSpace, Screen, Space

#: A screened row may violate its condition by this much, which is far below any certificate's notice.
_SCREEN_SLACK = 1e-12
#: Below this violation, SMO has put nearly every row on its right bound.
_NEAR = 0.05
#: The most free rows whose kernel block is factored.
_MOST_FACTORED_ROWS = 9000


def cold_point(problem: BoxQP, space: Space) -> BoxPoint:
    beta = problem.feasible(np.zeros(problem.n))
    return BoxPoint(beta, space.weight_vector(beta), np.zeros(len(problem.totals)))


def barrier_then_crossover(
    problem: BoxQP, space: Space, guess: BoxPoint | None, monitor: Monitor, patient: bool = False
) -> BoxPoint:
    """The interior-point method, and pivots from its limit to a basis, where the zeros are exact."""
    for gap in (CROSSOVER_GAP, 1e-13):
        point = interior_point(
            problem, space, monitor, gap, guess if isinstance(space, Features) else None, patient
        )
        vertex, reached = active_set(problem, space, point, monitor, most_pivots=100, for_each_row=2)
        if reached:
            return vertex
    return point


def _finish(monitor: Monitor, pivots_first: bool) -> Method:
    def method(problem: BoxQP, space: Space, start: BoxPoint, wrong: int | None) -> BoxPoint:
        free = problem.inside(start.beta)
        budget = 30 + (problem.n // 3 if isinstance(space, KernelSpace) else min(free, space.d) // 2)
        if pivots_first if wrong is None else wrong < budget / 3:
            point, reached = active_set(problem, space, start, monitor, budget)
            if reached:
                return point
        return barrier_then_crossover(problem, space, start if start.offsets.any() else None, monitor)

    return method


def _spare_rows(space: Features) -> int:
    return 80 + 2 * space.d


def worth_screening(problem: BoxQP, space: Features) -> bool:
    return problem.n >= 3 * _spare_rows(space) + 600


def screened_barrier(problem: BoxQP, space: Features, start: BoxPoint | None, monitor: Monitor) -> BoxPoint:
    """Find the rows near the margin with smoothed Newton steps, and run the barrier on those alone."""
    spare = _spare_rows(space)
    if problem.bounded or problem.totals.any() or np.isfinite(problem.upper - problem.lower).any():
        start = smoothed_start(problem, space, start, monitor, band_rows=2 * spare + problem.n // 500)
    method = _finish(monitor, pivots_first=False)
    return screened(
        problem, space, start or cold_point(problem, space), spare, method, monitor, _SCREEN_SLACK
    )


def pivots_alone(problem: BoxQP, space: Space, start: BoxPoint | None, monitor: Monitor) -> BoxPoint:
    def method(part: BoxQP, part_space: Space, point: BoxPoint, wrong: int | None) -> BoxPoint:
        return active_set(part, part_space, point, monitor, most_pivots=1000 + 200 * part.n)[0]

    return screened(problem, space, start or cold_point(problem, space), 600, method, monitor, _SCREEN_SLACK)


def smo_then_finish(
    problem: BoxQP,
    space: KernelSpace,
    beta: Vector,
    smo: Smo,
    accuracy: float,
    rough: tuple[KernelSpace, float] | None = None,
) -> BoxPoint:
    """SMO for as long as it is the cheaper way on, then exact steps on the rows that it leaves in doubt.

    It begins in the `rough` space, if there is one, down to the violation that comes with that.
    """
    n, monitor, value_cost = problem.n, smo.monitor, space.values.value_cost
    if n <= TINY:  # one burst of pairs often reaches rounding, sooner than a factorisation is set up
        point, spread = smo.solve(problem, space, beta, 1e-13, smo.work + 1)
        room, beta = problem.room(point.beta), point.beta
        if spread <= 1e-13 and not ((room > 0) & (room < 1e-8 * np.abs(beta).max())).any():
            return point
    goal, budget = 2e-3, 1e7 + n * n * (3 * value_cost + 60)
    began = smo.work
    if rough is not None and (noise := rough[1]) < _NEAR:
        point, spread = smo.solve(problem, rough[0], beta, max(goal, noise), smo.work + 2 * budget)
        if spread < _NEAR and _finishing_cost(problem, rough[0], point, spread) < smo.work - began + 1e8:
            return exact_finish(problem, Screen(rough[0], space.values), point, spread, monitor, -noise)
        beta = point.beta
    smo.rescue = lambda part, part_space: barrier_then_crossover(part, part_space, None, monitor)
    while True:
        goal, before = max(goal, accuracy), smo.work
        point, spread = smo.solve(problem, space, beta, goal, smo.work + budget)
        if spread <= accuracy:
            return point
        free = problem.inside(point.beta)
        finishing = _finishing_cost(problem, space, point, spread)
        # Going on pays while SMO has cost less than the finish would: at worst that doubles the time.
        spent = smo.work - began
        if finishing < max(8 * n * free * value_cost + 1e8, spent) or (smo.work == before and spread > goal):
            break
        if free > _MOST_FACTORED_ROWS and spent > 300 * n * n * value_cost:
            break
        goal = spread / 50 if spread <= goal else goal
        beta, budget = point.beta, min(finishing / 4, max(budget, spent / 2))
    return exact_finish(problem, space, point, spread, monitor, accuracy)


def descent_then_finish(
    problem: BoxQP,
    features: Features,
    kernel: Callable[[], KernelSpace],
    start: BoxPoint,
    monitor: Monitor,
    accuracy: float,
) -> BoxPoint:
    """Coordinate descent for as long as it is the cheaper way on. Far from the end, it gives up."""
    pass_cost, passes, point = (
        120.0 * entries(features.X).size / (8 if is_dense(features.X) else 1),
        150.0,
        start,
    )
    while True:
        point, spread = coordinate_descent(problem, features, point, monitor, accuracy, passes)
        if not spread:
            return point
        if passes * pass_cost > _finishing_cost(problem, features, point, spread) or passes > 2000:
            break
        passes *= 2
    if spread > _NEAR:
        return point
    return exact_finish(problem, kernel(), point._replace(w=None), spread, monitor, accuracy)


def exact_finish(
    problem: BoxQP, space: KernelSpace, point: BoxPoint, spread: float, monitor: Monitor, accuracy: float
) -> BoxPoint:
    """From a point whose largest violation is `spread`, by exact steps on the rows in doubt."""
    if problem.inside(point.beta) > _MOST_FACTORED_ROWS:
        return point
    spare = 50 + problem.n // 200 if problem.n > 400 else problem.n
    method = _finish(monitor, pivots_first=spread < _NEAR)
    return screened(problem, space, point, spare, method, monitor, min(accuracy, 1e-10))


def _finishing_cost(problem: BoxQP, space: Space, point: BoxPoint, spread: float) -> float:
    """By the barrier on the rows in doubt or, near the end, by pivots in proportion to what is left."""
    free = problem.inside(point.beta)
    violated = int((problem.violations(point.beta, problem.residuals(point, space.scores(point))) > 0).sum())
    by_barrier = BARRIER_STEPS * factoring_cost(free + violated // 2)
    return min(by_barrier, factoring_cost(free) + 200 * spread * free**3) if spread < _NEAR else by_barrier
