"""Logistic regression and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def logistic(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Logistic regression, with an intercept that is not penalised. A score is a log-odds.

    ::

        minimise    |w|^2 / 2 + C sum_i log(1 + exp(-m_i))
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    """
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ cp.logistic(-m.margins)))


@mq.formulation
def logistic_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `logistic`: the SVM's dual, with an entropy in place of the sum of the multipliers.

    ::

        maximise    C sum_i H(a_i / C) - |v|^2 / 2
        subject to  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i
                    H(p) = -p log(p) - (1 - p) log(1 - p), which keeps each a_i between 0 and C

    Parameters
    ----------
    C
        As for `logistic`.
    """
    a, cap = m.alpha, C * m.weights
    entropy = cp.entr(a / cap) + cp.entr(1 - a / cap)
    return cp.Problem(cp.Maximize(cap @ entropy - m.gram_form(a) / 2), m.balanced(a))
