"""Two declarations on one data set. Each is solved as it was written, and not as it was read."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.backends.base import Request
from marginqp.backends.declared import DeclaredProblem
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.settings import SETTINGS
from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.data.dataset import Dataset
from marginqp.data.sample import Sample
from marginqp.data.stacked import as_written
from marginqp.declare.convexity import text_of
from marginqp.declare.formulation import Formulation, Task
from marginqp.declare.internals import Compiled
from marginqp.results.solution import Status
from marginqp.solving.solve import run
from marginqp.studies.verification.classifiers import ClassifierComparison, compare_classifiers
from marginqp.studies.verification.parameters import with_parameters

#: Objectives agree within this share of their size, plus `_ABSOLUTE_TOL` for those that are 0.
_RELATIVE_TOL = 1e-6
_ABSOLUTE_TOL = 1e-9
#: A difference of this many tolerances is more than a solver's last digits.
CLEAR_DIFFERENCE = 1000.0
#: A solve that begins at the time limit still gets this long.
_LEAST_SECONDS = 1.0
#: For each certified solve, which is made even past the time limit.
_CERTIFYING_SECONDS = 2.0
#: Clarabel's tolerances in the uncertified solve: far below the difference that is looked for.
_SOLVER_TOL = 1e-10
#: Entries of w, and multipliers, below these are 0 to the solver's accuracy.
_ZERO_W, _ZERO_MULTIPLIER = 1e-5, 1e-6
#: The second is for the problems that the first cannot certify.
_CERTIFYING_SOLVERS = ("clarabel", "scs")


class Agreement(StrEnum):
    """The verdict on one instance."""

    AGREE = "agree"
    RELATED = "same classifier"
    ZERO_W = "agree at w = 0"
    NO_OPTIMUM = "neither has an optimum"
    UNSETTLED = "not solved accurately"
    REFUSED = "refused"
    SUSPECT = "differ, not certified"
    DIFFER = "differ"


@dataclass(frozen=True)
class Optimum:
    """An optimal value between `lower` and `upper`. It is infinite if infeasible or unbounded."""

    status: str
    lower: float = -math.inf
    upper: float = math.inf
    w: Vector | None = None
    #: For each constraint, by name: whether a multiplier of it is not 0.
    binding: Mapping[str, bool] = field(default_factory=dict)

    @property
    def known(self) -> bool:
        return self.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED)

    @property
    def value(self) -> float:
        return (self.lower + self.upper) / 2


@dataclass(frozen=True)
class Pair:
    """Two formulations at one setting of the parameters."""

    a: Formulation
    b: Formulation
    setting: Mapping[str, Any]
    objective: Callable[..., float] | None
    #: On the clock of `time.perf_counter`.
    deadline: float = math.inf

    def uncertified(self, data: Dataset) -> tuple[Optimum, Optimum]:
        """One quick solve of each, on the solver's word."""
        return solve_once(self.a, data, self.deadline), solve_once(self.b, data, self.deadline)

    def certified(self, data: Dataset) -> tuple[Optimum, Optimum]:
        return _certified(self.a, data), _certified(self.b, data)

    def classifiers(self, data: Dataset) -> ClassifierComparison:
        return compare_classifiers(self.a, self.b, data, self.deadline)

    def without_weights(self, data: Dataset) -> list[str]:
        """The names of those that have no place for the weights of this data."""
        if (data.weights[data.weights > 0] == 1).all():
            return []
        plain = unweighted(data)
        return [f.name for f in (self.a, self.b) if not _accepts(f, data) and _accepts(f, plain)]

    def expected(self, value: float) -> float:
        """The second's optimum, given the first's."""
        if self.objective is None:
            return value
        relation = with_parameters(self.objective, self.setting, np.float64(value))
        with np.errstate(all="ignore"), blamed_on(self.objective, "`objective`"):
            try:
                return float(relation())
            except (ArithmeticError, ValueError):  # such as math.sqrt just below an optimum of 0
                return math.nan

    def apart(self, first: Optimum, second: Optimum, times: float = 1.0) -> bool:
        """Whether the two are known, and their bounds are `times` the tolerance apart."""
        if not (first.known and second.known):
            return False
        if first.status == second.status == cp.INFEASIBLE:
            return False  # a primal and its dual can both be
        ends = [first.lower - _ABSOLUTE_TOL, first.lower, first.upper, first.upper + _ABSOLUTE_TOL]
        if ends[0] <= 0 <= ends[-1]:  # where a relation such as 1 / v is not monotone
            ends.append(0.0)
        images = [image for image in map(self.expected, ends) if not math.isnan(image)]
        if not images:
            raise InputError(f"`objective` gives NaN at {first.value:g}. It must map every optimal value.")
        for low, high in ((max(images), second.lower), (second.upper, min(images))):
            if low < high and high - low > times * (_RELATIVE_TOL * min(abs(low), abs(high)) + _ABSOLUTE_TOL):
                return True
        return False

    def verdict(self, data: Dataset, first: Optimum, second: Optimum) -> Agreement:
        """From uncertified optima. A difference, or an inaccurate solve, goes to the certificates."""
        if self.apart(first, second) or not (first.known and second.known):
            clear = self.apart(first, second, CLEAR_DIFFERENCE)
            first, second = self.certified(data)
            if self.apart(first, second):
                return Agreement.DIFFER
            if not (first.known and second.known):
                return Agreement.SUSPECT if clear else Agreement.UNSETTLED
        if first.status != cp.OPTIMAL or second.status != cp.OPTIMAL:
            return Agreement.NO_OPTIMUM
        w = first.w if first.w is not None else second.w
        return Agreement.ZERO_W if w is not None and np.abs(w).max() < _ZERO_W else Agreement.AGREE


