"""The SVM with a rounded hinge loss, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def huber_hinge(m: mq.Model, C: mq.Positive = 1.0, delta: mq.Positive = 0.5) -> cp.Problem:
    """The hinge loss with its corner rounded.

    ::

        minimise    |w|^2 / 2 + C sum_i h(1 - m_i)
        where       m_i = y_i (w.x_i + b) is the margin of row i
                    h(s) is 0 up to s = 0, then s^2 / (2 delta) up to s = delta, then s - delta / 2

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    delta
        The width of the rounded part, a positive number.

    References
    ----------
    Wang, Zhu and Zou (2008), Hybrid huberized support vector machines for microarray classification and
    gene selection.
    """
    loss = cp.huber(cp.pos(1 - m.margins), delta) / (2 * delta)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def huber_hinge_dual(m: mq.Model, C: mq.Positive = 1.0, delta: mq.Positive = 0.5) -> cp.Problem:
    """The dual of `huber_hinge`: the soft margin's, with delta / C added to the kernel's diagonal.

    ::

        maximise    sum_i a_i - delta sum_i a_i^2 / (2 C) - |v|^2 / 2
        subject to  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    Parameters
    ----------
    C, delta
        As for `huber_hinge`.
    """
    a, cap = m.alpha, C * m.weights
    gain = cp.sum(a) - (delta / (2 * cap)) @ cp.square(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= 0, a <= cap, *m.balanced(a)])
