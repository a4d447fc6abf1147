"""Start worker processes, send them runs, and kill them at their limits. `child.py` is the other end."""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil
from loky.backend import get_context
from loky.backend.utils import kill_process_tree

from marginqp.core.errors import InputError, available_memory
from marginqp.studies.comparison import child
from marginqp.studies.comparison.grid import Batch, Job
from marginqp.studies.comparison.machine import this_machine
from marginqp.studies.comparison.rows import AS_SHIPPED, Ending, Row, out_of_memory

MIB = 2**20
_THREAD_SETTINGS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")]
#: How often the memory and the time of a run are looked at.
_SAMPLE_SECONDS = 0.02
#: For what is not the solver's work: starting, loading data, compiling with Numba and auditing.
_UNTIMED_SECONDS = 600.0
#: A run that imported or compiled code is made again, at most this often.
_COLD_RUNS = 3
#: A solver that watches its own limit may overrun by the larger of these, to hand back what it has.
_GRACE_SECONDS, _GRACE_SHARE = 1.0, 0.1
#: A process that keeps more than this, and more than half the memory limit, is replaced.
_TOLERATED_LEAK = 512 * MIB
#: Of a process that died: the seconds to wait for its exit status, the bytes of its log that are searched,
#: and the characters that are quoted.
_EXIT_SECONDS, _LOG_BYTES, _QUOTED = 5, 4000, 300
#: A tuned run displaces one as shipped only in this share of its time, so that noise does not choose.
_CLEARLY_QUICKER = 0.85
_starting = threading.Lock()


class Stopped(Exception):
    """A call into the worker gave no result."""

    def __init__(self, ended: Ending, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.ended, self.seconds = ended, seconds


class WorkerProcess:
    """One worker process. Calls into it are killed at their limits."""

    def __init__(self, threads: int) -> None:
        self.inherited_state = _inherited_state(threads)
        self.loaded: set[str] = set()
        #: Of the last call: the bytes resident without it, and those that it added at its peak.
        self.floor = self.added = 0
        context = get_context("loky")  # unlike spawn, it does not run the user's script again
        self._connection, theirs = context.Pipe()
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self._log, path = tempfile.mkstemp(prefix="marginqp-worker-")
        settings = dict.fromkeys([*_THREAD_SETTINGS, "VECLIB_MAXIMUM_THREADS"], str(threads))
        self._process = context.Process(
            target=child.serve, args=(theirs, lifeline, path), daemon=True, env=settings
        )
        with _starting, _allowed_children():
            self._process.start()
        theirs.close()
        lifeline.close()
        self._watched = psutil.Process(self._process.pid)
        self._killing = threading.Lock()
        try:
            self.call("load", {}, set())
        except BaseException:
            self.close()
            raise
        finally:
            with suppress(OSError):
                os.unlink(path)

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def resident(self) -> int:
        try:
            return self._watched.memory_info().rss
        except psutil.Error:
            return 0

    def call(
        self, method: str, *arguments: Any, seconds: float | None = None, memory: float = math.inf
    ) -> Any:
        """`Measurer.method(*arguments)`, which may take `seconds` and add `memory` bytes."""
        os.ftruncate(self._log, 0)
        self.added, self.floor = 0, self.resident()
        allowed = (
            _UNTIMED_SECONDS if seconds is None else seconds + max(_GRACE_SECONDS, _GRACE_SHARE * seconds)
        )
        spent, paused, running, mark = 0.0, 0.0, False, time.perf_counter()
        try:
            self._connection.send((method, arguments, memory))
            while True:
                if self._connection.poll(_SAMPLE_SECONDS):
                    kind, added, content = self._connection.recv()
                else:
                    kind, added, content = "", self.resident() - self.floor if running else 0, None
                passed, mark = time.perf_counter() - mark, time.perf_counter()
                if running:
                    spent += passed
                else:
                    paused += passed
                if kind == child.RESUME:
                    running, self.floor = True, content
                elif kind:
                    running = False
                self.added = max(self.added, added)
                if self.added > memory:
                    message = f"It was stopped at the memory limit of {memory / MIB:,.0f} MiB."
                    raise self._killed(Ending.MEMORY_LIMIT, message, spent)
                if kind == child.DONE:
                    return content
                if kind == child.RAISED:
                    ended = Ending.MEMORY_LIMIT if out_of_memory(content) else Ending.ERROR
                    raise Stopped(ended, f"It raised {content}", spent)
                if spent > allowed or paused > max(allowed, _UNTIMED_SECONDS):
                    message = f"It was killed after {spent + paused:.3g} s, past the time limit."
                    raise self._killed(Ending.TIME_LIMIT, message, spent)
        except (EOFError, OSError):
            raise self._died(spent) from None

    def kill(self) -> None:
        with self._killing, suppress(psutil.Error, OSError):
            if self.alive:
                kill_process_tree(self._process)

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._lifeline.close()
        os.close(self._log)

    def _killed(self, ended: Ending, message: str, seconds: float) -> Stopped:
        self.kill()
        return Stopped(ended, message, seconds)

    def _died(self, seconds: float) -> Stopped:
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode or 0
        os.lseek(self._log, max(0, os.fstat(self._log).st_size - _LOG_BYTES), os.SEEK_SET)
        output = os.read(self._log, _LOG_BYTES).decode(errors="replace")
        last_output = " ".join(output.partition("Fatal Python error")[0].split())[-_QUOTED:]
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
        ended = Ending.MEMORY_LIMIT if out_of_memory(output) else Ending.CRASHED
        return self._killed(ended, f"The worker process ended with {cause}. {last_output}".strip(), seconds)


#: Processes that earlier comparisons left warm. Each ends by itself after some idle minutes.
_idle_processes: list[WorkerProcess] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_processes.clear)


