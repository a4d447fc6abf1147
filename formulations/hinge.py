"""minimise |w|^2 / 2 + C sum_i max(0, 1 - m_i),  or  sum_i max(0, 1 - m_i) + lam |w|^2"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hinge(m: mq.Model, C: mq.Positive | None = None, lam: mq.Positive | None = None) -> cp.Problem:
    """The soft margin with no constraints. Give C (1 by default) or lam; lam = 1 / (2 C) has the same w."""
    if C is not None and lam is not None:
        raise mq.InputError("hinge takes C or lam, not both. They are related by lam = 1 / (2 C).")
    loss = m.weights @ cp.pos(1 - m.margins)
    if lam is None:
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + (C or 1.0) * loss))
    return cp.Problem(cp.Minimize(loss + lam * cp.sum_squares(m.w)))
