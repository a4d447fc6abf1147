"""A declaration as one outside solver sees it, and the way back from its values to a candidate."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.structure import WidestMargin
from marginqp.declare.formulation import Task
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.model import Conditioning, Model
from marginqp.declare.solver_forms import SolverForm, WhitenedForm, solver_forms
from marginqp.results.candidate import Candidate


@dataclass(frozen=True)
class Declared:
    """The declaration as it was written."""

    task: Task
    model: Model
    problem: cp.Problem
    began: float
    note = ""

    @classmethod
    def plain(cls, task: Task, conditioning: Conditioning | None = None) -> "Declared":
        began, model = time.perf_counter(), Model(task.sample, conditioning)
        with CVXPY_LOCK:
            problem = task.formulation.declare(model)
            if model.ties:
                problem = cp.Problem(problem.objective, [*problem.constraints, *model.ties.values()])
        return cls(task, model, problem, began)

    @classmethod
    def centred(cls, task: Task) -> "Declared":
        """For a task with a stated dual, in a form that gives both halves of the answer."""
        declared = cls.plain(task, Conditioning(centred=True))
        if declared._margin_constraint() is not None:
            return declared
        return replace(cls.plain(task, Conditioning(centred=True, tied=True)), began=declared.began)

    def candidate(self, status: str) -> Candidate:
        model, sample = self.model, self.task.sample
        variables = {v.name(): np.array(v.value) for v in self.problem.variables() if v.value is not None}
        if not variables:
            return _no_point(status)
        if "b" in variables:
            variables["b"] = np.array(model.b.value)
        w, b, alpha = variables.get("w"), None, variables.get("alpha")
        if w is None:
            w = model.tied_multiplier("w")
        else:
            b = model.offset.value
            if b is not None and sample.linear and not model.conditioning.centred:
                b = sample.user_intercept(-w, float(b))
            if self.task.structure is not None:
                constraint = self._margin_constraint()
                alpha = model.tied_multiplier("alpha") if constraint is None else constraint.dual_value
        given = Candidate(status, w, None if b is None else float(b), alpha, variables=variables)
        return _as_stated(self.task, given, "w" in variables, self.problem.value)

    def _margin_constraint(self) -> cp.Constraint | None:
        """The one constraint `m.margins >= ...`, whose multiplier is alpha."""
        if not self.model.uses("margins") or self.model.conditioning.tied:
            return None
        inequalities = (c for c in self.problem.constraints if isinstance(c, cp.constraints.Inequality))
        found = [constraint for constraint in inequalities if constraint.args[1] is self.model.margins]
        return found[0] if len(found) == 1 else None


@dataclass(frozen=True)
class Lowered:
    """The declaration in cone form, which hides no multiplier and can be given any units."""

    task: Task
    form: SolverForm
    began: float

    @property
    def problem(self) -> cp.Problem:
        return self.form.problem

    @property
    def note(self) -> str:
        return (
            ", whitened" if isinstance(self.form, WhitenedForm) else ", rescaled" if self.form.units else ""
        )

    def candidate(self, status: str) -> Candidate:
        if (point := self.form.point()) is None:
            return _no_point(status)
        lifted, (x, z) = self.task.lifted, point
        whole = lifted.candidate(status, x, z)
        if self.task.structure is None:
            return whole
        w, alpha = whole.w, whole.alpha
        if lifted.primal:
            alpha = lifted.margin_prices(z)
        elif (priced := lifted.priced_w(x, z)) is not None:
            w = priced[0] * priced[1]
        given = Candidate(status, w, whole.b, alpha, variables=whole.variables)
        return _as_stated(self.task, given, lifted.primal, lifted.program.sense * lifted.program.value(x))


def forms(task: Task) -> Iterator[Declared | Lowered]:
    """Equivalent forms to try in turn. Centring always helps; new units cure some and break others."""
    if task.structure is not None:
        yield Declared.centred(task)
    began = time.perf_counter()
    for form in solver_forms(task.lifted.program, plain=task.structure is None):
        yield Lowered(task, form, began)
        began = time.perf_counter()


def _as_stated(task: Task, given: Candidate, primal: bool, objective: float) -> Candidate:
    """At the scale of the stated dual, if there is one. The half that is a multiplier is at the declared."""
    stated, w, b, alpha = task.structure, given.w, given.b, given.alpha
    share = 1 / abs(stated.scale) if stated else 1.0
    w, alpha = (w, _times(alpha, share)) if primal else (_times(w, share), alpha)
    if isinstance(stated, WidestMargin) and objective > 0:
        w, b, alpha = _times(w, 1 / objective), _times(b, 1 / objective), _times(alpha, objective**-2)
    return replace(given, w=w if task.sample.linear else None, b=b, alpha=alpha, exact_zeros=False)


def _times(value: Any, factor: float) -> Any:
    return None if value is None else value * factor


def _no_point(status: str) -> Candidate:
    return Candidate(status, message=f"The solver said '{status}' and gave no point.")
