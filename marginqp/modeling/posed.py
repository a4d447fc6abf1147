"""A cone program as a CVXPY problem in some units, and the way back from its solved values."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector
from marginqp.modeling.internals import CVXPY_LOCK
from marginqp.modeling.lowering import Block, Role, rebuilt
from marginqp.modeling.program import Program


@dataclass(frozen=True)
class Units:
    """What the solver sees as 1 in each variable, each row and the objective. A cone's rows share theirs."""

    variables: Vector
    rows: Vector
    objective: float


class Posed:
    def __init__(self, program: Program, units: Units | None = None) -> None:
        self.program, self.units = program, units
        self._seen: dict[int, Any] = {}
        with CVXPY_LOCK:
            self.constraints = {
                k: self._constraint(block, program.spans[k])
                for k, block in enumerate(program.blocks)
                if block.role != Role.DOMAIN
            }
            self.problem = cp.Problem(cp.Minimize(self._objective()), list(self.constraints.values()))

    def point(self) -> tuple[Vector, Vector] | None:
        """x and z after a solve, in the program's units. Multipliers that the solver left out are 0."""
        program, units = self.program, self.units
        if any(variable.value is None for variable in self.problem.variables()):
            return None
        x, z = np.zeros(program.size), np.zeros(len(program.rows.constant))
        for variable in self.problem.variables():
            x[program.places[variable.id]] = np.ravel(variable.value)
        for k, constraint in self.constraints.items():
            if (multipliers := program.blocks[k].multipliers(constraint)) is not None:
                z[program.spans[k]] = multipliers
        return (x, z) if units is None else (x * units.variables, z * units.objective / units.rows)

    def _objective(self) -> cp.Expression:
        program, units = self.program, self.units
        if units is None:
            return program.lowering.objective
        cost = program.cost * units.variables / units.objective
        curvature = program.curvature * units.variables**2 / units.objective
        terms = [cp.Constant(program.constant / units.objective)]
        for variable in program.lowering.variables:
            place, flat = program.places[variable.id], variable.flatten(order="C")
            terms += [cost[place] @ flat] if cost[place].any() else []
            if curvature[place].any():
                terms.append(cp.sum(cp.multiply(curvature[place].reshape(variable.shape) / 2, variable**2)))
        return cp.sum(terms)

    def _constraint(self, block: Block, span: slice) -> cp.Constraint:
        if self.units is None:
            return block.constraint
        shares = np.empty(block.layout.size)
        shares[block.layout.ravel()] = 1 / self.units.rows[span]
        parts = np.split(shares, np.cumsum([side.size for side in block.sides])[:-1])
        args = [self._in_units(arg) for arg in block.constraint.args]
        shapes = [side.shape for side in block.sides]
        if len(parts) < len(args):  # the two sides of an equality or inequality
            parts, shapes = parts * 2, shapes * 2
        scaled = [cp.multiply(p.reshape(shape), a) for p, shape, a in zip(parts, shapes, args, strict=True)]
        return rebuilt(block.constraint, scaled)

    def _in_units(self, node: Any) -> cp.Expression:
        assert self.units is not None
        if id(node) not in self._seen:
            if isinstance(node, cp.Variable):
                unit = self.units.variables[self.program.places[node.id]].reshape(node.shape)
                self._seen[id(node)] = cp.multiply(unit, node)
            else:
                self._seen[id(node)] = node.copy([*map(self._in_units, node.args)]) if node.args else node
        return self._seen[id(node)]
