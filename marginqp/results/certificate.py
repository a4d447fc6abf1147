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
    """One condition of a `Certificate`. It holds when `residual <= tolerance * scale`.

    Attributes
    ----------
    residual
        How far the condition is from holding. NaN means that it could not be checked, which is no pass.
    scale
        The size that the residual is measured against, so that units do not matter.
    tolerance
        The largest `residual / scale` that passes.
    rows
        The rows of the input, counted from 0, that add most to the residual, worst first.
    note
        Anything particular about how it was checked.
    """

    residual: float
    scale: float
    tolerance: float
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
        """`residual / scale`, which is printed as the relative error."""
        if self.residual == 0 or math.isnan(self.residual):
            return self.residual
        return self.residual / self.scale if 0 < self.scale < math.inf else math.inf

    @property
    def passed(self) -> bool:
        """Whether the condition holds."""
        return bool(self.relative <= self.tolerance)

    @property
    def worst_row(self) -> int | None:
        """The first of `rows`, or None."""
        return self.rows[0] if self.rows else None


@dataclass(frozen=True, repr=False)
class Certificate(Tabular):
    """The evidence for an answer: proved bounds on the optimum, and the conditions that were checked.

    A solution has one as `certificate`, and `audit` gives one for an answer from elsewhere. For a penalty on
    w plus a sum of losses, the checks are these, where `tol` is the accuracy that was asked for:

    `primal_feasibility`
        The worst violation of a constraint, against its margin or the size of its terms, within `tol`.
    `dual_feasibility`
        How far alpha is outside its bounds and from `sum_i alpha_i y_i = 0`, against the sum of alpha, within
        `tol`.
    `stationarity`
        `|w - sum_i alpha_i y_i x_i|`, against `|w|` with a floor for w = 0. It enters the gap squared, so it
        is within the square root of `tol`.
    `complementary_slackness`
        The sum of each multiplier times the room left in its constraint, against the objective, within `tol`.
        Where the loss dwarfs `|w|^2`, a small gap says little about w. So the scale is at most
        `1000 |w|^2`, down to 1e-4 of the objective.
    `duality_gap`
        `upper - lower`, against the objective, within `tol`.

    Attributes
    ----------
    lower, upper
        `lower <= optimum <= upper`, in the units of the declared objective. They are true even if a check
        fails.
    checks
        Each `Check`, by its name.
    note
        What the bounds rest on, where that is more than weak duality.
    """

    lower: float
    upper: float
    checks: Mapping[str, Check]
    note: str = ""

    @classmethod
    def unchecked(cls, tol: float, why: str) -> "Certificate":
        """A certificate that proves nothing, with the reason as its note."""
        return cls(-math.inf, math.inf, dict.fromkeys(CHECKS, Check(math.nan, math.nan, tol)), why)

    @property
    def passed(self) -> bool:
        """Whether every check holds."""
        return bool(self.checks) and not self.failures

    @property
    def failures(self) -> list[str]:
        """The names of the checks that fail, or that could not be made."""
        return [name for name, check in self.checks.items() if not check.passed]

    @property
    def gap(self) -> float:
        """`upper - lower` as a share of the objective, however small the objective is."""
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
