"""Stochastic subgradient descent on the primal, |w|^2 / 2 plus a hinge-like loss for each row.

There are two rules: the fixed step that is taught in class, and falling steps with averaging, which converge.
"""

from typing import Any

import numpy as np

from marginqp.core.arrays import Index, Vector, row_storage
from marginqp.core.compiled import compiled
from marginqp.data.sample import shifted
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import Features


@compiled()
def _sweep(
    values: Vector,
    starts: Any,
    columns: Any,
    order: Index,
    box: Any,
    steps: Any,
    w: Vector,
    b: float,
    taken: Vector,
) -> float:
    """For each row in turn: w <- (1 - decay) w + step beta x and b <- b + b_step beta. Returns b.

    beta is the row's subgradient, 0 where it is exactly on the margin, and is written to `taken`.
    """
    target, lower, upper = box
    scale = 1.0  # the decay is carried as a factor, so that a sparse row costs its nonzeros
    for at in range(len(order)):
        i, decay, step, b_step = order[at], steps[0, at], steps[1, at], steps[2, at]
        score = 0.0
        for k in range(starts[i], starts[i + 1]):
            score += values[k] * w[k - starts[i] if columns is None else columns[k]]
        excess = target[i] - (scale * score + b)
        taken[i] = upper[i] if excess > 0 else lower[i] if excess < 0 else 0.0
        scale *= 1 - decay
        if scale < 1e-100 or at == len(order) - 1:
            for j in range(len(w)):
                w[j] *= scale
            scale = 1.0
        if taken[i]:
            b += b_step * taken[i]
            for k in range(starts[i], starts[i + 1]):
                w[k - starts[i] if columns is None else columns[k]] += step * taken[i] / scale * values[k]
    return b


def classroom(
    problem: BoxQP, space: Features, monitor: Monitor, origin: Vector, step: float, passes: int
) -> BoxPoint:
    """If m_i >= 1, w <- w - a w. Otherwise w <- w - a (w - y_i x_i) and b <- b + a y_i."""
    n, y, intercept = problem.n, np.sign(problem.target), len(problem.totals)
    box = y, np.minimum(y, 0), np.maximum(y, 0)
    steps = np.outer([step, step, step * intercept], np.ones(n))
    storage, order = row_storage(shifted(space.X, -origin)), np.arange(n)
    w, b, beta, taken = np.zeros(space.d), 0.0, np.zeros(n), np.zeros(n)
    for _ in range(passes):
        b = _sweep(*storage, order, box, steps, w, b, taken)
        beta = (1 - step) ** n * beta + step * (1 - step) ** order[::-1] * taken  # so that w = X' beta
        point = BoxPoint(problem.feasible(beta), w, np.full(intercept, b + origin @ w))
        monitor.step("subgradient", point)
    return point


def averaged(problem: BoxQP, space: Features, monitor: Monitor, passes: int) -> BoxPoint:
    """Steps of 2 / t over shuffled rows, averaged with weights t. The mean subgradient is the dual point."""
    n, intercept, radius = problem.n, len(problem.totals), space.diagonal.mean() or 1.0
    storage, random = row_storage(space.X), np.random.default_rng(0)
    w, b, taken = np.zeros(space.d), 0.0, np.zeros(n)
    mean = BoxPoint(np.zeros(n), np.zeros(space.d), np.zeros(intercept))
    for done in range(passes):
        # An infinite C is approached from below: any C above the largest multiplier has the same answer.
        cap = np.inf if problem.bounded else 10 * (1 + done) ** 0.25 / radius
        lower, upper = np.maximum(problem.lower, -cap), np.minimum(problem.upper, cap)
        # The delay keeps an early step from moving a margin by more than about 1.
        decay = 2 / (2 + 2 * n * (upper - lower).mean() * radius + done * n + np.arange(n))
        b_step = intercept * np.maximum(n * decay * radius, np.sqrt(decay / n) / (upper - lower).mean() / 10)
        steps = np.array([decay, n * decay, b_step])
        box = np.array(problem.target), lower, upper
        b = _sweep(*storage, random.permutation(n), box, steps, w, b, taken)
        latest, share = (taken, w, np.full(intercept, b)), 2 / (done + 2)
        mean = BoxPoint(*(old + share * (new - old) for old, new in zip(mean, latest, strict=True)))
        shown = mean._replace(beta=problem.feasible(mean.beta)) if monitor.measure else mean
        monitor.step("subgradient", shown)
    return mean._replace(beta=problem.feasible(mean.beta))
