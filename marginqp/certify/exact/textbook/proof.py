"""The proof of a problem that has the textbook's shape."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.exact import document
from marginqp.certify.exact.arithmetic import ZERO, Rational, Scaled, Sparse, as_text, public, rational
from marginqp.certify.exact.objective import ExactBound, margin_bounds
from marginqp.certify.exact.proof import Fractions, Proof, by_row_text, dense_fractions, vector_text
from marginqp.certify.exact.textbook.bounds import ExactPlane, best_intercepts
from marginqp.certify.exact.textbook.problem import TextbookOnData


@dataclass(frozen=True)
class TextbookEvidence:
    """A dual point and a plane with their values, or a ray that shows the hulls to meet."""

    c: Sparse = field(default_factory=dict)
    lower: Rational = ZERO
    plane: ExactPlane | None = None
    upper: Rational | None = None
    ray: Sparse | None = None
    note: str = ""

    @property
    def exact(self) -> bool:
        return self.ray is not None or (self.upper is not None and self.lower == self.upper)


class TextbookProof(Proof):
    def __init__(self, problem: TextbookOnData, evidence: TextbookEvidence) -> None:
        self._evidence, self.note = evidence, evidence.note
        self._bounds = (
            evidence.lower if evidence.ray is None else math.inf,
            math.inf if evidence.upper is None else evidence.upper,
        )
        super().__init__(problem, problem.statement, *self._bounds)
        self.status = "not_separable" if evidence.ray is not None else "optimal" if self.exact else "enclosed"
        if self.exact and evidence.plane is not None:
            self._direction, self._offset = evidence.plane

    def _intercepts(self) -> tuple[ExactBound, ExactBound]:
        assert self._direction is not None
        return best_intercepts(self._problem, self._direction)

    def _alpha(self) -> Sparse:
        return {i: abs(value) for i, value in self._evidence.c.items()}

    @cached_property
    def margin_bounds(self) -> tuple[Any, Any] | None:
        if self.status != "enclosed" or not self._statement.hard:
            return super().margin_bounds
        low, high = margin_bounds(*self._bounds)
        return public(low), public(high)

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
        x = problem.space.direction(Scaled.of(positive if problem.statement.intercept else {})).rationals()
        if (scaling := problem.data.scaling) is not None:
            used = {*x, *np.flatnonzero(scaling.centre).tolist()}
            x = {j: x.get(j, ZERO) * rational(scaling.spread[j]) + rational(scaling.centre[j]) for j in used}
        return dense_fractions(x, problem.data.d)

    def to_dict(self) -> dict[str, Any]:
        problem, evidence = self._problem, self._evidence
        saved = document.heading(problem, problem.statement) | {"exact": self.exact}
        if evidence.ray is not None:
            return saved | {"hull_weights": document.by_input_row(problem, self._hull)}
        saved |= {"lower": as_text(self.lower), "upper": as_text(self.upper)}
        return saved | document.points(problem, evidence.c, evidence.plane)

    def _findings(self) -> tuple[str, list[tuple[str, str]]]:
        if self._evidence.ray is not None:
            rows = [("separable", "no"), ("hull weights", by_row_text(self.hull_weights or ()))]
            rows += [] if self.common_point is None else [("common point", vector_text(self.common_point))]
            return "the class hulls meet, exactly", rows
        verdict, rows = super()._findings()
        if self._statement.hard:
            rows.insert(1, ("separable", "yes" if self._evidence.plane else "not shown"))
        return verdict, rows

    @property
    def _hull(self) -> Sparse:
        ray = self._evidence.ray or {}
        total = sum(map(abs, ray.values())) / (2 if self._problem.statement.intercept else 1)
        return {i: abs(value) / total for i, value in ray.items()}
