"""A start for the barrier: Newton steps on a hinge whose kink is rounded off over an ever narrower band."""

from dataclasses import replace

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.newton import Ramp, newton
from marginqp.solvers.problem import BoxQP, Point
from marginqp.solvers.spaces import Features

_MOST_STAGES = 14


def smoothed_start(
    problem: BoxQP, space: Features, start: Point | None, monitor: Monitor, band_rows: int
) -> Point:
    """A feasible point with about `band_rows` rows inside the box, or as few as degeneracy allows."""
    band, last = 0.25, np.inf
    if start is None:
        start, band = _first_guess(problem, space, monitor)
    point, width = start, problem.upper - problem.lower
    excess = problem.residuals(point, space.scores(point))
    for _ in range(_MOST_STAGES):
        # Centred on the last betas, this is the method of multipliers, so the smoothing leaves no bias.
        ramp = Ramp(problem, width / band, point.beta)
        point, excess = _stage(problem, space, ramp, point, excess, band, monitor)
        inside = problem.inside(point.beta)
        if inside <= band_rows or (band < 0.02 and inside > 0.7 * last):
            break
        band, last = band / 4, inside
    return point._replace(beta=problem.feasible(point.beta, excess))


def _first_guess(problem: BoxQP, space: Features, monitor: Monitor) -> tuple[Point, float]:
    """A point and a band to begin with. With many rows, the widest bands are solved on a sample of them."""
    middle = (problem.upper + problem.lower) / 2
    point = Point(middle, np.zeros(space.d), np.zeros(len(problem.totals)))
    size = max(1500, 25 * space.d, problem.n // 25)
    if problem.n < 4 * size or len(problem.totals) > 1:
        return point, 4.0
    rows = np.sort(np.random.default_rng(0).choice(problem.n, size, replace=False))
    share = size / problem.n
    part = problem.restricted(rows, middle)
    part = replace(part, lower=part.lower / share, upper=part.upper / share, totals=problem.totals)
    point, pilot = point._replace(beta=middle[rows] / share), Features(space.X[rows])
    with monitor.within(rows, middle):
        for band in (4.0, 1.0):
            ramp = Ramp(part, (part.upper - part.lower) / band, point.beta)
            point = newton(part, pilot, ramp, point, monitor, band / 2, most=8)
    return point._replace(beta=middle), 1.0


def _stage(
    problem: BoxQP, space: Features, ramp: Ramp, point: Point, excess: Vector, band: float, monitor: Monitor
) -> tuple[Point, Vector]:
    """Minimise with one band. Rows far from it are held still, for as long as they stay out of it."""
    for window in (3 * band, 9 * band):
        beta = ramp(excess)
        rows = np.flatnonzero(np.abs(excess) < window)
        if not 4 * space.d < len(rows) < problem.n / 2:
            break
        part = problem.restricted(rows, beta)
        near = Ramp(part, ramp.steepness[rows], ramp.centre[rows])  # type: ignore[index]
        with monitor.within(rows, beta):
            moved = newton(part, space.restricted(rows, beta), near, point, monitor, band, most=40)
        moved_excess = problem.residuals(moved._replace(beta=beta), space.scores(moved))
        beta[rows], actual = moved.beta, ramp(moved_excess)
        wrong = np.abs(actual - beta) @ (1 / ramp.steepness) / band
        if wrong <= len(rows) / 100:
            return moved._replace(beta=actual), moved_excess
        if wrong < len(rows) / 5:
            point, excess = moved, moved_excess
    point = newton(problem, space, ramp, point, monitor, band, most=40)
    return point, problem.residuals(point, space.scores(point))
