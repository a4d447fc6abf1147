"""The SVM with the pinball loss, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def pinball(m: mq.Model, C: mq.Positive = 1.0, tau: mq.NonNegative = 0.5) -> cp.Problem:
    """Points beyond the margin pay too, so the margin follows a quantile of each class and not its edge.

    ::

        minimise    |w|^2 / 2 + C sum_i max(1 - m_i, -tau (1 - m_i))
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    tau
        The slope of the loss beyond the margin, at least 0. At 0 the loss is the hinge.

    References
    ----------
    Huang, Shi and Suykens (2014), Support vector machine classifier with pinball loss.
    """
    shortfall = 1 - m.margins
    loss = cp.maximum(shortfall, -tau * shortfall)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def pinball_dual(m: mq.Model, C: mq.Positive = 1.0, tau: mq.NonNegative = 0.5) -> cp.Problem:
    """The dual of `pinball`: the soft margin's, with multipliers that may be negative.

    ::

        maximise    sum_i a_i - |v|^2 / 2
        subject to  -tau C <= a_i <= C,  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    Parameters
    ----------
    C, tau
        As for `pinball`.
    """
    a, cap = m.alpha, C * m.weights
    box = [a >= -tau * cap, a <= cap]
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [*box, *m.balanced(a)])
