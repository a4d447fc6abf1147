"""A primal active-set method for the QP of `problem.py`, exact on degenerate faces.

It minimises over the rows of a *basis*, and drops a row that meets its bound on the way. Then it brings in
the rows with the largest violations, until there are none. Each such change is a *pivot*.

Rows outside the basis are held where they are, at a bound or not. The basis rows stay independent: a
dependent row enters as in the simplex method, along a direction that leaves w alone.
"""

import math

import numpy as np

from marginqp.core.arrays import EPS, Vector
from marginqp.core.compiled import compiled
from marginqp.core.sorting import descending
from marginqp.solvers.faces import PIVOTS, SIZE, STALLS, Face, add, face_at, remove, spanning
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.operators import BY_FEATURES, NO_NUMBERS, Operator, rescore, stationarity_error
from marginqp.solvers.pivots import STALLS_BEFORE_BLAND, newton_step, step_to_bound
from marginqp.solvers.problem import (
    DONE,
    GAVE_UP,
    MOST_ROUNDED,
    NO_OPTIMUM,
    PAUSED,
    Box,
    BoxPoint,
    BoxQP,
    NoOptimum,
    unmet_totals,
)
from marginqp.solvers.spaces import Space

#: Rounds of iterative refinement on one face.
_REFINEMENTS = 3
#: The Newton steps on one face may take this many multiply-adds, however soon a report is due.
_LEAST_WORK = 1e7
#: One more row enters at once for each this many in the basis, which saves passes over all the rows.
_BASIS_PER_ENTRY = 24
#: An entry of a simplex direction below this share of the largest is rounding.
_NEGLIGIBLE = 1e-12


def active_set(
    problem: BoxQP,
    space: Space,
    start: BoxPoint,
    monitor: Monitor,
    most_pivots: float,
    for_each_row: float = 0.0,
) -> tuple[BoxPoint, bool]:
    """A point, and whether it is the optimum. `for_each_row` in the basis adds to `most_pivots`."""
    beta = problem.feasible(start.beta)
    w = space.weight_vector(beta) if start.w is None else start.w.copy()
    point = BoxPoint(beta, w, start.offsets.copy())
    monitor.check(point)
    box, K = problem.box, space.operator
    face, status = face_at(box, K, beta), PAUSED
    most_pivots += for_each_row * face.counts[SIZE]
    arrays = beta, NO_NUMBERS if point.w is None else point.w, point.offsets
    target, scores = problem.target - problem.per_row(point.offsets), space.scores(point).copy()
    while status == PAUSED:
        before = face.counts[PIVOTS]
        status = pivot(box, K, face, arrays, target, scores, float(most_pivots), monitor.work_between_reports)
        monitor.step("active set", point, max(int(face.counts[PIVOTS] - before), 1))
    if status == NO_OPTIMUM:
        raise NoOptimum
    return point, status == DONE


@compiled()
def pivot(
    box: Box,
    K: Operator,
    face: Face,
    point: tuple[Vector, Vector, Vector],
    target: Vector,
    scores: Vector,
    most_pivots: float,
    most_work: float,
) -> int:
    """From a feasible (beta, w, offsets) and its scores, all of which change in place.

    The offsets are folded into `target`, so that scores far below 1 keep their digits.
    """
    (beta, w, offsets), counts, basis = point, face.counts, face.basis
    n, m, work = len(beta), len(offsets), 0.0
    scored, residuals, cost = np.empty(n), np.empty(n), np.empty(n)
    basis_residuals, w_error = np.empty(n + 1), np.empty(len(w))
    for i in range(n):
        scored[i], residuals[i] = beta[i], target[i] - scores[i] - box.ridge[i] * beta[i]
    while counts[PIVOTS] <= most_pivots:
        if not len(w) and counts[SIZE] == len(face.R) < n:  # the factor has no room for another row
            break
        squares = 0.0
        for i in range(n):
            cost[i], squares = abs(residuals[i]), squares + beta[i] * beta[i]
        # The basis must determine every offset.
        for row in spanning(box.equalities, basis[: counts[SIZE]], cost):
            add(box.equalities, K, face, row, basis_residuals)
        unmet = unmet_totals(box.equalities, box.totals, beta)
        if len(K) == BY_FEATURES:
            stationarity_error(K, beta, w, w_error)
            for j in range(len(w)):  # what is only rounding is not corrected
                if abs(w_error[j]) <= EPS * (abs(K.base[j]) + face.sizes[m + j] * math.sqrt(squares)):
                    w_error[j] = 0.0
        # Go to the optimum of the face, and refine for as long as its rows are measurably off the margin.
        rounding, missed, reached = 0.0, 0.0, False
        for _ in range(_REFINEMENTS):
            for k in range(counts[SIZE]):
                basis_residuals[k] = residuals[basis[k]]
            moved, reached = np.zeros(m), False
            while not reached and work <= max(most_work, _LEAST_WORK):
                reached = newton_step(box, face, (beta, w, moved), (basis_residuals, unmet, w_error))
                work += 4 * counts[SIZE] * (counts[SIZE] + len(w))
            for g in range(m):
                offsets[g] += moved[g]
                for i in range(n):
                    target[i] -= moved[g] * box.equalities[g, i]
            rescore(K, beta, w, scored, scores)
            for i in range(n):
                residuals[i] = target[i] - scores[i] - box.ridge[i] * beta[i]
            rounding, missed = _score_rounding(K, face, beta, w), 0.0
            for k in range(counts[SIZE]):
                missed = max(missed, abs(residuals[basis[k]]))
            if not reached or missed <= rounding / 4:
                break
        status = _enter(box, K, face, beta, target, residuals, rounding + missed) if reached else PAUSED
        if status == DONE:
            _round_to_bounds(box, K, face, beta)
        work += 20 * n + (len(K.values) if len(K) == BY_FEATURES else n * counts[SIZE])
        if status != PAUSED or not reached or work > most_work:
            rescore(K, beta, w, scored, scores)
            return status
    return GAVE_UP


