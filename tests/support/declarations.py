"""Declarations as users write them: built-in ones retyped, and others from papers."""

import cvxpy as cp
import numpy as np

import marginqp as mq


def minimise(m, cost, constraints=()):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cost), list(constraints))


@mq.formulation
def own_hinge(m):
    xi = cp.Variable(m.n, nonneg=True)
    return cp.Problem(cp.Minimize(cp.square(cp.norm(m.w)) + 2 * cp.sum(xi)), [xi >= 1 - m.margins])


@mq.formulation
def own_dual(m):
    a = cp.Variable(m.n, bounds=[0, 1])
    return cp.Problem(cp.Minimize(m.gram_form(a) - 2 * cp.sum(a)), [m.y @ a == 0])


@mq.formulation
def own_squared_hinge(m):
    return minimise(m, cp.sum_squares(cp.maximum(1 - m.margins, 0)))


@mq.formulation
def own_logistic(m):
    return minimise(m, cp.sum(cp.logistic(-cp.multiply(m.y, m.X @ m.w + m.b))))


RETYPED = {
    own_hinge: "soft_margin",
    own_dual: "dual",
    own_squared_hinge: "squared_hinge",
    own_logistic: "logistic",
}


@mq.formulation
def reject_option(m):
    """Bartlett and Wegkamp's double hinge."""
    return minimise(m, cp.sum(cp.maximum(0, 1 - m.margins, 1 - 2.5 * m.margins)))


@mq.formulation
def uneven_margins(m):
    """Li and Shawe-Taylor's, with a price for each class."""
    positive, negative = m.margins[m.y > 0], m.margins[m.y < 0]
    return minimise(m, 2 * cp.sum(cp.pos(1 - positive)) + cp.sum(cp.pos(0.4 - negative)))


@mq.formulation
def penalised_intercept(m):
    """As LIBLINEAR has it."""
    return minimise(m, cp.square(m.b) / 2 + cp.sum(cp.pos(1 - m.margins)))


@mq.formulation
def margin_distribution(m):
    """Zhang and Zhou's optimal margin distribution machine."""
    return minimise(
        m, cp.sum_squares(cp.pos(0.8 - m.margins)) + 0.1 * cp.sum_squares(cp.pos(m.margins - 1.5))
    )


@mq.formulation
def fair(m):
    """Zafar and others' bound on the covariance of the scores with an attribute."""
    z = m.y + 2 * np.sin(np.arange(m.n))
    covariance = ((z - z.mean()) * m.y / m.n) @ m.margins
    return minimise(m, cp.sum(cp.pos(1 - m.margins)), [cp.abs(covariance) <= 0.5])


@mq.formulation
def nu_with_a_floor(m):
    """The nu-SVM as first published, with rho >= 0."""
    rho = cp.Variable(nonneg=True)
    return minimise(m, cp.sum(cp.pos(rho - m.margins)) - 0.5 * m.n * rho)


@mq.formulation
def insensitive_pinball(m):
    """Huang, Shi and Suykens's pinball loss with an insensitive zone."""
    s = 1 - m.margins
    return minimise(m, cp.sum(cp.maximum(s - 0.1, 0, -0.1 * s - 0.1)))


@mq.formulation
def margin_mean(m):
    """The hinge with a reward for the mean margin."""
    return minimise(m, cp.sum(cp.pos(1 - m.margins)) - 0.02 * cp.sum(m.margins))


@mq.formulation
def monotone(m):
    """A tenth of the weights may not be negative."""
    return minimise(m, cp.sum(cp.pos(1 - m.margins)), [m.w[::10] >= 0])


@mq.formulation
def exponential(m):
    """Boosting's loss."""
    return minimise(m, cp.sum(cp.exp(-m.margins)))


@mq.formulation
def floored_squares(m):
    """The squared hinge, with the mean score of the positive class held up."""
    return minimise(m, cp.sum_squares(cp.pos(1 - m.margins)), [cp.mean(m.margins[m.y > 0]) >= 1.2])


@mq.formulation
def privileged(m):
    """Vapnik and Vashist's SVM+, with three privileged features."""
    v, c = cp.Variable(3), cp.Variable()
    slack = np.sin(np.arange(m.n)[:, None] * [1, 2, 3]) @ v + c
    return minimise(m, cp.sum_squares(v) / 2 + cp.sum(slack), [m.margins >= 1 - slack, slack >= 0])


OTHERS = [reject_option, uneven_margins, penalised_intercept, margin_distribution, fair, nu_with_a_floor]
OTHERS += [insensitive_pinball, margin_mean, monotone, exponential, floored_squares, privileged]
