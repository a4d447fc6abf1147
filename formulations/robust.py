"""minimise |w|^2 / 2 + C sum_i xi_i  subject to  m_i - radius |w| >= 1 - xi_i,  xi_i >= 0,  and its dual

Shivaswamy, Bhattacharyya and Smola (2006), Second order cone programming approaches for handling missing and
uncertain data.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def robust(m: mq.Model, C: mq.Positive = 1.0, radius: mq.NonNegative = 0.1) -> cp.Problem:
    """The soft margin when each point may lie anywhere within `radius` of where it was seen."""
    xi = cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= 1 - xi + radius * cp.norm(m.w), xi >= 0])


@mq.formulation
def robust_dual(m: mq.Model, C: mq.Positive = 1.0, radius: mq.NonNegative = 0.1) -> cp.Problem:
    """The soft-margin dual, with the length of sum_i a_i y_i x_i cut by radius sum_i a_i."""
    a = m.alpha
    length = cp.pos(cp.norm(m.combination(a)) - radius * cp.sum(a))
    box = [a >= 0, a <= C * m.weights]
    return cp.Problem(cp.Maximize(cp.sum(a) - cp.square(length) / 2), [*box, *m.balanced(a)])
