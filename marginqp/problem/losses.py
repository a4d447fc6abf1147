"""The table of losses: convex functions of one number s, each with its conjugate.

    loss(s) = max of  a s - conjugate(a)  over  lower <= a <= upper

The a that attains the maximum is the loss's slope at s, and the multiplier of its term in the dual.
A `Loss` holds many terms at once. Each of its arrays has one entry for each term.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from marginqp.core.arrays import EPS, Index, Mask, Vector


class Loss(ABC):
    lower: Any
    upper: Any
    #: The conjugate's second derivative where the loss is piecewise linear-quadratic, and otherwise 0.
    ridge: Any

    @abstractmethod
    def value(self, s: Vector) -> Vector: ...

    @abstractmethod
    def slope(self, s: Vector) -> Vector:
        """At a kink, the slope that is nearest to 0."""

    @abstractmethod
    def curvature(self, s: Vector) -> Vector: ...

    @abstractmethod
    def conjugate(self, a: Vector) -> Vector: ...

    @property
    @abstractmethod
    def smooth(self) -> Mask:
        """The terms that are not piecewise linear-quadratic."""

    def most_within(self, s: Vector, radius: Vector) -> Vector:
        """Values whose sum is at least the loss anywhere within `radius` of s."""
        return np.maximum(self.value(s - radius), self.value(s + radius))  # it is convex

    def pooled(self, values: Vector) -> Vector:
        """With the values of the terms that share a budget added up on one of them."""
        return values

    def affordable(self, a: Vector) -> float:
        """A factor of at most 1 that brings multipliers from their boxes within every budget."""
        return 1.0

    @cached_property
    def kinked(self) -> Mask:
        """The terms that are piecewise linear."""
        return (self.ridge == 0) & ~self.smooth

    @cached_property
    def constraints(self) -> Mask:
        """The terms that are infinite on a side of 0, and so stand for a constraint."""
        return self.kinked & (self.upper - self.lower == math.inf)


@dataclass(frozen=True, eq=False)
class Quadratic(Loss):
    """The piecewise linear-quadratic losses, whose conjugate is ridge a^2 / 2 on a box.

    ==================  ======  =====  =====
    loss                lower   upper  ridge
    ==================  ======  =====  =====
    hinge               0       1      0
    absolute value      -1      1      0
    square              -inf    inf    1/2
    squared hinge       0       inf    1/2
    Huber's             -2M     2M     1/2
    constraint s <= 0   0       inf    0
    constraint s = 0    -inf    inf    0
    ==================  ======  =====  =====
    """

    lower: Any
    upper: Any
    ridge: Any = 0.0

    @cached_property
    def smooth(self) -> Mask:
        return np.zeros(np.shape(self.upper), dtype=bool)

    @cached_property
    def _linear(self) -> bool:
        return not np.count_nonzero(self.ridge)

    def slope(self, s: Vector) -> Vector:
        if self._linear:
            unboxed = np.copysign(math.inf, s)
        else:
            with np.errstate(all="ignore"):
                unboxed = s / self.ridge
        return np.minimum(np.maximum(np.where(s == 0, 0.0, unboxed), self.lower), self.upper)

    def value(self, s: Vector) -> Vector:
        if self._linear:
            return np.where(s == 0, 0.0, np.maximum(self.lower * s, self.upper * s))
        a = self.slope(s)
        return np.where(np.isinf(a), math.inf, a * (s - self.ridge * a / 2))

    def curvature(self, s: Vector) -> Vector:
        curved = (s > self.ridge * self.lower) & (s < self.ridge * self.upper)
        return np.where(curved, 1 / self.ridge, 0.0)

    def conjugate(self, a: Vector) -> Vector:
        return self.ridge * a**2 / 2

    def times(self, weight: Any) -> "Quadratic":
        """weight * loss(s), for a positive weight."""
        return Quadratic(self.lower * weight, self.upper * weight, self.ridge / weight)

    def of_multiple(self, factor: Any) -> "Quadratic":
        """loss(factor * s), for a factor that is not 0."""
        ends = self.lower * factor, self.upper * factor
        return Quadratic(np.minimum(*ends), np.maximum(*ends), self.ridge / factor**2)

    def take(self, terms: Any) -> "Quadratic":
        return Quadratic(*(entries_at(part, terms) for part in (self.lower, self.upper, self.ridge)))


@dataclass(frozen=True, eq=False)
class Budgeted(Quadratic):
    """With some hinges in groups, of which only the largest counts: upper * max(0, s_1, s_2, ...).

    The hinges of a group have one `upper`, which is then a budget for the sum of their multipliers.
    """

    #: The group of each term, or -1.
    group: Index = field(kw_only=True)

    @cached_property
    def members(self) -> Index:
        return np.flatnonzero(self.group >= 0)

    @cached_property
    def leaders(self) -> Index:
        """For each of the members, the one term that stands for its group."""
        groups, last = self.group[self.members], np.zeros(self.group.max() + 1, dtype=np.intp)
        last[groups] = self.members
        return last[groups]

    def value(self, s: Vector) -> Vector:
        values = super().value(s)
        hinges, values[self.members] = values[self.members], 0
        np.maximum.at(values, self.leaders, hinges)
        return values

    def pooled(self, values: Vector) -> Vector:
        totals = np.bincount(self.leaders, values[self.members], len(values))
        return np.where(self.group < 0, values, totals)

    def overspent(self, a: Vector) -> Vector:
        """For each of the members, its group's sum over its budget."""
        return self.pooled(a)[self.leaders] / self.upper[self.members]

    def affordable(self, a: Vector) -> float:
        # A sum of m numbers that are not negative is right to m roundings, and each of them to a few more.
        rounding = (np.bincount(self.leaders).max() + 8) * EPS
        return float(1 / np.maximum(self.overspent(a).max() * (1 + rounding), 1))


