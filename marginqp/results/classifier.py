"""The function that a solution defines on new points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from marginqp.core.arrays import Mask, Matrix, Vector, dense, first_equal_row, is_dense, nonzero_rows
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset, as_matrix, column_names
from marginqp.data.kernels import Function, Kernel, Linear, Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample, shifted
from marginqp.data.scaling import Scaling, plus_dot

_FOR_FILES = "For a file, mq.predict(solution, path) lines the columns up."
#: A one-class score below this share of the intercept is on the boundary.
_ON_BOUNDARY = 1e-8
#: Kernel values held at once in a prediction for many classes.
_BLOCK = 2**18
#: A block of fewer rows would spend its time in Python.
_LEAST_BLOCK_ROWS = 256


def outliers(scores: Vector, offset: Any) -> Mask:
    """Some training rows lie on the boundary of one class, and rounding must not put them outside it."""
    return scores < -_ON_BOUNDARY * np.abs(offset)


@dataclass(frozen=True, eq=False)
class Classifier:
    """f(x) = sum_j coefficients_j K(x - origin, points_j) + offset.

    With the linear kernel the coefficients are w, and with a precomputed one there is one for each
    training row; neither has `points`. Measuring from `origin` keeps f accurate far from zero.
    With a `scaling`, x is the standardised row, and every field is in those coordinates.
    With many classes, the coefficients have a column for each, and the offset an entry.
    With `lengths`, which holds each class's |w|, the nearest plane wins and not the highest f.
    """

    kernel: Kernel
    coefficients: Vector
    points: Matrix | None
    origin: Vector
    offset: Any
    classes: NDArray[Any]
    feature_names: tuple[str, ...] | None
    scaling: Scaling | None = None
    kind: Kind = Kind.TWO_CLASS
    lengths: Vector | None = None

    @classmethod
    def of(cls, sample: Sample, coefficients: Vector, offset: Any) -> "Classifier":
        """`coefficients` is w for the linear kernel, and otherwise has one entry for each sample row."""
        kernel, points, origin, names = sample.kernel, None, sample.origin, sample.data.feature_names
        scaling = sample.data.scaling
        if isinstance(kernel, Precomputed):
            coefficients = sample.spread(coefficients)
            kernel, origin, names, scaling = Precomputed(), np.zeros(len(coefficients)), None, None
        elif not sample.linear:
            used = nonzero_rows(coefficients)
            coefficients, points = coefficients[used], sample.X[used]
        return cls(
            kernel,
            coefficients,
            points,
            origin,
            offset,
            sample.data.classes,
            names,
            scaling,
            sample.data.kind,
        )

    def __repr__(self) -> str:
        terms = "coefficients" if self.points is None else "support vectors"
        return f"Classifier({self.kernel!r}, {len(self.coefficients):,} {terms})"

    def plane(self) -> tuple[Vector | None, Any]:
        """(w, b) in the user's own units. With a kernel there is no w."""
        if not isinstance(self.kernel, Linear):
            return None, self.offset
        if self.kind == Kind.MULTICLASS:
            planes: Any = [each.plane() for each in self._by_class()]
            return np.column_stack([w for w, _ in planes]), np.array([b for _, b in planes])
        w, b = self.coefficients, plus_dot(self.offset, -self.coefficients, self.origin)
        return (w, b) if self.scaling is None else self.scaling.unscaled_plane(w, b)

    def by_row(self, sample: Sample) -> Vector:
        """A kernel's coefficients, each on the row of the training sample that equals its point."""
        if self.points is None:
            return self.coefficients[sample.rows]
        points = shifted(self.points, sample.origin - self.origin)
        rows = first_equal_row(np.vstack([dense(sample.X), dense(points)]))[sample.n :]
        found = np.zeros((sample.n + len(rows), *self.coefficients.shape[1:]))
        np.add.at(found, rows, self.coefficients)
        return found[: sample.n]

    def _by_class(self) -> list["Classifier"]:
        pairs = zip(self.coefficients.T, self.offset, strict=True)
        return [replace(self, coefficients=c, offset=b, kind=Kind.REGRESSION, lengths=None) for c, b in pairs]

    def decision_function(self, X: Any) -> Vector:
        """f(x) for rows in their own units. With `lengths`, minus the distance from each class's plane."""
        return self.decisions(self.values(X))

    def decisions(self, values: Vector) -> Vector:
        return values if self.lengths is None else -np.abs(values) / self.lengths

    def at_rows(self, sample: Sample) -> Vector:
        """f at the rows of the sample that it was trained on."""
        if isinstance(self.kernel, Precomputed):
            return sample.gram_matrix() @ self.coefficients[sample.rows] + self.offset
        return self.values(sample.data.X[sample.rows])

    def values(self, X: Any) -> Vector:
        """f(x) for rows in their own units."""
        if isinstance(X, Dataset):
            if X.feature_names and self.feature_names and X.feature_names != self.feature_names:
                raise InputError(f"These are not the training features in their order. {_FOR_FILES}")
            X = X.X
        X = self._checked(X)
        if isinstance(self.kernel, Function):  # it is known to work on the layout that it was trained on
            X = dense(X) if is_dense(self.points) else sp.csr_array(X)
        X = shifted(X if self.scaling is None else self.scaling.apply(X), self.origin)
        if isinstance(self.kernel, Linear | Precomputed):
            return X @ self.coefficients + self.offset
        from marginqp.data.tiles import kernel_sum

        if self.kind == Kind.MULTICLASS:  # each kernel value serves every class
            step = max(_BLOCK // max(len(self.coefficients), 1), _LEAST_BLOCK_ROWS)
            blocks = (self.kernel(X[at : at + step], self.points) for at in range(0, X.shape[0] or 1, step))
            return np.vstack([block @ self.coefficients for block in blocks]) + self.offset
        return kernel_sum(self.kernel, X, self.points, self.coefficients) + self.offset

    def predict(self, X: Any) -> NDArray[Any]:
        """The user's own labels. For regression, f(x) itself."""
        return self.outcomes(self.decision_function(X))

    def outcomes(self, scores: Vector) -> NDArray[Any]:
        """What is predicted at these values of f."""
        if self.kind == Kind.REGRESSION:
            return scores
        if self.kind == Kind.MULTICLASS:
            return self.classes[scores.argmax(axis=1)]
        positive = ~outliers(scores, self.offset) if self.kind == Kind.ONE_CLASS else scores > 0
        return self.classes[positive.astype(int)]

    def _checked(self, X: Any) -> Matrix:
        if self.feature_names and (columns := column_names(X)) is not None:
            by_name = {str(column): column for column in columns}
            if missing := [name for name in self.feature_names if name not in by_name]:
                raise InputError(f"X lacks the column {missing[0]!r}. Give the columns used in training.")
            if tuple(map(str, columns)) != self.feature_names:
                wanted = [by_name[name] for name in self.feature_names]
                X = X.select(wanted) if hasattr(type(X), "select") else X[wanted]
        X = as_matrix(X)
        if X.shape[1] != len(self.origin):
            each = "training row" if isinstance(self.kernel, Precomputed) else "feature used in training"
            raise InputError(
                f"X has {X.shape[1]} columns and needs {len(self.origin)}, one for each {each}. {_FOR_FILES}"
            )
        return X
