"""maximise min_i m_i / |w|"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def maximin(m: mq.Model) -> cp.Problem:
    """The plane whose nearest point is farthest away. The objective is that distance."""
    t = cp.Variable(name="t")  # the ratio is not convex, so |w| is held to 1 instead
    return cp.Problem(cp.Maximize(t), [m.margins >= t, cp.norm(m.w) <= 1])
