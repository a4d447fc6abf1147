"""Annotations that give a formulation's parameters their allowed range."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

from marginqp.core.errors import InputError


@dataclass(frozen=True)
class Range:
    """The values that a parameter may take, as in `nu: Annotated[float, mq.Range(0, 1, "(]")] = 0.5`.

    A value outside the range is an error when the family is called. `verify` tries values across the range,
    and `derive` takes the parameter's sign from it.

    Parameters
    ----------
    low, high
        The ends of the interval. Either may be infinite.
    ends
        Which ends belong to it, in the usual brackets: "()", "[)", "(]" or "[]".
    """

    low: float
    high: float
    ends: str = "()"

    def check(self, name: str, value: Any) -> None:
        number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        if not (above and below):
            hard = " To allow no slack at all, use hard_margin." if (name, number) == ("C", math.inf) else ""
            raise InputError(f"{name} must be {self._in_words()}, not {value!r}.{hard}")

    def _in_words(self) -> str:
        if (self.low, self.high, self.ends[0]) == (0, math.inf, "("):
            return "a positive number" if self.ends[1] == "]" else "a positive, finite number"
        return f"a number in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


#: Annotates a parameter that is a finite number above 0, such as C.
Positive = Annotated[float, Range(0, math.inf)]
#: Annotates a parameter that is above 0, and may be `math.inf`.
PositiveOrInfinite = Annotated[float, Range(0, math.inf, "(]")]
#: Annotates a parameter that is a finite number, and at least 0.
NonNegative = Annotated[float, Range(0, math.inf, "[)")]
#: What `tol` may be.
TOLERANCES = Range(1e-14, 1, "[)")
