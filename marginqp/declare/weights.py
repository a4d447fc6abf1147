"""Whether a declaration that never reads `m.weights` is right to do without them.

A weight counts a row that many times. So the declaration is run again with the heavier rows repeated, and
both problems are evaluated at the same points. The hard margin is the same problem, and a sum of losses is
not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.core.errors import InputError
from marginqp.data.sample import Sample
from marginqp.declare.internals import value_at
from marginqp.declare.model import Symbols

#: Under a maximum or a minimum only the row with the extreme value counts. So the repeated rows are given
#: values that are much larger than the others', and then much smaller.
_SIZES_OF_REPEATED_ROWS = 30.0, 0.03
#: The two problems add in different orders, so values within this share are equal.
_SAME = 1e-9


def require_weights_heeded(
    declare: Callable[[Symbols], cp.Problem], problem: cp.Problem, model: Symbols
) -> None:
    sample, weights = model.sample, model.sample.weights
    if model.uses("weights") or (weights == 1).all():
        return
    heavier = np.flatnonzero(weights > weights.min()) if np.ptp(weights) else np.arange(sample.n)
    rows = np.append(np.arange(sample.n), heavier)
    repeated = replace(
        sample, rows=sample.rows[rows], X=sample.X[rows], y=sample.y[rows], weights=weights[rows]
    )
    again = Symbols(repeated, model.name)
    try:
        with np.errstate(all="ignore"):
            repeated_problem = declare(again)
            same = True
            for size in _SIZES_OF_REPEATED_ROWS:
                sizes = np.where(np.bincount(rows) > 1, size, 1.0)
                once = _values(problem, model, rows[: sample.n], sizes)
                same = same and _same(once, _values(repeated_problem, again, rows, sizes))
    except ValueError:  # it holds arrays that have one entry for each row, or for each row of a class
        same = False
    if not same:
        require_no_weights(sample, model.name)


def require_no_weights(sample: Sample, name: str) -> None:
    if (sample.weights != 1).any():
        raise InputError(
            f"The rows have weights, and {name} never reads m.weights, so it would ignore them. "
            "Weigh each row's loss, as in m.weights @ loss (in a dual, a <= C * m.weights), or drop the "
            "weights and class_weight."
        )


def _values(problem: cp.Problem, model: Symbols, rows: Index, sizes: Vector) -> tuple[float, Vector]:
    """The objective and the constraints at a fixed point. The copies of a row share its multiplier."""
    random, copies = np.random.default_rng(0), np.bincount(rows)
    count = len(copies)
    dual = bool(model.combinations) or any(each is model.alpha for each in problem.variables())
    leaves: dict[int, Any] = {}
    for variable in (model.w, model.b, model.alpha, model.margins, *model.own_variables(problem)):
        if not isinstance(variable, cp.Variable):
            continue
        if variable.shape == (len(rows),) and variable is not model.w:
            by_row = random.uniform(0.1, 0.9, count) * sizes / sizes.max()
            leaves[variable.id] = (by_row / copies if dual else by_row)[rows]
        else:
            leaves[variable.id] = random.uniform(0.1, 0.9, variable.shape)
    leaves[model.margins.id] = (random.normal(size=count) * sizes / sizes.max())[rows]
    direction, scores = random.normal(size=model.width), random.normal(size=count)[rows]
    for argument, combination in model.combinations:
        leaves[combination.id] = direction * (scores @ value_at(argument, leaves))
    parts: list[Any] = []
    for constraint in problem.constraints:
        sides = [np.asarray(value_at(side, leaves), dtype=float) for side in constraint.args]
        two_sided = isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)
        parts += [sides[0] - sides[1]] if two_sided else sides
    for variable in model.own_variables(problem):
        bounds = [bound for bound in variable.bounds or () if bound is not None]
        parts += [np.asarray(bound) - leaves[variable.id] for bound in bounds]
    whole = [part * copies[rows] if dual and part.shape == (len(rows),) else part for part in parts]
    objective = float(np.sum(value_at(problem.objective.expr, leaves)))
    return objective, np.concatenate([np.zeros(1), *map(np.ravel, whole)])


def _same(first: tuple[float, Vector], second: tuple[float, Vector]) -> bool:
    # Outside the objective's domain, two infinite values would show nothing.
    equal = np.isfinite(first[0]) and np.isclose(first[0], second[0], rtol=_SAME, atol=0)
    return bool(equal) and _among(first[1], second[1]) and _among(second[1], first[1])


def _among(values: Vector, known: Vector) -> bool:
    """Whether each value is close to one of those known."""
    known = np.sort(known)
    above = np.searchsorted(known, values).clip(max=len(known) - 1)
    near_above, near_below = (np.isclose(values, known[at], rtol=_SAME) for at in (above, above - 1))
    return bool((near_above | near_below).all())
