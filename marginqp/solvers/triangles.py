"""Cholesky factors, and solves with them. R is upper triangular, with R'R the matrix."""

import numpy as np
from scipy.linalg import lapack

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled


def cholesky(matrix: Dense, added: Vector | float = 0.0, nudge: float = 0.0) -> Dense | None:
    """R for matrix + diag(added), read from the upper triangle. None if it is not definite."""
    copy = matrix.copy()
    diagonal = copy.reshape(-1)[:: len(copy) + 1]
    diagonal += added
    diagonal *= 1 + nudge
    lower, failed = lapack.dpotrf(copy.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else lower.T


def nudged_cholesky(matrix: Dense, added: Vector | float = 0.0) -> Dense:
    """R for a sum that is positive definite up to rounding."""
    for nudge in (1e-15, 1e-12, 1e-8):
        if (R := cholesky(matrix, added, nudge)) is not None:
            return R
    raise np.linalg.LinAlgError("the Newton matrix is not positive definite")


def cholesky_solve(R: Dense, rhs: Vector) -> Vector:
    return back_substitute(R, forward_substitute(R, rhs.copy()))


@compiled(nogil=True, error_model="numpy", fastmath={"contract"})
def forward_substitute(R: Dense, x: Vector) -> Vector:
    """R'^-1 x, in place. R may be larger than x."""
    for i in range(len(x)):
        x[i] /= R[i, i]
        line, rest, factor = R[i, i + 1 :], x[i + 1 :], x[i]
        for j in range(len(rest)):
            rest[j] -= factor * line[j]
    return x


@compiled(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
def back_substitute(R: Dense, x: Vector) -> Vector:
    """R^-1 x, in place."""
    for i in range(len(x) - 1, -1, -1):
        line, rest, total = R[i, i + 1 :], x[i + 1 :], 0.0
        for j in range(len(rest)):
            total += line[j] * rest[j]
        x[i] = (x[i] - total) / R[i, i]
    return x
