"""The cones of the general interior-point method, with the scaling of Nesterov and Todd.

For a slack s and a multiplier z inside a cone, the scaling W has W z = W^-1 s. A Newton step that aims at
the complementarity c then meets  ds + W^2 dz = target(c) - s.
"""

from typing import Protocol

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.conic.problem import ConicForm
from marginqp.solvers.mehrotra import distance_to_boundary

#: In a larger second-order cone, W^2 is given to the Newton system as a diagonal and two rank-one terms.
_LARGEST_DENSE = 4
#: The step length that stands for one that meets no boundary.
LONGEST_STEP = 1e3
#: A tail counts as at least this long, so that it can be divided by. Its square does not underflow.
_SHORTEST_TAIL = 1e-150
_NONE = np.zeros(0, np.intp)


class ScaledCone(Protocol):
    """A product of cones of one kind. Vectors have an entry for each of its rows."""

    #: Its place among the rows that are not equalities.
    rows: slice
    #: The centre of the cone. Its sum is the barrier's degree.
    identity: Vector
    #: The signs, 1 or -1, of the unknowns that it adds to the Newton system. They are its diagonal there.
    extra: Vector

    def links(self, first_row: int, first_extra: int) -> tuple[Index, Index]:
        """The pairs of nodes, each once, at which it has entries off the Newton system's diagonal."""

    def depth(self, v: Vector) -> float:
        """How much of `identity` can be taken from v before it leaves the cone."""

    def scale(self, s: Vector, z: Vector, diagonal: Vector) -> Vector:
        """Set W. For -W^2, fill in the `diagonal` and return the entries at `links`."""

    def squared_times(self, v: Vector) -> Vector:
        """W^2 v"""

    def target(self, centre: float, damping: float, ds: Vector, dz: Vector) -> Vector:
        """For the complementarity `centre`, less `damping` times the second-order term of a predictor."""

    def reach(self, v: Vector, change: Vector) -> float:
        """The step length at which v would leave the cone, at most 1,000. 0 for a broken step."""

    def nearest(self, v: Vector) -> Vector:
        """The projection on the cone."""

    def clipped_power(self, v: Vector, least: float, power: int) -> Vector:
        """v with each eigenvalue brought between `least` and 1, and then raised to the power."""

    def nearest_slope(self, v: Vector, changes: Dense) -> Dense:
        """Its derivative at v, times each column of `changes`."""


def cones_of(program: ConicForm) -> list[ScaledCone]:
    linear = program.inequalities.stop - program.equalities
    found: list[ScaledCone] = [ScaledOrthant(linear)] if linear else []
    return [*found, ScaledSecondOrder(linear, program.cone_sizes)] if len(program.cone_sizes) else found


class ScaledOrthant:
    def __init__(self, size: int) -> None:
        self.rows, self.identity, self.extra = slice(0, size), np.ones(size), np.zeros(0)

    def links(self, first_row: int, first_extra: int) -> tuple[Index, Index]:
        return _NONE, _NONE

    def depth(self, v: Vector) -> float:
        return float(v.min())

    def scale(self, s: Vector, z: Vector, diagonal: Vector) -> Vector:
        self.z, self.squared = z, s / z
        np.negative(self.squared, out=diagonal)
        return self.extra

    def squared_times(self, v: Vector) -> Vector:
        return self.squared * v

    def target(self, centre: float, damping: float, ds: Vector, dz: Vector) -> Vector:
        return (centre - damping * ds * dz) / self.z

    def reach(self, v: Vector, change: Vector) -> float:
        return distance_to_boundary(v, v, change, change)

    def nearest(self, v: Vector) -> Vector:
        return np.maximum(v, 0.0)

    def clipped_power(self, v: Vector, least: float, power: int) -> Vector:
        return v.clip(least, 1.0) ** power

    def nearest_slope(self, v: Vector, changes: Dense) -> Dense:
        return changes * (v >= 0)[:, None]