@compiled(fastmath=True)
def _score_rounding(K: Operator, face: Face, beta: Vector, w: Vector) -> float:
    """The rounding error to expect in a score."""
    total = longest = 0.0
    for j in range(len(w)):
        total += face.sizes[len(face.sizes) - len(w) + j] * abs(w[j])
    if len(w):
        return 32 * EPS * total
    for i in range(len(beta)):
        total, longest = total + K.diagonal[i] * beta[i] * beta[i], max(longest, K.diagonal[i])
    return 8 * EPS * math.sqrt(longest * total)


@compiled()
def _enter(
    box: Box, K: Operator, face: Face, beta: Vector, target: Vector, residuals: Vector, rounding: float
) -> int:
    """Bring in rows that violate the optimality conditions. DONE if there are none."""
    n, counts, found = len(beta), face.counts, 0
    violations, rows, combination = np.empty(n), np.empty(n, np.intp), np.empty(n + 1)
    for i in range(n):
        movable = beta[i] < box.upper[i] if residuals[i] > 0 else beta[i] > box.lower[i]
        violations[i] = abs(residuals[i]) - 8 * EPS * abs(target[i]) if movable else 0.0
    for k in range(counts[SIZE]):
        violations[face.basis[k]] = 0.0
    for i in range(n):
        rows[found], violations[found] = i, violations[i]
        found += violations[i] > 2 * rounding
    bland = counts[STALLS] > STALLS_BEFORE_BLAND  # then one row enters, the first by number
    order, added, moved = descending(violations[:found]), 0, 0
    batch = 1 if bland else 1 + counts[SIZE] // _BASIS_PER_ENTRY
    for turn in range(min(found, 4 * batch + 50)):
        at = turn if bland else order[turn]
        size = counts[SIZE]
        if add(box.equalities, K, face, rows[at], combination):
            added += 1
            if added == batch:
                break
            continue
        if added:
            break
        total = largest = 0.0
        for k in range(size):
            total, largest = total + abs(combination[k]), max(largest, abs(combination[k]))
        if violations[at] <= rounding * (1 + total):  # no more than it inherits from the basis
            continue
        # Move the dependent row until it or a basis row meets a bound.
        sign = 1.0 if residuals[rows[at]] > 0 else -1.0
        moved += 1
        for k in range(size):
            combination[k] *= 0.0 if abs(combination[k]) < _NEGLIGIBLE * largest else -sign
        face.basis[size], combination[size] = rows[at], sign
        length, blocking = step_to_bound(box, face.basis[: size + 1], combination, np.inf, beta, counts)
        if length == np.inf:
            return NO_OPTIMUM
        if blocking < size:
            remove(face, blocking)
            add(box.equalities, K, face, rows[at], combination)
        if blocking < size or bland:
            break
    counts[PIVOTS] += added
    return PAUSED if added + moved else DONE


@compiled()
def _round_to_bounds(box: Box, K: Operator, face: Face, beta: Vector) -> None:
    """A basis row that belongs on a bound lands within rounding of it. Put it there."""
    basis, largest = face.basis[: face.counts[SIZE]], 0.0
    for i in basis:
        largest = max(largest, abs(beta[i]) * (math.sqrt(K.diagonal[i]) + face.rho))
    for i in basis:
        near = 64 * EPS * largest / (math.sqrt(K.diagonal[i]) + face.rho)
        near = min(near, MOST_ROUNDED * (box.upper[i] - box.lower[i]))
        for bound in (box.lower[i], box.upper[i]):
            beta[i] = bound if abs(beta[i] - bound) <= near else beta[i]
