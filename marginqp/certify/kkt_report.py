"""What `kkt` returns: the verdict, and each constraint's and variable's share in the residuals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from marginqp.certify.cone_audit.rays import RayWitness
from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.core.arrays import Mask, Vector, ratios
from marginqp.core.tables import Table, jsonable
from marginqp.declare.conic.lowering import Role
from marginqp.results.certificate import Certificate, Check

Verdict = Literal["certified", "refuted", "undecided"]


class ResidualShare(NamedTuple):
    """A constraint, an atom or a variable, with its share in each check that concerns it."""

    name: str
    #: The rows of each check are entries of this part, counted in C order; for a cone constraint, its cones.
    checks: Mapping[str, Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values())

    def __repr__(self) -> str:
        failures = [name for name, check in self.checks.items() if not check.passed]
        return f"ResidualShare({self.name!r}, {'fails ' + ', '.join(failures) if failures else 'passed'})"


@dataclass(frozen=True, repr=False)
class ProblemCertificate(Certificate):
    """What `kkt` returns: a certificate with a verdict, and each part of the problem's share of the error.

    Print it for tables of those shares. `passed` is true for the verdict "certified" alone.

    Attributes
    ----------
    verdict : str
        "certified": the point is feasible to `tol`, and its objective is within `tol` of true bounds.
        "refuted": it was shown not to be. "undecided": neither was shown, or the point is right and the
        multipliers that the problem holds are far from right.
    reason : str
        Why the verdict is not "certified".
    lower, upper : float
        True bounds on the optimal value, or infinite. They are widened to hold the point's objective, so
        `gap` is the answer's own.
    constraints : list
        The `name`, `passed` and `checks` of each constraint in order, and then of each attribute or atom that
        hides a constraint.
    variables : list
        The same for the stationarity of each variable.
    witness
        None, unless the problem was proved infeasible or unbounded. Then it has `multipliers` by constraint,
        or a `point` and a `direction` by variable.
    """

    verdict: Verdict = field(default="undecided", kw_only=True)
    reason: str = field(default="", kw_only=True)
    constraints: Sequence[ResidualShare] = field(default=(), kw_only=True)
    variables: Sequence[ResidualShare] = field(default=(), kw_only=True)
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
        def listed(parts: Sequence[ResidualShare]) -> list[dict[str, Any]]:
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


def by_parts(result: Residuals, certificate: Certificate, is_given: Mask) -> ProblemCertificate:
    """The certificate with each constraint's and variable's share, and the worst named in a failure."""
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
        constraints.append(ResidualShare(program.name_of(program.blocks[numbers[0]]), checks))
    places = [(v.name(), program.place_of(v)) for v in program.lowering.source_variables]
    places += [
        (program.name_of(program.blocks[k]), program.places[v.id]) for k, v in program.lowering.ties.items()
    ]
    tol = certificate.checks["stationarity"].tolerance
    variables = [
        ResidualShare(name, {"stationarity": _worst([by_entry[at, None]], tol)}) for name, at in places
    ]

    checks = dict(certificate.checks)
    for name, check in checks.items():
        shares = [(part.checks[name], part.name) for part in constraints + variables if name in part.checks]
        share, where = max(shares, key=lambda pair: pair[0].residual, default=(None, ""))
        if share is not None and share.rows and not check.passed:
            checks[name] = replace(check, rows=share.rows, note=f"worst at entry {share.rows[0]} of {where}")
    note = certificate.note
    if (program.where(roles=[Role.CONSTRAINT]) & ~is_given).any():
        note += " The multipliers that the problem lacks were recovered by a solve."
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


def _table(kind: str, parts: Sequence[ResidualShare]) -> Table:
    def cell(check: Check) -> str:
        return f"{check.relative:.1e}" + ("" if check.passed else f" FAILS at {check.worst_row}")

    rows = [(part.name, *map(cell, part.checks.values())) for part in parts]
    return Table(f"Relative residuals by {kind}", (kind, *parts[0].checks), rows)
