"""x'Px as a sum of squares, with a proved bound on what the rounding in the factor changes."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat

from marginqp.core.arrays import EPS, Dense, Index, Vector, dense, power_of_two
from marginqp.core.balls import OUTWARD, Ball, BallMatrix
from marginqp.core.definite import least_eigenvalue, row_sum_norm
from marginqp.core.errors import InputError
from marginqp.data.gram import gram_factor
from marginqp.declare.convexity import text_of

#: A negative eigenvalue of more than this share of the diagonal is no rounding.
_INDEFINITE = 1e-9
#: The widest relative error that is worth keeping. Past it, the matrix is treated as singular.
_LOOSEST = 1e-7
#: The largest matrix whose rank is found in rational arithmetic.
_MOST_EXACT_ROWS = 150
#: Where a factor's rows are shorter than `_LONGEST_ROW`, products of their entries, cut to this many binary
#: places, add up with no rounding: each sum is below 2^4 and a multiple of 2^-44.
_EXACT_PLACES, _LONGEST_ROW = 22, 4


@dataclass(frozen=True, eq=False)
class Squares:
    """x'Px lies within `relative` of `expression`, or else within sum_j absolute_j x_j^2 of it."""

    expression: cp.Expression
    relative: float = 0.0
    absolute: Vector | None = None


def as_squares(x: cp.Expression, matrix: Any, form: cp.Expression) -> Squares:
    """Raises an error if the matrix is not positive semidefinite, whatever it was wrapped as."""
    diagonal = matrix.diagonal()
    if (matrix != 0).sum() == np.count_nonzero(diagonal) and diagonal.min() >= 0:
        used = np.flatnonzero(diagonal) if diagonal.any() else [0]
        return Squares(diagonal[used] @ cp.square(x if len(used) == x.size else x[used]))
    touched = np.ravel((matrix != 0).sum(axis=0)) + np.ravel((matrix != 0).sum(axis=1)) > 0
    if not touched.all():
        # Empty rows would make the matrix singular, where the rest of it may be definite.
        used = np.flatnonzero(touched)
        part = as_squares(x[used], sp.csr_array(matrix)[used][:, used], form)
        if part.absolute is None:
            return part
        absolute = np.zeros(x.size)
        absolute[used] = part.absolute
        return replace(part, absolute=absolute)
    matrix = dense(matrix) if hasattr(matrix, "toarray") else np.asarray(matrix, dtype=float)
    units = power_of_two(np.sqrt(np.where(diagonal > 0, diagonal, np.abs(matrix).max())))
    halves = Ball.exact(matrix) * Ball.exact(0.5 / np.outer(units, units))
    scaled = halves + Ball(halves.mid.T, halves.rad.T)
    factor, pivots = gram_factor(scaled.mid)
    errors = _factor_errors(scaled, factor)
    if not (error := row_sum_norm(errors)) <= _INDEFINITE:
        values, vectors = np.linalg.eigh(scaled.mid)
        if values[0] < -_INDEFINITE:
            along = values[0] / np.sum((vectors[:, 0] / units) ** 2)
            raise InputError(
                f"{text_of(form)} is not convex: its matrix is indefinite, with an eigenvalue of the wrong "
                f"sign and a size of at least {-along:.3g}. Give a semidefinite matrix."
            )
    squares = cp.sum_squares((factor * units[:, None]).T @ x)
    if len(pivots) == len(matrix) and error < _LOOSEST * (least := _least_eigenvalue(scaled, error)):
        return Squares(squares, error / (least - error) * OUTWARD)
    if (exact := _of_exact_rank(scaled, factor, pivots, cp.multiply(units, x))) is not None:
        return exact
    return Squares(squares, absolute=(errors.sum(axis=0) + errors.sum(axis=1)) / 2 * units**2 * OUTWARD)


def _least_eigenvalue(matrix: Ball, error: float) -> float:
    return least_eigenvalue(matrix.mid) - row_sum_norm(matrix.rad) if error else 1.0


def _factor_errors(matrix: Ball, factor: Dense) -> Dense:
    """A bound on each entry of |matrix - F F'|."""
    if not np.linalg.norm(factor, axis=1).max() < _LONGEST_ROW:
        return np.full(matrix.mid.shape, np.inf)
    high = np.round(factor * 2.0**_EXACT_PLACES) / 2.0**_EXACT_PLACES
    low = factor - high
    rounding = (factor.shape[1] + 2) * EPS * (np.abs(high) @ np.abs(low).T + np.abs(low) @ np.abs(factor).T)
    return (matrix - Ball.exact(high @ high.T) - Ball(high @ low.T + low @ factor.T, rounding)).magnitude


def _of_exact_rank(matrix: Ball, factor: Dense, pivots: Index, x: cp.Expression) -> Squares | None:
    """If the rows S span P exactly, x'Px is v' inv(P[S, S]) v with v = P[S] x."""
    size, P = len(factor), matrix.mid
    if size > _MOST_EXACT_ROWS or matrix.rad.any():
        return None
    rank = fmpq_mat(size, size, [fmpq(*value.as_integer_ratio()) for value in P.ravel().tolist()]).rank()
    if not 0 < rank <= len(pivots):
        return None
    rows = pivots[:rank]
    inverse = np.linalg.inv(factor[rows, :rank])
    left = BallMatrix.exact(inverse)
    whitened = (left @ BallMatrix.exact(P[np.ix_(rows, rows)]) @ left.T).dense()
    error = row_sum_norm((whitened - Ball.exact(np.eye(rank))).magnitude)
    return Squares(cp.sum_squares(inverse @ (P[rows] @ x)), 2 * error) if error < _LOOSEST else None
