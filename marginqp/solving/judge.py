"""Which audit a candidate gets."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from marginqp.backends.base import UNSUPPORTED, Request
from marginqp.certify.declared import DeclaredAudit
from marginqp.certify.planes import shares_of_largest
from marginqp.certify.separability import not_separable
from marginqp.certify.stated import audit_stated
from marginqp.core.errors import InputError
from marginqp.core.structure import BoxDual
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status
from marginqp.solving.statements import statement_holds


class Judge:
    """Audits the candidates of one solve."""

    def __init__(self, task: Task, request: Request) -> None:
        self.task, self.request = task, request
        self._by_statement = task.structure is not None and statement_holds(task.formulation)

    def verdict(self, candidate: Candidate) -> tuple[Solution, bool]:
        """The audited solution, and whether there is nothing more to ask of the backend."""
        stated = self.task.structure
        if self._out_of_reach is not None:
            return self._out_of_reach, True
        solution = self.audit(candidate)
        ran = candidate.has_point or candidate.claimed_status not in (UNSUPPORTED, "solver_error")
        if not self._by_statement:
            return self._declared_verdict(solution, ran)
        assert stated is not None
        if solution.status == Status.OPTIMAL:
            if candidate.exact_zeros or not isinstance(stated, BoxDual):
                return solution, True
            if (clean := self._without_dust(candidate, solution)) is None:
                return solution, False
            return self._with_degenerate_rows(clean, solution, stated), True
        separated = solution.margins is not None and solution.margins[self.task.sample.rows].min() > 0
        if stated.hard and ran and not separated:
            if self._witness is not None:
                return self._witness, True
            if not candidate.has_point:
                solution = replace(solution, message=f"{solution.message} No witness confirms that.")
        return solution, False

    def audit(self, candidate: Candidate) -> Solution:
        if not self._by_statement:
            return self._declared.solution(self._for_declaration(candidate))
        assert self.task.structure is not None
        return audit_stated(self.task.sample, self.task.structure, candidate, self.request.tol)

    def _for_declaration(self, candidate: Candidate) -> Candidate:
        """Of an answer to a statement that could not be confirmed, only the declaration's own half counts."""
        task, alpha = self.task, candidate.alpha
        if task.structure is None or np.asarray(alpha).shape != (task.sample.n,) or not task.lifted.primal:
            return candidate
        variables = {"w": task.lifted.model.combined(alpha), **candidate.variables}
        return replace(candidate, alpha=None, variables=variables)

    def _declared_verdict(self, solution: Solution, ran: bool) -> tuple[Solution, bool]:
        if solution.status == Status.OPTIMAL:
            return solution, True
        # Two finite bounds show that there is an optimum.
        if ran and math.isinf(solution.certificate.gap):
            if self._declared.without_optimum is not None:
                return self._declared.without_optimum, True
            if solution.status == Status.FAILED:
                solution = replace(solution, message=f"{solution.message} No witness confirms that.")
        return solution, False

    @cached_property
    def _out_of_reach(self) -> Solution | None:
        """The verdict where no alpha in the stated box gives a class its `class_total`."""
        stated, y = self.task.structure, self.task.sample.y
        if stated is None or (total := stated.class_total) is None:
            return None
        reach = min(float(stated.upper[y == sign].sum()) for sign in (-1, 1))
        if total <= reach * (1 + 1e-12):
            return None
        if self._declared.without_optimum is None:
            raise InputError(
                f"{self.task.formulation} has no solution: each class's multipliers must add up to "
                f"{total:g}, and one class's bounds allow only {reach:g}. Lower what sets that total."
            )
        return self._declared.without_optimum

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
        share = shares_of_largest(alpha)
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

    def _with_degenerate_rows(self, clean: Solution, raw: Solution, stated: BoxDual) -> Solution:
        """On a row with margin 1 and alpha 0, a barrier leaves both near the root of the gap."""
        if stated.class_total is not None:
            return clean
        assert raw.alpha is not None and raw.margins is not None
        assert clean.alpha is not None and clean.on_margin is not None
        rows = self.task.sample.rows
        off, share = np.abs(raw.margins[rows] - stated.linear), shares_of_largest(raw.alpha[rows])
        degenerate = (off < math.sqrt(self.request.tol)) & (share > off / 100) & (clean.alpha[rows] == 0)
        return replace(clean, on_margin=np.union1d(clean.on_margin, rows[degenerate]))
