"""A dual for many classes as Python. Beside a table, what has one number for each row is a column."""

import copy
from collections.abc import Iterable

from sympy import Mul

from marginqp.data.kinds import Kind
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import CLASS, COLUMNS, ROWS, TABLE, Expr, Name, Underivable
from marginqp.studies.derivation.arrangement import gram_weights
from marginqp.studies.derivation.source import Python
from marginqp.studies.derivation.statement import Constraint, Namer, Statement


class ClassPython(Python):
    """`weights` is the table whose combination of the rows gives w."""

    def __init__(self, statement: Statement, parameters: Iterable[str], weights: Expr) -> None:
        super().__init__(statement, parameters, kind=Kind.MULTICLASS)
        self.weights, self.in_table = weights, False
        if self.alpha is not None and (self.alpha != weights or weights.over != TABLE):
            self.names[self.alpha], self.alpha = self.alpha.name, None
        taken = [*parameters, *(name.name for name in statement.names)]
        self.letter = self.names.get(weights) if self.alpha else Namer(taken).new("a beta gamma", TABLE).name

    def _within(self, over: str) -> "ClassPython":
        """The writer of an expression that runs over these axes."""
        inner = copy.copy(self)
        inner.in_table = len(over) > 1
        return inner

    def _definitions(self) -> list[str]:
        lines = super()._definitions()
        return lines if self.alpha else [*lines, f"{self.letter} = {self._table(self.weights)}"]

    def _table(self, e: Expr) -> str:
        text = self._within(TABLE).of(e)
        return text if al.axes(e) == TABLE else f"{text} + np.zeros((m.n, m.k))"

    def _by_rows(self, e: Expr) -> str:
        factor = al.ratio(e := al.combined(e), self.weights)
        self.combined.append(e)
        return "-" * (factor == -1) + f"{self.letter}" if factor in (1, -1) else self._table(e)

    def _constraint(self, constraint: Constraint, from_b: Name | None) -> str:
        is_of_b = from_b is not None and constraint.origin == from_b and constraint.equality
        for sign in (1, -1) if is_of_b else ():
            rest = al.combined(al.total(ROWS, self.weights) - sign * constraint.expr)
            if rest == 0:
                return f"*m.balanced({self.letter})"
            if isinstance(rest, Name) and rest.over == CLASS:
                return f"*m.balanced({self.letter} - cp.outer(np.ones(m.n), {self.of(rest)}) / m.n)"
        return Python._constraint(self._within(constraint.over), constraint, None)

    def _factor(self, e: Expr) -> str:
        if isinstance(e, al.Sum):
            text = self._within(al.axes(e.args[0]))._sum(e)
        elif isinstance(e, al.Norm | al.Peak):
            return Python._factor(self._within(""), e)
        elif isinstance(e, Name):
            text = super()._factor(e)
        else:
            return super()._factor(e)
        if not (self.in_table and al.axes(e) in (ROWS, COLUMNS)):
            return text
        if isinstance(e, al.ClassSum):
            return f"{text[:-1]}, keepdims=True)"
        return f"({text})[:, None]" if isinstance(e, al.Sum) else f"{text}[:, None]"

    def _sum(self, e: Expr) -> str:
        (inner,), library = e.args, "cp" if al.variables(e) else "np"
        if isinstance(e, al.ClassSum) and (weights := gram_weights(inner)) is not None:
            negated = al.ratio(weights, self.weights) == -1
            return f"m.gram_form({self._by_rows(-weights if negated else weights)})"
        if isinstance(inner, al.Sum) and not al.axes(e):
            whole = self._within(al.axes(inner.args[0]))
            if isinstance(inner.args[0], al.Square):
                return f"cp.sum_squares({whole.of(inner.args[0].args[0])})"
            return f"{library}.sum({whole.of(inner.args[0])})"
        if len(al.axes(inner)) == 1 and gram_weights(e) is None:
            return super()._sum(e)
        if e.over == ROWS and al.X in Mul.make_args(inner) and al.axes(inner / al.X) == TABLE:
            return f"(m.X.T @ ({self.of(inner / al.X)}))"
        if al.axes(inner) not in (TABLE, al.PLANES) or al.X in Mul.make_args(inner):
            raise Underivable("its dual has a product of tables that cannot be written with the model")
        return f"{library}.sum({self.of(inner)}, axis={int(e.over == CLASS)})"
