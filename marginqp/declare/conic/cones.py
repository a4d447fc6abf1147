"""The cones that a constraint's rows may lie in. Each method takes one row of entries for each cone."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Dense, Vector


class Cone(ABC):
    @abstractmethod
    def inside(self, points: Dense) -> Dense:
        """Points of the cone near these, and the same ones if they are in it."""

    def inside_dual(self, points: Dense) -> Dense:
        """The same for the dual cone."""
        return self.inside(points)

    @abstractmethod
    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        """Constraints that put the points in the cone."""

    def dual_holding(self, points: cp.Expression) -> list[cp.Constraint]:
        """The same for the dual cone."""
        return self.holding(points)


class ZeroCone(Cone):
    def inside(self, points: Dense) -> Dense:
        return np.zeros_like(points)

    def inside_dual(self, points: Dense) -> Dense:
        return points

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [0 == points]  # noqa: SIM300

    def dual_holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return []


class NonNegativeCone(Cone):
    def inside(self, points: Dense) -> Dense:
        return np.maximum(points, 0.0)

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [points >= 0]


class SecondOrderCone(Cone):
    """(t, x) with |x| <= t."""

    def inside(self, points: Dense) -> Dense:
        t, norm = points[:, 0], np.linalg.norm(points[:, 1:], axis=1)
        height = np.maximum((t + norm) / 2, 0.0)
        nearest = np.column_stack([height, points[:, 1:] * (height / np.where(norm > 0, norm, 1))[:, None]])
        return np.where((norm <= t)[:, None], points, nearest)

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [cp.SOC(points[:, 0], points[:, 1:], axis=1)]


class ExponentialCone(Cone):
    """(x, y, z) with y exp(x / y) <= z. (u, v, w) is in its dual when (-v, -u, e w) is in it."""

    def inside(self, points: Dense) -> Dense:
        x, (y, z) = points[:, 0], np.maximum(points[:, 1:], 0.0).T
        with np.errstate(all="ignore"):
            lowered_x = np.column_stack([np.minimum(x, y * np.log(z / y)), y, z])
            raised_z = np.column_stack([x, y, np.maximum(z, y * np.exp(x / y))])
            options = np.array([lowered_x, raised_z, np.column_stack([np.minimum(x, 0.0), 0 * y, z])])
            distances = np.nan_to_num(np.abs(options - points).sum(axis=2), nan=math.inf, posinf=math.inf)
        distances[:2, y == 0] = math.inf
        return options[distances.argmin(axis=0), np.arange(len(x))]

    def inside_dual(self, points: Dense) -> Dense:
        units = np.array([-1.0, -1.0, math.e])
        return self.inside(points[:, [1, 0, 2]] * units)[:, [1, 0, 2]] / units

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [cp.ExpCone(points[:, 0], points[:, 1], points[:, 2])]

    def dual_holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [cp.ExpCone(-points[:, 1], -points[:, 0], math.e * points[:, 2])]


@dataclass(frozen=True, eq=False)
class PowerCone(Cone):
    """(x, y, z) with |z| <= x^a y^(1 - a). Its dual is itself with x and y divided by a and 1 - a."""

    exponents: Vector

    def inside(self, points: Dense) -> Dense:
        (x, y), z, a = np.maximum(points[:, :2], 0.0).T, points[:, 2], self.exponents
        with np.errstate(all="ignore"):
            reach = x**a * y ** (1 - a)
            raised_x = np.column_stack([np.maximum(x, (np.abs(z) / y ** (1 - a)) ** (1 / a)), y, z])
            raised_y = np.column_stack([x, np.maximum(y, (np.abs(z) / x**a) ** (1 / (1 - a))), z])
            options = np.array([np.column_stack([x, y, np.clip(z, -reach, reach)]), raised_x, raised_y])
            distances = np.nan_to_num(np.abs(options - points).sum(axis=2), nan=math.inf, posinf=math.inf)
        return options[distances.argmin(axis=0), np.arange(len(x))]

    def inside_dual(self, points: Dense) -> Dense:
        return self.inside(points / self._units) * self._units

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [cp.PowCone3D(points[:, 0], points[:, 1], points[:, 2], self.exponents)]

    def dual_holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return self.holding(points / self._units)

    @property
    def _units(self) -> Dense:
        return np.column_stack([self.exponents, 1 - self.exponents, np.ones(len(self.exponents))])


class SemidefiniteCone(Cone):
    """Square matrices whose symmetric parts have no negative eigenvalue. The dual's are symmetric too."""

    def inside(self, points: Dense) -> Dense:
        matrices = _squares(points)
        values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
        return points - ((vectors * np.minimum(values, 0)[:, None]) @ vectors.mT).reshape(points.shape)

    def inside_dual(self, points: Dense) -> Dense:
        return self.inside((points + _squares(points).mT.reshape(points.shape)) / 2)

    def holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [matrix >> 0 for matrix in _matrices(points)]

    def dual_holding(self, points: cp.Expression) -> list[cp.Constraint]:
        return [matrix == cp.Variable(matrix.shape, PSD=True) for matrix in _matrices(points)]


def _squares(points: Dense) -> Dense:
    order = math.isqrt(points.shape[1])
    return points.reshape(-1, order, order)


def _matrices(points: cp.Expression) -> list[cp.Expression]:
    order = math.isqrt(points.size // points.shape[0])
    return [points[k].reshape((order, order), order="C") for k in range(points.shape[0])]
