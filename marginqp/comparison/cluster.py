"""Runs on a Dask cluster. Each Dask worker supervises one process, with the same limits as a local one."""

import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from marginqp.comparison.dispatch import WorkerLost
from marginqp.comparison.grid import Job
from marginqp.comparison.rows import Row
from marginqp.comparison.worker import Worker
from marginqp.core.errors import InputError

_CHECK_SECONDS = 0.5
_CONNECT_SECONDS = 10


@contextmanager
def cluster_pool(executor: Any) -> Iterator["ClusterPool"]:
    """From a Dask client, or the address of a scheduler."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('executor= needs Dask. In the checkout, run: pip install ".[cluster]"') from None
    if isinstance(executor, Client):
        if executor.status != "running":
            raise InputError(f"The Dask client is {executor.status}. Connect a new one.")
        yield ClusterPool(executor)
        return
    if not isinstance(executor, str) or not executor.strip():
        raise InputError(
            f"executor must be a Dask client or a scheduler's address, not {executor!r}. "
            "For several processes on this machine, use workers=."
        )
    try:
        client = Client(executor, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {executor} ({error}). Check the address.") from None
    with client:
        yield ClusterPool(client)


@dataclass(frozen=True)
class ClusterPool:
    client: Any

    def names(self) -> list[str]:
        return list(self.client.nthreads())

    def slot(self, name: str) -> "_Remote":
        return _Remote(self.client, name)


@dataclass
class _Remote:
    """One Dask worker, as the client sees it."""

    client: Any
    address: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    sent: set[str] = field(default_factory=set)

    def run(self, job: Job, pieces: Any) -> tuple[Row, dict[str, Any]]:
        from distributed import KilledWorker

        future = None
        try:
            if missing := {key: pieces[key] for key in job.pieces if key not in self.sent}:
                self._on_worker(_receive, self.address, missing)
                self.sent.update(missing)
            task = f"marginqp-{job.blank.row}-{uuid.uuid4().hex}"
            future = self.client.submit(_run, self.token, job, key=task, workers=[self.address])
            while True:
                try:
                    return future.result(timeout=_CHECK_SECONDS)
                except TimeoutError:
                    if self.address not in self.client.nthreads():
                        future.cancel()
                        raise WorkerLost(f"The last was {self.address}.") from None
        except ImportError as error:
            raise InputError(f"{self.address} cannot run marginqp ({error}). Install it there.") from None
        except (KilledWorker, CancelledError, OSError, WorkerLost) as error:
            self.sent.clear()  # a worker that comes back at this address has none of it
            loss = WorkerLost(str(error))
            loss.began = future is not None
            raise loss from None

    def abort(self) -> None:
        with suppress(Exception):  # the worker, or the whole cluster, may be gone
            self._on_worker(_abort)

    def close(self) -> None:
        with suppress(Exception):
            self._on_worker(_release)

    def _on_worker(self, function: Any, *arguments: Any) -> None:
        if self.address not in self.client.nthreads():
            raise WorkerLost(f"The last was {self.address}.")
        self.client.run(function, self.token, *arguments, workers=[self.address])


#: On a Dask worker: the supervisor, and the pickled data and code, of each comparison under way.
_guests: dict[str, tuple[Worker, dict[str, bytes]]] = {}


def _receive(token: str, address: str, pieces: dict[str, bytes]) -> None:
    _guests.setdefault(token, (Worker(address), {}))[1].update(pieces)


def _run(token: str, job: Job) -> tuple[Row, dict[str, Any]]:
    if token not in _guests:
        raise WorkerLost("It was restarted.")
    worker, pieces = _guests[token]
    return worker.run(job, pieces)


def _abort(token: str) -> None:
    _guests[token][0].abort()


def _release(token: str) -> None:
    _guests.pop(token)[0].close()
