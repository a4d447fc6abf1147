"""The two ways to reach K: through explicit features, or through kernel values."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from marginqp.core.arrays import (
    Dense,
    Index,
    Matrix,
    Vector,
    column_sizes,
    dense,
    entries,
    is_dense,
    row_storage,
    squared_norms,
)
from marginqp.core.compiled import compiled
from marginqp.core.threads import in_parts
from marginqp.data.gram import require_gram_memory
from marginqp.solvers.problem import Point

#: Cells of a dense block that is scaled and multiplied while still in the cache.
_BLOCK_CELLS = 2**14


def cholesky(matrix: Dense, added: Vector | float = 0.0, nudge: float = 0.0) -> Dense | None:
    """The lower factor of matrix + diag(added), read from the upper triangle. None if it is not definite."""
    copy = np.array(matrix, order="C")
    copy.flat[:: len(copy) + 1] = (matrix.diagonal() + added) * (1 + nudge)
    factor, failed = lapack.dpotrf(copy.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else factor


def cholesky_solver(matrix: Dense, added: Vector | float = 0.0) -> Callable[[Any], Any]:
    """rhs -> (matrix + diag(added))^-1 rhs, for a sum that is positive definite up to rounding."""
    for nudge in (1e-15, 1e-12, 1e-8):
        if (factor := cholesky(matrix, added, nudge)) is not None:
            return partial(_back_substitute, factor)
    raise np.linalg.LinAlgError("the Newton matrix is not positive definite")


def _back_substitute(factor: Dense, rhs: Any) -> Any:
    if rhs.ndim > 1:
        return np.column_stack([_back_substitute(factor, column) for column in rhs.T])
    # LAPACK's own routine goes through matrix products, and is several times slower on one vector.
    return blas.dtrsv(factor, blas.dtrsv(factor, rhs, lower=True), lower=True, trans=True)


class Features:
    """K = X X', for dense or sparse X, with w = base + X' beta. Rows held fixed are in `base`."""

    def __init__(self, X: Matrix, base: Vector | None = None) -> None:
        self.X, self.n, self.d = X, X.shape[0], X.shape[1]
        self.base = np.zeros(self.d) if base is None else base
        self._transposed = X.T
        self._threaded = is_dense(X) and X.size > 2**21

    @cached_property
    def diagonal(self) -> Vector:
        return squared_norms(self.X)

    @cached_property
    def sizes(self) -> Vector:
        return column_sizes(self.X)

    def times(self, w: Vector) -> Vector:
        if not self._threaded:
            return self.X @ w
        return np.concatenate(in_parts(lambda first, stop: self.X[first:stop] @ w, self.n, self.X.size))

    def combine(self, beta: Vector) -> Vector:
        if not self._threaded:
            return self._transposed @ beta
        return np.sum(in_parts(lambda a, b: np.dot(beta[a:b], self.X[a:b]), self.n, self.X.size), axis=0)

    def scores(self, point: Point) -> Vector:
        assert point.w is not None
        return self.times(point.w)

    def weight_vector(self, beta: Vector) -> Vector:
        return self.base + self.combine(beta)

    def restricted(self, rows: Index, beta: Vector) -> "Features":
        fixed = beta.copy()
        fixed[rows] = 0
        X = self.X[rows]
        return Features(dense(X) if len(rows) * self.d < 20_000 else X, self.weight_vector(fixed))

    def newton_matrix(self, weights: Vector, members: Dense) -> Dense:
        """diag(I, 0) + A' diag(weights) A for A = [X, members'], in its upper triangle at least."""
        d, order = self.d, self.d + len(members)
        rows = np.flatnonzero(weights > 0)

        def part(first: int, stop: int) -> Dense:
            total = np.zeros((order, order))
            if not is_dense(self.X):
                _add_outer_products(*self._storage, members, rows[first:stop], weights, total)
                return total
            block = np.empty((min(stop - first, max(256, 3 * order, _BLOCK_CELLS // order)) or 1, order))
            for at in range(first, stop, len(block)):
                some = rows[at : min(at + len(block), stop)]
                _weigh_rows(self._storage[0], members, some, weights, block)
                total += block[: len(some)].T @ block[: len(some)]
            return total

        row_cost = d * d / 8 if is_dense(self.X) else 2 * (entries(self.X).size / self.n) ** 2
        matrix, *others = in_parts(part, len(rows), len(rows) * row_cost)
        for other in others:
            matrix += other
        matrix.flat[: d * (order + 1) : order + 1] += 1
        return matrix

    @cached_property
    def _storage(self) -> tuple[Vector, Any, Any]:
        return row_storage(self.X)


@compiled(nogil=True)
def _weigh_rows(values: Vector, members: Dense, rows: Index, weights: Vector, block: Dense) -> None:
    d = block.shape[1] - len(members)
    for at in range(len(rows)):
        row, line, root = values[rows[at] * d :], block[at], np.sqrt(weights[rows[at]])
        for j in range(d):
            line[j] = root * row[j]
        for g in range(len(members)):
            line[d + g] = root * members[g, rows[at]]


@compiled(nogil=True)
def _add_outer_products(
    values: Vector, starts: Any, columns: Any, members: Dense, rows: Index, weights: Vector, total: Dense
) -> None:
    d = len(total) - len(members)
    for i in rows:
        first, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
        for a in range(first, stop):
            line, scaled = total[columns[a]], weights[i] * values[a]
            for b in range(a, stop):
                line[columns[b]] += scaled * values[b]
            for g in range(len(members)):
                line[d + g] += scaled * members[g, i]
        for g in range(len(members)):
            for h in range(g, len(members)):
                total[d + g, d + h] += weights[i] * members[g, i] * members[h, i]


class KernelValues(Protocol):
    #: Multiply-adds for one value.
    value_cost: float

    def block(self, sources: Index, rows: Index) -> Dense: ...

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector: ...


class Stored:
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


def flat_rows(matrix: Dense) -> Vector:
    """The memory under a matrix whose rows are contiguous but may be padded."""
    size = (len(matrix) - 1) * (matrix.strides[0] // 8) + matrix.shape[1]
    return np.lib.stride_tricks.as_strided(matrix, (size,), (8,), writeable=False)


@compiled(nogil=True)
def _gather(values: Vector, stride: int, sources: Index, rows: Any, out: Dense) -> None:
    for j in range(len(sources)):
        line, into = values[sources[j] * stride :], out[j]
        for i in range(len(rows)):
            into[i] = line[rows[i]]


@compiled(nogil=True)
def _add_rows(values: Vector, stride: int, sources: Index, factors: Vector, total: Vector) -> None:
    for j in range(len(sources)):
        line, factor = values[sources[j] * stride :], factors[j]
        for i in range(len(total)):
            total[i] += factor * line[i]


class KernelSpace:
    """K among some rows. It remembers the last scores, and pays only for the betas that changed since."""

    def __init__(self, values: KernelValues, diagonal: Vector, rows: Index | None = None) -> None:
        self.values, self.diagonal, self.n = values, diagonal, len(diagonal)
        self.rows = np.arange(self.n) if rows is None else rows
        self._beta, self._scores = np.zeros(self.n), np.zeros(self.n)

    def scores(self, point: Point) -> Vector:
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
        if isinstance(self.values, Stored) and len(self.values.matrix) == self.n:
            return self.values.matrix
        require_gram_memory(self.n, copies=3)
        return self.values.block(self.rows, self.rows)

    def restricted(self, rows: Index, beta: Vector, store: bool = True) -> "KernelSpace":
        """The space of some rows, in ascending order, with the others held at `beta`."""
        part = KernelSpace(self.values, self.diagonal[rows], self.rows[rows])
        part.remember(beta[rows], self.scores_at(beta)[rows])
        return part.stored() if store else part

    def stored(self) -> "KernelSpace":
        space = KernelSpace(Stored(self.matrix), self.diagonal)
        space.remember(self._beta, self._scores)
        return space


Space = Features | KernelSpace
