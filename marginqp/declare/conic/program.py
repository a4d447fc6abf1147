"""A convex problem in cone form, with each row traced to the constraint or atom that it came from.

    minimise  sum_j curvature_j x_j^2 / 2 + cost.x + constant  subject to  rows(x) in a product of cones

The multipliers z lie in the dual cones, and the Lagrangian is the objective less z.rows(x).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Index, Mask, Vector
from marginqp.core.balls import BallMatrix
from marginqp.core.errors import InputError, require_memory
from marginqp.core.threads import own_threads
from marginqp.declare.conic import cones
from marginqp.declare.conic.affine import AffineReader, AffineRows, Entries, generic_point
from marginqp.declare.conic.lowering import Block, Lowering, Role, sides
from marginqp.declare.conic.term_sizes import TermSizes, evaluated
from marginqp.declare.convexity import text_of
from marginqp.declare.internals import CVXPY_LOCK

#: What CVXPY and a sparse solver hold for each coefficient.
OUTSIDE_BYTES = 200
#: A row takes about as much memory as this many coefficients.
_ENTRIES_PER_ROW = 10
#: A misreading is off by far more than this share of a row's terms, and rounding by far less.
_MISREAD = 1e-9


@dataclass(frozen=True)
class VariableBounds:
    """The inequalities that hold one variable's entry alone."""

    rows: Index
    columns: Index
    levels: Vector
    below: Mask


