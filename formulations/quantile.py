"""minimise |w|^2 / 2 + C sum_i max(tau r_i, (tau - 1) r_i),  r_i = t_i - f(x_i),  and its dual

Takeuchi, Le, Sears and Smola (2006), Nonparametric quantile estimation.
"""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Level = Annotated[float, mq.Range(0, 1)]


@mq.formulation(kind="regression")
def quantile(m: mq.Model, C: mq.Positive = 1.0, tau: Level = 0.5) -> cp.Problem:
    """At most a share tau of the targets lies below the fit, and at most 1 - tau above it."""
    residual = m.targets - m.scores
    loss = cp.maximum(tau * residual, (tau - 1) * residual)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation(kind="regression")
def quantile_dual(m: mq.Model, C: mq.Positive = 1.0, tau: Level = 0.5) -> cp.Problem:
    """The two slopes of the loss are the two ends of the box."""
    a, cap = m.alpha, C * m.weights
    box = [a >= (tau - 1) * cap, a <= tau * cap]
    return cp.Problem(cp.Maximize(m.targets @ a - m.gram_form(a) / 2), [*box, *m.balanced(a)])
