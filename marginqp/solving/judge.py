"""Which audit a candidate gets."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from marginqp.auditing.declared import DeclaredAudit
from marginqp.auditing.separability import not_separable
from marginqp.auditing.stated import audit_stated
from marginqp.backends.base import UNSUPPORTED, Request
from marginqp.core.structure import BoxDual
from marginqp.modeling.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status


class Judge:
    """Audits the candidates of one solve."""

    def __init__(self, task: Task, request: Request) -> None:
        self.task, self.request = task, request

    def verdict(self, candidate: Candidate) -> tuple[Solution, bool]:
        """The audited solution, and whether there is nothing more to ask of the backend."""
        stated = self.task.structure
        solution = self.audit(candidate)
        if stated is None:
            return solution, solution.status.certified
        if solution.status == Status.OPTIMAL:
            if candidate.exact_zeros or not isinstance(stated, BoxDual):
                return solution, True
            clean = self._without_dust(candidate, solution)
            return clean or solution, clean is not None
        ran = candidate.has_point or candidate.claimed_status not in (UNSUPPORTED, "solver_error")
        separated = solution.margins is not None and solution.margins[self.task.sample.rows].min() > 0
        if stated.hard and ran and not separated:
            if self._witness is not None:
                return self._witness, True
            if not candidate.has_point:
                solution = replace(solution, message=f"{solution.message} No witness confirms that.")
        return solution, False

    def audit(self, candidate: Candidate) -> Solution:
        if self.task.structure is None:
            return self._declared.solution(candidate)
        return audit_stated(self.task.sample, self.task.structure, candidate, self.request.tol)

    @cached_property
    def _declared(self) -> DeclaredAudit:
        return DeclaredAudit(self.task, self.request.tol, self.request.deadline)

    @cached_property
    def _witness(self) -> Solution | None:
        assert self.task.structure is not None
        return not_separable(self.task.sample, self.task.structure, self.request.tol, self.request.deadline)

    def _without_dust(self, candidate: Candidate, solution: Solution) -> Solution | None:
        """The answer with its nearly zero multipliers set to zero, if it is still certified then."""
        assert solution.alpha is not None and solution.margins is not None
        rows = self.task.sample.rows
        alpha, margins = solution.alpha[rows], solution.margins[rows]
        share = np.abs(alpha) / (np.abs(alpha).max() or 1.0)
        clear = share < np.minimum(margins - 1, 1e-3)
        # A row on the margin that is not a support vector keeps a multiplier near the root of the gap.
        for dust in (clear | (share < math.sqrt(self.request.tol)), clear | (share < self.request.tol)):
            if not alpha[dust].any():
                return solution
            repaired = self.audit(replace(candidate, alpha=np.where(dust, 0.0, alpha)))
            if repaired.certificate.failures == ["dual_feasibility"]:  # the dust was part of y.alpha
                repaired = self.audit(replace(candidate, alpha=repaired.alpha[rows]))  # type: ignore[index]
            if repaired.status == Status.OPTIMAL:
                return repaired
        return None
