"""The declaration itself, evaluated at an answer by CVXPY, as a check on the reader. Trusted."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.certify.composite.dual import DualPoint
from marginqp.certify.composite.primal import PrimalPoint
from marginqp.core.arrays import EPS, column_sizes
from marginqp.declare.convexity import text_of
from marginqp.declare.internals import EQUALITIES, attributes_of, sides_of, value_at
from marginqp.declare.reader.reading import Reading
from marginqp.problem.composite import Penalty

#: The declaration is evaluated in plain float64, so it may differ from the audit by this share of its terms.
_AGREEMENT = 1e-10
#: The relative error allowed to a score or a shortfall that CVXPY computes.
_SCORE_ERROR = 16 * EPS


def disagreement(
    reading: Reading, leaves: dict[int, Any], primal: PrimalPoint, dual: DualPoint | None
) -> str:
    """How the declaration differs from the composite form at these variables, or "" if it does not."""
    problem, declared = reading.composite, reading.terms.problem
    point = dual if problem.declares_dual else primal
    if point is None:
        return ""  # the bound from this side is infinite already
    value = point.value if problem.declares_dual else _value(primal)
    if not math.isfinite(value):
        return ""
    expected, found = problem.reported(value), float(np.sum(value_at(declared.objective.expr, leaves)))
    difference = abs(found - expected)
    if not (
        difference <= _AGREEMENT * abs(expected) or difference <= _objective_error(reading, primal, dual)
    ):
        return f"its objective is {found:.12g} at this point, and was read as {expected:.12g}"
    for constraint in declared.constraints:
        small, large = (value_at(side, leaves) for side in sides_of(constraint))  # type: ignore[union-attr]
        excess = np.abs(small - large) if isinstance(constraint, EQUALITIES) else small - large
        if not np.max(excess) <= 0 and not _within_rounding(reading, primal, excess, constraint.args, leaves):
            return f"{text_of(constraint)} is violated by {np.max(excess):.3g} at this point"
    for variable in declared.variables():
        if attributes_of(variable):
            excess = np.abs(variable.project(leaves[variable.id]) - leaves[variable.id])
            if excess.any() and not _within_rounding(reading, primal, excess, [variable], leaves):
                return f"{variable.name()} is outside its bounds at this point"
    return ""


def _value(primal: PrimalPoint) -> float:
    """The objective, where equalities that hold to rounding count as satisfied."""
    if not math.isfinite(primal.upper):
        return math.inf
    return primal.value if math.isfinite(primal.value) else primal.upper


def _score_error(reading: Reading, primal: PrimalPoint) -> float:
    """The rounding error of a score in float64."""
    sample, size = primal.sample, float(primal.scores.magnitude.max() + np.abs(primal.theta.middle).sum())
    model, base = reading.terms.expressions.model, sample.base
    if sample.linear and (model.view or model).uses("X"):
        sizes = np.tile(column_sizes(base.X) + np.abs(base.origin), sample.copies)
        size += float(sizes @ np.abs(primal.w.middle)) * math.sqrt(base.data.d)
    return _SCORE_ERROR * size + float(primal.scores.radius.max())


def _objective_error(reading: Reading, primal: PrimalPoint, dual: DualPoint | None) -> float:
    """How far rounding can take the declared objective, evaluated in float64, from the true one."""
    problem, score_error = primal.problem, _score_error(reading, primal)
    in_constant = _AGREEMENT * problem.constant_terms
    if problem.penalty != Penalty.RIDGE:
        return in_constant + abs(problem.reported(primal.value) - problem.constant) * score_error
    if problem.declares_dual and dual is not None:
        size, inherited = _dual_error(primal, dual, score_error)
    else:
        size, inherited = _primal_error(primal, score_error)
    return in_constant + abs(problem.scale) * float(_AGREEMENT * size + inherited)


def _primal_error(primal: PrimalPoint, score_error: float) -> tuple[float, float]:
    """The size of the objective's terms, and the error that it inherits from the shortfalls."""
    problem, s = primal.problem, primal.shortfall.middle
    factors = abs(problem.A).sum(axis=1) + np.abs(problem.E).sum(axis=1)
    error = score_error * factors + _SCORE_ERROR * (np.abs(problem.level) + np.abs(s))
    left, right = (
        np.nan_to_num(np.abs(problem.loss.slope(end)), posinf=0.0) for end in (s - error, s + error)
    )
    slopes = np.maximum(left, right)
    size = slopes @ np.abs(s) + primal.squared_norm + np.abs(problem.cost * primal.theta.middle).sum()
    return size, float(slopes @ error)


def _dual_error(primal: PrimalPoint, dual: DualPoint, score_error: float) -> tuple[float, float]:
    """The size of the objective's terms, and the error that it inherits from w(a)."""
    problem, sample = primal.problem, primal.sample
    gains, conjugates = problem.level * dual.a, problem.loss.conjugate(dual.a)
    size = np.abs(gains).sum() + np.abs(conjugates).sum() + dual.squared_norm
    if not sample.linear:
        return size, 4 * score_error * float(dual.magnitude.sum()) + dual.distance**2
    total = np.abs(dual.a @ abs(problem.A)).sum()
    error = _SCORE_ERROR * float(np.linalg.norm(dual.magnitude + total * np.abs(sample.origin)))
    return size, error * (math.sqrt(dual.squared_norm) + error)


def _within_rounding(
    reading: Reading, primal: PrimalPoint, excess: Any, sides: list[Any], leaves: dict[int, Any]
) -> bool:
    """Whether a violation is slight against the terms of its constraint."""
    floor = 0.0 if primal.problem.declares_dual else _score_error(reading, primal) / _AGREEMENT
    return bool(np.all(excess <= _AGREEMENT * sum(_magnitude(side, leaves, floor) for side in sides)))


def _magnitude(node: Any, leaves: dict[int, Any], floor: float) -> Any:
    """About the size of an expression's terms, with each variable at its largest entry plus `floor`."""
    if isinstance(node, cp.Variable):
        return np.full(node.shape, np.abs(leaves[node.id]).max() + floor)
    if not node.args:
        return abs(node.value)
    args = [_magnitude(arg, leaves, floor) for arg in node.args]
    return sum(args) if isinstance(node, cp.minimum) else abs(node.numeric(args))
