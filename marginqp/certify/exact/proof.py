"""What `prove` returns."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from os import PathLike
from typing import Any

from marginqp.certify.exact import document
from marginqp.certify.exact.arithmetic import (
    ZERO,
    Rational,
    Scaled,
    Sparse,
    as_text,
    fraction,
    interval_text,
    public,
    root_text,
    short_text,
)
from marginqp.certify.exact.enclosure import Plane, best_intercepts, margin_bounds, reported, shortfalls
from marginqp.certify.exact.problem import ExactProblem
from marginqp.core.files import write_atomically
from marginqp.core.tables import Table, Tabular
from marginqp.data.kernels import Linear
from marginqp.data.sample import STANDARDISED

Fractions = tuple[Fraction, ...]
CUT_SHORT = "These are the exact values; ~ marks a long fraction that is rounded for display."
_SHOWN = 8


@dataclass(frozen=True)
class Evidence:
    """A dual point and a plane with their values, or a ray that shows the hulls to meet."""

    c: Sparse = field(default_factory=dict)
    lower: Rational = ZERO
    plane: Plane | None = None
    upper: Rational | None = None
    ray: Sparse | None = None
    note: str = ""

    @property
    def exact(self) -> bool:
        return self.ray is not None or (self.upper is not None and self.lower == self.upper)


class Proof(Tabular):
    """`lower <= optimum <= upper`, in the units of the declared objective, with no rounding assumed.

    Attributes
    ----------
    lower, upper
        Fractions, or `math.inf` for a hard margin with no known plane. On data that is not separable both
        are `math.inf`, or 0 for maximin. Maximin's optimum is a square root, so its bounds may differ in
        the 38th digit even when the proof is exact.
    exact
        Whether the optimum, or that there is none, was found exactly.
    w, b, b_interval, alpha, margins, squared_norm
        The exact optimum, or None. `alpha` and `margins` run over the input's rows, with 0 where the weight
        is 0. `b` is the middle of its interval. With a kernel there is no `w`. `w` and `b` are in the
        data's own units; `squared_norm` is over the standardised features, if there are such.
    hull_weights, common_point
        Why the data is not separable, or None. Each class's weights add up to 1 and average to the point.
    note
        The limit that stood in the way of an exact optimum.
    """

    def __init__(
        self, title: str, problem: ExactProblem, evidence: Evidence, decide: Callable[[], bool | None]
    ) -> None:
        self.title, self.note, self.exact = title, evidence.note, evidence.exact
        self._problem, self._evidence, self._decide = problem, evidence, decide
        self._optimum = evidence.plane if evidence.exact else None
        statement = problem.statement
        if evidence.ray is None:
            bounds = reported(statement, evidence.lower, evidence.upper)
        else:
            bounds = (ZERO, ZERO) if statement.maximin else (math.inf, math.inf)
        self.lower, self.upper = map(public, bounds)

    @property
    def gap(self) -> float:
        """The width of the enclosure, relative to its upper end."""
        if self.lower == self.upper:
            return 0.0
        return math.inf if self.upper == math.inf else float((self.upper - self.lower) / self.upper)

    @cached_property
    def separable(self) -> bool | None:
        """Decided exactly, on first use unless the proof shows it already. None if a limit was reached."""
        return self._decide()

    @cached_property
    def w(self) -> Fractions | None:
        if self._optimum is None or not self._linear:
            return None
        return _filled(self._in_user_units[0], self._problem.data.d)

    @cached_property
    def b(self) -> Fraction | None:
        return self._optimum and fraction(self._optimum.b + self._in_user_units[1])

    @cached_property
    def b_interval(self) -> tuple[Fraction, Fraction] | None:
        if self._optimum is None:
            return None
        low, high = best_intercepts(self._problem, self._optimum.direction)
        return fraction(low + self._in_user_units[1]), fraction(high + self._in_user_units[1])

    @cached_property
    def alpha(self) -> Fractions | None:
        return self._optimum and self._by_input_row({i: abs(value) for i, value in self._evidence.c.items()})

    @cached_property
    def margins(self) -> Fractions | None:
        if self._optimum is None:
            return None
        short, denominator = shortfalls(self._problem, self._optimum)
        return self._by_input_row({i: 1 - (ZERO + s) / denominator for i, s in enumerate(short)})

    @cached_property
    def squared_norm(self) -> Fraction | None:
        return self._optimum and fraction(self._problem.space.squared_norm(self._optimum.direction))

    @cached_property
    def margin_bounds(self) -> tuple[Any, Any] | None:
        """Fractions around the optimal 1 / |w|: for a hard margin, and for any exact optimum with w != 0."""
        evidence = self._evidence
        if self._optimum is not None:
            half = self._problem.space.squared_norm(self._optimum.direction) / 2
            bounds = margin_bounds(half, half) if half else None
        else:
            known = self._problem.statement.hard and evidence.ray is None
            bounds = margin_bounds(evidence.lower, evidence.upper) if known else None
        return bounds and (public(bounds[0]), public(bounds[1]))

    @cached_property
    def hull_weights(self) -> Fractions | None:
        return None if self._evidence.ray is None else self._by_input_row(self._hull)

    @cached_property
    def common_point(self) -> Fractions | None:
        """With no intercept it is the origin, to which the rows times their labels average."""
        problem = self._problem
        if self._evidence.ray is None or not self._linear:
            return None
        positive = {i: share for i, share in self._hull.items() if problem.y[i] > 0}
        point = problem.space.direction(Scaled.of(positive if problem.statement.intercept else {}))
        return _filled(problem.user_point(point.rationals()), problem.data.d)

    def to_dict(self) -> dict[str, Any]:
        """The proof as it is saved: everything that a checker needs, but for the data."""
        problem, evidence = self._problem, self._evidence
        saved = document.heading(problem) | {"exact": self.exact}
        if evidence.ray is not None:
            return saved | {"hull_weights": document.by_input_row(problem, self._hull)}
        saved |= {"lower": as_text(self.lower), "upper": as_text(self.upper)}
        return saved | document.points(problem, evidence.c, evidence.plane)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the proof as JSON, for `mq.recheck` or the stand-alone checker."""
        with write_atomically(path) as scratch:
            scratch.write_text(json.dumps(self.to_dict(), indent=1) + "\n", encoding="utf-8")

    def tables(self) -> list[Table]:
        if self._evidence.ray is not None:
            rows = [("separable", "no"), ("hull weights", _by_row_text(self.hull_weights or ()))]
            rows += [] if self.common_point is None else [("common point", _vector_text(self.common_point))]
            return [Table(f"Proof for {self.title}: the class hulls meet, exactly", (), rows)]
        rows = [("optimum", self.optimum_text())]
        if self._problem.statement.hard:
            rows.append(("separable", "yes" if self._evidence.plane else "not shown"))
        if self._optimum is None:
            rows.append(("relative width", f"{self.gap:.1e}"))
            rows += [("margin", interval_text(*self.margin_bounds))] if self.margin_bounds else []
            kind = "rational" if self._problem.statement.rational else "ball"
            title = f"Proof for {self.title}: an enclosure, in {kind} arithmetic"
            return [Table(title, (), rows, [self.note] if self.note else [])]
        rows += [("plane", self.plane_text()), ("alpha", _by_row_text(self.alpha or ()))]
        notes = [CUT_SHORT] if any("~" in text for _, text in rows) else []
        notes += [STANDARDISED] if self._linear and self._problem.data.scaling else []
        return [Table(f"Proof for {self.title}: the exact optimum", (), rows, notes)]

    def plane_text(self) -> str:
        """The exact plane in a line, such as "w = (-2, 2), b = 1, margin 1/sqrt(8)". Empty if not exact."""
        if self.b is None or self.b_interval is None:
            return ""
        low, high = self.b_interval
        parts = [] if self.w is None else [_equation("w", _vector_text(self.w))]
        others = "" if low == high else f" (or any in [{short_text(low)}, {short_text(high)}])"
        margin = f"margin {root_text(1 / self.squared_norm)}" if self.squared_norm else "no margin, as w = 0"
        return ", ".join([*parts, _equation("b", short_text(self.b) + others), margin])

    def __repr__(self) -> str:
        if self._evidence.ray is not None:
            return f"Proof({self.title}, not separable)"
        return f"Proof({self.title}, {'exact ' if self.exact else ''}optimum {self.optimum_text()})"

    def optimum_text(self) -> str:
        if self.squared_norm and self._problem.statement.maximin:
            return root_text(1 / self.squared_norm)
        return short_text(self.lower) if self.exact else interval_text(self.lower, self.upper)

    @cached_property
    def _in_user_units(self) -> tuple[Sparse, Rational]:
        if self._optimum is None or not self._linear:
            return {}, ZERO
        return self._problem.user_direction(self._optimum.direction.rationals())

    @property
    def _linear(self) -> bool:
        return isinstance(self._problem.statement.kernel, Linear)

    @property
    def _hull(self) -> Sparse:
        ray = self._evidence.ray or {}
        total = sum(map(abs, ray.values())) / (2 if self._problem.statement.intercept else 1)
        return {i: abs(value) / total for i, value in ray.items()}

    def _by_input_row(self, values: Sparse) -> Fractions:
        rows = self._problem.rows.tolist()
        return _filled({rows[i]: value for i, value in values.items()}, self._problem.data.n)


def _filled(values: Sparse, size: int) -> Fractions:
    full = [Fraction(0)] * size
    for at, value in values.items():
        full[at] = fraction(value)
    return tuple(full)


def _equation(name: str, text: str) -> str:
    return f"{name} ~ {text.replace('~', '')}" if "~" in text else f"{name} = {text}"


def _vector_text(values: Fractions) -> str:
    more = f", ... {len(values):,} in all" if len(values) > _SHOWN else ""
    return f"({', '.join(map(short_text, values[:_SHOWN]))}{more})"


def _by_row_text(values: Fractions) -> str:
    used = [row for row, value in enumerate(values) if value]
    more = f", ... {len(used):,} rows in all" if len(used) > _SHOWN else ""
    return ", ".join(f"row {row}: {short_text(values[row])}" for row in used[:_SHOWN]) + more
