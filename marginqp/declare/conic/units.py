"""Units in which a cone program's numbers are near 1. They are powers of two, so they change no digit."""

from dataclasses import dataclass

import numpy as np

from marginqp.core.arrays import Vector, column_sizes, power_of_two, scale_rows
from marginqp.declare.conic.program import ConeProgram


@dataclass(frozen=True)
class Units:
    """What the solver sees as 1 in each variable, each row and the objective. A cone's rows share theirs."""

    variables: Vector
    rows: Vector
    objective: float


class Scales:
    """Estimates of the sizes in a program, from which its `Units` are chosen."""

    def __init__(self, program: ConeProgram) -> None:
        self.program = program
        self._matrix, self._levels = abs(program.matrix), np.abs(program.rows.constant)
        self._plain = np.zeros(len(self._levels), dtype=bool)
        self._plain[program.bounds.rows] = True
        #: The size at which each entry matters to its rows. Infinite where nothing says.
        self._natural = self._spread(self._reaching(self._levels * ~self._plain))
        self._width = np.maximum(*map(np.abs, program.box))

    def objective_sizes(self) -> list[float]:
        """Guesses at the objective: where its squares count, and where its linear terms do."""
        program = self.program
        sizes = _finite(np.minimum(self._natural, self._width), 0.0)
        squares, linear = program.curvature @ sizes**2, np.abs(program.cost) @ sizes
        if not squares and program.curvature.any():  # a dual, whose gain is held in check by the squares
            with np.errstate(divide="ignore"):
                reach = _finite(self._spread(program.curvature**-0.5), 0.0)
            squares = (np.abs(program.cost) * reach).max() ** 2
        return [float(size) for size in (min(squares, linear), squares, linear) if size] or [1.0]

    def units(self, objective: float, x: Vector | None = None) -> Units:
        """For an objective of about this size, and near x. No entry need cost more than the objective."""
        program = self.program
        with np.errstate(divide="ignore"):
            affordable = np.minimum(objective / np.abs(program.cost), np.sqrt(objective / program.curvature))
        natural = self._natural if x is None else np.maximum(self._natural, np.abs(x))
        sizes = _finite(self._spread(np.minimum(np.minimum(natural, self._width), affordable)), 1.0)
        sizes = power_of_two(sizes)
        rows = program.whole_cones(np.maximum(self._row_sizes(sizes), self._levels))
        return Units(sizes, power_of_two(rows), float(power_of_two(min(objective, 1e300))))

    def _row_sizes(self, sizes: Vector) -> Vector:
        if not self._matrix.nnz:
            return np.zeros(len(self._levels))
        return column_sizes(scale_rows(self._matrix.T, sizes))

    def _reaching(self, rows: Vector) -> Vector:
        """For each entry, the least size at which it fills a row of known size."""
        if not self._matrix.nnz:
            return np.full(self.program.size, np.inf)
        with np.errstate(divide="ignore"):
            return 1 / column_sizes(scale_rows(self._matrix, np.where(rows > 0, 1 / rows, 0.0)))

    def _spread(self, sizes: Vector) -> Vector:
        """Entries of unknown size take one from the others in their rows."""
        while (unknown := np.isinf(sizes)).any():
            found = self._reaching(self.program.whole_cones(self._row_sizes(_finite(sizes, 0.0))))
            if np.isinf(found[unknown]).all():
                break
            sizes = np.where(unknown, found, sizes)
        return sizes


def _finite(values: Vector, otherwise: float) -> Vector:
    return np.where(np.isfinite(values), values, otherwise)
