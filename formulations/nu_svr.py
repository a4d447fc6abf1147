"""Support vector regression that finds its own epsilon, and its dual."""

import cvxpy as cp

import marginqp as mq

from .nu_svm import Share


@mq.formulation(kind="regression")
def nu_svr(m: mq.Model, C: mq.Positive = 1.0, nu: Share = 0.5) -> cp.Problem:
    """Support vector regression in which the tube's half-width epsilon is a variable.

    ::

        minimise    |w|^2 / 2 + C (nu n epsilon + sum_i max(0, |r_i| - epsilon))
        where       r_i = t_i - (w.x_i + b) is the residual of row i, whose target is t_i

    An optimum has `epsilon >= 0` unasked. With weights, n is their sum.

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    nu
        In (0, 1]. At most this share of the targets lies outside the tube.

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.
    """
    epsilon = cp.Variable(name="epsilon")
    above, below = cp.pos(m.targets - m.scores - epsilon), cp.pos(m.scores - m.targets - epsilon)
    loss = nu * m.weights.sum() * epsilon + m.weights @ (above + below)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * loss))


@mq.formulation(kind="regression")
def nu_svr_dual(m: mq.Model, C: mq.Positive = 1.0, nu: Share = 0.5) -> cp.Problem:
    """The dual of `nu_svr`. Each side of the tube has its own multipliers, and nu sets their total.

    ::

        maximise    sum_i t_i a_i - |v|^2 / 2
        subject to  0 <= above_i, below_i <= C,  sum_i (above_i + below_i) = C nu n,  sum_i a_i = 0
        where       a = above - below, and
                    |v|^2 = sum_ij a_i a_j K(x_i, x_j), for v = sum_i a_i x_i

    Parameters
    ----------
    C, nu
        As for `nu_svr`.
    """
    above, below = cp.Variable(m.n, name="above", nonneg=True), cp.Variable(m.n, name="below", nonneg=True)
    a, cap = above - below, C * m.weights
    constraints = [above <= cap, below <= cap, cp.sum(above + below) == nu * cap.sum(), *m.balanced(a)]
    return cp.Problem(cp.Maximize(m.targets @ a - m.gram_form(a) / 2), constraints)
