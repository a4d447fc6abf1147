"""One level of threading: our own threads, each on single-threaded BLAS.

Many small threaded BLAS calls slow down by an order of magnitude on a busy machine, and Numba's own
parallel loops cannot be entered from two threads at once.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import cache
from typing import Any, TypeVar

from marginqp.core.forks import forks_wait, hold_across_forks
from marginqp.core.stopping import checkpoint

T = TypeVar("T")

#: Multiply-adds below which waking a second thread costs more than it saves.
_WORTH_A_THREAD = 1_000_000
#: Multiply-adds between two chances to stop: a few tenths of a second at most.
_PIECE = 2.5e8


class _ProcessState:
    """Process-wide state."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="marginqp")
        #: The threads that are inside `own_threads`, with a thread counted once for each entry.
        self.users: list[int] = []
        self.allowed = 1
        #: The counts that the last user restores.
        self.blas_threads: dict[Any, int] = {}


_shared = _ProcessState()
hold_across_forks(_shared.lock)


@cache
def _blas_libraries() -> list[Any]:
    """Those that can use threads. SCS and others bundle one that cannot, and that always reports 1."""
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [blas for blas in found if getattr(blas, "threading_layer", "") not in ("disabled", "sequential")]


@cache
def _cores() -> int:
    """Within the process's affinity and its container's quota."""
    from loky import cpu_count

    return cpu_count()


def _allowed(blas_threads: Mapping[Any, int]) -> int:
    if blas_threads:
        return min(_cores(), *blas_threads.values())
    wanted = os.environ.get("OMP_NUM_THREADS", "")  # Apple's BLAS cannot be asked
    return min(_cores(), int(wanted)) if wanted.isdecimal() and int(wanted) else _cores()


def _counts_by_thread(blas: Any) -> bool:
    """Whether each thread has a limit of its own. The others have one for the whole process."""
    api = blas.internal_api
    return api == "mkl" or (api == "openblas" and blas.threading_layer == "openmp")


def _set_blas_threads(counts: Mapping[Any, int]) -> None:
    for blas, count in counts.items():
        # For OpenBLAS, the public method ignores every thread but the first that called it.
        getattr(blas, "_real_set_num_threads", blas.set_num_threads)(count)


@contextmanager
def own_threads() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had, so that a user's limit binds us too."""
    with _shared.lock:
        counts = {blas: blas.num_threads for blas in _blas_libraries()}
        if not _shared.users:
            _shared.allowed = _allowed(counts)
        lowered = {blas: count for blas, count in counts.items() if count > 1}
        mine = {blas: count for blas, count in lowered.items() if _counts_by_thread(blas)}
        _shared.blas_threads |= {blas: count for blas, count in lowered.items() if blas not in mine}
        _set_blas_threads(dict.fromkeys(lowered, 1))
        _shared.users.append(threading.get_ident())
    try:
        with forks_wait(False):
            yield _shared.allowed
    finally:
        with _shared.lock:
            _shared.users.remove(threading.get_ident())
            _set_blas_threads(mine)
            _restore_if_unused()


def _restore_if_unused() -> None:
    if not _shared.users:
        _set_blas_threads(_shared.blas_threads)
        _shared.blas_threads = {}


def in_parts(work: Callable[[int, int], T], size: int, cost: float) -> list[T]:
    """Call `work(start, stop)` over range(size), on several threads if `cost` multiply-adds repay it."""
    checkpoint()
    if cost < 2 * _WORTH_A_THREAD or size < 2:
        return [work(0, size)]

    def in_pool(context: Context, start: int, stop: int) -> T:
        _set_blas_threads({blas: 1 for blas in _blas_libraries() if _counts_by_thread(blas)})
        return context.run(work, start, stop)

    with own_threads() as available:
        parts = int(min(available, size, cost / _WORTH_A_THREAD))
        edges = [size * part // parts for part in range(parts + 1)]
        others = [_shared.pool.submit(in_pool, copy_context(), *edges[k : k + 2]) for k in range(1, parts)]
        return [work(0, edges[1]), *(other.result() for other in others)]


def in_turns(work: Callable[[T], object], jobs: Sequence[T]) -> None:
    """Call `work` on each job. A thread takes the next when it is free, and none does after an exception."""
    waiting = iter(jobs)

    def take_turns(*_: int) -> None:
        try:
            for job in waiting:
                checkpoint()
                work(job)
        finally:
            deque(waiting, maxlen=0)

    with own_threads():
        in_parts(take_turns, len(jobs), math.inf)


def in_pieces(work: Callable[[int, int], None], size: int, cost: float, grain: int = 1) -> None:
    """`in_parts`, but long work can be stopped between pieces, whose lengths are multiples of `grain`."""
    length = grain * math.ceil(size * _PIECE / max(cost, _PIECE) / grain)
    if size <= 8 * length:  # so few would be shared unevenly
        in_parts(work, size, cost)
    else:
        in_turns(lambda start: work(start, min(start + length, size)), range(0, size, length))


def _after_fork() -> None:
    """Only the thread that forked lives on in the child, which gets its BLAS back from the others."""
    _shared.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="marginqp")
    _shared.users = [user for user in _shared.users if user == threading.get_ident()]
    _cores.cache_clear()
    _restore_if_unused()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
