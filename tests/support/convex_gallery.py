"""Fifty problems of the kinds in CVXPY's gallery of examples, written for these tests on random data."""

import cvxpy as cp
import numpy as np

GALLERY = []


def example(make):
    GALLERY.append(make)
    return make


def minimise(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def maximise(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints))


def regression(r, n=30, d=8):
    A = r.normal(size=(n, d))
    return A, A @ (r.normal(size=d) * (np.arange(d) < 3)) + r.normal(size=n), cp.Variable(d)


def covariance(r, n, samples=None):
    returns = r.normal(size=(samples or n, n))
    return returns.T @ returns / len(returns)


def incidence(r, nodes=8, more=12):
    edges = [(k, (k + 1) % nodes) for k in range(nodes)] + [r.choice(nodes, 2, False) for _ in range(more)]
    return np.array([np.eye(nodes)[a] - np.eye(nodes)[b] for a, b in edges]).T


@example
def least_squares(r):
    A, b, x = regression(r)
    return minimise(cp.sum_squares(A @ x - b))


@example
def bounded_least_squares(r):
    A, b, x = regression(r)
    return minimise(cp.sum_squares(A @ x - b), x >= 0, x <= 1)


@example
def ridge(r):
    A, b, x = regression(r, 10, 20)
    return minimise(cp.pnorm(A @ x - b, 2) ** 2 + 0.5 * cp.pnorm(x, 2) ** 2)


@example
def lasso(r):
    A, b, x = regression(r, 15, 25)
    return minimise(cp.sum_squares(A @ x - b) / 15 + 0.3 * cp.norm1(x))


@example
def group_lasso(r):
    A, b, x = regression(r, 30, 12)
    return minimise(cp.sum_squares(A @ x - b) + 25 * sum(cp.norm(x[k : k + 3]) for k in range(0, 12, 3)))


@example
def huber_regression(r):
    A, b, x = regression(r)
    return minimise(cp.sum(cp.huber(A @ x - b, 1)))


@example
def quantile_regression(r):
    A, b, x = regression(r)
    return minimise(cp.sum(0.5 * cp.abs(A @ x - b) + 0.3 * (A @ x - b)))


@example
def minimax_fit(r):
    A, b, x = regression(r)
    return minimise(cp.norm_inf(A @ x - b))


@example
def fit_in_a_fractional_norm(r):
    A, b, x = regression(r, 12, 4)
    return minimise(cp.pnorm(A @ x - b, 1.5))


@example
def isotonic_regression(r):
    x = cp.Variable(30)
    return minimise(cp.norm(x - np.linspace(0, 3, 30) - r.normal(size=30)), cp.diff(x) >= 0)


@example
def trend_filter(r):
    x = cp.Variable(60)
    return minimise(cp.sum_squares(np.cumsum(r.normal(size=60)) - x) / 2 + 5 * cp.norm1(cp.diff(x, 2)))


@example
def basis_pursuit(r):
    A, x = r.normal(size=(12, 30)), cp.Variable(30)
    return minimise(cp.norm1(x), A @ x == A[:, :3] @ [1.0, -2.0, 0.5])


@example
def logistic_regression(r):
    A, b, x = regression(r, 40)
    return maximise(cp.sum(cp.multiply(b > 0, A @ x) - cp.logistic(A @ x)) / 40 - 0.02 * cp.norm1(x))


@example
def poisson_regression(r):
    A, _, x = regression(r, 30, 4)
    return minimise(cp.sum(cp.exp(A @ x)) - r.poisson(3, 30) @ (A @ x))


@example
def softmax_regression(r):
    A, W = r.normal(size=(24, 4)), cp.Variable((4, 3))
    own = cp.sum(cp.multiply(np.eye(3)[np.arange(24) % 3], A @ W))
    return minimise(cp.sum(cp.log_sum_exp(A @ W, axis=1)) - own + 0.1 * cp.sum_squares(W))


@example
def sparse_svm(r):
    A, b, x = regression(r, 40)
    return minimise(
        cp.sum(cp.pos(1 - cp.multiply(np.sign(b), A @ x - cp.Variable()))) / 40 + cp.norm1(x) / 20
    )


@example
def svm_dual(r):
    A, b, _ = regression(r, 25, 4)
    Z, a = A * np.sign(b)[:, None], cp.Variable(25)
    gain = cp.sum(a) - cp.quad_form(a, cp.psd_wrap(Z @ Z.T)) / 2
    return maximise(gain, a >= 0, a <= 1, np.sign(b) @ a == 0)


@example
def linear_program(r):
    A, slack, x = r.normal(size=(15, 10)), r.normal(size=15), cp.Variable(10)
    return minimise(
        -(np.maximum(-slack, 0.1) @ A) @ x, A @ x <= A @ r.normal(size=10) + np.maximum(slack, 0.1)
    )


