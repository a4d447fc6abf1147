"""minimise r |w|_1 + (1 - r) |w|^2 / 2 + C sum_i max(0, 1 - m_i) with r = l1_ratio,  and its dual

Wang, Zhu and Zou (2006), The doubly regularized support vector machine.
"""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Ratio = Annotated[float, mq.Range(0, 1, "[)")]


@mq.formulation
def elastic_net(m: mq.Model, C: mq.Positive = 1.0, l1_ratio: Ratio = 0.5) -> cp.Problem:
    """A sparse w that is unique, and keeps correlated features together. For l1_ratio = 1, use `l1`."""
    penalty = l1_ratio * cp.norm1(m.w) + (1 - l1_ratio) * cp.sum_squares(m.w) / 2
    return cp.Problem(cp.Minimize(penalty + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def elastic_net_dual(m: mq.Model, C: mq.Positive = 1.0, l1_ratio: Ratio = 0.5) -> cp.Problem:
    """The soft-margin dual, with each coordinate of sum_i a_i y_i x_i moved toward 0 by up to l1_ratio."""
    a, move = m.alpha, cp.Variable(m.d, name="move")
    shrunk = m.combination(a) - move
    objective = cp.sum(a) - cp.sum_squares(shrunk) / (2 * (1 - l1_ratio))
    box = [a >= 0, a <= C * m.weights, move >= -l1_ratio, move <= l1_ratio]
    return cp.Problem(cp.Maximize(objective), [*box, *m.balanced(a)])
