"""`kkt`: a certificate for any solved convex CVXPY problem, in terms of its own constraints and variables."""

import math
from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import tee

import cvxpy as cp
import numpy as np

from marginqp.certify.cone_audit.optimum import BoundSearch, OptimumBounds
from marginqp.certify.cone_audit.point import ROUNDING, ConePoint
from marginqp.certify.cone_audit.rays import Ray, find_witness
from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.certify.cone_audit.verdict import certificate_of
from marginqp.certify.kkt_report import ProblemCertificate, Verdict, by_parts
from marginqp.certify.repair.recovery import hidden_multipliers, optimal_points
from marginqp.core.arrays import EPS, Mask, Vector, dense
from marginqp.core.errors import InputError
from marginqp.declare.conic.definitions import require_right_definitions
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.convexity import require_convex
from marginqp.declare.internals import keys
from marginqp.declare.parameters import TOLERANCES
from marginqp.results.certificate import Certificate, Check

_SMALL_ROW = "a constraint is violated on the scale of its own terms, though not on that of the others"
#: Any two finite numbers are within this relative width of each other.
_ANY_WIDTH = 2.0
#: Bounds this many times closer than `tol` decide nearly any answer, so no further solve is made.
_NARROW_ENOUGH = 10


def kkt(problem: cp.Problem, tol: float = 1e-6) -> ProblemCertificate:
    """Check the answer that a solver left in a convex CVXPY problem.

    Use it when you do not want to take a solver's "optimal" on trust. It proves bounds on the optimal value,
    and measures the KKT conditions. A status of infeasible or unbounded passes only with a witness.

    The problem's values and multipliers stay as they are. Multipliers that CVXPY hides (those of atoms and of
    variables' attributes) or that were never set are recovered by solving a copy.

    Parameters
    ----------
    problem : cvxpy.Problem
        A convex problem that has been solved, or whose variables have been given values.
    tol : float
        The relative gap and violation allowed. The default suits CVXPY's interior-point solvers as shipped.

    Returns
    -------
    ProblemCertificate
        Its `verdict` is "certified", "refuted" or "undecided", and `reason` says why. It has `lower`,
        `upper` and `checks` like any certificate. `constraints` and `variables` give each one's share of the
        error, and `witness` shows why a problem has no optimum.

    Raises
    ------
    InputError
        If the problem is not convex, has not been solved, or holds something that is not covered, such as an
        integer variable.
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"kkt takes a solved cp.Problem, not {type(problem).__name__}.")
    TOLERANCES.check("tol", tol)
    require_convex(problem, "The problem")
    unset = [variable for variable in problem.variables() if variable.value is None]
    if unset and problem.status not in keys.INF_OR_UNB:
        raise InputError(f"The variable {unset[0].name()} has no value. Solve the problem first.")
    checker = Checker(problem, tol)
    return _without_optimum(checker) if unset else checker.certificate()


class Checker:
    """Checks the answers that one problem holds in turn. What is proved of the problem is proved once."""

    def __init__(self, problem: cp.Problem, tol: float) -> None:
        program = ConeProgram(problem)
        # Ordinary atoms are tested with the code. Their forms for arrays of more axes are tested here.
        require_right_definitions(a for a in program.lowering.defined if any(arg.ndim > 2 for arg in a.args))
        search = self.search = BoundSearch(program, tol)
        (self._solves,) = tee(((x, z, _bounds_from(search, x, z)) for x, z in optimal_points(program)), 1)

    def solves(self) -> Iterator[tuple[Vector, Vector, OptimumBounds]]:
        """Each solve of a copy, with the bounds that it gives. It is made when it is first asked for."""
        return copy(self._solves)

    def certificate(self) -> ProblemCertificate:
        """Of the values and multipliers that the problem now holds."""
        with np.errstate(all="ignore"):
            answer = _given(self.search.program)
            if np.isfinite(answer.x).all():
                return _checked(self, answer)
        unchecked = Certificate.unchecked(self.search.tol, "The problem holds NaN or infinite values.")
        return ProblemCertificate(**vars(unchecked), verdict="refuted", reason="the point is not finite")

    def bounds(self, width: float) -> OptimumBounds:
        """On the optimum, from solves of a copy, until they are finite and within this relative width."""
        bounds = OptimumBounds()
        with np.errstate(all="ignore"):
            for _, _, found in self.solves():
                if (bounds := bounds.best_with(found)).within(width):
                    break
        return bounds


@dataclass(frozen=True, eq=False)
class _GivenPoint:
    """x and z as far as the problem holds them, which is where `has_x` and `has_z` are true."""

    program: ConeProgram
    x: Vector
    z: Vector
    has_x: Mask
    has_z: Mask

    def completed(self, x: Vector, z: Vector, tol: float) -> Residuals:
        """With the rest taken from another point."""
        point = ConePoint(self.program, self.program.with_roots(np.where(self.has_x, self.x, x)), tol)
        return Residuals(point, np.where(self.has_z, self.z, z), self.has_z)


def _given(program: ConeProgram) -> _GivenPoint:
    x, z = np.zeros(program.size), np.zeros(len(program.rows.constant))
    has_x, has_z = np.zeros(len(x), dtype=bool), np.zeros(len(z), dtype=bool)
    for variable in program.lowering.source_variables:
        place, value = program.place_of(variable), variable.value
        x[place], has_x[place] = np.ravel(dense(value) if hasattr(value, "toarray") else value), True
    # A constraint that is listed twice keeps only one of its two multipliers.
    listings = Counter(id(constraint) for constraint in program.source.constraints)
    for block, span in zip(program.blocks, program.spans, strict=True):
        if listings[id(block.owner)] == 1 and (multipliers := block.multipliers(block.owner)) is not None:
            z[span], has_z[span] = np.nan_to_num(multipliers), True
    return _GivenPoint(program, x, z, has_x, has_z)


def _checked(checker: Checker, answer: _GivenPoint) -> ProblemCertificate:
    """The verdict on the point, and then, if that is right, on the multipliers."""
    search, tol = checker.search, checker.search.tol
    given, bounds = _bounded(checker, answer)
    verdict, reason = _verdict(given.point, bounds, tol)
    if verdict == "undecided" and (ray := find_witness(search, bounds.upper.point, bounds.lower.proved)):
        if ray.strength > ROUNDING:
            return _by_witness(ray, "optimal")
        reason = (
            f"the problem is {ray.verdict} in exact arithmetic, though only by the rounding in its data. "
            "Drop any equation or variable that the others make redundant"
        )
    lower, upper, size = _with_zero(given.point, bounds)
    scale, allowed = _unit(given.point) if size else abs(given.point.objective), (tol, tol)

    def sound(residuals: Residuals) -> bool:
        return all(check.passed for check in residuals.checks(scale, *allowed).values())

    if verdict == "certified" and not sound(given):
        # Where multipliers are not unique, those of another solve need not go with the given ones.
        if answer.has_z.any() and not answer.has_z.all():
            found = hidden_multipliers(given.point, answer.z, answer.has_x, answer.has_z)
            given = given if found is None else answer.completed(*found, tol)
        if not sound(given):  # right multipliers are less accurate than the objective, by up to a square root
            allowed = tol ** (2 / 3), math.sqrt(tol)
        if answer.has_z.any() and not sound(given):
            verdict, reason = "undecided", "the point is optimal, but the problem's multipliers are not"
    checks = given.checks(scale, *allowed)
    certificate = certificate_of(given.point, lower, upper, checks, size, tol, search.obstacle)
    reason = reason or certificate.checks["duality_gap"].note
    return replace(by_parts(given, certificate, answer.has_z), verdict=verdict, reason=reason)


def _bounded(checker: Checker, answer: _GivenPoint) -> tuple[Residuals, OptimumBounds]:
    """The answer itself gives the bounds if it is whole and right. Otherwise solves of a copy do."""
    search, tol = checker.search, checker.search.tol
    given, bounds = answer.completed(answer.x, answer.z, tol), OptimumBounds()

    def certified() -> bool:
        return _verdict(given.point, bounds, tol)[0] == "certified"

    if answer.has_x.all() and answer.has_z.all():
        bounds = search.bounds(Residuals(given.point, answer.z))
    if not certified():
        for x, z, found in checker.solves():
            given, bounds = answer.completed(x, z, tol), bounds.best_with(found)
            if bounds.within(tol / _NARROW_ENOUGH) or certified():
                break
    return given, bounds


def _bounds_from(search: BoundSearch, x: Vector, z: Vector) -> OptimumBounds:
    return search.bounds(Residuals(ConePoint(search.program, search.program.with_roots(x), search.tol), z))


def _unit(point: ConePoint) -> float:
    """What an error is measured against near an optimum of 0."""
    return min(point.objective_terms, 1.0)


def _with_zero(point: ConePoint, bounds: OptimumBounds) -> tuple[float, float, float]:
    """The bounds, and what their gap is measured against if they hold 0. Otherwise that is 0.

    An optimum of 0 has no relative gap, so `tol` is then both absolute and relative to the terms. Bounds
    may hide a small optimum, unless an error of `tol` in the best point explains their gap. If it does not,
    only such an error in the given point is allowed.
    """
    lower, upper, unit = bounds.lower.value, bounds.upper.value, _unit(point)
    if lower > ROUNDING * unit or upper < -ROUNDING * unit:
        return lower, upper, 0.0
    lower, upper, tol, zero = min(lower, 0.0), max(upper, 0.0), point.tol, False
    if bounds.upper.point is not None:
        best = ConePoint(point.program, bounds.upper.point, tol)
        zero = upper - lower <= tol * best.written_objective_terms(tol)
    return lower, upper, min(unit, point.written_objective_terms(1.0 if zero else tol)) or unit


def _verdict(point: ConePoint, bounds: OptimumBounds, tol: float) -> tuple[Verdict, str]:
    """The reason is empty where a bound is infinite."""
    program, objective = point.program, point.objective
    if point.plainly_infeasible:
        return "refuted", "the point violates a constraint"
    if not math.isfinite(objective):
        return "refuted", "the objective is not finite at the point"
    lower, upper, size = _with_zero(point, bounds)
    ends = min(lower, objective), max(upper, objective)
    if ends[1] - ends[0] <= tol * (size or max(map(abs, ends))) < math.inf:
        return ("certified", "") if point.feasibility.passed else ("undecided", _SMALL_ROW)
    # Near 0, an objective is wrong only if an error of tol in the point could not explain it.
    slopes = np.abs(program.cost + program.curvature * point.x)
    near = upper if objective > upper else lower
    scale = max(abs(objective), abs(near), max(_unit(point), float(slopes @ point.sizes)) if size else 0.0)
    if max(objective - upper, lower - objective) > tol * scale + 8 * EPS * point.objective_terms:
        side = "worse" if objective > upper else "better"
        found = "a feasible point reaches" if objective > upper else "no feasible point passes"
        value, bound = program.sense * objective, program.sense * near + 0.0
        return "refuted", f"the objective, {value:.10g}, is {side} than the optimum, as {found} {bound:.10g}"
    return "undecided", "" if math.isinf(upper - lower) else "the bounds are too far apart to tell"


def _by_witness(ray: Ray, claimed: str) -> ProblemCertificate:
    certificate, witness = ray.certificate, ray.named(ray.program.named)
    if ray.verdict in claimed:
        return ProblemCertificate(**vars(certificate), verdict="certified", witness=witness)
    reason = f"the problem is {ray.verdict}, and not {claimed}"
    return ProblemCertificate(**vars(certificate), verdict="refuted", reason=reason, witness=witness)


def _without_optimum(checker: Checker) -> ProblemCertificate:
    """The verdict on a solver's claim that the problem is infeasible or unbounded."""
    program, tol = checker.search.program, checker.search.tol
    ray, claimed = find_witness(checker.search), program.source.status
    if ray is not None:
        return _by_witness(ray, claimed)
    bounds = checker.bounds(_ANY_WIDTH)
    # A feasible point rules out one claim, and a lower bound the other.
    possible = {"infeasible": bounds.upper.point is None, "unbounded": bounds.lower.point is None}
    refuted = not any(word in claimed and still for word, still in possible.items())
    found = "a bound on the optimum shows otherwise" if refuted else "no witness was proved"
    lower, upper = sorted(program.sense * bound.value + 0.0 for bound in (bounds.lower, bounds.upper))
    return ProblemCertificate(
        lower,
        upper,
        {"witness": Check(math.nan, math.nan, tol)},
        verdict="refuted" if refuted else "undecided",
        reason=f"the solver said '{claimed}' and {found}",
    )
