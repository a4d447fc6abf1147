"""Witnesses that a cone program has no optimum: found by a solve, repaired, and proved by the checker.

Infeasible: multipliers under which the constraints add up to `0 >= something positive`. Unbounded: a feasible
point, and a direction that stays feasible while the objective improves at a steady rate. The floats that are
reported lie within a proved distance of an exact witness.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.certify.cone.bounds import DualBounds, PrimalBounds, of_directions, without_objective
from marginqp.certify.cone_audit.optimum import BoundSearch, Checkers
from marginqp.certify.cone_audit.point import ROUNDING
from marginqp.certify.repair.exact_rays import exact_ray
from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.certify.repair.recovery import solved
from marginqp.core.arrays import EPS, Vector, scale_rows
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.conic.units import Scales
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.results.certificate import Certificate, Check

#: What an interior-point solver leaves of a 0, as a share of the largest entry.
_NEGLIGIBLE = 1e-9
#: A bound that is this far on the right side of 0 ends the search.
_ANY = math.ulp(0.0)


@dataclass(frozen=True, eq=False, repr=False)
class RayWitness(Tabular):
    """Why a problem is infeasible or unbounded.

    Attributes
    ----------
    multipliers
        If infeasible, by constraint: weights under which the constraints contradict each other.
    point, direction
        If unbounded, by variable: point + t direction is feasible for all t >= 0, and improves without end.
    """

    multipliers: Mapping[str, Any]
    point: Mapping[str, Any]
    direction: Mapping[str, Any]

    def tables(self) -> list[Table]:
        if not self.direction:
            rows = [
                (name, brief(np.flatnonzero(z)), brief(z[z != 0])) for name, z in self.multipliers.items()
            ]
            title = "Witness: these constraints add up to a contradiction"
            return [Table(title, ("constraint", "entries", "multipliers"), rows)]
        rows = [(n, brief(np.ravel(self.point[n])), brief(np.ravel(d))) for n, d in self.direction.items()]
        title = "Witness: the objective improves without end from this point in this direction"
        return [Table(title, ("variable", "point", "direction"), rows)]

    def to_dict(self) -> dict[str, Any]:
        return jsonable({name: value for name, value in vars(self).items() if value})

    def __repr__(self) -> str:
        return f"RayWitness({', '.join(self.direction or self.multipliers)})"


@dataclass(frozen=True, eq=False)
class Ray:
    """A proved witness, over the program's rows (`z`) or entries (`x`, `direction`)."""

    program: ConeProgram
    z: Vector | None = None
    x: Vector | None = None
    direction: Vector | None = None

    @property
    def verdict(self) -> str:
        return "unbounded" if self.z is None else "infeasible"

    @property
    def strength(self) -> float:
        """The contradiction, or the objective's rate of improvement, as a share of its terms."""
        ray, rates = (
            (self.direction, self.program.cost) if self.z is None else (self.z, self.program.rows.constant)
        )
        assert ray is not None
        terms = rates * ray
        return float(abs(terms.sum()) / np.abs(terms).sum())

    @property
    def message(self) -> str:
        if self.strength <= ROUNDING:
            return (
                f"The problem is {self.verdict} in exact arithmetic, though only by the rounding in its "
                "data, as when the totals of redundant equations differ in the last digit. "
                "Drop any equation or variable that the others make redundant."
            )
        if self.z is None:
            return "The objective improves without end. Add a constraint or a penalty that stops it."
        return "No point meets all the constraints. Loosen one of those in the witness."

    @property
    def certificate(self) -> Certificate:
        bound = self.program.sense * (-math.inf if self.z is None else math.inf)
        return Certificate(bound, bound, {"witness": Check(0.0, 1.0, 0.0)})

    def named(self, variables: Callable[[Vector], Mapping[str, Any]]) -> RayWitness:
        if self.z is None:
            assert self.x is not None and self.direction is not None
            return RayWitness({}, variables(self.x), variables(self.direction))
        multipliers = {
            self.program.name_of(block): self.z[span]
            for block, span in zip(self.program.blocks, self.program.spans, strict=True)
            if block.role != Role.ATOM and self.z[span].any()
        }
        return RayWitness(multipliers, {}, {})


