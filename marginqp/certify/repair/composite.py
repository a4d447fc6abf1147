"""From a solver's answer to points that the checker can accept. Nothing here is trusted."""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg

from marginqp.certify.compensated import residuals
from marginqp.certify.composite.checker import constraint_scales
from marginqp.certify.composite.dual import DualPoint, DualProposal
from marginqp.certify.composite.primal import PrimalPoint, normal
from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector, dense, power_of_two
from marginqp.problem.composite import Composite
from marginqp.problem.losses import Budgeted
from marginqp.problem.projection import project

#: The largest system that is solved to move a point by its last digits.
_MOST_CELLS = 4_000_000
#: Rounds of projecting onto the budgets and the equalities in turn, and an excess that is only rounding.
_MOST_TURNS, _SLIGHT_EXCESS = 3, 1e-13
#: An entry of E below this share of its column's largest is the rounding of a sum that should be 0.
ROUNDED_ZERO = 1e-12
#: A multiplier with this share of room to its bounds can absorb rounding, and stay in its box.
_ENOUGH_ROOM = 1e-9
#: A squared distance from w(a) below this share of its squared terms is one that the last digits can mend.
_LAST_DIGITS = 1e-18
#: A tail above this share of the largest multiplier is no longer a change in the last digits.
_LONGEST_TAIL = 1e-6
#: With a kernel and many rows, up to this many terms each get a pass over the rows.
_FEW_TERMS = 16
#: Shares of the allowed gap: rounding that is left alone, a gap that needs no repair, and one that ends it.
_HARMLESS, _NO_REPAIR, _GOOD_ENOUGH = 1e-5, 1e-4, 1e-2
#: A term is snapped to its kink from this many roundings away, and from this distance at most.
_SNAP_ROUNDINGS, _FARTHEST_SNAP = 64, 1e-2
_NONE = np.zeros(0, dtype=np.intp)


def proposal(problem: Composite, given: Vector) -> DualProposal | None:
    """`given`, moved into the box and onto the equalities. None if the two do not meet."""
    a = project(given, problem.loss.lower, problem.loss.upper, problem.E.T, problem.cost)
    if a is not None and isinstance(problem.loss, Budgeted):
        a = _within_budgets(problem, problem.loss, a)
    return None if a is None else DualProposal(a, _NONE, np.zeros(0), _absorbing(problem, a))


def _within_budgets(problem: Composite, loss: Budgeted, a: Vector) -> Vector:
    """Budgets and equalities in turn. The checker scales down whatever is still overspent."""
    for _ in range(_MOST_TURNS):
        if (excess := loss.overspent(a)).max() <= 1 + _SLIGHT_EXCESS:
            break
        within = a.copy()
        within[loss.members] /= np.maximum(excess, 1)
        # Each multiplier may rise by its share of what its group has left.
        ceiling = np.array(loss.upper)
        ceiling[loss.members] = within[loss.members] / np.clip(excess, 1e-3, 1)
        if (found := project(within, loss.lower, ceiling, problem.E.T, problem.cost)) is None:
            break
        a = found
    return a


def room(problem: Composite, a: Vector) -> Vector:
    """How far each multiplier is from the ends of its box, and from 0."""
    return np.minimum(np.minimum(a - problem.loss.lower, problem.loss.upper - a), np.abs(a))


def by_independence(columns: Dense, priority: Vector) -> Index:
    """The columns in an order whose first ones are well conditioned, preferring those of high priority."""
    scaled = columns * priority
    scaled /= power_of_two(np.abs(scaled).max(axis=1, initial=0.0))[:, None]
    return scipy.linalg.qr(scaled, mode="r", pivoting=True)[1].astype(np.intp)


def _significant(E: Dense) -> Dense:
    """Without the entries that are the rounding of a sum that should be 0."""
    return np.where(np.abs(E) > ROUNDED_ZERO * np.abs(E).max(axis=0), E, 0.0)


