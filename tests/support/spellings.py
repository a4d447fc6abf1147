"""Random composite problems in random spellings, judged by Clarabel on the plain problem.

python -m tests.support.spellings [first seed] [last seed]
"""

# ruff: noqa: B023  (each choice of spelling is called at once)

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import marginqp as mq

INF = np.inf
#: Each loss of s as the plain problem writes it, and its dual's (lower, upper, ridge) at the price 1.
LOSSES = {
    "hinge": (cp.pos, (0, 1, 0)),
    "squared": (lambda s: cp.square(cp.pos(s)), (0, INF, 0.5)),
    "huber": (lambda s: cp.huber(cp.pos(s), 0.4), (0, 0.8, 0.5)),
    "square": (cp.square, (-INF, INF, 0.5)),
    "abs": (cp.abs, (-1, 1, 0)),
    "pinball": (lambda s: cp.maximum(s, -0.3 * s), (-0.3, 1, 0)),
    "tube": (lambda s: cp.pos(cp.abs(s) - 0.2), None),
    "steps": (lambda s: cp.maximum(0, s, 3 * s - 1), None),
    "logistic": (cp.logistic, None),
    "exp": (cp.exp, None),
    "power": (lambda s: cp.power(cp.pos(s), 1.5), None),
}
SIDES = ("", "", "", "rho", "penalised b", "fair", "floor", "mean", "pairs", "box", "zero", "l1", "variance")
ON_W, IN_DUAL = ("box", "zero", "l1"), ("", "rho", "penalised b")
MISSES = ("budget", "coupled", "ball", "branch", "norm")


@dataclass
class Case:
    data: mq.Dataset
    kernel: Any
    intercept: bool
    #: (name, level, price), where each of the last two is a number or has one entry for each row.
    losses: list[tuple[str, Any, Any]]
    side: str
    miss: str
    dual: bool
    factor: float
    z: np.ndarray


def case(seed):
    random = np.random.default_rng(seed)
    n, d = int(random.integers(8, 40)), int(random.integers(1, 5))
    y = np.where(random.permutation(n) < n * random.uniform(0.35, 0.65), 1.0, -1.0)
    X = random.normal(size=(n, d)) + random.uniform(0, 1) * y[:, None] + random.choice([0, 0, 1, 6])
    weights = random.choice([0.5, 1, 2, 3], n) if random.random() < 0.5 else None
    kernel = [None, None, mq.RBF(0.4), mq.Polynomial(2, 0.05)][random.integers(4)]
    dual, intercept = random.random() < 0.35, random.random() < 0.85
    side = random.choice(IN_DUAL if dual else [s for s in SIDES if kernel is None or s not in ON_W])
    side = "" if side == "penalised b" and not intercept else side
    names = [k for k, (_, box) in LOSSES.items() if not dual or box or k in ("logistic", "exp", "tube")]
    losses = []
    for k in range(1 if side == "rho" else random.choice([1, 1, 2])):
        level = random.uniform(0.5, 2, n) if random.random() < 0.2 else [1.0, 0.5][k]
        price = 10 ** random.uniform(-1.3, 1) * (random.uniform(0.5, 2, n) if random.random() < 0.3 else 1)
        losses.append(("hinge", 0.0, price) if side == "rho" else (str(random.choice(names)), level, price))
    miss = random.choice(MISSES) if random.random() < 0.15 and not dual else ""
    factor = random.choice([1, 1, 2, 0.37, 50])
    z = random.normal(size=n)
    return Case(mq.Dataset(X, y, weights), kernel, intercept, losses, side, miss, dual, factor, z - z.mean())


