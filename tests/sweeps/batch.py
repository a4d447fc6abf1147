"""Hostile instances through `solve_batch`, with right and spoiled answers, judged in high precision.

python -m tests.sweeps.batch [first seed] [last seed]
"""

import sys
from collections import Counter
from unittest import mock

import numpy as np

from marginqp import formulations
from marginqp.backends.base import Request
from marginqp.core.arrays import dense
from marginqp.data.sample import origin_for
from marginqp.solvers.batch import solve_each
from marginqp.solving.batch import Problems, can_batch, solve_batch
from tests.sweeps.composite import cases
from tests.sweeps.cone import price, setting
from tests.sweeps.cone_families import Reference


def spoiled(size, random, solve=solve_each):
    """The solver, with its answers moved by about this share. Half of the time they stay feasible."""

    def spoil(batch, *settings):
        solve(batch, *settings)
        noise = size * random.normal(size=len(batch.beta)) * (random.random() < 0.5)
        batch.beta[:] *= 1 - size + noise
        batch.w[:] *= 1 + size * random.normal(size=batch.w.shape)
        batch.b[:] += size * random.normal()

    return mock.patch("marginqp.solving.batch.solve_each", spoil)


def survey(seeds):
    """By kind of answer: the verdicts, and those that were certified. Then the faults."""
    counts, certified, faults = Counter(), Counter(), []
    for seed in seeds:
        random = np.random.default_rng([seed, 3])
        (_, data, kernel), C = setting(seed, random), price(random)
        name = random.choice(["hinge", "pinball", "squared_hinge"])
        try:
            found = cases(name, Reference(data, kernel, 1), C, False, random)
        except ArithmeticError:  # the reference gave up, so there is nothing to judge by
            continue
        found += [(formulations.dual(C), found[0][1])] * (name == "hinge")
        live = np.flatnonzero(data.weights)
        # The same problem twice: as it is, and shuffled with its classes swapped.
        rows, edges = np.append(live, random.permutation(live)), np.arange(3) * len(live)
        y = data.y[rows] * np.repeat([1, -1], len(live))
        for formulation, (least, most) in found:
            formulation = formulation.replace(kernel=kernel)
            if not can_batch(formulation, data.X, Request()):
                continue
            X = dense(data.X) - origin_for(dense(data.X), formulation.kernel, intercept=True)
            problems = Problems(X, rows, edges, y, data.weights[rows], {}, None)
            for size in (0.0, 10.0 ** random.integers(-16, -1)):
                with spoiled(size, random):
                    (answers,) = solve_batch([formulation], problems, 1e-8)
                for passed, bounds in zip(answers.certified, answers.certificates, strict=True):
                    route = "spoiled" if size else "solved", type(formulation.kernel).__name__
                    counts[route] += 1
                    certified[route] += bool(passed)
                    if bounds.lower > most or bounds.upper < least or (passed and not bounds.passed):
                        faults.append((seed, str(formulation), size))
    return counts, certified, faults


if __name__ == "__main__":
    counts, certified, faults = survey(range(*map(int, sys.argv[1:] or ["2000"])))
    for route, count in sorted(counts.items()):
        print(*route, certified[route], count, sep="\t")
    print(f"{len(faults)} false of {counts.total()}", *faults, sep="\n")
