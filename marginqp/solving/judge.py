"""Which audit a candidate gets, and what is looked for when it fails."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import UNSUPPORTED, Request, guarded, may_take_long
from marginqp.certify.composite_audit import audit, lacks_multipliers, malformed
from marginqp.certify.cone_audit.audit import ConeAudit
from marginqp.certify.repair.support import with_exact_support, without_rounding
from marginqp.certify.separability import not_separable
from marginqp.core.errors import TooLargeError
from marginqp.core.stopping import in_thread
from marginqp.data.kernels import Linear
from marginqp.declare.formulation import Task
from marginqp.declare.reader.reading import Reading
from marginqp.results.candidate import Candidate
from marginqp.results.classes import unstacked
from marginqp.results.prediction import (
    on_own_rows,
    with_bounded_intercept,
    with_intercept,
    with_nearest_plane,
)
from marginqp.results.solution import Solution, Status
from marginqp.solving.remedies import remedy

_RECOVERED = "The multipliers were recovered by a solve."
#: With a kernel, a witness that constraints contradict each other is sought over a factor of the Gram matrix.
_MOST_WITNESS_ROWS = 2000


def _with_class_multipliers(reading: Reading, candidate: Candidate) -> Candidate:
    """With many classes, alpha holds each term's multiplier."""
    assert reading.tables is not None
    if candidate.alpha is None:
        return candidate
    table = -candidate.alpha.reshape(reading.sample.copies, -1).T
    return replace(candidate, multipliers=reading.tables.multipliers(reading.composite, table))


