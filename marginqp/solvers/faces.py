"""The active-set method's basis, and a triangular factor that follows it as rows come and go.

R'R = K + diag(ridge) + lift^2 members' members on the basis. The last term makes that matrix definite
exactly when the face's equations have one solution.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from marginqp.core.arrays import EPS, Dense, Index, Vector
from marginqp.solvers.pivots import drop_column, orthogonalise
from marginqp.solvers.problem import BoxQP, Point
from marginqp.solvers.spaces import Features, KernelSpace, Space
from marginqp.solvers.triangles import back_substitute, cholesky, forward_substitute


class Face(ABC):
    def __init__(self, problem: BoxQP, lift: float, extra_columns: int) -> None:
        self.problem, self.lift, self.groups = problem, lift, len(problem.totals)
        self.basis: Index = np.empty(0, dtype=np.intp)
        #: Only its upper triangle is read.
        self.R = np.zeros((0, 0))
        #: R'^-1 A for the basis rows of A = [lift members', features]: the Q of a QR factorisation.
        self.Q = np.zeros((0, self.groups + extra_columns))

    @abstractmethod
    def begin(self, rows: Index, priority: Vector) -> None:
        """Start from independent rows among `rows`, preferring those of high priority."""

    @abstractmethod
    def _project(self, row: int) -> tuple[Vector, float, Vector]:
        """The new column of R, its diagonal entry (0 for a dependent row), and the new row of Q times it."""

    @abstractmethod
    def noise(self, point: Point) -> float:
        """The rounding error to expect in a score."""

    def add(self, row: int) -> Vector | None:
        """Add a row. If it depends on the basis, return the combination that gives it instead."""
        column, distance, rest = self._project(row)
        size = len(self.basis)
        if not distance:
            return back_substitute(self.R, column)
        self._reserve(size + 1)
        self.R[:size, size], self.R[size, size], self.Q[size] = column, distance, rest / distance
        self.basis = np.concatenate([self.basis, [row]])
        return None

    def remove(self, position: int) -> None:
        drop_column(self.R, self.Q, len(self.basis), position)
        self.basis = np.concatenate([self.basis[:position], self.basis[position + 1 :]])

    def _set(self, basis: Index, R: Dense, Q: Dense) -> None:
        self._reserve(len(basis))
        self.basis = basis
        self.R[: len(basis), : len(basis)], self.Q[: len(basis)] = R, Q

    def _reserve(self, size: int) -> None:
        if size > (held := len(self.R)):
            capacity = min(self.problem.n, size + 40 + size // 8)
            R, Q = np.zeros((capacity, capacity)), np.zeros((capacity, self.Q.shape[1]))
            R[:held, :held], Q[:held] = self.R, self.Q
            self.R, self.Q = R, Q


class FeatureFace(Face):
    """A QR factorisation of the rows themselves, which keeps the digits that squaring them would lose."""

    #: A row is dependent if every column of what is left of it is this small against that column.
    _DEPENDENT = 1e-13

    def __init__(self, problem: BoxQP, space: Features) -> None:
        super().__init__(problem, float(space.sizes.max()) or 1.0, space.d)
        self.space = space
        self.units = np.concatenate(
            [np.full(self.groups, self.lift), np.where(space.sizes, space.sizes, 1.0)]
        )

    def _lifted(self, rows: Index) -> Dense:
        return np.concatenate(
            [self.lift * self.problem.members[:, rows].T, self.space.dense_rows(rows)], axis=1
        )

    def begin(self, rows: Index, priority: Vector) -> None:
        chosen = np.argsort(-priority)[: 4 * len(self.units)]
        rows, A = rows[chosen], self._lifted(rows[chosen])
        # Rank does not depend on units, so it is decided without them.
        preference = np.maximum(priority[chosen] / priority.max(), 1e-2)
        packed, pivots, *_ = lapack.dgeqp3((A / self.units * preference[:, None]).T, lwork=64 * (len(A) + 1))
        kept = pivots[: np.count_nonzero(np.abs(packed.diagonal()) > 1e-9)] - 1
        if len(kept):
            order = np.argsort(-self.units, kind="stable")  # Householder is stable with large rows first
            packed, reflectors, *_ = lapack.dgeqrf(A[kept].take(order, axis=1).T, lwork=64 * len(kept))
            Q = lapack.dorgqr(packed, reflectors, lwork=64 * len(kept))[0]
            self._set(rows[kept], packed[: len(kept)], Q.T.take(np.argsort(order), axis=1))

    def _project(self, row: int) -> tuple[Vector, float, Vector]:
        rest = self._lifted(np.array([row]))[0]
        column, distance = orthogonalise(self.Q, len(self.basis), rest)
        independent = len(self.basis) < len(rest) and (np.abs(rest) > self._DEPENDENT * self.units).any()
        return column, distance if independent else 0.0, rest

    def noise(self, point: Point) -> float:
        return 32 * EPS * float(self.space.sizes @ np.abs(point.w))  # type: ignore[arg-type]


class KernelFace(Face):
    """A Cholesky factorisation of the kernel values."""

    #: A row is dependent if its squared distance from the others is this small against its own size.
    _DEPENDENT = 1e-13

    def __init__(self, problem: BoxQP, space: KernelSpace) -> None:
        super().__init__(problem, math.sqrt(space.diagonal.mean()) or 1.0, 0)
        self.space = space
        self.sizes = space.diagonal + problem.ridge + self.lift**2 * (problem.members**2).sum(axis=0)

    def _block(self, sources: Index, rows: Index) -> Dense:
        block, members = self.space.block(sources, rows), self.problem.members
        if self.groups:
            block += self.lift**2 * (
                1 if self.problem.one_group else members[:, sources].T @ members[:, rows]
            )
        return block

    def begin(self, rows: Index, priority: Vector) -> None:
        block = self._block(rows, rows)
        block.flat[:: len(rows) + 1] = self.sizes[rows]
        least = 1e3 * self._DEPENDENT * self.sizes[rows].max()
        # Pivoting halves the speed, and is needed only where rows depend on each other.
        R = cholesky(block)
        if R is None or R.diagonal().min() ** 2 <= least:
            lower, pivots, rank, _ = lapack.dpstrf(block.T, lower=True, tol=least, overwrite_a=True)
            rows, R = rows[pivots[:rank] - 1], lower[:rank, :rank].T
        self._set(rows, R, np.zeros((len(rows), self.groups)))
        for g, members in enumerate(self.problem.members):
            self.Q[: len(rows), g] = forward_substitute(self.R, self.lift * members[rows])

    def _project(self, row: int) -> tuple[Vector, float, Vector]:
        column = forward_substitute(self.R, np.array(self._block(np.array([row]), self.basis)[0]))
        squared = self.sizes[row] - column @ column
        rest = self.lift * self.problem.members[:, row] - column @ self.Q[: len(self.basis)]
        return column, math.sqrt(squared) if squared > self._DEPENDENT * self.sizes[row] else 0.0, rest

    def noise(self, point: Point) -> float:
        return 8 * EPS * math.sqrt(self.space.diagonal.max() * (self.space.diagonal @ point.beta**2))


def face_of(problem: BoxQP, space: Space) -> Face:
    return FeatureFace(problem, space) if isinstance(space, Features) else KernelFace(problem, space)
