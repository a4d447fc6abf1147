"""The error for a problem that is not convex, and expressions as short text."""

import re
from typing import Any

import cvxpy as cp

from marginqp.core.errors import InputError
from marginqp.declare.internals import QuadForm

#: The characters of an expression, and the entries of an array, that a message shows.
_LONGEST, _MOST_ENTRIES = 160, 4


def text_of(item: Any) -> str:
    """An expression or constraint on one line, with its arrays left out."""
    text = " ".join(str(_abridged(item)).split())
    text = re.sub(r"Promote\(([^(),]+), \([\d, ]+\)\)", r"\1", text).replace(" + -", " - ")
    text = re.sub(r"(Pnorm|Power)Approx", r"\1", text)
    text = re.sub(r"(, None)+(, False)?\)", ")", text)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."


def shown_as(name: str, expression: cp.Expression) -> cp.Expression:
    """The expression, which `text_of` now shows by this name, since the user never wrote its parts."""
    vars(expression)["shown_as"] = name
    return expression


def _abridged(item: Any) -> Any:
    if name := getattr(item, "shown_as", None):
        return cp.Parameter(item.shape, name=name)
    if isinstance(item, cp.Constant) and item.size > _MOST_ENTRIES:
        return cp.Parameter(item.shape, name=f"<{'x'.join(map(str, item.shape))} array>")
    if not item.args:
        return item
    if isinstance(item, cp.quad_over_lin) and not item.shape and str(item.args[1]) == "1.0":
        return cp.Parameter(name=f"sum_squares({_abridged(item.args[0])})")  # as it was written
    try:
        return item.copy([_abridged(arg) for arg in item.args])
    except (ValueError, TypeError, AttributeError):  # the atom needs its constant's values
        return item


def require_convex(problem: cp.Problem, name: str) -> None:
    """Raise an error that shows the smallest expression at fault."""
    if problem.is_mixed_integer():
        whole = next(v for v in problem.variables() if v.attributes["boolean"] or v.attributes["integer"])
        raise InputError(f"{name} is not convex: {whole.name()} takes whole numbers only. Relax it.")
    if problem.is_dcp():
        return
    fault, objective = _fault(problem), problem.objective
    if objective.expr.is_dcp() and not objective.is_dcp():
        remedy = "Minimise a convex function or maximise a concave one. Check which it does, and each sign."
    elif QuadForm in problem.atoms() and "QuadForm" in fault:
        remedy = (
            "Check its sign. If that is right, CVXPY's test of the matrix fails on rounding: for a dual's "
            "quadratic term write m.gram_form(a), and otherwise use cp.sum_squares."
        )
    else:
        remedy = "Rewrite that part with CVXPY's functions, such as cp.sum_squares(w) for w @ w."
    raise InputError(f"{name} is not convex by CVXPY's rules (DCP): {fault}. {remedy}")


def _fault(problem: cp.Problem) -> str:
    objective = problem.objective
    if not objective.is_dcp():
        if (part := _smallest_unknown(objective.expr)) is not None:
            return f"in the objective, {_unknown(part)}"
        verb = "minimises" if isinstance(objective, cp.Minimize) else "maximises"
        return f"it {verb} {text_of(objective.expr)}, which is {objective.expr.curvature.lower()}"
    number, constraint = next((k, c) for k, c in enumerate(problem.constraints) if not c.is_dcp())
    where = f"in constraint {number}, {text_of(constraint)},"
    for side in constraint.args:
        if (part := _smallest_unknown(side)) is not None:
            return f"{where} {_unknown(part)}"
    curved = [side for side in constraint.args if not side.is_affine()]
    if isinstance(constraint, cp.constraints.Inequality):
        left, right = constraint.args
        side, place = (right, "larger") if left.is_convex() else (left, "smaller")
        return f"{where} the {place} side {text_of(side)} is {_curvature(side)}"
    return f"{where} {text_of(curved[0])} is {_curvature(curved[0])} and must be affine"


def _curvature(expression: cp.Expression) -> str:
    return "affine" if expression.is_affine() else "convex" if expression.is_convex() else "concave"


def _unknown(part: cp.Expression) -> str:
    pieces = [f"{text_of(arg)} is {_curvature(arg)}" for arg in part.args if not arg.is_constant()]
    return f"{text_of(part)} is neither convex nor concave ({'; '.join(dict.fromkeys(pieces))})"


def _smallest_unknown(expression: cp.Expression) -> cp.Expression | None:
    if expression.is_dcp():
        return None
    inner = next((arg for arg in expression.args if not arg.is_dcp()), None)
    return expression if inner is None else _smallest_unknown(inner)
