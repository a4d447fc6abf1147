"""The file format. Every later release must go on reading every version.

Version 1 is for two classes. It has no `kind`, `w`, `label_type`, `repair` or side columns, and its `b` is
for the standardised features.
"""

import math
from typing import Literal, Self

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveFloat, model_validator

from marginqp.core.arrays import Matrix, dense, is_dense
from marginqp.core.errors import require_memory
from marginqp.data.dataset import MAX_FEATURES
from marginqp.data.kinds import Kind
from marginqp.data.schema import Schema
from marginqp.results.solution import Status
from marginqp.storage.labels import restored_labels

FORMAT = "marginqp solution"
VERSION = 2
#: Up to this length an array is written in full, so that a person can read it in the file.
_SHORT_ARRAY = 100


class _Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


class Array(_Section):
    """A vector or matrix, row by row. With `at`, `values` are at those places and the rest are 0."""

    shape: list[int] = Field(min_length=1, max_length=2)
    values: list[float]
    at: list[int] | None = None
    sparse: bool = False

    @classmethod
    def of(cls, array: Matrix) -> Self:
        if not is_dense(array):
            cells = array.tocoo()
            at = cells.row.astype(np.int64) * array.shape[1] + cells.col
            return cls(shape=list(array.shape), values=cells.data.tolist(), at=at.tolist(), sparse=True)
        flat = array.ravel()
        if len(flat) <= _SHORT_ARRAY or 3 * np.count_nonzero(flat) > len(flat):
            return cls(shape=list(array.shape), values=flat.tolist())
        return cls(shape=list(array.shape), values=flat[flat != 0].tolist(), at=np.flatnonzero(flat).tolist())

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        size = math.prod(self.shape)
        if not all(0 <= side <= MAX_FEATURES for side in self.shape):
            raise ValueError(f"the shape {self.shape} is out of range")
        if len(self.values) != (size if self.at is None else len(self.at)):
            raise ValueError(f"there are {len(self.values)} values for the shape {self.shape}")
        if self.at and not 0 <= min(self.at) <= max(self.at) < size:
            raise ValueError(f"a place lies outside the shape {self.shape}")
        return self

    def array(self) -> Matrix:
        if self.at is None:
            return np.array(self.values).reshape(self.shape)
        rows, columns = (1, *self.shape)[-2:]
        places = np.divmod(np.array(self.at, np.int64), max(columns, 1))
        matrix = sp.csr_array((np.array(self.values), places), shape=(rows, columns))
        if self.sparse and len(self.shape) == 2:
            return matrix
        require_memory(8.0 * rows * columns, "The saved solution", "Load it on a larger machine.")
        return dense(matrix).reshape(self.shape)


class StoredKernel(_Section):
    """A "function" is stored by its name alone."""

    kind: Literal["linear", "poly", "rbf", "precomputed", "function"]
    settings: dict[Literal["gamma", "degree", "coef0"], float] = {}
    name: str = ""
    repair: bool = False

    @model_validator(mode="after")
    def _has_gamma(self) -> Self:
        if self.kind in ("rbf", "poly") and "gamma" not in self.settings:
            raise ValueError("the kernel has no gamma")
        return self


class StoredScaling(_Section):
    centre: Array
    spread: Array

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.spread.at is not None or min(self.spread.values, default=1) <= 0:
            raise ValueError("a spread is not positive")
        return self


class StoredClassifier(_Section):
    """In the coordinates that `scaling` leads to, so that no digit is lost."""

    origin: Array
    offset: float | list[float]
    coefficients: Array
    points: Array | None
    #: Each class's |w|, where the nearest plane wins.
    lengths: list[PositiveFloat] | None = None


class StoredFormulation(_Section):
    name: str
    built_in: bool
    #: As printed, for people.
    text: str
    intercept: bool
    parameters: dict[str, JsonValue]
    #: Parameters whose values JSON lacks: infinite ones as "inf" or "-inf", and any others as null.
    special: dict[str, Literal["inf", "-inf"] | None] = {}


