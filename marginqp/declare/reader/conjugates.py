"""What a declared dual says of each multiplier alone, which is the conjugate of that term's loss."""

import math
from typing import Any

import numpy as np

from marginqp.core.arrays import EPS, Index
from marginqp.declare.reader.affine import Unreadable, every, some, spread
from marginqp.declare.reader.envelope import LossTerm
from marginqp.declare.reader.primal import is_squared
from marginqp.problem.losses import Exponential, Logistic, Smooth

NO_CONJUGATE = "is not the conjugate of a loss that our solvers know"
#: The factors of an entropy go through several products and quotients, which round them by this share.
ENTROPY_ROUNDING = 8 * EPS


class Conjugates:
    """For each entry v: bounds, and slope v + curvature v^2 / 2 left (row 0) and right (row 1) of 0."""

    def __init__(self, size: int) -> None:
        self.lower, self.upper = np.full(size, -math.inf), np.full(size, math.inf)
        self.slope, self.curvature = np.zeros((2, size)), np.zeros((2, size))
        self.constant = 0.0

    def add(self, term: LossTerm, entries: Any) -> None:
        factor = term.argument.parts[0].factor
        loss, centre = term.loss.of_multiple(factor), -term.argument.constant / factor
        left, right = np.isinf(loss.lower), np.isinf(loss.upper)
        if is_squared(term):
            self.curvature[:, entries] += 1 / loss.ridge
            self.slope[:, entries] -= centre / loss.ridge
            self.constant += spread(centre**2 / loss.ridge / 2, term.argument.size).sum()
        elif some(loss.ridge):
            one_sided = (left & (loss.upper == 0)) | (right & (loss.lower == 0))
            if some(centre) or not every(one_sided & (loss.ridge > 0)):
                raise Unreadable(term.node, NO_CONJUGATE)
            self.curvature[0, entries] += left / loss.ridge
            self.curvature[1, entries] += right / loss.ridge
        else:
            self.lower[entries] = np.maximum(self.lower[entries], np.where(left, centre, -math.inf))
            self.upper[entries] = np.minimum(self.upper[entries], np.where(right, centre, math.inf))
            slopes = np.where(left, 0.0, loss.lower), np.where(right, 0.0, loss.upper)
            if some(slopes[0]) or some(slopes[1]):
                if some(centre):
                    raise Unreadable(term.node, "has a kink away from 0")
                self.slope[0, entries] += slopes[0]
                self.slope[1, entries] += slopes[1]


def halves(conjugates: Conjugates, boxed: Any) -> list[tuple[Index, float, Any]]:
    """(entries, half, row of slopes): the entries that are smooth at 0, then each half of the others."""
    bent = (conjugates.slope[0] != conjugates.slope[1]) | (conjugates.curvature[0] != conjugates.curvature[1])
    split = boxed & bent & (conjugates.lower < 0) & (conjugates.upper > 0)
    whole, split = np.flatnonzero(boxed & ~split), np.flatnonzero(split)
    found = [(whole, 0.0, (conjugates.upper[whole] > 0).astype(np.intp)), (split, 1.0, 1), (split, -1.0, 0)]
    return [half for half in found if len(half[0])]


def smooth_loss(terms: list[LossTerm], conjugates: Conjugates, place: slice) -> tuple[Smooth, Any, Any]:
    """The smooth loss whose conjugate is these entropies of one variable v.

    Returns the loss, its multiplier over v, and what the entropies add to the gain of v.
    """
    # v log v alone is the exponential's conjugate. With a second entropy, at the far end, it is logistic's.
    terms = sorted(terms, key=lambda term: bool(some(term.argument.constant)))
    (near, *far), node = terms, terms[-1].node
    factor, unit = near.argument.parts[0].factor, near.argument.parts[0].factor * near.loss.weight
    kinked = (conjugates.slope[0, place] != conjugates.slope[1, place]).any()
    if some(near.argument.constant) or len(far) > 1 or kinked or conjugates.curvature[:, place].any():
        raise Unreadable(node, NO_CONJUGATE)
    end = np.sign(factor) * math.inf
    if far:
        height = far[0].argument.constant
        end, weight = -height / far[0].argument.parts[0].factor, far[0].loss.weight * height
        if not every((height > 0) & (np.abs(unit * end - weight) <= ENTROPY_ROUNDING * weight)):
            raise Unreadable(node, NO_CONJUGATE)
        conjugates.constant += spread(weight * np.log(height), near.argument.size).sum()
    reach = end * (1 - ENTROPY_ROUNDING)
    if some(
        (conjugates.lower[place] > np.minimum(reach, 0)) | (conjugates.upper[place] < np.maximum(reach, 0))
    ):
        raise Unreadable(node, "is cut short by a bound")
    conjugates.lower[place], conjugates.upper[place] = np.minimum(end, 0), np.maximum(end, 0)
    if far:
        return Smooth(Logistic(), weight), unit, -unit * np.log(factor * end / height)
    return Smooth(Exponential(), near.loss.weight), unit, -unit
