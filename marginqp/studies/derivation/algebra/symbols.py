"""Symbols and sums, what each runs over, and what is known of a constant."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import sympy
from sympy import Add, S

Expr = Any
#: An axis is known by its index. `OTHERS` are the indices for the axes of further arrays.
ROWS, COLUMNS, CLASS, OTHERS = "i", "j", "c", "pqrhv"
#: With many classes: an entry for each row and class, and one for each feature and class.
TABLE, PLANES = CLASS + ROWS, CLASS + COLUMNS
cached = lru_cache(maxsize=20_000)


class Underivable(Exception):
    """The message names the expression, and says what keeps it from being derived."""


class ArrayOrigin(NamedTuple):
    """Where an array that is not the model's own comes from."""

    #: Its Python, and the axis of each of its dimensions.
    code: str
    layout: str
    #: Of side data.
    key: str | None = None
    #: What computes it, from what. The last inputs are passed by these keywords.
    function: Any = None
    inputs: tuple[Any, ...] = ()
    keywords: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        """Two functions of one name are not the same function."""
        inner = [each.source.identity for each in self.inputs if getattr(each, "source", None)]
        return f"{self.code} {self.layout} {id(self.function)} {inner}"


class Name(sympy.Symbol):
    """`role` is variable, parameter, data, label (+-1) or class (0 or 1). `ends` bound a parameter.

    An array with a `source` is a parameter, side data, further points, or computed.
    """

    __slots__ = ("ends", "over", "role", "source")
    source: ArrayOrigin | None
    role: str
    over: str
    ends: tuple[Any, ...]

    def __new__(
        cls, name: str, role: str, over: str = "", ends: Any = (), source: Any = None, **facts: bool
    ) -> Any:
        symbol = sympy.Symbol.__xnew__(cls, name, **(facts or {"real": True}))
        symbol.role, symbol.over, symbol.ends, symbol.source = role, over, ends, source
        return symbol

    def _hashable_content(self) -> tuple[Any, ...]:
        source = self.source.identity if self.source else ""
        return (*super()._hashable_content(), self.role, self.over, str(self.ends), source)

    @property
    def layout(self) -> str:
        return self.source.layout if self.source else per_class(self.over) + CLASS * (CLASS in self.over)

    def _eval_power(self, exponent: Expr) -> Expr:
        if self.role == "label" and exponent.is_Integer:
            return self if exponent % 2 else S.One
        return self if self.role == "class" and exponent.is_positive else None


X, Y = Name("x", "data", ROWS + COLUMNS), Name("y", "label", ROWS)
WEIGHTS, TARGETS = Name("s", "data", ROWS, positive=True), Name("t", "data", ROWS)
#: 1 in the rows of that class, and 0 in the others.
CLASSES = {1: Name("positive", "class", ROWS), -1: Name("negative", "class", ROWS)}
SIZES = {ROWS: Name("n", "data", positive=True), COLUMNS: Name("d", "data", positive=True)}
SIZES |= {axis: Name(f"n_{axis}", "data", positive=True) for axis in OTHERS}
SIZES[CLASS] = Name("k", "data", ends=(S(2), S.Infinity, "[)"), positive=True)
#: With many classes: the number of each row's class, and of each class.
LABEL, NUMBER = Name("y", "data", ROWS), Name("c", "data", CLASS)
#: 1 at each row's own class, and 1 at the others.
OWN, NOT_OWN = Name("own", "class", TABLE), Name("rest", "class", TABLE)


def per_class(over: str) -> str:
    """The axes that are left within one class."""
    return over.replace(CLASS, "")


def arrays_in(e: Expr) -> list[Name]:
    """Those that are not the model's own."""
    return sorted((name for name in e.atoms(Name) if name.source), key=sympy.default_sort_key)


def is_point(e: Expr) -> bool:
    """Whether it is x_i, or one of the further points of `m.scores_at`."""
    return isinstance(e, Name) and (e == X or e.role == "points")


def has_points(e: Expr) -> bool:
    return any(map(is_point, e.free_symbols))


def variable(name: str, over: str = "") -> Name:
    return Name(name, "variable", over)


class Sum(sympy.Function):
    over: ClassVar[str]
    is_real = True