def side_part(c, w, b, f, margins, weights):
    """What the side condition and the near miss add: (to the objective, constraints, to each level)."""
    n, cost, constraints, lift = len(weights), 0.0, [], 0.0
    if c.side == "rho":
        lift = cp.Variable()
        cost, constraints = -0.2 * np.sum(c.losses[0][2] * weights).item() * lift * 0.5, [lift >= 0] * (n % 2)
    elif c.side == "penalised b":
        cost = cp.square(b) * 0.7
    elif c.side == "fair":
        constraints = [cp.abs(c.z @ f) <= 0.3] if n % 2 else [c.z @ f <= 0.3, c.z @ f >= -0.3]
    elif c.side == "floor":
        constraints = [margins >= -0.4]
    elif c.side == "mean":
        cost = -0.02 * min(np.min(price) for *_, price in c.losses) * weights @ margins
    elif c.side == "pairs":
        cost = 0.5 * cp.sum(cp.pos(0.5 - (f[1:] - f[:-1])))
    elif c.side == "box":
        constraints = [cp.abs(w) <= 0.3] if n % 2 else [cp.norm(w, "inf") <= 0.3]
    elif c.side == "zero":
        constraints = [w[0] == 0] if n % 2 else [cp.sum(w) == 0.5]
    elif c.side == "l1":
        cost = 0.8 * cp.norm1(w)
    elif c.side == "variance":
        cost = 0.1 * cp.sum_squares(margins - cp.mean(margins))
    if c.miss == "budget":
        constraints = [*constraints, cp.sum(cp.pos(-margins)) <= 0.1 + 0.5 * n * (c.side == "zero")]
    elif c.miss == "coupled":
        cost = cost + cp.sum(cp.maximum(0, 1 - margins[1:], 1 - margins[:-1]))
    elif c.miss == "ball":
        constraints = [*constraints, cp.norm(w) <= 0.6]
    elif c.miss == "branch":
        cost = cost + (cp.sum_squares(w) if c.data.y.sum() > 0 else 0.3 * cp.sum(cp.abs(margins)))
    elif c.miss == "norm":
        cost = cost + 0.3 * cp.norm(w)
    return cost, constraints, lift


def plain(c):
    """Clarabel's optimum, and its scores less b, and b. None if it is not sure."""
    X, y, weights = np.array(c.data.X), c.data.y, c.data.weights
    if c.kernel is not None:
        squares = ((X[:, None] - X) ** 2).sum(axis=2)
        values, vectors = np.linalg.eigh(
            np.exp(-0.4 * squares) if type(c.kernel) is mq.RBF else (0.05 * X @ X.T + 1) ** 2
        )
        X = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-14 * values[-1]]
    w, b = cp.Variable(X.shape[1]), cp.Variable() if c.intercept else cp.Constant(0.0)
    margins = (y[:, None] * X) @ w + y * b
    cost, constraints, lift = side_part(c, w, b, X @ w + b, margins, weights)
    for name, level, price in c.losses:
        cost = cost + (price * weights) @ LOSSES[name][0](level + lift - margins)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cost), constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            return None
    return (problem.value, X @ w.value, float(b.value)) if problem.status == "optimal" else None


def total(pick, prices, values):
    return pick(
        lambda: prices @ values,
        lambda: cp.sum(cp.multiply(prices, values)),
        lambda: values @ prices,
        lambda: cp.sum(values / (1 / prices)),
        lambda: cp.mean(cp.multiply(values, prices)) * len(prices),
        lambda: prices[::2] @ values[::2] + prices[1::2] @ values[1::2],
    )


