"""The smallest change that makes a vector meet linear equations."""

from collections.abc import Callable

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from marginqp.core.arrays import Matrix, Vector, dense, is_dense, scale_rows, squared_norms

#: This many equations are quick to factor even if each shares an entry with every other.
_FEW = 2000
#: A matrix of this many cells is quicker dense, however sparse it is.
_SMALL = 20_000
#: Added to the diagonal of the normalised system, so that dependent equations can still be factored.
_SHIFT = 1e-14
#: The first solve, and then steps of iterative refinement that take out the shift's error.
_SOLVES = 3


def least_change(matrix: Matrix, missing: Vector, room: Vector) -> Vector:
    """A change with `matrix @ change` near `missing`, and each entry small against its `room`."""
    if not room.all():
        change, free = np.zeros(len(room)), np.flatnonzero(room)
        change[free] = least_change(sp.csr_array(matrix)[:, free], missing, room[free]) if len(free) else 0.0
        return change
    small = np.prod(matrix.shape) <= max(_SMALL, 4 * matrix.size) and matrix.shape[0] <= _FEW
    system = dense(matrix) * room if small else sp.csr_array(matrix * room)
    norms = np.sqrt(squared_norms(system))
    used = np.flatnonzero(norms > 0)
    change = np.zeros(len(room))
    if not len(used) or not np.isfinite(norms).all():
        return change
    system, missing = scale_rows(system[used], 1 / norms[used]), missing[used] / norms[used]
    try:
        solve = _by_normal_equations(system) if len(used) <= _FEW else _by_augmented_system(system)
    except RuntimeError:  # singular despite the shift
        return change
    for _ in range(_SOLVES):
        change += solve(missing - system @ change)
    return change * room


def _by_normal_equations(system: Matrix) -> Callable[[Vector], Vector]:
    if is_dense(system):
        factors = lu_factor(system @ system.T + _SHIFT * np.eye(len(system)), check_finite=False)
        return lambda missing: lu_solve(factors, missing, check_finite=False) @ system
    normal = sp.csc_array(system @ system.T + _SHIFT * sp.eye_array(system.shape[0]))
    factor = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    return lambda missing: factor.solve(missing) @ system


def _by_augmented_system(system: Matrix) -> Callable[[Vector], Vector]:
    """With an equation for each word of a corpus, the normal equations fill in, and this stays sparse."""
    count, width = system.shape
    blocks = [[sp.eye_array(width), system.T], [None, -_SHIFT * sp.eye_array(count)]]
    factor = qdldl.Solver(sp.block_array(blocks, format="csc"), upper=True)
    return lambda missing: factor.solve(np.concatenate([np.zeros(width), missing]))[:width]
