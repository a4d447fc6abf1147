"""The primal of `newton.py` with a kernel, by a truncated Newton method.

Conjugate gradients find each step, with a Nystrom preconditioner, so only products with K are needed.

With S^2 the losses' curvature and r = slope(excess) - beta, the step is r - S u, where (I + S K S) u = S K r.
The equalities enter K as features of great weight, whose coefficients are the steps in the offsets.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import blas, solve_triangular

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.solvers.cholesky import cholesky, cholesky_solve, jittered_cholesky
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.newton import LEAST_SCORE, ROUNDING_STEP, Slope, line_search
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import KernelSpace, KernelValues

#: The weight of an equality over that of a kernel value. Each step leaves about its inverse of the violation.
_EQUALITY_WEIGHT = 1e5
#: The relative error of a kernel value in float32.
_SINGLE_ROUNDING = 2e-7
_MOST_STEPS, _MOST_PRODUCTS = 100, 1500
#: After a step this small the next is taken whole, with no line search.
_WHOLE_STEP = 1e-5


class SinglePrecision:
    """A whole Gram matrix in float32. A product with it is far quicker than computing its values."""

    def __init__(self, values: KernelValues, count: int) -> None:
        self.block, self.value_cost = values.block, 1.0
        self.matrix, rows = np.empty((count, count), dtype=np.float32), np.arange(count)
        for first in range(0, count, 256):
            self.matrix[first : first + 256] = values.block(rows[first : first + 256], rows)

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        padded, unit = np.zeros(len(self.matrix), dtype=np.float32), np.abs(factors).max()
        padded[sources] = factors / unit
        return unit * blas.ssymv(1.0, self.matrix.T, padded)[rows].astype(float)


class KernelNewton:
    """It works on `approximate` kernel values, and recomputes the scores before their errors would show."""

    def __init__(self, space: KernelSpace, approximate: KernelValues) -> None:
        self.space, self.approximate, self.products = space, approximate, 0
        self.factor = _nystrom(space)
        self.remainder = np.maximum(space.diagonal - np.einsum("jk,jk->k", self.factor, self.factor), 0)

    def minimise(
        self, problem: BoxQP, loss: Slope, start: BoxPoint, monitor: Monitor, accuracy: float
    ) -> BoxPoint:
        """Until a step moves no score by `accuracy`, or the kernel sums run out."""
        beta, offsets, equalities = start.beta, start.offsets, problem.equalities
        weight = _EQUALITY_WEIGHT * (self.space.diagonal.mean() or 1.0)
        # `moved` is the size of the last step, and `error` what single precision has added to the scores.
        scores, moved, error = self.space.scores_at(beta), 1.0, 0.0
        rounding = (
            0.0 if self.approximate is self.space.values else _SINGLE_ROUNDING * self.space.diagonal.max()
        )
        for _ in range(_MOST_STEPS):
            excess = problem.target - problem.per_row(offsets) - scores
            slopes, roots = loss.slope(excess), np.sqrt(loss.curvature(excess))
            share = min(0.03, max(moved / 10, accuracy**2 / moved))
            check = partial(monitor.check, BoxPoint(beta, None, offsets))
            change = self._step(problem, slopes - beta, slopes, roots, weight, share, check)
            d_scores = self._times(change)
            d_offsets = weight * (equalities @ (beta + change) - problem.totals)
            fitted = d_scores + problem.per_row(d_offsets)
            gain = float((slopes - beta) @ d_scores + (equalities @ slopes - problem.totals) @ d_offsets)
            curved = float(change @ d_scores)

            def derivative(length: float) -> float:
                d_slopes = loss.slope(excess - length * fitted) - slopes  # noqa: B023
                return float(length * curved - d_slopes @ fitted - gain)  # noqa: B023

            length = line_search(derivative, gain) if gain > 0 and moved > _WHOLE_STEP else 1.0
            beta, offsets = beta + length * change, offsets + length * d_offsets
            scores = scores + length * d_scores
            monitor.step("Newton", BoxPoint(beta, None, offsets))
            unit = min(1.0, np.abs(scores).max() + LEAST_SCORE)
            last, moved = moved, max(length, 1.0) * np.abs(fitted).max() / unit
            error += rounding * length * np.linalg.norm(change) / unit
            settled = not moved > accuracy or last <= moved < ROUNDING_STEP
            if (settled and error <= accuracy / 10) or self.products > _MOST_PRODUCTS or np.isnan(moved):
                break
            if settled or error > max(moved / 1000, accuracy / 10):
                scores, error = self.space.scores_at(beta), 0.0
        if error <= accuracy / 10:
            self.space.remember(beta, scores)
        # Where a loss is straight, its slope is exact, and is most often 0.
        excess = problem.target - problem.per_row(offsets) - scores
        return BoxPoint(np.where(loss.curvature(excess) > 0, beta, loss.slope(excess)), None, offsets)

    def _times(self, v: Vector, among: Index | None = None) -> Vector:
        self.products += 1
        rows = self.space.rows if among is None else self.space.rows[among]
        used = np.flatnonzero(v != 0)
        return self.approximate.sum(rows, rows[used], v[used]) if len(used) else np.zeros(len(v))

    def _step(
        self,
        problem: BoxQP,
        r: Vector,
        slopes: Vector,
        roots: Vector,
        weight: float,
        share: float,
        check_time: Callable[[], object],
    ) -> Vector:
        """The change in beta, with the residual cut to `share` of the step."""
        right_side = (
            self._times(r) + weight * (problem.equalities @ slopes - problem.totals) @ problem.equalities
        )
        curved = np.flatnonzero(roots > 0)  # u is 0 on the other rows
        roots, equalities = roots[curved], problem.equalities.take(curved, axis=1)
        diagonal = 1 + roots**2 * self.remainder[curved]
        # The preconditioner is diagonal + F'F, by Woodbury's identity.
        scale, low = diagonal**-0.5, np.empty((len(self.factor) + len(equalities), len(curved)))
        self.factor.take(curved, axis=1, out=low[: len(self.factor)], mode="clip")
        low[len(self.factor) :] = np.sqrt(weight) * equalities
        low *= roots * scale
        inner = jittered_cholesky(low @ low.T, 1.0)

        def preconditioned(v: Vector) -> Vector:
            v = scale * v
            return scale * (v - cholesky_solve(inner, low @ v) @ low)

        residual = roots * right_side[curved]
        u, direction = np.zeros(len(curved)), preconditioned(residual)
        size = float(residual @ direction)
        while size > 0 and self.products <= _MOST_PRODUCTS:
            check_time()
            v = roots * direction
            image = direction + roots * (self._times(v, curved) + weight * (equalities @ v) @ equalities)
            length = size / float(direction @ image)
            u, residual = u + length * direction, residual - length * image
            following = preconditioned(residual)
            size, before = float(residual @ following), size
            # The offsets come of the equalities' residual times their weight, so that must be small too.
            if residual @ residual <= share**2 * (u @ u):
                break
            direction = following + size / before * direction
        r[curved] -= roots * u
        return r


def _nystrom(space: KernelSpace) -> Dense:
    """F with F'F near K, from a sample of its columns."""
    count = min(space.n, int(np.clip(2 * np.sqrt(space.n), 60, 400)))
    chosen = np.sort(np.random.default_rng(0).choice(space.n, count, replace=False))
    block = space.block(chosen, np.arange(space.n))
    R = cholesky(block[:, chosen], 1e-9 * space.diagonal.mean() + 1e-300, 1e-9)
    if R is None:
        return np.zeros((0, space.n))
    return solve_triangular(R.T, np.eye(count), lower=True, check_finite=False) @ block
