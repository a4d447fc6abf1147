"""A rough optimum of a program with many hinges, by Newton steps on a smoothed one.

Each hinge is rounded off over a band around its kink, and the band narrows until few hinges are left in it.
The core's constraints enter through an augmented Lagrangian. Nothing here need be accurate: the point only
says which hinges are far from their kinks.
"""

import numpy as np
from scipy.optimize import brentq

from marginqp.core.arrays import Dense, Index, Vector, dense, is_dense, scale_rows
from marginqp.solvers.cholesky import cholesky_solve, jittered_cholesky
from marginqp.solvers.conic.cones import cones_of
from marginqp.solvers.conic.hinges import Hinges
from marginqp.solvers.conic.problem import StoppingRule

#: The band narrows by this factor, once a step has moved the hinges by less than this share of it.
_NARROWING, _SETTLED = 0.3, 0.2
#: At the last width the hinges must settle this many times further, as that point is the one that is used.
_LAST_SETTLING = 3
#: A rough point is not worth more steps than these.
_MOST_STEPS, _MOST_STEPS_EACH_WIDTH = 60, 8
#: For each variable, the rows of a dense band that are sampled for the Hessian.
_SAMPLED = 40
#: The curvature that is added along each variable, in average rows.
_DAMPING = 0.03
#: How much stiffer a constraint's penalty is than the hinges are.
_STIFFNESS = 10.0
#: A step that is cut below this length says nothing of the multipliers, and nor do the first few.
_TRUSTED, _FIRST_UPDATE = 0.3, 3
#: The first band is this many times the mean distance from a kink, so that it holds nearly every hinge.
_FIRST_WIDTH = 3
#: A row counts as at least this share of the mean length, so that a row of zeros can be divided by.
_SHORTEST_ROW = 1e-9
#: The share of the penalties' curvature that is added to the diagonal, to keep the Hessian definite.
_RIDGE = 1e-6
#: The line search takes slopes and lengths below the first for 0, and finds a length to the second share.
_NEGLIGIBLE, _LENGTH_ACCURACY = 1e-12, 0.05
#: Multiples of the golden ratio are spread evenly, so each step samples other rows.
_GOLDEN = 0.618


