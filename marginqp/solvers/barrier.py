"""The interior-point method for the box QP: O(n d^2) a step on features, O(n^3) on kernel values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marginqp.core.arrays import Vector, sums_by
from marginqp.solvers.mehrotra import Step, iterate
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, NoOptimum, Point
from marginqp.solvers.spaces import Features, Space, cholesky_solver

#: (K + diag) d_beta + members' d_offsets = rhs with the totals met, as rhs -> (d_beta, d_w, d_offsets).
_Solver = Callable[[Vector], tuple[Vector, Vector | None, Vector]]


class _BoxBarrier:
    """One slack and one multiplier for each finite bound: slack = side * (beta[row] - bound)."""

    def __init__(self, problem: BoxQP, space: Space, guess: Point | None) -> None:
        if not isinstance(space, Features):  # stored first, so that a matrix too large is refused at once
            space = space.stored()
        self.problem, self.space = problem, space
        below, above = np.isfinite(problem.lower), np.isfinite(problem.upper)
        self.rows = np.concatenate([np.flatnonzero(below), np.flatnonzero(above)])
        self.side = np.repeat([1.0, -1.0], [below.sum(), above.sum()])
        self.bounds = np.concatenate([problem.lower[below], problem.upper[above]])

        #: A row with no bound and no ridge gets a slight pull toward where it is, so that its step is finite.
        self.pull = (
            1e-8 * (space.diagonal + 1e-8 * space.diagonal.mean()) * ~(below | above | (problem.ridge > 0))
        )
        unit = 1 / (space.diagonal.mean() + problem.ridge.mean() or 1.0)
        low = np.where(below, problem.lower, np.where(above, problem.upper, unit) - 2 * unit)
        beta = (low + np.where(above, problem.upper, low + 2 * unit)) / 2
        if not isinstance(space, Features) and problem.bounded:  # without a free w, K beta must start modest
            least = np.clip(0.0, problem.lower, problem.upper)
            beta = least + (beta - least) * min(1.0, 1e3 * unit / (np.abs(beta - least).max() or 1.0))
        w = np.zeros(space.d) if isinstance(space, Features) else None
        self.point = (
            Point(beta, w, np.zeros(len(problem.totals))) if guess is None else guess._replace(beta=beta)
        )
        # The offsets are folded into the target, so that scores far below 1 keep their digits.
        self.target = problem.target - problem.per_row(self.point.offsets)
        self.scores = space.scores(self.point)
        pull = self.target - self.scores
        self.slack = self.side * (beta[self.rows] - self.bounds)
        self.multiplier = np.maximum(-self.side * pull[self.rows], 0) + (np.abs(pull).mean() or 1.0)
        if len(self.slack):  # a far bound must not dominate the barrier
            nearest = self.problem.room(beta)[self.rows]
            self.multiplier *= np.minimum(1.0, 10 * nearest / self.slack)

    def _by_row(self, values: Vector) -> Vector:
        return sums_by(self.rows, values, self.problem.n)

    def factor(self) -> None:
        problem, beta = self.problem, self.point.beta
        self.gradient = self.target - self.scores - problem.ridge * beta
        self.stiffness = self.multiplier / self.slack
        diagonal = problem.ridge + self.pull + self._by_row(self.stiffness)
        lacking = problem.totals - problem.members @ beta
        build: Any = _through_features if isinstance(self.space, Features) else _through_kernel
        self.solve = build(problem, self.space, self.point, diagonal, lacking)

    def direction(self, products: Vector | float) -> Step:
        wanted = products / self.slack
        change = self.solve(self.gradient + self._by_row(self.side * wanted))
        slack = self.side * change[0][self.rows]
        return Step(slack, wanted - self.multiplier - self.stiffness * slack, change)

    def advance(self, step: Step, length: float) -> None:
        self.slack = self.slack + length * step.slack
        self.multiplier = self.multiplier + length * step.multiplier
        (beta, w, offsets), (d_beta, d_w, d_offsets) = self.point, step.rest
        w = None if w is None else w + length * d_w
        self.point = Point(beta + length * d_beta, w, offsets + length * d_offsets)
        self.target = self.target - self.problem.per_row(length * d_offsets)
        self.scores = self.space.scores(self.point)


def _through_features(
    problem: BoxQP, space: Features, point: Point, diagonal: Vector, lacking: Vector
) -> _Solver:
    weights, d = 1 / diagonal, space.d
    solve = cholesky_solver(space.newton_matrix(weights, problem.members))
    drift = space.weight_vector(point.beta) - point.w  # type: ignore[operator]

    def solver(rhs: Vector) -> tuple[Vector, Vector, Vector]:
        weighted = weights * rhs
        change = solve(
            np.concatenate([drift + space.combine(weighted), problem.members @ weighted - lacking])
        )
        return weights * (rhs - space.times(change[:d]) - problem.per_row(change[d:])), change[:d], change[d:]

    return solver


def _through_kernel(problem: BoxQP, space: Space, point: Point, diagonal: Vector, lacking: Vector) -> _Solver:
    assert not isinstance(space, Features)
    members, solve = problem.members, cholesky_solver(space.matrix, diagonal)
    along = solve(members.T) if len(members) else members.T

    def solver(rhs: Vector) -> tuple[Vector, None, Vector]:
        free = solve(rhs)
        offsets = (members @ free - lacking) / (members @ along).diagonal()
        if len(members) > 1:
            offsets = np.linalg.solve(members @ along, members @ free - lacking)
        return free - along @ offsets, None, offsets

    return solver


def interior_point(
    problem: BoxQP, space: Space, monitor: Monitor, accuracy: float, guess: Point | None, patient: bool
) -> Point:
    """A point within `accuracy`, with each beta that is heading for a bound put exactly on it.

    `guess` gives w and the offsets to start from. Unless `patient`, it takes runaway betas for `NoOptimum`,
    though hulls that nearly touch look the same for a while.
    """
    barrier = _BoxBarrier(problem, space, guess)
    trail = [(np.inf, barrier.slack, barrier.multiplier)]
    infeasibility, idle, least, boosts = 1.0, 0, np.inf, 0
    may_diverge = problem.hard and not patient
    for length in iterate(barrier):
        point, gap = barrier.point, barrier.slack @ barrier.multiplier
        monitor.step("interior point", point)
        trail = [*trail[-3:], (gap, barrier.slack, barrier.multiplier)]
        infeasibility *= 1 - length
        if problem.bounded and length < 0.1 and infeasibility > 0.5 and (boosts := boosts + 1) < 6:
            # The start was too bold for how far the optimum is. A heavier barrier allows long steps again.
            barrier.multiplier = barrier.multiplier + 30 * gap / len(barrier.slack) / barrier.slack
        mass = np.abs(point.beta).sum()
        norm = abs(point.beta @ barrier.scores) if point.w is None else point.w @ point.w
        if may_diverge and mass > 1e9 * norm and mass * space.diagonal.max() > 1e9:
            raise NoOptimum  # at an optimum of the hard margin, the two are equal
        # Where the loss dwarfs |w|^2 the gap must be small against the latter, unless w is 0.
        scale = min(max(mass, norm), max(norm, 1e-4 * min(mass, point.beta**2 @ space.diagonal)))
        idle, least = (0, gap) if gap < 0.9 * least or infeasibility > 1e-3 else (idle + 1, least)
        if (gap <= accuracy * scale and infeasibility < 1e-6) or idle > 6:
            break
    if may_diverge and infeasibility > 1e-6:
        raise NoOptimum
    # A bound is active if its slack is shrinking faster than its multiplier, whatever their units.
    _, slack, multiplier = next((past for past in reversed(trail) if past[0] > 30 * trail[-1][0]), trail[0])
    active = barrier.slack / slack < np.minimum(barrier.multiplier / multiplier, 0.5)
    active &= barrier.slack <= 2 * np.abs(problem.room(barrier.point.beta))[barrier.rows] + 1e-9 * np.abs(
        barrier.bounds
    )
    beta = barrier.point.beta.copy()
    beta[barrier.rows[active]] = barrier.bounds[active]
    return barrier.point._replace(beta=problem.feasible(beta, barrier.target - barrier.scores))
