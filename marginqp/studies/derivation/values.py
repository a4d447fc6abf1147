"""From numbers to expressions, and from expressions to numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from sympy import S

from marginqp.studies.derivation.algebra import (
    CLASS,
    COLUMNS,
    OTHERS,
    ROWS,
    Atom,
    Expr,
    Name,
    Sum,
    Underivable,
    known_sign,
    tidy,
)

#: The dimension of an array of numbers that each axis takes, counted from the last.
_DIMENSIONS = COLUMNS + ROWS + OTHERS + CLASS
#: A fraction with a larger denominator reads better as a decimal.
LARGEST_DENOMINATOR = 1000


def number(value: float) -> Expr:
    """A float as the simple fraction, or else the decimal, that it stands for."""
    if np.isinf(value):
        return S.Infinity if value > 0 else S.NegativeInfinity
    simple = Fraction(value).limit_denominator(LARGEST_DENOMINATOR)
    return sympy.Rational(simple if float(simple) == value else repr(float(value)))


def placed(value: Any, layout: str) -> Any:
    """An array whose dimensions run over these axes, in the shape that `evaluated` takes."""
    places = [-1 - _DIMENSIONS.index(axis) for axis in layout]
    padded = np.reshape(value, np.shape(value) + (1,) * (-min([*places, -2]) - len(layout)))
    return np.moveaxis(padded, range(len(layout)), places)


def evaluated(e: Expr, values: Mapping[Name, Any]) -> Any:
    """On numbers. What runs over the rows is n x 1, and what runs over the columns is 1 x d."""
    if isinstance(e, Name):
        return values[e]
    if not e.args:
        return float(e)
    args = [evaluated(arg, values) for arg in e.args]
    if isinstance(e, Sum):
        return np.sum(args[0], axis=-1 - _DIMENSIONS.index(e.over), keepdims=True)
    if isinstance(e, Atom):
        return type(e).numeric(*args)
    if e.is_Add or e.is_Mul:
        return (np.sum if e.is_Add else np.prod)(np.broadcast_arrays(*args), axis=0)
    return {sympy.Pow: np.power, sympy.log: np.log, sympy.exp: np.exp, sympy.Abs: np.abs}[e.func](*args)


@dataclass
class Signs:
    """The signs of constants. One that does not hold for all parameters is taken at `values`, and noted."""

    values: Mapping[Name, Any]
    #: What was taken to be positive.
    assumed: list[Expr]

    def of(self, e: Expr, strict: bool = True) -> int:
        if sign := known_sign(e, strict):
            return sign
        signs = np.unique(np.sign(evaluated(e, self.values)))
        if len(signs) > 1 or signs[0] not in (1, -1):
            raise Underivable(f"the factor {e} has no one sign")
        if (positive := tidy(int(signs[0]) * e)) not in self.assumed:
            self.assumed.append(positive)
        return int(signs[0])
