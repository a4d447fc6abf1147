"""A vertex of a small system, found in rational arithmetic.

No tolerance can tell linear constraints that contradict each other from those that nearly do.
"""

import time

import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.enclosure import ConeProposal, Stage
from marginqp.certify.cone.problem import System
from marginqp.certify.exact.arithmetic import rational_matrix
from marginqp.certify.rational_nnls import nearest_in_cone
from marginqp.core.arrays import Vector
from marginqp.declare.conic import cones

#: Past these sizes, or this time, rational arithmetic is given up.
_MOST_EQUATIONS, _MOST_CELLS, _SECONDS = 80, 50_000, 10.0
#: With no guess to start from, it is tried on this many cells at most.
_MOST_CELLS_UNGUIDED = 3000


def exact_ray(system: System, cost: Vector, guess: Vector | None, deadline: float) -> ConeProposal | None:
    """A v with cost.v = -1 that meets a system with no constants, with each curved cone at its apex."""
    above = system.rows_in(cones.NonNegativeCone)
    equal = system.rows_in(cones.Cone) & ~above
    # A bound on one entry limits its sign. Each other inequality gets a slack.
    (lower, upper), matrix, size = system.box(), system.matrix.mid, len(cost)
    above[system.simple_bounds[0]] = False
    rows = np.flatnonzero((equal | above) & (np.diff(matrix.indptr) > 0))
    slacks = -sp.eye_array(len(rows), format="csc")[:, np.flatnonzero(above[rows])]
    equations = sp.block_array([[matrix[rows], slacks], [sp.csr_array(cost[None]), None]], format="csc")
    rising = np.flatnonzero(np.append(upper > 0, above[above][: slacks.shape[1]]))
    falling = np.flatnonzero(lower < 0)
    entries, signs = np.append(rising, falling), np.repeat([1.0, -1.0], [len(rising), len(falling)])
    columns = sp.csc_array(equations[:, entries] * signs)
    if guess is None and np.prod(columns.shape) > _MOST_CELLS_UNGUIDED:
        return None
    start = np.zeros(size) if guess is None else guess
    used = np.append(start, matrix[rows[above[rows]]] @ start)[entries] * signs > 0
    support, spare = np.flatnonzero(used), np.flatnonzero(~used)
    spare = spare[:: 1 + len(spare) * columns.shape[0] // _MOST_CELLS]
    deadline = min(deadline, time.perf_counter() + _SECONDS)
    for chosen in (support, np.append(support, spare)):  # the support alone is nearly always enough
        part = sp.csr_array(columns[:, chosen])
        used_rows = np.union1d(part.nonzero()[0], [part.shape[0] - 1])
        if (
            not len(chosen)
            or len(used_rows) > _MOST_EQUATIONS
            or len(used_rows) * len(chosen) > 2 * _MOST_CELLS
        ):
            continue
        table, target = (
            rational_matrix(part[used_rows].toarray().T).tolist(),
            [0] * (len(used_rows) - 1) + [-1],
        )
        found = nearest_in_cone(table, target, range(len(support)), deadline)
        if found is not None and not any(found[1]):
            values = np.zeros(equations.shape[1])
            for k, weight in found[0].items():
                values[entries[chosen[k]]] += signs[chosen[k]] * (int(weight.p) / int(weight.q))
            tight = np.setdiff1d(rows, rows[above[rows]][values[size:] > 0])
            stage = Stage(tight, np.flatnonzero(values[:size]), None)
            return ConeProposal(values[:size], np.zeros(size), [stage])
    return None
