"""`kkt`: a certificate for any solved convex CVXPY problem, in terms of its own constraints and variables."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import cvxpy as cp
import numpy as np

from marginqp.certify.bracket import certificate_of
from marginqp.certify.optimum import Bounds, BoundSearch
from marginqp.certify.point import Point
from marginqp.certify.rays import Ray, RayWitness, find_witness
from marginqp.certify.repair.recovery import hidden_multipliers, optimal_points
from marginqp.certify.residuals import Residuals
from marginqp.core.arrays import EPS, Mask, Vector, dense, ratios
from marginqp.core.errors import InputError
from marginqp.core.tables import Table, jsonable
from marginqp.declare.convexity import require_convex
from marginqp.declare.definitions import require_right_definitions
from marginqp.declare.internals import keys
from marginqp.declare.lowering import Role
from marginqp.declare.parameters import TOLERANCES
from marginqp.declare.program import ConeProgram
from marginqp.results.certificate import Certificate, Check

Verdict = Literal["certified", "refuted", "undecided"]

#: Bounds within this share of the objective's terms cannot be told from 0.
_ROUNDING = 100 * EPS


class Part(NamedTuple):
    """A constraint, an atom or a variable, with its share in each check that concerns it."""

    name: str
    #: The rows of each check are entries of this part, counted in C order; for a cone constraint, its cones.
    checks: Mapping[str, Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values())

    def __repr__(self) -> str:
        failures = [name for name, check in self.checks.items() if not check.passed]
        return f"Part({self.name!r}, {'fails ' + ', '.join(failures) if failures else 'passed'})"


@dataclass(frozen=True, repr=False)
class ProblemCertificate(Certificate):
    """The five checks, and each part of the problem's share in them.

    Attributes
    ----------
    verdict
        "certified": the point is feasible to `tol`, and its objective is within `tol` of true bounds.
        "refuted": it was shown not to be. "undecided": neither was shown, or the point is right and the
        multipliers that the problem holds are far from right.
    reason
        Why the verdict is not "certified".
    constraints
        The problem's constraints in order, then the attributes and atoms that hide constraints.
    witness
        If the problem was proved infeasible or unbounded.
    """

    verdict: Verdict = field(default="undecided", kw_only=True)
    reason: str = field(default="", kw_only=True)
    constraints: Sequence[Part] = field(default=(), kw_only=True)
    variables: Sequence[Part] = field(default=(), kw_only=True)
    witness: RayWitness | None = field(default=None, kw_only=True)

    @property
    def passed(self) -> bool:
        return self.verdict == "certified"

    def summary(self) -> str:
        if self.witness is not None and self.passed:
            return "Certified by a witness."
        if self.passed:
            if self.lower <= 0 <= self.upper:
                return f"Certified. The optimum is 0 to within {self.upper - self.lower:.1e}."
            return super().summary()
        faults = [
            f"{name} is off by {check.relative:.1e}" + (f", {check.note}" if check.note else "")
            for name, check in self.checks.items()
            if not (check.passed or math.isnan(check.residual))
        ]
        details = f" In detail: {'; '.join(faults)}." if faults else ""
        return f"Not certified. {self.verdict.capitalize()}: {self.reason}.{details}"

    def tables(self) -> list[Table]:
        if self.witness is not None:
            return [*self.witness.tables(), *super().tables()]
        groups = {"constraint": self.constraints, "variable": self.variables}
        return [*(_table(kind, parts) for kind, parts in groups.items() if parts), *super().tables()]

    def to_dict(self) -> dict[str, Any]:
        def listed(parts: Sequence[Part]) -> list[dict[str, Any]]:
            return [
                {"name": part.name, "passed": part.passed}
                | {n: {"relative": c.relative, "worst_entry": c.worst_row} for n, c in part.checks.items()}
                for part in parts
            ]

        more = {
            "verdict": self.verdict,
            "constraints": listed(self.constraints),
            "variables": listed(self.variables),
        }
        return super().to_dict() | jsonable(more | {"witness": self.witness})


def kkt(problem: cp.Problem, tol: float = 1e-6) -> ProblemCertificate:
    """Check the values and multipliers that a solve left in `problem`, which stay as they are.

    Multipliers that CVXPY hides (those of atoms and of variables' attributes) or that were never set are
    recovered by a solve of a copy. A status of infeasible or unbounded passes only with a witness.

    Parameters
    ----------
    tol
        The relative gap and residuals allowed. The default suits CVXPY's interior-point solvers as shipped.
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"kkt takes a solved cp.Problem, not {type(problem).__name__}.")
    TOLERANCES.check("tol", tol)
    require_convex(problem, "The problem")
    unset = [variable for variable in problem.variables() if variable.value is None]
    if unset and problem.status not in keys.INF_OR_UNB:
        raise InputError(f"The variable {unset[0].name()} has no value. Solve the problem first.")
    program = ConeProgram(problem)
    # Ordinary atoms are tested with the code. Their forms for arrays of more axes are tested here.
    require_right_definitions(a for a in program.lowering.defined if any(arg.ndim > 2 for arg in a.args))
    search = BoundSearch(program, tol)
    if unset:
        return _without_optimum(search)
    with np.errstate(all="ignore"):
        x, z, known, held = _given(program)
        if not np.isfinite(x).all():
            unchecked = Certificate.unchecked(tol, "The problem holds NaN or infinite values.")
            return ProblemCertificate(**vars(unchecked), verdict="refuted", reason="the point is not finite")
        return _checked(search, x, z, known, held)