class Judge:
    """Audits the candidates of one solve."""

    def __init__(self, task: Task, request: Request) -> None:
        self.task, self.request = task, request

    def verdict(
        self, candidate: Candidate, meanwhile: Callable[[Solution], None] | None = None
    ) -> tuple[Solution, bool]:
        """The audited solution, and whether there is nothing more to ask of the backend.

        Under a time limit, `meanwhile` gets the audit's result before any search that might be cut short.
        """
        candidate = self._completed(candidate)
        solution = self._audit(candidate)
        if meanwhile and self.request.time_limit is not None and solution.status != Status.OPTIMAL:
            meanwhile(self.presented(solution))
        solution, final = self._verdict(candidate, solution)
        return self.presented(solution), final

    def audit(self, candidate: Candidate) -> Solution:
        """An answer from elsewhere, judged as it stands."""

        def work() -> Solution:
            return self.presented(
                self._audit(self._completed(self._with_own_scalars(candidate)), keep_b=True)
            )

        return in_thread(work) if may_take_long(self.task, self.request) else work()

    def _with_own_scalars(self, candidate: Candidate) -> Candidate:
        """An answer for many classes has the intercepts, and none of the declaration's other scalars."""
        offsets = None if self.task.reading is None else self.task.reading.offsets
        if offsets is None or candidate.theta is None:
            return candidate
        given = offsets.any(axis=0)
        if given.all() or self.reference is None or self.reference.terms is None:
            return candidate
        return replace(candidate, theta=np.where(given, candidate.theta, self.reference.terms.theta))

    def last_resort(self) -> Solution | None:
        """Once no attempt was certified: a witness that holds only for the numbers as written."""
        task, request = self.task, self.request
        if task.composite is None or not task.composite.hard:
            return None
        found = not_separable(task.sample, task.composite, request.tol, request.deadline, last=True)
        return found and self.presented(found)

    def presented(self, solution: Solution) -> Solution:
        """As the user sees it: on their own rows, and with the classifier that the declaration asks for."""
        solution, rule = on_own_rows(unstacked(solution)), self.task.rule
        if rule and rule.nearest_plane:
            solution = with_nearest_plane(solution)
        elif rule and rule.intercept and self.task.formulation.intercept:
            solution = with_intercept(solution, rule.intercept, self.task.has_intercept)
        solution = with_bounded_intercept(solution)
        if solution.form:
            return solution
        return replace(solution, composite=self.task.composite, form=self.task.form)

    def _verdict(self, candidate: Candidate, solution: Solution) -> tuple[Solution, bool]:
        task, composite = self.task, self.task.composite
        if solution.status == Status.OPTIMAL:
            if composite is None or composite.loss.smooth.all():
                return solution, True
            if candidate.exact_zeros:
                return without_rounding(composite, candidate, solution, self._audit), True
            clean = with_exact_support(composite, candidate, solution, self._audit, self.request.tol)
            return (solution, False) if clean is None else (clean, True)
        ran = candidate.has_point or candidate.claimed_status not in (UNSUPPORTED, "solver_error")
        if composite is not None and composite.hard:
            has_optimum = solution.margins is not None and solution.margins[task.sample.rows].min() > 0
        else:  # two finite bounds show that there is an optimum
            has_optimum = math.isfinite(solution.certificate.gap)
        if ran and not (has_optimum or candidate.timed_out):
            if self._without_optimum is not None:
                return self._without_optimum, True
            if solution.status == Status.FAILED:
                solution = replace(solution, message=f"{solution.message} No witness confirms that.")
        return solution, False

    def _audit(self, candidate: Candidate, keep_b: bool = False) -> Solution:
        if self.task.reading is None:
            return self._cone_audit.solution(candidate, keep_b)
        solution = audit(self.task.reading, candidate, self.request.tol, keep_b)
        if not candidate.borrowed:
            return solution
        note = f"{solution.certificate.note} {_RECOVERED}".strip()
        return replace(solution, certificate=replace(solution.certificate, note=note))

    def _completed(self, candidate: Candidate) -> Candidate:
        """Any feasible multipliers give a true bound. Optimal ones make the gap the answer's own error."""
        reading = self.task.reading
        if reading and reading.tables and candidate.multipliers is None and not malformed(reading, candidate):
            candidate = _with_class_multipliers(reading, candidate)
        if (
            reading is None
            or not lacks_multipliers(reading.composite, candidate)
            or malformed(reading, candidate)
        ):
            return candidate
        known = self.reference.terms if self.reference else None
        multipliers = np.zeros(reading.composite.size) if known is None else known.multipliers
        theta = known.theta if candidate.theta is None and known is not None else candidate.theta
        if candidate.multipliers is not None or (
            candidate.alpha is not None and reading.composite.set_by_alpha
        ):
            return replace(candidate, theta=theta)
        return replace(candidate, multipliers=multipliers, theta=theta, borrowed=True)

    @cached_property
    def reference(self) -> Solution | None:
        """The best answer that `auto` finds to a composite form."""
        request = replace(self.request, tol=min(self.request.tol, 1e-8), start=None, history=False)
        best = None
        for candidate in guarded(Auto(), self.task, request):
            assert self.task.reading is not None
            if not lacks_multipliers(self.task.reading.composite, candidate):
                found = audit(self.task.reading, candidate, request.tol)
                best = found if best is None or found.certificate.gap < best.certificate.gap else best
                if found.status == Status.OPTIMAL:
                    return found
            late = candidate.timed_out or request.seconds_left <= 0
            if late or (self.task.reading.composite.hard and self._without_optimum):
                break
        return best

    @cached_property
    def _cone_audit(self) -> ConeAudit:
        return ConeAudit(self.task, self.request.tol, self.request.deadline)

    @cached_property
    def _without_optimum(self) -> Solution | None:
        """A checked witness that the problem is infeasible or unbounded, if one is found."""
        task, tol, deadline = self.task, self.request.tol, self.request.deadline
        composite, sample = task.composite, task.sample
        if composite is None:
            return self._cone_audit.without_optimum
        if composite.hard:
            return not_separable(sample, composite, tol, deadline)
        if composite.dual_is_feasible:
            # The primal is then bounded, and only its own constraints can leave it without an optimum.
            searchable = composite.loss.constraints.any() and (
                sample.linear or sample.n <= _MOST_WITNESS_ROWS
            )
            try:
                return self._cone_audit.without_optimum if searchable else None
            except TooLargeError:
                return None
        if not sample.linear and sample.copies == 1:
            # The witness has w = 0, so it holds in any feature space.
            blank = replace(sample, X=np.zeros((sample.n, 1)), origin=np.zeros(1), kernel=Linear(), gram=None)
            task = replace(task, sample=blank)
        found = ConeAudit(task, tol, deadline).without_optimum
        if found is None:
            return None
        return replace(found, sample=sample, message=remedy(self.task, found.status) or found.message)
