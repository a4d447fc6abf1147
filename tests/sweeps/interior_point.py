"""Hostile small LPs, QPs and SOCPs for `mq.InteriorPoint`, whose plain statuses must all be right.

python -m tests.sweeps.interior_point [FIRST_SEED [SEEDS]]

An LP or QP is solved in rationals, by trying every active set. An SOCP is built around its answer.

The reference is exact, while `optimal` is promised for data within rounding. So a problem whose answer turns
on the last digit of its data can count as wrong: about one in 1,000 does, such as seed 1022 of
`rank_deficient`. So can an optimum that is tiny beside its terms, whose gap is measured against their scale.
"""

import math
import sys
import warnings
from collections import Counter
from fractions import Fraction
from itertools import combinations

import cvxpy as cp
import numpy as np
from flint import fmpq, fmpq_mat

import marginqp as mq

INFEASIBLE, UNBOUNDED = math.inf, -math.inf


def rationals(array):
    array = np.atleast_2d(array).astype(float)
    return fmpq_mat(*array.shape, [fmpq(*value.as_integer_ratio()) for value in array.ravel().tolist()])


def kkt_value(P, q, G, h, equalities):
    """The objective at a point that meets the KKT conditions exactly, or None if there is none."""
    n, rows = len(q), rationals(np.c_[G, -h])
    for size in range(min(n, len(h)) + 1):
        for active in map(list, combinations(range(len(h)), size)):
            table = np.block(
                [[P, G[active].T, -q[:, None]], [G[active], np.zeros((size, size)), h[active, None]]]
            )
            reduced, rank = rationals(table).rref()
            solution = [fmpq(0)] * (n + size + 1)
            for row in reduced.tolist()[:rank]:
                solution[next(j for j, entry in enumerate(row) if entry)] = row[-1]
            if solution[-1] or any(
                z < 0 and i >= equalities for i, z in zip(active, solution[n:-1], strict=True)
            ):
                continue
            excess = (rows * fmpq_mat(n + 1, 1, [*solution[:n], 1])).entries()
            if not any(excess[:equalities]) and all(entry <= 0 for entry in excess):
                x = fmpq_mat(n, 1, solution[:n])
                value = (x.transpose() * rationals(P) * x)[0, 0] / 2 + (rationals(q) * x)[0, 0]
                return int(value.p) / int(value.q)
    return None


def qp(P, q, G, h, equalities=0):
    """Minimise x'P x / 2 + q'x with G x <= h, the first rows as equations. The problem and its optimum."""
    q, G, h = (np.array(part, dtype=float) for part in (q, G, h))
    P = np.zeros((len(q), len(q))) if P is None else np.array(P, dtype=float)
    if (optimum := kkt_value(P, q, G, h, equalities)) is None:
        optimum = INFEASIBLE if kkt_value(0 * P, 0 * q, G, h, equalities) is None else UNBOUNDED
    x = cp.Variable(len(q))
    rows = [G[:equalities] @ x == h[:equalities]] if equalities else []
    rows += [G[equalities:] @ x <= h[equalities:]] if equalities < len(h) else []
    objective = cp.quad_form(x, P, assume_PSD=True) / 2 + q @ x if P.any() else q @ x
    return cp.Problem(cp.Minimize(objective), rows), optimum


def slight(random, least=-15):
    return random.choice([-1, 1]) * 10.0 ** random.uniform(least, -5)


def integers(random, *shape):
    return random.integers(-3, 4, shape).astype(float)


def ordinary_parts(random):
    n, m = random.integers(2, 5), random.integers(2, 7)
    root = integers(random, random.integers(1, n + 1), n) * random.integers(2)
    return root.T @ root, integers(random, n), integers(random, m, n), integers(random, m) + 1


def ordinary(random):
    return qp(*ordinary_parts(random), random.integers(2))


