"""Whether a solver's claim is false. Failing the audit is not enough: a reference must refute it."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from marginqp.backends.auto import Auto
from marginqp.backends.base import Request
from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.declare.formulation import Task
from marginqp.problem.composite import Penalty
from marginqp.qp.program import QP
from marginqp.results.solution import Status
from marginqp.solving.qp import established, true_claims
from marginqp.solving.solve import run
from marginqp.studies.comparison.rows import Row

#: An "optimal" answer is false when it is this far off: ten times any solver's loosest default tolerance.
_FAR_OFF = 1e-2
#: A reference is solved to a tenth of the finest gap that is asked for, kept within these two.
_TIGHTEST_GAP, _LOOSEST_GAP = 1e-13, 1e-8
#: Failing that, this gap still shows an answer to be `_FAR_OFF`.
_FALLBACK_GAP = 1e-6
#: Hedged claims, such as "optimal_inaccurate", are never called false.
_NO_OPTIMUM = ("infeasible", "unbounded", "infeasible_or_unbounded", "not_separable")


@dataclass(frozen=True)
class Reference:
    """What is certified of a problem. With the status `failed`, nothing is."""

    status: Status
    lower: float = -math.inf
    upper: float = math.inf
    margins: Vector | None = None
    #: For a QP with no optimum, what a solver may say of it.
    claims: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task, finest: float, seconds: float) -> "Reference | None":
        for tol in (min(max(finest / 10, _TIGHTEST_GAP), _LOOSEST_GAP), _FALLBACK_GAP):
            found = run(task, Auto(), Request(tol, seconds if math.isfinite(seconds) else None))
            if found.status.certified:
                bounds = found.certificate
                return cls(found.status, bounds.lower, bounds.upper, found.margins)
        return None

    @classmethod
    def of_qp(cls, qp: QP, seconds: float) -> "Reference":
        with suppress(InputError):
            status, lower, upper = established(qp, seconds)
            claims = true_claims(qp, status, seconds) if status in _NO_OPTIMUM else ()
            return cls(Status(status), lower, upper, claims=claims)
        return cls(Status.FAILED)

    @property
    def optimum(self) -> float | None:
        return (self.lower + self.upper) / 2 if self.status == Status.OPTIMAL else None


def right_claims(task: Task | None, verdict: Status) -> tuple[str, ...]:
    """What a solver may say, given the certified verdict.

    An infeasible primal has an unbounded dual, and a solver may speak of either.
    """
    if verdict == Status.OPTIMAL:
        return ("optimal",)
    # The cone program of the widest margin has the optimum 0.
    widest = task is not None and task.composite is not None and task.composite.penalty == Penalty.BALL
    return ("optimal", *_NO_OPTIMUM) if widest else _NO_OPTIMUM


def refutation(task: Task | None, row: Row, margins: Vector | None, reference: Reference) -> str:
    """Why the row's claimed status is false, or "" if nothing shows that it is."""
    claim = row.claimed_status
    if claim not in ("optimal", *_NO_OPTIMUM) or row.different_problem or not reference.status.certified:
        return ""
    truth = f"the optimum is certified to be {reference.optimum or 0:.8g}"
    if reference.status != Status.OPTIMAL:
        truth = f"a checked witness shows the problem to be {reference.status.replace('_', ' ')}"
    if claim not in (reference.claims or right_claims(task, reference.status)):
        return f"It said '{claim}', and {truth}."
    if reference.status != Status.OPTIMAL:
        return ""
    if row.objective is None:  # the audit of a cone program cannot grade every finite point
        gradable = task is None or task.composite is not None
        return f"It said 'optimal' and gave no usable point; {truth}." if gradable else ""
    if _objective_is_off(row.objective, reference) and _margins_are_off(margins, reference):
        if math.isinf(row.objective):
            return f"It said 'optimal' of a point that is not feasible, and {truth}."
        return f"It said 'optimal' of a point with the objective {row.objective:.8g}, and {truth}."
    return ""


def _objective_is_off(objective: float, reference: Reference) -> bool:
    lower, upper = reference.lower, reference.upper
    if lower <= 0 <= upper:  # no relative error can be told against an optimum of 0
        return abs(objective) > _FAR_OFF
    return max(lower - objective, objective - upper) > _FAR_OFF * max(abs(lower), abs(upper))


def _margins_are_off(margins: Vector | None, reference: Reference) -> bool:
    """A huge C turns a rounding error in a margin into a large loss, though the classifier is right."""
    if margins is None or reference.margins is None:
        return True
    return not np.allclose(margins, reference.margins, rtol=_FAR_OFF, atol=_FAR_OFF)
