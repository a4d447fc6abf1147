"""Where a cone program has many optimal multipliers, those nearest to the ones that someone gave."""

import math
import time
from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.certify.repair.recovery import solved
from marginqp.core.arrays import Matrix, Vector, ratios, scale_rows
from marginqp.declare.conic import cones
from marginqp.declare.internals import CVXPY_LOCK

#: The weight of a squared relative distance against the dual's relative gap. A distance of root tol then
#: costs less than a gap of tol.
_NEARNESS = 0.1
#: Clarabel may end with an error where it cannot reach the accuracy asked, so these are tried in turn.
_ACCURACIES = 1e-13, 1e-11, 1e-9
#: The share of the allowed gap that a move may use up.
_GAP_SHARE = 1e-5


def multipliers_near(optimal: Residuals, matrix: Matrix, change: Vector, deadline: float) -> Iterator[Vector]:
    """Attempts at an optimal z for which `matrix @ (z - optimal.z)` is nearest to the `change`."""
    if (z := _by_linear_program(optimal, matrix, change, deadline)) is not None:
        yield z
    if not optimal.program.polyhedral and (z := _by_dual(optimal, matrix, change, deadline)) is not None:
        yield z


def _by_linear_program(optimal: Residuals, matrix: Matrix, change: Vector, deadline: float) -> Vector | None:
    """Moves that keep the KKT conditions at the same x. A curved cone's multiplier only stretches."""
    from scipy.optimize import linprog

    program, point, z = optimal.program, optimal.point, optimal.z
    near, terms = math.sqrt(point.tol), program.magnitudes(point.sizes)
    size = abs(point.objective) or point.objective_terms
    equation, inequality = (program.where(cone=cone) for cone in (cones.ZeroCone, cones.NonNegativeCone))
    free = equation | (inequality & (point.lowered <= near * terms))
    free[program.bounds.rows] = False  # the slopes stand for those multipliers

    # One unknown for each free row, in that row's natural unit, and one for each curved cone.
    rows = np.flatnonzero(free)
    units = size / np.where(terms > 0, terms, 1.0)[rows]
    identity = sp.eye_array(len(z), format="csc")
    moves, least = [identity[:, rows] * units], [np.where(equation[rows], -np.inf, -z[rows] / units)]
    for block, span in zip(program.blocks, program.spans, strict=True):
        if not isinstance(block.cone, cones.ZeroCone | cones.NonNegativeCone):
            count, width = block.layout.shape
            moves.append((identity[:, span] * z[span]) @ sp.kron(sp.eye_array(count), np.ones((width, 1))))
            least.append(np.full(count, -1.0))
    basis = sp.hstack(moves, "csr")
    if not basis.shape[1]:
        return z

    # The slope in an entry stays as it is, unless a bound on the entry holds against it.
    falls = program.matrix.T @ basis
    sizes = abs(falls).sum(axis=1)
    falls = scale_rows(sp.csr_array(falls), ratios(sizes > 0, sizes))
    slopes = ratios(optimal.slopes * (sizes > 0), sizes)
    at_lower, at_upper = np.abs(point.x - program.box) <= near * point.sizes
    # Under a square, a slope of r costs the gap r^2 / (2 curvature). A little of that absorbs rounding.
    play = ratios(
        np.sqrt(_GAP_SHARE * point.tol * size * program.curvature / program.size) * (sizes > 0), sizes
    )
    most_fall = (play + np.where(at_lower, np.maximum(slopes, 0), 0.0))[~at_upper]
    most_rise = (play + np.where(at_upper, np.maximum(-slopes, 0), 0.0))[~at_lower]

    # Further unknowns bound the distance in each entry, and their sum is minimised.
    effect, distances = matrix @ basis, -sp.eye_array(len(change))
    table = [[falls[~at_upper], None], [-falls[~at_lower], None], [effect, distances], [-effect, distances]]
    lower = np.concatenate([*least, np.zeros(len(change))])
    found = linprog(
        np.append(np.zeros(basis.shape[1]), np.ones(len(change))),
        sp.block_array(table),
        np.concatenate([most_fall, most_rise, change, -change]),
        bounds=np.column_stack([lower, np.full(len(lower), np.inf)]),
        options={"time_limit": max(deadline - time.perf_counter(), 0.0)},
    )
    return z + basis @ found.x[: basis.shape[1]] if found.success else None


def _by_dual(optimal: Residuals, matrix: Matrix, change: Vector, deadline: float) -> Vector | None:
    """The dual, with the distance in its objective. It is less accurate, but may turn a cone's multiplier."""
    program, size = optimal.program, abs(optimal.point.objective) or optimal.point.objective_terms
    curved, flat = np.flatnonzero(program.curvature), np.flatnonzero(program.curvature == 0)
    with CVXPY_LOCK:
        z = cp.Variable(matrix.shape[1])
        slopes = program.cost - program.matrix.T @ z
        negated_dual = program.rows.constant @ z
        if len(curved):
            negated_dual += (0.5 / program.curvature[curved]) @ cp.square(slopes[curved])
        constraints = program.holding(z, dual=True) + ([slopes[flat] == 0] if len(flat) else [])
        distance = cp.sum_squares(matrix @ z - (matrix @ optimal.z + change))
        problem = cp.Problem(cp.Minimize(negated_dual / size + _NEARNESS * distance), constraints)
    return z.value if any(solved(problem, deadline, accuracy=each) for each in _ACCURACIES) else None
