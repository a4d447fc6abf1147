"""Hostile instances of composite forms through `solve` and `audit`, judged in high precision.

python -m tests.sweeps.composite [first seed] [last seed]
"""

import math
import sys

import cvxpy as cp
import numpy as np
from flint import arb, ctx

import marginqp as mq
from marginqp import formulations
from tests.support.restated import dual_form, hard_form, hinge_form, textbook_hinge
from tests.sweeps.cone import price, setting, show, tally
from tests.sweeps.cone_families import INFEASIBLE, UNBOUNDED, Reference, near
from tests.sweeps.reference import BITS, minimum


def minimise(m, cost, constraints=()):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cost), list(constraints))


@mq.formulation
def own_nu(m, nu):
    rho = cp.Variable(name="rho")
    return minimise(m, m.weights @ cp.pos(rho - m.margins) - nu * rho)


@mq.formulation
def own_nu_dual(m, nu):
    a = m.alpha
    return cp.Problem(
        cp.Maximize(-m.gram_form(a) / 2), [a >= 0, a <= m.weights, cp.sum(a) == nu, *m.balanced(a)]
    )


@mq.formulation
def two_kinks(m, C):
    return minimise(m, C * m.weights @ cp.maximum(0, 1 - m.margins, 1 - 3 * m.margins))


@mq.formulation
def penalised_b(m, C):
    return minimise(m, cp.square(m.b) / 2 + C * m.weights @ cp.pos(1 - m.margins))


@mq.formulation
def fair(m, C, cap):
    """The margins of the first two rows may differ by so much only."""
    return minimise(m, C * m.weights @ cp.pos(1 - m.margins), [cp.abs(m.margins[0] - m.margins[1]) <= cap])


@mq.formulation
def boxed(m, C, cap):
    return minimise(m, C * m.weights @ cp.pos(1 - m.margins), [cp.abs(m.w) <= cap])


def cases(name, reference, C, linear, random):
    """The primal and any dual of one family, each with its optimum or the reason that it has none."""
    model = reference.model(ridge=1)

    def hinges(slope, constant, price=1):
        with ctx.workprec(BITS):
            for loss, weight in zip(reference.losses, reference.weights, strict=True):
                model.hinges.append(([*(slope * v for v in loss), 0, 0, constant], arb(C * weight) * price))

    if name == "hard":
        low, high = reference.widest()
        value = (1 / (2 * high**2), 1 / (2 * low**2)) if high else None
        return [(hard_form(), value or INFEASIBLE), (dual_form(math.inf), value or UNBOUNDED)]
    if name == "nu":
        if (nu := near(reference.most_nu(), random) * random.choice([1, 0.3])) > reference.most_nu():
            return [(own_nu(nu), UNBOUNDED), (own_nu_dual(nu), INFEASIBLE)]
        value = minimum(reference.with_hinges(reference.model(s=-nu, ridge=1), 1, s=1, constant=0))
        return [(own_nu(nu), value), (own_nu_dual(nu), value)]
    if name in ("logistic", "squared_hinge"):
        kind, level = (model.logistic, 0) if name == "logistic" else (model.squares, 1)
        pairs = zip(reference.losses, reference.weights, strict=True)
        kind += [([*loss, 0, 0, level], C * weight) for loss, weight in pairs]
        value = minimum(model)
        return [(formulations.lookup(name + side)(C), value) for side in ("", "_dual")]
    hinges(1, 1)
    if name == "hinge":
        value = minimum(model)
        return [
            ((textbook_hinge if linear and random.random() < 0.5 else hinge_form)(C), value),
            (dual_form(C), value),
        ]
    if name == "pinball":
        hinges(-1, -1, 0.25)
        value = minimum(model)
        return [(formulations.lookup(name + side)(C, tau=0.25), value) for side in ("", "_dual")]
    if name == "two_kinks":
        hinges(2, 0)
        return [(two_kinks(C), minimum(model))]
    if name == "penalised_b":
        model.ridge[reference.d] = 1
        return [(penalised_b(C), minimum(model))]
    cap = 10.0 ** random.integers(-6, 2)
    if name == "boxed":
        model.rows += [reference.form(constant=cap, w=j, sign=sign) for j in reference.w for sign in (1, -1)]
        return [(boxed(C, cap), minimum(model))]
    with ctx.workprec(BITS):
        apart = [a - b for a, b in zip(*reference.losses[:2], strict=True)]
        model.rows += [[*(sign * v for v in apart), 0, 0, cap] for sign in (1, -1)]
    return [(fair(C, cap), minimum(model))]


NAMES = ("hinge", "hard", "nu", "pinball", "logistic", "squared_hinge", "two_kinks", "penalised_b", "fair")


def instance(seed):
    random = np.random.default_rng([seed, 1])
    kind, data, kernel = setting(seed, random)
    name = random.choice(NAMES if kernel else (*NAMES, "boxed"))
    C, intercept = price(random), random.random() < 0.85
    found = cases(name, Reference(data, kernel, int(intercept)), C, kernel is None, random)
    return data, kind, [(f.replace(kernel=kernel, intercept=intercept), outcome) for f, outcome in found]


def survey(seeds, instance=instance):
    return tally(seeds, instance, time_limit=0.15, with_kkt=False)


def main(instance):
    show(*survey(range(*map(int, sys.argv[1:] or ["2000"])), instance))


if __name__ == "__main__":
    main(instance)
