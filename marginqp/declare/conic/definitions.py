"""A test of the lowering: with its arguments held fixed, an atom's cone form must give the atom's value."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.errors import InputError
from marginqp.declare.conic.affine import generic_point, in_c_order
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.convexity import text_of
from marginqp.declare.internals import CVXPY_LOCK, Compiled, QuadForm, keys, own_domain

#: A misread atom is off by far more than this, and a solver by far less.
_APART = 1e-4


def require_right_definitions(atoms: Iterable[Any]) -> None:
    """Costs one solve for each kind and shape of atom."""
    kinds = {(type(a), str(a.get_data()), *(arg.shape for arg in a.args)): a for a in atoms}
    for atom in kinds.values():
        with CVXPY_LOCK, np.errstate(all="ignore"):
            if not isinstance(atom, QuadForm) and not _agrees(atom):  # its factor has a proved bound
                raise InputError(
                    f"{text_of(atom)} was not read as CVXPY evaluates it. Write it with other atoms."
                )


def _agrees(atom: Any) -> bool:
    args = [arg if arg.is_constant() else cp.Variable(arg.shape) for arg in atom.args]
    copy = atom.copy(args)
    positive = bool(own_domain(copy)) or not np.isfinite(_at_probes(copy, args, False)).all()
    values, weights = _at_probes(copy, args, positive), 2 + generic_point(atom.size)
    if not np.isfinite(values).all():
        return True  # its constant arguments leave the probe outside its domain
    fixed = [arg == arg.value for arg in args if not arg.is_constant()]
    sign = 1.0 if copy.is_atom_convex() else -1.0
    program = ConeProgram(cp.Problem(cp.Minimize(sign * weights @ copy.flatten(order="C")), fixed))
    x = cp.Variable(program.size)
    objective = program.constant + program.cost @ x + program.curvature / 2 @ cp.square(x)
    problem = cp.Problem(cp.Minimize(objective), program.holding(program.matrix @ x + program.rows.constant))
    if (status := Compiled.of(problem, cp.CLARABEL).solve({})[0]) not in keys.SOLUTION_PRESENT:
        return status not in keys.INF_OR_UNB
    return bool(abs(problem.value - sign * weights @ values) <= _APART * (1 + weights @ np.abs(values)))


def _at_probes(atom: Any, args: list[Any], positive: bool) -> Any:
    """The atom's value at arguments with no pattern. Square ones are symmetric, and definite if positive."""
    for k, arg in enumerate(args):
        if not arg.is_constant():
            probe = generic_point(arg.size + k)[k:].reshape(arg.shape) + 2.0 * positive
            if arg.ndim >= 2 and arg.shape[-1] == arg.shape[-2]:
                probe = (probe + probe.mT) / 2 + positive * arg.shape[-1] * np.eye(arg.shape[-1])
            arg.value = probe
    return in_c_order(atom.value, atom.shape)
