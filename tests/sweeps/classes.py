"""Hostile instances of many classes through `solve` and `audit`, judged in high precision.

python -m tests.sweeps.classes [first seed] [last seed]
"""

import numpy as np
from flint import arb, ctx

import marginqp as mq
from marginqp import formulations
from tests.support import class_spellings as spellings
from tests.sweeps.composite import main
from tests.sweeps.cone import price, setting
from tests.sweeps.cone_families import features
from tests.sweeps.reference import BITS, Model, minimum

#: For each problem, its declarations.
FAMILIES = {
    "crammer_singer": [formulations.crammer_singer, formulations.crammer_singer_dual],
    "weston_watkins": [formulations.weston_watkins, formulations.weston_watkins_dual],
    "respelled": [spellings.own_score_outside, spellings.simplex_dual],
    "ordinal": [spellings.ordinal],
    "penalised_b": [spellings.penalised_b],
    "squared_hinges": [spellings.squared_hinges],
}


def optimum(name, data, kernel, intercept, C):
    """Over each class's (w, b) in turn, and then a slack for each row."""
    k, n = len(data.classes), data.n
    with ctx.workprec(BITS):
        points = [[*x, int(intercept)] for x in features(data.X, kernel)]
        width, slacks = len(points[0]), n * (name not in ("weston_watkins", "squared_hinges"))
        ridge = ([1] * (width - 1) + [int(name == "penalised_b")]) * k + [0] * slacks
        prices = [arb(C * weight) for weight in data.weights.tolist()]
        model = Model([0] * (k * width) + [2 * k] * slacks, [0] * (k * width) + prices[:slacks], ridge)
        for i, (x, own) in enumerate(zip(points, data.codes.tolist(), strict=True)):
            for c in range(k):
                level = abs(c - own) if name == "ordinal" else int(c != own)
                shortfall = [v * ((j == c) - (j == own)) for j in range(k) for v in x]
                if slacks:
                    model.rows.append([*(-v for v in shortfall), *(int(j == i) for j in range(n)), -level])
                elif c != own:
                    terms = model.hinges if name == "weston_watkins" else model.squares
                    terms.append(([*shortfall, level], prices[i]))
    return minimum(model)


def instance(seed):
    random = np.random.default_rng([seed, 3])
    (kind, two, kernel), C = setting(seed, random), price(random)
    labels = np.where(random.random(two.n) < 0.35, random.integers(2, 4, two.n), two.codes)
    labels[:2] = 0, 1
    data = mq.Dataset(two.X, labels, two.weights, kind="multiclass")
    name, intercept = random.choice([*FAMILIES, "crammer_singer"]), random.random() < 0.7
    value = optimum(name, data, kernel, intercept, C)
    return data, kind, [(f(C, kernel=kernel, intercept=intercept), value) for f in FAMILIES[name]]


if __name__ == "__main__":
    main(instance)
