"""One run, inside the worker process: time the backend, audit its answer, and hold it to a reference."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

import cvxpy as cp

from marginqp.backends.base import UNSUPPORTED, Backend, Request, guarded
from marginqp.backends.direct import TRIVIAL, prepared
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import OURS
from marginqp.backends.settings import listed
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.stopping import in_place
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status
from marginqp.solving.qp import KKT, QPGrade, by_kkt, by_residuals, checker_of
from marginqp.solving.solve import run
from marginqp.studies.comparison.false_claims import Reference, refutation, right_claims
from marginqp.studies.comparison.grid import Job
from marginqp.studies.comparison.pickling import digest_of, unpacked
from marginqp.studies.comparison.rows import Ending, Row, out_of_memory

#: A solver's residuals are not those of `kkt`, so on a QP it is asked in turn for these shares of the gap.
_SHARES_OF_GAP = (1e-1, 1e-3, 1e-5)
#: A solver that has had a trivial QP gains nothing more from repeating a run this long.
_WARMED_SECONDS = 0.3
#: Where a solver's defaults reach the gap, a tolerance must be this many times looser to be worth timing.
_MUCH_LOOSER = 10
#: A reference solution gets this many seconds more than a timed run.
_REFERENCE_EXTRA_SECONDS = 4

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

    def attempt_behind(self, solution: Solution) -> Candidate:
        """The attempt that became the solution."""
        chosen = (each for each in self.candidates if each.variables is solution.variables)
        return next(chosen, self.candidates[-1] if self.candidates else Candidate(solution.claimed_status))


class Measurer:
    """Makes and grades the runs in a worker process. `pause` suspends the hard limits."""

    def __init__(self, pause: Pause) -> None:
        self.pause = pause
        self._inputs: dict[str, Any] = {}
        self._already_run: set[str] = set()
        self._grades: dict[str, QPGrade] = {}
        #: Of the last run: its task and margins, or for a QP None and the answer.
        self._last: Any = None
        #: How often Numba has compiled or loaded a function.
        self.compilations = 0

    def load(self, pickled: dict[str, bytes], keep: set[str]) -> None:
        """Add these inputs, and drop the earlier ones that are not in `keep`."""
        self._last = None
        if not keep:
            checker_of.cache_clear()
        self._inputs = {key: value for key, value in self._inputs.items() if key in keep}
        self._inputs |= {key: unpacked(value) for key, value in pickled.items()}

    def accuracies(self, job: Job, shipped: Row | None) -> list[float | None]:
        """What to ask a solver of a QP for, in turn. None is its defaults, and a model's own attempts."""
        backend, tol = self._inputs[job.backend], job.empty_row.tol
        if job.formulation or not isinstance(backend, CvxpyBackend) or backend.as_shipped:
            return [None]
        asked = sorted({max(tol * share, backend.settings.finest) for share in _SHARES_OF_GAP}, reverse=True)
        if shipped and (shipped.reaches(tol) or shipped.ended == Ending.TIME_LIMIT):
            # Only a looser tolerance than its own could be quicker.
            return [accuracy for accuracy in asked[:1] if accuracy > _MUCH_LOOSER * backend.settings.usual]
        if backend.settings.tolerances:
            return [*asked]
        return [] if shipped else [None]  # it has only its defaults

    def measure(self, job: Job, asked: float | None) -> tuple[Row, bool]:
        """The row, and whether the run was cold: the backend's first here, or one that loaded code."""
        if job.empty_row.backend not in self._already_run and not job.formulation:
            with suppress(Exception):  # the timed run will show it
                prepared(self._inputs[job.backend], TRIVIAL, asked).run()
        self._last = None
        modules, compilations = len(sys.modules), self.compilations
        try:
            row = self._measured(job) if job.formulation else self._measured_qp(job, asked)
        except (InputError, MemoryError) as error:
            too_large = isinstance(error, TooLargeError | MemoryError)
            ended = Ending.MEMORY_LIMIT if too_large else Ending.BAD_INPUT
            return replace(job.empty_row, ended=ended, message=str(error) or "Out of memory."), False
        if row.ended == Ending.DECLINED:
            return row, False
        first = row.backend not in self._already_run and (
            bool(job.formulation) or row.seconds < _WARMED_SECONDS
        )
        self._already_run.add(row.backend)
        warming = row.ended != Ending.TIME_LIMIT and (first or len(sys.modules) != modules)
        return row, warming or self.compilations != compilations

    def reference(self, job: Job) -> Reference | None:
        if job.formulation:
            return Reference.of(self._task(job), job.finest, job.limits.seconds + _REFERENCE_EXTRA_SECONDS)
        return Reference.of_qp(self._inputs[job.dataset], job.limits.seconds)

    def review(self, job: Job, row: Row, reference: Reference) -> Row:
        """The last run's row, with what `kkt` and a certified reference add to it."""
        task, found = self._last
        if task is None:
            began = time.perf_counter()
            if (key := digest_of((job.dataset, row.tol, found))) not in self._grades:  # repeats seldom differ
                self._grades[key] = by_kkt(self._inputs[job.dataset], found, row.tol)
            grade = self._grades[key]
            if reference.status in (Status.INFEASIBLE, Status.UNBOUNDED):
                right = row.claimed_status.removesuffix("_inaccurate") in reference.claims
                grade = QPGrade(reference.status.value, KKT, accuracy=0.0 if right else math.inf)
            row = replace(row, **grade._asdict(), audit_seconds=time.perf_counter() - began)
        certified = row.status == "optimal" and row.graded_by == KKT
        evidence = "" if certified else refutation(task, row, found if task else None, reference)
        row = replace(row, optimum=reference.optimum, false_claim=bool(evidence), evidence=evidence)
        if evidence and row.status == "optimal":  # small residuals do not outweigh a certificate
            return replace(row, status="inaccurate", accuracy=math.inf)
        return row

    def _task(self, job: Job) -> Task:
        return self._inputs[job.formulation].on(self._inputs[job.dataset])

    def _measured_qp(self, job: Job, asked: float | None) -> Row:
        """Graded by residuals, which stands if `kkt` runs out of time."""
        qp, backend, began = self._inputs[job.dataset], self._inputs[job.backend], time.perf_counter()
        try:
            if not isinstance(backend, CvxpyBackend):
                raise cp.SolverError("It fits models, and takes no QP by its matrices.")
            call = prepared(backend, qp, asked, job.limits.seconds)
        except (cp.SolverError, TooLargeError) as error:
            return replace(
                job.empty_row, ended=Ending.DECLINED, claimed_status=UNSUPPORTED, message=str(error)
            )
        ready = time.perf_counter()
        found = call.run()
        solving, compiling = time.perf_counter() - ready, ready - began + qp.compile_seconds
        self._last = None, (answer := call.answer(found))
        return replace(
            job.empty_row,
            **by_residuals(qp, answer, job.empty_row.tol)._asdict(),
            claimed_status=answer.status,
            ended=_ending(answer.status, "", solving >= job.limits.seconds),
            seconds=solving + compiling if job.end_to_end else solving,
            compile_seconds=compiling,
            solve_seconds=solving,
            iterations=None if answer.iterations is None else int(answer.iterations),
            attempts=1,
            route=backend.route(asked),
            settings=listed(call.options) or "its defaults",
        )

    def _measured(self, job: Job) -> Row:
        backend, limit = self._inputs[job.backend], job.limits.seconds
        request = Request(job.empty_row.tol, limit if math.isfinite(limit) else None)
        task = self._task(job)
        # Only our own solvers need the declaration to be read. The others' users would not pay for that.
        preparing = time.perf_counter() - request.began if backend.name in OURS else 0.0
        timed = _Timed(backend, self.pause)
        with in_place():
            solution = run(task, timed, request)
        candidate = timed.attempt_behind(solution)
        self._last = task, solution.margins

        compiling = sum(each.compile_seconds for each in timed.candidates)
        seconds = preparing + timed.seconds
        counts = [each.iterations for each in timed.candidates if each.iterations is not None]
        differs = getattr(backend, "different_problem", "")
        return replace(
            job.empty_row,
            status=solution.status.value,
            graded_by="audit" if candidate.claimed_status != UNSUPPORTED else "",
            gap=_or_infinite(solution.certificate.gap),
            accuracy=_or_infinite(_accuracy(task, solution)),
            objective=solution.objective,
            message=solution.message,
            answer={"w": solution.w, "b": solution.b} if job.keep_answer else None,
            claimed_status=str(solution.claimed_status),
            ended=_ending(solution.claimed_status, solution.message, seconds > limit),
            seconds=seconds,
            compile_seconds=preparing + compiling,
            solve_seconds=timed.seconds - compiling,
            audit_seconds=solution.timings["audit"],
            iterations=int(sum(counts)) if counts else None,
            attempts=len(timed.candidates),
            route=candidate.route,
            settings=_settings(backend, candidate, request.tol),
            different_problem=differs(task) if callable(differs) else differs,
        )


def _settings(backend: Any, candidate: Candidate, tol: float) -> str:
    if candidate.options is not None:
        return listed(candidate.options) or "its defaults"
    own = vars(backend) if is_dataclass(backend) else {}
    return listed({"tol": tol} | {k: v for k, v in own.items() if isinstance(v, int | float | str)})


def _accuracy(task: Task, solution: Solution) -> float:
    """What the ranking uses: the gap, or infinity for an answer that the solver did not really find."""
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


def _ending(claim: str, message: str, late: bool) -> Ending:
    if claim == UNSUPPORTED:
        return Ending.DECLINED
    if claim == "solver_error" and out_of_memory(message):
        return Ending.MEMORY_LIMIT
    if late or message.startswith("The time limit"):
        return Ending.TIME_LIMIT
    return Ending.ERROR if claim == "solver_error" else Ending.FINISHED