class Curve(ABC):
    """A smooth, convex and increasing loss at weight 1. Its slope runs from 0 to `steepest`.

    To add one, write a subclass and list it in `CURVES`. The reader, the solvers, the audit and `derive` take
    it from there. A proof has its own arithmetic, so it needs a row in `certify/exact/curves.py` too.
    """

    #: What proofs and derivations call it.
    name: ClassVar[str]
    steepest = math.inf
    #: The loss of s and its conjugate at a, as `derive` writes them, in the functions of its `algebra`.
    formulas: ClassVar[tuple[str, str]]

    @abstractmethod
    def in_cvxpy(self, cp: Any, s: Any) -> Any:
        """The loss as a declaration writes it, where `cp` is CVXPY. Its outermost atom is not affine."""

    @abstractmethod
    def conjugate_in_cvxpy(self, cp: Any, a: Any) -> Any: ...

    @abstractmethod
    def value(self, s: Vector) -> Vector: ...

    @abstractmethod
    def slope(self, s: Vector) -> Vector: ...

    @abstractmethod
    def curvature(self, s: Vector) -> Vector: ...

    @abstractmethod
    def conjugate(self, a: Vector) -> Vector: ...

    @abstractmethod
    def inverse_slope(self, a: Vector) -> Vector:
        """The s at which the slope is a."""


@dataclass(frozen=True)
class Logistic(Curve):
    """log(1 + exp(s))"""

    name = "logistic"
    steepest = 1.0
    formulas = "Softplus(s)", "-Entropy(a)"

    def in_cvxpy(self, cp: Any, s: Any) -> Any:
        return cp.logistic(s)

    def conjugate_in_cvxpy(self, cp: Any, a: Any) -> Any:
        return -cp.entr(a) - cp.entr(1 - a)

    def value(self, s: Vector) -> Vector:
        return np.maximum(s, 0) + np.log1p(np.exp(-np.abs(s)))

    def slope(self, s: Vector) -> Vector:
        return expit(s)

    def curvature(self, s: Vector) -> Vector:
        tail = np.exp(-np.abs(s))
        return tail / (1 + tail) ** 2

    def conjugate(self, a: Vector) -> Vector:
        # Not xlogy(1 - a, 1 - a), which is 0 for the tiny multipliers of well-separated rows.
        return xlogy(a, a) + xlog1py(1 - a, -a)

    def inverse_slope(self, a: Vector) -> Vector:
        return np.log(a) - np.log(np.maximum(1 - a, 1e-300))  # finite at a = 1


