"""The best values of the free scalars for a given w, and the interval of b."""

import math
from dataclasses import dataclass

import numpy as np

from marginqp.certify.repair.composite import ROUNDED_ZERO
from marginqp.core.arrays import Vector
from marginqp.problem.composite import Composite
from marginqp.problem.losses import Loss

#: Slopes that agree this closely are a tie, and b is an interval.
_TIE = 1e-13
#: The kinks nearest to the start, which are sorted before all the others are.
_NEAR = 512
#: The bracket for a root grows from the first width by the second factor, and is given up at the third.
_FIRST_WIDTH, _GROWTH, _LAST_WIDTH = 1e-9, 1e3, 1e100


@dataclass(frozen=True)
class BestScalars:
    """The best changes in theta for this w: between `low` and `high` along each of `directions`."""

    directions: np.ndarray
    low: Vector
    high: Vector
    #: The change in b along each direction, which is not negative.
    weights: Vector

    @classmethod
    def of(cls, problem: Composite, shortfall: Vector) -> "BestScalars":
        """All of theta where the scalars move separate groups of terms, and otherwise b alone."""
        if (groups := problem.groups) is not None:
            directions = (
                np.linalg.inv(groups.directions).T if len(problem.cost) != 1 else 1 / groups.directions
            )
            moves = [np.where(groups.label == g, problem.unit, 0.0) for g in range(len(directions))]
        else:
            directions = np.zeros((0, len(problem.cost))) if problem.shift is None else problem.shift[None, :]
            moves = list(directions @ problem.E.T)
        weights = np.zeros(len(directions)) if problem.intercept is None else directions @ problem.intercept
        signs = np.where(weights < 0, -1.0, 1.0)
        ends = [
            best_shifts(problem.loss, shortfall, sign * move, sign * float(problem.cost @ direction))
            for sign, move, direction in zip(signs, moves, directions, strict=True)
        ]
        low, high = np.array(ends).reshape(-1, 2).T
        return cls(directions * signs[:, None], low, high, weights * signs)

    @property
    def interval(self) -> tuple[float, float]:
        """The changes in b."""
        moving = self.weights > 0
        return float(self.weights[moving] @ self.low[moving]), float(self.weights[moving] @ self.high[moving])

    def middle(self) -> Vector:
        return self._middles() @ self.directions

    def _middles(self) -> Vector:
        """Of an interval with one end, that end."""
        low = np.where(np.isfinite(self.low), self.low, self.high)
        high = np.where(np.isfinite(self.high), self.high, self.low)
        middles = np.where(np.isfinite(low), (low + high) / 2, 0.0)
        if len(middles) > 1 and math.isfinite((ends := self.interval)[0]) != math.isfinite(ends[1]):
            # b is at the end of its own half-line only if each of its parts is at that end.
            return np.where(self.weights > 0, low if math.isfinite(ends[0]) else high, middles)
        return middles

    def nearest(self, change_in_b: float) -> Vector:
        """The best change in theta whose change in b is nearest to this one."""
        lengths = self._middles()
        for g in np.flatnonzero(self.weights):
            wanted = lengths[g] + (change_in_b - self.weights @ lengths) / self.weights[g]
            lengths[g] = min(max(wanted, self.low[g]), self.high[g])
        return lengths @ self.directions


def best_shifts(loss: Loss, s: Vector, move: Vector, price: float) -> tuple[float, float]:
    """The t that minimise sum_k loss_k(s_k - move_k t) + price t."""
    move = np.where(np.abs(move) > ROUNDED_ZERO * np.abs(move).max(), move, 0.0)
    moving = move != 0
    kinks = np.where(moving, s / move, math.inf)
    # A term falls with t at the rate `first` before its kink, and `last` after it.
    first = move * np.where(move > 0, loss.upper, loss.lower)
    last = move * np.where(move > 0, loss.lower, loss.upper)
    first[~moving] = last[~moving] = 0
    least, most = -math.inf, math.inf
    if loss.constraints.any():
        above, below = loss.kinked & (first == math.inf), loss.kinked & (last == -math.inf)
        least, most = kinks[above].max(initial=least), kinks[below].min(initial=most)
        if least >= most:
            return (least + most) / 2, (least + most) / 2
        first, last = np.where(above, last, first), np.where(below, first, last)
    if (loss.kinked | ~moving).all():
        low, high = _weighted_quantile(kinks, first, last, price)
    else:
        low, high = _root(loss, s, move, price, (kinks, first, last))
    return min(max(low, least), most), min(max(high, least), most)


def _weighted_quantile(kinks: Vector, first: Vector, last: Vector, price: float) -> tuple[float, float]:
    """The minimisers where every loss is piecewise linear: the kinks at which the slope changes its sign."""
    unit = (first - last).max() or 1.0  # equal weights then add up without rounding
    widths, level = (first - last) / unit, (first / unit).sum() - price / unit
    tie = _TIE * max(abs(level), abs(price) / unit)
    nearest = [np.partition(np.abs(kinks), _NEAR)[_NEAR]] if len(kinks) > 4 * _NEAR else []
    for reach in (*nearest, math.inf):
        near = np.flatnonzero(np.abs(kinks) <= reach)
        near = near[np.argsort(kinks[near])]
        passed = np.concatenate([[0.0], np.cumsum(widths[near])]) + widths @ (kinks < -reach)
        at = np.searchsorted(passed, level - tie), np.searchsorted(passed, level + tie, side="right")
        if at[0] > 0 and at[1] <= len(near):
            break
    low, high = (
        -math.inf if k == 0 else math.inf if k > len(near) else float(kinks[near[k - 1]]) for k in at
    )
    return low, high


def _root(
    loss: Loss, s: Vector, move: Vector, price: float, steps: tuple[Vector, Vector, Vector]
) -> tuple[float, float]:
    """The minimisers where some loss is curved: the root of the slope, with any flat stretch beside it."""
    from scipy.optimize import brentq

    kinks, first, last = steps
    curved, mixed = np.where(loss.kinked, 0.0, move), loss.kinked.any()

    def rates(t: float) -> Vector:
        if not mixed:
            return move * loss.slope(s - move * t)
        smooth = np.where(curved != 0, curved * loss.slope(s - move * t), 0.0)
        return np.where(loss.kinked, np.where(t < kinks, first, last), smooth)

    def imbalance(t: float) -> float:
        return float(np.clip(rates(t).sum() - price, -1e300, 1e300))

    reach = _FIRST_WIDTH
    while imbalance(-reach) < 0 or imbalance(reach) > 0:
        if (reach := reach * _GROWTH) > _LAST_WIDTH:
            return 0.0, 0.0
    root = brentq(imbalance, -reach, reach, xtol=1e-16, disp=False)
    if (loss.smooth & (move != 0)).all():
        return root, root
    # The sum can be flat only between points where a term's curvature ends or begins.
    ends = np.concatenate(
        [(s - loss.ridge * bound)[move != 0] / move[move != 0] for bound in (loss.lower, loss.upper)]
    )
    ends = np.where(np.isnan(ends), np.tile(kinks[move != 0], 2), ends)
    close = 1e-12 * (1 + abs(root))
    before = ends[ends < root - close].max(initial=-math.inf)
    after = ends[ends > root + close].min(initial=math.inf)

    def flat(end: float) -> bool:
        t = (root + end) / 2 if math.isfinite(end) else root + math.copysign(1.0, end)
        straight = not (curved * loss.curvature(s - move * t))[curved != 0].any()
        return straight and abs(imbalance(t)) <= _TIE * np.abs(rates(t)).sum()

    return before if flat(before) else root, after if flat(after) else root
