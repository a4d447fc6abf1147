"""OSQP, which uses the alternating direction method of multipliers (ADMM)."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.backends.interfaces.base import DirectCall, Settings, SolverArrays
from marginqp.qp.program import QP


def call_osqp(options: Any, P: Any, q: Any, A: Any, lower: Any, upper: Any) -> Any:
    import osqp

    solver = osqp.OSQP()
    solver.setup(P, q, A, lower, upper, **{"verbose": False} | options)
    found = solver.solve(raise_error=False)
    words = {1: "optimal", 2: "optimal_inaccurate", 3: "infeasible", 4: "infeasible_inaccurate"}
    words |= {5: "unbounded", 6: "unbounded_inaccurate", 7: "user_limit", 8: "user_limit"}
    return words.get(found.info.status_val, "solver_error"), found.x, found.y, found.info.iter


def _lay_out(qp: QP, dense: bool) -> SolverArrays:
    return SolverArrays(
        {"P": sp.triu(qp.P), "q": qp.q, "A": qp.A, "lower": qp.lower, "upper": qp.upper}, np.copy
    )


OSQP = Settings(
    package="osqp",
    tolerances=("eps_abs", "eps_rel"),
    time_limit="time_limit",
    always={"max_iter": 50_000, "polishing": True, "polish_refine_iter": 20},
    defaults={"eps_abs": 1e-3, "eps_rel": 1e-3, "max_iter": 4000, "polishing": False},
    own_process=True,
    usual=1e-3,
    direct=DirectCall(call_osqp, _lay_out),
)
