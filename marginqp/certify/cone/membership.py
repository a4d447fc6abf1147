"""Whether every point of a ball lies in a cone, and each dual cone as a linear image of the cone itself."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.problem import ConeRows
from marginqp.core.arrays import EPS, Mask, Vector, power_of_two
from marginqp.core.balls import Ball, BallMatrix
from marginqp.core.definite import least_eigenvalue, row_sum_norm
from marginqp.declare.conic import cones

#: The relative error allowed to one call of hypot or log, with the operation before it. Libraries keep to 1
#: ulp.
LIBRARY_ERROR = 4 * EPS


def in_cones(values: Ball, tables: Sequence[ConeRows]) -> bool:
    with np.errstate(all="ignore"):
        return all(np.all(_TESTS[type(cone)](values[rows], cone)) for cone, rows in tables)


def _second_order(points: Ball, _: Any) -> Mask:
    """|tail| <= the first entry"""
    tail = points[:, 1:].magnitude
    roundings = np.maximum(np.count_nonzero(tail, axis=1) - 1, 0)
    return points[:, 0].lower >= np.hypot.reduce(tail, axis=1, initial=0.0) * (1 + roundings * LIBRARY_ERROR)


def _log_of_ratio(above: Vector, below: Vector) -> Ball:
    """NaN where the ratio has lost digits to underflow."""
    value = np.log(np.where(above / below >= np.finfo(float).tiny, above / below, np.nan))
    return Ball(value, LIBRARY_ERROR * (1 + np.abs(value)))


def _exponential(points: Ball, _: Any) -> Mask:
    """x <= y log(z / y), which is concave in y, so the two ends of y decide."""
    x, z = points[:, 0].upper, points[:, 2].lower
    inside = (points[:, 1].lower >= 0) & (z >= 0)
    for y in (points[:, 1].lower, points[:, 1].upper):
        inside &= x <= np.where(y == 0, 0.0, (Ball.exact(y) * _log_of_ratio(z, y)).lower)
    return inside


def _power(points: Ball, cone: cones.PowerCone) -> Mask:
    """a log(x / |z|) + (1 - a) log(y / |z|) >= 0"""
    x, y, z, (a, rest) = points[:, 0].lower, points[:, 1].lower, points[:, 2].magnitude, _exponents(cone)
    room = a * _log_of_ratio(x, z) + rest * _log_of_ratio(y, z)
    return (x >= 0) & (y >= 0) & ((z == 0) | (room.lower >= 0))


def _exponents(cone: cones.PowerCone) -> tuple[Ball, Ball]:
    """a and 1 - a, where a may be the rounded reciprocal of a power."""
    a = Ball(cone.exponents, 2 * EPS * cone.exponents)
    return a, Ball.exact(1.0) - a


def _semidefinite(points: Ball, _: Any) -> bool:
    """The symmetric part, without its rows of zeros, has a least eigenvalue that outweighs the radii."""
    order = math.isqrt(points.mid.shape[1])
    for mid, rad in zip(
        points.mid.reshape(-1, order, order), points.rad.reshape(-1, order, order), strict=True
    ):
        matrix = Ball(mid, rad) + Ball(mid.T, rad.T)
        used = np.flatnonzero(matrix.magnitude.any(axis=0))
        if len(used):
            units = 1 / power_of_two(np.sqrt(np.abs(matrix.mid.diagonal()[used])))
            matrix = matrix[np.ix_(used, used)] * Ball.exact(np.outer(units, units))
            if not least_eigenvalue(matrix.mid) > row_sum_norm(matrix.rad):
                return False
    return True


_TESTS: dict[type, Callable[[Ball, Any], Any]] = {
    cones.ZeroCone: lambda points, _: points.magnitude == 0,
    cones.NonNegativeCone: lambda points, _: points.lower >= 0,
    cones.SecondOrderCone: _second_order,
    cones.ExponentialCone: _exponential,
    cones.PowerCone: _power,
    cones.SemidefiniteCone: _semidefinite,
}


def dual_cones(tables: Sequence[ConeRows], size: int) -> tuple[BallMatrix, list[ConeRows]]:
    """A matrix D and cones, such that z is in the dual cones if D z is in these. Row i comes of z's row i."""
    factors, columns = Ball.exact(np.ones(size)), np.arange(size)
    found = [(cone, rows) for cone, rows in tables if not isinstance(cone, cones.ZeroCone)]
    symmetry, identity = [], sp.eye_array(size, format="csr")
    for cone, rows in found:
        if isinstance(cone, cones.ExponentialCone):
            # (u, v, w) is in the dual when (-v, -u, e w) is in the cone.
            columns[rows] = rows[:, [1, 0, 2]]
            factors = factors.replaced(rows, Ball([-1.0, -1.0, math.e], [0.0, 0.0, 2 * EPS]))
        elif isinstance(cone, cones.PowerCone):
            # (u, v, w) is in the dual when (u / a, v / (1 - a), w) is in the cone.
            for k, exponent in enumerate(_exponents(cone)):
                factors = factors.replaced(rows[:, k], exponent.reciprocal())
        elif isinstance(cone, cones.SemidefiniteCone):
            # A matrix is in the dual when it is in the cone, and symmetric too.
            order = math.isqrt(rows.shape[1])
            square, (i, j) = rows.reshape(-1, order, order), np.triu_indices(order, 1)
            pairs = identity[square[:, i, j].ravel()] - identity[square[:, j, i].ravel()]
            symmetry.append(BallMatrix.exact(pairs))
    matrix = BallMatrix.stacked(
        [BallMatrix.of_entries(factors, np.arange(size), columns, (size, size)), *symmetry]
    )
    return matrix, [*found, (cones.ZeroCone(), np.arange(size, matrix.shape[0])[:, None])]
