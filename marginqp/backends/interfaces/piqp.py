"""PIQP, a proximal interior-point method for QPs."""

from typing import Any

import numpy as np

from marginqp.backends.interfaces.base import DirectCall, Settings, SolverArrays
from marginqp.backends.interfaces.layouts import SimpleBounds
from marginqp.qp.program import QP


def call_piqp(options: Any, **arrays: Any) -> Any:
    import piqp

    options = dict(options)
    solver = {"sparse": piqp.SparseSolver, "dense": piqp.DenseSolver}[options.pop("backend")]()
    for name, value in options.items():
        setattr(solver.settings, name, value)
    solver.setup(**arrays)
    status, found = solver.solve().name, solver.result
    words = {"PIQP_SOLVED": "optimal", "PIQP_MAX_ITER_REACHED": "user_limit"}
    words |= {"PIQP_PRIMAL_INFEASIBLE": "infeasible", "PIQP_DUAL_INFEASIBLE": "unbounded"}
    y = np.concatenate([found.y, found.z_u - found.z_l, found.z_bu - found.z_bl])
    return words.get(status, "solver_error"), np.array(found.x), y, found.info.iter


def _lay_out(qp: QP, dense: bool) -> SolverArrays:
    box = SimpleBounds(qp)
    arrays = {"P": qp.P, "c": qp.q, "A": box.A[box.equal], "b": qp.upper[box.equal], "G": box.A[box.unequal]}
    arrays |= {"h_l": qp.lower[box.unequal], "h_u": qp.upper[box.unequal], "x_l": box.least, "x_u": box.most}
    return SolverArrays(arrays, box.multipliers)


PIQP = Settings(
    package="piqp",
    tolerances=("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"),
    own_process=True,
    usual=1e-8,
    direct=DirectCall(call_piqp, _lay_out, algebra_option="backend"),
)
