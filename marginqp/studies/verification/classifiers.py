"""The classifiers of two formulations on one data set, and how they differ."""

import time
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import Request
from marginqp.backends.outside import CvxpyBackend
from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.tables import brief
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Formulation, Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status
from marginqp.solving.classes import class_candidate
from marginqp.solving.judge import Judge
from marginqp.solving.solve import run
from marginqp.studies.answers import b_distance, by_nearest_plane, declares_dual, scores, w_error

#: The relative duality gap to which each side is solved.
_GAP = 1e-8
#: Classifiers differ if they are this share of their size apart, beyond what their certificates allow.
_RELATIVE_TOL = 1e-3
#: Seconds for one solve. Ours may first have to be compiled.
_OWN_SECONDS, _CONE_SECONDS = 30.0, 2.0
#: A solve that begins past the deadline still needs a positive time limit.
_LEAST_SECONDS = 1e-3
#: With a margin 1 / |w| above this, w is 0 to a solver's accuracy, and there is no plane to compare.
_MARGIN_OF_ZERO_W = 1e6
#: Added to the relative tolerances, which allow nothing where w or the objective is 0.
_ABSOLUTE_TOL_W, _ABSOLUTE_TOL_OBJECTIVE = 1e-9, 1e-6


class Match(Enum):
    """How two classifiers are related."""

    SAME = auto()
    #: w and b have a positive factor, so every prediction is the same.
    SCALED = auto()
    NEGATED = auto()
    OTHER_W = auto()
    OTHER_B = auto()
    #: One predicts by the nearest plane, and the other by the highest score.
    OTHER_RULE = auto()
    #: Neither has an optimal plane to show.
    NONE = auto()
    #: A solve was not certified, or gave no classifier.
    UNKNOWN = auto()


@dataclass(frozen=True)
class ClassifierComparison:
    """The second classifier against the first."""

    match: Match
    solutions: tuple[Solution, Solution] | None = None
    #: The second w over the first, where they are parallel.
    factor: float = 1.0

    @property
    def differs(self) -> bool:
        return self.match in (Match.NEGATED, Match.OTHER_W, Match.OTHER_B, Match.OTHER_RULE)

    def sentence(self) -> str:
        assert self.solutions is not None
        first, second = self.solutions
        name, other = second.formulation.name, first.formulation.name
        if self.match == Match.OTHER_RULE:
            near, high = (other, name) if by_nearest_plane(first) else (name, other)
            return f"{near} predicts by the nearest plane, and {high} by the highest score"
        if self.match == Match.NEGATED:
            return f"w is negated: that of {name} points the opposite way from that of {other}"
        if self.match == Match.SCALED:
            return f"w and b are scaled: those of {name} are {self.factor:.5g} times those of {other}"
        if self.match == Match.OTHER_B:
            assert first.b is not None and second.b is not None
            how = "is negated" if np.allclose(first.b, -second.b, rtol=_RELATIVE_TOL) else "differs"
            own, theirs = (brief(b) if np.ndim(b) else f"{b:.6g}" for b in (second.b, first.b))
            return f"w is the same, but b {how}: {name} has {own}, and {other} has {theirs}"
        if first.w is None or second.w is None:
            return f"the decision functions of {name} and {other} differ"
        return f"w differs: {name} has {brief(second.w.round(8))}, and {other} has {brief(first.w.round(8))}"


