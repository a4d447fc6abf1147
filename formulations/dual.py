"""maximise sum_i a_i - sum_ij a_i a_j y_i y_j K(x_i, x_j) / 2  subject to  0 <= a_i <= C,  y.a = 0"""

import math

import cvxpy as cp

import marginqp as mq


@mq.formulation
def dual(m: mq.Model, C: mq.PositiveOrInfinite = 1.0) -> cp.Problem:
    """The dual of the soft margin, or of the hard margin when C is infinite."""
    a = m.alpha
    cap = [a <= C * m.weights] if math.isfinite(C) else []
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, *cap, *m.balanced(a)])
