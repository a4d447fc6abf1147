"""Every use of CVXPY's non-public API, but for walking an expression by `args`, `copy` and `numeric`."""

import copy
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy import settings as keys
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.conj import conj
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.reductions.solution import Solution as SolverSolution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from cvxpy.reductions.solvers.qp_solvers.daqp_qpif import DAQP
from cvxpy.reductions.solvers.solver import Solver

from marginqp.core.forks import forks_wait, lock_freed_by_forks
from marginqp.core.stopping import checkpoint, in_process, in_thread

__all__ = [
    "AddExpression",
    "AffAtom",
    "ConicSolver",
    "DivExpression",
    "Elementwise",
    "HuberAtom",
    "MulExpression",
    "NegExpression",
    "Pnorm",
    "Power",
    "Promote",
    "QuadForm",
    "Solver",
    "SolverSolution",
    "Sum",
    "Wrap",
    "keys",
]

#: CVXPY 1.9 and 1.10 name this class differently.
HuberAtom = type(cp.huber(0.0))

#: Atoms that only pick and arrange the entries of their arguments.
ARRANGING = (
    *(Concatenate, Hstack, Promote, Vstack, Wrap, broadcast_to, cp.reshape, cp.transpose),
    *(diag_mat, diag_vec, index, special_index),
)

#: CVXPY 1.9 defines these wrongly along an axis of an array that has three or more.
_OF_MATRICES_ONLY = (Pnorm, cp.norm1, cp.log_sum_exp)

EQUALITIES = (cp.constraints.Equality, cp.constraints.Zero)
ENTROPIES = (cp.entr, cp.rel_entr, cp.kl_div)
#: The attributes of a variable that only bound its entries.
BOUNDING = frozenset({"nonneg", "pos", "nonpos", "neg", "bounds"})
#: Rounding may put the argument of an entropy this far below 0, where it counts as 0.
_OUTSIDE_BY_ROUNDING = 1e-12

DAQP_OPTIONS: tuple[str, ...] = DAQP.ALLOWED_SOLVER_OPTS

#: CVXPY numbers its variables from one unguarded counter, so one thread at a time declares or compiles.
CVXPY_LOCK = lock_freed_by_forks()

#: A solver is soon done with fewer coefficients than this, so it runs in the caller's thread.
_FEW_COEFFICIENTS = 50_000
#: These solvers are quicker, and may have five times as many.
_FEW_FOR = dict.fromkeys((cp.OSQP, cp.SCS, cp.PIQP), 5 * _FEW_COEFFICIENTS)
#: Each row and each column counts for this many coefficients.
_COST_OF_A_ROW = 30


def is_solver(value: Any) -> bool:
    return isinstance(value, Solver)


def multipliers_of(constraint: cp.Constraint) -> list[Any]:
    """One value for each of the cone's parts, in its shape, which `dual_value` does not always keep."""
    return [variable.value for variable in constraint.dual_variables]


def rebuilt(constraint: cp.Constraint, args: Sequence[cp.Expression]) -> cp.Constraint:
    """A new constraint of the same kind. The last of a constraint's data is its id."""
    return type(constraint)(*args, *constraint.get_data()[:-1])


def id_of_source(constant: cp.Constant) -> int:
    """The id of the array that a constant was made from. CVXPY 1.9 keeps a view of it, and 1.10 a copy."""
    return getattr(constant, "_value_source_id", None) or id(getattr(constant.value, "base", None))


def is_square(expression: cp.Expression) -> bool:
    return isinstance(expression, Power) and expression.p.value == 2


def is_identity(expression: cp.Expression) -> bool:
    """Whether it returns its argument, where that is real."""
    return isinstance(expression, conj | cp.real) or (
        isinstance(expression, Power) and expression.p.value == 1
    )


def is_euclidean_norm(expression: cp.Expression) -> bool:
    return isinstance(expression, Pnorm) and expression.p == 2


def settings_of(atom: Any) -> list[Any]:
    """What an atom has besides its arguments, such as a power's exponent, in a form that can be compared."""
    return [np.asarray(getattr(each, "value", each)).tolist() for each in atom.get_data() or ()]


def attributes_of(variable: cp.Variable) -> set[str]:
    """Those that are set, such as "nonneg"."""
    return {name for name, value in variable.attributes.items() if value is not None and value is not False}


def bounds_of(variable: cp.Variable) -> list[tuple[float, Any]]:
    """(sign, bound) for each constraint sign * variable <= sign * bound that its attributes stand for."""
    given, bounds = attributes_of(variable), list[tuple[float, Any]]()
    if given & {"nonneg", "pos"}:
        bounds.append((-1.0, 0.0))
    if given & {"nonpos", "neg"}:
        bounds.append((1.0, 0.0))
    if "bounds" in given:
        bounds += zip((-1.0, 1.0), variable.bounds or (), strict=True)
    return [(sign, bound) for sign, bound in bounds if bound is not None]


def sides_of(constraint: cp.Constraint) -> tuple[Any, Any] | None:
    """The smaller and the larger side of an inequality or an equality. None for a cone."""
    if isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
        return constraint.args[0], constraint.args[1]
    if isinstance(constraint, cp.constraints.NonNeg):
        return cp.Constant(0.0), constraint.args[0]
    return (constraint.args[0], cp.Constant(0.0)) if isinstance(constraint, cp.constraints.Zero) else None


