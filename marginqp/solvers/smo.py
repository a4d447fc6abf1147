"""Sequential minimal optimisation (SMO) for the QP of `problem.py`, with shrinking and a bounded cache.

Each step raises one beta and lowers another of its group, which keeps their sum. The *violation* of a point
is that of its maximal violating pair: the largest residual that can rise, less the least that can fall.

Pairs are chosen by the second-order rule of Fan, Chen and Lin (2005), inside a working set whose kernel
block fits in the processor's cache. One kernel sum then carries the changes to the other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.handover import TIGHTENING, barrier_cost
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.operators import Gram, fetch
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.screening import largest
from marginqp.solvers.spaces import KernelSpace, StoredValues, stored_operator
from marginqp.solvers.term_kernels import LowRank

#: A position rides in the low bits of a float, which turns an argmax into a maximum that vectorises.
_POSITION = 4095
MAX_WORKING_SET = _POSITION
#: On this few rows, pairs cost less than the checks between runs of them.
TINY = 100
#: The lines of the table that `pairs` works on. The last two are 0 where a row can move that way, else -inf.
BETA, RESIDUAL, LOWER, UPPER, RIDGE, DIAGONAL, _RISE, _FALL = range(8)
LINES = 8
#: With several groups, each gets this many pairs in its turn.
_PAIRS_IN_TURN = 8
#: A working set is left once its violation is down to this share, since the rows outside it then matter more.
#: One that holds every row goes on to the second.
_SET_SHARE, _WHOLE_SHARE = 0.15, 1e-3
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
    beta, residual, lower, upper = state[BETA], state[RESIDUAL], state[LOWER], state[UPPER]
    ridge, diagonal, rise, fall = state[RIDGE], state[DIAGONAL], state[_RISE], state[_FALL]
    size, steps, settled, turn = len(beta), 0, 0, 0
    while settled < groups and steps < most:
        top = -(2**63)
        for k in range(size):
            rise[k] = 0.0 if group[k] == turn and beta[k] < upper[k] else -np.inf
            fall[k] = 0.0 if group[k] == turn and beta[k] > lower[k] else -np.inf
            top = max(top, _key(residual[k] + rise[k], k))
        settled += 1
        for _ in range(most - steps if groups == 1 else _PAIRS_IN_TURN):
            # i has the largest residual that can rise, and j is the partner with which it gains most.
            i = top & _POSITION
            if places[i] < 0:
                fetch(K, i, np.intp(-1))
            row_i, highest, own = cache[places[i] :], residual[i] + rise[i], diagonal[i]
            best, widest, floor = 0, 0, 1e-14 * own + 1e-300
            for k in range(size):
                difference = highest - residual[k] + fall[k]
                difference = difference if difference > 0 else 0.0
                curvature = own + diagonal[k] - 2 * row_i[k]
                gain = difference * difference / (curvature if curvature > floor else floor)
                best = max(best, (_bits(gain) & ~_POSITION) | k)
                widest = max(widest, _bits(difference))
            if np.int64(widest).view(np.float64) <= accuracy:
                break
            j = best & _POSITION
            if places[j] < 0:
                fetch(K, j, i)
            row_j, room_i, room_j = cache[places[j] :], upper[i] - beta[i], beta[j] - lower[j]
            curvature = max(own + diagonal[j] - 2 * row_i[j], floor)
            step = min((highest - residual[j]) / curvature, room_i, room_j)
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


@dataclass
class SMOSolver:
    """The outer loop, which chooses working sets for `pairs` and shrinks the problem."""

    monitor: Monitor
    working_set: int = 512
    cache_bytes: float = 2e8
    #: Multiply-adds so far: a clock that gives the same answer on every run.
    work: float = 0.0
    #: Solves a shrunk problem exactly, once pairs have cost as much as that does.
    exact_solver: Callable[[BoxQP, KernelSpace], BoxPoint] | None = None
    #: Where the equalities overlap: the kernel of the augmented Lagrangian, and the offsets so far.
    _relaxed: tuple[KernelSpace, Vector] | None = None
    #: That method's latest violation.
    _violation: float = 1.0

    def solve(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, accuracy: float, most_work: float
    ) -> tuple[BoxPoint, float]:
        """From a feasible `beta`, until the largest violation is `accuracy` or `work` passes `most_work`."""
        if problem.group is None:
            return self._by_multipliers(problem, space, beta, accuracy, most_work)
        beta, recent, rounds = beta.copy(), np.empty(0, dtype=np.intp), 0
        while True:
            gradient = problem.target - space.scores_at(beta) - problem.ridge * beta
            rise, fall, offsets, violation = violators(
                gradient, beta, problem.lower, problem.upper, problem.group, len(problem.totals)
            )
            point = BoxPoint(beta, None, offsets)
            self.monitor.step("SMO", point)
            if not violation > accuracy or self.work >= most_work:
                return point, violation
            rounds += 1
            # Shrinking leaves out each row whose bound has a large multiplier, if that halves the problem.
            in_play = np.flatnonzero(np.maximum(rise, fall) > -violation / 4)
            if rounds > 1 and problem.n > 2 * self.working_set and len(in_play) < problem.n / 2:
                before, goal = beta[in_play], max(accuracy, violation / TIGHTENING)
                beta[in_play] = self._shrunk(problem, space, beta, in_play, goal, most_work)
                changed, rounds = int((beta[in_play] != before).sum()), 0
            else:
                rows, recent = self._select(rise, fall, recent, problem.one_group)
                changed = self._improve(problem, space, beta, rows, gradient[rows], violation, accuracy)
            self.work += problem.n * (changed * space.values.value_cost + 300) + 1e7
            if not changed:
                return point, violation

    def _by_multipliers(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, accuracy: float, most_work: float
    ) -> tuple[BoxPoint, float]:
        """Pairs keep one plain sum. The other equalities go into an augmented Lagrangian, as features."""
        plain = [g for g, row in enumerate(problem.equalities) if np.isin(row, (0, 1)).all()]
        paired = sorted(plain, key=lambda g: -problem.equalities[g].sum())[:1]
        others = np.setdiff1d(np.arange(len(problem.totals)), paired)
        rows, totals = problem.equalities[others], problem.totals[others]
        penalties = _PENALTY * (space.diagonal.mean() or 1.0) / np.mean(rows**2, axis=1)
        if self._relaxed is None:
            extra = rows.T * np.sqrt(penalties)
            diagonal = space.diagonal + (extra**2).sum(axis=1)
            self._relaxed = (
                KernelSpace(LowRank(space.values, extra, extra), diagonal),
                np.zeros(len(problem.totals)),
            )
        relaxed_space, offsets = self._relaxed
        group = (problem.equalities[paired] == 0).sum(axis=0)
        relaxed = replace(
            problem, equalities=problem.equalities[paired], totals=problem.totals[paired], group=group
        )
        goal = max(accuracy, self._violation / 10)
        while True:
            target = problem.target - (offsets[others] - penalties * totals) @ rows
            point, violation = self.solve(
                replace(relaxed, target=target), relaxed_space, beta, goal, most_work
            )
            beta, change = point.beta, penalties * (rows @ point.beta - totals)
            offsets[paired], offsets[others] = point.offsets, offsets[others] + change
            self._violation = max(violation, float(np.abs(change @ rows).max()))
            if self._violation <= accuracy or self.work >= most_work:
                break
            goal = max(accuracy, min(goal, self._violation / 10))
        space.remember(beta, relaxed_space.scores_at(beta) - (penalties * (rows @ beta)) @ rows)
        return BoxPoint(problem.feasible(beta), None, offsets.copy()), self._violation

    def _shrunk(
        self, problem: BoxQP, space: KernelSpace, beta: Vector, rows: Index, accuracy: float, most_work: float
    ) -> Vector:
        """Solve for `rows` alone. The kernel values among them are stored, if that fits and pays."""
        free = problem.free_count(beta)
        fits = 8 * len(rows) ** 2 <= self.cache_bytes and not isinstance(space.values, StoredValues)
        quicker = free * (space.values.value_cost - StoredValues.value_cost) > 5 * len(rows)
        rows_read = free * max(1.5, free / 200)  # an estimate
        store = fits and quicker and rows_read > len(rows)
        part = problem.restricted(rows, beta), space.restricted(rows, beta, store)
        exact_cost = barrier_cost(len(rows)) if self.exact_solver else np.inf
        with self.monitor.within(rows, beta):
            point, violation = self.solve(
                *part, beta[rows], accuracy, min(most_work, self.work + exact_cost / 4)
            )
            if self.exact_solver and violation > accuracy and self.work < most_work:
                self.work += exact_cost
                point = self.exact_solver(*part)
        return point.beta

    def _select(self, rise: Vector, fall: Vector, recent: Index, one_group: bool) -> tuple[Index, Index]:
        """The worst violators in each direction, and the newest half of the last set, against zigzags."""
        if len(rise) <= 1.5 * self.working_set:  # too few would be left out to repay the choice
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
        violation: float,
        accuracy: float,
    ) -> int:
        """Run `pairs` on the working set `rows`, in place. Returns how many betas changed."""
        assert problem.group is not None
        size, whole = len(rows), len(rows) == problem.n
        block = space.matrix if whole else space.block(rows, rows)
        group, state = problem.group[rows], np.empty((LINES, size))
        state[BETA], state[RESIDUAL] = beta[rows], residual
        state[LOWER], state[UPPER] = problem.lower[rows], problem.upper[rows]
        state[RIDGE] = ridge = problem.ridge[rows]
        state[DIAGONAL] = space.diagonal[rows] + ridge
        groups = len(problem.totals)
        if group.max() == groups:  # for rows in no equality, a free row of zeros is the other half of a pair
            block, group, groups = np.pad(block, (0, 1)), np.append(group, groups), groups + 1
            state = np.column_stack([state, [0, 0, -np.inf, np.inf, 0, 0, 0, 0]])
        if whole:
            share, most = _WHOLE_SHARE if size > TINY else 0, 30 * size + 500
        else:
            share, most = _SET_SHARE, 8 * size + 500
        goal = max(accuracy / 2, violation * share)
        steps = pairs(stored_operator(block, state[DIAGONAL]), state, group, groups, goal, most)
        self.work += size * (steps * _PAIR_COST + (0 if whole else size * space.values.value_cost))
        changed = int((beta[rows] != state[BETA, :size]).sum())
        beta[rows] = state[BETA, :size]
        return changed


@compiled()
def violators(
    gradient: Vector, beta: Vector, lower: Vector, upper: Vector, group: Index, count: int
) -> tuple[Vector, Vector, Vector, float]:
    """Each row's violation upward and downward, the offsets, and the largest violation of a pair.

    An offset is midway between its group's worst violators. It is taken from `gradient`, in place.
    """
    rise, fall, offsets = np.empty(len(beta)), np.empty(len(beta)), np.zeros(count + 1)
    for k in range(len(beta)):
        residual = gradient[k]
        rise[k] = residual if beta[k] < upper[k] else -np.inf
        fall[k] = -residual if beta[k] > lower[k] else -np.inf
    violation = -np.inf
    for g in range(count + 1):
        up = down = -np.inf
        for k in range(len(beta)):
            if group[k] == g:
                up = rise[k] if rise[k] > up else up
                down = fall[k] if fall[k] > down else down
        if g == count:  # rows in no equality have no offset
            up = down = up if up > down else down
        elif up > -np.inf:
            offsets[g] = (up - down) / 2 if down > -np.inf else up
        elif down > -np.inf:
            offsets[g] = -down
        violation = up + down if up + down > violation else violation
    for k in range(len(beta)):
        offset = offsets[group[k]]
        gradient[k], rise[k], fall[k] = gradient[k] - offset, rise[k] - offset, fall[k] + offset
    return rise, fall, offsets[:count], violation
