"""The interior-point method for the box QP: O(n d^2) a step on features, O(n^3) on kernel values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.mehrotra import Step, iterate
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, NoOptimum, Point
from marginqp.solvers.products import combine, stepped, times
from marginqp.solvers.spaces import Features, KernelSpace, Space
from marginqp.solvers.triangles import back_substitute, cholesky_solve, forward_substitute, nudged_cholesky

#: (K + diag) d_beta + members' d_offsets = rhs with the totals met, as rhs -> (d_beta, d_w, d_offsets).
_Solver = Callable[[Vector], tuple[Vector, Vector | None, Vector]]


class _BoxBarrier:
    """One slack and one multiplier for each finite bound: slack = side * (beta[row] - bound)."""

    def __init__(self, problem: BoxQP, space: Space, guess: Point | None) -> None:
        if not isinstance(space, Features):  # stored first, so that a matrix too large is refused at once
            space = space.stored()
        self.problem, self.space = problem, space
        below, above = np.isfinite(problem.lower), np.isfinite(problem.upper)
        self.rows = np.concatenate([below.nonzero()[0], above.nonzero()[0]]).view(np.uintp)
        self.bounds = np.concatenate([problem.lower[below], problem.upper[above]])
        self.side = np.ones(len(self.rows))
        self.side[np.count_nonzero(below) :] = -1

        #: A row with no bound and no ridge gets a slight pull toward where it is, so that its step is finite.
        self.least_diagonal, size = problem.ridge, space.diagonal.sum() / problem.n
        if not problem.bounded:
            loose = ~(below | above | (problem.ridge > 0))
            self.least_diagonal = problem.ridge + 1e-8 * (space.diagonal + 1e-8 * size) * loose
        unit = 1 / (size + problem.ridge.sum() / problem.n or 1.0)
        low = np.where(below, problem.lower, np.where(above, problem.upper, unit) - 2 * unit)
        beta = (low + np.where(above, problem.upper, low + 2 * unit)) / 2
        if not isinstance(space, Features) and problem.bounded:  # without a free w, K beta must start modest
            least = np.clip(0.0, problem.lower, problem.upper)
            beta = least + (beta - least) * min(1.0, 1e3 * unit / (np.abs(beta - least).max() or 1.0))
        w = None
        if isinstance(space, Features):
            w, self.penalised = np.zeros(space.d), np.zeros(space.d + len(problem.totals))
            self.penalised[: space.d] = 1
        self.point = (
            Point(beta, w, np.zeros(len(problem.totals))) if guess is None else guess._replace(beta=beta)
        )
        # The offsets are folded into the target, so that scores far below 1 keep their digits.
        self.target = problem.target - problem.per_row(self.point.offsets)
        self.scores = space.scores(self.point)
        pull = self.target - self.scores
        self.slack = self.side * (beta[self.rows] - self.bounds)
        self.multiplier = np.maximum(-self.side * pull[self.rows], 0) + (
            np.abs(pull).sum() / problem.n or 1.0
        )
        if len(self.slack):  # a far bound must not dominate the barrier
            nearest = self.problem.room(beta)[self.rows]
            self.multiplier *= np.minimum(1.0, 10 * nearest / self.slack)

    def factor(self) -> None:
        problem, space, beta = self.problem, self.space, self.point.beta
        self.gradient, weights = _linearise(
            self.rows,
            self.slack,
            self.multiplier,
            self.target,
            self.scores,
            problem.ridge,
            beta,
            self.least_diagonal,
        )
        lacking = problem.totals - problem.members.dot(beta)
        self.solve: _Solver
        if isinstance(space, Features):
            R = nudged_cholesky(space.outer_products(weights, problem.members), self.penalised)
            fixed = problem.members, R, weights, lacking, beta, space.base - self.point.w  # type: ignore[operator]
            self.solve = partial(_through_features, *space.storage, *fixed)
        else:
            self.solve = _through_kernel(problem.members, space, 1 / weights, lacking)

    def direction(self, products: Vector | float) -> Step:
        rhs, wanted = self.gradient, np.zeros(len(self.slack))
        if isinstance(products, np.ndarray) or products:
            wanted = products / self.slack
            rhs = _added_by_row(self.rows, self.side, wanted, rhs.copy())
        change = self.solve(rhs)
        return Step(
            _follow(self.rows, self.side, self.slack, self.multiplier, change[0], wanted), wanted, change
        )

    def advance(self, step: Step, length: float) -> None:
        self.slack = stepped(self.slack, length, step.slack)
        self.multiplier = stepped(self.multiplier, length, step.multiplier)
        (beta, w, offsets), (d_beta, d_w, d_offsets) = self.point, step.rest
        w, d_offsets = None if w is None else stepped(w, length, d_w), length * d_offsets
        self.point = Point(stepped(beta, length, d_beta), w, offsets + d_offsets)
        self.target -= self.problem.per_row(d_offsets)
        self.scores = self.space.scores(self.point)


@compiled(nogil=True, error_model="numpy")
def _linearise(
    rows: Any,
    slack: Vector,
    multiplier: Vector,
    target: Vector,
    scores: Vector,
    ridge: Vector,
    beta: Vector,
    least_diagonal: Vector,
) -> tuple[Vector, Vector]:
    """The gradient in beta, and the inverse of the diagonal that the barrier and the ridge add to K."""
    gradient, weights = np.empty(len(beta)), np.zeros(len(beta))
    for k in range(len(rows)):
        weights[rows[k]] += multiplier[k] / slack[k]
    for i in range(len(beta)):
        gradient[i] = target[i] - scores[i] - ridge[i] * beta[i]
        weights[i] = 1 / (weights[i] + least_diagonal[i])
    return gradient, weights


@compiled(nogil=True)
def _added_by_row(rows: Any, side: Vector, values: Vector, total: Vector) -> Vector:
    for k in range(len(rows)):
        total[rows[k]] += side[k] * values[k]
    return total


@compiled(nogil=True, error_model="numpy")
def _follow(
    rows: Any, side: Vector, slack: Vector, multiplier: Vector, d_beta: Vector, wanted: Vector
) -> Vector:
    """The slacks' step. The `wanted` multipliers are turned into the multipliers' step."""
    d_slack = np.empty(len(rows))
    for k in range(len(rows)):
        d_slack[k] = side[k] * d_beta[rows[k]]
    for k in range(len(rows)):
        wanted[k] = wanted[k] - multiplier[k] - multiplier[k] / slack[k] * d_slack[k]
    return d_slack


@compiled(nogil=True, fastmath={"contract", "reassoc"})
def _sizes(beta: Vector, diagonal: Vector) -> tuple[float, float]:
    """The sum of |beta|, and what |w|^2 would be if no two rows cancelled."""
    mass = uncancelled = 0.0
    for i in range(len(beta)):
        mass += abs(beta[i])
        uncancelled += beta[i] * beta[i] * diagonal[i]
    return mass, uncancelled


@compiled(nogil=True)
def _through_features(
    values: Vector,
    starts: Any,
    columns: Any,
    members: Dense,
    R: Dense,
    weights: Vector,
    lacking: Vector,
    beta: Vector,
    base_less_w: Vector,
    rhs: Vector,
) -> tuple[Vector, Vector, Vector]:
    """By the normal equations in w and the offsets. The step also brings w back to base + X' beta."""
    n, d = len(beta), len(base_less_w)
    ahead, change = np.empty(n), np.empty(len(R))
    for i in range(n):
        ahead[i] = beta[i] + weights[i] * rhs[i]
    combined = combine(values, starts, columns, ahead, d)
    for j in range(d):
        change[j] = base_less_w[j] + combined[j]
    for g in range(len(members)):
        total = 0.0
        for i in range(n):
            total += members[g, i] * weights[i] * rhs[i]
        change[d + g] = total - lacking[g]
    back_substitute(R, forward_substitute(R, change))
    d_beta = times(values, starts, columns, change[:d])
    for i in range(n):
        d_beta[i] = rhs[i] - d_beta[i]
    for g in range(len(members)):
        for i in range(n):
            d_beta[i] -= change[d + g] * members[g, i]
    for i in range(n):
        d_beta[i] *= weights[i]
    return d_beta, change[:d], change[d:]


