"""An exact witness of the optimum 0, where the classes' hulls meet. No gap is small against 0.

With every level 0, the point w = 0, theta = 0 has the objective 0. Feasible multipliers with w(a) = 0 have it
too.
"""

from typing import Any

import numpy as np
from flint import fmpq_mat

from marginqp.certify.compensated import exact_dot
from marginqp.certify.composite.dual import DualProposal, exact_corrections
from marginqp.certify.exact.arithmetic import exact_total, polynomial_gram, rational_matrix
from marginqp.certify.repair.composite import by_independence, room
from marginqp.core.arrays import Dense, Index, Vector, dense, first_equal_row, is_dense
from marginqp.data.kernels import RBF, Polynomial
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite

#: The most equations that are solved in rational arithmetic.
_MOST_EQUATIONS = 400


def optimum_is_zero(problem: Composite, sample: Sample, a: Vector) -> bool:
    """Whether multipliers beside `a` are feasible and have w(a) = 0, exactly."""
    support = np.flatnonzero(a)
    signs, rows = problem.unit * (problem.row >= 0), np.maximum(problem.row, 0)
    # Each term holds one row with a factor of +-1, or none, so that w(a) is formed with no rounding.
    simple = (problem.holds_w == (problem.row >= 0)).all() and np.isin(signs, (-1, 0, 1)).all()
    if problem.level.any() or not problem.loss.kinked.all() or not simple:
        return False
    polynomial = type(sample.kernel) is Polynomial and sample.kernel.known_valid
    if len(support) > _MOST_EQUATIONS and not sample.linear:
        return False
    features = _features(sample, rows[support])
    if features is None or features.shape[1] > _MOST_EQUATIONS:
        return False
    system = np.column_stack([problem.E[support], features * signs[support, None]]).T
    # The repair only chooses which multipliers may move. `exact_corrections` proves that they suffice.
    rooms = room(problem, a)[support]
    free = np.flatnonzero(rooms > 0)
    free = free[by_independence(system[:, free], rooms[free])[: 2 * len(system)]] if len(free) else free
    totals = [*problem.cost, *np.zeros(features.shape[1])]
    if polynomial:
        equations = rational_matrix(system[: len(problem.cost)]).tolist() + _polynomial_rows(
            sample, rows[support], signs[support]
        )
        sums = (fmpq_mat(equations) * rational_matrix(a[support, None])).entries()
        columns = fmpq_mat(len(equations), len(free), [equation[k] for equation in equations for k in free])
    else:
        sums = [exact_total(exact_dot(equation, a[support])) for equation in system]
        columns = rational_matrix(system[:, free])
    residuals = [exact_total([total]) - found for total, found in zip(totals, sums, strict=True)]
    return (
        exact_corrections(problem, DualProposal(a, support[:0], a[:0], support[free]), columns, residuals)
        is not None
    )


def _features(sample: Sample, rows: Index) -> Dense | None:
    """Vectors that have the same linear relations as these rows have in feature space."""
    X = sample.X[rows]
    if sample.linear:
        used = np.arange(X.shape[1]) if is_dense(X) else np.unique(X.indices)
        return dense(X[:, used]) if len(used) <= _MOST_EQUATIONS else None
    if type(sample.kernel) is RBF:  # distinct points are independent
        first = first_equal_row(X)
        return (first[:, None] == np.unique(first)).astype(float)
    # A positive semidefinite K has K c = 0 exactly when the features cancel.
    return sample.kernel(X, X) if sample.gram is None else sample.gram[np.ix_(rows, rows)]


def _polynomial_rows(sample: Sample, rows: Index, signs: Vector) -> list[list[Any]]:
    """The exact Gram matrix of these rows, with each column times its sign."""
    kernel, points = sample.kernel, rational_matrix(dense(sample.X[rows]))
    assert isinstance(kernel, Polynomial)
    gamma, coef0 = exact_total([kernel.gamma]), exact_total([kernel.coef0])
    gram = polynomial_gram(points, gamma, coef0, kernel.degree)
    return [[int(sign) * value for sign, value in zip(signs, row, strict=True)] for row in gram]
