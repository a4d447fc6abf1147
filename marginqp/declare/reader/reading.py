"""What was read from one declaration, and the ways between its variables and the composite form's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import EPS, Dense, Mask, Vector, sums_by
from marginqp.core.threads import own_threads
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.data.stacked import Stacked
from marginqp.declare.convexity import text_of
from marginqp.declare.internals import value_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.affine import Unknowns, Unreadable
from marginqp.declare.reader.classes import SINGULAR, class_offsets, read_classes
from marginqp.declare.reader.dual import DualVariables, read_dual
from marginqp.declare.reader.intercept import absorbing_direction, intercept_weights
from marginqp.declare.reader.primal import RawForm, read_primal
from marginqp.declare.reader.slacks import EliminatedSlack, eliminate_slacks, slack_values
from marginqp.declare.reader.terms import Terms
from marginqp.declare.reader.translation import Declare, translated_intercept
from marginqp.problem.classes import ClassTables
from marginqp.problem.composite import Composite, Penalty
from marginqp.problem.losses import Budgeted

#: A sum of scores' coefficients below this share of their magnitudes is the rounding of a 0.
_CANCELLED = 64 * EPS

Values = dict[Unknowns, Vector]


def read(problem: cp.Problem, model: Symbols, declare: Declare) -> "Reading | str":
    """The composite form of a convex problem, or in words what keeps it from having one."""
    objective = problem.objective.expr
    try:
        with own_threads(), np.errstate(all="ignore"):
            terms = Terms(problem, model)
            if isinstance(model.sample, Stacked):
                return _of_classes(terms, model.sample, *read_classes(terms, objective))
            eliminations = eliminate_slacks(terms)
            terms.require_accurate()
            if any(source.coefficients for source in terms.held()):
                return _with_intercept(terms, eliminations, *read_dual(terms, objective), declare)
            return _with_intercept(terms, eliminations, read_primal(terms, objective), None, declare)
    except Unreadable as unreadable:
        return f"{text_of(unreadable.node)} {unreadable.why}"


def _composite(terms: Terms, raw: RawForm, dual_variables: DualVariables | None) -> Composite:
    model, parts = terms.expressions.model, raw.assembled
    composite = Composite(
        **{name: getattr(parts, name) for name in ("loss", "level", "A", "G", "E")},
        cost=raw.cost,
        y=model.y,
        scale=raw.scale,
        constant=raw.constant,
        constant_terms=terms.constants + abs(raw.constant),
        penalty=raw.penalty,
        declares_dual=dual_variables is not None,
    )
    if raw.penalty != Penalty.RIDGE and not composite.hard:
        raise Unreadable(terms.norms[0].node, "is a norm that is not squared")
    return composite


def _of_classes(
    terms: Terms,
    sample: Stacked,
    eliminations: list[EliminatedSlack],
    raw: RawForm,
    dual_variables: DualVariables | None,
) -> "Reading":
    composite, offsets = (
        _composite(terms, raw, dual_variables),
        class_offsets(terms, raw, eliminations, dual_variables is None),
    )
    # Any other scalar that the terms hold is no intercept.
    alone = offsets is not None and offsets.any(axis=0).all()
    tables = ClassTables.of(composite, sample, offsets) if alone else None
    if tables is None and isinstance(composite.loss, Budgeted):
        raise Unreadable(terms.problem.objective.expr, "has a maximum among terms of other shapes")
    return Reading(composite, sample, terms, eliminations, raw, dual_variables, None, offsets, tables)


def _with_intercept(
    terms: Terms,
    eliminations: list[EliminatedSlack],
    raw: RawForm,
    dual_variables: DualVariables | None,
    declare: Declare,
) -> "Reading":
    model, composite = terms.expressions.model, _composite(terms, raw, dual_variables)
    intercept, by_translation = _intercept(terms, raw, composite, declare)
    if model.kind == Kind.ONE_CLASS and composite.level[_on_rows(composite, model.sample)].any():
        intercept = None  # the boundary is not at a score of 0
    has_b = intercept is not None and intercept.any()

    # The rows stay centred only if some direction of theta makes up for the change of origin.
    sample, direction = model.sample, None
    centred = sample.linear and sample.origin.any()
    if not by_translation and (centred or (has_b and len(raw.cost) > 1)):
        direction = _absorbing(composite)
    if centred and direction is None:
        sample = sample.uncentred()

    shift = None
    if intercept is not None:
        change_in_b = None if direction is None else intercept @ direction
        if centred and change_in_b is not None and not math.isclose(change_in_b, 1):
            intercept = None  # every origin would give another classifier
        elif has_b:
            shift = direction if change_in_b == 1 else intercept / (intercept @ intercept)
    composite = composite.with_intercept(intercept, shift)
    return Reading(
        composite, sample, terms, eliminations, raw, dual_variables, direction if centred else None
    )


def _intercept(
    terms: Terms, raw: RawForm, composite: Composite, declare: Declare
) -> tuple[Vector | None, bool]:
    """b as weights on theta, and whether it had to be sought by translating the data."""
    model, primal, count = terms.expressions.model, not composite.declares_dual, len(raw.cost)
    own = np.ones(count, dtype=bool)
    for source in terms.auxiliary if primal else ():
        own[raw.places.get(source, slice(0))] = False
    single = slice(None) if composite.by_row else np.flatnonzero(composite.row >= 0)
    offsets = composite.E[single] / composite.unit[single, None]
    intercept = intercept_weights(offsets, composite.row[single], model.y, own, primal)
    b = terms.expressions.b

    missing = intercept is None or (model.intercept and not intercept.any())
    if missing and primal and model.uses("X"):
        return _on_theta(translated_intercept(declare, model), terms, raw), True
    if intercept is None and b in raw.places and not _cancels(composite, raw.places[b]):
        return np.eye(count)[raw.places[b]][0], False
    if intercept is None and not model.intercept:
        return np.zeros(count), False
    return intercept, False


def _on_rows(composite: Composite, sample: Sample) -> Mask:
    """The terms that hold one row of the data."""
    return (composite.row >= 0) & (composite.row < sample.of_rows.n)


def _cancels(composite: Composite, scalar: slice) -> bool:
    """Whether only rounding is left of a scalar that is added to every score, as under centred weights."""
    sizes = abs(composite.A).sum(axis=1)
    only_rounding = np.abs(composite.E[:, scalar].T) <= _CANCELLED * sizes
    return not composite.cost[scalar].any() and bool(only_rounding.all())


def _on_theta(shares: list[Vector] | None, terms: Terms, raw: RawForm) -> Vector | None:
    """Weights on `m.b` and on the declaration's own variables, as weights on theta."""
    if shares is None:
        return None
    expressions, weights = terms.expressions, np.zeros(len(raw.cost))
    variables = [expressions.model.leaf("b"), *expressions.model.own_variables(terms.problem)]
    for variable, own in zip(variables, shares, strict=False):
        if own.any():
            if (source := expressions.source(variable)) not in raw.places:
                return None
            weights[raw.places[source]] = own
    return weights


