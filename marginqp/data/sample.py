"""The data as one problem sees it."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.gram import checked_gram, gram_factor, require_gram_memory
from marginqp.data.kernels import RBF, Kernel, Linear, Precomputed


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of positive weight, measured from `origin`, with the kernel's settings filled in.

    `X + origin` equals the user's rows exactly. Backends and audits work in these coordinates.
    """

    data: Dataset
    rows: Index
    X: Matrix
    y: Vector
    weights: Vector
    origin: Vector
    kernel: Kernel
    intercept: bool
    #: Held only for a kernel whose validity had to be tested.
    gram: Dense | None

    @classmethod
    def of(cls, data: Dataset, kernel: Kernel, intercept: bool = True) -> "Sample":
        if not isinstance(data, Dataset):
            raise InputError(
                f"The data must be a Dataset, not {type(data).__name__}. Use mq.Dataset or mq.read."
            )
        X, y, weights = data.X, data.y, data.weights
        rows = np.flatnonzero(weights > 0)
        if len(rows) < data.n:
            X, y, weights = X[rows], y[rows], weights[rows]
        kernel = _kernel_for(data, kernel).fitted(X, weights)
        origin = np.zeros(data.d)
        if isinstance(kernel, RBF) or (isinstance(kernel, Linear) and intercept):
            origin = _exact_origin(X)
        gram = None if kernel.known_valid else _whole_gram(kernel, data, rows)
        return cls(data, rows, shifted(X, origin), y, weights, origin, kernel, intercept, gram)

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def linear(self) -> bool:
        return isinstance(self.kernel, Linear)

    def gram_matrix(self, copies: int = 3) -> Dense:
        """The whole Gram matrix, refused unless `copies` of it fit in memory."""
        require_gram_memory(self.n, copies)
        if self.gram is not None:
            return self.gram
        K = self.kernel(self.X, self.X)
        return (K + K.T) / 2

    def gram_diagonal(self) -> Vector:
        return self.kernel.diagonal(self.X) if self.gram is None else self.gram.diagonal()

    @cached_property
    def kernel_features(self) -> tuple[Dense, Index]:
        """A factor of the Gram matrix, and the rows that span it."""
        return gram_factor(self.gram_matrix())

    def spread(self, values: Vector) -> Vector:
        """One value for each row of the user's data, with 0 where the weight is 0."""
        if self.n == self.data.n:
            return values
        full = np.zeros(self.data.n)
        full[self.rows] = values
        return full

    def user_intercept(self, w: Vector | None, b: float) -> float:
        """b for the user's coordinates, rounded once. `user_intercept(-w, b)` goes the other way."""
        moved = np.flatnonzero(self.origin)
        if w is None or not len(moved) or not np.isfinite([b, *w[moved]]).all():
            return float(b)
        return float(Fraction(b) - sum(Fraction(w[j]) * Fraction(self.origin[j]) for j in moved))


def shifted(X: Matrix, origin: Vector) -> Matrix:
    """X - origin. A sparse matrix stays sparse in the columns that do not move."""
    if not origin.any():
        return X
    if is_dense(X):
        return X - origin
    return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(origin[None, :])


def _exact_origin(X: Matrix) -> Vector:
    """The middle of each column whose offset dwarfs its spread, and 0 for the others.

    Floats within a factor of two of each other subtract without rounding (Sterbenz's lemma).
    """
    n, d = X.shape
    origin = np.zeros(d)
    if is_dense(X):
        columns = np.flatnonzero(_narrow(X[:: 1 + n // 16])[0])
    else:
        # Only a column with no zero can be narrow, and a few rows rule out nearly all.
        some = (X.indices[X.indptr[i] : X.indptr[i + 1]] for i in range(0, n, 1 + n // 16))
        columns = reduce(np.intersect1d, some)
        if len(columns):
            columns = columns[np.bincount(X.indices, minlength=d)[columns] == n]
    if len(columns):
        narrow, middle = _narrow(dense(X if len(columns) == d else X[:, columns]))
        origin[columns[narrow]] = middle[narrow]
    return origin


def _narrow(X: Dense) -> tuple[Mask, Vector]:
    low, high = X.min(axis=0), X.max(axis=0)
    return (high - low < np.minimum(np.abs(low), np.abs(high))) & (low * high > 0), (low + high) / 2


def _kernel_for(data: Dataset, kernel: Kernel) -> Kernel:
    """A file of kernel values is solved with them, and never as features."""
    if not (data.source and data.source.schema.is_kernel):
        return kernel
    if data.scaling is not None or not isinstance(kernel, Linear | Precomputed):
        raise InputError(
            f"{data.source.path.name} holds a precomputed kernel, which takes no scaling or other kernel. "
            "Omit them, or use --zero-based if the file holds features."
        )
    return kernel if isinstance(kernel, Precomputed) else Precomputed()


def _whole_gram(kernel: Kernel, data: Dataset, rows: Index) -> Dense:
    require_gram_memory(len(rows), copies=4)
    if not isinstance(kernel, Precomputed):
        return checked_gram(kernel(data.X[rows], data.X[rows]))
    matrix = data.X if kernel.matrix is None else kernel.matrix
    if matrix.shape != (data.n, data.n):
        raise InputError(
            f"The precomputed kernel has shape {matrix.shape}, and the data has {data.n} rows. "
            f"Give a {data.n} x {data.n} matrix."
        )
    return checked_gram(dense(matrix)[np.ix_(rows, rows)])