class Document(_Section):
    format: Literal["marginqp solution"]
    version: Literal[1, 2]
    written_by: str
    formulation: StoredFormulation
    status: Status
    message: str
    backend: str
    objective: float | None
    #: In the data's own units, for other readers. Predictions and audits go by `classifier`.
    w: Array | None = None
    b: float | list[float] | None
    #: As it stood when the file was written.
    certificate: dict[str, JsonValue]
    n: int
    d: int
    kind: Kind = Kind.TWO_CLASS
    #: None for regression. With many classes, w, b, alpha and the classifier have a column for each.
    classes: tuple[bool | int | float | str, ...]
    #: For labels of a type that JSON lacks.
    label_type: str | None = None
    feature_names: tuple[str, ...] | None
    columns: Schema | None
    scaling: StoredScaling | None
    kernel: StoredKernel
    classifier: StoredClassifier | None
    alpha: Array | None

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        n, d, stored = self.n, self.d, self.classifier
        columns = [len(self.classes)] * (self.kind == Kind.MULTICLASS)
        arrays = {"alpha": (self.alpha, [n, *columns]), "w": (self.w, [d, *columns])}
        for intercept in (self.b, stored.offset if stored else None):
            if intercept is not None and list(np.shape(intercept)) != columns:
                raise ValueError(f"there are {np.size(intercept)} intercepts for {self.kind.words}")
        if stored and stored.lengths is not None and [len(stored.lengths)] != columns:
            raise ValueError(f"there are {len(stored.lengths)} planes for {self.kind.words}")
        if self.scaling:
            arrays |= {"centre": (self.scaling.centre, [d]), "spread": (self.scaling.spread, [d])}
        if stored:
            expanded = self.kernel.kind not in ("linear", "precomputed")
            width = n if self.kernel.kind == "precomputed" else d
            terms = stored.coefficients.shape[0] if expanded else width
            arrays |= {
                "origin": (stored.origin, [width]),
                "coefficients": (stored.coefficients, [terms, *columns]),
            }
            arrays["points"] = (stored.points, [terms, d])
            if expanded and stored.points is None:
                raise ValueError("the kernel has no points")
        for name, (array, shape) in arrays.items():
            if array and array.shape != shape:
                raise ValueError(f"{name} has the shape {array.shape} and needs {shape}")
        if self.feature_names is not None and len(self.feature_names) != d:
            raise ValueError(f"there are {len(self.feature_names)} names for {d} features")
        return self

    @model_validator(mode="after")
    def _labels_parse(self) -> Self:
        count = max(len(self.classes), 2) if self.kind == Kind.MULTICLASS else 2
        if len(self.classes) != (0 if self.kind == Kind.REGRESSION else count):
            raise ValueError(f"there are {len(self.classes)} classes for {self.kind.words}")
        restored_labels(self.classes, self.label_type)
        return self

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        schema = self.columns
        if schema and schema.features:
            fields = [field for field in (*schema.features, schema.label) if field]
            sizes = [(len(feature.means), len(feature.categories) or 1) for feature in schema.features]
            if any(means != width for means, width in sizes) or sum(size for size, _ in sizes) != self.d:
                raise ValueError(f"the columns do not make {self.d} features")
            if not all(0 <= field.position < schema.width for field in fields):
                raise ValueError("a column lies outside the table")
        # Weights and side data may be arrays beside the table.
        if schema and any(field.position < 0 for field in (schema.weights, *schema.extra) if field):
            raise ValueError("a column lies outside the table")
        if (
            schema
            and self.kind == Kind.TWO_CLASS
            and not (schema.selection.positive or schema.selection.negative)
        ):
            raise ValueError("neither class has a label")
        if schema and len(schema.selection.classes) != len(self.classes) * (self.kind == Kind.MULTICLASS):
            raise ValueError("the labels of the file are not the classes")
        return self
