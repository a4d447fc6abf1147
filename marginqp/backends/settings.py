"""How each outside solver spells an accuracy and a time limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marginqp.declare.internals import DAQP_OPTIONS


@dataclass(frozen=True)
class Settings:
    #: Options that are set to the accuracy, and the least value that the solver accepts.
    tolerances: tuple[str, ...] = ()
    finest: float = 1e-14
    #: The option for seconds, if the solver obeys one.
    time_limit: str | None = None
    #: The option that limits the steps of an active-set method.
    pivot_limit: str | None = None
    always: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it holds the problem in dense matrices.
    dense: bool = False
    #: Where CVXPY silently drops all other options: those that it hands to the solver.
    forwarded: tuple[str, ...] = ()

    def for_accuracy(self, accuracy: float) -> dict[str, Any]:
        return {**self.always, **dict.fromkeys(self.tolerances, max(accuracy, self.finest))}


SETTINGS = {
    "marginqp": Settings(("tol",), time_limit="time_limit"),
    "clarabel": Settings(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        time_limit="time_limit",
        # Without accept_unknown, CVXPY drops the point at which Clarabel stalled.
        always={"tol_infeas_abs": 1e-14, "tol_infeas_rel": 1e-14, "accept_unknown": True},
    ),
    "osqp": Settings(
        ("eps_abs", "eps_rel"),
        time_limit="time_limit",
        always={"max_iter": 50_000, "polishing": True, "polish_refine_iter": 20},
    ),
    "scs": Settings(("eps_abs", "eps_rel"), time_limit="time_limit_secs", always={"max_iters": 50_000}),
    "highs": Settings(
        ("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
        finest=1e-10,
        time_limit="time_limit",
        pivot_limit="qp_iteration_limit",
        always={"qp_regularization_value": 1e-13},  # the default changes the optimum
    ),
    "piqp": Settings(("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel")),
    "daqp": Settings(
        ("primal_tol",),
        pivot_limit="iter_limit",
        always={"eta_prox": 1e-12},
        dense=True,
        forwarded=DAQP_OPTIONS,
    ),
    "proxqp": Settings(
        ("eps_abs",),
        always={"max_iter": 200},
        dense=True,
        forwarded=("eps_abs", "eps_rel", "max_iter", "rho", "mu_eq", "mu_in", "backend"),
    ),
}
