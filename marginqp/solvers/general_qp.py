"""An interior-point method for any convex QP or LP:

    minimise x'P x / 2 + q'x + offset  subject to  M x + s = h,

where s is 0 on the first `equalities` rows and not negative on the others. With multipliers z, the optimum
has K (x, z) + (0, s) = (-q, h) for K = [[P, M'], [M, 0]], and s z = 0.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Vector
from marginqp.core.progress import report
from marginqp.core.threads import own_threads
from marginqp.solvers.mehrotra import Step, iterate
from marginqp.solvers.newton_systems import equilibrate, narrowed, newton_system, partition

#: An answer with a larger error than this is no answer, and the problem may have none.
_ROUGH = 1e-5
#: A witness must hold this closely.
_WITNESS = 1e-8
#: Where the optimum is 0, errors are held against this, in units where the data is near 1.
_FLOOR = 1e-14


@dataclass(frozen=True, eq=False)
class Program:
    P: Any
    q: Vector
    M: Any
    h: Vector
    equalities: int
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Answer:
    #: optimal, inaccurate, limit, failed, infeasible (z is Farkas's witness) or unbounded (x is a ray).
    status: str
    x: Vector
    z: Vector
    iterations: int = 0
    structure: str = ""


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-9
    iterations: int = 400
    #: On the clock of `time.perf_counter`.
    deadline: float = math.inf
    log: Callable[[str], None] = report


def solve_program(program: Program, limits: Limits) -> Answer:
    """Solve it. If the iteration gets nowhere, look for a witness that there is no optimum."""
    h, finite = program.h, np.isfinite(program.h)
    if not finite.all():
        impossible = ~finite & ((h < 0) | (np.arange(len(h)) < program.equalities))
        if impossible.any():
            return Answer("infeasible", np.zeros(len(program.q)), np.where(impossible, -np.sign(h), 0.0))
        answer = solve_program(replace(program, M=program.M.tocsr()[finite], h=h[finite]), limits)
        z = np.zeros(len(h))
        z[finite] = answer.z
        return replace(answer, z=z)
    with np.errstate(all="ignore"), own_threads():
        path = _CentralPath(program)
        answer = path.follow(limits)
        if answer.status == "failed":
            answer = _diagnosed(path.scaled(), answer, limits)
        for spread in (1e5, 1e10):  # from a start far smaller than the optimum, the steps stay short
            if answer.status == "failed":
                answer = path.follow(limits, spread)
        return path.unscaled(answer)


class _Errors(NamedTuple):
    primal: float
    dual: float
    gap: float


class _CentralPath:
    """The equilibrated program as a `Barrier`. Its point is (x, z), the inequalities' multipliers last."""

    def __init__(self, program: Program) -> None:
        self.n = n = len(program.q)
        self.free = n + program.equalities
        K = _saddle_matrix(program)
        block = partition(K)
        self.units = equilibrate(K, np.flatnonzero(block < 0))
        self.right = self.units * np.concatenate([-program.q, program.h])
        self.reach = _distance_from_zero(self.right[n:], program.equalities)
        self.right /= self.reach
        P = sp.csr_array(program.P * self.units[:n] * self.units[:n, None])
        # The objective's unit makes the multipliers about as large as the slacks.
        self.cost = float(np.abs(self.right[:n]).max(initial=0) or P.diagonal().max(initial=0) or 1.0)
        self.right[:n] /= self.cost
        if self.cost != 1:
            top = slice(K.indptr[n])
            K.data[top][K.indices[top] < n] /= self.cost
        self.K, self.P, self.offset = K, P / self.cost, program.offset / self.cost / self.reach**2
        self.system = newton_system(K, block, n)
        self.refining = not self.system.exact
        #: What a linear solve may leave of its right side.
        self.allowance = 0.0
        #: Above this gap no point can pass for an answer, so its residuals need not be measured.
        self.far = math.inf
        self.diagonal = np.zeros(len(self.right))
        self._move_to(np.zeros(len(self.right)))
        self.slack = np.ones(len(self.right) - self.free)

    def scaled(self) -> Program:
        n = self.n
        return Program(self.P, -self.right[:n], self.K[n:, :n], self.right[n:], self.free - n)

    def unscaled(self, answer: Answer) -> Answer:
        units = self.units * self.reach
        return replace(answer, x=answer.x * units[: self.n], z=answer.z * units[self.n :] * self.cost)

    def _move_to(self, point: Vector) -> None:
        self.point, self.multiplier = point, point[self.free :]

    def factor(self) -> None:
        self.diagonal[self.free :] = -self.slack / self.multiplier
        self.system.factor(self.diagonal)

    def direction(self, products: Vector | float) -> Step:
        right, wanted = self.residual.copy(), products / self.multiplier
        right[self.free :] -= wanted
        # The predictor only sets the corrector's target, so it needs no last digits.
        change = (
            self.system.solve(right) if np.isscalar(products) and self.system.exact else self._solve(right)
        )
        multiplier = change[self.free :]
        return Step(wanted - self.slack + self.diagonal[self.free :] * multiplier, multiplier, change)

    def advance(self, step: Step, length: float) -> None:
        primal = dual = length
        if not self.P.nnz:  # in an LP, (x, s) and z meet in no equation, so each goes as far as it can
            primal = _farthest(self.slack, step.slack, length)
            dual = _farthest(self.multiplier, step.multiplier, length)
        change = dual * step.rest
        change[: self.n] = primal * step.rest[: self.n]
        self._move_to(self.point + change)
        before, self.slack = self.slack, self.slack + primal * step.slack
        if self.refining or not self.slack @ self.multiplier > self.far * (1 + abs(self._objective())):
            self.residual = self.right - self.system.multiply(self.point)
        else:  # what an exact step leaves, which spares two passes over the data
            self.residual[self.free :] -= before
            self.residual[: self.n] *= 1 - dual
            self.residual[self.n :] *= 1 - primal
            self.residual[self.free :] += self.slack

    def _objective(self) -> float:
        x = self.point[: self.n]
        return float(x @ (self.P @ x / 2 - self.right[: self.n]) + self.offset)

    def _solve(self, right: Vector) -> Vector:
        solution = best = self.system.solve(right)
        least = math.inf
        for _ in range(6 if self.refining else 0):
            missing = right - self.system.multiply(solution) - self.diagonal * solution
            size = np.abs(missing).max()
            best = solution if size < least else best
            if not max(1e-15 * _largest(right), self.allowance) < size < least / 2:
                break
            solution, least = solution + self.system.solve(missing), size
        return best

    def _start(self, spread: float) -> None:
        """Mehrotra's start: the least-squares point, moved well inside the cone."""
        self._move_to(np.ones(len(self.right)))
        self.slack, self.allowance = np.ones(len(self.multiplier)), 0.0
        self.factor()
        self._move_to(self._solve(self.right))
        if len(self.slack):
            slack, multiplier = (v + max(-1.5 * v.min(), 1e-2) for v in (-self.multiplier, self.multiplier))
            product = slack @ multiplier / 2
            self.slack = spread * (slack + product / multiplier.sum())
            self.multiplier[:] = spread * (multiplier + product / slack.sum())
        self.residual = self.right - self.system.multiply(self.point)

    def _measure(self) -> tuple[_Errors, _Errors]:
        """The residuals and the gap, and the sizes that they are held against."""
        n, residual = self.n, self.residual.copy()
        residual[self.free :] -= self.slack
        x, z = self.point[:n], self.point[n:]
        gap = self.slack @ self.multiplier + abs(x @ residual[:n]) + abs(z @ residual[n:])
        # Rounding in a row with a huge bound says nothing of the other rows.
        residual = np.maximum(np.abs(residual) - 1e-15 * np.abs(self.right), 0)
        sizes = _Errors(_largest(x), max(_largest(z), _largest(self.P @ x)), abs(self._objective()))
        return _Errors(residual[n:].max(initial=0), residual[:n].max(initial=0), gap), sizes

    def follow(self, limits: Limits, spread: float = 1.0) -> Answer:
        """The best point of the iteration, in the equilibrated units."""
        limits.log(f"interior point: {self.system.description}")
        self.far = 10 * max(_ROUGH, limits.tol)
        best, least, rough, count = self.point, math.inf, math.inf, 0
        lowest, idle, unimproved, length = np.full(3, math.inf), 0, 0, 0.0
        try:
            self._start(spread)
        except np.linalg.LinAlgError:
            return Answer("failed", best[: self.n], best[self.n :])
        steps, before = iterate(self, limits.iterations), np.full(2, math.inf)
        while True:
            errors, sizes = map(np.array, self._measure())
            relative = errors / (sizes + _FLOOR)
            limits.log(
                "interior point, step {}: primal {:.1e}, dual {:.1e}, gap {:.1e}".format(count, *relative)
            )
            # At an optimum of 0 the relative errors never fall, and the absolute ones tell points apart.
            absolute = (errors / (sizes + 1)).max()
            merit = min(relative.max(), 1e3 * absolute + limits.tol * 10)
            unimproved += 1
            if merit < least or (merit == least and absolute < rough):
                best, least, rough, unimproved = self.point, merit, absolute, 0
            idle = 0 if (errors < 0.98 * lowest)[relative > limits.tol].any() else idle + 1
            lowest = np.minimum(lowest, errors)
            # A step of length t leaves 1 - t of each residual, unless the linear solve lost its accuracy.
            lost = (errors[:2] > 2 * (1 - length) * before) & (relative[:2] > limits.tol / 2)
            self.refining, before = self.refining or bool(lost.any()), errors[:2]
            # Residuals this small neither widen the gap nor lag behind it.
            harmless = min(errors[2] / np.abs(self.point).sum(), min(relative[2], 1) * sizes[:2].min())
            self.allowance = 1e-3 * harmless if self.system.exact else 0.0
            stopped = time.perf_counter() >= limits.deadline or count >= limits.iterations
            stalled = idle >= 15 or (least < _ROUGH and unimproved >= 5) or not sizes.max() < 1e40
            if least <= limits.tol or stopped or stalled or not (length := next(steps, 0.0)):
                break
            count += 1
        status = "limit" if stopped else "inaccurate" if rough <= _ROUGH else "failed"
        status = "optimal" if least <= limits.tol or (rough <= limits.tol and not stopped) else status
        return Answer(status, best[: self.n], best[self.n :], count, self.system.description)


