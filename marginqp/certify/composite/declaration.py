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


def disagreement(
    reading: Reading, leaves: dict[int, Any], primal: PrimalPoint, dual: DualPoint | None
) -> str:
    """How the declaration differs from the composite form at these variables, or "" if it does not."""
    problem, declared = reading.composite, reading.terms.problem
    point = dual if problem.declares_dual else primal
    if point is None or not math.isfinite(value := point.value if problem.declares_dual else _value(primal)):
        return ""  # the bound from this side is infinite already
    expected, found = problem.reported(value), float(np.sum(value_at(declared.objective.expr, leaves)))
    if not abs(found - expected) <= _AGREEMENT * abs(expected) and not abs(
        found - expected
    ) <= _objective_noise(reading, primal, dual):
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
    """The objective, where equalities that hold to rounding count as met."""
    if math.isfinite(primal.value) or math.isinf(primal.upper):
        return primal.value if math.isfinite(primal.upper) else math.inf
    return primal.upper


def _score_noise(reading: Reading, primal: PrimalPoint) -> float:
    """The rounding error of a score in float64."""
    sample, size = primal.sample, float(primal.scores.magnitude.max() + np.abs(primal.theta.middle).sum())
    model, base = reading.terms.expressions.model, sample.base
    if sample.linear and (model.view or model).uses("X"):
        sizes = np.tile(column_sizes(base.X) + np.abs(base.origin), sample.copies)
        size += float(sizes @ np.abs(primal.w.middle)) * math.sqrt(base.data.d)
    return 16 * EPS * size + float(primal.scores.radius.max())


def _objective_noise(reading: Reading, primal: PrimalPoint, dual: DualPoint | None) -> float:
    problem, noise = primal.problem, _score_noise(reading, primal)
    if problem.penalty != Penalty.RIDGE:
        return (
            _AGREEMENT * problem.constant_terms
            + abs(problem.reported(primal.value) - problem.constant) * noise
        )
    if problem.declares_dual and dual is not None:
        sizes = (
            np.abs(problem.level * dual.a).sum()
            + np.abs(problem.loss.conjugate(dual.a)).sum()
            + dual.squared_norm
        )
        if primal.sample.linear:
            mass = np.abs(dual.a @ abs(problem.A)).sum()
            blur = 16 * EPS * float(np.linalg.norm(dual.magnitude + mass * np.abs(primal.sample.origin)))
            moved = blur * (math.sqrt(dual.squared_norm) + blur)
        else:
            moved = 4 * noise * float(dual.magnitude.sum()) + dual.distance**2
    else:
        s, loss = primal.shortfall.middle, problem.loss
        blur = noise * (abs(problem.A).sum(axis=1) + np.abs(problem.E).sum(axis=1)) + 16 * EPS * (
            np.abs(problem.level) + np.abs(s)
        )
        slopes = np.maximum(
            *(np.nan_to_num(np.abs(loss.slope(s + sign * blur)), posinf=0.0) for sign in (-1, 1))
        )
        sizes = slopes @ np.abs(s) + primal.squared_norm + np.abs(problem.cost * primal.theta.middle).sum()
        moved = float(slopes @ blur)
    return _AGREEMENT * problem.constant_terms + abs(problem.scale) * float(_AGREEMENT * sizes + moved)


def _within_rounding(
    reading: Reading, primal: PrimalPoint, excess: Any, sides: list[Any], leaves: dict[int, Any]
) -> bool:
    """Whether a violation is slight against the terms of its constraint."""
    floor = 0.0 if primal.problem.declares_dual else _score_noise(reading, primal) / _AGREEMENT
    return bool(np.all(excess <= _AGREEMENT * sum(_magnitude(side, leaves, floor) for side in sides)))


def _magnitude(node: Any, leaves: dict[int, Any], floor: float) -> Any:
    if isinstance(node, cp.Variable):
        return np.full(node.shape, np.abs(leaves[node.id]).max() + floor)
    if not node.args:
        return abs(node.value)
    args = [_magnitude(arg, leaves, floor) for arg in node.args]
    return sum(args) if isinstance(node, cp.minimum) else abs(node.numeric(args))
