"""minimise sum_i 1 / (m_i + xi_i) + C sum_i xi_i  subject to  |w| <= 1,  xi_i >= 0,  and its dual

Marron, Todd and Ahn (2007), Distance-weighted discrimination.
"""

import cvxpy as cp
import numpy as np

import marginqp as mq


@mq.formulation
def dwd(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Every point pushes the plane away, so wide data does not pile up on the margin."""
    xi = cp.Variable(m.n, name="xi")
    objective = m.weights @ cp.inv_pos(m.margins + xi) + C * m.weights @ xi
    return cp.Problem(cp.Minimize(objective), [cp.norm(m.w) <= 1, xi >= 0])


@mq.formulation
def dwd_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The soft-margin dual with roots: of each a_i, which keeps it positive, and of the Gram form."""
    a = m.alpha
    objective = 2 * np.sqrt(m.weights) @ cp.sqrt(a) - cp.norm(m.combination(a))
    return cp.Problem(cp.Maximize(objective), [a <= C * m.weights, *m.balanced(a)])
