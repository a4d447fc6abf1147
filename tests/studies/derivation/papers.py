"""Primals from the literature that are not in the catalogue, each in its authors' own form."""

from typing import Annotated

import cvxpy as cp
import numpy as np

import marginqp as mq

Share = Annotated[float, mq.Range(0, 1)]


def ridge(m):
    return cp.sum_squares(m.w) / 2


@mq.formulation
def proximal(m, nu=1.0):
    """Fung and Mangasarian, the proximal SVM."""
    e = cp.Variable(m.n, name="e")
    objective = nu / 2 * cp.sum_squares(e) + (cp.sum_squares(m.w) + cp.square(m.b)) / 2
    return cp.Problem(cp.Minimize(objective), [m.margins + e == 1])


@mq.formulation
def lagrangian_svm(m, nu=1.0):
    """Mangasarian and Musicant, the Lagrangian SVM."""
    xi = cp.Variable(m.n, nonneg=True)
    objective = nu * cp.sum_squares(xi) / 2 + ridge(m) + cp.square(m.b) / 2
    return cp.Problem(cp.Minimize(objective), [cp.multiply(m.y, m.X @ m.w + m.b) + xi >= 1])


@mq.formulation
def two_costs(m, C_pos=2.0, C_neg=0.5):
    """Veropoulos, Campbell and Cristianini: a price for each class."""
    xi = cp.Variable(m.n, name="xi")
    loss = C_pos * cp.sum(xi[m.y > 0]) + C_neg * cp.sum(xi[m.y < 0])
    return cp.Problem(cp.Minimize(ridge(m) + loss), [m.margins >= 1 - xi, xi >= 0])


@mq.formulation
def lp_boost(m, D=0.3):
    """Demiriz, Bennett and Shawe-Taylor, with features of either sign."""
    rho, xi = cp.Variable(name="rho"), cp.Variable(m.n, name="xi")
    return cp.Problem(cp.Maximize(rho - D * cp.sum(xi)), [m.margins + xi >= rho, xi >= 0, cp.norm1(m.w) <= 1])


@mq.formulation
def sup_norm(m, C=1.0):
    """Zou and Yuan's F-infinity SVM, with one group."""
    return cp.Problem(cp.Minimize(cp.norm_inf(m.w) + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def reject_option(m, C=1.0, d: Annotated[float, mq.Range(0, 0.5)] = 0.2):
    """Bartlett and Wegkamp's double hinge."""
    loss = cp.maximum(0, 1 - m.margins, 1 - (1 - d) / d * m.margins)
    return cp.Problem(cp.Minimize(ridge(m) + C * m.weights @ loss))


@mq.formulation
def exponential(m, lam=0.1):
    """Friedman, Hastie and Tibshirani's exponential loss, with Rosset, Zhu and Hastie's 1-norm."""
    return cp.Problem(cp.Minimize(cp.sum(cp.exp(-m.margins)) / m.n + lam * cp.norm1(m.w)))


@mq.formulation
def modified_huber(m, lam=0.1):
    """Zhang's modified Huber loss."""
    return cp.Problem(cp.Minimize(cp.mean(cp.huber(cp.pos(1 - m.margins), 2)) + lam * ridge(m)))


@mq.formulation
def generalised_dwd(m, C=1.0):
    """Lam, Marron, Sun and Toh, with the exponent 2."""
    r, xi = cp.Variable(m.n, name="r"), cp.Variable(m.n, name="xi")
    constraints = [r == m.margins + xi, xi >= 0, cp.sum_squares(m.w) <= 1]
    return cp.Problem(cp.Minimize(cp.sum(cp.power(r, -2)) + C * cp.sum(xi)), constraints)


@mq.formulation
def p_loss(m, C=1.0, p=3):
    """Cortes and Vapnik's slack to a power."""
    return cp.Problem(cp.Minimize(ridge(m) + C * m.weights @ cp.power(cp.pos(1 - m.margins), p)))


@mq.formulation
def insensitive_pinball(m, C=1.0, tau: Share = 0.5, epsilon=0.1):
    """Huang, Shi and Suykens, the pinball loss with an insensitive zone."""
    u = 1 - m.margins
    return cp.Problem(cp.Minimize(ridge(m) + C * cp.sum(cp.maximum(u - epsilon, 0, -tau * u - epsilon))))


@mq.formulation
def margin_distribution(m, C=1.0, mu=0.5, theta: Share = 0.2):
    """Zhang and Zhou's optimal margin distribution machine."""
    xi, eps = cp.Variable(m.n, name="xi"), cp.Variable(m.n, name="eps")
    loss = C / m.n * (cp.sum_squares(xi) + mu * cp.sum_squares(eps)) / (1 - theta) ** 2
    return cp.Problem(
        cp.Minimize(ridge(m) + loss), [m.margins >= 1 - theta - xi, m.margins <= 1 + theta + eps]
    )


@mq.formulation
def box_robust(m, C=1.0, delta=0.1):
    """El Ghaoui, Lanckriet and Natsoulis: each feature is known to within an interval."""
    return cp.Problem(cp.Minimize(ridge(m) + C * cp.sum(cp.pos(1 - m.margins + delta * cp.norm1(m.w)))))


@mq.formulation
def norm_penalty(m, c=0.5):
    """Xu, Caramanis and Mannor: robustness is a norm that is not squared."""
    return cp.Problem(cp.Minimize(c * cp.norm(m.w) + cp.sum(cp.pos(1 - m.margins))))


@mq.formulation
def tube(m, C=1.0, epsilon=0.1):
    """Vapnik's epsilon-insensitive regression, on the labels."""
    residual = m.y - m.X @ m.w - m.b
    return cp.Problem(cp.Minimize(ridge(m) + C * cp.sum(cp.pos(cp.abs(residual) - epsilon))))


@mq.formulation
def p_norm(m, C=1.0):
    """Mangasarian's plane in an arbitrary norm."""
    return cp.Problem(cp.Minimize(cp.pnorm(m.w, 3) + C * np.ones(m.n) @ cp.pos(1 - m.margins)))


@mq.formulation
def worst_slack(m, C=1.0):
    """The soft margin that pays for its largest slack."""
    return cp.Problem(cp.Minimize(ridge(m) + C * cp.max(cp.pos(1 - m.margins))))


@mq.formulation
def mean_margin(m, C=1.0, lam=0.5):
    """Zhang and Zhou's large margin distribution machine, with the mean alone."""
    return cp.Problem(
        cp.Minimize(ridge(m) - lam * cp.sum(m.margins) / m.n + C * cp.sum(cp.pos(1 - m.margins)))
    )


PAPERS = [value for value in list(globals().values()) if isinstance(value, mq.Family)]
