"""Sums of products in twice the working precision (the Dot2 scheme of Ogita, Rump and Oishi).

A margin error of 1e-16 times C = 1e10 would decide a verdict, so the audit does not round there.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numba import types

from marginqp.core.arrays import Index, Matrix, Vector, row_storage
from marginqp.core.compiled import compiled, intrinsic
from marginqp.core.threads import in_parts

#: A compensated step costs about this many plain multiply-adds.
_STEP_COST = 8
_LANES = 32


def _fused_in_python(a: float, b: float, c: float) -> float:
    rounded = a * b + c
    return float(Fraction(a) * Fraction(b) + Fraction(c)) if math.isfinite(rounded) else rounded


@intrinsic(_fused_in_python)
def _fused(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with a single rounding."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@compiled()
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    absorbed = total - high
    lost = (high - (total - absorbed)) + (product - absorbed)
    return total, low + (lost + _fused(a, b, -product))


@compiled(nogil=True)
def _residuals(values: Vector, starts: Any, columns: Any, w: Vector, b: float, out: Vector) -> None:
    for i in range(len(out)):
        high, low = _add_product(out[i], 0.0, -1.0, b)
        row = values[starts[i] : starts[i + 1]]
        done = len(row) // _LANES * _LANES if columns is None and len(row) >= 8 * _LANES else 0
        if done:  # a long row is summed in lanes, which vectorises
            highs, lows = np.zeros(_LANES), np.zeros(_LANES)
            for first in range(0, done, _LANES):
                some, weights = row[first:], w[first:]
                for k in range(len(highs)):
                    highs[k], lows[k] = _add_product(highs[k], lows[k], -some[k], weights[k])
            for k in range(_LANES):
                high, low = _add_product(high, low + lows[k], highs[k], 1.0)
        for k in range(done, len(row)):
            high, low = _add_product(high, low, -row[k], w[k if columns is None else columns[starts[i] + k]])
        out[i] = high + low


@compiled(nogil=True)
def _combine(values: Vector, starts: Any, columns: Any, rows: Index, factors: Vector, sums: Any) -> None:
    high, low, size = sums[0], sums[1], sums[2]
    for at in range(len(rows)):
        start, factor = starts[rows[at]], factors[at]
        row = values[start : starts[rows[at] + 1]]
        for k in range(len(row)):
            j = k if columns is None else columns[start + k]
            high[j], low[j] = _add_product(high[j], low[j], factor, row[k])
            size[j] += abs(factor * row[k])


def residuals(targets: Vector, X: Matrix, w: Vector, b: float) -> Vector:
    """targets - (X w + b), each rounded once."""
    values, starts, columns = row_storage(X)
    out, w = np.array(targets, dtype=float), np.array(w, dtype=float)
    in_parts(
        lambda first, stop: _residuals(values, starts[first:], columns, w, float(b), out[first:stop]),
        len(out),
        _STEP_COST * len(values),
    )
    return out


def combination(X: Matrix, rows: Index, factors: Vector) -> tuple[Vector, Vector]:
    """sum_k factors_k X[rows_k], and the same sum of magnitudes."""
    sums = np.zeros((3, X.shape[1]))
    _combine(*row_storage(X), rows, factors, sums)
    return sums[0] + sums[1], sums[2]


def dot(a: Vector, b: Vector, less: float = 0.0) -> float:
    """a.b - less"""
    return 0.0 - float(residuals(np.array([less]), np.ascontiguousarray(a)[None, :], b, 0.0)[0])
