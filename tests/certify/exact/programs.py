"""Random declared LPs and QPs, each with a value from an outside solver that is given the plain problem."""

import math
import warnings

import cvxpy as cp
import numpy as np

import marginqp as mq


def slack_loss(m, constraints, squared):
    xi = cp.Variable(m.n, name="xi")
    constraints += [m.margins >= 1 - xi, xi >= 0]
    return m.weights @ cp.square(xi) + (0 if squared else cp.sum(xi))


def nu_loss(m, constraints, nu):
    rho = cp.Variable(name="rho", nonneg=True)
    return cp.sum(cp.pos(rho - m.margins)) / m.n - nu * rho


def epigraph_loss(m, constraints):
    t = cp.Variable(m.n)
    constraints.append(cp.square(1 - m.margins) <= t)
    return m.weights @ t


def hard_loss(m, constraints):
    constraints.append(m.margins >= 0.5)
    return 0


LOSSES = [
    lambda m, c: m.weights @ cp.pos(1 - m.margins),
    lambda m, c: cp.mean(cp.pos(0.7 - m.margins)),
    lambda m, c: cp.sum(cp.maximum(1 - m.margins, 0.3 * (m.margins - 1))) / 3,
    lambda m, c: cp.sum(cp.maximum(0, 1 - m.margins, 1 - 2.5 * m.margins)),
    lambda m, c: cp.norm1(1 - m.margins),
    lambda m, c: cp.sum(cp.pos(cp.abs(1 - m.margins) - 0.2)),
    lambda m, c: cp.sum(cp.huber(1 - m.margins, 0.4)),
    lambda m, c: cp.sum_squares(cp.pos(1 - m.margins)),
    lambda m, c: cp.max(cp.pos(1 - m.margins)),
    lambda m, c: cp.sum_largest(cp.pos(1 - m.margins), 3),
    lambda m, c: cp.sum_squares(m.margins - cp.mean(m.margins)) - cp.mean(m.margins),
    lambda m, c: -cp.min(m.margins),
    lambda m, c: slack_loss(m, c, True),
    lambda m, c: slack_loss(m, c, False),
    lambda m, c: nu_loss(m, c, 0.3),
    lambda m, c: nu_loss(m, c, 0.95),
    epigraph_loss,
    hard_loss,
]
#: The first three take a kernel.
PENALTIES = [
    lambda m: cp.sum_squares(m.w) / 2,
    lambda m: 0.3 * cp.square(cp.norm(m.w)) + 2,
    lambda m: cp.sum_squares(2 * m.w) / 7 + cp.square(m.b),
    lambda m: cp.norm1(m.w),
    lambda m: cp.norm_inf(m.w),
    lambda m: 0.4 * cp.norm1(m.w) + 0.3 * cp.sum_squares(m.w),
    lambda m: cp.quad_form(m.w, np.eye(m.d) + 0.5),
    lambda m: cp.sum_squares(cp.cumsum(m.w) - 0.1),
    lambda m: 0,
]
#: The first four take a kernel.
SIDES = [
    lambda m: [],
    lambda m: [m.margins[0] >= 0.2],
    lambda m: [cp.abs(cp.sum(m.margins[::2])) <= 0.5],
    lambda m: [m.margins[0] + m.margins[1] == 1],
    lambda m: [m.w >= 0],
    lambda m: [cp.sum(m.w) == 1, cp.abs(m.w) <= 0.8],
    lambda m: [cp.norm1(m.w) <= 1.5, (m.X @ m.w + m.b)[:2] <= 3],
]
GAINS = [
    lambda m, a: cp.sum(a) - m.gram_form(a) / 2,
    lambda m, a: 2 * cp.sum(a) - m.gram_form(a) - cp.sum_squares(a) / 3,
    lambda m, a: cp.sum(a) - 0.1 * cp.norm1(a) - m.gram_form(a) / 6 - cp.square(cp.sum(a)) / 10,
    lambda m, a: -m.gram_form(a) + cp.min(a),
    lambda m, a: cp.sum(a) - m.gram_form(a - 0.1) / 2,
    lambda m, a: cp.sum(a) - cp.sum_squares(m.combination(a) - m.combination(cp.multiply(m.y, a) / 4)),
    lambda m, a: cp.sum(a) - cp.norm1(m.combination(a)),
    lambda m, a: cp.sum(a) - cp.sum_squares(m.X.T @ cp.multiply(m.y, a)) / 2,
]
BOXES = [
    lambda m, a, C: [a >= 0, a <= C * m.weights],
    lambda m, a, C: [a >= -C / 3, a <= C],
    lambda m, a, C: [a >= 0],
    lambda m, a, C: [a >= 0, a <= C / m.n, cp.sum(a) >= 0.5],
]


@mq.formulation
def primal(m, C, choices):
    loss, penalty, side = choices
    constraints = SIDES[side](m)
    return cp.Problem(cp.Minimize(PENALTIES[penalty](m) + C * LOSSES[loss](m, constraints)), constraints)


@mq.formulation
def declared_dual(m, C, choices):
    a = m.alpha
    return cp.Problem(cp.Maximize(GAINS[choices[0]](m, a)), BOXES[choices[1]](m, a, C) + m.balanced(a))


def random_problem(seed):
    """Few distinct values make ties and degenerate optima common."""
    random = np.random.default_rng(seed)
    n, d = random.integers(4, 16), random.integers(1, 4)
    y = np.resize([-1, 1, 1] if seed % 2 else [1, -1], n)
    X = random.normal(size=(n, d)) + random.choice([0, 1]) * y[:, None]
    data = mq.Dataset(np.round(X, random.choice([0, 1, 15])), y)
    kernel = mq.Polynomial(2, 0.5, random.choice([0, 1])) if random.random() < 0.3 else None
    C = float(random.choice([0.1, 1, 7]))
    if random.random() < 0.3:
        choices = random.integers(6 if kernel else len(GAINS)), random.integers(len(BOXES))
        return declared_dual(C, tuple(map(int, choices)), kernel=kernel), data
    counts = len(LOSSES), 3 if kernel else len(PENALTIES), 4 if kernel else len(SIDES)
    return primal(C, tuple(map(int, random.integers(counts))), kernel=kernel), data


def outside_value(formulation, data):
    """None if the solver is not sure. The kernel's features are written out, so that it gets no factor."""
    X, kernel = data.X, formulation.kernel
    if isinstance(kernel, mq.Polynomial):
        lifted = np.column_stack([math.sqrt(kernel.gamma) * X, np.full(data.n, math.sqrt(kernel.coef0))])
        X = np.einsum("ij,ik->ijk", lifted, lifted).reshape(data.n, -1)
    problem = formulation.replace(kernel=None).problem(mq.Dataset(X, data.y))
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve("CLARABEL")
        except cp.SolverError:
            return None
    return None if "inaccurate" in problem.status else problem.value


def unsolved(formulation, data):
    """A solution with no point in it."""
    certificate, sample = mq.Certificate.unchecked(1e-8, ""), formulation.on(data).sample
    return mq.Solution(
        status=mq.Status.FAILED, certificate=certificate, sample=sample, formulation=formulation
    )
