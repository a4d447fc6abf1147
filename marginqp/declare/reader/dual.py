"""A declared dual, read by the same table from the other side.

Each entry of a variable is the multiplier of a term, and what the objective and the bounds say of it alone is
that term's conjugate. Each function of several multipliers is the conjugate of a loss of one free scalar.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import EPS, Index, Vector
from marginqp.data.kinds import Kind
from marginqp.declare import internals as atoms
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
from marginqp.declare.reader.envelope import LossTerm
from marginqp.declare.reader.expressions import scaling_of
from marginqp.declare.reader.primal import Side, end_to_end, is_square
from marginqp.declare.reader.terms import EntropyTerm, Terms
from marginqp.problem.losses import AT_MOST_ZERO, Exponential, Logistic, Quadratic, Smooth


@dataclass(frozen=True)
class Owners:
    """The multiplier of term k is `unit[k]` times entry `entry[k]` of the variables, or -1 for none.

    An entry with a kink at 0 has two terms, with `side` 1 and -1, for its positive and negative parts.
    """

    entry: Index
    unit: Vector
    side: Vector
    #: w is this many times the combination that the objective squares.
    stretch: float


class _Conjugates:
    """For each entry v: bounds, and slope v + curvature v^2 / 2 left (row 0) and right (row 1) of 0."""

    def __init__(self, size: int) -> None:
        self.lower, self.upper = np.full(size, -math.inf), np.full(size, math.inf)
        self.slope, self.curvature = np.zeros((2, size)), np.zeros((2, size))
        self.constant = 0.0

    def add(self, term: LossTerm, entries: Any) -> None:
        factor = term.argument.parts[0].factor
        loss, centre = term.loss.of_multiple(factor), -term.argument.constant / factor
        left, right = np.isinf(loss.lower), np.isinf(loss.upper)
        if is_square(term):
            self.curvature[:, entries] += 1 / loss.ridge
            self.slope[:, entries] -= centre / loss.ridge
            self.constant += spread(centre**2 / loss.ridge / 2, term.argument.size).sum()
        elif some(loss.ridge):
            one_sided = (left & (loss.upper == 0)) | (right & (loss.lower == 0))
            if some(centre) or not every(one_sided & (loss.ridge > 0)):
                raise Unreadable(term.node, "is not the conjugate of a loss in the table")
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


def read_dual(read: Terms, objective: Any) -> tuple[Side, Owners]:
    model = read.expressions.model
    y = model.y
    if model.classifier_lack:
        raise Unreadable(objective, "is declared to have no classifier")
    if read.norms:
        raise Unreadable(read.norms[0].node, "is a norm that is not squared")
    curvature, in_rows, in_features, terms = _gram_form(read, objective)
    variables = sources_of([in_rows, in_features, read.linear, *(term.argument for term in terms)])
    if any(
        source.coefficients or source in (read.expressions.w, read.expressions.scores) for source in variables
    ):
        raise Unreadable(objective, "holds both w and its multipliers")
    places = end_to_end(variables)
    size = sum(source.size for source in variables)

    conjugates, entropies, coupling = _Conjugates(size), dict[Unknowns, list[LossTerm]](), []
    for source in variables:
        conjugates.slope[:, places[source]] = read.linear.slopes(source)
    for term in terms:
        entries = _own_entries(term, places)
        if isinstance(term.loss, Quadratic) and entries is None:
            coupling.append(term)
        elif isinstance(term.loss, Quadratic):
            conjugates.add(term, entries)
        elif isinstance(term.loss, EntropyTerm) and isinstance(entries, slice):
            entropies.setdefault(term.argument.parts[0].source, []).append(term)
        else:
            raise Unreadable(term.node, "is not the conjugate of a loss in the table")
    coupling = merged(coupling)
    if sum(term.argument.size for term in coupling) > MOST_SCALARS or any(
        term.argument.size == len(y) for term in coupling
    ):
        raise Unreadable(max(coupling, key=lambda term: term.argument.size).node, "couples the multipliers")
    curves = {source: _curve(found, conjugates, places[source]) for source, found in entropies.items()}

    # The scale and the sign of w, from what each multiplier gains for each unit of its row's margin.
    rows, columns, values = _triplets(in_rows, places)
    if given := model.sample.given:  # further points have no margins
        kept = rows < given.n
        rows, columns, values = rows[kept], columns[kept], values[kept]
    gains = -np.where(conjugates.upper > 0, conjugates.slope[1], conjugates.slope[0])
    for source, (_, unit, _) in curves.items():
        gains[places[source]] = unit
    leaning = np.sign(conjugates.upper.clip(max=1e300) + conjugates.lower.clip(min=-1e300))
    allowed = np.where(gains > 0, conjugates.upper > 0, conjugates.lower < 0)
    wanted = np.where(gains != 0, np.sign(gains) * allowed, leaning)
    sides = model.view.sample.sides if model.view else y
    orientation = -1.0 if wanted[columns] @ np.sign(values * sides[rows]) < 0 else 1.0
    # A kink at 0, as a tube has, takes as much from the gain on one side as it adds on the other.
    both = (conjugates.lower < 0) & (conjugates.upper > 0)
    gains = np.where(both, -conjugates.slope.mean(axis=0), gains)
    if model.kind == Kind.REGRESSION:
        factor = unit_by_targets(gains[columns] / values, model.targets[rows], curvature, objective)
    else:
        factor = orientation * objective_unit(gains[columns] / values, curvature, objective)
    stretch = curvature / (model.stated_unit or factor)
    scale = curvature / stretch**2

    draft, owners = CompositeDraft(), list[tuple[Index, Any, float]]()
    boxed = np.ones(size, dtype=bool)
    for source, (loss, unit, gain) in curves.items():
        entries = np.arange(size)[places[source]]
        boxed[entries], unit = False, spread(unit / scale, len(entries))
        unit = np.where(np.abs(np.abs(unit / stretch) - 1) <= 8 * EPS, np.sign(unit) * abs(stretch), unit)
        level = (gain - conjugates.slope[1, entries]) / (scale * unit)
        draft.add(loss.times(1 / scale), np.where(np.abs(level) <= 8 * EPS, 0.0, level), len(entries))
        owners.append((entries, unit, 0.0))
    for entries, side, half in _halves(conjugates, boxed):
        lower, upper = conjugates.lower[entries], conjugates.upper[entries]
        box = Quadratic(
            0.0 if side > 0 else lower * abs(stretch),
            0.0 if side < 0 else upper * abs(stretch),
            conjugates.curvature[half, entries] / curvature,
        )
        draft.add(box, -conjugates.slope[half, entries] / (scale * abs(stretch)), len(entries))
        owners.append((entries, abs(stretch), side))

    scalars = _stacked([term.argument for term in coupling], places)
    first = 0
    for entries, unit, _ in owners:
        term_of, units = np.full(size, -1), np.ones(size)
        term_of[entries], units[entries], first = first + np.arange(len(entries)), unit, first + len(entries)
        for into, (rows, columns, values), factor in (
            (draft.A, _triplets(in_rows, places), stretch),
            (draft.G, _triplets(in_features, places), stretch),
            (draft.E, scalars, 1.0),
        ):
            own = np.flatnonzero(term_of[columns] >= 0)
            if len(own):
                into.append((term_of[columns[own]], rows[own], values[own] * (factor / units[columns[own]])))
    cost = _scalar_losses(coupling, scale, draft)
    owners.append((np.full(draft.size - first, -1), 1.0, 0.0))

    assembled = assemble(draft, y, in_features.size, len(cost), objective)
    entry, unit, sides = (
        np.concatenate([spread(block[k], len(block[0])) for block in owners])[assembled.order]
        for k in range(3)
    )
    constant = read.sense * (float(np.sum(read.linear.constant)) + conjugates.constant)
    found = Side(assembled, cost, -read.sense * scale, constant, places=places)
    return found, Owners(entry.astype(np.intp), unit * assembled.stretch, sides, stretch)


def objective_unit(gains: Vector, curvature: float | None, objective: Any) -> float:
    """The constant factor on a dual's objective, given each multiplier's gain and the weight of |w|^2 / 2.

    A factor moves no multiplier but would stretch w, so convention has to settle it: margins are held at 1,
    unless the Gram form has its textbook 1/2. `Model.w_is_multiplier` overrides it.
    """
    gains, outer = np.abs(gains), _outer_factor(objective)
    level = float(gains.max(initial=0.0))
    uniform = level > 0 and gains.min() >= level * (1 - 1e-12)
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
    size = next((each for each in written if math.isclose(abs(slope), each, rel_tol=1e-5)), abs(slope))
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
    uniform = is_square(square) and not np.ptp(square.loss.ridge) and not some(argument.constant)
    if not uniform or squares[1:] or not all(p.entrywise and not is_array(p.factor) for p in combined):
        culprit = next((term for term in squares if not is_square(term)), square)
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


def _halves(conjugates: _Conjugates, boxed: Any) -> list[tuple[Index, float, Any]]:
    """(entries, side, row of slopes): the entries that are smooth at 0, then each half of the others."""
    bent = (conjugates.slope[0] != conjugates.slope[1]) | (conjugates.curvature[0] != conjugates.curvature[1])
    split = boxed & bent & (conjugates.lower < 0) & (conjugates.upper > 0)
    whole, split = np.flatnonzero(boxed & ~split), np.flatnonzero(split)
    found = [(whole, 0.0, (conjugates.upper[whole] > 0).astype(np.intp)), (split, 1.0, 1), (split, -1.0, 0)]
    return [half for half in found if len(half[0])]


def _curve(terms: list[LossTerm], conjugates: _Conjugates, place: slice) -> tuple[Smooth, Any, Any]:
    """The smooth loss whose conjugate is these entropies of one variable v.

    Returns the loss, its multiplier over v, and what the entropies add to the gain of v.
    """
    terms = sorted(terms, key=lambda term: bool(some(term.argument.constant)))
    (near, *far), node = terms, terms[-1].node
    factor, unit = near.argument.parts[0].factor, near.argument.parts[0].factor * near.loss.weight
    bent = (conjugates.slope[0, place] != conjugates.slope[1, place]) | conjugates.curvature[:, place].any(
        axis=0
    )
    if some(near.argument.constant) or len(far) > 1 or bent.any():
        raise Unreadable(node, "is not the conjugate of a loss in the table")
    end = np.sign(factor) * math.inf
    if far:
        height = far[0].argument.constant
        end, weight = -height / far[0].argument.parts[0].factor, far[0].loss.weight * height
        if not every((height > 0) & (np.abs(unit * end - weight) <= 8 * EPS * weight)):
            raise Unreadable(node, "is not the conjugate of a loss in the table")
        conjugates.constant += spread(weight * np.log(height), near.argument.size).sum()
    reach = end * (1 - 8 * EPS)
    if some(
        (conjugates.lower[place] > np.minimum(reach, 0)) | (conjugates.upper[place] < np.maximum(reach, 0))
    ):
        raise Unreadable(node, "is cut short by a bound")
    conjugates.lower[place], conjugates.upper[place] = np.minimum(end, 0), np.maximum(end, 0)
    if far:
        return Smooth(Logistic(), weight), unit, -unit * np.log(factor * end / height)
    return Smooth(Exponential(), near.loss.weight), unit, -unit


def _scalar_losses(coupling: list[LossTerm], scale: float, draft: CompositeDraft) -> Vector:
    """Add the bounds and the squares of the free scalars as terms, and return the scalars' costs."""
    if not coupling:
        return np.zeros(0)
    lower, upper, ridge, constant = (
        np.concatenate([spread(part(term), term.argument.size) for term in coupling])
        for part in (
            lambda t: t.loss.lower,
            lambda t: t.loss.upper,
            lambda t: t.loss.ridge,
            lambda t: t.argument.constant,
        )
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
