"""Annotations that give a formulation's parameters their allowed range."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

from marginqp.core.errors import InputError


@dataclass(frozen=True)
class Range:
    """For `Annotated[float, Range(0, 1, "(]")]`: `ends` says which ends belong to the interval."""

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


Positive = Annotated[float, Range(0, math.inf)]
PositiveOrInfinite = Annotated[float, Range(0, math.inf, "(]")]
NonNegative = Annotated[float, Range(0, math.inf, "[)")]
TOLERANCES = Range(1e-14, 1, "[)")
