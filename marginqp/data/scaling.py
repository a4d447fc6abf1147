"""Standardised features, and rows that remember having been standardised."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Matrix, Vector, dense, is_dense, power_of_two


@dataclass(frozen=True, eq=False)
class Scaling:
    """x -> (x - centre) / spread, for each feature."""

    centre: Vector
    spread: Vector

    @classmethod
    def of(cls, X: Matrix, weights: Vector) -> "Scaling":
        """Mean 0 and variance 1, with a weight of k counting a row k times.

        A constant column is only centred. A sparse column that is mostly zeros is only divided.
        """
        share = weights / weights.sum()
        if is_dense(X):
            return cls(*_moments(X, share))
        n, d = X.shape
        centre = np.zeros(d)
        cell_share = np.repeat(share, np.diff(X.indptr))
        mean = np.bincount(X.indices, cell_share * X.data, d)
        spread = np.sqrt(np.maximum(np.bincount(X.indices, cell_share * X.data**2, d) - mean**2, 0))
        spread[spread == 0] = 1
        full = np.flatnonzero(np.bincount(X.indices, cell_share, d) > 0.5 + n * EPS)
        centre[full], spread[full] = _moments(dense(X[:, full]), share)
        return cls(centre, spread)

    def apply(self, X: Matrix) -> Matrix:
        if is_dense(X):
            moved = X - self.centre
            return np.divide(moved, self.spread, out=moved)
        moved = X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(self.centre[None, :])
        moved.data /= self.spread[moved.indices]
        return moved

    def undo(self, X: Matrix) -> Matrix:
        return Scaling(-self.centre / self.spread, 1 / self.spread).apply(X)

    def raw_plane(self, w: Vector, b: float) -> tuple[Vector, float]:
        """The same plane w.x + b for features in their own units."""
        return w / self.spread, float(b - (w / self.spread) @ self.centre)

    def mark(self, X: Matrix) -> Matrix:
        """`X`, which this scaling made, as an array that says so."""
        marked = X.view(_ScaledDense) if is_dense(X) else _ScaledSparse(X)
        marked.scaled_by = self
        return marked

    def __repr__(self) -> str:
        return f"Scaling({len(self.centre):,} features)"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scaling)
            and np.array_equal(self.centre, other.centre)
            and np.array_equal(self.spread, other.spread)
        )


def scaling_of(X: Any) -> Scaling | None:
    """The scaling that made these rows, if they come from a standardised data set."""
    return X.scaled_by if isinstance(X, _ScaledDense | _ScaledSparse) else None


def _moments(X: Matrix, share: Vector) -> tuple[Vector, Vector]:
    # Measured from one of the rows, a constant column is exactly 0 and an offset costs no digits.
    anchor = X[np.argmax(share)]
    moved = X - anchor
    unit = power_of_two(np.maximum(moved.max(axis=0), -moved.min(axis=0)))
    moved /= unit
    mean = share @ moved
    moved -= mean
    spread = np.sqrt(share @ np.square(moved, out=moved)) * unit
    return anchor + mean * unit, np.where(spread > 0, spread, 1.0)


class _ScaledDense(np.ndarray):
    """Slices, copies and pickles keep the mark. Arithmetic gives a plain array."""

    scaled_by: Scaling | None

    def __array_finalize__(self, source: Any) -> None:
        self.scaled_by = getattr(source, "scaled_by", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __reduce__(self) -> Any:
        plain = np.asarray(self)
        return plain.__reduce__() if self.scaled_by is None else (self.scaled_by.mark, (plain,))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _ScaledSparse(sp.csr_array):
    """Slices, copies, pickles and `toarray` keep the mark."""

    scaled_by: Scaling | None = None

    def __getitem__(self, key: Any) -> Any:
        return self._passed_on(super().__getitem__(key))

    def copy(self) -> Any:
        return self._passed_on(super().copy())

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        return self._passed_on(super().toarray(order, out))

    def _passed_on(self, part: Any) -> Any:
        return part if self.scaled_by is None or np.ndim(part) != 2 else self.scaled_by.mark(part)
