"""The numbers of a saved solution, as arrays and a classifier."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Vector, nonzero_rows
from marginqp.data.kernels import Kernel, Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.scaling import Scaling
from marginqp.data.schema import Schema
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Status
from marginqp.storage.document import Document
from marginqp.storage.labels import restored_labels


@dataclass(frozen=True, eq=False, repr=False)
class SavedContents:
    """What the file says, none of it checked. `SavedSolution` adds what can be done with it."""

    document: Document
    #: With the settings that depend on the data filled in.
    kernel: Kernel

    @cached_property
    def classifier(self) -> Classifier | None:
        if (stored := self.document.classifier) is None:
            return None
        has_features = not isinstance(self.kernel, Precomputed)
        return Classifier(
            self.kernel,
            stored.coefficients.array(),
            stored.points and stored.points.array(),
            stored.origin.array(),
            _plain_or_array(stored.offset),
            self.classes,
            self.document.feature_names if has_features else None,
            self.scaling if has_features else None,
            self.kind,
            _plain_or_array(stored.lengths),
        )

    @property
    def kind(self) -> Kind:
        return self.document.kind

    @property
    def classes(self) -> NDArray[Any]:
        """The user's labels for -1 and +1, or of many classes. Regression has none."""
        return restored_labels(self.document.classes, self.document.label_type)

    @cached_property
    def scaling(self) -> Scaling | None:
        stored = self.document.scaling
        return Scaling(stored.centre.array(), stored.spread.array()) if stored else None

    @property
    def status(self) -> Status:
        return self.document.status

    @property
    def objective(self) -> float | None:
        return self.document.objective

    @property
    def w(self) -> Vector | None:
        return self.classifier.plane()[0] if self.classifier else None

    @property
    def b(self) -> Any:
        return _plain_or_array(self.document.b)

    @property
    def alpha(self) -> Vector | None:
        return self.document.alpha.array() if self.document.alpha else None

    @property
    def support(self) -> Index | None:
        return None if self.alpha is None else nonzero_rows(self.alpha)

    @property
    def schema(self) -> Schema | None:
        return self.document.columns


def _plain_or_array(intercept: Any) -> Any:
    return np.array(intercept) if isinstance(intercept, list) else intercept
