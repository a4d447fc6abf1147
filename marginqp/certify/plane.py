"""The audit's primal point."""

from dataclasses import dataclass, replace

import numpy as np

from marginqp.certify.compensated import dot, residuals
from marginqp.certify.dual_point import least_change
from marginqp.core.arrays import Index, Vector, dense
from marginqp.data.sample import Sample


@dataclass(frozen=True)
class Plane:
    """(w, b), with what the objective needs of it. The shortfalls are of the point before w is rounded."""

    #: w, or with a kernel the factor of each row.
    coefficients: Vector
    b: float
    squared_norm: float
    shortfall: Vector
    #: The rounding error in each shortfall, where they were not computed in full.
    noise: Vector | None = None
    #: The multiplier of `class_total`, by which every row's level rises.
    lift: float = 0.0

    def stretched(self, excess: float, level: Vector) -> "Plane":
        """(w, b) times 1 + excess."""
        factor = 1 + excess
        shortfall = self.shortfall + excess * (self.shortfall - level)
        norm = self.squared_norm * factor**2
        return Plane(
            self.coefficients * factor, self.b * factor, norm, shortfall, self.noise, self.lift * factor
        )

    def settled(self, sample: Sample, rows: Index) -> "Plane":
        """Moved so that `rows`, which miss the margin by the rounding of x.w alone, are on it.

        Where |x| |w| passes 1e7, no float64 w has its margins right to 1e-8.
        """
        y, d = sample.y, len(self.coefficients)
        system = np.column_stack([dense(sample.X[rows]), *[np.ones(len(rows))] * sample.intercept])
        units = np.abs(system).max(axis=0) + 1e-300
        change = least_change(system / units, (y * self.shortfall)[rows]) / units
        shortfall = y * residuals(y * self.shortfall, sample.X, change[:d], change[d:].sum())
        w = self.coefficients + change[:d]
        b = self.b + float(change[d:].sum())
        return replace(self, coefficients=w, b=b, squared_norm=dot(w, w), shortfall=shortfall)
