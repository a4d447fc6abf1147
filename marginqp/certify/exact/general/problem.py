"""The composite form of `problem/composite.py` in rationals, with many scalars and an optional ridge.

    minimise  |w|^2 / 2 + sum_k loss_k(s_k) + cost.theta,    s_k = level_k - v_k.w - scalars_k.theta
    maximise  sum_k (level_k a_k - conjugate_k(a_k)) - |sum_k a_k v_k|^2 / 2,    sum_k a_k scalars_k = cost

v_k combines some rows' features and some unit vectors. With no ridge, the dual needs sum_k a_k v_k = 0.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from marginqp.certify.exact.arithmetic import ZERO, Rational, Scaled, Sparse
from marginqp.certify.exact.decimals import Numbers, given_points
from marginqp.certify.exact.objective import Objective
from marginqp.certify.exact.spaces import ExactKernel, Space, space_of, stacked_space
from marginqp.core.arrays import Index
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind


class RationalTerm(NamedTuple):
    """The largest a s - ridge a^2 / 2 over lower <= a <= upper (None is no bound), or weight * curve(s)."""

    level: Rational
    rows: Sparse
    features: Sparse
    scalars: Sparse
    lower: Rational | None = None
    upper: Rational | None = None
    ridge: Rational = ZERO
    curve: str = ""
    weight: Rational = ZERO

    @property
    def row(self) -> Any:
        """The one row that it holds, or None."""
        return next(iter(self.rows)) if len(self.rows) == 1 and not self.features else None

    def clipped(self, a: Rational) -> Rational:
        a = a if self.lower is None else max(a, self.lower)
        return a if self.upper is None else min(a, self.upper)

    def inside(self, a: Rational) -> bool:
        return (self.lower is None or a > self.lower) and (self.upper is None or a < self.upper)


@dataclass(frozen=True)
class RationalProgram:
    """Rows are counted among those of positive weight."""

    terms: list[RationalTerm]
    cost: list[Rational]
    penalised: bool
    kernel: ExactKernel
    objective: Objective
    #: The declaration is the dual, which matters where neither side is feasible.
    declares_dual: bool
    #: By name: the shape, and for each entry a scalar (in a dual, a multiplier) and its factor.
    variables: Mapping[str, tuple[tuple[int, ...], list[tuple[int, Rational]]]] = field(default_factory=dict)
    #: b = intercept.theta. None where the declaration determines no classifier.
    intercept: Sparse | None = None

    @cached_property
    def smooth(self) -> bool:
        return any(term.curve for term in self.terms)

    @property
    def rational(self) -> bool:
        return self.kernel.rational and not self.smooth

    @cached_property
    def digest(self) -> str:
        """The terms are too many to show, so a reader tells two problems apart by this hash of them."""
        terms = [
            [
                sorted((int(j), str(v)) for j, v in part.items() if v)
                if isinstance(part, dict)
                else str(part)
                for part in term
            ]
            for term in self.terms
        ]
        return hashlib.sha256(repr([terms, list(map(str, self.cost))]).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        size = f"{len(self.terms):,} terms (hash {self.digest}) and {len(self.cost):,} free scalars"
        return f"{'|w|^2/2 and ' * self.penalised}{size}{self.objective}, kernel {self.kernel}"


class ExactPoint(NamedTuple):
    """w is a direction of the space."""

    w: Scaled
    theta: list[Rational]


def dot(x: Sparse, z: Any) -> Rational:
    return sum([value * z[j] for j, value in x.items()], ZERO)


def combined(pairs: Iterable[tuple[Rational, Sparse]]) -> Sparse:
    total: Sparse = {}
    for factor, vector in pairs:
        if factor:
            for j, value in vector.items():
                total[j] = total.get(j, ZERO) + factor * value
    return {j: value for j, value in total.items() if value}


def copies_of(data: Dataset) -> int:
    return len(data.classes) if data.kind == Kind.MULTICLASS else 1


def stacked_rows(data: Dataset) -> Index:
    return np.flatnonzero(np.tile(data.weights, copies_of(data)))


class ProgramOnData:
    """A program with the data's inner products."""

    def __init__(self, program: RationalProgram, data: Dataset, numbers: Numbers) -> None:
        self.program, self.data, self.numbers = program, data, numbers
        #: Row numbers of the input. With many classes, row i stands for class c as the number c n + i.
        self.rows, self.copies, rows = stacked_rows(data), copies_of(data), np.flatnonzero(data.weights)
        self.y: list[int] = data.signs[self.rows % data.n].astype(int).tolist()
        self.space: Space = space_of(program.kernel, given_points(data)[rows], numbers)
        if self.copies > 1:
            self.space = stacked_space(self.space, self.copies, data.d)

    def direction(self, pairs: Iterable[tuple[Rational, RationalTerm]]) -> Scaled:
        """sum_k a_k v_k"""
        pairs = list(pairs)
        w = self.space.direction(Scaled.of(combined((a, term.rows) for a, term in pairs)))
        extra = combined((a, term.features) for a, term in pairs)
        return Scaled.of(combined([(1, w.rationals()), (1, extra)])) if extra else w

    def products(self, w: Scaled, terms: Iterable[RationalTerm]) -> list[Rational]:
        """v_k.w for each term, to within the space's error."""
        scores, factor, _ = self.space.scores(w)
        return [
            factor * dot(term.rows, scores)
            + sum([value * w.factor * w.integers.get(j, 0) for j, value in term.features.items()])
            for term in terms
        ]

    def shortfalls(self, point: ExactPoint, terms: list[RationalTerm]) -> list[Rational]:
        pairs = zip(terms, self.products(point.w, terms), strict=True)
        return [term.level - product - dot(term.scalars, point.theta) for term, product in pairs]
