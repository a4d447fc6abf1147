"""The worker process's own loop: call a method of its `Bench`, and send the result back."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from marginqp.comparison.memory import Meter

#: A message to the supervisor is (one of these, the bytes added at the peak, its content).
PAUSE, RESUME, DONE, RAISED = "pause", "resume", "done", "raised"
_IDLE_SECONDS = 300


def serve(connection: Connection, lifeline: Connection, log: str) -> None:
    began = time.time()
    _end_with_supervisor(lifeline)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides what Ctrl-C does
    multiprocessing.current_process().daemon = False  # a contender may start processes
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(all_threads=False)

    from marginqp.comparison.measure import Bench

    limits = _Limits(connection)
    bench = Bench(limits.paused)
    _pause_for_numba(bench)
    while connection.poll(_IDLE_SECONDS):
        method, arguments, allowance = connection.recv()
        limits.meter.reset(allowance)
        try:
            with limits.applied():
                result = _code_changed(began) if method == "stale" else getattr(bench, method)(*arguments)
            connection.send((DONE, limits.meter.peak, result))
        except BaseException as error:
            connection.send((RAISED, limits.meter.peak, traceback.format_exception_only(error)[0].strip()))


class _Limits:
    """Tells the supervisor when the limits apply: during a call, but not in its pauses."""

    def __init__(self, connection: Connection) -> None:
        self.meter = Meter()
        self._connection, self._lock, self._pauses = connection, threading.Lock(), 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._count(-1)
        try:
            yield
        finally:
            self._count(1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, step: int) -> None:
        with self._lock:
            self._pauses += step
            if self._pauses == 0:
                self._connection.send((RESUME, self.meter.peak, self.meter.start()))
            elif self._pauses == 1 and step == 1:
                self.meter.stop()
                self._connection.send((PAUSE, self.meter.peak, None))


def _end_with_supervisor(lifeline: Connection) -> None:
    """Nothing is ever written to the lifeline, so it stirs only when the supervisor has gone."""
    if sys.platform == "linux":  # SIGIO ends even a solver that never lets go of the interpreter
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _pause_for_numba(bench: Any) -> None:
    """The first run after an install compiles for many seconds, which is no part of a solver's time."""
    from numba.core import event

    class Listener(event.Listener):
        def __init__(self) -> None:
            self.pauses: list[Any] = []

        def on_start(self, _: Any) -> None:
            bench.compilations += 1
            self.pauses.append(bench.pause())
            self.pauses[-1].__enter__()

        def on_end(self, _: Any) -> None:
            self.pauses.pop().__exit__(None, None, None)

    event.register("numba:compiler_lock", Listener())


def _code_changed(since: float) -> bool:
    """Whether a module that this process holds has been edited, as happens beside a notebook."""
    for module in list(sys.modules.values()):
        with suppress(OSError, TypeError, KeyError):
            if since < os.path.getmtime(vars(module)["__file__"]) <= time.time():
                return True
    return False
