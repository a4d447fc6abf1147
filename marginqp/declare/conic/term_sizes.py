"""The size of an expression's terms as the user wrote them, free of the constants in atoms' definitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.declare.conic.affine import in_c_order
from marginqp.declare.conic.lowering import matrix_arguments
from marginqp.declare.internals import AffAtom


def evaluated(node: Any, values: Mapping[int, Any], seen: dict[int, Any]) -> Any:
    """By CVXPY's arithmetic, with each variable's value taken from `values` by its id."""
    if isinstance(node, cp.Variable):
        return values[node.id]
    if isinstance(node, cp.Constant) or (id(node) not in seen and node.is_constant()):
        return node.value
    if id(node) not in seen:
        args = [evaluated(arg, values, seen) for arg in node.args]
        value = _numeric(node, args)
        if not isinstance(node, AffAtom) and not np.isfinite(value).all():
            # Just outside the atom's domain, by an amount that the domain's own rows report.
            value = value if matrix_arguments(node) else _numeric(node, [np.maximum(a, 0.0) for a in args])
        seen[id(node)] = node, value
    return seen[id(node)][1]


def _numeric(node: Any, args: list[Any]) -> Any:
    try:
        return in_c_order(node.numeric(args), node.shape).reshape(node.shape)
    except np.linalg.LinAlgError:  # a singular matrix has no inverse
        return np.full(node.shape, np.nan)


@dataclass(frozen=True, eq=False)
class TermSizes:
    """An atom counts as its value, plus its change per `step` as its arguments move by `step` of their size.

    That change is the greatest along a few directions, so it errs on the small side.
    """

    #: By each variable's id: its value, and the size that it counts for.
    values: Mapping[int, Any]
    sizes: Mapping[int, Any]
    step: float
    #: Otherwise only a change that would help to meet a constraint counts.
    either_way: bool = False
    _values: dict[int, Any] = field(default_factory=dict)
    _terms: dict[int, Any] = field(default_factory=dict)

    def of(self, node: Any) -> Any:
        if isinstance(node, cp.Variable):
            return self.sizes[node.id]
        if node.is_constant():
            return abs(node.value)
        if id(node) not in self._terms:
            affine = isinstance(node, AffAtom)
            terms = _numeric(node, [self.of(arg) for arg in node.args]) if affine else self._of_atom(node)
            self._terms[id(node)] = node, np.abs(terms)
        return self._terms[id(node)][1]

    def _of_atom(self, atom: Any) -> Any:
        value, change = evaluated(atom, self.values, self._values), np.zeros(atom.shape)
        if not self.step:
            return value
        args = [evaluated(arg, self.values, self._values) for arg in atom.args]
        reaches = [None if arg.is_constant() else self.step * self.of(arg) for arg in atom.args]
        for move in _MOVES:
            moved = [a if reach is None else move(a, reach) for a, reach in zip(args, reaches, strict=True)]
            gain = (value - _numeric(atom, moved)) * (1 if atom.is_atom_convex() else -1)
            gain = np.abs(gain) if self.either_way else gain
            change = np.maximum(change, np.where(np.isfinite(gain), gain, 0.0))
        return np.abs(value) + change / self.step


_MOVES = (
    lambda arg, reach: arg + reach,
    lambda arg, reach: arg - reach,
    lambda arg, reach: arg - np.clip(arg, -reach, reach),
)
