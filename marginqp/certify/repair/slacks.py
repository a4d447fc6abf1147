"""Variables that only absorb what their inequalities lack, so that their best values need no solve."""

import numpy as np

from marginqp.core.arrays import Mask, Vector
from marginqp.declare.conic import cones
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram

#: Two sums of the same factors may differ by this share.
_SUM_ROUNDING = 1e-14


class Slacks:
    """The entries, among `free`, that help every row they are in, share none, and cost more as they rise."""

    def __init__(self, program: ConeProgram, free: Mask) -> None:
        self.program, rows = program, program.rows
        terms, at = np.nonzero((rows.factors != 0) & (rows.columns < program.size))
        columns, factors = rows.columns[terms, at], rows.factors[terms, at]
        helping = (factors > 0) & program.where(
            cone=cones.NonNegativeCone, roles=[Role.CONSTRAINT, Role.ATTRIBUTE]
        )[at]
        entries = free & (program.cost >= 0) & (program.cost + program.curvature > 0)
        if entries.any():
            help_given = np.bincount(columns[helping], factors[helping], program.size)
            all_given = program.transposed_times(np.ones(len(rows.constant)), abs)
            entries &= (help_given > 0) & (all_given <= help_given * (1 + _SUM_ROUNDING))
            shared = np.bincount(at[entries[columns]], minlength=len(rows.constant)) > 1
            entries[columns[shared[at]]] = False
        mine = entries[columns]
        self.entries: Mask = entries
        self._rows, self._columns, self._factors = at[mine], columns[mine], factors[mine]

    def tightened(self, x: Vector) -> Vector:
        """x with each slack at its best value, given the other entries."""
        if not len(self._rows):
            return x
        program = self.program
        x = np.where(self.entries, 0.0, x)
        curved = program.curvature > 0
        best = np.where(curved, -program.cost / np.where(curved, program.curvature, 1.0), -np.inf)
        np.maximum.at(best, self._columns, -program.source_at(x)[1][self._rows] / self._factors)
        return np.where(self.entries, best, x)
