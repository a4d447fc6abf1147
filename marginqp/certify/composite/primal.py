"""A primal point, and the upper bound that it gives. Trusted.

A `PrimalPoint` comes only from `PrimalPoint.at` or from sums and multiples of others, so its enclosures
always hold.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.compensated import CompensatedSums, Enclosure, dot, total_at_most
from marginqp.certify.kernel.scores import kernel_scores
from marginqp.core.arrays import EPS, Index, Vector, dense
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite

#: Evaluating a loss, and reading its numbers from the declaration, each take a few roundings. Each bound
#: gives away this share of the magnitudes that it adds up.
ROUNDING_ALLOWANCE = 8 * EPS
#: The bound in `_on_equalities` needs 1/2. The rest covers the rounding in computing |I - R M|.
_MOST_DEFECT = 0.49
#: The fields of a point that are linear in it.
_ENCLOSED = "w", "theta", "scores", "shortfall"


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """(w, theta), or a direction in which to move one. With a kernel, w = sum_i w_i phi(x_i)."""

    problem: Composite
    sample: Sample
    w: Enclosure
    theta: Enclosure
    scores: Enclosure
    #: For a direction, the change in the shortfalls.
    shortfall: Enclosure
    #: Whether kernel values are computed in twice the working precision.
    precise: bool

    @classmethod
    def at(
        cls,
        problem: Composite,
        sample: Sample,
        w: Vector,
        theta: Vector,
        precise: bool = False,
        direction: bool = False,
    ) -> "PrimalPoint":
        """Computes the scores and shortfalls from the data. A `direction` leaves out the levels."""
        if not w.any():
            scores = CompensatedSums(np.zeros(sample.n))
        elif sample.linear:
            each = [
                CompensatedSums(np.zeros(sample.base.n)).subtract(sample.base.X, v)
                for v in -w.reshape(sample.copies, -1)
            ]
            scores = each[0] if len(each) == 1 else CompensatedSums.joined(each)
        else:
            scores = CompensatedSums.around(Enclosure(*kernel_scores(sample, w, precise)))
        shortfall = CompensatedSums(0 * problem.level if direction else problem.level).subtract(
            problem.A, scores
        )
        if problem.G is not None:
            shortfall.subtract(problem.G, w)
        if theta.any():
            shortfall.subtract(problem.E, theta)
        exact = Enclosure(w, 0 * w), Enclosure(theta, 0 * theta)
        return cls(problem, sample, *exact, scores.rounded(), shortfall.rounded(), precise)

    def direction(self, w: Vector, theta: Vector) -> "PrimalPoint":
        return PrimalPoint.at(self.problem, self.sample, w, theta, self.precise, direction=True)

    def along(self, direction: "PrimalPoint", length: float = 1.0) -> "PrimalPoint":
        """This point plus `length` times the direction."""
        moved = {name: getattr(self, name).plus(getattr(direction, name).times(length)) for name in _ENCLOSED}
        return replace(self, **moved)

    def shifted(self, change: Vector) -> "PrimalPoint":
        """With `change` added to theta."""
        shortfall = CompensatedSums.around(self.shortfall).subtract(self.problem.E, change).rounded()
        return replace(self, theta=self.theta.plus(Enclosure(change, 0 * change)), shortfall=shortfall)

    def stretched(self, excess: float) -> "PrimalPoint":
        """(w, theta) times 1 + excess."""
        level = Enclosure(-self.problem.level, 0 * self.problem.level)
        return self.along(replace(self, shortfall=self.shortfall.plus(level)), excess)

    @cached_property
    def squared_norm(self) -> float:
        """At least |w|^2."""
        w, scores = self.w, self.scores
        if self.sample.linear:
            return total_at_most(w.magnitude**2)
        error = np.abs(w.middle) @ scores.radius + w.radius @ scores.magnitude
        return max(sum(dot(w.middle, scores.middle)) + float(error) * (1 + len(w.middle) * EPS), 0.0)

    @cached_property
    def value(self) -> float:
        """The objective, with no allowance for rounding."""
        losses = self.problem.loss.value(self.shortfall.middle)
        return self.squared_norm / 2 + float(losses.sum() + self.problem.cost @ self.theta.middle)

    @cached_property
    def upper(self) -> float:
        """At least the optimum. Infinite unless this point, or one proved to be beside it, is feasible."""
        problem, point = self.problem, self._on_equalities()
        if point is None:
            return math.inf
        s, radius = point.shortfall
        radius = radius + EPS * np.abs(s)
        losses = problem.loss.most_within(s, radius)
        parts = np.concatenate([losses, problem.cost * point.theta.middle, [point.squared_norm / 2]])
        if not math.isfinite(size := float(np.abs(parts).sum())):
            return math.inf
        error = float(np.abs(problem.cost) @ point.theta.radius)
        return total_at_most(parts) + 2 * error + ROUNDING_ALLOWANCE * size

    def _on_equalities(self) -> "PrimalPoint | None":
        """An enclosure of a point where each equality holds exactly.

        Move along each equality's own normal, by lengths t with M t = -s. If R is any matrix with
        |I - R M| <= 1/2, then such a t exists and |t| <= 2 |R s|.
        """
        terms = self.problem.equalities
        s = Enclosure(self.shortfall.middle[terms], self.shortfall.radius[terms])
        if not s.magnitude.any():
            return self
        directions = [
            self.direction(*normal(self.problem, self.sample, np.array([k]), np.ones(1))) for k in terms
        ]
        M = np.array([each.shortfall.middle[terms] for each in directions]).T
        M_error = np.array([each.shortfall.radius[terms] for each in directions]).T
        if not np.isfinite(M).all():
            return None
        units = np.abs(M).max(axis=1, keepdims=True) + 1e-300
        R = np.linalg.pinv(M / units) / units.T
        defect = np.abs(np.eye(len(M)) - R @ M) + np.abs(R) @ (M_error + (len(M) + 2) * EPS * np.abs(M))
        if not defect.sum(axis=1).max() <= _MOST_DEFECT:
            return None
        longest, point = 2 * float((np.abs(R) @ s.magnitude).max()), self
        for direction in directions:
            point = point.along(direction._either_way(), longest)
        point.shortfall.middle[terms] = point.shortfall.radius[terms] = 0
        return point

    def _either_way(self) -> "PrimalPoint":
        """An enclosure of t times this direction, for every t from -1 to 1."""
        parts = {name: getattr(self, name) for name in _ENCLOSED}
        around: dict[str, Any] = {name: Enclosure(0 * x.middle, x.magnitude) for name, x in parts.items()}
        return replace(self, **around)


def normal(problem: Composite, sample: Sample, terms: Index, lengths: Vector) -> tuple[Vector, Vector]:
    """About the direction (w, theta) in which these terms' shortfalls fall fastest, each times its length."""
    w = lengths @ problem.A[terms]
    if sample.linear:
        rows = np.flatnonzero(w)
        w = w[rows] @ sample.points(rows) + (0.0 if problem.G is None else lengths @ dense(problem.G[terms]))
    return w, lengths @ problem.E[terms]