def _given(program: ConeProgram) -> tuple[Vector, Vector, Mask, Mask]:
    """x and z as far as the problem holds them, and where it does."""
    x, z = np.zeros(program.size), np.zeros(len(program.rows.constant))
    known, held = np.zeros(len(x), dtype=bool), np.zeros(len(z), dtype=bool)
    for variable in program.lowering.source_variables:
        place, value = program.place_of(variable), variable.value
        x[place], known[place] = np.ravel(dense(value) if hasattr(value, "toarray") else value), True
    # A constraint that is listed twice keeps only one of its two multipliers.
    listings = Counter(id(constraint) for constraint in program.source.constraints)
    for block, span in zip(program.blocks, program.spans, strict=True):
        if listings[id(block.owner)] == 1 and (multipliers := block.multipliers(block.owner)) is not None:
            z[span], held[span] = np.nan_to_num(multipliers), True
    return x, z, known, held


def _checked(search: BoundSearch, x: Vector, z: Vector, known: Mask, held: Mask) -> ProblemCertificate:
    program, tol = search.program, search.tol

    def completed(found_x: Vector, found_z: Vector, on_trial: Mask) -> Residuals:
        point = Point(program, program.with_roots(np.where(known, x, found_x)), tol)
        return Residuals(point, np.where(on_trial, z, found_z), on_trial)

    # The answer itself gives the bounds, if it is whole and right. Otherwise solves of a copy do.
    given, bounds, reference = completed(x, z, held), Bounds(), None
    if held.any() and not program.where(roles=[Role.ATOM]).sum() > sum(
        r.size for r in program.lowering.ties.values()
    ):
        bounds = search.bounds(Residuals(given.point, z))
    if _verdict(given.point, bounds, tol)[0] != "certified" or not held.all():
        for found_x, found_z in optimal_points(program):
            reference = Residuals(Point(program, program.with_roots(found_x), tol), found_z)
            bounds, given = bounds.best_with(search.bounds(reference)), completed(found_x, found_z, held)
            if bounds.within(tol / 10) or _verdict(given.point, bounds, tol)[0] == "certified":
                break
    verdict, reason = _verdict(given.point, bounds, tol)
    if (
        verdict == "undecided"
        and not reason
        and (ray := find_witness(search, bounds.upper.point, bounds.lower.proved))
    ):
        return _by_witness(ray, "optimal")
    lower, upper, size = _with_zero(given.point, bounds)
    # A right answer's multipliers are less accurate than its objective, by up to a square root.
    scale, strict, loose = size or abs(given.point.objective), (tol, tol), (tol ** (2 / 3), math.sqrt(tol))

    def sound(residuals: Residuals, allowed: tuple[float, float]) -> bool:
        return all(check.passed for check in residuals.checks(scale, *allowed).values())

    # Where multipliers are not unique, those of another solve need not go with the given ones.
    if verdict == "certified" and held.any() and not held.all() and not sound(given, strict):
        found = hidden_multipliers(given.point, z, known, held)
        given = given if found is None or not sound(other := completed(*found, held), loose) else other
    allowed = strict
    if verdict == "certified" and not sound(given, strict):
        allowed = loose
        if held.any() and not sound(given, loose):
            verdict, reason = "undecided", "the point is optimal, but the multipliers that it holds are not"
    checks = given.checks(scale, *allowed)
    certificate = certificate_of(given.point, lower, upper, checks, size, tol, search.obstacle)
    reason = reason or certificate.checks["duality_gap"].note
    return replace(
        _reported(given, certificate, held), verdict=verdict, reason=reason * (verdict != "certified")
    )


def _with_zero(point: Point, bounds: Bounds) -> tuple[float, float, float]:
    """The bounds, and what their gap is measured against if they hold 0. Otherwise that is 0.

    An optimum of 0 has no relative gap, so `tol` is then both absolute and relative to the terms.
    """
    lower, upper, terms = bounds.lower.value, bounds.upper.value, min(point.objective_terms, 1.0)
    if lower > _ROUNDING * terms or upper < -_ROUNDING * terms:
        return lower, upper, 0.0
    return min(lower, 0.0), max(upper, 0.0), terms


