"""A cone program as a CVXPY problem in some units, and the way back from its solved values."""

import math
from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector, column_sizes, power_of_two, scale_rows
from marginqp.core.balls import Ball, BallMatrix
from marginqp.declare.conic import cones
from marginqp.declare.conic.lowering import Block, Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.conic.units import Scales, Units
from marginqp.declare.internals import CVXPY_LOCK, rebuilt

#: Each rescaling costs a solve.
_RESCALINGS = 4
#: A size of the objective within this many doublings of one that was tried would give much the same units.
_NEAR_IN_LOG2 = 3
#: Sizes past this, or below its reciprocal, are no guide to the units.
_HUGE = 1e100
#: Columns whose singular values spread by more than this are worth a change of basis.
_COLLINEAR = 1e-4
#: That takes a dense SVD, which may have this many operations.
_MOST_WHITENING_WORK = 2e8


class SolverForm:
    """`objective`, a cost and a curvature, replaces the program's. `without` names rows to leave out."""

    def __init__(
        self,
        program: ConeProgram,
        units: Units | None = None,
        objective: tuple[Vector, Vector] | None = None,
        without: Mask | None = None,
    ) -> None:
        self.program, self.units = program, units
        #: The last x that `point` read.
        self.x: Vector | None = None
        self._seen: dict[int, Any] = {}
        if units is not None:
            cost, curvature = program.cost * units.variables, program.curvature * units.variables**2
            objective = cost / units.objective, curvature / units.objective
        with CVXPY_LOCK:
            self.constraints = {
                k: self._constraint(block, span)
                for k, (block, span) in enumerate(zip(program.blocks, program.spans, strict=True))
                if block.role != Role.DOMAIN and (without is None or not without[span].any())
            }
            goal = program.lowering.objective if objective is None else self._objective(*objective)
            self.problem = cp.Problem(cp.Minimize(goal), list(self.constraints.values()))

    def point(self) -> tuple[Vector, Vector] | None:
        """x and z after a solve, in the program's units. Multipliers that the solver left out are 0."""
        program, units = self.program, self.units
        if any(variable.value is None for variable in self.problem.variables()):
            return None
        x, z = self._values(), np.zeros(len(program.rows.constant))
        for k, constraint in self.constraints.items():
            if (multipliers := program.blocks[k].multipliers(constraint)) is not None:
                z[program.spans[k]] = multipliers
        if units is not None:
            x, z = x * units.variables, z * units.objective / units.rows
        self.x = x
        return x, z

    def _values(self) -> Vector:
        x = np.zeros(self.program.size)
        for variable in self.problem.variables():
            x[self.program.places[variable.id]] = np.ravel(variable.value)
        return x

    def _objective(self, cost: Vector, curvature: Vector) -> cp.Expression:
        program, terms = self.program, [cp.Constant(0.0)]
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


class WhitenedForm(SolverForm):
    """With the free entries in a basis that makes their columns orthogonal, which no scaling can do."""

    def __init__(self, program: ConeProgram, entries: Index, basis: Dense) -> None:
        self.program, self.units, self.x = program, None, None
        change = sp.lil_array(sp.eye_array(program.size))
        change[np.ix_(entries, entries)] = basis
        self._change = BallMatrix.exact(change)
        # In twice the precision, as most of each sum cancels.
        matrix = (program.ball_matrix @ self._change).mid
        with CVXPY_LOCK:
            self._v = v = cp.Variable(program.size)
            self.constraints = {
                k: _in_cones(block, matrix[span] @ v + program.rows.constant[span])
                for k, (block, span) in enumerate(zip(program.blocks, program.spans, strict=True))
                if block.role != Role.DOMAIN
            }
            goal, curved = (program.cost @ self._change.mid) @ v, np.flatnonzero(program.curvature)
            if len(curved):
                roots = scale_rows(self._change.mid[curved], np.sqrt(program.curvature[curved]))
                goal = goal + cp.sum_squares(roots @ v) / 2
            self.problem = cp.Problem(cp.Minimize(goal), list(self.constraints.values()))

    def _values(self) -> Vector:
        return self._change.times(Ball.exact(self._v.value)).mid

    @classmethod
    def if_needed(cls, program: ConeProgram) -> "WhitenedForm | None":
        free = np.zeros(program.size, dtype=bool)
        for variable in program.lowering.source_variables:
            free[program.place_of(variable)] = True
        entries = np.flatnonzero(free & np.isinf(program.box).all(axis=0))
        if not 1 < len(entries) ** 2 * (program.matrix.shape[0] + len(entries)) <= _MOST_WHITENING_WORK:
            return None
        columns = np.vstack(
            [program.matrix[:, entries].toarray(), np.diag(np.sqrt(program.curvature[entries]))]
        )
        units = power_of_two(column_sizes(columns))
        _, values, vectors = np.linalg.svd(columns / units, full_matrices=False)
        if values[-1] >= _COLLINEAR * values[0]:
            return None
        # A direction that rounding alone sets apart is left at its size.
        return cls(
            program, entries, vectors.T / units[:, None] / np.where(values > EPS * values[0], values, 1.0)
        )


def _in_cones(block: Block, rows: cp.Expression) -> cp.Constraint:
    """A constraint like the block's, whose multipliers the block can read."""
    if isinstance(block.cone, cones.ZeroCone | cones.NonNegativeCone):
        return cp.Zero(-rows) if isinstance(block.cone, cones.ZeroCone) else rows >= 0
    places = np.split(np.argsort(block.layout.ravel()), np.cumsum([side.size for side in block.sides])[:-1])
    sides = [
        rows[place].reshape(side.shape, order="C") for place, side in zip(places, block.sides, strict=True)
    ]
    return rebuilt(block.constraint, sides)


def solver_forms(program: ConeProgram, plain: bool = True) -> Iterator[SolverForm]:
    """Equivalent forms to solve in turn: as written, then in units that each solve suggests for the next.

    Columns that are nearly collinear get a form of their own, last.
    """
    x = None
    if plain:
        yield (form := SolverForm(program))
        x = form.x
    scales, tried = Scales(program), list[tuple[float, bool]]()
    for _ in range(_RESCALINGS):
        # Each is a size of the objective, and whether a solve has shown it.
        guesses = [(size, False) for size in scales.objective_sizes()]
        if x is not None and np.abs(x).max() < _HUGE:
            guesses.insert(0, (abs(program.value(x) - program.constant), True))
        fresh = [
            (size, informed)
            for size, informed in guesses
            if 1 / _HUGE < size < _HUGE
            and not any(informed <= was and abs(math.log2(size / old)) < _NEAR_IN_LOG2 for old, was in tried)
        ]
        if not fresh:
            break
        size, informed = fresh[0]
        tried.append((size, informed))
        yield (form := SolverForm(program, scales.units(size, x if informed else None)))
        x = form.x
    if (whitened := WhitenedForm.if_needed(program)) is not None:
        yield whitened
