"""Labelled points, validated once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from marginqp.core.arrays import Matrix, Vector, entries, is_dense
from marginqp.core.errors import InputError, TooLargeError, require_memory
from marginqp.core.tables import encodable
from marginqp.data.scaling import Scaling
from marginqp.data.schema import Source

#: A larger array that is already in our layout is read in place, so that the data is not held twice.
LARGEST_COPY = 2**28
MAX_FEATURES = 100_000_000
#: Squares of larger values overflow.
MAX_MAGNITUDE = 1e150


class Dataset:
    """Points with two labels and optional weights. The arrays are read-only copies (views, above 256 MiB).

    Parameters
    ----------
    X
        One row for each point: an array, a SciPy sparse matrix or a data frame.
    y
        Any two labels. The later one in sorted order becomes +1.
    weights
        A weight of k counts a row k times. A row of weight 0 is left out of every problem.
    feature_names
        Taken from a data frame's columns when not given.
    positive
        The label that becomes +1, if not the later one.
    """

    #: Set on the result of `standardized`, whose `X` it made.
    scaling: Scaling | None = None
    #: Set on data that was read from a file.
    source: Source | None = None

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any = None,
        *,
        feature_names: Sequence[str] | None = None,
        positive: Any = None,
    ) -> None:
        if feature_names is None and hasattr(X, "columns"):
            feature_names = list(X.columns)
        self.X: Matrix = as_matrix(X)
        self.n: int = self.X.shape[0]
        self.d: int = self.X.shape[1]
        if not self.n:
            raise InputError("The data has no rows. Give at least one point of each class.")
        if not self.d:
            raise InputError("The data has no feature columns. Give at least one.")
        # Sparse data may be tiny and still name a huge index, and a solve holds a few vectors as long as w.
        require_memory(64.0 * self.d, f"Solving with {self.d:,} columns", "Drop or renumber the unused ones.")
        #: The user's labels for -1 and +1.
        self.classes, self.y = _signs(_one_per_row(y, self.n, "y"))
        if positive is not None and positive not in self.classes.tolist():
            raise InputError(f"positive is {positive!r}, which is not a label. Give one of {self.classes}.")
        if positive is not None and positive == self.classes.tolist()[0]:
            self.classes, self.y = self.classes[::-1].copy(), -self.y
        self.weights: Vector = np.ones(self.n) if weights is None else self._checked_weights(weights)
        self.feature_names = None if feature_names is None else tuple(map(str, feature_names))
        if self.feature_names is not None and len(self.feature_names) != self.d:
            raise InputError(f"X has {self.d} columns but {len(self.feature_names)} names. Give one each.")
        for array in (self.X if is_dense(self.X) else self.X.data, self.y, self.weights):
            array.flags.writeable = False

    @property
    def labels(self) -> NDArray[Any]:
        """The user's label for each row."""
        return self.classes[(self.y > 0).astype(int)]

    def take(self, rows: Any) -> "Dataset":
        """The data set of some rows, given by number or by mask."""
        return self._derived(self.X[rows], self.labels[rows], self.weights[rows], self.scaling)

    def replace(self, *, X: Any = None, weights: Any = None, positive: Any = None) -> "Dataset":
        """The same labels, with other points, weights or positive class. New points are taken as they are."""
        weights = self.weights if weights is None else weights
        positive = self.classes[1] if positive is None else positive
        if X is None:
            return self._derived(self.X, self.labels, weights, self.scaling, positive)
        names = self.feature_names if np.shape(X)[1:] == (self.d,) and not hasattr(X, "columns") else None
        return Dataset(X, self.labels, weights, feature_names=names, positive=positive)

    def standardized(self, scaling: Scaling | None = None) -> "Dataset":
        """Each feature at mean 0 and variance 1, or under the `scaling` of another data set.

        A solution on the result takes new rows in their own units. Standardising twice changes nothing.
        """
        if self.scaling is not None and scaling in (None, self.scaling):
            return self
        X = self.X if self.scaling is None else self.scaling.undo(self.X)
        scaling = scaling or Scaling.of(X, self.weights)
        if len(scaling.centre) != self.d:
            raise InputError(f"The data has {self.d} features and the scaling is for {len(scaling.centre)}.")
        return self._derived(scaling.apply(X), self.labels, self.weights, scaling)

    def describe(self) -> str:
        """One line: rows, features, classes, and what was left out of the file."""
        negative, positive = self.classes.tolist()
        count = int((self.y > 0).sum())
        parts = [
            f"{counted(self.n, 'row')}, {counted(self.d, 'feature')}"
            + ("" if self.scaling is None else " (standardised)"),
            f"classes {negative!r} (-1, {self.n - count:,}) and {positive!r} (+1, {count:,})",
        ]
        return "; ".join([*parts, *(self.source.notes if self.source else ())])

    def __repr__(self) -> str:
        if self.source or self.scaling:
            return encodable(f"Dataset({self.describe()})")
        negative, positive = self.classes.tolist()
        count = int((self.y > 0).sum())
        return encodable(
            f"Dataset({self.n} x {self.d}, {self.n - count} of {negative!r}, {count} of {positive!r})"
        )

    def _derived(
        self, X: Matrix, labels: NDArray[Any], weights: Any, scaling: Scaling | None, positive: Any = None
    ) -> "Dataset":
        positive = self.classes[1] if positive is None else positive
        data = Dataset(X, labels, weights, feature_names=self.feature_names, positive=positive)
        data.scaling = scaling
        data.source = self.source if positive == self.classes[1] else None
        if scaling is not None:
            data.X = scaling.mark(data.X)
        return data

    def _checked_weights(self, given: Any) -> Vector:
        weights = _floats(_one_per_row(given, self.n, "weights"), "weights")
        bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        if len(bad):
            raise InputError(
                f"Row {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and not negative."
            )
        for sign, label in zip((-1, 1), self.classes.tolist(), strict=True):
            if not weights[self.y == sign].any():
                raise InputError(f"Class {label!r} has no weight: all its rows have zero. Give one more.")
        return weights


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """A float64 copy of `X`, dense or CSR, with every cell finite."""
    X = X if sp.issparse(X) else _floats(X, name)
    if X.ndim != 2:
        if not X.size:
            return np.empty((0, 0))
        raise InputError(
            f"{name} has shape {X.shape}, and must have one row for each point. "
            f"For a single feature use {name}.reshape(-1, 1); for a single point, {name}.reshape(1, -1)."
        )
    if X.shape[1] > MAX_FEATURES:
        raise TooLargeError(
            f"{name} has {X.shape[1]:,} columns, and the limit is {MAX_FEATURES:,}. Drop the unused ones."
        )
    if not is_dense(X):
        X = sp.csr_array(X)
        X = sp.csr_array(
            (np.require(_floats(X.data, name), requirements="O"), X.indices.copy(), X.indptr.copy()),
            shape=X.shape,
        )
        X.sum_duplicates()
        X.eliminate_zeros()
    values = entries(X)
    if values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        _refuse_cell(X, name)
    return X


