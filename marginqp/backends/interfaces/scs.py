"""SCS, which uses operator splitting on cone programs."""

from typing import Any

from marginqp.backends.interfaces.base import DirectCall, Settings
from marginqp.backends.interfaces.layouts import conic


def call_scs(options: Any, P: Any, q: Any, A: Any, b: Any, equalities: int) -> Any:
    import scs

    cones = {"z": equalities, "l": len(b) - equalities}
    found = scs.solve({"P": P, "c": q, "A": A, "b": b}, cones, **{"verbose": False} | options)
    words = {1: "optimal", 2: "optimal_inaccurate", -1: "unbounded", -2: "infeasible"}
    words |= {-6: "unbounded_inaccurate", -7: "infeasible_inaccurate"}
    info = found["info"]
    return words.get(info["status_val"], "solver_error"), found["x"], found["y"], info["iter"]


SCS = Settings(
    package="scs",
    tolerances=("eps_abs", "eps_rel"),
    time_limit="time_limit_secs",
    always={"max_iters": 50_000},
    defaults={"eps_abs": 1e-4, "eps_rel": 1e-4},
    own_process=True,
    usual=1e-4,
    direct=DirectCall(call_scs, conic),
)
