"""Sums of factor_j b_ij^degree, where b_ij = gamma x_i.x_j + coef0."""

import math

import numpy as np

from marginqp.certify.kernel.arithmetic import SAFETY_FACTOR, TINY, add, exact_sum, multiply
from marginqp.certify.kernel.products import Products
from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.data.kernels import Polynomial


def polynomial_sums(products: Products, kernel: Polynomial, factors: Vector, summing: float) -> Dense:
    """Each row's sum as (high, low), and its error to first order, if summing costs a term `summing`."""
    gamma, coef0, degree = kernel.gamma, kernel.coef0, kernel.degree
    spread, floor = _base_errors(products, kernel)
    source_spread, relative = spread[products.sources], (degree - 1) * products.unit + summing

    def consume(tile: Dense, part: slice, rows: slice, sums: Dense) -> None:
        if products.precise:
            _pair_bases(tile, gamma, coef0)
        else:
            tile *= gamma
            tile += coef0
        _add_errors(
            tile[0], degree, factors[part], source_spread[part], spread[rows], floor, relative, sums[2]
        )
        (_add_pair_powers if products.precise else _add_powers)(tile, degree, factors[part], sums)

    return products.sweep(consume)


def polynomial_diagonal_bound(products: Products, kernel: Polynomial) -> Vector:
    spread, floor = _base_errors(products, kernel)
    largest = np.abs(kernel.gamma * products.squares[0] + kernel.coef0) + (spread * spread + floor)
    # The sum above rounds once, which the power multiplies by `degree`, and each product rounds once.
    return np.prod([largest] * kernel.degree, axis=0) * (1 + (2 * kernel.degree + 4) * products.unit) + TINY


def _base_errors(products: Products, kernel: Polynomial) -> tuple[Vector, float]:
    """b_ij is wrong by at most spread_i spread_j + floor.

    In units of gamma |x| |z|, the inner product costs `terms` and the two operations cost 1 each.
    """
    unit = SAFETY_FACTOR * products.unit
    # Roots are taken first, so that an underflow is never magnified.
    spread = np.sqrt((products.terms + 2) * (products.squares[0] + TINY)) * math.sqrt(unit)
    return np.maximum(spread * math.sqrt(kernel.gamma), TINY), unit * abs(kernel.coef0) + TINY


@compiled()
def _add_errors(
    bases: Dense,
    degree: int,
    factors: Vector,
    source_spread: Vector,
    spread: Vector,
    floor: float,
    relative: float,
    error: Vector,
) -> None:
    """If b is wrong by e, then b^p is wrong by p e (|b| + e)^(p - 1), by the mean value theorem."""
    largest, bound = np.empty(len(error)), np.empty(len(error))
    for j in range(len(factors)):
        base, size, own_spread = bases[j], abs(factors[j]), source_spread[j]
        for i in range(len(base)):
            base_error = own_spread * spread[i] + floor
            largest[i] = abs(base[i]) + base_error
            bound[i] = degree * base_error + relative * largest[i]
        for _ in range(degree - 1):
            for i in range(len(base)):
                bound[i] *= largest[i]
        for i in range(len(base)):
            error[i] += size * bound[i]


@compiled()
def _add_powers(tile: Dense, degree: int, factors: Vector, sums: Dense) -> None:
    high, low, power = sums[0], sums[1], np.empty(sums.shape[1])
    for j in range(len(factors)):
        base, factor = tile[0, j], factors[j]
        for i in range(len(base)):
            power[i] = base[i]
        for _ in range(degree - 1):
            for i in range(len(base)):
                power[i] *= base[i]
        for i in range(len(base)):
            high[i], lost = exact_sum(high[i], factor * power[i])
            low[i] += lost


@compiled()
def _pair_bases(tile: Dense, gamma: float, coef0: float) -> None:
    high, low = tile[0].ravel(), tile[1].ravel()
    for i in range(len(high)):
        high[i], low[i] = add(multiply((gamma, 0.0), (high[i], low[i])), (coef0, 0.0))


@compiled()
def _add_pair_powers(tile: Dense, degree: int, factors: Vector, sums: Dense) -> None:
    high, low = sums[0], sums[1]
    for j in range(len(factors)):
        base_high, base_low, factor = tile[0, j], tile[1, j], (factors[j], 0.0)
        power_high, power_low = base_high.copy(), base_low.copy()
        for _ in range(degree - 1):
            for i in range(len(high)):
                power = multiply((power_high[i], power_low[i]), (base_high[i], base_low[i]))
                power_high[i], power_low[i] = power
        for i in range(len(high)):
            high[i], low[i] = add((high[i], low[i]), multiply(factor, (power_high[i], power_low[i])))
