"""A declared dual, read by the same table from the other side.

Each entry of a variable is the multiplier of a term, and what the objective and the bounds say of it alone is
that term's conjugate. Each function of several multipliers is the conjugate of a loss of one free scalar.
"""

import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.data.kinds import Kind
from marginqp.declare import internals as atoms
from marginqp.declare.model import Symbols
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
from marginqp.declare.reader.assembly import MOST_SCALARS, CompositeDraft, Triplets, assemble, merged
from marginqp.declare.reader.conjugates import ENTROPY_ROUNDING, NO_CONJUGATE, Conjugates, halves, smooth_loss
from marginqp.declare.reader.envelope import LossTerm
from marginqp.declare.reader.expressions import scaling_of
from marginqp.declare.reader.primal import RawForm, end_to_end, is_squared
from marginqp.declare.reader.terms import EntropyTerm, Terms
from marginqp.problem.losses import AT_MOST_ZERO, Quadratic, Smooth

#: In place of an infinite bound, so that the two ends of a box can be added.
_FINITE = 1e300
#: Gains that differ by less than this share are one number, rounded in different ways.
_EQUAL_GAINS = 1e-12
#: A slope that was fitted to the targets is taken for a written factor within this share of it.
_SLOPE_MATCHES = 1e-5


@dataclass(frozen=True)
class DualVariables:
    """The multiplier of term k is `unit[k]` times entry `entry[k]` of the variables, or -1 for none.

    An entry with a kink at 0 has two terms, with `half` 1 and -1, for its positive and negative parts.
    """

    entry: Index
    unit: Vector
    half: Vector
    #: w is this many times the combination that the objective squares.
    stretch: float


class _SmoothPart(NamedTuple):
    """A variable under an entropy, with what `smooth_loss` returns for it."""

    place: slice
    loss: Smooth
    unit: Any
    gain: Any


def read_dual(read: Terms, objective: Any) -> tuple[RawForm, DualVariables]:
    model = read.expressions.model
    if model.classifier_lack:
        raise Unreadable(objective, "is declared to have no classifier")
    if read.norms:
        raise Unreadable(read.norms[0].node, "is a norm that is not squared")
    curvature, in_rows, in_features, terms = _gram_form(read, objective)
    variables = sources_of([in_rows, in_features, read.linear, *(term.argument for term in terms)])
    of_primal = read.expressions.w, read.expressions.scores
    if any(source.coefficients or source in of_primal for source in variables):
        raise Unreadable(objective, "holds both w and its multipliers")
    places = end_to_end(variables)
    size = sum(source.size for source in variables)

    conjugates = Conjugates(size)
    for source in variables:
        conjugates.slope[:, places[source]] = read.linear.slopes(source)
    curves, coupling = _sorted_terms(terms, conjugates, places, model.n)

    of_rows = _triplets(in_rows, places)
    factor = _objective_factor(model, conjugates, curves, of_rows, curvature, objective)
    stretch = curvature / (model.stated_unit or factor)
    scale = curvature / stretch**2

    # One block of terms for each entropy, and for each part of the other entries: (entries, unit, half).
    draft, blocks = CompositeDraft(), list[tuple[Index, Any, float]]()
    boxed = np.ones(size, dtype=bool)
    for place, loss, unit, gain in curves:
        entries = np.arange(size)[place]
        boxed[entries], unit = False, spread(unit / scale, len(entries))
        at_scale_of_w = np.abs(np.abs(unit / stretch) - 1) <= ENTROPY_ROUNDING
        unit = np.where(at_scale_of_w, np.sign(unit) * abs(stretch), unit)
        level = (gain - conjugates.slope[1, entries]) / (scale * unit)
        level = np.where(np.abs(level) <= ENTROPY_ROUNDING, 0.0, level)
        draft.add(loss.times(1 / scale), level, len(entries))
        blocks.append((entries, unit, 0.0))
    for entries, half, row in halves(conjugates, boxed):
        lower, upper = conjugates.lower[entries], conjugates.upper[entries]
        box = Quadratic(
            0.0 if half > 0 else lower * abs(stretch),
            0.0 if half < 0 else upper * abs(stretch),
            conjugates.curvature[row, entries] / curvature,
        )
        draft.add(box, -conjugates.slope[row, entries] / (scale * abs(stretch)), len(entries))
        blocks.append((entries, abs(stretch), half))

    # The dual's matrices have a column for each entry. Transposed, they have a row for each term.
    matrices = (
        (draft.A, of_rows, stretch),
        (draft.G, _triplets(in_features, places), stretch),
        (draft.E, _stacked([term.argument for term in coupling], places), 1.0),
    )
    first = 0
    for entries, unit, _ in blocks:
        term_of, units = np.full(size, -1), np.ones(size)
        term_of[entries], units[entries] = first + np.arange(len(entries)), unit
        first += len(entries)
        for into, (rows, columns, values), factor in matrices:
            own = np.flatnonzero(term_of[columns] >= 0)
            if len(own):
                into.append((term_of[columns[own]], rows[own], values[own] * (factor / units[columns[own]])))
    cost = _scalar_losses(coupling, scale, draft)
    blocks.append((np.full(draft.size - first, -1), 1.0, 0.0))

    assembled = assemble(draft, model.y, in_features.size, len(cost), objective)
    entry, unit, half_of = (
        np.concatenate([spread(block[k], len(block[0])) for block in blocks])[assembled.order]
        for k in range(3)
    )
    constant = read.sense * (float(np.sum(read.linear.constant)) + conjugates.constant)
    raw = RawForm(assembled, cost, -read.sense * scale, constant, places=places)
    return raw, DualVariables(entry.astype(np.intp), unit * assembled.divisor, half_of, stretch)