def _refuse_cell(X: Matrix, name: str) -> None:
    values = entries(X)
    at = int(np.argmin(np.abs(values) <= MAX_MAGNITUDE))
    row, column = divmod(at, X.shape[1]) if is_dense(X) else (X.tocoo().row[at], X.indices[at])
    where = f"in row {row}, column {column} (counting from 0)"
    if np.isfinite(values[at]):
        raise InputError(
            f"{name} has {values[at]:g} {where}, past the limit of {MAX_MAGNITUDE:g}. Rescale it."
        )
    kind = "NaN" if np.isnan(values[at]) else "an infinite value"
    raise InputError(f"{name} has {kind} {where}. Drop the row or fill the cell in.")


def _floats(values: Any, name: str) -> Vector:
    try:
        array = np.asarray(np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it has type {array.dtype}")
        if array.nbytes > LARGEST_COPY:
            return np.ascontiguousarray(array, dtype=np.float64).view()
        return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a rectangular array of real numbers ({error}). "
            "Encode text as numbers, and drop or fill missing cells."
        ) from None


def _one_per_row(values: Any, n: int, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape not in ((n,), (n, 1)):
        raise InputError(f"X has {n} rows but {name} has shape {array.shape}. Give one value for each row.")
    return array.reshape(n)


def _signs(labels: NDArray[Any]) -> tuple[NDArray[Any], Vector]:
    try:
        classes = np.unique(labels)
        complete = all(label is not None and label == label for label in classes[[0, -1]].tolist())
    except TypeError:
        complete = False
    if not complete:
        raise InputError("y has missing (NaN) labels, or labels of mixed types. Drop or relabel those rows.")
    if len(classes) == 1:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}. Add rows of a second class.")
    if len(classes) > 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", ..." if len(classes) > 5 else "")
        raise InputError(
            f"y has {len(classes)} classes ({shown}), and a margin classifier takes two. "
            "Select two, or use marginqp.sklearn.MarginClassifier."
        )
    return classes, np.where(labels == classes[1], 1.0, -1.0)
