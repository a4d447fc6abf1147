"""Whether the point at which a run ended is an optimum, by weak duality.

Small residuals alone prove nothing. A slope of 1e-9 may lead to a far better point or go on for ever, and a
violation of 1e-9 may be one that no point can mend. So x is projected on the constraints, and z on those of
the dual, until no row misses by more than the rounding in its own terms (the componentwise backward error of
Oettli and Prager). Both are then feasible for data within rounding of the given data, and their duality gap
bounds the error.

The dual is Wolfe's: any w and z with P w + q + M'z = 0, and z in the cones, give a lower bound. It lies
s'z + (x - w)'P (x - w) / 2 below the objective at a feasible x.

Even a slope within rounding adds up over a long enough way. So where one cannot be cleared, the prover is
asked for a ray that only distant bounds, or none, would stop.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Mask, Vector
from marginqp.core.balls import Ball, BallMatrix
from marginqp.solvers.conic.newton_systems import NewtonSystem
from marginqp.solvers.conic.problem import ConicAnswer, StoppingRule
from marginqp.solvers.conic.saddle import Equilibrated, joined, largest, violation

#: The relative error of storing one number. A row may miss by this share of its terms.
_UNIT_ROUNDOFF = EPS / 2
#: In a row with no constant every term may tend to 0, so this many of the row's units are added to them.
_LEAST_TERMS = 1e-6
#: A point may drift far along a level direction, where rounding in its terms would hide a contradiction. So
#: they count as at most this many times the row's constant and unit.
_MOST_TERMS = 30.0
#: Real models hold bounds such as 5.6e-17, which are what rounding left of a 0 and often contradict each
#: other. A bound may be 0 if it is below the first of these as given, and the second once equilibrated.
_STRAY_AS_GIVEN, _STRAY_EQUILIBRATED = 1e-12, 1e-15
#: The gap and the effect of rounding the data may add up to this share of the objective, as in `kkt`.
_WORST_ERROR = 1e-6
#: A slack or multiplier this many times the largest residual is far enough from 0 to move freely.
_FREE = 100.0
#: The least weight of a slack or multiplier. Its square regularises the system, and must exceed rounding.
_LEAST_WEIGHT = 1e-7
#: The greatest weight of a row's allowance, so that a step still asks most of the residual of every row.
_MOST_SOFTENING = 0.1
#: The factors are kept while each step divides the error by this.
_FAST = 10.0
#: Real degenerate LPs take up to about 15 steps, as each finds more of the rows that every point is on.
_MOST_STEPS = 25
#: Over this many of a row's units, a slope within rounding adds up to the default `tol`.
_DISTANT = 1e7
#: A slope counts as cleared at this share of its rounding.
_CLEARED = 1e-4
#: In a guess at a ray, entries and violations below this share of the largest entry count as 0.
_NEGLIGIBLE = 1e-4


def confirmed(
    problem: Equilibrated, system: NewtonSystem, answer: ConicAnswer, limits: StoppingRule
) -> ConicAnswer | None:
    """The answer, made feasible, if it is then optimal to `limits.tol` for data within rounding.

    May raise `TimeoutError`.
    """
    program, projection = problem.program, _Projection(problem, system, limits.check)
    has_objective = program.q.any() or not problem.linear
    try:
        if (primal := projection.primal(answer.x)) is None:
            return None
        x, slack, in_rows = primal
        if (dual := projection.dual(x, answer.z * has_objective)) is None:
            return None
    except np.linalg.LinAlgError:
        return None
    w, z, in_slopes, left = dual
    gap = abs(slack @ z) + abs((x - w) @ (program.P @ (x - w))) / 2
    # To first order, this is how far the optimum moves when each row and slope does by its rounding.
    rounding = float(in_rows @ np.abs(z) + in_slopes @ np.abs(x) * has_objective)
    size = abs(program.value(x))
    allowed_gap = limits.tol * size
    if size <= 2 * (gap + rounding):  # the optimum may be 0, which has no relative error
        size = min(problem.objective_unit, 1.0)
        allowed_gap = limits.tol * size + rounding
    accurate = max(gap, _UNIT_ROUNDOFF * size) <= allowed_gap
    if not (accurate and gap + rounding <= max(limits.tol, _WORST_ERROR) * size):
        return None
    refuted = _falls_far(projection, slack, z, left, in_slopes, limits)
    return replace(answer, status="optimal_if_rounded" if refuted else "optimal", x=x, z=z)


def _falls_far(
    projection: "_Projection", slack: Vector, z: Vector, left: Vector, rounding: Vector, limits: StoppingRule
) -> bool:
    """Whether it is proved that the objective falls without end once the distant bounds are taken away.

    An optimum would stay one without the bounds that it does not touch, so the point is then none.
    """
    program, n = projection.program, projection.problem.n
    if limits.prover is None or not program.q.any():
        return False
    distant = np.zeros(len(slack), dtype=bool)
    distant[program.inequalities] = (slack > _DISTANT * projection.row_units)[program.inequalities]
    if (direction := projection.descent(z, left, rounding, distant)) is None:
        return False
    near = replace(program, M=program.M.tocsr()[~distant], h=program.h[~distant])
    sizes = np.abs(direction) / projection.units[:n]
    negligible = _NEGLIGIBLE * largest(sizes)
    ray = np.where(sizes > negligible, direction, 0.0)
    blocked = violation(near, -(near.M @ ray) / projection.row_units[~distant]) > negligible
    blocked |= largest(program.P @ ray / projection.slope_units) > negligible
    # With no guess the prover tries only a small problem, so a direction that is blocked costs little.
    guesses = [ray / largest(sizes)] if program.q[ray != 0].any() and not blocked else []
    proved = limits.prover(near, "unbounded", guesses, limits.deadline) is not None
    limits.check()  # a prover that ran out of time has found nothing either
    return proved


class _Projection:
    """Steps of least length that clear a residual, in a norm under which what is near 0 hardly moves.

    Residuals at the start are summed in twice the precision. The steps are added up apart from the start, so
    that rounding in them is far smaller than in it.
    """

    def __init__(self, problem: Equilibrated, system: NewtonSystem, check: Callable[[], None]) -> None:
        self.problem, self.program, self.system, self.check = problem, problem.program, system, check
        n, equalities = problem.n, problem.program.equalities
        #: What a unit of the equilibrated x and z is, and a unit of their slopes and rows.
        self.units = problem.units * problem.reach
        self.units[n:] *= problem.cost
        self.slope_units, self.row_units = np.split(problem.objective_unit / self.units, [n])
        self.in_cones = slice(equalities, None)
        #: Whether the system holds factors for a step in the dual.
        self.has_dual_factors = False

    def primal(self, x: Vector) -> tuple[Vector, Vector, Vector] | None:
        """A feasible x, its slack h - M x, and the rounding in each row."""
        program, n, h = self.program, self.problem.n, self.program.h
        M = BallMatrix.exact(program.M)
        stray = np.abs(h) <= np.minimum(_STRAY_AS_GIVEN, _STRAY_EQUILIBRATED * self.row_units)
        terms = M.sizes @ np.abs(x) + np.abs(h) + stray * _LEAST_TERMS * self.row_units
        counted = np.minimum(terms, _MOST_TERMS * (np.abs(h) + self.row_units))
        if len(sizes := program.cone_sizes):  # the rows of a cone are judged together, and through a norm
            curved = slice(program.inequalities.stop, None)
            lengths = np.hypot.reduceat(terms[curved], np.cumsum(sizes) - sizes)
            counted[curved] = terms[curved] = np.repeat(2 * lengths, sizes)
        allowed = _UNIT_ROUNDOFF * counted + 2 * stray * np.abs(h)
        start, change, last = M.times(Ball.exact(-x), Ball.exact(h)).mid, np.zeros(n), 0.0
        for _ in range(_MOST_STEPS):
            slack = start - M.mid @ change
            missed = slack.copy()
            missed[self.in_cones] -= self._nearest(slack[self.in_cones])
            if (error := largest(missed / allowed)) <= 1:
                return x + change, slack, np.maximum(allowed, _UNIT_ROUNDOFF * terms)
            right, softening, reach = _excess(missed / self.row_units, allowed / self.row_units)
            if error * _FAST > last:
                weights = self._weights((slack / self.row_units)[self.in_cones] / reach)
                self._factor(np.concatenate([np.ones(n), -softening]), *weights)
            change += self._solve(np.concatenate([np.zeros(n), right]))[:n]
            last = error
        return None

    def dual(self, x: Vector, z: Vector) -> tuple[Vector, Vector, Vector, Vector] | None:
        """A feasible w and z of the dual, the rounding in each slope, and what each slope still misses by."""
        program, n, free, q = self.program, self.problem.n, self.problem.free, self.program.q
        slopes = BallMatrix.exact(sp.hstack([program.P.tocsr(), program.M.T.tocsr()], format="csr"))
        point = np.concatenate([x, z])
        point[free:] = self._nearest(point[free:])
        terms = slopes.sizes @ np.abs(point) + np.abs(q) + (q == 0) * _LEAST_TERMS * self.slope_units
        allowed = _UNIT_ROUNDOFF * np.minimum(terms, _MOST_TERMS * (np.abs(q) + self.slope_units))
        start, change, last = slopes.times(Ball.exact(point), Ball.exact(q)).mid, np.zeros(len(point)), 0.0
        for _ in range(_MOST_STEPS):
            missed, moved = -start - slopes.mid @ change, point + change
            if (error := largest(missed / allowed)) <= 1:
                return moved[:n], moved[n:], _UNIT_ROUNDOFF * terms, missed
            right, softening, reach = _excess(missed / self.slope_units, allowed / self.slope_units)
            if error * _FAST > last:
                self._factor_dual(moved[n:], softening, reach)
            change += self._solve(np.concatenate([right, np.zeros(len(z))]))
            outside = (point + change)[free:]
            inside = self._nearest(outside)
            change[free:] = np.where(inside == outside, change[free:], inside - point[free:])
            last = error
        return None

    def descent(self, z: Vector, missed: Vector, rounding: Vector, unpriced: Mask) -> Vector | None:
        """The direction of the slope that is left with no multiplier on the `unpriced` rows, if one is."""
        program, n, rows = self.program, self.problem.n, self.in_cones
        missed, z = missed + program.M.T @ (z * unpriced), z * ~unpriced
        for afresh in (False, True) if self.has_dual_factors else (True,):
            if not (reach := _FREE * largest(right := missed / self.slope_units)):
                return None
            try:
                if afresh:
                    self._factor_dual(z, np.full(n, _LEAST_WEIGHT**2), reach)
                step = self._solve(np.concatenate([right, np.zeros(len(z))]))
            except np.linalg.LinAlgError:
                return np.zeros(n)
            change = step[n:] * ~unpriced
            outside = (z + change)[rows]
            change[rows] += self._nearest(outside) - outside
            missed, z = missed - program.P @ step[:n] - program.M.T @ change, z + change
            if (np.abs(missed) <= _CLEARED * rounding).all():
                return None
        return step[:n]

    def _factor_dual(self, z: Vector, softening: Vector, reach: float) -> None:
        n, equalities = self.problem.n, self.program.equalities
        weights = self._weights((z / self.units[n:])[self.in_cones] / reach)
        diagonal = np.concatenate([softening, -np.ones(equalities), np.zeros(len(z) - equalities)])
        self._factor(diagonal, *weights[::-1])
        self.has_dual_factors = True

    def _nearest(self, v: Vector) -> Vector:
        return joined([cone.nearest(v[cone.rows]) for cone in self.problem.cones])

    def _weights(self, v: Vector) -> tuple[Vector, Vector]:
        """v with its eigenvalues brought between the least weight and 1, and the inverse of that."""
        weights, inverses = (
            joined([cone.clipped_power(v[cone.rows], _LEAST_WEIGHT, power) for cone in self.problem.cones])
            for power in (1, -1)
        )
        return weights, inverses

    def _factor(self, diagonal: Vector, s: Vector, z: Vector) -> None:
        """K with this diagonal added, less the W^2 of s and z."""
        problem, whole = self.problem, self.problem.signs.copy()
        whole[: problem.free], own = 0.0, whole[problem.free :]
        entries = [cone.scale(s[cone.rows], z[cone.rows], own[cone.rows]) for cone in problem.cones]
        whole[: problem.size] += diagonal
        self.check()
        self.system.factor(whole, joined(entries), self.check)

    def _solve(self, right: Vector) -> Vector:
        """From an equilibrated right side to a step in the program's own units."""
        extra = np.zeros(len(self.problem.signs) - len(right))
        step = self.system.solve(np.concatenate([right, extra]))[: len(right)] * self.units
        if not math.isfinite(step.sum()):
            raise np.linalg.LinAlgError("rounding spoilt the factors")
        return step


def _excess(missed: Vector, allowed: Vector) -> tuple[Vector, Vector, float]:
    """The residual beyond half its allowance, each row's regularisation, and how far a step may reach.

    Where rows contradict each other by rounding, the regularisation leaves that to those that may miss most.
    """
    half = allowed / 2
    right = missed - np.clip(missed, -half, half)
    reach = _FREE * largest(right)
    return right, _LEAST_WEIGHT**2 + np.minimum(half / reach, _MOST_SOFTENING) ** 2, reach