def _through_kernel(members: Dense, space: KernelSpace, diagonal: Vector, lacking: Vector) -> _Solver:
    R = nudged_cholesky(space.matrix, diagonal)
    along = np.array([cholesky_solve(R, row) for row in members]).reshape(members.shape)
    schur = members @ along.T

    def solver(rhs: Vector) -> tuple[Vector, None, Vector]:
        free = cholesky_solve(R, rhs)
        excess = members @ free - lacking
        offsets: Any = np.linalg.solve(schur, excess) if len(members) > 1 else excess / schur.diagonal()
        return free - offsets @ along, None, offsets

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
        point, gap = barrier.point, float(barrier.slack.dot(barrier.multiplier))
        monitor.step("interior point", point)
        trail = [*trail[-3:], (gap, barrier.slack, barrier.multiplier)]
        infeasibility *= 1 - length
        if problem.bounded and length < 0.1 and infeasibility > 0.5 and (boosts := boosts + 1) < 6:
            # The start was too bold for how far the optimum is. A heavier barrier allows long steps again.
            barrier.multiplier = barrier.multiplier + 30 * gap / len(barrier.slack) / barrier.slack
        mass, uncancelled = _sizes(point.beta, space.diagonal)
        norm = float(abs(point.beta.dot(barrier.scores)) if point.w is None else point.w.dot(point.w))
        if may_diverge and mass > 1e9 * norm and mass * space.diagonal.max() > 1e9:
            raise NoOptimum  # at an optimum of the hard margin, the two are equal
        # Where the loss dwarfs |w|^2 the gap must be small against the latter, unless w is 0.
        scale = min(max(mass, norm), max(norm, 1e-4 * min(mass, uncancelled)))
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
