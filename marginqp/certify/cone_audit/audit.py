"""The audit of a formulation that is solved as a cone program, made from its declaration."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.compensated import LARGEST_VALUE
from marginqp.certify.cone_audit.feature_space import KernelView
from marginqp.certify.cone_audit.optimum import BoundSearch, OptimumBounds
from marginqp.certify.cone_audit.planes import FittedPlane, dual_plane, middle_of, primal_plane
from marginqp.certify.cone_audit.point import ConePoint
from marginqp.certify.cone_audit.rays import find_witness
from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.certify.cone_audit.verdict import AuditedPoint, audited_point, with_check
from marginqp.certify.repair.other_multipliers import multipliers_near
from marginqp.certify.repair.recovery import best_with, optimal_points
from marginqp.certify.repair.slacks import Slacks
from marginqp.core.arrays import Mask, Vector, column_sizes, ratios
from marginqp.core.errors import TooLargeError
from marginqp.core.threads import own_threads
from marginqp.data.stacked import Stacked
from marginqp.declare.conic.declaration import ConicCandidate, ConicDeclaration
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import Certificate, Check
from marginqp.results.classes import class_fields
from marginqp.results.solution import Solution, Status

_RECOVERED = "The multipliers were recovered by a solve."
#: A violation cannot be measured more finely than a few roundings.
_FINEST_TOLERANCE = 1e-15
#: A row is on the margin if it is within this many times `tol` of it.
_ON_MARGIN = 100


class ConeAudit:
    """Audits the candidates of one task. Only a candidate that lacks multipliers costs a solve."""

    def __init__(self, task: Task, tol: float, deadline: float) -> None:
        self.task, self.sample, self.tol, self.deadline = task, task.sample, tol, deadline
        #: The best bounds that any candidate has proved.
        self._known = OptimumBounds()

    @property
    def conic(self) -> ConicDeclaration:
        return self.task.conic

    def solution(self, candidate: Candidate, keep_b: bool = False) -> Solution:
        """Unless `keep_b`, a certified b gives way to the middle of its interval."""
        if why := self._malformed(candidate):
            certificate = Certificate.unchecked(self.tol, why)
            return Solution(status=Status.FAILED, certificate=certificate, sample=self.sample, message=why)
        with np.errstate(all="ignore"), own_threads():
            if isinstance(candidate, ConicCandidate) and self._fits(candidate):
                result = self._audited(self._overwritten(candidate.x, candidate)[0], candidate.z)
            else:
                result = self._completed(candidate)
            plane = self._plane(result)
            if self.conic.primal and not keep_b:
                result, plane = self._centred(result, plane)
            mismatch = self._mismatch(plane, candidate)
            if mismatch and result.certificate.passed:
                result, plane, mismatch = self._with_nearest_multipliers(result, plane, candidate, mismatch)
            certificate = self._with_rows(result)
            if mismatch:
                certificate = with_check(certificate, "stationarity", mismatch)
            return self._described(result, plane, certificate)

    def _plane(self, result: AuditedPoint) -> FittedPlane:
        conic = self.conic
        return primal_plane(conic, result, self._slacks) if conic.primal else dual_plane(conic, result)

    @cached_property
    def without_optimum(self) -> Solution | None:
        """The verdict `infeasible` or `unbounded`, if a witness is found and proved."""
        if self._search.overdue():
            return None
        conic = self.conic
        try:
            conic.program.require_memory()
        except TooLargeError:  # the search is a solve by Clarabel
            return None
        witness = find_witness(self._search, self._known.upper.point, self._known.lower.point is not None)
        if witness is None:
            return None
        return Solution(
            status=Status(witness.verdict),
            certificate=witness.certificate,
            sample=self.sample,
            message=witness.message,
            witness=witness.named(conic.variables),
        )

    def _centred(self, result: AuditedPoint, plane: FittedPlane) -> tuple[AuditedPoint, FittedPlane]:
        """With b in the middle of its interval, if that point passes too."""
        weights, move = self.conic.intercept, middle_of(*plane.interval, plane.b) - plane.b
        if weights is None or not 0 < abs(move) < math.inf:
            return result, plane
        centred = self._audited(
            result.point.x + move * weights / (weights @ weights), result.z, seek_bounds=False
        )
        return (centred, replace(plane, b=plane.b + move)) if centred.certificate.passed else (result, plane)

    def _malformed(self, candidate: Candidate) -> str:
        """Why the candidate cannot be audited, or "" if it can."""
        nothing = candidate.message or f"The solver said '{candidate.claimed_status}' and gave no point."
        if not (candidate.has_point or candidate.variables):
            return nothing
        conic, complete = self.conic, isinstance(candidate, ConicCandidate) and self._fits(candidate)
        # A dual's classifier is an answer too, and is compared with the one that is recovered.
        has_classifier = not conic.primal and (candidate.w is not None or "w" in candidate.variables)
        if not (complete or has_classifier):
            needed = conic.place("w") or conic.place("alpha") or slice(0)
            if not self._overwritten(np.zeros(conic.program.size), candidate)[1][needed].all():
                return "The answer lacks " + ("w." if conic.primal else "alpha.")
        shapes = {"w": (self.sample.data.d,), "b": (), "alpha": (self.sample.n,)}
        for name in (*shapes, *(("x", "z") if complete else ())):
            value = getattr(candidate, name)
            if value is not None and np.shape(value) != shapes.get(name, np.shape(value)):
                return f"The solver's {name} has shape {np.shape(value)}, not {shapes[name]}."
            if value is not None and not np.abs(value).max(initial=0.0) < LARGEST_VALUE:
                return "The solver's answer holds NaN or infinite values."
        return ""

    def _fits(self, candidate: ConicCandidate) -> bool:
        """Whether its x and z are those of this program."""
        program = self.conic.program
        return (candidate.x.shape, candidate.z.shape) == ((program.size,), program.rows.constant.shape)

    def _overwritten(self, x: Vector, candidate: Candidate) -> tuple[Vector, Mask]:
        """x with the candidate's own values, and where it has them."""
        conic, x = self.conic, x.copy()
        given = np.zeros(len(x), dtype=bool)
        # Places in x with their values. A later one overwrites an earlier one.
        values = [] if isinstance(candidate, ConicCandidate) else self._by_name(candidate)
        values.append((conic.place("w"), candidate.w))
        if isinstance(candidate, ConicCandidate):
            values.append((conic.place("offset"), candidate.b))
        values.append((conic.place("alpha"), candidate.alpha))
        for place, value in values:
            if place is not None and value is not None and np.size(value) == len(x[place]):
                x[place], given[place] = np.ravel(value), True
        if candidate.b is not None and not isinstance(candidate, ConicCandidate) and self._intercept.any():
            weights = conic.intercept
            assert weights is not None
            x[self._intercept], given[self._intercept] = 0.0, True
            x += (candidate.b - conic.intercept_at(x)) * weights / (weights @ weights)
        return x, given

    def _by_name(self, candidate: Candidate) -> list[tuple[Any, Any]]:
        """Places in x with their values: the w that alpha gives, and then the candidate's named variables."""
        conic, values = self.conic, list[tuple[Any, Any]]()
        if (w := conic.place("w")) and np.asarray(candidate.alpha).shape == (self.sample.n,):
            curvature = conic.program.curvature[w]
            if curvature.all():  # this is w if it appears only in its square and in the margins
                values.append((w, conic.model.combined(candidate.alpha) / curvature))
        named, normal = dict(candidate.variables), candidate.variables.get("w")
        if "b" in named and normal is not None and conic.model.moved and conic.place("offset"):
            named["b"] = self.sample.user_intercept(-normal, float(named["b"]))
        variables = conic.program.lowering.source_variables
        return values + [(conic.program.place_of(v), named.get(v.name())) for v in variables]

    @cached_property
    def _search(self) -> BoundSearch:
        model, program = self.conic.model, self.conic.program
        kernel = None if self.sample.linear else KernelView.of(model, program)
        return BoundSearch(program, self.tol, self.deadline, kernel)

    def _completed(self, candidate: Candidate) -> AuditedPoint:
        """With the multipliers, and any variables that the candidate lacks, from a solve."""
        program = self.conic.program
        reference, z = self._reference
        x, given = self._overwritten(reference, candidate)
        if (self._extras & ~given & ~self._slacks.entries).any() or not given[self._intercept].all():
            x = x if (best := best_with(program, x, given, self.deadline)) is None else best
        result = self._audited(x, z, seek_bounds=False)
        note = f"{result.certificate.note} {_RECOVERED}".strip()
        return replace(result, certificate=replace(result.certificate, note=note))

    @cached_property
    def _reference(self) -> tuple[Vector, Vector]:
        """The best (x, z) that our own solves find."""
        program = self.conic.program
        best, least = (np.zeros(program.size), np.zeros(len(program.rows.constant))), math.inf
        for point in optimal_points(program, self.deadline):
            certificate = self._audited(*point).certificate
            if certificate.passed:
                return point
            if certificate.gap <= least:
                best, least = point, certificate.gap
        return best

    def _audited(self, given: Vector, z: Vector, seek_bounds: bool = True) -> AuditedPoint:
        """Bounds can be sought only from an x that has values of its own for the atoms' variables."""
        program, search = self.conic.program, self._search
        x = program.with_roots(self._slacks.tightened(np.clip(given, *program.box)))
        residuals = Residuals(ConePoint(program, x, max(self.tol * self._cancellation, _FINEST_TOLERANCE)), z)
        if seek_bounds:
            self._known = self._known.best_with(search.bounds(residuals, given))
        result = audited_point(residuals, self._known, self.tol, search.obstacle)
        if (place := self.conic.place("alpha")) is not None:
            moved = np.abs(x - given)[place]
            outside = Check.over_rows(
                moved.sum(), np.abs(given[place]).sum(), self.tol, moved, self.sample.rows
            )
            if not outside.passed:
                return replace(
                    result, certificate=with_check(result.certificate, "primal_feasibility", outside)
                )
        return result

    @cached_property
    def _cancellation(self) -> float:
        """Features far from their origin swell the terms that residuals are measured against."""
        sample = self.sample
        if not self.conic.far_from_origin:
            return 1.0
        spreads = column_sizes(sample.X)
        return float((spreads / np.maximum(np.abs(sample.origin), spreads))[spreads > 0].min(initial=1.0))

    @cached_property
    def _intercept(self) -> Mask:
        conic = self.conic
        weights = conic.intercept if conic.primal else None
        return np.zeros(conic.program.size, dtype=bool) if weights is None else weights != 0

    @cached_property
    def _extras(self) -> Mask:
        """The entries of the declaration's variables other than w, b and alpha."""
        conic = self.conic
        extras = np.zeros(conic.program.size, dtype=bool)
        for variable in conic.program.lowering.source_variables:
            extras[conic.program.place_of(variable)] = True
        for name in ("w", "offset", "alpha"):
            extras[conic.place(name) or slice(0)] = False
        return extras

    @cached_property
    def _slacks(self) -> Slacks:
        return Slacks(self.conic.program, self._extras)

    def _other_half(self, plane: FittedPlane, candidate: Candidate) -> tuple[str, Any, Any, float]:
        """A primal's alpha or a dual's w: its name, as given, as z gives it, and a floor on its size."""
        if self.conic.primal:
            return "alpha", candidate.alpha, plane.alpha, 0.0
        return (
            "w",
            candidate.w if self.sample.linear else candidate.variables.get("w"),
            plane.w,
            plane.w_floor,
        )

    def _with_nearest_multipliers(
        self, result: AuditedPoint, plane: FittedPlane, candidate: Candidate, mismatch: Check
    ) -> tuple[AuditedPoint, FittedPlane, Check | None]:
        """Multipliers need not be unique, so look among the optimal ones for those that the candidate has."""
        name, given, found, floor = self._other_half(plane, candidate)
        if given is None or found is None or not 0 < (size := np.linalg.norm(found) + floor) < math.inf:
            return result, plane, mismatch
        matrix = self.conic.price_matrix() / (plane.unit * size)
        scale = result.certificate.checks["complementary_slackness"].scale
        outcome = replace(
            mismatch, residual=math.nan, note=f"the search for an optimal {name} near it failed"
        )
        for z in multipliers_near(result.residuals, matrix, (given - found) / size, self.deadline):
            nearest, outcome = replace(result, residuals=Residuals(result.point, z)), mismatch
            checks = nearest.residuals.checks(scale, self.tol, math.sqrt(self.tol))
            if all(check.passed for check in checks.values()):
                other = self._plane(nearest)
                if self._mismatch(other, candidate) is None:
                    return nearest, other, None
        return result, plane, outcome

    def _mismatch(self, plane: FittedPlane, candidate: Candidate) -> Check | None:
        """A failed check, if the candidate's other half is not the one that z gives."""
        pairs = [self._other_half(plane, candidate)]
        if not self.conic.primal:
            nearest = (
                None if candidate.b is None or plane.w is None else np.clip(candidate.b, *plane.interval)
            )
            pairs.append(("b", candidate.b, nearest, 1.0))
            if (b := candidate.variables.get("m.b")) is not None and plane.offsets is not None:
                # Where the highest score wins, a shift of every intercept changes nothing.
                shift = 0.0 if self.task.rule else np.mean(b - plane.offsets)
                pairs.append(("b", b - shift, plane.offsets, 1.0))
        for name, given, found, floor in pairs:
            if given is not None and found is not None:
                apart, size = float(np.linalg.norm(given - found)), float(np.linalg.norm(found)) + floor
                note = f"no optimal {name} was found near the given one"
                if not (check := Check(apart, size, math.sqrt(self.tol), note=note)).passed:
                    return check
        return None

    def _with_rows(self, result: AuditedPoint) -> Certificate:
        """Name rows of the data wherever a constraint or variable has one entry for each."""
        program, point, n = result.point.program, result.point, self.sample.n
        blocks = [s for b, s in zip(program.blocks, program.spans, strict=True) if len(b.layout) == n]
        w = self.conic.place("w")
        entries = [place for place in program.places.values() if place.stop - place.start == n and place != w]
        shares = {
            "primal_feasibility": (ratios(point.violations, point.row_scales), blocks),
            "dual_feasibility": (result.residuals.outside, blocks),
            "stationarity": (result.residuals.shares_by_entry(abs(point.objective)), entries),
            "complementary_slackness": (result.residuals.products, blocks),
        }
        checks = dict(result.certificate.checks)
        for name, (values, places) in shares.items():
            by_row = sum((values[place].reshape(n, -1).sum(axis=1) for place in places), np.zeros(n))
            check = checks[name]
            if not (check.rows or math.isnan(check.residual)) and by_row.max() >= values.max(initial=0.0) > 0:
                checks[name] = Check.over_rows(
                    check.residual, check.scale, check.tolerance, by_row, self.sample.rows
                )
        return replace(result.certificate, checks=checks)

    def _described(self, result: AuditedPoint, plane: FittedPlane, certificate: Certificate) -> Solution:
        sample = self.sample
        solution = Solution(
            status=Status.OPTIMAL if certificate.passed else Status.INACCURATE,
            certificate=certificate,
            sample=sample,
            message="" if certificate.passed else certificate.summary(),
            objective=result.point.program.sense * result.point.objective + 0.0,
            alpha=None if plane.alpha is None else sample.spread(plane.alpha + 0.0),
            variables=self.conic.variables(result.point.x),
        )
        if isinstance(sample, Stacked) and plane.w is not None:
            parts = plane.coefficients(sample), plane.offsets, plane.alpha, plane.margins(sample)
            return replace(
                solution, **class_fields(sample, *parts), message=solution.message or plane.why_none
            )
        if plane.w is None or plane.why_none:
            w = sample.user_plane(plane.w, 0.0)[0] if sample.linear else None
            function = None if plane.w is None else plane.classifier(sample)
            return replace(
                solution,
                w=w,
                without_intercept=function,
                message=f"{solution.message} {plane.why_none}".strip(),
            )
        margins, norm = plane.margins(sample), float(np.linalg.norm(plane.w))
        w, b = sample.user_plane(plane.w + 0.0 if sample.linear else None, plane.b)
        return replace(
            solution,
            w=w,
            b=b,
            b_interval=(b + (plane.interval[0] - plane.b), b + (plane.interval[1] - plane.b)),
            slack=sample.spread(np.maximum(1 - margins, 0)),
            margins=sample.spread(margins),
            margin=1 / norm if norm else math.inf,
            on_margin=sample.rows[np.abs(1 - margins) <= min(_ON_MARGIN * self.tol, math.sqrt(self.tol))],
            classifier=plane.classifier(sample),
        )
