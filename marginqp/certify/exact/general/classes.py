"""The proof of a program for many classes, with a column for each in what it shows."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.exact.arithmetic import fraction, rational
from marginqp.certify.exact.general.proof import GeneralProof
from marginqp.certify.exact.proof import dense_fractions, equation, vector_text


class ClassProof(GeneralProof):
    """`w` and `alpha` are tuples of rows. `b` has an entry for each class, if the declaration holds it."""

    def _in_columns(self, flat: Any) -> Any:
        return tuple(map(tuple, np.reshape(np.array(flat, dtype=object), (self._problem.copies, -1)).T))

    @cached_property
    def w(self) -> Any:
        if self._direction is None or not self._linear:
            return None
        data = self._problem.data
        w = self._in_columns(dense_fractions(self._direction.rationals(), data.d * self._problem.copies))
        spreads = np.ones(data.d) if data.scaling is None else data.scaling.spread
        return tuple(tuple(v / Fraction(spread) for v in row) for row, spread in zip(w, spreads, strict=True))

    @cached_property
    def b(self) -> Any:
        b, scaling = self.variables.get("b"), self._problem.data.scaling
        if b is None or np.shape(b) != (self._problem.copies,):
            return None
        places = [at for at, _ in self._statement.variables["b"][1]]
        sums = (sum(term.scalars.get(at, 0) for at in places) for term in self._statement.terms)
        if not any(sums) and not sum(self._statement.cost[at] for at in places):  # a common shift is free
            b = b - b.sum() / len(b)
        if scaling is not None and self.w is not None:
            b = b - np.array([fraction(rational(value)) for value in scaling.centre]) @ np.array(self.w)
        return tuple(b)

    @cached_property
    def alpha(self) -> Any:
        if self.status != "optimal":
            return None
        rows, size = self._problem.rows.tolist(), self._problem.data.n * self._problem.copies
        return self._in_columns(dense_fractions({rows[i]: value for i, value in self._alpha().items()}, size))

    def _alpha_text(self) -> str:
        return f"{sum(map(any, self.alpha)):,} rows are not 0"

    def plane_text(self) -> str:
        parts = [equation(f"w_{c}", vector_text(w)) for c, w in enumerate(zip(*(self.w or ()), strict=True))]
        return ", ".join(parts + ([] if self.b is None else [equation("b", vector_text(self.b))]))
