"""Sums of products in twice the working precision, each with a bound on its error.

A margin error of 1e-16 times C = 1e10 would decide a verdict, so the audit does not round there. The scheme
is Dot2 of Ogita, Rump and Oishi (2005): a sum is `high + low`, and all that `high` loses is added to `low`.
"""

from typing import Any, NamedTuple

import numpy as np

from marginqp.certify.kernel.arithmetic import exact_product, exact_sum
from marginqp.core.arrays import EPS, Dense, Index, Matrix, Vector, row_storage
from marginqp.core.compiled import compiled
from marginqp.core.threads import in_parts

#: A product that underflows loses up to 2^-1075, whatever its size. This pays for 2^35 of them.
_UNDERFLOW = 2.0**-1040

#: A compensated step costs about this many plain multiply-adds.
_STEP_COST = 8
#: A dense row of at least `_LONG_ROW` entries is summed as this many separate sums, which vectorises.
_LANES = 32
_LONG_ROW = 8 * _LANES
#: The parts of an expansion do not overlap in their bits, so this many hold any sum of float64 numbers.
_MOST_PARTS = 2200
#: The square of a larger number would be near to overflow, so an answer that holds one is not audited.
LARGEST_VALUE = 1e150


def widened_for_underflow(low: float, high: float) -> tuple[float, float]:
    """Bounds moved apart by what relative allowances miss near the least float. A bound of 0 stays."""
    return low - _UNDERFLOW if low else low, high + _UNDERFLOW if high else high


class Enclosure(NamedTuple):
    """Numbers that are known to lie within `radius` of `middle`."""

    middle: Vector
    radius: Vector

    def plus(self, other: "Enclosure") -> "Enclosure":
        middle = self.middle + other.middle
        return Enclosure(middle, (self.radius + other.radius) * (1 + 2 * EPS) + EPS * np.abs(middle))

    def times(self, factor: float) -> "Enclosure":
        middle = self.middle * factor
        return Enclosure(middle, self.radius * (abs(factor) * (1 + 2 * EPS)) + EPS * np.abs(middle))

    @property
    def magnitude(self) -> Vector:
        return (np.abs(self.middle) + self.radius) * (1 + 2 * EPS)


@compiled()
def _add_product(high: float, a: float, b: float) -> tuple[float, float, float]:
    """Three floats that add up to high + a * b exactly. The first is that sum, rounded twice."""
    product, product_error = exact_product(a, b)
    total, sum_error = exact_sum(high, product)
    return total, sum_error, product_error


@compiled()
def subtract_products(
    values: Vector, starts: Any, columns: Any, x: Vector, rest: Any, sums: Dense, first: int, stop: int
) -> None:
    """sums -= M x, on rows `first` to `stop` of an M that is stored by row.

    The rows of `sums` are high, low and radius. If x is such a sum itself, `rest` has its low and radius.
    """
    for i in range(first, stop):
        high, low, low_size, inherited = sums[0, i], sums[1, i], abs(sums[1, i]), 0.0
        row = values[starts[i] : starts[i + 1]]
        in_lanes = len(row) // _LANES * _LANES if columns is None and len(row) >= _LONG_ROW else 0
        if in_lanes:
            highs, lows, masses = np.zeros(_LANES), np.zeros(_LANES), np.zeros(_LANES)
            for at in range(0, in_lanes, _LANES):
                some, weights = row[at:], x[at:]
                for k in range(len(highs)):
                    highs[k], sum_error, product_error = _add_product(highs[k], -some[k], weights[k])
                    lows[k] += sum_error + product_error
                    masses[k] += abs(sum_error + product_error)
            for k in range(_LANES):
                high, sum_error = exact_sum(high, highs[k])
                low, low_size = low + (sum_error + lows[k]), low_size + abs(sum_error) + masses[k]
        for k in range(in_lanes, len(row)):
            high, sum_error, product_error = _add_product(
                high, -row[k], x[k if columns is None else columns[starts[i] + k]]
            )
            low, low_size = low + (sum_error + product_error), low_size + abs(sum_error + product_error)
        if rest is not None:
            for k in range(len(row)):
                j = k if columns is None else columns[starts[i] + k]
                low, low_size = low - row[k] * rest[0, j], low_size + abs(row[k] * rest[0, j])
                inherited += abs(row[k]) * rest[1, j]
        # Only `low` was rounded, at most twice for each entry and lane, and never past `low_size` in size.
        growth = (2 * len(row) + _LANES) * EPS
        sums[0, i], sums[1, i] = high, low
        sums[2, i] = (sums[2, i] + inherited + growth * low_size) * (1 + growth)