def compare_classifiers(
    a: Formulation, b: Formulation, data: Dataset, deadline: float
) -> ClassifierComparison:
    try:
        tasks = a.on(data), b.on(data)
    except InputError:  # it can be solved as written, but defines no classifier with these options
        return ClassifierComparison(Match.UNKNOWN)
    first, second = solutions = _solution_of(tasks[0], deadline), _solution_of(tasks[1], deadline)
    if not (first.status.certified and second.status.certified):
        return ClassifierComparison(Match.UNKNOWN)
    if Status.OPTIMAL not in (first.status, second.status):
        return ClassifierComparison(Match.NONE)
    if (vectors := _weight_vectors(first, second)) is None:
        solved = first if first.status == Status.OPTIMAL else second
        zero_w = solved.margin is not None and solved.margin > _MARGIN_OF_ZERO_W
        return ClassifierComparison(Match.NONE if zero_w and first.status != second.status else Match.UNKNOWN)
    if first.classifier and second.classifier and by_nearest_plane(first) != by_nearest_plane(second):
        return ClassifierComparison(Match.OTHER_RULE, solutions)
    match, factor = _match(first, second, *vectors)
    if match == Match.OTHER_B and any(task.rule and task.rule.intercept for task in tasks):
        return ClassifierComparison(
            match, solutions
        )  # a b that is set is the only one, however many are optimal
    if match != Match.SAME and (first.composite is None or second.composite is None):
        # A cone program may have many optimal planes, so a difference counts only if a primal refutes it.
        fits = [_is_optimal(tasks[0], first, second), _is_optimal(tasks[1], second, first)]
        if True in fits and False not in fits:
            return ClassifierComparison(Match.SAME, solutions)
        if fits == [None, None] and match not in (Match.NEGATED, Match.SCALED):
            return ClassifierComparison(Match.UNKNOWN, solutions)
    return ClassifierComparison(match, solutions, factor)


def _solution_of(task: Task, deadline: float) -> Solution:
    backend, seconds = (Auto(), _OWN_SECONDS) if task.composite else (CvxpyBackend("clarabel"), _CONE_SECONDS)
    seconds = min(seconds, deadline - time.perf_counter())
    return run(task, backend, Request(_GAP, max(seconds, _LEAST_SECONDS)))


def _weight_vectors(first: Solution, second: Solution) -> tuple[Vector, Vector] | None:
    """Both w. With a kernel, the centred scores, in units in which they are no further apart than the w."""
    if first.w is not None and second.w is not None:
        return first.w, second.w
    if first.margins is None or second.margins is None:
        return None
    sample = second.sample if first.sample.linear else first.sample
    unit = np.sqrt(sample.gram_diagonal().sum()) or 1.0
    f, g = scores(first), scores(second)
    return (f - f.mean(axis=0)) / unit, (g - g.mean(axis=0)) / unit


def _match(first: Solution, second: Solution, w: Vector, v: Vector) -> tuple[Match, float]:
    """How the two are related, and the factor from w to v."""
    errors = w_error(first, _GAP), w_error(second, _GAP)
    sizes = float(np.linalg.norm(w)), float(np.linalg.norm(v))
    has_b = first.margins is not None and second.margins is not None

    def w_fits(factor: float) -> bool:
        allowed = abs(factor) * errors[0] + errors[1] + _RELATIVE_TOL * sizes[1] + _ABSOLUTE_TOL_W
        return bool(np.linalg.norm(factor * w - v) <= allowed)

    def b_fits(factor: float) -> bool:
        if not has_b:
            return True
        apart, explained = b_distance(first, second, factor)
        return apart <= explained + _RELATIVE_TOL * max(1.0, float(np.abs(scores(second)).max()))

    if w_fits(1.0):
        return Match.SAME if b_fits(1.0) else Match.OTHER_B, 1.0
    if sizes[0] > errors[0] and sizes[1] > errors[1]:
        factor = float(np.vdot(w, v)) / sizes[0] ** 2
        if factor > 0 and w_fits(factor) and b_fits(factor):
            return Match.SCALED, factor
        if w_fits(-1.0):
            return Match.NEGATED, -1.0
    return Match.OTHER_W, 1.0


def _is_optimal(task: Task, own: Solution, other: Solution) -> bool | None:
    """Whether the other's plane is as good as the task's own. Only a primal in w can tell."""
    if other.w is None or not task.sample.linear or declares_dual(task.formulation, task.sample):
        return None
    w, b = task.sample.base.inner_plane(other.w, other.b if task.sample.base.intercept else None)
    candidate = Candidate("given", w, b) if task.sample.copies == 1 else class_candidate(task, w, b, None)
    found = Judge(task, Request(_GAP, _CONE_SECONDS)).audit(candidate)
    if found.objective is None or own.objective is None:
        return None
    feasible = found.certificate.checks["primal_feasibility"].relative <= _RELATIVE_TOL
    allowed = _RELATIVE_TOL * abs(own.objective) + _ABSOLUTE_TOL_OBJECTIVE
    return feasible and abs(found.objective - own.objective) <= allowed