class ScaledSecondOrder:
    """Cones {(t, x): |x| <= t}, end to end.

    W is kept by its eigenvectors, since its eigenvalues grow too far apart for one matrix to hold. They are
    eta rho along (1, axis), eta / rho along (1, -axis), and eta across both.
    """

    def __init__(self, first: int, sizes: Index) -> None:
        self.sizes, self.starts = sizes, np.append(0, np.cumsum(sizes)).astype(np.uint32)
        self.rows = slice(first, first + int(sizes.sum()))
        self.identity, self.axis = np.zeros((2, sizes.sum()))
        self.tops = np.cumsum(sizes) - sizes
        self.identity[self.tops] = 1.0
        self.in_tail = 1 - self.identity
        self.eta, self.rho = np.ones((2, len(sizes)))
        self.large = sizes > _LARGEST_DENSE
        self.extra = np.tile([1.0, -1.0], np.count_nonzero(self.large))
        self.counts = np.where(self.large, 2 * sizes, sizes * (sizes - 1) // 2)
        self.entries, self.work = np.empty(self.counts.sum()), np.empty((3, sizes.sum()))

    def links(self, first_row: int, first_extra: int) -> tuple[Index, Index]:
        cone = np.repeat(np.arange(len(self.sizes)), self.counts)
        k = np.arange(len(cone)) - (np.cumsum(self.counts) - self.counts)[cone]
        top, large = self.tops[cone] + first_row, self.large[cone]
        below, left = (side[np.where(large, 0, k)] for side in np.tril_indices(_LARGEST_DENSE, -1))
        extra = first_extra + 2 * (np.cumsum(self.large) - 1)[cone] + k % 2
        return top + np.where(large, k // 2, left), np.where(large, extra, top + below)

    def depth(self, v: Vector) -> float:
        return float((v[self.tops] - self._lengths(v)).min())

    def _lengths(self, v: Vector) -> Vector:
        return np.sqrt(np.add.reduceat(v * v * self.in_tail, self.tops))

    def scale(self, s: Vector, z: Vector, diagonal: Vector) -> Vector:
        _scale(self.starts, s, z, self.axis, self.eta, self.rho)
        _newton_entries(self.starts, self.axis, self.eta, self.rho, diagonal, self.entries)
        self.z = z
        return self.entries

    def _times(self, v: Vector, power: int, product: Vector) -> Vector:
        _power_times(self.starts, self.axis, self.eta, self.rho, power, v, product)
        return product

    def squared_times(self, v: Vector) -> Vector:
        return self._times(v, 2, np.empty(len(v)))

    def target(self, centre: float, damping: float, ds: Vector, dz: Vector) -> Vector:
        scaled = [self._times(*job) for job in zip((self.z, ds, dz), (1, -1, 1), self.work, strict=True)]
        _divide_products(self.starts, centre, damping, *scaled)
        return self._times(scaled[1], 1, np.empty(len(ds)))

    def reach(self, v: Vector, change: Vector) -> float:
        return _cone_reach(self.starts, v, change)

    def _shrinkage(self, v: Vector) -> tuple[Vector, Vector]:
        """The length of each tail, and the share of it that the projection keeps."""
        lengths = np.maximum(self._lengths(v), _SHORTEST_TAIL)
        return lengths, (0.5 + 0.5 * v[self.tops] / lengths).clip(0.0, 1.0)

    def nearest(self, v: Vector) -> Vector:
        lengths, kept = self._shrinkage(v)
        nearest = v * kept.repeat(self.sizes)
        nearest[self.tops] = np.maximum(v[self.tops], kept * lengths)
        return nearest

    def clipped_power(self, v: Vector, least: float, power: int) -> Vector:
        lengths, _ = self._shrinkage(v)
        high, low = ((v[self.tops] + sign * lengths).clip(least, 1.0) ** power for sign in (1, -1))
        result = v * ((high - low) / 2 / lengths).repeat(self.sizes)
        result[self.tops] = (high + low) / 2
        return result

    def nearest_slope(self, v: Vector, changes: Dense) -> Dense:
        lengths, kept = self._shrinkage(v)
        slope, axis = (
            changes * kept.repeat(self.sizes)[:, None],
            v * self.in_tail / lengths.repeat(self.sizes),
        )
        for sign in (1, -1):  # along (1, axis) and (1, -axis), it keeps all or nothing
            direction = (self.identity + sign * axis)[:, None]
            along = np.add.reduceat(direction * changes, self.tops) / 2
            along *= ((v[self.tops] + sign * lengths >= 0) - kept)[:, None]
            slope += direction * along.repeat(self.sizes, axis=0)
        return slope


@compiled()
def _scale(starts: Index, s: Vector, z: Vector, axis: Vector, eta: Vector, rho: Vector) -> None:
    for k in range(len(eta)):
        top, end = starts[k], starts[k + 1]
        ss, zz = 0.0, 0.0
        for i in range(top + 1, end):
            ss, zz = ss + s[i] * s[i], zz + z[i] * z[i]
        s_size, z_size = np.sqrt(s[top] * s[top] - ss), np.sqrt(z[top] * z[top] - zz)
        s_unit, z_unit, length = 1 / s_size, 1 / z_size, 0.0
        product = s[top] * z[top]
        for i in range(top + 1, end):
            axis[i] = s[i] * s_unit - z[i] * z_unit
            length, product = length + axis[i] * axis[i], product + s[i] * z[i]
        length = np.sqrt(length)
        unit = 1 / length if length > 0 else 0.0
        for i in range(top + 1, end):
            axis[i] *= unit
        tail = length / np.sqrt(2 + 2 * max(product * s_unit * z_unit, 1.0))
        eta[k], rho[k] = np.sqrt(s_size * z_unit), tail + np.sqrt(1 + tail * tail)


@compiled()
def _newton_entries(
    starts: Index, axis: Vector, eta: Vector, rho: Vector, diagonal: Vector, entries: Vector
) -> None:
    """W^2 = eta^2 I + rising u u' - falling v v', for u = (1, axis) and v = (1, -axis)."""
    at = 0
    for k in range(len(eta)):
        top, end, across = starts[k], starts[k + 1], eta[k] * eta[k]
        rising = across * (rho[k] * rho[k] - 1) / 2
        falling = rising / (rho[k] * rho[k])
        if end - top > _LARGEST_DENSE:  # eliminating the two extra unknowns gives the rank-one terms
            up, down = np.sqrt(rising), np.sqrt(falling)
            diagonal[top], entries[at], entries[at + 1] = -across, up, down
            at += 2
            for i in range(top + 1, end):
                diagonal[i], entries[at], entries[at + 1] = -across, up * axis[i], -down * axis[i]
                at += 2
            continue
        diagonal[top] = falling - rising - across
        for i in range(top + 1, end):
            diagonal[i] = (falling - rising) * axis[i] * axis[i] - across
            entries[at] = -(rising + falling) * axis[i]
            at += 1
            for j in range(top + 1, i):
                entries[at] = (falling - rising) * axis[i] * axis[j]
                at += 1


@compiled()
def _power_times(
    starts: Index, axis: Vector, eta: Vector, rho: Vector, power: int, v: Vector, product: Vector
) -> None:
    """W^power v, for a power of -1, 1 or 2."""
    for k in range(len(eta)):
        top, end, across, stretch, along = starts[k], starts[k + 1], eta[k], rho[k], 0.0
        if power == 2:
            across, stretch = across * across, stretch * stretch
        elif power == -1:
            across, stretch = 1 / across, 1 / stretch
        for i in range(top + 1, end):
            along += axis[i] * v[i]
        plus, minus = (v[top] + along) / 2 * stretch, (v[top] - along) / 2 / stretch
        product[top] = across * (plus + minus)
        for i in range(top + 1, end):
            product[i] = across * (v[i] + (plus - minus - along) * axis[i])


@compiled()
def _divide_products(
    starts: Index, centre: float, damping: float, point: Vector, a: Vector, b: Vector
) -> None:
    """Replace a by the x with point o x = centre e - damping a o b, in the cone's Jordan product o."""
    for k in range(len(starts) - 1):
        top, end = starts[k], starts[k + 1]
        first, tail, inner = centre - damping * a[top] * b[top], 0.0, 0.0
        for i in range(top + 1, end):
            first -= damping * a[i] * b[i]
            a[i] = -damping * (a[top] * b[i] + b[top] * a[i])
            tail, inner = tail + point[i] * point[i], inner + point[i] * a[i]
        a[top], unit = (point[top] * first - inner) / (point[top] * point[top] - tail), 1 / point[top]
        for i in range(top + 1, end):
            a[i] = (a[i] - a[top] * point[i]) * unit


@compiled()
def _cone_reach(starts: Index, v: Vector, change: Vector) -> float:
    """The least eigenvalue of the change, after the Lorentz transformation that takes v to the centre."""
    fall = 1 / LONGEST_STEP
    for k in range(len(starts) - 1):
        top, end = starts[k], starts[k + 1]
        tail, inner, moved = 0.0, 0.0, 0.0
        for i in range(top + 1, end):
            tail, inner = tail + v[i] * v[i], inner + v[i] * change[i]
        size = np.sqrt(v[top] * v[top] - tail)
        first = (v[top] * change[top] - inner) / size
        share = (first + change[top]) / (v[top] + size)
        for i in range(top + 1, end):
            moved += (change[i] - share * v[i]) * (change[i] - share * v[i])
        own = (np.sqrt(moved) - first) / size
        if not own < np.inf:
            return 0.0
        fall = max(fall, own)
    return 1 / fall
