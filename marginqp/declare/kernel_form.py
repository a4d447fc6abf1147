"""Whether a declaration means the same in a kernel's feature space.

A kernel fixes inner products and no coordinates. So w, and `m.combination(a)`, may appear only in the margins
and in Euclidean norms; the optimal w then lies in the span of the points, which is where it is sought.
"""

from enum import Enum, auto
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.errors import InputError
from marginqp.declare import internals as atoms
from marginqp.declare.convexity import text_of
from marginqp.declare.model import KERNEL_REMEDY, Symbols


class _Dependence(Enum):
    #: The same in any coordinates.
    INVARIANT = auto()
    #: A vector in feature space.
    VECTOR = auto()
    #: The squares of such a vector's coordinates.
    SQUARES = auto()


def require_kernel_form(problem: cp.Problem, model: Symbols) -> None:
    vectors = [model.leaf("w"), *(combination for _, combination in model.combinations)]
    vectors += [columns for flat, columns in model.in_columns if any(flat is each for each in vectors)]
    known = dict.fromkeys(map(id, [*vectors, *model.further_combinations]), _Dependence.VECTOR)
    known |= dict.fromkeys(map(id, model.further_scores), _Dependence.INVARIANT)
    for part in (problem.objective, *problem.constraints):
        _kind(part, known, model.refusal)
    if model.uses("d"):
        raise InputError(f"{model.refusal}, and it counts them with m.d. {KERNEL_REMEDY}")


def _kind(node: Any, known: dict[int, _Dependence], refusal: str) -> _Dependence:
    if id(node) not in known:
        if (found := _combined(node, [_kind(arg, known, refusal) for arg in node.args])) is None:
            raise InputError(f"{refusal}, and {text_of(node)} depends on them. {KERNEL_REMEDY}")
        known[id(node)] = found
    return known[id(node)]


def _combined(node: Any, kinds: list[_Dependence]) -> _Dependence | None:
    """The kind of a node, given its arguments'. None if it depends on the coordinates."""
    found = set(kinds) - {_Dependence.INVARIANT}
    if not found:
        return _Dependence.INVARIANT
    kind = found.pop()
    if isinstance(node, atoms.AddExpression | atoms.NegExpression | cp.reshape):
        return kind if len(set(kinds)) == 1 and max(node.shape, default=1) == node.size else None
    if isinstance(node, cp.multiply | atoms.DivExpression):
        factor = node.args[1 - kinds.index(kind)]
        return kind if factor.is_constant() and np.ptp(factor.value) == 0 else None
    if kind == _Dependence.SQUARES:
        return _Dependence.INVARIANT if isinstance(node, atoms.Sum) and node.size == 1 else None
    if atoms.is_square(node):
        return _Dependence.SQUARES
    if isinstance(node, cp.SOC):
        return _Dependence.INVARIANT if node.args[0].size == 1 else None
    euclidean = isinstance(node, cp.quad_over_lin) or atoms.is_euclidean_norm(node)
    return _Dependence.INVARIANT if euclidean and node.size == 1 else None
