"""Proofs that a symmetric matrix is positive definite.

If M - s I = L L' + E for any L at all, no eigenvalue of M is below s - |E|. So the factorisation is not
trusted: only its residual is, with the rounding in that bounded.
"""

import numpy as np
import qdldl
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Matrix, is_dense
from marginqp.core.balls import OUTWARD

#: The shifts s to try, for a diagonal near 1.
_SHIFTS = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-12, 1e-13, 1e-14)


def least_eigenvalue(matrix: Matrix) -> float:
    """A lower bound on it, or 0 if no positive one was proved. The diagonal should be near 1."""
    size = matrix.shape[0]
    identity = np.eye(size) if is_dense(matrix) else sp.eye_array(size)
    for shift in _SHIFTS:
        shifted = matrix - shift * identity
        if (factor := _factor(shifted)) is not None:
            error = row_sum_norm(shifted - factor @ factor.T) + EPS * np.abs(shifted.diagonal()).max()
            bound = shift - (error + gram_rounding(factor)) * OUTWARD
            return float(bound / OUTWARD) if bound > 0 else 0.0
    return 0.0


def row_sum_norm(matrix: Matrix) -> float:
    """A bound on the spectral norm: the larger of the greatest row sum and the greatest column sum."""
    sizes = abs(matrix)
    return float(np.maximum(sizes.sum(axis=0).max(), sizes.sum(axis=1).max())) * OUTWARD


def gram_rounding(factor: Matrix) -> float:
    """A bound on the spectral norm of the rounding in `factor @ factor.T`, in any order of summation."""
    sizes, terms = abs(factor), (factor != 0).sum(axis=1)
    # Entry (i, j) adds no more terms than either row has. Its bound is symmetric, so row sums bound its norm.
    return float(((terms + 1) * EPS * (sizes @ sizes.sum(axis=0))).max()) * OUTWARD


def _factor(matrix: Matrix) -> Matrix | None:
    try:
        if is_dense(matrix):
            return np.linalg.cholesky(matrix)
        lower, pivots, order = qdldl.Solver(sp.csc_array(matrix)).factors()
    except (np.linalg.LinAlgError, RuntimeError, ValueError):
        return None
    if not (pivots > 0).all():
        return None
    return sp.csr_array(sp.csr_array(lower + sp.eye_array(len(pivots))) * np.sqrt(pivots))[np.argsort(order)]
