"""Projection onto a box and a few equalities."""

import numpy as np

from marginqp.core.arrays import EPS, Dense, Vector

_MOST_STEPS = 50
#: A residual below this share of the magnitudes that were added up is their rounding.
_ROUNDING = 8 * EPS
#: Added to the Newton matrix, as a share of the one with nothing clipped, so that clipped entries can return.
_REGULARISATION = 1e-9
#: A step may fall short by this share where every entry ends at a bound.
_SHORTFALL = 1e-9


def project(x: Vector, lower: Vector, upper: Vector, rows: Dense, totals: Vector) -> Vector | None:
    """`x` in its box with rows @ x = totals to rounding, or None if there is no such point.

    Entries inside the box move first, and zeros last, which keeps the active set where that is possible.
    """
    x = np.minimum(np.maximum(x, lower), upper)
    rows = np.ascontiguousarray(rows)
    if not _residual(x, rows, totals).any():
        return x
    size = np.abs(x)
    inside = np.minimum(np.minimum(x - lower, upper - x), size)
    anywhere = np.minimum(upper - lower, max(size.max(), np.abs(totals).max(), 1e-300))
    for weights in (inside, size, anywhere):
        if (found := _weighted_projection(x, lower, upper, rows, totals, weights)) is not None:
            return found
    return None


def _residual(x: Vector, rows: Dense, totals: Vector) -> Vector:
    """totals - rows @ x, or all zeros if each equality holds to rounding."""
    products = rows * x  # summed in pairs, since BLAS lets the errors of equal entries pile up
    residual = totals - products.sum(axis=1)
    return residual * (np.abs(residual) > _ROUNDING * np.abs(products).sum(axis=1)).any()


def _weighted_projection(
    x: Vector, lower: Vector, upper: Vector, rows: Dense, totals: Vector, weights: Vector
) -> Vector | None:
    """The least sum of change^2 / weights, by Newton's method on the multipliers of the equalities."""
    point = x
    free = x.copy()  # the point before it is clipped
    whole = (rows * weights) @ rows.T
    units = np.sqrt(whole.diagonal())
    units[units == 0] = 1
    for _ in range(_MOST_STEPS):
        if not (residual := _residual(point, rows, totals)).any():
            return point
        matrix = (rows * (weights * (free == point))) @ rows.T + _REGULARISATION * whole
        step = np.linalg.lstsq(matrix / np.outer(units, units), residual / units)[0] / units
        along = step @ rows
        change, wanted = weights * along, float(step @ residual)
        # An exact line search: entry k gains at a steady rate between the lengths where it is unclipped.
        moving = np.flatnonzero(change)
        ends = np.array([lower[moving] - free[moving], upper[moving] - free[moving]]) / change[moving]
        first, last = np.maximum(ends.min(axis=0), 0), np.maximum(ends.max(axis=0), 0)
        length = _step_length(wanted, first, last, change[moving] * along[moving])
        if length is None:
            return None
        free += length * change
        point = np.minimum(np.maximum(free, lower), upper)
    return None


def _step_length(wanted: float, first: Vector, last: Vector, rates: Vector) -> float | None:
    """The t at which sum_k rates_k (clip(t, first_k, last_k) - first_k) is `wanted`. None if it never is."""
    if not wanted > 0 or not len(rates):
        return None
    if first.max() == 0 and (length := wanted / rates.sum()) <= last.min():
        return float(length)
    finite = np.isfinite(last)
    times, changes = np.append(first, last[finite]), np.append(rates, -rates[finite])
    order = np.argsort(times)
    times, speeds = times[order], np.cumsum(changes[order])
    gained = np.append(0.0, np.cumsum(speeds[:-1] * np.diff(times)))
    if wanted >= gained[-1] and finite.all():
        return float(times[-1]) if wanted <= gained[-1] * (1 + _SHORTFALL) else None
    at = np.searchsorted(gained, wanted) - 1
    return float(times[at] + (wanted - gained[at]) / speeds[at])
