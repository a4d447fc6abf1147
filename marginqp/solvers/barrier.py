"""The interior-point method for the box QP: O(n d^2) a step on features, O(n^3) on kernel values.

Each finite bound has a slack, side * (beta - bound), and a multiplier. A row's first bound is in the first n
entries of these, and its second, if any row has two, in the next n. An entry with no bound has the side 0.
"""

from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.mehrotra import _corrector, _reach
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import DONE, NO_OPTIMUM, PAUSED, Box, BoxPoint, BoxQP, NoOptimum
from marginqp.solvers.products import outer_products, times
from marginqp.solvers.rows import NO_NUMBERS, ROWS, Operator, drift, rescore
from marginqp.solvers.spaces import Features, KernelSpace, Space
from marginqp.solvers.triangles import LEAST_NUDGE, MOST_NUDGE, back_substitute, factor, forward_substitute

#: By this relative gap it has told the bounds that hold from the others.
CROSSOVER_GAP = 1e-7
#: The slacks and multipliers of this many steps are kept, to see which of the two is heading for 0.
_KEPT = 4
_MOST_STEPS = 200
#: The entries of `BarrierIterate.numbers`. The gaps of the kept steps follow them.
STEPS, _INFEASIBILITY, _IDLE, _LEAST_GAP, _BOOSTS, _BOUNDED, _GAPS = range(7)
#: From this many multiply-adds, the normal equations are formed on several threads.
_WORTH_THREADS = 2e6
_NO_MATRIX = np.zeros((0, 0))


class BarrierIterate(NamedTuple):
    beta: Vector
    w: Vector
    offsets: Vector
    #: The offsets are folded into the target, so that scores far below 1 keep their digits.
    target: Vector
    scores: Vector
    #: The ridge, or for a row with no bound and no ridge a slight pull, so that its step is finite.
    least_diagonal: Vector
    #: The inverse of the diagonal that the barrier and the ridge add to K.
    weights: Vector
    side: Vector
    #: Step t is in line t % _KEPT.
    slacks: Dense
    multipliers: Dense
    numbers: Vector


def interior_point(
    problem: BoxQP, space: Space, monitor: Monitor, accuracy: float, guess: BoxPoint | None, patient: bool
) -> BoxPoint:
    """A point within `accuracy`, with each beta that is heading for a bound put exactly on it.

    `guess` gives w and the offsets to start from. Unless `patient`, it takes runaway betas for `NoOptimum`,
    though hulls that nearly touch look the same for a while.
    """
    box, K, linear = problem.box, space.operator, isinstance(space, Features)
    if isinstance(space, KernelSpace):  # rows that are held fixed leave scores of their own
        box = box._replace(target=box.target - space.scores_at(np.zeros(problem.n)))
    w, offsets = np.zeros(space.d if isinstance(space, Features) else 0), np.zeros(len(problem.totals))
    if guess is not None:
        w, offsets = NO_NUMBERS if guess.w is None else guess.w.copy(), guess.offsets.copy()
    state = begin(box, K, w, offsets)
    point, status = BoxPoint(state.beta, w if linear else None, offsets), PAUSED
    threaded = isinstance(space, Features) and space.row_cost * problem.n > _WORTH_THREADS
    while status == PAUSED:
        monitor.check(point)
        before, normal = state.numbers[STEPS], _NO_MATRIX
        if threaded:
            normal = space.outer_products(state.weights, problem.members)  # type: ignore[union-attr]
        status = advance(box, K, state, accuracy, problem.hard and not patient, monitor.burst, normal)
        monitor.step("interior point", point, int(state.numbers[STEPS] - before))
    if status == NO_OPTIMUM:
        raise NoOptimum
    return point._replace(beta=problem.feasible(state.beta, state.target - state.scores))


