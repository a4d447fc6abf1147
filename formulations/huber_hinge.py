"""minimise |w|^2 / 2 + C sum_i h(1 - m_i),  and its dual

h(s) is 0 up to s = 0, then s^2 / (2 delta) up to s = delta, then s - delta / 2.

Wang, Zhu and Zou (2008), Hybrid huberized support vector machines for microarray classification and gene
selection.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def huber_hinge(m: mq.Model, C: mq.Positive = 1.0, delta: mq.Positive = 0.5) -> cp.Problem:
    """The hinge with its corner rounded over a width of delta."""
    loss = cp.huber(cp.pos(1 - m.margins), delta) / (2 * delta)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def huber_hinge_dual(m: mq.Model, C: mq.Positive = 1.0, delta: mq.Positive = 0.5) -> cp.Problem:
    """The soft-margin dual, with delta / C added to the kernel's diagonal."""
    a, cap = m.alpha, C * m.weights
    gain = cp.sum(a) - (delta / (2 * cap)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= 0, a <= cap, *m.balanced(a)])
