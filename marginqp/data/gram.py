"""Whole Gram matrices: their size, their validity and their factors."""

import numpy as np
from scipy.linalg import eigvalsh, lapack

from marginqp.core.arrays import EPS, Dense, Index
from marginqp.core.errors import InputError, require_memory


def require_gram_memory(n: int, copies: int) -> None:
    require_memory(
        8.0 * n * n * copies,
        f"Working with the {n:,} x {n:,} Gram matrix",
        "Use fewer rows, or a built-in kernel with the backend 'smo' or 'auto', which never forms it.",
    )


def checked_gram(K: Dense) -> Dense:
    """`K` made exactly symmetric, if it is positive semidefinite up to rounding at its own scale."""
    n = len(K)
    size = np.abs(K).max()
    if (asymmetry := np.abs(K - K.T).max()) > 1e-10 * size:
        raise InputError(
            f"The kernel matrix is not symmetric: K[i, j] and K[j, i] differ by up to {asymmetry:.3g}. "
            "Use (K + K.T) / 2."
        )
    K = (K + K.T) / 2
    shifted = K.copy()
    shifted.flat[:: n + 1] += 64 * n * EPS * size
    if size and lapack.dpotrf(shifted.T, overwrite_a=True)[1]:
        smallest = eigvalsh(K, subset_by_index=(0, 0))[0]
        raise InputError(
            f"The kernel is indefinite (not positive semidefinite): its matrix has the eigenvalue "
            f"{smallest:.3g}, with entries up to {size:.3g}, so the problem is not convex. Use a valid "
            f"kernel, computed in double precision, or add {-smallest * 1.01:.3g} to the diagonal."
        )
    return K


def gram_factor(K: Dense) -> tuple[Dense, Index]:
    """Features F with F F' = K to rounding, and the rows that span them: F[rows] is lower triangular."""
    packed, pivots, rank, _ = lapack.dpstrf(K, lower=True, tol=4 * EPS * K.diagonal().max())
    features = np.zeros((len(K), max(rank, 1)))
    features[pivots - 1, :rank] = np.tril(packed[:, :rank])
    return features, (pivots[:rank] - 1).astype(np.intp)
