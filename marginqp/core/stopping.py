"""Leaving long work at a deadline or at Ctrl-C, whatever call it is in.

`in_thread` runs the work beside the caller, who only waits, and so can always leave. Work that was left ends
at its next `checkpoint`. `in_process` is for a library that keeps the GIL or catches Ctrl-C by itself.
"""

import ctypes
import math
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any, TypeVar

from marginqp.core.forks import forks_wait, holds_a_lock

T = TypeVar("T")

#: Elsewhere there is no fork, or the system's libraries do not survive one.
CAN_FORK = sys.platform == "linux"
_POLL_SECONDS = 0.02
_THREAD_NAME = "marginqp-stoppable"
_PR_SET_PDEATHSIG = 1


class Overdue(Exception):
    """The caller has left the work, as its time was up."""


class Abandoned(BaseException):
    """Ends work that nobody waits for. It is no `Exception`, so that no fallback catches it."""


@dataclass
class _ThreadState:
    abandoned: bool = False
    off_the_clock: bool = False


#: The calls of `in_thread` that the running code is inside.
_jobs: ContextVar[tuple[_ThreadState, ...]] = ContextVar("jobs", default=())
_in_place: ContextVar[bool] = ContextVar("in_place", default=False)


def checkpoint() -> None:
    for job in _jobs.get():
        if job.abandoned:
            raise Abandoned


@contextmanager
def off_the_clock() -> Iterator[None]:
    """The time in this block is added to every deadline of `in_thread`. Ctrl-C still counts."""
    jobs = [job for job in _jobs.get() if not job.off_the_clock]
    for job in jobs:
        job.off_the_clock = True
    try:
        yield
    finally:
        for job in jobs:
            job.off_the_clock = False


@contextmanager
def in_place() -> Iterator[None]:
    """Start no thread or process in this block: another process measures this one, and can kill it."""
    token = _in_place.set(True)
    try:
        yield
    finally:
        _in_place.reset(token)


def in_thread(work: Callable[[], T], deadline: Callable[[], float] | None = None) -> T:
    """`work()`, or `Overdue` once `time.perf_counter()` is past `deadline()`.

    The work may run on for a while after that, so it must write to nothing that the caller goes on to trust.
    """
    hears_ctrl_c = threading.current_thread() is threading.main_thread()
    if not (deadline or hears_ctrl_c) or _in_place.get() or holds_a_lock():  # the work may need that lock
        return work()
    job, outcome = _ThreadState(), Future[T]()

    def run() -> None:
        _jobs.set((*_jobs.get(), job))
        try:
            with forks_wait():
                result = work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    try:
        with forks_wait(False):
            threading.Thread(target=copy_context().run, args=(run,), name=_THREAD_NAME, daemon=True).start()
            _wait(outcome, job, deadline or (lambda: math.inf))
        return outcome.result()
    finally:
        job.abandoned = True


def _wait(outcome: Future[Any], job: _ThreadState, deadline: Callable[[], float]) -> None:
    excused, before = 0.0, time.perf_counter()
    while not wait([outcome], _POLL_SECONDS).done:
        checkpoint()
        now = time.perf_counter()
        excused, before = excused + (now - before) * job.off_the_clock, now
        if now - excused >= deadline() and not job.off_the_clock:
            raise Overdue


def still_running() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


def in_process(work: Callable[[], T]) -> T:
    """`work()` in a forked child, which is killed at Ctrl-C or once the caller is abandoned."""
    if not CAN_FORK or _in_place.get():
        return in_thread(work)
    receiver, sender = Pipe(duplex=False)
    with receiver, sender:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # see forks.py
            child = os.fork()
        if not child:
            try:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
                sender.send_bytes(_pickled_outcome(work))
            finally:
                os._exit(0)
        try:
            sender.close()
            with forks_wait(False):
                while not receiver.poll(_POLL_SECONDS):
                    checkpoint()
            result, error = pickle.loads(receiver.recv_bytes())
        except EOFError:
            raise ChildProcessError("its process died, most likely for lack of memory") from None
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # the program may ignore SIGCHLD
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    if error is not None:
        raise error
    return result


def _pickled_outcome(work: Callable[[], Any]) -> bytes:
    try:
        return pickle.dumps((work(), None))
    except Exception as error:
        return pickle.dumps((None, error))
