"""The smooth losses and their conjugates in ball arithmetic, which is all that a proof knows of them.

Each of `CURVES` in `problem/losses.py` has a row here, under its name. The solvers use that table, so a proof
takes no number from it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from flint import arb, fmpq

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational

#: exp of more than this is not worth writing out as a fraction.
_LARGEST_EXPONENT = 10**4


class ExactCurve(NamedTuple):
    """An increasing loss at weight 1. The functions return balls, of which only the upper end is used."""

    value: Callable[[Rational], Any]
    #: It is asked only between 0 and `steepest`.
    conjugate: Callable[[Rational], Any]
    #: The largest slope, or None if there is none.
    steepest: Rational | None = None


def _x_log_x(x: Rational) -> Any:
    return x * arb(x).log() if x else arb(0)


def _exp(s: Rational) -> Any:
    return arb(max(s, -_LARGEST_EXPONENT * ONE)).exp() if s < _LARGEST_EXPONENT else arb.nan()


def _positive_power(p: Rational, s: Rational) -> Any:
    return arb(s) ** arb(p) / p if s > 0 else arb(0)


EXACT_CURVES = {
    "logistic": ExactCurve(
        lambda s: max(s, ZERO) + arb(-abs(s)).exp().log1p(), lambda a: _x_log_x(a) + _x_log_x(1 - a), ONE
    ),
    "exp": ExactCurve(_exp, lambda a: _x_log_x(a) - a),
}


def exact_curve(name: str) -> ExactCurve:
    """A row of the table, or for a name such as "power 3/2" the loss max(0, s)^p / p."""
    if name in EXACT_CURVES:
        return EXACT_CURVES[name]
    p = fmpq(name.removeprefix("power "))
    return ExactCurve(partial(_positive_power, p), partial(_positive_power, p / (p - 1)))
