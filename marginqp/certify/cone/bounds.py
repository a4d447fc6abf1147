"""Bounds on the optimum by weak duality. Each is true or infinite, whatever was proposed.

The upper bound is the objective over a ball that holds a feasible x. The lower bound is the least value of
the Lagrangian, `objective - z.rows(x)`, for a ball that holds a z in the dual cones.
"""

import math
from dataclasses import replace

import numpy as np

from marginqp.certify.cone.enclosure import ConeProposal, enclose
from marginqp.certify.cone.membership import dual_cones, in_cones
from marginqp.certify.cone.problem import Problem, System
from marginqp.core.arrays import Mask
from marginqp.core.balls import Ball, BallMatrix
from marginqp.declare.conic import cones

_HALF = Ball.exact(0.5)


class PrimalBounds:
    """Upper bounds, from proposals for x."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.system = problem, problem.system

    def bound(self, proposal: ConeProposal) -> float:
        if (x := self.feasible(proposal)) is None:
            return math.inf
        problem = self.problem
        value = problem.constant + problem.cost.dot(x) + (_HALF * problem.curvature * x).dot(x)
        return float(value.upper) if np.isfinite(value.upper) else math.inf

    def feasible(self, proposal: ConeProposal) -> Ball | None:
        """A ball that is proved to hold a feasible x, or None."""
        if (found := enclose(self.system, proposal)) is None:
            return None
        x, rows = self.completed(*found)
        return x if in_cones(rows, self.system.cones) else None

    def completed(self, x: Ball, rows: Ball) -> tuple[Ball, Ball]:
        """With a kernel, the entries that lie in feature space are filled in here."""
        return x, rows


class DualBounds:
    """Lower bounds, from proposals for z.

    The Lagrangian is minimised over the *box*, which the constraints on single entries of x give. Its
    `ignored` ends are taken as infinite.

    `system` is the condition on z. Its first rows are the reduced costs, cost - A'z, each negated if its x is
    bounded above alone. Where x has no curvature, the Lagrangian must not fall toward an infinite end.
    """

    def __init__(self, problem: Problem, ignored: Mask | bool = False) -> None:
        self.problem, self.box = problem, np.where(ignored, [[-np.inf], [np.inf]], problem.box)
        count, self.size = problem.system.matrix.shape
        self.curved = problem.curvature.lower > 0
        no_lower, no_upper = (np.isinf(end) & ~self.curved for end in self.box)
        self.signs = Ball.exact(np.where(no_lower & ~no_upper, -1.0, 1.0))
        duals, tables = dual_cones(problem.system.cones, count)
        # The box does the work of the rows that it came from, so they are left out.
        self.offset = problem.system.offset.replaced(problem.boxed, Ball.exact(0.0))
        reduced = problem.system.matrix.without_rows(problem.boxed).T.with_signs(-self.signs.mid)
        self.system = System(
            BallMatrix.stacked([reduced, duals]),
            Ball.joined([self.signs * problem.cost, Ball.exact(np.zeros(duals.shape[0]))]),
            [
                (cones.ZeroCone(), np.flatnonzero(no_lower & no_upper)[:, None]),
                (cones.NonNegativeCone(), np.flatnonzero(no_lower ^ no_upper)[:, None]),
                *((cone, rows + self.size) for cone, rows in tables),
            ],
        )

    def bound(self, proposal: ConeProposal) -> float:
        problem = self.problem
        if (found := enclose(self.system, proposal)) is None or not (problem.curvature.lower >= 0).all():
            return -math.inf
        z, rows = self.completed(*found)
        if not in_cones(rows, self.system.cones):
            return -math.inf
        value = problem.constant - self.offset.dot(z) + self._least(rows[: self.size] * self.signs)
        return float(value.lower) if np.isfinite(value.lower) else -math.inf

    def completed(self, z: Ball, rows: Ball) -> tuple[Ball, Ball]:
        """With a kernel, the entries that lie in feature space are filled in here."""
        return z, rows

    def _least(self, slopes: Ball) -> Ball:
        """At most the least of sum_j q_j x_j^2 / 2 + slopes_j x_j over the box.

        A share of each slope is minimised over the box alone, and the rest against the square alone.
        """
        (lower, upper), curved = self.box, self.curved
        q = self.problem.curvature.lower[curved]
        best = -slopes.mid[curved] / q
        clipped = np.clip(best, lower[curved], upper[curved])
        share = Ball.exact(q * (clipped - best))
        rest = slopes[curved] - share
        squares = (_HALF * rest * Ball.exact(q).reciprocal()).dot(rest)

        linear = slopes.replaced(curved, share)
        # For each end of the box, the slope in the ball that is worst there. An end that no slope favours is
        # left out, and an infinite one that is favoured gives NaN.
        at_ends = []
        for end, favoured in ((lower, linear.upper > 0), (upper, linear.lower < 0)):
            product = linear * Ball.exact(np.where(favoured, end, 0.0))
            at_ends.append(np.where(favoured, product.lower, np.inf))
        least = np.where(linear.magnitude == 0, 0.0, np.minimum(*at_ends))
        return Ball.exact(least).dot(Ball.exact(np.ones(self.size))) - squares


def without_objective(problem: Problem) -> Problem:
    """A lower bound above 0 on this shows that `problem` is infeasible."""
    zeros = Ball.exact(np.zeros(len(problem.cost.mid)))
    everywhere = np.full(problem.box.shape, [[-np.inf], [np.inf]])
    return Problem(problem.system, zeros, zeros, Ball.exact(0.0), everywhere, problem.boxed[:0])


def of_directions(problem: Problem) -> Problem:
    """An upper bound below 0 on this shows that `problem`, if it is feasible, is unbounded."""
    system, (count, size) = problem.system, problem.system.matrix.shape
    curved = BallMatrix.diagonal(Ball.exact(np.ones(size)))[np.flatnonzero(problem.curvature.magnitude)]
    directions = replace(system, offset=Ball.exact(np.zeros(count))).with_equations(curved)
    return replace(without_objective(problem), system=directions, cost=problem.cost)
