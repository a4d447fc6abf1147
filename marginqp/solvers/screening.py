"""Solve exactly on the rows near the margin, and add any other row that turns out to be on the wrong side."""

from collections.abc import Callable

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.solvers.faces import spanning
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import Space

#: (problem, space, start, rows that were found on the wrong side, or None at first) -> optimum
Method = Callable[[BoxQP, Space, BoxPoint, int | None], BoxPoint]
_MOST_ROUNDS = 200


def screened(
    problem: BoxQP,
    space: Space,
    point: BoxPoint,
    spare: int,
    method: Method,
    monitor: Monitor,
    accuracy: float,
) -> BoxPoint:
    """From a feasible `point`, with `spare` rows beyond those that are free or violated.

    A row that is left out may violate its condition by `accuracy`. If that is negative, it must be so far
    clear.
    """
    if spare >= problem.n:
        return method(problem, space, point, None)
    violations = problem.violations(point.beta, problem.residuals(point, space.scores(point)))
    chosen = problem.free(point.beta)
    wrong = None
    for done in range(_MOST_ROUNDS):
        violations[chosen] = -np.inf
        more = int(
            min(np.count_nonzero(violations > min(accuracy, 0.0)), 2 * spare + np.count_nonzero(chosen))
        )
        more += spare if wrong is None else spare // 4
        chosen[largest(violations, more)] = True
        for members in problem.members:  # each offset needs rows on both sides of it
            for up, down in ((problem.upper, problem.lower), (problem.lower, problem.upper)):
                movable = (members != 0) & (point.beta != np.where(members > 0, up, down))
                if not (movable & chosen).any():
                    chosen[largest(np.where(movable, violations, -np.inf), 1 + spare // 4)] = True
        if problem.group is None:
            chosen[spanning(problem.members, np.flatnonzero(chosen), -violations)] = True
        rows, beta = np.flatnonzero(chosen), point.beta.copy()
        with monitor.within(rows, beta):
            part = problem.restricted(rows, beta), space.restricted(rows, beta)
            point = method(*part, point._replace(beta=beta[rows]), wrong)
        beta[rows] = point.beta
        point = point._replace(beta=beta)
        violations = problem.violations(beta, problem.residuals(point, space.scores(point)))
        wrong = int(np.count_nonzero((violations > accuracy) & ~chosen))
        if not wrong:
            break
        if wrong > spare // 4 and len(rows) > 4 * spare and done < 50:  # lets go of firmly held rows
            chosen &= violations > np.quantile(violations[rows], 0.2) - abs(accuracy)
    return point


def largest(values: Vector, count: int) -> Index:
    """Where the `count` largest values are. Ties are spread over the rows, which may be sorted by class."""
    if count >= len(values):
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    above, ties = np.flatnonzero(values > least), np.flatnonzero(values == least)
    wanted = count - len(above)
    return np.concatenate([above, ties[np.arange(wanted) * len(ties) // wanted]])
