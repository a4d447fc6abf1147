"""Bounds on a program's optimum, by weak duality. An infinite one is a float."""

import math
from dataclasses import dataclass
from typing import Any

from flint import arb

from marginqp.certify.exact.arithmetic import BITS, ZERO, Rational, end_of, precision
from marginqp.certify.exact.curves import exact_curve
from marginqp.certify.exact.general.problem import ExactPoint, ProgramOnData, RationalTerm, combined
from marginqp.certify.exact.objective import ExactBound


@dataclass(frozen=True)
class Evidence:
    """Any of a dual and a primal point, and of rays along which either improves without end."""

    multipliers: list[Rational] | None = None
    point: ExactPoint | None = None
    dual_ray: list[Rational] | None = None
    primal_ray: ExactPoint | None = None
    note: str = ""


def bounds(problem: ProgramOnData, evidence: Evidence) -> tuple[ExactBound, ExactBound]:
    """What the evidence shows. A part of it that does not hold shows nothing."""
    lower = -math.inf if evidence.multipliers is None else dual_value(problem, evidence.multipliers)
    upper = math.inf if evidence.point is None else primal_value(problem, evidence.point)
    dual_feasible, feasible = (not isinstance(value, float) for value in (lower, upper))
    declares_dual = problem.program.declares_dual
    # A ray shows that the other side is infeasible, and that its own is unbounded if it is feasible.
    if (
        evidence.dual_ray
        and (dual_feasible or not declares_dual)
        and _is_dual_ray(problem, evidence.dual_ray)
    ):
        return math.inf, math.inf
    if evidence.primal_ray and (feasible or declares_dual) and _is_primal_ray(problem, evidence.primal_ray):
        return -math.inf, -math.inf
    return lower, upper


def loss(term: RationalTerm, s: Rational) -> ExactBound:
    """Of a term with no curve."""
    a = term.clipped(s / term.ridge) if term.ridge else term.upper if s > 0 else term.lower if s < 0 else ZERO
    return math.inf if a is None else a * (s - term.ridge * a / 2)


def _conjugate(name: str, a: Rational) -> Any:
    curve = exact_curve(name)
    outside = a < 0 or (curve.steepest is not None and a > curve.steepest)
    return arb.nan() if outside else curve.conjugate(a)


def primal_value(problem: ProgramOnData, point: ExactPoint) -> ExactBound:
    program, space = problem.program, problem.space
    total = space.squared_norm(point.w) / 2 if program.penalised else ZERO
    total += sum(price * value for price, value in zip(program.cost, point.theta, strict=True))
    error = space.scores(point.w)[2]
    with precision(BITS):
        curved = arb(0)
        for term, s in zip(program.terms, problem.shortfalls(point, program.terms), strict=True):
            # A convex loss is largest at an end of the interval that holds s, and a curve at the right one.
            reach = error and error * sum(map(abs, term.rows.values()))
            if term.curve:
                curved += term.weight * exact_curve(term.curve).value(s + reach)
                continue
            values = [loss(term, s - reach), loss(term, s + reach)] if reach else [loss(term, s)]
            if any(isinstance(value, float) for value in values):
                return math.inf
            total += max(values)
        return total + end_of(curved.upper()) if curved.is_finite() else math.inf


def dual_value(problem: ProgramOnData, multipliers: list[Rational]) -> ExactBound:
    program = problem.program
    pairs = list(zip(multipliers, program.terms, strict=True))
    left = combined([(-1, dict(enumerate(program.cost))), *((a, term.scalars) for a, term in pairs)])
    squared_norm = problem.space.squared_norm(problem.direction(pairs))
    if left or (squared_norm and not program.penalised) or any(term.clipped(a) != a for a, term in pairs):
        return -math.inf
    total = sum(a * (term.level - term.ridge * a / 2) for a, term in pairs if a) - squared_norm / 2
    with precision(BITS):
        curved = sum((t.weight * _conjugate(t.curve, a / t.weight) for a, t in pairs if t.curve), arb(0))
        return total - end_of(curved.upper()) if curved.is_finite() else -math.inf


def _is_dual_ray(problem: ProgramOnData, ray: list[Rational]) -> bool:
    pairs = [(a, term) for a, term in zip(ray, problem.program.terms, strict=True) if a]
    if any(
        term.curve or term.ridge or (term.upper if a > 0 else term.lower) is not None for a, term in pairs
    ):
        return False
    moves = combined((a, term.scalars) for a, term in pairs) or problem.space.squared_norm(
        problem.direction(pairs)
    )
    return not moves and sum(a * term.level for a, term in pairs) > 0


def _is_primal_ray(problem: ProgramOnData, ray: ExactPoint) -> bool:
    program = problem.program
    if problem.space.squared_norm(ray.w) and (program.penalised or problem.space.error):
        return False
    slope = sum(price * value for price, value in zip(program.cost, ray.theta, strict=True))
    for term, s in zip(program.terms, problem.shortfalls(ray, program.terms), strict=True):
        if change := s - term.level:
            lower, upper = box(term)
            if (steepest := upper if change > 0 else lower) is None:
                return False
            slope += steepest * change
    return bool(slope < 0)


def box(term: RationalTerm) -> tuple[Rational | None, Rational | None]:
    """The range of the loss's slope."""
    if not term.curve:
        return term.lower, term.upper
    steepest = exact_curve(term.curve).steepest
    return ZERO, None if steepest is None else term.weight * steepest
