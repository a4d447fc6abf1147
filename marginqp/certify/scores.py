"""Kernel scores in float64, a tile at a time, with an estimate of their rounding error."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import (
    EPS,
    Dense,
    Matrix,
    Vector,
    dense,
    first_equal_row,
    is_dense,
    row_storage,
    squared_norms,
    sums_by,
)
from marginqp.core.compiled import compiled
from marginqp.core.threads import in_parts
from marginqp.data.kernels import CANCELLATION_LIMIT, RBF, Kernel
from marginqp.data.sample import Sample

#: A tile stays in a core's own cache from the product to the sum.
_TILE_ROWS, _TILE_COLUMNS = 256, 256
#: Below this share of nonzeros, a loop over them beats BLAS.
_SPARSE_BELOW = 0.2
#: With more columns, sparse points are not spread out, even a tile at a time.
_MOST_SPREAD_COLUMNS = 5000
_WORTH_FINDING_COPIES = 4e6


def kernel_scores(sample: Sample, coefficients: Vector) -> tuple[Vector, Vector]:
    """sum_j coefficients_j K(x_i, x_j) for each row, and the size of its rounding error.

    Errors are added as independent ones, with a safety factor; the worst case is far from what occurs.
    """
    if sample.gram is not None:
        sizes = np.abs(sample.gram.diagonal())
        return sample.gram @ coefficients, 2 * EPS * np.sqrt(sizes * (sizes @ coefficients**2))
    X, kernel, squares = sample.X, sample.kernel, coefficients**2
    copy_of: Any = slice(None)
    if sample.n * np.count_nonzero(coefficients) > _WORTH_FINDING_COPIES:
        first = first_equal_row(X)
        distinct = first == np.arange(sample.n)
        X, copy_of = X[distinct], (np.cumsum(distinct) - 1)[first]
        coefficients, squares = sums_by(copy_of, coefficients), sums_by(copy_of, squares)
    used = np.flatnonzero(squares)
    # Rows sorted by class would make the partial sums, and so their errors, far larger than the total.
    used = used[np.argsort(np.sin(used * 1e3))]
    scores, spread = _tiled_sums(kernel, X, X[used], coefficients[used], squares[used])
    if isinstance(kernel, RBF):
        growth = 2 + np.minimum(kernel.gamma * squared_norms(X), CANCELLATION_LIMIT)
    else:  # an inner product may cancel, so its error goes by the norms
        sizes = kernel.diagonal(X)
        growth, spread = 2 * np.sqrt(sizes), sizes @ squares
    return scores[copy_of], (EPS * growth * np.sqrt(spread))[copy_of]


def _tiled_sums(kernel: Kernel, X: Matrix, points: Matrix, factors: Vector, squares: Vector) -> Dense:
    """K @ factors and K^2 @ squares."""
    n, d = X.shape
    some = X[:: 1 + n // 64]
    filled = np.count_nonzero(some) / some.size if is_dense(X) else X.nnz / (n * d)
    layout = sp.csr_array if filled < _SPARSE_BELOW and n * d > 1e5 else dense
    left, right, finish = kernel.pairs(layout(X), layout(points))
    spread_out = is_dense(left) or d <= _MOST_SPREAD_COLUMNS
    height = _TILE_ROWS if spread_out else 8 * _TILE_ROWS
    storage = row_storage(left)
    sums = np.zeros((2, n))

    def fill(first: int, stop: int) -> None:
        buffer = np.empty(min(height, n) * _TILE_COLUMNS)
        for j in range(0, len(factors), _TILE_COLUMNS):
            columns = slice(j, j + _TILE_COLUMNS)
            panel = np.ascontiguousarray(dense(right[columns]).T) if spread_out else right[columns].T.tocsr()
            for i in range(first, stop, height):
                end = min(i + height, stop)
                tile = buffer[: (end - i) * panel.shape[1]].reshape(end - i, -1)
                if is_dense(left):
                    np.matmul(left[i:end], panel, out=tile)
                elif spread_out:
                    _sparse_product(storage[0], storage[1][i:], storage[2], panel, tile)
                else:
                    (left[i:end] @ panel).toarray(out=tile)
                _accumulate(finish(tile, i, j), factors[columns], squares[columns], sums, i)

    in_parts(fill, n, 4.0 * n * len(factors))
    return sums


@compiled(nogil=True, fastmath={"contract"})
def _sparse_product(values: Vector, starts: Any, columns: Any, panel: Dense, tile: Dense) -> None:
    for i in range(len(tile)):
        line, k, stop = tile[i], starts[i], starts[i + 1]
        for j in range(len(line)):
            line[j] = 0.0
        while k + 4 <= stop:  # four at a time, to pass over the line less often
            a, b, c, d = (
                panel[columns[k]],
                panel[columns[k + 1]],
                panel[columns[k + 2]],
                panel[columns[k + 3]],
            )
            p, q, r, s = values[k], values[k + 1], values[k + 2], values[k + 3]
            for j in range(len(line)):
                line[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
            k += 4
        for rest in range(k, stop):
            a, p = panel[columns[rest]], values[rest]
            for j in range(len(line)):
                line[j] += p * a[j]


@compiled(nogil=True, fastmath={"contract", "reassoc"})
def _accumulate(tile: Dense, factors: Vector, squares: Vector, sums: Dense, first: int) -> None:
    for i in range(len(tile)):
        score = spread = 0.0
        for j in range(len(factors)):
            score += tile[i, j] * factors[j]
            spread += tile[i, j] * tile[i, j] * squares[j]
        sums[0, first + i] += score
        sums[1, first + i] += spread
