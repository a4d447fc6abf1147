"""Sequential minimal optimisation, on working sets, with shrinking and a bounded cache.

Pairs are chosen by the second-order rule of Fan, Chen and Lin (2005), inside a working set whose kernel
block fits in the processor's cache. One kernel sum then carries the changes to the other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.combined import LowRank
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.rows import Gram, fetch
from marginqp.solvers.screening import largest
from marginqp.solvers.spaces import KernelSpace, Stored, stored_operator

#: A position rides in the low bits of a float, which turns an argmax into a maximum that vectorises.
_POSITION = 4095
MAX_WORKING_SET = _POSITION
BARRIER_STEPS = 20
#: On this few rows, pairs cost less than the checks between their bursts.
TINY = 100
#: One pair costs about this many multiply-adds for each row of the working set.
_PAIR_COST = 60
#: The weight of an equality that pairs do not keep, as a share of the mean K(x, x).
_PENALTY = 0.1


@compiled(inline="always")
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@compiled(inline="always")
def _key(value: float, position: int) -> int:
    """An integer that sorts as `value` does."""
    bits = _bits(value)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_POSITION) | position


@compiled(fastmath={"contract"})
def pairs(K: Gram, state: Dense, group: Index, groups: int, accuracy: float, most: int) -> int:
    """Improve pairs in place until no violation passes `accuracy`. Returns how many."""
    cache, places = K.cache, K.places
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
            if places[i] < 0:
                fetch(K, i, np.intp(-1))
            row_i, highest, own = cache[places[i] :], residual[i] + rise[i], diagonal[i]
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
            if places[j] < 0:
                fetch(K, j, i)
            row_j, room_i, room_j = cache[places[j] :], upper[i] - beta[i], beta[j] - lower[j]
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
    return rows**3 / 6 + 400 * rows**2


@dataclass
class Smo:
    monitor: Monitor
    working_set: int = 512
    cache_bytes: float = 2e8
    #: Multiply-adds so far: a clock that gives the same answer on every run.
    work: float = 0.0
    #: Solves a shrunk problem exactly, once pairs have cost as much as that does.
    rescue: Callable[[BoxQP, KernelSpace], BoxPoint] | None = None
    #: Where the equalities overlap: the augmented kernel, the offsets so far, and by how much they last
    #: missed.
    _relaxed: tuple[KernelSpace, Vector] | None = None
    _missed: float = 1.0

    def solve(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, accuracy: float, most_work: float
    ) -> tuple[BoxPoint, float]:
        """From a feasible `beta`, until the largest violation is `accuracy` or `work` passes `most_work`."""
        if problem.group is None:
            return self._by_multipliers(problem, space, beta, accuracy, most_work)
        beta, recent, rounds = beta.copy(), np.empty(0, dtype=np.intp), 0
        while True:
            gradient = problem.target - space.scores_at(beta) - problem.ridge * beta
            rise, fall, offsets, spread = violators(
                gradient, beta, problem.lower, problem.upper, problem.group, len(problem.totals)
            )
            point = BoxPoint(beta, None, offsets)
            self.monitor.step("SMO", point)
            if not spread > accuracy or self.work >= most_work:
                return point, spread
            rounds += 1
            in_play = np.flatnonzero(np.maximum(rise, fall) > -spread / 4)
            if rounds > 1 and problem.n > 2 * self.working_set and len(in_play) < problem.n / 2:
                before = beta[in_play]
                beta[in_play] = self._shrunk(
                    problem, space, beta, in_play, max(accuracy, spread / 50), most_work
                )
                changed, rounds = int((beta[in_play] != before).sum()), 0
            else:
                rows, recent = self._select(rise, fall, recent, problem.one_group)
                changed = self._improve(problem, space, beta, rows, gradient[rows], spread, accuracy)
            self.work += problem.n * (changed * space.values.value_cost + 300) + 1e7
            if not changed:
                return point, spread

    def _by_multipliers(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, accuracy: float, most_work: float
    ) -> tuple[BoxPoint, float]:
        """Pairs keep one plain sum. The other equalities go into an augmented Lagrangian, as features."""
        plain = [g for g, row in enumerate(problem.members) if np.isin(row, (0, 1)).all()]
        paired = sorted(plain, key=lambda g: -problem.members[g].sum())[:1]
        others = np.setdiff1d(np.arange(len(problem.totals)), paired)
        rows, totals = problem.members[others], problem.totals[others]
        penalties = _PENALTY * (space.diagonal.mean() or 1.0) / np.mean(rows**2, axis=1)
        if self._relaxed is None:
            extra = rows.T * np.sqrt(penalties)
            diagonal = space.diagonal + (extra**2).sum(axis=1)
            self._relaxed = (
                KernelSpace(LowRank(space.values, extra, extra), diagonal),
                np.zeros(len(problem.totals)),
            )
        relaxed_space, offsets = self._relaxed
        group = (problem.members[paired] == 0).sum(axis=0)
        relaxed = replace(
            problem, members=problem.members[paired], totals=problem.totals[paired], group=group
        )
        goal = max(accuracy, self._missed / 10)
        while True:
            target = problem.target - (offsets[others] - penalties * totals) @ rows
            point, spread = self.solve(replace(relaxed, target=target), relaxed_space, beta, goal, most_work)
            beta, change = point.beta, penalties * (rows @ point.beta - totals)
            offsets[paired], offsets[others] = point.offsets, offsets[others] + change
            self._missed = max(spread, float(np.abs(change @ rows).max()))
            if self._missed <= accuracy or self.work >= most_work:
                break
            goal = max(accuracy, min(goal, self._missed / 10))
        space.remember(beta, relaxed_space.scores_at(beta) - (penalties * (rows @ beta)) @ rows)
        return BoxPoint(problem.feasible(beta), None, offsets.copy()), self._missed

    def _shrunk(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, rows: Index, accuracy: float, most_work: float
    ) -> Vector:
        """Leave out the rows that a bound holds firmly. The kernel values among the others are the cache."""
        free = problem.inside(beta)
        store = 8 * len(rows) ** 2 <= self.cache_bytes and not isinstance(space.values, Stored)
        store &= free * (space.values.value_cost - Stored.value_cost) > 5 * len(rows)
        store &= free * max(1.5, free / 200) > len(rows)  # about how many rows of it will be used
        part = problem.restricted(rows, beta), space.restricted(rows, beta, store)
        price = BARRIER_STEPS * factoring_cost(len(rows)) if self.rescue else np.inf
        with self.monitor.within(rows, beta):
            point, spread = self.solve(*part, beta[rows], accuracy, min(most_work, self.work + price / 4))
            if self.rescue and spread > accuracy and self.work < most_work:
                self.work += price
                point = self.rescue(*part)
        return point.beta

    def _select(self, rise: Vector, fall: Vector, recent: Index, one_group: bool) -> tuple[Index, Index]:
        """The worst violators in each direction, and the newest half of the last set, against zigzags."""
        if len(rise) <= 1.5 * self.working_set:
            return np.arange(len(rise)), recent
        each = (self.working_set - len(recent)) // 2
        least = (-fall.max(), -rise.max()) if one_group else (min(-fall.max(), 0.0), min(-rise.max(), 0.0))
        rise[recent] = fall[recent] = -np.inf
        # Only a row that forms a violating pair with the other side's worst is worth a place.
        sides = [(np.flatnonzero(side > bar), side) for side, bar in zip((rise, fall), least, strict=True)]
        chosen = np.zeros(len(rise), dtype=bool)
        for rows, side in sides:
            chosen[rows[largest(side[rows], each)]] = True
        fresh = np.flatnonzero(chosen)
        chosen[recent] = True
        return np.flatnonzero(chosen), fresh[:: 1 if len(recent) else 2]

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
        assert problem.group is not None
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
        groups = len(problem.totals)
        if group.max() == groups:  # for rows in no equality, a free row of zeros is the other half of a pair
            block, group, groups = np.pad(block, (0, 1)), np.append(group, groups), groups + 1
            state = np.column_stack([state, [0, 0, -np.inf, np.inf, 0, 0, 0, 0]])
        goal, most = (
            max(accuracy / 2, spread * (0.15 if not whole else 1e-3 if size > TINY else 0)),
            (30 if whole else 8) * size + 500,
        )
        steps = pairs(stored_operator(block, state[5]), state, group, groups, goal, most)
        self.work += size * (steps * _PAIR_COST + (0 if whole else size * space.values.value_cost))
        changed = int((beta[rows] != state[0, :size]).sum())
        beta[rows] = state[0, :size]
        return changed


@compiled()
def violators(
    gradient: Vector, beta: Vector, lower: Vector, upper: Vector, group: Index, count: int
) -> tuple[Vector, Vector, Vector, float]:
    """How hard each row is pulled up and down, the offsets, and the widest spread of a group's pulls.

    An offset is midway between its group's worst violators. It is taken from `gradient`, in place.
    """
    rise, fall, offsets = np.empty(len(beta)), np.empty(len(beta)), np.zeros(count + 1)
    for k in range(len(beta)):
        pull = gradient[k]
        rise[k], fall[k] = pull if beta[k] < upper[k] else -np.inf, -pull if beta[k] > lower[k] else -np.inf
    spread = -np.inf
    for g in range(count + 1):
        up = down = -np.inf
        for k in range(len(beta)):
            if group[k] == g:
                up, down = rise[k] if rise[k] > up else up, fall[k] if fall[k] > down else down
        if g == count:  # rows in no equality have no offset
            up = down = up if up > down else down
        elif up > -np.inf:
            offsets[g] = (up - down) / 2 if down > -np.inf else up
        elif down > -np.inf:
            offsets[g] = -down
        spread = up + down if up + down > spread else spread
    for k in range(len(beta)):
        offset = offsets[group[k]]
        gradient[k], rise[k], fall[k] = gradient[k] - offset, rise[k] - offset, fall[k] + offset
    return rise, fall, offsets[:count], spread
