"""Cones as the repair sees them: tangent planes near a point, and a direction into the interior."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.problem import ConeRows
from marginqp.core.arrays import Dense, Index, Matrix, Vector
from marginqp.declare.conic import cones

#: A ratio of coordinates beyond this makes a tangent that is as good as an axis.
_STEEPEST = 1e30
#: An eigenvalue below this share of the largest may be 0.
_NULL = 1e-5
#: A semidefinite cone whose planes have more entries than this gets none.
_MOST_ENTRIES = 100_000


def inward(cone: cones.Cone, width: int) -> Vector:
    """A point of the interior, of size about 1."""
    if isinstance(cone, cones.SemidefiniteCone):
        return np.eye(math.isqrt(width)).ravel()
    if isinstance(cone, cones.ExponentialCone | cones.PowerCone):
        return np.array([-1.0, 1.0, 1.0] if isinstance(cone, cones.ExponentialCone) else [1.0, 1.0, 0.0])
    return np.eye(1, width)[0]


def tangents(tables: Sequence[ConeRows], values: Vector) -> Matrix:
    """A matrix N such that, near `values`, the curved cones hold the points s with N s >= 0."""
    parts = [sp.csr_array((0, len(values)))]
    for cone, rows in tables:
        if isinstance(cone, cones.SemidefiniteCone):
            parts += [_near_null_space(values, entries) for entries in rows]
        for normals in _normals(cone, values[rows]):
            starts = np.arange(len(rows) + 1) * rows.shape[1]
            parts.append(
                sp.csr_array((normals.ravel(), rows.ravel(), starts), shape=(len(rows), len(values)))
            )
    matrix = sp.vstack(parts, "csr")
    matrix.eliminate_zeros()
    return matrix


def _near_null_space(values: Vector, entries: Index) -> Matrix:
    """The planes u' S u >= 0, for the eigenvectors u of the least eigenvalues and for their sums in pairs."""
    order = math.isqrt(len(entries))
    matrix = np.nan_to_num(values[entries]).reshape(order, order)
    eigenvalues, vectors = np.linalg.eigh(matrix + matrix.T)
    nullity = int(np.count_nonzero(eigenvalues <= _NULL * abs(eigenvalues[-1]))) or order
    first, second = np.triu_indices(nullity if (nullity * order) ** 2 <= _MOST_ENTRIES else 0)
    u = (vectors[:, first] + vectors[:, second]).T / 2
    planes = (
        (u[:, :, None] * u[:, None, :]).ravel(),
        np.tile(entries, len(u)),
        np.arange(len(u) + 1) * order**2,
    )
    return sp.csr_array(planes, shape=(len(u), len(values)))


def _normals(cone: cones.Cone, points: Dense) -> list[Dense]:
    ones = np.ones(len(points))
    if isinstance(cone, cones.SecondOrderCone):
        lengths = np.linalg.norm(points[:, 1:], axis=1, keepdims=True)
        return [np.column_stack([ones, -points[:, 1:] / np.where(lengths > 0, lengths, 1.0)])]
    if not isinstance(cone, cones.ExponentialCone | cones.PowerCone):
        return []
    x, y, z = cone.inside(points).T
    axes = [np.outer(ones, axis) for axis in np.eye(3)]
    if isinstance(cone, cones.ExponentialCone):
        ratio = _ratio(z, y)  # the last plane keeps z / y in the range where tangents are taken
        return [
            np.column_stack([-ones, np.log(ratio) - 1, 1 / ratio]),
            axes[1],
            axes[2] - 3 / _STEEPEST * axes[1],
        ]
    a, ratio = cone.exponents, _ratio(y, x)
    slopes = [a * ratio ** (1 - a), (1 - a) * ratio**-a]
    return [np.column_stack([*slopes, -np.sign(points[:, 2])]), axes[0], axes[1]]


def _ratio(above: Vector, below: Vector) -> Vector:
    return np.clip(np.nan_to_num(above / below, nan=1.0), 1 / _STEEPEST, _STEEPEST)
