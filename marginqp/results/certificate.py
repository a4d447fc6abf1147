"""The evidence that comes with every answer."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.core.tables import Table, Tabular, jsonable

_MEANINGS = {
    "primal_feasibility": "the primal's constraints hold",
    "dual_feasibility": "the dual's constraints hold",
    "stationarity": "the Lagrangian's gradient is 0",
    "complementary_slackness": "loose constraints have multiplier 0",
    "duality_gap": "the two bounds meet",
}
CHECKS = tuple(_MEANINGS)
_MEANINGS |= {
    "stored_classifier": "the file predicts as audited",
    "declared_intercept": "b is the one declared",
    "witness": "no optimum exists",
}
#: Enough rows to show a pattern, and few enough to read.
_ROWS_NAMED = 10
#: A row that adds less than this share of what the worst row adds is not to blame.
_LEAST_BLAME = 1e-3


@dataclass(frozen=True)
class Check:
    """One condition. It holds when `residual <= tolerance * scale`; a NaN residual was not checked."""

    residual: float
    scale: float
    tolerance: float
    #: Row numbers of the input that add most to the residual, worst first.
    rows: tuple[int, ...] = ()
    note: str = ""

    @classmethod
    def over_rows(
        cls, residual: float, scale: float, tolerance: float, shares: Vector, row_numbers: Index
    ) -> "Check":
        """A check that names the rows with the largest `shares`: several if it fails, else the worst."""
        check = cls(float(residual), float(scale), tolerance)
        worst = np.argmax(shares, keepdims=True)
        if not check.passed:
            worst = np.argsort(-shares, kind="stable")[:_ROWS_NAMED]
        worst = worst[shares[worst] > _LEAST_BLAME * shares[worst[0]]]
        return cls(check.residual, check.scale, tolerance, tuple(row_numbers[worst].tolist()))

    @property
    def relative(self) -> float:
        if self.residual == 0 or math.isnan(self.residual):
            return self.residual
        return self.residual / self.scale if 0 < self.scale < math.inf else math.inf

    @property
    def passed(self) -> bool:
        return bool(self.relative <= self.tolerance)

    @property
    def worst_row(self) -> int | None:
        return self.rows[0] if self.rows else None


@dataclass(frozen=True, repr=False)
class Certificate(Tabular):
    """`lower <= optimum <= upper`, in the units of the declared objective, and the conditions checked."""

    lower: float
    upper: float
    checks: Mapping[str, Check]
    #: What the bounds rest on, where that is more than weak duality.
    note: str = ""

    @classmethod
    def unchecked(cls, tol: float, why: str) -> "Certificate":
        return cls(-math.inf, math.inf, dict.fromkeys(CHECKS, Check(math.nan, math.nan, tol)), why)

    @property
    def passed(self) -> bool:
        return bool(self.checks) and not self.failures

    @property
    def failures(self) -> list[str]:
        return [name for name, check in self.checks.items() if not check.passed]

    @property
    def gap(self) -> float:
        """The width of the bracket relative to the objective, with no absolute floor."""
        if self.upper == self.lower:
            return 0.0
        width = abs(self.upper - self.lower)
        return width / max(abs(self.upper), abs(self.lower)) if math.isfinite(width) else math.inf

    def summary(self) -> str:
        """One line: that all held, or each condition that did not, with its rows."""
        if self.passed:
            return f"Certified: optimal to within a relative gap of {self.gap:.1e}."
        return "Not certified: " + "; ".join(_fault(name, self.checks[name]) for name in self.failures) + "."

    def tables(self) -> list[Table]:
        rows = [
            (name, _MEANINGS.get(name), _error_text(c), f"{c.tolerance:.0e}", _outcome(c))
            for name, c in self.checks.items()
        ]
        title = f"Certificate: {self.lower:.12g} <= optimum <= {self.upper:.12g}"
        notes = [
            f"Note on {name}: {check.note.rstrip('.')}." for name, check in self.checks.items() if check.note
        ]
        notes += [note for note in (self.note, self.summary()) if note]
        return [Table(title, ("check", "meaning", "relative error", "allowed", "result"), rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        checks = {
            n: asdict(c) | {"worst_row": c.worst_row, "passed": c.passed} for n, c in self.checks.items()
        }
        bounds = {"lower": self.lower, "upper": self.upper, "gap": self.gap}
        return jsonable({"passed": self.passed, **bounds, "checks": checks, "note": self.note})

    def __repr__(self) -> str:
        outcome = "passed" if self.passed else "failed " + ", ".join(self.failures)
        return f"Certificate({outcome}, lower={self.lower:.10g}, upper={self.upper:.10g}, gap={self.gap:.1e})"


def _error_text(check: Check) -> str | None:
    return None if math.isnan(check.residual) else f"{check.relative:.1e}"


def _outcome(check: Check) -> str:
    return "holds" if check.passed else "not checked" if math.isnan(check.residual) else "FAILS"


def _fault(name: str, check: Check) -> str:
    if math.isnan(check.residual):
        return f"{name} could not be checked" + (f", as {check.note}" if check.note else "")
    where = f", worst in rows {', '.join(map(str, check.rows[:5]))}" if check.rows else ""
    return f"{name} is off by {check.relative:.1e}{where}"
