"""The intercept of a primal whose scores are spelled in a way that the reader does not recognise.

An intercept is whatever does to each score what translating the data does. So the declaration is run on X,
on X + t and on 2 X, and its affine expressions are compared. A name such as `m.b` settles nothing: it may be
subtracted, or scaled, or added to the scores of centred rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Dense, Matrix, Vector, column_sizes, is_dense
from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.data.sample import shifted
from marginqp.declare.internals import CVXPY_LOCK, AddExpression, sides_of, value_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.assembly import MOST_SCALARS

Declare = Callable[[Symbols], cp.Problem]
#: An affine expression as its signed addends, with the shape that they are broadcast to.
Addends = tuple[list[tuple[float, Any]], tuple[int, ...]]
#: Translating a column of a sparse matrix fills it, so only this many are moved.
_SPARSE_COLUMNS = 4
#: Entries that differ by less than this share between two runs are the same.
ROUNDING = 1e-10
#: The same for a quotient of two such differences, which has lost more digits.
_SAME_OFFSET = 1e3 * ROUNDING


def affine_sums(objective: Any, constraints: list[Any]) -> list[Addends]:
    """Each largest affine expression. What is affine on the two sides of a constraint is one."""
    found = _sums_in(objective)
    for constraint in constraints:
        if (sides := sides_of(constraint)) is not None:
            found += _sums_in(constraint, sides)
        for arg in constraint.args if sides is None else ():
            found += _sums_in(arg)
    return found


def entries_of(sums: list[Addends], leaves: dict[int, Any]) -> Vector:
    """The values of the sums, end to end."""
    totals = [
        sum((sign * value_at(addend, leaves) for sign, addend in addends), np.zeros(shape))
        for addends, shape in sums
    ]
    return np.concatenate([np.ravel(total) for total in totals])


def translation_of(X: Matrix) -> tuple[Vector, Vector]:
    """The size of each column, and a translation of about that size."""
    sizes = column_sizes(X)
    sizes = np.where(sizes > 0, sizes, 1.0)
    moved = len(sizes) if is_dense(X) else _SPARSE_COLUMNS
    return sizes, sizes * (np.arange(len(sizes)) < moved)


def _sums_in(node: Any, sides: tuple[Any, ...] | None = None) -> list[Addends]:
    addends = [
        (sign, addend)
        for sign, side in zip((1.0, -1.0), sides or [node], strict=False)
        for addend in (side.args if isinstance(side, AddExpression) else [side])
    ]
    inner = [arg for _, addend in addends if not addend.is_affine() for arg in addend.args]
    own = [(sign, addend) for sign, addend in addends if addend.is_affine()]
    return [*(each for arg in inner for each in _sums_in(arg)), (own, node.shape)]


class _Evaluation:
    """The declaration on one X. A vector that an equality defines, as in f == X @ w, stands for its value."""

    def __init__(self, declare: Declare, like: Symbols, X: Matrix) -> None:
        self.model = model = Symbols(replace(like.sample, X=X, origin=0 * like.sample.origin), like.name)
        with CVXPY_LOCK:
            problem = declare(model)
        self.variables = [model.b, *model.own_variables(problem)]
        self.defined: dict[cp.Variable, Any] = {}
        #: The variables that w is made of.
        self.normal = [model.w]
        others = []
        for constraint in problem.constraints:
            equality = isinstance(constraint, cp.constraints.Equality)
            pairs = [constraint.args, constraint.args[::-1]] if equality else []
            if pair := next((pair for pair in pairs if self._defines(*pair)), None):
                self.defined[pair[0]] = pair[1]
                self.normal = pair[1].variables() if pair[0] is model.w else self.normal
            else:
                others.append(constraint)
        self.sums = affine_sums(problem.objective.expr, others)

    def _defines(self, variable: Any, value: Any) -> bool:
        if not isinstance(variable, cp.Variable) or variable is self.model.leaf("margins"):
            return False
        vector = variable is self.model.w or variable.shape == (self.model.n,)
        return vector and value.shape == variable.shape and not value.is_constant()

    def at(self, values: dict[int, Any]) -> Vector:
        """Every entry of the sums, where the other variables are 0. `w` is left at the value that it had."""
        model = self.model
        known = [model.w, model.margins, *self.variables, *(result for _, result in model.combinations)]
        leaves = {each.id: np.zeros(each.shape) for each in known if isinstance(each, cp.Variable)} | values
        for _ in range(2):  # a definition may come before those that it uses
            leaves[model.margins.id] = model.sample.y * (
                model.sample.X @ leaves[model.w.id] + value_at(model.b, leaves)
            )
            for variable, value in self.defined.items():
                leaves[variable.id] = value_at(value, leaves)
        self.w = leaves[model.w.id]
        return entries_of(self.sums, leaves)

    def in_w(self, seed: int, sizes: Vector) -> Vector:
        """What a random w, of a size to move each score by about 1, adds to every entry."""
        random = np.random.default_rng(seed)
        values = {
            each.id: random.uniform(1, 2, each.shape) * (k + 1) / (sizes if each.shape == sizes.shape else 1)
            for k, each in enumerate(self.normal)
        }
        return -self.at({}) + self.at(values)


def translated_intercept(declare: Declare, model: Symbols) -> list[Vector] | None:
    """b as weights on `m.b` and the declaration's own variables. Empty if b is 0, and None if unknown."""
    found = _shares(declare, model)
    return [] if found is None and not model.intercept else found


def _shares(declare: Declare, model: Symbols) -> list[Vector] | None:
    X = model.X
    sizes, step = translation_of(X)
    try:
        run, moved, doubled = (_Evaluation(declare, model, each) for each in (X, shifted(X, -step), 2 * X))
        # How much of a score each entry holds, by two different w.
        rates = [(moved.in_w(seed, sizes) - run.in_w(seed, sizes)) / (step @ run.w) for seed in (0, 1)]
        plain, twice = run.in_w(0, sizes), doubled.in_w(0, sizes)
    except (InputError, ValueError):  # it branches on the data
        return None
    noise = ROUNDING * (np.abs(plain) + np.abs(rates[0]) * len(sizes))
    scored = np.abs(rates[0]) > max(noise.max(initial=0.0), ROUNDING)
    others = np.maximum(np.abs(rates[0] - rates[1]), np.abs(twice - 2 * plain)) > noise
    if not scored.any() or others[scored].any():
        return None

    result = [np.zeros(variable.size) for variable in run.variables]
    zero, apart = run.at({}), False
    if model.kind == Kind.ONE_CLASS and zero[scored].any():
        return None
    for shares, variable in zip(result, run.variables, strict=True):
        scalars = isinstance(variable, cp.Variable) and model.n != variable.size <= MOST_SCALARS
        if scalars and not any(variable is each for each in run.normal):
            units = np.eye(variable.size).reshape(-1, *variable.shape, order="F")
            effects: Dense = np.array([run.at({variable.id: unit}) - zero for unit in units])
            offsets = effects[:, scored] / rates[0][scored]
            alike = np.ptp(offsets, axis=1) <= _SAME_OFFSET * np.abs(offsets).max(axis=1)
            shares[:] = [float(f"{offset:.10g}") for offset in np.median(offsets, axis=1) * alike]
            apart |= not alike.all() or (model.intercept and np.count_nonzero(effects, axis=1).max() > 1)
    # A scalar that is added to many entries may reach the scores through other variables.
    return None if apart and not any(shares.any() for shares in result) else result
