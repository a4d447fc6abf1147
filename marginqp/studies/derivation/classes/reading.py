"""A declaration for many classes as a `Statement`. Its expressions are tables, with an axis for each size."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from sympy import Mul, S

from marginqp.data.dataset import Dataset
from marginqp.declare import internals as atoms
from marginqp.declare.convexity import text_of
from marginqp.declare.curves import curve_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import arrangement, numbered
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import CLASS, COLUMNS, OWN, ROWS, Expr, Name, Underivable, X
from marginqp.studies.derivation.reading import StatementReader
from marginqp.studies.derivation.statement import Constraint, Statement
from marginqp.studies.derivation.traced import BY_CLASSES, Tape, rows_at_labels
from marginqp.studies.derivation.values import placed

_REDUCTIONS = (atoms.Sum, cp.quad_over_lin, cp.norm1, atoms.Pnorm, cp.max, cp.min)
_NO_LOOPS = "Write a loop over the classes as one table, as in m.margins >= 1 - m.indicator - xi[:, None]"


def class_values(data: Dataset) -> dict[Name, Any]:
    numbers = np.arange(len(data.classes))
    own = placed(1.0 * (data.y[:, None] == numbers), OWN.layout)
    values = {X: data.features, al.WEIGHTS: data.weights[:, None], al.LABEL: data.y[:, None]}
    values |= {OWN: own, al.NOT_OWN: 1 - own, al.NUMBER: placed(numbers, CLASS)}
    return values | {al.SIZES[ROWS]: data.n, al.SIZES[COLUMNS]: data.d, al.SIZES[CLASS]: len(numbers)}


def parameter_values(name: Expr, value: Any, data: Dataset) -> dict[Name, Any]:
    """A k x k matrix is known by its rows at the labels."""
    if name.layout == BY_CLASSES:
        name, value = rows_at_labels(name), value[data.y.astype(int)]
    return {name: placed(value, name.layout)}


def _mask_inside(e: Expr) -> Expr | None:
    """A square with no price at the own class, as the square of what is 0 there, to keep its dual finite."""
    factors = Mul.make_args(e.args[0]) if isinstance(e, al.ClassSum) else ()
    square = next((f for f in factors if isinstance(f, al.Square)), None)
    if square is None or al.NOT_OWN not in factors:
        return None
    (inner,) = square.args
    if isinstance(inner, al.Largest):
        masked = al.Largest.of(*(al.combined(al.NOT_OWN * piece) for piece in inner.args))
    elif len(al.split(masked := al.combined(al.NOT_OWN * inner))) == 1:
        return None
    return al.total(CLASS, e.args[0] / al.NOT_OWN / square * al.Square.of(masked))


class ClassReader(StatementReader):
    def __init__(self, problem: cp.Problem, model: Symbols, tape: Tape, parameters: Iterable[str]) -> None:
        self.view = model.view
        self.coefficients: list[Expr] = []
        super().__init__(problem, model, tape, [*parameters, "c", "k", "f"])

    def statement(self) -> Statement:
        try:
            statement = super().statement().changed(_mask_inside)
        except Underivable as error:
            if any(" uses k " in doubt for doubt in self.tape.doubts):
                raise Underivable(f"{error}. {_NO_LOOPS}") from None
            raise
        if any(CLASS in al.axes(n.args[0]) for e in statement.expressions for n in e.atoms(al.Norm)):
            raise Underivable("it has a norm over all the classes that is not squared")
        for unknown in statement.variables:
            if len(al.per_class(unknown.over)) > 1:
                raise Underivable(f"{unknown} has two indices, and neither is the class")
        return replace(statement, coefficients=tuple(dict.fromkeys(self.coefficients)))

    def _leaf(self, name: str) -> Any:
        return vars(self.view).get("offsets") if name == "b" else self.model.leaf(name)

    def _layout(self, node: Any) -> list[str]:
        """The axis of each dimension. The model's own variables hold their columns end to end."""
        if node is self._leaf("alpha"):
            return [ROWS, CLASS]
        if node is self._leaf("w") or any(node is each for _, each in self.model.combinations):
            return [COLUMNS, CLASS]
        layout = [(self.tape.axis(size) or "?")[0] for size in node.shape]
        if "?" in layout or len(set(over := "".join(layout))) < len(over):
            raise Underivable(
                f"{text_of(node)} does not run over all the rows, features or classes, once each"
            )
        return layout

    def _axis(self, node: Any) -> tuple[str, Expr]:
        return "".join(sorted("".join(self._layout(node)))), S.One

    def _crossed(self, one: Any, other: Any) -> bool:
        self._layout(one - other)
        return False

    def _constraint(self, constraint: Any) -> tuple[Constraint, Expr, Any] | None:
        if any(constraint is each for each in self.view.balances):
            return (
                Constraint(al.total(ROWS, self._table(constraint.args[0].args[1])), True),
                S.One,
                constraint,
            )
        return super()._constraint(constraint)

    def _table(self, flat: Any) -> Expr:
        """What the model was given as coefficients."""
        return self.read(flat if flat is self._leaf("alpha") else flat.args[0], flat)

    def read(self, node: Any, parent: Any) -> Expr:
        for name in ("scores", "margins"):
            if node is vars(self.view).get(name):
                b = self.read(self.view.offsets, node) if self.view.intercept else S.Zero
                scores = al.total(COLUMNS, self.names[self.model.w.id] * X) + b
                return scores if name == "scores" else al.combined(al.total(CLASS, OWN * scores) - scores)
        for flat, columns in self.model.in_columns:
            if node is columns:
                return self.read(flat, node)
        if not node.args or curve_at(node) is not None:
            return super().read(node, parent)
        if isinstance(node, _REDUCTIONS):
            return al.combined(self._reduction(node))
        if isinstance(node, atoms.ARRANGING) and len(node.args) == 1:
            return self._arranged(node)
        if isinstance(node, atoms.QuadForm | cp.norm_inf):
            raise Underivable(f"{text_of(node)} is derived for two classes only")
        self._layout(node)
        return al.combined(self._atom(node, [self.read(arg, node) for arg in node.args]))

    def _variable(self, variable: cp.Variable) -> Expr:
        for argument, combination in self.model.combinations:
            if variable is combination:
                self.coefficients.append(table := self._table(argument))
                return al.total(ROWS, table * X)
        return self.names[variable.id]

    def _arranged(self, node: Any) -> Expr:
        """It may repeat or transpose its argument, or take each row's entry at its own class."""
        inner, ((entries, present),) = node.args[0], arrangement(node)
        taken, given = self._placed(node, entries.reshape(node.shape, order="F")), self._placed(inner)
        axes = [set(self._axis(each)[0]) for each in (node, inner)]
        if np.all(present) and axes[0] >= axes[1] and (taken == given).all():
            return self.read(inner, node)
        own = placed(self.view.indicator, OWN.layout)
        if np.all(present) and axes == [{ROWS}, {ROWS, CLASS}] and (taken == (own * given).sum(axis=0)).all():
            return al.total(CLASS, OWN * self.read(inner, node))
        raise Underivable(f"{text_of(node)} takes some entries of a table. Multiply by m.indicator instead")

    def _placed(self, node: Any, numbers: Any = None) -> Any:
        return placed(np.squeeze(numbered(node) if numbers is None else numbers), "".join(self._layout(node)))

    def _reduction(self, node: Any) -> Expr:
        inner = node.args[0]
        while node.size == 1 and isinstance(inner, cp.reshape) and not self._is_the_models(inner):
            inner = inner.args[0]
        e, kept = self.read(inner, node), self._axis(node)[0]
        over = "".join(axis for axis in self._axis(inner)[0] if axis not in kept)
        if isinstance(node, atoms.Sum | cp.norm1):
            return al.total(over, e if isinstance(node, atoms.Sum) else al.Abs.of(e))
        if isinstance(node, cp.quad_over_lin) and not al.variables(divisor := self.read(node.args[1], node)):
            return al.total(over, al.Square.of(e)) / divisor
        if isinstance(node, cp.max | cp.min) and (over == CLASS or (not kept and CLASS not in over)):
            sign, peak = (1 if isinstance(node, cp.max) else -1), (al.ClassPeak if over == CLASS else al.Peak)
            return sign * peak.of(al.combined(sign * e))
        if atoms.is_euclidean_norm(node) and not kept and al.axes(e) == over:
            return al.Norm.of(e, S(2))
        raise Underivable(f"{text_of(node)} is not a loss or a norm whose conjugate we know")

    def _is_the_models(self, node: Any) -> bool:
        return any(node is columns for _, columns in self.model.in_columns)
