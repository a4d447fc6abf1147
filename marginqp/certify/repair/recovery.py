"""Solves that supply what an answer left out. Their results are audited like any other."""

import math
import time
from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from marginqp.certify.cone_audit.point import ConePoint
from marginqp.core.arrays import Mask, Vector, ratios
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.conic.solver_forms import SolverForm, solver_forms
from marginqp.declare.internals import CVXPY_LOCK, Compiled, keys

_TOLERANCES = ("tol_gap_abs", "tol_gap_rel", "tol_feas", "tol_infeas_abs", "tol_infeas_rel")
#: The weight of a proximal term, as a share of the Lagrangian's size.
_PROXIMAL = 1e-3


def solved(
    problem: cp.Problem, deadline: float = math.inf, vertex: bool = False, accuracy: float = 1e-13
) -> bool:
    """Whether a solver, asked for all that it can give, left a point in the problem's variables."""
    if (seconds := deadline - time.perf_counter()) <= 0:
        return False
    solver, options = (cp.HIGHS, {}) if vertex else (cp.CLARABEL, dict.fromkeys(_TOLERANCES, accuracy))
    try:
        status = Compiled.of(problem, solver).solve(options | {"time_limit": seconds})[0]
    except (cp.SolverError, ValueError):
        return False
    values = [variable.value for variable in problem.variables()]
    return status in keys.SOLUTION_PRESENT and all(np.isfinite(value).all() for value in values)


def optimal_points(program: ConeProgram, deadline: float = math.inf) -> Iterator[tuple[Vector, Vector]]:
    """Attempts at an optimal (x, z)."""
    for form in solver_forms(program):
        if solved(form.problem, deadline) and (point := form.point()) is not None:
            yield point
    if program.polyhedral and not program.curvature.any():  # the simplex method can follow a slight slope
        form = SolverForm(program)
        if solved(form.problem, deadline, vertex=True) and (point := form.point()) is not None:
            yield point


def best_with(program: ConeProgram, x: Vector, fixed: Mask, deadline: float = math.inf) -> Vector | None:
    """x with the best values for the entries that are not fixed."""
    matrix, free = program.matrix, np.flatnonzero(~fixed)
    with CVXPY_LOCK:
        v = cp.Variable(len(free))
        rows = matrix[:, free] @ v + program.at(np.where(fixed, x, 0.0))
        moving = program.whole_cones(abs(matrix) @ ~fixed + 0.0) > 0
        objective = program.cost[free] @ v + program.curvature[free] / 2 @ cp.square(v)
        problem = cp.Problem(cp.Minimize(objective), program.holding(rows, moving))
    if not solved(problem, deadline):
        return None
    x = x.copy()
    x[free] = v.value
    return x


def hidden_multipliers(point: ConePoint, z: Vector, has_x: Mask, has_z: Mask) -> tuple[Vector, Vector] | None:
    """(x, z) that minimise the Lagrangian of the given multipliers, subject to the other rows.

    A weak proximal term on the given entries of x keeps that value finite when those multipliers are slightly
    off.
    """
    program = point.program
    size = abs(point.objective) + float(np.abs(z * has_z) @ point.magnitudes) or 1.0
    proximal = ratios(
        has_x * _PROXIMAL * size / has_x.sum(), np.where(point.sizes > 0, point.sizes, 1.0) ** 2
    )
    cost = program.cost - program.transposed_times(z * has_z) - proximal * point.x
    form = SolverForm(program, objective=(cost / size, (program.curvature + proximal) / size), without=has_z)
    found = form.point() if solved(form.problem) else None
    return None if found is None else (found[0], found[1] * size)
