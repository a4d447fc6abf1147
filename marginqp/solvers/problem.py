"""The dual of a composite form, as our solvers take it.

    maximise    target.beta - beta' K beta / 2 - sum_k ridge_k beta_k^2 / 2
    subject to  lower <= beta <= upper,  equalities @ beta = totals

For an SVM, beta = y * alpha and target = y. There is no equality without an intercept, one with it, and one
for each class in the nu-SVM. All of `solvers/` uses these words:

- A *row* is one entry of beta, and so one term of the composite form. It is *free* if it is strictly inside
  its bounds. Those are the rows on the margin.
- The *scores* are K beta. The *offsets* are the multipliers of the equalities: in an SVM, b.
- A row's *excess* is target - score - equalities' offsets: how far its fit falls below its target.
- Its *residual* is excess - ridge * beta, the gradient of the Lagrangian. At the optimum that is 0 on a free
  row, and points out of the box on any other. A *violation* is the amount by which that fails.
- A *group* is a set of rows whose plain sum is fixed by one equality.
- There are n rows, d features and m equalities.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.core.sorting import descending
from marginqp.problem.projection import project


class BoxPoint(NamedTuple):
    beta: Vector
    #: Held apart from X' beta, which loses its digits on badly scaled data. None with a kernel.
    w: Vector | None
    offsets: Vector


class Box(NamedTuple):
    """The arrays of a `BoxQP`, for compiled loops."""

    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    equalities: Dense
    totals: Vector


#: How a compiled loop ends. After PAUSED it can be called again, and goes on where it was.
DONE, PAUSED, GAVE_UP, NO_OPTIMUM = range(4)


#: A gap is held against this multiple of |w|^2 where the loss is larger still, or w would be left inexact.
_NORM_MULTIPLE = 1e3
#: But w may be 0, so it is never held against less than this share of the objective.
LEAST_SHARE = 1e-4
#: To be rounded onto a bound, a beta may move by no more than this share of its box.
MOST_ROUNDED = 1e-9


def gap_scale(objective: float, squared_norm: float) -> float:
    """What a duality gap is relative to: the objective, or |w|^2 where the loss is far larger than that."""
    return min(objective, max(_NORM_MULTIPLE * squared_norm, LEAST_SHARE * objective))


class NoOptimum(Exception):
    """The objective seems to grow without end, or no point meets the equalities."""


@dataclass(frozen=True, eq=False)
class BoxQP:
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    equalities: Dense
    totals: Vector
    #: Where `equalities` has zeros and ones and no row is in two equalities: each row's equality, or their
    #: number for a row that is in none. Otherwise None.
    group: Index | None
    #: Whether it is the hard margin, whose betas grow without bound unless the data is separable.
    hard: bool = False

    @property
    def n(self) -> int:
        return len(self.target)

    @cached_property
    def box(self) -> Box:
        return Box(self.target, self.lower, self.upper, self.ridge, self.equalities, self.totals)

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.upper.max() - self.lower.min()))

    @cached_property
    def curved(self) -> bool:
        return bool(self.ridge.max() > 0)

    @cached_property
    def one_group(self) -> bool:
        """Whether the one equality is the sum of all rows."""
        return len(self.totals) == 1 and self.group is not None and not self.group.any()

    def per_row(self, offsets: Vector) -> Vector | float:
        """What the offsets add to each row's score."""
        if self.one_group:
            return float(offsets[0])
        return offsets @ self.equalities if len(offsets) else 0.0

    def residuals(self, point: BoxPoint, scores: Vector) -> Vector:
        """The gradient in beta: 0 on rows inside the box, and pointing outward on the others."""
        residuals = self.target - self.per_row(point.offsets)
        residuals -= scores
        if self.curved:
            residuals -= self.ridge * point.beta
        return residuals

    def violations(self, beta: Vector, residuals: Vector) -> Vector:
        """The residual along the best feasible direction. At an active bound, minus its multiplier."""
        return _violations(beta, residuals, self.lower, self.upper)

    def room(self, beta: Vector) -> Vector:
        """The distance from each beta to its nearer bound."""
        return np.minimum(beta - self.lower, self.upper - beta)

    def free(self, beta: Vector) -> Mask:
        """Which rows are strictly inside the box."""
        return (beta > self.lower) & (beta < self.upper)

    def free_count(self, beta: Vector) -> int:
        return int(np.count_nonzero(self.free(beta)))

    def restricted(self, rows: Index, beta: Vector) -> "BoxQP":
        """The problem in some rows, with the others held at `beta`."""
        equalities = self.equalities.take(rows, axis=1)
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in ("target", "lower", "upper", "ridge")},
            equalities=equalities,
            totals=equalities @ beta[rows] + self.unmet_totals(beta),
            group=None if self.group is None else self.group[rows],
        )

    def unmet_totals(self, beta: Vector) -> Vector:
        """What each equality lacks of its total, beyond rounding."""
        return unmet_totals(self.equalities, self.totals, beta)

    def feasible(self, beta: Vector, residuals: Vector | None = None) -> Vector:
        """`beta` in the box and on the totals, by moving free rows first, and then by residual."""
        beta = np.minimum(np.maximum(beta, self.lower), self.upper)
        if self.group is None:
            projected = project(beta, self.lower, self.upper, self.equalities, self.totals)
            return beta if projected is None else projected
        fill_groups(self.box, beta, np.zeros(self.n) if residuals is None else residuals)
        return beta

    def gap(self, point: BoxPoint, scores: Vector) -> float:
        """The duality gap at a feasible point, relative to `gap_scale`."""
        beta, norm = point.beta, abs(float(point.beta @ scores))
        dual = float(self.target @ beta - (norm + self.ridge @ beta**2) / 2)
        excess = self.target - scores - self.per_row(point.offsets)
        # A row's loss is the most of beta * excess - ridge * beta^2 / 2 over its box.
        unclipped = np.where(excess == 0, 0.0, excess / self.ridge)
        best = np.minimum(np.maximum(unclipped, self.lower), self.upper)
        # A violated constraint gets an exact penalty, of twice its multiplier.
        best = np.where(np.isinf(best), np.copysign(2 * beta, best), best)
        primal = float(norm / 2 + self.totals @ point.offsets + best @ (excess - self.ridge * best / 2))
        return abs(primal - dual) / (gap_scale(abs(primal), norm) or 1e-300)

    def widths(self, diagonal: Vector) -> Vector:
        """How far each beta may have to go: its box, or with no bound, enough to balance all the others."""
        width = self.upper - self.lower
        if self.bounded:
            return width
        width = np.where(self.ridge > 0, np.minimum(width, 1 / self.ridge), width)
        endless = np.isinf(width)
        sizes = diagonal + np.einsum("gk,gk->k", self.equalities, self.equalities)
        others = float(width[~endless] @ sizes[~endless] + 2 * np.abs(self.totals).sum() * sizes.mean()) + 1
        return np.where(endless, others / (endless.sum() or 1) / (sizes + 1e-300), width)


