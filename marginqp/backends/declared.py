"""A declaration as one outside solver sees it, and the way back from its values to a candidate."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector, column_sizes, power_of_two
from marginqp.core.structure import WidestMargin
from marginqp.modeling.formulation import Task
from marginqp.modeling.internals import CVXPY_LOCK
from marginqp.modeling.model import Conditioning, Model
from marginqp.modeling.posed import Posed
from marginqp.results.candidate import Candidate


def scalings(task: Task) -> Iterator[Conditioning]:
    """Equivalent forms to try in turn. Centring always helps; new units cure some and break others."""
    centred = Conditioning(centred=True)
    yield centred
    sample, stated = task.sample, task.structure
    if stated is None:
        return
    sizes = column_sizes(sample.X) if sample.linear else np.sqrt(sample.gram_matrix().diagonal().max())
    radius, cap = float(np.max(sizes)) or 1.0, float(stated.upper.max())
    # |w|^2 / 2 is at most the loss at w = 0, and a feature's weight need not move a margin past 1.
    w_unit = power_of_two(np.minimum(1 / np.where(sizes > 0, sizes, radius), cap * radius))
    units = dict.fromkeys(
        float(power_of_two(unit)) for unit in (min(cap, radius**-2), cap) if unit < math.inf
    )
    for unit in units:
        if unit != 1 or np.any(w_unit != 1):
            yield replace(centred, w_unit=w_unit, alpha_unit=unit)


@dataclass(frozen=True)
class Declared:
    task: Task
    model: Model
    problem: cp.Problem
    #: The declaration's objective is this many times the problem's.
    objective_unit: float
    began: float

    @classmethod
    def plain(cls, task: Task, conditioning: Conditioning | None = None) -> "Declared":
        began, model = time.perf_counter(), Model(task.sample, conditioning)
        with CVXPY_LOCK:
            problem = task.formulation.declare(model)
        return cls(task, model, problem, 1.0, began)

    @classmethod
    def conditioned(cls, task: Task, conditioning: Conditioning) -> "Declared":
        declared = cls.plain(task, conditioning)
        if declared._margin_constraint() is None:
            declared = replace(cls.plain(task, replace(conditioning, tied=True)), began=declared.began)
        model, problem, unit = declared.model, declared.problem, conditioning.alpha_unit
        if task.structure is not None and unit != 1:
            widest = isinstance(task.structure, WidestMargin)
            unit = unit**-0.5 if widest else unit * abs(task.structure.scale)
        with CVXPY_LOCK:
            objective, constraints = problem.objective, problem.constraints
            if unit != 1:
                objective = type(objective)(objective.expr / unit)
            if model.uses("alpha") and conditioning.alpha_unit != 1:
                constraints = [_divided(constraint, conditioning.alpha_unit) for constraint in constraints]
            problem = cp.Problem(objective, [*constraints, *model.ties.values()])
        return replace(declared, problem=problem, objective_unit=unit)

    @property
    def note(self) -> str:
        conditioning = self.model.conditioning
        return ", rescaled" if conditioning.alpha_unit != 1 or np.any(conditioning.w_unit != 1) else ""

    def candidate(self, status: str) -> Candidate:
        """Copies of the solved values, at the scale of the stated dual."""
        model, sample, stated = self.model, self.task.sample, self.task.structure
        variables = {v.name(): np.array(v.value) for v in self.problem.variables() if v.value is not None}
        if not variables:
            return _no_point(status)
        per_multiplier = self.objective_unit / (abs(stated.scale) if stated else 1.0)
        if model.uses("alpha") and not model.uses("w"):
            alpha, w, b = model.alpha.value, _times(model.tied_multiplier("w"), per_multiplier), None
        else:
            w, b = model.w.value, model.offset.value
            constraint = self._margin_constraint()
            multiplier = model.tied_multiplier("alpha") if constraint is None else constraint.dual_value
            alpha = _times(multiplier, per_multiplier) if stated else None
            if b is not None and sample.linear and not model.conditioning.centred:
                b = sample.user_intercept(-w, float(b))
        if isinstance(stated, WidestMargin):
            margin = self.problem.value * self.objective_unit
            if margin > 0:
                w, b, alpha = w / margin, _times(b, 1 / margin), _times(alpha, margin**-2)
        for name in ("w", "alpha"):
            if name in variables:
                variables[name] = np.array(getattr(model, name).value)
        if "b" in variables:
            variables["b"] = np.array(model.b.value)
        b = None if b is None else float(b)
        return Candidate(
            status, w if sample.linear else None, b, alpha, exact_zeros=False, variables=variables
        )

    def _margin_constraint(self) -> cp.Constraint | None:
        """The one constraint `m.margins >= ...`, whose multiplier is alpha."""
        if not self.model.uses("margins") or self.model.conditioning.tied:
            return None
        inequalities = (c for c in self.problem.constraints if isinstance(c, cp.constraints.Inequality))
        found = [constraint for constraint in inequalities if constraint.args[1] is self.model.margins]
        return found[0] if len(found) == 1 else None


def _times(value: Any, factor: float) -> Vector | None:
    return None if value is None else value * factor


def _divided(constraint: cp.Constraint, unit: float) -> cp.Constraint:
    if isinstance(constraint, cp.constraints.Inequality):
        return constraint.expr / unit <= 0
    return constraint.expr / unit == 0 if isinstance(constraint, cp.constraints.Equality) else constraint


@dataclass(frozen=True)
class Lowered:
    """A declaration with no stated dual, in the cone form whose multipliers the audit reads."""

    task: Task
    posed: Posed
    began: float

    @property
    def problem(self) -> cp.Problem:
        return self.posed.problem

    @property
    def note(self) -> str:
        return ", rescaled" if self.posed.units else ""

    def candidate(self, status: str) -> Candidate:
        point = self.posed.point()
        return _no_point(status) if point is None else self.task.lifted.candidate(status, *point)


def _no_point(status: str) -> Candidate:
    return Candidate(status, message=f"The solver said '{status}' and gave no point.")
