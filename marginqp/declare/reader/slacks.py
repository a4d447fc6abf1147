"""Slack variables, eliminated: each takes its best value given the rest of its own row."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.declare.reader.affine import (
    Affine,
    Unknowns,
    Unreadable,
    every,
    is_array,
    some,
    sources_of,
    spread,
)
from marginqp.declare.reader.envelope import LossTerm, largest, of_largest
from marginqp.declare.reader.terms import Terms
from marginqp.problem.losses import AT_MOST_ZERO, PositivePower, Quadratic, Smooth


class EliminatedSlack(NamedTuple):
    """How to recover a variable that was eliminated: sign * variable[entries] = max(pieces) at an optimum."""

    variable: Unknowns
    pieces: list[Affine]
    #: None is all of them.
    entries: Index | None = None
    sign: float = 1.0


def eliminate_slacks(terms: Terms) -> list[EliminatedSlack]:
    """Rewrite `terms` without its slacks. Each elimination may hold the variables of those after it."""
    expressions = terms.expressions
    combined = sources_of(source.coefficients for source in expressions.combinations if source.coefficients)
    kept = [expressions.w] if not expressions.combinations else []
    variables = [source for source in expressions.variables.values() if source not in kept]
    eliminations: list[EliminatedSlack] = []
    # A multiplier that is in a combination goes last, since a dual is about those.
    for source in sorted(variables, key=lambda source: source in combined):
        if (source.size > 1 or source is expressions.w) and (value := _definition(terms, source)) is not None:
            substitute(terms, source, value)
            eliminations.append(EliminatedSlack(source, [value]))
    combined = sources_of(source.coefficients for source in expressions.combinations if source.coefficients)
    for source in variables:
        if source.size > 1 and source not in combined and source is not expressions.w:
            eliminations += _minimised(terms, source)
    return eliminations


def is_constraint(term: LossTerm) -> bool:
    """Whether it is argument <= 0 or argument = 0."""
    loss = term.loss
    return (
        isinstance(loss, Quadratic)
        and not is_array(loss.upper)
        and loss.upper == np.inf
        and not some(loss.ridge)
    )


def is_equality(term: LossTerm) -> bool:
    return is_constraint(term) and term.loss.lower < 0


def _definition(terms: Terms, source: Unknowns) -> Affine | None:
    """The value that an equality gives each entry of a variable. That equality is removed."""
    for term in terms.terms:
        if is_equality(term) and term.argument.size == source.size:
            parts, rest = term.argument.split(source)
            if len(parts) == 1 and parts[0].entrywise and every(parts[0].factor):
                if any(p.source.coefficients and p.source.coefficients.holds(source) for p in rest.parts):
                    continue
                terms.terms.remove(term)
                return rest.over(-parts[0].factor)
    return None


def substitute(terms: Terms, source: Unknowns, value: Affine) -> None:
    terms.linear = terms.linear.substituted(source, value)
    terms.terms = [replace(each, argument=each.argument.substituted(source, value)) for each in terms.terms]
    terms.norms = [replace(each, argument=each.argument.substituted(source, value)) for each in terms.norms]
    for combination in terms.expressions.combinations:
        assert combination.coefficients is not None
        combination.coefficients = combination.coefficients.substituted(source, value)


def _minimised(terms: Terms, slack: Unknowns) -> list[EliminatedSlack]:
    """Replace the terms that hold a slack by their least value over it. Nothing changes if it is no slack."""
    own = [term for term in terms.terms if term.argument.holds(slack)]
    if not own or any(norm.argument.holds(slack) for norm in terms.norms):
        return []
    # Where each entry of the slack stands in each term, or -1.
    places = np.full((len(own), slack.size), -1)
    rest: list[LossTerm] = []
    for place, term in zip(places, own, strict=True):
        parts, size = term.argument.split(slack)[0], term.argument.size
        if len(parts) > 1 or parts[0].matrix is not None:
            return []
        held = spread(parts[0].factor, size) != 0
        place[parts[0].columns(size)[held]] = np.flatnonzero(held)
        if np.count_nonzero(place >= 0) < np.count_nonzero(held):  # an entry serves two rows
            return []
        rest += [] if held.all() else [term.take(np.flatnonzero(~held))]

    prices, eliminations, added = terms.linear.slopes(slack), [], []
    try:
        for entries in _groups(places, prices):
            chosen = slice(None) if entries is None else entries
            rows = [
                term if entries is None and _aligned(term, slack) else term.take(place[chosen])
                for term, place in zip(own, places, strict=True)
                if place[chosen][0] >= 0
            ]
            sign, pieces, found = _least(rows, slack, prices[chosen], terms.classes)
            eliminations.append(EliminatedSlack(slack, pieces, entries, sign))
            added += found
    except Unreadable:
        return []
    terms.terms = [term for term in terms.terms if term not in own] + rest
    terms.linear = terms.linear.split(slack)[1]
    for replacement, weights in added:
        terms.include(replacement, weights)
    return eliminations


def _aligned(term: LossTerm, slack: Unknowns) -> bool:
    return term.argument.size == slack.size and term.argument.split(slack)[0][0].entries is None


def _groups(places: Any, prices: Vector) -> list[Index | None]:
    """The entries, grouped by the terms that they are in and the sign of their price. None is all of them."""
    if places.min() >= 0 and (prices.min() > 0 or prices.max() < 0 or not prices.any()):
        return [None]
    kinds = np.unique(np.vstack([places >= 0, np.sign(prices)]), axis=1, return_inverse=True)[1].ravel()
    return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]


def _least(
    rows: list[LossTerm], slack: Unknowns, prices: Vector, classes: bool
) -> tuple[float, list[Affine], list[tuple[list[LossTerm], Any]]]:
    """For terms whose entry r holds the slack's entry r: its sign, its pieces, and weighted terms."""
    size, node = len(prices), slack.node
    floors: dict[float, list[Affine]] = {1.0: [], -1.0: []}  # sign * slack is at least each of floors[sign]
    costs: list[tuple[Any, Any]] = []
    for term in rows:
        (part,), rest = term.argument.split(slack)
        if not is_constraint(term):
            if rest.parts or some(rest.constant):
                raise Unreadable(term.node, "holds a slack among other things")
            costs.append((term.loss, part.factor))
        elif is_equality(term):
            floors[1.0].append(rest.over(-part.factor))
            floors[-1.0].append(rest.over(part.factor))
        elif every(part.factor < 0) or every(part.factor > 0):
            floors[1.0 if every(part.factor < 0) else -1.0].append(rest.over(np.abs(part.factor)))
        else:
            raise Unreadable(term.node, "bounds a slack from both sides")

    def bounded_by_others(sign: float) -> bool:
        return any(piece.parts for piece in floors[sign])

    sign = float(np.sign(prices[0])) or (
        -1.0 if bounded_by_others(-1.0) and not bounded_by_others(1.0) else 1.0
    )
    pieces, ceilings = floors[sign], [piece.times(-1.0) for piece in floors[-sign]]
    if costs:
        # The losses are least at 0, so the slack stops there if nothing pulls it lower.
        stopped = any(not piece.parts and every(piece.constant >= 0) for piece in pieces)
        if not stopped and (prices.any() or any(c.parts or some(c.constant < 0) for c in ceilings)):
            raise Unreadable(node, "has a cost that is not monotone")
        pieces = pieces if stopped else [*pieces, Affine(size)]
    if not pieces:
        raise Unreadable(node, "has no least value")
    found: list[tuple[list[LossTerm], Any]] = []
    if prices.any():
        found.append((largest(pieces, node, classes), sign * prices))
    for loss, factor in costs:
        found.append((_loss_of_largest(loss, sign * factor, pieces, node), 1.0))
    for ceiling in ceilings:
        found.append(([LossTerm(AT_MOST_ZERO, piece.minus(ceiling), node) for piece in pieces], 1.0))
    return sign, pieces, found


def _loss_of_largest(loss: Any, factor: Any, pieces: list[Affine], node: Any) -> list[LossTerm]:
    """loss(factor * t) at t = max(pieces), which is not negative."""
    if isinstance(loss, Smooth) and isinstance(loss.curve, PositivePower) and every(factor > 0):
        return of_largest(loss, [piece.times(factor) for piece in pieces], node)
    if isinstance(loss, Smooth) and isinstance(loss.curve, PositivePower) and every(factor < 0):
        return []
    if not isinstance(loss, Quadratic) or some((loss.lower > 0) | (loss.upper < 0)):
        raise Unreadable(node, "has a cost that is not least at 0")
    loss = loss.of_multiple(factor)
    if not some(loss.upper):
        return []
    return of_largest(replace(loss, lower=0.0), pieces, node)


def slack_values(eliminations: list[EliminatedSlack], values: dict[Unknowns, Vector]) -> None:
    """Add the eliminated variables to `values`."""
    for source, pieces, entries, sign in reversed(eliminations):
        best = sign * np.max([piece.value(values) for piece in pieces], axis=0)
        if entries is None:
            values[source] = best + 0.0
        else:
            values.setdefault(source, np.zeros(source.size))[entries] = best
