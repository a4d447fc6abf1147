"""The weight vectors of many classes, reached through the features or through kernel values.

A *weight* is an array with a column for each class. Its last row belongs to one more feature, which is
`constant` at every point and stands for the intercepts.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Dense, Index, Matrix, Vector, dense, entries, is_dense
from marginqp.problem.classes import ClassTables
from marginqp.solvers.classes import rows as class_rows
from marginqp.solvers.problem import gap_scale

#: Kernel values that are kept, and that are computed at once where they are not.
_MOST_KEPT, _BLOCK = 50_000_000, 4_000_000

Block = Callable[[Index, Index], Dense]


class ClassFeatures:
    """A weight is w, with that row below it."""

    def __init__(self, X: Matrix, constant: float = 0.0) -> None:
        self.X, self.constant, self.n = X, constant, X.shape[0]
        self._last = np.ones(self.n)
        #: The features, where there is a finite number of them.
        self.width: int | None = X.shape[1] + 1
        #: The multiply-adds of one class's scores, with sparse ones counted at their slower pace.
        self.cost = entries(X).size * (1 if is_dense(X) else 8)

    @cached_property
    def _transposed(self) -> Matrix:
        return self.X.T

    def scores(self, w: Dense) -> Dense:
        scores = self.X @ w[:-1]
        return np.add(scores, self.constant * w[-1], out=scores) if self.constant else scores

    def combination(self, coefficients: Dense) -> Dense:
        """sum_i coefficients_ic phi(x_i) for each class c."""
        return np.vstack([self._transposed @ coefficients, self._last @ coefficients * self.constant])

    def residual(self, w: Dense, coefficients: Dense) -> Dense:
        """w less that combination."""
        return w - self.combination(coefficients)

    def dot(self, w: Dense, v: Dense) -> float:
        return float(np.vdot(w, v))

    def within(self, rows: Index, w: Dense) -> tuple["ClassFeatures", Index, Dense]:
        """A space of fewer points, among which are these. Its points, and w in it."""
        return ClassFeatures(self.X[rows], self.constant), rows, w

    def extended(self, rows: Index, w: Dense) -> Dense:
        """The way back from `within`."""
        return w

    def gram(self) -> Dense:
        return dense(self.X @ self._transposed) + self.constant**2

    def features(self) -> Dense:
        column = np.full((self.n, 1), self.constant)
        return np.hstack([self.X, column]) if is_dense(self.X) else sp.hstack([self.X, column]).toarray()


class ClassKernel:
    """A weight holds each point's coefficient, then each point's score, then that row."""

    width = None

    def __init__(self, block: Block, n: int, constant: float = 0.0) -> None:
        self.block, self.n, self.constant, self.cost = block, n, constant, n * n
        self._every = np.arange(n)
        #: The rows of K that were needed so far, in that order, and the place of each among them.
        self._kept, self._count = np.empty((min(n, _MOST_KEPT // n), n)), 0
        self._place = np.full(n, -1)

    def _product(self, coefficients: Dense) -> Dense:
        used, step = np.flatnonzero(coefficients.any(axis=1)), max(_BLOCK // self.n, 1)
        new, scores = used[self._place[used] < 0], np.zeros(coefficients.shape)
        for first in range(0, len(new), step):
            rows = new[first : first + step]
            values = self.block(rows, self._every)
            stop = self._count + len(rows)
            if stop <= len(self._kept):
                self._kept[self._count : stop], self._place[rows] = values, np.arange(self._count, stop)
                self._count = stop
            else:
                scores += values.T @ coefficients[rows]
        used = used[self._place[used] >= 0]
        if 4 * len(used) < self._count:  # so few that to copy them out costs less than a product with all
            return scores + (coefficients[used].T @ self._kept[self._place[used]]).T
        ordered = np.zeros((coefficients.shape[1], self._count))
        ordered[:, self._place[used]] = coefficients[used].T
        return scores + (ordered @ self._kept[: self._count]).T

    def scores(self, w: Dense) -> Dense:
        return w[self.n : -1] + self.constant * w[-1]

    def combination(self, coefficients: Dense) -> Dense:
        return np.vstack(
            [coefficients, self._product(coefficients), self.constant * coefficients.sum(axis=0)]
        )

    def residual(self, w: Dense, coefficients: Dense) -> Dense:
        difference = self.combination(w[: self.n] - coefficients)
        difference[-1] = w[-1] - self.constant * coefficients.sum(axis=0)
        return difference

    def dot(self, w: Dense, v: Dense) -> float:
        return float(np.vdot(w[: self.n], v[self.n : -1]) + w[-1] @ v[-1])

    def within(self, rows: Index, w: Dense) -> tuple["ClassKernel", Index, Dense]:
        rows = np.append(rows, np.setdiff1d(np.flatnonzero(w[: self.n].any(axis=1)), rows))

        def block(sources: Index, targets: Index) -> Dense:
            return self.between(rows[sources], rows[targets])

        return (
            ClassKernel(block, len(rows), self.constant),
            rows,
            w[np.concatenate([rows, rows + self.n, [-1]])],
        )

    def extended(self, rows: Index, w: Dense) -> Dense:
        coefficients = np.zeros((self.n, w.shape[1]))
        coefficients[rows] = w[: len(rows)]
        return np.vstack([coefficients, self._product(coefficients), w[-1]])

    def gram_of(self, rows: Index) -> Dense:
        return self.between(rows, rows)

    def between(self, sources: Index, targets: Index) -> Dense:
        places = self._place[sources]
        if (places >= 0).all():
            return class_rows.gathered(self._kept, places, targets)
        return self.block(sources, targets)


ClassSpace = ClassFeatures | ClassKernel


class ClassIterate(NamedTuple):
    a: Dense
    #: A weight of the space, and the intercepts.
    w: Dense
    b: Vector
    primal: float
    dual: float
    #: The duality gap, relative to what the audit holds it against.
    error: float
    method: str = ""
    steps: int = 0


def measured(
    problem: ClassTables,
    space: ClassSpace,
    a: Dense,
    w: Dense,
    b: Vector,
    s: Dense,
    squared_error: float,
    mean_square: float,
) -> ClassIterate:
    """The point with its objectives and gap.

    `squared_error` is |w - w(a)|^2, and `b` is the centre of the intercepts' penalty.
    """
    (loss, gap), free_b = class_rows.loss_and_gap(a, s, problem.limits), problem.b_penalty == 0
    norm, gap = space.dot(w, w) - free_b * float(w[-1] @ w[-1]), gap + squared_error / 2
    primal = norm / 2 + loss
    error = gap / (gap_scale(primal, norm) or 1.0)
    if free_b and a.any():  # the audit will move the multipliers onto their equalities
        imbalance = np.abs(class_rows.coefficients(a, problem.labels).sum(axis=0)).max()
        error = max(error, 10 * imbalance / a.sum(), imbalance**2 * mean_square / (primal or 1.0))
    return ClassIterate(a, w, b + space.constant * w[-1], primal, primal - gap, error)