def value_at(node: Any, leaves: Mapping[int, Any], rows: Any = None) -> Any:
    """An expression by CVXPY's own arithmetic, with each variable's value taken from `leaves` by its id.

    `rows` evaluates it on other rows than it was declared on: each constant vector is taken at these entries.
    """
    if isinstance(node, cp.Variable):
        return leaves[node.id]
    if not node.args:
        value = node.value
        return value if rows is None or not value.ndim else value.take(rows)
    args = [value_at(arg, leaves, rows) for arg in node.args]
    if rows is not None and isinstance(node, Promote):
        return args[0]
    if isinstance(node, ENTROPIES):
        args[0] = np.where(args[0] > -_OUTSIDE_BY_ROUNDING, np.maximum(args[0], 0.0), args[0])
    return node.numeric(args)


def as_cones(atom: cp.Expression, args: list[Any]) -> tuple[cp.Expression, list[cp.Constraint]] | None:
    """CVXPY's definition of one atom by cone constraints, with no inferred bounds. None if it has none."""
    if isinstance(atom, Power) and atom.approx_error:  # its value has the exponent that was given
        atom = cp.power(atom.args[0], atom.p.value, approx=False)
    define = CANON_METHODS.get(type(atom))
    # These hold problems of their own. CVXPY 1.10 renamed the first to the second.
    if type(atom).__name__ in ("perspective", "PerspectiveAtom", "SuppFuncAtom"):
        return None
    if define is None:
        return None
    if isinstance(atom, _OF_MATRICES_ONLY) and args[0].ndim > 2 and atom.axis is not None:
        return _along_columns(atom, args[0])
    value, constraints = define(atom.copy(args), args)
    return value, [_in_one_dimension(constraint) for constraint in constraints]


def _along_columns(atom: Any, array: Any) -> tuple[cp.Expression, list[cp.Constraint]] | None:
    """`as_cones` of a reduction along some axes of an array, as one along the columns of a matrix."""
    reduced = (np.atleast_1d(atom.axis) % array.ndim).tolist()
    kept = [axis for axis in range(array.ndim) if axis not in reduced]
    matrix = cp.transpose(array, reduced + kept).reshape((array.size // atom.size, atom.size), order="C")
    by_columns = copy.copy(atom)
    by_columns.axis, by_columns.keepdims = 0, False
    defined = as_cones(by_columns.copy([matrix]), [matrix])
    return defined and (defined[0].reshape(atom.shape, order="C"), defined[1])


def _in_one_dimension(constraint: cp.Constraint) -> cp.Constraint:
    """CVXPY 1.9 returns the multipliers of a matrix of exponential cones out of order."""
    if isinstance(constraint, cp.ExpCone) and constraint.args[0].ndim > 1:
        return cp.ExpCone(*(arg.flatten(order="C") for arg in constraint.args))
    return constraint


def free_entries(variable: cp.Variable) -> Any:
    """Where a diagonal or sparse variable may differ from 0. None for any other."""
    if variable.attributes["diag"]:
        return np.eye(variable.shape[0], dtype=bool)
    if variable.sparse_idx is None:
        return None
    free = np.zeros(variable.shape, dtype=bool)
    free[tuple(variable.sparse_idx)] = True
    return free


def own_domain(atom: cp.Expression) -> list[cp.Constraint]:
    """Where the atom is finite, without the domains of its arguments."""
    return atom._domain()


@dataclass(frozen=True)
class Compiled:
    """`Problem.solve` in two steps that can be timed apart, with no warnings and no warm start."""

    problem: cp.Problem
    data: dict[str, Any]
    chain: Any
    inverse: Any
    #: Whether a long solve runs in a forked process, which is killed to stop it.
    own_process: bool = False

    @classmethod
    def of(cls, problem: cp.Problem, solver: Any, options: dict[str, Any] | None = None) -> "Compiled":
        """CVXPY reads some options, such as `use_quad_obj`, while it compiles."""
        with CVXPY_LOCK, np.errstate(all="ignore"):
            return cls(problem, *problem.get_problem_data(solver, solver_opts=dict(options or {})))

    def solve(self, options: dict[str, Any]) -> tuple[str, int | None]:
        """Set the problem's values, if the solver gives any. Returns its status and iteration count."""
        multipliers = [v for constraint in self.problem.constraints for v in constraint.dual_variables]
        for variable in (*self.problem.variables(), *multipliers):
            variable.save_value(None)  # or a solver that fails would seem to return the last one's answer
        checkpoint()
        work, name = partial(self._solution, options), self.chain.solver.name()
        matrices = [part for part in self.data.values() if sp.issparse(part)]
        size = sum(M.nnz + _COST_OF_A_ROW * sum(M.shape) for M in matrices)
        if size < _FEW_FOR.get(name, _FEW_COEFFICIENTS):
            solution = work()
        elif self.own_process or (name == cp.CLARABEL and options.get("max_threads") == 1):
            solution = in_process(work)
        else:  # Clarabel's and HiGHS's pools of threads would not survive a fork
            solution = in_thread(forks_wait(False)(work) if name in (cp.CLARABEL, cp.HIGHS) else work)
        if solution.status in keys.SOLUTION_PRESENT + keys.INF_OR_UNB:
            self.problem.unpack(solution)
        return solution.status, solution.attr.get(keys.NUM_ITERS)

    def _solution(self, options: dict[str, Any]) -> SolverSolution:
        raw = self.chain.solve_via_data(self.problem, self.data, False, False, dict(options))
        if _interrupted(raw):
            signal.raise_signal(signal.SIGINT)
        solution = self.chain.invert(raw, self.inverse)
        solution.attr.pop(keys.EXTRA_STATS, None)  # the solver's own objects cannot leave a process
        return solution


def _interrupted(raw: Any) -> bool:
    """OSQP and SCS catch Ctrl-C themselves, and only say so in a status that CVXPY reads as an error."""
    info = raw.get("info") if isinstance(raw, dict) else getattr(raw, "info", None)
    status = info.get("status") if isinstance(info, dict) else getattr(info, "status", None)
    return isinstance(status, str) and "interrupted" in status
