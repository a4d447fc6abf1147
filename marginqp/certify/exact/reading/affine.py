"""Affine functions with rational coefficients, as arrays of objects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marginqp.certify.exact.arithmetic import ONE
from marginqp.core.arrays import Index

#: An array of ints and rationals.
Exact = Any


def filled(size: int, value: Any = 0) -> Exact:
    return np.full(size, value, dtype=object)


def quotient(top: Exact, bottom: Exact) -> Exact:
    """Two ints would divide to a float. Most divisors are signs, which leave an int an int."""
    return top * bottom if (np.abs(bottom) == 1).all() else top / (bottom * ONE)


def totals(places: Index, values: Exact, size: int) -> Exact:
    result = filled(size)
    if len(places) and np.bincount(places).max() > 1:
        np.add.at(result, places, values)
    else:
        result[places] = values
    return result


class RationalAffine(NamedTuple):
    """constant + M z, with M as triplets. Entries are in Fortran order."""

    constant: Exact
    rows: Index
    columns: Index
    values: Exact

    @classmethod
    def fixed(cls, constant: Exact) -> "RationalAffine":
        return cls(constant, np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), filled(0))

    @classmethod
    def unknowns(cls, columns: Index) -> "RationalAffine":
        return cls(filled(len(columns)), np.arange(len(columns)), columns, filled(len(columns), 1))

    @classmethod
    def stacked(cls, parts: Sequence["RationalAffine"]) -> "RationalAffine":
        starts = np.cumsum([0, *(part.size for part in parts)])
        moved = [part._replace(rows=part.rows + start) for part, start in zip(parts, starts, strict=False)]
        return cls(*map(np.concatenate, zip(cls.fixed(filled(0)), *moved, strict=True)))

    @property
    def size(self) -> int:
        return len(self.constant)

    def plus(self, other: "RationalAffine") -> "RationalAffine":
        triplets = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return RationalAffine(self.constant + other.constant, *triplets)

    def minus(self, other: "RationalAffine") -> "RationalAffine":
        return self.plus(other.negated())

    def negated(self) -> "RationalAffine":
        return self._replace(constant=-self.constant, values=-self.values)

    def times(self, factors: Exact) -> "RationalAffine":
        """Entry by entry."""
        constant = self.constant * factors if self.constant.any() else self.constant
        return self._replace(constant=constant, values=self.values * factors[self.rows])

    def take(self, entries: Index) -> "RationalAffine":
        order = np.argsort(self.rows, kind="stable")
        counts = np.bincount(self.rows, minlength=self.size)
        lengths = counts[entries]
        rows = np.repeat(np.arange(len(entries)), lengths)
        offsets = (np.cumsum(counts) - counts)[entries] - (np.cumsum(lengths) - lengths)
        chosen = order[np.arange(len(rows)) + offsets[rows]]
        return RationalAffine(self.constant[entries], rows, self.columns[chosen], self.values[chosen])

    def only(self, kept: Any) -> "RationalAffine":
        """With some of the triplets."""
        return RationalAffine(self.constant, self.rows[kept], self.columns[kept], self.values[kept])

    def summed(self, places: Index, size: int) -> "RationalAffine":
        """Entry r is added into entry places[r] of the result."""
        return RationalAffine(
            totals(places, self.constant, size), places[self.rows], self.columns, self.values
        )

    def compact(self) -> "RationalAffine":
        """With one triplet for each coefficient that is not 0, in the order of the rows."""
        width = int(self.columns.max(initial=0)) + 1
        keys, places = np.unique(self.rows * width + self.columns, return_inverse=True)
        values = totals(places, self.values, len(keys))
        return RationalAffine(self.constant, keys // width, keys % width, values).only(values.astype(bool))
