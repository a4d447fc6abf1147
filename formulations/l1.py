"""The 1-norm SVM and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def l1(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The 1-norm SVM: a linear program whose w is sparse, and need not be unique.

    ::

        minimise    |w|_1 + C sum_i max(0, 1 - m_i)
        where       m_i = y_i (w.x_i + b) is the margin of row i

    It takes no kernel, since `|w|_1` depends on the coordinates of the features.

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.

    References
    ----------
    Bradley and Mangasarian (1998), Feature selection via concave minimization and support vector machines.
    """
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def l1_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `l1`. No feature may correlate with the signed multipliers by more than 1.

    ::

        maximise    sum_i a_i
        subject to  -1 <= v_j <= 1,  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       v = sum_i a_i y_i x_i

    Parameters
    ----------
    C
        As for `l1`.
    """
    a = m.alpha
    v = m.combination(a)
    return cp.Problem(cp.Maximize(cp.sum(a)), [a >= 0, a <= C * m.weights, v >= -1, v <= 1, *m.balanced(a)])
