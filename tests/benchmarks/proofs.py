"""Times of proofs and of the claims: python -m tests.benchmarks.proofs (needs MARGINQP_DATA)."""

import math
import statistics
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np

import marginqp as mq
from marginqp.formulations import dual, hard_margin, logistic, soft_margin
from tests.benchmarks.workloads import load
from tests.support.cases import case_data

#: data, formulation, and the targets: seconds for the solve and the proof together, and relative width.
PROOFS = [
    ("cancer-raw-hard", hard_margin(), 5, 1e-12),
    ("heart_scale", soft_margin(), 2, 1e-8),
    ("heart_scale", dual(kernel=mq.RBF(1 / 13)), 2, 1e-8),
    ("a9a", soft_margin(), 30, 1e-8),
    ("a9a", logistic(), math.inf, 1e-8),
]


def timed(work, *arguments, runs=3):
    seconds = []
    for _ in range(runs):
        began = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds)


def small_problems():
    """Seconds to prove each of 300 problems of 40 rows from a solution with no point."""
    random = np.random.default_rng(0)
    for _ in range(300):
        X = random.normal(size=(40, 3)) * 10.0 ** random.integers(-8, 9) + random.choice([0, 1e9])
        C = random.choice([math.inf, *10.0 ** np.arange(-8, 11)])
        solution = mq.solve(dual(C=C), mq.Dataset(X, np.resize([-1, 1], 40)))
        proof, seconds = timed(mq.prove, replace(solution, alpha=None, w=None, status=mq.Status.FAILED))
        assert proof.exact
        yield seconds


def main():
    print("| data | formulation | solve, s | prove, s | recheck, s | exact | relative width | target met |")
    print("|---" * 8 + "|")
    for name, formulation, most_seconds, widest in PROOFS:
        data = case_data(name) if name.startswith("cancer") else mq.Dataset(*load(name))
        solution, solving = timed(mq.solve, formulation, data)
        proof, proving = timed(mq.prove, solution)
        result, rechecking = timed(mq.recheck, proof.to_dict(), data, runs=1)
        met = result.passed and solving + proving < most_seconds and proof.gap <= widest
        times = f"{solving:.3f} | {proving:.3f} | {rechecking:.3f}"
        print(f"| {name} | {formulation} | {times} | {proof.exact} | {proof.gap:.1e} | {met} |")
    seconds = list(small_problems())
    print(f"\n40 rows, no point: median {1e3 * np.median(seconds):.1f} ms, most {1e3 * max(seconds):.1f} ms")
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "marginqp", "claims"], check=True, capture_output=True)
    print(f"marginqp claims, start-up included: {time.perf_counter() - began:.1f} s (target 30)")


if __name__ == "__main__":
    main()
