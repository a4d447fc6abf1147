"""Hand batches of runs to worker processes: on this machine, or as tasks of a Dask cluster."""

import pickle
import queue
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.studies.comparison.grid import Batch, Pieces
from marginqp.studies.comparison.rows import Ending, Row
from marginqp.studies.comparison.worker import Worker

_TICK_SECONDS, _CONNECT_SECONDS, _WAIT_FOR_WORKERS = 0.5, 10, 120
#: Tasks in Dask's hands for each of its threads, so that it has some to move to an idle worker.
_AHEAD = 4
_BAR = 24


class Pool(NamedTuple):
    #: The result is that of `Worker.run`.
    submit: Callable[[Batch], Future[Any]]
    #: How many batches may be under way.
    room: Callable[[], int]


def dispatch(batches: Sequence[Batch], pool: Pool, record: Callable[[Row, Any], None], done: int = 0) -> None:
    """Run every batch, and record its rows as they arrive."""
    waiting, running = deque(batches), dict[Future[Any], Batch]()
    total, staffed = done + sum(map(len, batches)), time.monotonic()
    while waiting or running:
        if room := pool.room():
            staffed = time.monotonic()
        elif time.monotonic() - staffed > _WAIT_FOR_WORKERS:
            raise InputError(
                f"The cluster has had no worker for {_WAIT_FOR_WORKERS} s. Start one, and resume."
            )
        while waiting and len(running) < max(room, 1):
            batch = waiting.popleft()
            running[pool.submit(batch)] = batch
        row, filled = next(iter(running.values()))[0].blank, _BAR * done // total
        current = f"{row.backend}, {row.formulation}, {row.dataset}"
        report(f"{'█' * filled}{'░' * (_BAR - filled)} {done}/{total}  {current}")
        for future in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
            batch = running.pop(future)
            if type(error := future.exception()).__name__ == "KilledWorker":  # Dask has given up on it
                rows = [replace(job.blank, ended=Ending.CRASHED, message=str(error)) for job in batch]
                machine = None
            elif isinstance(error, ImportError):
                raise InputError(f"A worker cannot run marginqp ({error}). Install it there.")
            else:
                rows, machine = future.result()
            for row in rows:
                record(row, machine)
            done += len(rows)


@contextmanager
def local_pool(pieces: Pieces, size: int) -> Iterator[Pool]:
    workers = [Worker(f"local {number + 1}", sharing=size) for number in range(size)]
    free: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def run(batch: Batch) -> Any:
        try:
            return (worker := free.get()).run(batch, pieces)
        finally:
            free.put(worker)

    with ExitStack() as stack:
        for worker in workers:
            free.put(worker)
            stack.callback(worker.close)
        threads = stack.enter_context(ThreadPoolExecutor(size))
        try:
            yield Pool(lambda batch: threads.submit(run, batch), lambda: size)
        except BaseException:
            for worker in workers:
                worker.abort()
            raise


@contextmanager
def cluster_pool(pieces: Pieces, executor: Any) -> Iterator[Pool]:
    """From a Dask client, or a scheduler's address. Dask places the tasks, and reruns a lost worker's."""
    token = uuid.uuid4().hex

    def task(batch: bytes, packages: dict[str, bytes]) -> Any:
        from marginqp.studies.comparison import dispatch  # here, so that the scheduler needs no marginqp

        return dispatch.run_on_this_host(token, pickle.loads(batch), packages)

    @cache
    def sent(key: str) -> Any:
        """As a task and not scattered, so that it outlives the workers that hold it."""
        with warnings.catch_warnings(action="ignore"):  # Dask warns of large arguments
            return client.submit(bytes, pieces[key], key=f"marginqp-data-{key}")

    def submit(batch: Batch) -> Future[Any]:
        packages = {key: sent(key) for job in batch for key in job.pieces}
        return tasks.submit(task, pickle.dumps(batch), packages)

    with ExitStack() as stack:
        client = _client(executor, stack)
        tasks = client.get_executor(pure=False)
        try:
            yield Pool(submit, lambda: _AHEAD * sum(client.nthreads().values()))
        finally:
            with suppress(Exception):  # the cluster may be gone
                tasks.shutdown(wait=False)
                client.run(_release, token, on_error="ignore")


def _client(executor: Any, stack: ExitStack) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('executor= needs Dask. In the checkout, run: pip install ".[cluster]"') from None
    if isinstance(executor, Client):
        if executor.status != "running":
            raise InputError(f"The Dask client is {executor.status}. Connect a new one.")
        return executor
    if not isinstance(executor, str) or not executor.strip():
        raise InputError(
            f"executor must be a Dask client or a scheduler's address, not {executor!r}. "
            "For several processes on this machine, use workers=."
        )
    try:
        return stack.enter_context(Client(executor, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {executor} ({error}). Check the address.") from None


#: In a Dask worker: the supervisor of each comparison, and the lock that lets one run be timed at a time.
_supervisors: dict[str, Worker] = {}
_alone = threading.Lock()


def run_on_this_host(token: str, batch: Batch, packages: dict[str, bytes]) -> Any:
    from distributed import get_worker

    worker = _supervisors.get(token) or _supervisors.setdefault(token, Worker(get_worker().address))
    with _alone:
        return worker.run(batch, packages)


def _release(token: str) -> None:
    if worker := _supervisors.pop(token, None):
        worker.abort() if _alone.locked() else worker.close()