def ill_conditioned(random):
    n = random.integers(2, 5)
    while True:  # until rounding leaves P definite
        basis = np.linalg.qr(random.normal(size=(n, n)))[0]
        values = np.logspace(0, -random.uniform(6, 16), n)
        P = basis * values @ basis.T
        P = (P + P.T) / 2
        if all(rationals(P[:k, :k]).det() > 0 for k in range(1, n + 1)):
            break
    q = basis @ (random.normal(size=n) * values ** random.choice([0, 0.5, 1]))
    m = random.integers(1, 4)
    return qp(P, q, random.normal(size=(m, n)), random.normal(size=m))


def nearly_parallel(random):
    P, q, G, h = ordinary_parts(random)
    G[0] += G[0] == 0
    G[1] = random.choice([-1, 1]) * G[0] * (1 + slight(random, -15.5) * integers(random, len(q)))
    h[1] = random.choice([h[1], h[0], -h[0]])
    q = -G[0] if random.random() < 0.3 else q
    return qp(P, q, G, h, random.integers(3))


def barely_feasible(random):
    """A last row that the others contradict, or nearly."""
    P, q, G, h = ordinary_parts(random)
    weights = random.integers(0, 3, len(h)) + np.eye(len(h))[0]
    h = G @ integers(random, len(q)) + (weights == 0)
    return qp(P, q, np.vstack([G, -weights @ G]), np.append(h, -weights @ h + slight(random, -14)))


def barely_bounded(random):
    """A cost that is level along an edge of the constraints, or nearly."""
    P, q, G, h = ordinary_parts(random)
    weights = random.integers(1, 3, len(h)) * (np.arange(len(h)) < len(q) - 1)
    return qp(P * random.integers(2), -weights @ G + slight(random, -14) * integers(random, len(q)), G, h)


def far_optimum(random):
    """A slight slope that only a distant bound or a slight curvature stops."""
    P, q, G, h = ordinary_parts(random)
    n, far = len(q), 10.0 ** random.uniform(6, 16)
    q = -G[0] + slight(random, -14) * integers(random, n) if random.integers(2) else q
    if random.integers(2):
        return qp(np.eye(n) / far, q, G[:2], h[:2])
    return qp(P, q, np.vstack([G[:2], np.eye(n), -np.ones(n)]), np.append(h[:2], np.full(n + 1, far)))


def mixed_units(random):
    """Powers of 2 change no digit, so dependent rows stay dependent."""
    P, q, G, h = ordinary_parts(random)
    if random.integers(2):
        G[1], h[1] = -G[0], -h[0] + slight(random, -12)
    columns, rows, cost = (2.0 ** random.integers(-25, 26, size) for size in (len(q), len(h), None))
    P = cost * P * np.outer(columns, columns)
    return qp(P, cost * q * columns, G * np.outer(rows, columns), h * rows, random.integers(2))


def mixed_sizes(random):
    """Costs and bounds of many sizes, which no change of units makes alike."""
    P, q, G, h = ordinary_parts(random)
    q, h = (part * 10.0 ** random.integers(-8, 9, len(part)) for part in (q, h))
    return qp(P, q, G * (random.random(G.shape) < 0.6), h, random.integers(2))


def rank_deficient(random):
    """Equations that repeat each other, or nearly."""
    P, q, G, h = ordinary_parts(random)
    A, x = integers(random, 2, len(q)), integers(random, len(q))
    A = np.vstack([A, A[0] + A[1]])
    b = A @ x + np.array([0, 0, slight(random, -14) * random.integers(2)])
    return qp(P, q, np.vstack([A, G[:4]]), np.append(b, (G @ x + abs(h))[:4]), 3)


def sheared(random, n, most):
    """Variables in a skew basis of whole numbers, which changes no optimum."""
    basis = np.eye(n)
    basis[0, 1] = 2.0 ** random.integers(0, most)
    return (basis * 2.0 ** random.integers(-most, most, n)) @ cp.Variable(n)


