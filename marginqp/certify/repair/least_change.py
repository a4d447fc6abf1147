"""The smallest change that makes a vector meet linear equations."""

from collections.abc import Callable

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from marginqp.core.arrays import Matrix, Vector, scale_rows

#: This many equations are quick to factor even if each shares an entry with every other.
_FEW = 2000
_SHIFT = 1e-14


def least_change(matrix: Matrix, missing: Vector, room: Vector) -> Vector:
    """A change with `matrix @ change` near `missing`, and each entry small against its `room`."""
    system = sp.csr_array(matrix * room)
    norms = np.sqrt(system.power(2).sum(axis=1))
    used = np.flatnonzero(norms > 0)
    change = np.zeros(len(room))
    if not len(used) or not np.isfinite(norms).all():
        return change
    system, missing = scale_rows(system[used], 1 / norms[used]), missing[used] / norms[used]
    try:
        solve = _by_normal_equations(system) if len(used) <= _FEW else _by_augmented_system(system)
    except RuntimeError:  # singular despite the shift
        return change
    for _ in range(3):
        change += solve(missing - system @ change)
    return change * room


def _by_normal_equations(system: Matrix) -> Callable[[Vector], Vector]:
    normal = sp.csc_array(system @ system.T + _SHIFT * sp.eye_array(system.shape[0]))
    factor = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    return lambda missing: factor.solve(missing) @ system


def _by_augmented_system(system: Matrix) -> Callable[[Vector], Vector]:
    """With an equation for each word of a corpus, the normal equations fill in, and this stays sparse."""
    count, width = system.shape
    blocks = [[sp.eye_array(width), system.T], [None, -_SHIFT * sp.eye_array(count)]]
    factor = qdldl.Solver(sp.block_array(blocks, format="csc"), upper=True)
    return lambda missing: factor.solve(np.concatenate([np.zeros(width), missing]))[:width]
