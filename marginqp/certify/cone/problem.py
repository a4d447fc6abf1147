"""A cone program with each coefficient as a ball that holds its true value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask
from marginqp.core.balls import Ball, BallMatrix
from marginqp.declare.conic.cones import Cone, NonNegativeCone, PowerCone, ZeroCone
from marginqp.declare.conic.program import ConeProgram

#: A kind of cone, and a table of row numbers with one line for each cone of that kind.
ConeRows = tuple[Cone, Index]


@dataclass(frozen=True, eq=False)
class System:
    """The condition that the rows `matrix @ v + offset` lie in the cones. A row in no cone is free."""

    matrix: BallMatrix
    offset: Ball
    cones: Sequence[ConeRows]

    def rows_in(self, kind: type) -> Mask:
        chosen = np.zeros(self.matrix.shape[0], dtype=bool)
        for cone, rows in self.cones:
            chosen[rows] |= isinstance(cone, kind)
        return chosen

    def with_equations(self, matrix: BallMatrix, offset: Ball | None = None) -> "System":
        whole = BallMatrix.stacked([self.matrix, matrix])
        offsets = Ball.joined([self.offset, offset or Ball.exact(np.zeros(matrix.shape[0]))])
        added = np.arange(self.matrix.shape[0], whole.shape[0])[:, None]
        return System(whole, offsets, [*self.cones, (ZeroCone(), added)])

    @cached_property
    def simple_bounds(self) -> tuple[Index, Index, Ball, Mask]:
        """The inequalities on one entry of v: their rows, entries and levels, and which bound it below."""
        mid, rad = self.matrix.mid, self.matrix.rad
        rows = np.flatnonzero(self.rows_in(NonNegativeCone) & (np.diff(mid.indptr) == 1))
        factors, columns = mid.data[mid.indptr[rows]], mid.indices[mid.indptr[rows]]
        errors = rad[rows, columns] if rad.nnz and len(rows) else np.zeros(len(rows))
        alone = (np.diff(rad.indptr)[rows] == (errors != 0)) & (errors < np.abs(factors))
        if errors.any() or (np.abs(factors) != 1).any():
            levels = -self.offset[rows] * Ball(factors, errors).reciprocal()
        else:
            levels = Ball(-self.offset.mid[rows] * factors, self.offset.rad[rows])
        alone &= np.isfinite(levels.magnitude)
        return rows[alone], columns[alone], levels[alone], factors[alone] > 0

    def box(self, outward: bool = True) -> Dense:
        """The least and greatest v that the simple bounds allow, rounded outward or inward."""
        _, columns, levels, below = self.simple_bounds
        lower, upper = np.full((2, self.matrix.shape[1]), [[-np.inf], [np.inf]])
        np.maximum.at(lower, columns[below], (levels.lower if outward else levels.upper)[below])
        np.minimum.at(upper, columns[~below], (levels.upper if outward else levels.lower)[~below])
        return np.array([lower, upper])


@dataclass(frozen=True, eq=False)
class Problem:
    """minimise  sum_j curvature_j x_j^2 / 2 + cost.x + constant  over the x that meet `system`"""

    system: System
    cost: Ball
    curvature: Ball
    constant: Ball
    #: Two rows, the least and the greatest value of each entry at any feasible x.
    box: Dense
    #: The rows that the box came from.
    boxed: Index

    def relaxed(self, dropped: Mask) -> tuple["Problem", Index]:
        """Without some linear rows, but with the box. Its optimum is no higher. Also the rows that stay."""
        system = self.system
        stays = ~(dropped & (system.rows_in(NonNegativeCone) | system.rows_in(ZeroCone)))
        stays[self.boxed] = False
        kept, place = np.flatnonzero(stays), np.cumsum(stays) - 1
        tables = [(cone, place[rows[stays[rows[:, 0]]]]) for cone, rows in system.cones]
        system = System(system.matrix[kept], system.offset[kept], tables)
        return replace(self, system=system, boxed=self.boxed[:0]), kept

    @classmethod
    def of(cls, program: ConeProgram, kept: Sequence[Any] = ()) -> "Problem":
        """The matrix products in `kept` become further variables, after the program's own."""
        tables: dict[Any, tuple[Cone, list[Index]]] = {}
        for block, span in zip(program.blocks, program.spans, strict=True):
            rows: Index = np.arange(span.start, span.stop).reshape(block.layout.shape)
            kind = block if isinstance(block.cone, PowerCone) else (type(block.cone), rows.shape[1])
            tables.setdefault(kind, (block.cone, []))[1].append(rows)
        matrix = program.reader.ball_matrix(program.rows, kept) if kept else program.ball_matrix
        system = System(matrix, program.rows.constant_balls, [(c, np.vstack(t)) for c, t in tables.values()])

        tape = program.objective_reader
        slopes = tape.ball_matrix(program.objective_row, kept).dense()[0]
        curvature = Ball.exact(np.zeros(matrix.shape[1]))
        for root, square in program.lowering.roots.values():
            weights = slopes[tape.places[square.id]]
            curvature = curvature.replaced(program.places[root.id], weights + weights)
        cost = Ball.joined([slopes[: program.size], slopes[tape.size :]])
        return cls(
            system,
            cost,
            curvature,
            program.objective_row.constant_balls[0],
            system.box(),
            system.simple_bounds[0],
        )
