"""Bounds on the optimum of a cone program, from a point x and multipliers z that nobody vouches for.

The upper bound is the source's own objective at x. The lower bound is the least value of the Lagrangian over
the variables' box. An entry with neither curvature nor a bound in its way needs a slope of exactly 0, so
what is left of that slope is a residual: it must vanish against the terms that cancel in it, and is charged
at the size of the entry. A violated constraint is likewise charged at its multiplier.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marginqp.certify.repair import least_change
from marginqp.core.arrays import EPS, Mask, Vector
from marginqp.declare.cones import Semidefinite
from marginqp.declare.lowering import Role
from marginqp.declare.program import ConeProgram
from marginqp.results.certificate import Certificate, Check

_WRITTEN = (Role.CONSTRAINT, Role.ATTRIBUTE, Role.DOMAIN)
#: A relative residual above this is a wrong answer, and not worth a repair.
_REPAIRABLE = 1e-2


def ratios(errors: Vector, scales: Vector | float) -> Vector:
    with np.errstate(all="ignore"):
        return np.where(errors == 0, 0.0, errors / scales)


def worst_of(errors: Vector, scales: Vector, tol: float) -> Check:
    """The check that each error is small on its own scale."""
    if not len(errors):
        return Check(0.0, 1.0, tol)
    worst = int(np.argmax(ratios(errors, scales)))
    return Check(float(errors[worst]), float(scales[worst]) if errors[worst] else 1.0, tol)


class Point:
    """x, with what the source says of it.

    A violation may be `tol` of its row's terms, and a residual slope `slope_tol` of those that cancel in it.
    """

    def __init__(self, program: ConeProgram, x: Vector, tol: float, slope_tol: float | None = None) -> None:
        self.program, self.x, self.tol, self.slope_tol = program, x, tol, slope_tol or tol
        self.objective, self.written = program.source_at(x)
        self.violations = np.abs(self.written - program.inside(self.written))

    @cached_property
    def lowered(self) -> Vector:
        return self.program.at(self.x)

    @cached_property
    def magnitudes(self) -> Vector:
        return self.program.magnitudes(self.x)

    @cached_property
    def sizes(self) -> Vector:
        """For each entry, about the size at which it would matter to the rows that it is in."""
        program = self.program
        bounds, counted = program.bounds, np.ones(len(self.magnitudes))
        counted[bounds.rows] = 0.0  # a generous bound says nothing of the size
        pulls = program.transposed_times(self.magnitudes * counted, abs)
        sizes = np.maximum(ratios(pulls, program.transposed_times(counted, _squared)), np.abs(self.x))
        if not (pulls > 0).all():
            others = np.zeros(len(sizes))
            np.maximum.at(others, bounds.columns, np.abs(bounds.levels))
            for place in program.places.values():
                others[place] = sizes[place].max(initial=0.0) or others[place]
            sizes = np.where(pulls > 0, sizes, np.maximum(others, sizes))
        if not (program.rows.constant.any() or (program.cost.any() and program.curvature.any())):
            return np.maximum(sizes, 1.0)  # any optimum is at x = 0, and nothing sets a unit
        return sizes

    @cached_property
    def row_scales(self) -> Vector:
        if not self.violations.any():
            return np.ones(len(self.violations))
        scales = self.program.whole_cones(self.magnitudes)
        if (self.violations > self.tol * scales).any():  # a row whose terms are all nearly 0
            wider = self.program.whole_cones(self.program.magnitudes(self.sizes))
            return np.where(scales < 1e-2 * wider, wider, scales)
        return scales

    @cached_property
    def feasibility(self) -> Check:
        return worst_of(self.violations, self.row_scales, self.tol)


def _squared(entries: Vector) -> Vector:
    return entries * entries


@dataclass(frozen=True, eq=False)
class Bracket:
    """The certificate of (x, z), with the share of each row and entry in its residuals."""

    point: Point
    z: Vector
    certificate: Certificate
    #: For each row: how far z was from its cone, and its share of the gap.
    strays: Vector
    products: Vector
    #: For each entry of x: the Lagrangian's slope without the box, and its residual where that counts.
    slopes: Vector
    residuals: Vector
    #: For each entry with curvature: what its slope costs the lower bound.
    drops: Vector


def bracket(point: Point, z: Vector, tol: float, held: Mask | None = None, pinned: bool = False) -> Bracket:
    """The bracket from z or, if it is better, from z tidied.

    Parameters
    ----------
    held
        Rows whose multipliers are on trial. Otherwise a plain bound gets the best one.
    pinned
        Ask for more where the loss dwarfs the squares, so that the point is pinned down with the objective.
    """
    held = np.zeros(len(z), dtype=bool) if held is None else held
    with np.errstate(all="ignore"):
        first = _Lagrangian(point, z, tol, held, pinned)
        best = first.bracket()
        if best.certificate.passed or not best.certificate.checks["dual_feasibility"].passed:
            return best
        for other in first.tidied(best):
            result = other.bracket()
            if result.certificate.passed:
                return result
            if math.isinf(best.certificate.gap) and result.certificate.gap < 1:
                best = result
    return best


class _Lagrangian:
    def __init__(self, point: Point, given: Vector, tol: float, held: Mask, pinned: bool) -> None:
        self.point, self.program, self.tol, self.pinned = point, point.program, tol, pinned
        program, x = self.program, point.x
        self.held = held
        self.given, self.z = given, program.inside(given, dual=True)
        self.strays = np.abs(given - self.z)
        self.lower_x, self.upper_x = program.box_without(held)
        self.z[program.bounds.rows] *= held[program.bounds.rows]
        self.slopes = program.cost + program.curvature * x - program.transposed_times(self.z)
        sizes = np.abs(self.z)
        for block, span in zip(program.blocks, program.spans, strict=True):
            if isinstance(block.cone, Semidefinite):  # a matrix is only accurate as a whole
                sizes[span] = sizes[span].max()
        terms = program.transposed_times(sizes, abs) + program.curvature * np.abs(x)
        # A slope that is small against the entry's own cost is harmless, as nothing has cancelled in that.
        self._allowance = np.abs(program.cost) * (point.tol / point.slope_tol)
        self.terms: Vector = terms + self._allowance

    def tidied(self, result: Bracket) -> Iterator["_Lagrangian"]:
        """With the residual slopes cancelled, and with what a barrier method left of zeros removed."""
        point, program = self.point, self.program
        if not point.feasibility.passed:
            return
        if result.residuals.any() and result.residuals.max() < _REPAIRABLE:
            yield from self._repaired(result.residuals > 0)
        if not point.x.any():  # the origin is optimal only if every slope cancels
            yield from self._repaired((result.residuals > 0) | (program.curvature > 0))
        z = program.whole_cones(np.abs(self.z))
        size = float((np.abs(program.cost) + program.curvature * point.sizes) @ point.sizes)
        size = abs(point.objective) + size if size else 1.0  # a constant objective sets no unit
        weights = program.whole_cones(z * program.magnitudes(point.sizes))
        for dust in (weights <= self.tol * size, z <= self.tol * z.max(initial=0.0), ~self.held):
            if z[dust].any():
                yield self._with(np.where(dust, 0.0, self.z))

    def _repaired(self, leaning: Mask) -> Iterator["_Lagrangian"]:
        program, current = self.program, self
        room = program.whole_cones(np.abs(self.z)) * ~self.held
        rows = program.matrix[:, np.flatnonzero(leaning)].T
        for _ in range(1 if program.polyhedral else 3):
            current = self._with(current.z + least_change(rows, current.slopes[leaning], room))
            yield (current := self._with(current.z))

    def _with(self, z: Vector) -> "_Lagrangian":
        return _Lagrangian(self.point, z, self.tol, self.held, self.pinned)

    def bracket(self) -> Bracket:
        point, program, tol, z = self.point, self.program, self.tol, self.z
        drops, residuals = self._drops()
        products = z * point.lowered
        value = program.value(point.x) - float(products.sum())
        lower = value - float(drops.sum())
        charge = float(np.abs(self.given) @ point.violations)
        upper = point.objective + charge
        stationarity = worst_of(residuals, self.terms, point.slope_tol)
        size, notes = max(abs(lower), abs(upper)), []
        noise = EPS * float(np.abs(z) @ point.magnitudes)  # what rounding in the rows may be worth
        width = abs(upper - lower) + 2 * noise
        if not width < tol * size and (floor := self._zero_scale(upper, lower)):
            size = floor
            notes.append("The optimum is 0 within rounding, so the gap is relative to the terms that cancel.")
        shares = program.net_by_cone(z * point.written)
        slack = abs(point.objective - value - float((z * point.written).sum())) + float(shares.sum())
        slack += float(drops[(program.curvature == 0) & (residuals == 0)].sum())
        scale = size if notes else self._pinning(abs(point.objective))
        curved_drops = drops * (program.curvature > 0)
        curved = Check(float(curved_drops.sum()), scale, tol)
        checks = {
            "primal_feasibility": point.feasibility,
            "dual_feasibility": self._dual_feasibility(),
            "stationarity": stationarity if not stationarity.passed or curved.passed else curved,
            "complementary_slackness": Check(slack, scale, tol),
            "duality_gap": Check(width, size, tol),
        }
        bounds = [min(lower, upper) - noise, max(lower, upper) + noise]
        bounds = [
            bounds[0] - 4 * EPS * abs(bounds[0]) if stationarity.passed else -math.inf,
            bounds[1] + 4 * EPS * abs(bounds[1]) if point.feasibility.passed else math.inf,
        ]
        if not program.faithful:
            checks["stationarity"] = Check(math.nan, math.nan, tol, note="an affine atom could not be read")
            bounds[0] = -math.inf
        sides = ("lower", "upper")[:: int(program.sense)]
        for side, name in zip(sides, ("stationarity", "primal_feasibility"), strict=True):
            if checks[name].passed and checks[name].residual:
                notes.append(
                    f"The {side} bound holds up to the {name} residual, {checks[name].relative:.0e}."
                )
        bounds = [program.sense * bound + 0.0 for bound in bounds][:: int(program.sense)]
        certificate = Certificate(bounds[0], bounds[1], checks, " ".join(notes))
        hidden = np.where(program.where(roles=_WRITTEN), shares, program.net_by_cone(products))
        return Bracket(
            point,
            z,
            certificate,
            self.strays,
            hidden,
            self.slopes,
            ratios(residuals, self.terms),
            curved_drops,
        )

    def _drops(self) -> tuple[Vector, Vector]:
        """How far the Lagrangian can fall along each entry, and the slopes that are taken as residuals."""
        x, slopes, curvature = self.point.x, self.slopes, self.program.curvature
        steps = np.clip(-ratios(slopes, curvature + 0.0), self.lower_x - x, self.upper_x - x)
        endless = np.isinf(steps)
        steps[endless] = 0.0
        drops = -(slopes + curvature * steps / 2) * steps
        charges = np.abs(slopes * x)
        # A bound that is very far off turns a slope at the level of rounding into a large drop.
        costly = (drops > charges) & (drops > self.tol * abs(self.point.objective) / (10 * len(x)))
        leaning = endless | (costly & (curvature == 0) & (np.abs(slopes) <= self.point.tol * self.terms))
        return np.where(leaning, charges, drops), np.where(leaning, np.abs(slopes), 0.0)

    def _dual_feasibility(self) -> Check:
        if not self.strays.any():
            return Check(0.0, 1.0, self.tol)
        # Multipliers come in as many units as there are constraints, so each is weighed by its row.
        weights = self.program.whole_cones(self.program.magnitudes(self.point.sizes))
        scale = float(np.abs(self.given) @ weights) + abs(self.point.objective)
        return Check(float(self.strays @ weights), scale, self.tol)

    def _pinning(self, objective: float) -> float:
        if not (self.pinned and self.program.curvature.any()):
            return objective
        floor = min(1.0, max(1e-4, 1e-12 / self.tol))
        return min(objective, max(1e3 * float(self.program.curvature @ self.point.x**2), floor * objective))

    def _zero_scale(self, upper: float, lower: float) -> float:
        """What to measure the gap against if each part of the objective is 0 or cancels. Otherwise 0."""
        program, point, zero = self.program, self.point, self.point.slope_tol
        x, curved = np.where(np.abs(point.x) <= zero * point.sizes, 0.0, point.x), program.curvature > 0
        terms = abs(program.constant) + np.abs(program.cost) @ np.abs(x) + program.curvature @ x**2
        slopes = self.terms - self._allowance
        pulls = np.abs(self.slopes - program.curvature * point.x)
        if point.objective and not abs(program.value(x)) <= zero * terms:
            return 0.0
        if (pulls > zero * slopes)[curved & (x == 0)].any():  # a small optimum, which x has yet to reach
            return 0.0
        primal = terms + np.abs(program.cost) @ point.sizes + zero * program.curvature @ point.sizes**2
        dual = terms + np.abs(program.rows.constant) @ np.abs(self.z)
        dual += np.abs(point.x[~curved]) @ (slopes + np.abs(program.cost))[~curved]
        dual += zero * (slopes[curved] ** 2 / program.curvature[curved]).sum()
        return float(primal + dual) if abs(upper) <= zero * primal and abs(lower) <= zero * dual else 0.0


def with_check(certificate: Certificate, name: str, check: Check) -> Certificate:
    return replace(certificate, checks={**certificate.checks, name: check})
