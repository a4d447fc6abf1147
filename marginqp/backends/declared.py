"""A declaration as one outside solver sees it, and the way back from its values to a candidate."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector, entries
from marginqp.core.errors import require_memory
from marginqp.data.sample import Sample
from marginqp.declare.conic.program import OUTSIDE_BYTES
from marginqp.declare.conic.solver_forms import SolverForm, WhitenedForm, solver_forms
from marginqp.declare.formulation import Task
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.model import Conditioning, Model
from marginqp.problem.composite import Penalty
from marginqp.results.candidate import Candidate


class _SolverValues(NamedTuple):
    """What a solver found, in the units of the declaration. Any part may be None."""

    model: Model
    objective: float
    #: The model's variables, and the declaration's own in the order in which it made them.
    w: Vector | None
    offset: Any
    alpha: Vector | None
    own: list[Any]
    #: Shadow prices: how fast the objective falls as each margin grows, and rises with `m.combination`.
    margin_prices: Vector | None
    combination_price: Vector | None
    #: With many classes, how fast it rises with the sums of `m.balanced`.
    balance_prices: Vector | None = None


@dataclass(frozen=True)
class DeclaredProblem:
    """The declaration as it was written."""

    task: Task
    model: Model
    problem: cp.Problem
    began: float
    note = ""

    @classmethod
    def plain(cls, task: Task, conditioning: Conditioning | None = None) -> "DeclaredProblem":
        began, model = time.perf_counter(), Model(task.sample, conditioning)
        with CVXPY_LOCK:
            problem = task.formulation.declare(model)
            if model.ties:
                problem = cp.Problem(problem.objective, [*problem.constraints, *model.ties.values()])
        return cls(task, model, problem, began)

    @classmethod
    def centred(cls, task: Task) -> "DeclaredProblem":
        """For a composite form, so written that the solver gives both halves of the answer."""
        declared = cls.plain(task, Conditioning(centred=True))
        if declared._margin_constraint() is not None:
            return declared
        return replace(cls.plain(task, Conditioning(centred=True, tied=True)), began=declared.began)

    def candidate(self, status: str) -> Candidate:
        model, sample = self.model, self.task.sample
        variables = {v.name(): np.array(v.value) for v in self.problem.variables() if v.value is not None}
        if not variables:
            return _no_point(status)
        if model.uses("offset") and "b" in variables:
            variables["b"] = np.array(model.b.value)
        w, offset, alpha = (getattr(model.leaf(name), "value", None) for name in ("w", "offset", "alpha"))
        if self.task.composite is None:
            return Candidate(
                status, w if sample.linear else None, None, alpha, variables=variables, exact_zeros=False
            )
        constraint = self._margin_constraint()
        prices = model.tied_multiplier("alpha") if constraint is None else constraint.dual_value
        own = [variable.value for variable in model.own_variables(self.problem)]
        answer = _SolverValues(
            model, self.problem.value, w, offset, alpha, own, prices, model.tied_multiplier("w")
        )
        if model.view and len(model.view.balances) == 1:
            answer = answer._replace(balance_prices=model.view.balances[0].dual_value)
        return replace(_in_composite_form(self.task, status, answer), variables=variables)

    def _margin_constraint(self) -> cp.Constraint | None:
        """The constraint `m.margins >= ...`, if the margins are nowhere else. Its multiplier is alpha."""
        margins = self.model.leaf("margins")
        if margins is None or self.model.conditioning.tied or self.model.uses("X"):
            return None

        def count(node: Any) -> int:
            return 1 if node is margins else sum(map(count, node.args))

        holding = [part for part in (self.problem.objective, *self.problem.constraints) if count(part)]
        alone = (
            len(holding) == 1 and isinstance(holding[0], cp.constraints.Inequality) and count(holding[0]) == 1
        )
        return holding[0] if alone and holding[0].args[1] is margins else None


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
        return self.at(self.task, status, *point)

    @staticmethod
    def at(task: Task, status: str, x: Vector, z: Vector) -> Candidate:
        """The candidate for a point of the task's cone program."""
        conic = task.conic
        whole = conic.candidate(status, x, z)
        if task.composite is None:
            return whole
        program, model = conic.program, conic.model
        values = program.values_of(x)
        w, offset, alpha = (
            values.get(getattr(model.leaf(name), "id", -1)) for name in ("w", "offset", "alpha")
        )
        own = [values[variable.id] for variable in model.own_variables(program.source)]
        prices = conic.margin_prices(z), conic.combination_price(z), model.view and conic.balance_prices(z)
        answer = _SolverValues(model, program.sense * program.value(x), w, offset, alpha, own, *prices)
        return replace(_in_composite_form(task, status, answer), variables=whole.variables)


