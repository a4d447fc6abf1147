"""The data as one problem sees it."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from marginqp.core.arrays import EPS, Dense, Index, Mask, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.gram import checked_gram, gram_factor, repaired_gram, require_gram_memory, require_pairwise
from marginqp.data.kernels import RBF, Kernel, Linear, Precomputed
from marginqp.data.scaling import plus_dot

STANDARDISED = (
    "w and b are in the data's own units. The objective and distances are those of the standardised features."
)
#: A plane through the means has a b in the user's units, which may have been typed to only nine decimals.
_TYPED_B_ERROR = 1e-9


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of positive weight, measured from `origin`, with the kernel's settings filled in.

    `X + origin` equals `features` exactly: the user's rows, standardised if the data set is. Backends and
    audits work in the coordinates of `X`. `user_plane`, `inner_plane` and `user_point` convert.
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
    #: What was done to a Gram matrix to make it valid, in words.
    repair: str = ""
    #: Where the further points of `m.scores_at` follow the rows: the sample of the rows, and those points.
    given: "Sample | None" = None
    further: tuple[Matrix, ...] = ()

    @classmethod
    def of(cls, data: Dataset, kernel: Kernel, intercept: bool = True) -> "Sample":
        if not isinstance(data, Dataset):
            raise InputError(
                f"The data must be a Dataset, not {type(data).__name__}. Use mq.Dataset or mq.read."
            )
        X, y, weights = data.features, data.signs, data.weights
        rows = np.flatnonzero(weights > 0)
        if len(rows) < data.n:
            X, y, weights = X[rows], y[rows], weights[rows]
        kernel = _kernel_for(data, kernel).fitted(X, weights)
        origin = origin_for(X, kernel, intercept)
        gram, repair = (None, "") if kernel.known_valid else _whole_gram(kernel, data, rows)
        return cls(data, rows, shifted(X, origin), y, weights, origin, kernel, intercept, gram, repair)

    @property
    def features(self) -> Matrix:
        """The rows as the problem is posed on them, before the move to `origin`."""
        return self.data.features if self.n == self.data.n else self.data.features[self.rows]

    @property
    def notes(self) -> list[str]:
        """What a reader of the answer must know about the problem that was solved."""
        return [STANDARDISED] * (self.data.scaling is not None and self.linear) + [self.repair] * bool(
            self.repair
        )

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def linear(self) -> bool:
        return isinstance(self.kernel, Linear)

    @property
    def base(self) -> "Sample":
        """With many classes, the sample whose points are stacked `copies` times."""
        return self

    @property
    def of_rows(self) -> "Sample":
        """`base`, less any further points."""
        return self.base.given or self.base

    @property
    def copies(self) -> int:
        return 1

    def uncentred(self) -> "Sample":
        return replace(self, X=shifted(self.X, -self.origin), origin=0 * self.origin)

    def points(self, rows: Index) -> Matrix:
        return self.X[rows]

    def gram_block(self, rows: Index) -> Dense:
        return self.kernel(self.X[rows], self.X[rows]) if self.gram is None else self.gram[np.ix_(rows, rows)]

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

    def expansions(self, vectors: Dense) -> Dense:
        """Each row, a vector in the coordinates of `kernel_features`, as a combination of the points."""
        (features, spanning), found = self.kernel_features, np.zeros((len(vectors), self.n))
        if (rank := len(spanning)) and len(vectors):
            found[:, spanning] = solve_triangular(
                features[spanning, :rank], vectors.T[:rank], lower=True, trans="T", check_finite=False
            ).T
        return found

    def spread(self, values: Vector) -> Vector:
        """One value for each row of the user's data, with 0 where the weight is 0."""
        if self.n == self.data.n:
            return values
        full = np.zeros((self.data.n, *values.shape[1:]))
        full[self.rows] = values
        return full

    def user_intercept(self, w: Vector | None, b: float) -> float:
        """b for `features`, rounded once. `user_intercept(-w, b)` goes the other way."""
        return float(b) if w is None else plus_dot(b, -w, self.origin)

    def user_plane(self, w: Vector | None, b: float) -> tuple[Vector | None, float]:
        """A plane over `X`, in the user's own units. With a kernel w is None, and b does not change."""
        b, scaling = self.user_intercept(w, b), self.data.scaling
        return (w, b) if w is None or scaling is None else scaling.unscaled_plane(w, b)

    def inner_plane(self, w: Vector | None, b: Any, alpha: Vector | None = None) -> tuple[Vector | None, Any]:
        """The inverse of `user_plane`, for an answer that a user gives. What is None stays None.

        Without w, b is converted by the w of `alpha`, which runs over the sample's rows.
        """
        if (w is not None and w.ndim == 2) or np.ndim(b) == 1:  # many classes, each with a plane of its own
            columns = [[None] * len(self.data.classes) if part is None else part.T for part in (w, b, alpha)]
            normals, offsets = zip(*map(self.inner_plane, *columns), strict=True)
            return None if w is None else np.column_stack(normals), None if b is None else np.array(offsets)
        scaling = self.data.scaling
        normal = w if w is None or scaling is None else w * scaling.spread
        if b is None:
            return normal, None
        given, rounding = b, 0.0
        if self.linear:
            inner = (np.asarray(alpha) * self.y) @ self.X if normal is None else normal
            if scaling is not None:
                b = plus_dot(b, inner / scaling.spread if w is None else w, scaling.centre)
                rounding = _TYPED_B_ERROR + self.intercept_rounding(inner)
            b = self.user_intercept(-inner, b)
        if self.intercept:
            return normal, b
        if not abs(b) <= rounding:
            means = f" Its plane passes through the means, where b is {given - b:.12g}." if rounding else ""
            raise InputError(
                f"b is {given:.12g}, but this formulation has no intercept.{means} Drop b or intercept=False."
            )
        return normal, 0.0

    def user_point(self, x: Vector) -> Vector:
        """A point in the coordinates of `X`, in the user's own units."""
        x, scaling = x + self.origin, self.data.scaling
        return x if scaling is None else x * scaling.spread + scaling.centre

    def intercept_rounding(self, w: Vector) -> float:
        """How far b can move on a trip through the user's units. `w` is over `X`."""
        scaling = self.data.scaling
        offset = np.abs(self.origin) + (0 if scaling is None else np.abs(scaling.centre / scaling.spread))
        return 2 * EPS * float(offset @ np.abs(w))


