"""The conjugates of the smooth functions, from the formulas in the table of losses."""

import sympy
from sympy import S

from marginqp.problem.losses import Curve
from marginqp.studies.derivation import algebra as al
from marginqp.studies.derivation.algebra import Expr

_ARGUMENT = al.variable("argument")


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
    # These two are finite on one side only, so they are no losses that a solver takes.
    if isinstance(atom, al.Log):
        return -1 - al.Log(-z)
    if p < 1:
        return atom.curvature * (p - 1) * al.Power(atom.curvature * z / p, p / (p - 1))
    own = atom.func(z, *atom.args[1:])
    names = {kind.__name__: kind for kind in al.Atom.__subclasses__()} | {"s": z, "a": z, "p": p}
    for curve in Curve.__subclasses__():
        pair = [al.split(sympy.sympify(text, names)) for text in curve.formulas]
        for one, other in (pair, pair[::-1]):
            if own in one:
                # one = scale * function + tilt * z, and other is its conjugate.
                scale, tilt = one[own] * atom.curvature, one.get(z, S.Zero)
                formula = sympy.Add(*(factor * monomial for monomial, factor in other.items()))
                if isinstance(atom, al.Power):  # which is homogeneous, and holds max(0, a)
                    return formula * scale ** (1 / (p - 1))
                return formula.xreplace({z: scale * z + tilt}) / scale
    raise al.Underivable(f"{atom} has no conjugate in the table")
