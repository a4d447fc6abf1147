"""What two certified answers can be compared on, whichever formulations they came from."""

import math

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector
from marginqp.data.sample import Sample
from marginqp.data.stacked import as_written
from marginqp.declare.formulation import Formulation
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.model import Symbols
from marginqp.problem.composite import Penalty
from marginqp.results.solution import Solution

#: Added to a relative gap, which may be reported as 0 though the objective is rounded.
_ROUNDING = 1e-15
#: A shortfall from the margin below this counts as 0, lest a hard constraint make the loss infinite.
_ZERO_SHORTFALL = 1e-7
#: Intercepts are as good as the solution's if they raise the loss by at most this share of the objective.
_SAME_LOSS = 1e-6


def declares_dual(formulation: Formulation, sample: Sample) -> bool:
    """Whether its variables are multipliers. One that has only variables of its own is if it maximises."""
    model = Symbols(as_written(sample), formulation.name)
    with CVXPY_LOCK:
        problem = formulation.declare(model)
    if model.uses("w"):
        return False
    return model.uses("alpha") or bool(model.combinations) or isinstance(problem.objective, cp.Maximize)


def common_value(solution: Solution) -> float:
    """The objective as |w|^2 / 2 plus the loss."""
    composite = solution.composite
    assert solution.objective is not None
    if composite is None:
        return solution.objective
    value = solution.objective / composite.scale
    if composite.penalty == Penalty.RIDGE:
        return value
    if composite.penalty == Penalty.NORM:
        return value**2 / 2
    return 1 / (2 * value**2 or 1e-300)  # the value is the margin 1 / |w|, which may be 0


def w_error(solution: Solution, tol: float) -> float:
    """How far w can be from the optimal one: |w - w*|^2 / 2 is at most the duality gap."""
    gap = solution.certificate.gap if solution.composite else tol
    return math.sqrt(2 * (2 * gap + _ROUNDING) * abs(common_value(solution)))


def by_nearest_plane(solution: Solution) -> bool:
    """Whether it predicts the class whose plane is nearest, and not that of the highest score."""
    return solution.classifier is not None and solution.classifier.lengths is not None


def scores(solution: Solution) -> Vector:
    """f(x) on the rows of positive weight. Where the highest of many wins, less each row's mean."""
    assert solution.margins is not None
    if solution.classifier is not None and by_nearest_plane(solution):
        return solution.classifier.at_rows(solution.sample)
    if solution.margins.ndim == 2:
        return (solution.margins.mean(axis=1, keepdims=True) - solution.margins)[solution.sample.rows]
    return (solution.margins * solution.data.signs)[solution.sample.rows]


def b_distance(first: Solution, second: Solution, factor: float = 1.0) -> tuple[float, float]:
    """How far `factor` times the first's optimal b are from the second's, and what their w account for.

    b is measured at the mean of the rows, where it does not depend on the origin. If no score moves by more
    than some amount, then neither does an end of b's interval. With a second scalar it may move twice that.
    """
    f, g = factor * scores(first), scores(second)
    if f.ndim == 2:
        change = (g - f).mean(axis=0)
        apart = float(np.abs(change).max() if by_nearest_plane(first) else np.ptp(change))
        return 0.0 if _as_good(first, change / factor) else apart, 2 * float(np.ptp(f - g, axis=0).max())
    low, high = sorted(f.mean() + factor * _b_range(first))
    other_low, other_high = g.mean() + _b_range(second)
    return float(max(low - other_high, other_low - high, 0.0)), 2 * float(np.ptp(f - g))


def _as_good(solution: Solution, change: Vector) -> bool:
    """With many classes the best intercepts form a polyhedron. Whether adding `change` stays within it."""
    composite, terms = solution.composite, solution.terms
    if composite is None or terms is None or not solution.sample.intercept:
        return False
    if composite.E[~composite.holds_w].any():  # the intercepts are penalised
        return False
    before, after = terms.shortfall, terms.shortfall - composite.A @ np.repeat(change, solution.sample.n)
    before, after = (np.where(np.abs(each) < _ZERO_SHORTFALL, 0.0, each) for each in (before, after))
    loss = composite.loss.value
    return bool(loss(after).sum() <= loss(before).sum() + _SAME_LOSS * abs(common_value(solution)))


def _b_range(solution: Solution) -> Vector:
    """How far b may move, down and up."""
    return np.zeros(2) if solution.b_interval is None else np.array(solution.b_interval) - solution.b
