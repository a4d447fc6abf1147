"""The nu-SVM and its dual."""

from typing import Annotated

import cvxpy as cp

import marginqp as mq

Share = Annotated[float, mq.Range(0, 1, "(]")]


@mq.formulation
def nu_svm(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The soft margin with a share nu in place of the price C.

    ::

        minimise    |w|^2 / 2 - nu rho + sum_i xi_i / n
        subject to  m_i >= rho - xi_i,  xi_i >= 0
        where       m_i = y_i (w.x_i + b) is the margin of row i

    The margins lie at `m_i = rho`, and not at 1. The source also asks for `rho >= 0`, which the optimum
    meets unasked. With weights, n is their sum. Where the classes overlap and nu is small, the optimum is 0
    and w = 0.

    Parameters
    ----------
    nu
        In (0, 1]. At most this share of the points falls short of the margin, and at least this share are
        support vectors. The problem is unbounded once nu is more than twice the smaller class's share.

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), New support vector algorithms.
    """
    rho, xi = cp.Variable(name="rho"), cp.Variable(m.n, name="xi")
    objective = cp.sum_squares(m.w) / 2 - nu * rho + (m.weights / m.weights.sum()) @ xi
    return cp.Problem(cp.Minimize(objective), [m.margins >= rho - xi, xi >= 0])


@mq.formulation
def nu_svm_dual(m: mq.Model, nu: Share = 0.5) -> cp.Problem:
    """The dual of `nu_svm`. It is infeasible once nu is more than twice the smaller class's share.

    ::

        maximise    -|v|^2 / 2
        subject to  0 <= a_i <= 1 / n,  sum_i a_i = nu,  sum_i a_i y_i = 0
        where       |v|^2 = sum_ij a_i a_j y_i y_j K(x_i, x_j), for v = sum_i a_i y_i x_i

    Parameters
    ----------
    nu
        As for `nu_svm`.
    """
    a, cap = m.alpha, m.weights / m.weights.sum()
    return cp.Problem(cp.Maximize(-m.gram_form(a) / 2), [a >= 0, a <= cap, cp.sum(a) == nu, *m.balanced(a)])
