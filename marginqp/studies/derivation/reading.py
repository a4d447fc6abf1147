"""A declaration's expression tree as a `Statement`, with each constant replaced by its formula."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import sympy
from sympy import Add, S

from marginqp.core.arrays import dense
from marginqp.declare import internals as atoms
from marginqp.declare.convexity import text_of
from marginqp.declare.curves import curve_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import arrangement
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, Underivable, X, Y
from marginqp.studies.derivation.conjugates import atom_for
from marginqp.studies.derivation.statement import Constraint, Namer, Statement, is_usable
from marginqp.studies.derivation.traced import GRAM, IDENTITY, Tape, other_row
from marginqp.studies.derivation.values import number

_ENTRYWISE: dict[Any, Any] = {
    atoms.AddExpression: Add,
    atoms.NegExpression: lambda e: -e,
    cp.multiply: sympy.Mul,
    atoms.DivExpression: lambda e, divisor: e / divisor,
    cp.abs: al.Abs.of,
    cp.maximum: al.Largest.of,
    cp.minimum: lambda *args: -al.Largest.of(*(al.combined(-e) for e in args)),
    cp.log: al.Log,
    cp.log1p: lambda e: al.Log(e + 1),
    cp.entr: lambda e: -al.XLogX(e),
}
_DEFAULT_NAMES = {ROWS: "xi eta zeta", COLUMNS: "u v", "": "t rho r"} | dict.fromkeys(al.OTHERS, "v beta")


class StatementReader:
    def __init__(self, problem: cp.Problem, model: Symbols, tape: Tape, parameters: Iterable[str]) -> None:
        self.problem, self.model, self.tape = problem, model, tape
        #: The numbers that have no formula, each with the expression that holds it.
        self.literals: list[tuple[float, Any]] = []
        self.names: dict[int, Name] = {}
        namer = Namer([*parameters, "x", "y", "n", "s"])
        shared = [(name, self._leaf(name)) for name in ("w", "b", "alpha")]
        own = model.own_variables(problem)
        own = [v for v in own if not any(v is self._leaf(name) for name in ("b", "scores"))]
        for name, leaf in [*shared, *((v.name(), v) for v in own)]:
            if isinstance(leaf, cp.Variable):
                over, members = self._axis(leaf)
                if members != 1:
                    raise Underivable(f"{text_of(leaf)} has an entry for the rows of one class only")
                usable = is_usable(name) and not re.match(
                    r"var\d", name
                )  # CVXPY's name for one that has none
                # The one variable of a declaration with no w is a multiplier, and no slack.
                alone = ROWS in over and len(problem.variables()) == 1 + len(model.combinations)
                default = (
                    "alpha" if alone and not model.uses("w") else _DEFAULT_NAMES.get(al.per_class(over), "v")
                )
                self.names[leaf.id] = namer.new(name if usable else default, over)

    def _leaf(self, name: str) -> Any:
        return self.model.leaf(name)

    def statement(self) -> Statement:
        problem = self.problem
        objective = self.read(problem.objective.expr, problem.objective)
        listed = [self._constraint(constraint) for constraint in problem.constraints]
        for variable in problem.variables():
            listed += self._attributes(variable)
        b = self._leaf("b")
        statement = Statement(
            1 if isinstance(problem.objective, cp.Minimize) else -1,
            objective,
            tuple(_joined([entry for entry in listed if entry is not None])),
            tuple(self.names.values()),
            self.names.get(b.id) if isinstance(b, cp.Variable) else None,
        )
        if any(e.has(S.Infinity, S.NegativeInfinity, S.NaN, S.ComplexInfinity) for e in _finite(statement)):
            raise Underivable(f"{text_of(problem.objective)} or a constraint holds an infinite number")
        return statement

    def _axis(self, node: Any) -> tuple[str, Expr]:
        axis = self.tape.axis(node.size)
        if axis is None or max(node.shape, default=1) != node.size:
            raise Underivable(
                f"{text_of(node)} is not one number, or one for each row, feature or index of an array"
            )
        return axis

    def _constraint(self, constraint: Any) -> tuple[Constraint, Expr, Any] | None:
        if isinstance(constraint, cp.SOC) and constraint.args[0].size == 1:
            sides: Any = cp.norm(constraint.args[1]), constraint.args[0]
        elif (sides := atoms.sides_of(constraint)) is None:
            raise Underivable(f"{text_of(constraint)} is a cone")
        small, large = (self.read(side, constraint) for side in sides)
        equality = isinstance(constraint, atoms.EQUALITIES)
        if not equality and (large is S.Infinity or small is S.NegativeInfinity):
            return None
        members = self._axis(max(sides, key=lambda side: side.size))[1]
        if self._crossed(*sides):
            raise Underivable(f"{text_of(constraint)} holds every entry against every other")
        return Constraint(al.combined(small - large), equality), members, constraint

    def _crossed(self, one: Any, other: Any) -> bool:
        return one.size > 1 and other.size > 1 and one.shape != other.shape

    def _attributes(self, variable: cp.Variable) -> list[tuple[Constraint, Expr, Any] | None]:
        given = atoms.attributes_of(variable)
        if others := given - atoms.BOUNDING:
            raise Underivable(f"{text_of(variable)} has the attribute {min(others)}")
        limits = [variable <= end if sign > 0 else variable >= end for sign, end in atoms.bounds_of(variable)]
        return [self._constraint(limit) for limit in limits]

    def read(self, node: Any, parent: Any) -> Expr:
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if not node.args:
            return self._constant(node.value, parent)
        if (smooth := curve_at(node)) is not None:
            self._axis(node)
            return al.combined(atom_for(smooth[0])(self.read(smooth[1], node)))
        if node.variables():
            self._axis(node)
        elif node.ndim > 1 and min(node.shape) > 1 and not isinstance(node, atoms.Wrap | atoms.Promote):
            raise Underivable(f"{text_of(node)} is a matrix that CVXPY computes. Compute it with NumPy")
        return al.combined(self._atom(node, [self.read(arg, node) for arg in node.args]))

    def _constant(self, value: Any, parent: Any) -> Expr:
        if value is None or np.iscomplexobj(value):
            raise Underivable(f"{text_of(parent)} holds a constant with no real value")
        value = np.asarray(dense(value) if hasattr(value, "tocsr") else value, dtype=float)
        if (formula := self.tape.formula_of(value)) is not None:
            return formula
        if not (value == value.flat[0]).all():
            raise Underivable(f"{text_of(parent)} holds an array that cannot be followed from the model's")
        self.literals.append((float(value.flat[0]), parent))
        return number(float(value.flat[0]))

    def _variable(self, variable: cp.Variable) -> Expr:
        model = self.model
        for name, factor in (("margins", Y), ("scores", S.One)):
            if variable is model.leaf(name):
                score = al.total(COLUMNS, self.read(model.w, variable) * X)
                return al.combined(factor * (score + self.read(model.b, variable)))
        for argument, combination in model.combinations:
            if variable is combination:
                weights = self.read(argument, argument)
                if all(al.known_sign(factor) == -1 for factor in al.split(weights).values()):
                    self.tape.doubts.append(f"the sign of {text_of(argument)} is lost in a square or a norm")
                return al.total(ROWS, weights * Y * X)
        return self.names[variable.id]

    def _atom(self, node: Any, args: list[Expr]) -> Expr:
        first, inner = args[0], node.args[0]
        if type(node) in _ENTRYWISE:
            return _ENTRYWISE[type(node)](*args)
        if atoms.is_identity(node) or isinstance(node, atoms.Promote | atoms.Wrap):
            return first
        if isinstance(node, atoms.MulExpression):
            return self._product(node, *args)
        if isinstance(node, atoms.ARRANGING) and len(args) == 1 and self._keeps_entries(node):
            return first
        if isinstance(node, atoms.Power):
            return _power(first, self._constant(node.p.value, node), node)
        if isinstance(node, atoms.HuberAtom):
            return al.Huber(first, self.read(node.M, node))
        if isinstance(node, cp.rel_entr | cp.kl_div) and not al.variables(args[1]):
            relative = args[1] * al.XLogX(al.combined(first / args[1]))
            return relative + args[1] - first if isinstance(node, cp.kl_div) else relative
        if isinstance(node, atoms.QuadForm):
            return self._quadratic_form(node, *args)
        if node.size == 1:
            over, members = self._axis(inner)
            if isinstance(node, atoms.Sum):
                return al.total(over, members * first)
            if isinstance(node, cp.quad_over_lin) and not al.variables(args[1]):
                return al.total(over, members * al.Square.of(first)) / args[1]
            if isinstance(node, cp.norm1):
                return al.total(over, members * al.Abs.of(first))
            if members == 1 and al.axes(first) == over and (reduced := _reduced(node, first)) is not None:
                return reduced
        raise Underivable(f"{text_of(node)} is not a loss or a norm whose conjugate we know")

    def _keeps_entries(self, node: Any) -> bool:
        """Whether it repeats one number, or takes every entry in order, or the rows of one class."""
        ((entries, present),) = arrangement(node)
        size, y = node.args[0].size, self.tape.y
        choices = [np.arange(size), *(np.flatnonzero(y == label) for label in al.CLASSES if size == len(y))]
        return bool(np.all(present)) and (size == 1 or any(np.array_equal(entries, c) for c in choices))

    def _product(self, node: Any, left: Expr, right: Expr) -> Expr:
        product, size = left * right, node.args[0].shape[-1] if node.args[0].ndim else 1
        if any(arg.ndim == 2 and arg.shape[0] == arg.shape[1] > 1 for arg in node.args):
            if (product / IDENTITY).has(IDENTITY, GRAM) or "'" in str(product):
                raise Underivable(f"{text_of(node)} multiplies by a square matrix that is not diagonal")
            return product / IDENTITY
        if (summed := self.tape.summed(product, size)) is None:
            raise Underivable(f"{text_of(node)} sums over neither the rows nor the features")
        return summed

    def _quadratic_form(self, node: Any, vector: Expr, matrix: Expr) -> Expr:
        form = S.Zero
        for term in Add.make_args(sympy.expand(matrix)) if node.args[0].size == self.model.n else [None]:
            if term is None or (not term.is_Mul and not isinstance(term, Name)):
                break
            factors = sympy.Mul.make_args(
                term / (IDENTITY if term.has(IDENTITY) else GRAM if term.has(GRAM) else 1)
            )
            own = sympy.Mul(*(f for f in factors if al.axes(f) and "'" not in str(f)))
            scale = sympy.Mul(*factors) / own
            if term.has(IDENTITY) and not term.has(GRAM):
                form += al.total(ROWS, own * _same_row(scale) * al.Square.of(vector))
            elif al.axes(scale := scale / other_row(own)) or own.has(GRAM, IDENTITY):
                break
            elif term.has(GRAM):
                form += scale * al.total(COLUMNS, al.Square.of(al.total(ROWS, own * vector * X)))
            else:
                form += scale * al.Square.of(al.total(ROWS, own * vector))
        else:
            return form
        raise Underivable(
            f"{text_of(node)} has a matrix that is not made of the Gram matrix and diagonals. "
            "Write f' D' D f as cp.sum_squares(D @ f)"
        )


def _same_row(e: Expr) -> Expr:
    return e.xreplace({name: other_row(name) for name in e.atoms(Name) if name.name.endswith("'")})


def _finite(statement: Statement) -> list[Expr]:
    """Its expressions, without the infinity that names a norm."""
    return [e.replace(al.Norm, lambda vector, _: vector) for e in statement.expressions]


def _power(e: Expr, p: Expr, node: Any) -> Expr:
    if not p.is_number or p == 0:
        raise Underivable(f"{text_of(node)} has an exponent that is a parameter")
    if p == 2:
        return al.Square.of(e)
    # CVXPY takes only the powers of two to be even.
    return al.Power.of(al.Abs.of(e) if p > 1 and math.log2(p).is_integer() else e, p)


def _reduced(node: Any, e: Expr) -> Expr | None:
    if isinstance(node, atoms.Pnorm) and node.p > 1:
        return al.Norm.of(e, number(float(node.p))) if al.axes(e) else al.Abs.of(e)
    if isinstance(node, cp.norm_inf):
        return al.Peak.of(al.Abs.of(e))
    if isinstance(node, cp.max | cp.min):
        return al.Peak.of(e) if isinstance(node, cp.max) else -al.Peak.of(al.combined(-e))
    return None


def _joined(listed: list[tuple[Constraint, Expr, Any]]) -> list[Constraint]:
    """With a constraint on one class and its like on the other made into one on all the rows."""
    constraints = []
    while listed:
        constraint, members, node = listed.pop(0)
        if members != 1:
            others = [
                entry for entry in listed if entry[1] not in (1, members) and _alike(entry[0], constraint)
            ]
            if not others:
                raise Underivable(f"{text_of(node)} holds for one class, and nothing like it for the other")
            listed = [entry for entry in listed if entry is not others[0]]
            both = members * constraint.expr + others[0][1] * others[0][0].expr
            parts = al.split(al.combined(both)).items()
            constraint = replace(constraint, expr=Add(*(_by_label(f) * monomial for monomial, f in parts)))
        constraints.append(constraint)
    return constraints


def _alike(one: Constraint, other: Constraint) -> bool:
    sides = [bound and bound[1] for bound in (one.bound(), other.bound())]
    same_variables = al.variables(one.expr) == al.variables(other.expr)
    return one.equality == other.equality and same_variables and sides[0] == sides[1]


def _by_label(factor: Expr) -> Expr:
    positive, negative = al.in_class(factor, 1), al.in_class(factor, -1)
    return positive if positive == negative else positive * Y if positive == -negative else factor