def _sorted_terms(
    terms: list[LossTerm], conjugates: Conjugates, places: dict[Unknowns, slice], n: int
) -> tuple[list[_SmoothPart], list[LossTerm]]:
    """The entropies as smooth losses, and the terms of several multipliers. The rest go into `conjugates`."""
    entropies, coupling = dict[Unknowns, list[LossTerm]](), []
    for term in terms:
        entries = _own_entries(term, places)
        if isinstance(term.loss, Quadratic) and entries is None:
            coupling.append(term)
        elif isinstance(term.loss, Quadratic):
            conjugates.add(term, entries)
        elif isinstance(term.loss, EntropyTerm) and isinstance(entries, slice):
            entropies.setdefault(term.argument.parts[0].source, []).append(term)
        else:
            raise Unreadable(term.node, NO_CONJUGATE)
    coupling = merged(coupling)
    sizes = [term.argument.size for term in coupling]
    if sum(sizes) > MOST_SCALARS or n in sizes:
        raise Unreadable(coupling[np.argmax(sizes)].node, "couples the multipliers")
    curves = [
        _SmoothPart(places[source], *smooth_loss(own, conjugates, places[source]))
        for source, own in entropies.items()
    ]
    return curves, coupling


def _objective_factor(
    model: Symbols,
    conjugates: Conjugates,
    curves: list[_SmoothPart],
    of_rows: Triplets,
    curvature: float,
    objective: Any,
) -> float:
    """What sets the scale and the sign of w: each multiplier's *gain*, its slope in what is maximised."""
    rows, columns, values = of_rows
    if given := model.sample.given:  # further points have no margins
        kept = rows < given.n
        rows, columns, values = rows[kept], columns[kept], values[kept]
    gains = -np.where(conjugates.upper > 0, conjugates.slope[1], conjugates.slope[0])
    for curve in curves:
        gains[curve.place] = curve.unit
    # The sign that each multiplier is drawn to: that of its gain, or else of the middle of its box.
    middle = np.sign(conjugates.upper.clip(max=_FINITE) + conjugates.lower.clip(min=-_FINITE))
    allowed = np.where(gains > 0, conjugates.upper > 0, conjugates.lower < 0)
    wanted = np.where(gains != 0, np.sign(gains) * allowed, middle)
    labels = model.view.sample.sides if model.view else model.y
    orientation = -1.0 if wanted[columns] @ np.sign(values * labels[rows]) < 0 else 1.0
    # A kink at 0, as a tube has, takes as much from the gain on one side as it adds on the other.
    both = (conjugates.lower < 0) & (conjugates.upper > 0)
    gains = np.where(both, -conjugates.slope.mean(axis=0), gains)
    if model.kind == Kind.REGRESSION:
        return unit_by_targets(gains[columns] / values, model.targets[rows], curvature, objective)
    return orientation * objective_unit(gains[columns] / values, curvature, objective)


def objective_unit(gains: Vector, curvature: float | None, objective: Any) -> float:
    """The constant factor on a dual's objective, given each multiplier's gain and the weight of |w|^2 / 2.

    A factor moves no multiplier but would stretch w, so convention has to settle it: margins are held at 1,
    unless the Gram form has its textbook 1/2. `Model.w_is_multiplier` overrides it.
    """
    gains, outer = np.abs(gains), _outer_factor(objective)
    level = float(gains.max(initial=0.0))
    uniform = level > 0 and gains.min() >= level * (1 - _EQUAL_GAINS)
    if uniform and (math.isclose(level, outer) or math.isclose(level, 1)):
        return level
    if curvature and (not level or math.isclose(curvature, outer) or math.isclose(curvature, 1)):
        return curvature
    if uniform:
        return level
    return curvature if curvature and math.isclose(curvature, 2 * outer) else outer


