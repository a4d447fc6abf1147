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


def stated(m: mq.Model, mu: float, declares_dual: bool) -> mq.BoxDual | None:
    cap = mu * m.weights
    if not m.intercept or min(cap[m.y > 0].sum(), cap[m.y < 0].sum()) < 1 - 1e-14:
        return None  # one equality in place of two; or an empty hull, which takes a witness to show
    return mq.BoxDual(upper=cap, linear=0.0, class_total=1.0, scale=-1.0, declares_dual=declares_dual)


@hulls.states
def _(m: mq.Model, mu: float) -> mq.BoxDual | None:
    return stated(m, mu, declares_dual=True)


@mq.formulation
def hulls_dual(m: mq.Model, mu: mq.PositiveOrInfinite = math.inf) -> cp.Problem:
    """Two parallel planes, pushed apart until each supports a hull."""
    rho = cp.Variable(name="rho")
    gain = 2 * rho - cp.sum_squares(m.w) / 2
    if math.isinf(mu):
        return cp.Problem(cp.Maximize(gain), [m.margins >= rho])
    xi = cp.Variable(m.n, name="xi")
    return cp.Problem(cp.Maximize(gain - mu * m.weights @ xi), [m.margins >= rho - xi, xi >= 0])


@hulls_dual.states
def _(m: mq.Model, mu: float) -> mq.BoxDual | None:
    return stated(m, mu, declares_dual=False)
