"""The dual of a composite form, as our solvers take it.

    maximise    target.beta - beta' K beta / 2 - sum_k ridge_k beta_k^2 / 2
    subject to  lower <= beta <= upper,  members @ beta = totals

There is one row for each term. For an SVM, beta = y * alpha and target = y. There is no equality without an
intercept, one with it, and one for each class in the nu-SVM. The multiplier of an equality is its `offset`,
and row k is fitted with (K beta + members' offsets)_k.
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
    members: Dense
    totals: Vector


#: How a compiled loop ends. After PAUSED it can be called again, and goes on where it was.
DONE, PAUSED, GAVE_UP, NO_OPTIMUM = range(4)


class NoOptimum(Exception):
    """The objective seems to grow without end, or no point meets the equalities."""


@dataclass(frozen=True, eq=False)
class BoxQP:
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    members: Dense
    totals: Vector
    #: Where `members` has zeros and ones and no row is in two equalities: each row's equality, or their
    #: number for a row that is in none. Otherwise None.
    group: Index | None
    #: Whether it is the hard margin, whose betas run away unless the data is separable.
    hard: bool = False

    @property
    def n(self) -> int:
        return len(self.target)

    @cached_property
    def box(self) -> Box:
        return Box(self.target, self.lower, self.upper, self.ridge, self.members, self.totals)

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
        return float(offsets[0]) if self.one_group else offsets @ self.members if len(offsets) else 0.0

    def residuals(self, point: BoxPoint, scores: Vector) -> Vector:
        """The gradient in beta: 0 on rows inside the box, and pointing outward on the others."""
        residuals = self.target - self.per_row(point.offsets)
        residuals -= scores
        if self.curved:
            residuals -= self.ridge * point.beta
        return residuals

    def violations(self, beta: Vector, residuals: Vector) -> Vector:
        """How hard each row is pulled to where it can go. Negative: how firmly a bound holds it."""
        return _violations(beta, residuals, self.lower, self.upper)

    def room(self, beta: Vector) -> Vector:
        return np.minimum(beta - self.lower, self.upper - beta)

    def free(self, beta: Vector) -> Mask:
        """Which rows are strictly inside the box."""
        return (beta > self.lower) & (beta < self.upper)

    def inside(self, beta: Vector) -> int:
        return int(np.count_nonzero(self.free(beta)))

    def restricted(self, rows: Index, beta: Vector) -> "BoxQP":
        """The problem in some rows, with the others held at `beta`."""
        members = self.members.take(rows, axis=1)
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in ("target", "lower", "upper", "ridge")},
            members=members,
            totals=members @ beta[rows] + self.shortage(beta),
            group=None if self.group is None else self.group[rows],
        )

    def shortage(self, beta: Vector) -> Vector:
        """What each equality lacks of its total, beyond rounding."""
        return shortage(self.members, self.totals, beta)

    def feasible(self, beta: Vector, residuals: Vector | None = None) -> Vector:
        """`beta` in the box and on the totals, moving rows inside the box before those that want to move."""
        beta = np.minimum(np.maximum(beta, self.lower), self.upper)
        if self.group is None:
            projected = project(beta, self.lower, self.upper, self.members, self.totals)
            return beta if projected is None else projected
        fill_groups(self.box, beta, np.zeros(self.n) if residuals is None else residuals)
        return beta

    def gap(self, point: BoxPoint, scores: Vector) -> float:
        """At a feasible point: relative to the objective, or to |w|^2 where the loss dwarfs that."""
        beta, norm = point.beta, abs(float(point.beta @ scores))
        dual = float(self.target @ beta - (norm + self.ridge @ beta**2) / 2)
        excess = self.target - scores - self.per_row(point.offsets)
        best = np.minimum(np.maximum(np.where(excess == 0, 0.0, excess / self.ridge), self.lower), self.upper)
        # A constraint that is violated counts at twice its price.
        best = np.where(np.isinf(best), np.copysign(2 * beta, best), best)
        primal = float(norm / 2 + self.totals @ point.offsets + best @ (excess - self.ridge * best / 2))
        return abs(primal - dual) / (min(abs(primal), max(1e3 * norm, 1e-4 * abs(primal))) or 1e-300)

    def reach(self, diagonal: Vector) -> Vector:
        """How far each beta may have to go: its box, or with no bound, enough to balance all the others."""
        width = self.upper - self.lower
        if self.bounded:
            return width
        width = np.where(self.ridge > 0, np.minimum(width, 1 / self.ridge), width)
        free = np.isinf(width)
        sizes = diagonal + np.einsum("gk,gk->k", self.members, self.members)
        others = float(width[~free] @ sizes[~free] + 2 * np.abs(self.totals).sum() * sizes.mean()) + 1
        return np.where(free, others / (free.sum() or 1) / (sizes + 1e-300), width)


@compiled()
def _violations(beta: Vector, residuals: Vector, lower: Vector, upper: Vector) -> Vector:
    out = np.empty(len(beta))
    for i in range(len(beta)):
        pull = residuals[i]
        up, down = pull if beta[i] < upper[i] else -np.inf, -pull if beta[i] > lower[i] else -np.inf
        out[i] = up if up > down else down
    return out


@compiled(fastmath={"contract", "reassoc"})
def shortage(members: Dense, totals: Vector, beta: Vector) -> Vector:
    lacking = np.empty(len(totals))
    for g in range(len(totals)):
        total = mass = 0.0
        for i in range(len(beta)):
            total, mass = total + members[g, i] * beta[i], mass + abs(beta[i])
        lacking[g] = totals[g] - total if abs(totals[g] - total) > 2 * EPS * mass else 0.0
    return lacking


@compiled()
def fill_groups(box: Box, beta: Vector, residuals: Vector) -> None:
    """Bring each group to its total, in place, leaving as many rows as possible on their bounds."""
    lower, upper, n = box.lower, box.upper, len(beta)
    lacking, room, wish = shortage(box.members, box.totals, beta), np.empty(n), np.empty(n)
    for g in range(len(lacking)):
        if lacking[g] == 0:
            continue
        sign, amount, inside = 1.0 if lacking[g] > 0 else -1.0, abs(lacking[g]), 0.0
        for i in range(n):
            to_bound = upper[i] - beta[i] if sign > 0 else beta[i] - lower[i]
            room[i] = min(to_bound, max(abs(beta[i]), amount)) * box.members[g, i]
            free = lower[i] < beta[i] < upper[i]
            wish[i], inside = np.inf if free else sign * residuals[i], inside + room[i] * free
        if inside >= amount:
            for i in range(n):
                room[i] *= (wish[i] == np.inf) * (amount / inside)
        else:
            for i in descending(wish):
                room[i] = min(room[i], amount)
                amount -= room[i]
        for i in range(n):
            beta[i] = min(max(beta[i] + sign * room[i], lower[i]), upper[i])
