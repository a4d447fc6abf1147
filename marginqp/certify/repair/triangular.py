"""Splits a system into coupled rows, which need a solve, and a block triangular rest, which needs none.

Each row of the rest can be mended by one variable, such as a slack or the bound on an atom.
"""

from typing import NamedTuple

import numpy as np

from marginqp.core.arrays import Index, Mask, Matrix, Vector
from marginqp.core.compiled import compiled

#: A variable in more rows than this is seldom a slack, and is not examined.
_MOST_ROWS = 12
#: Nesting deeper than this is left to a solve.
_MOST_BLOCKS = 12


class DiagonalBlock(NamedTuple):
    """Each row, with the variable that mends it and its coefficient there."""

    rows: Index
    columns: Index
    factors: Vector


def column_counts(matrix: Matrix) -> Index:
    """The stored entries in each column. NumPy's `bincount` would first widen all the indices."""
    counts = np.zeros(matrix.shape[1], np.intp)
    _count(matrix.indices.astype(np.int32, copy=False), counts)
    return counts


@compiled()
def _count(columns: Index, counts: Index) -> None:
    for j in columns:
        counts[j] += 1


def split_triangular(
    matrix: Matrix,
    equal: Mask,
    up: Vector,
    down: Vector,
    alone: Vector,
    shared: Vector,
    ranks: Index | None = None,
) -> tuple[Index, list[DiagonalBlock]]:
    """The coupled rows, and the blocks in an order in which none undoes an earlier one.

    Parameters
    ----------
    equal
        The rows that are equations. The others may grow.
    up, down
        How far each variable may move in each direction.
    alone, shared
        How far a variable must be able to move each row to mend it, if it is in no other row or in some.
    ranks
        Among variables that can move a row by `shared`, that of least rank mends it.
    """
    count, width = matrix.shape
    few = (column_counts(matrix) <= _MOST_ROWS) & (up + down > 0)
    at = np.flatnonzero(few.take(matrix.indices))
    rows, columns, factors = (
        np.searchsorted(matrix.indptr, at, "right") - 1,
        matrix.indices[at],
        matrix.data[at],
    )
    reach = np.where(factors > 0, up[columns], down[columns])
    reach = np.where(equal[rows], np.minimum(up, down)[columns], reach) * np.abs(factors)
    left, blocks = np.ones(count, dtype=bool), list[DiagonalBlock]()
    while len(rows) and len(blocks) < _MOST_BLOCKS:
        rising, falling, fixed = (
            np.bincount(columns[kind], minlength=width)[columns]
            for kind in (factors > 0, factors < 0, equal[rows])
        )
        harmless = np.where(fixed > 0, rising + falling == 1, np.minimum(rising, falling) == 0)
        able = np.flatnonzero(harmless & (reach > np.where(rising + falling == 1, alone[rows], shared[rows])))
        if not len(able):
            break
        rank = np.where(reach > shared[rows], 0 if ranks is None else ranks[columns], np.inf)
        able = able[np.lexsort([-reach[able], rank[able]])]
        best = able[np.unique(rows[able], return_index=True)[1]]
        blocks.insert(0, DiagonalBlock(rows[best], columns[best], factors[best]))
        left[rows[best]] = False
        rows, columns, factors, reach = (part[left[rows]] for part in (rows, columns, factors, reach))
    return np.flatnonzero(left), blocks
