"""The hard-margin SVM."""

import cvxpy as cp

import marginqp as mq


@mq.formulation
def hard_margin(m: mq.Model) -> cp.Problem:
    """The hard-margin SVM: the widest band between the classes that no point enters.

    ::

        minimise    |w|^2 / 2
        subject to  m_i >= 1
        where       m_i = y_i (w.x_i + b) is the margin of row i

    If no plane separates the classes, the status is `not_separable`.

    References
    ----------
    Boser, Guyon and Vapnik (1992), A training algorithm for optimal margin classifiers.
    """
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2), [m.margins >= 1])
