"""The elastic-net SVM and its dual."""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Ratio = Annotated[float, mq.Range(0, 1, "[)")]


@mq.formulation
def elastic_net(m: mq.Model, C: mq.Positive = 1.0, l1_ratio: Ratio = 0.5) -> cp.Problem:
    """An SVM whose w is sparse and unique, and keeps correlated features together.

    ::

        minimise    r |w|_1 + (1 - r) |w|^2 / 2 + C sum_i max(0, 1 - m_i)
        where       m_i = y_i (w.x_i + b) is the margin of row i, and r is l1_ratio

    It takes no kernel, since `|w|_1` depends on the coordinates of the features.

    Parameters
    ----------
    C
        The price of the loss, a positive number. A larger C fits the data more closely.
    l1_ratio
        The share of the 1-norm in the penalty, in [0, 1). For 1, use `l1`.

    References
    ----------
    Wang, Zhu and Zou (2006), The doubly regularized support vector machine.
    """
    penalty = l1_ratio * cp.norm1(m.w) + (1 - l1_ratio) * cp.sum_squares(m.w) / 2
    return cp.Problem(cp.Minimize(penalty + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def elastic_net_dual(m: mq.Model, C: mq.Positive = 1.0, l1_ratio: Ratio = 0.5) -> cp.Problem:
    """The dual of `elastic_net`: the soft margin's, with each entry of v moved toward 0 by up to r.

    ::

        maximise    sum_i a_i - |v - move|^2 / (2 (1 - r))
        subject to  -r <= move_j <= r,  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       v = sum_i a_i y_i x_i, and r is l1_ratio

    Parameters
    ----------
    C, l1_ratio
        As for `elastic_net`.
    """
    a, move = m.alpha, cp.Variable(m.d, name="move")
    shrunk = m.combination(a) - move
    objective = cp.sum(a) - cp.sum_squares(shrunk) / (2 * (1 - l1_ratio))
    box = [a >= 0, a <= C * m.weights, move >= -l1_ratio, move <= l1_ratio]
    return cp.Problem(cp.Maximize(objective), [*box, *m.balanced(a)])
