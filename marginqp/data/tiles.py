"""Fast kernel blocks and sums, for our solvers and for prediction. The audit does not use them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import (
    Dense,
    Index,
    Matrix,
    Vector,
    aligned,
    dense,
    entries,
    is_dense,
    row_storage,
    squared_norms,
)
from marginqp.core.compiled import compiled
from marginqp.core.threads import in_pieces
from marginqp.data.kernels import CANCELLATION_LIMIT, RBF, Kernel, Linear, Polynomial
from marginqp.data.lanes import WIDTH, exp, load, multiply_add, store

POWER, _GAUSSIAN, _GAUSSIAN_BY_DIFFERENCES = range(3)
#: Which of those, gamma, coef0 and the degree.
Formula = tuple[int, float, float, int]
LINEAR = (POWER, 1.0, 0.0, 1)
#: BLAS is faster than our panels from this many features, if this share of the cells is not 0.
_WIDE, _FILLED = 100, 0.15
#: The rows and the sources in one matrix product.
_TILE = 512
#: A kernel value costs about this many multiply-adds besides its inner product.
_VALUE_COST = 16
#: With more of its cells filled than this, a matrix is faster dense than sparse.
_MOSTLY_FILLED = 0.6
#: Single precision: its rounding, and a gamma that stays well within its range.
_SINGLE_ROUNDING, _MOST_SINGLE_GAMMA = 1e-7, 1e20


@compiled(forceinline=True)
def power(products: Any, gamma: float, coef0: float, degree: int) -> Any:
    base = value = multiply_add(products, gamma, coef0)
    for _ in range(degree - 1):
        value = multiply_add(value, base, -0.0)
    return value


@compiled(forceinline=True)
def gaussian(squared_distances: Any, gamma: float) -> Any:
    return exp(multiply_add(squared_distances, -gamma, -0.0))


@compiled(forceinline=True)
def _value(formula: Formula, found: Any, own_norms: Any, norm: float) -> Any:
    """Kernel values from the inner products that were `found`, or from the squared differences."""
    kind, gamma, coef0, degree = formula
    if kind == POWER:
        return power(found, gamma, coef0, degree)
    if kind == _GAUSSIAN:
        found = multiply_add(found, -2.0, multiply_add(own_norms, 1.0, norm))
    return gaussian(found, gamma)


@compiled()
def _from_products(formula: Formula, tile: Dense, own_norms: Vector, norms: Vector) -> None:
    for j in range(len(tile)):
        line = tile[j]
        for at in range(0, len(line), WIDTH):
            store(line, at, _value(formula, load(line, at), load(own_norms, at), norms[j]))


@compiled()
def _pack(points: Any, columns: Any, rows: Index, slots: Any, panel: Vector, clear: bool) -> None:
    """Lay out up to WIDTH points one to a lane. Only their features get a slot; slot 0 stays zero."""
    values, starts, _ = points
    used = 0
    for lane in range(len(rows)):
        start = starts[rows[lane]]
        for k in range(start, starts[rows[lane] + 1]):
            feature = k - start if columns is None else columns[k]
            if clear:
                slots[feature] = 0
                continue
            if slots[feature] == 0:
                used += 1
                slots[feature] = used * WIDTH
                store(panel, used * WIDTH, load(panel, 0))
            panel[slots[feature] + lane] = values[k]


@compiled()
def _sweep(
    formula: Formula,
    x: Any,
    x_columns: Any,
    rows: Index,
    z: Any,
    z_columns: Any,
    sources: Index,
    factors: Vector,
    slots: Any,
    panel: Vector,
    out: Vector,
    stride: int,
) -> None:
    """With stride 0, out = K(rows, sources) @ factors; otherwise out[j * stride + i] = K(row i, source j)."""
    kind, (values, starts, norms) = formula[0], z
    lanes = np.zeros(WIDTH, panel.dtype)
    zero = load(panel, 0)
    for first in range(0, len(rows), WIDTH):
        group = rows[first : first + WIDTH]
        _pack(x, x_columns, group, slots, panel, np.bool_(False))
        for lane in range(len(group)):
            lanes[lane] = x[2][group[lane]]
        own_part, total = load(lanes, 0), zero
        for j in range(len(sources)):
            start, value = np.uint64(starts[sources[j]]), zero
            count = np.uint64(starts[sources[j] + 1]) - start
            if kind == _GAUSSIAN_BY_DIFFERENCES:
                for k in range(count):
                    step = multiply_add(load(panel, slots[k]), 1.0, -values[start + k])
                    value = multiply_add(step, step, value)
            else:
                for k in range(count):
                    slot = slots[k if z_columns is None else z_columns[start + k]]
                    value = multiply_add(load(panel, slot), values[start + k], value)
            value = _value(formula, value, own_part, norms[sources[j]])
            if stride:
                store(out, j * stride + first, value)
            else:
                total = multiply_add(value, factors[j], total)
        if not stride:
            store(out, first, total)
        _pack(x, x_columns, group, slots, panel, np.bool_(True))


def formula_of(kernel: Kernel) -> Formula | None:
    if isinstance(kernel, RBF):
        return _GAUSSIAN_BY_DIFFERENCES, kernel.gamma, 0.0, 1
    if isinstance(kernel, Polynomial):
        return POWER, kernel.gamma, kernel.coef0, kernel.degree
    return LINEAR if isinstance(kernel, Linear) else None


class Tiles:
    """K(X[rows], Z[sources]) on demand, dense or sparse, on all cores, in the precision of `dtype`."""

    def __init__(self, kernel: Kernel, X: Matrix, Z: Matrix | None = None, dtype: Any = np.float64) -> None:
        self.kernel, self.dtype = kernel, dtype
        self.x_norms = squared_norms(X)
        self.z_norms = self.x_norms if Z is None else squared_norms(Z)
        self.formula = self._formula()
        n, d = X.shape
        some = X[:: 1 + n // 256] if is_dense(X) else None
        filled = X.nnz / (n * d) if some is None else np.count_nonzero(some) / some.size
        by_differences = self.formula is not None and self.formula[0] == _GAUSSIAN_BY_DIFFERENCES
        as_dense = filled > _MOSTLY_FILLED or (by_differences and d <= _WIDE)
        self.by_blas = self.formula is not None and not by_differences and d >= _WIDE and filled > _FILLED
        if by_differences and not as_dense:
            self.formula = None
        layout = (
            (lambda M: M) if self.formula is None else dense if as_dense or self.by_blas else sp.csr_array
        )
        self.X = layout(X).astype(dtype, copy=False)
        self.Z = self.X if Z is None else layout(Z).astype(dtype, copy=False)
        self.value_cost = _VALUE_COST + entries(self.X).size / n / (2 if self.by_blas else 1)
        self.value_cost *= self.X.dtype.itemsize / 8
        if self.formula is not None and not self.by_blas:
            self._x = row_storage(self.X)
            self._z = self._x if Z is None else row_storage(self.Z)
            self._slots = 1 + min(d, WIDTH * int(np.diff(self._x[1]).max()))

    def _formula(self) -> Formula | None:
        formula = formula_of(self.kernel)
        if formula is None or formula[0] == POWER:
            return formula
        size = formula[1] * min(self.x_norms.max(), self.z_norms.max(initial=0.0))
        return formula if size > CANCELLATION_LIMIT else (_GAUSSIAN, *formula[1:])

    def in_single_precision(self) -> "tuple[Tiles, float] | None":
        """For an RBF kernel: tiles that are twice as fast, and about how wrong one of their values is."""
        if self.formula is None or self.formula[0] != _GAUSSIAN:
            return None
        if not 1 / _MOST_SINGLE_GAMMA < self.formula[1] < _MOST_SINGLE_GAMMA:
            return None
        error = _SINGLE_ROUNDING * (1 + self.formula[1] * self.x_norms.mean())
        return Tiles(self.kernel, self.X, None if self.Z is self.X else self.Z, np.float32), error

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        """K(X[rows], Z[sources]) @ factors"""
        if self.formula is not None and not self.by_blas:
            return self._compiled(rows, sources, factors)[0].astype(float, copy=False)
        out = np.zeros(len(rows))

        def add(own: slice, theirs: slice, tile: Dense) -> None:
            out[own] += factors[theirs].astype(tile.dtype) @ tile

        self._tile_by_tile(rows, sources, add)
        return out

    def block(self, sources: Index, rows: Index) -> Dense:
        """K(Z[sources], X[rows]). Each row of the result is contiguous."""
        if self.formula is not None and not self.by_blas:
            return self._compiled(rows, sources, None).astype(float, copy=False)
        out = np.empty((len(sources), len(rows)))
        self._tile_by_tile(rows, sources, lambda own, theirs, tile: np.copyto(out[theirs, own], tile))
        return out

    def _tile_by_tile(self, rows: Index, sources: Index, use: Callable[[slice, slice, Dense], None]) -> None:
        def fill(first: int, stop: int) -> None:
            for j in range(0, len(sources), 2 * _TILE):
                theirs = slice(j, j + 2 * _TILE)
                points, norms = self.Z[sources[theirs]], self.z_norms[sources[theirs]]
                for i in range(first, stop, _TILE):
                    own = slice(i, min(i + _TILE, stop))
                    if not self.by_blas:
                        use(own, theirs, self.kernel(points, self.X[rows[own]]))
                        continue
                    in_order = (np.diff(rows[own]) == 1).all()
                    others = self.X[slice(rows[i], rows[own.stop - 1] + 1) if in_order else rows[own]]
                    tile = np.zeros((len(points), -(-len(others) // WIDTH) * WIDTH), self.dtype)
                    np.matmul(points, others.T, out=tile[:, : len(others)])
                    own_norms = np.resize(self.x_norms[rows[own]].astype(self.dtype), tile.shape[1])
                    _from_products(self.formula, tile, own_norms, norms)
                    use(own, theirs, tile[:, : len(others)])

        in_pieces(fill, len(rows), len(rows) * len(sources) * self.value_cost / 4, 2 * _TILE)

    def _compiled(self, rows: Index, sources: Index, factors: Vector | None) -> Dense:
        panels = -(-len(rows) // WIDTH)
        # A stride that is not a power of two keeps the rows of a block from sharing cache sets.
        stride = 0 if factors is not None else panels * WIDTH + 8
        out = aligned(len(sources) * stride if stride else panels * WIDTH, self.dtype)
        x, z = (*self._x[:2], self.x_norms), (*self._z[:2], self.z_norms)
        weights = np.array(() if factors is None else factors, self.dtype)

        def fill(first: int, stop: int) -> None:
            slots, panel = np.zeros(self.X.shape[1], np.uint32), aligned(self._slots * WIDTH, self.dtype)
            panel[:WIDTH] = 0
            part, target = rows[first * WIDTH : stop * WIDTH], out[first * WIDTH :]
            _sweep(
                self.formula,
                x,
                self._x[2],
                part,
                z,
                self._z[2],
                sources,
                weights,
                slots,
                panel,
                target,
                stride,
            )

        in_pieces(fill, panels, len(rows) * len(sources) * self.value_cost / 4)
        return (out.reshape(len(sources), stride) if stride else out[None, :])[:, : len(rows)]


def kernel_sum(kernel: Kernel, X: Matrix, Z: Matrix, factors: Vector) -> Vector:
    """K(X, Z) @ factors, in bounded memory."""
    if not X.shape[0] or not len(factors):
        return np.zeros(X.shape[0])
    return Tiles(kernel, X, Z).sum(np.arange(X.shape[0]), np.arange(len(factors)), factors)