@compiled()
def begin(box: Box, K: Operator, w: Vector, offsets: Vector) -> BarrierIterate:
    """From well inside the box. It takes `w` and the offsets for its own."""
    lower, upper, ridge, n = box.lower, box.upper, box.ridge, len(box.target)
    size, curvature, boxed = 0.0, 0.0, 0
    for i in range(n):
        size, curvature = size + K.diagonal[i] / n, curvature + ridge[i] / n
        boxed += upper[i] - lower[i] < np.inf
    unit, count = 1 / (size + curvature) if size + curvature else 1.0, 2 * n if boxed else n
    beta, target, scores, least_diagonal = np.empty(n), np.empty(n), np.zeros(n), np.empty(n)
    side, slacks, multipliers = np.zeros(count), np.empty((_KEPT, count)), np.empty((_KEPT, count))
    farthest = 0.0
    for i in range(n):
        below, above = lower[i] > -np.inf, upper[i] < np.inf
        low = lower[i] if below else (upper[i] if above else unit) - 2 * unit
        beta[i] = (low + (upper[i] if above else low + 2 * unit)) / 2
        farthest = max(farthest, abs(beta[i] - min(max(0.0, lower[i]), upper[i])))
        loose = not (below or above or ridge[i] > 0)
        least_diagonal[i] = ridge[i] + 1e-8 * (K.diagonal[i] + 1e-8 * size) * loose
        side[i], target[i] = 1.0 if below else -1.0 if above else 0.0, box.target[i]
        if below and above:
            side[n + i] = -1.0
        for g in range(len(offsets)):
            target[i] -= offsets[g] * box.members[g, i]
    # Most rows end at the bound that is nearer to 0. Without a free w, K beta must start modest too.
    share = 0.4 if len(w) or farthest < 2.5e3 * unit else 1e3 * unit / farthest
    for i in range(n if boxed == n else 0):
        least = min(max(0.0, lower[i]), upper[i])
        beta[i] = least + (beta[i] - least) * share
    rescore(K, beta, w, np.zeros(n), scores)
    typical = 0.0
    for i in range(n):
        typical += abs(target[i] - scores[i]) / n
    for k in range(count):
        i = k if k < n else k - n
        slack = beta[i] - lower[i] if side[k] > 0 else upper[i] - beta[i] if side[k] < 0 else 1.0
        multiplier = max(side[k] * (scores[i] - target[i]), 0.0) + (typical if typical else 1.0)
        # A far bound must not dominate the barrier.
        share = min(1.0, 10 * min(beta[i] - lower[i], upper[i] - beta[i]) / slack)
        slacks[0, k], multipliers[0, k] = slack, multiplier * share * abs(side[k])
    numbers = np.zeros(_GAPS + _KEPT)
    numbers[_INFEASIBILITY], numbers[_LEAST_GAP], numbers[_GAPS] = 1.0, np.inf, np.inf
    numbers[_BOUNDED] = boxed == n
    weights = np.empty(n)
    _weigh(slacks[0], multipliers[0], least_diagonal, weights)
    return BarrierIterate(
        beta, w, offsets, target, scores, least_diagonal, weights, side, slacks, multipliers, numbers
    )


@compiled()
def _weigh(slack: Vector, multiplier: Vector, least_diagonal: Vector, weights: Vector) -> None:
    n = len(weights)
    for i in range(n):
        weights[i] = least_diagonal[i] + multiplier[i] / slack[i]
    slack, multiplier = slack[n:], multiplier[n:]
    for i in range(len(slack)):
        weights[i] += multiplier[i] / slack[i]
    for i in range(n):
        weights[i] = 1 / weights[i]


