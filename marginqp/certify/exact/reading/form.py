"""A sum of losses of affine functions, in arrays of rationals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from marginqp.certify.exact.arithmetic import ZERO, Rational
from marginqp.certify.exact.reading.affine import Exact, RationalAffine, filled, quotient, totals
from marginqp.core.arrays import Index, Mask

#: The conjugates of exp and of the logistic loss, which only a declared dual holds.
ENTROPY, BINARY_ENTROPY = "entropy", "binary entropy"


class NotCoveredError(Exception):
    """The declaration is outside what can be proved. The message says why."""


class Losses(NamedTuple):
    """As in `problem/losses.py`: the largest a s - ridge a^2 / 2 over a box, or else weight * curve(s)."""

    has_lower: Mask
    lower: Exact
    has_upper: Mask
    upper: Exact
    ridge: Exact
    #: "", "logistic", "exp", "power 3/2" or one of the entropies.
    curve: Any
    weight: Exact
    #: In a declared dual, the unknown that is this term's multiplier, and how many of it make one multiplier.
    owner: Index
    unit: Exact

    @classmethod
    def of(
        cls, size: int, lower: Any = None, upper: Any = None, ridge: Any = 0, curve: str = "", weight: Any = 0
    ) -> "Losses":
        """None is no bound."""
        ends = [
            (np.full(size, end is not None), filled(size, 0 if end is None else end))
            for end in (lower, upper)
        ]
        others = filled(size, ridge), filled(size, curve), filled(size, weight)
        return cls(*ends[0], *ends[1], *others, np.full(size, -1), filled(size, 1))

    def take(self, terms: Any) -> "Losses":
        return Losses(*(part[terms] for part in self))

    @property
    def smooth(self) -> Mask:
        return self.curve.astype(bool)

    @property
    def equality(self) -> Mask:
        return ~(self.has_lower | self.has_upper | self.ridge.astype(bool) | self.smooth)

    @property
    def inequality(self) -> Mask:
        """s <= 0"""
        return self.has_lower & ~(self.has_upper | self.lower.astype(bool) | self.ridge.astype(bool))

    def of_multiple(self, factors: Exact) -> "Losses":
        """The same losses, of arguments that have been divided by `factors`. For a curve these are 1."""
        up = factors > 0
        lower, upper = self.lower * factors, self.upper * factors
        return self._replace(
            has_lower=np.where(up, self.has_lower, self.has_upper),
            has_upper=np.where(up, self.has_upper, self.has_lower),
            lower=np.where(up, lower, upper),
            upper=np.where(up, upper, lower),
            ridge=quotient(self.ridge, factors * factors) if self.ridge.any() else self.ridge,
            unit=quotient(self.unit, factors),
        )


@dataclass
class RationalForm:
    """minimise  ridge |w|^2 / 2 + sum_k loss_k(s_k) + cost.z + constant.

    The unknowns z are the n scores, then the `width` entries of w, then the scalars.
    """

    n: int
    width: int
    s: RationalAffine
    losses: Losses
    cost: Exact
    constant: Rational = ZERO
    ridge: Rational = ZERO

    @property
    def first_scalar(self) -> int:
        return self.n + self.width

    @property
    def lengths(self) -> Index:
        """How many unknowns each term holds."""
        return np.bincount(self.s.rows, minlength=self.s.size)

    @property
    def uses(self) -> Index:
        """How many terms hold each unknown."""
        return np.bincount(self.s.columns, minlength=len(self.cost))

    def add(self, blocks: Sequence[tuple[RationalAffine, Losses]]) -> None:
        self.s = RationalAffine.stacked([self.s, *(s for s, _ in blocks)])
        self.losses = Losses(
            *map(np.concatenate, zip(self.losses, *(each for _, each in blocks), strict=True))
        )

    def drop(self, terms: Any) -> None:
        kept = np.ones(self.s.size, dtype=bool)
        kept[terms] = False
        self.s, self.losses = self.s.take(np.flatnonzero(kept)), self.losses.take(kept)

    def add_cost(self, terms: Index, prices: Exact) -> None:
        """Add sum_k price_k s_k to the objective."""
        priced = self.s.take(terms).times(prices)
        self.cost = self.cost + totals(priced.columns, priced.values, len(self.cost))
        self.constant += priced.constant.sum()


def empty_form(n: int, width: int, cost: Exact) -> RationalForm:
    return RationalForm(n, width, RationalAffine.fixed(filled(0)), Losses.of(0), cost)
