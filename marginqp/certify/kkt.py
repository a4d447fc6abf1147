"""`kkt`: a certificate for any solved convex CVXPY problem, in terms of its own constraints and variables."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from marginqp.certify.bracket import Bracket, Point, bracket, ratios
from marginqp.certify.rays import RayWitness, find_witness
from marginqp.certify.recovery import hidden_multipliers, optimal_points
from marginqp.core.arrays import Mask, Vector, dense
from marginqp.core.errors import InputError
from marginqp.core.tables import Table, jsonable
from marginqp.declare.convexity import require_convex
from marginqp.declare.internals import keys
from marginqp.declare.lowering import Role
from marginqp.declare.parameters import TOLERANCES
from marginqp.declare.program import ConeProgram
from marginqp.results.certificate import Certificate, Check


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
    constraints
        The problem's constraints in order, then the attributes and atoms that hide constraints.
    witness
        If the problem was reported infeasible or unbounded and that was confirmed.
    """

    constraints: Sequence[Part] = field(default=(), kw_only=True)
    variables: Sequence[Part] = field(default=(), kw_only=True)
    witness: RayWitness | None = field(default=None, kw_only=True)

    def summary(self) -> str:
        if self.passed:
            return super().summary() if self.witness is None else "Certified by a witness."
        faults = []
        for name in self.failures:
            check = self.checks[name]
            size = (
                "could not be confirmed" if math.isnan(check.residual) else f"is off by {check.relative:.1e}"
            )
            faults.append(f"{name} {size}" + (f", {check.note}" if check.note else ""))
        return f"Not certified: {'; '.join(faults)}."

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

        more = {"constraints": listed(self.constraints), "variables": listed(self.variables)}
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
    if unset:
        return _without_optimum(program, tol)
    with np.errstate(all="ignore"):
        x, z, known, held = _given(program)
        if not (np.isfinite(x).all() and np.isfinite(z).all()):
            unchecked = Certificate.unchecked(tol, "The problem holds NaN or infinite values.")
            return ProblemCertificate(**vars(unchecked))
        return _reported(_checked(program, x, z, known, held, tol), held)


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
            z[span], held[span] = multipliers, True
    return x, z, known, held


def _checked(program: ConeProgram, x: Vector, z: Vector, known: Mask, held: Mask, tol: float) -> Bracket:
    def attempt(found: tuple[Vector, Vector], on_trial: Mask) -> Bracket:
        point = Point(program, program.with_roots(np.where(known, x, found[0])), tol)
        return bracket(point, np.where(on_trial, z, found[1]), tol, on_trial)

    result, reference = attempt((x, z), held), None
    if result.certificate.passed and held.all():
        return result
    for optimum in optimal_points(program):
        if (result := attempt(optimum, held)).certificate.passed:
            return result
        reference = attempt(optimum, np.zeros(len(z), dtype=bool))
        if bracket(Point(program, optimum[0], tol), optimum[1], tol).certificate.passed:
            break
    # Where multipliers are not unique, those of another solve need not go with the given ones.
    if held.any() and not held.all():
        found = hidden_multipliers(result.point, z, known, held)
        if found is not None and (other := attempt(found, held)).certificate.passed:
            return other
    if reference is None:
        return result
    # The checks are of the given multipliers, but the bounds may as well be the best that are known.
    best = reference.certificate
    return replace(
        result, certificate=replace(result.certificate, lower=best.lower, upper=best.upper, note=best.note)
    )


def _reported(result: Bracket, held: Mask) -> ProblemCertificate:
    point, program, certificate = result.point, result.point.program, result.certificate
    tol, gap_scale = point.tol, certificate.checks["complementary_slackness"].scale
    overall = certificate.checks["dual_feasibility"]
    by_row = {
        "primal_feasibility": ratios(point.violations, point.row_scales),
        "dual_feasibility": ratios(result.strays * overall.relative, result.strays.max(initial=0.0)),
        "complementary_slackness": ratios(result.products, gap_scale),
    }
    by_entry = np.add(result.residuals, ratios(result.drops, gap_scale))
    grouped: dict[Any, list[int]] = {}
    for k, block in enumerate(program.blocks):
        grouped.setdefault(id(block.owner) if block.role == Role.ATOM else block, []).append(k)
    constraints = []
    for numbers in sorted(grouped.values(), key=lambda ks: program.blocks[ks[0]].role != Role.CONSTRAINT):
        checks = {
            name: _worst(
                [shares[program.spans[k]].reshape(program.blocks[k].layout.shape) for k in numbers], tol
            )
            for name, shares in by_row.items()
        }
        constraints.append(Part(program.name_of(program.blocks[numbers[0]]), checks))
    places = [(v.name(), program.place_of(v)) for v in program.lowering.source_variables]
    places += [
        (program.name_of(program.blocks[k]), program.places[v.id]) for k, v in program.lowering.ties.items()
    ]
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


def _without_optimum(program: ConeProgram, tol: float) -> ProblemCertificate:
    ray, claimed = find_witness(program), program.source.status
    if ray is None or ray.verdict not in claimed:
        found = "no witness was found" if ray is None else f"the problem is {ray.verdict}"
        check = Check(math.nan, math.nan, tol, note=f"as the solver said '{claimed}' and {found}")
        return ProblemCertificate(-math.inf, math.inf, {"witness": check})
    return ProblemCertificate(**vars(ray.certificate), witness=ray.named(program.named))
