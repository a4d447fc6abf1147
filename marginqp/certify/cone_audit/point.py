"""A point of a cone program, with what the problem as it was written says of it."""

from functools import cached_property

import numpy as np

from marginqp.core.arrays import EPS, Vector, ratios
from marginqp.declare.conic import cones
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.conic.term_sizes import TermSizes
from marginqp.results.certificate import Check

#: Terms below this share of their natural size are taken to be all 0, and set no scale for an error.
VANISHING = 1e-2
#: A sum that is this share of its terms cannot be told from 0.
ROUNDING = 100 * EPS


def worst_of(errors: Vector, scales: Vector, tol: float) -> Check:
    """The check that each error is small on its own scale."""
    if not len(errors):
        return Check(0.0, 1.0, tol)
    worst = int(np.argmax(ratios(errors, scales)))
    return Check(float(errors[worst]), float(scales[worst]) if errors[worst] else 1.0, tol)


class ConePoint:
    """x, which may violate each row by `tol` of the row's terms.

    A row has two values. The `written` one evaluates each atom, as the user wrote it. The `lowered` one has
    the cone program's own variable in the atom's place.
    """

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
        """Each entry's *natural size*: about that at which it would matter to the rows that it is in."""
        program, sizes = self.program, np.abs(self.x)
        counted = np.ones(len(self.magnitudes))
        counted[program.bounds.rows] = 0.0  # a generous bound says nothing of the size
        # Nor does the constant of a slack row, so it counts for no more than entries of size 1 would.
        moving = program.times(np.maximum(sizes, 1.0), abs)
        slack = program.where(cone=cones.NonNegativeCone) & (self.lowered > 0)
        terms = np.where(slack, np.minimum(self.magnitudes, 2 * moving), self.magnitudes)
        weighted_terms = program.transposed_times(program.whole_cones(terms) * counted, abs)
        sizes = np.maximum(ratios(weighted_terms, program.transposed_times(counted, _squared)), sizes)
        if not program.rows.constant.any():  # x = 0 may be optimal, and only the objective can set a unit
            cost, curvature = np.abs(program.cost).max(), program.curvature.max()
            unit = cost / curvature if cost and curvature else 1.0
            sizes = np.maximum(sizes, unit) if sizes.max() < VANISHING * unit else sizes
        return self._with_borrowed(sizes, counted)

    def _with_borrowed(self, sizes: Vector, counted: Vector) -> Vector:
        """An entry whose `counted` rows hold nothing but zeros borrows a size of at most 1.

        It comes from the rest of its variable, or else from the other variables.
        """
        program, bounds = self.program, self.program.bounds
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
    def _safe_sizes(self) -> Vector:
        """`sizes`, but no more than 1, nor than the rows that have a constant allow, unless x itself is."""
        program = self.program
        terms = program.whole_cones(program.magnitudes(np.minimum(self.sizes, 1.0)))
        stated = (program.whole_cones(np.abs(program.rows.constant)) > ROUNDING * terms).astype(float)
        # The mean over those rows of an entry's factor, as a share of the row's terms.
        steepness = program.transposed_times(ratios(stated, program.whole_cones(self.magnitudes)), abs)
        steepness = ratios(steepness, program.transposed_times(stated, _present))
        return np.maximum(np.abs(self.x), np.minimum(self.sizes, 1 / np.maximum(steepness, 1.0)))

    def written_objective_terms(self, step: float) -> float:
        """As `TermSizes` measures them, for a `step` of each entry's natural size."""
        values_of = self.program.values_of
        terms = TermSizes(values_of(self.x), values_of(self._safe_sizes), step, either_way=True)
        return float(np.sum(terms.of(self.program.source.objective.expr)))

    @cached_property
    def row_scales(self) -> Vector:
        """The terms of each row as it was written. Only a row with no constant may borrow a scale."""
        program, x = self.program, self.x
        if not self.violations.any():
            return np.ones(len(self.violations))
        scales = program.source_terms(x, np.abs(x), 0.0)
        if not (self.violations > self.tol * scales).any():
            return scales
        own, wider = (program.source_terms(x, sizes, self.tol) for sizes in (np.abs(x), self._safe_sizes))
        wider = np.where(program.whole_cones(np.abs(program.rows.constant)) > ROUNDING * wider, own, wider)
        return np.where(scales < VANISHING * wider, wider, scales)

    @cached_property
    def feasibility(self) -> Check:
        return worst_of(self.violations, self.row_scales, self.tol)

    @cached_property
    def plainly_infeasible(self) -> bool:
        """Whether a violation is too large even with every entry at its natural size."""
        if self.feasibility.passed:
            return False
        # An atom's own variables are as large as a slack row lets them be, and swell the sizes.
        largest = max(np.abs(value).max(initial=0.0) for value in self.program.values_of(self.x).values())
        sizes = np.minimum(self.sizes, max(largest, 1.0) / VANISHING)
        scales, wider = self.row_scales, self.program.source_terms(self.x, sizes, self.tol)
        wider = np.where(scales < VANISHING * wider, wider, scales)
        # In a row with no constant every term may be a solver's 0, which is rounding in the largest entry.
        noise = self.program.times(np.full(len(self.x), 4 * EPS * largest), abs)
        hidden = (self.violations <= noise) & (self.program.rows.constant == 0)
        return not worst_of(np.where(hidden, 0.0, self.violations), wider, self.tol).passed


def _present(entries: Vector) -> Vector:
    return (entries != 0).astype(float)


def _squared(entries: Vector) -> Vector:
    return entries * entries
