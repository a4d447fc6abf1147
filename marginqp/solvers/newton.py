"""Newton's method on the primal, for losses with a continuous slope, and the smoothing that gives one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from marginqp.core.arrays import Mask, Vector, is_dense
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, Point
from marginqp.solvers.spaces import Features, cholesky_solver

#: With more features than this, or than rows, Newton's equations go to conjugate gradients.
_MOST_FACTORED = 1200


class Slope(Protocol):
    """The beta that each row takes at a given excess, target - f(x), and its derivative."""

    def slope(self, excess: Vector) -> Vector: ...

    def curvature(self, excess: Vector) -> Vector: ...


@dataclass(frozen=True)
class Ramp:
    """The slope of a Huber-like loss."""

    problem: BoxQP
    steepness: Vector
    centre: Vector | float = 0.0

    def slope(self, excess: Vector) -> Vector:
        beta = self._unboxed(excess)
        return np.minimum(np.maximum(beta, self.problem.lower, out=beta), self.problem.upper, out=beta)

    def curvature(self, excess: Vector) -> Vector:
        beta = self._unboxed(excess)
        return self.steepness * ((beta > self.problem.lower) & (beta < self.problem.upper))

    def _unboxed(self, excess: Vector) -> Vector:
        beta = excess * self.steepness
        beta += self.centre
        return beta


@dataclass(frozen=True)
class Either:
    """The first slope on the `chosen` rows, and the second on the others."""

    chosen: Mask
    first: Slope
    second: Slope

    def slope(self, excess: Vector) -> Vector:
        return np.where(self.chosen, self.first.slope(excess), self.second.slope(excess))

    def curvature(self, excess: Vector) -> Vector:
        return np.where(self.chosen, self.first.curvature(excess), self.second.curvature(excess))


def newton(
    problem: BoxQP,
    space: Features,
    loss: Slope,
    start: Point,
    monitor: Monitor,
    accuracy: float,
    most: int = 200,
) -> Point:
    """Minimise |w|^2 / 2 plus the losses, until a step moves no score by `accuracy` of the largest."""
    w, offsets = start.w, start.offsets
    assert w is not None
    scores = space.times(w)
    excess = problem.target - problem.per_row(offsets) - scores
    beta, last = loss.slope(excess), np.inf
    for _ in range(most):
        descent = np.concatenate([space.weight_vector(beta) - w, problem.members @ beta - problem.totals])
        step = _newton_step(problem, space, loss.curvature(excess), descent)
        d_w, d_offsets = step[: space.d], step[space.d :]
        if not (gain := float(descent @ step)) > 0:
            break
        d_scores = space.times(d_w)
        change = d_scores + problem.per_row(d_offsets)
        start_beta = beta

        def rate(length: float) -> float:
            nonlocal beta
            beta = loss.slope(excess - length * change)  # noqa: B023
            return float(length * (d_w @ d_w) - (beta - start_beta) @ change - gain)  # noqa: B023

        length = line_search(rate, gain)
        w, offsets = w + length * d_w, offsets + length * d_offsets
        scores, excess = scores + length * d_scores, excess - length * change
        monitor.step("Newton", Point(beta, w, offsets))
        moved = max(length, 1.0) * np.abs(change).max() / min(1.0, np.abs(scores).max() + 1e-4)
        if moved <= accuracy or last <= moved < 1e-8:
            break
        last = moved
    return Point(beta, w, offsets)


def _newton_step(problem: BoxQP, space: Features, curvature: Vector, descent: Vector) -> Vector:
    d, members = space.d, problem.members
    # An offset has no curvature of its own when none of its rows is on the curved part of the loss.
    own = members**2 @ curvature
    flat = np.where(own > 0, 0.0, np.abs(descent[d:]) + 1e-300)
    if problem.group is None:  # nor need a combination of offsets have any
        flat += 1e-10 * own
    if d <= min(_MOST_FACTORED, 4 * space.n + 50):
        matrix = space.newton_matrix(curvature, members)
        matrix[d:, d:] += np.diag(flat)
        return cholesky_solver(matrix)(descent)
    from scipy.sparse.linalg import LinearOperator, cg

    def product(v: Vector) -> Vector:
        weighted = curvature * (space.times(v[:d]) + problem.per_row(v[d:]))
        return np.concatenate([v[:d] + space.combine(weighted), members @ weighted + flat * v[d:]])

    X = space.X
    squares = np.einsum("i,ij,ij->j", curvature, X, X) if is_dense(X) else curvature @ X.power(2)
    # Mostly the identity, which already clusters the spectrum when rows are few.
    diagonal = np.concatenate([1 + squares / 100, own + flat])
    shape = (len(descent), len(descent))
    scaling = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
    return cg(LinearOperator(shape, product, dtype=float), descent, rtol=1e-3, maxiter=2000, M=scaling)[0]


def line_search(rate: Callable[[float], float], gain: float) -> float:
    """A length at which the increasing `rate`, -gain at 0, is near zero. It is the last one tried."""
    low, low_rate, high, high_rate, length = 0.0, -gain, np.inf, np.inf, 1.0
    for attempt in range(60):
        value = rate(length)
        if abs(value) <= 0.15 * gain or attempt == 59:
            break
        if value < 0:
            low, low_rate = length, value
        else:
            high, high_rate = length, value
        if high == np.inf:
            length *= min(gain / max(gain + value, 1e-300), 8.0)
        else:
            share = low_rate / (low_rate - high_rate) if high_rate < np.inf else 0.0
            length = low + (high - low) * min(max(share, 0.1), 0.9) * (1.0 if low else 0.5**attempt)
    return length
