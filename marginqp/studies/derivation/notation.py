"""Expressions in indexed notation, as plain text and as LaTeX. w and x_i are written as vectors."""

import copy
import re
from typing import Any, ClassVar

import sympy
from sympy import Add, Mul, S

from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import COLUMNS, ROWS, Expr, Name, Y
from marginqp.studies.derivation.arrangement import (
    POINT,
    Chain,
    KernelValue,
    Score,
    arranged,
    fraction,
    gram_weights,
    ordered_terms,
    unsigned,
    with_scores,
)
from marginqp.studies.derivation.statement import Constraint, Statement, is_vector

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi "
    "omega"
)
_LETTERS = dict(zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)) | {
    "lam": "lambda",
    "eps": "epsilon",
}


def _by_class(e: Expr) -> bool:
    return al.CLASS in al.axes(e)


class Text:
    """With `kernel`, an inner product of two rows is K(x_i, x_j)."""

    forms: ClassVar[dict[str, str]] = {
        "group": "(%s)", "sum": "sum_%s %s", "dot": "%s.%s", "norm": "|%s|", "p-norm": "|%s|_%s",
        "abs": "|%s|", "power": "%s^%s", "sqrt": "sqrt(%s)", "call": "%s(%s)", "peak": "max_%s %s",
        "class": "[y_%s = %+d]", "long index": "{%s}",
        "<=": "<=", ">=": ">=", "=": "=", "<": "<", ">": ">", "!=": "!=", "inf": "inf",
    }  # fmt: skip

    def __init__(self, kernel: bool = False) -> None:
        self.kernel = kernel
        #: With many classes: the index of the class, and whether a sum over the classes needs another.
        self.of_class, self.class_in_use = al.CLASS, False

    def _in_class(self, index: str) -> "Text":
        inner = copy.copy(self)
        inner.of_class, inner.class_in_use = index, self.class_in_use or index == al.CLASS
        return inner

    def _indexed(self, name: str, layout: str, row: str, column: str = "") -> str:
        indices = {ROWS: row, COLUMNS: column, al.CLASS: self.of_class}
        parts = [part for axis in layout if (part := indices.get(axis, axis))]
        long = any("_" in part for part in parts)
        return self.name(name, self.form("long index", ",".join(parts)) if long else "".join(parts))

    def name(self, name: str, index: str) -> str:
        return f"{name}_{index}" if index else name

    def ratio(self, above: list[str], below: list[str], rest: list[str]) -> str:
        if not below:
            return " ".join(above + rest) or "1"
        closed = len(below) == 1 and (" " not in below[0] or below[0][0] + below[0][-1] in ("()", "||"))
        lower = below[0] if closed else f"({' '.join(below)})"
        if rest and rest[-1].startswith(("sum_", "sum ")):
            return f"({' '.join(above) or '1'}/{lower}) {' '.join(rest)}"
        return f"{' '.join(above + rest) or '1'} / {lower}"

    def function(self, name: str, *args: str) -> str:
        return self.forms["call"] % (name, ", ".join(args))

    def form(self, kind: str, *parts: Any) -> str:
        return self.forms[kind] % parts

    def of(self, e: Expr, row: str = "i") -> str:
        if not self.class_in_use and al.CLASS in (e.over if isinstance(e, Chain) else al.axes(S(e))):
            return self._in_class(al.CLASS).of(e, row)
        if isinstance(e, Chain):
            return " ".join(
                self.forms[item] if k % 2 else self.of(item, row) for k, item in enumerate(e.items)
            )
        return self._sum(S(e), row, "", ROWS in al.axes(S(e)))

    def constraint(self, constraint: Constraint, b: Name | None = None) -> str:
        return self.of(arranged(constraint, b))

    def objective(self, statement: Statement) -> str:
        return self.of(with_scores(statement.objective, statement.b))

    def _sum(self, e: Expr, row: str, column: str, row_in_use: bool) -> str:
        """While the row's index is in use, a sum over the rows needs another."""
        text = ""
        for minus, term in ordered_terms(Add(*map(unsigned, Add.make_args(e)), evaluate=False)):
            text += (" - " if minus else " + ") + self._product(
                term, row, column, row_in_use, minus or e.is_Add
            )
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def _product(self, term: Expr, row: str, column: str, row_in_use: bool, tight: bool = True) -> str:
        above, below, rest = fraction(term)
        for power in [f for f in rest if isinstance(f, al.Power) and f.args[1] < 0]:
            rest.remove(power)
            below.append(power.args[0] if power.args[1] == -1 else al.Power(power.args[0], -power.args[1]))
        # A textbook writes alpha_i y_i x_i, but y_i (w.x_i + b).
        if Y in above and rest and isinstance(rest[0], Name) and rest[0].over == ROWS:
            above.remove(Y)
            rest.insert(1, Y)
        elif Y in above and rest and below:
            above.remove(Y)
            rest.insert(0, Y)
        lone = len(above) + len(rest) == 1 and not below and not tight

        def each(factors: list[Expr]) -> list[str]:
            plain = [self._factor(f, row, column, row_in_use) for f in factors]
            # A sum of constants is closed, so that what follows it is not read as part of it.
            early = [f for f in above if isinstance(f, al.Sum) and (rest or f != above[-1])]
            early += [f for f in rest[:-1] if isinstance(f, al.ClassSum) and not f.has(al.OWN)]
            loose = [f.is_Add or (isinstance(f, Score) and not _by_class(f)) or f in early for f in factors]
            return [
                self.form("group", t) if wrap and not lone else t
                for t, wrap in zip(plain, loose, strict=True)
            ]

        return self.ratio(each(above), each(below), each(rest))

    def _closed(self, e: Expr, *place: Any) -> str:
        text = self._sum(e, *place)
        simple = isinstance(e, Name | al.Norm | al.Abs | al.Largest) or (e.is_Integer and e > 0)
        return text if simple else self.form("group", text)

    def _factor(self, e: Expr, row: str, column: str, row_in_use: bool) -> str:
        place = row, column, row_in_use
        if isinstance(e, Name):
            if e in (al.OWN, al.NOT_OWN):
                return f"[{self._membership(e, row)}]"
            if e == al.NUMBER:
                return self.of_class
            if e.role == "by label":
                return self._indexed(e.name, e.layout, f"y_{row}")
            if e.role == "class":
                return self.form("class", row, 1 if e == al.CLASSES[1] else -1)
            return self._indexed(e.name, e.layout, row, column)
        if e.is_Number:
            return self.forms["inf"] if e.is_infinite else str(e) if e.is_Integer else self.decimal(float(e))
        if e.is_Add:
            return self._sum(e, *place)
        if isinstance(e, Score) and _by_class(e):
            return f"{self._indexed('f', al.CLASS, row)}({self.name('x', row)})"
        if isinstance(e, al.ClassSum | al.ClassPeak):
            return self._over_classes(e, *place)
        if isinstance(e, Score):
            return f"{self._sum(e.args[0], *place)} + {self._sum(e.args[1], *place)}"
        if isinstance(e, KernelValue):
            return self._inner(self.name("x", row), "x")
        if isinstance(e, al.RowSum):
            index = {"i": "k", "k": "l"}.get(row, "l") if row_in_use else row
            return self.form("sum", index, self._product(e.args[0], index, column, True))
        if isinstance(e, al.ColumnSum):
            return self._over_columns(e, row, row_in_use)
        if isinstance(e, al.Sum):
            return self.form("sum", e.over, self._product(e.args[0], *place))
        if isinstance(e, al.Norm):
            return self._norm(e, row, row_in_use)
        if e.is_Pow or isinstance(e, al.Power | al.Square):
            return self._power(e.args[0], S(2) if isinstance(e, al.Square) else e.args[1], *place)
        if isinstance(e, al.Peak):
            over = al.axes(e.args[0])
            inner = self._closed(e.args[0], row, "j" * (over == COLUMNS), row_in_use or over == ROWS)
            return self.form("peak", row if over == ROWS else over, inner)
        args = [self._sum(arg, *place) for arg in e.args]
        if isinstance(e, al.Abs | sympy.Abs):
            return self.form("abs", *args)
        if isinstance(e, al.Softplus):
            return self.function("log", "1 + " + self.function("exp", *args))
        if isinstance(e, al.XLogX):
            return f"{self._closed(e.args[0], *place)} {self.function('log', *args)}"
        return self.function({al.Largest: "max", al.Entropy: "H"}.get(e.func, e.func.__name__.lower()), *args)

    def _membership(self, member: Name, row: str) -> str:
        return f"{self.of_class} {self.forms['=' if member == al.OWN else '!=']} y_{row}"

    def _over_classes(self, e: Expr, row: str, column: str, row_in_use: bool) -> str:
        (inner,), place = e.args, (row, column, row_in_use)
        each = self._in_class(al.CLASS + "'" * self.class_in_use)
        if isinstance(e, al.ClassPeak):
            return self.form("peak", each.of_class, each._closed(inner, *place))
        if al.OWN in Mul.make_args(inner):
            return self._in_class(f"y_{row}")._product(inner / al.OWN, *place)
        if al.NOT_OWN in Mul.make_args(inner):
            index = self.form("long index", each._membership(al.NOT_OWN, row))
            return self.form("sum", index, each._product(inner / al.NOT_OWN, *place))
        return self.form("sum", each.of_class, each._product(inner, *place))

    def decimal(self, value: float) -> str:
        return f"{value:.12g}"

    def _power(self, base: Expr, exponent: Expr, *place: Any) -> str:
        if exponent == S.Half:
            return self.form("sqrt", self._sum(base, *place))
        if exponent.is_negative:
            below = self._closed(base, *place) if exponent == -1 else self._power(base, -exponent, *place)
            return self.ratio([], [below], [])
        return self.form("power", self._closed(base, *place), self.exponent(exponent))

    def exponent(self, e: Expr) -> str:
        return str(e) if e.is_Integer else f"({e})"

    def _inner(self, one: str, other: str) -> str:
        return f"K({one}, {other})" if self.kernel else self.form("dot", one, other)

    def _gram(self, weights: Expr, row: str, row_in_use: bool) -> str:
        indices = ("k", "l") if row_in_use else (row, "j")
        parts = [al.combined(weights * Y), Y] if weights.has(Y) else [weights]
        factors = [
            self._closed(part, index, "", True)
            if part.is_Add or part.has(al.Sum)
            else self._product(part, index, "", True)
            for part in parts
            for index in indices
        ]
        inner = self._inner(*(self.name("x", index) for index in indices))
        inner = inner if self.kernel else self.form("group", inner)
        return self.form("sum", indices[0], self.form("sum", indices[1], " ".join([*factors, inner])))

    def _over_columns(self, e: Expr, row: str, row_in_use: bool) -> str:
        (inner,) = e.args
        if (weights := gram_weights(e)) is not None:
            return self._gram(weights, row, row_in_use)
        if isinstance(inner, al.Square) and not al.atoms_in(inner.args[0]) and is_vector(inner):
            return self.form("power", self.form("norm", self._sum(inner.args[0], row, "", row_in_use)), "2")
        vectors = sorted(Mul.make_args(inner), key=lambda f: (f.is_Add, f.has(POINT) or al.has_points(f)))
        if len(vectors) == 2 and not inner.has(al.Atom):
            return self.form("dot", *(self._closed(f, row, "", row_in_use) for f in vectors))
        return self.form("sum", "j", self._product(inner, row, "j", row_in_use))

    def _norm(self, e: Expr, row: str, row_in_use: bool) -> str:
        vector, p = e.args
        inner = self._sum(vector, "" if al.axes(vector) == ROWS else row, "", row_in_use)
        order = self.forms["inf"] if p.is_infinite else self.exponent(p)
        return self.form("norm", inner) if p == 2 else self.form("p-norm", inner, order)


