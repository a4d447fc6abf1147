"""A nearby point of a box that meets a few equalities."""

import numpy as np

from marginqp.core.arrays import EPS, Dense, Vector

_MOST_STEPS = 50


def project(x: Vector, lower: Vector, upper: Vector, rows: Dense, totals: Vector) -> Vector | None:
    """`x` in its box with rows @ x = totals to rounding, or None if the two do not meet.

    Entries inside the box move first, and zeros last, since a bound and a zero each say something.
    """
    x = np.minimum(np.maximum(x, lower), upper)
    rows = np.ascontiguousarray(rows)
    if not _lacking(x, rows, totals).any():
        return x
    size = np.abs(x)
    inside = np.minimum(np.minimum(x - lower, upper - x), size)
    anywhere = np.minimum(upper - lower, max(size.max(), np.abs(totals).max(), 1e-300))
    for freedom in (inside, size, anywhere):
        if (found := _weighted_projection(x, lower, upper, rows, totals, freedom)) is not None:
            return found
    return None


def _lacking(x: Vector, rows: Dense, totals: Vector) -> Vector:
    """What each equality lacks, or nothing at all if each holds to rounding."""
    products = rows * x  # summed in pairs, since BLAS lets the errors of equal entries pile up
    lacking = totals - products.sum(axis=1)
    return lacking * (np.abs(lacking) > 8 * EPS * np.abs(products).sum(axis=1)).any()


def _weighted_projection(
    x: Vector, lower: Vector, upper: Vector, rows: Dense, totals: Vector, freedom: Vector
) -> Vector | None:
    """The least sum of change^2 / freedom, by Newton's method on the multipliers of the equalities."""
    point = x
    free = x.copy()  # the point before it is clipped
    whole = (rows * freedom) @ rows.T
    units = np.sqrt(whole.diagonal())
    units[units == 0] = 1
    for _ in range(_MOST_STEPS):
        if not (lacking := _lacking(point, rows, totals)).any():
            return point
        matrix = (rows * (freedom * (free == point))) @ rows.T + 1e-9 * whole
        step = np.linalg.lstsq(matrix / np.outer(units, units), lacking / units)[0] / units
        along = step @ rows
        change, wanted = freedom * along, float(step @ lacking)
        # An exact line search: entry k gains at a steady rate between the lengths where it is unclipped.
        moving = np.flatnonzero(change)
        ends = np.array([lower[moving] - free[moving], upper[moving] - free[moving]]) / change[moving]
        first, last = np.maximum(ends.min(axis=0), 0), np.maximum(ends.max(axis=0), 0)
        length = _reaching(wanted, first, last, change[moving] * along[moving])
        if length is None:
            return None
        free += length * change
        point = np.minimum(np.maximum(free, lower), upper)
    return None


def _reaching(wanted: float, first: Vector, last: Vector, rates: Vector) -> float | None:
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
        return float(times[-1]) if wanted <= gained[-1] * (1 + 1e-9) else None
    at = np.searchsorted(gained, wanted) - 1
    return float(times[at] + (wanted - gained[at]) / speeds[at])
