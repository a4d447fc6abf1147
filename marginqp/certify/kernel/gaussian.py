"""Sums of factor_j exp(t_ij), where t_ij = -gamma |x_i - x_j|^2."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.kernel.arithmetic import (
    EXP_ERROR,
    LEAST_EXPONENT,
    PAIR_EXP_ERROR,
    SAFETY_FACTOR,
    TINY,
    UNIT,
    Pair,
    add,
    exact_sum,
    exp,
    multiply,
    pair_exps,
    summing_error,
)
from marginqp.certify.kernel.products import Products
from marginqp.core.arrays import Dense, Index, Mask, Vector, row_storage
from marginqp.core.compiled import compiled
from marginqp.core.fused import fused
from marginqp.core.lapack import PLAIN, TRANSPOSED, dgemm

#: A row is far if gamma |x|^2 is above this. It must exceed -LEAST_EXPONENT.
_FAR = 256.0
#: The tile of a small problem.
_SOURCES, _ROWS = 48, 256


def gaussian_sums(products: Products, gamma: float, factors: Vector, summing: float) -> Dense:
    """Each row's sum as (high, low), and its error to first order, if summing costs a term `summing`."""
    precise, sources, squares = products.precise, products.sources, products.squares
    unit, exp_error = products.unit, PAIR_EXP_ERROR if precise else EXP_ERROR
    sizes = gamma * (squares[0] + TINY)
    t_error = expanded_t_error = _exponent_errors(sizes, products.terms.astype(float), unit)
    # For a far row that is too much, or the sums may overflow. Its t is taken from differences, which cost
    # (2 terms + 2) units of |t| < _FAR, unless t is surely below LEAST_EXPONENT.
    far = ~(sizes <= min(_FAR, gamma / TINY))
    if any_far := far.any():
        t_error = np.where(far, (2.0 * products.terms.max() + 2) * unit * _FAR, t_error)
        storage = row_storage(sp.csr_array(products.X).sorted_indices())
    # An error in t is a relative error in exp(t).
    source_squares, source_t_error = squares.take(sources, axis=1), t_error[sources] + (exp_error + summing)

    def consume(tile: Dense, part: slice, rows: slice, sums: Dense) -> None:
        if precise:
            _pair_exponents(tile, gamma, source_squares[:, part].copy(), squares[:, rows].copy())
        else:
            _exponents(tile[0], gamma, source_squares[0, part], squares[0, rows])
        if any_far and (far[rows].any() or far[sources[part]].any()):
            _redo_far_pairs(tile, gamma, sources[part], rows.start, far, expanded_t_error, *storage)
        (_add_pair_exps if precise else _add_exps)(
            tile, factors[part], source_t_error[part], t_error[rows], sums
        )

    sums = products.sweep(consume)
    sums[2] += math.exp(LEAST_EXPONENT) * np.abs(factors).sum()
    return sums


@compiled()
def _exponent_errors(sizes: Vector, terms: Vector, unit: float) -> Vector:
    """t_ij = gamma (2 x.z - (|x|^2 + |z|^2)) is wrong by at most error_i + error_j. A size is gamma |x|^2.

    In units of the two sizes, the squares cost `terms`, 2 x.z costs `terms` again, and the three operations
    cost 1, 2 and 2.
    """
    t_error = np.empty(len(sizes))
    for i in range(len(sizes)):
        t_error[i] = (2 * terms[i] + 5) * unit * sizes[i]
    return t_error


@compiled()
def small_gaussian_scores(edges: Index, X: Dense, gamma: float, factors: Vector, scores: Dense) -> bool:
    """Fills in the scores and errors of `kernel_scores`, for each problem's rows. False if a row is far."""
    d = X.shape[1]
    for p in range(len(edges) - 1):
        first, n, m, total = edges[p], edges[p + 1] - edges[p], 0, 0.0
        squares, sizes, terms = np.zeros(n), np.empty(n), np.empty(n)
        for i in range(n):
            for value in X[first + i]:
                squares[i] = fused(value, value, squares[i])
            sizes[i], terms[i] = gamma * (squares[i] + TINY), d
            m, total = m + (factors[first + i] != 0), total + abs(factors[first + i])
            if not sizes[i] <= min(_FAR, gamma / TINY):
                return False
        t_error, own = _exponent_errors(sizes, terms, UNIT), EXP_ERROR + summing_error(m)
        Z, sources, buffer, count = np.empty((m, d)), np.empty((3, m)), np.empty(_SOURCES * _ROWS), 0
        for j in range(n):
            if factors[first + j] != 0:
                for k in range(d):
                    Z[count, k] = X[first + j, k]
                sources[0, count] = factors[first + j]
                sources[1, count] = squares[j]
                sources[2, count] = t_error[j] + own
                count += 1
        for i in range(0, n, _ROWS):
            rows = min(_ROWS, n - i)
            sums = np.zeros((3, rows))
            for j in range(0, m, _SOURCES):
                count = min(_SOURCES, m - j)
                tile = buffer[: count * rows].reshape(1, count, rows)
                dgemm(
                    (TRANSPOSED, PLAIN, rows, count, d, 1.0, X[first + i :], d, Z[j:], d, 0.0, buffer, rows)
                )
                _exponents(tile[0], gamma, sources[1, j:], squares[i:])
                _add_exps(tile, sources[0, j : j + count], sources[2, j:], t_error[i:], sums)
            for k in range(rows):
                score, error = sums[0, k] + sums[1, k], sums[2, k] + math.exp(LEAST_EXPONENT) * total
                scores[0, first + i + k] = score
                scores[1, first + i + k] = SAFETY_FACTOR * (error + UNIT * abs(score)) + TINY * (total + m)
    return True