def forms(task: Task) -> Iterator[DeclaredProblem | Lowered]:
    """Equivalent forms to try in turn. Centring always helps; new units cure some and break others."""
    # Where the declaration has formed the scores from m.X by itself, only the cone form shows their
    # multipliers.
    as_written = task.reading is not None and not task.reading.terms.expressions.model.uses("X")
    if as_written:
        require_solver_memory(task.sample)
        yield DeclaredProblem.centred(task)
    began = time.perf_counter()
    task.conic.program.require_memory()  # or Clarabel would abort the process
    for form in solver_forms(task.conic.program, plain=not as_written):
        yield Lowered(task, form, began)
        began = time.perf_counter()


def require_solver_memory(sample: Sample) -> None:
    """Before CVXPY has a copy of X. A Gram matrix is checked where it is formed."""
    count = entries(sample.base.X).size * sample.copies if sample.linear else 0
    what = f"An outside solver on this problem, with its {count:,} coefficients,"
    require_memory(OUTSIDE_BYTES * (count + 30 * sample.n), what, "Use fewer rows or features.")


def _in_composite_form(task: Task, status: str, answer: _SolverValues) -> Candidate:
    """The values of a declared dual or primal, as the w, multipliers and theta of its composite form."""
    reading, sample, model, w = task.reading, task.sample, answer.model, answer.w
    assert reading is not None
    composite = reading.composite
    if reading.dual_variables is not None:  # a declared dual
        multipliers = reading.multipliers(reading.given(answer.own, alpha=answer.alpha))
        if answer.combination_price is not None and sample.linear and composite.G is None:
            w = answer.combination_price / (abs(composite.scale) * reading.dual_variables.stretch)
            w = w if model.moved or not sample.origin.any() else None
        theta = None
        if answer.balance_prices is not None and reading.tables:
            theta = reading.theta_for(
                answer.balance_prices / (abs(composite.scale) * reading.dual_variables.stretch)
            )
        w = w if sample.linear else None
        return Candidate(status, w, multipliers=multipliers, theta=theta, exact_zeros=False)

    assert w is not None
    b = (
        sample.user_intercept(w, answer.offset)
        if model.moved and answer.offset is not None
        else answer.offset
    )
    scores = model.X @ w if reading.terms.defined else np.zeros(0)
    theta, b = reading.theta(reading.given(answer.own, w=w, b=b), scores), None
    if composite.shift is not None and composite.intercept is not None:
        b = float(composite.intercept @ theta)
        if model.moved and answer.offset is not None and b == sample.user_intercept(w, answer.offset):
            b = float(answer.offset)  # it has kept the digits that the user's b has lost
        elif sample.linear:
            b = sample.user_intercept(-w, b)
    alpha = None if answer.margin_prices is None else answer.margin_prices / abs(composite.scale)
    value = (
        None if composite.penalty == Penalty.RIDGE or alpha is None else answer.objective - composite.constant
    )
    if value and alpha is not None:
        length = value / composite.scale if composite.penalty == Penalty.NORM else composite.scale / value
        alpha = alpha * (length**2 / (composite.level @ alpha))  # at the hard margin, sum alpha = |w|^2
    if not sample.linear and composite.penalty == Penalty.BALL:
        return Candidate(status, alpha=alpha, exact_zeros=False)  # its b is at another scale than alpha
    return Candidate(status, w if sample.linear else None, b, alpha, theta=theta, exact_zeros=False)


def _no_point(status: str) -> Candidate:
    return Candidate(status, message=f"The solver said '{status}' and gave no point.")
