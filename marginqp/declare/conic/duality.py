"""`dualize`: the Lagrange dual of a convex CVXPY problem."""

import cvxpy as cp
import numpy as np

from marginqp.core.errors import InputError
from marginqp.declare.conic import cones
from marginqp.declare.conic.definitions import require_right_definitions
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.convexity import require_convex
from marginqp.declare.internals import CVXPY_LOCK


def dualize(problem: cp.Problem) -> cp.Problem:
    """The Lagrange dual of any convex CVXPY problem, in numbers.

    Use it for a problem that is no formulation, or that `derive` cannot put in symbols. The dual has the same
    optimal value wherever strong duality holds.

    Parameters
    ----------
    problem
        A convex `cp.Problem`, which is left as it is. Its parameters are taken at their present values.

    Returns
    -------
    cp.Problem
        The dual. Its variable "dual_k" holds the multipliers of constraint k, as a vector with CVXPY's signs.
        A function such as `cp.abs`, or an attribute such as `nonneg=True`, stands for constraints too. Their
        multipliers are "hidden_0", "hidden_1" and so on.

    Raises
    ------
    InputError
        If the problem is not convex, or has a part that cannot be written with cones.
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"dualize takes a cp.Problem, not {type(problem).__name__}.")
    require_convex(problem, "The problem")
    program = ConeProgram(problem)
    require_right_definitions(program.lowering.defined)
    with CVXPY_LOCK:
        multipliers, constraints, rows, hidden = [], [], list[int](), 0
        for block, span in zip(program.blocks, program.spans, strict=True):
            if block.role == Role.DOMAIN:
                continue
            written = block.role == Role.CONSTRAINT
            name = f"dual_{program.number_of(block.owner)}" if written else f"hidden_{hidden}"
            hidden += not written
            multipliers.append(z := cp.Variable(block.layout.size, name=name))
            rows += range(span.start, span.stop)
            linear = isinstance(block.cone, cones.ZeroCone | cones.NonNegativeCone)
            points = z if linear else z.reshape(block.layout.shape, order="C")
            constraints += block.cone.dual_holding(points)

        # The Lagrangian's slope must vanish where there is no curvature, and costs a square elsewhere.
        z = cp.hstack(multipliers) if rows else cp.Variable(1, name="unused")
        transposed = program.matrix[rows].T.tocsr() if rows else np.zeros((program.size, 1))
        value = program.constant - (program.rows.constant[rows] if rows else np.zeros(1)) @ z
        for variable in program.lowering.variables:
            entries = np.arange(program.size)[program.places[variable.id]]
            if len(flat := entries[program.curvature[entries] == 0]):
                stationary = transposed[flat] @ z == program.cost[flat]
                constraints.append(stationary.set_label(f"stationarity in {variable.name()}"))
        if len(curved := np.flatnonzero(program.curvature)):
            slopes = program.cost[curved] - transposed[curved] @ z
            value = value - cp.sum_squares(cp.multiply(program.curvature[curved] ** -0.5, slopes)) / 2
        return cp.Problem(cp.Maximize(value) if program.sense > 0 else cp.Minimize(-value), constraints)
