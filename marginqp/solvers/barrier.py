"""Mehrotra's primal-dual interior-point method for the QP of `problem.py`.

`mehrotra.py` has the rules for a step, and `barrier_system.py` its linear algebra.

Each finite bound has a slack, side * (beta - bound), and a multiplier. A row's first bound is in the first n
entries of these, and its second, if any row has two, in the next n. An entry with no bound has the side 0.
"""

from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.barrier_system import factor_system, solve_system
from marginqp.solvers.mehrotra import (
    LEAST_CLEARANCE,
    SHORTEST_STEP,
    corrector,
    distance_to_boundary,
    step_length,
)
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.operators import BY_FEATURES, NO_NUMBERS, Operator, rescore
from marginqp.solvers.problem import DONE, LEAST_SHARE, NO_OPTIMUM, PAUSED, Box, BoxPoint, BoxQP, NoOptimum
from marginqp.solvers.spaces import Features, KernelSpace, Space

#: By this relative gap it has told the bounds that hold from the others.
CROSSOVER_GAP = 1e-7
#: The slacks and multipliers of this many steps are kept, to see which of the two is heading for 0.
_KEPT = 4
_MOST_STEPS = 200
#: The entries of `BarrierIterate.numbers`: the steps, the share of the first residuals that is left, the idle
#: steps, the least gap, the boosts, and whether all rows have two bounds. The kept steps' gaps follow.
STEPS, _INFEASIBILITY, _IDLE, _LEAST_GAP, _BOOSTS, _BOUNDED, _GAPS = range(7)
#: From this many multiply-adds, the normal equations are formed on several threads.
_WORTH_THREADS = 2e6
_NO_MATRIX = np.zeros((0, 0))
#: The weight of the proximal term on a row that has no bound and no ridge, as a share of its K(x, x).
_PROXIMAL = 1e-8
#: A point is feasible once this share of the first residuals is left.
_FEASIBLE = 1e-6
#: A step is idle if the point is nearly feasible and the gap keeps this share. Many in a row end the run.
_NEARLY_FEASIBLE, _IDLE_SHARE, _MOST_IDLE = 1e-3, 0.9, 6
#: After a step shorter than this, the mean complementarity may be raised by this factor, so many times.
_SHORT_STEP, _BOOST, _MOST_BOOSTS = 0.1, 30, 5
#: At an optimum of the hard margin, sum |beta| = |w|^2. This many times more is taken for divergence.
_DIVERGED = 1e9
#: A slack's trend is read over steps in which the gap fell by this factor, if the kept ones reach so far.
_TREND_FALL = 30


