"""Grade an answer that came from elsewhere."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import Request
from marginqp.core.arrays import Vector, dense, nonzero_rows
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset, as_matrix
from marginqp.declare.formulation import Task, as_formulation
from marginqp.declare.parameters import TOLERANCES
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import Certificate, Check
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution, Status
from marginqp.solving.classes import class_candidate, row_sums
from marginqp.solving.diagnosis import GivenAnswer, diagnose
from marginqp.solving.judge import Judge
from marginqp.solving.solve import run

#: The solve behind a diagnosis gets this many seconds.
_DIAGNOSIS_SECONDS = 60.0


@dataclass(frozen=True, repr=False)
class Grade(Certificate):
    """A certificate for someone else's answer. `solution` holds that answer with its missing half."""

    solution: Solution = field(kw_only=True)
    given: GivenAnswer = field(kw_only=True)

    @cached_property
    def diagnosis(self) -> list[str]:
        """What is wrong, in a student's terms. The first use solves the problem, unless the answer passed."""
        if self.passed:
            return []
        task = self.solution.formulation.on(self.solution.data)
        best = run(task, Auto(), Request(time_limit=_DIAGNOSIS_SECONDS))
        if best.further_points or task.rule:  # the textbook's mistakes are about the textbook's classifier
            return []
        if best.status == Status.OPTIMAL:
            return diagnose(self.given, best)
        if not best.status.certified:
            return []
        return [f"The problem is {best.status.replace('_', ' ')}, so no answer can be right."]

    def summary(self) -> str:
        """One line: the verdict, with what is wrong if that is known, and the conditions that failed."""
        if not self.diagnosis:
            return super().summary()
        faults = super().summary().removeprefix("Not certified: ")
        return f"Not certified. {' '.join(self.diagnosis)} In the audit, {faults}"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"diagnosis": self.diagnosis}


def grade(
    formulation: Any,
    data: Dataset,
    w: Any = None,
    b: Any = None,
    alpha: Any = None,
    tol: float = 1e-8,
    expansion: bool = False,
) -> Grade:
    """With `expansion`, alpha y holds a kernel classifier's coefficients, which need not be multipliers."""
    TOLERANCES.check("tol", tol)
    task = as_formulation(formulation).on(data)
    given = _answer(task, w, b, alpha)
    if task.sample.base.further:
        return grade_classifier(task, _with_further_terms(task, given, tol), given, tol)
    if task.sample.copies > 1:
        return grade_classes(task, w, b, alpha, tol)
    candidate = _candidate(task, given)
    if expansion and task.composite is None and candidate.alpha is not None:
        given = given._replace(alpha=None)
        candidate = replace(
            candidate, alpha=None, variables={"w": task.conic.model.combined(candidate.alpha)}
        )
    elif expansion and candidate.alpha is not None:
        candidate = replace(candidate, expansion=candidate.alpha * task.sample.y)
    request = Request(tol)
    judge = Judge(task, request)
    solution = judge.audit(candidate)
    notes = []
    # With a kernel, alpha does not determine the other variables of a cone program, even if b is given.
    kernel_cone = task.composite is None and not task.sample.linear
    lacks_plane = candidate.w is None and (b is None or (kernel_cone and not candidate.variables))
    if solution.status != Status.OPTIMAL and (candidate.alpha is None or lacks_plane):
        reference = run(task, Auto(), replace(request, tol=min(tol, 1e-8)))
        if reference.status == Status.NOT_SEPARABLE:
            notes.append("The data is not separable, so no answer can be right.")
        elif kernel_cone and candidate.alpha is not None:
            solution = judge.audit(replace(candidate, variables=reference.variables))
        elif candidate.alpha is not None and reference.classifier is not None and task.sample.linear:
            # The optimal plane makes the gap alpha's own error.
            inner = reference.classifier
            solution = judge.audit(replace(candidate, w=inner.coefficients, b=inner.offset))
            notes.append("The missing (w, b) was recovered by a solve.")
    certificate = solution.certificate
    note = " ".join(filter(None, [certificate.note, *notes]))
    checks = dict(certificate.checks)
    if task.rule and given.b is not None and solution.margins is not None:
        size = float(np.abs(solution.margins).max())
        checks["declared_intercept"] = Check(abs(given.b - solution.b), size or 1.0, tol**0.5)
    return _graded(task, solution, given, checks, note)


def _graded(task: Task, solution: Solution, given: GivenAnswer, checks: dict[str, Check], note: str) -> Grade:
    found = solution.certificate
    solution = replace(solution, formulation=task.formulation, backend="given", claimed_status="given")
    return Grade(found.lower, found.upper, checks, note, solution=solution, given=given)


def _with_further_terms(task: Task, given: GivenAnswer, tol: float) -> Classifier:
    """alpha has the rows' part of f. The further points' part, and b if it is missing, come from a solve."""
    best, rows = run(task, Auto(), Request(min(tol, 1e-8))), task.sample.of_rows
    alpha = _own_rows(task, given.alpha)
    if best.classifier is None or best.alpha is None or alpha is None:
        raise InputError(f"alpha does not determine f, which holds further points too. {best.message}")
    expansion = best.classifier.by_row(task.sample.base)
    expansion[: rows.n] += ((alpha - best.alpha[rows.rows]).T * rows.y).T
    function = Classifier.of(task.sample.base, expansion, best.b if given.b is None else given.b)
    return replace(function, lengths=best.classifier.lengths)


