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
from marginqp.studies.comparison.grid import Batch, RunInputs
from marginqp.studies.comparison.rows import Ending, Row
from marginqp.studies.comparison.supervisor import Supervisor

#: Seconds between redraws of the progress bar, to reach a scheduler, and to wait while it has no worker.
_TICK_SECONDS, _CONNECT_SECONDS, _WAIT_FOR_WORKERS = 0.5, 10, 120
#: Tasks in Dask's hands for each of its threads, so that it has some to move to an idle worker.
_TASKS_PER_THREAD = 4
_BAR_WIDTH = 24


class Pool(NamedTuple):
    #: The result is that of `Supervisor.run`.
    submit: Callable[[Batch], Future[Any]]
    #: How many batches may be under way.
    capacity: Callable[[], int]


def dispatch(batches: Sequence[Batch], pool: Pool, record: Callable[[Row, Any], None], done: int = 0) -> None:
    """Run every batch, and record its rows as they arrive."""
    waiting, running = deque(batches), dict[Future[Any], Batch]()
    total, last_had_workers = done + sum(map(len, batches)), time.monotonic()
    while waiting or running:
        if capacity := pool.capacity():
            last_had_workers = time.monotonic()
        elif time.monotonic() - last_had_workers > _WAIT_FOR_WORKERS:
            raise InputError(
                f"The cluster has had no worker for {_WAIT_FOR_WORKERS} s. Start one, and resume."
            )
        while waiting and len(running) < max(capacity, 1):
            batch = waiting.popleft()
            running[pool.submit(batch)] = batch
        row, filled = next(iter(running.values()))[0].empty_row, _BAR_WIDTH * done // total
        current = f"{row.backend}, {row.formulation}, {row.dataset}"
        report(f"{'█' * filled}{'░' * (_BAR_WIDTH - filled)} {done}/{total}  {current}")
        for future in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
            batch = running.pop(future)
            if type(error := future.exception()).__name__ == "KilledWorker":  # Dask has given up on it
                rows = [replace(job.empty_row, ended=Ending.CRASHED, message=str(error)) for job in batch]
                machine = None
            elif isinstance(error, ImportError):
                raise InputError(f"A worker cannot run marginqp ({error}). Install it there.")
            else:
                rows, machine = future.result()
            for row in rows:
                record(row, machine)
            done += len(rows)


@contextmanager
def local_pool(inputs: RunInputs, size: int) -> Iterator[Pool]:
    supervisors = [Supervisor(f"local {number + 1}", sharing=size) for number in range(size)]
    free: queue.SimpleQueue[Supervisor] = queue.SimpleQueue()

    def run(batch: Batch) -> Any:
        supervisor = free.get()
        try:
            return supervisor.run(batch, inputs)
        finally:
            free.put(supervisor)

    with ExitStack() as stack:
        for supervisor in supervisors:
            free.put(supervisor)
            stack.callback(supervisor.close)
        threads = stack.enter_context(ThreadPoolExecutor(size))
        try:
            yield Pool(lambda batch: threads.submit(run, batch), lambda: size)
        except BaseException:
            for supervisor in supervisors:
                supervisor.abort()
            raise


@contextmanager
def cluster_pool(inputs: RunInputs, executor: Any) -> Iterator[Pool]:
    """From a Dask client, or a scheduler's address. Dask places the tasks, and reruns a lost worker's."""
    token = uuid.uuid4().hex

    def task(batch: bytes, packages: dict[str, bytes]) -> Any:
        from marginqp.studies.comparison import dispatch  # here, so that the scheduler needs no marginqp

        return dispatch.run_on_this_host(token, pickle.loads(batch), packages)

    @cache
    def sent(key: str) -> Any:
        """As a task and not scattered, so that it outlives the workers that hold it."""
        with warnings.catch_warnings(action="ignore"):  # Dask warns of large arguments
            return client.submit(bytes, inputs[key], key=f"marginqp-data-{key}")

    def submit(batch: Batch) -> Future[Any]:
        packages = {key: sent(key) for job in batch for key in job.input_keys}
        return tasks.submit(task, pickle.dumps(batch), packages)

    with ExitStack() as stack:
        client = _client(executor, stack)
        tasks = client.get_executor(pure=False)
        try:
            yield Pool(submit, lambda: _TASKS_PER_THREAD * sum(client.nthreads().values()))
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
_supervisors: dict[str, Supervisor] = {}
_one_at_a_time = threading.Lock()


def run_on_this_host(token: str, batch: Batch, packages: dict[str, bytes]) -> Any:
    from distributed import get_worker

    supervisor = _supervisors.get(token) or _supervisors.setdefault(token, Supervisor(get_worker().address))
    with _one_at_a_time:
        return supervisor.run(batch, packages)


def _release(token: str) -> None:
    if supervisor := _supervisors.pop(token, None):
        if _one_at_a_time.locked():
            supervisor.abort()
        else:
            supervisor.close()
