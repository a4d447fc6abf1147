"""Sums of factor_j exp(t_ij), where t_ij = -gamma |x_i - x_j|^2."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.kernel.arithmetic import (
    EXP_ERROR,
    LEAST_EXPONENT,
    MARGIN,
    PAIR_EXP_ERROR,
    TINY,
    Pair,
    add,
    exact_sum,
    exp,
    fused,
    multiply,
    pair_exps,
)
from marginqp.certify.kernel.products import Products
from marginqp.core.arrays import Dense, Index, Mask, Vector, row_storage
from marginqp.core.compiled import compiled

#: A row is far if gamma |x|^2 is above this. It must exceed -LEAST_EXPONENT.
_FAR = 256.0


def gaussian_sums(products: Products, gamma: float, factors: Vector, summing: float) -> Dense:
    """Each row's sum as (high, low), and its error to first order, if summing costs a term `summing`."""
    precise, sources, squares = products.precise, products.sources, products.squares
    unit, exp_error = products.unit, PAIR_EXP_ERROR if precise else EXP_ERROR
    # t = gamma (2 x.z - (|x|^2 + |z|^2)). In units of gamma (|x|^2 + |z|^2), the squares cost `terms`, 2 x.z
    # costs `terms` again, and the three operations cost 1, 2 and 2. So t_ij is wrong by slack_i + slack_j.
    sizes = gamma * (squares[0] + TINY)
    slack = expanded = (2.0 * unit * products.terms + 5 * unit) * sizes
    # For a far row that is too much, or the sums may overflow. Its t is taken from differences, which cost
    # (2 terms + 2) units of |t| < _FAR, unless t is surely below LEAST_EXPONENT.
    far = ~(sizes <= min(_FAR, gamma / TINY))
    if any_far := far.any():
        slack = np.where(far, (2.0 * products.terms.max() + 2) * unit * _FAR, slack)
        storage = row_storage(sp.csr_array(products.X).sorted_indices())
    # An error in t is a relative error in exp(t).
    source_squares, source_slack = squares.take(sources, axis=1), slack[sources] + (exp_error + summing)

    def consume(tile: Dense, part: slice, rows: slice, sums: Dense) -> None:
        if precise:
            _pair_exponents(tile, gamma, source_squares[:, part].copy(), squares[:, rows].copy())
        else:
            _exponents(tile[0], gamma, source_squares[0, part], squares[0, rows])
        if any_far and (far[rows].any() or far[sources[part]].any()):
            _redo_far_pairs(tile, gamma, sources[part], rows.start, far, expanded, *storage)
        (_add_pair_exps if precise else _add_exps)(tile, factors[part], source_slack[part], slack[rows], sums)

    sums = products.sweep(consume)
    sums[2] += math.exp(LEAST_EXPONENT) * np.abs(factors).sum()
    return sums


@compiled(nogil=True)
def _exponents(tile: Dense, gamma: float, source_squares: Vector, squares: Vector) -> None:
    for j in range(len(tile)):
        line, square = tile[j], source_squares[j]
        for i in range(len(line)):
            line[i] = gamma * (2 * line[i] - (square + squares[i]))


@compiled(nogil=True)
def _pair_exponents(tile: Dense, gamma: float, source_squares: Dense, squares: Dense) -> None:
    for j in range(tile.shape[1]):
        high, low, square = tile[0, j], tile[1, j], (source_squares[0, j], source_squares[1, j])
        for i in range(len(high)):
            both = add(square, (squares[0, i], squares[1, i]))
            high[i], low[i] = multiply((-gamma, 0.0), add(both, (-2 * high[i], -2 * low[i])))


@compiled(nogil=True)
def _redo_far_pairs(
    tile: Dense,
    gamma: float,
    sources: Index,
    first: int,
    far: Mask,
    slack: Vector,
    values: Vector,
    starts: Any,
    columns: Any,
) -> None:
    for j in range(len(sources)):
        source = sources[j]
        for i in range(tile.shape[2]):
            row = first + i
            negligible = -np.inf < tile[0, j, i] < LEAST_EXPONENT - MARGIN * (slack[source] + slack[row])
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


@compiled(nogil=True)
def _add_exps(tile: Dense, factors: Vector, source_slack: Vector, slack: Vector, sums: Dense) -> None:
    high, low, error = sums[0], sums[1], sums[2]
    for j in range(len(factors)):
        line, factor, own_slack = tile[0, j], factors[j], source_slack[j]
        for i in range(len(line)):
            line[i] = factor * exp(line[i])
        for i in range(len(line)):
            high[i], lost = exact_sum(high[i], line[i])
            low[i] += lost
            error[i] = fused(abs(line[i]), own_slack + slack[i], error[i])


@compiled(nogil=True)
def _add_pair_exps(tile: Dense, factors: Vector, source_slack: Vector, slack: Vector, sums: Dense) -> None:
    high, low, error, work = sums[0], sums[1], sums[2], np.empty_like(sums)
    for j in range(len(factors)):
        value_high, value_low, factor, own_slack = tile[0, j], tile[1, j], factors[j], source_slack[j]
        pair_exps(value_high, value_low, work)
        for i in range(len(high)):
            term = multiply((factor, 0.0), (value_high[i], value_low[i]))
            high[i], low[i] = add((high[i], low[i]), term)
            error[i] += abs(term[0]) * (own_slack + slack[i])
