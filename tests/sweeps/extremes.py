"""Seeded instances built to draw a wrong verdict, and an exact judge.

python -m tests.sweeps.extremes [instances] [backend ...]
"""

import math
import sys
from collections import Counter
from fractions import Fraction

import numpy as np

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, maximin, soft_margin

SHAPES = ("overlapping", "separable", "ties", "duplicates", "near-touching", "wide")


def instance(seed):
    """(formulation, data): offsets to 1e9, scales 1e-8 to 1e8, C 1e-8 to 1e10, weights 1e-6 to 1e6."""
    random = np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    n, d = int(random.integers(4, 31)), int(random.integers(1, 6))
    n, d = (int(random.integers(3, 9)), int(random.integers(8, 16))) if shape == "wide" else (n, d)
    y = np.where(random.random(n) < random.uniform(0.2, 0.8), 1.0, -1.0)
    y[:2] = 1, -1
    X = random.standard_normal((n, d))
    if shape == "ties":
        X = random.integers(-2, 3, (n, d)) + np.outer(y, np.eye(d)[0]) * random.integers(0, 3)
    elif shape == "duplicates":
        X = (X + y[:, None])[random.integers(0, max(2, n // 2), n)]
    elif shape == "near-touching":
        X[:, 0] = y * np.abs(X[:, 0])
        X[:2, 0], X[1, 1:] = y[:2] * random.choice([-1, 1]) * 10 ** random.uniform(-7, -2), X[0, 1:]
        X = X @ np.linalg.qr(random.standard_normal((d, d)))[0]
    else:
        X[:, 0] = y * (np.abs(X[:, 0]) + 0.2) if shape == "separable" else X[:, 0] + 0.5 * y

    scale = 10 ** random.uniform(-8, 8) if random.random() < 0.6 else 1.0
    X = X * scale * (10 ** random.uniform(-3, 3, d) if random.random() < 0.2 else 1.0)
    if random.random() < 0.35:
        X = X + random.choice([-1, 1], d) * 10 ** random.uniform(0, 9)
    kind = random.random()
    X = (
        X.astype(np.float32)
        if kind < 0.15
        else np.rint(X).astype(np.int64)
        if kind < 0.25 and scale >= 1
        else X
    )
    weights = 10 ** random.uniform(-6, 6, n) if random.random() < 0.2 else None
    C = 10 ** random.uniform(-8, 10)
    choices = [
        soft_margin(C=C),
        hinge(C=C),
        dual(C=C),
        soft_margin(C=C),
        hard_margin(),
        maximin(),
        dual(C=math.inf),
    ]
    formulation = choices[random.integers(len(choices))]
    return formulation.replace(intercept=bool(random.random() < 0.9)), mq.Dataset(X, y, weights)


def fault(solution, proof):
    """What is wrong with a verdict or its bounds, by the exact proof, or None."""
    separable = proof.separable is not False or not solution.composite.hard
    if solution.status == "not_separable":
        return "wrong not_separable" if separable else None
    if solution.status == "optimal" and not separable:
        return "optimal, but not separable"
    if solution.objective is None or not separable:
        return None
    lower, upper = solution.certificate.lower, solution.certificate.upper
    rounding = Fraction(1, 10**14)
    if lower > proof.upper * (1 + rounding) or upper < proof.lower * (1 - rounding):
        return "the bounds miss the optimum"
    if solution.status == "optimal" and not proof.lower * (1 - 1e-8) <= solution.objective <= proof.upper * (
        1 + 1e-8
    ):
        return "wrong optimal"
    return None


def survey(seeds, backends):
    """For each backend a count of statuses, and a list of (seed, backend, fault)."""
    counts, faults = {backend: Counter() for backend in backends}, []
    for seed in seeds:
        formulation, data = instance(seed)
        solutions = [mq.solve(formulation, data, backend) for backend in backends]
        proof = mq.prove(solutions[0], decimal=False)
        assert proof.exact or proof.separable is False, f"the judge did not decide seed {seed}"
        for backend, solution in zip(backends, solutions, strict=True):
            counts[backend]["n/a" if solution.claimed_status == "unsupported" else solution.status.value] += 1
            if problem := fault(solution, proof):
                faults.append((seed, backend, problem))
    return counts, faults


if __name__ == "__main__":
    counts, faults = survey(range(int(sys.argv[1]) if sys.argv[1:] else 10_000), sys.argv[2:] or ["auto"])
    for backend, count in counts.items():
        print(backend, dict(count))
    print("wrong verdicts:", faults)
