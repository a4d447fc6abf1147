"""Terms in w, the scores and a few scalars, as the composite form."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marginqp.core.arrays import EPS, Vector
from marginqp.declare.reader.affine import (
    FEW_ROUNDINGS,
    Affine,
    LinearPart,
    Unknowns,
    Unreadable,
    every,
    is_array,
    some,
    sources_of,
    spread,
)
from marginqp.declare.reader.assembly import MOST_SCALARS, Assembled, CompositeDraft, assemble, merged
from marginqp.declare.reader.envelope import LINEAR, LossTerm, constant_value
from marginqp.declare.reader.slacks import is_constraint
from marginqp.declare.reader.terms import EntropyTerm, Terms
from marginqp.problem.composite import Penalty
from marginqp.problem.losses import Quadratic


@dataclass
class RawForm:
    """A composite form as it was read, before its intercept is known."""

    assembled: Assembled
    cost: Vector
    scale: float
    constant: float
    penalty: Penalty = Penalty.RIDGE
    #: The place of each variable: in theta for a primal, and among all its variables end to end for a dual.
    places: dict[Unknowns, slice] = field(default_factory=dict)
    #: Under a norm ball: its radius, and the scalar that was held at +-1 in place of |w|.
    radius: float = 0.0
    held: dict[Unknowns, Vector] = field(default_factory=dict)


def read_primal(read: Terms, objective: Any) -> RawForm:
    w, scores = read.expressions.w, read.expressions.scores
    terms, linear = _without_constants(merged(read.terms), read.linear)
    if entropy := next((term for term in terms if isinstance(term.loss, EntropyTerm)), None):
        raise Unreadable(entropy.node, "is an entropy, which only a dual has")
    weight, terms, linear = _ridge(terms, linear, w)
    penalty, scale, radius, held = Penalty.RIDGE, weight, 0.0, {}
    if read.norms:
        norm = read.norms[-1]
        # |w| has the plane of |w|^2 only where it is the one cost, and all else is a constraint.
        factor = _multiple_of(w, norm.argument)
        linear_costs = 0 if norm.radius is None else 1  # in a ball, the margin that is maximised
        alone = not weight and len(read.norms) == 1 and len(linear.parts) == linear_costs
        if factor is None or not (alone and all(map(is_constraint, terms))):
            raise Unreadable(norm.node, "is a norm that is not squared")
        penalty, scale, weight = Penalty.NORM, norm.weight * abs(factor), 1.0
        if norm.radius is not None:
            # The constraints are a cone, so the scalar that is maximised can be held at 1 in place of |w|.
            scalar, radius = linear.parts[0].source, norm.radius / abs(factor)
            if scalar.size > 1 or scalar is w or any(some(term.argument.constant) for term in terms):
                raise Unreadable(norm.node, "is a norm that is not squared")
            price = linear.slopes(scalar)
            penalty, scale, held = Penalty.BALL, -abs(price[0]) * radius, {scalar: -np.sign(price)}
            at_one = Affine(1, held[scalar][0])
            terms = [replace(term, argument=term.argument.substituted(scalar, at_one)) for term in terms]
            linear = Affine(1, linear.constant)
    if not weight:
        raise Unreadable(objective, "has no penalty |w|^2 on all of w")

    terms, linear = _with_linear_scores(read, terms, linear)
    # What is still linear in w is one more term, whose multiplier cannot move.
    in_w = tuple(part for part in linear.parts if part.source in (w, scores))
    if in_w:
        terms.append(LossTerm(LINEAR, Affine(1, 0.0, in_w), objective))
    if not any(term.argument.holds(scores) or term.argument.holds(w) for term in terms):
        raise Unreadable(objective, "has no loss that depends on w")
    scalars = [s for s in sources_of([*(term.argument for term in terms), linear]) if s not in (w, scores)]
    places = end_to_end(scalars)
    count = sum(source.size for source in scalars)
    if count > MOST_SCALARS or any(source.size == scores.size > 1 for source in scalars):
        widest = max(scalars, key=lambda source: source.size)
        raise Unreadable(widest.node, "is not a slack of one row each, and has too many entries to be free")

    draft = CompositeDraft()
    for term in terms:
        size = term.argument.size
        loss = term.loss if weight == 1 else term.loss.times(1 / weight)
        first = draft.add(loss, term.argument.constant, size)
        for part in term.argument.parts:
            rows, columns, values = part.triplets(size)
            if part.source is scores:
                draft.A.append((rows + first, columns, -values))
            elif part.source is w:
                draft.G.append((rows + first, columns, -values))
            else:
                draft.E.append((rows + first, columns + places[part.source].start, -values))
    cost = np.concatenate([np.zeros(0), *(linear.slopes(source) for source in scalars)]) / weight
    assert w is not None
    assembled = assemble(draft, read.expressions.model.y, w.size, count, objective)
    constant = read.sense * float(np.sum(linear.constant))
    return RawForm(assembled, cost, read.sense * scale, constant, penalty, places, radius, held)


def _multiple_of(w: Unknowns | None, argument: Affine) -> float | None:
    """c, if the argument is c * w."""
    if len(argument.parts) != 1 or some(argument.constant):
        return None
    (part,) = argument.parts
    return part.factor if part.source is w and part.entrywise and not is_array(part.factor) else None


def end_to_end(sources: list[Unknowns]) -> dict[Unknowns, slice]:
    places, start = {}, 0
    for source in sources:
        places[source], start = slice(start, start + source.size), start + source.size
    return places


def _without_constants(terms: list[LossTerm], linear: Affine) -> tuple[list[LossTerm], Affine]:
    """The terms without their entries that are constant, which join `linear`."""
    kept = []
    for term in terms:
        size, parts = term.argument.size, term.argument.parts
        moves = np.zeros(size, dtype=bool)
        if parts and every(parts[0].factor):
            kept.append(term)
            continue
        for part in parts:
            moves |= part.factor != 0
        still = term.take(np.flatnonzero(~moves))
        linear = linear.plus(Affine(1, constant_value(still)))
        kept += [term.take(np.flatnonzero(moves))] if moves.any() else []
    return kept, linear


def _with_linear_scores(read: Terms, terms: list[LossTerm], linear: Affine) -> tuple[list[LossTerm], Affine]:
    """With what is linear in the scores added to a loss of each row, as in (|s| + s) / 2, the hinge."""
    scores = read.expressions.scores
    for at, term in enumerate(terms if linear.holds(scores) else ()):
        parts, rest = term.argument.split(scores)
        by_row = (
            len(parts) == 1
            and parts[0].entrywise
            and every(parts[0].factor)
            and not rest.holds(read.expressions.w)
        )
        if not (by_row and isinstance(loss := term.loss, Quadratic)):
            continue
        slope = linear.slopes(scores) / parts[0].factor
        moved = replace(term.argument, constant=term.argument.constant + loss.ridge * slope)
        folded = Quadratic(_cancelled(loss.lower, slope), _cancelled(loss.upper, slope), loss.ridge)
        taken = replace(rest, constant=rest.constant + loss.ridge * slope / 2)
        read.constants += np.abs(slope * taken.constant).sum()
        left = linear.split(scores)[1].minus(taken.weighted_sum(slope))
        # The price of b came with the scores, and leaves with them but for rounding.
        noise = {
            p.source: 2 * FEW_ROUNDINGS * np.abs(slope * p.factor).sum()
            for p in rest.parts
            if p.source.size == 1
        }
        kept = tuple(
            p for p in left.parts if p.source not in noise or abs(left.slopes(p.source)[0]) > noise[p.source]
        )
        return [*terms[:at], LossTerm(folded, moved, term.node), *terms[at + 1 :]], replace(left, parts=kept)
    return terms, linear


def _cancelled(a: Any, b: Any) -> Any:
    """a + b, and 0 where only their rounding is left."""
    return np.where(np.abs(a + b) <= 2 * EPS * np.abs(b), 0.0, a + b)


def is_squared(term: LossTerm) -> bool:
    loss = term.loss
    return isinstance(loss, Quadratic) and bool(
        every((loss.upper == np.inf) & (loss.lower == -np.inf) & (loss.ridge > 0))
    )


def _ridge(terms: list[LossTerm], linear: Affine, w: Unknowns | None) -> tuple[float, list[LossTerm], Affine]:
    """The largest multiple of |w|^2 / 2 that the squares of w's entries hold, and what is left."""
    curvature: Any = 0.0
    others = []
    for term in terms:
        argument = term.argument
        part = argument.parts[0]
        if not (part.source is w and len(argument.parts) == 1 and part.matrix is None and is_squared(term)):
            others.append(term)
            continue
        own = part.factor**2 / term.loss.ridge
        if part.entries is not None or argument.size != w.size:
            own = np.bincount(part.columns(argument.size), spread(own, argument.size), w.size)
        curvature = curvature + own
        if some(argument.constant):  # the distance from some other plane
            halved = replace(argument, constant=argument.constant / 2)
            linear = linear.plus(halved.weighted_sum(argument.constant / term.loss.ridge))
    weight = float(np.min(curvature))
    if w is not None and len(more := np.flatnonzero(curvature - weight > FEW_ROUNDINGS * weight)):
        rest = Quadratic(-np.inf, np.inf, 1 / (curvature[more] - weight))
        others.append(LossTerm(rest, Affine(len(more), 0.0, (LinearPart(w, 1.0, more),)), w.node))
    return weight, others, linear
