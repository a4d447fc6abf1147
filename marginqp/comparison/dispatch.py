"""Hand jobs to workers, one at a time each, and give a lost worker's job to another."""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from marginqp.comparison.grid import Job, Pieces
from marginqp.comparison.rows import Ending, Row
from marginqp.comparison.worker import Worker
from marginqp.core.errors import InputError
from marginqp.core.progress import report

_TICK_SECONDS = 0.5
_WAIT_FOR_WORKERS = 120.0
_LOSSES = 3
_BAR = 24


class WorkerLost(Exception):
    """The machine went away, which says nothing of the solver that it was running."""

    def __init__(self, message: str = "", began: bool = False) -> None:
        super().__init__(message)
        #: Whether the job had reached it.
        self.began = began


class Slot(Protocol):
    def run(self, job: Job, pieces: Any) -> tuple[Row, dict[str, Any]]: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...


class Pool(Protocol):
    def names(self) -> list[str]: ...
    def slot(self, name: str) -> Slot: ...


class LocalPool:
    def __init__(self, size: int) -> None:
        self.size = size

    def names(self) -> list[str]:
        return [f"local {number}" for number in range(1, self.size + 1)]

    def slot(self, name: str) -> Slot:
        return Worker(name, sharing=self.size)


def dispatch(
    jobs: Sequence[Job],
    pieces: Pieces,
    pool: Pool,
    record: Callable[[Row, dict[str, Any] | None], None],
    done_before: int = 0,
) -> None:
    """Run every job. A worker's row is recorded before it starts its next job."""
    _Dispatcher(jobs, pieces, pool, record, done_before).run()


class _Dispatcher:
    def __init__(
        self, jobs: Sequence[Job], pieces: Pieces, pool: Pool, record: Callable[..., None], done: int
    ) -> None:
        self.waiting, self.pieces, self.pool, self.record = deque(jobs), pieces, pool, record
        self.done, self.total = done, done + len(jobs)
        self.slots: dict[str, Slot] = {}
        self.threads: dict[str, threading.Thread] = {}
        self.losses: Counter[int] = Counter()
        self.events: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.stopping = False
        self.current = ""

    def run(self) -> None:
        staffed = time.monotonic()
        try:
            while self.done < self.total:
                if self._staff():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > _WAIT_FOR_WORKERS:
                    raise InputError(
                        f"The cluster has had no worker for {_WAIT_FOR_WORKERS:.0f} s. Start one, and resume."
                    )
                filled = _BAR * self.done // self.total
                report(f"{'█' * filled}{'░' * (_BAR - filled)} {self.done}/{self.total}  {self.current}")
                try:
                    if error := self.events.get(timeout=_TICK_SECONDS):
                        raise error
                except queue.Empty:
                    continue
        except BaseException:
            with self.lock:
                self.stopping = True
            for slot in self.slots.values():
                slot.abort()
            raise
        finally:
            for name, thread in self.threads.items():
                thread.join()
                self.slots[name].close()

    def _staff(self) -> bool:
        """Put every free worker to work. Says whether any is at work."""
        for name in self.pool.names() if self.waiting else ():
            if name not in self.threads or not self.threads[name].is_alive():
                slot = self.slots[name] = self.slots.get(name) or self.pool.slot(name)
                self.threads[name] = threading.Thread(target=self._work, args=(slot,), daemon=True)
                self.threads[name].start()
        return any(thread.is_alive() for thread in self.threads.values())

    def _work(self, slot: Slot) -> None:
        try:
            while job := self._next():
                try:
                    self._finish(*slot.run(job, self.pieces))
                except WorkerLost as loss:
                    self._retry(job, loss)
                    return
        except BaseException as error:
            self.events.put(error)

    def _next(self) -> Job | None:
        with self.lock:
            if self.stopping or not self.waiting:
                return None
            row = self.waiting[0].blank
            self.current = f"{row.backend}, {row.formulation}, {row.dataset}"
            return self.waiting.popleft()

    def _finish(self, row: Row, machine: dict[str, Any] | None) -> None:
        with self.lock:
            if self.stopping:  # the interruption killed this run, so its row says nothing of the solver
                return
            self.record(row, machine)
            self.done += 1
            if self.done == self.total:
                self.events.put(None)

    def _retry(self, job: Job, loss: WorkerLost) -> None:
        self.losses[job.blank.row] += loss.began
        if self.losses[job.blank.row] < _LOSSES:
            self.waiting.appendleft(job)
            return
        message = f"{_LOSSES} workers were lost while they ran it. {loss}"
        self._finish(replace(job.blank, ended=Ending.CRASHED.value, message=message), None)
