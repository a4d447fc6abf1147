"""The proof of a general program."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.exact import document
from marginqp.certify.exact.arithmetic import ZERO, Sparse, as_text, fraction, rational
from marginqp.certify.exact.general.bounds import Evidence, bounds
from marginqp.certify.exact.general.problem import ExactPoint, ProgramOnData, combined, dot
from marginqp.certify.exact.objective import ExactBound
from marginqp.certify.exact.proof import Proof


class GeneralProof(Proof):
    def __init__(self, problem: ProgramOnData, evidence: Evidence) -> None:
        program = problem.program
        lower, upper = bounds(problem, evidence)
        super().__init__(problem, program, lower, upper)
        self.note, self.status, self._reach = evidence.note, "enclosed", (ZERO, ZERO)
        if self.exact and isinstance(lower, float):
            self.status = "infeasible" if (lower > 0) != program.declares_dual else "unbounded"
        else:  # a point that is not feasible shows nothing, and a checker would reject it
            multipliers = None if isinstance(lower, float) else evidence.multipliers
            evidence = replace(
                evidence, multipliers=multipliers, point=None if isinstance(upper, float) else evidence.point
            )
            evidence = replace(evidence, dual_ray=None, primal_ray=None)
        if self.exact and not isinstance(lower, float):
            self.status, evidence = "optimal", self._centred(evidence)
            assert evidence.point is not None
            if any(term.rows or term.features for term in program.terms):
                self._direction = evidence.point.w
                self._offset = (
                    None if program.intercept is None else dot(program.intercept, evidence.point.theta)
                )
        elif self.exact:
            evidence = replace(evidence, point=evidence.point if lower < 0 else None)
        self.evidence = evidence

    def _centred(self, evidence: Evidence) -> Evidence:
        """With b in the middle of the interval in which it is complementary to the same multipliers."""
        program, point = self._problem.program, evidence.point
        assert point is not None and evidence.multipliers is not None
        if len(program.intercept or ()) != 1:
            return evidence
        ((j, unit),) = program.intercept.items()
        rises: list[ExactBound] = []
        falls: list[ExactBound] = []
        shortfalls = self._problem.shortfalls(point, program.terms)
        for term, a, s in zip(program.terms, evidence.multipliers, shortfalls, strict=True):
            if j in term.scalars:
                rate = term.scalars[j] / unit
                move = (s - term.ridge * a) / rate
                # What is left of s may be positive only at the top of the box, and negative at the bottom.
                for end, limits in (
                    (term.upper, falls if rate > 0 else rises),
                    (term.lower, rises if rate > 0 else falls),
                ):
                    if end is None or a != end:
                        limits.append(move)
        if not (rises and falls):
            self._reach = max(falls, default=-math.inf), min(rises, default=math.inf)
            return evidence
        low, high = max(falls), min(rises)
        self._reach, theta = ((low - high) / 2, (high - low) / 2), list(point.theta)
        theta[j] += (low + high) / 2 / unit
        return replace(evidence, point=ExactPoint(point.w, theta))

    @cached_property
    def shortfalls(self) -> list[Any]:
        assert self.evidence.point is not None
        return self._problem.shortfalls(self.evidence.point, self._statement.terms)

    def _intercepts(self) -> tuple[ExactBound, ExactBound]:
        low, high = (end if isinstance(end, float) else self._offset + end for end in self._reach)
        return low, high

    def _alpha(self) -> Sparse:
        if self._direction is None and np.shape(self.variables.get("alpha", ())) == (len(self._problem.y),):
            return dict(enumerate(map(rational, self.variables["alpha"])))
        pairs = zip(self.evidence.multipliers or (), self._statement.terms, strict=True)
        return {i: self._problem.y[i] * c for i, c in combined((a, term.rows) for a, term in pairs).items()}

    @cached_property
    def variables(self) -> Mapping[str, Any]:
        if self.status != "optimal" or self._objective.maximin:
            return {}
        evidence: Any = self.evidence
        source = evidence.multipliers if self._statement.declares_dual else evidence.point.theta
        return {
            name: np.array([fraction(source[at] * unit) for at, unit in places]).reshape(shape, order="F")[()]
            for name, (shape, places) in self._statement.variables.items()
        }

    def _findings(self) -> tuple[str, list[tuple[str, str]]]:
        verdict, rows = super()._findings()
        return verdict, [*rows, ("problem", str(self._statement))]

    def to_dict(self) -> dict[str, Any]:
        saved = document.heading(self._problem, self._statement) | {"exact": self.exact}
        saved |= {"lower": as_text(self.lower), "upper": as_text(self.upper)}
        return saved | document.general_points(self._problem, self.evidence)
