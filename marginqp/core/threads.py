"""One level of threading: our own threads, each on single-threaded BLAS.

Many small threaded BLAS calls slow down by an order of magnitude on a busy machine, and Numba's own
parallel loops cannot be entered from two threads at once.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_CORES = os.cpu_count() or 1
#: Multiply-adds below which waking a second thread costs more than it saves.
_WORTH_A_THREAD = 1_000_000


class _Shared:
    """Process-wide state, made anew in a forked child."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(_CORES, thread_name_prefix="marginqp")
        self.users = 0
        self.blas_threads: list[int] = []


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def own_threads() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many it had, so that a user's limit binds us too."""
    with _shared.lock:
        if not _shared.users:
            _shared.blas_threads = [library.num_threads for library in _blas_libraries()]
            _set_blas_threads([1] * len(_shared.blas_threads))
        _shared.users += 1
    try:
        yield min(_shared.blas_threads, default=_CORES)
    finally:
        with _shared.lock:
            _shared.users -= 1
            if not _shared.users:
                _set_blas_threads(_shared.blas_threads)


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)


def in_parts(work: Callable[[int, int], T], size: int, cost: float) -> list[T]:
    """Call `work(start, stop)` over range(size), on several threads if `cost` multiply-adds repay it."""
    if cost < 2 * _WORTH_A_THREAD or size < 2:
        return [work(0, size)]
    with own_threads() as available:
        parts = int(min(available, size, cost / _WORTH_A_THREAD))
        edges = [size * part // parts for part in range(parts + 1)]
        others = [_shared.pool.submit(work, edges[k], edges[k + 1]) for k in range(1, parts)]
        return [work(0, edges[1]), *(other.result() for other in others)]
