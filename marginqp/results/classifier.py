"""The function that a solution defines on new points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Matrix, Vector
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset, as_matrix
from marginqp.data.kernels import Kernel, Linear, Precomputed
from marginqp.data.sample import Sample, shifted
from marginqp.data.scaling import Scaling, scaling_of

_FOR_FILES = "For a file, mq.predict(solution, path) lines the columns up."


@dataclass(frozen=True, eq=False)
class Classifier:
    """f(x) = sum_j coefficients_j K(x - origin, points_j) + offset.

    With the linear kernel the coefficients are w, and with a precomputed one there is one for each
    training row; neither has `points`. Measuring from `origin` keeps f accurate far from zero.
    With a `scaling`, x is the standardised row.
    """

    kernel: Kernel
    coefficients: Vector
    points: Matrix | None
    origin: Vector
    offset: float
    classes: NDArray[Any]
    feature_names: tuple[str, ...] | None
    scaling: Scaling | None = None

    @classmethod
    def of(cls, sample: Sample, coefficients: Vector, offset: float) -> "Classifier":
        """`coefficients` is w for the linear kernel, and otherwise has one entry for each sample row."""
        kernel, points, origin, names = sample.kernel, None, sample.origin, sample.data.feature_names
        scaling = sample.data.scaling
        if isinstance(kernel, Precomputed):
            coefficients = sample.spread(coefficients)
            kernel, origin, names, scaling = Precomputed(), np.zeros(len(coefficients)), None, None
        elif not sample.linear:
            used = np.flatnonzero(coefficients)
            coefficients, points = coefficients[used], sample.X[used]
        return cls(kernel, coefficients, points, origin, offset, sample.data.classes, names, scaling)

    def __repr__(self) -> str:
        terms = "coefficients" if self.points is None else "support vectors"
        return f"Classifier({self.kernel!r}, {len(self.coefficients):,} {terms})"

    def decision_function(self, X: Any) -> Vector:
        """f(x) for rows in their own units. Rows of a standardised data set are not scaled again."""
        if isinstance(X, Dataset):
            if X.feature_names and self.feature_names and X.feature_names != self.feature_names:
                raise InputError(f"These are not the training features in their order. {_FOR_FILES}")
            X = X.X
        scaled_by, X = scaling_of(X), self._checked(X)
        if self.scaling is not None and scaled_by != self.scaling:
            X = self.scaling.apply(X if scaled_by is None else scaled_by.undo(X))
        return self._evaluate(X)

    def scores(self, X: Any) -> Vector:
        """f(x) for points in the coordinates of the training data's `X`, standardised or not."""
        return self._evaluate(self._checked(X))

    def _evaluate(self, X: Matrix) -> Vector:
        X = shifted(X, self.origin)
        if isinstance(self.kernel, Linear | Precomputed):
            return X @ self.coefficients + self.offset
        from marginqp.data.tiles import kernel_sum

        return kernel_sum(self.kernel, X, self.points, self.coefficients) + self.offset

    def predict(self, X: Any) -> NDArray[Any]:
        """The user's own labels."""
        return self.classes[(self.decision_function(X) > 0).astype(int)]

    def _checked(self, X: Any) -> Matrix:
        if self.feature_names and hasattr(X, "columns"):
            by_name = {str(column): column for column in X.columns}
            if missing := [name for name in self.feature_names if name not in by_name]:
                raise InputError(f"X lacks the column {missing[0]!r}. Give the columns used in training.")
            if tuple(map(str, X.columns)) != self.feature_names:
                X = X[[by_name[name] for name in self.feature_names]]
        X = as_matrix(X)
        if X.shape[1] != len(self.origin):
            each = "training row" if isinstance(self.kernel, Precomputed) else "feature used in training"
            raise InputError(
                f"X has {X.shape[1]} columns and needs {len(self.origin)}, one for each {each}. {_FOR_FILES}"
            )
        return X