def _absorbing(composite: Composite) -> Vector | None:
    """The change in theta that does to the objective what adding 1 to every score does."""
    ones, loss = np.ones(len(composite.y)), composite.loss
    response, size, E = composite.A @ ones, abs(composite.A) @ ones, composite.E
    # What is linear counts as one term with the scalars' costs.
    fixed = np.where(loss.lower == loss.upper, loss.upper, 0.0)
    kept = fixed == 0
    return absorbing_direction(
        np.append(response[kept], fixed @ response),
        np.append(size[kept], np.abs(fixed) @ size),
        np.vstack([E[kept], fixed @ E - composite.cost]),
    )


@dataclass(frozen=True, eq=False)
class Reading:
    """A declaration's composite form, with what it takes to pass between the two."""

    composite: Composite
    #: The rows that `composite` is over. They are centred only where that changes nothing.
    sample: Sample
    terms: Terms
    eliminations: list[EliminatedSlack]
    raw: RawForm
    #: None for a primal.
    dual_variables: DualVariables | None
    #: The change in theta for each unit of origin.w, where the sample is centred.
    direction: Vector | None
    #: With many classes: the matrix with b = offsets @ theta, and the form as tables, if it has them.
    offsets: Dense | None = None
    tables: ClassTables | None = None

    def leaves(
        self, w: Vector | None, norm: float, theta: Vector, scores: Vector, multipliers: Vector
    ) -> dict[int, Any]:
        """The declaration's variables by id, at a point of the composite form. With a kernel, w is None."""
        expressions = self.terms.expressions
        model = expressions.model
        if w is None:  # only its length can matter
            w = np.append(math.sqrt(norm), np.zeros(model.width - 1))
        found: dict[int, Any] = {}
        if self.dual_variables is not None:
            values, scalars = self._dual_values(w, scores, multipliers), Values()
        else:
            # Under a ball, w was solved for with the margins held at 1, and is now brought to the radius.
            factor = self.raw.radius / math.sqrt(norm) if self.raw.radius and norm else 1.0
            w, theta, scores = factor * w, factor * theta, factor * scores
            values, scalars = self._primal_values(w, theta, scores)
            values |= {source: factor * value for source, value in self.raw.held.items()}
            if model.uses("margins"):
                b = expressions.b
                offset = theta[self.raw.places[b]] if b in self.raw.places else 0
                found[model.margins.id] = model.y * (scores + offset)
        for source in expressions.variables.values():
            values.setdefault(source, np.zeros(source.size))
        values = self._with_defined(values)
        slack_values(self.eliminations, values)
        values |= scalars
        found |= {
            source.node.id: values[source].reshape(source.node.shape, order="F")
            for source in expressions.variables.values()
        }
        for argument, combination in model.combinations:
            if all(variable.id in found for variable in argument.variables()):
                found[combination.id] = self._combination(model.y * value_at(argument, found), w, scores)
        for source, expression in reversed(self.terms.epigraphs):
            found[source.node.id] = np.reshape(value_at(expression, found), source.node.shape)
        return found

    def _dual_values(self, w: Vector, scores: Vector, multipliers: Vector) -> Values:
        assert self.dual_variables is not None
        owned = np.flatnonzero(self.dual_variables.entry >= 0)
        entries = sums_by(
            self.dual_variables.entry[owned], multipliers[owned] / self.dual_variables.unit[owned]
        )
        values = {source: entries[place] for source, place in self.raw.places.items()}
        # Only a variable that was eliminated can depend on a combination.
        for source in self.terms.expressions.combinations if self.eliminations else ():
            assert source.coefficients is not None
            if all(part.source in values for part in source.coefficients.parts):
                values[source] = self._combination(source.coefficients.value(values), w, scores)
            else:
                values[source] = 0 * w
        return values

    def _primal_values(self, w: Vector, theta: Vector, scores: Vector) -> tuple[Values, Values]:
        """The values to compute the slacks from, and the scalars as measured from the user's origin."""
        expressions = self.terms.expressions
        scalars = {source: theta[place] for source, place in self.raw.places.items()}
        for_user = scalars if self.direction is None else self._for_user(w, theta)
        # Slacks keep their digits if they are computed before the origin is put back, which m.X rules out.
        if self.direction is not None and expressions.model.uses("X"):
            scalars, scores = for_user, scores + self.sample.origin @ w
        return {**scalars, expressions.scores: scores, expressions.source(expressions.model.w): w}, for_user

    def _combination(self, coefficients: Vector, w: Vector, scores: Vector) -> Vector:
        """sum_i coefficients_i phi(x_i). With a kernel, its part along w, which is the first coordinate."""
        if self.sample.linear:
            return (coefficients.reshape(self.sample.copies, -1) @ self.sample.base.X).ravel()
        return w * (coefficients @ scores / (w @ w or 1.0))

    def _with_defined(self, values: Values) -> Values:
        """With the scalars that the reader brought in, each a sum or a maximum of the others."""
        values = dict(values)
        for source, pieces in reversed(self.terms.defined):
            if source not in values and source.size > 1:
                values[source] = pieces[0].value(values)
            elif source not in values:
                values[source] = np.max([piece.value(values).max() for piece in pieces], keepdims=True)
        return values

    def _for_user(self, w: Vector, theta: Vector) -> Values:
        assert self.direction is not None
        moved = [
            self.sample.user_intercept(step * w, value) if step else value
            for step, value in zip(self.direction, theta, strict=True)
        ]
        return {source: np.array(moved[place]) for source, place in self.raw.places.items()}

    def named(self, leaves: dict[int, Any]) -> dict[str, Any]:
        """The user's variables by name. With a kernel, w has no coordinates to show."""
        expressions = self.terms.expressions
        shown = [s for s in expressions.variables.values() if self.sample.linear or s is not expressions.w]
        return {source.name: leaves[source.node.id] for source in shown}

    def given(self, declared: Sequence[Any], **shared: Any) -> Values:
        """Values from another run of the declaration: of its own variables in order, and of the model's."""
        expressions = self.terms.expressions
        model = expressions.model
        pairs = list(zip(model.own_variables(self.terms.problem), declared, strict=True))
        pairs += [
            (getattr(model, name), value)
            for name, value in shared.items()
            if model.uses(name) and value is not None
        ]
        return {
            expressions.source(variable): np.ravel(value, order="F")
            for variable, value in pairs
            if isinstance(variable, cp.Variable)
        }

    def theta(self, values: Values, scores: Vector) -> Vector:
        """A primal's scalars, from `given` values and the scores that go with them."""
        values = self._with_defined({**values, self.terms.expressions.scores: scores})
        return np.concatenate([np.zeros(0), *(values[source] for source in self.raw.places)])

    def theta_for(self, b: Vector) -> Vector:
        """With many classes, the scalars that give these intercepts, up to a shift that changes nothing."""
        assert self.offsets is not None
        k, count = self.offsets.shape
        shift = np.ones((k, int(np.linalg.matrix_rank(self.offsets) < k if count else 1)))
        return np.linalg.pinv(np.hstack([self.offsets, shift]), SINGULAR)[:count] @ b

    def multipliers(self, values: Values) -> Vector:
        """A dual's multipliers, from `given` values. Those of the scalars' own terms take up what is left."""
        assert self.dual_variables is not None
        dual_variables, composite, values = self.dual_variables, self.composite, self._with_defined(values)
        entries = np.concatenate([values[source] for source in self.raw.places])[dual_variables.entry]
        a = np.where(
            (dual_variables.entry < 0) | (entries * dual_variables.half < 0),
            0.0,
            entries * dual_variables.unit,
        )
        return composite.with_scalar_terms(a, np.flatnonzero(dual_variables.entry < 0))