def spelled_loss(pick, name, s, prices, constraints):
    """prices @ loss(s). Slack variables add their constraints."""
    n, summed = len(prices), partial(total, pick, prices)

    def slack(*floors, nonneg=True, sign=1):
        by_attribute = nonneg and sign > 0 and pick(lambda: True, lambda: False)
        xi = cp.Variable(n, nonneg=by_attribute)
        xi = xi if sign > 0 else -2 * xi
        for floor in floors:
            constraints.extend(
                pick(
                    lambda: [xi >= floor],
                    lambda: [3 * (floor - xi) <= 0],
                    lambda: [xi[:3] >= floor[:3], floor[3:] <= xi[3:]],
                )
            )
        constraints.extend([xi >= 0] * (nonneg and not by_attribute))
        return xi

    def equal():
        e = cp.Variable(n)
        constraints.append(s - e == 0)
        return e

    def above(loss):
        t = cp.Variable(n)
        constraints.append(t >= loss)
        return t

    def hinge():
        return pick(
            lambda: cp.pos(s),
            lambda: cp.maximum(0, s),
            lambda: cp.neg(-s),
            lambda: -cp.minimum(-s, 0),
            lambda: cp.pos(4 * s) / 4,
            lambda: slack(s),
            lambda: slack(s, sign=-1),
        )

    ways = {
        "hinge": [
            lambda: summed(hinge()),
            lambda: summed((cp.abs(s) + s) / 2),
            lambda: summed(cp.max(cp.vstack([s, np.zeros(n)]), axis=0)),
            lambda: summed(cp.maximum(s + 1, 1)) - prices.sum(),
            lambda: cp.norm1(cp.multiply(prices, hinge())),
            lambda: summed(above(cp.pos(s))),
        ],
        "squared": [
            lambda: summed(cp.square(hinge())),
            lambda: summed(cp.power(slack(s, nonneg=False), 2)),
            lambda: cp.sum_squares(cp.multiply(np.sqrt(prices), hinge())),
            lambda: cp.quad_form(slack(s), np.diag(prices)),
        ],
        "huber": [lambda: summed(cp.huber(hinge(), 0.4)), lambda: summed(cp.huber(2 * hinge(), 0.8)) / 4],
        "square": [
            lambda: summed(cp.square(s)),
            lambda: summed(equal() ** 2),
            lambda: summed(cp.square(cp.abs(s))),
            lambda: cp.square(cp.norm(cp.multiply(np.sqrt(prices), s))),
            lambda: summed(cp.square(cp.pos(s)) + cp.square(cp.neg(s))),
        ],
        "abs": [
            lambda: summed(cp.abs(s)),
            lambda: summed(cp.maximum(s, -s)),
            lambda: summed(hinge() + cp.neg(s)),
            lambda: summed(slack(s, -s, nonneg=False)),
            lambda: summed(cp.abs(equal())),
        ],
        "pinball": [
            lambda: summed(cp.maximum(s, -0.3 * s)),
            lambda: summed(cp.scalene(s, 1, 0.3)),
            lambda: summed(slack(s, -0.3 * s, nonneg=False)),
            lambda: summed(1.3 * hinge() - 0.3 * s),
        ],
        "tube": [
            lambda: summed(cp.pos(cp.abs(s) - 0.2)),
            lambda: summed(cp.maximum(s - 0.2, -s - 0.2, 0)),
            lambda: summed(slack(s - 0.2) + slack(-s - 0.2)),
            lambda: summed(slack(cp.abs(s) - 0.2)),
        ],
        "steps": [
            lambda: summed(cp.maximum(0, s, 3 * s - 1)),
            lambda: summed(hinge() + cp.pos(2 * s - 1)),
            lambda: summed(slack(s, 3 * s - 1)),
        ],
        "logistic": [
            lambda: summed(cp.logistic(s)),
            lambda: summed(cp.logistic(-s) + s),
            lambda: summed(above(cp.logistic(s))),
        ],
        "exp": [lambda: summed(cp.exp(s)), lambda: summed(cp.exp(s - 1)) * np.e],
        "power": [
            lambda: summed(cp.power(cp.pos(s), 1.5)),
            lambda: summed(cp.power(cp.pos(2 * s), 1.5)) / 2**1.5,
        ],
    }
    return pick(*ways[name])


def primal(m, c, pick):
    own_b = c.kernel is None and c.intercept and pick(lambda: True, lambda: False)
    b = pick(lambda: cp.Variable(), lambda: -cp.Variable(), lambda: 3 * cp.Variable(1)[0]) if own_b else m.b
    ways = [] if own_b else [lambda: m.margins]
    if c.kernel is None:
        ways += [lambda: cp.multiply(m.y, m.X @ m.w + b), lambda: (m.y[:, None] * m.X) @ m.w + m.y * b]
        ways += [lambda: cp.multiply(m.w @ m.X.T, m.y) + b * m.y]
    margins = pick(*ways)
    cost, constraints, lift = side_part(c, m.w, b, cp.multiply(m.y, margins), margins, m.weights)
    for name, level, price in c.losses:
        cost = cost + spelled_loss(pick, name, level + lift - margins, price * m.weights, constraints)
    ridge = pick(
        lambda: cp.sum_squares(m.w) / 2,
        lambda: 0.5 * cp.sum(cp.square(m.w)),
        lambda: cp.square(cp.norm(m.w)) * 0.5,
        lambda: cp.quad_over_lin(m.w, 2),
        lambda: cp.sum_squares(2 * m.w) / 8,
    )
    return ridge + cost, constraints


