"""The two ways to reach K: through explicit features, or through kernel values.

MixedSlope is a *space*. It gives the scores of a point, the space of a subproblem, and an `operator` for
compiled loops. A solver that uses no more than that serves every kernel.
"""

from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from marginqp.core.arrays import (
    Dense,
    Index,
    Matrix,
    Vector,
    dense,
    is_dense,
    row_storage,
    squared_norms,
)
from marginqp.core.compiled import compiled
from marginqp.core.threads import in_parts
from marginqp.data.gram import require_gram_memory
from marginqp.data.tiles import LINEAR
from marginqp.solvers import products
from marginqp.solvers.operators import NO_NUMBERS, FeatureRows, Gram
from marginqp.solvers.problem import BoxPoint

#: Entries of X from which a product with a vector repays a second thread.
_MANY_ENTRIES = 2**21
#: A sparse X with fewer cells than this is made dense, which spares SciPy's overhead on each call.
FEW_CELLS = 20_000


class Features:
    """K = X X', for dense or sparse X, with w = base + X' beta. Rows held fixed are in `base`.

    It remembers the last scores.
    """

    def __init__(self, X: Matrix, base: Vector | None = None) -> None:
        self.X, self.n, self.d = X, X.shape[0], X.shape[1]
        self.base = np.zeros(self.d) if base is None else base
        values, starts, columns = row_storage(X)
        self.storage = values, starts, np.zeros(0, np.uint32) if columns is None else columns
        self._entries = len(values)
        self._product_cost = self._entries if self._entries >= _MANY_ENTRIES else 0
        self._w, self._scores = b"", np.zeros(0)

    @cached_property
    def diagonal(self) -> Vector:
        return squared_norms(self.X)

    @cached_property
    def operator(self) -> FeatureRows:
        return FeatureRows(self.diagonal, *self.storage, self.base)

    def times(self, w: Vector) -> Vector:
        """X w"""
        scores = np.empty(self.n)
        in_parts(
            lambda a, b: products.times(*self._between(a, b), w, scores[a:b]), self.n, self._product_cost
        )
        return scores

    def combine(self, beta: Vector) -> Vector:
        """X' beta"""

        def part(first: int, stop: int) -> Vector:
            total = np.empty(self.d)
            products.combine(*self._between(first, stop), beta[first:stop], total)
            return total

        return reduce(np.add, in_parts(part, self.n, self._product_cost))

    def _between(self, first: int, stop: int) -> tuple[Vector, Any, Any]:
        values, starts, columns = self.storage
        return values, starts[first : stop + 1], columns

    def scores(self, point: BoxPoint) -> Vector:
        assert point.w is not None
        if point.w.tobytes() != self._w:
            self.remember(point.w, self.times(point.w))
        return self._scores

    def remember(self, w: Vector, scores: Vector) -> None:
        self._w, self._scores = w.tobytes(), scores

    def weight_vector(self, beta: Vector) -> Vector:
        return self.base + self.combine(beta)

    def restricted(self, rows: Index, beta: Vector) -> "Features":
        fixed = beta.copy()
        fixed[rows] = 0
        return self.take(rows, self.weight_vector(fixed))

    def take(self, rows: Index, base: Vector | None = None) -> "Features":
        X = self.X.take(rows, axis=0) if is_dense(self.X) else self.X[rows]
        return Features(dense(X) if len(rows) * self.d < FEW_CELLS else X, base)

    def column_squares(self, weights: Vector) -> Vector:
        """The diagonal of X' diag(weights) X."""
        if is_dense(self.X):
            return np.einsum("i,ij,ij->j", weights, self.X, self.X)
        values, starts, columns = self.storage
        squares = values**2
        squares.flags.writeable = False  # as `values` is, so that one compiled version serves both
        total = np.empty(self.d)
        products.combine(squares, starts, columns, weights, total)
        return total

    @property
    def row_cost(self) -> float:
        """Of one row's outer product, in multiply-adds."""
        return self.d**2 / 10 if is_dense(self.X) else 2 * (self._entries / self.n) ** 2

    def outer_products(self, weights: Vector, equalities: Dense) -> Dense:
        """A' diag(weights) A for A = [X, equalities'], in its upper triangle."""

        def part(first: int, stop: int) -> Dense:
            total = np.zeros((self.d + len(equalities),) * 2)
            products.outer_products(*self.storage, equalities, weights, first, stop, total)
            return total

        return reduce(np.add, in_parts(part, self.n, self.row_cost * np.count_nonzero(weights != 0)))


class KernelValues(Protocol):
    #: Multiply-adds for one value.
    value_cost: float

    def block(self, sources: Index, rows: Index) -> Dense:
        """K[sources][:, rows]"""

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        """K[rows][:, sources] @ factors"""


