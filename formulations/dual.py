"""The dual of the SVM."""

import math

import cvxpy as cp

import marginqp as mq


@mq.formulation
def dual(m: mq.Model, C: mq.PositiveOrInfinite = 1.0) -> cp.Problem:
    """The dual of `soft_margin`, or of `hard_margin` when C is infinite.

    ::

        maximise    sum_i a_i - |v|^2 / 2
        subject to  0 <= a_i <= C,  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    At the optimum, w = v.

    Parameters
    ----------
    C
        The cap on each multiplier, which is the primal's price. It is positive, and may be `math.inf`.

    References
    ----------
    Cortes and Vapnik (1995), Support-vector networks.
    """
    a = m.alpha
    cap = [a <= C * m.weights] if math.isfinite(C) else []
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, *cap, *m.balanced(a)])
