"""What a declaration is given in place of a `Model`, in regression or with a kernel and further points."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.data.further import place_of
from marginqp.declare.model import Model


class Unlabelled:
    """A model as a regression sees it. Inside, each y is 1, which must not be mistaken for the targets."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name in ("y", "margins"):
            raise InputError(f"Regression has no m.{name}. Use m.targets and m.scores.")
        return getattr(self._model, name)


class WithPoints:
    """The rows' part of `whole`, which is a model of the rows and then the further points."""

    def __init__(self, whole: Model) -> None:
        assert whole.sample.given is not None
        self._whole, self._rows = whole, Model(whole.sample.given)
        self._combinations: list[tuple[Any, cp.Expression]] = []

    def __getattr__(self, name: str) -> Any:
        of_rows = name in ("n", "y", "weights", "targets", "extra", "per_row", "balanced")
        return getattr(self._rows if of_rows else self._whole, name)

    @cached_property
    def alpha(self) -> cp.Expression:
        return self._rows.alpha

    @cached_property
    def margins(self) -> cp.Expression:
        return self._whole.margins[: self.n]

    @cached_property
    def scores(self) -> cp.Expression:
        return self._whole.scores[: self.n]

    def scores_at(self, points: Any) -> cp.Expression:
        return self._whole.margins[self._place(points)]  # their y is 1

    def combination(self, a: Any) -> cp.Expression:
        if not any(known is a for known, _ in self._combinations):
            self._combinations.append((a, self._whole.combination(self._padded(a, slice(0, self.n)))))
        return next(result for known, result in self._combinations if known is a)

    def combination_at(self, points: Any, c: Any) -> cp.Expression:
        return self._whole.combination(self._padded(c, self._place(points)))

    def gram_form(self, a: Any) -> cp.Expression:
        return cp.sum_squares(self.combination(a))

    def _place(self, points: Any) -> slice:
        return place_of(self._whole.sample, self._rows.checked_points(points))

    def _padded(self, coefficients: Any, place: slice) -> cp.Expression:
        """One for each point of the whole, with 0 outside `place`."""
        count = place.stop - place.start
        if np.shape(coefficients) != (count,):
            raise InputError(
                f"A combination of {count} points takes {count} coefficients, not {np.shape(coefficients)}."
            )
        return sp.eye_array(self._whole.n, count, k=-place.start, format="csr") @ coefficients
