import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from loky import cpu_count
from threadpoolctl import threadpool_limits

from marginqp.core import threads
from marginqp.core.threads import in_parts, own_threads
from tests.support.processes import python

two_cores = pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
ALLOWED = "from marginqp.core.threads import own_threads\nwith own_threads() as count: print(count)"


def blas_counts():
    return [blas.num_threads for blas in threads._blas_libraries()]


@two_cores
@pytest.mark.parametrize("limit", [1, 2])
def test_the_users_limit_holds_after_a_serial_blas_is_loaded(limit):
    assert (
        int(python("-c", "import scs\n" + ALLOWED, OPENBLAS_NUM_THREADS=limit, OMP_NUM_THREADS=limit))
        == limit
    )


@two_cores
@pytest.mark.parametrize("limit", [1, 2])
def test_threadpoolctl_limits_us(limit):
    with threadpool_limits(limit):
        assert len(in_parts(lambda start, stop: None, 10, 1e9)) == limit


def test_omp_num_threads_counts_where_blas_cannot_be_asked(monkeypatch):
    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    for wanted, count in ("3", 3), ("16", 8), ("", 8):
        monkeypatch.setenv("OMP_NUM_THREADS", wanted)
        assert len(in_parts(lambda start, stop: None, 10, 1e9)) == count


class BlasByThread(threading.local):
    """Like MKL, with a limit for each thread."""

    internal_api, num_threads = "mkl", 2

    def set_num_threads(self, count):
        self.num_threads = count


@two_cores
@pytest.mark.parametrize("by_thread", [False, True])
def test_blas_is_restored_when_the_first_thread_in_is_not_the_last_out(monkeypatch, by_thread):
    if by_thread:
        found = [BlasByThread()]
        monkeypatch.setattr(threads, "_blas_libraries", lambda: found)
    with threadpool_limits(2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        before, blocks = blas_counts(), {first: own_threads(), second: own_threads()}
        assert [pool.submit(block.__enter__).result() for pool, block in blocks.items()] == [2, 2]
        for pool, block in blocks.items():
            assert set(pool.submit(blas_counts).result()) <= {1}
            pool.submit(block.__exit__, None, None, None).result()
        assert [pool.submit(blas_counts).result() for pool in blocks] == [before, before]
        assert all(set(seen) <= {1} for seen in in_parts(lambda start, stop: blas_counts(), 10, 1e9))


FORKS = """
import os, signal, threading, time
import numpy as np, marginqp as mq
from marginqp.core.threads import _blas_libraries, own_threads
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.formulations import l1

X = np.random.default_rng(0).normal(size=(3000, 100))
small, large = (mq.Dataset(rows, rows[:, 0] > rows[:, 1] ** 2) for rows in (X[:50, :3], X))
counts = lambda: [blas.num_threads for blas in _blas_libraries()]
before, started, over = counts(), threading.Event(), threading.Event()

def fork_during(work, times):
    started.clear(), over.clear()
    (thread := threading.Thread(target=work)).start()
    started.wait()
    for _ in range(times):
        time.sleep(0.02)
        if not (child := os.fork()):
            signal.alarm(40)
            os._exit(0 if mq.solve(l1(), small).status == "optimal" and counts() == before else 1)
        print(os.waitpid(child, 0)[1], flush=True)
    over.set()
    thread.join()

def solves():
    started.set()
    while not over.is_set():
        mq.solve(l1(), small), mq.solve(l1(), large)

@mq.formulation
def stalls(m):
    started.set()
    over.wait()
    return l1.declare(m)

def holds_every_lock():
    with own_threads(), CVXPY_LOCK:
        stalls().on(small).conic

fork_during(solves, 8)
fork_during(holds_every_lock, 1)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_solve_can_solve():
    assert python("-c", FORKS).split() == [b"0"] * 9