class StoredValues:
    """Kernel values that are already in memory."""

    value_cost = 25.0

    def __init__(self, matrix: Dense) -> None:
        self.matrix = matrix

    def block(self, sources: Index, rows: Index) -> Dense:
        out = np.empty((len(sources), len(rows)))
        _gather(flat_rows(self.matrix), self.matrix.strides[0] // 8, sources, rows.view(np.uintp), out)
        return out

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        total = np.zeros(len(self.matrix))
        _add_rows(flat_rows(self.matrix), self.matrix.strides[0] // 8, sources, factors, total)
        return total[rows]


def flat_rows(matrix: Dense, writeable: bool = False) -> Vector:
    """The memory under a matrix whose rows are contiguous but may be padded."""
    if matrix.flags.c_contiguous:
        flat = matrix.reshape(-1)
        flat.flags.writeable = writeable
        return flat
    size = (len(matrix) - 1) * (matrix.strides[0] // 8) + matrix.shape[1]
    return np.lib.stride_tricks.as_strided(matrix, (size,), (8,), writeable=writeable)


@compiled()
def _gather(values: Vector, stride: int, sources: Index, rows: Any, out: Dense) -> None:
    for j in range(len(sources)):
        line, into = values[sources[j] * stride :], out[j]
        for i in range(len(rows)):
            into[i] = line[rows[i]]


@compiled()
def _add_rows(values: Vector, stride: int, sources: Index, factors: Vector, total: Vector) -> None:
    for j in range(len(sources)):
        line, factor = values[sources[j] * stride :], factors[j]
        for i in range(len(total)):
            total[i] += factor * line[i]


def stored_operator(matrix: Dense, diagonal: Vector) -> Gram:
    matrix = matrix if matrix.flags.writeable else matrix.copy()  # a cache is of one type, written to or not
    cache, places = flat_rows(matrix, writeable=True), np.arange(len(matrix)) * (matrix.strides[0] // 8)
    return Gram(diagonal, cache, places, places[:0], NO_NUMBERS, LINEAR)


class KernelSpace:
    """K among some rows. It remembers the last scores, and pays only for the betas that changed since."""

    def __init__(self, values: KernelValues, diagonal: Vector, rows: Index | None = None) -> None:
        self.values, self.diagonal, self.n = values, diagonal, len(diagonal)
        self.rows = np.arange(self.n) if rows is None else rows
        self._beta, self._scores = np.zeros(self.n), np.zeros(self.n)

    def scores(self, point: BoxPoint) -> Vector:
        return self.scores_at(point.beta)

    def scores_at(self, beta: Vector) -> Vector:
        changed = np.flatnonzero(beta != self._beta)
        if len(changed):
            change = self.values.sum(self.rows, self.rows[changed], beta[changed] - self._beta[changed])
            self.remember(beta, self._scores + change)
        return self._scores

    def remember(self, beta: Vector, scores: Vector) -> None:
        self._beta, self._scores = beta.copy(), scores

    def weight_vector(self, beta: Vector) -> None:
        return None

    def block(self, sources: Index, rows: Index) -> Dense:
        return self.values.block(self.rows[sources], self.rows[rows])

    @cached_property
    def matrix(self) -> Dense:
        if isinstance(self.values, StoredValues) and len(self.values.matrix) == self.n:
            return self.values.matrix
        require_gram_memory(self.n, copies=3)
        return self.values.block(self.rows, self.rows)

    @cached_property
    def operator(self) -> Gram:
        return stored_operator(self.matrix, self.diagonal)

    def restricted(self, rows: Index, beta: Vector, store: bool = True) -> "KernelSpace":
        """The space of some rows, in ascending order, with the others held at `beta`."""
        part = KernelSpace(self.values, self.diagonal[rows], self.rows[rows])
        part.remember(beta[rows], self.scores_at(beta)[rows])
        return part.stored() if store else part

    def stored(self) -> "KernelSpace":
        space = KernelSpace(StoredValues(self.matrix), self.diagonal)
        space.remember(self._beta, self._scores)
        return space


class ScreeningSpace(KernelSpace):
    """An approximate K whose subproblems are exact. It only tells which rows are far from the margin."""

    def __init__(self, approximate: KernelSpace, exact: KernelValues) -> None:
        super().__init__(approximate.values, approximate.diagonal)
        self.exact, self._beta, self._scores = exact, approximate._beta, approximate._scores

    def restricted(self, rows: Index, beta: Vector, store: bool = True) -> KernelSpace:
        part, used = KernelSpace(self.exact, self.diagonal[rows], rows), np.flatnonzero(beta)
        part.remember(beta[rows], self.exact.sum(rows, used, beta[used]))
        return part.stored()


Space = Features | KernelSpace
