"""Grading a solver's answer to a QP: by `kkt`, or by relative residuals where that is undecided."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from marginqp.backends.direct import prepared
from marginqp.backends.outside import CvxpyBackend
from marginqp.certify.cone_audit.optimum import OptimumBounds
from marginqp.certify.cone_audit.point import ROUNDING
from marginqp.certify.cone_audit.rays import find_witness
from marginqp.certify.kkt import Checker
from marginqp.certify.kkt_report import ProblemCertificate
from marginqp.core.arrays import Vector, ratios
from marginqp.core.errors import InputError
from marginqp.qp.program import QP, QPAnswer, Stated

KKT, RESIDUALS = "kkt", "residuals"
#: Clarabel is asked for this, to give `kkt` a point from which to bound the optimum.
_REFERENCE_ACCURACY = 1e-11
#: The relative width of the bounds that settle an optimum.
_REFERENCE_GAP = 1e-6


class QPGrade(NamedTuple):
    """The names are those of a comparison's row."""

    status: str
    graded_by: str = ""
    objective: float | None = None
    gap: float = math.inf
    accuracy: float = math.inf
    message: str = ""


def by_residuals(qp: QP, answer: QPAnswer, tol: float) -> QPGrade:
    """The largest of three relative residuals. It proves nothing of the distance from the optimum."""
    if answer.x is None or answer.y is None or not np.isfinite(answer.x).all():
        return QPGrade("failed", message=f"The solver said '{answer.status}' and gave no point.")
    with np.errstate(all="ignore"):
        primal, dual, gap = np.nan_to_num(_residuals(qp, answer.x, answer.y), nan=math.inf, posinf=math.inf)
        objective = qp.sense * qp.minimand(answer.x)
    accuracy = float(max(primal, dual, gap))
    message = f"Its relative residuals are {primal:.1e} (primal), {dual:.1e} (dual) and {gap:.1e} (gap)."
    status = "optimal" if accuracy <= tol else "inaccurate"
    return QPGrade(
        status, RESIDUALS, None if math.isnan(objective) else objective, float(gap), accuracy, message
    )


def _residuals(qp: QP, x: Vector, y: Vector) -> tuple[float, float, float]:
    # A multiplier counts only where its row has that limit.
    limits = np.where(y > 0, qp.upper, qp.lower)
    y, limits = np.where(np.isfinite(limits), y, 0.0), np.where(np.isfinite(limits), limits, 0.0)
    rows, curved, pulled = qp.A @ x, qp.P @ x, qp.A.T @ y
    # Each row is in the units of its largest entry, so that scaling it changes nothing.
    lengths = abs(qp.A).max(axis=1).toarray().ravel() if len(y) else y
    violations = np.maximum(np.maximum(qp.lower - rows, rows - qp.upper), 0.0)
    primal = ratios(ratios(violations, lengths), np.abs(x).max()).max(initial=0.0)
    slopes = curved + qp.q + pulled
    dual = ratios(np.abs(slopes), np.abs([curved, qp.q, pulled]).max()).max()
    terms = abs(x @ curved) / 2 + np.abs(qp.q) @ np.abs(x) + abs(qp.r)
    # An optimum of 0 has no relative gap, so near it the gap is held against the terms, as in `kkt`.
    scale = max(abs(qp.minimand(x)), min(terms, 1.0))
    gap = abs(x @ slopes) + np.abs(y) @ np.abs(limits - rows)
    return primal, dual, gap / scale if gap else 0.0


@lru_cache(maxsize=4)
def checker_of(qp: QP, tol: float) -> tuple[Stated, Checker]:
    """Kept, since bounding the optimum is most of the cost of grading, and is the same for every answer."""
    stated = Stated(qp, by_parts=True)
    return stated, Checker(stated.problem, tol)


def _certificate(qp: QP, x: Vector, y: Vector, tol: float) -> ProblemCertificate:
    stated, checker = checker_of(qp, tol)
    stated.hold(x, np.nan_to_num(y))
    return checker.certificate()


def by_kkt(qp: QP, answer: QPAnswer, tol: float) -> QPGrade:
    rough = by_residuals(qp, answer, tol)
    if answer.x is None or answer.y is None or rough.objective is None:
        return rough
    try:
        found = _certificate(qp, answer.x, answer.y, tol)
    except InputError as error:  # such as a P that is convex only to the digits of its file
        return rough._replace(message=f"{rough.message} kkt refused the problem: {error}")
    if found.verdict == "undecided":
        return rough._replace(message=f"{rough.message} kkt is undecided: {found.reason}.")
    if found.witness is not None:
        return QPGrade("inaccurate", KKT, rough.objective, message=found.summary())
    parts = [found.checks[name].relative for name in ("duality_gap", "primal_feasibility")]
    gap, violation = (math.inf if math.isnan(part) else float(part) for part in parts)
    if found.passed:
        return QPGrade("optimal", KKT, rough.objective, min(gap, tol), min(max(gap, violation), tol))
    accuracy = max(gap, violation, math.nextafter(tol, 1))
    return QPGrade("inaccurate", KKT, rough.objective, gap, accuracy, f"kkt refutes it: {found.reason}.")


def established(qp: QP, seconds: float) -> tuple[str, float, float]:
    """The status that can be proved, or "failed", and the bounds on an optimum."""
    call = prepared(CvxpyBackend("clarabel"), qp, _REFERENCE_ACCURACY, seconds)
    answer, (_, checker) = call.answer(call.run()), checker_of(qp, _REFERENCE_GAP)
    unknown, bounds = (-math.inf, math.inf), OptimumBounds()
    answered = answer.status.startswith("optimal")
    if answered and answer.x is not None and answer.y is not None:
        found = _certificate(qp, answer.x, answer.y, _REFERENCE_GAP)
        if found.witness is not None:
            return "unbounded" if found.witness.direction else "infeasible", *unknown
        if found.passed:
            return "optimal", found.lower, found.upper
    # Clarabel's tolerances are absolute, so in small units its answer is poor. The checker scales its solves.
    if answer.x is not None and (bounds := checker.bounds(_REFERENCE_GAP)).within(_REFERENCE_GAP):
        return _optimal(qp, bounds)
    ray = None if answered else find_witness(checker.search, bounds.upper.point, bounds.lower.proved)
    if ray is not None:  # one that rests on the rounding in the data convicts no solver
        return ray.verdict if ray.strength > ROUNDING else "failed", *unknown
    bounds = checker.bounds(_REFERENCE_GAP)
    return _optimal(qp, bounds) if bounds.within(_REFERENCE_GAP) else ("failed", *unknown)


def _optimal(qp: QP, bounds: OptimumBounds) -> tuple[str, float, float]:
    lower, upper = sorted(qp.sense * bound.value for bound in (bounds.lower, bounds.upper))
    return "optimal", lower, upper


def true_claims(qp: QP, status: str, seconds: float) -> tuple[str, ...]:
    """What a solver may say of a QP that has no optimum.

    By "unbounded" solvers mean that the objective falls along a ray, which an infeasible problem may have
    too. It has none if there is an optimum once every limit is moved to 0.
    """
    claims = status, "infeasible_or_unbounded"
    if status == "unbounded":
        return claims
    lower, upper = (np.where(np.isfinite(limits), 0.0, limits) for limits in (qp.lower, qp.upper))
    rays, _, _ = established(replace(qp, lower=lower, upper=upper, r=1.0), seconds)
    return claims if rays == "optimal" else (*claims, "unbounded")
