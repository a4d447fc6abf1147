"""minimise |p - q|^2 / 2 over p and q in the (reduced) convex hulls of the two classes,  and its dual

p - q = sum_i a_i y_i x_i, where the a_i of each class add up to 1 and 0 <= a_i <= mu.

Bennett and Bredensteiner (2000), Duality and geometry in SVM classifiers.
"""

import math

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hulls(m: mq.Model, mu: mq.PositiveOrInfinite = math.inf) -> cp.Problem:
    """The nearest points of the two hulls. A mu below 1 shrinks each hull toward its class's mean."""
    a = m.alpha
    cap = [a <= mu * m.weights] if math.isfinite(mu) else []
    return cp.Problem(cp.Minimize(m.gram_form(a) / 2), [a >= 0, *cap, cp.sum(a) == 2, *m.balanced(a)])


@mq.formulation
def hulls_dual(m: mq.Model, mu: mq.PositiveOrInfinite = math.inf) -> cp.Problem:
    """Two parallel planes, pushed apart until each supports a hull."""
    rho = cp.Variable(name="rho")
    gain = 2 * rho - cp.sum_squares(m.w) / 2
    if math.isinf(mu):
        return cp.Problem(cp.Maximize(gain), [m.margins >= rho])
    xi = cp.Variable(m.n, name="xi")
    return cp.Problem(cp.Maximize(gain - mu * m.weights @ xi), [m.margins >= rho - xi, xi >= 0])
