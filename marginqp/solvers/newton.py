"""The semismooth Newton method with a line search, on explicit features. It solves the primal,

    minimise  |w|^2 / 2 + totals.offsets + sum_k loss_k(excess_k)

for losses with a continuous slope. At the optimum, beta_k is the slope of loss k.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import blas

from marginqp.core.arrays import Dense, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.cholesky import cholesky_solve, jittered_cholesky
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.products import stepped
from marginqp.solvers.spaces import Features

#: With more features than this, or than rows, Newton's equations go to conjugate gradients.
_MOST_FACTORED = 1200
#: A step this small that is no smaller than the last is rounding.
ROUNDING_STEP = 1e-8
#: Steps are measured against the largest score plus this, since all scores may be 0.
LEAST_SCORE = 1e-4
#: A line search ends once the derivative is down to this share of its first size, or after so many trials.
_FLAT_ENOUGH, _MOST_TRIALS = 0.15, 60
#: Above this accuracy, sums may be updated by their changes.
_COARSE = 1e-3
#: The Hessian is formed anew once an entry of its diagonal is this many times below its peak.
_MOST_CANCELLATION = 100


class Slope(Protocol):
    """The beta that each row takes at a given excess, target - f(x), and its derivative."""

    def slope(self, excess: Vector) -> Vector: ...

    def curvature(self, excess: Vector) -> Vector: ...


@dataclass(frozen=True)
class HuberSlope:
    """The slope of a Huber-like loss: centre + steepness * excess, clipped to the box."""

    problem: BoxQP
    steepness: Vector
    centre: Vector

    def slope(self, excess: Vector) -> Vector:
        return _clipped(excess, self.steepness, self.centre, self.problem.lower, self.problem.upper, False)

    def curvature(self, excess: Vector) -> Vector:
        return _clipped(excess, self.steepness, self.centre, self.problem.lower, self.problem.upper, True)


@compiled()
def _clipped(
    excess: Vector, steepness: Vector, centre: Vector, lower: Vector, upper: Vector, derivative: bool
) -> Vector:
    out = np.empty(len(excess))
    for i in range(len(out)):
        beta, low, high, steep = excess[i] * steepness[i] + centre[i], lower[i], upper[i], steepness[i]
        if derivative:
            out[i] = steep if (beta > low) & (beta < high) else 0.0
        else:
            out[i] = low if beta < low else high if beta > high else beta
    return out


@dataclass(frozen=True)
class MixedSlope:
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
    start: BoxPoint,
    monitor: Monitor,
    accuracy: float,
    most: int = 200,
) -> BoxPoint:
    """Minimise |w|^2 / 2 plus the losses, until a step moves no score by `accuracy` of the largest."""
    w, offsets = start.w, start.offsets
    assert w is not None
    scores = space.scores(start)
    excess = problem.target - problem.per_row(offsets) - scores
    beta, last = loss.slope(excess), np.inf
    # Adding up changes saves passes over the rows, but keeps the rounding of the largest change.
    incremental = accuracy > _COARSE
    hessian, combined = _Hessian(problem, space), space.weight_vector(beta)
    for _ in range(most):
        descent = np.concatenate([combined - w, problem.equalities.dot(beta) - problem.totals])
        # The forcing term of an inexact Newton method.
        share = min(0.1, max(last / 10, accuracy**2 / last, 1e-4))
        step = hessian.solve(loss.curvature(excess), descent, share)
        d_w, d_offsets = step[: space.d], step[space.d :]
        gain = float(descent @ step)
        if not gain > 0:
            break
        d_scores = space.times(d_w)
        change = d_scores + problem.per_row(d_offsets)
        start_beta, curved, ahead = beta, float(d_w.dot(d_w)), excess

        def derivative(length: float) -> float:
            nonlocal beta, ahead
            ahead = stepped(excess, -length, change)  # noqa: B023
            beta = loss.slope(ahead)
            return length * curved - _dot_difference(start_beta, beta, change) - gain  # noqa: B023

        length = line_search(derivative, gain)
        w, offsets = w + length * d_w, offsets + length * d_offsets
        scores, excess = stepped(scores, length, d_scores), ahead
        monitor.step("Newton", BoxPoint(beta, w, offsets))
        moved = max(length, 1.0) * _largest(change) / min(1.0, _largest(scores) + LEAST_SCORE)
        if moved <= accuracy or last <= moved < ROUNDING_STEP:
            break
        last = moved
        combined = combined + space.combine(beta - start_beta) if incremental else space.weight_vector(beta)
    if incremental:
        space.remember(w, scores)
    return BoxPoint(beta, w, offsets)


def _largest(values: Vector) -> float:
    return abs(float(values[blas.idamax(values)]))


@compiled(fastmath={"contract", "reassoc"})
def _dot_difference(before: Vector, after: Vector, change: Vector) -> float:
    """(after - before) . change"""
    total = 0.0
    for i in range(len(change)):
        total += (after[i] - before[i]) * change[i]
    return total


def is_factored(space: Features) -> bool:
    return space.d <= min(_MOST_FACTORED, 4 * space.n + 50)


class _Hessian:
    """Of the primal, in w and the offsets. From step to step, it pays for the curvatures that changed."""

    def __init__(self, problem: BoxQP, space: Features) -> None:
        self.problem, self.space = problem, space
        self.curvature: Vector | None = None
        #: The diagonal that |w|^2 / 2 adds.
        self.identity = np.zeros(space.d + len(problem.totals))
        self.identity[: space.d] = 1

    def solve(self, curvature: Vector, descent: Vector, share: float) -> Vector:
        """The Newton step. Conjugate gradients stop when the residual is `share` of the gradient."""
        problem, space, d = self.problem, self.space, self.space.d
        factored = is_factored(space)
        own = self._update(curvature).diagonal()[d:] if factored else problem.equalities**2 @ curvature
        # An offset has no curvature of its own when none of its rows is on the curved part of the loss.
        added = self.identity.copy()
        added[d:] = np.where(own > 0, 0.0, np.abs(descent[d:]) + 1e-300)
        if problem.group is None:  # nor need a combination of offsets have any
            added[d:] += 1e-10 * own
        if factored:
            return cholesky_solve(jittered_cholesky(self.matrix, added), descent)
        return _by_conjugate_gradients(problem, space, curvature, descent, own, added[d:], share)

    def _update(self, curvature: Vector) -> Dense:
        equalities, before, self.curvature = self.problem.equalities, self.curvature, curvature
        if before is not None and np.count_nonzero(curvature != before) < np.count_nonzero(curvature > 0):
            self.matrix += self.space.outer_products(curvature - before, equalities)
            diagonal = self.matrix.diagonal()
            np.maximum(self.peaks, diagonal, out=self.peaks)
            if (diagonal + self.identity >= self.peaks / _MOST_CANCELLATION).all():
                return self.matrix
        self.matrix: Dense = self.space.outer_products(curvature, equalities)
        self.peaks: Vector = self.matrix.diagonal().copy()
        return self.matrix


def _by_conjugate_gradients(
    problem: BoxQP,
    space: Features,
    curvature: Vector,
    descent: Vector,
    own: Vector,
    flat: Vector,
    share: float,
) -> Vector:
    from scipy.sparse.linalg import LinearOperator, cg

    d, equalities = space.d, problem.equalities

    def product(v: Vector) -> Vector:
        weighted = curvature * (space.times(v[:d]) + problem.per_row(v[d:]))
        return np.concatenate([v[:d] + space.combine(weighted), equalities @ weighted + flat * v[d:]])

    # Mostly the identity, which already clusters the spectrum when rows are few.
    diagonal = np.concatenate([1 + space.column_squares(curvature) / 100, own + flat])
    shape = (len(descent), len(descent))
    scaling = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
    return cg(LinearOperator(shape, product, dtype=float), descent, rtol=share, maxiter=2000, M=scaling)[0]


def line_search(derivative: Callable[[float], float], gain: float) -> float:
    """A length at which the increasing `derivative`, -gain at 0, is near zero. It is the last one tried."""
    low, low_rate, high, high_rate, length = 0.0, -gain, np.inf, np.inf, 1.0
    for attempt in range(_MOST_TRIALS):
        value = derivative(length)
        if abs(value) <= _FLAT_ENOUGH * gain or attempt == _MOST_TRIALS - 1:
            break
        if value < 0:
            low, low_rate = length, value
        else:
            high, high_rate = length, value
        if high == np.inf:  # extrapolate by the secant
            length *= min(gain / max(gain + value, 1e-300), 8.0)
        else:  # false position, kept away from both ends
            share = low_rate / (low_rate - high_rate) if high_rate < np.inf else 0.0
            length = low + (high - low) * min(max(share, 0.1), 0.9) * (1.0 if low else 0.5**attempt)
    return length
