"""Hostile instances with further points through `solve` and `audit`, judged in high precision.

python -m tests.sweeps.further [first seed] [last seed]
"""

from itertools import pairwise

import cvxpy as cp
import numpy as np
from flint import arb, ctx

import marginqp as mq
from tests.sweeps.composite import main
from tests.sweeps.cone import price, setting
from tests.sweeps.cone_families import Reference
from tests.sweeps.reference import BITS, minimum


@mq.formulation
def primal(m, U, name, C, C_u):
    f, norm = m.scores_at(U), cp.norm(m.w) if name == "cone" else cp.sum_squares(m.w) / 2
    further = cp.sum_squares(f[1:] - f[:-1]) if name == "graph" else cp.sum(cp.pos(cp.abs(f) - 0.125))
    return cp.Problem(cp.Minimize(norm + C * m.weights @ cp.pos(1 - m.margins) + C_u * further))


@mq.formulation
def dual(m, U, C, C_u):
    a, c = m.alpha, cp.Variable(len(U))
    gain = cp.sum(a) - cp.norm1(c) / 8 - cp.sum_squares(m.combination(a) + m.combination_at(U, c)) / 2
    balanced = [m.y @ a + cp.sum(c) == 0] * m.intercept
    return cp.Problem(cp.Maximize(gain), [a >= 0, a <= C * m.weights, cp.abs(c) <= C_u, *balanced])


def optimum(name, data, U, kernel, intercept, C, C_u):
    whole = mq.Dataset(np.vstack([data.X, U]), np.append(data.y, -np.ones(len(U))))
    reference = Reference(whole, kernel, int(intercept))
    model = reference.model(s=1) if name == "cone" else reference.model(ridge=1)
    model.cones = [(reference.form(s=1), reference.w)] * (name == "cone")
    losses, scores = reference.losses[: data.n], reference.losses[data.n :]
    with ctx.workprec(BITS):
        pairs = zip(losses, data.weights.tolist(), strict=True)
        model.hinges += [([*loss, 0, 0, 1], arb(C * weight)) for loss, weight in pairs]
        for sign in (1, -1):
            if name == "graph":
                steps = ([sign * (a - b) for a, b in zip(*ends, strict=True)] for ends in pairwise(scores))
                model.squares += [([*step, 0, 0, 0], C_u) for step in steps]
            else:
                model.hinges += [([*(sign * v for v in f), 0, 0, -0.125], C_u) for f in scores]
    return minimum(model)


def instance(seed):
    """The further points are copies of rows, near or far from them, or between them."""
    random = np.random.default_rng([seed, 3])
    kind, data, kernel = setting(4 * seed + (0, 2, 3, 3)[seed % 4], random)
    ends = data.X[random.integers(data.n, size=(2, random.integers(2, 5)))]
    U = ends[0] + random.choice([0, 1e-9, 0.5, 0.5, 30], (len(ends[0]), 1)) * (ends[1] - ends[0])
    name, C, C_u = str(random.choice(["universum", "graph", "cone"])), price(random), price(random)
    shared = {"C": C, "C_u": C_u, "kernel": kernel, "intercept": random.random() < 0.85}
    value = optimum(name, data, U, **shared)
    declared = [primal(U, name, **shared), *[dual(U, **shared)] * (name == "universum")]
    return data, kind, [(formulation, value) for formulation in declared]


if __name__ == "__main__":
    main(instance)
