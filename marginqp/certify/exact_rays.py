"""Whether a witness that holds up to rounding has an exact one near it.

No tolerance can tell linear constraints that contradict each other from those that nearly do.
"""

import time

import numpy as np
import scipy.sparse as sp

from marginqp.certify.exact_hull import nearest_in_cone, rational_matrix
from marginqp.core.arrays import Mask, Matrix, Vector
from marginqp.declare import cones
from marginqp.declare.program import ConeProgram

#: A witness with more equations than this stands as it is, since rational arithmetic would take too long.
_MOST_EQUATIONS = 60
_MOST_CELLS = 50_000
_SECONDS = 10.0


def contradiction_stands(program: ConeProgram, z: Vector, deadline: float) -> bool:
    equal, above = program.where(cone=cones.Zero), program.where(cone=cones.NonNegative)
    if z[~(equal | above)].any():  # a curved cone has no exact test
        return True
    equations = sp.vstack([program.matrix.T, program.rows.constant[None]])
    return _solvable(equations, z, equal | above, equal, deadline)


def escape_stands(program: ConeProgram, direction: Vector, deadline: float) -> bool:
    if not program.polyhedral:
        return True
    # A bound on one entry limits its sign. Each other inequality gets a slack.
    rows = np.setdiff1d(np.flatnonzero(program.rows.factors.any(axis=0)), program.bounds.rows)
    above, straight = program.where(cone=cones.NonNegative)[rows], program.curvature == 0
    slacks = -sp.eye_array(len(rows), format="csc")[:, np.flatnonzero(above)]
    equations = sp.block_array([[program.matrix[rows], slacks], [sp.csr_array(program.cost[None]), None]])
    guess = np.concatenate([direction, program.times(direction)[rows[above]]])
    rising = np.concatenate([straight & np.isinf(program.box[1]), above[above]])
    falling = np.concatenate([straight & np.isinf(program.box[0]), ~above[above]])
    return _solvable(equations, guess, rising, falling, deadline)


def _solvable(equations: Matrix, guess: Vector, rising: Mask, falling: Mask, deadline: float) -> bool:
    """Whether `equations @ v` is (0, ..., 0, -1) for some v that is above or below 0 only where it may be."""
    equations, deadline = sp.csc_array(equations), min(deadline, time.perf_counter() + _SECONDS)
    columns = sp.hstack([equations[:, np.flatnonzero(rising)], -equations[:, np.flatnonzero(falling)]], "csc")
    used = np.concatenate([guess[rising] > 0, guess[falling] < 0])
    support, spare = np.flatnonzero(used), np.flatnonzero(~used)
    spare = spare[:: 1 + len(spare) * equations.shape[0] // _MOST_CELLS]
    # The support alone is nearly always enough.
    for chosen in (support, np.concatenate([support, spare])):
        part = sp.csr_array(columns[:, chosen])
        rows = np.union1d(part.nonzero()[0], [part.shape[0] - 1])
        if len(rows) > _MOST_EQUATIONS or len(rows) * len(chosen) > 2 * _MOST_CELLS:
            return chosen is support
        exact, target = rational_matrix(part[rows].toarray().T).tolist(), [0] * (len(rows) - 1) + [-1]
        found = nearest_in_cone(exact, target, range(len(support)), deadline)
        if found is not None and not any(found[1]):
            return True
    return False
