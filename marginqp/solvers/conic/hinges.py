"""The hinges in a cone program, however it was written.

A variable t with a cost and no curvature that is in two inequalities alone, t >= u1(x) and t >= u2(x), is
max(u1, u2) at the optimum: a linear term plus a hinge. That is what a slack, `pos`, `abs`, `maximum` and
`norm1` become. The other variables and rows are the core of the program.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Dense, Index, Matrix, Vector, row_storage
from marginqp.core.compiled import compiled
from marginqp.solvers.conic.problem import ConicForm

#: Screening repays its Newton steps from this many hinges on, in all and for each variable or row of the
#: core.
_FEWEST, _FEWEST_EACH = 1500, 12
#: The core is held in dense matrices of this order at most.
_LARGEST_CORE = 2000
#: From this share of nonzeros on, a dense product is the faster.
_DENSE_FROM = 0.25


@dataclass(frozen=True, eq=False)
class Hinges:
    """The program is `core` with prices . max(A x - levels, 0) added to its objective."""

    program: ConicForm
    core: ConicForm
    A: Matrix
    levels: Vector
    prices: Vector
    #: The program's numbers for the core's variables and rows.
    core_columns: Index
    core_rows: Index
    #: For each hinge: its variable t, its two rows (that of u1 first), and t's factor in each.
    columns: Index
    rows: Index
    factors: Dense

    def restricted(self, kept: Index, active: Vector) -> ConicForm:
        """With only the hinges `kept`. Each other one is replaced by its line where `active` is 1, else 0."""
        core, count, weights = self.core, len(kept), active * self.prices
        weights[kept] = 0.0
        A, width, split = sp.csr_array(self.A[kept]), len(core.q), core.inequalities.stop
        ts = -sp.eye_array(count, format="csr")
        wide = sp.csr_array((core.M.data, core.M.indices, core.M.indptr), shape=(len(core.h), width + count))
        floors = sp.csr_array((ts.data, ts.indices + width, ts.indptr), shape=(count, width + count))
        M = sp.vstack([wide[:split], sp.hstack([A, ts], format="csr"), floors, wide[split:]], format="csr")
        P = core.P.copy()
        P.resize(width + count, width + count)
        return replace(
            core,
            P=P,
            q=np.append(core.q + weights @ self.A, self.prices[kept]),
            M=M,
            h=np.concatenate([core.h[:split], self.levels[kept], np.zeros(count), core.h[split:]]),
            offset=core.offset - float(weights @ self.levels),
        )

    def parts(self, x: Vector, z: Vector, count: int) -> tuple[Vector, Vector, Vector]:
        """Of an answer to `restricted`: the core's x and z, and the multipliers of the `count` hinges."""
        split = self.core.inequalities.stop
        return x[: len(self.core.q)], np.delete(z, slice(split, split + 2 * count)), z[split : split + count]

    def whole(self, core_x: Vector, core_z: Vector, slopes: Vector, room: float) -> tuple[Vector, Vector]:
        """The program's x and z, where each hinge has a slope from 0 to 1.

        `room` is the share of the objective that is spent on keeping each t strictly above its two lines.
        """
        x, z = np.zeros(len(self.program.q)), np.zeros(len(self.program.h))
        x[self.core_columns], z[self.core_rows] = core_x, core_z
        x[self.columns] = ((self.program.M @ x - self.program.h)[self.rows] / self.factors).max(axis=0)
        x[self.columns] += room * abs(self.program.value(x)) / self.prices.sum()
        z[self.rows] = self.prices * np.array([slopes, 1 - slopes]) / self.factors
        return x, z


def find_hinges(program: ConicForm) -> Hinges | None:
    """None if there are too few of them for screening to pay."""
    (height, width), linear = program.M.shape, program.inequalities
    if min(width, height // 2) < _FEWEST:
        return None
    M, P = program.M.tocsr(), program.P.tocsr()
    counts, rows, factors = np.zeros(width, np.intp), np.zeros((2, width), np.intp), np.zeros((2, width))
    _first_entries(row_storage(M), counts, rows, factors)
    is_hinge = (counts == 2) & (program.q > 0) & (abs(P) @ np.ones(width) == 0)
    is_hinge &= (factors.max(axis=0) < 0) & (rows[0] >= linear.start) & (rows[1] < linear.stop)
    shared = np.bincount(rows.compress(is_hinge, axis=1).ravel(), minlength=height) > 1
    is_hinge &= ~(shared[rows[0]] | shared[rows[1]])
    columns, core_columns = np.flatnonzero(is_hinge), np.flatnonzero(~is_hinge)
    order = max(len(core_columns), height - 2 * len(columns))
    if len(columns) < max(_FEWEST, _FEWEST_EACH * order) or order > _LARGEST_CORE or not len(core_columns):
        return None

    rows, factors, prices = rows.take(columns, axis=1), -factors.take(columns, axis=1), program.q[columns]
    lengths = np.diff(M.indptr)[rows]
    flipped = lengths[0] < lengths[1]  # u2 is the shorter row, and often just 0
    rows, factors = np.where(flipped, rows[::-1], rows), np.where(flipped, factors[::-1], factors)
    in_core = np.ones(height, dtype=bool)
    in_core[rows] = False
    core_rows, ends = np.flatnonzero(in_core), program.h[rows] / factors
    if lengths.max(axis=0).sum() >= _DENSE_FROM * len(columns) * len(core_columns):
        place = np.where(is_hinge, -1, np.cumsum(~is_hinge) - 1)
        A = np.zeros((len(columns), len(core_columns)))
        _subtract_rows(row_storage(M), rows, factors, place, A)
    else:
        entries = (
            (np.array([[1.0], [-1.0]]) / factors).T.ravel(),
            rows.T.ravel(),
            np.arange(0, rows.size + 1, 2),
        )
        A = (sp.csr_array(entries, shape=(len(columns), height)) @ M)[:, core_columns]
    sloped = np.flatnonzero(lengths.min(axis=0) > 1)
    q = (program.q + (prices / factors[1])[sloped] @ M[rows[1, sloped]])[core_columns]
    core = replace(
        program,
        P=P[core_columns][:, core_columns],
        q=q,
        M=M[core_rows][:, core_columns],
        h=program.h[core_rows],
        offset=program.offset - float(prices @ ends[1]),
    )
    return Hinges(
        program, core, A, ends[0] - ends[1], prices, core_columns, core_rows, columns, rows, factors
    )


@compiled()
def _first_entries(M: Any, counts: Index, rows: Index, factors: Dense) -> None:
    """For each column: its entries, counted up to 3, and the rows and values of the first two."""
    values, starts, columns = M
    for i in range(len(starts) - 1):
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j = columns[at]
            if counts[j] < 3 and values[at] != 0:
                if counts[j] < 2:
                    rows[counts[j], j], factors[counts[j], j] = i, values[at]
                counts[j] += 1


@compiled()
def _subtract_rows(M: Any, rows: Index, factors: Dense, place: Index, A: Dense) -> None:
    """Add u1 - u2 to each row of A, over the columns that have a `place`."""
    values, starts, columns = M
    for k in range(len(A)):
        for side in range(2):
            i, weight = rows[side, k], (1 - 2 * side) / factors[side, k]
            target, source, where = (
                A[k],
                values[starts[i] : starts[i + 1]],
                columns[starts[i] : starts[i + 1]],
            )
            for at in range(len(source)):
                j = place[where[at]]
                if j >= 0:
                    target[j] += weight * source[at]
