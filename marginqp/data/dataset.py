"""Labelled points, validated once."""

import copy
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Matrix, Vector, entries, is_dense
from marginqp.core.errors import InputError, TooLargeError, require_memory
from marginqp.core.tables import encodable
from marginqp.data.kinds import Kind
from marginqp.data.scaling import Scaling
from marginqp.data.schema import SourceFile

#: w is dense even where X is sparse, and takes 800 MB at this length.
MAX_FEATURES = 100_000_000
#: Squares of larger values overflow.
MAX_MAGNITUDE = 1e150
PRECOMPUTE = (
    "For a kernel on strings or other objects, compute its matrix and pass that as X, with "
    'kernel="precomputed".'
)


class Dataset:
    """The data that a problem is solved on: points with labels, with targets, or with neither.

    Make one from arrays in memory, or get one from a file with `read`. It holds read-only copies at every
    size, so a later change to your own array does not reach it.

    Parameters
    ----------
    X
        One row for each point: an array, a SciPy sparse matrix, a data frame or an Arrow table.
    y
        Labels of any type. Of two, the later one in sorted order becomes +1. For regression, the targets.
        None for one class.
    weights
        A weight of k counts a row k times. A row of weight 0 is left out of every problem.
    kind
        "two_class", "multiclass", "regression" or "one_class". By default it goes by the number of labels,
        so regression must be asked for.
    extra
        Side data by name, each with an entry for each row. It follows its rows, and a declaration reads it
        as `m.extra[name]`.
    feature_names
        Taken from a data frame's columns when not given.
    positive
        The label that becomes +1, if not the later one.

    Attributes
    ----------
    X
        The points, as a float64 array or a sparse matrix, always in their own units.
    n, d
        The numbers of rows and of features.
    y
        Each row's class as -1 or +1. With many classes, its place in `classes`. For regression, its target.
    classes
        Your own labels for -1 and +1, in that order, or for each of many classes.
    weights, kind, extra, feature_names
        As given, with the defaults filled in.

    Raises
    ------
    InputError
        If a cell is missing, infinite or not a number, or if the labels do not fit the kind.
    """

    #: The `Scaling` that `standardized` set, or None.
    scaling: Scaling | None = None
    #: The file that the data was read from, and how; or None.
    source: SourceFile | None = None
    #: X and the weights as arrays of objects, where they were given with Fractions. Only proofs use them.
    fractions: tuple[Any, ...] = None, None

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        *,
        kind: str | None = None,
        extra: Mapping[str, Any] | None = None,
        feature_names: Sequence[str] | None = None,
        positive: Any = None,
    ) -> None:
        if feature_names is None:
            feature_names = column_names(X)
        self.X: Matrix = as_matrix(X)
        self.n: int = self.X.shape[0]
        self.d: int = self.X.shape[1]
        if not self.n:
            raise InputError("The data has no rows. Give at least one point of each class.")
        if not self.d:
            raise InputError("The data has no feature columns. Give at least one.")
        # Sparse data may be tiny and still name a huge index, and a solve holds a few vectors as long as w.
        require_memory(64.0 * self.d, f"Solving with {self.d:,} columns", "Drop or renumber the unused ones.")
        self.kind, self.classes, self.y = _outcomes(Kind.named(kind) if kind else None, y, self.n)
        self.extra = _side_data({} if extra is None else extra, self.n)
        if positive is not None:
            self._set_positive(positive)
        self.weights: Vector = np.ones(self.n) if weights is None else self._checked_weights(weights)
        self.fractions = _with_fractions(X, self.X), _with_fractions(weights, self.weights)
        self.feature_names = None if feature_names is None else tuple(map(str, feature_names))
        if self.feature_names is not None and len(self.feature_names) != self.d:
            raise InputError(f"X has {self.d} columns but {len(self.feature_names)} names. Give one each.")
        for array in (self.X, self.y, self.weights):
            _freeze(array)

    @cached_property
    def features(self) -> Matrix:
        """The points that problems are posed on: `X`, standardised if the data set is."""
        if self.scaling is None:
            return self.X
        name, scaled = "X, once standardised,", self.scaling.apply(self.X)
        return _freeze(checked_cells(scaled, name) if is_dense(scaled) else as_matrix(scaled, name))

    @property
    def labels(self) -> NDArray[Any]:
        """Your own label for each row, or its target."""
        return self.y if self.kind == Kind.REGRESSION else self.classes[self.codes]

    @property
    def codes(self) -> Index:
        """The place of each row's label in `classes`. In regression they are all 0."""
        return (self.y if self.kind == Kind.MULTICLASS else (self.y > 0) & (len(self.classes) > 0)).astype(
            np.intp
        )

    @property
    def signs(self) -> Vector:
        """The `y_i` of a margin `y_i f(x_i)`. They are all 1 unless there are two classes."""
        return np.ones(self.n) if self.kind in (Kind.REGRESSION, Kind.MULTICLASS) else self.y

    def require_two_classes(self, user: str) -> None:
        """Raise an `InputError` that names `user`, unless there are two classes."""
        if self.kind != Kind.TWO_CLASS:
            raise InputError(f"{user} needs two classes, and this data is for {self.kind.words}.")

    def take(self, rows: Any) -> "Dataset":
        """The data set of some rows, given by number or by mask."""
        data = self._like(self.X[rows], rows, self.feature_names)
        data.scaling, data.source = self.scaling, self.source
        data.fractions = tuple(None if given is None else given[rows] for given in self.fractions)
        return data

    def replace(self, *, X: Any = None, weights: Any = None, positive: Any = None) -> "Dataset":
        """The same labels, with other points, weights or positive class.

        New points are in their own units, and keep the scaling if they have the same columns.
        """
        data = copy.copy(self)
        if X is not None:
            names = column_names(X) or (self.feature_names if np.shape(X)[1:] == (self.d,) else None)
            data = self._like(X, slice(None), names)
            if (data.d, data.feature_names) == (self.d, self.feature_names):
                data.scaling = self.scaling
            data.fractions = data.fractions[0], self.fractions[1]
        if weights is not None:
            data.weights = _freeze(data._checked_weights(weights))
            data.fractions = data.fractions[0], _with_fractions(weights, data.weights)
        if positive is not None:
            data._set_positive(positive)
        return data

    def standardized(self, scaling: Scaling | None = None) -> "Dataset":
        """The same data, to be solved with each feature at mean 0 and variance 1, or under `scaling`.

        `X`, a solution's `w` and `b`, and new rows stay in their own units. Standardising twice changes
        nothing.
        """
        if self.scaling is not None and scaling in (None, self.scaling):
            return self
        scaling = scaling or Scaling.of(self.X, self.weights)
        if len(scaling.centre) != self.d:
            raise InputError(f"The data has {self.d} features and the scaling is for {len(scaling.centre)}.")
        return self._under(scaling)

    def unscaled(self) -> "Dataset":
        """The same data, to be solved as it stands."""
        return self if self.scaling is None else self._under(None)

    def describe(self) -> str:
        """One line: rows, features, classes, and what was left out of the file."""
        size = f"{counted(self.n, 'row')}, {counted(self.d, 'feature')}"
        outcomes = "no labels"
        if self.kind == Kind.REGRESSION:
            outcomes = f"targets from {self.y.min():.6g} to {self.y.max():.6g}"
        elif self.kind == Kind.TWO_CLASS:
            outcomes = sign_counts(self.classes, self.y)
        elif self.kind == Kind.MULTICLASS:
            outcomes = class_counts(self.classes, self.codes)
        parts = [size + ("" if self.scaling is None else " (standardised)"), outcomes]
        parts += [f"side data {', '.join(map(repr, self.extra))}"] * bool(self.extra)
        return "; ".join([*parts, *(self.source.notes if self.source else ())])

    def __repr__(self) -> str:
        return encodable(f"Dataset({self.describe()})")

    def _like(self, X: Any, rows: Any, names: Sequence[str] | None) -> "Dataset":
        """These points, with all that goes with some rows."""
        return Dataset(
            X,
            None if self.kind == Kind.ONE_CLASS else self.labels[rows],
            self.weights[rows],
            kind=self.kind,
            extra={name: values[rows] for name, values in self.extra.items()},
            feature_names=names,
            positive=self.classes[1] if self.kind == Kind.TWO_CLASS else None,
        )

    def _under(self, scaling: Scaling | None) -> "Dataset":
        data = copy.copy(self)
        data.scaling = scaling
        vars(data).pop("features", None)
        return data

    def _set_positive(self, label: Any) -> None:
        self.require_two_classes("positive")
        # NumPy's scalars know a date in any unit, and Python's know the rest.
        pairs = zip(self.classes, self.classes.tolist(), strict=True)
        first, second = (np.ndim(label) == 0 and label in pair for pair in pairs)
        if not (first or second):
            raise InputError(f"positive is {label!r}, which is not a label. Give one of {self.classes}.")
        if first:
            self.classes, self.y, self.source = self.classes[::-1].copy(), _freeze(-self.y), None

    def _checked_weights(self, given: Any) -> Vector:
        weights = _floats(_one_per_row(given, self.n, "weights"), "weights")
        bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        if len(bad):
            raise InputError(
                f"Row {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and not negative."
            )
        if not weights.any() and not self.kind.has_classes:
            raise InputError("Every row has the weight zero. Give some row more.")
        if self.kind.has_classes and not (totals := np.bincount(self.codes, weights)).all():
            label = listed(self.classes)[np.argmin(totals)]
            raise InputError(f"Class {label!r} has no weight: all its rows have zero. Give one more.")
        return weights


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sign_counts(classes: NDArray[Any], y: Vector) -> str:
    """The number of rows in each of two classes, and which of them is y = +1."""
    (negative, positive), below, above = listed(classes), (y < 0).sum(), (y > 0).sum()
    if (negative, positive) == (-1, 1):
        return f"{below:,} labelled -1 and {above:,} labelled +1"
    return f"{below:,} labelled {negative!r} (y = -1) and {above:,} labelled {positive!r} (y = +1)"