class BarrierIterate(NamedTuple):
    beta: Vector
    w: Vector
    offsets: Vector
    #: The offsets are folded into the target, so that scores far below 1 keep their digits.
    target: Vector
    scores: Vector
    #: The ridge, or for a row with no bound and no ridge a proximal term, so that its step is finite.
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

    `guess` gives w and the offsets to start from. Unless `patient`, it takes very large betas for
    `NoOptimum`, though hulls that nearly touch look the same for a while.
    """
    box, K, linear = problem.box, space.operator, isinstance(space, Features)
    if isinstance(space, KernelSpace):  # rows that are held fixed leave scores of their own
        box = box._replace(target=box.target - space.scores_at(np.zeros(problem.n)))
    w, offsets = np.zeros(space.d if isinstance(space, Features) else 0), np.zeros(len(problem.totals))
    if guess is not None:
        w = NO_NUMBERS if guess.w is None else guess.w.copy()
        offsets = guess.offsets.copy()
    state = starting_point(box, K, w, offsets)
    point, status = BoxPoint(state.beta, w if linear else None, offsets), PAUSED
    threaded = isinstance(space, Features) and space.row_cost * problem.n > _WORTH_THREADS
    may_diverge = problem.hard and not patient
    while status == PAUSED:
        monitor.check(point)
        before, normal = state.numbers[STEPS], _NO_MATRIX
        if threaded:
            normal = space.outer_products(state.weights, problem.equalities)  # type: ignore[union-attr]
        status = iterate(box, K, state, accuracy, may_diverge, monitor.work_between_reports, normal)
        monitor.step("interior point", point, int(state.numbers[STEPS] - before))
    if status == NO_OPTIMUM:
        raise NoOptimum
    return point._replace(beta=problem.feasible(state.beta, state.target - state.scores))


@compiled()
def starting_point(box: Box, K: Operator, w: Vector, offsets: Vector) -> BarrierIterate:
    """A starting point well inside the box. It holds `w` and the offsets themselves, not copies."""
    lower, upper, ridge, n = box.lower, box.upper, box.ridge, len(box.target)
    size, curvature, boxed = 0.0, 0.0, 0
    for i in range(n):
        size, curvature = size + K.diagonal[i] / n, curvature + ridge[i] / n
        boxed += upper[i] - lower[i] < np.inf
    unit = 1 / (size + curvature) if size + curvature else 1.0  # a beta that moves a score by about 1
    count = 2 * n if boxed else n
    beta, target, scores, least_diagonal = np.empty(n), np.empty(n), np.zeros(n), np.empty(n)
    side, slacks, multipliers = np.zeros(count), np.empty((_KEPT, count)), np.empty((_KEPT, count))
    farthest = 0.0
    for i in range(n):
        below, above = lower[i] > -np.inf, upper[i] < np.inf
        # The middle of the box, or one unit from the only bound.
        low = lower[i] if below else (upper[i] if above else unit) - 2 * unit
        beta[i] = (low + (upper[i] if above else low + 2 * unit)) / 2
        farthest = max(farthest, abs(beta[i] - min(max(0.0, lower[i]), upper[i])))
        unbounded = not (below or above or ridge[i] > 0)
        least_diagonal[i] = ridge[i] + _PROXIMAL * (K.diagonal[i] + _PROXIMAL * size) * unbounded
        side[i] = 1.0 if below else -1.0 if above else 0.0
        target[i] = box.target[i]
        if below and above:
            side[n + i] = -1.0
        for g in range(len(offsets)):
            target[i] -= offsets[g] * box.equalities[g, i]
    # Most rows end at the bound that is nearer to 0. With kernel values the scores are K beta, so no beta
    # starts more than 1,000 units from there.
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
    _update_weights(slacks[0], multipliers[0], least_diagonal, weights)
    return BarrierIterate(
        beta, w, offsets, target, scores, least_diagonal, weights, side, slacks, multipliers, numbers
    )


@compiled()
def _update_weights(slack: Vector, multiplier: Vector, least_diagonal: Vector, weights: Vector) -> None:
    n = len(weights)
    for i in range(n):
        weights[i] = least_diagonal[i] + multiplier[i] / slack[i]
    slack, multiplier = slack[n:], multiplier[n:]
    for i in range(len(slack)):
        weights[i] += multiplier[i] / slack[i]
    for i in range(n):
        weights[i] = 1 / weights[i]


@compiled(fastmath={"contract", "reassoc"})
def iterate(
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
    equalities, n, d, m, count = box.equalities, len(beta), len(w), len(offsets), len(side)
    order = d + m if d else n
    given = len(normal) > 0
    matrix = normal if given else np.empty((order, order))
    R = np.empty((order, order))
    added, border, schur = np.zeros(order), np.empty((m, n)), np.empty((m, m))
    unmet, change, d_beta, scored = np.empty(m), np.empty(d + m), np.empty(n), np.empty(n)
    d_slack, d_multiplier, work = np.empty(count), np.empty(count), 0.0
    while True:
        now = int(numbers[STEPS]) % _KEPT
        slack, multiplier = slacks[now], multipliers[now]
        if numbers[STEPS] == _MOST_STEPS:
            break
        if not factor_system(K, equalities, weights, given, matrix, added, R, border, schur):
            break
        for g in range(m):
            total = box.totals[g]
            for i in range(n):
                total -= equalities[g, i] * beta[i]
            unmet[g] = total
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
            solve_system(K, equalities, weights, R, border, schur, beta, w, unmet, d_beta, change)
            for first in range(0, count, n):
                sides, moves = side[first:], d_slack[first:]
                for i in range(n):
                    moves[i] = sides[i] * d_beta[i]
            for k in range(count):
                d_multiplier[k] = products[k] - multiplier[k] - multiplier[k] / slack[k] * d_slack[k]
            if predictor:
                length, left, products = corrector(slack, multiplier, d_slack, d_multiplier)
                if not left > 0 and length > 0:  # there may be no bounds at all
                    left, products = 0.0, np.zeros(count)
        longest_step = distance_to_boundary(slack, multiplier, d_slack, d_multiplier) if length else 0.0
        length = step_length(longest_step, left, LEAST_CLEARANCE)
        if not length > SHORTEST_STEP:
            break

        # Take the step.
        numbers[STEPS] += 1
        numbers[_INFEASIBILITY] *= 1 - length
        now, gap, infeasibility = (now + 1) % _KEPT, 0.0, numbers[_INFEASIBILITY]
        new_slack, new_multiplier = slacks[now], multipliers[now]
        for k in range(count):
            new_slack[k] = slack[k] + length * d_slack[k]
            new_multiplier[k] = multiplier[k] + length * d_multiplier[k]
            gap += new_slack[k] * new_multiplier[k]
        numbers[_GAPS + now] = gap
        jammed = length < _SHORT_STEP and infeasibility > 0.5
        if jammed and numbers[_BOUNDED] and numbers[_BOOSTS] < _MOST_BOOSTS:
            # The start was too near the boundary. A larger barrier parameter allows long steps again.
            numbers[_BOOSTS] += 1
            for k in range(count):
                new_multiplier[k] += _BOOST * gap / count / new_slack[k]
        _update_weights(new_slack, new_multiplier, least_diagonal, weights)
        for j in range(d):
            w[j] += length * change[j]
        for g in range(m):
            step = length * change[d + g]
            offsets[g] += step
            for i in range(n):
                target[i] -= step * equalities[g, i]
        for i in range(n):
            beta[i] += length * d_beta[i]
        for i in range(0 if d else n):
            scored[i] = scores[i] = 0.0
        rescore(K, beta, w, scored, scores)

        # Decide whether to stop.
        l1_norm, uncancelled, norm, longest = _sizes(beta, w, scores, K.diagonal)
        if may_diverge and l1_norm > _DIVERGED * norm and l1_norm * longest > _DIVERGED:
            return NO_OPTIMUM
        # As in `gap_scale`, with sum |beta| standing for the objective.
        scale = min(max(l1_norm, norm), max(norm, LEAST_SHARE * min(l1_norm, uncancelled)))
        numbers[_IDLE] += 1
        if gap < _IDLE_SHARE * numbers[_LEAST_GAP] or infeasibility > _NEARLY_FEASIBLE:
            numbers[_IDLE], numbers[_LEAST_GAP] = 0, gap
        if (gap <= accuracy * scale and infeasibility < _FEASIBLE) or numbers[_IDLE] > _MOST_IDLE:
            break
        entries = len(K.values) if len(K) == BY_FEATURES else 0
        work += 100 * n + (entries + order * order / 10) * order / 4
        if given or work > most_work:
            return PAUSED
    if may_diverge and numbers[_INFEASIBILITY] > _FEASIBLE:
        return NO_OPTIMUM
    _round_to_bounds(box, beta, side, slacks, multipliers, numbers)
    return DONE


@compiled(fastmath=True)
def _sizes(beta: Vector, w: Vector, scores: Vector, diagonal: Vector) -> tuple[float, float, float, float]:
    """The sum of |beta|, what |w|^2 would be if no two rows cancelled, |w|^2, and the largest K(x, x)."""
    l1_norm = uncancelled = norm = longest = 0.0
    for i in range(len(beta)):
        l1_norm, longest = l1_norm + abs(beta[i]), max(longest, diagonal[i])
        uncancelled += beta[i] * beta[i] * diagonal[i]
    left, right = (w, w) if len(w) else (beta, scores)
    for j in range(len(left)):
        norm += left[j] * right[j]
    return l1_norm, uncancelled, abs(norm), longest


@compiled()
def _round_to_bounds(
    box: Box, beta: Vector, side: Vector, slacks: Dense, multipliers: Dense, numbers: Vector
) -> None:
    """A bound is active if its slack is shrinking faster than its multiplier, whatever their units."""
    steps, gaps, n = int(numbers[STEPS]), numbers[_GAPS:], len(beta)
    now = past = steps % _KEPT
    for back in range(1, min(steps + 1, _KEPT)):
        past = (steps - back) % _KEPT
        if gaps[past] > _TREND_FALL * gaps[now]:
            break
    for i in range(n):
        room = abs(min(beta[i] - box.lower[i], box.upper[i] - beta[i]))
        for k in range(i, len(side), n):
            bound, slack = box.lower[i] if side[k] > 0 else box.upper[i], slacks[now, k]
            shrinking = slack / slacks[past, k] < min(multipliers[now, k] / multipliers[past, k], 0.5)
            nearer = slack <= 2 * room + 1e-9 * abs(bound)  # than the row's other bound, give or take
            if side[k] and shrinking and nearer:
                beta[i] = bound
        beta[i] = min(max(beta[i], box.lower[i]), box.upper[i])
