"""Ball arithmetic on arrays: each true value lies within `rad` of `mid`.

The rounding of each operation is recovered exactly (Knuth's sum, Dekker's product) and added to the radius,
so what is computed without rounding keeps a radius of 0. Overflow gives NaN, which fails every comparison.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba.extending import register_jitable

from marginqp.core.arrays import Matrix, Vector
from marginqp.core.compiled import compiled

#: Covers the rounding in a sum or product of up to 2^30 numbers that are not negative.
OUTWARD = 1 + 2.0**-20
#: Sizes are raised to this before they are multiplied, so that no product of two underflows.
_SMALLEST = 2.0**-480
#: A product below this may have lost digits to underflow, though less than this much.
_UNDERFLOW = _SMALLEST**2


@register_jitable
def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    absorbed = total - a
    return total, (a - (total - absorbed)) + (b - absorbed)


@register_jitable
def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    product, a_split, b_split = a * b, (2.0**27 + 1) * a, (2.0**27 + 1) * b
    a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_low * b_low - (((product - a_high * b_high) - a_low * b_high) - a_high * b_low)


def _size(values: Any) -> Any:
    return np.maximum(np.abs(values), _SMALLEST * (values != 0))


@dataclass(frozen=True, eq=False)
class Ball:
    mid: Any
    rad: Any

    @classmethod
    def exact(cls, values: Any) -> "Ball":
        return cls(np.array(values, dtype=float), np.zeros(np.shape(values)))

    @classmethod
    def joined(cls, parts: Sequence["Ball"]) -> "Ball":
        return cls(np.hstack([[], *(p.mid for p in parts)]), np.hstack([[], *(p.rad for p in parts)]))

    @property
    def lower(self) -> Any:
        end, lost = _two_sum(self.mid, -self.rad)
        return np.where(lost < 0, np.nextafter(end, -np.inf), end)

    @property
    def upper(self) -> Any:
        return -(-self).lower

    @property
    def magnitude(self) -> Any:
        """A bound on the absolute value."""
        return Ball(np.abs(self.mid), self.rad).upper

    def __getitem__(self, index: Any) -> "Ball":
        return Ball(self.mid[index], self.rad[index])

    def replaced(self, index: Any, values: "Ball") -> "Ball":
        mid, rad = self.mid.copy(), self.rad.copy()
        mid[index], rad[index] = values.mid, values.rad
        return Ball(mid, rad)

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.rad)

    def __add__(self, other: "Ball") -> "Ball":
        total, lost = _two_sum(self.mid, other.mid)
        return Ball(total, (np.abs(lost) + self.rad + other.rad) * OUTWARD)

    def __sub__(self, other: "Ball") -> "Ball":
        return self + -other

    def __mul__(self, other: "Ball") -> "Ball":
        product, lost = _two_product(self.mid, other.mid)
        rad = np.abs(lost) + _UNDERFLOW * (
            (np.abs(product) < _UNDERFLOW) & (self.mid != 0) & (other.mid != 0)
        )
        if np.any(self.rad) or np.any(other.rad):
            mine, theirs = _size(self.rad), _size(other.rad)
            rad = rad + mine * (_size(other.mid) + theirs) + theirs * _size(self.mid)
        return Ball(product, rad * OUTWARD)

    def reciprocal(self) -> "Ball":
        """Of infinite radius where the ball holds 0."""
        with np.errstate(all="ignore"):
            guess, least = 1 / self.mid, Ball(np.abs(self.mid), self.rad).lower
            missed = (self * Ball.exact(guess) - Ball.exact(1.0)).magnitude
            return Ball(guess, np.where(least > 0, _size(missed) * _size(1 / least) * OUTWARD, np.inf))

    def dot(self, other: "Ball") -> "Ball":
        size = len(self.mid)
        parts = np.empty(1), np.empty(1)
        _times_vector(
            np.array([0, size]), np.arange(size), _own(self.mid), _own(other.mid), np.zeros(1), *parts
        )
        mine, theirs = _size(self.rad), _size(other.rad)
        return Ball(
            parts[0][0],
            (parts[1][0] + mine @ (_size(other.mid) + theirs) + theirs @ _size(self.mid)) * OUTWARD,
        )


def _own(values: Any) -> Vector:
    """One layout, so that a loop is compiled once."""
    return np.require(values, float, ["C", "W"])


@dataclass(frozen=True, eq=False)
class BallMatrix:
    """Both parts are `csr_array`s."""

    mid: Matrix
    rad: Matrix

    @classmethod
    def exact(cls, matrix: Matrix) -> "BallMatrix":
        return cls(sp.csr_array(matrix, dtype=float), sp.csr_array(matrix.shape))

    @classmethod
    def of_entries(cls, values: Ball, rows: Any, columns: Any, shape: tuple[int, int]) -> "BallMatrix":
        """`rows` is sorted. Entries in one place are left apart, for a product to add up."""

        def part(data: Vector) -> Matrix:
            kept = data != 0
            starts = np.concatenate([[0], np.cumsum(np.bincount(rows[kept], minlength=shape[0]))])
            return sp.csr_array((data[kept], columns[kept], starts), shape=shape)

        return cls(part(values.mid), part(values.rad))

    @classmethod
    def diagonal(cls, values: Ball) -> "BallMatrix":
        numbers = np.arange(len(values.mid))
        return cls.of_entries(values, numbers, numbers, (len(numbers), len(numbers)))

    @classmethod
    def stacked(cls, parts: Sequence["BallMatrix"]) -> "BallMatrix":
        return cls(sp.vstack([p.mid for p in parts], "csr"), sp.vstack([p.rad for p in parts], "csr"))

    @property
    def shape(self) -> tuple[int, int]:
        return self.mid.shape

    @cached_property
    def T(self) -> "BallMatrix":
        return BallMatrix(self.mid.T.tocsr(), self.rad.T.tocsr())

    @cached_property
    def sizes(self) -> Matrix:
        """The absolute values of `mid`."""
        return _sizes(self.mid)

    def __getitem__(self, index: Any) -> "BallMatrix":
        return BallMatrix(self.mid[index], self.rad[index])

    def dense(self) -> Ball:
        return Ball(self.mid.toarray(), self.rad.toarray())

    def times(self, v: Ball, plus: Ball | None = None) -> Ball:
        """self @ v + plus, summed in twice the working precision."""
        plus = plus or Ball.exact(np.zeros(self.shape[0]))
        mid, rad = _own(plus.mid).copy(), np.zeros(self.shape[0])
        if v.mid.any():
            _times_vector(*self._storage, _own(v.mid), mid, mid, rad)
        if v.rad.any():
            rad += self.sizes @ _size(v.rad)
        if self.rad.nnz:
            rad += _sizes(self.rad) @ (_size(v.mid) + _size(v.rad))
        return Ball(mid, (rad + plus.rad) * OUTWARD)

    def __matmul__(self, other: "BallMatrix") -> "BallMatrix":
        shape = self.shape[0], other.shape[1]
        starts, columns, *values = _times_matrix(*self._storage, *other._storage, shape[1])
        mid, rad = sp.csr_array((values[0], columns, starts), shape=shape), sp.csr_array(shape)
        if values[1].any():
            rad = sp.csr_array((values[1], columns.copy(), starts.copy()), shape=shape)
        if other.rad.nnz:
            rad = rad + self.sizes @ _sizes(other.rad)
        if self.rad.nnz:
            rad = rad + _sizes(self.rad) @ other.sizes + _sizes(self.rad) @ _sizes(other.rad)
        for part in (mid, rad):
            part.eliminate_zeros()
            part.sort_indices()
        return BallMatrix(mid, rad * OUTWARD)

    @cached_property
    def _storage(self) -> tuple[Any, Any, Vector]:
        return self.mid.indptr.astype(np.intp), self.mid.indices.astype(np.intp), _own(self.mid.data).copy()


def _sizes(matrix: Matrix) -> Matrix:
    return sp.csr_array((_size(matrix.data), matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


@register_jitable
def _accumulate(high: float, low: float, error: float, a: float, b: float) -> tuple[float, float, float]:
    """Add a b to high + low, and what that loses to the error."""
    product, of_product = _two_product(a, b)
    high, of_sum = _two_sum(high, product)
    both, first = _two_sum(of_product, of_sum)
    low, second = _two_sum(low, both)
    return high, low, error + (abs(first) + abs(second) + _UNDERFLOW * (abs(product) < _UNDERFLOW))


@compiled(nogil=True)
def _times_vector(starts: Any, columns: Any, data: Any, v: Any, plus: Any, mid: Any, rad: Any) -> None:
    for i in range(len(mid)):
        high, low, error = plus[i], 0.0, 0.0
        for k in range(starts[i], starts[i + 1]):
            if v[columns[k]] != 0 and data[k] != 0:
                high, low, error = _accumulate(high, low, error, data[k], v[columns[k]])
        mid[i], low = _two_sum(high, low)
        rad[i] = error + abs(low)


@compiled(nogil=True)
def _times_matrix(
    starts: Any, columns: Any, data: Any, right_starts: Any, right_columns: Any, right_data: Any, width: int
) -> tuple[Any, Any, Any, Any]:
    """Gustavson's product, a row at a time. The first pass counts the entries."""
    count = len(starts) - 1
    last_row, ends = np.full(width, -1), np.zeros(count + 1, np.intp)
    for i in range(count):
        ends[i + 1] = ends[i]
        for k in columns[starts[i] : starts[i + 1]]:
            for j in right_columns[right_starts[k] : right_starts[k + 1]]:
                ends[i + 1] += last_row[j] != i
                last_row[j] = i
    found, mid, rad = np.empty(ends[-1], np.intp), np.zeros(ends[-1]), np.zeros(ends[-1])
    place, low = np.full(width, -1), np.zeros(width)
    for i in range(count):
        filled = ends[i]
        for k in range(starts[i], starts[i + 1]):
            for m in range(right_starts[columns[k]], right_starts[columns[k] + 1]):
                j, a, b = right_columns[m], data[k], right_data[m]
                if place[j] < ends[i]:
                    place[j], found[filled], low[j] = filled, j, 0.0
                    filled += 1
                at = place[j]
                if mid[at] == 0 and (abs(a) == 1 or abs(b) == 1):  # the usual case, which rounds nothing
                    mid[at] = a * b
                elif a != 0 and b != 0:
                    mid[at], low[j], rad[at] = _accumulate(mid[at], low[j], rad[at], a, b)
        for at in range(ends[i], filled):
            mid[at], lost = _two_sum(mid[at], low[found[at]])
            rad[at] += abs(lost)
    return ends, found, mid, rad
