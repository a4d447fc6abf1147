"""The one problem that our solvers take.

    maximise    target.beta - beta' K beta / 2 - sum_i ridge_i beta_i^2 / 2
    subject to  lower <= beta <= upper,  and the betas of each group add up to its total.

For an SVM, beta = y * alpha and target = y. There is no group without an intercept, one with it, and one
for each class in the nu-SVM. A group's multiplier is its `offset`: f_i = (K beta)_i + offset.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import EPS, Dense, Index, Vector


class Point(NamedTuple):
    beta: Vector
    #: Held apart from X' beta, which loses its digits on badly scaled data. None with a kernel.
    w: Vector | None
    offsets: Vector


class Unbounded(Exception):
    """The objective seems to grow without end: the hard margin on data that is not separable."""


@dataclass(frozen=True, eq=False)
class BoxQP:
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    group: Index
    totals: Vector

    @property
    def n(self) -> int:
        return len(self.target)

    @cached_property
    def members(self) -> Dense:
        """One row of zeros and ones for each group."""
        return (self.group == np.arange(len(self.totals))[:, None]).astype(float)

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.upper.max() - self.lower.min()))

    def per_row(self, offsets: Vector) -> Vector | float:
        return offsets[self.group] if len(offsets) > 1 else float(offsets[0]) if len(offsets) else 0.0

    def residuals(self, point: Point, scores: Vector) -> Vector:
        """The gradient in beta: 0 on rows inside the box, and pointing outward on the others."""
        return (self.target - self.per_row(point.offsets)) - scores - self.ridge * point.beta

    def violations(self, beta: Vector, residuals: Vector) -> Vector:
        """How hard each row is pulled to where it can go. Negative: how firmly a bound holds it."""
        up = np.where(beta < self.upper, residuals, -np.inf)
        return np.maximum(up, np.where(beta > self.lower, -residuals, -np.inf))

    def room(self, beta: Vector) -> Vector:
        return np.minimum(beta - self.lower, self.upper - beta)

    def inside(self, beta: Vector) -> int:
        """How many rows are strictly inside the box."""
        return int(np.count_nonzero((beta > self.lower) & (beta < self.upper)))

    def restricted(self, rows: Index, beta: Vector) -> "BoxQP":
        """The problem in some rows, with the others held at `beta`."""
        part = BoxQP(**{name: getattr(self, name)[rows] for name in _PER_ROW}, totals=self.totals)
        return replace(part, totals=part.members @ beta[rows] + self.shortage(beta))

    def shortage(self, beta: Vector) -> Vector:
        """What each group lacks of its total, beyond rounding."""
        lacking = self.totals - self.members @ beta
        return np.where(np.abs(lacking) > 2 * EPS * np.abs(beta).sum(), lacking, 0.0)

    def feasible(self, beta: Vector, residuals: Vector | None = None) -> Vector:
        """`beta` in the box and on the totals, moving rows inside the box before those that want to move."""
        beta = np.minimum(np.maximum(beta, self.lower), self.upper)
        for members, lacking in zip(self.members, self.shortage(beta), strict=True):
            if not lacking:
                continue
            sign, amount = np.sign(lacking), abs(lacking)
            bound = self.upper if lacking > 0 else self.lower
            room = np.minimum(np.abs(bound - beta), np.maximum(np.abs(beta), amount)) * members
            inside = room * (self.room(beta) > 0)
            if inside.sum() >= amount:
                beta += inside * (lacking / inside.sum())
            else:
                wish = 0.0 if residuals is None else sign * residuals
                order = np.argsort(-np.where(inside > 0, np.inf, wish), kind="stable")
                beta[order] += sign * np.clip(amount - (np.cumsum(room[order]) - room[order]), 0, room[order])
        return np.minimum(np.maximum(beta, self.lower), self.upper)

    def gap(self, point: Point, scores: Vector) -> float:
        """At a feasible point: relative to the objective, or to |w|^2 where the loss dwarfs that."""
        norm = abs(float(point.beta @ scores))
        primal, dual = self.objectives(point, scores, norm, norm)
        return (primal - dual) / (min(abs(primal), max(1e3 * norm, 1e-4 * abs(primal))) or 1e-300)

    def objectives(
        self, point: Point, scores: Vector, primal_norm: float, dual_norm: float
    ) -> tuple[float, float]:
        """(primal, dual), given |w|^2 and beta' K beta."""
        beta = point.beta
        dual = float(self.target @ beta - (dual_norm + self.ridge @ beta**2) / 2)
        fitted = scores + self.per_row(point.offsets)
        if not self.bounded and not self.ridge.any():  # the hard margin: stretch w until it is feasible
            least = (fitted / self.target).min()
            return primal_norm / (2 * least**2) if least > 0 else np.inf, dual
        excess = self.target - fitted
        best = np.clip(np.nan_to_num(excess / self.ridge), self.lower, self.upper)
        loss = best @ (excess - self.ridge * best / 2)
        return float(primal_norm / 2 + self.totals @ point.offsets + loss), dual


_PER_ROW = ("target", "lower", "upper", "ridge", "group")
