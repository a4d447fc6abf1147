"""Weston and Watkins's SVM for many classes, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation(kind="multiclass")
def weston_watkins(m: mq.ManyClasses, C: mq.Positive = 1.0) -> cp.Problem:
    """An SVM for many classes. A row pays for every class whose score comes within 1 of its own.

    ::

        minimise    |w|^2 / 2 + C sum_i sum_{c != y_i} max(0, 1 + f_c(x_i) - f_{y_i}(x_i))
        where       f_c(x) = w_c.x + b_c is the score of class c, and y_i is the class of row i

    The margin asked for is 1, where the source asks for 2. The intercepts add up to 0.

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Weston and Watkins (1999), Support vector machines for multi-class pattern recognition.
    """
    loss = cp.sum(cp.pos(1 - m.indicator - m.margins), axis=1)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="multiclass")
def weston_watkins_dual(m: mq.ManyClasses, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `weston_watkins`, with a multiplier for each row and class.

    ::

        maximise    -sum_i sum_{c != y_i} a_ic - sum_c |v_c|^2 / 2
        subject to  -C <= a_ic <= 0 for c != y_i,  sum_c a_ic = 0,  sum_i a_ic = 0
        where       v_c = sum_i a_ic x_i, and y_i is the class of row i

    Parameters
    ----------
    C
        As for `weston_watkins`.
    """
    a, cap = m.alpha, C * m.weights[:, None]
    taken = -cp.multiply(1 - m.indicator, a)
    limits = [taken >= 0, a >= -cap * (1 - m.indicator), cp.sum(a, axis=1) == 0]
    return cp.Problem(cp.Maximize(cp.sum(taken) - m.gram_form(a) / 2), [*limits, *m.balanced(a)])
