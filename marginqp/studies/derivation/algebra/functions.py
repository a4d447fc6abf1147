"""The convex and concave functions, and the sum over an axis, each made in its simplest form."""

from typing import Any, ClassVar

import numpy as np
import sympy
from scipy.special import xlogy
from sympy import Add, Mul, S

from marginqp.studies.derivation.algebra.symbols import (
    CLASS,
    CLASSES,
    COLUMNS,
    LABEL,
    NOT_OWN,
    NUMBER,
    OTHERS,
    OWN,
    ROWS,
    SIZES,
    SUMS,
    Expr,
    RowSum,
    Sum,
    Y,
    axes,
    cached,
    known_sign,
    tidy,
    variables,
)
from marginqp.studies.derivation.algebra.terms import combined, leading, split


class Atom(sympy.Function):
    """A convex or concave function. `of` makes one in its simplest form, and `numeric` evaluates it."""

    is_real = True
    numeric: ClassVar[Any]
    #: The axes of its argument that it does not run over itself.
    reduces: ClassVar[str] = ""

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        return cls(*args)

    @property
    def curvature(self) -> int:
        return 1

    def domain(self) -> list[Expr]:
        """What must not be negative."""
        return []


class Square(Atom):
    numeric = np.square

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        (e,) = args
        if not variables(e):
            return e**2
        if isinstance(e, Abs):
            return cls.of(*e.args)
        if len(parts := split(e)) > 1:
            return cls(combined(-e) if parts[leading(e)].could_extract_minus_sign() else e)
        ((monomial, factor),) = parts.items()
        if isinstance(monomial, Norm) and monomial.args[1] == 2:
            return factor**2 * total(axes(monomial.args[0]), cls.of(monomial.args[0]))
        return factor**2 * cls(monomial)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 2 * self.args[0]


class Abs(Atom):
    numeric = np.abs

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        factor, e = _factored(args[0])
        return factor * cls(e) if variables(e) else sympy.Abs(args[0])


class Largest(Atom):
    """The largest of its arguments, entry by entry."""

    numeric = staticmethod(lambda *values: np.max(np.broadcast_arrays(*values), axis=0))

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        pieces = {piece for e in args for piece in (e.args if isinstance(e, Largest) else [S(e)])}
        if any(isinstance(piece, Norm | Abs) for piece in pieces):
            pieces.discard(S.Zero)
        return cls(*sorted(pieces, key=sympy.default_sort_key)) if len(pieces) > 1 else pieces.pop()


class Peak(Atom):
    """The largest entry."""

    numeric, reduces = np.max, "".join(SUMS)

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        (e,) = args
        if isinstance(e, Abs) and axes(e) == COLUMNS:
            return Norm.of(e.args[0], S.Infinity)
        return cls(e) if axes(e) else e


class ClassPeak(Atom):
    """The largest over the classes, which are the first dimension of an array of numbers."""

    numeric, reduces = staticmethod(lambda value: np.max(value, axis=0)), CLASS

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        return cls(*args) if CLASS in axes(args[0]) else args[0]


class Norm(Atom):
    """Norm(vector, p)"""

    reduces = "".join(SUMS)
    numeric = staticmethod(lambda value, p: np.linalg.norm(np.ravel(value), p))

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        factor, e = _factored(args[0])
        return factor * cls(e, args[1])


class Huber(Atom):
    """Huber(s, M) is s^2 up to |s| = M, and then 2 M |s| - M^2."""

    numeric = staticmethod(lambda s, M: np.where(abs(s) <= M, s**2, 2 * M * abs(s) - M**2))


class Power(Atom):
    """Power(s, p), for s >= 0."""

    numeric = staticmethod(lambda s, p: np.maximum(s, 0) ** p)

    @classmethod
    def of(cls, *args: Expr) -> Expr:
        e, p = args
        if not variables(e):
            return e**p
        factors = [factor.xreplace({Y: S.One}) for factor in split(e).values()]
        sizes = {tidy(factor * (known_sign(factor) or 0)) for factor in factors}
        if len(sizes) == 1 and (size := sizes.pop()) != 0:
            return size**p * cls(combined(e / size), p)
        return cls(e, p)

    @property
    def curvature(self) -> int:
        return -1 if 0 < self.args[1] < 1 else 1

    def domain(self) -> list[Expr]:
        # CVXPY asks nothing of the sign of a convex argument.
        return [] if self.args[1] > 1 and atoms_in(self.args[0]) else [self.args[0]]

    def fdiff(self, argindex: int = 1) -> Expr:
        return self.args[1] * Power(self.args[0], self.args[1] - 1)