class Latex(Text):
    forms: ClassVar[dict[str, str]] = Text.forms | {
        "group": r"\left(%s\right)", "sum": r"\sum_{%s} %s", "dot": r"%s^\top %s", "abs": r"\left|%s\right|",
        "norm": r"\left\lVert %s\right\rVert", "p-norm": r"\left\lVert %s\right\rVert_{%s}",
        "power": "%s^{%s}",
        "sqrt": r"\sqrt{%s}", "call": r"\operatorname{%s}\left(%s\right)", "peak": r"\max_{%s} %s",
        "long index": "%s",
        "<=": r"\le", ">=": r"\ge", "!=": r"\ne", "inf": r"\infty",
    }  # fmt: skip

    def name(self, name: str, index: str) -> str:
        """A letter may have digits or a word as its subscript, as in lam2 and C_pos."""
        parts = re.fullmatch(r"([^\W\d_]+)_?(\d*|(?<=_)[A-Za-z0-9]+)", name)
        stem, suffix = parts.groups() if parts else (name, "")
        stem = _LETTERS.get(stem, stem)
        if stem in _GREEK.split():
            stem = "\\" + stem
        elif not re.fullmatch("[A-Za-z]", stem):
            letters = re.sub(r"[^\w.]", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)
            stem, suffix = r"\mathop{\mathrm{" + letters.replace("_", r"\_") + r"}}\nolimits", ""
        below = ",".join(part for part in (suffix and rf"\mathrm{{{suffix}}}", index) if part)
        return f"{stem}_{{{below}}}" if below else stem

    def ratio(self, above: list[str], below: list[str], rest: list[str]) -> str:
        # Side by side, 3 and 2^(1/3) would read as 32.
        above, below = (
            [rf"\cdot {f}" if k and f[0].isdigit() else f for k, f in enumerate(side)]
            for side in (above, below)
        )
        if not below:
            return " ".join(above + rest) or "1"
        tall = (r"\sum", r"\left", r"\lVert", r"\operatorname")
        if not above and len(rest) == 1 and not rest[0].startswith(tall):
            above, rest = rest, []
        # The bar does the work of the brackets round a lone factor.
        top, bottom = (
            re.sub(r"^\((.*)\)$", r"\1", side[0]) if len(side) == 1 else " ".join(side)
            for side in (above, below)
        )
        return " ".join([rf"\frac{{{top or '1'}}}{{{bottom}}}", *rest])

    def decimal(self, value: float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", super().decimal(value))

    def exponent(self, e: Expr) -> str:
        return str(e) if e.is_Rational else self.of(e)

    def form(self, kind: str, *parts: Any) -> str:
        text = super().form(kind, *parts)
        tall = any(mark in text for mark in (r"\sum", r"\frac", r"\sqrt"))
        return text if tall else text.replace(r"\left", "").replace(r"\right", "")


class Unindexed(Text):
    """For a sentence: sum alpha y = 0."""

    def name(self, name: str, index: str) -> str:
        if "y_" in index:  # an entry at the row's own class
            return f"{name}[y]"
        return "weights" if name == "s" and index else name

    def form(self, kind: str, *parts: Any) -> str:
        if kind == "long index" or (kind == "sum" and al.CLASS in parts[0]):
            return super().form(kind, *parts)
        return f"sum {parts[1]}" if kind == "sum" else super().form(kind, *parts).replace("y_i", "y")

    def _gram(self, weights: Expr, row: str, row_in_use: bool) -> str:
        return f"|sum {self._product(weights, row, '', True)} x|^2"


TEXT, WORDS = Text(), Unindexed()
