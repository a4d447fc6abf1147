"""Our interior-point method as a CVXPY solver."""

import math
import time
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.backends.elimination import STATUSES
from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.declare.internals import ConicSolver, SolverSolution, keys
from marginqp.declare.parameters import Range
from marginqp.solvers.conic.problem import ConicAnswer, ConicForm, StoppingRule
from marginqp.solvers.conic.runs import solve_program
from marginqp.solving.conic_witness import proved_witness

_STATUSES = STATUSES | {"optimal_if_rounded": cp.OPTIMAL_INACCURATE}
_OPTIONS = {
    "tol": (1e-9, Range(0, 1)),
    "time_limit": (math.inf, Range(0, math.inf, "(]")),
    "max_iter": (400, Range(1, math.inf, "[)")),
}


class InteriorPoint(ConicSolver):
    """A solver for any LP, QP or second-order cone program: `problem.solve(solver=mq.InteriorPoint())`.

    Use it where a few variables or constraints touch everything and the rest touch a row or two, as in a
    model fitted to many rows. It finds that split and eliminates the local part. With no split it uses a
    sparse factorisation.

    It checks its answer before it says `optimal`, `infeasible` or `unbounded`. Where the check does not
    succeed, the status ends in `_inaccurate` and is only a guess.

    Parameters
    ----------
    tol
        The duality gap to reach, as a share of the objective; 1e-9 by default.
    time_limit
        Seconds. The status is then `user_limit`, with the best point so far.
    max_iter
        Steps in all; 400 by default.

    `problem.solve` takes the same options, and `verbose=True` prints each step.
    """

    SUPPORTED_CONSTRAINTS = [*ConicSolver.SUPPORTED_CONSTRAINTS, cp.SOC]  # noqa: RUF012

    def __init__(self, **options: float) -> None:
        super().__init__()
        self.options = _checked({name: default for name, (default, _) in _OPTIONS.items()} | options)
        #: Those that were given, by which a comparison names it.
        self.chosen = options

    def name(self) -> str:
        return "MARGINQP"

    def supports_quad_obj(self) -> bool:
        return True

    def import_solver(self) -> None:
        """There is nothing to install."""

    def cite(self, data: Any) -> str:
        return "@misc{marginqp, title = {marginqp: margin classifiers as convex problems}}"

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> tuple[ConicAnswer, float, float]:
        began = time.perf_counter()
        # CVXPY reads this option itself, and leaves it among the solver's.
        options = _checked(self.options | {k: v for k, v in solver_opts.items() if k != "use_quad_obj"})
        deadline = began + options["time_limit"]
        log = print if verbose else report
        limits = StoppingRule(options["tol"], int(options["max_iter"]), deadline, log, prover=proved_witness)
        program = self.program(data)
        answer = solve_program(program, limits)
        with np.errstate(all="ignore"):
            value = program.value(answer.x)
        return answer, value, time.perf_counter() - began

    def apply(self, problem: Any) -> tuple[Any, Any]:
        data, inverse = super().apply(problem)
        data[keys.OFFSET] = inverse[keys.OFFSET]  # the gap is relative to the whole objective
        return data, inverse

    def program(self, data: Any) -> ConicForm:
        q, cones = data[keys.C], data[self.DIMS]
        P = sp.csr_array(data.get(keys.P, (len(q), len(q))))
        sizes, offset = np.array(cones.soc, dtype=np.intp), float(data[keys.OFFSET])
        return ConicForm(P, q, sp.csr_array(data[keys.A]), data[keys.B], cones.zero, offset, sizes)

    def invert(self, solution: tuple[ConicAnswer, float, float], inverse_data: Any) -> SolverSolution:
        answer, value, seconds = solution
        status = _STATUSES[answer.status]
        facts = {
            keys.SOLVE_TIME: seconds,
            keys.NUM_ITERS: answer.iterations,
            keys.EXTRA_STATS: {"structure": answer.structure},
        }
        multipliers, start = {}, 0
        for constraint in (*inverse_data[self.EQ_CONSTR], *inverse_data[self.NEQ_CONSTR]):
            rows = answer.z[start : (start := start + constraint.size)]
            multipliers[constraint.id] = rows if constraint.size != 1 else float(rows[0])
        if status in keys.SOLUTION_PRESENT:
            return SolverSolution(status, value, {inverse_data[self.VAR_ID]: answer.x}, multipliers, facts)
        if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            return SolverSolution(status, math.inf, {}, multipliers, facts)
        return SolverSolution(status, -math.inf if status in keys.INF_OR_UNB else None, {}, {}, facts)

    def __repr__(self) -> str:
        return "InteriorPoint()"


def _checked(options: Mapping[str, float]) -> dict[str, float]:
    for name, value in options.items():
        if name not in _OPTIONS:
            raise InputError(f"InteriorPoint has no option {name!r}. Its options are {', '.join(_OPTIONS)}.")
        _OPTIONS[name][1].check(name, value)
    return dict(options)
