"""Screening, or constraint generation, for the QP of `problem.py`.

It solves exactly for the rows near the margin, with the others held on their bounds. Any of those that is
then violated joins the next subproblem.
"""

from collections.abc import Callable

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.solvers.faces import spanning
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import Space

#: (problem, space, start, the number of violated rows just added, or None at first) -> optimum
SubproblemSolver = Callable[[BoxQP, Space, BoxPoint, int | None], BoxPoint]
_MOST_ROUNDS = 200
#: Only in the first rounds may rows leave the subproblem again, so that the rounds cannot cycle.
_ROUNDS_WITH_DROPS = 50
#: The share of the rows that then leave: those whose bounds have the largest multipliers.
_DROPPED = 0.2


def screened(
    problem: BoxQP,
    space: Space,
    point: BoxPoint,
    extra: int,
    method: SubproblemSolver,
    monitor: Monitor,
    accuracy: float,
) -> BoxPoint:
    """From a feasible `point`, with `extra` rows beyond those that are free or violated.

    A row that is left out may violate its condition by `accuracy`. If that is negative, it must be so far
    clear.
    """
    if extra >= problem.n:
        return method(problem, space, point, None)
    violations = problem.violations(point.beta, problem.residuals(point, space.scores(point)))
    chosen = problem.free(point.beta)
    violated = None
    for done in range(_MOST_ROUNDS):
        violations[chosen] = -np.inf
        suspects = np.count_nonzero(violations > min(accuracy, 0.0))
        more = int(min(suspects, 2 * extra + np.count_nonzero(chosen)))  # so it about doubles at most
        more += extra if violated is None else extra // 4
        chosen[largest(violations, more)] = True
        for equality in problem.equalities:  # each offset needs rows on both sides of it
            for up, down in ((problem.upper, problem.lower), (problem.lower, problem.upper)):
                movable = (equality != 0) & (point.beta != np.where(equality > 0, up, down))
                if not (movable & chosen).any():
                    chosen[largest(np.where(movable, violations, -np.inf), 1 + extra // 4)] = True
        if problem.group is None:
            chosen[spanning(problem.equalities, np.flatnonzero(chosen), -violations)] = True
        rows, beta = np.flatnonzero(chosen), point.beta.copy()
        with monitor.within(rows, beta):
            part = problem.restricted(rows, beta), space.restricted(rows, beta)
            point = method(*part, point._replace(beta=beta[rows]), violated)
        beta[rows] = point.beta
        point = point._replace(beta=beta)
        violations = problem.violations(beta, problem.residuals(point, space.scores(point)))
        violated = int(np.count_nonzero((violations > accuracy) & ~chosen))
        if not violated:
            break
        if violated > extra // 4 and len(rows) > 4 * extra and done < _ROUNDS_WITH_DROPS:
            chosen &= violations > np.quantile(violations[rows], _DROPPED) - abs(accuracy)
    return point


def largest(values: Vector, count: int) -> Index:
    """Where the `count` largest values are. Ties are spread over the rows, which may be sorted by class."""
    if count >= len(values):
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    above, ties = np.flatnonzero(values > least), np.flatnonzero(values == least)
    wanted = count - len(above)
    return np.concatenate([above, ties[np.arange(wanted) * len(ties) // wanted]])
