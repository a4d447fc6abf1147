"""The conjugates of the smooth functions, from the formulas in the table of losses."""

from functools import cache
from typing import Any, ClassVar

import sympy
from sympy import S

from marginqp.problem.losses import CURVES, Curve, PositivePower
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import Expr
from marginqp.studies.derivation.values import number

_ARGUMENT = al.variable("argument")


class TableLoss(al.Atom):
    """A curve of the table that has no function of its own in `algebra`. It is written by its name."""

    curve: ClassVar[Curve]

    @property
    def definition(self) -> Expr:
        return _formula(self.curve.formulas[0], self.args[0])


@cache
def atom_for(curve: Curve) -> Any:
    """The function that stands for one of `CURVES` in symbols."""
    formula = _formula(curve.formulas[0], _ARGUMENT)
    if isinstance(formula, al.Atom) and formula.args == (_ARGUMENT,):
        return formula.func
    return type(curve.name, (TableLoss,), {"curve": curve, "numeric": staticmethod(curve.value)})


def _formula(text: str, argument: Expr, p: Expr = None) -> Expr:
    """One of a curve's `formulas`, at this argument and with this exponent."""
    names = {kind.__name__: kind for kind in al.Atom.__subclasses__()}
    return sympy.sympify(text, names | {"s": argument, "a": argument, "p": p})


def slope_limits(atom: al.Atom, a: Expr) -> list[Expr]:
    """What must not be negative for a to be a slope of the atom, where its conjugate does not say so."""
    if not isinstance(atom, TableLoss):
        return []
    steepest = number(atom.curve.steepest)
    return [a] if steepest.is_infinite else [a, steepest - a]


def conjugate(atom: al.Atom, a: Expr) -> Expr:
    """At a, the conjugate of a convex atom as a function of its argument, or of minus a concave one."""
    return al.rebuilt(_conjugate(atom), {_ARGUMENT: a})


def minimiser(atom: al.Atom, a: Expr) -> Expr:
    """The argument at which that function's slope is a."""
    formula = _conjugate(atom)
    if not formula.has(al.Largest):
        return al.rebuilt(formula.diff(_ARGUMENT), {_ARGUMENT: a})
    # A power of max(0, a) is flat at the kink, so its derivative is the power's.
    return al.rebuilt(
        formula.xreplace({al.pos(_ARGUMENT): _ARGUMENT}).diff(_ARGUMENT), {_ARGUMENT: al.pos(a)}
    )


def _conjugate(atom: al.Atom) -> Expr:
    z, p = _ARGUMENT, atom.args[1] if isinstance(atom, al.Power) else S(2)
    if isinstance(atom, TableLoss):
        return _formula(atom.curve.formulas[1], z)
    # These two are finite on one side only, so they are no losses that a solver takes.
    if isinstance(atom, al.Log):
        return -1 - al.Log(-z)
    if p < 1:
        return atom.curvature * (p - 1) * al.Power(atom.curvature * z / p, p / (p - 1))
    own = atom.func(z, *atom.args[1:])
    for formulas in (*(curve.formulas for curve in CURVES.values()), PositivePower.formulas):
        pair = [al.split(_formula(text, z, p)) for text in formulas]
        for one, other in (pair, pair[::-1]):
            if own in one:
                # one = scale * function + tilt * z, and other is its conjugate.
                scale, tilt = one[own] * atom.curvature, one.get(z, S.Zero)
                formula = sympy.Add(*(factor * monomial for monomial, factor in other.items()))
                if isinstance(atom, al.Power):  # which is homogeneous, and holds max(0, a)
                    return formula * scale ** (1 / (p - 1))
                return formula.xreplace({z: scale * z + tilt}) / scale
    raise al.Underivable(f"{atom} has no conjugate in the table")