class RowSum(Sum):
    over = ROWS

    def _eval_is_extended_positive(self) -> bool | None:
        parts = [in_class(self.args[0], label) for label in CLASSES]
        return (all(p.is_nonnegative for p in parts) and any(p.is_positive for p in parts)) or None

    _eval_is_positive = _eval_is_extended_positive


class ColumnSum(Sum):
    over = COLUMNS


class ClassSum(Sum):
    over = CLASS


SUMS: dict[str, Any] = {ROWS: RowSum, COLUMNS: ColumnSum, CLASS: ClassSum}
SUMS |= {axis: type(f"Sum_{axis}", (Sum,), {"over": axis}) for axis in OTHERS}


@cached
def axes(e: Expr) -> str:
    """What the expression runs over: the index of each axis, in order."""
    if isinstance(e, Name):
        return e.over
    reduced = e.over if isinstance(e, Sum) else getattr(e, "reduces", "")
    return "".join(sorted({axis for arg in e.args for axis in axes(arg)} - set(reduced)))


@cached
def variables(e: Expr) -> frozenset[Name]:
    if isinstance(e, Name):
        return frozenset([e] if e.role == "variable" else [])
    return frozenset().union(*map(variables, e.args))


def parts_of(e: Expr) -> Iterator[Expr]:
    return sympy.preorder_traversal(e)


@cached
def tidy(constant: Expr) -> Expr:
    if constant.has(OWN, NOT_OWN) and (own := _at(constant, OWN)) != constant:
        own, rest = tidy(own), tidy(_at(constant, NOT_OWN))
        return own if own == rest else OWN * own + NOT_OWN * rest
    if not constant.has(Add):
        return constant
    # SymPy would multiply out what is inside a sum.
    sums = sorted(constant.atoms(Sum), key=sympy.default_sort_key)
    masks = {part: sympy.Symbol(f"sum{k}", positive=part.is_positive) for k, part in enumerate(sums)}
    return sympy.factor(constant.xreplace(masks)).xreplace({mask: part for part, mask in masks.items()})


def _at(e: Expr, member: Name) -> Expr:
    """The expression where `member`, which is OWN or NOT_OWN, is 1."""
    if e in (OWN, NOT_OWN):
        return S(int(e == member))
    return e.func(*(_at(arg, member) for arg in e.args)) if e.args and set(TABLE) <= set(axes(e)) else e


def in_class(e: Expr, label: int) -> Expr:
    """The expression in a row of that class."""
    if isinstance(e, Name):
        return {Y: S(label), CLASSES[label]: S.One, CLASSES[-label]: S.Zero}.get(e, e)
    return e.func(*(in_class(arg, label) for arg in e.args)) if ROWS in axes(e) else e


@cached
def known_sign(e: Expr, strict: bool = True) -> int | None:
    """1 or -1, if a constant has that sign on all data and parameters. Unless `strict`, it may be 0."""
    ranged = {}
    for name in e.atoms(Name):
        if name.ends:
            # As t runs over the positive numbers, and 0 for a closed end, the parameter runs over its range.
            low, high, closed = name.ends
            t, u = (sympy.Dummy(**{"nonnegative" if c in "[]" else "positive": True}) for c in closed)
            if low.is_finite and high.is_finite:
                ranged[name] = (low * u + high * t) / (t + u)
            elif low.is_finite or high.is_finite:
                ranged[name] = low + t if low.is_finite else high - u
    places = {_at(e, member) for member in (OWN, NOT_OWN)}
    cases = {tidy(in_class(each, label).xreplace(ranged)) for each in places for label in CLASSES}
    for sign in (1, -1):
        if all((sign * case).is_positive if strict else _not_negative(sign * case) for case in cases):
            return sign
    return None


def looks_negative(factor: Expr) -> bool:
    """Whether a coefficient is best written with a minus sign. The label does not count."""
    sign = known_sign(factor.xreplace({Y: S.One}), False)
    return sign < 0 if sign else bool(factor.could_extract_minus_sign())


def _not_negative(e: Expr) -> bool:
    return bool(e.is_nonnegative or all(part.is_nonnegative for part in e.as_numer_denom()))
