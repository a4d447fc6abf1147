"""The five checks of a composite form, from a primal and a dual point. Trusted."""

import math
from dataclasses import dataclass

import numpy as np

from marginqp.certify.compensated import widened_for_underflow
from marginqp.certify.composite.dual import DualPoint
from marginqp.certify.composite.primal import ROUNDING_ALLOWANCE, PrimalPoint
from marginqp.core.arrays import EPS, Vector, sums_by
from marginqp.core.compiled import compiled
from marginqp.problem.composite import Composite, Penalty
from marginqp.results.certificate import Certificate, Check

#: Where the loss dwarfs |w|^2, a small gap says little about w. So the products of complementary slackness
#: are measured against at most this many times |w|^2, down to this share of the objective.
_MOST_OVER_NORM, _LEAST_SHARE = 1e3, 1e-4
#: No tolerance asks for products below this share of the objective, which float64 could not deliver.
_FINEST = 1e-12
#: A shortfall within this many times its error bound counts as 0 in the products. The gap pays for that.
KINK_RADII = 8
#: A residual this many times less than is allowed passes anyway, which spares a pass over the data.
_CLEAR_PASS = 100
NO_SLACKS = "the slacks are recomputed from the margins"
NO_W = "with a kernel, w is defined as sum alpha y phi(x)"


@dataclass(frozen=True)
class RepairedAnswer:
    """An answer as it was given, and as it was repaired. The size of each repair is a check."""

    given: PrimalPoint
    primal: PrimalPoint
    given_multipliers: Vector
    dual: DualPoint | None


def certificate(points: RepairedAnswer, tol: float) -> Certificate:
    """The bounds come from the repaired points, and the checks compare those with the given ones."""
    primal, dual = points.primal, points.dual
    problem = primal.problem
    lower = -math.inf if dual is None else dual.lower
    if problem.zero_is_feasible:  # a = 0 has the dual objective 0
        lower = max(lower, 0.0)
    error = 0.0 if dual is None else _reading_error(primal, dual)
    bounds = declared_bounds(problem, lower - error, primal.upper + error)
    size = max(map(abs, bounds))
    if bounds[0] <= 0 <= bounds[1] and problem.penalty == Penalty.RIDGE:
        # No gap is small against an optimum of 0, so it is measured against the terms that cancel there.
        size = max(size, abs(problem.scale) * primal.squared_norm / 2)
    unchecked = Check(math.inf, 1.0, tol, note="no multipliers near these meet the dual's constraints")
    checks = {
        "primal_feasibility": _primal_feasibility(points.given, tol),
        "dual_feasibility": unchecked if dual is None else _dual_feasibility(points, dual, tol),
        "stationarity": unchecked if dual is None else _stationarity(points.given, dual, tol),
        "complementary_slackness": unchecked if dual is None else _complementarity(primal, dual, tol),
        "duality_gap": Check(bounds[1] - bounds[0] if lower <= primal.upper else math.nan, size, tol),
    }
    return Certificate(*bounds, checks)


def _reading_error(point: PrimalPoint, dual: DualPoint) -> float:
    """What rounding the levels, A, G and E can have cost. The entries of a plain form are all exactly +-1."""
    problem = point.problem
    in_levels = ROUNDING_ALLOWANCE * float(np.abs(dual.a) @ np.abs(problem.level))
    if problem.by_row and (np.abs(problem.E) == 1).all() and (problem.unit == problem.y).all():
        return 0.0 if (problem.level == 1).all() else in_levels
    theta = np.abs(point.theta.middle)
    sizes = (
        abs(problem.A) @ (np.abs(point.scores.middle) + theta.max(initial=0.0)) + np.abs(problem.E) @ theta
    )
    sizes += 0.0 if problem.G is None else abs(problem.G) @ np.abs(point.w.middle)
    return in_levels + ROUNDING_ALLOWANCE * float(np.abs(dual.a) @ sizes)


def declared_bounds(problem: Composite, lower: float, upper: float) -> tuple[float, float]:
    """In the units of the declaration, rounded outward."""
    low, high = widened_for_underflow(*sorted([problem.reported(lower), problem.reported(upper)]))
    if (problem.scale, problem.constant_terms, problem.penalty) == (1, 0, Penalty.RIDGE):
        return low, high
    return outward(low, high, ROUNDING_ALLOWANCE * problem.constant_terms)


def outward(low: float, high: float, shift: float = 0.0) -> tuple[float, float]:
    """Bounds that have been rounded twice, moved apart by that and by `shift`."""
    return low * (1 - math.copysign(2 * EPS, low)) - shift, high * (1 + math.copysign(2 * EPS, high)) + shift