def find_witness(search: BoundSearch, feasible: Vector | None = None, bounded: bool = False) -> Ray | None:
    """Each search costs a solve, so none is made for what is ruled out.

    Parameters
    ----------
    feasible
        A point near which a feasible one has been proved to lie.
    bounded
        A lower bound has been proved.
    """
    program = search.program
    goal = program.source.objective.expr
    bounded = bounded or (goal.is_nonneg() if program.sense > 0 else goal.is_nonpos())
    if (feasible is not None and bounded) or search.obstacle or time.perf_counter() >= search.deadline:
        return None
    with np.errstate(all="ignore"):
        rays = _RaySearch(search)
        ray = rays.farkas_certificate() if feasible is None else None
        return ray or (None if bounded else rays.improving_ray(feasible))


class _RaySearch:
    """Solves in units where the numbers are near 1."""

    def __init__(self, search: BoundSearch) -> None:
        self.search, self.program = search, search.program
        self.kernel_problem = search.kernel_problem
        self.units = units = Scales(self.program).units(math.inf)
        self.matrix = scale_rows(self.program.matrix * units.variables, 1 / units.rows)
        self.levels = self.program.rows.constant / units.rows

    def farkas_certificate(self) -> Ray | None:
        """A Farkas certificate: z in the dual cones, with matrix' z = 0 and levels.z < 0."""
        program, search = self.program, self.search
        if not self.levels.any():
            return None
        with CVXPY_LOCK:
            v = cp.Variable(len(self.levels))
            constraints = [self.matrix.T @ v == 0, self.levels @ v == -1, *program.holding(v, dual=True)]
        z = self._found(v, constraints, 1 / self.units.rows, program.whole_cones)
        guide = DualBounds(without_objective(search.problem))
        checker = search.dual(guide, self.kernel_problem and self.kernel_problem.without_objective(), False)
        z = self._proved(guide, checker, z, program.rows.constant, -1.0)
        return None if z is None else Ray(program, z=z / -(program.rows.constant @ z))

    def improving_ray(self, feasible: Vector | None) -> Ray | None:
        """A feasible point, and a direction in the cones that has no curvature and a negative cost."""
        program, search, unit = self.program, self.search, self.units.variables
        linear = program.curvature == 0
        if not (cost := program.cost * unit * linear).any():
            return None
        with CVXPY_LOCK:
            v = cp.Variable(program.size)
            constraints = [cost / np.abs(cost).max() @ v == -1, *program.holding(self.matrix @ v)]
            constraints += [] if linear.all() else [v[~linear] == 0]
        guess = self._found(v, constraints, unit * linear)
        problem = of_directions(search.problem)
        checker = search.primal(problem, self.kernel_problem and self.kernel_problem.of_directions())
        if (direction := self._proved(PrimalBounds(problem), checker, guess, program.cost, 1.0)) is None:
            return None
        x = self._feasible_point() if feasible is None else feasible
        return None if x is None else Ray(program, x=x, direction=direction)

    def _proved(
        self,
        guide: PrimalBounds | DualBounds,
        checker_for: Checkers,
        guess: Vector | None,
        cost: Vector,
        sign: float,
    ) -> Vector | None:
        """A point near the guess, at which `sign` times the checker's bound is below 0."""
        search, system = self.search, guide.system
        if guess is not None:
            repair = Repair(system, guess, [])
            for fixed in (guess == 0, np.zeros(len(guess), dtype=bool)):
                draft = PointUnderRepair.at(guess, system).with_fixed(fixed)
                bound = search.best(repair, draft, checker_for, sign, -sign * _ANY, not fixed.any())
                if sign * bound.value < 0:
                    return bound.point
                if not fixed.any():
                    break
        checker = checker_for(np.zeros(len(cost)))
        exact = exact_ray(checker.system, cost, guess, search.deadline)
        return exact.head if exact is not None and sign * checker.bound(exact) < 0 else None

    def _feasible_point(self) -> Vector | None:
        program, x = self.program, np.zeros(self.program.size)
        if self.levels.any():
            with CVXPY_LOCK:
                v = cp.Variable(program.size)
                constraints = program.holding(self.matrix @ v + self.levels)
            if (found := self._found(v, constraints, self.units.variables)) is None:
                return None
            x = found
        return self.search.upper(x, math.inf, thorough=True).point

    def _found(
        self, v: cp.Variable, constraints: list[Any], unit: Vector, size_of: Callable[..., Vector] = np.abs
    ) -> Vector | None:
        """A v that meets the constraints, by a solve. It is in the program's units, with exact zeros."""
        with CVXPY_LOCK:
            problem = cp.Problem(cp.Minimize(0), constraints)
        if not solved(problem, self.search.deadline, vertex=self.program.polyhedral):
            return None
        sizes, least = size_of(np.abs(v.value)), EPS if self.program.polyhedral else _NEGLIGIBLE
        return np.where(sizes > least * sizes.max(), v.value, 0.0) * unit
