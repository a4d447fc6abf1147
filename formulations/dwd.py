"""Distance-weighted discrimination and its dual."""

import cvxpy as cp
import numpy as np

import marginqp as mq


@mq.formulation
def dwd(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Distance-weighted discrimination, in which every point pushes the plane away.

    ::

        minimise    sum_i 1 / (m_i + xi_i) + C sum_i xi_i
        subject to  |w| <= 1,  xi_i >= 0
        where       m_i = y_i (w.x_i + b) is the margin of row i

    With many more features than rows, the points then do not pile up on the margin.

    Parameters
    ----------
    C
        The price of a unit of slack, a positive number.

    References
    ----------
    Marron, Todd and Ahn (2007), Distance-weighted discrimination.
    """
    xi = cp.Variable(m.n, name="xi")
    objective = m.weights @ cp.inv_pos(m.margins + xi) + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [cp.norm(m.w) <= 1, xi >= 0])


@mq.formulation
def dwd_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The dual of `dwd`: the soft margin's, with square roots.

    ::

        maximise    2 sum_i sqrt(a_i) - |v|
        subject to  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       v = sum_i a_i y_i x_i

    Parameters
    ----------
    C
        As for `dwd`.
    """
    a = m.alpha
    objective = 2 * np.sqrt(m.weights) @ cp.sqrt(a) - cp.norm(m.combination(a))
    return cp.Problem(cp.Maximize(objective), [a <= C * m.weights, *m.balanced(a)])
