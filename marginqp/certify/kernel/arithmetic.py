"""Float64 and double-double operations, and exp in both, each with a bound on its error.

In either precision, an operation is wrong by at most unit * (size + TINY). The size is |a| + |b| for a sum
and |a b| for a product. An overflow leaves a result that is not finite. Nothing here may be compiled with
fastmath, which would reorder the sums.
"""

import math
from decimal import Context
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.core.fused import fused

#: A double-double number: high + low, with |low| <= u |high|.
Pair: TypeAlias = tuple[float, float]

#: The unit of float64, called u.
UNIT = 2.0**-53
#: The unit of double-double, 8 u^2.
PAIR_UNIT = 2.0**-103
#: Either unit times this is more than an operation can lose to underflow.
TINY = 2.0**-900
#: Errors are derived to first order. With under 2^31 rows and columns, this factor covers the higher
#: orders, and the rounding of the bounds themselves, which are sums and products of positive numbers.
SAFETY_FACTOR = 1.01
#: Exponents are raised to this, which changes a kernel value by less than 2e-35.
LEAST_EXPONENT = -80.0
#: The relative errors of `exp` and of `pair_exps`.
EXP_ERROR, PAIR_EXP_ERROR = 4 * UNIT, 256 * PAIR_UNIT


def _pair(exact: Fraction) -> Pair:
    return float(exact), float(exact - Fraction(float(exact)))


#: Adding this rounds a float to a whole number, which lands in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_LOG_2 = _pair(Fraction(Context(prec=50).ln(2)))
_TAYLOR = np.array([_pair(Fraction(1, math.factorial(power))) for power in range(23)])


@compiled(forceinline=True)
def exact_sum(a: float, b: float) -> Pair:
    """Knuth's two-sum."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


@compiled(forceinline=True)
def exact_product(a: float, b: float) -> Pair:
    high = a * b
    return high, fused(a, b, -high)


@compiled(forceinline=True)
def add(a: Pair, b: Pair) -> Pair:
    """Two additions round, by u^2 and 2 u^2 times |a| + |b|."""
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@compiled(forceinline=True)
def multiply(a: Pair, b: Pair) -> Pair:
    """The product of the low parts is dropped and two steps round: u^2, 2 u^2 and 3 u^2 times |a b|."""
    high, low = exact_product(a[0], b[0])
    return exact_sum(high, fused(a[1], b[0], fused(a[0], b[1], low)))


@compiled()
def summing_error(count: int) -> float:
    """What each of `count` terms costs: a unit for its product, and its share of a compensated float64 sum.

    That share is from Ogita, Rump and Oishi (2005).
    """
    return UNIT + (count * UNIT) ** 2


@compiled(forceinline=True)
def _range_of(t: float) -> tuple[float, float]:
    """A whole number k and 2^k, with exp(t) = 2^k exp(r), r = t - k log 2 and |r| < 0.35."""
    rounded = fused(t, 1 / _LOG_2[0], _ROUNDER)
    biased = np.float64(rounded).view(np.int64) + 1023
    return rounded - _ROUNDER, np.int64(biased << 52).view(np.float64)


@compiled(forceinline=True)
def exp(t: float) -> float:
    """exp(max(t, LEAST_EXPONENT)) for t <= 1, from Taylor's series, as 1 + r (1 + r (even + r odd)).

    The last three steps cost 1 + 0.42 + 0.07 units, `even + r odd` before its rounding 0.15, and the rest
    of the series 0.05. Divided by exp(r) > 0.7, that is under 2.5. The rounding of r adds 0.7.
    """
    t = t if t > LEAST_EXPONENT else LEAST_EXPONENT
    k, scale = _range_of(t)
    r = fused(-k, _LOG_2[1], fused(-k, _LOG_2[0], t))
    even, odd = _TAYLOR[12, 0], _TAYLOR[13, 0]
    for power in range(10, 0, -2):  # two short chains are faster than one long one
        even, odd = fused(even, r * r, _TAYLOR[power, 0]), fused(odd, r * r, _TAYLOR[power + 1, 0])
    return scale * fused(r, fused(r, fused(r, odd, even), 1.0), 1.0)


@compiled()
def pair_exps(high: Vector, low: Vector, work: Dense) -> None:
    """`exp` of each pair, in place. A step passes over all of them, so that it vectorises.

    r costs 161 units for its sum, 81 for its product and 6 for log 2. Horner's rule rounds the term r^i / i!
    2 i + 1 times, which costs (1 + 2 |r|) exp(2 |r|) < 3.5. The coefficients and the rest cost under 1.
    """
    scale, r_high, r_low = work[0], work[1], work[2]
    for i in range(len(high)):
        raised = high[i] < LEAST_EXPONENT
        t = (LEAST_EXPONENT if raised else high[i], 0.0 if raised else low[i])
        k, scale[i] = _range_of(t[0])
        r_high[i], r_low[i] = add(t, multiply((-k, 0.0), _LOG_2))
        high[i] = low[i] = 0.0
    for power in range(len(_TAYLOR) - 1, -1, -1):
        coefficient = (_TAYLOR[power, 0], _TAYLOR[power, 1])
        for i in range(len(high)):
            high[i], low[i] = add(multiply((high[i], low[i]), (r_high[i], r_low[i])), coefficient)
    for i in range(len(high)):
        high[i] *= scale[i]
        low[i] *= scale[i]
