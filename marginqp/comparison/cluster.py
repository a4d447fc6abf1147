"""Runs on a Dask cluster. Each Dask worker supervises one process, with the same limits as a local one."""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from marginqp.comparison.dispatch import WorkerLost
from marginqp.comparison.grid import Job
from marginqp.comparison.rows import Row
from marginqp.comparison.worker import Worker
from marginqp.core.errors import InputError

_CHECK_SECONDS = 1.0
_ABANDONED_SECONDS = 120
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
    """One Dask worker, as the client sees it.

    A task for each run would cost more than a small solve. So one task holds the worker's place, which
    keeps the cluster from idling out, and the runs go to the worker as direct calls.
    """

    client: Any
    address: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    sent: set[str] = field(default_factory=set)
    place: Any = None

    def run(self, job: Job, pieces: Any) -> tuple[Row, dict[str, Any]]:
        began = False
        try:
            if missing := {key: pieces[key] for key in job.pieces if key not in self.sent}:
                self._on_worker(_receive, self.address, missing)
                self.sent.update(missing)
            if self.place is None:
                self.place = self.client.submit(_hold, self.token, workers=[self.address], pure=False)
            began = True
            return self._on_worker(_run, job)
        except ImportError as error:
            raise InputError(f"{self.address} cannot run marginqp ({error}). Install it there.") from None
        except (OSError, WorkerLost):
            self.sent.clear()  # a worker that comes back at this address has none of it
            self.place = None
            raise WorkerLost(f"The last was {self.address}.", began) from None

    def abort(self) -> None:
        with suppress(Exception):  # the worker, or the whole cluster, may be gone
            self._on_worker(_abort)

    def close(self) -> None:
        place, self.place = self.place, None
        with suppress(Exception):
            self._on_worker(_release)
            place.result(timeout=_CHECK_SECONDS)

    def _on_worker(self, function: Any, *arguments: Any) -> Any:
        if function is not _run and self.address not in self.client.nthreads():
            raise WorkerLost  # a call would wait out its whole timeout
        return self.client.run(function, self.token, *arguments, workers=[self.address])[self.address]


@dataclass
class _Guest:
    """One comparison on a Dask worker: its supervisor, and its pickled data and code."""

    worker: Worker
    pieces: dict[str, bytes] = field(default_factory=dict)
    #: When to take the client for gone.
    expires: float = math.inf
    released: threading.Event = field(default_factory=threading.Event)


_guests: dict[str, _Guest] = {}


def _receive(token: str, address: str, pieces: dict[str, bytes]) -> None:
    _guests.setdefault(token, _Guest(Worker(address))).pieces.update(pieces)


async def _run(token: str, job: Job) -> tuple[Row, dict[str, Any]]:
    if (guest := _guests.get(token)) is None:
        raise WorkerLost
    guest.expires = math.inf
    try:
        return await asyncio.to_thread(guest.worker.run, job, guest.pieces)
    finally:
        guest.expires = time.monotonic() + _ABANDONED_SECONDS


def _hold(token: str) -> None:
    while (guest := _guests.get(token)) and time.monotonic() < guest.expires:
        guest.released.wait(_CHECK_SECONDS)
    _release(token)


def _abort(token: str) -> None:
    _guests[token].worker.abort()


def _release(token: str) -> None:
    if guest := _guests.pop(token, None):
        guest.released.set()
        guest.worker.close()
