"""minimise |w|^2 / 2 + C sum_i xi_i  subject to  m_i >= 1 - xi_i,  xi_i >= 0"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def soft_margin(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The slack form: a point may enter the street, at the price C for each unit."""
    xi = cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= 1 - xi, xi >= 0])
