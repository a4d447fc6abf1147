"""Affine functions of a declaration's variables, held so that reading copies no data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Index, Matrix, Vector, dense, is_dense
from marginqp.problem.losses import entries_at

#: A sum of two factors whose least operand or result is below this share of the larger one loses digits.
_CANCELLATION = 1e-4
#: Two numbers that differ by this share are the same, but for the rounding of a few operations.
FEW_ROUNDINGS = 4 * EPS


class Unreadable(Exception):
    """The declaration is not in the composite form. `node` is the expression or constraint at fault."""

    def __init__(self, node: Any, why: str) -> None:
        self.node, self.why = node, why


@dataclass(eq=False)
class Unknowns:
    """A vector of unknowns: a variable, the scores f, or a combination of the rows."""

    name: str
    size: int
    #: The expression that it came from.
    node: Any = None
    #: For the combination sum_i c_i phi(x_i): c.
    coefficients: "Affine | None" = None


class LinearPart(NamedTuple):
    """factor * (matrix @ source), or factor * source[entries]. With neither, factor * source."""

    source: Unknowns
    factor: Any = 1.0
    entries: Index | None = None
    matrix: Matrix | None = None

    @property
    def entrywise(self) -> bool:
        """Whether entry r of the result holds entry r of the source, or the source is one number."""
        return self.entries is None and self.matrix is None

    def columns(self, size: int) -> Index:
        """The entry of the source that each entry holds, where there is no matrix."""
        if self.entries is not None:
            return self.entries
        return np.arange(size) if self.source.size > 1 else np.zeros(size, dtype=np.intp)

    def same_map(self, other: "LinearPart") -> bool:
        if self.source is not other.source or not equal(self.entries, other.entries):
            return False
        both_dense = is_dense(self.matrix) and is_dense(other.matrix)
        return equal(self.matrix, other.matrix) if both_dense else self.matrix is other.matrix

    def triplets(self, size: int) -> tuple[Index, Index, Vector]:
        """The rows, columns and values of its matrix."""
        if self.matrix is None:
            return np.arange(size), self.columns(size), spread(self.factor, size)
        if is_dense(self.matrix):
            rows, columns = np.nonzero(self.matrix)
            values = self.matrix[rows, columns]
        else:
            listed = self.matrix.tocoo()
            rows, columns, values = listed.row, listed.col, listed.data
        return rows, columns, values * entries_at(self.factor, rows)

    def applied(self, value: Vector) -> Vector:
        if self.matrix is not None:
            return self.factor * (self.matrix @ value)
        return self.factor * (value if self.entries is None else value[self.entries])


@dataclass(frozen=True, eq=False)
class Affine:
    """constant + the sum of the parts: `size` entries, in Fortran order. A number stands for every entry."""

    size: int
    constant: Any = 0.0
    parts: tuple[LinearPart, ...] = ()
    #: At most this much rounding has gone into the constant. Infinite if a factor may have lost its digits.
    rounding: float = 0.0

    @classmethod
    def of(cls, source: Unknowns) -> "Affine":
        return cls(source.size, 0.0, (LinearPart(source),))

    def holds(self, source: Unknowns | None) -> bool:
        return any(part.source is source for part in self.parts)

    def split(self, source: Unknowns) -> tuple[list[LinearPart], "Affine"]:
        """The parts in this source, and the rest."""
        others = tuple(part for part in self.parts if part.source is not source)
        own = [part for part in self.parts if part.source is source]
        return own, Affine(self.size, self.constant, others, self.rounding)

    def plus(self, other: "Affine") -> "Affine":
        parts, rounding = list(self.parts), self.rounding + other.rounding
        for part in other.parts:
            at = next((k for k, own in enumerate(parts) if own.same_map(part)), None)
            if at is None:
                parts.append(part)
                continue
            factor = parts[at].factor + part.factor
            larger = np.maximum(np.abs(parts[at].factor), np.abs(part.factor))
            least = np.minimum(np.minimum(np.abs(parts[at].factor), np.abs(part.factor)), np.abs(factor))
            if some((least > 0) & (least < _CANCELLATION * larger)):
                rounding = math.inf
            if some(factor):
                parts[at] = part._replace(factor=factor)
            else:
                del parts[at]
        constant = self.constant + other.constant
        if some(self.constant) and some(other.constant):
            rest = constant - self.constant  # Knuth's two-sum
            rounding += _largest((self.constant - (constant - rest)) + (other.constant - rest))
        return Affine(self.size, constant, tuple(parts), rounding)

    def minus(self, other: "Affine") -> "Affine":
        return self.plus(other.times(-1.0))

    def times(self, factor: Any) -> "Affine":
        parts = tuple(LinearPart(p.source, p.factor * factor, p.entries, p.matrix) for p in self.parts)
        return self._scaled(self.constant * factor, parts, factor)

    def over(self, divisor: Any) -> "Affine":
        parts = tuple(LinearPart(p.source, p.factor / divisor, p.entries, p.matrix) for p in self.parts)
        return self._scaled(self.constant / divisor, parts, 1 / divisor)

    def _scaled(self, constant: Any, parts: tuple[LinearPart, ...], factor: Any) -> "Affine":
        rounding = self.rounding and self.rounding * _largest(factor)
        if some(self.constant) and some(np.abs(np.frexp(factor)[0]) > 0.5):  # a power of two is exact
            rounding += EPS / 2 * _largest(constant)
        return Affine(self.size, constant, parts, rounding)

    @property
    def accurate(self) -> bool:
        """Whether it is right to its last digits, which is all that the bounds allow for."""
        return not self.rounding or self.rounding <= FEW_ROUNDINGS * _largest(self.constant)

    def take(self, entries: Index) -> "Affine":
        parts = []
        for part in self.parts:
            factor = entries_at(part.factor, entries)
            if not some(factor):
                continue
            if part.matrix is not None:
                parts.append(LinearPart(part.source, factor, matrix=part.matrix[entries]))
            elif part.source.size == 1:
                parts.append(LinearPart(part.source, factor))
            else:
                index = entries if part.entries is None else part.entries[entries]
                whole = len(index) == part.source.size and (index == np.arange(len(index))).all()
                parts.append(LinearPart(part.source, factor, None if whole else index))
        return Affine(len(entries), entries_at(self.constant, entries), tuple(parts), self.rounding)

    def after(self, matrix: Matrix) -> "Affine":
        """matrix @ self"""
        parts = []
        for part in self.parts:
            if part.source.size == 1 and part.entrywise:
                factor = matrix @ spread(part.factor, self.size)
                if some(factor) or not _cancels_exactly(matrix, part.factor):
                    parts.append(LinearPart(part.source, factor))
            elif part.entrywise and not is_array(part.factor):
                parts.append(LinearPart(part.source, part.factor, matrix=matrix))
            elif part.entrywise and is_dense(matrix):
                parts.append(LinearPart(part.source, matrix=matrix * part.factor))
            elif part.matrix is not None and is_dense(part.matrix):
                scaled = part.matrix * np.reshape(part.factor, (-1, 1))
                parts.append(LinearPart(part.source, matrix=matrix @ scaled))
            else:
                rows, columns, values = part.triplets(self.size)
                own = sp.csr_array((values, (rows, columns)), shape=(self.size, part.source.size))
                parts.append(LinearPart(part.source, matrix=matrix @ own))
        constant = matrix @ spread(self.constant, self.size) if some(self.constant) else 0.0
        rounding = self.rounding and self.rounding * _largest(abs(matrix).sum(axis=1))
        return Affine(matrix.shape[0], constant, tuple(parts), rounding)

    def weighted_sum(self, weights: Any) -> "Affine":
        """weights.self"""
        return self.times(weights) if self.size == 1 else self.after(spread(weights, self.size)[None, :])

    def substituted(self, source: Unknowns, value: "Affine") -> "Affine":
        parts, result = self.split(source)
        for part in parts:
            whole = part.entries is None and (part.matrix is not None or value.size == self.size)
            mapped = value if whole else value.take(part.columns(self.size))
            if part.matrix is not None:
                mapped = mapped.after(part.matrix)
            result = result.plus(mapped.times(part.factor))
        return result

    def slopes(self, source: Unknowns) -> Vector:
        """The gradient in one source, of a function that has one entry."""
        total = np.zeros(source.size)
        for part in self.split(source)[0]:
            if part.matrix is None:
                total[part.columns(1)] += part.factor
            else:
                total += part.factor * dense(part.matrix)[0]
        return total

    def ratio_to(self, other: "Affine") -> Any:
        """r, if self = r * other + a constant in each entry, to rounding. Otherwise None."""
        if not self.parts:
            return 0.0
        if len(self.parts) != len(other.parts):
            return None
        ratio = None
        for theirs in other.parts:
            own = next((part for part in self.parts if part.same_map(theirs)), None)
            if own is None or (ratio is None and not every(theirs.factor)):
                return None
            if ratio is None:
                ratio = own.factor / theirs.factor
            elif some(np.abs(ratio * theirs.factor - own.factor) > FEW_ROUNDINGS * np.abs(own.factor)):
                return None
        return ratio

    def value(self, values: Mapping[Unknowns, Vector]) -> Vector:
        total = sum((part.applied(values[part.source]) for part in self.parts), self.constant)
        return spread(total, self.size)


def _cancels_exactly(matrix: Matrix, factor: Any) -> bool:
    """Whether matrix @ factor, which came out as 0, is 0: as b is in the differences of scores."""
    if np.ptp(np.abs(factor)):
        return False
    rows = sp.csr_array(matrix)
    terms, starts = rows.data * entries_at(np.sign(factor), rows.indices), rows.indptr
    long = np.flatnonzero(np.diff(starts) > 2) if every(np.abs(factor) == 1) else range(len(starts) - 1)
    return not any(math.fsum(terms[starts[row] : starts[row + 1]]) for row in long)


def _largest(values: Any) -> float:
    """The largest finite magnitude. An infinite bound has no rounding."""
    if not isinstance(values, np.ndarray):
        return abs(values) if math.isfinite(values) else 0.0
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))


def is_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim > 0


def some(values: Any) -> bool:
    """As np.any, at a fraction of its cost on one number or a few."""
    return bool(np.count_nonzero(values) if isinstance(values, np.ndarray) else values)


def every(values: Any) -> bool:
    return np.count_nonzero(values) == values.size if isinstance(values, np.ndarray) else bool(values)


def spread(values: Any, size: int) -> Vector:
    """An array of `size` entries, from itself or from one number."""
    return values if is_array(values) and len(values) == size else np.full(size, values)


def equal(a: Any, b: Any) -> bool:
    """Entry by entry, where a number stands for every entry. None equals only itself."""
    if a is None or b is None or a is b:
        return a is b
    return (np.shape(a) == np.shape(b) or not is_array(a) or not is_array(b)) and bool(every(a == b))


def sources_of(affines: Iterable[Affine]) -> list[Unknowns]:
    return list(dict.fromkeys(part.source for affine in affines for part in affine.parts))