def unweighted(data: Dataset) -> Dataset:
    """A weight of 0 stays, since it only leaves a row out."""
    return data.replace(weights=np.sign(data.weights))


def _accepts(formulation: Formulation, data: Dataset) -> bool:
    try:
        formulation.on(data)
    except InputError:
        return False
    return True


def _as_written(formulation: Formulation, data: Dataset) -> Task:
    sample = Sample.of(data, formulation.kernel, formulation.intercept)
    return Task(formulation, as_written(sample if sample.linear else formulation.symbolic(data)[1].sample))


def solve_once(formulation: Formulation, data: Dataset, deadline: float) -> Optimum:
    """By Clarabel, with no audit."""
    with blamed_on(formulation.family.declare, f"{formulation}, on {data.n} x {data.d} data,"):
        declared = DeclaredProblem.plain(_as_written(formulation, data))
    problem, model = declared.problem, declared.model
    options = dict.fromkeys(SETTINGS["clarabel"].tolerances, _SOLVER_TOL)
    options["time_limit"] = max(deadline - time.perf_counter(), _LEAST_SECONDS)
    try:
        with np.errstate(all="ignore"):
            status = Compiled.of(problem, cp.CLARABEL).solve(options)[0]
    except (cp.SolverError, ValueError):
        return Optimum(cp.SOLVER_ERROR)
    if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT):
        return Optimum(status, problem.value, problem.value) if problem.value is not None else Optimum(status)
    w = model.w.value if model.uses("w") else None
    if w is None and model.uses("alpha") and model.alpha.value is not None:
        w = (model.alpha.value * model.y) @ model.X
    return Optimum(status, problem.value, problem.value, w, _binding(problem))


def _certified(formulation: Formulation, data: Dataset) -> Optimum:
    task = _as_written(formulation, data)
    for name in _CERTIFYING_SOLVERS:
        solution = run(task, CvxpyBackend(name), Request(_RELATIVE_TOL / 10, _CERTIFYING_SECONDS))
        if solution.status == Status.OPTIMAL:
            return Optimum(cp.OPTIMAL, solution.certificate.lower, solution.certificate.upper, solution.w)
        if solution.status.certified:
            minimises = isinstance(formulation.problem(data).objective, cp.Minimize)
            status = cp.UNBOUNDED if solution.status == Status.UNBOUNDED else cp.INFEASIBLE
            value = math.inf if minimises == (status == cp.INFEASIBLE) else -math.inf
            return Optimum(status, value, value)
    return Optimum(solution.status)


def _binding(problem: cp.Problem) -> dict[str, bool]:
    """For each constraint of a solved problem, by name: whether a multiplier of it is not 0."""
    binding, count = {}, Counter[str]()
    for constraint in problem.constraints:
        text = _text(constraint)
        count[text] += 1
        parts = constraint.dual_value if isinstance(constraint.dual_value, list) else [constraint.dual_value]
        multiplier = np.abs(np.concatenate([np.ravel(0.0 if part is None else part) for part in parts]))
        # A barrier method leaves slack and multiplier a little above 0. The smaller is meant to be 0.
        slack = np.ravel(-constraint.expr.value) if isinstance(constraint, cp.constraints.Inequality) else 0.0
        name = text if count[text] == 1 else f"{text} (number {count[text]} of that form)"
        binding[name] = bool((multiplier > np.maximum(slack, _ZERO_MULTIPLIER)).any())
    return binding


def _text(constraint: cp.Constraint) -> str:
    """Its label, or CVXPY's text without the numbers that change from one instance to the next."""
    if label := getattr(constraint, "label", None):
        return label
    text = re.sub(r"<[\dx]+ array>|\[[^\]]*\]+", "<array>", text_of(constraint))
    # Every number but 0.0 and 1.0, and the id in the name of an unnamed variable.
    return re.sub(r"(?<![\w.])(?![01]\.0\b)\d+(\.\d*)?(e[-+]?\d+)?|(?<=var)\d+", "#", text)
