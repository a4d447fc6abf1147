"""minimise |w|^2 / 2  subject to  m_i >= 1"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hard_margin(m: mq.Model) -> cp.Problem:
    """The widest street that no point enters."""
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2), [m.margins >= 1])
