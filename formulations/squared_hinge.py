"""The SVM with the squared hinge loss, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def squared_hinge(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The loss of scikit-learn's LinearSVC, with an intercept that is not penalised.

    ::

        minimise    |w|^2 / 2 + C sum_i max(0, 1 - m_i)^2
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Keerthi and DeCoste (2005), A modified finite Newton method for fast solution of large scale linear
    SVMs.
    """
    loss = cp.square(cp.pos(1 - m.margins))
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def squared_hinge_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `squared_hinge`: the hard margin's, with 1 / (2 C) added to the kernel's diagonal.

    ::

        maximise    sum_i a_i - sum_i a_i^2 / (4 C) - |v|^2 / 2
        subject to  a_i >= 0,  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    Parameters
    ----------
    C
        As for `squared_hinge`.
    """
    a = m.alpha
    gain = cp.sum(a) - (1 / (4 * C * m.weights)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= 0, *m.balanced(a)])
