"""Inner products between the rows, in integers."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from operator import mul
from typing import Any

import numpy as np
from flint import arb, fmpq, fmpz_mat

from marginqp.certify.exact.arithmetic import (
    BITS,
    ONE,
    ZERO,
    Rational,
    Scaled,
    fraction,
    over_common,
    precision,
    short_text,
)
from marginqp.certify.exact.decimals import Numbers, given_settings
from marginqp.core.arrays import Matrix, Vector, is_dense
from marginqp.core.errors import TooLargeError, require_memory
from marginqp.core.progress import report
from marginqp.data.kernels import RBF, Kernel, Linear, Polynomial

#: The values of X that are not 0, and about how many bytes each takes as a Python integer in a dict.
MAX_VALUES, _VALUE_BYTES = 20_000_000, 150.0
#: Rows times support vectors, for entries of up to `_ENTRY_BITS` bits and `_ENTRY_FEATURES` products.
MAX_KERNEL_ENTRIES = 10_000_000
_ENTRY_BITS, _ENTRY_FEATURES = 512, 100
#: Kernel values that are cached, and that are computed at a time.
_KEPT_ENTRIES, _BLOCK_ENTRIES = 1_000_000, 200_000
#: FLINT's dense product is the faster one until it would hold this many cells for each value.
_SPARSE_RATIO = 20


@dataclass(frozen=True)
class ExactKernel:
    """`name` is "linear", "polynomial" or "rbf", or "" for a kernel that is not known to be valid exactly."""

    name: str
    gamma: Rational = ONE
    coef0: Rational = ZERO
    degree: int = 1

    @classmethod
    def of(cls, kernel: Kernel, numbers: Numbers) -> "ExactKernel":
        """Weak duality needs a kernel that is positive semidefinite exactly, and not only up to rounding."""
        if type(kernel) not in (Linear, Polynomial, RBF) or not kernel.known_valid:
            return cls("")
        settings = {name: numbers.one(value) for name, value in given_settings(kernel).items()}
        return cls(type(kernel).__name__.lower(), degree=getattr(kernel, "degree", 1), **settings)

    @property
    def linear(self) -> bool:
        return self.name == "linear"

    @property
    def rational(self) -> bool:
        return self.name in ("linear", "polynomial")

    def __str__(self) -> str:
        gamma, coef0 = (short_text(fraction(value)) for value in (self.gamma, self.coef0))
        if self.name == "polynomial":
            return f"Polynomial(degree={self.degree}, gamma={gamma}, coef0={coef0})"
        return "Linear()" if self.linear else f"RBF(gamma={gamma})"


def nonzeros(X: Matrix) -> tuple[Vector, list[int], list[int]]:
    """The values that are not 0, their columns, and where each row starts."""
    if not is_dense(X):
        return X.data, X.indices.tolist(), X.indptr.tolist()
    rows, columns = np.nonzero(X)
    return X[rows, columns], columns.tolist(), np.searchsorted(rows, np.arange(len(X) + 1)).tolist()


def as_rows(values: Sequence[Any], columns: list[int], starts: list[int]) -> list[dict[int, Any]]:
    return [dict(zip(columns[a:b], values[a:b], strict=True)) for a, b in pairwise(starts)]


class Space(ABC):
    """K(x_i, x_j) is within `error` of `unit * gram(...)`, and that matrix is positive semidefinite.

    A direction is w itself for the linear kernel, and otherwise the c of w = sum_i c_i phi(x_i).
    """

    unit: Rational
    error: Rational = ZERO

    def __init__(self, X: Matrix, numbers: Numbers) -> None:
        self.count = count = np.count_nonzero(X) if is_dense(X) else X.nnz
        if count > MAX_VALUES:
            raise TooLargeError(
                f"The data has {count:,} values that are not 0, and the limit for a proof is {MAX_VALUES:,}. "
                "Prove a subset, or rely on the solution's certificate."
            )
        require_memory(_VALUE_BYTES * count, "Holding the data as integers", "Prove a subset of the rows.")
        values, columns, starts = nonzeros(X)
        integers, self.step = numbers.integers(values)
        #: x_ij is `step * points[i][j]`.
        self.points: list[dict[int, int]] = as_rows(integers, columns, starts)
        self.unit = self.step**2
        self._last: tuple[dict[int, int], list[int]] = ({}, [0] * len(self.points))

    def products(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]:
        """For each of `rows`, its dot products with `others`."""
        used = list({column for i in rows for column in self.points[i]})
        points = self.points
        if len(used) * len(points) > _SPARSE_RATIO * self.count:
            by_column: dict[int, list[tuple[int, int]]] = {j: [] for j in used}
            for k, i in enumerate(rows):
                for j, value in points[i].items():
                    by_column[j].append((k, value))
            dots = [[0] * len(others) for _ in rows]
            for at, i in enumerate(others):
                for j, other in points[i].items():
                    for k, value in by_column.get(j, ()):
                        dots[k][at] += value * other
            return dots

        def matrix(chosen: Sequence[int]) -> Any:
            cells = [point.get(j, 0) for point in map(points.__getitem__, chosen) for j in used]
            return fmpz_mat(len(chosen), len(used), cells)

        return (matrix(rows) * matrix(others).transpose()).tolist()

    @abstractmethod
    def gram(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]: ...

    @abstractmethod
    def direction(self, c: Scaled) -> Scaled:
        """sum_i c_i phi(x_i)"""

    @abstractmethod
    def squared_norm(self, direction: Scaled) -> Rational:
        """At least |w|^2, and equal to it when `error` is 0."""

    def scores(self, direction: Scaled) -> tuple[list[int], Rational, Rational]:
        """(s, factor, error), where w.phi(x_i) is within `error` of `factor * s[i]`."""
        if direction.integers != self._last[0]:
            self._last = direction.integers, self._integer_scores(direction.integers)
        error = self.error and self.error * direction.factor * sum(map(abs, direction.integers.values()))
        return self._last[1], direction.factor * self._score_unit, error

    @abstractmethod
    def _integer_scores(self, direction: dict[int, int]) -> list[int]: ...

    @property
    def _score_unit(self) -> Rational:
        return self.unit


class LinearSpace(Space):
    def gram(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]:
        return self.products(rows, others)

    def direction(self, c: Scaled) -> Scaled:
        w: dict[int, int] = defaultdict(int)
        for i, coefficient in c.integers.items():
            for j, value in self.points[i].items():
                w[j] += coefficient * value
        return Scaled(dict(w), c.factor * self.step)

    def squared_norm(self, direction: Scaled) -> Rational:
        return direction.factor**2 * sum(value * value for value in direction.integers.values())

    def _integer_scores(self, direction: dict[int, int]) -> list[int]:
        entry = defaultdict(int, direction).__getitem__
        return [sum(map(mul, point.values(), map(entry, point))) for point in self.points]

    @property
    def _score_unit(self) -> Rational:
        return self.step


class ExactKernelSpace(Space):
    def __init__(self, X: Matrix, numbers: Numbers) -> None:
        super().__init__(X, numbers)
        features = self.count / len(self.points)
        self.limit = int(MAX_KERNEL_ENTRIES / max(features / _ENTRY_FEATURES, 1))
        self._columns: dict[int, list[Any]] = {}

    def direction(self, c: Scaled) -> Scaled:
        return c

    def squared_norm(self, direction: Scaled) -> Rational:
        scores, factor, error = self.scores(direction)
        c = direction.integers
        return direction.factor * (
            factor * sum(c[i] * scores[i] for i in c) + error * sum(map(abs, c.values()))
        )

    def _integer_scores(self, direction: dict[int, int]) -> list[int]:
        n, support = len(self.points), list(direction)
        if n * len(support) > self.limit:
            raise TooLargeError(
                f"A proof needs {n:,} x {len(support):,} kernel values (rows by support vectors), and the "
                f"limit for this kernel and data is {self.limit:,}. Prove a subset of the rows."
            )
        total, batch = fmpz_mat(1, n), 32 + _BLOCK_ENTRIES // n
        for start in range(0, len(support), batch):
            report(f"Proving: kernel values of support vector {start:,} of {len(support):,}")
            block = support[start : start + batch]
            missing = [i for i in block if i not in self._columns]
            fresh = dict(zip(missing, self.gram(missing, range(n)), strict=True)) if missing else {}
            columns = [fresh.get(i) or self._columns[i] for i in block]
            total += fmpz_mat([[direction[i] for i in block]]) * fmpz_mat(columns)
            if len(self._columns) * n < _KEPT_ENTRIES:
                self._columns |= fresh
        return list(map(int, total.entries()))


class PolynomialSpace(ExactKernelSpace):
    def __init__(self, X: Matrix, numbers: Numbers, kernel: ExactKernel) -> None:
        super().__init__(X, numbers)
        terms = [kernel.gamma * self.unit, kernel.coef0]
        (self.slope, self.offset), denominator = over_common(terms)
        self.degree, self.unit = kernel.degree, fmpq(1, denominator) ** kernel.degree
        largest = max(sum(value * value for value in point.values()) for point in self.points)
        bits = (self.slope * largest + self.offset).bit_length() * self.degree
        self.limit = int(self.limit / max(bits / _ENTRY_BITS, 1))

    def gram(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]:
        slope, offset, degree = self.slope, self.offset, self.degree
        return [[(slope * dot + offset) ** degree for dot in row] for row in self.products(rows, others)]


class RBFSpace(ExactKernelSpace):
    """Each value is rounded down to BITS binary places, as confirmed in ball arithmetic.

    That moves an eigenvalue by less than n places, so adding n to the diagonal keeps the matrix definite.
    """

    def __init__(self, X: Matrix, numbers: Numbers, kernel: ExactKernel) -> None:
        super().__init__(X, numbers)
        self.rate = kernel.gamma * self.unit
        self.unit = fmpq(1, 2**BITS)
        self.error = self.unit * len(self.points)
        self.norms = [sum(value * value for value in point.values()) for point in self.points]

    def gram(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]:
        norms, diagonal = self.norms, 2**BITS + len(self.points)
        vanishes = int((BITS / self.rate).ceil())  # exp(-BITS) rounds down to 0
        with precision(BITS + 64):
            rate, places = arb(-self.rate), arb(2**BITS)

            @lru_cache(maxsize=4096)  # counts and indicators have few distinct distances
            def value(distance: int) -> Any:
                if distance >= vanishes:
                    return 0
                whole = ((rate * distance).exp() * places).floor().unique_fmpz()
                return self._with_more_bits(distance) if whole is None else whole

            return [
                [
                    diagonal if i == j else value(norms[i] + norms[j] - 2 * int(dot))
                    for j, dot in zip(others, row, strict=True)
                ]
                for i, row in zip(rows, self.products(rows, others), strict=True)
            ]

    def _with_more_bits(self, distance: int) -> Any:
        """A ball that straddles an integer stops doing so at some precision: the value is irrational."""
        bits, whole = 2 * BITS, None
        while whole is None:
            with precision(bits := 2 * bits):
                whole = (arb(-self.rate * distance).exp() * 2**BITS).floor().unique_fmpz()
        return whole


def space_of(kernel: ExactKernel, X: Matrix, numbers: Numbers) -> Space:
    if kernel.linear:
        return LinearSpace(X, numbers)
    return (RBFSpace if kernel.name == "rbf" else PolynomialSpace)(X, numbers, kernel)


class _StackedKernel(ExactKernelSpace):
    def __init__(self, base: Space, copies: int) -> None:
        vars(self).update(vars(base), points=base.points * copies, _columns={})
        self.base, self.error = base, base.error

    def gram(self, rows: Sequence[int], others: Sequence[int]) -> list[list[Any]]:
        n = len(self.base.points)
        values = self.base.gram([i % n for i in rows], [j % n for j in others])
        return [
            [value * (i // n == j // n) for j, value in zip(others, row, strict=True)]
            for i, row in zip(rows, values, strict=True)
        ]


def stacked_space(space: Space, copies: int, width: int) -> Space:
    """The points of `data/stacked.py`: each row once for each class, in a space of that class's own."""
    if isinstance(space, LinearSpace):
        stacked: Space = copy.copy(space)
        stacked.count = space.count * copies
        stacked.points = [
            {c * width + j: v for j, v in x.items()} for c in range(copies) for x in space.points
        ]
    else:
        stacked = _StackedKernel(space, copies)
    stacked._last = {}, [0] * len(stacked.points)
    return stacked
