"""The soft-margin SVM, with slack variables."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def soft_margin(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The soft-margin SVM: a point may fall short of its margin, at the price C for each unit.

    ::

        minimise    |w|^2 / 2 + C sum_i xi_i
        subject to  m_i >= 1 - xi_i,  xi_i >= 0
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Cortes and Vapnik (1995), Support-vector networks.
    """
    xi = cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= 1 - xi, xi >= 0])
