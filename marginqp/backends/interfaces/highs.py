"""HiGHS, with simplex and interior-point methods for LPs and an active-set method for QPs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.backends.interfaces.base import DirectCall, Settings, SolverArrays
from marginqp.backends.interfaces.layouts import SimpleBounds
from marginqp.qp.program import QP


def call_highs(options: Any, P: Any, q: Any, A: Any, lower: Any, upper: Any, least: Any, most: Any) -> Any:
    import highspy

    solver = highspy.Highs()
    for name, value in ({"output_flag": False} | options).items():
        if solver.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError(f"HiGHS refuses {name}={value!r}")
    # By columns, with the lower triangle of P, to minimise, with no constant and no integers.
    sizes, kinds = (len(q), len(lower), A.nnz, P.nnz, 1, 1, 1, 0.0), np.zeros(len(q), dtype=np.int32)
    matrices = A.indptr, A.indices, A.data, P.indptr, P.indices, P.data
    solver.passModel(*sizes, q, least, most, lower, upper, *matrices, kinds)
    solver.run()
    found, info = solver.getSolution(), solver.getInfo()
    words = {"kOptimal": "optimal", "kInfeasible": "infeasible", "kUnbounded": "unbounded"}
    words |= {"kUnboundedOrInfeasible": "infeasible_or_unbounded"}
    words |= {"kTimeLimit": "user_limit", "kIterationLimit": "user_limit"}
    status = words.get(solver.getModelStatus().name, "solver_error")
    steps = max(info.qp_iteration_count, info.simplex_iteration_count, info.ipm_iteration_count, 0)
    x = found.col_value if found.value_valid else None
    return status, x, -np.concatenate([found.row_dual, found.col_dual]), steps


def _lay_out(qp: QP, dense: bool) -> SolverArrays:
    box = SimpleBounds(qp)
    arrays = {"P": sp.tril(qp.P), "q": qp.q, "A": box.A[box.general], "least": box.least, "most": box.most}
    return SolverArrays(
        arrays | {"lower": qp.lower[box.general], "upper": qp.upper[box.general]}, box.multipliers
    )


HIGHS = Settings(
    package="highspy",
    tolerances=("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
    finest=1e-10,
    time_limit="time_limit",
    pivot_limit="qp_iteration_limit",
    always={"qp_regularization_value": 1e-13},  # the default changes the optimum
    usual=1e-7,
    direct=DirectCall(call_highs, _lay_out),
)
