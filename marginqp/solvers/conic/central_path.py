"""Mehrotra's predictor-corrector method on an equilibrated cone program.

By default it runs on the homogeneous embedding, in which the right side (-q, h) is multiplied by a variable
tau, and kappa >= 0 is the dual objective less the primal one. That copes with a start of the wrong size, and
without an optimum the point grows along a witness. After each step everything is divided by tau.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.solvers.conic.cones import LONGEST_STEP
from marginqp.solvers.conic.newton_systems import NewtonSystem
from marginqp.solvers.conic.problem import ConicAnswer, StoppingRule
from marginqp.solvers.conic.refinement import NewtonSolver
from marginqp.solvers.conic.saddle import Equilibrated, joined, largest, violation
from marginqp.solvers.mehrotra import LEAST_CLEARANCE, MOST_CLEARANCE, SHORTEST_STEP, centring, step_length

#: An answer with a larger error than this is no answer, and the problem may have none.
_ROUGH = 1e-5
#: Where the optimum is 0, errors are held against this, in units where the data is near 1.
_FLOOR = 1e-14
#: Absolute errors are weighted by the first of these and raised by the second times `tol`. So they rank the
#: points near an optimum of 0, and never end a run while relative errors still may.
_ABSOLUTE_WEIGHT, _ABSOLUTE_HANDICAP = 1e3, 10
#: A few roundings. This share of a row's constant is no error.
_ROUNDING = 1e-15
#: An inequality with this much room at 0, in those units, has no say in the starting point.
_DISTANT = 1e6
#: Mehrotra's start moves into the cones by this many times its distance outside, and by at least the second.
_START_SHIFT, _LEAST_START_SHIFT = 1.5, 1e-2
#: The boundary of a second-order cone is hard to leave again, so a step stops at least this share short of
#: it.
_LEAST_CURVED_CLEARANCE = 1e-2
#: Residuals are computed afresh once the gap is within this factor of giving an answer.
_NEAR_ANSWER = 10
#: A linear solve may leave this share of the residual that would begin to matter.
_SOLVE_SHARE = 1e-3
#: A witness must hold this closely, and one that holds to the second figure, near rounding, ends the run.
_WITNESS, _PLAIN_WITNESS = 1e-8, 1e-14
#: An error must fall below this share of its lowest value to count as progress.
_PROGRESS = 0.98
#: A run ends after this many steps in which no error falls, or fewer once it has a rough answer.
_MOST_IDLE, _MOST_UNIMPROVED = 20, 8
#: A point this large has diverged, and products of its entries would soon overflow.
_DIVERGED = 1e40


@dataclass(frozen=True)
class RunSettings:
    """The settings of one run."""

    homogeneous: bool = True
    #: How many times farther inside the cones to start.
    start_scale: float = 1.0
    #: Whether to refine every solve. Otherwise only the step that is taken is, once accuracy has been lost.
    always_refine: bool = True
    #: Whether the equilibration starts from geometric means.
    geometric: bool = False


class _Direction(NamedTuple):
    point: Vector
    slack: Vector
    tau: float
    kappa: float
    #: The lengths at which the slacks and the multipliers would leave their cones.
    primal: float
    dual: float
    #: The share of the residuals that a whole step clears.
    clears: float


class CentralPath:
    """One run. Its point is (x, z), with the multipliers that lie in cones last."""

    def __init__(
        self, problem: Equilibrated, system: NewtonSystem, limits: StoppingRule, attempt: RunSettings
    ) -> None:
        self.problem, self.limits, self.start_scale = problem, limits, attempt.start_scale
        self.n, self.free, self.cones, self.right = problem.n, problem.free, problem.cones, problem.right
        self.newton = NewtonSolver(problem, system)
        self.always_refine = self.refining = attempt.always_refine or not system.exact
        self.homogeneous, self.kappa = attempt.homogeneous and bool(self.cones), 0.0
        self.degree = problem.identity.sum() + self.homogeneous
        #: Rounding in a row with a huge bound says nothing of the other rows.
        self.rounding = _ROUNDING * np.abs(self.right)

    def _start(self) -> None:
        """Mehrotra's start: the least-squares point, moved well inside the cones."""
        program, free = self.problem.program, self.free
        h, e, right = self.right[free:], self.problem.identity.copy(), self.right.copy()
        distant = np.flatnonzero(h[: program.inequalities.stop - program.equalities] > _DISTANT)
        distant = distant if self.start_scale == 1 and len(distant) < len(h) else distant[:0]
        point, self.slack = np.concatenate([np.zeros(free), e]), e.copy()
        self.slack[distant], right[free + distant], e[distant] = h[distant] ** 2, 0.0, 0.0
        self.newton.factor(point, self.slack, self.limits.check)
        point = self._solved(right)
        if self.cones:
            s, z = -point[free:], point[free:]
            depths = (min(cone.depth(v[cone.rows]) for cone in self.cones) for v in (s, z))
            shifts = [max(-_START_SHIFT * depth, _LEAST_START_SHIFT) for depth in depths]
            s, z = s + e * shifts[0], z + e * shifts[1]
            product = s @ z / 2
            s, z = (
                self.start_scale * (s + e * (product / (z @ e))),
                self.start_scale * (z + e * (product / (s @ e))),
            )
            centre = s @ z / e.sum()
            s[distant], z[distant] = h[distant], centre / h[distant]
            self.slack, point[free:], self.kappa = s, z, centre * self.homogeneous
        self._move_to(point)
        self._find_residual()

    def _move_to(self, point: Vector) -> None:
        self.point, self.multiplier, x = point, point[self.free :], point[: self.n]
        self.Px = self.problem.P @ x
        self.objective = float(x @ self.Px / 2 - x @ self.right[: self.n]) + self.problem.offset
        self.gap = float(self.slack @ self.multiplier)

    def _find_residual(self) -> None:
        self.residual = self.right - self.newton.multiply(self.point)
        self.residual[self.free :] -= self.slack

    def _right_side(self, clears: float, aim: Vector) -> Vector:
        """For a step that clears a share of the residuals, and has ds + W^2 dz = aim."""
        right = self.residual * clears
        right[self.free :] -= aim
        return right

    def _solved(self, right: Vector) -> Vector:
        solution = self.newton.solve(right)
        return self.newton.refined(right, solution) if self.always_refine else solution

    def _slope(self, change: Vector) -> float:
        """The rate at which the primal objective less the dual one grows along a change."""
        n = self.n
        return float((2 * self.Px - self.right[:n]) @ change[:n] + self.right[n:] @ change[n:])

    def _direction(self, clears: float, aim: Vector, product: float, taken: bool) -> _Direction:
        """With `product` as the aim for tau kappa. The changes leave out tau times the point and slack."""
        change, tau, kappa = self._solved(self._right_side(clears, aim)), 0.0, 0.0
        if self.homogeneous:
            along_tau, excess, rate = self._with_tau
            tau = (self.kappa - product - clears * (self.kappa + excess) - self._slope(change)) / rate
            kappa = product - self.kappa * (1 + tau)
            change += tau * along_tau
            aim = aim - 2 * tau * self.slack
        if taken and self.refining and not self.always_refine:
            change = self.newton.refined(self._right_side(clears + tau, aim), change)
        ds = aim - self.newton.squared_times(change[self.free :])
        # A step of length t in the embedding is one of t / (1 + t tau) here.
        falls = [
            1 / min((c.reach(v[c.rows], dv[c.rows]) for c in self.cones), default=math.inf) - tau
            for v, dv in ((self.slack, ds), (self.multiplier, change[self.free :]))
        ]
        if self.homogeneous:
            falls = [max(*falls, -kappa / self.kappa)] * 2
        primal, dual = (1 / max(fall, 1 / LONGEST_STEP) for fall in falls)
        return _Direction(change, ds, tau, kappa, primal, dual, clears)

    def _predict_and_correct(self) -> tuple[_Direction, float]:
        """The step, and the share of the gap that the predictor would leave."""
        s, z = self.slack, self.multiplier
        self.newton.factor(self.point, s, self.limits.check)
        if self.homogeneous:  # what tau's growth calls for, beyond the growth of the point and the slack
            along_tau = self._solved(self._right_side(1.0, -2 * s))
            excess = self._slope(self.point) - float(self.point[: self.n] @ self.Px)
            self._with_tau = along_tau, excess, excess + self._slope(along_tau) - self.kappa
        step = self._direction(1.0, -s, 0.0, taken=not self.cones)
        if not self.cones:
            return step, 0.0
        # Centre by what the predictor would leave of the gap, and cancel its second-order error.
        ds, dz = step.slack + step.tau * s, step.point[self.free :] + step.tau * z
        length, gap = min(1.0, step.primal, step.dual), self.gap + self.kappa
        left = min(max(1 - length + length**2 * (float(ds @ dz) + step.tau * step.kappa) / gap, 0.0), 1.0)
        centre, damping = centring(left, gap, self.degree, length)
        self.limits.check()
        aim = joined([cone.target(centre, damping, ds[cone.rows], dz[cone.rows]) for cone in self.cones]) - s
        clears = 1 - left**3 if self.homogeneous else 1.0
        return self._direction(clears, aim, centre - damping * step.tau * step.kappa, taken=True), left

    def _step(self) -> float:
        """Take one, and return the share of the residuals that it leaves. May raise `LinAlgError`."""
        while True:
            try:
                step, left = self._predict_and_correct()
                broken = not np.isfinite(step.point.sum())
            except (np.linalg.LinAlgError, ZeroDivisionError):
                broken = True
            if not self.newton.retuned(broken):
                break
        if broken or not min(step.primal, step.dual) > SHORTEST_STEP:
            raise np.linalg.LinAlgError("rounding prevents another step")
        clearance = _LEAST_CURVED_CLEARANCE if len(self.problem.program.cone_sizes) else LEAST_CLEARANCE
        primal = dual = length = step_length(min(step.primal, step.dual), left, clearance)
        if self.problem.linear and not self.homogeneous:  # (x, s) and z then meet in no equation
            reaches = (step.primal, step.dual)
            primal, dual = (max(length, min(1.0, (1 - MOST_CLEARANCE) * reach)) for reach in reaches)
        tau, n = 1 + length * step.tau, self.n
        step.point[:n] *= primal / tau
        step.point[n:] *= dual / tau
        self.slack = self.slack + primal / tau * step.slack
        self.kappa = (self.kappa + length * step.kappa) / tau
        self._move_to(self.point + step.point)
        near = _NEAR_ANSWER * max(_ROUGH, self.limits.tol) * (1 + abs(self.objective))
        if self.refining or not self.gap > near:
            self._find_residual()
        else:  # no point this far off is an answer, and what an exact step leaves spares a pass over the data
            self.residual[:n] *= (1 - dual * step.clears) / tau
            self.residual[n:] *= (1 - primal * step.clears) / tau
        return (1 - length * step.clears) / tau

    def _measure(self) -> tuple[Vector, Vector]:
        """The primal and dual residuals and the gap, and the sizes that they are held against."""
        n, residual = self.n, self.residual
        x, z = self.point[:n], self.point[n:]
        gap = self.gap + abs(x @ residual[:n]) + abs(z @ residual[n:])
        residual = np.abs(residual)
        residual -= self.rounding
        sizes = largest(x), max(largest(z), largest(self.Px)), abs(self.objective)
        return np.array([residual[n:].max(initial=0), residual[:n].max(initial=0), gap]), np.array(sizes)

    def _witness(self) -> ConicAnswer:
        """The point as Farkas's vector or as a ray, whichever holds more closely."""
        n, found = self.n, []
        x, z = self.point[:n], self.point[n:]
        if (gain := -float(self.right[n:] @ z)) > 0:
            pull = self.newton.multiply(np.concatenate([0 * x, z]))[:n]
            found.append(ConicAnswer("infeasible", x, z / gain, error=largest(pull) / gain))
        if (gain := float(self.right[:n] @ x)) > 0:
            drift = self.newton.multiply(np.concatenate([x, 0 * z]))[n:]
            error = max(largest(self.Px), violation(self.problem.program, -drift))
            found.append(ConicAnswer("unbounded", x / gain, z, error=error / gain))
        return min([ConicAnswer("failed", x, z), *found], key=lambda answer: answer.error)

    def follow(self, tol: float, count: int | None = None) -> ConicAnswer:
        """The best point of the run, in the equilibrated units. `unbounded` says only that there is a ray.

        With the `count` of steps so far, it goes on from where it stopped.
        """
        limits, newton, fresh, count = self.limits, self.newton, count is None, count or 0
        best, least, rough = np.zeros(len(self.right)), math.inf, math.inf
        witness = ConicAnswer("failed", best[: self.n], best[self.n :])
        lowest, expected, idle, unimproved = np.full(3, math.inf), np.full(2, math.inf), 0, 0
        try:
            if fresh:
                limits.log(f"interior point: {newton.system.description}")
                self._start()
            while True:
                errors, sizes = self._measure()
                relative = errors / (sizes + _FLOOR)
                line = "interior point, step {}: primal {:.1e}, dual {:.1e}, gap {:.1e}"
                limits.log(line.format(count, *relative))
                # At an optimum of 0 the relative errors never fall, and the absolute ones tell points apart.
                absolute = (errors / (sizes + 1)).max()
                merit = min(relative.max(), _ABSOLUTE_WEIGHT * absolute + _ABSOLUTE_HANDICAP * tol)
                idle, unimproved = idle + 1, unimproved + 1
                if merit < least or (merit == least and absolute < rough):
                    best, least, rough, unimproved = self.point, merit, absolute, 0
                if (errors < _PROGRESS * lowest)[relative > tol].any():
                    idle = 0
                lowest = np.minimum(lowest, errors)
                growing = sizes[:2].max() > 1 / _ROUGH and least > _ROUGH
                if growing and (found := self._witness()).error < witness.error / 2:
                    witness, idle = found, 0
                # Residuals fall by a known share, unless the linear solve lost its accuracy.
                self.refining |= bool(((errors[:2] > 2 * expected) & (relative[:2] > tol / 2)).any())
                if self.refining:  # residuals this small neither widen the gap nor lag behind it
                    harmless = errors[2] / np.abs(self.point).sum(), min(relative[2], 1) * sizes[:2].min()
                    newton.allowance = _SOLVE_SHARE * min(harmless)
                patience = 1 if least <= limits.enough else _MOST_UNIMPROVED
                stalled = idle >= _MOST_IDLE or (least < _ROUGH and unimproved >= patience)
                diverged = not (sizes + errors).max() < _DIVERGED
                ended = least <= tol or witness.error <= _PLAIN_WITNESS or diverged
                if ended or stalled or count >= limits.iterations or limits.expired:
                    break
                expected, count = self._step() * errors[:2], count + 1
        except (np.linalg.LinAlgError, TimeoutError):
            pass  # the best point so far stands
        stopped = limits.expired or count >= limits.iterations
        status = "limit" if stopped else "inaccurate" if rough <= _ROUGH else "failed"
        status = "optimal" if least <= tol or (rough <= tol and not stopped) else status
        if status == "failed" and witness.error <= _WITNESS:
            return ConicAnswer(witness.status, witness.x, witness.z, count, newton.system.description)
        return ConicAnswer(status, best[: self.n], best[self.n :], count, newton.system.description, least)
