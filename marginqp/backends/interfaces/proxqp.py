"""ProxQP, a proximal augmented Lagrangian method for QPs."""

from typing import Any

import numpy as np

from marginqp.backends.interfaces.base import DirectCall, Settings, SolverArrays
from marginqp.backends.interfaces.layouts import SimpleBounds
from marginqp.qp.program import QP


def call_proxqp(options: Any, **arrays: Any) -> Any:
    from proxsuite import proxqp

    options = dict(options)
    sizes = len(arrays["g"]), len(arrays["b"]), len(arrays["l"])
    boxed = options.pop("backend") == "dense"
    solver = proxqp.dense.QP(*sizes, True) if boxed else proxqp.sparse.QP(*sizes)
    penalties = {name: options.pop(name) for name in ("rho", "mu_eq", "mu_in") if name in options}
    for name, value in options.items():
        setattr(solver.settings, name, value)
    solver.init(**arrays, **penalties)
    solver.solve()
    found = solver.results
    words = {"PROXQP_SOLVED": "optimal", "PROXQP_MAX_ITER_REACHED": "user_limit"}
    words |= {"PROXQP_PRIMAL_INFEASIBLE": "infeasible", "PROXQP_DUAL_INFEASIBLE": "unbounded"}
    y = np.concatenate([found.y, found.z])
    return words.get(found.info.status.name, "solver_error"), np.array(found.x), y, found.info.iter


def _lay_out(qp: QP, dense: bool) -> SolverArrays:
    box = SimpleBounds(qp, wanted=dense)  # only its dense solver takes bounds
    arrays = {"H": qp.P, "g": qp.q, "A": box.A[box.equal], "b": qp.upper[box.equal], "C": box.A[box.unequal]}
    limits = {"l": qp.lower[box.unequal], "u": qp.upper[box.unequal]}
    limits |= {"l_box": box.least, "u_box": box.most} if dense else {}
    return SolverArrays(
        arrays | {key: np.clip(ends, -1e20, 1e20) for key, ends in limits.items()}, box.multipliers
    )


PROXQP = Settings(
    package="proxsuite",
    tolerances=("eps_abs",),
    always={"max_iter": 200},
    dense=True,
    forwarded=("eps_abs", "eps_rel", "max_iter", "rho", "mu_eq", "mu_in", "backend"),
    defaults={"eps_abs": 1e-5},
    own_process=True,
    usual=1e-5,
    direct=DirectCall(call_proxqp, _lay_out, algebra_option="backend"),
)
