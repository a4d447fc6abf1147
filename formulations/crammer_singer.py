"""Crammer and Singer's SVM for many classes, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation(kind="multiclass")
def crammer_singer(m: mq.ManyClasses, C: mq.Positive = 1.0) -> cp.Problem:
    """An SVM for many classes. A row pays for the one other class that has the highest score.

    ::

        minimise    |w|^2 / 2 + C sum_i max_{c != y_i} max(0, 1 + f_c(x_i) - f_{y_i}(x_i))
        where       f_c(x) = w_c.x + b_c is the score of class c, and y_i is the class of row i

    The scale is LIBLINEAR's. The intercepts are not penalised, and add up to 0.

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Crammer and Singer (2001), On the algorithmic implementation of multiclass kernel-based vector machines.
    """
    loss = cp.max(1 - m.indicator - m.margins, axis=1)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="multiclass")
def crammer_singer_dual(m: mq.ManyClasses, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `crammer_singer`, with a multiplier for each row and class.

    ::

        maximise    sum_i a_{i,y_i} - sum_c |v_c|^2 / 2
        subject to  a_{i,y_i} <= C,  a_ic <= 0 for c != y_i,  sum_c a_ic = 0,  sum_i a_ic = 0
        where       v_c = sum_i a_ic x_i, and y_i is the class of row i

    Parameters
    ----------
    C
        As for `crammer_singer`.
    """
    a, cap = m.alpha, C * m.weights[:, None]
    gain = cp.sum(cp.multiply(m.indicator, a))
    limits = [a <= cap * m.indicator, cp.sum(a, axis=1) == 0]
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [*limits, *m.balanced(a)])
