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

from marginqp.comparison import memory

#: Messages to the supervisor. The clock of the time limit stands still between PAUSE and RESUME.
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

    lock = threading.Lock()

    def send(kind: str, *content: Any) -> None:
        with lock:
            connection.send((kind, *content))

    @contextmanager
    def pause() -> Iterator[None]:
        send(PAUSE)
        try:
            yield
        finally:
            send(RESUME)

    bench = Bench(pause)
    _pause_for_numba(bench)
    while connection.poll(_IDLE_SECONDS):
        method, arguments, allowance = connection.recv()
        try:
            with memory.capped(allowance):
                result = _code_changed(began) if method == "stale" else getattr(bench, method)(*arguments)
            send(DONE, result, memory.peak())
        except BaseException as error:
            send(RAISED, "".join(traceback.format_exception_only(error)).strip(), memory.peak())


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
