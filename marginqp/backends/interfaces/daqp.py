"""DAQP, a dual active-set method for dense QPs."""

from importlib import metadata
from typing import Any

import numpy as np

from marginqp.backends.interfaces.base import DirectCall, Settings, SolverArrays
from marginqp.backends.interfaces.layouts import SimpleBounds
from marginqp.declare.internals import DAQP_OPTIONS
from marginqp.qp.program import QP

#: From 0.12, DAQP has a time limit, and we know its default for `eps_prox`, which CVXPY overrides.
RECENT_DAQP = any(
    tuple(map(int, d.version.split(".")[:2])) >= (0, 12) for d in metadata.distributions(name="daqp")
)


def call_daqp(options: Any, P: Any, q: Any, A: Any, lower: Any, upper: Any, sense: Any) -> Any:
    import daqp

    x, _, flag, info = daqp.solve(P, q, A, upper, lower, sense, **options)
    words = {
        1: "optimal",
        2: "optimal",
        -1: "infeasible",
        -3: "unbounded",
        -4: "user_limit",
        -7: "user_limit",
    }
    return words.get(flag, "solver_error"), x, np.roll(info["lam"], -len(q)), info["iterations"]


def _lay_out(qp: QP, dense: bool) -> SolverArrays:
    box = SimpleBounds(qp)
    lower, upper = np.r_[box.least, qp.lower[box.general]], np.r_[box.most, qp.upper[box.general]]
    arrays = {"P": qp.P, "q": qp.q, "A": box.A[box.general], "lower": lower, "upper": upper}
    sense = np.where(lower == upper, 5, 0).astype(np.intc)  # 5 marks an equality
    return SolverArrays(arrays | {"sense": sense}, box.multipliers)


DAQP = Settings(
    package="daqp",
    tolerances=("primal_tol",),
    pivot_limit="iter_limit",
    always={"eta_prox": 1e-12},
    dense=True,
    forwarded=DAQP_OPTIONS,
    defaults={"eps_prox": -1e-6} if RECENT_DAQP else {},
    own_process=True,
    usual=1e-6,
    unstoppable="CVXPY does not pass DAQP's time_limit setting on",
    direct=DirectCall(call_daqp, _lay_out, time_limit="time_limit" if RECENT_DAQP else None),
)
