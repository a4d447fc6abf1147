"""A problem in symbols."""

import itertools
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from sympy import Add, S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, X


@dataclass(frozen=True)
class Constraint:
    """expr <= 0, or expr = 0, in every entry."""

    expr: Expr
    equality: bool = False
    #: In a derived problem, the variable or the constraint of the other problem that it comes from.
    origin: "Name | Constraint | None" = field(default=None, compare=False)
    #: Whether the objective is finite only where it holds, so that it need not be declared.
    implied: bool = field(default=False, compare=False)

    @property
    def over(self) -> str:
        return al.axes(self.expr)

    def bound(self) -> tuple[Name, int, Expr] | None:
        """(variable, 1, its cap) or (variable, -1, its floor), if that is all it says."""
        held = [monomial for monomial in al.split(self.expr) if monomial != 1]
        if self.equality or len(held) != 1 or not isinstance(held[0], Name) or held[0].over != self.over:
            return None
        return self.limit(held[0])

    def limit(self, unknown: Name) -> tuple[Name, int, Expr] | None:
        """As `bound`, where the cap or the floor may hold other variables."""
        factor = al.split(self.expr).get(unknown, S.Zero)
        rest = al.combined(self.expr - factor * unknown)
        if unknown in al.variables(rest) or not (sign := al.known_sign(factor)):
            return None
        return unknown, sign, al.combined(-rest / factor)


@dataclass(frozen=True)
class Statement:
    """Minimise `objective` if `sense` is 1, and maximise it if -1."""

    sense: int
    objective: Expr
    constraints: tuple[Constraint, ...]
    #: In the order in which they are listed. Some may no longer appear.
    order: tuple[Name, ...]
    #: The intercept, which is `m.b` and goes when there is none.
    b: Name | None = None
    #: Of a declared dual for many classes: the coefficients of each combination of the rows, with their sign.
    coefficients: tuple[Expr, ...] = field(default=(), compare=False)

    @property
    def expressions(self) -> list[Expr]:
        return [self.objective, *(constraint.expr for constraint in self.constraints)]

    @property
    def variables(self) -> list[Name]:
        held = frozenset().union(*map(al.variables, self.expressions))
        return [unknown for unknown in self.order if unknown in held]

    @property
    def names(self) -> set[Name]:
        return {name for e in self.expressions for name in e.atoms(Name)}

    @property
    def w(self) -> Name | None:
        """The variable that multiplies the rows of the data. A dual has none."""
        for e in self.expressions:
            for part in e.atoms(al.ColumnSum):
                held = [f for f in part.args[0].args if f in al.variables(part) and COLUMNS in f.over]
                if held and X in part.args[0].args:
                    return held[0]
        return None

    @property
    def is_dual(self) -> bool:
        return self.w is None and bool(self._in_combinations)

    @property
    def _in_combinations(self) -> frozenset[Name]:
        sums = [part for e in self.expressions for part in e.atoms(al.RowSum) if is_vector(part)]
        return frozenset(u for part in sums for u in al.variables(part) if of_rows(u))

    @property
    def combined_variables(self) -> list[Name]:
        """Those that weigh the rows in a combination sum_i c_i x_i."""
        held = self._in_combinations
        return [unknown for unknown in self.order if unknown in held and ROWS in unknown.over]

    def changed(self, changes: Mapping[Expr, Expr] | Callable[[Expr], Expr]) -> "Statement":
        constraints = tuple(replace(c, expr=al.rebuilt(c.expr, changes)) for c in self.constraints)
        coefficients = tuple(al.rebuilt(e, changes) for e in self.coefficients)
        objective = al.rebuilt(self.objective, changes)
        return replace(self, objective=objective, constraints=constraints, coefficients=coefficients)

    def bounds(self, unknown: Name, side: int) -> list[Expr]:
        """Its constant caps, for side 1, or floors."""
        found = [constraint.bound() for constraint in self.constraints]
        return [bound[2] for bound in found if bound and bound[:2] == (unknown, side)]


def is_vector(e: Expr) -> bool:
    """Whether it lies in feature space, as w does. With many classes there may be one for each."""
    return al.per_class(al.axes(e)) == COLUMNS


def of_rows(e: Expr) -> bool:
    """Whether it runs over the rows, or over those of another array."""
    return al.per_class(al.axes(e)) not in ("", COLUMNS)


def domains(expressions: Iterable[Expr]) -> list[Constraint]:
    """The constraints that keep these finite."""
    atoms = [part for e in expressions for part in al.parts_of(e) if isinstance(part, al.Atom)]
    return [Constraint(al.combined(-e), implied=True) for atom in atoms for e in atom.domain()]


def part_with(e: Expr, wanted: Callable[[Expr], bool]) -> Expr:
    """The terms whose product of variables is wanted."""
    return Add(*(factor * monomial for monomial, factor in al.split(e).items() if wanted(monomial)))


def is_usable(name: str) -> bool:
    """Whether a symbol may have this name, in a formula and in Python."""
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name)


def unused_name(choices: list[str], taken: set[str]) -> str:
    """The first choice that is not taken, or else the first with a number after it. It is then taken."""
    numbered = (f"{choices[0]}{k}" for k in itertools.count(2))
    name = next(name for name in itertools.chain(choices, numbered) if name not in taken)
    taken.add(name)
    return name


class Namer:
    """Hands out variables whose names are not yet in use."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = {*taken, "m", "cp", "np", "mq", "math"}

    def new(self, choices: str, over: str) -> Name:
        return al.variable(unused_name(choices.split(), self.taken), over)