@compiled(fastmath={"contract", "reassoc"})
def advance(
    box: Box,
    K: Operator,
    state: BarrierIterate,
    accuracy: float,
    may_diverge: bool,
    most_work: float,
    normal: Dense,
) -> int:
    """Mehrotra's steps, in place. Given the matrix of the `normal` equations, it takes just one."""
    beta, w, offsets, target, scores, least_diagonal, weights, side, slacks, multipliers, numbers = state
    members, n, d, groups, count = box.members, len(beta), len(w), len(offsets), len(side)
    order, given = d + groups if d else n, len(normal) > 0
    matrix, R = normal if given else np.empty((order, order)), np.empty((order, order))
    added, along, schur = np.zeros(order), np.empty((groups, n)), np.empty((groups, groups))
    lacking, change, d_beta, scored = np.empty(groups), np.empty(d + groups), np.empty(n), np.empty(n)
    d_slack, d_multiplier, work = np.empty(count), np.empty(count), 0.0
    while True:
        now = int(numbers[STEPS]) % _KEPT
        slack, multiplier = slacks[now], multipliers[now]
        if numbers[STEPS] == _MOST_STEPS or not _factor(
            K, members, weights, given, matrix, added, R, along, schur
        ):
            break
        for g in range(groups):
            total = box.totals[g]
            for i in range(n):
                total -= members[g, i] * beta[i]
            lacking[g] = total
        # The predictor aims at slack * multiplier = 0, and shows what the corrector can aim at.
        products, length, left = np.zeros(count), 1.0, 0.0
        for predictor in (True, False):
            for i in range(n):
                d_beta[i] = target[i] - scores[i] - box.ridge[i] * beta[i]
            for first in range(0, 0 if predictor else count, n):
                sides, wanted, room = side[first:], products[first:], slack[first:]
                for i in range(n):
                    wanted[i] *= abs(sides[i]) / room[i]
                    d_beta[i] += sides[i] * wanted[i]
            _solve(K, members, weights, R, along, schur, beta, w, lacking, d_beta, change)
            for first in range(0, count, n):
                sides, moves = side[first:], d_slack[first:]
                for i in range(n):
                    moves[i] = sides[i] * d_beta[i]
            for k in range(count):
                d_multiplier[k] = products[k] - multiplier[k] - multiplier[k] / slack[k] * d_slack[k]
            if predictor:
                length, left, products = _corrector(slack, multiplier, d_slack, d_multiplier)
                if not left > 0 and length > 0:  # there may be no bounds at all
                    left, products = 0.0, np.zeros(count)
        reach = _reach(slack, multiplier, d_slack, d_multiplier) if length else 0.0
        length = min(1.0, (1 - min(0.05, max(left, 1e-3))) * reach)
        if not length > 1e-12:
            break

        numbers[STEPS] += 1
        numbers[_INFEASIBILITY] *= 1 - length
        now, gap, infeasibility = (now + 1) % _KEPT, 0.0, numbers[_INFEASIBILITY]
        new_slack, new_multiplier = slacks[now], multipliers[now]
        for k in range(count):
            new_slack[k] = slack[k] + length * d_slack[k]
            new_multiplier[k] = multiplier[k] + length * d_multiplier[k]
            gap += new_slack[k] * new_multiplier[k]
        numbers[_GAPS + now] = gap
        if numbers[_BOUNDED] and length < 0.1 and infeasibility > 0.5 and numbers[_BOOSTS] < 5:
            # The start was too bold for how far the optimum is. A heavier barrier allows long steps again.
            numbers[_BOOSTS] += 1
            for k in range(count):
                new_multiplier[k] += 30 * gap / count / new_slack[k]
        _weigh(new_slack, new_multiplier, least_diagonal, weights)
        for j in range(d):
            w[j] += length * change[j]
        for g in range(groups):
            step = length * change[d + g]
            offsets[g] += step
            for i in range(n):
                target[i] -= step * members[g, i]
        for i in range(n):
            beta[i] += length * d_beta[i]
        for i in range(0 if d else n):
            scored[i] = scores[i] = 0.0
        rescore(K, beta, w, scored, scores)

        mass, uncancelled, norm, longest = _sizes(beta, w, scores, K.diagonal)
        if may_diverge and mass > 1e9 * norm and mass * longest > 1e9:
            return NO_OPTIMUM  # at an optimum of the hard margin, the two are equal
        # Where the loss dwarfs |w|^2 the gap must be small against the latter, unless w is 0.
        scale = min(max(mass, norm), max(norm, 1e-4 * min(mass, uncancelled)))
        numbers[_IDLE] += 1
        if gap < 0.9 * numbers[_LEAST_GAP] or infeasibility > 1e-3:
            numbers[_IDLE], numbers[_LEAST_GAP] = 0, gap
        if (gap <= accuracy * scale and infeasibility < 1e-6) or numbers[_IDLE] > 6:
            break
        work += 100 * n + ((len(K.values) if len(K) == ROWS else 0) + order * order / 10) * order / 4
        if given or work > most_work:
            return PAUSED
    if may_diverge and numbers[_INFEASIBILITY] > 1e-6:
        return NO_OPTIMUM
    _land_on_bounds(box, beta, side, slacks, multipliers, numbers)
    return DONE