class CompensatedSums:
    """Running sums, from which products are subtracted. Each has a high and a low part, and a radius."""

    def __init__(self, start: Vector) -> None:
        self._parts = np.zeros((3, len(start)))
        self._parts[0] = start

    def subtract(self, M: Matrix, x: "Vector | CompensatedSums") -> "CompensatedSums":
        """Takes M x away, and returns itself."""
        values, starts, columns = row_storage(M)
        high, rest = (
            (x._parts[0], x._parts[1:])
            if isinstance(x, CompensatedSums)
            else (np.array(x, dtype=float), None)
        )
        in_parts(
            lambda first, stop: subtract_products(
                values, starts, columns, high, rest, self._parts, first, stop
            ),
            M.shape[0],
            _STEP_COST * len(values),
        )
        return self

    @classmethod
    def around(cls, known: Enclosure) -> "CompensatedSums":
        """Sums that start from numbers which already have an error."""
        sums = cls(known.middle)
        sums._parts[2] = known.radius
        return sums

    @classmethod
    def joined(cls, parts: list["CompensatedSums"]) -> "CompensatedSums":
        sums = cls(np.zeros(0))
        sums._parts = np.hstack([part._parts for part in parts])
        return sums

    def rounded(self) -> Enclosure:
        high, low, radius = self._parts
        middle = high + low
        return Enclosure(middle, radius + np.minimum(EPS * np.abs(middle), 2 * np.abs(low)))


def residuals(targets: Vector, X: Matrix, w: Vector) -> Vector:
    """targets - X w, each rounded once."""
    return CompensatedSums(targets).subtract(X, w).rounded().middle


def dot(a: Vector, b: Vector) -> tuple[float, float]:
    """a.b, and a bound on its error."""
    middle, radius = CompensatedSums(np.zeros(1)).subtract(np.ascontiguousarray(a)[None, :], b).rounded()
    return 0.0 - float(middle[0]), float(radius[0])


@compiled()
def total_at_most(values: Vector) -> float:
    """A bound on the sum that allows for one rounding in each of the values too."""
    high = low = size = 0.0
    for value in values:
        high, sum_error = exact_sum(high, value)
        low, size = low + sum_error, size + abs(value)
    return high + low + (1.5 * EPS + (len(values) * EPS) ** 2) * size


@compiled()
def add_rows(values: Vector, starts: Any, columns: Any, rows: Index, factors: Vector, sums: Dense) -> None:
    """The loop of `combine`."""
    high, low, size = sums[0], sums[1], sums[2]
    for at in range(len(rows)):
        start, factor = starts[rows[at]], factors[at]
        row = values[start : starts[rows[at] + 1]]
        for k in range(len(row)):
            j = k if columns is None else columns[start + k]
            high[j], sum_error, product_error = _add_product(high[j], factor, row[k])
            low[j] += sum_error + product_error
            size[j] += abs(factor * row[k])


def combine(M: Matrix, rows: Index, factors: Vector, sums: Dense | None = None) -> Dense:
    """Adds sum_k factors_k M[rows_k] to `sums`, whose rows are high, low and the terms' total magnitude.

    After m rows in all, the error is at most (m eps)^2 times that magnitude.
    """
    sums = np.zeros((3, M.shape[1])) if sums is None else sums
    add_rows(*row_storage(M), rows, factors, sums)
    return sums


@compiled()
def expansion(a: Vector, b: Vector) -> Vector:
    """Floats that add up to a.b exactly (Shewchuk, 1997)."""
    parts, count = np.empty(_MOST_PARTS), 0
    for k in range(2 * len(a)):
        x = exact_product(a[k // 2], b[k // 2])[k % 2]
        if x != 0:
            kept = 0
            for at in range(count):
                x, sum_error = exact_sum(x, parts[at])
                parts[kept] = sum_error
                kept += sum_error != 0
            parts[kept], count = x, kept + 1
    return parts[:count]


def exact_dot(a: Vector, b: Vector) -> list[float]:
    """A few floats whose sum is a.b, with no rounding."""
    return expansion(np.array(a), np.array(b)).tolist()
