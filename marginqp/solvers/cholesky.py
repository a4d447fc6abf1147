"""Cholesky factors, and solves with them. R is upper triangular, with R'R the matrix."""

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.core.lapack import LOWER, dpotrf

#: Jitter is the share by which a diagonal is raised, so that rounding does not stop the factorisation.
LEAST_JITTER, MOST_JITTER = 1e-15, 1e-8


def cholesky(matrix: Dense, added: Vector | float = 0.0, jitter: float = 0.0) -> Dense | None:
    """R for matrix + diag(added), read from the upper triangle. None if it is not definite."""
    R = np.empty(matrix.shape)
    matrix = np.require(matrix, float, ["C", "W"])
    return R if factor(matrix, added + np.zeros(len(R)), jitter, jitter, R) else None


def jittered_cholesky(matrix: Dense, added: Vector | float = 0.0) -> Dense:
    """R for a sum that is positive definite up to rounding."""
    R = np.empty(matrix.shape)
    matrix = np.require(matrix, float, ["C", "W"])
    if not factor(matrix, added + np.zeros(len(R)), LEAST_JITTER, MOST_JITTER, R):
        raise np.linalg.LinAlgError("the Newton matrix is not positive definite")
    return R


@compiled()
def factor(matrix: Dense, added: Vector, jitter: float, most_jitter: float, R: Dense) -> bool:
    """Into R. The diagonal is raised by the share `jitter`, and by more while that is not enough."""
    size = len(R)
    while True:
        for i in range(size):
            line, into = matrix[i, i:], R[i, i:]
            for j in range(len(into)):
                into[j] = line[j]
            into[0] = (line[0] + added[i]) * (1 + jitter)
        if not size or dpotrf((LOWER, size, R, size)) == 0:
            return True
        if not jitter < most_jitter:
            return False
        jitter = min(4000 * jitter, most_jitter)


def cholesky_solve(R: Dense, rhs: Vector) -> Vector:
    return back_substitute(R, forward_substitute(R, rhs.copy()))


@compiled(fastmath={"contract"})
def forward_substitute(R: Dense, x: Vector) -> Vector:
    """R'^-1 x, in place. R may be larger than x."""
    for i in range(len(x)):
        x[i] /= R[i, i]
        line, rest, factor = R[i, i + 1 :], x[i + 1 :], x[i]
        for j in range(len(rest)):
            rest[j] -= factor * line[j]
    return x


@compiled(fastmath={"contract", "reassoc"})
def back_substitute(R: Dense, x: Vector) -> Vector:
    """R^-1 x, in place."""
    for i in range(len(x) - 1, -1, -1):
        line, rest, total = R[i, i + 1 :], x[i + 1 :], 0.0
        for j in range(len(rest)):
            total += line[j] * rest[j]
        x[i] = (x[i] - total) / R[i, i]
    return x
