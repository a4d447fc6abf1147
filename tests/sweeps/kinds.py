"""Hostile instances of regression and one class through `solve` and `audit`, judged in high precision.

python -m tests.sweeps.kinds [first seed] [last seed]
"""

from fractions import Fraction

import numpy as np
from flint import arb, ctx

import marginqp as mq
from marginqp import formulations
from tests.sweeps.composite import main
from tests.sweeps.cone import price, setting
from tests.sweeps.cone_families import Reference
from tests.sweeps.reference import BITS, minimum


def optimum(name, reference, targets, C, share):
    """The reference's rows are -y f(x) for the labels that the points were made with."""
    model, total = reference.model(ridge=1), float(sum(map(Fraction, reference.weights)))
    with ctx.workprec(BITS):
        for row, y, weight, t in zip(reference.losses, reference.y, reference.weights, targets, strict=True):
            below, above, t, cost = [y * v for v in row], [-y * v for v in row], arb(t), arb(C) * weight
            if name == "svr":
                model.hinges += [([*below, 0, 0, t - share], cost), ([*above, 0, 0, -t - share], cost)]
            elif name == "nu_svr":
                model.hinges += [([*below, -1, 0, t], cost), ([*above, -1, 0, -t], cost)]
            elif name == "quantile":
                model.hinges += [([*below, 0, 0, t], cost * share), ([*above, 0, 0, -t], cost * (1 - share))]
            else:
                model.hinges.append(([*below, 0, 0, 0], weight))
        model.cost[reference.d + 1] = arb(C) * share * total * (name == "nu_svr")
        model.cost[reference.d] = arb(share) * total * reference.intercept * (name == "one_class")
    return minimum(model)


def instance(seed):
    random = np.random.default_rng([seed, 2])
    (kind, labelled, kernel), C = setting(seed, random), price(random)
    name, share = random.choice(["svr", "nu_svr", "quantile", "one_class"]), random.integers(1, 16) / 16
    targets = (
        labelled.y + random.normal(size=labelled.n).round(random.integers(3))
    ) * 10.0 ** random.integers(-4, 5)
    targets += random.choice([0, 0, 1e3, 1e7])
    intercept = name == "one_class" or random.random() < 0.85
    value = optimum(name, Reference(labelled, kernel, int(intercept)), targets.tolist(), C, float(share))
    if name == "one_class":
        data, parameters = mq.Dataset(labelled.X, weights=labelled.weights), (share,)
    else:
        data, parameters = mq.Dataset(labelled.X, targets, labelled.weights, kind="regression"), (C, share)
    families = [formulations.lookup(name + side) for side in ("", "_dual")]
    return data, kind, [(f(*parameters, kernel=kernel, intercept=intercept), value) for f in families]


if __name__ == "__main__":
    main(instance)
