"""minimise |w|^2 / 2 + nu n b + sum_i max(0, -f(x_i)),  and its dual

The scale is LIBSVM's. With weights, n is their sum.

Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), Estimating the support of a high-dimensional
distribution.
"""

import cvxpy as cp

import marginqp as mq

from .nu_svm import Share


@mq.formulation(kind="one_class")
def one_class(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The plane parts the points from the origin. At most a share nu of them has a negative score."""
    loss = nu * m.weights.sum() * m.b + m.weights @ cp.pos(-m.scores)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss))


@mq.formulation(kind="one_class")
def one_class_dual(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The shortest combination of the points whose multipliers add up to nu n."""
    a = m.alpha
    total = [cp.sum(a) == nu * m.weights.sum()] if m.intercept else []
    return cp.Problem(cp.Maximize(-m.gram_form(a) / 2), [a >= 0, a <= m.weights, *total])
