"""Whether two statements are one problem. Every rewriting here is an identity, so a yes is a proof."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy
from sympy import Add, S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, Y
from marginqp.studies.derivation.algebra.symbols import cached
from marginqp.studies.derivation.simplify import only_square, plainer_constraints, with_domains
from marginqp.studies.derivation.statement import Constraint, Statement

#: The ways to match two problems' variables grow as a factorial, and each costs a normal form.
_MOST_RENAMINGS = 48


@cached
def expanded(e: Expr) -> Expr:
    """With squares multiplied out, and each sum over the rows split by class, which leaves no label."""

    def change(part: Expr) -> Expr:
        if part == al.SIZES[ROWS]:
            return Add(*map(al.RowSum, al.CLASSES.values()))
        if isinstance(part, al.Square):
            parts = al.split(expanded(part.args[0])).items()
            return Add(*(a * b * one * other for one, a in parts for other, b in parts))
        if isinstance(part, al.RowSum):
            cases = [(member, expanded(al.in_class(part.args[0], k))) for k, member in al.CLASSES.items()]
            return Add(*(al.total(ROWS, member * term) for member, case in cases for term in _terms(case)))
        if isinstance(part, al.Entropy):
            return expanded(-al.XLogX(part.args[0]) - al.XLogX(al.combined(1 - part.args[0])))
        if isinstance(part, al.XLogX) and al.variables(inner := expanded(part.args[0])):
            unit = _unit(inner)
            return unit * al.XLogX(al.combined(inner / unit)) + inner * sympy.expand_log(sympy.log(unit))
        return sympy.expand_log(part) if isinstance(part, sympy.log) else None

    return al.rebuilt(e, change)


def _terms(e: Expr) -> list[Expr]:
    return [
        m * part
        for m, factor in al.split(e).items()
        for part in Add.make_args(sympy.expand_mul(factor, deep=False))
    ]


def _unit(e: Expr, signed: bool = False) -> Expr:
    """What to divide by so that the leading coefficient is 1 or, unless `signed`, -1."""
    factor = al.split(e)[al.leading(e)] if e != 0 else S.One
    sign = al.known_sign(factor)
    if sign is None:
        return S.One
    return factor if signed else sign * factor


def key(constraint: Constraint) -> Any:
    """The same for two ways to write one constraint."""
    cases = [expanded(al.in_class(constraint.expr, label)) for label in al.CLASSES]
    return constraint.equality, *(al.combined(e / _unit(e, constraint.equality)) for e in cases)


def completed(statement: Statement) -> Statement:
    """With the domain of its objective among its constraints, and a best move within a ball carried out."""
    statement = plainer_constraints(statement)
    for unknown in (u for u in statement.variables if u.over == COLUMNS):
        square = only_square(statement, unknown)
        held = [c for c in statement.constraints if unknown in al.variables(c.expr)]
        if square is None or len(held) != 1 or al.ColumnSum(square) not in al.split(statement.objective):
            continue
        limit = Constraint(square.args[0]).limit(unknown)
        for p in (S(2), S.Infinity) if limit else ():
            radius = al.combined(al.Norm(unknown, p) - held[0].expr)
            if limit and not al.variables(radius) and al.known_sign(radius, False) == 1:
                size = al.Norm.of(limit[2], p) if p == 2 else al.Abs.of(limit[2])
                left = al.split(square.args[0])[unknown] ** 2 * al.Square.of(al.pos(size - radius))
                rest = tuple(c for c in statement.constraints if c is not held[0])
                changes = {al.ColumnSum(square): al.total(al.axes(size), left)}
                statement = replace(statement, constraints=rest).changed(changes)
    return with_domains(statement)


def merged(statement: Statement, weights: Expr) -> tuple[Statement, list[Name]]:
    """With each pair p, q >= 0 as one variable p - q, where all else wants p + q small. Those variables too.

    Then one of the two may be taken to be 0, so that p + q = |p - q|. Of a pair in `weights`, p is the one
    that has a plus sign there.
    """
    for pair in itertools.combinations(statement.variables, 2):
        floors = [c for c in statement.constraints if c.bound() in [(u, -1, 0) for u in pair]]
        if pair[0].over != pair[1].over or len({c.bound() for c in floors}) != 2:
            continue
        factor = al.slope(al.total(ROWS, weights), pair[0])
        sign: int | None = 1
        if factor != 0 and pair[0].over == ROWS:
            sign = al.known_sign(factor) or al.known_sign(factor * Y)
        if sign is None:
            continue
        (p, q), both = pair[::sign], al.variable("p + q", pair[0].over)
        rest = replace(statement, constraints=tuple(c for c in statement.constraints if c not in floors))
        rest = rest.changed({p: (both + p) / 2, q: (both - p) / 2})
        sides = [side * c.expr for c in rest.constraints for side in ((1, -1) if c.equality else (1,))]
        if all(_never_falls(e, both) for e in [rest.sense * rest.objective, *sides]):
            result, others = merged(completed(rest.changed({both: al.Abs.of(p)})), weights)
            return result, [p, *others]
    return statement, []


def _never_falls(e: Expr, unknown: Name) -> bool:
    """Whether it is linear in each entry of `unknown`, with no negative coefficient."""
    for monomial, factor in al.split(e).items():
        if unknown in al.variables(monomial):
            summed = isinstance(monomial, al.Sum) and monomial.over == unknown.over
            inner = (monomial.args[0] if summed else monomial) / unknown
            if al.variables(inner) or any(al.known_sign(f, False) != 1 for f in (inner, factor)):
                return False
    return True


def normal_form(statement: Statement) -> Any:
    """The equalities between sums are solved, and used to reduce the objective and the inequalities."""
    solved: dict[Expr, Expr] = {}

    def reduced(e: Expr) -> Expr:
        return al.combined(Add(*(f * solved.get(m, m) for m, f in al.split(e).items())))

    others = []
    for constraint in statement.constraints:
        e = reduced(expanded(constraint.expr)) if constraint.equality and not constraint.over else None
        if e is None or not al.variables(e) or not al.known_sign(al.split(e)[al.leading(e)]):
            if e != 0:
                others.append(constraint)
            continue
        solved[al.leading(e)] = al.combined(al.leading(e) - e / _unit(e, True))
        solved = {monomial: reduced(value) for monomial, value in solved.items()}
    keys = {key(c if c.over else replace(c, expr=reduced(expanded(c.expr)))) for c in others}
    return statement.sense, reduced(expanded(statement.objective)), solved, keys


def renamings(one: Statement, other: Statement) -> Iterator[Statement]:
    """`one` in the variables of `other`, matched in each way that keeps w, b and what each runs over."""

    def kind(statement: Statement, unknown: Name) -> Any:
        return unknown.over, unknown == statement.w, unknown == intercept_of(statement)

    groups = []
    for wanted in dict.fromkeys(kind(one, unknown) for unknown in one.variables):
        own, theirs = ([u for u in s.variables if kind(s, u) == wanted] for s in (one, other))
        spare = [al.variable(u.name + "0" * (u in other.variables), u.over) for u in own[len(theirs) :]]
        matches = itertools.permutations([*theirs, *spare], len(own))
        groups.append(
            [dict(zip(own, match, strict=True)) for match in itertools.islice(matches, _MOST_RENAMINGS)]
        )
    for choice in itertools.islice(itertools.product(*groups), _MOST_RENAMINGS):
        names = {old: new for group in choice for old, new in group.items()}
        yield replace(one.changed(names), order=tuple(names.values()), b=one.b and names.get(one.b))


def intercept_of(statement: Statement) -> Name | None:
    named = [unknown for unknown in statement.variables if unknown.name == "b" and not unknown.over]
    return statement.b or (named[0] if named and statement.w else None)


def same(one: Statement, other: Statement) -> bool:
    if len(one.variables) != len(other.variables) or one.sense != other.sense:
        return False
    wanted = normal_form(other)
    return any(normal_form(renamed) == wanted for renamed in renamings(one, other))
