"""Sequential minimal optimisation, on working sets, with shrinking and a bounded cache.

Pairs are chosen by the second-order rule of Fan, Chen and Lin (2005), inside a working set whose kernel
block fits in the processor's cache. One kernel sum then carries the changes to the other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, Point
from marginqp.solvers.screening import largest
from marginqp.solvers.spaces import KernelSpace, Stored, flat_rows

#: A position rides in the low bits of a float, which turns an argmax into a maximum that vectorises.
_POSITION = 4095
MAX_WORKING_SET = _POSITION
BARRIER_STEPS = 20
#: On this few rows, pairs cost less than the checks between their bursts.
TINY = 100
#: One pair costs about this many multiply-adds for each row of the working set.
_PAIR_COST = 60


@compiled(inline="always")
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@compiled(inline="always")
def _key(value: float, position: int) -> int:
    """An integer that sorts as `value` does."""
    bits = _bits(value)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_POSITION) | position


@compiled(nogil=True, error_model="numpy", fastmath={"contract"})
def _pairs(K: Vector, stride: int, state: Any, group: Index, groups: int, accuracy: float, most: int) -> int:
    """Improve pairs in place until no violation passes `accuracy`. Returns how many."""
    beta, residual, lower, upper, ridge, diagonal = state[0], state[1], state[2], state[3], state[4], state[5]
    rise, fall = state[6], state[7]  # 0 where a row can move that way, and -inf where it cannot
    size, steps, settled, turn = len(beta), 0, 0, 0
    while settled < groups and steps < most:
        top = -(2**63)
        for k in range(size):
            rise[k] = 0.0 if group[k] == turn and beta[k] < upper[k] else -np.inf
            fall[k] = 0.0 if group[k] == turn and beta[k] > lower[k] else -np.inf
            top = max(top, _key(residual[k] + rise[k], k))
        settled += 1
        for _ in range(most - steps if groups == 1 else 8):
            i = top & _POSITION
            row_i, highest, own = K[i * stride :], residual[i] + rise[i], diagonal[i]
            best, widest, floor = 0, 0, 1e-14 * own + 1e-300
            for k in range(size):
                apart = highest - residual[k] + fall[k]
                apart = apart if apart > 0 else 0.0
                curvature = own + diagonal[k] - 2 * row_i[k]
                gain = apart * apart / (curvature if curvature > floor else floor)
                best = max(best, (_bits(gain) & ~_POSITION) | k)
                widest = max(widest, _bits(apart))
            if np.int64(widest).view(np.float64) <= accuracy:
                break
            j = best & _POSITION
            row_j, room_i, room_j = K[j * stride :], upper[i] - beta[i], beta[j] - lower[j]
            step = min((highest - residual[j]) / max(own + diagonal[j] - 2 * row_i[j], floor), room_i, room_j)
            beta[i] = upper[i] if step == room_i else beta[i] + step
            beta[j] = lower[j] if step == room_j else beta[j] - step
            rise[i], fall[i] = 0.0 if beta[i] < upper[i] else -np.inf, 0.0
            rise[j], fall[j] = 0.0, 0.0 if beta[j] > lower[j] else -np.inf
            residual[i] -= step * ridge[i]
            residual[j] += step * ridge[j]
            top = -(2**63)
            for k in range(size):
                residual[k] -= step * (row_i[k] - row_j[k])
                top = max(top, _key(residual[k] + rise[k], k))
            steps, settled = steps + 1, 0
            if groups == 1:
                settled = 1
        turn = (turn + 1) % groups
    return steps


def factoring_cost(rows: int) -> float:
    """Of forming and factoring a kernel block, in the multiply-adds of `Smo.work`."""
    return rows**3 / 2 + 1000 * rows**2


@dataclass
class Smo:
    monitor: Monitor
    working_set: int = 512
    cache_bytes: float = 2e8
    #: Multiply-adds so far: a clock that gives the same answer on every run.
    work: float = 0.0
    #: Solves a shrunk problem exactly, once pairs have cost as much as that does.
    rescue: Callable[[BoxQP, KernelSpace], Point] | None = None

    def solve(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, accuracy: float, most_work: float
    ) -> tuple[Point, float]:
        """From a feasible `beta`, until the largest violation is `accuracy` or `work` passes `most_work`."""
        beta, recent, rounds = beta.copy(), np.empty(0, dtype=np.intp), 0
        while True:
            gradient = problem.target - space.scores_at(beta) - problem.ridge * beta
            rise = np.where(beta < problem.upper, gradient, -np.inf)
            fall = np.where(beta > problem.lower, gradient, np.inf)
            offsets, spread = _offsets(problem, rise, fall)
            point = Point(beta, None, offsets)
            self.monitor.step("SMO", point)
            if not spread > accuracy or self.work >= most_work:
                return point, spread
            shift = problem.per_row(offsets)
            rise, fall = rise - shift, shift - fall
            rounds += 1
            in_play = np.flatnonzero(np.maximum(rise, fall) > -spread / 4)
            if rounds > 1 and problem.n > 2 * self.working_set and len(in_play) < problem.n / 2:
                before = beta[in_play]
                beta[in_play] = self._shrunk(
                    problem, space, beta, in_play, max(accuracy, spread / 50), most_work
                )
                changed, rounds = int((beta[in_play] != before).sum()), 0
            else:
                rows, recent = self._select(rise, fall, recent)
                changed = self._improve(
                    problem, space, beta, rows, (gradient - shift)[rows], spread, accuracy
                )
            self.work += problem.n * (changed * space.values.value_cost + 300) + 1e7
            if not changed:
                return point, spread

    def _shrunk(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, rows: Index, accuracy: float, most_work: float
    ) -> Vector:
        """Leave out the rows that a bound holds firmly. The kernel values among the others are the cache."""
        free = problem.inside(beta)
        store = 8 * len(rows) ** 2 <= self.cache_bytes and not isinstance(space.values, Stored)
        store &= free * (space.values.value_cost - Stored.value_cost) > 5 * len(rows)
        part = problem.restricted(rows, beta), space.restricted(rows, beta, store)
        price = BARRIER_STEPS * factoring_cost(len(rows)) if self.rescue else np.inf
        with self.monitor.within(rows, beta):
            point, spread = self.solve(*part, beta[rows], accuracy, min(most_work, self.work + price / 4))
            if self.rescue and spread > accuracy and self.work < most_work:
                self.work += price
                point = self.rescue(*part)
        return point.beta

    def _select(self, rise: Vector, fall: Vector, recent: Index) -> tuple[Index, Index]:
        """The worst violators in each direction, and the newest half of the last set, against zigzags."""
        if len(rise) <= 1.5 * self.working_set:
            return np.arange(len(rise)), recent
        each = (self.working_set - len(recent)) // 2
        least = -fall.max(), -rise.max()
        rise[recent] = fall[recent] = -np.inf
        # Only a row that forms a violating pair with the other side's worst is worth a place.
        sides = [(np.flatnonzero(side > bar), side) for side, bar in zip((rise, fall), least, strict=True)]
        fresh = np.union1d(*(rows[largest(side[rows], each)] for rows, side in sides))
        return np.union1d(fresh, recent), fresh[:: 1 if len(recent) else 2]

    def _improve(
        self,
        problem: BoxQP,
        space: KernelSpace,
        beta: Vector,
        rows: Index,
        residual: Vector,
        spread: float,
        accuracy: float,
    ) -> int:
        size, whole = len(rows), len(rows) == problem.n
        block, group = space.matrix if whole else space.block(rows, rows), problem.group[rows]
        ridge = problem.ridge[rows]
        state = np.empty((8, size))
        state[:6] = (
            beta[rows],
            residual,
            problem.lower[rows],
            problem.upper[rows],
            ridge,
            space.diagonal[rows] + ridge,
        )
        if not len(problem.totals):  # with no equality, a free row of zeros takes up the other half of a pair
            block, group = np.pad(block, (0, 1)), np.append(group, 0)
            state = np.column_stack([state, [0, 0, -np.inf, np.inf, 0, 0, 0, 0]])
        goal, most = (
            max(accuracy / 2, spread * (0.15 if not whole else 1e-3 if size > TINY else 0)),
            (30 if whole else 8) * size + 500,
        )
        steps = _pairs(
            flat_rows(block), block.strides[0] // 8, state, group, max(len(problem.totals), 1), goal, most
        )
        self.work += size * (steps * _PAIR_COST + (0 if whole else size * space.values.value_cost))
        changed = int((beta[rows] != state[0, :size]).sum())
        beta[rows] = state[0, :size]
        return changed


def _offsets(problem: BoxQP, rise: Vector, fall: Vector) -> tuple[Vector, float]:
    """Each group's offset, midway between its worst violators, and the widest such spread."""
    if not len(problem.totals):
        return np.zeros(0), 2 * max(rise.max(), -fall.min())
    groups = [slice(None)] if len(problem.totals) == 1 else list(problem.members > 0)
    ends = np.array([(rise[rows].max(initial=-np.inf), fall[rows].min(initial=np.inf)) for rows in groups])
    middles = np.where(np.isfinite(ends), ends, ends[:, ::-1]).mean(axis=1)
    return np.where(np.isfinite(middles), middles, 0.0), float((ends[:, 0] - ends[:, 1]).max())
