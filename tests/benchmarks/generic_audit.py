"""Where the time goes in a certified solve of a formulation that states no dual."""

import time

import numpy as np

import marginqp as mq
from tests.restated import l1_form, pinball_form


def main():
    random = np.random.default_rng(0)
    for n, d in ((20, 3), (270, 13), (20_000, 50)):
        X = random.normal(size=(n, d))
        data = mq.Dataset(X, X @ random.normal(size=d) / np.sqrt(d) + 0.5 * random.normal(size=n) > 0)
        for family in (pinball_form, l1_form):
            runs = []
            for _ in range(5):
                began = time.perf_counter()
                solution = mq.solve(family(), data)
                runs.append((time.perf_counter() - began, solution))
            seconds, solution = min(runs, key=lambda run: run[0])
            parts = ", ".join(f"{name} {1e3 * spent:.1f}" for name, spent in solution.timings.items())
            print(
                f"{n} x {d} {family}: {solution.status} in {1e3 * seconds:.1f} ms ({parts})", *solution.route
            )


if __name__ == "__main__":
    main()