class SmoothedHinges:
    def __init__(self, hinges: Hinges) -> None:
        self.hinges, self.core, self.cones = hinges, hinges.core, cones_of(hinges.core)
        self.P, self.M, A = dense(self.core.P), dense(self.core.M), hinges.A
        #: Each column's sum of squares, and each row's length when those are 1. Bands are in proportion to
        #: it.
        self.columns = np.einsum("ij,ij->j", A, A) if is_dense(A) else np.ones(A.shape[0]) @ A.power(2)
        units = np.divide(1.0, self.columns, out=np.zeros(A.shape[1]), where=self.columns > 0)
        lengths = np.sqrt(np.einsum("ij,ij,j->i", A, A, units) if is_dense(A) else A.power(2) @ units)
        self.lengths = np.maximum(lengths, _SHORTEST_ROW * lengths.mean())
        self.x, self.z, self.u = np.zeros(A.shape[1]), np.zeros(len(self.core.h)), -hinges.levels
        distance = float(np.abs(self.u).sum() / self.lengths.sum())
        self.width = _FIRST_WIDTH * distance or 1 / float(self.lengths.mean())
        self.steps = 0

    def distances(self, u: Vector) -> Vector:
        """How far each hinge is from its kink, in half widths of the band."""
        return np.abs(u) / self.lengths * (2 / self.width)

    def slopes(self) -> Vector:
        return np.clip(self.u / (self.width * self.lengths) + 0.5, 0.0, 1.0)

    def narrow_to(self, wanted: int, limits: StoppingRule) -> None:
        """Until about `wanted` hinges are in the band. May raise `LinAlgError`."""
        last, at_this_width = False, 0
        while self.steps < _MOST_STEPS and not limits.expired:
            moved, inside = self._step()
            self.steps, at_this_width = self.steps + 1, at_this_width + 1
            limits.log(f"screening, step {self.steps}: {inside:,} rows near the margin")
            if moved < _SETTLED / (_LAST_SETTLING if last else 1) or at_this_width >= _MOST_STEPS_EACH_WIDTH:
                if last or inside <= wanted:
                    return
                last, at_this_width = inside * _NARROWING < wanted, 0
                self.width *= max(_NARROWING, wanted / inside)

    def _step(self) -> tuple[float, int]:
        """Returns how far a whole step moves a hinge, in widths on average, and the hinges in the band."""
        A, prices, core = self.hinges.A, self.hinges.prices, self.core
        steepness = 1 / (self.width * self.lengths)
        ramp, curvatures = self.u * steepness + 0.5, prices * steepness
        slopes = np.clip(ramp, 0.0, 1.0)
        band = np.flatnonzero(slopes == ramp)
        hessian = self._hessian(band, curvatures) + self.P
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal += _DAMPING * curvatures.mean() * self.columns / len(ramp)
        smooth = self.P @ self.x + core.q
        gradient = smooth + (prices * slopes) @ A
        if len(core.h):
            penalties = self._penalties(diagonal)
            shifted = self.z + penalties * (self.M @ self.x - core.h)
            z, z_slope = self._nearest(shifted), self._nearest_slope(shifted, penalties[:, None] * self.M)
            gradient += z @ self.M
            hessian += self.M.T @ z_slope
            diagonal += _RIDGE * (penalties @ self.M**2)
        dx = -cholesky_solve(jittered_cholesky(hessian, (diagonal == 0) * 1.0), gradient)
        du, d_rows = A @ dx, self.M @ dx
        d_ramp, pulls, linear, quadratic = du * steepness, prices * du, smooth @ dx, dx @ self.P @ dx

        def derivative(t: float) -> float:
            value = linear + t * quadratic + pulls @ (ramp + t * d_ramp).clip(0.0, 1.0)
            return value + (d_rows @ self._nearest(shifted + t * penalties * d_rows) if len(core.h) else 0.0)

        if not np.isfinite(at_end := derivative(1.0)):
            raise np.linalg.LinAlgError("the smoothed problem overflowed")
        length = 1.0 if at_end <= 0 else 0.0
        if at_end > 0 and gradient @ dx < -_NEGLIGIBLE * at_end:
            length = brentq(derivative, 0.0, 1.0, xtol=_NEGLIGIBLE, rtol=_LENGTH_ACCURACY, disp=False)
        self.x, self.u = self.x + length * dx, self.u + length * du
        # The multipliers of Newton's model balance the costs, unless it was far off, as at the start.
        if len(core.h) and length > _TRUSTED and self.steps >= _FIRST_UPDATE:
            self.z = self._nearest(z + z_slope @ dx)
        inside = np.count_nonzero(np.abs(ramp - 0.5 + length * d_ramp) <= 0.5)
        return float(np.abs(d_ramp).mean()), int(inside)

    def _hessian(self, band: Index, curvatures: Vector) -> Dense:
        A, weights = self.hinges.A, curvatures[band]
        if is_dense(A) and len(band) > (most := _SAMPLED * A.shape[1]):
            # A systematic sample, in which a row's chance goes with its share of the trace.
            shares = weights * self.lengths[band] ** 2
            chances = np.minimum(shares * (most / shares.sum()), 1.0)
            drawn = np.flatnonzero(
                np.diff(np.floor(np.cumsum(chances) + self.steps * _GOLDEN % 1), prepend=0.0)
            )
            band, weights = band[drawn], weights[drawn] / chances[drawn]

        rows = scale_rows(A[band], np.sqrt(weights))
        return dense(rows.T @ rows)

    def _penalties(self, curvatures: Vector) -> Vector:
        """For each row of the core, one that holds it firmly against these curvatures. A cone has one."""
        compliance = self.M**2 @ np.divide(
            1.0, curvatures, out=np.zeros(len(curvatures)), where=curvatures > 0
        )
        if len(sizes := self.core.cone_sizes):
            curved = compliance[self.core.inequalities.stop :]
            curved[:] = np.repeat(np.maximum.reduceat(curved, np.cumsum(sizes) - sizes), sizes)
        return _STIFFNESS / np.where(
            compliance > 0, compliance, compliance.max() or 1 / (curvatures.max() or 1.0)
        )

    def _nearest(self, z: Vector) -> Vector:
        """The nearest multipliers that lie in the cones."""
        z = z.copy()
        for cone in self.cones:
            part = z[self.core.equalities :][cone.rows]
            part[:] = cone.nearest(part)
        return z

    def _nearest_slope(self, z: Vector, changes: Dense) -> Dense:
        for cone in self.cones:
            part = changes[self.core.equalities :][cone.rows]
            part[:] = cone.nearest_slope(z[self.core.equalities :][cone.rows], part)
        return changes
