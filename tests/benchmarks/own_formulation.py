"""Pinball and L1, on dense 20,000 x 50, beside Clarabel and PIQP. Compilation counts.

python -m tests.benchmarks.own_formulation [--no-peers]
"""

import statistics
import sys
import time

import marginqp as mq
from marginqp.formulations import l1, pinball
from tests.benchmarks.workloads import dense


def timed(work, runs):
    """The median wall and CPU seconds, and the last objective."""
    times = []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), time.process_time()
        value = work()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return *map(statistics.median, zip(*times, strict=True)), value


def compare(family, X, y, peers):
    own = family()

    def certified():
        solution = mq.solve(own, mq.Dataset(X, y))
        assert solution.status == "optimal", solution.message
        return solution.objective

    def plain(solver):
        return lambda: own.problem(mq.Dataset(X, y)).solve(solver=solver)

    optimum = certified()
    rows = {
        "mq.solve, certified": timed(certified, 5),
        "mq.InteriorPoint": timed(plain(mq.InteriorPoint()), 5),
    }
    rows |= {peer: timed(plain(peer), 1) for peer in peers}
    for name, (wall, cpu, value) in rows.items():
        error = abs(value - optimum) / optimum
        print(f"{family.name:8} {name:20} {wall:7.3f} s  (CPU {cpu:7.3f} s)  off by {error:.0e}")
    if peers:
        ratio = min(rows[peer][0] for peer in peers) / rows["mq.solve, certified"][0]
        print(f"{family.name:8} {ratio:.1f}x the faster peer; the target is 15x")


if __name__ == "__main__":
    for family in (pinball, l1):
        compare(family, *dense(20_000, 50), () if "--no-peers" in sys.argv else ("CLARABEL", "PIQP"))