def grade_classifier(task: Task, classifier: Classifier, given: GivenAnswer, tol: float) -> Grade:
    """For a kernel's classifier that holds further points."""
    solution = Judge(task, Request(tol)).audit(classifier_candidate(task, classifier))
    found = solution.certificate
    checks = {**found.checks, "stored_classifier": same_function(task, classifier, solution, tol)}
    return _graded(task, solution, given, checks, found.note)


def classifier_candidate(task: Task, classifier: Classifier) -> Candidate:
    """A kernel's classifier alone. The audit recovers the multipliers."""
    expansion, b = classifier.by_row(task.sample.base), classifier.offset
    if task.sample.copies > 1:
        return class_candidate(task, None, b, None, expansion)
    if task.composite is not None:
        return Candidate("given", b=b, expansion=expansion)
    return Candidate("given", b=b, variables={"w": task.sample.kernel_features[0].T @ expansion})


def same_function(task: Task, stored: Classifier, audited: Solution, tol: float) -> Check:
    """Whether the function that predicts is the audited one. The problem's own b is audited as stored."""
    if audited.classifier is None:
        return Check(np.nan, np.nan, tol)
    whole = task.rule or stored.lengths is not None

    def outputs(classifier: Classifier) -> Any:
        values = classifier.at_rows(task.sample.base)
        return classifier.decisions(values) if whole else values - classifier.offset

    found, expected = outputs(stored), outputs(audited.classifier)
    return Check(float(np.abs(found - expected).max()), max(float(np.abs(expected).max()), 1.0), tol**0.5)


def grade_classes(task: Task, w: Any, b: Any, alpha: Any, tol: float, expansion: Any = None) -> Grade:
    """`expansion` has a kernel classifier's coefficients on the rows, where they are not quite alpha."""
    given, base = _answer(task, w, b, alpha), task.sample.base
    alpha = _own_rows(task, given.alpha)
    w, b = base.inner_plane(given.w, given.b, alpha)
    if b is None and base.intercept and task.composite is not None:  # the best ones, for w or for alpha
        b = getattr(run(task, Auto(), Request(min(tol, 1e-8))).classifier, "offset", None)
    solution = Judge(task, Request(tol)).audit(class_candidate(task, w, b, alpha, _own_rows(task, expansion)))
    found = solution.certificate
    checks = {**found.checks, **row_sums(task, alpha, tol)}
    return _graded(task, solution, given, checks, found.note)


def _answer(task: Task, w: Any, b: Any, alpha: Any) -> GivenAnswer:
    sample, data = task.sample, task.sample.of_rows.data
    if w is None and alpha is None:
        raise InputError("There is no answer to audit. Give w and b, or alpha.")
    if w is not None and not sample.linear:
        raise InputError("With a kernel there is no w. Give alpha, and b if you have it.")
    if (k := sample.copies) > 1:
        return GivenAnswer(
            _table(w, data.d, k, "w"), _vector(b, k, "b", "class"), _table(alpha, data.n, k, "alpha")
        )
    w, alpha = _vector(w, data.d, "w", "feature"), _vector(alpha, data.n, "alpha", "row")
    b = None if b is None else float(_vector(b, 1, "b", "problem")[0])  # type: ignore[index]
    return GivenAnswer(w, b, alpha)


def _candidate(task: Task, given: GivenAnswer) -> Candidate:
    alpha = _own_rows(task, given.alpha)
    return Candidate("given", *task.sample.inner_plane(given.w, given.b, alpha), alpha)


def _own_rows(task: Task, alpha: Vector | None) -> Vector | None:
    if alpha is None:
        return None
    rows = task.sample.of_rows.rows
    unweighted = np.setdiff1d(nonzero_rows(alpha), rows)
    if unweighted.size:
        raise InputError(f"alpha is not 0 on row {unweighted[0]}, whose weight is 0. Check the weights.")
    return alpha[rows]


def _table(values: Any, height: int, k: int, name: str) -> Any:
    if values is None:
        return None
    if np.shape(values) != (height, k):
        raise InputError(
            f"{name} has shape {np.shape(values)}. Give {height} x {k}, a column for each class."
        )
    return np.reshape(_vector(np.ravel(values), height * k, name, "class"), (height, k))  # type: ignore[arg-type]


def _vector(values: Any, size: int, name: str, each: str) -> Vector | None:
    """NaN is let through: it is a wrong answer, which fails its certificate."""
    if values is None:
        return None
    try:
        vector = np.array(dense(as_matrix(values)) if hasattr(values, "toarray") else values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers.") from None
    if vector.size != size or max(vector.shape, default=1) != size:
        raise InputError(f"{name} has shape {vector.shape}. Give {size} values, one for each {each}.")
    return vector.reshape(size)
