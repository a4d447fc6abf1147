"""Clarabel, an interior-point method for cone programs."""

from typing import Any

from marginqp.backends.interfaces.base import DirectCall, Settings
from marginqp.backends.interfaces.layouts import conic


def call_clarabel(options: Any, P: Any, q: Any, A: Any, b: Any, equalities: int) -> Any:
    import clarabel

    settings = clarabel.DefaultSettings()
    for name, value in ({"verbose": False} | options).items():
        setattr(settings, name, value)
    cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(len(b) - equalities)]
    found = clarabel.DefaultSolver(P, q, A, b, cones, settings).solve()
    words = {"Solved": "optimal", "PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}
    words |= {f"Almost{name}": f"{word}_inaccurate" for name, word in words.items()}
    words |= {"MaxIterations": "user_limit", "MaxTime": "user_limit"}
    return words.get(str(found.status), "solver_error"), found.x, found.z, found.iterations


CLARABEL = Settings(
    package="clarabel",
    tolerances=("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    time_limit="time_limit",
    # Without accept_unknown, CVXPY drops the point at which Clarabel stalled.
    always={"tol_infeas_abs": 1e-14, "tol_infeas_rel": 1e-14, "accept_unknown": True},
    usual=1e-8,
    direct=DirectCall(call_clarabel, conic),
)
