"""The intercept of a primal that is not a composite form, from the expressions that hold its scores."""

import math
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector
from marginqp.data.kinds import Kind
from marginqp.declare import internals as atoms
from marginqp.declare.model import Symbols
from marginqp.declare.reader.affine import Affine, Unknowns, Unreadable, some, sources_of, spread
from marginqp.declare.reader.assembly import MOST_SCALARS
from marginqp.declare.reader.expressions import Expressions
from marginqp.declare.reader.intercept import intercept_weights
from marginqp.declare.reader.primal import end_to_end
from marginqp.declare.reader.translation import Declare, affine_sums, translated_intercept

#: A change below this share of a typical one is rounding.
_ROUNDING = 1e-13


def primal_intercept(declare: Declare, model: Symbols) -> list[Vector] | None:
    """b as weights on `m.b` and on the declaration's own variables. None if there is no classifier."""
    with atoms.CVXPY_LOCK:
        problem = declare(model)
    sums: dict[Unknowns, Affine] = {}
    expressions = Expressions(model, sums.__setitem__)
    found: list[Affine] = []
    for addends, shape in affine_sums(problem.objective.expr, problem.constraints):
        found.append(Affine(math.prod(shape)))
        for sign, addend in addends:
            with suppress(Unreadable):
                filled = expressions.broadcast(expressions.affine(addend), addend, shape)
                found[-1] = found[-1].plus(filled.times(sign))

    scored = []
    for affine in found:
        parts = affine.split(expressions.scores)[0]
        if len(parts) == 1 and parts[0].matrix is None and not affine.holds(expressions.w):
            scored.append((affine, parts[0]))
    if model.kind == Kind.ONE_CLASS and any(some(affine.constant) for affine, _ in scored):
        return None  # the boundary is not at a score of 0
    others = sources_of(affine for affine, _ in scored)
    places = end_to_end(
        [s for s in others if s is not expressions.scores and model.n != s.size <= MOST_SCALARS]
    )
    count = sum(source.size for source in places)
    rows, offsets = [np.zeros(0, dtype=np.intp)], [np.zeros((0, count))]
    for affine, scores in scored:
        block, factor = np.zeros((affine.size, count)), spread(scores.factor, affine.size)
        for part in (part for part in affine.parts if part.source in places):
            at, columns, values = part.triplets(affine.size)
            block[at, columns + places[part.source].start] += values
        rows.append(scores.columns(affine.size)[factor != 0])
        offsets.append(block[factor != 0] / factor[factor != 0, None])
    declared = np.array([source not in sums for source in places], dtype=bool)
    own = np.repeat(declared, [source.size for source in places])
    weights = intercept_weights(np.vstack(offsets), np.concatenate(rows), model.y, own, primal=True)

    if model.uses("X") and (weights is None or (model.intercept and not weights.any())):
        return translated_intercept(declare, model)
    variables = [model.b, *model.own_variables(problem)]
    result = [np.zeros(variable.size) for variable in variables]
    held = model.intercept and not _cancels(expressions.source(model.b), found, sums)
    if weights is None:  # the margins hold m.b, unless it cancels
        result[0][:] = held
        return result if result[0].any() or not model.intercept else None
    for shares, variable in zip(result, variables, strict=True):
        if isinstance(variable, cp.Variable) and (source := expressions.source(variable)) in places:
            shares[:] = weights[places[source]]
    return result if held or not result[0].any() else None


def _cancels(b: Unknowns, found: list[Affine], sums: dict[Unknowns, Affine]) -> bool:
    """Whether a step in b moves each sum by no more than rounding, against a random step in the others."""
    random, sources = np.random.default_rng(0), sources_of([*found, *sums.values()])
    along_b = {source: np.full(source.size, float(source is b)) for source in sources}
    others = {source: random.normal(size=source.size) * (source is not b) for source in sources}

    def moves(step: dict[Unknowns, Vector]) -> list[float]:
        for scalar, affine in sums.items():
            step[scalar] = replace(affine, constant=0.0).value(step)
        return [np.abs(replace(affine, constant=0.0).value(step)).max(initial=0.0) for affine in found]

    return all(own <= _ROUNDING * other for own, other in zip(moves(along_b), moves(others), strict=True))
