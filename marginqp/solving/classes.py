"""An answer from elsewhere for many classes, with a column for each, as a candidate over stacked points."""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import Check


def class_candidate(
    task: Task, w: Dense | None, b: Vector | None, alpha: Dense | None, expansion: Dense | None = None
) -> Candidate:
    """All are in the coordinates of the task's sample, and over its rows. `expansion` is a kernel's f."""
    reading, sample = task.reading, task.sample

    def flat(table: Any) -> Any:
        return None if table is None else table.T.ravel()

    if reading is not None:
        theta = None if b is None or reading.offsets is None else reading.theta_for(b)
        return Candidate("given", flat(w), alpha=flat(alpha), theta=theta, expansion=flat(expansion))
    if not task.conic.primal:
        return Candidate("given", flat(w), alpha=flat(alpha), variables={} if b is None else {"m.b": b})
    # A declared primal's multipliers need not be unique, and the audit recovers its own.
    variables = {} if b is None else {"b": b}
    if not sample.linear:
        variables["w"] = sample.kernel_features[0].T @ flat(alpha if expansion is None else expansion)
    return Candidate(
        "given", flat(w), alpha=flat(alpha) if w is None and sample.linear else None, variables=variables
    )


def row_sums(task: Task, alpha: Dense | None, tol: float) -> dict[str, Check]:
    """The multipliers are read from the other classes' columns, which the own entry must balance."""
    if alpha is None or task.reading is None or task.reading.tables is None:
        return {}
    sums = np.abs(alpha.sum(axis=1))
    check = Check.over_rows(sums.sum(), np.abs(alpha).sum(), tol, sums, task.sample.of_rows.rows)
    return {} if check.passed else {"dual_feasibility": check}
