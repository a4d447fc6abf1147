"""minimise |w|^2 / 2 + C (nu n epsilon + sum_i max(0, |t_i - f(x_i)| - epsilon)),  and its dual

Here epsilon is a variable, and an optimum has epsilon >= 0 unasked. With weights, n is their sum.

Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.
"""

import cvxpy as cp

import marginqp as mq

from .nu_svm import Share


@mq.formulation(kind="regression")
def nu_svr(m: mq.Model, C: mq.Positive = 1.0, nu: Share = 0.5) -> cp.Problem:
    """The tube is as narrow as it can be while at most a share nu of the targets lies outside it."""
    epsilon = cp.Variable(name="epsilon")
    above, below = cp.pos(m.targets - m.scores - epsilon), cp.pos(m.scores - m.targets - epsilon)
    loss = nu * m.weights.sum() * epsilon + m.weights @ (above + below)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * loss))


@mq.formulation(kind="regression")
def nu_svr_dual(m: mq.Model, C: mq.Positive = 1.0, nu: Share = 0.5) -> cp.Problem:
    """Each side of the tube has its own multipliers, and nu sets their total."""
    above, below = cp.Variable(m.n, name="above", nonneg=True), cp.Variable(m.n, name="below", nonneg=True)
    a, cap = above - below, C * m.weights
    constraints = [above <= cap, below <= cap, cp.sum(above + below) == nu * cap.sum(), *m.balanced(a)]
    return cp.Problem(cp.Maximize(m.targets @ a - m.gram_form(a) / 2), constraints)
