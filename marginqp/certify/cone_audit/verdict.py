"""The certificate of an answer to a cone program: true bounds, and the answer's distance from them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from marginqp.certify.compensated import widened_for_underflow
from marginqp.certify.composite.checker import complementarity_scale
from marginqp.certify.cone_audit.optimum import OptimumBounds
from marginqp.certify.cone_audit.point import ConePoint
from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.core.arrays import EPS, Vector
from marginqp.results.certificate import Certificate, Check

_NO_POINT = "no point that meets every constraint exactly was found near the answer"
_NO_MULTIPLIERS = "no multipliers that meet the dual's constraints exactly were found near the answer"


@dataclass(frozen=True, eq=False)
class AuditedPoint:
    """A certificate, with the point and multipliers that it is of."""

    residuals: Residuals
    certificate: Certificate

    @property
    def point(self) -> ConePoint:
        return self.residuals.point

    @property
    def z(self) -> Vector:
        return self.residuals.z

    @property
    def slopes(self) -> Vector:
        return self.residuals.slopes


def certificate_of(
    point: ConePoint,
    lower: float,
    upper: float,
    checks: dict[str, Check],
    size: float,
    tol: float,
    obstacle: str,
) -> Certificate:
    """The bounds are widened to hold the point's objective, so that their gap is the answer's own.

    `size` is what that gap is measured against, if it is not the objective.
    """
    if math.isfinite(point.objective):
        lower, upper = min(lower, point.objective), max(upper, point.objective)
    lower, upper = widened_for_underflow(lower, upper)
    gap = Check(upper - lower, size or max(abs(lower), abs(upper)), tol)
    if not math.isfinite(point.objective):
        gap = Check(math.nan, math.nan, tol, note="the objective is not finite at the answer")
    elif math.isinf(upper - lower):
        gap = Check(
            math.nan, math.nan, tol, note=obstacle or (_NO_POINT if upper == math.inf else _NO_MULTIPLIERS)
        )
    ends = (lower, upper) if point.program.sense > 0 else (-upper, -lower)
    return Certificate(ends[0] + 0.0, ends[1] + 0.0, {**checks, "duality_gap": gap})


def audited_point(given: Residuals, bounds: OptimumBounds, tol: float, obstacle: str = "") -> AuditedPoint:
    """The verdict on the answer to a declaration. An optimum of 0 passes only if it was proved exactly."""
    point, lower, upper = given.point, bounds.lower.value, bounds.upper.value
    program, note, size = point.program, "", 0.0
    exactly_zero = lower == upper == 0
    if exactly_zero and point.feasibility.passed and abs(point.objective) <= tol * point.objective_terms:
        # The answer is all error against such an optimum, so the point that proves it takes its place.
        assert bounds.upper.point is not None
        point, size = ConePoint(program, bounds.upper.point, point.tol), point.objective_terms
        point.objective, note = 0.0, "The optimum is exactly 0."
    scale, slope_tol = size or _complementarity_scale(point, tol), math.sqrt(tol)
    # The multipliers that gave the lower bound come first, as they meet the dual's equations.
    options = [] if bounds.lower.point is None else [Residuals(point, bounds.lower.point)]
    options += [] if size else [given]
    graded = ((option, option.checks(scale, tol, slope_tol)) for option in options)
    residuals, checks = next(graded)
    if not all(check.passed for check in checks.values()):
        residuals, checks = next(graded, (residuals, checks))
    checks["dual_feasibility"] = given.dual_feasibility(tol)
    certificate = certificate_of(point, lower, upper, checks, size, tol, obstacle)
    gap = certificate.checks["duality_gap"]
    if not size and gap.passed:  # the objective at the answer was computed in floating point
        noise = EPS * float(np.abs(residuals.z) @ point.magnitudes)
        certificate = with_check(certificate, "duality_gap", replace(gap, residual=gap.residual + noise))
    return AuditedPoint(residuals, replace(certificate, note=note))


def _complementarity_scale(point: ConePoint, tol: float) -> float:
    """As for a composite form, with the objective's squares in the place of |w|^2."""
    objective, curvature = float(abs(point.objective)), point.program.curvature
    if not curvature.any():
        return objective
    return complementarity_scale(objective, float(curvature @ point.x**2), float(tol))


def with_check(certificate: Certificate, name: str, check: Check) -> Certificate:
    return replace(certificate, checks={**certificate.checks, name: check})
