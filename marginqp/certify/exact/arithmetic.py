"""Exact numbers: rationals, vectors of integers with one common factor, and balls."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Context
from fractions import Fraction
from numbers import Rational as AnyRational
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from flint import ctx, fmpq, fmpq_mat

from marginqp.core.arrays import Dense, Vector

#: FLINT's `fmpq`, many times faster than a Fraction.
Rational: TypeAlias = Any
#: The entries that are not 0, by position.
Sparse: TypeAlias = dict[int, Rational]

#: Binary digits to which an irrational number is enclosed.
BITS = 128
ZERO, ONE = fmpq(0), fmpq(1)


def of_float(value: float) -> Rational:
    return fmpq(*value.as_integer_ratio())


def exact_total(values: Sequence[float]) -> Rational:
    """The sum of some floats, with no rounding."""
    return sum((of_float(float(value)) for value in values), ZERO)


def rational_matrix(values: Dense) -> Any:
    """The exact values of a float matrix."""
    return fmpq_mat(*values.shape, list(map(of_float, values.ravel().tolist())))


def polynomial_gram(points: Any, gamma: Rational, coef0: Rational, degree: int) -> list[list[Rational]]:
    """The polynomial kernel between the rows of a rational matrix."""
    products = (points * points.transpose()).tolist()
    return [[(gamma * product + coef0) ** degree for product in row] for row in products]


def rational(value: Any) -> Rational:
    """The exact value of an integer, a Fraction or a float."""
    if isinstance(value, fmpq):
        return value
    if isinstance(value, AnyRational):
        return fmpq(int(value.numerator), int(value.denominator))
    return of_float(float(value))


def fraction(value: Rational) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def public(bound: Rational | float) -> Any:
    """A Fraction, or the float that stands for an infinite bound."""
    return bound if isinstance(bound, float) else fraction(bound)


def over_common(values: Sequence[Rational]) -> tuple[list[int], int]:
    """Numerators over one denominator."""
    numerators, denominator = fmpq_mat(1, len(values), values).numer_denom()
    return list(map(int, numerators.entries())), int(denominator)


class Scaled(NamedTuple):
    """A sparse vector as integers times one positive factor, so that its sums need no gcd."""

    integers: dict[int, int]
    factor: Rational

    @classmethod
    def of(cls, values: Mapping[int, Rational]) -> "Scaled":
        numerators, denominator = over_common(list(values.values()))
        return cls(dict(zip(values, numerators, strict=True)), fmpq(1, denominator))

    def rationals(self) -> Sparse:
        return {at: value * self.factor for at, value in self.integers.items() if value}


def as_integers(values: Vector) -> tuple[list[int], Rational]:
    """Integers and one power of two whose products are exactly `values`."""
    mantissas, exponents = np.frexp(values)
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    if not whole.any():
        return [0] * len(values), ONE
    spare = np.maximum(np.frexp((whole & -whole).astype(float))[1] - 1, 0)  # trailing zero bits
    exponents = exponents - 53 + spare
    least = int(exponents[whole != 0].min())
    shifts = np.maximum(exponents - least, 0).tolist()
    return list(map(int.__lshift__, (whole >> spare).tolist(), shifts)), fmpq(2) ** least


def shortened(value: Rational) -> Rational:
    """`value` rounded to about BITS binary digits."""
    unit = fmpq(2) ** (value.p.bit_length() - value.q.bit_length() - BITS)
    return (value / unit).floor() * unit


def root_bounds(square: Rational) -> tuple[Rational, Rational]:
    """Rationals on either side of the square root, equal if it is rational."""
    product = square.p * square.q
    if (root := product.isqrt()) ** 2 == product:
        return fmpq(root, square.q), fmpq(root, square.q)
    unit = fmpq(2) ** ((square.p.bit_length() - square.q.bit_length()) // 2 - BITS)
    root = (square / unit**2).floor().isqrt()
    return root * unit, (root + 1) * unit


@contextmanager
def precision(bits: int) -> Iterator[None]:
    before, ctx.prec = ctx.prec, bits
    try:
        yield
    finally:
        ctx.prec = before


def end_of(point: Any) -> Rational:
    """The value of `ball.lower()` or `ball.upper()`."""
    mantissa, exponent = point.man_exp()
    return mantissa * fmpq(2) ** int(exponent)


def as_text(value: Fraction | float) -> str:
    """Python itself refuses to print an integer of more than 4,300 digits."""
    return str(value) if isinstance(value, float) else str(rational(value))


def decimal_text(value: Fraction | float, rounding: str = "ROUND_HALF_EVEN", digits: int = 17) -> str:
    """`value` to some significant digits. A bound is rounded outwards, so that what is shown is true."""
    if isinstance(value, float):
        return f"{value + 0:.{digits}g}"
    context = Context(digits, rounding)
    rounded = context.normalize(context.divide(value.numerator, value.denominator))
    return f"{rounded:f}" if -5 < rounded.adjusted() < digits else f"{rounded:e}"


def short_text(value: Fraction | float, digits: int = 10) -> str:
    """The fraction if it is short, and otherwise its first digits after a tilde."""
    if isinstance(value, float):
        return decimal_text(value, digits=digits)
    text = as_text(value)
    return text if len(text) <= 2 * digits else "~" + decimal_text(value, digits=digits)


def root_text(square: Fraction, digits: int = 10) -> str:
    """The root of a fraction as a student writes it: 1/2, 1/sqrt(8), sqrt(5/4)."""
    low, high = root_bounds(rational(square))
    if low == high or len(as_text(square)) > digits:
        return short_text(fraction(low), digits)
    if (top := math.isqrt(square.numerator)) ** 2 == square.numerator:
        return f"{top}/sqrt({square.denominator})"
    return f"sqrt({square})"


def interval_text(lower: Fraction, upper: Fraction | float) -> str:
    return f"in [{decimal_text(lower, 'ROUND_FLOOR')}, {decimal_text(upper, 'ROUND_CEILING')}]"