class ConeProgram:
    """`source` in cone form. Neither building nor solving it touches the values of `source`.

    Raises an error if what was read does not have CVXPY's values.
    """

    def __init__(self, source: cp.Problem) -> None:
        self.source = source
        #: The source's objective is this many times ours.
        self.sense = 1.0 if isinstance(source.objective, cp.Minimize) else -1.0
        with CVXPY_LOCK, np.errstate(all="ignore"), own_threads():
            self.lowering = lowering = Lowering(source)
            self.blocks: Sequence[Block] = lowering.blocks
            self.places = _end_to_end(lowering.variables)
            self.size: int = sum(variable.size for variable in lowering.variables)
            ends = np.cumsum([0, *(block.layout.size for block in self.blocks)]).tolist()
            self.spans = [slice(ends[k], ends[k + 1]) for k in range(len(self.blocks))]
            self._read_rows()
            if lowering.remainders:
                self._bound_remainders()
            squares = [square for _, square in lowering.roots.values()]
            #: The objective is linear in the variables and a placeholder for each square.
            self.objective_reader = wider = AffineReader(
                _end_to_end([*lowering.variables, *squares]), lowering.radii
            )
            self.objective_row = wider.read(lowering.linear_objective)
            self.constant = float(self.objective_row.constant[0])
            self._slopes = wider.pulled_back(self.objective_row, np.ones(1))
            self.cost, self.curvature = self._slopes[: self.size], np.zeros(self.size)
            for root, square in lowering.roots.values():
                self.curvature[self.places[root.id]] = 2 * self._slopes[wider.places[square.id]]
            self._require_faithful()

    def _read_rows(self) -> None:
        self.reader = AffineReader(self.places, self.lowering.radii)
        self.rows = AffineRows.stacked([self._read(block) for block in self.blocks])

    def _bound_remainders(self) -> None:
        """Give each remainder the greatest size that it has at a feasible x, and read the rows again."""
        equal, above = self.where(cone=cones.ZeroCone), self.where(cone=cones.NonNegativeCone)
        rows = sp.vstack([self.matrix[equal | above], -self.matrix[equal]], "csr")
        levels = np.abs(np.append(self.rows.constant[equal | above], self.rows.constant[equal]))
        rising, falling = rows.maximum(0), (-rows).maximum(0)
        ends = np.abs(self.box)
        # A row whose terms all have a greatest value limits the other end of each.
        room = levels + rising @ ends[1] + falling @ ends[0]
        for end, terms in zip(ends, (rising.tocoo(), falling.tocoo()), strict=True):
            np.fmin.at(end, terms.col, room[terms.row] / terms.data)
        for constant, x, weights in self.lowering.remainders:
            argument = self.reader.read(x)
            reach = abs(self.reader.matrix(argument)) @ ends.max(axis=0) + np.abs(argument.constant)
            self.lowering.radii[id(constant)] = 2 * weights[weights > 0] @ reach[weights > 0] ** 2
        self._read_rows()

    def _read(self, block: Block) -> AffineRows:
        parts = [self.reader.read(side) for side in block.sides]
        return parts[0] if len(parts) == 1 else AffineRows.stacked(parts).take(block.layout.ravel())

    def place_of(self, variable: cp.Variable) -> slice | None:
        """Where x holds a variable of the source. None if the source does not use it."""
        own = self.lowering.own(variable)
        return None if own is None else self.places[own.id]

    def name_of(self, block: Block) -> str:
        """The constraint, or what it came from, in the user's terms."""
        owner = block.owner
        if block.role == Role.ATOM:
            return text_of(owner)
        if block.role != Role.CONSTRAINT:
            return f"{text_of(block.source)} ({block.role.value} of {text_of(owner)})"
        return owner.label or f"constraint {self.number_of(owner)}: {text_of(owner)}"

    def number_of(self, constraint: cp.Constraint) -> int:
        return self._numbers[id(constraint)]

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {id(constraint): k for k, constraint in enumerate(self.source.constraints)}

    def named(self, x: Vector) -> dict[str, Any]:
        """Copies of the source's variables, by name."""
        values = self.values_of(x)
        return {variable.name(): values[variable.id].copy() for variable in self.lowering.source_variables}

    def value(self, x: Vector) -> float:
        return float(self.constant + (self.cost + self.curvature * x / 2) @ x)

    def at(self, x: Vector) -> Vector:
        return self.times(x) + self.rows.constant

    def times(self, x: Vector, entries: Entries | None = None) -> Vector:
        return self.rows.times(self.reader.extended(x, entries), entries)

    def transposed_times(self, z: Vector, entries: Entries | None = None) -> Vector:
        return self.reader.pulled_back(self.rows, z, entries)[: self.size]

    def slope_in(self, product: cp.Expression, z: Vector) -> Vector:
        """The Lagrangian's slope in a part of the source of the form `matrix @ expression`."""
        lowered, slope = self.lowering.image_of(product), np.zeros(product.size)
        if (columns := self.objective_reader.columns_of(lowered)) is not None:
            slope += self._slopes[columns]
        if (columns := self.reader.columns_of(lowered)) is not None:
            slope -= self.reader.pulled_back(self.rows, z)[columns]
        return slope

    def magnitudes(self, x: Vector) -> Vector:
        """The size of the terms in each row, which is what its errors are measured against."""
        return self.times(np.abs(x), abs) + np.abs(self.rows.constant)

    @cached_property
    def ball_matrix(self) -> BallMatrix:
        return self.reader.ball_matrix(self.rows)

    @property
    def matrix(self) -> sp.csr_array:
        return self.ball_matrix.mid

    @cached_property
    def entries(self) -> float:
        """About how many `matrix` has."""
        return self.reader.entries_in(self.rows)

    def require_memory(self, who: str = "An outside solver", bytes_per_entry: float = OUTSIDE_BYTES) -> None:
        what = f"{who} on this problem, with its {self.entries:,.0f} coefficients,"
        size = bytes_per_entry * (self.entries + _ENTRIES_PER_ROW * len(self.rows.constant))
        require_memory(size, what, "Use fewer rows or features.")

    def where(self, *, cone: Any = cones.Cone, roles: Sequence[Role] = tuple(Role)) -> Mask:
        """The rows of the blocks of some kind."""
        chosen = [isinstance(block.cone, cone) and block.role in roles for block in self.blocks]
        return np.repeat(np.array(chosen, dtype=bool), [block.layout.size for block in self.blocks])

    @cached_property
    def polyhedral(self) -> bool:
        return all(isinstance(block.cone, cones.ZeroCone | cones.NonNegativeCone) for block in self.blocks)

    @cached_property
    def second_order(self) -> bool:
        """Whether any curved cones that it has are second-order cones."""
        return all(
            isinstance(b.cone, cones.ZeroCone | cones.NonNegativeCone | cones.SecondOrderCone)
            for b in self.blocks
        )

    def inside(self, values: Vector, dual: bool = False) -> Vector:
        """One value for each row, moved into the cones or their duals."""
        moved = np.empty(len(values))
        for block, span in zip(self.blocks, self.spans, strict=True):
            points = values[span].reshape(block.layout.shape)
            moved[span] = (block.cone.inside_dual if dual else block.cone.inside)(points).ravel()
        return moved

    def holding(self, values: cp.Expression, rows: Mask | None = None, dual: bool = False) -> list[Any]:
        """Constraints that put one value for each row in the cones or their duals, for some rows or all."""
        constraints = []
        for block, span in zip(self.blocks, self.spans, strict=True):
            if rows is not None and not rows[span].any():
                continue
            points = values[span].reshape(block.layout.shape, order="C")
            if rows is not None and isinstance(block.cone, cones.ZeroCone | cones.NonNegativeCone):
                points = values[span.start + np.flatnonzero(rows[span])]
            constraints += (block.cone.dual_holding if dual else block.cone.holding)(points)
        return constraints

    def whole_cones(self, values: Vector) -> Vector:
        """For each row, the sum of `values` over the rows of its cone."""
        sums = values.copy()
        for block, span in zip(self.blocks, self.spans, strict=True):
            if (width := block.layout.shape[1]) > 1:
                sums[span] = np.repeat(values[span].reshape(-1, width).sum(axis=1), width)
        return sums

    def net_by_cone(self, values: Vector) -> Vector:
        """The magnitude of each cone's sum, shared among its rows."""
        return np.abs(self.whole_cones(values)) / self.whole_cones(np.ones(len(values)))

    @cached_property
    def bounds(self) -> VariableBounds:
        present = self.rows.factors != 0
        columns = (self.rows.columns * present).sum(axis=0)
        alone = (present.sum(axis=0) == 1) & (columns < self.size) & self.where(cone=cones.NonNegativeCone)
        rows = np.flatnonzero(alone)
        factors = self.rows.factors[:, rows].sum(axis=0)
        return VariableBounds(rows, columns[rows], -self.rows.constant[rows] / factors, factors > 0)

    @cached_property
    def box(self) -> tuple[Vector, Vector]:
        return self._box(np.ones(len(self.bounds.rows), dtype=bool))

    def box_without(self, rows: Mask) -> tuple[Vector, Vector]:
        return self._box(~rows[self.bounds.rows]) if rows.any() else self.box

    def _box(self, kept: Mask) -> tuple[Vector, Vector]:
        bounds, lower, upper = self.bounds, np.full(self.size, -np.inf), np.full(self.size, np.inf)
        np.maximum.at(lower, bounds.columns[kept & bounds.below], bounds.levels[kept & bounds.below])
        np.minimum.at(upper, bounds.columns[kept & ~bounds.below], bounds.levels[kept & ~bounds.below])
        return lower, upper

    def with_roots(self, x: Vector) -> Vector:
        """x with each root equal to the expression that it stands for."""
        if not self.lowering.ties:
            return x
        x, rows = x.copy(), self.at(x)
        for number, root in self.lowering.ties.items():
            x[self.places[root.id]] += rows[self.spans[number]]
        return x

    def values_of(self, x: Vector) -> dict[int, Any]:
        """The source's variables, by their ids."""
        own = self.lowering.own
        return {v.id: x[self.places[own(v).id]].reshape(v.shape) for v in self.lowering.source_variables}

    def _require_faithful(self) -> None:
        """The rows and the objective, as they were read, must have CVXPY's values at a generic point."""
        x = generic_point(self.size)
        values = {v.id: x[self.places[v.id]].reshape(v.shape) for v in self.lowering.variables}
        seen: dict[int, Any] = {}
        rows = [
            block.arranged([evaluated(side, values, seen) for side in block.sides]) for block in self.blocks
        ]
        expected = np.concatenate([*rows, np.ravel(evaluated(self.lowering.objective, values, seen))])
        terms = abs(self.constant) + (np.abs(self.cost) + self.curvature).sum()
        apart = np.abs(np.append(self.at(x), self.value(x)) - expected)
        sizes = np.append(self.magnitudes(np.ones(self.size)), terms)
        wrong = np.flatnonzero(~(apart <= _MISREAD * sizes))
        if not len(wrong):
            return
        blocks = (block for block, span in zip(self.blocks, self.spans, strict=True) if wrong[0] < span.stop)
        part = next(map(self.name_of, blocks), "the objective")
        fault = "was not read as CVXPY evaluates it. Write it with other atoms"
        if not np.isfinite(expected[wrong[0]]):
            fault = "holds NaN or infinite numbers. Give it finite ones"
        raise InputError(f"This part of the problem, {part}, {fault}.")

    def source_at(self, x: Vector) -> tuple[float, Vector]:
        """The source's own objective (in our sense) and constraints, atoms and all. Other rows are 0."""
        values, rows = self.values_of(x), np.zeros(len(self.rows.constant))
        seen: dict[int, Any] = {}
        for block, span in zip(self.blocks, self.spans, strict=True):
            if block.role != Role.ATOM:
                rows[span] = block.arranged([evaluated(side, values, seen) for side in sides(block.source)])
        return self.sense * float(np.sum(evaluated(self.source.objective.expr, values, seen))), rows

    def source_terms(self, x: Vector, sizes: Vector, step: float) -> Vector:
        """The size of the terms in each cone as it was written, with x's entries counted at `sizes`."""
        rows, terms = self.magnitudes(sizes), TermSizes(self.values_of(x), self.values_of(sizes), step)
        for block, span in zip(self.blocks, self.spans, strict=True):
            if block.role != Role.ATOM and not all(arg.is_affine() for arg in block.source.args):
                rows[span] = block.arranged([terms.of(side) for side in sides(block.source)])
        return self.whole_cones(rows)


def _end_to_end(variables: Sequence[cp.Variable]) -> dict[int, slice]:
    ends = np.cumsum([0, *(variable.size for variable in variables)]).tolist()
    return {variable.id: slice(ends[k], ends[k + 1]) for k, variable in enumerate(variables)}
