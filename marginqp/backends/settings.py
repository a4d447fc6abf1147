"""The table of outside solvers, by CVXPY's names for them. A new one is a file in `interfaces/` and a row."""

from collections.abc import Mapping
from typing import Any

from marginqp.backends.interfaces import clarabel, daqp, highs, osqp, piqp, proxqp, scs
from marginqp.backends.interfaces.base import Settings

SETTINGS = {
    # Our own `InteriorPoint`, where it is given to CVXPY as a solver.
    "marginqp": Settings(tolerances=("tol",), time_limit="time_limit", usual=1e-9),
    "clarabel": clarabel.CLARABEL,
    "osqp": osqp.OSQP,
    "scs": scs.SCS,
    "highs": highs.HIGHS,
    "piqp": piqp.PIQP,
    "daqp": daqp.DAQP,
    "proxqp": proxqp.PROXQP,
}


def listed(options: Mapping[str, Any], between: str = ", ") -> str:
    """Options as text, such as "rho=0.1, sigma=1e-05"."""
    return between.join(
        f"{name}={value:.12g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in options.items()
    )
