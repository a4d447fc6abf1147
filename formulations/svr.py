"""minimise |w|^2 / 2 + C sum_i max(0, |t_i - f(x_i)| - epsilon),  and its dual

Vapnik (1995), The nature of statistical learning theory.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation(kind="regression")
def svr(m: mq.Model, C: mq.Positive = 1.0, epsilon: mq.NonNegative = 0.1) -> cp.Problem:
    """A target within epsilon of the fit costs nothing, so only those outside the tube support it."""
    loss = cp.pos(cp.abs(m.targets - m.scores) - epsilon)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="regression")
def svr_dual(m: mq.Model, C: mq.Positive = 1.0, epsilon: mq.NonNegative = 0.1) -> cp.Problem:
    """A multiplier is positive for a target above the tube, and negative for one below."""
    a, cap = m.alpha, C * m.weights
    gain = m.targets @ a - epsilon * cp.norm1(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= -cap, a <= cap, *m.balanced(a)])
