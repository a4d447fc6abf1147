"""A statement as the Python of a declaration."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy import Add, Mul, S

from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Family
from marginqp.declare.parameters import Range
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, X, Y
from marginqp.studies.derivation.arrangement import (
    Score,
    arranged,
    fraction,
    gram_weights,
    ordered_terms,
    unsigned,
    with_scores,
)
from marginqp.studies.derivation.arrays import MODEL_CODE
from marginqp.studies.derivation.lagrange import is_balance
from marginqp.studies.derivation.statement import Constraint, Statement, is_vector

#: The characters in a line of the body, before its indent.
_WIDTH = 106
_MODEL = MODEL_CODE | {al.CLASSES[1]: "(1.0 * (m.y > 0))", al.CLASSES[-1]: "(1.0 * (m.y < 0))"}
_MODEL[al.NOT_OWN] = "(1 - m.indicator)"
_CALLS = {al.Square: "cp.square", al.Abs: "cp.abs", al.Peak: "cp.max", al.Exp: "cp.exp", al.Log: "cp.log"}
_CALLS |= {al.Softplus: "cp.logistic", al.Largest: "cp.maximum", sympy.log: "np.log", sympy.exp: "np.exp"}
_CALLS |= {sympy.Abs: "np.abs"}
_RANGES = {
    Range(0, math.inf): "mq.Positive",
    Range(0, math.inf, "(]"): "mq.PositiveOrInfinite",
    Range(0, math.inf, "[)"): "mq.NonNegative",
}


class Python:
    """Writes the body of a declaration. Without an `intercept`, y_i w.x_i alone is the margin."""

    def __init__(
        self,
        statement: Statement,
        parameters: Iterable[str],
        intercept: bool = True,
        kind: Kind = Kind.TWO_CLASS,
    ) -> None:
        self.label = Y if kind == Kind.TWO_CLASS else S.One
        self.statement, self.intercept = statement, intercept
        self.names = {unknown: unknown.name for unknown in statement.variables}
        self.shared = {unknown: f"m.{name}" for name in ("w", "b") if (unknown := getattr(statement, name))}
        self.names |= self.shared
        self.arrays = al.arrays_in(sympy.Tuple(*statement.expressions))
        #: The argument of each `m.combination` and `m.gram_form` that has been written.
        self.combined: list[Expr] = []
        in_combination = statement.combined_variables if statement.is_dual else []
        self.alpha = in_combination[0] if len(in_combination) == 1 else None
        if self.alpha is not None and "a" not in {*parameters, *self.names.values()}:
            self.names[self.alpha] = "a"

    def body(self, from_b: Name | None) -> list[str]:
        """`from_b` is the intercept of the problem that this one was derived from."""
        statement, lines = self.statement, []
        for array in (name for name in self.arrays if name.role in ("side data", "computed")):
            lines.append(f"{array.name} = {self._factor(array)}")
            self.names[array] = array.name
        lines += self._definitions()
        declared = [c for c in statement.constraints if not c.implied]
        listed = [self._constraint(c, from_b) for c in sorted(declared, key=is_balance)]
        objective = self.of(with_scores(_with_entr(statement.objective), statement.b))
        constraints = listed[0][1:] if len(listed) == 1 and listed[0][0] == "*" else f"[{', '.join(listed)}]"

        def last() -> str:
            rest = f", {constraints}" if listed else ""
            sense = "Minimize" if statement.sense > 0 else "Maximize"
            return f"return cp.Problem(cp.{sense}({objective}){rest})"

        if len(last()) > _WIDTH and len(objective) > 2 * len("objective"):
            lines, objective = [*lines, f"objective = {objective}"], "objective"
        if len(last()) > _WIDTH:
            lines, constraints = [*lines, f"constraints = {constraints}"], "constraints"
        return [*lines, last()]

    def _definitions(self) -> list[str]:
        lines = []
        for unknown in (u for u in self.statement.variables if u not in self.shared):
            size = ", ".join(map(self._size, unknown.layout))
            size = size and (f"({size}), " if len(unknown.over) > 1 else f"{size}, ")
            made = "m.alpha" if unknown == self.alpha else f'cp.Variable({size}name="{unknown.name}")'
            lines.append(f"{self.names[unknown]} = {made}")
        return lines

    def _size(self, axis: str) -> str:
        if axis in (ROWS, COLUMNS, al.CLASS):
            return _MODEL[al.SIZES[axis]]
        for array in self.arrays:
            if axis in array.layout:
                return f"np.shape({self._array(array)})[{array.layout.index(axis)}]"
        raise al.Underivable("it needs the size of an array, and not its entries")

    def _array(self, array: Name) -> str:
        return self.names.get(array) or (array.source.code if array.source else _MODEL[array])

    def _constraint(self, constraint: Constraint, from_b: Name | None) -> str:
        if from_b is not None and constraint.origin == from_b and is_balance(constraint):
            return f"*m.balanced({self.of(al.leading(constraint.expr).args[0] / Y)})"
        if self.label == 1 and from_b is not None and constraint.origin == from_b and constraint.equality:
            sums = al.split(constraint.expr)
            if all(isinstance(each, al.RowSum) and al.variables(each) for each in sums):
                return f"*m.balanced({self.of(Add(*(f * each.args[0] for each, f in sums.items())))})"
        left, relation, right = arranged(constraint, self.statement.b).items
        return f"{self.of(left)} {'==' if relation == '=' else relation} {self.of(right)}"

    def of(self, e: Expr) -> str:
        weights, rest = al.combination_in(e) if al.variables(e) and is_vector(e) else (0, e)
        text = ""
        if weights != 0:
            text = f" + m.combination({self._by_rows(weights * self.label)})"
        if rest != 0 or not text:
            for minus, term in ordered_terms(Add(*map(unsigned, Add.make_args(rest)), evaluate=False)):
                text += (" - " if minus else " + ") + self._product(term)
        text = re.sub(r"\((\([\w. ]+ @ [\w. ]+\))\)", r"\1", text)  # a product brings its own brackets
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def _by_rows(self, e: Expr) -> str:
        self.combined.append(e := al.combined(e))
        return self.of(e) if al.axes(e) else f"{self._closed(e)} * np.ones(m.n)"

    def _closed(self, e: Expr) -> str:
        """As one factor, in brackets if it needs them."""
        loose = e.is_Add or e.is_Mul or (e.is_Pow and e.exp != S.Half) or (e.is_Rational and not e.is_Integer)
        return f"({self.of(e)})" if loose else self.of(e)

    def _product(self, term: Expr) -> str:
        above, below, rest = fraction(term)
        if len(rest) == 1 and al.variables(rest[0]):
            text = self._factor(rest[0])
            if self._is_score(rest[0]) and rest[0].has(X):
                text = "m.margins" if Y in above else "m.scores"
                above = [f for f in above if f != Y]
            vector = Mul(*(f for f in above if al.axes(f)))
            if vector != 1:
                text = f"cp.multiply({self.of(vector)}, {text})"
            elif " @ " in text and isinstance(rest[0], al.Sum) and len(above) > 1:
                text = f"({text})"
            factors = [*(self._factor(f) for f in above if not al.axes(f)), text]
        else:
            factors = [self._factor(f) for f in above + rest] or ["1"]
            if len(factors) > 1:
                factors = [f"({f})" if " @ " in f else f for f in factors]
        upper, lower = " * ".join(factors), " * ".join(map(self._factor, below))
        if not below:
            return upper
        return f"{upper} / ({lower})" if len(below) > 1 or " @ " in lower else f"{upper} / {lower}"

    def _is_score(self, e: Expr) -> bool:
        w = self.statement.w
        return isinstance(e, Score) or (not self.intercept and w is not None and e == al.ColumnSum(w * X))

    def _factor(self, e: Expr) -> str:
        if isinstance(e, Name):
            if axes := [axis for axis, size in al.SIZES.items() if size == e]:
                return self._size(axes[0])
            if e.role == "points":
                return f"m.features_at({self._array(e)})"
            return self._array(e) if e.source or e in _MODEL else self.names.get(e) or e.name
        if e.is_Number:
            return str(e) if e.is_Integer else repr(float(e))
        if e.is_Add:
            return f"({self.of(e)})"
        if isinstance(e, Score):
            return "m.scores" if e.has(X) else f"m.scores_at({self._array(al.arrays_in(e)[0])})"
        if isinstance(e, al.Sum):
            return self._sum(e)
        first = self.of(e.args[0])
        if e.is_Pow:
            return (
                f"np.sqrt({first})" if e.exp == S.Half else f"{self._closed(e.base)} ** {self._closed(e.exp)}"
            )
        if isinstance(e, al.Power):
            call = {S.Half: "sqrt", S(-1): "inv_pos"}.get(e.args[1])
            return f"cp.{call}({first})" if call else f"cp.power({first}, {self.of(e.args[1])})"
        if isinstance(e, al.Norm):
            call = {S.One: "norm1", S(2): "norm", S.Infinity: "norm_inf"}.get(e.args[1])
            return f"cp.{call}({first})" if call else f"cp.pnorm({first}, {self.of(e.args[1])})"
        if isinstance(e, al.Entropy):
            return f"(cp.entr({first}) + cp.entr({self.of(al.combined(1 - e.args[0]))}))"
        if isinstance(e, al.Largest) and len(e.args) == 2 and e.args[0] == 0:
            return f"cp.pos({self.of(e.args[1])})"
        return f"{_CALLS.get(e.func, 'cp.entr')}({', '.join(map(self.of, e.args))})"

    def _sum(self, e: Expr) -> str:
        (inner,) = e.args
        if (weights := gram_weights(e)) is not None:
            return f"m.gram_form({self._by_rows(weights * self.label)})"
        if isinstance(inner, al.Square):
            return f"cp.sum_squares({self.of(inner.args[0])})"
        if len(al.axes(inner)) > 1:
            return self._matrix_product(inner, e.over)
        held = Mul(*(f for f in Mul.make_args(inner) if al.variables(f)))
        if held == 1:
            return f"{self._closed(inner)}.sum()"
        if self._is_score(held) and Y in Mul.make_args(inner):
            held *= Y
        weights = inner / held
        return f"cp.sum({self.of(held)})" if weights == 1 else f"{self._closed(weights)} @ {self.of(held)}"

    def _matrix_product(self, inner: Expr, over: str) -> str:
        matrices = [f for f in Mul.make_args(inner) if len(al.axes(f)) > 1]
        matrix = X if X in matrices else matrices[0]
        if not isinstance(matrix, Name) or (len(matrices) > 1 and al.axes(inner) != ROWS + COLUMNS):
            raise al.Underivable("it holds a product of matrices. Compute that in a function of its own")
        vector = self._closed(inner / matrix) if inner != matrix else f"np.ones({self._size(over)})"
        if over != matrix.layout[0]:
            return f"({self._factor(matrix)} @ {vector})"
        if matrix.role == "points":
            return f"m.combination_at({self._array(matrix)}, {vector})"
        return f"({vector} @ {self._factor(matrix)})"


class _Entr(al.Atom):
    """CVXPY has -s log(s), and not its negative."""


def _with_entr(e: Expr) -> Expr:
    return al.rebuilt(e, {atom: -_Entr(*atom.args) for atom in e.atoms(al.XLogX)})


def declaration(
    name: str, family: Family, branches: Sequence[tuple[str, list[str]]], functions: Iterable[str] = ()
) -> str:
    """A module with one formulation, which has the family's parameters. The last branch needs no test."""
    signature = ["m: mq.ManyClasses" if family.kind == Kind.MULTICLASS else "m: mq.Model"]
    for key, parameter in family.signature.parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in signature:
            signature.append("*")
        hint = "" if parameter.annotation is parameter.empty else _annotation(family.ranges.get(key))
        if hint and parameter.default is None:
            hint += " | None"
        signature.append(key + hint)
        if parameter.default is not parameter.empty:
            signature[-1] += (" = " if hint else "=") + literal(parameter.default)
    bodies = [body for _, body in branches if not body[0].startswith("raise")]
    common = [
        line
        for line in bodies[0][:-1]
        if all(line in body for body in bodies)
        and not line.startswith(("objective =", "constraints =", "m."))
    ]
    lines = list(common)
    for test, body in branches:
        own = [line for line in body if line not in common]
        lines += [f"if {test}:", *(f"    {line}" for line in own)] if test else own
    kind = f'(kind="{family.kind}")' * (family.kind != Kind.TWO_CLASS)
    code = f"@mq.formulation{kind}\ndef {name}({', '.join(signature)}) -> cp.Problem:\n"
    code += "".join(f"    {line}\n" for line in lines)
    standard = "import math\n" * ("math." in code) + "from typing import Annotated\n" * ("Annotated[" in code)
    imports = [
        standard,
        "import cvxpy as cp\n" + "import numpy as np\n" * ("np." in code),
        "import marginqp as mq\n",
    ]
    imports += [f"# Define or import {each}, as the original has it.\n" for each in functions]
    return "\n".join(filter(None, imports)) + "\n\n" + code


def _annotation(allowed: Range | None) -> str:
    if allowed is None:
        return ""
    written = f'Annotated[float, mq.Range({literal(allowed.low)}, {literal(allowed.high)}, "{allowed.ends}")]'
    return f": {_RANGES.get(allowed, written)}"


def literal(value: Any) -> str:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    if not (value is None or isinstance(value, bool | int | float | str | list | tuple)):
        raise al.Underivable(f"the parameter value {value!r} cannot be written as Python")
    return repr(value)


def compiled(source: str, name: str, functions: Mapping[str, Any]) -> Family:
    """The formulation in a module that `declaration` wrote."""
    scope: dict[str, Any] = {"__name__": "derived", **functions}
    exec(compile(source, f"<{name}>", "exec"), scope)
    return scope[name]
