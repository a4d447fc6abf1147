"""Convex problems that are not SVMs."""

import cvxpy as cp
import numpy as np

random = np.random.default_rng(1)
A, b, c = random.normal(size=(12, 5)), random.normal(size=12), random.normal(size=5)
labels, classes = np.sign(b), np.arange(12) % 3
risk = A.T @ A / 12


def vector(**attributes):
    return cp.Variable(5, name="x", **attributes)


def lasso():
    x = vector()
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) / 2 + 2 * cp.norm1(x)))


def portfolio():
    x = vector()
    return cp.Problem(cp.Maximize(c @ x - 2 * cp.quad_form(x, risk)), [cp.sum(x) == 1, x >= 0])


def risk_budget():
    x = vector(nonneg=True)
    return cp.Problem(cp.Maximize(c @ x), [cp.sum(x) == 1, cp.quad_form(x, risk) <= 0.3])


def linear_program():
    x = vector()
    return cp.Problem(cp.Minimize(c @ x), [A @ x <= np.abs(b), x >= -3, x <= 3])


def transport():
    plan = cp.Variable((3, 4), name="plan", nonneg=True)
    totals = [cp.sum(plan, axis=1) == [4, 4, 4], cp.sum(plan, axis=0) == 3]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(np.abs(b).reshape(3, 4), plan))), totals)


def entropy():
    x = vector()
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), [cp.sum(x) == 1, c @ x <= c.mean() - 0.2])


def least_norm():
    x = vector()
    return cp.Problem(cp.Minimize(cp.norm(x)), [A[:3] @ x == b[:3]])


def second_order():
    x = vector()
    return cp.Problem(cp.Minimize(c @ x), [cp.SOC(x[0] + 6, A @ x - b), x[1] == x[2]])


def many_cones():
    points = cp.Variable((3, 4), name="points")
    cones = [cp.SOC(np.arange(1.0, 5), points, axis=0), cp.SOC(np.full(3, 2.5), points, axis=1)]
    return cp.Problem(cp.Maximize(cp.trace(b.reshape(4, 3) @ points)), cones)


def explicit_cones():
    x = vector()
    cones = [cp.ExpCone(x[0], 1, x[1]), cp.PowCone3D(x[2], x[3], x[4], 0.3), x[2] + x[3] <= 2]
    return cp.Problem(cp.Minimize(x[1] - 2 * x[0] - x[4]), cones)


def powers():
    x = vector()
    terms = cp.sum(cp.power(x, 1.5, approx=False)) + cp.sum(cp.inv_pos(x)) - cp.geo_mean(x)
    return cp.Problem(cp.Minimize(terms), [cp.pnorm(x, 3) <= 1.2])


def chebyshev():
    x = vector(bounds=[-0.1, 0.2])
    return cp.Problem(cp.Minimize(cp.norm_inf(A @ x - b) + cp.sum_largest(x, 2) / 10))


def robust_fit():
    x = vector()
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(A @ x - b, 0.5)) + cp.tv(cp.cumsum(x)) / 2))


def softmax():
    W = cp.Variable((5, 3), name="W")
    scores = A @ W
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(scores[np.arange(12), classes])
    return cp.Problem(cp.Minimize(loss + cp.sum_squares(W)))


def crammer_singer():
    W, chosen = cp.Variable((5, 3), name="W"), np.eye(3)[classes]
    scores = A @ W
    own = cp.sum(cp.multiply(chosen, scores), axis=1)
    return cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + cp.sum(cp.max(scores + 1 - chosen, axis=1) - own)))


def hinge():
    x, offset = vector(), cp.Variable(name="offset")
    loss = cp.pos(1 - cp.multiply(labels, A @ x + offset))
    return cp.Problem(cp.Minimize(cp.sum_squares(x) / 2 + cp.sum(loss)))


def shared_multiplier():
    """The constraint and the attribute may split their multiplier in any way."""
    x = vector(nonneg=True)
    return cp.Problem(cp.Minimize(cp.norm1(x - c) + cp.sum_squares(x) + 1), [x >= 0])


def semidefinite():
    S = cp.Variable((5, 5), name="S", symmetric=True)
    return cp.Problem(cp.Maximize(cp.trace(risk @ S)), [S >> 0, cp.diag(S) == 1])


def log_determinant():
    S = cp.Variable((3, 3), name="S", PSD=True)
    return cp.Problem(cp.Maximize(cp.log_det(S) - cp.trace(risk[:3, :3] @ S)))


def infinite_bounds():
    x = vector()
    return cp.Problem(cp.Minimize(cp.sum_squares(x - c)), [x <= [-1, np.inf, 0, 0, np.inf], x >= -np.inf])


def exact_fit():
    """The optimum is 0."""
    x = vector()
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - A @ np.abs(c))), [x >= 0])


def exact_l1_fit():
    x = vector()
    return cp.Problem(cp.Minimize(cp.norm1(A @ x - A @ c)))


def feasibility():
    x = vector()
    return cp.Problem(cp.Minimize(0), [A[:5] @ x == b[:5], cp.norm(x) <= 100])


PROBLEMS = [
    *(lasso, portfolio, risk_budget, linear_program, transport, entropy, least_norm, second_order),
    *(many_cones, explicit_cones, powers, chebyshev, robust_fit, softmax, crammer_singer, hinge),
    *(
        shared_multiplier,
        semidefinite,
        log_determinant,
        infinite_bounds,
        exact_fit,
        exact_l1_fit,
        feasibility,
    ),
]
