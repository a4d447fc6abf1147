"""The worker process's loop: call a method of its `Measurer` within the limits, and send the result back."""

import faulthandler
import math
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

#: A message to the supervisor is (one of these, the bytes added at the peak, its content).
PAUSE, RESUME, DONE, RAISED = "pause", "resume", "done", "raised"
#: A process with nothing to do waits this long for another comparison, and then ends.
_IDLE_SECONDS = 300
#: Threads and BLAS reserve address space that they never touch.
_RESERVED = 256 * 2**20
#: Stands for no cap, since the system takes only a 64-bit integer.
_LARGEST_CAP = 2**62


def serve(connection: Connection, lifeline: Connection, log: str) -> None:
    """Answer calls on `connection`, with all output sent to `log`. `lifeline` closes with the supervisor."""
    began = time.time()
    _end_with_supervisor(lifeline)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides what Ctrl-C does
    multiprocessing.current_process().daemon = False  # a contender may start processes
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(all_threads=False)

    # Only now, so that a failed import reaches the log.
    from marginqp.studies.comparison.measure import Measurer

    limits = _LimitSignals(connection)
    measurer = Measurer(limits.paused)
    _pause_for_numba(measurer, limits)
    while connection.poll(_IDLE_SECONDS):
        method, arguments, limits.allowance = connection.recv()
        limits.peak = limits.held = 0
        try:
            with limits.paused(-1):
                result = (
                    _code_changed(began)
                    if method == "code_changed"
                    else getattr(measurer, method)(*arguments)
                )
            connection.send((DONE, limits.peak, result))
        except BaseException as error:
            connection.send((RAISED, limits.peak, traceback.format_exception_only(error)[0].strip()))


class _LimitSignals:
    """Tells the supervisor when the limits apply: during a call, but not in its pauses.

    The supervisor samples the resident size. Linux also keeps the exact peak, and refuses an allocation that
    would pass the cap between two samples.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._pauses = connection, threading.Lock(), 1
        self._process, self._linux = psutil.Process(), sys.platform == "linux"
        self._inherited = self._process.rlimit(psutil.RLIMIT_AS) if self._linux else (0, 0)
        #: Bytes that the call may add, that it has added at its peak, and that it still holds.
        self.allowance, self.peak, self.held = math.inf, 0, 0

    @contextmanager
    def paused(self, step: int = 1) -> Iterator[None]:
        """Pauses nest. A step of -1 lifts the one that holds between calls."""
        self.count(step)
        try:
            yield
        finally:
            self.count(-step)

    def count(self, step: int) -> None:
        with self._lock:
            self._pauses += step
            if self._pauses == 0:
                self._resume()
            elif self._pauses == 1 and step == 1:
                self._pause()

    def _resume(self) -> None:
        sizes = self._process.memory_info()
        self._floor = sizes.rss - self.held  # the resident size at which nothing has been added
        if self._linux:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # a new record of the peak
            soft, hard = self._inherited
            cap = int(min(sizes.vms + self.allowance - self.held + _RESERVED, _LARGEST_CAP))
            self._process.rlimit(psutil.RLIMIT_AS, (cap if soft < 0 else min(cap, soft), hard))
        self._connection.send((RESUME, self.peak, self._floor))

    def _pause(self) -> None:
        record = None
        if self._linux:
            self._process.rlimit(psutil.RLIMIT_AS, self._inherited)
            record = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        self.held = self._process.memory_info().rss - self._floor
        self.peak = max(self.peak, self.held, int(record[1]) * 1024 - self._floor if record else 0)
        self._connection.send((PAUSE, self.peak, None))


def _end_with_supervisor(lifeline: Connection) -> None:
    """Nothing is ever written to the lifeline, so it is readable only when the supervisor has gone."""
    if sys.platform == "linux":  # SIGIO ends even a solver that never lets go of the interpreter
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _pause_for_numba(measurer: Any, limits: _LimitSignals) -> None:
    """The first run after an install compiles for many seconds, which is no part of a solver's time."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            measurer.compilations += 1
            limits.count(1)

        def on_end(self, _: Any) -> None:
            limits.count(-1)

    event.register("numba:compiler_lock", Listener())


def _code_changed(since: float) -> bool:
    """Whether a module that this process holds has been edited, as happens beside a notebook."""
    for module in list(sys.modules.values()):
        with suppress(OSError, TypeError, KeyError):
            if since < os.path.getmtime(vars(module)["__file__"]) <= time.time():
                return True
    return False
