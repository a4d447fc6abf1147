"""A loss of the largest of several affine pieces, as a sum of terms of the table."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from marginqp.declare.reader.affine import Affine, Unreadable, every, some, spread
from marginqp.problem.losses import HINGE, Loss, Quadratic, Smooth, entries_at

#: The loss of a term that is linear.
LINEAR = Quadratic(1.0, 1.0)
#: A constant below this share of the pieces' own is the rounding of a 0.
_ROUNDING = 1e-15


@dataclass(frozen=True, eq=False)
class SharedMaximum:
    """weight * max(pieces), as the loss of each piece. The pieces of one maximum have one `maximum`."""

    maximum: object
    weight: Any = 1.0

    def times(self, weight: Any) -> "SharedMaximum":
        return SharedMaximum(self.maximum, self.weight * weight)

    def take(self, entries: Any) -> "SharedMaximum":
        return SharedMaximum(self.maximum, entries_at(self.weight, entries))


@dataclass(frozen=True, eq=False)
class LossTerm:
    """sum_r loss_r(argument_r), and the expression or constraint that it came from."""

    loss: Any
    argument: Affine
    node: Any

    def take(self, entries: Any) -> "LossTerm":
        return LossTerm(self.loss.take(entries), self.argument.take(entries), self.node)


def constant_value(term: LossTerm) -> float:
    """Of a term whose argument holds no unknown."""
    if not isinstance(term.loss, Loss):
        raise Unreadable(term.node, "is an entropy of a constant")
    value = float(np.sum(term.loss.value(spread(term.argument.constant, term.argument.size))))
    if not math.isfinite(value):
        raise Unreadable(term.node, "cannot hold")
    return value


def weighted(term: LossTerm, weights: Any) -> list[LossTerm]:
    """Without the entries of weight 0."""
    if not every(weights):
        if not some(weights):
            return []
        kept = np.flatnonzero(weights)
        term, weights = term.take(kept), weights[kept]
    return [replace(term, loss=term.loss.times(weights))]


def largest(pieces: list[Affine], node: Any, classes: bool = False) -> list[LossTerm]:
    """max(pieces). With many `classes` the pieces may be any functions."""
    floor, varying = _apart(pieces)
    if floor is None and len(varying) == 1:
        return [LossTerm(LINEAR, varying[0], node)]
    if floor is not None:
        lowered = [replace(piece, constant=piece.constant - floor) for piece in varying]
        if _exclusive(lowered):
            constant = [LossTerm(LINEAR, Affine(pieces[0].size, floor), node)] if some(floor) else []
            return constant + [LossTerm(HINGE, piece, node) for piece in lowered]
    for reference in varying:
        ratios = [piece.ratio_to(reference) for piece in pieces]
        if all(ratio is not None for ratio in ratios):
            return _envelope(ratios, [piece.constant for piece in pieces], reference, node)
    if classes:
        shared = SharedMaximum(object())
        return [LossTerm(shared, piece, node) for piece in pieces]
    if floor is None and len(varying) == 2:
        return [LossTerm(LINEAR, varying[1], node), LossTerm(HINGE, varying[0].minus(varying[1]), node)]
    raise Unreadable(node, "is the largest of several pieces that are not functions of one number")


def of_largest(loss: Quadratic | Smooth, pieces: list[Affine], node: Any) -> list[LossTerm]:
    """loss(max(0, pieces)), for a loss that is 0 at 0 and below."""
    floor, varying = _apart(pieces)
    if (floor is not None and some(floor > 0)) or not _exclusive(varying):
        raise Unreadable(node, "is a curved loss of pieces that overlap")
    return [LossTerm(loss, piece, node) for piece in varying]


def _apart(pieces: list[Affine]) -> tuple[Any, list[Affine]]:
    """The largest of the constant pieces, or None, and the other pieces."""
    constants = [piece.constant for piece in pieces if not piece.parts]
    return reduce(np.maximum, constants) if constants else None, [piece for piece in pieces if piece.parts]


def _exclusive(pieces: list[Affine]) -> bool:
    """Whether no two can be positive at once, as on the two sides of a tube."""
    if len(pieces) != 2:
        return len(pieces) < 2
    ratio = pieces[0].ratio_to(pieces[1])
    return ratio is not None and bool(every((ratio < 0) & (pieces[0].constant <= ratio * pieces[1].constant)))


def _envelope(ratios: list[Any], constants: list[Any], reference: Affine, node: Any) -> list[LossTerm]:
    """max(ratio * t + constant), with a term for each kink. t is `reference` less its constant."""
    size = reference.size
    slopes, heights = (np.array([spread(value, size) for value in values]) for values in (ratios, constants))
    # The envelope is walked from the left, where the line of least slope is on top.
    slope = slopes.min(axis=0)
    height = np.where(slopes == slope, heights, -math.inf).max(axis=0)
    # Each kink takes the change of slope there. The slope nearest to 0 goes to the first.
    anchor = np.clip(0.0, slope, slopes.max(axis=0))
    if (straight := slope == slopes.max(axis=0)).any():
        where = "every row" if straight.all() else "some rows"
        raise Unreadable(node, f"has pieces that are parallel in {where}")
    terms, carried, constant = [], anchor, heights.max(axis=0)
    while (steeper := slopes > slope).any():
        with np.errstate(all="ignore"):
            crossings = np.where(steeper, (height - heights) / (slopes - slope), math.inf)
        kink = crossings.min(axis=0)
        found = np.isfinite(kink)
        following = np.where(found, np.where(crossings == kink, slopes, -math.inf).max(axis=0), slope)
        shared = np.clip(anchor, slope, following) - carried
        loss = Quadratic(slope - shared, following - shared)
        term = LossTerm(loss, replace(reference, constant=-np.where(found, kink, 0.0)), node)
        constant = constant - loss.value(term.argument.constant)
        terms.append(term if found.all() else term.take(np.flatnonzero(found)))
        slope, carried = following, 0 * anchor
        height = np.where(slopes == slope, heights, -math.inf).max(axis=0)
    # What is left at t = 0 is a constant, or the rounding of one that is 0.
    constant[np.abs(constant) <= _ROUNDING * np.abs(heights).max(axis=0)] = 0
    return terms + ([LossTerm(LINEAR, Affine(size, constant), node)] if constant.any() else [])
