"""What the comparison harness adds to a run, and how long `marginqp compare` takes with no arguments."""

import subprocess
import sys
import time
from statistics import median

import marginqp as mq
from marginqp.formulations import soft_margin
from tests.support.generators import blobs

RUNS = 300


def overhead(executor=None):
    """Wall time for each run, less the same solve and audit made by `mq.solve` in this process."""
    formulation, data = soft_margin(C=1), blobs()

    def harnessed():
        grid = {"accuracies": 1e-6, "modes": "driven", "repeats": RUNS}
        mq.compare(formulation, data, "interior_point", executor=executor, **grid)

    def direct():
        for _ in range(RUNS):
            mq.solve(formulation, data, "interior_point", tol=1e-6)

    first = seconds(harnessed) - seconds(direct)
    return first, median(seconds(harnessed) - seconds(direct) for _ in range(3)) / RUNS


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main():
    from distributed import Client, LocalCluster

    line = "{}: {:.1f} ms added to each run, and {:.1f} s to start the worker"
    first, each = overhead()
    print(line.format("local", 1e3 * each, first - RUNS * each))
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        first, each = overhead(client)
    print(line.format("Dask on loopback", 1e3 * each, first - RUNS * each))
    command = [sys.executable, "-m", "marginqp", "compare"]
    print(
        f"marginqp compare: {seconds(lambda: subprocess.run(command, check=True, capture_output=True)):.1f} s"
    )


if __name__ == "__main__":
    main()
