"""The nearest points of the two classes' convex hulls, and the dual of that problem."""

import math

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hulls(m: mq.Model, mu: mq.PositiveOrInfinite = math.inf) -> cp.Problem:
    """The nearest points of the two classes' convex hulls.

    ::

        minimise    |v|^2 / 2
        subject to  0 <= a_i <= mu,  and the a_i of each class add up to 1
        where       v = sum_i a_i y_i x_i joins a point of one hull to a point of the other

    Where the hulls meet, the optimum is 0 and w = 0.

    Parameters
    ----------
    mu
        The largest share that one point may have. It is positive, and may be `math.inf`. Below 1 it shrinks
        each hull toward its class's mean. The problem is infeasible once mu times a class's size is below
        1.

    References
    ----------
    Bennett and Bredensteiner (2000), Duality and geometry in SVM classifiers.
    """
    a = m.alpha
    cap = [a <= mu * m.weights] if math.isfinite(mu) else []
    return cp.Problem(cp.Minimize(m.gram_form(a) / 2), [a >= 0, *cap, cp.sum(a) == 2, *m.balanced(a)])


@mq.formulation
def hulls_dual(m: mq.Model, mu: mq.PositiveOrInfinite = math.inf) -> cp.Problem:
    """The dual of `hulls`: two parallel planes, pushed apart until each touches a hull.

    ::

        maximise    2 rho - |w|^2 / 2 - mu sum_i xi_i
        subject to  m_i >= rho - xi_i,  xi_i >= 0
        where       m_i = y_i (w.x_i + b) is the margin of row i

    With an infinite mu there are no slacks.

    Parameters
    ----------
    mu
        As for `hulls`.
    """
    rho = cp.Variable(name="rho")
    gain = 2 * rho - cp.sum_squares(m.w) / 2
    if math.isinf(mu):
        return cp.Problem(cp.Maximize(gain), [m.margins >= rho])
    xi = cp.Variable(m.n, name="xi")
    return cp.Problem(cp.Maximize(gain - mu * m.weights @ xi), [m.margins >= rho - xi, xi >= 0])