def class_counts(classes: NDArray[Any], codes: Index) -> str:
    """The first few classes, each with its number of rows."""
    pairs = zip(listed(classes[:8]), np.bincount(codes, minlength=len(classes)), strict=False)
    shown = ", ".join(f"{label!r} ({counted(count, 'row')})" for label, count in pairs)
    return f"{len(classes):,} classes: {shown}" + ", ..." * (len(classes) > 8)


def listed(labels: NDArray[Any]) -> list[Any]:
    """Labels to show. `tolist` would turn NumPy's dates into counts of nanoseconds."""
    return list(map(str, labels)) if labels.dtype.kind in "mM" else labels.tolist()


def column_names(X: Any) -> list[Any] | None:
    """Those of a data frame or an Arrow table, whose `columns` are its contents."""
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)
    return None if names is None else list(names)


def _with_fractions(given: Any, floats: Matrix) -> Any:
    """`floats` with the Fractions and the integers that it rounded put back. None if there were none."""
    if given is None or not is_dense(floats):
        return None
    cells = np.asarray(given).reshape(floats.shape)
    if cells.dtype != object and not (cells.dtype.kind in "iu" and np.abs(floats).max() >= 2**53):
        return None

    def exactly(cell: Any, rounded: float) -> Any:
        kept = isinstance(cell, Fraction) or (isinstance(cell, int) and cell != rounded)
        return Fraction(cell) if kept else rounded

    exact = np.frompyfunc(exactly, 2, 1)(cells.astype(object), floats.astype(object))
    return _freeze(exact) if any(isinstance(cell, Fraction) for cell in exact.flat) else None


