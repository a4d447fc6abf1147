"""A primal point, and the upper bound that it gives. Trusted.

A `PrimalPoint` comes only from `PrimalPoint.at` or from sums and multiples of others, so its enclosures
always hold.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marginqp.certify.compensated import Enclosure, Sums, dot, total_at_most
from marginqp.certify.kernel.scores import kernel_scores
from marginqp.core.arrays import EPS, Index, Vector, dense
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite

#: Evaluating a loss, and reading its numbers from the declaration, each take a few roundings. Each bound
#: gives away this share of the magnitudes that it adds up.
ROUNDING = 8 * EPS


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
        if not w.any():
            scores = Sums(np.zeros(sample.n))
        elif sample.linear:
            each = [
                Sums(np.zeros(sample.base.n)).less(sample.base.X, v) for v in -w.reshape(sample.copies, -1)
            ]
            scores = each[0] if len(each) == 1 else Sums.joined(each)
        else:
            scores = Sums.around(Enclosure(*kernel_scores(sample, w, precise)))
        shortfall = Sums(0 * problem.level if direction else problem.level).less(problem.A, scores)
        if problem.G is not None:
            shortfall.less(problem.G, w)
        if theta.any():
            shortfall.less(problem.E, theta)
        exact = Enclosure(w, 0 * w), Enclosure(theta, 0 * theta)
        return cls(problem, sample, *exact, scores.rounded(), shortfall.rounded(), precise)

    def direction(self, w: Vector, theta: Vector) -> "PrimalPoint":
        return PrimalPoint.at(self.problem, self.sample, w, theta, self.precise, direction=True)

    def along(self, direction: "PrimalPoint", length: float = 1.0) -> "PrimalPoint":
        names = ("w", "theta", "scores", "shortfall")
        return replace(self, **{n: getattr(self, n).plus(getattr(direction, n).times(length)) for n in names})

    def shifted(self, change: Vector) -> "PrimalPoint":
        """With `change` added to theta."""
        shortfall = Sums.around(self.shortfall).less(self.problem.E, change).rounded()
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
        doubt = np.abs(w.middle) @ scores.radius + w.radius @ scores.magnitude
        return max(sum(dot(w.middle, scores.middle)) + float(doubt) * (1 + len(w.middle) * EPS), 0.0)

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
        doubt = float(np.abs(problem.cost) @ point.theta.radius)
        return total_at_most(parts) + 2 * doubt + ROUNDING * size

    def _on_equalities(self) -> "PrimalPoint | None":
        """An enclosure of a point where each equality holds exactly.

        Move along each equality's own normal, by lengths t with M t = -s. If R is any matrix with
        |I - R M| <= 1/2, then such a t exists and |t| <= 2 |R s|.
        """
        held = self.problem.equalities
        s = Enclosure(*(part[held] for part in self.shortfall))
        if not s.magnitude.any():
            return self
        directions = [
            self.direction(*normal(self.problem, self.sample, np.array([k]), np.ones(1))) for k in held
        ]
        M, doubt = (np.array([each.shortfall[part][held] for each in directions]).T for part in (0, 1))
        if not np.isfinite(M).all():
            return None
        R = np.linalg.pinv(M / (units := np.abs(M).max(axis=1, keepdims=True) + 1e-300)) / units.T
        defect = np.abs(np.eye(len(M)) - R @ M) + np.abs(R) @ (doubt + (len(M) + 2) * EPS * np.abs(M))
        if not defect.sum(axis=1).max() <= 0.49:
            return None
        longest, point = 2 * float((np.abs(R) @ s.magnitude).max()), self
        for each in directions:
            names = ("w", "theta", "scores", "shortfall")
            reach = {n: Enclosure(0 * getattr(each, n).middle, getattr(each, n).magnitude) for n in names}
            point = point.along(replace(each, **reach), longest)  # type: ignore[arg-type]
        point.shortfall.middle[held] = point.shortfall.radius[held] = 0
        return point


def normal(problem: Composite, sample: Sample, terms: Index, lengths: Vector) -> tuple[Vector, Vector]:
    """About the direction (w, theta) in which these terms' shortfalls fall fastest, each times its length."""
    w = lengths @ problem.A[terms]
    if sample.linear:
        rows = np.flatnonzero(w)
        w = w[rows] @ sample.points(rows) + (0.0 if problem.G is None else lengths @ dense(problem.G[terms]))
    return w, lengths @ problem.E[terms]