class Supervisor:
    """Runs jobs one at a time in a worker process, and replaces the process when it is lost."""

    def __init__(self, name: str = "local", sharing: int = 1) -> None:
        self.name = name
        self._default_memory = available_memory() / (2 * sharing)
        self._process: WorkerProcess | None = None
        self._references: dict[tuple[str, str], Any] = {}
        #: The bytes resident just after the data was loaded.
        self._floor = 0
        self._aborted = False

    def run(self, batch: Batch, inputs: Any) -> tuple[list[Row], dict[str, Any]]:
        """The rows, and the machine that they ran on. `inputs[key]` gives packed data or code."""
        rows: list[Row] = []
        shipped = None
        for job in batch:
            if job.shipped and shipped is None:
                empty_row = replace(job.empty_row, mode=AS_SHIPPED, tol=batch[len(batch) // 2].empty_row.tol)
                shipped = self._row(replace(job, empty_row=empty_row, backend=job.shipped), inputs)
            row = self._row(job, inputs, shipped if job.shipped else None)
            shipped = row if row.mode == AS_SHIPPED else shipped
            rows.append(row)
        return rows, this_machine()

    def _row(self, job: Job, inputs: Any, shipped: Row | None = None) -> Row:
        """Tighter settings are tried while they may help. The run as shipped is kept if none does better."""
        tol, row = job.empty_row.tol, None
        for asked in self._ready(job, inputs).call("accuracies", job, shipped):
            last = self._attempt(job, inputs, asked)
            if row is None or last.reaches(row.accuracy):
                row = last
            if last.reaches(tol) or (last.ended, last.claimed_status) != (Ending.FINISHED, "optimal"):
                break
        if shipped is None:
            assert row is not None
            return row
        if shipped.status == "optimal" and shipped.accuracy > tol:
            shipped = replace(shipped, status="inaccurate")
        elif shipped.reaches(tol) and _verdict_may_change(shipped, tol):
            # A verdict holds at one tolerance. This run is only for that, and its time is dropped.
            again = self._attempt(replace(job, backend=job.shipped), inputs, None)
            shipped = replace(shipped, status=again.status, message=again.message, graded_by=again.graded_by)
        if row is not None and not keeps_defaults(shipped, row):
            return row
        return replace(shipped, row=job.empty_row.row, mode=job.empty_row.mode, tol=tol)

    def _attempt(self, job: Job, inputs: Any, asked: float | None) -> Row:
        """One timed and graded run, with the solver asked for this accuracy."""
        memory = self._default_memory if job.limits.memory is None else job.limits.memory * MIB
        if not job.formulation:
            self._reference(job, self._ready(job, inputs))  # now, since stopping it would lose the answer
        process, times = self._ready(job, inputs), []
        try:
            for _ in range(_COLD_RUNS + 1):
                row, cold = process.call("measure", job, asked, seconds=job.limits.seconds, memory=memory)
                if not cold or row.ended == Ending.MEMORY_LIMIT:
                    break
                times.append(row.seconds)
        except Stopped as stop:
            row = replace(job.empty_row, ended=stop.ended, message=str(stop), seconds=stop.seconds)
        peak, added = (round(size / MIB, 1) for size in (process.floor + process.added, process.added))
        settled = row.graded_by == "audit" and row.status == "optimal"
        if row.attempts and row.ended in (Ending.FINISHED, Ending.TIME_LIMIT) and not settled:
            with suppress(Stopped):
                if reference := self._reference(job, process):
                    row = process.call("review", job, row, reference, **self._reference_limits(job))
        leaked = process.resident() - self._floor
        if row.ended == Ending.MEMORY_LIMIT or leaked > max(memory / 2, _TOLERATED_LEAK):
            process.kill()  # what one solver leaks must not weigh on the next
        row = replace(row, peak_mib=peak, added_mib=added, cold_seconds=times[0] if times else None)
        return replace(row, tuned=row.mode != AS_SHIPPED, host=this_machine()["host"], worker=self.name)

    def abort(self) -> None:
        """From any thread: end the run under way."""
        self._aborted = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        """Leave the process warm for the next comparison."""
        process, self._process = self._process, None
        if process:
            try:
                process.call("load", {}, set())
            except Stopped:
                process.close()
            else:
                process.loaded = set()
                _idle_processes.append(process)

    def _reference_limits(self, job: Job) -> dict[str, Any]:
        """The limits of a reference solution, and of grading an answer with it."""
        seconds = 2 * job.limits.seconds + (10 if job.formulation else 1)
        return {"seconds": seconds, "memory": self._default_memory}

    def _reference(self, job: Job, process: WorkerProcess) -> Any:
        if (problem := (job.dataset, job.formulation)) not in self._references:
            self._references = {problem: None}  # it stays so if the reference itself is stopped
            with suppress(Stopped):
                self._references[problem] = process.call("reference", job, **self._reference_limits(job))
        return self._references[problem]

    def _ready(self, job: Job, inputs: Any) -> WorkerProcess:
        """A live process that holds the job's data and code."""
        if self._aborted:
            raise InterruptedError
        if self._process and not self._process.alive:
            self._process.close()
            self._process = None
        try:
            process = self._process = self._process or _warm_process(job.limits.threads)
            if self._aborted:
                process.kill()
            if missing := job.input_keys - process.loaded:
                # Jobs come data set by data set, so the last one is not needed again.
                keep = set() if job.dataset in missing else process.loaded
                pickled = {key: inputs[key] for key in job.input_keys - keep}
                process.call("load", pickled, keep)
                process.loaded = keep | job.input_keys
                self._floor = process.resident() if job.dataset in missing else self._floor
        except Stopped as stop:
            row = job.empty_row
            raise InputError(
                f"A worker could not load {row.backend}, {row.formulation} or {row.dataset}. {stop} "
                "Whatever they import must be installed where the worker runs."
            ) from None
        return process


def _verdict_may_change(row: Row, tol: float) -> bool:
    """A pass holds at any looser tolerance, and a failure need not."""
    return tol < row.tol or (tol > row.tol and row.status != "optimal")


def keeps_defaults(shipped: Row, driven: Row) -> bool:
    """Whether the run at the solver's defaults is reported in place of the one at our settings."""
    if shipped.reaches(driven.tol):
        # Time chooses only between equal verdicts, so that no verdict depends on the machine's load.
        alike = (driven.status, driven.claimed_status) == (shipped.status, shipped.claimed_status)
        quicker = driven.seconds < _CLEARLY_QUICKER * shipped.seconds
        return not (alike and quicker and driven.reaches(driven.tol))
    # With a relative error of 1 or more, an answer has no right digit to prefer.
    return shipped.ended == Ending.FINISHED and not driven.reaches(shipped.accuracy) and shipped.accuracy < 1


def _warm_process(threads: int) -> WorkerProcess:
    while True:
        try:
            process = _idle_processes.pop()
        except IndexError:
            return WorkerProcess(threads)
        with suppress(Stopped):
            if process.inherited_state == _inherited_state(threads) and not process.call("code_changed"):
                return process
        process.close()


def _inherited_state(threads: int) -> Any:
    """What a process inherits when it starts. An idle one is used only if none of it has changed."""
    # pytest names each test in the environment, which would cost a user's suite a new process for each.
    settings = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return threads, os.getcwd(), list(sys.path), settings


@contextmanager
def _allowed_children() -> Iterator[None]:
    """A Dask worker is a daemon, which may start no process lest it be orphaned. Ours ends by itself."""
    current = multiprocessing.current_process()
    daemon, current.daemon = current.daemon, False
    try:
        yield
    finally:
        current.daemon = daemon
