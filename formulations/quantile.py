"""Quantile regression and its dual."""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Level = Annotated[float, mq.Range(0, 1)]


@mq.formulation(kind="regression")
def quantile(m: mq.Model, C: mq.Positive = 1.0, tau: Level = 0.5) -> cp.Problem:
    """Quantile regression, which fits a quantile of the targets and not their mean.

    ::

        minimise    |w|^2 / 2 + C sum_i max(tau r_i, (tau - 1) r_i)
        where       r_i = t_i - (w.x_i + b) is the residual of row i, whose target is t_i

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    tau
        The quantile, in (0, 1). At most a share tau of the targets lies below the fit, and at most 1 - tau
        above it.

    References
    ----------
    Takeuchi, Le, Sears and Smola (2006), Nonparametric quantile estimation.
    """
    residual = m.targets - m.scores
    loss = cp.maximum(tau * residual, (tau - 1) * residual)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="regression")
def quantile_dual(m: mq.Model, C: mq.Positive = 1.0, tau: Level = 0.5) -> cp.Problem:
    """The dual of `quantile`. The two slopes of the loss are the two bounds on a multiplier.

    ::

        maximise    sum_i t_i a_i - |v|^2 / 2
        subject to  (tau - 1) C <= a_i <= tau C,  sum_i a_i = 0
        where       |v|^2 = sum_ij a_i a_j K(x_i, x_j), for v = sum_i a_i x_i

    Parameters
    ----------
    C, tau
        As for `quantile`.
    """
    a, cap = m.alpha, C * m.weights
    box = [a >= (tau - 1) * cap, a <= tau * cap]
    return cp.Problem(cp.Maximize(m.targets @ a - m.gram_form(a) / 2), [*box, *m.balanced(a)])
