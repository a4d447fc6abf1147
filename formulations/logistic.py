"""minimise |w|^2 / 2 + C sum_i log(1 + exp(-m_i)),  and its dual"""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def logistic(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """Logistic regression, with an intercept that is not penalised."""
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ cp.logistic(-m.margins)))


@mq.formulation
def logistic_dual(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
    """The SVM dual with an entropy in place of sum_i a_i. Its domain is the box 0 <= a_i <= C."""
    a, cap = m.alpha, C * m.weights
    entropy = cp.entr(a / cap) + cp.entr(1 - a / cap)
    return cp.Problem(cp.Maximize(cap @ entropy - m.gram_form(a) / 2), m.balanced(a))
