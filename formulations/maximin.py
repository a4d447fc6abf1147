"""The widest margin, stated directly."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def maximin(m: mq.Model) -> cp.Problem:
    """The plane whose nearest point is farthest away. The objective is that distance.

    ::

        maximise    t
        subject to  m_i >= t,  |w| <= 1
        where       m_i = y_i (w.x_i + b) is the margin of row i

    The data must be separable. The plane is that of `hard_margin`.
    """
    t = cp.Variable(name="t")  # the ratio is not convex, so |w| is held to 1 instead
    return cp.Problem(cp.Maximize(t), [m.margins >= t, cp.norm(m.w) <= 1])
