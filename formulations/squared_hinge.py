"""minimise |w|^2 / 2 + C sum_i max(0, 1 - m_i)^2,  and its dual

Keerthi and DeCoste (2005), A modified finite Newton method for fast solution of large scale linear SVMs.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def squared_hinge(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The loss of LinearSVC, with an intercept that is not penalised."""
    loss = cp.square(cp.pos(1 - m.margins))
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def squared_hinge_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The hard-margin dual, with 1 / (2 C) added to the kernel's diagonal."""
    a = m.alpha
    gain = cp.sum(a) - (1 / (4 * C * m.weights)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= 0, *m.balanced(a)])
