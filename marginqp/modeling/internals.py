"""Every use of CVXPY's non-public API."""

import threading
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solvers.solver import Solver

#: CVXPY numbers its variables from one unguarded counter, so one thread at a time declares or compiles.
CVXPY_LOCK = threading.RLock()


def is_solver(value: Any) -> bool:
    return isinstance(value, Solver)


@dataclass(frozen=True)
class Compiled:
    """`Problem.solve` in two steps that can be timed apart, with no warnings and no warm start."""

    problem: cp.Problem
    data: dict[str, Any]
    chain: Any
    inverse: Any

    @classmethod
    def of(cls, problem: cp.Problem, solver: Any) -> "Compiled":
        with CVXPY_LOCK:
            return cls(problem, *problem.get_problem_data(solver, solver_opts={}))

    def solve(self, options: dict[str, Any]) -> tuple[str, int | None]:
        """Set the problem's values, if the solver gives any. Returns its status and iteration count."""
        raw = self.chain.solve_via_data(self.problem, self.data, False, False, dict(options))
        solution = self.chain.invert(raw, self.inverse)
        if solution.status in cp.settings.SOLUTION_PRESENT + cp.settings.INF_OR_UNB:
            self.problem.unpack(solution)
        return solution.status, solution.attr.get(cp.settings.NUM_ITERS)