def _absorbing(problem: Composite, a: Vector) -> Index:
    """Terms to take up the rounding in each equality: free ones, or those that can move the right way."""
    E, count, loss = _significant(problem.E), len(problem.cost), problem.loss
    if not count:
        return _NONE
    rooms = room(problem, a)
    free = np.flatnonzero(rooms > _ENOUGH_ROOM * np.abs(a).max())
    if count == 1 and len(free) and (reach := rooms[free] * np.abs(E[free, 0])).any():
        return free[[np.argmax(reach)]]
    if len(free) >= count > 1:
        chosen = free[by_independence(E[free].T, rooms[free])[:count]]
        if np.linalg.matrix_rank(E[chosen] / power_of_two(np.abs(E[chosen]).max(axis=0))) == count:
            return chosen
    from scipy.optimize import nnls

    left = residuals(problem.cost, np.ascontiguousarray(problem.E.T), a)
    if not left.any():  # any direction will serve
        left = residuals(problem.cost, np.ascontiguousarray(problem.E.T), a * (1 + EPS))
    least, units = 1e3 * np.abs(left).max(), power_of_two(np.abs(E).max(axis=0))
    rising, falling = np.flatnonzero(loss.upper - a > least), np.flatnonzero(a - loss.lower > least)
    if not left.any() or not len(rising) + len(falling):
        return free[:count]
    columns = np.concatenate([E[rising], -E[falling]]) / units
    try:
        lengths = nnls(columns.T, left / units / np.abs(left / units).max())[0]
    except RuntimeError:
        return free[:count]
    return np.concatenate([np.append(rising, falling)[lengths > 0], free[: 4 * count]])


def dual_point(given: Vector | DualProposal | None, primal: PrimalPoint, tol: float) -> DualPoint | None:
    """With a tail that brings w(a) to the primal's w, where a change in the last digits can.

    When C |x|^2 passes 1e20, rounding the multipliers to float64 moves the dual objective by more than 1e-8.
    """
    if not isinstance(given, DualProposal) or (dual := DualPoint.of(given, primal)) is None:
        return None
    problem, a = primal.problem, given.a
    least = tol * min(np.abs(a).sum(), primal.squared_norm) / 100
    most = _LAST_DIGITS * (dual.magnitude @ dual.magnitude)
    if not (primal.sample.linear and least < dual.distance**2 < most):
        return dual
    rooms = room(problem, a)
    free = np.flatnonzero((rooms > _ENOUGH_ROOM * np.abs(a)) & problem.loss.kinked)
    free = free[np.argsort(-rooms[free])[: 4 * (len(dual.w) + len(problem.cost))]]
    if not 0 < len(free) * len(dual.w) <= _MOST_CELLS:
        return dual
    system = _normals(primal, free).T
    units = power_of_two(np.abs(system).max(axis=1))
    tail = _refined_least_squares(
        system / units[:, None], np.append(primal.w.middle - dual.w, 0 * problem.cost) / units
    )
    if (np.abs(tail) > np.minimum(rooms[free] / 2, _LONGEST_TAIL * np.abs(a).max())).any():
        return dual
    refined = DualPoint.of(replace(given, tail_terms=free, tail=tail), primal)
    return refined if refined is not None and refined.lower > dual.lower else dual


def _refined_least_squares(system: Dense, wanted: Vector) -> Vector:
    """The shortest x with system @ x nearest to `wanted`, refined once for badly conditioned rows."""
    inverse = np.linalg.pinv(system, rcond=1e-14)
    x = inverse @ wanted
    return x + inverse @ residuals(wanted, np.ascontiguousarray(system), x)


