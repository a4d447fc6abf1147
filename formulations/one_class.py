"""The one-class SVM and its dual."""

import cvxpy as cp

import marginqp as mq

from .nu_svm import Share


@mq.formulation(kind="one_class")
def one_class(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The one-class SVM, whose plane parts the points from the origin. An outlier has a negative score.

    ::

        minimise    |w|^2 / 2 + nu n b + sum_i max(0, -(w.x_i + b))

    The scale is LIBSVM's. With weights, n is their sum.

    Parameters
    ----------
    nu
        In (0, 1]. At most this share of the points has a negative score.

    References
    ----------
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), Estimating the support of a high-
    dimensional distribution.
    """
    loss = nu * m.weights.sum() * m.b + m.weights @ cp.pos(-m.scores)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss))


@mq.formulation(kind="one_class")
def one_class_dual(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The dual of `one_class`: the shortest combination of the points whose multipliers add up to nu n.

    ::

        maximise    -|v|^2 / 2
        subject to  0 <= a_i <= 1,  sum_i a_i = nu n
        where       |v|^2 = sum_ij a_i a_j K(x_i, x_j), for v = sum_i a_i x_i

    Parameters
    ----------
    nu
        As for `one_class`.
    """
    a = m.alpha
    total = [cp.sum(a) == nu * m.weights.sum()] if m.intercept else []
    return cp.Problem(cp.Maximize(-m.gram_form(a) / 2), [a >= 0, a <= m.weights, *total])
