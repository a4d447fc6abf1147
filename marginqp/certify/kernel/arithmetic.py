"""Float64 and double-double operations, and exp in both, each with a bound on its error.

In either precision, an operation is wrong by at most unit * (size + TINY). The size is |a| + |b| for a sum
and |a b| for a product. An overflow leaves a result that is not finite. Nothing here may be compiled with
fastmath, which would reorder the sums.
"""

import math
from decimal import Context
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from marginqp.core.arrays import Dense, Vector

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
MARGIN = 1.01
#: Exponents are raised to this, which changes a kernel value by less than 2e-35.
LEAST_EXPONENT = -80.0
#: The relative errors of `exp` and of `pair_exps`.
EXP_ERROR, PAIR_EXP_ERROR = 4 * UNIT, 256 * PAIR_UNIT


def _pair(exact: Fraction) -> Pair:
    return float(exact), float(exact - Fraction(float(exact)))


_LOG_2 = _pair(Fraction(Context(prec=50).ln(2)))
_TAYLOR = np.array([_pair(Fraction(1, math.factorial(power))) for power in range(23)])


@intrinsic
def fused(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with a single rounding."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, arguments: builder.fma(*arguments)


@njit(cache=True, forceinline=True)
def exact_sum(a: float, b: float) -> Pair:
    """Knuth's two-sum."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


@njit(cache=True, forceinline=True)
def exact_product(a: float, b: float) -> Pair:
    high = a * b
    return high, fused(a, b, -high)


@njit(cache=True, forceinline=True)
def add(a: Pair, b: Pair) -> Pair:
    """Two additions round, by u^2 and 2 u^2 times |a| + |b|."""
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@njit(cache=True, forceinline=True)
def multiply(a: Pair, b: Pair) -> Pair:
    """The product of the low parts is dropped and two steps round: u^2, 2 u^2 and 3 u^2 times |a b|."""
    high, low = exact_product(a[0], b[0])
    return exact_sum(high, fused(a[1], b[0], fused(a[0], b[1], low)))


# Both exps take t <= 1, raise it to LEAST_EXPONENT, and use exp(t) = 2^k exp(r), with r = t - k log 2 and
# |r| < 0.35. If Horner's rule rounds the term r^i / i! (i + 1) times, Taylor's series is wrong by
# (1 + |r|) exp(|r|) units, which is under 2.8 units of exp(r).


@njit(cache=True, forceinline=True)
def _two_to_the(k: float) -> float:
    return np.int64((np.int32(k) + 1023) << 52).view(np.float64)


@njit(cache=True, forceinline=True)
def exp(t: float) -> float:
    """In units: 0.7 from r, 2.8 from Horner's rule, 0.1 from its coefficients and 0.1 from the tail."""
    t = t if t > LEAST_EXPONENT else LEAST_EXPONENT
    k = np.rint(t * (1 / _LOG_2[0]))
    r = fused(-k, _LOG_2[1], fused(-k, _LOG_2[0], t))
    series = _TAYLOR[13, 0]
    for power in range(12, -1, -1):
        series = fused(series, r, _TAYLOR[power, 0])
    return series * _two_to_the(k)


@njit(cache=True)
def pair_exps(high: Vector, low: Vector, work: Dense) -> None:
    """exp of each pair, in place. A step passes over all of them, so that it vectorises.

    In units: 2 * 81 from the sum in r, 81 from its product, 6 from log 2, 2 * 2.8 from Horner's rule, and
    under 1 from its coefficients and the tail.
    """
    k, r_high, r_low = work[0], work[1], work[2]
    for i in range(len(high)):
        raised = high[i] < LEAST_EXPONENT
        t = (LEAST_EXPONENT if raised else high[i], 0.0 if raised else low[i])
        k[i] = np.rint(t[0] * (1 / _LOG_2[0]))
        r_high[i], r_low[i] = add(t, multiply((-k[i], 0.0), _LOG_2))
        high[i] = low[i] = 0.0
    for power in range(len(_TAYLOR) - 1, -1, -1):
        coefficient = (_TAYLOR[power, 0], _TAYLOR[power, 1])
        for i in range(len(high)):
            high[i], low[i] = add(multiply((high[i], low[i]), (r_high[i], r_low[i])), coefficient)
    for i in range(len(high)):
        high[i] *= _two_to_the(k[i])
        low[i] *= _two_to_the(k[i])