def _normals(point: PrimalPoint, terms: Index) -> Dense:
    """With the linear kernel, how fast each term's shortfall falls with w and with theta."""
    problem = point.problem
    A = problem.A[terms]
    rows = np.unique(A.indices)
    in_w = dense(A[:, rows] @ point.sample.points(rows)) + (
        0.0 if problem.G is None else dense(problem.G[terms])
    )
    return np.column_stack([in_w, _significant(problem.E)[terms]])


def _lowering(point: PrimalPoint, terms: Index, amounts: Vector) -> PrimalPoint | None:
    """The shortest direction that lowers these terms' shortfalls by these amounts, or comes nearest to it."""
    problem, sample = point.problem, point.sample
    if sample.linear:
        if not 0 < len(terms) * sample.data.d <= _MOST_CELLS:
            return None
        system = _normals(point, terms)
        units = np.abs(system).max(axis=0) + 1e-300
        sizes = np.abs(system / units).max(axis=1) + 1e-300
        change = _refined_least_squares(system / units / sizes[:, None], amounts / sizes) / units
        return point.direction(change[: sample.data.d], change[sample.data.d :])
    A, E = problem.A[terms], problem.E[terms]
    rows = np.unique(A.indices)
    if len(terms) ** 2 > _MOST_CELLS:
        return None
    if len(rows) ** 2 <= _MOST_CELLS:
        K = sample.gram_block(rows)
        gram = A[:, rows] @ (A[:, rows] @ K).T + E @ E.T
    elif len(terms) <= _FEW_TERMS:
        own = [point.direction(*normal(problem, sample, terms[[k]], np.ones(1))) for k in range(len(terms))]
        gram = -np.array([each.shortfall.middle[terms] for each in own])
    else:
        return None
    units = np.sqrt(np.abs(gram.diagonal())) + 1e-300
    lengths = np.linalg.lstsq(gram / np.outer(units, units), amounts / units, rcond=1e-14)[0] / units
    return point.direction(*normal(problem, sample, terms, lengths))


def snapped_to_kinks(point: PrimalPoint, dual: DualPoint, tol: float) -> PrimalPoint:
    """With the terms that miss their kinks by the rounding of x.w alone put on them.

    Where |x| |w| passes 1e7, no float64 w has its margins right to 1e-8.
    """
    total, loss, s = np.abs(dual.a).sum(), point.problem.loss, point.shortfall.middle
    if not point.sample.linear or not total:
        return point
    rounding = EPS * float(dual.magnitude @ np.abs(point.w.middle)) / total
    if rounding < _HARMLESS * tol:
        return point
    free = loss.kinked & (dual.a > loss.lower) & (dual.a < loss.upper)
    terms = np.flatnonzero(free & (np.abs(s) < min(_SNAP_ROUNDINGS * rounding, _FARTHEST_SNAP)))
    if (direction := _lowering(point, terms, s[terms])) is None:
        return point
    settled = point.along(direction)
    return settled if np.abs(settled.shortfall.middle[terms]).max() < np.abs(s[terms]).max() else point


def feasible_point(point: PrimalPoint, lower: float, tol: float) -> PrimalPoint:
    """A point beside this one that meets each constraint, or is past kinks that it misses at a high price."""
    problem, loss = point.problem, point.problem.loss
    if point.upper - lower <= _NO_REPAIR * tol * abs(lower):
        return point
    # `side` is 1 where the steep side of a term's loss is that of a positive shortfall.
    side = np.where(loss.upper >= -loss.lower, 1.0, -1.0)
    s, level, scales = side * point.shortfall.middle, side * problem.level, constraint_scales(point)
    # The cushion keeps the terms clear when the moved w is rounded.
    cushion = min(4 * EPS * (1 + np.abs(point.theta.middle).sum()), tol / 100) * scales
    short = s + 2 * point.shortfall.radius + cushion
    one_sided = loss.constraints.copy()
    one_sided[problem.equalities] = False
    near = (short > 0) & (one_sided if loss.constraints.any() else loss.kinked & (short < tol * scales))

    # Three moves are tried, cheapest first: stretching the whole point, shifting theta, and a general one.
    best = point
    if near.any() and (short[near] < level[near]).all():
        excess = float((short[near] / (level[near] - short[near])).max())
        best = min(best, point.stretched(excess * (1 + 8 * EPS)), key=lambda each: each.upper)
    if not loss.constraints.any() or best.upper - lower <= _GOOD_ENOUGH * tol * abs(lower):
        return best
    if near.any() and (change := _easing_shift(problem, side, one_sided, near)) is not None:
        length = float((short[near] / (side * (problem.E @ change))[near]).max())
        best = min(best, point.shifted(length * change), key=lambda each: each.upper)
        if best.upper - lower <= _GOOD_ENOUGH * tol * abs(lower):
            return best
    moved = _least_move(point, side, one_sided, near, cushion)
    return best if moved is None else min(best, moved, key=lambda each: each.upper)


