"""Whole Gram matrices: their size, their validity and their factors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from marginqp.core.arrays import EPS, Dense, Index, Matrix
from marginqp.core.errors import InputError, require_memory
from marginqp.core.lapack import cholesky, pivoted_cholesky
from marginqp.core.spelling import for_caller
from marginqp.core.stopping import in_thread

#: Above the rounding of a kernel that is computed in single precision.
_SAME_VALUE = 1e-5
#: As a share of the largest entry: above what summing in another order changes in double precision.
_MOST_ASYMMETRY = 1e-10


def _how_to_repair() -> str:
    return "If the cause is rounding, as to float32 or a few decimals, " + for_caller(
        python="give the matrix as kernel=mq.Precomputed(K, repair=True), with no K if X is the matrix.",
        command_line="use --repair-kernel.",
    )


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
    if (asymmetry := np.abs(K - K.T).max()) > _MOST_ASYMMETRY * size:
        raise InputError(
            f"The kernel matrix is not symmetric: K[i, j] and K[j, i] differ by up to {asymmetry:.3g}. "
            f"Use (K + K.T) / 2. {_how_to_repair()}"
        )
    K = (K + K.T) / 2
    shifted = K.astype(float, order="C")
    shifted.flat[:: n + 1] += 64 * n * EPS * size
    if size and cholesky(shifted.T):
        smallest = in_thread(partial(np.linalg.eigvalsh, K))[0]
        raise InputError(
            f"The kernel is indefinite (not positive semidefinite): its matrix has the eigenvalue "
            f"{smallest:.3g}, with entries up to {size:.3g}, so the problem is not convex. Use a valid "
            f"kernel. {_how_to_repair()}"
        )
    return K


def repaired_gram(K: Dense) -> tuple[Dense, str]:
    """The positive semidefinite matrix nearest to `K` in the Frobenius norm, and how far away it is."""
    try:
        return checked_gram(K), ""
    except InputError:
        require_gram_memory(len(K), copies=6)
    nearest = (K + K.T) / 2
    values, vectors = in_thread(partial(np.linalg.eigh, nearest))
    vectors = vectors[:, values < 0] * np.sqrt(-values[values < 0])
    nearest += vectors @ vectors.T
    return checked_gram(nearest), (
        f"The kernel matrix was replaced by the nearest valid one. No entry moved by more than "
        f"{np.abs(nearest - K).max():.3g}, with entries up to {np.abs(K).max():.3g}. Its least eigenvalue "
        f"was {values[0]:.3g}."
    )


def require_pairwise(kernel: Callable[[Matrix, Matrix], Dense], X: Matrix, K: Dense) -> None:
    """Refuse a kernel whose value for two points depends on the others in the call. K is kernel(X, X)."""
    every = np.arange(len(K))
    few, others = every[:: 1 + len(K) // 8], every[1 :: 1 + len(K) // 5]
    sizes = np.sqrt(np.abs(K.diagonal()))
    fault = f"The kernel {kernel!r} depends on which rows it is given together"
    remedy = "Compute gamma, means and other settings once, outside the function."
    for rows, columns in ((every[:1], every), (every, every[-1:]), (few, others), (every[:1], every[-1:])):
        try:
            with np.errstate(all="ignore"):
                part = kernel(X[rows], X[columns])
        except InputError as error:
            raise InputError(f"{fault}: it fails on some of them alone. {error} {remedy}") from error
        whole = K[np.ix_(rows, columns)]
        allowed = _SAME_VALUE * (np.outer(sizes[rows], sizes[columns]) + np.abs(whole))
        excess = np.abs(part - whole) - allowed - 64 * EPS * sizes.max() ** 2
        if excess.max() > 0:
            at = np.unravel_index(excess.argmax(), excess.shape)
            raise InputError(
                f"{fault}: one pair has the value {whole[at]:.6g} among all the rows, and {part[at]:.6g} "
                f"among fewer. Predictions would not match the fit. {remedy}"
            )


def gram_factor(K: Dense) -> tuple[Dense, Index]:
    """Features F with F F' = K to rounding, and the rows that span them: F[rows] is lower triangular."""
    packed = np.array(K, float, order="F")
    pivots, rank = pivoted_cholesky(packed, 4 * EPS * packed.diagonal().max())
    features = np.zeros((len(K), max(rank, 2)))  # CVXPY writes the norm of one entry as no cone
    features[pivots, :rank] = np.tril(packed[:, :rank])
    return features, pivots[:rank]
