"""One formulation, one data set, one audited answer."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

from marginqp.backends.base import UNSUPPORTED, Backend, Request, guarded, may_take_long
from marginqp.backends.registry import as_backend
from marginqp.core.errors import InputError
from marginqp.core.forks import forks_wait
from marginqp.core.stopping import Overdue, checkpoint, in_thread
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Task, as_formulation
from marginqp.declare.parameters import TOLERANCES, Range
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import Certificate
from marginqp.results.solution import Solution, Status
from marginqp.solving.judge import Judge


@forks_wait()
def solve(
    formulation: Any,
    data: Dataset,
    backend: Any = "auto",
    tol: float = 1e-8,
    time_limit: float | None = None,
    *,
    start: Solution | None = None,
    history: bool = False,
) -> Solution:
    """Solve one formulation on one data set, and audit the answer.

    While an answer is not certified, the backend is asked for a better one. A solver's exception or time-out
    is reported in the status, and never raised.

    Parameters
    ----------
    formulation
        One from `marginqp.formulations` or your own, with or without its parameters: `soft_margin(C=10)`.
    data
        The rows to fit.
    backend
        A name from `installed_backends()`, a `Backend`, or a CVXPY solver object. `"auto"` chooses by the
        problem's shape. Any other backend does its own work, and is never replaced by another.
    tol
        The relative duality gap that the certificate must reach, whichever the backend.
    time_limit
        Seconds for all attempts together. The solve ends within 1 s or 25% of it, whichever is more.
    start
        A solution on the same rows, for the backends that can start from one.
    history
        Record (seconds, primal, dual, gap) at each step of our own solvers. The time that this takes is left
        out of those seconds.

    Returns
    -------
    Solution
        The best answer found, with its certificate. Its `status` is the audit's verdict.

    Raises
    ------
    InputError
        If the data, the declaration or an option is wrong.
    TooLargeError
        If the problem would not fit in memory.
    """
    request = checked_request(tol, time_limit, start, history)
    chosen, task = as_backend(backend), as_formulation(formulation).on(data)
    if start is not None and start.data.n != data.n:
        raise InputError(f"start has {start.data.n} rows and the data has {data.n}. Use the same rows.")
    return run(task, chosen, request)


def checked_request(
    tol: float, time_limit: float | None = None, start: Solution | None = None, history: bool = False
) -> Request:
    TOLERANCES.check("tol", tol)
    if time_limit is not None:
        Range(0, math.inf, "(]").check("time_limit", time_limit)
    return Request(tol, None if time_limit == math.inf else time_limit, start, history)


@forks_wait()
def run(task: Task, backend: Backend, request: Request) -> Solution:
    """The best of the backend's attempts, stopping at the first that is certified."""
    attempts = _Attempts(task, backend, request)
    if not may_take_long(task, request, backend):
        attempts.make()
        return attempts.solution()
    last_moment = None if request.time_limit is None else lambda: request.deadline + request.grace
    try:
        in_thread(attempts.make, last_moment)
    except Overdue:
        attempts.late = True
    return attempts.solution()


class _Attempts:
    """One solve. `solution` gives the best audited answer so far, even while `make` is at work."""

    def __init__(self, task: Task, backend: Backend, request: Request) -> None:
        self.task, self.backend, self.request = task, backend, request
        self.timings = {"compile": 0.0, "solve": 0.0, "audit": 0.0}
        self.route: list[str] = []
        self.best: tuple[Solution, Candidate] | None = None
        self.late = False
        #: What is under way, and since when.
        self.stage, self.since = "solve", request.began

    def make(self) -> None:
        backend, request, judge = self.backend, self.request, Judge(self.task, self.request)
        for candidate in guarded(backend, self.task, request):
            self.timings["compile"] += candidate.compile_seconds
            self.timings["solve"] -= candidate.compile_seconds
            self._begin("audit")
            solution, final = judge.verdict(candidate, partial(self._keep_if_best, candidate))
            self._begin("solve")
            self.route.append(f"{candidate.route or backend.name}: {solution.status}")
            self._keep_if_best(candidate, solution, final)
            self.late = candidate.timed_out or self.since >= request.deadline
            if self.late or final:
                break
        self._begin("audit")
        if self.best is None:
            candidate = Candidate("no answer", message=f"{backend.name} returned nothing.")
            self.best = judge.verdict(candidate)[0], candidate
        solution, candidate = self.best
        if not solution.status.certified and (candidate.has_point or candidate.claimed_status != UNSUPPORTED):
            self.best = judge.last_resort() or solution, candidate

    def _begin(self, stage: str) -> None:
        checkpoint()
        now = time.perf_counter()
        self.timings[self.stage] += now - self.since
        self.stage, self.since = stage, now

    def _keep_if_best(self, candidate: Candidate, solution: Solution, final: bool = False) -> None:
        best = self.best
        if best is None or final or best[1] is candidate or _rank(solution) < _rank(best[0]):
            self.best = solution, candidate

    def _nothing(self) -> tuple[Solution, Candidate]:
        why = "The audit had not ended." if self.stage == "audit" else "The solver had given no point."
        why += " Raise the limit."
        solution = Solution(
            status=Status.FAILED,
            certificate=Certificate.unchecked(self.request.tol, why),
            sample=self.task.sample,
            message=why,
        )
        return Judge(self.task, self.request).presented(solution), Candidate("user_limit")

    def solution(self) -> Solution:
        task, timings = self.task, dict(self.timings)
        timings[self.stage] += time.perf_counter() - self.since
        solution, candidate = self.best or self._nothing()
        message = solution.message
        if solution.status == Status.INACCURATE and candidate.message:
            message = f"{candidate.message} {message}"
        timed_out = self.late and not solution.status.certified
        if timed_out:
            message = f"The time limit of {self.request.time_limit:g} s was reached. {message}"
        preferred = candidate.variables if task.composite and task.sample.copies == 1 else None
        return replace(
            solution,
            formulation=task.formulation,
            backend=self.backend.name,
            claimed_status=candidate.claimed_status,
            message=message,
            route=tuple(self.route) or (f"{candidate.route or self.backend.name}: {solution.status}",),
            variables=preferred or solution.variables or candidate.variables,
            iterations=candidate.iterations,
            timings=timings,
            timed_out=timed_out,
            history=candidate.history,
            find_multipliers=_labelled_multipliers,
        )


def _labelled_multipliers(solution: Solution) -> dict[str, Any]:
    from marginqp.solving.multipliers import labelled_multipliers  # few solves need it

    return labelled_multipliers(solution)


def _rank(solution: Solution) -> tuple[bool, bool, float]:
    """A key by which the better solution sorts first."""
    return not solution.status.certified, solution.status == Status.FAILED, solution.certificate.gap
