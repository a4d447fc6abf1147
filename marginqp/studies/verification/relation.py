"""The rule, if there is a simple one, that turns one formulation's optimum into the other's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

_POWERS = (1.0, 2.0, 0.5, -1.0, -2.0, -0.5)
#: Optima nearer to 0 than this have too few right digits to fit a rule to.
_LEAST = 1e-5
#: A fitted factor is taken for a simple fraction if it is this near one, with at most this denominator.
_FACTOR_TOL, _LARGEST_DENOMINATOR = 1e-5, 64


@dataclass(frozen=True)
class Relation:
    """second = factor * first^power * n^per_row + offset + offset_per_row * n, with n the total weight."""

    factor: float
    power: float = 1.0
    per_row: int = 0
    offset: float = 0.0
    offset_per_row: float = 0.0

    def __call__(self, value: float, n: float) -> float:
        with np.errstate(all="ignore"):
            term = np.float64(value if self.power == 1 else abs(value)) ** self.power
        return float(self.factor * term * n**self.per_row + self.offset + self.offset_per_row * n)

    @property
    def rescales(self) -> bool:
        """Whether it is a change of units or of origin, and more than a change of sign."""
        only_sign = math.isclose(abs(self.factor), 1, rel_tol=_FACTOR_TOL) and not self.per_row
        return self.power == 1 and not (only_sign and self.offset == self.offset_per_row == 0)

    def text(self, symbol: str = "", exponent: int = 1) -> str:
        """As a formula in v. A `symbol` multiplies the factor, or divides it if the exponent is -1."""
        under_root = abs(self.power) == 0.5  # then the factor goes under the root too, squared
        size = abs(self.factor) ** (2 if under_root else 1)
        ratio = Fraction(size).limit_denominator(_LARGEST_DENOMINATOR)
        exact = math.isclose(ratio, size, rel_tol=_FACTOR_TOL)
        top, bottom = (str(ratio.numerator), str(ratio.denominator)) if exact else (f"{size:.6g}", "1")
        sides = {1: [top], -1: [bottom]}  # the numerator and the denominator, by their exponent
        square = "^2" if under_root else ""
        for name, side in ((symbol, exponent), ("n", self.per_row)):
            if name and side:
                sides[side].append(name + square)
        sides[1 if self.power > 0 else -1].append("v^2" if abs(self.power) == 2 else "v")
        above, below = ([word for word in sides[side] if word != "1"] for side in (1, -1))
        text = " ".join(above) or "1"
        if below:
            text += f" / {below[0]}" if len(below) == 1 else f" / ({' '.join(below)})"
        text = ("-" if self.factor < 0 else "") + (f"sqrt({text})" if under_root else text)
        for value, unit in ((self.offset, ""), (self.offset_per_row, " n")):
            text += f" {'+' if value > 0 else '-'} {abs(value):.6g}{unit}" if value else ""
        return text


def candidates(optima: Sequence[tuple[float, float, float]]) -> Iterator[Relation]:
    """Rules through some of the (first, second, n), simplest first. Each leaves a point to test it on."""
    yield Relation(1.0)
    # One point for each first optimum, to four digits, since a repeat tests nothing.
    usable = {
        float(f"{v:.4g}"): (v, u, n) for v, u, n in optima if _LEAST < abs(v) < math.inf and math.isfinite(u)
    }
    points = sorted(usable.values(), key=lambda point: abs(point[0]))
    if len(points) < 2:
        return
    v, u, n = points[len(points) // 2]
    if abs(u) > _LEAST**2:
        for per_row in (0, -1, 1):
            for power in _POWERS:
                yield Relation(u / Relation(1.0, power, per_row)(v, n), power, per_row)
    if len(points) > 2:
        first, second, rows = np.array(points).T
        for name, column in (("offset", np.ones(len(points))), ("offset_per_row", rows)):
            factor, offset = np.linalg.lstsq(np.column_stack([first, column]), second)[0]
            if abs(factor) > _LEAST:
                yield Relation(float(factor), **{name: float(offset)})  # type: ignore[arg-type]


def in_words(relations: Sequence[tuple[Mapping[str, Any], Relation]]) -> str:
    """One formula for all settings if it can be found, with the factor as a multiple of a parameter."""
    texts = [relation.text() for _, relation in relations]
    if len(set(texts)) == 1:
        return texts[0]
    settings = [setting for setting, _ in relations]
    varied = [
        name
        for name in settings[0]
        if all(isinstance(s[name], Real) for s in settings) and len({s[name] for s in settings}) > 1
    ]
    divisors = [name for name in varied if all(0 < abs(s[name]) < math.inf for s in settings)]
    for name in divisors:
        for exponent in (1, -1):
            general = {
                replace(rule, factor=rule.factor / setting[name] ** exponent).text(name, exponent)
                for setting, rule in relations
            }
            if len(general) == 1:
                return general.pop()
    where = (", ".join(f"{name} = {setting[name]:g}" for name in varied) for setting in settings)
    return "; ".join(dict.fromkeys(f"{t} at {at}" if at else t for t, at in zip(texts, where, strict=True)))