@example
def standard_form(r):
    A, x = r.normal(size=(6, 15)), cp.Variable(15)
    return minimise(r.random(15) @ x, A @ x == A @ r.random(15), x >= 0)


@example
def quadratic_program(r):
    G, A, x, inner = r.normal(size=(15, 10)), r.normal(size=(5, 10)), cp.Variable(10), r.normal(size=10)
    objective = cp.quad_form(x, covariance(r, 10)) / 2 + r.normal(size=10) @ x
    return minimise(objective, G @ x <= G @ inner + r.random(15), A @ x == A @ inner)


@example
def quadratic_constraints(r):
    x = cp.Variable(5)
    ellipsoids = [cp.quad_form(x - r.normal(size=5) / 5, covariance(r, 5, 9)) <= 1 for _ in range(3)]
    return minimise(r.normal(size=5) @ x, *ellipsoids)


@example
def second_order_program(r):
    x, inner, cones = cp.Variable(6), r.normal(size=6), []
    for A, c in zip(r.normal(size=(3, 5, 6)), r.normal(size=(3, 6)) / 9, strict=True):
        cones.append(cp.SOC(c @ x + np.linalg.norm(A @ inner) - c @ inner + 1, A @ x))
    return minimise(r.normal(size=6) @ x, *cones, cp.sum(x) == inner.sum())


@example
def semidefinite_program(r):
    X, inner = cp.Variable((4, 4), symmetric=True), covariance(r, 4, 8)
    equations = [cp.trace(A @ X) == np.trace(A @ inner) for A in r.normal(size=(3, 4, 4))]
    return minimise(cp.trace(covariance(r, 4, 8) @ X), X >> 0, *equations)


@example
def markowitz(r):
    w = cp.Variable(10)
    return maximise(r.random(10) @ w - 2 * cp.quad_form(w, covariance(r, 10)), cp.sum(w) == 1, w >= 0)


@example
def few_observations(r):
    w = cp.Variable(12, nonneg=True)
    return maximise(r.random(12) @ w - cp.quad_form(w, cp.psd_wrap(covariance(r, 12, 6))), cp.sum(w) == 1)


@example
def leverage_limit(r):
    w, F = cp.Variable(20), r.normal(size=(20, 3))
    risk = cp.quad_form(F.T @ w, covariance(r, 3, 6)) + cp.quad_form(w, np.diag(r.random(20)))
    return maximise(r.random(20) @ w - risk, cp.sum(w) == 1, cp.norm1(w) <= 2)


@example
def value_at_risk(r):
    w, returns = cp.Variable(6, nonneg=True), r.normal(0.1, 1, (40, 6))
    return minimise(cp.sum_largest(-returns @ w, 4) / 4, cp.sum(w) == 1)


@example
def kelly_gambling(r):
    bets, returns = cp.Variable(5), r.uniform(0.3, 2, (20, 5))
    return maximise(r.dirichlet(np.ones(20)) @ cp.log(returns @ bets), cp.sum(bets) == 1, bets >= 0)


@example
def worst_case_risk(r):
    S, w, change = cp.Variable((4, 4), PSD=True), r.dirichlet(np.ones(4)), cp.Variable((4, 4), symmetric=True)
    return maximise(w @ S @ w, covariance(r, 4, 8) + change == S, cp.diag(change) == 0, cp.abs(change) <= 0.2)


@example
def advertising(r):
    D, clicks = cp.Variable((4, 8)), r.random((4, 8))
    revenue = cp.minimum(cp.sum(cp.multiply(clicks, D), axis=1), 20 * r.random(4))
    return maximise(cp.sum(revenue), D >= 0, cp.sum(D, axis=0) <= 5 + 5 * r.random(8), cp.sum(D, axis=1) >= 3)


@example
def transport(r):
    plan = cp.Variable((5, 6), nonneg=True)
    totals = cp.sum(plan, axis=1) == 6, cp.sum(plan, axis=0) == 5
    return minimise(cp.sum(cp.multiply(r.random((5, 6)), plan)), *totals)


@example
def assignment(r):
    P = cp.Variable((6, 6))
    return maximise(cp.trace(r.random((6, 6)) @ P), P >= 0, cp.sum(P, axis=0) == 1, cp.sum(P, axis=1) == 1)


@example
def cheapest_flow(r):
    flow, supply = cp.Variable(20), np.eye(8)[0] - np.eye(8)[4]
    return minimise(r.random(20) @ flow, incidence(r) @ flow == supply, flow >= 0, flow <= 1 + r.random(20))


