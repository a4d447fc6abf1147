"""The soft-margin SVM, with the hinge loss."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hinge(m: mq.Model, C: mq.Positive | None = None, lam: mq.Positive | None = None) -> cp.Problem:
    """The soft-margin SVM with no constraints, which has the same solution as `soft_margin`.

    ::

        minimise    |w|^2 / 2 + C sum_i max(0, 1 - m_i)
        or          sum_i max(0, 1 - m_i) + lam |w|^2
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. It is 1 if neither parameter is given.
    lam
        The weight of the penalty, in place of C. `lam = 1 / (2 C)` gives the same w.
    """
    if C is not None and lam is not None:
        raise mq.InputError("hinge takes C or lam, not both. They are related by lam = 1 / (2 C).")
    loss = m.weights @ cp.pos(1 - m.margins)
    if lam is None:
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + (C or 1.0) * loss))
    return cp.Problem(cp.Minimize(loss + lam * cp.sum_squares(m.w)))
