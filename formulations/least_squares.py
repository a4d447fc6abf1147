"""The least-squares SVM and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def least_squares(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Ridge regression on the labels. Nearly every point is a support vector.

    ::

        minimise    |w|^2 / 2 + C sum_i (1 - m_i)^2 / 2
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Suykens and Vandewalle (1999), Least squares support vector machine classifiers.
    """
    loss = cp.square(1 - m.margins) / 2
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def least_squares_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `least_squares`. The multipliers take either sign, so this is a linear system.

    ::

        maximise    sum_i a_i - sum_i a_i^2 / (2 C) - |v|^2 / 2
        subject to  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    Parameters
    ----------
    C
        As for `least_squares`.
    """
    a = m.alpha
    gain = cp.sum(a) - (1 / (2 * C * m.weights)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), m.balanced(a))
