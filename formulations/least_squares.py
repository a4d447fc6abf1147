"""minimise |w|^2 / 2 + C sum_i (1 - m_i)^2 / 2,  and its dual

Suykens and Vandewalle (1999), Least squares support vector machine classifiers.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def least_squares(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Ridge regression on the labels. Nearly every point is a support vector."""
    loss = cp.square(1 - m.margins) / 2
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def least_squares_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The multipliers take either sign, so this is a linear system."""
    a = m.alpha
    gain = cp.sum(a) - (1 / (2 * C * m.weights)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), m.balanced(a))
