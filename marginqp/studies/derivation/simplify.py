"""Rewrite a problem as a textbook would. Every rule keeps the optimal value."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import sympy
from sympy import S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, Expr, Name, Y
from marginqp.studies.derivation.statement import Constraint, Statement, domains, of_rows, part_with


def plainer_constraints(statement: Statement) -> Statement:
    """A bound on a maximum bounds each piece, balls and boxes of features are norms, and repeats go."""
    constraints = [piece for constraint in statement.constraints for piece in pieces(constraint)]
    for one in [c for c in constraints if c.over == COLUMNS and not c.equality]:
        vector = part_with(one.expr, lambda monomial: al.axes(monomial) == COLUMNS)
        radius = al.combined(vector - one.expr)
        other = Constraint(al.combined(-vector - radius))
        if one in constraints and other in constraints and not al.axes(radius) and not al.atoms_in(vector):
            constraints[constraints.index(one)] = replace(one, expr=al.Norm.of(vector, S.Infinity) - radius)
            constraints.remove(other)
    kept: list[Constraint] = []
    for constraint in sorted(constraints, key=lambda c: c.implied):
        if not _always_holds(constraint) and not any(_implies(other, constraint) for other in kept):
            kept = [other for other in kept if not _implies(constraint, other)] + [constraint]
    return replace(statement, constraints=tuple(kept))


def with_domains(statement: Statement) -> Statement:
    constraints = (*statement.constraints, *domains(statement.expressions))
    return plainer_constraints(replace(statement, constraints=constraints))


def _always_holds(constraint: Constraint) -> bool:
    e = constraint.expr
    return e == 0 or (not constraint.equality and not al.variables(e) and al.known_sign(-e, False) == 1)


def _implies(one: Constraint, other: Constraint) -> bool:
    first, second = one.bound(), other.bound()
    if first is None or second is None or first[:2] != second[:2]:
        return one == other
    return al.known_sign(al.tidy(first[1] * (second[2] - first[2])), False) == 1


def pieces(constraint: Constraint) -> list[Constraint]:
    """A bound on a maximum as a bound on each piece, and one on a sum of squares as a ball."""
    for monomial, factor in al.split(constraint.expr).items():
        rest = al.combined(constraint.expr - factor * monomial)
        if constraint.equality or al.known_sign(factor) != 1:
            continue
        inner = monomial.args[0] if monomial.args else monomial
        if isinstance(monomial, al.Largest):
            choices = sorted(monomial.args, key=_rank)
        elif isinstance(monomial, al.Abs) and not al.atoms_in(inner):
            choices = [inner, -inner]
        elif isinstance(monomial, al.Peak | al.ClassPeak) and not set(monomial.reduces) & set(
            constraint.over
        ):
            choices = [inner]
        elif (
            isinstance(monomial, al.Sum)
            and isinstance(inner, al.Square)
            and al.CLASS not in al.axes(inner)
            and not al.variables(rest)
            and al.known_sign(rest) == -1
        ):
            return [replace(constraint, expr=al.Norm.of(inner.args[0], S(2)) - sympy.sqrt(-rest / factor))]
        else:
            continue
        return [
            c
            for piece in choices
            for c in pieces(replace(constraint, expr=al.combined(factor * piece + rest)))
        ]
    return [constraint]


def _rank(piece: Expr) -> tuple[bool, bool]:
    """A shortfall such as 1 - margin comes first, so that its multiplier is alpha."""
    return not al.has_points(piece), al.split(piece).get(1, S.Zero).could_extract_minus_sign()


@dataclass(frozen=True)
class Change:
    """One step: `unknown` was replaced by `value`, for the reason that `rule` names."""

    rule: str
    unknown: Name
    value: Expr
    #: What the constraints on it became.
    became: tuple[Constraint, ...] = ()


@dataclass
class Simplifier:
    statement: Statement
    #: Variables that stay, such as w.
    kept: frozenset[Name] = frozenset()
    #: Formulas in the same variables, which undergo the same changes.
    carried: dict[object, Expr] = field(default_factory=dict)
    #: A formula that undergoes only the changes in the variables of the rows.
    by_rows: Expr = S.Zero
    #: The vector that holds the combination of the rows, if that is to become sum_i alpha_i y_i x_i.
    combination: Expr = S.Zero
    changes: list[Change] = field(default_factory=list)

    def run(self) -> Statement:
        self.statement = plainer_constraints(self.statement)
        rules = [
            self._solve_equality,
            self._sum_classes,
            self._use_row_sum,
            self._drop_kinks,
            self._tighten_to_norm,
            self._minimise_in_square,
            self._rescale,
        ]
        while any(rule() for rule in rules):
            self.statement = plainer_constraints(self.statement)
        return self.statement

    def _apply(self, changes: Mapping[Expr, Expr]) -> None:
        self.statement = self.statement.changed(changes)
        self.carried = {key: al.rebuilt(e, changes) for key, e in self.carried.items()}
        self.combination = al.rebuilt(self.combination, changes)
        self.by_rows = al.rebuilt(self.by_rows, {old: new for old, new in changes.items() if of_rows(old)})

    def _replace(self, rule: str, unknown: Name, value: Expr) -> bool:
        bounds = [c for c in self.statement.constraints if (bound := c.bound()) and bound[0] == unknown]
        became = tuple(replace(c, expr=al.rebuilt(c.expr, {unknown: value})) for c in bounds)
        self.changes.append(Change(rule, unknown, value, tuple(c for c in became if al.variables(c.expr))))
        self._apply({unknown: value})
        return True

    def _free(self) -> list[Name]:
        return [unknown for unknown in self.statement.variables if unknown not in self.kept]

    def _solve_equality(self) -> bool:
        """alpha + mu = C gives mu, and mu >= 0 is then a cap on alpha."""
        statement = self.statement
        in_combination = statement.combined_variables
        curved = frozenset().union(*(al.variables(atom) for atom in al.atoms_in(statement.objective)))

        def priority(unknown: Name) -> tuple[bool, bool, bool, int]:
            """The least is solved for first."""
            priced = unknown in al.variables(statement.objective)
            return unknown in in_combination, unknown in curved, priced, -statement.order.index(unknown)

        for constraint in (c for c in statement.constraints if c.equality):
            held = [u for u in self._free() if u.over == constraint.over and [u] != in_combination]
            for unknown in sorted(held, key=priority):
                if limit := constraint.limit(unknown):
                    return self._replace("equality", unknown, limit[2])
        return False

    def _sum_classes(self) -> bool:
        """The multiplier of sum_c b_c = 0 is 0, where the equalities of the b_c add up to that."""
        for constraint in (c for c in self.statement.constraints if c.equality and al.CLASS in c.over):
            bound = Constraint(al.total(al.CLASS, constraint.expr)).bound()
            if bound and bound[0] not in self.kept and bound[2] == 0:
                return self._replace("equality", bound[0], S.Zero)
        return False

    def _use_row_sum(self) -> bool:
        """Where sum_c alpha_ic is held at a constant, the constant stands for it everywhere else."""
        statement = self.statement
        for alpha, constraint in itertools.product(statement.variables, statement.constraints):
            whole = al.total(al.CLASS, alpha)
            factor = al.split(constraint.expr).get(whole)
            if (alpha.over, constraint.over, constraint.equality) != (al.TABLE, al.ROWS, True):
                continue
            if factor is None or not al.known_sign(factor):
                continue
            if al.variables(value := al.combined(whole - constraint.expr / factor)):
                continue
            changes = {whole: value}
            if value == 0:
                changes[al.total(al.CLASS, al.NOT_OWN * alpha)] = -al.total(al.CLASS, al.OWN * alpha)
            if any(e.has(*changes) for e in statement.expressions if e is not constraint.expr):
                self._apply(changes)
                listed = zip(statement.constraints, self.statement.constraints, strict=True)
                constraints = tuple(old if old is constraint else new for old, new in listed)
                self.statement = replace(self.statement, constraints=constraints)
                if value != 0:
                    self.changes.append(Change("row sum", whole, value))
                return True
        return False

    def _not_negative(self, e: Expr) -> bool:
        def plain(monomial: Expr) -> bool:
            if isinstance(monomial, Name):
                return any(al.known_sign(floor, False) == 1 for floor in self.statement.bounds(monomial, -1))
            if isinstance(monomial, al.Sum):
                return self._not_negative(monomial.args[0])
            return monomial == 1 or isinstance(monomial, al.Norm | al.Abs)

        return all(plain(monomial) and al.known_sign(f, False) == 1 for monomial, f in al.split(e).items())

    def _drop_kinks(self) -> bool:
        """max(0, e) and |e| are e, where the bounds keep e from being negative."""
        for e in [self.statement.objective, *self.carried.values()]:
            for atom in e.atoms(al.Largest, al.Abs):
                inner = [piece for piece in atom.args if piece != 0]
                if len(inner) == 1 and self._not_negative(inner[0]):
                    self._apply({atom: inner[0]})
                    return True
                if len(inner) == 1 and self._not_negative(al.combined(-inner[0])):
                    self._apply({atom: 0 if isinstance(atom, al.Largest) else -inner[0]})
                    return True
        return False

    def _tighten_to_norm(self) -> bool:
        """A number that is held above a norm, and that all else wants small, is that norm."""
        statement = self.statement
        for unknown in (u for u in self._free() if not u.over):
            limits = [(c, c.limit(unknown)) for c in statement.constraints if unknown in al.variables(c.expr)]
            floors = [limit[2] for c, limit in limits if limit and limit[1] < 0 and limit[2] != 0]
            if (
                len(floors) != 1
                or not floors[0].has(al.Norm)
                or al.axes(floors[0])
                or not self._not_negative(floors[0])
            ):
                continue
            others = [c for c, limit in limits if not (limit and limit[1] < 0)]
            if not any(c.equality for c, _ in limits) and all(
                _rises(e, unknown) for e in [statement.sense * statement.objective, *(c.expr for c in others)]
            ):
                self._replace("norm", unknown, floors[0])
                constraints = [
                    c
                    for c in self.statement.constraints
                    if c.equality or not self._not_negative(al.combined(-c.expr)) or c.bound()
                ]
                self.statement = replace(self.statement, constraints=tuple(constraints))
                return True
        return False

    def _minimise_in_square(self) -> bool:
        """(e + mu)^2 over mu >= 0 is least at max(0, e)^2."""
        statement = self.statement
        for unknown in self._free():
            square = only_square(statement, unknown)
            held = [c for c in statement.constraints if unknown in al.variables(c.expr)]
            if square is None or [c.bound() for c in held] != [(unknown, -1, 0)]:
                continue
            if (limit := Constraint(square.args[0]).limit(unknown)) is None:
                continue
            factor = al.split(square.args[0])[unknown]
            self.statement = replace(
                statement, constraints=tuple(c for c in statement.constraints if c not in held)
            )
            self._apply({square: factor**2 * al.Square.of(al.pos(-limit[2]))})
            settled = self._not_negative(al.combined(-limit[2]))
            return self._replace("square", unknown, S.Zero if settled else al.pos(limit[2]))
        return False

    def _rescale(self) -> bool:
        """Make the weight of each row in the combination a variable of its own, times the label."""
        in_combination = self.statement.combined_variables
        if len(in_combination) != 1 or in_combination[0] in self.kept:
            return False
        (alpha,) = in_combination
        weight = al.combination_in(self.combination)[0]
        weight = al.combined(weight * Y) if al.split(weight).get(alpha, S.One).has(Y) else weight
        marker = al.variable("marker", alpha.over)
        limit = Constraint(al.combined(weight - marker)).limit(alpha)
        if weight == alpha or limit is None or al.variables(weight) != {alpha}:
            return False
        self.changes.append(Change("rescale", alpha, weight))
        self._apply({alpha: limit[2].xreplace({marker: alpha})})
        return True


def only_square(statement: Statement, unknown: Name) -> Expr | None:
    """The square that holds `unknown` entry by entry, if the objective has it nowhere else."""
    squares = [atom for atom in al.atoms_in(statement.objective) if unknown in al.variables(atom)]
    if len(squares) != 1 or not isinstance(squares[0], al.Square) or al.axes(squares[0]) != unknown.over:
        return None
    elsewhere = unknown in al.variables(statement.objective.xreplace({squares[0]: al.variable("marker")}))
    return None if elsewhere or al.atoms_in(squares[0].args[0]) else squares[0]


def _rises(e: Expr, unknown: Name) -> bool:
    """Whether e never falls as a number that is not negative grows."""
    held = [(m, factor) for m, factor in al.split(e).items() if unknown in al.variables(m)]
    return all(m in (unknown, al.Square(unknown)) and al.known_sign(f, False) == 1 for m, f in held)
