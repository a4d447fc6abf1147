"""Finds the smooth losses of the table in an expression tree, by comparing it with each one's own tree."""

from functools import cache, lru_cache
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.declare.internals import CVXPY_LOCK, settings_of
from marginqp.problem.losses import CURVES, Curve


def curve_at(node: Any) -> tuple[Curve, cp.Expression] | None:
    """(curve, s), if the node is `curve.in_cvxpy(cp, s)` for one of `CURVES`."""
    for curve in CURVES.values():
        if isinstance(node, _outermost_atom(curve)):
            pattern, placeholder = _pattern(curve, node.shape)
            arguments: list[cp.Expression] = []
            if _matches(node, pattern, placeholder, arguments):
                return curve, arguments[0]
    return None


@cache
def _outermost_atom(curve: Curve) -> Any:
    return type(_pattern(curve, (2,))[0])


@lru_cache(maxsize=8)
def _pattern(curve: Curve, shape: tuple[int, ...]) -> tuple[cp.Expression, cp.Variable]:
    """The curve's tree, and the variable that is in the place of its argument."""
    with CVXPY_LOCK:
        placeholder = cp.Variable(shape)
        return curve.in_cvxpy(cp, placeholder), placeholder


def _matches(node: Any, pattern: Any, placeholder: cp.Variable, arguments: list[cp.Expression]) -> bool:
    """Adds to `arguments` what stands in each place of the placeholder, which must be one expression."""
    if node.shape != pattern.shape:
        return False
    if pattern is placeholder:
        arguments.append(node)
        return node is arguments[0]
    if pattern.is_constant():
        return node.is_constant() and np.array_equal(node.value, pattern.value)
    return (
        type(node) is type(pattern)
        and len(node.args) == len(pattern.args)
        and settings_of(node) == settings_of(pattern)
        and all(_matches(*pair, placeholder, arguments) for pair in zip(node.args, pattern.args, strict=True))
    )
