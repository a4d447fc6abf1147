"""minimise |w|^2 / 2 + C sum_i max(1 - m_i, -tau (1 - m_i)),  and its dual

Huang, Shi and Suykens (2014), Support vector machine classifier with pinball loss.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def pinball(m: mq.Model, C: mq.Positive = 1.0, tau: mq.NonNegative = 0.5) -> cp.Problem:
    """Points beyond the margin pay too, so the street follows a quantile of each class and not its edge."""
    shortfall = 1 - m.margins
    loss = cp.maximum(shortfall, -tau * shortfall)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def pinball_dual(m: mq.Model, C: mq.Positive = 1.0, tau: mq.NonNegative = 0.5) -> cp.Problem:
    """The soft-margin dual, with a box that reaches below 0."""
    a, cap = m.alpha, C * m.weights
    box = [a >= -tau * cap, a <= cap]
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [*box, *m.balanced(a)])
