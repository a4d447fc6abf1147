"""Witnesses that a cone program has no optimum: found by a solve, then checked on the problem's own terms.

Infeasible: multipliers under which the constraints add up to `0 >= something positive`. Unbounded: a feasible
point, and a direction that stays feasible while the objective improves at a steady rate.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.certify.bracket import Point, worst_of
from marginqp.certify.recovery import solved
from marginqp.certify.repair import least_change
from marginqp.core.arrays import EPS, Vector, scale_rows
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.declare import cones
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.lowering import Role
from marginqp.declare.program import ConeProgram
from marginqp.declare.units import Scales
from marginqp.results.certificate import Certificate, Check

#: What must be 0 in a witness may be this share of its terms: rounding, and no more.
_ROUNDING = 16 * EPS
#: What must not be 0 has to be this share of its terms.
_CLEAR = 1e-11
_DUST = 1e-9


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
    """A confirmed witness, over the program's rows (`z`) or entries (`x`, `direction`)."""

    program: ConeProgram
    check: Check
    z: Vector | None = None
    x: Vector | None = None
    direction: Vector | None = None

    @property
    def verdict(self) -> str:
        return "unbounded" if self.z is None else "infeasible"

    @property
    def message(self) -> str:
        if self.z is None:
            return "The objective improves without end. Add a constraint or a penalty that stops it."
        return "No point meets all the constraints. Loosen one of those in the witness."

    @property
    def certificate(self) -> Certificate:
        bound = self.program.sense * (-math.inf if self.z is None else math.inf)
        note = f"The witness holds up to a residual of {self.check.relative:.0e} of its terms."
        return Certificate(bound, bound, {"witness": self.check}, note if self.check.residual else "")

    def stands(self, deadline: float) -> bool:
        from marginqp.certify.exact_rays import contradiction_stands, escape_stands

        if self.z is not None:
            return contradiction_stands(self.program, self.z, deadline)
        assert self.direction is not None
        return escape_stands(self.program, self.direction, deadline)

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


def find_witness(
    program: ConeProgram, deadline: float = math.inf, feasible: bool = False, exact: bool = False
) -> Ray | None:
    """Each search costs a solve, so none is made for what is ruled out.

    Parameters
    ----------
    feasible
        A feasible point is known.
    exact
        The program's numbers are data that nothing has rounded, so rounding must not decide the verdict.
    """
    goal = program.source.objective.expr
    bounded = goal.is_nonneg() if program.sense > 0 else goal.is_nonpos()
    if (feasible and bounded) or not program.faithful or time.perf_counter() >= deadline:
        return None
    search = _Search(program, deadline)
    with np.errstate(all="ignore"):
        ray = (None if feasible else search.contradiction()) or (None if bounded else search.escape())
    return ray if ray is None or not exact or ray.stands(deadline) else None


def contradicts(program: ConeProgram, z: Vector) -> Check:
    """Whether z shows the program infeasible: z.rows(x) is the same negative number for every x."""
    z, levels = program.inside(z, dual=True), program.rows.constant
    if not -(levels @ z) > _CLEAR * (np.abs(levels) @ np.abs(z)):
        return Check(math.inf, 1.0, _ROUNDING)
    return worst_of(np.abs(program.transposed_times(z)), program.transposed_times(np.abs(z), abs), _ROUNDING)


def escapes(program: ConeProgram, direction: Vector) -> Check:
    """Whether the direction lowers the objective at a steady rate, and leaves no cone."""
    cost = program.cost
    if program.curvature @ direction**2 or not -(cost @ direction) > _CLEAR * np.abs(cost * direction).sum():
        return Check(math.inf, 1.0, _ROUNDING)
    rates = program.times(direction)
    terms = program.whole_cones(program.times(np.abs(direction), abs))
    return worst_of(np.abs(rates - program.inside(rates)), terms, _ROUNDING)


class _Search:
    """Solves in units where the numbers are near 1, then takes the answer to the last digit."""

    def __init__(self, program: ConeProgram, deadline: float) -> None:
        self.program, self.deadline = program, deadline
        self.units = units = Scales(program).units(math.inf)
        self.matrix = scale_rows(program.matrix * units.variables, 1 / units.rows)
        self.levels = program.rows.constant / units.rows

    def contradiction(self) -> Ray | None:
        program = self.program
        if not self.levels.any():
            return None
        with CVXPY_LOCK:
            v = cp.Variable(len(self.levels))
            constraints = [self.matrix.T @ v == 0, self.levels @ v == -1, *program.holding(v, dual=True)]
        if (z := self._found(v, constraints, program.whole_cones)) is None:
            return None
        for _ in range(3):
            z = program.inside(z, dual=True)
            if (check := contradicts(program, z / self.units.rows)).passed:
                z = z / self.units.rows
                return Ray(program, check, z=z / -(program.rows.constant @ z))
            z = z + least_change(self.matrix.T, -(z @ self.matrix), program.whole_cones(np.abs(z)))
        return None

    def escape(self) -> Ray | None:
        program, matrix, unit = self.program, self.matrix, self.units.variables
        straight = np.flatnonzero(program.curvature == 0)
        if not (cost := (program.cost * unit)[straight]).any():
            return None
        with CVXPY_LOCK:
            v = cp.Variable(len(straight))
            constraints = [cost / np.abs(cost).max() @ v == -1, *program.holding(matrix[:, straight] @ v)]
        if (found := self._found(v, constraints, np.abs)) is None:
            return None
        direction = np.zeros(program.size)
        direction[straight] = found
        for _ in range(3):
            if (check := escapes(program, direction * unit)).passed:
                x = self._feasible_point()
                return None if x is None else Ray(program, check, x=x, direction=direction * unit)
            rates, terms = matrix @ direction, program.whole_cones(abs(matrix) @ np.abs(direction))
            wanted = program.inside(rates)
            level = program.where(cone=cones.Zero | cones.NonNegative) & (wanted <= _DUST * terms)
            tight = np.flatnonzero(level | (program.whole_cones(np.abs(wanted - rates)) > 0))
            missing = np.where(level, 0.0, wanted) - rates
            direction = direction + least_change(matrix[tight], missing[tight], np.abs(direction))
        return None

    def _feasible_point(self) -> Vector | None:
        program = self.program
        if not self.levels.any():
            return np.zeros(program.size)
        with CVXPY_LOCK:
            v = cp.Variable(program.size)
            constraints = program.holding(self.matrix @ v + self.levels)
        if (found := self._found(v, constraints, np.abs)) is None:
            return None
        x = np.clip(found * self.units.variables, *program.box)
        return x if Point(program, x, 1e-12).feasibility.passed else None

    def _found(self, v: cp.Variable, constraints: list[Any], size_of: Callable[..., Vector]) -> Vector | None:
        with CVXPY_LOCK:
            problem = cp.Problem(cp.Minimize(0), constraints)
        if not solved(problem, self.deadline, vertex=self.program.polyhedral):
            return None
        sizes = size_of(np.abs(v.value))
        return np.where(sizes > (EPS if self.program.polyhedral else _DUST) * sizes.max(), v.value, 0.0)
