"""What a float64 stands for: the decimal that was typed, or its own binary value."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq

from marginqp.certify.exact.arithmetic import ONE, Rational, as_integers, over_common, rational
from marginqp.core.arrays import Vector, entries
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset

#: A float64 holds over 15 digits, so one that needs only this many was hardly ever computed.
TYPED_DIGITS = 12


def is_typed(value: float) -> bool:
    return float(f"{value:.{TYPED_DIGITS}g}") == value


def _small_integers(values: Vector) -> bool:
    return bool((np.abs(values) < 10**TYPED_DIGITS).all() and (values == np.rint(values)).all())


def _fixed_point(values: Vector) -> tuple[Any, int] | None:
    """Small integers and a count of decimal places that give the values: the usual case, with no loop."""
    if np.abs(values).max(initial=0) >= 10**TYPED_DIGITS:
        return None
    some = values[:: 1 + len(values) // 256]
    for places in range(TYPED_DIGITS + 1):
        if all((np.rint(each * 10**places) / 10**places == each).all() for each in (some, values)):
            whole = np.rint(values * 10**places)
            return (whole.astype(np.int64), places) if _small_integers(whole) else None
    return None


def _first_then_distinct(values: Vector) -> Iterator[float]:
    """The first few nearly always settle a search, which spares it a sort."""
    yield from values[:64].tolist()
    yield from np.unique(values).tolist()


def all_typed(values: Any) -> bool:
    """Whether every float has at most TYPED_DIGITS significant digits. Fractions are passed over."""
    values = np.ravel(values)
    if values.dtype == object:
        values = np.array([value for value in values if isinstance(value, float)])
    return (
        _small_integers(values)
        or bool(_fixed_point(values))
        or all(map(is_typed, _first_then_distinct(values)))
    )


def given_points(data: Dataset) -> Any:
    """The points that problems are posed on, with the Fractions among them as they were given."""
    return data.features if data.scaling or data.fractions[0] is None else data.fractions[0]


def given_weights(data: Dataset) -> Any:
    return data.weights if data.fractions[1] is None else data.fractions[1]


def given_settings(kernel: Any) -> dict[str, Any]:
    """A kernel's gamma and coef0, where it has them."""
    names = [name for name in ("gamma", "coef0") if isinstance(getattr(kernel, name, None), float)]
    settings, given = {name: getattr(kernel, name) for name in names}, getattr(kernel, "fractions", {})
    return settings | {name: value for name, value in given.items() if float(value) == settings.get(name)}


def given_numbers(data: Dataset, kernel: Any) -> list[Any]:
    settings = np.array(list(given_settings(kernel).values()), dtype=object)
    return [entries(given_points(data)), given_weights(data), settings]


def written_reading(data: Dataset, kernel: Any) -> "Numbers | None":
    """The reading of the data that a proof would choose, or None where that is just its float64 values."""
    given = given_numbers(data, kernel)
    numbers = Numbers(all(map(all_typed, given)))
    for values in given:
        if values.dtype == object or (numbers.decimal and not _small_integers(values)):
            distinct = values if values.dtype == object else _first_then_distinct(values)
            if any(numbers.one(value) != rational(float(value)) for value in distinct):
                return numbers
    return None


def checked_choice(decimal: Any) -> None:
    if not (decimal is None or isinstance(decimal, bool | np.bool_)):
        raise InputError(f"decimal must be True, False or None, not {decimal!r}.")


@dataclass
class Numbers:
    """Reads floats as their shortest decimals, or else as float64. Fractions are taken as they are."""

    decimal: bool
    #: Whether some number has been read as other than its float64 value.
    mattered: bool = False

    def one(self, value: Any) -> Rational:
        exact = rational(value)
        if not (self.decimal and isinstance(value, float)):
            return exact
        typed = rational(Fraction(repr(float(value))))
        self.mattered |= typed != exact
        return typed

    def many(self, values: Any) -> Any:
        """An array of objects of the same shape. Small whole numbers are ints, which are faster."""
        values = np.asarray(values)
        if values.dtype == object:
            return np.array(list(map(self.one, values.flat)), dtype=object).reshape(values.shape)
        if _small_integers(values := values.astype(float, copy=False)):
            return values.astype(np.int64).astype(object)
        distinct, places = np.unique(values, return_inverse=True)
        read = np.array(list(map(self.one, distinct.tolist())), dtype=object)
        return read[places.ravel()].reshape(values.shape)

    def integers(self, values: Any) -> tuple[list[int], Rational]:
        """Integers, and one factor whose products with them are the values."""
        if values.dtype != object and _small_integers(values):
            return values.astype(np.int64).tolist(), ONE
        if values.dtype != object and not self.decimal:
            return as_integers(values)
        if values.dtype != object and (found := _fixed_point(values)):
            whole, places = found
            self.mattered |= bool((whole % 5**places).any())
            return whole.tolist(), fmpq(1, 10**places)
        numerators, denominator = over_common(self.many(values).tolist())
        return numerators, fmpq(1, denominator)
