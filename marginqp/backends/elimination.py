"""Our interior-point method on a declaration that is an LP or a QP, and not a composite form."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from marginqp.backends.base import Backend, Request
from marginqp.backends.cvxpy_solver import STATUSES
from marginqp.declare import cones
from marginqp.declare.formulation import Task
from marginqp.declare.lowering import Role
from marginqp.results.candidate import Candidate
from marginqp.solvers.general_qp import Limits, Program, solve_program


@dataclass(frozen=True)
class Elimination(Backend):
    """The algorithm of `mq.InteriorPoint` on a declared LP or QP, with no call to CVXPY's compiler."""

    name = "interior_point"

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        began, source = time.perf_counter(), task.lifted.program
        if not source.polyhedral:
            yield self.declined(f"takes an LP or QP, which {task.formulation.name} is not. Try clarabel.")
            return
        roles = [role for role in Role if role != Role.DOMAIN]
        equal, above = (source.where(cone=cone, roles=roles) for cone in (cones.Zero, cones.NonNegative))
        rows = np.concatenate([np.flatnonzero(equal), np.flatnonzero(above)])
        M, h = -source.matrix[rows], source.rows.constant[rows]
        P = sp.diags_array(source.curvature, format="csr")
        program = Program(P, source.cost, M, h, int(equal.sum()), source.constant)
        compile_seconds = time.perf_counter() - began
        for accuracy in (request.tol * 1e-2, request.tol * 1e-5):
            answer = solve_program(program, Limits(max(accuracy, 1e-15), deadline=request.deadline))
            status, z = STATUSES[answer.status], np.zeros(len(equal))
            z[rows] = answer.z
            has_point = answer.status in ("optimal", "inaccurate", "limit")
            candidate = task.lifted.candidate(status, answer.x, z) if has_point else Candidate(status)
            route = f"{self.name} at {accuracy:.0e} ({answer.structure})"
            yield replace(
                candidate, route=route, iterations=answer.iterations, compile_seconds=compile_seconds
            )
            if answer.status != "optimal":
                return
            compile_seconds = 0.0