@compiled()
def _exponents(tile: Dense, gamma: float, source_squares: Vector, squares: Vector) -> None:
    for j in range(len(tile)):
        line, square = tile[j], source_squares[j]
        for i in range(len(line)):
            line[i] = gamma * (2 * line[i] - (square + squares[i]))


@compiled()
def _pair_exponents(tile: Dense, gamma: float, source_squares: Dense, squares: Dense) -> None:
    for j in range(tile.shape[1]):
        high, low, square = tile[0, j], tile[1, j], (source_squares[0, j], source_squares[1, j])
        for i in range(len(high)):
            both = add(square, (squares[0, i], squares[1, i]))
            high[i], low[i] = multiply((-gamma, 0.0), add(both, (-2 * high[i], -2 * low[i])))


@compiled()
def _redo_far_pairs(
    tile: Dense,
    gamma: float,
    sources: Index,
    first: int,
    far: Mask,
    t_error: Vector,
    values: Vector,
    starts: Any,
    columns: Any,
) -> None:
    for j in range(len(sources)):
        source = sources[j]
        for i in range(tile.shape[2]):
            row = first + i
            negligible = (
                -np.inf < tile[0, j, i] < LEAST_EXPONENT - SAFETY_FACTOR * (t_error[source] + t_error[row])
            )
            if not negligible and (far[source] or far[row]):
                t = _exponent_by_differences(gamma, source, row, values, starts, columns)
                for level in range(len(tile)):
                    tile[level, j, i] = t[level]


@compiled()
def _exponent_by_differences(gamma: float, j: int, i: int, values: Vector, starts: Any, columns: Any) -> Pair:
    """Differences are exact and all terms have one sign: two products and a sum for each is all that rounds.

    Taking gamma in first, an overflow means that t is hugely negative, and an underflow stays below TINY.
    """
    t, p, q = (0.0, 0.0), starts[j], starts[i]
    while p < starts[j + 1] or q < starts[i + 1]:
        in_j = p < starts[j + 1] and (q == starts[i + 1] or columns[p] <= columns[q])
        in_i = q < starts[i + 1] and (p == starts[j + 1] or columns[q] <= columns[p])
        step = exact_sum(values[p] if in_j else 0.0, -values[q] if in_i else 0.0)
        t = add(t, multiply(multiply((-gamma, 0.0), step), step))
        p, q = p + in_j, q + in_i
    return t if t[0] > LEAST_EXPONENT else (LEAST_EXPONENT, 0.0)


@compiled()
def _add_exps(tile: Dense, factors: Vector, source_t_error: Vector, t_error: Vector, sums: Dense) -> None:
    high, low, error = sums[0], sums[1], sums[2]
    for j in range(len(factors)):
        line, factor, own_t_error = tile[0, j], factors[j], source_t_error[j]
        for i in range(len(line)):
            line[i] = factor * exp(line[i])
        for i in range(len(line)):
            high[i], lost = exact_sum(high[i], line[i])
            low[i] += lost
            error[i] = fused(abs(line[i]), own_t_error + t_error[i], error[i])


@compiled()
def _add_pair_exps(
    tile: Dense, factors: Vector, source_t_error: Vector, t_error: Vector, sums: Dense
) -> None:
    high, low, error, work = sums[0], sums[1], sums[2], np.empty_like(sums)
    for j in range(len(factors)):
        value_high, value_low, factor, own_t_error = tile[0, j], tile[1, j], factors[j], source_t_error[j]
        pair_exps(value_high, value_low, work)
        for i in range(len(high)):
            term = multiply((factor, 0.0), (value_high[i], value_low[i]))
            high[i], low[i] = add((high[i], low[i]), term)
            error[i] += abs(term[0]) * (own_t_error + t_error[i])
