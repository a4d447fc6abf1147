"""The composite form, of which nearly every margin formulation is an instance.

    minimise  |w|^2 / 2 + sum_k loss_k(s_k) + cost.theta,    s = level - A f - G w - E theta

f_i = w.phi(x_i) is the score of row i with no intercept, and theta holds the few free scalars, such as b.
s_k is the *shortfall* of term k. The Fenchel dual has one multiplier a_k for each term:

    maximise    level.a - sum_k conjugate_k(a_k) - |w(a)|^2 / 2,    w(a) = sum_i (A'a)_i phi(x_i) + G'a
    subject to  lower <= a <= upper,  E'a = cost

For the soft margin, A = diag(y), E = y, level = 1, and each loss is C times the hinge.
"""

import math
from copy import copy
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.problem.losses import Logistic, Loss, Quadratic, Smooth
from marginqp.problem.projection import project

#: The reader may leave this much rounding in a level that is 0.
_ZERO_LEVEL = 1e-12


class Penalty(StrEnum):
    """How the declaration holds w. Under constraints alone, all three have the same plane."""

    RIDGE = "|w|^2"
    NORM = "|w|"
    BALL = "|w| <= r"


class Groups(NamedTuple):
    """Terms sorted by how theta moves them: E_k = sign_k * directions[label_k], with independent directions.

    Each equality of the dual then holds one group alone. A term that theta does not move has the label -1.
    """

    label: Index
    directions: Dense


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite:
    """One problem of this form. A term *holds* the rows and scalars that its shortfall depends on."""

    loss: Loss
    level: Vector
    #: Terms by rows. A piecewise linear-quadratic term that holds one row alone has y_i as its entry.
    A: sp.csr_array
    #: Terms by features, where some term holds w itself. Only the linear kernel allows that.
    G: sp.csr_array | None
    #: Terms by scalars. Its columns are independent.
    E: Dense
    cost: Vector
    y: Vector
    #: b = intercept.theta. None where the declaration determines no classifier.
    intercept: Vector | None = None
    #: The change in theta that adds 1 to b. None where b is always 0.
    shift: Vector | None = None
    #: With `penalty`, these give the declared objective; see `reported`.
    scale: float
    constant: float = 0.0
    #: The sum of the magnitudes that were added up in `constant`, which bounds its rounding.
    constant_terms: float = 0.0
    penalty: Penalty = Penalty.RIDGE
    #: The declaration is the dual, so its objective is read at the multipliers.
    declares_dual: bool = False

    @property
    def size(self) -> int:
        return len(self.level)

    def with_intercept(self, intercept: Vector | None, shift: Vector | None) -> "Composite":
        known = copy(self)  # unlike `replace`, this keeps what has been cached
        vars(known).update(intercept=intercept, shift=shift)
        return known

    def reported(self, value: float) -> float:
        """The declaration's objective, given this one's."""
        if self.penalty != Penalty.RIDGE:
            value = math.sqrt(2 * max(value, 0.0))  # |w|
        if self.penalty == Penalty.BALL:
            value = 1 / value if value else math.inf
        return self.constant + self.scale * value

    @cached_property
    def row(self) -> Index:
        """The one row that each term holds, or -1."""
        A = self.A
        alone = A.indptr[1:] - A.indptr[:-1] == 1
        if self.G is not None:
            alone &= np.diff(self.G.indptr) == 0
        if alone.all():
            return A.indices.astype(np.intp)
        row = np.full(self.size, -1)
        row[alone] = A.indices[A.indptr[:-1][alone]]
        return row

    @cached_property
    def unit(self) -> Vector:
        """A term's entry in A if it holds one row, and otherwise its first in E, or 1."""
        if self.row.min() >= 0:
            return self.A.data
        first = np.column_stack([self.E, np.ones(self.size)])
        unit = first[np.arange(self.size), np.argmax(first != 0, axis=1)]
        unit[self.holds_w] = 1.0
        unit[self.row >= 0] = self.A.data[self.A.indptr[:-1][self.row >= 0]]
        return unit

    @cached_property
    def holds_w(self) -> np.ndarray:
        """Whether each term depends on w, and not on theta alone."""
        return np.diff(self.A.indptr if self.G is None else self.A.indptr + self.G.indptr) > 0

    @cached_property
    def by_row(self) -> bool:
        """Whether term k holds row k, and there are no others."""
        return self.size == len(self.y) and bool((self.row == np.arange(self.size)).all())

    @cached_property
    def groups(self) -> Groups | None:
        """None where the equalities overlap. The sign of a term is its `unit`."""
        return find_groups(self.E / self.unit[:, None])

    @property
    def quadratic(self) -> bool:
        """Whether the dual is a QP."""
        return isinstance(self.loss, Quadratic)

    @cached_property
    def plain(self) -> bool:
        """Whether each row has one loss of level - m_i, with no scalar but a free b, as in the textbook."""
        if not (self.by_row and self.E.shape[1] <= 1 and (self.unit == self.y).all()):
            return False
        if not len(self.cost):
            return True
        return bool(self.cost[0] == 0 and (self.E[:, 0] == self.E[0, 0] * self.y[0] * self.y).all())

    @cached_property
    def hinge(self) -> bool:
        """Whether it is plain with hinges, which turn into the hard margin as their prices grow."""
        return self.plain and bool((self.loss.kinked & (self.loss.lower == 0) & (self.level > 0)).all())

    @cached_property
    def hard(self) -> bool:
        """Whether it is the hard margin, which has no solution unless the data is separable."""
        return self.loss.upper[0] == math.inf and self.hinge and bool(self.loss.constraints.all())

    @cached_property
    def logistic(self) -> bool:
        """Whether it is logistic regression, so that a score is a log-odds."""
        logistic = isinstance(self.loss, Smooth) and self.loss.curve == Logistic()
        return logistic and self.plain and float(np.abs(self.level).max()) < _ZERO_LEVEL

    @cached_property
    def dual_is_feasible(self) -> bool:
        """Whether it is, to rounding. Where it is not, the primal is unbounded or infeasible."""
        lower, upper = self.loss.lower, self.loss.upper
        return (
            self.zero_is_feasible
            or project(np.zeros(self.size), lower, upper, self.E.T, self.cost) is not None
        )

    @cached_property
    def zero_is_feasible(self) -> bool:
        return not self.cost.any() and bool(self.loss.lower.max() <= 0 <= self.loss.upper.min())

    @cached_property
    def equalities(self) -> Index:
        """The terms whose shortfall must be 0."""
        loss = self.loss
        return np.flatnonzero(loss.constraints & (loss.lower == -math.inf) & (loss.upper == math.inf))

    @cached_property
    def set_by_alpha(self) -> bool:
        """Whether alpha settles every multiplier, so that each term holds one row, or is one scalar's own."""
        others = self.row < 0
        held = np.count_nonzero(self.E[others], axis=0)
        return not self.holds_w[others].any() and held.sum() == others.sum() and held.max(initial=0) <= 1

    def with_scalar_terms(self, multipliers: Vector, terms: Index | None = None) -> Vector:
        """The multipliers, with each dual equality satisfied by the terms that hold its scalar alone.

        Those terms, such as a bound on b, stay within their boxes.
        """
        a = multipliers.copy()
        for k in np.flatnonzero(~self.holds_w) if terms is None else terms:
            j = np.argmax(self.E[k] != 0)
            left = a[k] + (self.cost[j] - self.E[:, j] @ a) / self.E[k, j]
            a[k] = min(max(left, self.loss.lower[k]), self.loss.upper[k])
        return a

    def alpha(self, multipliers: Vector) -> Vector:
        """One multiplier for each row, with w = sum_i alpha_i y_i x_i apart from G."""
        return self.y * (multipliers * self.unit if self.by_row else multipliers @ self.A)


def find_groups(rows: Dense) -> Groups | None:
    """The distinct nonzero rows and the one that each row equals, if there are as many as columns."""
    count = rows.shape[1]
    if count == 1 and rows[0, 0] and (rows == rows[0, 0]).all():
        return Groups(np.zeros(len(rows), dtype=np.intp), rows[:1])
    label, directions = np.full(len(rows), -1), np.empty((count, count))
    left = rows.any(axis=1)
    for group in range(count):
        directions[group] = rows[np.argmax(left)]
        members = (rows == directions[group]).all(axis=1)
        label[members], left = group, left & ~members
    if left.any() or (count > 1 and np.linalg.matrix_rank(directions) < count):
        return None
    return Groups(label, directions)