def _largest(vector: Vector) -> float:
    return float(np.abs(vector).max(initial=0))


def _farthest(values: Vector, change: Vector, least: float) -> float:
    """A step length from `least` to 1 that keeps the values well above 0."""
    return max(least, 0.95 / max(float(-(change / values).min(initial=0)), 0.95))


def _distance_from_zero(h: Vector, equalities: int) -> float:
    """By how much x = 0 misses the constraints, or 1 if it meets them."""
    return max(_largest(h[:equalities]), float(-h[equalities:].min(initial=0))) or 1.0


def _saddle_matrix(program: Program) -> Any:
    M = narrowed(program.M.tocsr())
    top = sp.vstack([narrowed(sp.csr_array(program.P.T)), M], format="csr").T.tocsr()
    K = sp.vstack([top, _widened(M, len(program.h))], format="csr")
    K.eliminate_zeros()
    return K


def _widened(M: Any, columns: int) -> Any:
    return sp.csr_array((M.data, M.indices, M.indptr), shape=(M.shape[0], M.shape[1] + columns))


def _diagnosed(program: Program, failed: Answer, limits: Limits) -> Answer:
    """Two LPs that always have an optimum say whether this program is infeasible or unbounded."""
    P, q, M, h, equalities = program.P, program.q, program.M, program.h, program.equalities
    n, limits = len(q), replace(limits, tol=1e-11)

    def solved(q: Vector, M: Any, h: Vector, equalities: int) -> Answer:
        path = _CentralPath(Program(sp.csr_array((len(q), len(q))), q, M.tocsr(), h, equalities, offset=1.0))
        return path.unscaled(path.follow(limits))

    # Minimise t >= 0 over M x + t relief + s = h, which x = 0 meets at t = 1.
    size = _distance_from_zero(h, equalities)
    relief = np.concatenate([h[:equalities], np.minimum(h[equalities:], 0) - size])
    relaxed = sp.block_array([[M, relief[:, None]], [None, -np.ones((1, 1))]])
    nearest = solved(np.append(np.zeros(n), 1.0), relaxed / size, np.append(h / size, 0.0), equalities)
    z = nearest.z[:-1]
    if -h @ z > _WITNESS * size and _largest(z @ M) * size <= _WITNESS * (-h @ z):
        return replace(failed, status="infeasible", z=z / (-h @ z))

    # Minimise q'd >= -1 over the directions d that no constraint and no curvature stops.
    curved = P[np.flatnonzero(P.diagonal())]
    cone, flat = sp.vstack([curved, M], format="csr"), curved.shape[0] + equalities
    steepest = solved(2 * q, sp.vstack([cone, -q[None, :]]), np.append(np.zeros(cone.shape[0]), 1.0), flat)
    drift = cone @ steepest.x
    is_ray = q @ steepest.x < -0.5 and max(_largest(drift[:flat]), drift[flat:].max(initial=0)) <= _WITNESS
    if is_ray and nearest.x[-1] <= _WITNESS and nearest.status in ("optimal", "inaccurate"):
        return replace(failed, status="unbounded", x=steepest.x)
    return replace(failed, status="limit") if time.perf_counter() >= limits.deadline else failed