def _least_move(
    point: PrimalPoint, side: Vector, one_sided: Mask, near: Mask, cushion: Vector
) -> PrimalPoint | None:
    """The least move that puts each equality on 0, and each nearly tight inequality ever further inside."""
    problem, scales, moved = point.problem, constraint_scales(point), point
    for growth in (1.0, 16.0, 256.0, 4096.0):
        s = moved.shortfall.middle
        depth = growth * (cushion + 2 * moved.shortfall.radius)
        depth += np.max((side * s / scales)[one_sided], initial=0.0) * scales * (growth > 1)
        tight = one_sided & (side * s > -4 * depth - np.abs(s / scales)[near].max(initial=0.0) * scales)
        terms = np.union1d(np.flatnonzero(tight), problem.equalities)
        wanted = np.where(one_sided, side * np.maximum(side * s + depth, 0), s)
        if not len(terms) or (direction := _lowering(moved, terms, wanted[terms])) is None:
            break
        moved = moved.along(direction)
        if math.isfinite(moved.upper):
            return moved
    return None


def _easing_shift(problem: Composite, side: Vector, one_sided: Mask, near: Mask) -> Vector | None:
    """A change in theta alone that eases every constraint that is violated and tightens none, as rho does."""
    if not len(problem.cost) or len(problem.equalities):
        return None
    rates = side[:, None] * _significant(problem.E)
    change = np.linalg.lstsq(rates[one_sided], np.ones(np.count_nonzero(one_sided)))[0]
    return change.astype(float) if (rates[near] @ change > 0.5).all() else None  # 1 was asked for


def split_alpha(problem: Composite, alpha: Vector, shortfall: Vector, others: Vector | None) -> Vector:
    """Multipliers with the given alpha. A row's terms take their slopes, and that nearest its kink the rest.

    `others` has the multipliers of the terms that hold no single row.
    """
    loss, own = problem.loss, np.flatnonzero(problem.row >= 0)
    a = np.zeros(problem.size) if others is None else others.copy()
    slopes = loss.slope(shortfall)
    a[own] = np.where(np.isfinite(slopes), slopes, np.clip(0.0, loss.lower, loss.upper))[own]
    left = alpha * problem.y - a @ problem.A
    own = own[np.lexsort((np.where(loss.kinked, np.abs(shortfall), 1e-6)[own], problem.row[own]))]
    rows = problem.row[own]
    rank = np.arange(len(own)) - np.searchsorted(rows, rows)
    # In a last round the first terms take what is still left, and the check of their boxes shows it.
    for turn in [*range(rank.max(initial=0) + 1), -1]:
        terms = own[rank == max(turn, 0)]
        wanted = a[terms] + left[problem.row[terms]] / problem.unit[terms]
        moved = wanted if turn < 0 else np.clip(wanted, loss.lower[terms], loss.upper[terms])
        left[problem.row[terms]] = (wanted - moved) * problem.unit[terms]
        a[terms] = moved
    return a if others is not None else problem.with_scalar_terms(a)
