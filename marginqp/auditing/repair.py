"""The smallest change that makes a vector meet linear equations."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from marginqp.core.arrays import Matrix, Vector, scale_rows


def least_change(matrix: Matrix, missing: Vector, room: Vector) -> Vector:
    """A change with `matrix @ change` near `missing`, and each entry small against its `room`."""
    system = sp.csr_array(matrix * room)
    norms = np.sqrt(system.power(2).sum(axis=1))
    used = np.flatnonzero(norms > 0)
    change = np.zeros(len(room))
    if not len(used) or not np.isfinite(norms).all():
        return change
    system, missing = scale_rows(system[used], 1 / norms[used]), missing[used] / norms[used]
    normal = sp.csc_array(system @ system.T + 1e-14 * sp.eye_array(len(used)))
    try:
        factor = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    except RuntimeError:  # singular despite the shift
        return change
    for _ in range(3):
        change += factor.solve(missing - system @ change) @ system
    return change * room
