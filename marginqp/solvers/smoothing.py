"""The method of multipliers (augmented Lagrangian) for the QP of `problem.py`.

Each stage replaces the kink of a loss by a parabola over a *band* of excesses, as Huber's loss does, and
minimises by Newton's method. The slopes there are the next betas, and the next band is narrower.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marginqp.core.arrays import Mask, Vector
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.newton import HuberSlope, MixedSlope, Slope, newton
from marginqp.solvers.problem import BoxPoint, BoxQP
from marginqp.solvers.spaces import Features

#: (loss, start, accuracy) -> its minimum
Minimise = Callable[[Slope, BoxPoint, float], BoxPoint]
#: For a starting point, and for an optimum.
_MOST_STAGES, _MOST_EXACT_STAGES = 14, 40
#: In a narrower band, rounding in the scores would show in the multipliers.
_NARROWEST = 1e-5
#: This few kinks do not trouble Newton's method, however sharp they are.
_FEW_KINKS = 10
#: If a band this narrow keeps this share of the last one's free rows, they are on the margin itself.
_NARROW, _KEPT_SHARE = 0.02, 0.7
_GOLDEN = (5**0.5 - 1) / 2


def smoothed_start(
    problem: BoxQP, space: Features, start: BoxPoint | None, monitor: Monitor, band_rows: int
) -> BoxPoint:
    """A feasible point with about `band_rows` rows inside the box, or as few as degeneracy allows."""
    band, last = 0.25, np.inf
    width = problem.upper - problem.lower if problem.bounded else problem.widths(space.diagonal)
    if start is None:
        start, band = _first_guess(problem, space, width, monitor)
    point = start
    excess = problem.residuals(point, space.scores(point))
    for _ in range(_MOST_STAGES):
        # Centred on the last betas, this is the method of multipliers, so the smoothing leaves no bias.
        huber = HuberSlope(problem, width / band, point.beta)
        point, excess = _stage(problem, space, huber, point, excess, band, monitor)
        free = problem.free_count(point.beta)
        if free <= band_rows or (band < _NARROW and free > _KEPT_SHARE * last):
            break
        band, last = band / 4, free
    return point._replace(beta=problem.feasible(point.beta, excess))


def method_of_multipliers(
    problem: BoxQP,
    diagonal: Vector,
    minimise: Minimise,
    loss: Slope,
    kinked: Mask,
    start: BoxPoint,
    accuracy: float,
) -> BoxPoint:
    """The optimum where some rows have kinks and the others have the curved `loss`."""
    band = 1.0 if kinked.sum() > _FEW_KINKS else 1e-3
    point, last = start, np.inf
    curvature = loss.curvature(problem.target * 1e-9)
    width = replace(problem, ridge=np.where(kinked, 0.0, 1 / (curvature + 1e-300))).widths(diagonal)
    for _ in range(_MOST_EXACT_STAGES):
        huber = HuberSlope(problem, width / band, point.beta)
        point = minimise(MixedSlope(kinked, huber, loss), point, max(accuracy, min(band, last) / 100))
        # By how much the rows that are inside their boxes miss their kinks.
        missed = float(np.abs((point.beta - huber.centre) / huber.steepness)[kinked].max())
        if missed <= accuracy / 100 and min(band, last) <= 100 * accuracy:
            break
        if missed > last / 50:  # a narrower band converges faster, and is harder for Newton's method
            band = max(band / 8, _NARROWEST)
        last = missed
    return point


def _first_guess(problem: BoxQP, space: Features, width: Vector, monitor: Monitor) -> tuple[BoxPoint, float]:
    """A point and a band to begin with. With many rows, the widest bands are solved on a sample of them."""
    middle = (problem.upper + problem.lower) / 2
    bounded = np.isfinite(middle)
    middle[~bounded] = np.clip(0.0, problem.lower[~bounded], problem.upper[~bounded])
    point = BoxPoint(middle, np.zeros(space.d), np.zeros(len(problem.totals)))
    size = max(1500, 25 * space.d, problem.n // 25)
    if problem.n < 4 * size or problem.totals.any():  # a sample may be unable to make up a total
        return point, 4.0
    # One row from each of `size` equal stretches, at places that no period in the data can follow.
    stretches = np.arange(size)
    rows = ((stretches + stretches**2 * _GOLDEN % 1) * (problem.n / size)).astype(np.intp)
    share = np.full(problem.n, size / problem.n)
    constraints = np.flatnonzero(~bounded)
    if len(constraints) < size:  # these few stand for themselves
        share[constraints], rows = 1.0, np.sort(np.append(rows, constraints))
    rows = rows[np.diff(rows, prepend=-1) > 0]
    share, part = share[rows], problem.restricted(rows, middle)
    part = replace(part, lower=part.lower / share, upper=part.upper / share, totals=problem.totals)
    point, sample = point._replace(beta=middle[rows] / share), space.take(rows)
    with monitor.within(rows, middle):
        for band in (4.0, 1.0):
            huber = HuberSlope(part, width[rows] / share / band, point.beta)
            point = newton(part, sample, huber, point, monitor, band / 2, most=8)
    beta = middle.copy()
    beta[rows[share == 1]] = point.beta[share == 1]
    return point._replace(beta=beta), 0.5


def _stage(
    problem: BoxQP,
    space: Features,
    huber: HuberSlope,
    point: BoxPoint,
    excess: Vector,
    band: float,
    monitor: Monitor,
) -> tuple[BoxPoint, Vector]:
    """Minimise with one band. Rows far from it are held still, for as long as they stay out of it."""
    for window in (3 * band, 9 * band):
        beta = huber.slope(excess)
        rows = np.flatnonzero(np.abs(excess) < window)
        if not 4 * space.d < len(rows) < problem.n / 4:  # a larger copy costs more than it saves
            break
        part = problem.restricted(rows, beta)
        near = HuberSlope(part, huber.steepness[rows], huber.centre[rows])
        with monitor.within(rows, beta):
            moved = newton(part, space.restricted(rows, beta), near, point, monitor, band, most=12)
        moved_excess = problem.residuals(moved._replace(beta=beta), space.scores(moved))
        beta[rows], actual = moved.beta, huber.slope(moved_excess)
        # About how many of the rows that were held should have moved.
        misplaced = np.abs(actual - beta) @ (1 / huber.steepness) / band
        if misplaced <= len(rows) / 100:
            return moved._replace(beta=actual), moved_excess
        if misplaced < len(rows) / 5:
            point, excess = moved, moved_excess
    point = newton(problem, space, huber, point, monitor, band, most=40)
    return point, problem.residuals(point, space.scores(point))
