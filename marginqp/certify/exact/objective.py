"""From the value of the problem that is proved to the objective as it was declared."""

import math
from dataclasses import dataclass
from typing import Any

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, fraction, root_bounds, short_text

#: A rational, or a float for an infinite bound.
ExactBound = Any


def margin_bounds(lower: ExactBound, upper: ExactBound) -> tuple[ExactBound, ExactBound]:
    """Bounds on 1 / |w| from bounds on |w|^2 / 2."""

    def inverse(value: ExactBound, side: int) -> ExactBound:
        if isinstance(value, float):
            return ZERO if value > 0 else math.inf
        return root_bounds(1 / (2 * value))[side] if value > 0 else math.inf

    return inverse(upper, 0), inverse(lower, 1)


@dataclass(frozen=True)
class Objective:
    """constant + scale * value. The scale is negative where a maximum was turned into a minimum."""

    scale: Rational = ONE
    constant: Rational = ZERO
    #: The value is |w|^2 / 2, and the declaration has 1 / |w| or |w| in its place.
    maximin: bool = False
    norm: bool = False

    def reported(self, lower: ExactBound, upper: ExactBound) -> tuple[ExactBound, ExactBound]:
        """Bounds on the declared objective, from bounds on the value."""
        if self.maximin:
            lower, upper = margin_bounds(lower, upper)
        elif self.norm:
            lower, upper = _length(lower, 0), _length(upper, 1)
        sign = 1 if self.scale > 0 else -1
        ends = [
            sign * end if isinstance(end, float) else self.constant + self.scale * end
            for end in (lower, upper)
        ]
        return (ends[0], ends[1]) if sign > 0 else (ends[1], ends[0])

    def __str__(self) -> str:
        text = ", as 1/|w|" * self.maximin + ", as |w|" * self.norm
        text += "" if self.scale == 1 else f", times {short_text(fraction(self.scale))}"
        return text + (f", plus {short_text(fraction(self.constant))}" if self.constant else "")


def _length(half_square: ExactBound, side: int) -> ExactBound:
    if isinstance(half_square, float):
        return half_square if half_square > 0 else ZERO
    return root_bounds(max(2 * half_square, ZERO))[side]