def planted_cones(random):
    """Whole numbers throughout, with each cone's slack and multiplier on opposite edges."""
    n = random.integers(2, 6)
    x, best, cost, rows = sheared(random, n, 14), integers(random, n), np.zeros(n), []
    for _ in range(random.integers(1, 5)):
        edge = np.array([(5, 3, 4), (3, 1, 2, 2), (2, 1, 1, 1, 1), (1, -1)][random.integers(4)])
        A, (tight, priced) = integers(random, len(edge), n), random.random(2) < 0.8
        slack = A @ (x - best) + edge + (not tight) * np.eye(len(edge))[0]
        cost += tight * priced * A.T @ np.append(edge[0], -edge[1:])
        rows.append(cp.SOC(slack[0], slack[1:]))
    return cp.Problem(cp.Minimize(cost @ x), rows), cost @ best


def touching_discs(random):
    """The top of the lens in which two discs overlap, if they do."""
    x, apart = sheared(random, 2, 6), 2 + slight(random, -14)
    problem = cp.Problem(cp.Minimize(x[1]), [cp.norm(x) <= 1, cp.norm(x - np.array([apart, 0])) <= 1])
    return problem, INFEASIBLE if apart > 2 else -math.sqrt(1 - Fraction(apart) ** 2 / 4)


def hyperbola(random):
    """A cost that is nearly level along an asymptote."""
    x, slope = sheared(random, 2, 1), 1 + slight(random, -14)
    problem = cp.Problem(cp.Minimize(slope * x[0] - x[1]), [cp.norm(cp.hstack([x[1], 1])) <= x[0]])
    return problem, UNBOUNDED if slope < 1 else math.sqrt(Fraction(slope) ** 2 - 1)


def roots_and_reciprocals(random):
    """Cones whose two sides differ by many orders."""
    x, weights, total = cp.Variable(3), random.uniform(1, 3, 3), 10.0 ** random.uniform(-8, 8)
    if random.integers(2):
        objective, optimum = weights @ cp.inv_pos(x), np.sqrt(weights).sum() ** 2 / total
    else:
        objective, optimum = -weights @ cp.sqrt(x), -math.sqrt(total * weights @ weights)
    return cp.Problem(cp.Minimize(objective), [cp.sum(x) <= total]), optimum


FAMILIES = [
    ordinary,
    ill_conditioned,
    nearly_parallel,
    barely_feasible,
    barely_bounded,
    far_optimum,
    mixed_units,
    mixed_sizes,
    rank_deficient,
    planted_cones,
    touching_discs,
    hyperbola,
    roots_and_reciprocals,
]


def outcome(problem, optimum):
    """One of "right", "wrong", "unsure" (a status that is not plain) and "no answer"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            value = problem.solve(solver=mq.InteriorPoint())
        except cp.SolverError:
            return "no answer"
    if problem.status not in ("optimal", "infeasible", "unbounded"):
        return "unsure"
    # An optimum of 0 has no relative error, and nor has one that the solver cannot tell from 0.
    close = math.isfinite(optimum) and abs(value - optimum) <= (
        1e-6 * abs(optimum) + 1e-20 if optimum else 1e-9
    )
    return "right" if value == optimum or close else "wrong"


def outcomes(family, seeds):
    return {seed: outcome(*family(np.random.default_rng(seed))) for seed in seeds}


if __name__ == "__main__":
    first, count = map(int, [*sys.argv[1:], *["0", "100"][len(sys.argv) - 1 :]])
    total = Counter()
    for family in FAMILIES:
        found = outcomes(family, range(first, first + count))
        total.update(found.values())
        wrong = [seed for seed in found if found[seed] == "wrong"]
        print(f"{family.__name__:22}", dict(sorted(Counter(found.values()).items())), *wrong[:10], flush=True)
    print(dict(total))
    sys.exit(total["wrong"] > 0)
