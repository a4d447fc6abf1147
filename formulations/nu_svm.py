"""minimise |w|^2 / 2 - nu rho + sum_i xi_i / n  subject to  m_i >= rho - xi_i,  xi_i >= 0,  and its dual

The source also asks for rho >= 0, which the optimum meets unasked. With weights, n is their sum.

Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.
"""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Share = Annotated[float, mq.Range(0, 1, "(]")]


@mq.formulation
def nu_svm(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """At most a share nu of the points is inside the street, and at least that share supports it."""
    rho, xi = cp.Variable(name="rho"), cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 - nu * rho + (m.weights / m.weights.sum()) @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= rho - xi, xi >= 0])


@mq.formulation
def nu_svm_dual(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """Infeasible once nu is more than twice the smaller class's share."""
    a, cap = m.alpha, m.weights / m.weights.sum()
    return cp.Problem(cp.Maximize(-m.gram_form(a) / 2), [a >= 0, a <= cap, cp.sum(a) == nu, *m.balanced(a)])
