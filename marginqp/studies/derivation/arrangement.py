"""The order in which a textbook writes the sides of a constraint, the terms and their factors."""

from typing import Any, NamedTuple

import sympy
from sympy import Add, Mul, S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, X, Y
from marginqp.studies.derivation.statement import Constraint, is_vector, part_with
from marginqp.studies.derivation.values import LARGEST_DENOMINATOR

#: A new point, where the decision function is taken.
POINT = Name("x", "point", COLUMNS)
#: The kinds of term, in the order in which they are written.
_PENALTY, _CONSTANT, _LOSS, _GRAM_FORM = range(4)


class Score(sympy.Function):
    """Score(w.x_i, b) is their sum, kept in one piece."""


class KernelValue(sympy.Function):
    """K(x_i, x)"""


class Chain(NamedTuple):
    """Expressions with a relation between each two, such as 0 <= alpha <= C."""

    items: tuple[Any, ...]

    @property
    def over(self) -> str:
        return max((al.axes(e) for e in self.items[::2]), key=lambda over: (ROWS in over, len(over)))


def chain(*items: Any) -> Chain:
    return Chain(tuple(item if k % 2 else S(item) for k, item in enumerate(items)))


def with_scores(e: Expr, b: Name | None) -> Expr:
    """With w.x_i + b in one piece, wherever that leaves no b over."""
    scores: dict[Name, Expr] = {}
    for product in sorted(e.atoms(al.ColumnSum), key=sympy.default_sort_key):
        others = [f for f in Mul.make_args(product.args[0]) if not al.is_point(f)]
        w = others[0] if len(others) == 1 and al.has_points(product) else None
        if isinstance(w, Name) and COLUMNS in w.over and w.role == "variable" and b is not None:
            marker = al.variable(f"marker{len(scores)}", al.axes(product))
            whole = al.rebuilt(e, {product: marker - b})
            if sympy.count_ops(whole) < sympy.count_ops(e.xreplace({product: marker})):
                e, scores[marker] = whole, Score(product, b)
    return e.xreplace(scores)


def arranged(constraint: Constraint, b: Name | None = None) -> Chain:
    """The scores, or else the variables, on the left."""
    if bound := constraint.bound():
        return chain(bound[0], "<=" if bound[1] > 0 else ">=", bound[2])
    e = with_scores(constraint.expr, b)
    if not al.variables(e):
        return chain(e, "=" if constraint.equality else "<=", 0)
    tests = [al.has_points, lambda m: m.has(al.Norm), lambda m: m != 1]
    left = next(part for test in tests if (part := part_with(e, test)) != 0)
    right, relation = al.combined(left - e), "<="
    # A margin is the score of the row's own class less another's.
    own = [factor for monomial, factor in al.split(left).items() if is_own_score(monomial)]
    if all(map(al.looks_negative, own or al.split(left).values())):
        left, right, relation = al.combined(-left), al.combined(-right), ">="
    return chain(left, "=" if constraint.equality else relation, right)


def is_own_score(e: Expr) -> bool:
    return isinstance(e, al.ClassSum) and al.OWN in Mul.make_args(e.args[0]) and al.has_points(e)


def chains(constraints: Any, b: Name | None = None) -> list[Chain]:
    """With the floor and the cap of a variable in one chain."""
    found: list[Chain] = []
    for new in (arranged(constraint, b) for constraint in constraints):
        for place, old in enumerate(found):
            if (
                old.items[0] == new.items[0]
                and {*old.items[1::2], new.items[1]} == {"<=", ">="}
                and len(old.items) == 3
            ):
                floor, cap = (old, new) if old.items[1] == ">=" else (new, old)
                found[place] = chain(floor.items[2], "<=", *cap.items)
                break
        else:
            found.append(new)
    return found


def ordered_terms(e: Expr) -> list[tuple[bool, Expr]]:
    """(negative, magnitude) of each term: the positive ones first, and the penalty on w before the losses."""

    def rank(term: Expr) -> Any:
        held = al.variables(term)
        summed = any(
            isinstance(f, al.RowSum) and al.variables(f) and not al.axes(f) for f in Mul.make_args(term)
        )
        if summed:
            kind = _LOSS
        elif term.has(al.Square) and term.has(X):
            kind = _GRAM_FORM
        elif term.has(al.ColumnSum, al.Norm) or is_vector(term):
            kind = _PENALTY
        else:
            kind = _LOSS if held else _CONSTANT
        return (
            not term.has(al.NOT_OWN) or bool(held),
            kind,
            not term.has(X),
            sorted(v.name for v in held),
            sympy.default_sort_key(term),
        )

    terms = [(t.as_coeff_Mul()[0] < 0, t) for t in Add.make_args(e)]
    return [
        (bool(minus), -t if minus else t)
        for minus, t in sorted(terms, key=lambda p: (bool(p[0]), rank(p[1])))
    ]


def fraction(term: Expr) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """The constant factors above and below the line, and the factors that hold variables."""
    above, below, rest = [], [], []
    for factor in Mul.make_args(term):
        if factor.is_Pow and factor.exp.is_negative:
            below.append(1 / factor)
        elif al.variables(factor) or factor.has(POINT) or al.has_points(factor):
            rest.append(factor)
        elif factor.is_Rational and factor.q <= LARGEST_DENOMINATOR:
            above += [S(factor.p)] * (factor.p != 1)
            below += [S(factor.q)] * (factor.q != 1)
        else:
            above.append(factor)
    if any(map(al.variables, below)):
        above += [factor for factor in rest if isinstance(factor, al.Atom)]
        rest = [factor for factor in rest if not isinstance(factor, al.Atom)]

    def rank(f: Expr) -> Any:
        return not f.is_number, f.is_Add, bool(al.axes(f)), f == Y, sympy.default_sort_key(f)

    def place(f: Expr) -> Any:
        last = al.is_point(f) or isinstance(f, KernelValue)
        return last, not isinstance(f, Name), f.is_Add, sympy.default_sort_key(f)

    rest.sort(key=place)
    return sorted(above, key=rank), sorted(below, key=rank), rest


def unsigned(term: Expr) -> Expr:
    """With each factor such as r - 1 turned into 1 - r, where that is the positive one."""
    for factor in Mul.make_args(term):
        base, exponent = factor.as_base_exp()
        if (
            base.is_Add
            and exponent.is_Integer
            and not al.variables(base)
            and al.known_sign(base, False) == -1
        ):
            others = [f for f in Mul.make_args(term) if f != factor]
            coefficient, rest = Mul(*others).as_coeff_Mul()
            parts = [coefficient * (-1) ** exponent, *Mul.make_args(rest), (-base) ** exponent]
            term = Mul(*(part for part in parts if part != 1), evaluate=False)
    return term


def gram_weights(e: Expr) -> Expr | None:
    """c, if e is |sum_i c_i x_i|^2."""
    if isinstance(e, al.ColumnSum) and isinstance(e.args[0], al.Square):
        weights, rest = al.combination_in(e.args[0].args[0])
        return weights if rest == 0 else None
    return None