def shifted(X: Matrix, origin: Vector) -> Matrix:
    """X - origin. A sparse matrix stays sparse in the columns that do not move."""
    if not origin.any():
        return X
    if is_dense(X):
        return X - origin
    return X - type(X)(np.ones((X.shape[0], 1))) @ type(X)(origin[None, :])


def origin_for(X: Matrix, kernel: Kernel, intercept: bool) -> Vector:
    """A point to measure the rows from, where that changes neither the problem nor any digit."""
    movable = isinstance(kernel, RBF) or (isinstance(kernel, Linear) and intercept)
    return _exact_origin(X) if movable else np.zeros(X.shape[1])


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


def _whole_gram(kernel: Kernel, data: Dataset, rows: Index) -> tuple[Dense, str]:
    require_gram_memory(len(rows), copies=4)
    if not isinstance(kernel, Precomputed):
        K = kernel(data.features[rows], data.features[rows])
        require_pairwise(kernel, data.features[rows], K)
        return checked_gram(K), ""
    if kernel.matrix is None and data.scaling is not None:
        raise InputError("X is a Gram matrix, which cannot be standardised. Drop standardized() or --scale.")
    matrix = data.X if kernel.matrix is None else kernel.matrix
    if matrix.shape != (data.n, data.n):
        raise InputError(
            f"The precomputed kernel has shape {matrix.shape}, and the data has {data.n} rows. "
            f"Give a {data.n} x {data.n} matrix."
        )
    K = dense(matrix)[np.ix_(rows, rows)]
    return repaired_gram(K) if kernel.repair else (checked_gram(K), "")
