"""The SVM for uncertain points, and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def robust(m: mq.Model, C: mq.Positive = 1.0, radius: mq.NonNegative = 0.1) -> cp.Problem:
    """The soft margin when each point may lie anywhere within `radius` of where it was seen.

    ::

        minimise    |w|^2 / 2 + C sum_i xi_i
        subject to  m_i - radius |w| >= 1 - xi_i,  xi_i >= 0
        where       m_i = y_i (w.x_i + b) is the margin of row i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    radius
        How far a point may be from where it was seen, at least 0.

    References
    ----------
    Shivaswamy, Bhattacharyya and Smola (2006), Second order cone programming approaches for handling
    missing and uncertain data.
    """
    xi = cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= 1 - xi + radius * cp.norm(m.w), xi >= 0])


@mq.formulation
def robust_dual(m: mq.Model, C: mq.Positive = 1.0, radius: mq.NonNegative = 0.1) -> cp.Problem:
    """The dual of `robust`: the soft margin's, with the length of v cut short.

    ::

        maximise    sum_i a_i - max(0, |v| - radius sum_i a_i)^2 / 2
        subject to  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       v = sum_i a_i y_i x_i

    Parameters
    ----------
    C, radius
        As for `robust`.
    """
    a = m.alpha
    length = cp.pos(cp.norm(m.combination(a)) - radius * cp.sum(a))
    box = [a >= 0, a <= C * m.weights]
    return cp.Problem(cp.Maximize(cp.sum(a) - cp.square(length) / 2), [*box, *m.balanced(a)])
