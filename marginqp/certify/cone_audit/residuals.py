"""The KKT residuals, in floating point. They say where an answer is wrong, and bound nothing."""

from functools import cached_property

import numpy as np

from marginqp.certify.cone_audit.point import VANISHING, ConePoint, worst_of
from marginqp.core.arrays import Mask, Vector, ratios
from marginqp.declare.conic.lowering import Role
from marginqp.results.certificate import Check

_WRITTEN = (Role.CONSTRAINT, Role.ATTRIBUTE, Role.DOMAIN)


class Residuals:
    """Of a point and its multipliers. A bound on one entry gets the best multiplier, unless it `is_given`."""

    def __init__(self, point: ConePoint, given: Vector, is_given: Mask | None = None) -> None:
        program, x = point.program, point.x
        is_given = np.zeros(len(given), dtype=bool) if is_given is None else is_given
        self.point, self.program, self.given = point, program, given
        self.z = program.inside(given, dual=True)
        #: For each row, how far its multiplier was from the dual cone.
        self.outside = np.abs(given - self.z)
        self.z[program.bounds.rows] *= is_given[program.bounds.rows]
        self._box = program.box_without(is_given)
        #: For each entry of x, the slope of the Lagrangian without the box.
        self.slopes = program.cost + program.curvature * x - program.transposed_times(self.z)
        #: For each entry: how far the Lagrangian falls along it, and the slope where no bound stops it.
        self.descents, self.unbalanced = self._descents()
        self.value = program.value(x) - float(self.z @ point.lowered)

    def _descents(self) -> tuple[Vector, Vector]:
        x, slopes, curvature = self.point.x, self.slopes, self.program.curvature
        steps = np.clip(-ratios(slopes, curvature + 0.0), self._box[0] - x, self._box[1] - x)
        # A bound that is very far off would turn a slope at the level of rounding into a large descent.
        endless = (curvature == 0) & (np.abs(steps) > self.point.sizes / VANISHING)
        steps[endless] = 0.0
        return -(slopes + curvature * steps / 2) * steps, np.where(endless, np.abs(slopes), 0.0)

    @property
    def dual_objective(self) -> float:
        """What the lower bound would be if the unbalanced slopes were 0."""
        return self.value - float(self.descents.sum())

    @cached_property
    def slope_terms(self) -> Vector:
        """For each entry, the size of what cancels in its slope."""
        point, program = self.point, self.program
        terms = program.transposed_times(program.whole_cones(np.abs(self.z)), abs)
        terms += program.curvature * np.abs(point.x) + np.abs(program.cost)
        if (self.unbalanced > point.tol * terms).any():
            wider = ratios(np.full(len(terms), point.objective_terms / len(terms)), point.sizes)
            return np.where(terms < VANISHING * wider, wider, terms)
        return terms

    @cached_property
    def products(self) -> Vector:
        """For each row, its share of the gap."""
        program, point, written = self.program, self.point, self.program.where(roles=_WRITTEN)
        shares = program.net_by_cone(self.z * np.where(written, point.written, point.lowered))
        # An atom's own variables may be those of another optimum, so only its rows' total is exact.
        if (total := shares[~written].sum()) > self._share_of_atoms:
            shares[~written] *= self._share_of_atoms / total
        return shares

    @cached_property
    def _share_of_atoms(self) -> float:
        return abs(self.point.objective - self.value - float(self.z @ self.point.written))

    def shares_by_entry(self, scale: float) -> Vector:
        curved = self.descents * (self.program.curvature > 0)
        return np.add(ratios(self.unbalanced, self.slope_terms), ratios(curved, scale))

    def checks(self, scale: float, tol: float, slope_tol: float) -> dict[str, Check]:
        """The four conditions. `scale` is that of the objective."""
        point, program, z = self.point, self.program, self.z
        curved = program.curvature > 0
        slackness = self._share_of_atoms
        slackness += float(program.net_by_cone(z * point.written).sum() + self.descents[~curved].sum())
        slopes = worst_of(self.unbalanced, self.slope_terms, slope_tol)
        squares = Check(float(self.descents[curved].sum()), scale, tol)
        return {
            "primal_feasibility": point.feasibility,
            "dual_feasibility": self.dual_feasibility(tol),
            "stationarity": slopes if not slopes.passed or squares.passed else squares,
            "complementary_slackness": Check(slackness, scale, tol),
        }

    def dual_feasibility(self, tol: float) -> Check:
        if not self.outside.any():
            return Check(0.0, 1.0, tol)
        # Multipliers come in as many units as there are constraints, so each is weighed by its row.
        point = self.point
        weights = self.program.whole_cones(self.program.magnitudes(point.sizes))
        scale = float(np.abs(self.given) @ weights) + abs(point.objective) + VANISHING * point.objective_terms
        return Check(float(self.outside @ weights), scale, tol)
