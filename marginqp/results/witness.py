"""Why a problem has no solution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.tables import Table, Tabular, brief, jsonable

READ_AS_DECIMALS = "Numbers are read as they were written: 0.1 is 1/10, and not its float64 value."
_HOW_TO_READ = "These weights make the rows of the two classes cancel, so no plane can separate the classes."


@dataclass(frozen=True, eq=False, repr=False)
class HullWitness(Tabular):
    """A point in the convex hulls of both classes, so that no hyperplane separates them.

    It indexes and converts like `weights`.

    Attributes
    ----------
    weights
        One for each row. Each class's add up to 1, and both classes average to `point`. With no intercept
        they add up to 1 over all rows, and average y_i x_i to the origin.
    point
        None with a kernel, where it lies in feature space.
    exact
        Always true: exact weights were proved to exist on these rows.
    decimal
        Whether that was proved of the numbers as they were written, with 0.1 as 1/10 and a Fraction as it
        is, where those differ from their float64 values.
    """

    weights: Vector
    point: Vector | None
    decimal: bool = False
    exact = True

    @property
    def rows(self) -> list[int]:
        return np.flatnonzero(self.weights).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Vector:
        return np.array(self.weights, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> Any:
        return self.weights[rows]

    def tables(self) -> list[Table]:
        rows = [("rows, from 0", brief(self.rows)), ("their weights", brief(self.weights[self.rows]))]
        rows += [] if self.point is None else [("common point", brief(self.point))]
        return [
            Table(
                "Witness: a point in the convex hulls of both classes",
                (),
                rows,
                [_HOW_TO_READ, *[READ_AS_DECIMALS] * self.decimal],
            )
        ]

    def to_dict(self) -> dict[str, Any]:
        rows = self.rows
        return jsonable(
            {
                "rows": rows,
                "weights": self.weights[rows],
                "point": self.point,
                "exact": self.exact,
                "decimal": self.decimal,
            }
        )

    def __repr__(self) -> str:
        return f"HullWitness(rows={brief(self.rows)})"