def _verdict(point: Point, bounds: Bounds, tol: float) -> tuple[Verdict, str]:
    """The reason is empty where a bound is infinite."""
    program, objective = point.program, point.objective
    if not point.feasibility.passed:
        return "refuted", "the point violates a constraint"
    if not math.isfinite(objective):
        return "refuted", "the objective is not finite at the point"
    lower, upper, size = _with_zero(point, bounds)
    ends = min(lower, objective), max(upper, objective)
    if ends[1] - ends[0] <= tol * (size or max(map(abs, ends))) < math.inf:
        return "certified", ""
    # Near 0, an objective is wrong only if an error of tol in the point could not explain it.
    slopes = np.abs(program.cost + program.curvature * point.x)
    near = upper if objective > upper else lower
    scale = max(abs(objective), abs(near), size, float(slopes @ point.sizes) if size else 0.0)
    if max(objective - upper, lower - objective) > tol * scale + 8 * EPS * point.objective_terms:
        side = "worse" if objective > upper else "better"
        found = "a feasible point reaches" if objective > upper else "no feasible point passes"
        value, bound = program.sense * objective, program.sense * near + 0.0
        return "refuted", f"the objective, {value:.10g}, is {side} than the optimum, as {found} {bound:.10g}"
    return "undecided", "" if math.isinf(upper - lower) else "the bounds are too far apart to tell"


def _reported(result: Residuals, certificate: Certificate, held: Mask) -> ProblemCertificate:
    point, program = result.point, result.program
    gap_scale = certificate.checks["complementary_slackness"].scale
    overall = certificate.checks["dual_feasibility"]
    by_row = {
        "primal_feasibility": ratios(point.violations, point.row_scales),
        "dual_feasibility": ratios(result.outside * overall.relative, result.outside.max(initial=0.0)),
        "complementary_slackness": ratios(result.products, gap_scale),
    }
    by_entry = result.shares_by_entry(gap_scale)
    grouped: dict[Any, list[int]] = {}
    for k, block in enumerate(program.blocks):
        grouped.setdefault(id(block.owner) if block.role == Role.ATOM else block, []).append(k)
    constraints = []
    for numbers in sorted(grouped.values(), key=lambda ks: program.blocks[ks[0]].role != Role.CONSTRAINT):
        checks = {
            name: _worst(
                [shares[program.spans[k]].reshape(program.blocks[k].layout.shape) for k in numbers],
                certificate.checks[name].tolerance,
            )
            for name, shares in by_row.items()
        }
        constraints.append(Part(program.name_of(program.blocks[numbers[0]]), checks))
    places = [(v.name(), program.place_of(v)) for v in program.lowering.source_variables]
    places += [
        (program.name_of(program.blocks[k]), program.places[v.id]) for k, v in program.lowering.ties.items()
    ]
    tol = certificate.checks["stationarity"].tolerance
    variables = [Part(name, {"stationarity": _worst([by_entry[at, None]], tol)}) for name, at in places]

    checks = dict(certificate.checks)
    for name, check in checks.items():
        shares = [(part.checks[name], part.name) for part in constraints + variables if name in part.checks]
        share, where = max(shares, key=lambda pair: pair[0].residual, default=(None, ""))
        if share is not None and share.rows and not check.passed:
            checks[name] = replace(check, rows=share.rows, note=f"worst at entry {share.rows[0]} of {where}")
    missing = (program.where(roles=[Role.CONSTRAINT]) & ~held).any()
    note = certificate.note + (
        " The multipliers that the problem lacks were recovered by a solve." * int(missing)
    )
    return ProblemCertificate(
        certificate.lower,
        certificate.upper,
        checks,
        note.strip(),
        constraints=constraints,
        variables=variables,
    )


def _worst(shares: Sequence[Vector], tol: float) -> Check:
    """From relative residuals, with a row of them for each cone."""
    by_cone = max((np.nan_to_num(share, nan=math.inf).max(axis=1) for share in shares), key=np.max)
    return Check.over_rows(by_cone.max(), 1.0, tol, by_cone, np.arange(len(by_cone)))


def _table(kind: str, parts: Sequence[Part]) -> Table:
    def cell(check: Check) -> str:
        return f"{check.relative:.1e}" + ("" if check.passed else f" FAILS at {check.worst_row}")

    rows = [(part.name, *map(cell, part.checks.values())) for part in parts]
    return Table(f"Relative residuals by {kind}", (kind, *parts[0].checks), rows)


def _by_witness(ray: Ray, claimed: str) -> ProblemCertificate:
    certificate, witness = ray.certificate, ray.named(ray.program.named)
    if ray.verdict in claimed:
        return ProblemCertificate(**vars(certificate), verdict="certified", witness=witness)
    reason = f"the problem is {ray.verdict}, and not {claimed}"
    return ProblemCertificate(**vars(certificate), verdict="refuted", reason=reason, witness=witness)


def _without_optimum(search: BoundSearch) -> ProblemCertificate:
    program, tol = search.program, search.tol
    ray, claimed = find_witness(search), program.source.status
    if ray is not None:
        return _by_witness(ray, claimed)
    bounds = Bounds()
    with np.errstate(all="ignore"):
        for x, z in optimal_points(program):
            bounds = bounds.best_with(search.bounds(Residuals(Point(program, program.with_roots(x), tol), z)))
            if math.isfinite(bounds.upper.value - bounds.lower.value):
                break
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
