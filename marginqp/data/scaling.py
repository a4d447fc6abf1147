"""Standardised features, and planes in the units on either side."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Matrix, Vector, dense, is_dense, power_of_two


@dataclass(frozen=True, eq=False)
class Scaling:
    """How a data set's features were standardised: each x became `(x - centre) / spread`.

    You get one as `data.scaling` after `data.standardized()`. Pass it to another data set's `standardized`
    to scale that in the same way.

    Attributes
    ----------
    centre, spread
        For each feature, its mean and its standard deviation under the row weights.
    """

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
        """The standardised values of the rows of X."""
        if is_dense(X):
            moved = X - self.centre
            return np.divide(moved, self.spread, out=moved)
        moved = X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(self.centre[None, :])
        moved.data /= self.spread[moved.indices]
        return moved

    def unscaled_plane(self, w: Vector, b: float) -> tuple[Vector, float]:
        """A plane w.x + b over standardised features, in the features' own units."""
        w = w / self.spread
        return w, plus_dot(b, -w, self.centre)

    def __repr__(self) -> str:
        return f"Scaling({len(self.centre):,} features)"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scaling)
            and np.array_equal(self.centre, other.centre)
            and np.array_equal(self.spread, other.spread)
        )


def plus_dot(b: float, w: Vector, x: Vector) -> float:
    """b + w.x, rounded once, since the terms may cancel. It is b where w is not finite."""
    used = np.flatnonzero(x)
    if not len(used) or not (math.isfinite(b) and np.isfinite(w[used]).all()):
        return float(b)
    with np.errstate(over="ignore"):
        products = np.concatenate([p * q for p in _halves(w[used]) for q in _halves(x[used])])
        if not np.isfinite(np.abs(products).sum() + abs(b)):
            return math.nan
    return math.fsum([b, *products.tolist()])


def _halves(values: Vector) -> tuple[Vector, Vector]:
    """Two parts of 26 bits each, whose products are exact."""
    mantissa, exponent = np.frexp(values)
    high = np.ldexp(np.round(mantissa * 2.0**26), exponent - 26)
    return high, values - high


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