@dataclass(frozen=True)
class Exponential(Curve):
    """exp(s)"""

    name = "exp"
    formulas = "Exp(s)", "XLogX(a) - a"

    def in_cvxpy(self, cp: Any, s: Any) -> Any:
        return cp.exp(s)

    def conjugate_in_cvxpy(self, cp: Any, a: Any) -> Any:
        return -cp.entr(a) - a

    def value(self, s: Vector) -> Vector:
        return np.exp(s)

    slope = curvature = value

    def conjugate(self, a: Vector) -> Vector:
        return xlogy(a, a) - a

    def inverse_slope(self, a: Vector) -> Vector:
        return np.log(a)


@dataclass(frozen=True)
class PositivePower(Curve):
    """max(0, s)^p / p, for p > 1"""

    p: float
    name = "power"
    formulas = "Power(s, p) / p", "Power(Largest(0, a), p / (p - 1)) * (p - 1) / p"

    @property
    def q(self) -> float:
        """The conjugate's exponent."""
        return self.p / (self.p - 1)

    def in_cvxpy(self, cp: Any, s: Any) -> Any:
        return cp.power(cp.pos(s), self.p) / self.p

    def conjugate_in_cvxpy(self, cp: Any, a: Any) -> Any:
        return cp.power(a, self.q, approx=False) / self.q

    def value(self, s: Vector) -> Vector:
        return np.maximum(s, 0) ** self.p / self.p

    def slope(self, s: Vector) -> Vector:
        return np.maximum(s, 0) ** (self.p - 1)

    def curvature(self, s: Vector) -> Vector:
        # For p < 2 it grows without limit as s falls to 0, so s has a floor.
        return np.where(s > 0, (self.p - 1) * np.maximum(s, 1e-12) ** (self.p - 2), 0.0)

    def conjugate(self, a: Vector) -> Vector:
        return a**self.q / self.q

    def inverse_slope(self, a: Vector) -> Vector:
        return a ** (1 / (self.p - 1))


#: The curves that are found by their `in_cvxpy`. A power has an exponent, so each reader knows it by itself.
CURVES: dict[str, Curve] = {curve.name: curve for curve in (Logistic(), Exponential())}


@dataclass(frozen=True, eq=False)
class Smooth(Loss):
    """weight * curve(s)"""

    curve: Curve
    weight: Any = 1.0

    def __post_init__(self) -> None:
        zero = 0.0 * self.weight
        vars(self).update(lower=zero, upper=self.weight * self.curve.steepest, ridge=zero)

    @cached_property
    def smooth(self) -> Mask:
        return np.ones(np.shape(self.weight), dtype=bool)

    def value(self, s: Vector) -> Vector:
        return self.weight * self.curve.value(s)

    def slope(self, s: Vector) -> Vector:
        return self.weight * self.curve.slope(s)

    def curvature(self, s: Vector) -> Vector:
        return self.weight * self.curve.curvature(s)

    def conjugate(self, a: Vector) -> Vector:
        return self.weight * self.curve.conjugate(a / self.weight)

    def times(self, weight: Any) -> "Smooth":
        return Smooth(self.curve, self.weight * weight)

    def take(self, terms: Any) -> "Smooth":
        return Smooth(self.curve, entries_at(self.weight, terms))


class Stack(Loss):
    """Losses of several kinds, end to end."""

    def __init__(self, parts: Sequence[Loss]) -> None:
        self.parts = parts
        self._ends = np.cumsum([len(part.upper) for part in parts])[:-1]
        self.lower, self.upper, self.ridge = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("lower", "upper", "ridge")
        )

    @cached_property
    def smooth(self) -> Mask:
        return np.concatenate([part.smooth for part in self.parts])

    def _each(self, method: str, values: Vector) -> Vector:
        pairs = zip(self.parts, np.split(values, self._ends), strict=True)
        return np.concatenate([getattr(part, method)(some) for part, some in pairs])

    def value(self, s: Vector) -> Vector:
        return self._each("value", s)

    def slope(self, s: Vector) -> Vector:
        return self._each("slope", s)

    def curvature(self, s: Vector) -> Vector:
        return self._each("curvature", s)

    def conjugate(self, a: Vector) -> Vector:
        return self._each("conjugate", a)


def entries_at(values: Any, index: Any) -> Any:
    """values[index], where a single number stands for itself in every entry."""
    return values[index] if isinstance(values, np.ndarray) and values.ndim else values


HINGE = Quadratic(0.0, 1.0)
SQUARE = Quadratic(-math.inf, math.inf, 0.5)
AT_MOST_ZERO = Quadratic(0.0, math.inf)
ZERO = Quadratic(-math.inf, math.inf)
