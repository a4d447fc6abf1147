"""The `m` of a declaration for many classes: a model of the stacked points, seen in columns."""

import weakref
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Matrix, Vector
from marginqp.core.errors import InputError
from marginqp.data.further import place_of
from marginqp.data.stacked import Stacked
from marginqp.declare.convexity import shown_as


class ManyClasses:
    """The `m` of a declaration with `kind="multiclass"`. It is like `Model`, with a column for each class.

    `X`, `weights`, `extra`, `n`, `d`, `intercept`, `per_row`, `predicts`, `w_is_multiplier` and
    `no_classifier` are as in `Model`.

    Attributes
    ----------
    k
        The number of classes.
    y
        The class of each row, from 0 to k - 1.
    indicator
        An n x k table, with 1 at each row's own class and 0 elsewhere.
    w, b
        The variables: a d x k matrix with a column for each class, and k intercepts.
    scores
        `X @ w + b`, which is n x k. The class with the highest score is predicted.
    margins
        n x k: the score of each row's own class less that of each class. It is 0 at the row's own class.
    alpha
        The variable of a dual, which is n x k.
    """

    def __init__(self, stacked: Any, rows: Any) -> None:
        """`stacked` is a model of the stacked points, and `rows` one of the data's rows."""
        sample: Stacked = stacked.sample
        # The model holds this view, and a cycle would keep the data in memory until the next collection.
        self._stacked, self._rows, self.sample = weakref.proxy(stacked), rows, sample
        self.n, self.k, self.intercept = rows.n, sample.copies, rows.intercept
        # Under a kernel, any further points follow the rows.
        self.y, self.indicator = sample.labels[: self.n], sample.indicator[: self.n]
        #: The constraints that `balanced` has made, whose multipliers are the intercepts.
        self.balances: list[cp.Constraint] = []

    def __getattr__(self, name: str) -> Any:
        if name in ("extra", "per_row", "targets", "kind"):
            return getattr(self._rows, name)
        if name in ("w_is_multiplier", "no_classifier", "predicts"):
            return getattr(self._stacked, name)
        raise AttributeError(f"'ManyClasses' object has no attribute {name!r}")

    def uses(self, name: str) -> bool:
        return name in vars(self)

    @cached_property
    def weights(self) -> Vector:
        return self._rows.weights

    @cached_property
    def X(self) -> Matrix:
        return self._rows.X

    @cached_property
    def d(self) -> int:
        return self._stacked.d // self.k

    @cached_property
    def w(self) -> cp.Expression:
        return self._in_feature_space(self._stacked.w)

    @cached_property
    def offsets(self) -> cp.Expression:
        """The intercepts in the sample's coordinates. Where a declaration reads `b`, those are the user's.

        :meta private:
        """
        return cp.Variable(self.k, name="b") if self.intercept else cp.Constant(np.zeros(self.k))

    @cached_property
    def b(self) -> cp.Expression:
        return self.offsets

    @cached_property
    def alpha(self) -> cp.Expression:
        return self._in_columns(self._stacked.alpha)

    @cached_property
    def scores(self) -> cp.Expression:
        return self._all_scores[: self.n] if self.sample.base.further else self._all_scores

    @cached_property
    def _all_scores(self) -> cp.Expression:
        return shown_as("scores", self._in_columns(self._stacked_scores))

    @cached_property
    def margins(self) -> cp.Expression:
        (classes, rows), stride = np.nonzero(self.indicator.T == 0), self.sample.base.n
        points = np.append(self.y[rows], classes) * stride + np.tile(rows, 2)
        entries = np.repeat([1.0, -1.0], len(rows)), (np.tile(classes * self.n + rows, 2), points)
        differences = sp.csc_array(entries, shape=(self.n * self.k, self.sample.n))
        return shown_as("margins", self._in_columns(differences @ self._stacked_scores))

    @cached_property
    def _stacked_scores(self) -> cp.Expression:
        scores = self._stacked.margins
        return scores + self.sample.class_of @ self.offsets if self.intercept else scores

    def scores_at(self, points: Any) -> cp.Expression:
        """The scores of further points, with a row for each point and a column for each class."""
        points = self._stacked.checked_points(points)
        if self.sample.base.further:
            return self._all_scores[place_of(self.sample.base, points)]
        if not self.sample.linear:
            return cp.Variable((self._stacked.want(points), self.k))
        points = self._rows.features_at(points)
        return points @ self.w + cp.outer(np.ones(points.shape[0]), self.b)

    def combination(self, a: Any) -> cp.Expression:
        """`sum_i a_ic x_i` for each class c, where `a` is n x k."""
        return self._in_feature_space(self._stacked.combination(self._flat(a)))

    def gram_form(self, a: Any) -> cp.Expression:
        """`sum_c sum_ij a_ic a_jc K(x_i, x_j)`, which is `|w|^2` at `w = combination(a)`."""
        return self._stacked.gram_form(self._flat(a))

    def balanced(self, a: Any) -> list[cp.Constraint]:
        """The constraints that free intercepts give the dual, as a list: each column of `a` adds up to 0."""
        if not self.intercept:
            return []
        self.balances.append(self.sample.class_of.T @ self._flat(a) == 0)
        return self.balances[-1:]

    def _flat(self, a: Any) -> cp.Expression:
        if np.shape(a) != (self.n, self.k):
            raise InputError(
                f"With many classes, m.gram_form, m.combination and m.balanced take {self.n} x {self.k} "
                f"coefficients, one for each row and class, not the shape {np.shape(a)}."
            )
        return self._stacked.alpha if a is vars(self).get("alpha") else cp.vec(a, order="F")

    def _in_feature_space(self, flat: cp.Expression) -> cp.Expression:
        """With a kernel only the length counts, and a cone program's audit needs the entries in order."""
        if self._stacked.conditioning.factored and not self.sample.linear:
            return flat
        return self._in_columns(flat)

    def _in_columns(self, flat: cp.Expression) -> cp.Expression:
        columns = cp.reshape(flat, (flat.size // self.k, self.k), order="F")
        self._stacked.in_columns.append((flat, columns))
        return columns
