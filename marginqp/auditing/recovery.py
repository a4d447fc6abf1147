"""Solves that supply what an answer left out. Their results are audited like any other."""

import math
import time
from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Mask, Vector
from marginqp.modeling.internals import CVXPY_LOCK, Compiled
from marginqp.modeling.posed import Posed
from marginqp.modeling.program import Program

_TOLERANCES = ("tol_gap_abs", "tol_gap_rel", "tol_feas", "tol_infeas_abs", "tol_infeas_rel")


def solved(problem: cp.Problem, deadline: float = math.inf) -> bool:
    """Whether Clarabel, asked for all that it can give, left a point in the problem's variables."""
    options = dict.fromkeys(_TOLERANCES, 1e-13) | {"time_limit": max(deadline - time.perf_counter(), 1e-4)}
    try:
        return Compiled.of(problem, cp.CLARABEL).solve(options)[0] in cp.settings.SOLUTION_PRESENT
    except cp.SolverError:
        return False


def optimal_points(program: Program, deadline: float = math.inf) -> Iterator[tuple[Vector, Vector]]:
    """Attempts at an optimal (x, z)."""
    posed = Posed(program)
    if solved(posed.problem, deadline) and (point := posed.point()) is not None:
        yield point


def best_with(program: Program, x: Vector, fixed: Mask, deadline: float = math.inf) -> Vector | None:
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
