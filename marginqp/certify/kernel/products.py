"""Inner products between rows, a tile at a time.

In any order of summation, x.z is wrong by at most terms * unit * (|x| |z| + TINY), where `terms` counts the
nonzeros of either row: a product with 0 is 0, and adding it rounds nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.kernel.arithmetic import PAIR_UNIT, UNIT, add, exact_product
from marginqp.core.arrays import Dense, Index, Matrix, Vector, aligned, dense, is_dense, row_storage
from marginqp.core.compiled import compiled
from marginqp.core.fused import fused
from marginqp.core.stopping import checkpoint
from marginqp.core.threads import in_pieces

# These affect the speed alone.
#: A tile of this height and width stays in a core's own cache from the product to the sum.
_TILE = 256
#: Below this share of nonzeros, a loop over them beats BLAS, unless the cells are few.
_SPARSE_BELOW, _FEW_CELLS = 0.2, 1e5
#: With more columns, sparse rows are not spread out, even a tile at a time.
_MOST_SPREAD_COLUMNS = 5000
#: The work for one kernel value, by which threads are allotted.
_COST, _PRECISE_COST = 4.0, 60.0


class Products:
    """x_j . x_i, for each row j in `sources` and every row i.

    Arrays of results have a first axis of length 1 for float64, and of length 2 for double-double.
    """

    def __init__(self, X: Matrix, sources: Index, precise: bool) -> None:
        n, d = X.shape
        #: The number of nonzeros in each row, or more.
        self.terms = (X != 0).sum(axis=1) if is_dense(X) else np.diff(X.indptr)
        sparse = precise or (n * d > _FEW_CELLS and self.terms.mean() < _SPARSE_BELOW * d)
        self.X: Matrix = sp.csr_array(X) if sparse else dense(X)
        self.sources, self.precise, self.unit = sources, precise, PAIR_UNIT if precise else UNIT
        #: x_i . x_i
        self.squares = np.empty((1 + precise, n))
        if precise:
            _pair_squares(*row_storage(self.X)[:2], self.squares)
        elif sparse:
            self.squares[0] = (self.X * self.X).sum(axis=1)
        else:
            np.einsum("ij,ij->i", self.X, self.X, out=self.squares[0])

    def sweep(self, consume: Callable[[Dense, slice, slice, Dense], None]) -> Dense:
        """Three sums for each row, to which `consume(tile, part, rows, sums)` adds each tile's share.

        tile[:, j, i] is the product of source part.start + j and row rows.start + i, and may be overwritten.
        """
        X, Z, depth = self.X, self.X[self.sources], len(self.squares)
        n, m = X.shape[0], len(self.sources)
        storage = None if is_dense(X) else row_storage(Z)
        loop = _pair_products if self.precise else _products
        totals = np.empty((3, n))

        @np.errstate(all="ignore")  # each thread has its own setting
        def fill(first: int, stop: int) -> None:
            empty = aligned if n >= _TILE else np.empty
            buffer, row_sums = empty(depth * min(_TILE, m) * min(_TILE, n)), empty(3 * _TILE)
            for i in range(first, stop, _TILE):
                rows = slice(i, min(i + _TILE, stop))
                panel, sums = _panel(X[rows]), row_sums[: 3 * (rows.stop - i)].reshape(3, -1)
                sums.fill(0.0)
                for j in range(0, m, _TILE):
                    checkpoint()
                    part = slice(j, min(j + _TILE, m))
                    tile = buffer[: depth * (part.stop - j) * (rows.stop - i)].reshape(
                        depth, part.stop - j, -1
                    )
                    if storage:
                        loop(storage[0], storage[1][j:], storage[2], *panel, tile)
                    else:
                        np.matmul(Z[part], panel, out=tile[0])
                    consume(tile, part, rows, sums)
                totals[:, rows] = sums

        in_pieces(fill, n, (_PRECISE_COST if self.precise else _COST) * n * m, _TILE)
        return totals


def _panel(rows: Matrix) -> Any:
    """Rows stored by feature: an array for BLAS, or the storage that the compiled loops read."""
    if is_dense(rows):
        return rows.T.copy()
    cells = math.prod(rows.shape)
    if rows.shape[1] > _MOST_SPREAD_COLUMNS and rows.nnz < _SPARSE_BELOW * cells:
        return row_storage(rows.T.tocsr())
    return row_storage(rows.T.toarray(out=aligned(cells).reshape(rows.shape[::-1])))


@compiled()
def _products(z: Vector, starts: Any, columns: Any, x: Vector, x_starts: Any, rows: Any, tile: Dense) -> None:
    """Sparse sources z times a panel x, which is stored by feature and is dense if `rows` is None."""
    for j in range(tile.shape[1]):
        line = tile[0, j]
        for i in range(len(line)):
            line[i] = 0.0
        for k in range(starts[j], starts[j + 1]):
            first, value = x_starts[columns[k]], z[k]
            feature = x[first : x_starts[columns[k] + 1]]
            for at in range(len(feature)):
                i = at if rows is None else rows[first + at]
                line[i] = fused(value, feature[at], line[i])


@compiled()
def _pair_products(
    z: Vector, starts: Any, columns: Any, x: Vector, x_starts: Any, rows: Any, tile: Dense
) -> None:
    tile.fill(0.0)
    for j in range(tile.shape[1]):
        high, low = tile[0, j], tile[1, j]
        for k in range(starts[j], starts[j + 1]):
            first, value = x_starts[columns[k]], z[k]
            feature = x[first : x_starts[columns[k] + 1]]
            for at in range(len(feature)):
                i = at if rows is None else rows[first + at]
                high[i], low[i] = add((high[i], low[i]), exact_product(value, feature[at]))


@compiled()
def _pair_squares(values: Vector, starts: Any, squares: Dense) -> None:
    for i in range(squares.shape[1]):
        total = (0.0, 0.0)
        for k in range(starts[i], starts[i + 1]):
            total = add(total, exact_product(values[k], values[k]))
        squares[0, i], squares[1, i] = total
