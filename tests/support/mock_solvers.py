"""Contenders with one fault each, for testing the harness and the conformance suite."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

import marginqp as mq
from marginqp.formulations import soft_margin


def solved(X, y, C):
    return mq.solve(soft_margin(C=C), mq.Dataset(X, y), "active_set", tol=1e-11)


def right(X, y, C):
    solution = solved(X, y, C)
    return solution.w, solution.b


def hangs(X, y, C):
    ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock, as a solver in C may


def crashes(X, y, C):
    ctypes.string_at(0)


def exhausts_memory(X, y, C):
    held = []
    for _ in range(100):  # 800 MiB at most, even if the limit were broken
        held.append(np.ones(2**20))
        time.sleep(0.002)
    return right(X, y, C)


def raises(X, y, C):
    raise RuntimeError("no licence")


def says_zero(X, y, C):
    return np.zeros(X.shape[1]), 0.0


def says_infeasible(X, y, C):
    return {"status": "infeasible"}


def slightly_off(X, y, C):
    w, b = right(X, y, C)
    return w * (1 + 1e-4), b


def gated(folder, pause_at):
    """Logs each call by its C and process, and waits at C = `pause_at` until the file `open` exists."""

    def contender(X, y, C):
        with Path(folder, "calls").open("a") as calls:
            print(C, os.getpid(), os.getppid(), file=calls)
        while pause_at == C and not Path(folder, "open").exists():
            ctypes.PyDLL(None).usleep(10_000)
        return right(X, y, C)

    return mq.contender(contender, name="gated")


def calls(folder):
    """(C, process, its parent) for each call of `gated`."""
    log = Path(folder, "calls")
    lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    return [(float(C), int(process), int(parent)) for C, process, parent in lines]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