class Exp(Atom):
    numeric = np.exp

    def fdiff(self, argindex: int = 1) -> Expr:
        return self


class Log(Atom):
    numeric, curvature = np.log, -1

    def domain(self) -> list[Expr]:
        return [self.args[0]]

    def fdiff(self, argindex: int = 1) -> Expr:
        return Power(self.args[0], -1)


class Softplus(Atom):
    """log(1 + exp(s))"""

    numeric = staticmethod(lambda s: np.logaddexp(0, s))

    def fdiff(self, argindex: int = 1) -> Expr:
        return Power(1 + Exp(-self.args[0]), -1)


class XLogX(Atom):
    numeric = staticmethod(lambda s: xlogy(s, np.maximum(s, 1e-300)))

    def domain(self) -> list[Expr]:
        return [self.args[0]]

    def fdiff(self, argindex: int = 1) -> Expr:
        return Log(self.args[0]) + 1


class Entropy(Atom):
    """-s log(s) - (1 - s) log(1 - s)"""

    numeric, curvature = staticmethod(lambda s: -XLogX.numeric(s) - XLogX.numeric(1 - s)), -1

    def domain(self) -> list[Expr]:
        return [self.args[0], 1 - self.args[0]]

    def fdiff(self, argindex: int = 1) -> Expr:
        return Log(1 - self.args[0]) - Log(self.args[0])


def pos(e: Expr) -> Expr:
    return Largest.of(S.Zero, combined(e))


def _factored(e: Expr) -> tuple[Expr, Expr]:
    """(c, z) with |e| = c |z|, for a c that is the same in every entry."""
    if not variables(e):
        return S.One, e
    first = split(e)[leading(e)]
    if len(split(e)) == 1 and not axes(first) and (sign := known_sign(first)):
        return sign * first, leading(e)
    return S.One, combined(-e) if first.could_extract_minus_sign() else e


def atoms_in(e: Expr) -> list[Atom]:
    """The outermost functions of variables that are not linear."""
    if isinstance(e, Atom):
        return [e] if variables(e) else []
    return list(dict.fromkeys(atom for arg in e.args for atom in atoms_in(arg)))


@cached
def total(over: str, e: Expr) -> Expr:
    """The sum over these axes. Over nothing, the expression itself."""
    if not over:
        return e
    if len(over) > 1:
        inner = next((axis for axis in COLUMNS + CLASS if axis in over), over[0])
        return total(over.replace(inner, ""), total(inner, e))
    terms = []
    for monomial, factor in split(e).items():
        whole = over not in axes(factor) or factor.has(*CLASSES.values())
        for part in [factor] if whole else Add.make_args(sympy.expand_mul(factor, deep=False)):
            factors = [*Mul.make_args(tidy(part)), *Mul.make_args(monomial)]
            inside = Mul(*(f for f in factors if over in axes(f)))
            if inside == 1:
                summed = SIZES[over]
            elif over == CLASS and inside == NOT_OWN:
                summed = SIZES[CLASS] - 1
            elif over == CLASS and (at_label := _at_label(inside)) is not None:
                summed = at_label
            elif over == COLUMNS and isinstance(inside, Abs) and CLASS not in axes(inside):
                summed = Norm.of(inside.args[0], S.One)
            else:
                summed = _nested(over, inside)
            terms.append(Mul(*(f for f in factors if over not in axes(f))) * summed)
    return combined(Add(*terms))


def _at_label(e: Expr) -> Expr | None:
    """The sum over the classes of [c = y_i] g(c), which is g(y_i), where g is a formula in c."""
    if OWN not in Mul.make_args(e) or e.has(Sum, Atom):
        return None
    value = (e / OWN).xreplace({NUMBER: LABEL})
    return None if CLASS in axes(value) else value


def _nested(over: str, inside: Expr) -> Expr:
    """(A B) v is written as A (B v), so that a product of matrices has one form. So has a table's sum."""
    for inner in Mul.make_args(inside):
        if axes(inside) == over == CLASS and isinstance(inner, RowSum) and not (inside / inner).has(RowSum):
            return total(ROWS, total(CLASS, inside / inner * inner.args[0]))
        if isinstance(inner, Sum) and not variables(inner) and set(axes(inner) + inner.over) & set(OTHERS):
            vector = inside / inner
            if variables(vector) and axes(vector) == over:
                return total(inner.over, total(over, vector * inner.args[0]))
    return SUMS[over](inside)
