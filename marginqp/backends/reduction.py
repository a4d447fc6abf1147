"""Exact changes of variables that take a composite form to the solvers' `BoxQP`, and their inverse.

- Each term is put in units where the row that it holds has the factor 1: beta = unit * a.
- A term whose multiplier cannot move is folded into the others.
- A scalar that has a square of its own, such as a penalised intercept, becomes one more feature.
- The other scalars are traded for the offsets of groups of terms, where they have groups.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import (
    Dense,
    Index,
    Matrix,
    Vector,
    dense,
    is_dense,
    power_of_two,
    scale_rows,
    squared_norms,
)
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite, find_groups
from marginqp.solvers.problem import BoxQP

#: Against the size of its term, a scalar's factor below the first is rounding. Above the second it is large
#: enough to be that term's unit.
_NEGLIGIBLE, _LEAST_UNIT = 1e-13, 1e-3


class Reduction:
    """`problem` is the result. `forward` and `backward` carry a point there and back."""

    def __init__(self, composite: Composite, sample: Sample) -> None:
        self.composite, self.sample = composite, sample
        loss, E, level, cost = composite.loss, composite.E, composite.level, composite.cost
        #: The terms that are left, and those that were the squares of the scalars `squared`.
        self.kept: Index | slice = slice(None)
        self.squares = self.squared = np.zeros(0, dtype=np.intp)
        #: The multipliers that cannot move, with 0 for the others. None if there are none.
        self.fixed: Vector | None = None
        self.unit, self.extra = composite.unit, np.zeros((composite.size, 0))
        self.free: Index | slice = slice(None)
        if composite.by_row and (loss.lower < loss.upper).all():
            groups = composite.groups
        else:
            level, cost = self._remove_terms()
            E = self._scale_terms(E[self.kept][:, self.free])
            groups = find_groups(E / self.unit[:, None]) if E.any(axis=0).all() else None
        self.by_row = composite.by_row and self.fixed is None

        unit, count = self.unit, len(cost)
        if groups is None:
            equalities = np.ascontiguousarray(E.T / unit)
            #: offsets = to_offsets @ the scalars that are free.
            self.to_offsets = np.diag(power_of_two(np.abs(equalities).max(axis=1)))
            equalities, group = equalities / self.to_offsets.diagonal()[:, None], None
        else:
            self.to_offsets, group = groups.directions, np.where(groups.label < 0, count, groups.label)
            equalities = (group == np.arange(count)[:, None]).astype(float)
        self.to_scalars = np.linalg.inv(self.to_offsets) if count != 1 else 1 / self.to_offsets
        totals = cost @ self.to_scalars
        ends = loss.lower[self.kept] * unit, loss.upper[self.kept] * unit
        lower, upper = np.minimum(*ends), np.maximum(*ends)
        for g in np.flatnonzero(totals) if group is not None else ():
            own = group == g  # multipliers of one sign never reach twice their total
            if lower[own].min() >= 0 or upper[own].max() <= 0:
                most = 2 * abs(totals[g])
                lower[own & (lower == -math.inf)], upper[own & (upper == math.inf)] = -most, most
        ridge = loss.ridge[self.kept] / unit**2 if loss.ridge.any() else np.zeros(len(unit))
        self.problem = BoxQP(level / unit, lower, upper, ridge, equalities, totals, group, composite.hard)

    def _remove_terms(self) -> tuple[Vector, Vector]:
        """Returns the levels of the terms that are left, and the costs of the scalars that are."""
        composite = self.composite
        loss, E = composite.loss, composite.E
        removed = loss.lower == loss.upper
        self.fixed = np.where(removed, loss.upper, 0.0) if removed.any() else None
        cost = composite.cost if self.fixed is None else composite.cost - self.fixed @ E
        squares = np.flatnonzero(
            ~composite.holds_w & (loss.ridge > 0) & (loss.lower == -math.inf) & (loss.upper == math.inf)
        )
        squares = squares[np.count_nonzero(E[squares], axis=1) == 1]
        self.squared = first = squares
        if len(squares):
            self.squared, first = np.unique(np.argmax(E[squares] != 0, axis=1), return_index=True)
        self.squares = squares[first]
        removed[self.squares] = True
        self.kept, self.free = np.flatnonzero(~removed), np.setdiff1d(np.arange(len(cost)), self.squared)
        # Such a scalar is centre + v / root, where v is the weight of its feature.
        entries = E[self.squares, self.squared]
        self.roots = np.abs(entries) / np.sqrt(loss.ridge[self.squares])
        self.centres = composite.level[self.squares] / entries - cost[self.squared] / self.roots**2
        self.extra = E[self.kept][:, self.squared] / self.roots
        self.unit = composite.unit[self.kept]
        return composite.level[self.kept] - E[self.kept][:, self.squared] @ self.centres, cost[self.free]

    def _scale_terms(self, E: Dense) -> Dense:
        """Give each term of several rows about the size of one. Returns E, with rounded zeros made 0."""
        composite, X = self.composite, self.sample.X
        others = np.flatnonzero(composite.row[self.kept] < 0)
        if len(others):
            terms = np.arange(composite.size)[self.kept][others]
            squares = squared_norms(composite.A[terms])
            if composite.G is not None:
                typical = squared_norms(X[:: 1 + X.shape[0] // 256]).mean() or 1.0
                squares = squares + squared_norms(composite.G[terms]) / typical
            sizes, E = np.sqrt(squares), E.copy()
            E[others] *= np.abs(E[others]) > _NEGLIGIBLE * sizes[:, None]
            first = np.column_stack([E[others], np.zeros(len(others))])
            first = first[np.arange(len(others)), np.argmax(first != 0, axis=1)]
            # In units of its first scalar, a term can share that scalar's group.
            self.unit[others] = np.where(np.abs(first) > _LEAST_UNIT * sizes, first, power_of_two(sizes))
        self.extra = self.extra / self.unit[:, None]
        return E

    @cached_property
    def A(self) -> sp.csr_array:
        A = self.composite.A[self.kept]
        return sp.csr_array(
            (A.data / np.repeat(self.unit, np.diff(A.indptr)), A.indices, A.indptr), shape=A.shape
        )

    def rows_of(self, X: Matrix) -> Matrix:
        """The features of each term, given those of each row."""
        if self.by_row:
            return X
        G = self.composite.G
        rows = self.A @ X
        if G is not None and is_dense(rows):
            direct = np.flatnonzero(np.diff(G.indptr)[self.kept])
            rows[direct] += dense(G[self.kept[direct]]) / self.unit[direct, None]  # type: ignore[index]
        elif G is not None:
            rows = rows + scale_rows(G[self.kept], 1 / self.unit)
        if is_dense(rows):
            return np.column_stack([rows, self.extra]) if self.extra.size else rows
        rows = sp.hstack([rows, sp.csr_array(self.extra)], format="csr")
        rows.sum_duplicates()
        return rows

    @cached_property
    def fixed_w(self) -> Any:
        """With the linear kernel, what the fixed multipliers add to w."""
        composite = self.composite
        if self.fixed is None:
            return 0.0
        return (self.fixed @ composite.A) @ self.sample.X + (
            0.0 if composite.G is None else self.fixed @ composite.G
        )

    def slope(self, excess: Vector) -> Vector:
        """The beta that each term takes when its row is fitted `excess` below its target."""
        return self.unit * self.composite.loss.slope(self._shortfall(excess))[self.kept]

    def curvature(self, excess: Vector) -> Vector:
        return self.unit**2 * self.composite.loss.curvature(self._shortfall(excess))[self.kept]

    def _shortfall(self, excess: Vector) -> Vector:
        shortfall = np.zeros(self.composite.size)
        shortfall[self.kept] = self.unit * excess
        return shortfall

    def forward(self, a: Vector, theta: Vector) -> tuple[Vector, Vector]:
        """beta and the offsets."""
        return a[self.kept] * self.unit, self.to_offsets @ theta[self.free]

    def forward_w(self, w: Vector, theta: Vector) -> Vector:
        extra = (theta[self.squared] - self.centres) * self.roots if len(self.squared) else ()
        return np.append(w - self.fixed_w, extra)

    def backward(
        self, beta: Vector, offsets: Vector, w: Vector | None
    ) -> tuple[Vector | None, Vector, Vector]:
        """w, the multipliers and theta."""
        composite = self.composite
        if self.by_row:
            return w, beta / self.unit, self.to_scalars @ offsets
        a = np.zeros(composite.size) if self.fixed is None else self.fixed.copy()
        loss, theta = composite.loss, np.zeros(len(composite.cost))
        a[self.kept], theta[self.free] = beta / self.unit, self.to_scalars @ offsets
        for bound in (loss.lower, loss.upper):  # a bound is met exactly, whatever its units did to it
            at = np.arange(composite.size)[self.kept][beta == bound[self.kept] * self.unit]
            a[at] = bound[at]
        width = self.sample.data.d
        if len(self.squared):
            theta[self.squared] = self.centres + (beta @ self.extra if w is None else w[width:]) / self.roots
        return (
            None if w is None else w[:width] + self.fixed_w,
            composite.with_scalar_terms(a, self.squares),
            theta,
        )