@compiled(fastmath={"contract", "reassoc"})
def _factor(
    K: Operator,
    members: Dense,
    weights: Vector,
    formed: bool,
    matrix: Dense,
    added: Vector,
    R: Dense,
    along: Dense,
    schur: Dense,
) -> bool:
    """R, for the normal equations in w and the offsets, or else for K + diag with the offsets eliminated."""
    n, groups = len(weights), len(members)
    if len(K) == ROWS:
        if not formed:
            for line in matrix:
                for j in range(len(line)):
                    line[j] = 0.0
            outer_products(K.values, K.starts, K.columns, members, weights, np.intp(0), n, matrix)
        for j in range(len(K.base)):
            added[j] = 1.0
        return factor(matrix, added, LEAST_NUDGE, MOST_NUDGE, R)
    for i in range(n):
        line, values, added[i] = matrix[i], K.cache[K.places[i] :], 1 / weights[i]
        for j in range(n):
            line[j] = values[j]
    if not factor(matrix, added, LEAST_NUDGE, MOST_NUDGE, R):
        return False
    inner = np.zeros((groups, groups))
    for g in range(groups):
        for i in range(n):
            along[g, i] = members[g, i]
        forward_substitute(R, along[g])
        for h in range(g + 1):
            for i in range(n):
                inner[h, g] += along[h, i] * along[g, i]
    return factor(inner, np.zeros(groups), LEAST_NUDGE, MOST_NUDGE, schur)


@compiled(fastmath={"contract", "reassoc"})
def _solve(
    K: Operator,
    members: Dense,
    weights: Vector,
    R: Dense,
    along: Dense,
    schur: Dense,
    beta: Vector,
    w: Vector,
    lacking: Vector,
    rhs: Vector,
    change: Vector,
) -> None:
    """(K + diag) d_beta + members' d_offsets = rhs, with the totals met and w back at base + X' beta.

    `rhs` becomes d_beta, and `change` holds the steps in w and in the offsets.
    """
    n, d, ahead = len(beta), len(w), np.empty(len(beta))
    if len(K) == ROWS:
        for i in range(n):
            ahead[i] = beta[i] + weights[i] * rhs[i]
        drift(K, ahead, w, change)
        for i in range(n):
            ahead[i] = weights[i] * rhs[i]
    else:
        members, ahead = along, forward_substitute(R, rhs)
    for g in range(len(members)):
        total = 0.0
        for i in range(n):
            total += members[g, i] * ahead[i]
        change[d + g] = total - lacking[g]
    small = R if d else schur
    back_substitute(small, forward_substitute(small, change))
    for g in range(len(members)):
        step = change[d + g]
        for i in range(n):
            rhs[i] -= step * members[g, i]
    if len(K) == ROWS:
        times(K.values, K.starts, K.columns, change[:d], ahead)
        for i in range(n):
            rhs[i] = (rhs[i] - ahead[i]) * weights[i]
    else:
        back_substitute(R, rhs)


@compiled(fastmath=True)
def _sizes(beta: Vector, w: Vector, scores: Vector, diagonal: Vector) -> tuple[float, float, float, float]:
    """The sum of |beta|, what |w|^2 would be if no two rows cancelled, |w|^2, and the largest K(x, x)."""
    mass = uncancelled = norm = longest = 0.0
    for i in range(len(beta)):
        mass, longest = mass + abs(beta[i]), max(longest, diagonal[i])
        uncancelled += beta[i] * beta[i] * diagonal[i]
    left, right = (w, w) if len(w) else (beta, scores)
    for j in range(len(left)):
        norm += left[j] * right[j]
    return mass, uncancelled, abs(norm), longest


@compiled()
def _land_on_bounds(
    box: Box, beta: Vector, side: Vector, slacks: Dense, multipliers: Dense, numbers: Vector
) -> None:
    """A bound is active if its slack is shrinking faster than its multiplier, whatever their units."""
    steps, gaps, n = int(numbers[STEPS]), numbers[_GAPS:], len(beta)
    now = past = steps % _KEPT
    for back in range(1, min(steps + 1, _KEPT)):
        past = (steps - back) % _KEPT
        if gaps[past] > 30 * gaps[now]:
            break
    for i in range(n):
        room = abs(min(beta[i] - box.lower[i], box.upper[i] - beta[i]))
        for k in range(i, len(side), n):
            bound, slack = box.lower[i] if side[k] > 0 else box.upper[i], slacks[now, k]
            shrinking = slack / slacks[past, k] < min(multipliers[now, k] / multipliers[past, k], 0.5)
            if side[k] and shrinking and slack <= 2 * room + 1e-9 * abs(bound):
                beta[i] = bound
        beta[i] = min(max(beta[i], box.lower[i]), box.upper[i])