def unit_by_targets(gains: Vector, targets: Vector, curvature: float | None, objective: Any) -> float:
    """The same for regression, with its sign: each multiplier gains that factor times its row's target."""
    varying = targets - targets.mean() if np.ptp(targets) else targets
    slope = float((gains - (gains.mean() if np.ptp(targets) else 0)) @ varying / (varying @ varying or 1.0))
    # The targets' offset rounds the slope, and any factor that is meant is written in the objective.
    written = [each for each in (1.0, _outer_factor(objective), curvature) if each]
    size = next(
        (each for each in written if math.isclose(abs(slope), each, rel_tol=_SLOPE_MATCHES)), abs(slope)
    )
    return math.copysign(size or objective_unit(np.zeros(1), curvature, objective), slope or 1.0)


def _outer_factor(node: Any) -> float:
    if isinstance(node, atoms.NegExpression):
        return _outer_factor(node.args[0])
    if (scaling := scaling_of(node)) is None:
        return 1.0
    arg, factor, divisor = scaling
    return abs(factor if divisor is None else 1 / divisor) * _outer_factor(arg)


def _gram_form(read: Terms, objective: Any) -> tuple[float, Affine, Affine, list[LossTerm]]:
    """The weight of |sum_i c_i phi(x_i) + v|^2 / 2, c, v, and the other terms."""
    terms = merged(read.terms)
    squares = [term for term in terms if any(part.source.coefficients for part in term.argument.parts)]
    if not squares:
        raise Unreadable(objective, "has no Gram form")
    square, argument = squares[-1], squares[-1].argument
    combined = [part for part in argument.parts if part.source.coefficients]
    uniform = is_squared(square) and not np.ptp(square.loss.ridge) and not some(argument.constant)
    if not uniform or squares[1:] or not all(p.entrywise and not is_array(p.factor) for p in combined):
        culprit = next((term for term in squares if not is_squared(term)), square)
        raise Unreadable(culprit.node, "holds the combination of the rows outside one Gram form")
    unit, in_rows = combined[0].factor, Affine(read.expressions.scores.size)
    for part in combined:
        assert part.source.coefficients is not None
        in_rows = in_rows.plus(part.source.coefficients.times(part.factor / unit))
    if some(in_rows.constant):
        raise Unreadable(square.node, "combines the rows with constants")
    in_features = Affine(argument.size, 0.0, tuple(p for p in argument.parts if not p.source.coefficients))
    curvature = unit**2 / float(np.max(square.loss.ridge))
    others = [term for term in terms if term is not square]
    return curvature, in_rows, in_features.over(unit), others


def _own_entries(term: LossTerm, places: dict[Unknowns, slice]) -> Index | slice | None:
    """The entries of the variables that a term holds, if it holds each alone and once."""
    (part, *others), size = term.argument.parts or [None], term.argument.size
    if part is None or others or part.matrix is not None or not every(part.factor):
        return None
    if part.entries is None:
        return places[part.source] if size == part.source.size else None
    return part.entries + places[part.source].start if len(np.unique(part.entries)) == size else None


def _scalar_losses(coupling: list[LossTerm], scale: float, draft: CompositeDraft) -> Vector:
    """Add the bounds and the squares of the free scalars as terms, and return the scalars' costs."""
    if not coupling:
        return np.zeros(0)
    lower, upper, ridge, constant = (
        np.concatenate([spread(attrgetter(name)(term), term.argument.size) for term in coupling])
        for name in ("loss.lower", "loss.upper", "loss.ridge", "argument.constant")
    )
    if len(own := np.flatnonzero(ridge)):
        first = draft.add(Quadratic(-math.inf, math.inf, 1 / (scale * ridge[own])), 0.0, len(own))
        draft.E.append((first + np.arange(len(own)), own, np.ones(len(own))))
    for sign, bound in ((1.0, lower), (-1.0, upper)):
        if len(own := np.flatnonzero(np.isfinite(bound))):
            first = draft.add(AT_MOST_ZERO, sign * bound[own] / scale, len(own))
            draft.E.append((first + np.arange(len(own)), own, np.full(len(own), sign)))
    return 0.0 - constant


def _triplets(affine: Affine, places: dict[Unknowns, slice], first: int = 0) -> Triplets:
    """Its matrix over all the variables, with rows counted from `first`."""
    found = [(np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0))]
    for part in affine.parts:
        rows, columns, values = part.triplets(affine.size)
        kept = slice(None) if values.all() else values != 0
        found.append((rows[kept] + first, columns[kept] + places[part.source].start, values[kept]))
    rows, columns, values = found[1] if len(found) == 2 else map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values


def _stacked(affines: list[Affine], places: dict[Unknowns, slice]) -> Triplets:
    firsts = np.cumsum([0, *(affine.size for affine in affines)])
    found = [
        _triplets(affine, places, first) for affine, first in zip([*affines, Affine(0)], firsts, strict=True)
    ]
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values
