"""One run, inside the worker process: time the backend, audit its answer, and hold it to a reference."""

import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from marginqp.backends.base import UNSUPPORTED, Backend, Request, guarded
from marginqp.backends.outside import CvxpyBackend
from marginqp.comparison.evidence import Reference, refutation, right_claims
from marginqp.comparison.grid import Job
from marginqp.comparison.memory import out_of_memory
from marginqp.comparison.rows import Ending, Row
from marginqp.core.errors import InputError, TooLargeError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status
from marginqp.solving.solve import run

_HISTORY_POINTS = 60

Pause = Callable[[], AbstractContextManager[None]]


@dataclass
class _Timed(Backend):
    """Passes a backend's attempts on, and keeps the time that it alone took."""

    backend: Backend
    pause: Pause
    seconds: float = 0.0
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.backend.name

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        if isinstance(self.backend, CvxpyBackend) and not self.backend.settings.time_limit:
            request = replace(request, time_limit=None)  # only the hard limit can stop it
        attempts = guarded(self.backend, task, request)
        while True:
            began = time.perf_counter()
            candidate = next(attempts, None)
            self.seconds += time.perf_counter() - began
            if candidate is None:
                return
            self.candidates.append(candidate)
            ran = candidate.claimed_status not in (UNSUPPORTED, "solver_error")
            with self.pause() if ran else nullcontext():  # the audit is no part of the solver's time
                yield candidate

    def behind(self, solution: Solution) -> Candidate:
        """The attempt that became the solution."""
        chosen = (each for each in self.candidates if each.variables is solution.variables)
        return next(chosen, self.candidates[-1] if self.candidates else Candidate(solution.claimed_status))


class Bench:
    """What a worker process holds between runs. `pause` suspends the hard limits."""

    def __init__(self, pause: Pause) -> None:
        self.pause = pause
        self._pieces: dict[str, Any] = {}
        self._met: set[tuple[str, str]] = set()
        self._last: tuple[Task, Solution] | None = None
        #: How often Numba has compiled or loaded a function.
        self.compilations = 0

    def load(self, pickled: dict[str, bytes], keep: set[str]) -> None:
        self._last = None
        self._pieces = {key: value for key, value in self._pieces.items() if key in keep}
        self._pieces |= {key: pickle.loads(value) for key, value in pickled.items()}

    def measure(self, job: Job) -> tuple[Row, bool]:
        """The row, and whether the run was cold: the backend's first here, or one that loaded code."""
        self._last, loaded = None, (len(sys.modules), self.compilations)
        try:
            row = self._measured(job)
        except (InputError, MemoryError) as error:
            too_large = isinstance(error, TooLargeError | MemoryError)
            ended = Ending.MEMORY_LIMIT if too_large else Ending.BAD_INPUT
            return replace(job.blank, ended=ended.value, message=str(error) or "Out of memory."), False
        if row.ended == Ending.DECLINED:
            return row, False
        first = (job.backend, row.mode) not in self._met
        self._met.add((job.backend, row.mode))
        warming = row.ended != Ending.TIME_LIMIT and (first or len(sys.modules) != loaded[0])
        return row, warming or self.compilations != loaded[1]

    def reference(self, job: Job) -> Reference | None:
        return Reference.of(self._task(job), job.finest, job.limits.seconds)

    def review(self, job: Job, row: Row, reference: Reference) -> Row:
        """The last run's row, with what a certified reference adds to it."""
        assert self._last is not None
        task, solution = self._last
        cleared = row.different_problem or solution.status == Status.OPTIMAL
        evidence = "" if cleared else refutation(task, solution, reference)
        return replace(row, optimum=reference.optimum, false_claim=bool(evidence), evidence=evidence)

    def _task(self, job: Job) -> Task:
        data: Dataset = self._pieces[job.dataset]
        return self._pieces[job.formulation].on(data)

    def _measured(self, job: Job) -> Row:
        backend, limit = self._pieces[job.backend], job.limits.seconds
        history = job.blank.repeat == 0 and job.blank.tol == job.finest
        request = Request(job.blank.tol, limit if math.isfinite(limit) else None, history=history)
        task = self._task(job)
        preparing = time.perf_counter() - request.began
        timed = _Timed(backend, self.pause)
        solution = run(task, timed, request)
        candidate = timed.behind(solution)
        self._last = task, solution

        compiling = sum(each.compile_seconds for each in timed.candidates)
        seconds = preparing + timed.seconds
        counts = [each.iterations for each in timed.candidates if each.iterations is not None]
        differs = getattr(backend, "different_problem", "")
        return replace(
            job.blank,
            **_verdict(job, task, solution),
            claimed_status=str(solution.claimed_status),
            ended=_ending(solution, seconds > limit).value,
            seconds=seconds,
            compile_seconds=preparing + compiling,
            solve_seconds=timed.seconds - compiling,
            audit_seconds=solution.timings["audit"],
            iterations=int(sum(counts)) if counts else None,
            attempts=len(timed.candidates),
            route=candidate.route,
            different_problem=differs(task) if callable(differs) else differs,
            history=_thinned(solution),
        )


def _verdict(job: Job, task: Task, solution: Solution) -> dict[str, Any]:
    answer = {"w": solution.w, "b": solution.b} if job.keep_answer else None
    return {
        "status": solution.status.value,
        "gap": _or_infinite(solution.certificate.gap),
        "accuracy": _or_infinite(_accuracy(task, solution)),
        "objective": solution.objective,
        "message": solution.message,
        "answer": answer,
    }


def _accuracy(task: Task, solution: Solution) -> float:
    """The gap, as far as the solver earned it."""
    certificate = solution.certificate
    if solution.status.certified and solution.status != Status.OPTIMAL:
        # The audit finds its own witness, even for a solver that gave up or said the opposite.
        claim = solution.claimed_status.removesuffix("_inaccurate")
        return 0.0 if claim in right_claims(task, solution.status) else math.inf
    if task.composite is not None or solution.status == Status.OPTIMAL:
        return certificate.gap
    # The points of a cone program are not repaired, so a small gap may come from infeasible ones.
    residuals = [certificate.checks[name].relative for name in certificate.failures]
    return max(map(_or_infinite, [certificate.gap, *residuals]))


def _or_infinite(value: float) -> float:
    return math.inf if math.isnan(value) else float(value)


def _ending(solution: Solution, late: bool) -> Ending:
    if solution.claimed_status == UNSUPPORTED:
        return Ending.DECLINED
    if solution.claimed_status == "solver_error" and out_of_memory(solution.message):
        return Ending.MEMORY_LIMIT
    if late or solution.message.startswith("The time limit"):
        return Ending.TIME_LIMIT
    return Ending.ERROR if solution.claimed_status == "solver_error" else Ending.FINISHED


def _thinned(solution: Solution) -> tuple[tuple[float, float], ...]:
    points = [(float(p.seconds), float(p.gap)) for p in solution.history if math.isfinite(p.gap)]
    return tuple(points[::-1][:: 1 + len(points) // _HISTORY_POINTS][::-1])
