"""What `prove` returns."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property
from os import PathLike
from typing import Any

from marginqp.certify.exact.arithmetic import (
    ZERO,
    Rational,
    Scaled,
    Sparse,
    fraction,
    interval_text,
    public,
    rational,
    root_text,
    short_text,
)
from marginqp.certify.exact.objective import ExactBound, Objective, margin_bounds
from marginqp.core.files import write_atomically
from marginqp.core.tables import Table, Tabular
from marginqp.data.sample import STANDARDISED
from marginqp.results.witness import READ_AS_DECIMALS

Fractions = tuple[Fraction, ...]
CUT_SHORT = "These are the exact values; ~ marks a long fraction that is rounded for display."
#: The entries of a vector that are printed.
_SHOWN = 8


class Proof(Tabular):
    """What `prove` returns: `lower <= optimum <= upper` for the declared objective, with nothing rounded.

    Print it for a summary. All its numbers are Fractions, or infinite floats.

    Attributes
    ----------
    status : str
        "optimal" if the optimum was found exactly, and "enclosed" if it was only bounded. Otherwise
        "not_separable", "infeasible" or "unbounded".
    exact : bool
        Whether the optimum, or that there is none, was found exactly.
    lower, upper
        The bounds. Where there is no optimum they are equal: the infinity that CVXPY gives such a problem, or
        0 for maximin. `upper` is infinite for a hard margin with no known separating plane. Maximin's optimum
        is a square root, so its bounds may differ in the 38th digit even when the proof is exact.
    decimal : bool
        Whether floats were read as decimals.
    note : str
        The limit that stood in the way of an exact optimum.
    caveat : str
        Empty, unless the declaration computed a constant in a way that could not be followed exactly.
    """

    status: str
    note: str
    # These three are set by `prove`.
    title: str
    caveat: str
    _decide: Callable[[], bool | None]
    # Set where the optimum is exact. They are over the features that the problem is posed on.
    _direction: Scaled | None = None
    _offset: Rational | None = None

    def __init__(self, problem: Any, statement: Any, lower: ExactBound, upper: ExactBound) -> None:
        """`problem` holds the data and its space, and `statement` what is asked of them."""
        self._problem, self._statement, self._linear = problem, statement, statement.kernel.linear
        self._objective: Objective = statement.objective
        self.exact = bool(lower == upper)
        self.decimal: bool = problem.numbers.decimal
        self.lower, self.upper = map(public, self._objective.reported(lower, upper))

    @abstractmethod
    def _intercepts(self) -> tuple[ExactBound, ExactBound]:
        """The ends of b's interval."""

    @abstractmethod
    def _alpha(self) -> Sparse: ...

    @property
    def gap(self) -> float:
        """The width of the enclosure, relative to its larger end."""
        if self.lower == self.upper:
            return 0.0
        size = max(abs(self.lower), abs(self.upper))
        return math.inf if size == math.inf else float((self.upper - self.lower) / size)

    @cached_property
    def separable(self) -> bool | None:
        """Whether a plane separates the classes, decided exactly on first use. None if a limit is reached."""
        return self._decide()

    @cached_property
    def w(self) -> Fractions | None:
        """The exact weights, in the data's own units. None with a kernel, or if the optimum is not exact."""
        if self._direction is None or not self._linear:
            return None
        return dense_fractions(self._in_user_units[0], self._problem.data.d)

    @cached_property
    def b(self) -> Fraction | None:
        """The exact intercept, from the middle of `b_interval`, or None."""
        return None if self._offset is None else fraction(self._offset + self._in_user_units[1])

    @cached_property
    def b_interval(self) -> tuple[Any, Any] | None:
        """The least and the greatest optimal intercept, or None."""
        if self._offset is None:
            return None
        low, high = (
            end if isinstance(end, float) else fraction(end + self._in_user_units[1])
            for end in self._intercepts()
        )
        return low, high

    @cached_property
    def alpha(self) -> Fractions | None:
        """Exact multipliers for the input's rows, with 0 where the weight is 0, or None."""
        return self._by_input_row(self._alpha()) if self.status == "optimal" else None

    @cached_property
    def margins(self) -> Fractions | None:
        """The exact y f(x) for the input's rows, with 0 where the weight is 0, or None."""
        if self._direction is None or self._offset is None:
            return None
        scores, factor, _ = self._problem.space.scores(self._direction)
        pairs = enumerate(zip(self._problem.y, scores, strict=True))
        return self._by_input_row({i: y * (factor * score + self._offset) for i, (y, score) in pairs})

    @cached_property
    def squared_norm(self) -> Fraction | None:
        """The exact `|w|^2`, over the standardised features if there are such, or None."""
        return self._direction and fraction(self._problem.space.squared_norm(self._direction))

    @cached_property
    def margin_bounds(self) -> tuple[Any, Any] | None:
        """Bounds on the optimal `1 / |w|`: for a hard margin, and for any exact optimum with w != 0."""
        if not self.squared_norm:
            return None
        low, high = margin_bounds(*[rational(self.squared_norm) / 2] * 2)
        return public(low), public(high)

    @cached_property
    def variables(self) -> Mapping[str, Any]:
        """The exact values of the declaration's own variables by name, but for eliminated slacks."""
        return {}

    @cached_property
    def hull_weights(self) -> Fractions | None:
        """If a hard margin's data is not separable: weights on the rows that add up to 1 in each class."""
        return None

    @cached_property
    def common_point(self) -> Fractions | None:
        """The point to which `hull_weights` average both classes, or None."""
        return None

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The proof as it is saved: everything that a checker needs, but for the data."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the proof as JSON, for `mq.recheck` or the stand-alone checker."""
        with write_atomically(path) as scratch:
            scratch.write_text(json.dumps(self.to_dict(), indent=1) + "\n", encoding="utf-8")

    @property
    def reading_notes(self) -> list[str]:
        """How the numbers were read, where that makes a difference."""
        return [READ_AS_DECIMALS] * self._problem.numbers.mattered + [self.caveat] * bool(self.caveat)

    def tables(self) -> list[Table]:
        verdict, rows = self._findings()
        notes = [self.note] * bool(self.note)
        if self.status == "optimal":
            notes += [CUT_SHORT] if any("~" in text for _, text in rows) else []
            notes += [STANDARDISED] if self.w and self._problem.data.scaling else []
        return [Table(f"Proof for {self.title}: {verdict}", (), rows, notes + self.reading_notes)]

    def _findings(self) -> tuple[str, list[tuple[str, str]]]:
        rows = [("optimum", self.optimum_text())]
        if self.status == "enclosed":
            rows.append(("relative width", f"{self.gap:.1e}"))
            rows += [("margin", interval_text(*self.margin_bounds))] if self.margin_bounds else []
            return f"an enclosure, in {'rational' if self._statement.rational else 'ball'} arithmetic", rows
        if self.status != "optimal":
            return f"it is {self.status}, exactly", rows
        rows += [("plane", self.plane_text()), ("alpha", self._alpha_text())]
        for name, value in self.variables.items():
            if name not in ("b", "alpha"):
                rows.append(
                    (name, short_text(value) if isinstance(value, Fraction) else vector_text(value.ravel()))
                )
        return "the exact optimum", [row for row in rows if row[1]]

    def _alpha_text(self) -> str:
        return by_row_text(self.alpha or ())

    def plane_text(self) -> str:
        """The exact plane in a line, such as "w = (-2, 2), b = 1, margin 1/sqrt(8)". Empty if not exact."""
        parts = [] if self.w is None else [equation("w", vector_text(self.w))]
        if self.b is not None and self.b_interval is not None:
            low, high = self.b_interval
            others = "" if low == high else f" (or any in [{short_text(low)}, {short_text(high)}])"
            parts.append(equation("b", short_text(self.b) + others))
        if self.squared_norm is not None:
            parts.append(
                f"margin {root_text(1 / self.squared_norm)}" if self.squared_norm else "no margin, as w = 0"
            )
        return ", ".join(parts)

    def __repr__(self) -> str:
        if self.status not in ("optimal", "enclosed"):
            return f"Proof({self.title}, {self.status.replace('_', ' ')})"
        return f"Proof({self.title}, {'exact ' if self.exact else ''}optimum {self.optimum_text()})"

    def optimum_text(self) -> str:
        """The optimum as a fraction or a root, or else the interval that holds it."""
        objective = self._objective
        is_root = (objective.maximin or objective.norm) and objective.scale > 0 and not objective.constant
        if self.squared_norm and is_root:
            square = 1 / self.squared_norm if objective.maximin else self.squared_norm
            return root_text(fraction(objective.scale) ** 2 * square)
        return short_text(self.lower) if self.lower == self.upper else interval_text(self.lower, self.upper)

    @cached_property
    def _in_user_units(self) -> tuple[Sparse, Rational]:
        """w in the user's own units, and what those add to b."""
        if self._direction is None or not self._linear:
            return {}, ZERO
        w, scaling = self._direction.rationals(), self._problem.data.scaling
        if scaling is None:
            return w, ZERO
        w = {j: value / rational(scaling.spread[j]) for j, value in w.items()}
        return w, -sum((w[j] * rational(scaling.centre[j]) for j in w if scaling.centre[j]), ZERO)

    def _by_input_row(self, values: Sparse) -> Fractions:
        rows = self._problem.rows.tolist()
        return dense_fractions({rows[i]: value for i, value in values.items()}, self._problem.data.n)


def dense_fractions(values: Sparse, size: int) -> Fractions:
    full = [Fraction(0)] * size
    for at, value in values.items():
        full[at] = fraction(value)
    return tuple(full)


def equation(name: str, text: str) -> str:
    return f"{name} ~ {text.replace('~', '')}" if "~" in text else f"{name} = {text}"


def vector_text(values: Fractions) -> str:
    more = f", ... {len(values):,} in all" if len(values) > _SHOWN else ""
    return f"({', '.join(map(short_text, values[:_SHOWN]))}{more})"


def by_row_text(values: Fractions) -> str:
    used = [row for row, value in enumerate(values) if value]
    more = f", ... {len(used):,} rows in all" if len(used) > _SHOWN else ""
    return ", ".join(f"row {row}: {short_text(values[row])}" for row in used[:_SHOWN]) + more
