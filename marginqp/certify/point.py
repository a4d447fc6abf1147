"""A point of a cone program, with what the problem as it was written says of it."""

from functools import cached_property

import numpy as np

from marginqp.core.arrays import Vector, ratios
from marginqp.declare.program import ConeProgram
from marginqp.results.certificate import Check

#: Terms below this share of their natural size are taken to be all 0, and set no scale for an error.
VANISHING = 1e-2


def worst_of(errors: Vector, scales: Vector, tol: float) -> Check:
    """The check that each error is small on its own scale."""
    if not len(errors):
        return Check(0.0, 1.0, tol)
    worst = int(np.argmax(ratios(errors, scales)))
    return Check(float(errors[worst]), float(scales[worst]) if errors[worst] else 1.0, tol)


class Point:
    """x, which may violate each row by `tol` of the row's terms."""

    def __init__(self, program: ConeProgram, x: Vector, tol: float) -> None:
        self.program, self.x, self.tol = program, x, tol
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
        program, sizes = self.program, np.abs(self.x)
        bounds, counted = program.bounds, np.ones(len(self.magnitudes))
        counted[bounds.rows] = 0.0  # a generous bound says nothing of the size
        pulls = program.transposed_times(program.whole_cones(self.magnitudes) * counted, abs)
        sizes = np.maximum(ratios(pulls, program.transposed_times(counted, _squared)), sizes)
        if not program.rows.constant.any():  # x = 0 may be optimal, and only the objective can set a unit
            cost, curvature = np.abs(program.cost).max(), program.curvature.max()
            unit = cost / curvature if cost and curvature else 1.0
            sizes = np.maximum(sizes, unit) if sizes.max() < VANISHING * unit else sizes
        # An entry whose rows hold nothing but zeros borrows a size, of at most 1, from the rest of its
        # variable or else from the others.
        borrowed = np.zeros(len(sizes))
        np.maximum.at(borrowed, bounds.columns, np.abs(bounds.levels))
        overall = min(sizes.max(), 1.0) or 1.0
        for place in program.places.values():
            own = min(max(sizes[place].max(initial=0.0), borrowed[place].max(initial=0.0)), 1.0)
            borrowed[place] = own if own > VANISHING**2 * overall else overall
        if not (small := sizes < VANISHING * borrowed).any():
            return sizes
        present = np.where(np.abs(self.x) < VANISHING * borrowed, 0.0, 1.0)
        filled = program.whole_cones(program.magnitudes(present)) * counted
        return np.where(small & (program.transposed_times(filled, abs) == 0), borrowed, sizes)

    @cached_property
    def objective_terms(self) -> float:
        """The size of the objective's terms, with each entry at its natural size."""
        program = self.program
        terms = abs(program.constant) + (np.abs(program.cost) + program.curvature * self.sizes) @ self.sizes
        return float(terms) or 1.0  # a constant objective sets no unit

    @cached_property
    def row_scales(self) -> Vector:
        if not self.violations.any():
            return np.ones(len(self.violations))
        scales = self.program.whole_cones(self.magnitudes)
        if (self.violations > self.tol * scales).any():
            wider = self.program.whole_cones(self.program.magnitudes(self.sizes))
            return np.where(scales < VANISHING * wider, wider, scales)
        return scales

    @cached_property
    def feasibility(self) -> Check:
        return worst_of(self.violations, self.row_scales, self.tol)


def _squared(entries: Vector) -> Vector:
    return entries * entries