def _freeze(array: Matrix) -> Matrix:
    (array if is_dense(array) else array.data).flags.writeable = False
    return array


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
        X = sp.csr_array((_floats(X.data, name), X.indices.copy(), X.indptr.copy()), shape=X.shape)
        X.sum_duplicates()
        X.eliminate_zeros()
    return checked_cells(X, name)


def checked_cells(X: Matrix, name: str = "X") -> Matrix:
    """`X` itself, if every cell is finite and small enough to square."""
    values = X if is_dense(X) else X.data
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
        return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a rectangular array of real numbers ({error}). "
            "Encode text as numbers, and drop or fill missing cells." + f" {PRECOMPUTE}" * (name == "X")
        ) from None


def _one_per_row(values: Any, n: int, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape not in ((n,), (n, 1)):
        raise InputError(f"X has {n} rows but {name} has shape {array.shape}. Give one value for each row.")
    return array.reshape(n)


def _side_data(extra: Mapping[str, Any], n: int) -> Mapping[str, Any]:
    if not hasattr(extra, "items"):
        raise InputError(f"extra must map names to arrays, as in {{'z': z}}, not {type(extra).__name__}.")
    arrays = {
        str(name): sp.csr_array(v, copy=True) if sp.issparse(v) else np.array(v) for name, v in extra.items()
    }
    for name, values in arrays.items():
        if values.shape[:1] != (n,):
            raise InputError(
                f"X has {n} rows but extra[{name!r}] has shape {values.shape}. Give one for each row."
            )
        if values.dtype.kind == "f" and not np.isfinite(entries(values)).all():
            raise InputError(f"extra[{name!r}] has NaN or infinite values. Drop those rows or fill them in.")
        _freeze(values)
    return arrays


def _outcomes(kind: Kind | None, y: Any, n: int) -> tuple[Kind, NDArray[Any], Vector]:
    if kind and (y is None) != (kind == Kind.ONE_CLASS):
        fault = "needs y" if y is None else "takes no y"
        raise InputError(f"Data for {kind.words} {fault}. Write {kind.call}.")
    if y is None:
        return Kind.ONE_CLASS, np.array([-1, 1]), np.ones(n)
    if kind != Kind.REGRESSION:
        return _classes(kind, _one_per_row(y, n, "y"))
    targets = _floats(y if np.ma.isMA(y) else _one_per_row(y, n, "y"), "y")
    return kind, np.zeros(0), checked_cells(_one_per_row(targets, n, "y")[:, None], "y")[:, 0]


def _classes(kind: Kind | None, labels: NDArray[Any]) -> tuple[Kind, NDArray[Any], Vector]:
    try:
        classes = np.unique(labels)
        complete = all(label is not None and label == label for label in classes[[0, -1]].tolist())
    except TypeError:
        complete = False
    if not complete:
        raise InputError("y has missing (NaN) labels, or labels of mixed types. Drop or relabel those rows.")
    if len(classes) == 1:
        raise InputError(f"y has only one class, {listed(classes)[0]!r}. Add rows of a second class.")
    fractional = classes.dtype.kind == "f" and (classes != np.round(classes)).any()
    if kind == Kind.MULTICLASS or (kind is None and len(classes) > 2 and not fractional):
        return Kind.MULTICLASS, classes, np.searchsorted(classes, labels).astype(float)
    if len(classes) > 2:
        shown = ", ".join(map(repr, listed(classes[:5]))) + (", ..." if len(classes) > 5 else "")
        raise InputError(
            f"y has {len(classes)} classes ({shown}), where two were expected. Select two, or "
            'pass kind="multiclass". For targets, pass kind="regression".'
        )
    return Kind.TWO_CLASS, classes, np.where(labels == classes[1], 1.0, -1.0)
