"""The composite forms for many classes in which each term holds one row's own class against one other.

    s_ic = level_ic - (f_y(x_i) - f_c(x_i)),    0 <= a_ic <= upper_ic,    sum_c a_ic <= budget_i

Crammer and Singer's loss has the budget, and Weston and Watkins's does not. Row i then has the coefficient
-a_ic in w_c, and sum_c a_ic in the w of its own class.
"""

import math
from dataclasses import dataclass

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.data.stacked import Stacked
from marginqp.problem.composite import Composite
from marginqp.problem.losses import Budgeted

#: The intercepts come from a least-squares solve, so they match E only to within this.
_INTERCEPTS_MATCH = 1e-9
#: A penalty on b is a multiple of |b|^2 if only rounding sets the two apart.
_PENALTY_MATCHES = 1e-14


@dataclass(frozen=True, eq=False)
class ClassTables:
    """Such a form as n x k tables. Where there is no term, as at a row's own class, `upper` is 0."""

    labels: Index
    level: Dense
    upper: Dense
    ridge: Dense
    budget: Vector
    #: The weight of |b|^2 / 2: 0 for free intercepts, and infinite for none.
    b_penalty: float
    #: The terms of the composite form that are in the tables, and the row and class of each.
    terms: Index
    cells: tuple[Index, Index]

    @classmethod
    def of(cls, form: Composite, sample: Stacked, offsets: Dense | None) -> "ClassTables | None":
        """None if the form has any other shape. The intercepts are `offsets` @ theta."""
        A, loss, (n, k) = form.A, form.loss, sample.indicator.shape
        terms = np.flatnonzero(form.holds_w)
        if offsets is None or form.G is not None or not form.quadratic or form.cost.any():
            return None
        if (np.diff(A.indptr)[terms] != 2).any() or loss.lower[terms].any():
            return None
        values, points = A.data.reshape(-1, 2), A.indices.reshape(-1, 2)
        # Each term must be the score of a row's own class less that of another class of the same row.
        first = values[:, 0] > 0
        own = np.where(first, points[:, 0], points[:, 1])
        classes, rows = np.divmod(np.where(first, points[:, 1], points[:, 0]).astype(np.intp), n)
        paired = (values[:, 0] * values[:, 1] == -1) & (np.abs(values[:, 0]) == 1)
        if not (paired & (own == sample.labels[rows] * n + rows)).all():
            return None
        if np.bincount(rows * k + classes).max() > 1 or (penalty := _b_penalty(form, offsets)) is None:
            return None
        if np.abs(form.E[terms] - offsets[own // n] + offsets[classes]).max(initial=0.0) > _INTERCEPTS_MATCH:
            return None
        level, upper, ridge = np.zeros((3, n, k))
        for table, column in ((level, form.level), (upper, loss.upper), (ridge, loss.ridge)):
            table[rows, classes] = column[terms]
        budget = np.full(n, math.inf)
        if isinstance(loss, Budgeted):
            group, of_row = loss.group[terms], np.full(n, -1)
            of_row[rows] = group
            # Each budget must be that of one whole row.
            if (of_row[rows] != group).any() or np.bincount(of_row + 1, minlength=2)[1:].max() > 1:
                return None
            budget[rows[group >= 0]] = loss.upper[terms[group >= 0]]
        return cls(sample.labels, level, upper, ridge, budget, penalty, terms, (rows, classes))

    @property
    def limits(self) -> tuple[Dense, Dense, Vector]:
        return self.upper, self.ridge, self.budget

    def multipliers(self, form: Composite, table: Dense) -> Vector:
        """Those of the composite form. The terms of a penalty on b take up the equalities."""
        a = np.zeros(form.size)
        a[self.terms] = table[self.cells]
        if 0 < self.b_penalty < math.inf:
            own = np.flatnonzero(~form.holds_w & form.E.any(axis=1))
            a[own] = np.linalg.lstsq(form.E[own].T, -a @ form.E)[0]
        return a


def _b_penalty(form: Composite, offsets: Dense) -> float | None:
    """None unless the scalars are the intercepts, with no term of their own but a multiple of |b|^2."""
    loss, (k, count), others = form.loss, offsets.shape, np.flatnonzero(~form.holds_w)
    held = form.E[others].any(axis=1)
    own, idle = others[held], others[~held]
    if form.level[own].any() or (loss.slope(form.level)[idle] != 0).any():
        return None
    if not count:
        return math.inf
    if count < k - 1 or np.linalg.matrix_rank(offsets) < count:
        return None
    if not len(own):
        return 0.0 if np.linalg.matrix_rank(offsets - offsets[0]) == k - 1 else None
    if not (np.isinf(loss.lower[own]) & np.isinf(loss.upper[own]) & (loss.ridge[own] > 0)).all():
        return None
    curvature, plain = (form.E[own].T / loss.ridge[own]) @ form.E[own], offsets.T @ offsets
    weight = float(curvature.trace() / plain.trace())
    isotropic = count == k and np.allclose(curvature, weight * plain, rtol=0, atol=_PENALTY_MATCHES * weight)
    return weight if isotropic else None
