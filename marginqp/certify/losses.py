"""The primal that belongs to each stated dual: |w|^2 / 2 + sum_i loss_i(s_i).

s_i = level_i - y_i f(x_i) is a row's shortfall, and loss_i(s) is the most that a s + bonus_i(a) reaches
over the box. The dual's gain is level_i a + bonus_i(a).
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import entr, expit

from marginqp.core.arrays import Mask, Vector
from marginqp.core.structure import BoxDual, StatedDual

#: Cumulative weights that agree this closely are a tie, and b is an interval.
_TIE = 1e-13


class Loss(ABC):
    def __init__(self, stated: StatedDual, level: Vector) -> None:
        self.lower: Vector = stated.lower
        self.upper: Vector = stated.upper
        self.level = level
        #: Whether the loss has kinks, at which rows sit exactly on the margin.
        self.kinked = False
        #: The rows whose shortfall must not be positive, if there are any.
        self.walls: Mask | None = None

    @abstractmethod
    def value(self, shortfall: Vector) -> Vector: ...

    @abstractmethod
    def bonus(self, alpha: Vector) -> Any: ...

    @abstractmethod
    def slope(self, shortfall: Vector) -> Vector:
        """The multiplier that attains the loss."""

    def best_shifts(self, shortfall: Vector, y: Vector, total: float) -> tuple[float, float]:
        """The t that minimise sum_i loss_i(s_i - y_i t) + total t. Rows with y_i = 0 take no part."""
        from scipy.optimize import brentq

        def imbalance(t: float) -> float:
            return float(y @ self.slope(shortfall - y * t)) - total

        reach = 1e-6
        while imbalance(-reach) < 0 or imbalance(reach) > 0:
            if (reach := reach * 1e3) > 1e100:
                return 0.0, 0.0
        root = brentq(imbalance, -reach, reach, xtol=1e-16, disp=False)
        return root, root


class BoxLoss(Loss):
    def __init__(self, stated: BoxDual) -> None:
        super().__init__(stated, stated.linear)
        self.ridge: Vector = stated.ridge
        self.kinked = not self.ridge.any()
        self.bounded = math.isfinite(self.upper.max() - self.lower.min())
        if not self.bounded and (walls := (self.upper == math.inf) & (self.ridge == 0)).any():
            self.walls = walls

    def slope(self, shortfall: Vector) -> Vector:
        if self.kinked:
            slope = np.where(shortfall > 0, self.upper, self.lower)
            return slope if self.bounded else np.where(shortfall == 0, 0.0, slope)
        return np.clip(np.where(shortfall == 0, 0.0, shortfall / self.ridge), self.lower, self.upper)

    def value(self, shortfall: Vector) -> Vector:
        slope = self.slope(shortfall)
        if self.kinked:
            return slope * shortfall
        return np.where(np.isinf(slope), math.inf, slope * shortfall + self.bonus(slope))

    def bonus(self, alpha: Vector) -> Any:
        return 0.0 if self.kinked else -self.ridge * alpha**2 / 2

    def best_shifts(self, shortfall: Vector, y: Vector, total: float) -> tuple[float, float]:
        if self.kinked:
            return self._weighted_quantile(shortfall, y, total)
        root = super().best_shifts(shortfall, y, total)[0]
        # The sum is flat around the root only if no row is on the curved part of its loss.
        ends = np.array([y * (shortfall - self.ridge * bound) for bound in (self.lower, self.upper)])[
            :, y != 0
        ]
        ends.sort(axis=0)
        before, after = ends[1] <= root, ends[0] >= root
        flat = (before | after).all() and before.any() and after.any()
        return (ends[1][before].max(), ends[0][after].min()) if flat else (root, root)

    def _weighted_quantile(self, shortfall: Vector, y: Vector, total: float) -> tuple[float, float]:
        kinks, lower, upper = y * shortfall, self.lower, self.upper
        least, most = -math.inf, math.inf
        if not self.bounded:  # an infinite bound is a constraint on t
            above, below = upper == math.inf, lower == -math.inf
            least = kinks[(above & (y > 0)) | (below & (y < 0))].max(initial=least)
            most = kinks[(above & (y < 0)) | (below & (y > 0))].min(initial=most)
            lower, upper = np.where(below, upper, lower), np.where(above, lower, upper)
            if least >= most:
                return (least + most) / 2, (least + most) / 2
        widths = (upper - lower) * np.abs(y)
        unit = widths.max() or 1.0  # equal weights then add up without rounding
        level = (np.maximum(y * upper, y * lower) / unit).sum() - total / unit
        order = np.argsort(kinks)
        passed = np.concatenate([[0.0], np.cumsum(widths[order] / unit)])
        slop = _TIE * max(abs(level), abs(total) / unit)
        at = np.searchsorted(passed, level - slop), np.searchsorted(passed, level + slop, side="right")
        low, high = (-math.inf if k == 0 else math.inf if k > len(y) else kinks[order[k - 1]] for k in at)
        return min(max(low, least), most), min(max(high, least), most)


class LogisticLoss(Loss):
    def __init__(self, stated: StatedDual) -> None:
        super().__init__(stated, np.zeros(len(stated.upper)))

    def value(self, shortfall: Vector) -> Vector:
        return self.upper * (np.maximum(shortfall, 0) + np.log1p(np.exp(-np.abs(shortfall))))

    def bonus(self, alpha: Vector) -> Vector:
        share = alpha / self.upper
        # Not entr(1 - share), which is 0 for the tiny shares of well-separated rows.
        return self.upper * (entr(share) - np.where(share < 1, (1 - share) * np.log1p(-share), 0.0))

    def slope(self, shortfall: Vector) -> Vector:
        return self.upper * expit(shortfall)


def loss_of(stated: StatedDual) -> Loss:
    return BoxLoss(stated) if isinstance(stated, BoxDual) else LogisticLoss(stated)