@compiled()
def _violations(beta: Vector, residuals: Vector, lower: Vector, upper: Vector) -> Vector:
    out = np.empty(len(beta))
    for i in range(len(beta)):
        residual = residuals[i]
        up = residual if beta[i] < upper[i] else -np.inf
        down = -residual if beta[i] > lower[i] else -np.inf
        out[i] = up if up > down else down
    return out


@compiled(fastmath={"contract", "reassoc"})
def unmet_totals(equalities: Dense, totals: Vector, beta: Vector) -> Vector:
    unmet = np.empty(len(totals))
    for g in range(len(totals)):
        total = l1_norm = 0.0
        for i in range(len(beta)):
            total, l1_norm = total + equalities[g, i] * beta[i], l1_norm + abs(beta[i])
        unmet[g] = totals[g] - total if abs(totals[g] - total) > 2 * EPS * l1_norm else 0.0
    return unmet


@compiled()
def fill_groups(box: Box, beta: Vector, residuals: Vector) -> None:
    """Bring each group to its total, in place, leaving as many rows as possible on their bounds."""
    lower, upper, n = box.lower, box.upper, len(beta)
    unmet, room, priority = unmet_totals(box.equalities, box.totals, beta), np.empty(n), np.empty(n)
    for g in range(len(unmet)):
        if unmet[g] == 0:
            continue
        sign = 1.0 if unmet[g] > 0 else -1.0
        amount, free_room = abs(unmet[g]), 0.0
        for i in range(n):
            to_bound = upper[i] - beta[i] if sign > 0 else beta[i] - lower[i]
            room[i] = min(to_bound, max(abs(beta[i]), amount)) * box.equalities[g, i]
            free = lower[i] < beta[i] < upper[i]
            priority[i] = np.inf if free else sign * residuals[i]
            free_room += room[i] * free
        # `room` becomes each row's move. The free rows share it, or else rows take all they can in turn.
        if free_room >= amount:
            for i in range(n):
                room[i] *= (priority[i] == np.inf) * (amount / free_room)
        else:
            for i in descending(priority):
                room[i] = min(room[i], amount)
                amount -= room[i]
        for i in range(n):
            beta[i] = min(max(beta[i] + sign * room[i], lower[i]), upper[i])
