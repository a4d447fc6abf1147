"""Support vector regression and its dual."""

import cvxpy as cp

import marginqp as mq


@mq.formulation(kind="regression")
def svr(m: mq.Model, C: mq.Positive = 1.0, epsilon: mq.NonNegative = 0.1) -> cp.Problem:
    """Support vector regression. A target within epsilon of the fit costs nothing.

    ::

        minimise    |w|^2 / 2 + C sum_i max(0, |r_i| - epsilon)
        where       r_i = t_i - (w.x_i + b) is the residual of row i, whose target is t_i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    epsilon
        Half the width of the tube around the fit, in the units of the targets. At least 0.

    References
    ----------
    Vapnik (1995), The nature of statistical learning theory.
    """
    loss = cp.pos(cp.abs(m.targets - m.scores) - epsilon)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="regression")
def svr_dual(m: mq.Model, C: mq.Positive = 1.0, epsilon: mq.NonNegative = 0.1) -> cp.Problem:
    """The dual of `svr`. A multiplier is positive for a target above the tube, and negative below it.

    ::

        maximise    sum_i t_i a_i - epsilon sum_i |a_i| - |v|^2 / 2
        subject to  -C <= a_i <= C,  sum_i a_i = 0
        where       |v|^2 = sum_ij a_i a_j K(x_i, x_j), for v = sum_i a_i x_i

    Parameters
    ----------
    C, epsilon
        As for `svr`.
    """
    a, cap = m.alpha, C * m.weights
    gain = m.targets @ a - epsilon * cp.norm1(a)
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [a >= -cap, a <= cap, *m.balanced(a)])