@example
def greatest_flow(r):
    flow, total = cp.Variable(20, bounds=[0, 1 + r.random(20)]), cp.Variable()
    return maximise(total, incidence(r) @ flow == total * (np.eye(8)[0] - np.eye(8)[4]))


@example
def matrix_game(r):
    p, value = cp.Variable(6), cp.Variable()
    return maximise(value, (1 + r.normal(size=(7, 6))) @ p >= value, p >= 0, cp.sum(p) == 1)


@example
def chebyshev_centre(r):
    A, centre, radius = (
        np.vstack([r.normal(size=(8, 2)), np.eye(2), -np.eye(2)]),
        cp.Variable(2),
        cp.Variable(),
    )
    return maximise(radius, *(a @ centre + radius * np.linalg.norm(a) <= 1 for a in A))


@example
def analytic_centre(r):
    A, x = np.vstack([r.normal(size=(8, 3)), np.eye(3), -np.eye(3)]), cp.Variable(3)
    return minimise(-cp.sum(cp.log(2 - A @ x)))


@example
def facility_location(r):
    x = cp.Variable(2)
    return minimise(sum(cp.norm(x - site) for site in r.normal(size=(7, 2))))


@example
def smallest_ellipsoid(r):
    A, b = cp.Variable((2, 2), PSD=True), cp.Variable(2)
    return maximise(cp.log_det(A), *(cp.norm(A @ p + b) <= 1 for p in 3 * r.normal(size=(8, 2))))


@example
def control(r):
    A, B = np.eye(4) + 0.2 * r.normal(size=(4, 4)), r.normal(size=(4, 2))
    x, u = cp.Variable((4, 13)), cp.Variable((2, 12))
    steps = [x[:, t + 1] == A @ x[:, t] + B @ u[:, t] for t in range(12)]
    limits = [cp.norm(u[:, t], "inf") <= 1 for t in range(12)]
    cost = sum(cp.sum_squares(x[:, t + 1]) + cp.sum_squares(u[:, t]) for t in range(12))
    return minimise(cost, *steps, *limits, x[:, 0] == 2 * r.normal(size=4))


@example
def inpainting(r):
    U, known = cp.Variable((12, 12)), r.random((12, 12)) < 0.6
    picture = np.kron(r.integers(0, 255, (3, 3)), np.ones((4, 4)))
    return minimise(cp.tv(U), cp.multiply(known, U) == known * picture)


@example
def deconvolution(r):
    x, blur = cp.Variable(20), np.exp(-(np.linspace(-2, 2, 7) ** 2))
    return minimise(cp.norm(cp.convolve(blur, x) - r.random(26)), x >= 0)


@example
def water_filling(r):
    x = cp.Variable(6)
    return maximise(cp.sum(cp.log(1 + 2 * r.random(6) + x)), x >= 0, cp.sum(x) == 1)


@example
def channel_capacity(r):
    P, x = r.dirichlet(np.ones(4) / 2, 4).T, cp.Variable(4)
    information = (P * np.log2(P)).sum(axis=0) @ x + cp.sum(cp.entr(P @ x)) / np.log(2)
    return maximise(information, cp.sum(x) == 1, x >= 0)


@example
def nearest_distribution(r):
    p, A, inner = cp.Variable(10), r.normal(size=(3, 10)), r.dirichlet(np.ones(10))
    return minimise(cp.sum(cp.kl_div(p, r.dirichlet(np.ones(10)))), A @ p == A @ inner, cp.sum(p) == 1)


@example
def fair_shares(r):
    x = cp.Variable(5)
    return maximise(cp.geo_mean(x) + cp.sum(cp.sqrt(x)) / 10, r.random((3, 5)) @ x <= 1)


@example
def sparse_inverse_covariance(r):
    S = cp.Variable((4, 4), PSD=True)
    return maximise(cp.log_det(S) - cp.trace(covariance(r, 4, 20) @ S), cp.sum(cp.abs(S)) <= 4)


@example
def matrix_completion(r):
    X, known = cp.Variable((5, 4)), r.random((5, 4)) < 0.6
    return minimise(cp.normNuc(X), X[known] == np.outer(r.normal(size=5), r.normal(size=4))[known])


@example
def fastest_mixing(r):
    B, w = incidence(r, 6, 3), cp.Variable(9, nonneg=True)
    return minimise(cp.sigma_max(np.eye(6) - B @ cp.diag(w) @ B.T - 1 / 6), np.abs(B) @ w <= 1)


@example
def nearest_correlation(r):
    X = cp.Variable((5, 5), symmetric=True)
    return minimise(cp.norm(X - r.normal(size=(5, 5)), "fro") + cp.lambda_max(X), X >> 0, cp.diag(X) == 1)
