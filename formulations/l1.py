"""minimise |w|_1 + C sum_i max(0, 1 - m_i),  and its dual

Bradley and Mangasarian (1998), Feature selection via concave minimization and support vector machines.
"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def l1(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """A linear program whose w is sparse, and need not be unique."""
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def l1_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """No feature may correlate with the signed multipliers by more than 1."""
    a = m.alpha
    v = m.combination(a)
    return cp.Problem(cp.Maximize(cp.sum(a)), [a >= 0, a <= C * m.weights, v >= -1, v <= 1, *m.balanced(a)])