def dual(m, c, pick):
    """Its objective is the negative of the optimum, so that both sides are minimised."""
    alpha, cost, constraints = 0.0, 0.0, []
    for k, (name, level, price) in enumerate(c.losses):
        cap, level = price * m.weights, level * np.ones(m.n)
        v = m.alpha if k == 0 and pick(lambda: True, lambda: False) else cp.Variable(m.n)
        a = pick(
            lambda: v, lambda: -v, lambda: 4 * v, lambda: cp.multiply(m.y, v), lambda: cp.multiply(cap, v)
        )
        alpha, cost = alpha + a, cost - total(pick, level + 3, a) + 3 * cp.sum(a) if level.any() else cost
        if name == "logistic":
            cost -= cap @ (cp.entr(a / cap) + cp.entr(1 - a / cap))
        elif name == "exp":
            cost += pick(lambda: cp.sum(cp.rel_entr(a, cap) - a), lambda: -cap @ cp.entr(a / cap) - cp.sum(a))
        elif name == "tube":
            cost, constraints = cost + 0.2 * cp.norm1(a), [*constraints, cp.abs(a) <= cap]
        else:
            lower, upper, ridge = LOSSES[name][1]
            cost += total(pick, ridge / (2 * cap), cp.square(a)) if ridge else 0.0
            constraints += [a >= lower * cap] if lower > -INF else []
            if upper < INF:
                mu = cp.Variable(m.n, nonneg=True)
                constraints += pick(lambda: [a <= upper * cap], lambda: [a + mu == upper * cap])
    if c.side == "rho":
        share = 0.1 * np.sum(c.losses[0][2] * m.weights)
        constraints += [cp.sum(alpha) >= share] if m.n % 2 else [cp.sum(alpha) == share]
    if c.side == "penalised b":
        cost += cp.square(m.y @ alpha) / 2.8
    elif c.intercept:
        constraints += pick(
            lambda: m.balanced(alpha),
            lambda: [-2 * cp.sum(cp.multiply(m.y, alpha)) == 0],
            lambda: [cp.sum(alpha[m.y > 0]) == cp.sum(alpha[m.y < 0])],
            lambda: [m.y @ alpha <= 0, m.y @ alpha >= 0],
        )
    ways = [lambda: m.gram_form(alpha), lambda: cp.sum_squares(m.combination(alpha))]
    if c.kernel is None:
        ways += [lambda: cp.sum_squares(m.X.T @ cp.multiply(m.y, alpha))]
        ways += [lambda: cp.square(cp.norm(alpha @ (m.y[:, None] * m.X)))]
    return pick(*ways) / 2 + cost, constraints


def declared(c, seed):
    """The formulation, and its objective over the plain problem's."""
    flipped = seed % 3 == 0

    @mq.formulation
    def spelled(m):
        random = np.random.default_rng(seed)  # every run spells it alike
        cost, constraints = (dual if c.dual else primal)(
            m, c, lambda *ways: ways[random.integers(len(ways))]()
        )
        cost = cost if c.factor == 1 else c.factor * cost
        return cp.Problem(cp.Maximize(-cost) if flipped else cp.Minimize(cost), constraints)

    return spelled(kernel=c.kernel, intercept=c.intercept), c.factor * (-1 if flipped != c.dual else 1)


def fault(c, solution, scale, known):
    """What is wrong with the solution, or ""."""
    value, scores, b = known
    bounds, slop = (
        sorted([solution.certificate.lower / scale, solution.certificate.upper / scale]),
        2e-7 * abs(value) + 1e-8,
    )
    if not bounds[0] - slop <= value <= bounds[1] + slop:
        return f"the bounds {bounds} miss {value}"
    if solution.composite is None and c.miss in ("", "branch"):
        return solution.form
    if solution.status != "optimal":
        return f"wrong {solution.status}" if solution.status.certified else ""
    if abs(solution.objective / scale - value) > slop:
        return f"the objective is {solution.objective / scale}, not {value}"
    if solution.classifier is None:
        return "no classifier"
    found, reach = solution.decision_function(c.data.X), 2e-3 * (1 + np.abs(scores).max())
    if np.ptp(found - scores) > reach:
        return f"the scores are off by {np.ptp(found - scores)}"
    low, high = np.mean(found - scores) + np.array(solution.b_interval) - solution.b
    if not low - reach <= b <= high + reach:
        return f"b is {b}, outside {low, high}"
    if np.isfinite(low + high) and abs(np.mean(solution.b_interval) - solution.b) > 2e-5 * (1 + abs(b)):
        return "b is not the middle of its interval"
    return ""


def survey(seeds, backend="auto"):
    """A count of (route, status), and a list of (seed, fault)."""
    counts, faults = Counter(), []
    for seed in seeds:
        c = case(seed)
        if (known := plain(c)) is None:
            counts["no reference", ""] += 1
            continue
        formulation, scale = declared(c, seed)
        solution = mq.solve(formulation, c.data, backend)
        if solution.claimed_status == "unsupported":
            continue
        counts["cone" if solution.composite is None else "composite", str(solution.status)] += 1
        if problem := fault(c, solution, scale, known):
            faults.append((seed, problem))
    return counts, faults


if __name__ == "__main__":
    counts, faults = survey(range(*map(int, sys.argv[1:3] or [10_000])), *sys.argv[3:])
    print(dict(counts), *faults, sep="\n")
