"""Our interior-point method on a declaration that is an LP, a QP or an SOCP, and not a composite form."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.backends.base import Backend, Request
from marginqp.core.arrays import Index
from marginqp.declare.conic import cones
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.solvers.conic.problem import ConicForm, StoppingRule
from marginqp.solvers.conic.runs import solve_program

#: For each entry of the matrix: the seconds before the first step, and those that an audit takes.
_SET_UP_SECONDS, _AUDIT_SECONDS = 4e-8, 1.2e-7
#: The seconds by which the audit may pass the deadline.
_GRACE = 0.2
#: The most that a solve and its audit hold for each entry.
_BYTES = 78
#: CVXPY's word for each status of a `ConicAnswer`.
STATUSES = {
    "optimal": cp.OPTIMAL,
    "inaccurate": cp.OPTIMAL_INACCURATE,
    "limit": cp.USER_LIMIT,
    "failed": cp.SOLVER_ERROR,
    "infeasible": cp.INFEASIBLE,
    "unbounded": cp.UNBOUNDED,
    "infeasible_inaccurate": cp.INFEASIBLE_INACCURATE,
    "unbounded_inaccurate": cp.UNBOUNDED_INACCURATE,
}


@dataclass(frozen=True)
class Elimination(Backend):
    """The algorithm of `mq.InteriorPoint` on a declaration, with no call to CVXPY's compiler."""

    screening: bool = True
    name = "interior_point"

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        began, source = time.perf_counter(), task.conic.program
        if not source.second_order:
            name = task.formulation.name
            yield self.declined(
                f"takes an LP, a QP or second-order cones, and {name} needs more. Try clarabel."
            )
            return
        # The audit needs time too, though it may run a little past the deadline.
        reserve = _AUDIT_SECONDS * source.entries - _GRACE
        deadline = request.deadline - max(0.0, min(reserve, request.seconds_left / 2))
        if time.perf_counter() + _SET_UP_SECONDS * source.entries > deadline + _GRACE:
            message = "It leaves no time for a first step."
            yield Candidate(STATUSES["limit"], message=message, route=self.name, iterations=0, timed_out=True)
            return
        program, rows = _standard_form(source)
        compile_seconds = time.perf_counter() - began
        for accuracy, screening in ((request.tol * 1e-2, self.screening), (request.tol * 1e-5, False)):
            limits = StoppingRule(max(accuracy, 1e-15), deadline=deadline, enough=10 * accuracy)
            answer = solve_program(program, limits, screening)
            status, z = STATUSES[answer.status], np.zeros(len(source.rows.constant))
            z[rows] = answer.z
            has_point = answer.status in ("optimal", "inaccurate") or (
                answer.status == "limit" and answer.iterations
            )
            candidate = task.conic.candidate(status, answer.x, z) if has_point else Candidate(status)
            route = f"{self.name} at {accuracy:.0e} ({answer.structure})"
            candidate = replace(candidate, timed_out=limits.expired)
            yield replace(
                candidate, route=route, iterations=answer.iterations, compile_seconds=compile_seconds
            )
            if answer.status != "optimal" and answer.error > limits.enough:
                return
            compile_seconds = 0.0


def _standard_form(source: ConeProgram) -> tuple[ConicForm, Index]:
    """The program as the solver takes it, and the source's number for each of its rows."""
    source.require_memory("The interior-point method", _BYTES)
    roles = [role for role in Role if role != Role.DOMAIN]
    kinds = [
        source.where(cone=cone, roles=roles)
        for cone in (cones.ZeroCone, cones.NonNegativeCone, cones.SecondOrderCone)
    ]
    rows = np.concatenate([np.flatnonzero(kind) for kind in kinds])
    curved = [
        b.layout.shape for b in source.blocks if isinstance(b.cone, cones.SecondOrderCone) and b.role in roles
    ]
    counts, widths = np.array(curved, dtype=np.intp).reshape(-1, 2).T
    M, P = source.matrix[rows], sp.diags_array(source.curvature, format="csr")
    np.negative(M.data, out=M.data)
    h, equalities = source.rows.constant[rows], int(kinds[0].sum())
    return ConicForm(P, source.cost, M, h, equalities, source.constant, np.repeat(widths, counts)), rows
