"""A batch of small problems in one compiled call, each from its first step to its exact finish.

Each is the QP of `problem.py` with one equality, sum beta = 0, over its own stretch of the rows of a dense X.
A problem that would take long is left unfinished, for `strategies` to take up.
"""

from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.data.lanes import WIDTH
from marginqp.data.tiles import LINEAR, POWER, Formula
from marginqp.solvers import barrier
from marginqp.solvers.active_set import pivot
from marginqp.solvers.faces import SIZE, face_at
from marginqp.solvers.handover import (
    CROSSOVER_PIVOTS,
    FINISH_PIVOTS,
    PIVOTS_PER_ROW,
    TIGHTENING,
    small_finish_is_cheaper,
)
from marginqp.solvers.operators import FeatureRows, Gram, Operator
from marginqp.solvers.problem import DONE, MOST_ROUNDED, Box, fill_groups
from marginqp.solvers.smo import BETA, DIAGONAL, LINES, LOWER, RESIDUAL, RIDGE, UPPER, pairs, violators

#: The numbers in a cache of kernel values. More would leave the processor's own caches.
_CACHED = 2**20
#: SMO first stops at this violation, by which it has put nearly every row on its right bound.
_FIRST_GOAL = 1e-2
#: SMO gives up after this many pairs for each row.
_MOST_SWEEPS = 60
#: With more rows inside the box, a factorisation would keep Ctrl-C waiting.
_MOST_FREE = 2500


class Batch(NamedTuple):
    #: Problem p has the rows edges[p] to edges[p + 1].
    edges: Index
    #: X, flat and read-only.
    values: Vector
    target: Vector
    lower: Vector
    upper: Vector
    ridge: Vector
    #: The answers.
    beta: Vector
    w: Dense
    b: Vector
    steps: Index
    solved: Mask


def make_batch(
    edges: Index, values: Vector, y: Vector, losses: Dense, w: Dense, b: Vector, steps: Index
) -> Batch:
    """From the labels and the lines level, lower, upper and ridge of a plain form, with beta = y a."""
    ends, solved = losses[1:3] * y, np.zeros(len(b), dtype=bool)
    box = losses[0] * y, np.minimum(*ends), np.maximum(*ends), losses[3]
    return Batch(edges, values, *box, np.zeros(len(y)), w, b, steps, solved)


def solve_each(batch: Batch, formula: Formula, barrier_first: Mask, tol: float) -> None:
    """In place. With the linear kernel, the barrier also takes what SMO leaves."""
    chosen = (~barrier_first).nonzero()[0]
    if len(chosen):
        _by_pairs(batch, chosen, formula, tol / 100)
    left = (~batch.solved).nonzero()[0]
    if formula == LINEAR and len(left):
        # A step factors a matrix of order d, which does not pay with far fewer rows than that.
        _by_barrier(batch, left[np.diff(batch.edges)[left] >= batch.w.shape[1] / 4])


@compiled()
def _problem(batch: Batch, p: int) -> tuple[Box, Vector, Vector]:
    first, stop, d = batch.edges[p], batch.edges[p + 1], batch.w.shape[1]
    equalities = np.empty((1, stop - first))
    for i in range(stop - first):
        equalities[0, i] = 1.0
    lower, upper = batch.lower[first:stop], batch.upper[first:stop]
    box = Box(batch.target[first:stop], lower, upper, batch.ridge[first:stop], equalities, np.zeros(1))
    return box, batch.beta[first:stop], batch.values[first * d : stop * d]


@compiled(fastmath=True)
def _squared_norms(values: Vector, n: int) -> Vector:
    norms, d = np.zeros(n), len(values) // n
    for i in range(n):
        for value in values[i * d : (i + 1) * d]:
            norms[i] += value * value
    return norms


@compiled()
def _finish(box: Box, K: Operator, beta: Vector, w: Vector, b: Vector, scores: Vector, pivots: int) -> bool:
    """Whether the active-set method reaches the optimum from here."""
    face, target = face_at(box, K, beta), np.empty(len(beta))
    for i in range(len(beta)):
        target[i] = box.target[i] - b[0]
    most_pivots = pivots + PIVOTS_PER_ROW * face.counts[SIZE]
    return pivot(box, K, face, (beta, w, b), target, scores, most_pivots, np.inf) == DONE