def _by_row(residual: float, scale: float, tol: float, shares: Vector, point: PrimalPoint) -> Check:
    """A check that names the rows whose terms add most to it."""
    problem = point.problem
    if point.sample.copies > 1:  # a term holds several classes of one row
        shares = shares @ abs(problem.A)
    elif not problem.by_row:
        shares = sums_by(problem.row + 1, shares, point.sample.n + 1)[1:]
    return Check.over_rows(residual, scale, tol, shares, point.sample.rows)


def _primal_feasibility(point: PrimalPoint, tol: float) -> Check:
    problem, s = point.problem, point.shortfall.middle
    if not problem.loss.constraints.any():
        return Check(0.0, 1.0, tol, note=NO_SLACKS)
    violations = np.where(np.isinf(problem.loss.value(s)), np.abs(s), 0.0) / constraint_scales(point)
    return _by_row(float(violations.max()), 1.0, tol, violations, point)


def constraint_scales(point: PrimalPoint) -> Vector:
    """What a term's violation is measured against: the level of a margin, or else the size of its parts."""
    problem = point.problem
    scales = np.abs(problem.level)
    if len(others := np.flatnonzero((problem.row < 0) | (scales == 0))):
        score, scalar, weight = (
            np.abs(x.middle).max(initial=0.0) for x in (point.scores, point.theta, point.w)
        )
        score = max(score, scalar)  # the scalars are added to scores, and so are in their units
        if problem.G is not None:  # a w of 0 counts at the size at which it would move a margin
            weight = max(weight, score / math.sqrt(point.sample.gram_diagonal().max() or 1.0))
        for matrix, size in ((problem.A, score), (problem.E, score), (problem.G, weight)):
            scales[others] += 0.0 if matrix is None else size * abs(matrix[others]).sum(axis=1)
    return np.where(scales > 0, scales, 1.0)


def _dual_feasibility(points: RepairedAnswer, dual: DualPoint, tol: float) -> Check:
    """How far the repair moved the multipliers."""
    given, loss = points.given_multipliers, points.primal.problem.loss
    outside = np.maximum(np.maximum(loss.lower - given, given - loss.upper), 0)
    return _by_row(
        float(np.abs(dual.a - given).sum()), float(np.abs(given).sum()), tol, outside, points.primal
    )


def _stationarity(point: PrimalPoint, dual: DualPoint, tol: float) -> Check:
    """The residual enters the gap squared, hence the root of tol."""
    root, length, sample = math.sqrt(tol), math.sqrt(point.squared_norm), point.sample
    if not sample.linear and not dual.distance:
        return Check(0.0, length, root, note=NO_W)
    total, size = float(np.abs(dual.a).sum()), math.sqrt(dual.magnitude @ dual.magnitude)
    floor = stationarity_floor(total, size, float(tol))
    if (
        dual.distance > root * length / _CLEAR_PASS
    ):  # the multipliers themselves are known only to their rounding
        floor += ROUNDING_ALLOWANCE * total * math.sqrt(sample.gram_diagonal().max()) / root
    return Check(dual.distance, length + floor, root)


@compiled()
def stationarity_floor(total: float, size: float, tol: float) -> float:
    """What a w of 0 is measured against: the `size` of the terms that cancel, or the w that moves a margin.

    `total` is the sum of the multipliers' magnitudes.
    """
    return math.sqrt(tol) * min(size, total / size) if size else 0.0


def _complementarity(point: PrimalPoint, dual: DualPoint, tol: float) -> Check:
    """The gaps loss(s) + conjugate(a) - a s, which bound |w - w*|^2 / 2 between them.

    For the hinge they are alpha_i (m_i - 1 + xi_i) + mu_i xi_i.
    """
    loss, (s, radius) = point.problem.loss, point.shortfall
    s = np.where(np.abs(s) <= KINK_RADII * radius, 0.0, s)
    losses = loss.value(s)
    losses = np.where(np.isinf(losses), 0.0, losses)  # a violated constraint is for primal feasibility
    products = np.abs(loss.pooled(losses + loss.conjugate(dual.a) - dual.a * s))
    objective = max(abs(point.upper) if math.isfinite(point.upper) else 0.0, point.squared_norm / 2)
    scale = complementarity_scale(float(objective), float(point.squared_norm), float(tol))
    return _by_row(float(products.sum()), scale, tol, products, point)


@compiled()
def complementarity_scale(objective: float, squared_norm: float, tol: float) -> float:
    """The objective, or less where the loss dwarfs |w|^2, so that a pass says something of w too."""
    floor = min(1.0, max(_LEAST_SHARE, _FINEST / tol))
    return min(objective, max(_MOST_OVER_NORM * squared_norm, floor * objective))
