"""One reading of a declaration for many problems, such as all pairs of classes.

That needs a declaration that treats each row by itself, with one loss of its margin and no scalar but b. It
is read on the rows of all the problems end to end, and each problem's form is then a slice of that one. A
catalogue entry that reads so is known to be row-wise. A user's function is run on each problem, and must give
the same tree with a slice of its constants.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF
from marginqp.declare import internals as atoms
from marginqp.declare.formulation import Family, Formulation
from marginqp.declare.model import Model
from marginqp.declare.reader.reading import Reading
from marginqp.problem.composite import Composite, Penalty

#: A declaration is evaluated in plain float64, so it may differ from the audit by this share.
_AGREEMENT = 1e-10
#: Atoms that mean the same for any number of rows.
_ROW_WISE = (
    *(atoms.Elementwise, atoms.AddExpression, atoms.NegExpression, atoms.MulExpression, atoms.DivExpression),
    *(atoms.Promote, atoms.Sum, atoms.Pnorm, cp.norm1, cp.quad_over_lin, cp.Minimize, cp.Maximize),
    *(cp.constraints.Inequality, cp.constraints.Equality),
)


@dataclass(frozen=True, eq=False)
class RowWise:
    reading: Reading
    #: If it was read on just one row of each class: for each row of the data, the one of its class.
    read_as: Index | None = None

    @property
    def composite(self) -> Composite:
        return self.reading.composite

    @cached_property
    def losses(self) -> Dense:
        """Four rows: the level, lower, upper and ridge of each term."""
        loss = self.composite.loss
        lines = np.array([self.composite.level, loss.lower, loss.upper, loss.ridge])
        return lines if self.read_as is None else lines.take(self.read_as, axis=1)

    @property
    def losses_at_zero(self) -> Vector:
        values = self.composite.loss.value(self.composite.level)
        return values if self.read_as is None else values[self.read_as]

    def leaves(self, a: Vector, y: Vector, margins: Vector, squared_norm: float) -> dict[int, Any]:
        """The declaration's variables. Its w is the problems' end to end, and only the length matters."""
        if self.read_as is None:
            return self.reading.leaves(None, squared_norm, np.zeros(1), y * margins, a)
        model, w = self.reading.terms.expressions.model, np.array([math.sqrt(squared_norm)])
        found = {combination.id: w for _, combination in model.combinations}
        values = {"w": w, "margins": margins, "alpha": a}
        return found | {model.leaf(name).id: value for name, value in values.items() if model.uses(name)}

    def agrees(self, leaves: Mapping[int, Any], objective: float, problem: cp.Problem | None = None) -> bool:
        """Whether the declaration, or one `problem` of it, is feasible here and has this objective."""
        problem = problem or self.reading.terms.problem
        found, expected = (
            atoms.value_at(problem.objective.expr, leaves, self.read_as),
            self.composite.reported(objective),
        )
        if not abs(found - expected) <= _AGREEMENT * abs(expected):
            return False
        for constraint in problem.constraints:
            excess = np.subtract(*(atoms.value_at(side, leaves, self.read_as) for side in constraint.args))
            excess = (np.abs(excess) if isinstance(constraint, atoms.EQUALITIES) else excess).max()
            if not (excess <= 0 or excess <= _AGREEMENT * max(np.abs(v).max() for v in leaves.values())):
                return False
        return True

    def counterparts(self, problem: cp.Problem, model: Model, rows: slice) -> dict[int, cp.Variable] | None:
        """For each variable of `problem`, ours. None unless it is our problem on a slice of the rows."""
        ours, count, found = self.reading.terms.problem, self.composite.size, dict[int, cp.Variable]()
        our_model = self.reading.terms.expressions.model
        if model.classifier_lack or model.stated_unit != our_model.stated_unit:
            return None
        meanings = _meanings(our_model) | _meanings(model)

        def same(whole: Any, part: Any) -> bool:
            if type(whole) is not type(part) or len(whole.args) != len(part.args):
                return False
            if isinstance(whole, cp.Variable):
                alike = whole.attributes["bounds"] is None and whole.attributes == part.attributes
                per_row = whole.shape != (count,) or part.shape == (rows.stop - rows.start,)
                one, other = meanings.get(whole.id), meanings.get(part.id)
                alike &= same(one, other) if isinstance(one, cp.Expression) else one is other
                return alike and per_row and found.setdefault(part.id, whole) is whole
            if isinstance(whole, cp.Constant):
                per_row = whole.shape == (count,)
                return (per_row or not whole.ndim) and np.array_equal(
                    whole.value[rows] if per_row else whole.value, part.value
                )
            sized = isinstance(whole, atoms.Promote | cp.Constraint)  # their settings are a shape or an id
            if not sized and atoms.settings_of(whole) != atoms.settings_of(part):
                return False
            return isinstance(whole, _ROW_WISE) and all(map(same, whole.args, part.args))

        trees = [ours.objective, *ours.constraints], [problem.objective, *problem.constraints]
        alike = len(trees[0]) == len(trees[1]) and all(map(same, *trees))
        return found if alike and len({variable.id for variable in found.values()}) == len(found) else None


def _meanings(model: Model) -> dict[int, Any]:
    """What the tree does not show of a model's variables: the name of each, or a combination's argument."""
    named = {model.leaf(name).id: name for name in ("w", "offset", "alpha", "margins") if model.uses(name)}
    return named | {combination.id: argument for argument, combination in model.combinations}


def read_row_wise(
    formulation: Formulation, y: Vector, weights: Vector, extra: Mapping[str, Any], pure: bool
) -> RowWise | None:
    """A `pure` declaration is a catalogue entry. With equal weights, it is read once for all data."""
    if pure and weights[0] == weights.min() == weights.max():
        settings = tuple(formulation.parameters.items())
        known = _on_two_rows(formulation.family, settings, formulation.intercept, float(weights[0]))
        if known is None:
            return None
        if not known.eliminations and not known.terms.epigraphs:  # it has no variables but those of `leaves`
            return RowWise(known, (y > 0).astype(np.intp))
    reading = _plain(formulation, y, weights, extra)
    return None if reading is None else RowWise(reading)


@lru_cache(256)
def _on_two_rows(family: Family, settings: Any, intercept: bool, weight: float) -> Reading | None:
    formulation = family(**dict(settings), intercept=intercept)
    return _plain(formulation, np.array([-1.0, 1.0]), np.full(2, weight), {})


def _plain(formulation: Formulation, y: Vector, weights: Vector, extra: Mapping[str, Any]) -> Reading | None:
    """Read under a kernel, with no points, so that it cannot depend on them or on the coordinates of w."""
    try:
        blank = Dataset(np.zeros((len(y), 1)), y, weights, extra=extra)
        task = replace(formulation, kernel=RBF(1.0)).on(blank)
        reading = None if task.rule or task.sample.further else task.reading
    except InputError:  # each problem's own solve will say it, if it matters there
        return None
    if reading is None or not (form := reading.composite).plain or not form.quadratic:
        return None
    has_b = form.intercept is not None and len(form.cost) == 1 and (form.E[:, 0] == form.intercept * y).all()
    unshifted = form.penalty == Penalty.RIDGE and not form.constant_terms and form.zero_is_feasible
    simple = (np.abs(form.E) == 1).all() and (form.loss.lower < form.loss.upper).all()
    return reading if has_b and unshifted and simple and not form.loss.constraints.any() else None
