"""Any CVXPY solver, run on the declaration itself."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.backends.base import UNSUPPORTED, Backend, Request
from marginqp.backends.declared import DeclaredProblem, Lowered, forms
from marginqp.backends.interfaces.base import Settings
from marginqp.backends.settings import SETTINGS, listed
from marginqp.core.arrays import is_dense
from marginqp.core.errors import InputError, TooLargeError, fits_in_memory, require_memory
from marginqp.core.progress import report
from marginqp.core.stopping import CAN_FORK
from marginqp.declare.formulation import Task
from marginqp.declare.internals import Compiled
from marginqp.results.candidate import Candidate

#: A solver's residuals are not the audit's, so it is asked for more than `tol`, and then for more again.
_ACCURACIES = (1e-2, 1e-5)
#: Attempts that may run into the iteration limit. They are the slow ones, and a third seldom does better.
_MOST_EXHAUSTED = 2
#: What a dense solver holds for each entry of its matrix: about four copies.
DENSE_BYTES = 32.0


@dataclass(frozen=True)
class CvxpyBackend(Backend):
    """An outside solver, reached through CVXPY. Make one to pass options to it; otherwise its name will do.

    It is asked for more accuracy than `tol`. While its answer is not certified, it is run again with tighter
    tolerances, and then on the same problem in other units.

    Parameters
    ----------
    solver
        CVXPY's name for an installed solver, such as `"osqp"`, or a CVXPY solver object.
    options
        Passed to the solver, over the ones that we set.
    as_shipped
        Run once on the plain declaration with the solver's own defaults, not CVXPY's, and any `options`.

    Raises
    ------
    InputError
        If CVXPY would drop one of the options without a word.
    """

    solver: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    as_shipped: bool = False

    def __post_init__(self) -> None:
        known = self.settings.forwarded
        dropped = [name for name in self.options if name not in (*known, "use_quad_obj")]
        if known and dropped:
            raise InputError(
                f"CVXPY would not pass {dropped[0]!r} on to {self.name}. Use only {', '.join(known)}."
            )

    @property
    def name(self) -> str:
        return (self.solver if isinstance(self.solver, str) else self.solver.name()).lower()

    @property
    def label(self) -> str:
        """The name with the options, as the command line spells it."""
        return f"{self.name}:{listed(self.options, ':')}" if self.options else self.name

    @property
    def cvxpy_solver(self) -> Any:
        return self.solver.upper() if isinstance(self.solver, str) else self.solver

    @property
    def settings(self) -> Settings:
        return SETTINGS.get(self.name, Settings())

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        stoppable = self.settings.time_limit or (CAN_FORK and self.settings.own_process)
        if request.time_limit is not None and not stoppable:
            yield self.declined(
                f"cannot honour a time limit, as {self.settings.unstoppable}. Drop the limit."
            )
        elif self.as_shipped:
            yield self._run(DeclaredProblem.plain(task), None, request)
        else:
            yield from self._driven(task, request)

    def planned(self, task: Task, tol: float) -> Iterator[tuple[str, cp.Problem, dict[str, Any]]]:
        """The route, problem and options of each attempt that is known before any solve.

        Rescaled attempts are left out, as their units come from the answers before them.
        """
        declared = DeclaredProblem.plain(task) if self.as_shipped else next(forms(task))
        for accuracy in [None] if self.as_shipped else self._accuracies(tol):
            yield self.route(accuracy) + declared.note, declared.problem, self._options(declared, accuracy)

    def _driven(self, task: Task, request: Request) -> Iterator[Candidate]:
        """Each form of the problem at ever tighter tolerances, for as long as the caller asks."""
        exhausted = 0
        for declared in forms(task):
            for accuracy in self._accuracies(request.tol):
                candidate = self._run(declared, accuracy, request)
                yield candidate
                exhausted += candidate.claimed_status == cp.USER_LIMIT
                if candidate.claimed_status == UNSUPPORTED or exhausted == _MOST_EXHAUSTED:
                    return
                if candidate.claimed_status != cp.OPTIMAL or not self.settings.tolerances:
                    break  # it would not reach a finer one either
                declared = replace(declared, began=time.perf_counter())

    def _accuracies(self, tol: float) -> list[float]:
        return sorted({max(tol * factor, self.settings.finest) for factor in _ACCURACIES}, reverse=True)

    def route(self, accuracy: float | None) -> str:
        given = f" with {listed(self.options)}" if self.options else ""
        tuned = accuracy is not None and self.settings.tolerances
        return self.name + (f" at {accuracy:.0e}{given}" if tuned else given or " at its defaults")

    def _options(self, declared: DeclaredProblem | Lowered, accuracy: float | None) -> dict[str, Any]:
        settings = self.settings
        ours = settings.defaults if accuracy is None else settings.for_accuracy(accuracy, _order(declared))
        return {**ours, **self.options}

    def _run(
        self, declared: DeclaredProblem | Lowered, accuracy: float | None, request: Request
    ) -> Candidate:
        settings, problem, route = self.settings, declared.problem, self.route(accuracy) + declared.note
        options = self._options(declared, accuracy)
        report(route)
        try:
            if settings.dense:
                remedy = "Use a sparse solver such as clarabel."
                require_memory(DENSE_BYTES * _order(declared) ** 2, "Its dense factorisation", remedy)
            if self.name == "clarabel" and _may_fill_memory(declared.task):
                options = {"max_threads": 1} | options  # so it gets a process of its own, which may abort
            compiled = Compiled.of(problem, self.cvxpy_solver, options)
        except TooLargeError as error:
            return self.declined(f"cannot take this problem. {error}")
        except cp.SolverError:
            kind = "a quadratic objective" if problem.is_qp() else "a cone beyond an LP or QP"
            return self.declined(
                f"cannot take {declared.task.formulation.name}, which needs {kind}. Try clarabel."
            )
        compile_seconds, used = time.perf_counter() - declared.began, dict(options)

        left = request.seconds_left
        if settings.time_limit and math.isfinite(left):
            # Never 0, which OSQP refuses and SCS takes for no limit.
            options[settings.time_limit] = min(options.get(settings.time_limit) or math.inf, max(left, 1e-4))
        try:
            with np.errstate(all="ignore"):
                status, iterations = replace(compiled, own_process=settings.own_process).solve(options)
                candidate = declared.candidate(status)
        except Exception as error:  # another scaling may still work
            iterations = None
            candidate = Candidate(
                cp.SOLVER_ERROR, message=f"{self.name} raised {type(error).__name__}: {error}"
            )
        return replace(
            candidate, route=route, iterations=iterations, compile_seconds=compile_seconds, options=used
        )


def _may_fill_memory(task: Task) -> bool:
    """Whether the factor of sparse data would not fit if it filled in, which only the solver can tell."""
    X = task.sample.base.X
    return not is_dense(X) and not fits_in_memory(16.0 * (min(X.shape) * task.sample.copies) ** 2)


def _order(declared: DeclaredProblem | Lowered) -> int:
    """The unknowns and constraints, apart from any that atoms hide."""
    problem = declared.problem
    parts = [*problem.variables(), *problem.constraints]
    return sum(part.size for part in parts)