@compiled()
def _by_barrier(batch: Batch, chosen: Index) -> None:
    """With the linear kernel: the interior-point method on the features, and a crossover."""
    d = batch.w.shape[1]
    for p in chosen:
        box, beta, values = _problem(batch, p)
        n, w, b = len(beta), batch.w[p], batch.b[p : p + 1]
        starts = np.empty(n + 1, np.intp)
        for i in range(n + 1):
            starts[i] = i * d
        K = FeatureRows(_squared_norms(values, n), values, starts, np.empty(0, np.uint32), np.zeros(d))
        b[0] = 0.0
        state = barrier.starting_point(box, K, w, b)
        barrier.iterate(box, K, state, barrier.CROSSOVER_GAP, np.bool_(False), np.inf, np.empty((0, 0)))
        for i in range(n):
            beta[i], state.target[i] = state.beta[i], state.target[i] - state.scores[i]
        fill_groups(box, beta, state.target)
        batch.steps[p] = int(state.numbers[barrier.STEPS])
        batch.solved[p] = _finish(box, K, beta, w, b, state.scores, np.intp(CROSSOVER_PIVOTS))
        b[0] = _middle_offset(box, beta, state.scores)


@compiled()
def _by_pairs(batch: Batch, chosen: Index, formula: Formula, accuracy: float) -> None:
    """SMO on kernel values that are computed as it asks, until exact steps are the cheaper way on."""
    d, none = batch.w.shape[1], np.empty(0)
    for p in chosen:
        box, beta, values = _problem(batch, p)
        n, b = len(beta), batch.b[p : p + 1]
        K = _kernel_rows(values, n, d, formula)
        state, scores, group = np.empty((LINES, n)), np.zeros(n), np.zeros(n, np.intp)
        for i in range(n):
            state[BETA, i], state[RESIDUAL, i] = 0.0, box.target[i]
            state[LOWER, i], state[UPPER, i] = box.lower[i], box.upper[i]
            state[RIDGE, i], state[DIAGONAL, i] = box.ridge[i], K.diagonal[i] + box.ridge[i]
        goal, steps = _FIRST_GOAL, 0
        while True:
            taken = pairs(K, state, group, np.intp(1), goal, 4 * n)
            steps, free = steps + taken, 0
            for i in range(n):
                free += box.lower[i] < state[BETA, i] < box.upper[i]
            reached = taken < 4 * n
            cheap_finish = small_finish_is_cheaper(free, steps, n)
            if (reached and goal <= accuracy) or cheap_finish or steps > _MOST_SWEEPS * n:
                break
            goal = max(goal / TIGHTENING, accuracy) if reached else goal
        for i in range(n):
            beta[i], scores[i] = (
                state[BETA, i],
                box.target[i] - state[RESIDUAL, i] - box.ridge[i] * state[BETA, i],
            )
        batch.steps[p] = steps
        batch.solved[p] = (reached and goal <= accuracy) or (
            free <= _MOST_FREE and _finish(box, K, beta, none, b, scores, FINISH_PIVOTS + n)
        )
        b[0] = _middle_offset(box, beta, scores)


@compiled()
def _middle_offset(box: Box, beta: Vector, scores: Vector) -> float:
    """b, or the middle of its interval where no row is inside the box. It overwrites the scores."""
    rounding, held = 0.0, np.empty(len(beta))
    for value in beta:
        rounding += 4 * EPS * abs(value)
    for i in range(len(beta)):
        scores[i], held[i] = box.target[i] - scores[i] - box.ridge[i] * beta[i], beta[i]
        # Where the classes' weights balance, one row takes up the rounding of their sums. It is not inside.
        for bound in (box.lower[i], box.upper[i]):
            if abs(beta[i] - bound) <= min(rounding, MOST_ROUNDED * (box.upper[i] - box.lower[i])):
                held[i] = bound
    return violators(scores, held, box.lower, box.upper, np.zeros(len(beta), np.intp), np.intp(1))[2][0]


@compiled()
def _kernel_rows(values: Vector, n: int, d: int, formula: Formula) -> Gram:
    """An empty cache, with the points laid out for `fetch`."""
    (kind, gamma, coef0, degree), width = formula, (n + WIDTH - 1) // WIDTH * WIDTH
    panels, diagonal, lines = np.zeros(width * d), _squared_norms(values, n), min(n, _CACHED // width)
    places, owners = np.empty(n, np.intp), np.zeros(lines + 1, np.intp)
    for i in range(n):
        lane, row = panels[i // WIDTH * WIDTH * d + i % WIDTH :], values[i * d : (i + 1) * d]
        for k in range(d):
            lane[k * WIDTH] = row[k]
        base, diagonal[i], places[i] = gamma * diagonal[i] + coef0, 1.0, -1
        for _ in range(degree if kind == POWER else 0):
            diagonal[i] *= base
    for line in range(lines):
        owners[line] = -1
    return Gram(diagonal, np.empty(lines * (width + 8)), places, owners, panels, formula)
