"""Any CVXPY solver, run on the declaration itself."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.backends.base import Backend, Request
from marginqp.backends.declared import Declared, Lowered, forms
from marginqp.backends.settings import SETTINGS, Settings
from marginqp.core.errors import TooLargeError, require_memory
from marginqp.core.progress import report
from marginqp.modeling.formulation import Task
from marginqp.modeling.internals import Compiled
from marginqp.results.candidate import Candidate

#: A solver's residuals are not the audit's, so it is asked for more than `tol`, and then for more again.
_ACCURACIES = (1e-2, 1e-5)


@dataclass(frozen=True)
class CvxpyBackend(Backend):
    """A CVXPY solver, by name or as an instance.

    Parameters
    ----------
    options
        Passed to the solver, over the ones that we set.
    as_shipped
        Run once on the plain declaration with the solver's defaults: no conditioning, no retries.
    """

    solver: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    as_shipped: bool = False

    @property
    def name(self) -> str:
        return (self.solver if isinstance(self.solver, str) else self.solver.name()).lower()

    @property
    def settings(self) -> Settings:
        return SETTINGS.get(self.name, Settings())

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        if request.time_limit is not None and not self.settings.time_limit:
            yield self.declined(
                "cannot honour a time limit, as it has no setting that stops it. Drop the limit."
            )
        elif self.as_shipped:
            yield self._run(Declared.plain(task), None, request)
        else:
            yield from self._driven(task, request)

    def _driven(self, task: Task, request: Request) -> Iterator[Candidate]:
        accuracies = sorted({max(request.tol * factor, self.settings.finest) for factor in _ACCURACIES})[::-1]
        for declared in forms(task):
            for accuracy in accuracies:
                candidate = self._run(declared, accuracy, request)
                yield candidate
                if candidate.claimed_status == "unsupported":
                    return
                if candidate.claimed_status != cp.OPTIMAL or not self.settings.tolerances:
                    break  # it would not reach a finer one either
                declared = replace(declared, began=time.perf_counter())

    def _run(self, declared: Declared | Lowered, accuracy: float | None, request: Request) -> Candidate:
        settings, problem = self.settings, declared.problem
        tuned = accuracy is not None and settings.tolerances
        route = self.name + (f" at {accuracy:.0e}" if tuned else " at its defaults") + declared.note
        report(route)
        try:
            if settings.dense:
                _require_dense_memory(problem)
            compiled = Compiled.of(
                problem, self.solver.upper() if isinstance(self.solver, str) else self.solver
            )
        except TooLargeError as error:
            return self.declined(f"cannot take this problem. {error}")
        except cp.SolverError:
            kind = "a quadratic objective" if problem.is_qp() else "a cone beyond an LP or QP"
            return self.declined(
                f"cannot take {declared.task.formulation.name}, which needs {kind}. Try clarabel."
            )
        compile_seconds = time.perf_counter() - declared.began

        options = {} if accuracy is None else settings.for_accuracy(accuracy)
        if settings.time_limit and math.isfinite(left := request.seconds_left):
            options[settings.time_limit] = max(left, 1e-4)
        try:
            with np.errstate(all="ignore"):
                status, iterations = compiled.solve(options | dict(self.options))
                candidate = declared.candidate(status)
        except Exception as error:  # another scaling may still work
            iterations = None
            candidate = Candidate(
                cp.SOLVER_ERROR, message=f"{self.name} raised {type(error).__name__}: {error}"
            )
        return replace(candidate, route=route, iterations=iterations, compile_seconds=compile_seconds)


def _require_dense_memory(problem: cp.Problem) -> None:
    sizes = problem.size_metrics
    order = sizes.num_scalar_variables + sizes.num_scalar_eq_constr + sizes.num_scalar_leq_constr
    require_memory(32.0 * order**2, "Its dense factorisation", "Use a sparse solver such as clarabel.")
