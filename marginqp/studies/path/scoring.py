"""scikit-learn's scorers, applied to a solution."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import ClassifierTags
from sklearn.utils.metaestimators import available_if

from marginqp.core.arrays import Dense, Vector
from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.results.solution import Solution

_TYPES = {
    Kind.MULTICLASS: "classifier",
    Kind.TWO_CLASS: "classifier",
    Kind.REGRESSION: "regressor",
    Kind.ONE_CLASS: "outlier_detector",
}


class SolutionEstimator(BaseEstimator):
    """A solution as a fitted estimator. As scorers expect, the later label is the positive one."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.classes_ = np.sort(solution.data.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = _TYPES[self.solution.data.kind]
        tags.classifier_tags = ClassifierTags() if self.solution.data.kind.has_classes else None
        return tags

    def predict(self, X: Any) -> Any:
        return self.solution.predict(X)

    def decision_function(self, X: Any) -> Vector:
        if self.solution.data.kind == Kind.MULTICLASS and len(self.classes_) == 2:
            return self.solution.decision_function(X) @ [-1.0, 1.0]
        in_order = np.array_equal(self.classes_, self.solution.data.classes)
        return self.solution.decision_function(X) * (1 if in_order else -1)

    @available_if(lambda self: self.solution.composite is not None and self.solution.composite.logistic)
    def predict_proba(self, X: Any) -> Dense:
        return expit(np.outer(self.decision_function(X), [-1, 1]))


def as_scorer(scoring: Any) -> Callable[[Solution, Any, Any, Vector], float]:
    """A function of a solution and of the held-out points, labels and weights."""
    try:
        scorer = get_scorer(scoring)
    except ValueError:
        raise InputError(
            f"scoring must be one of sklearn.metrics.get_scorer_names(), or a scorer, not {scoring!r}."
        ) from None

    def score(solution: Solution, X: Any, y: Any, weights: Vector) -> float:
        weighted = {} if (weights == 1).all() else {"sample_weight": weights}
        try:
            return float(scorer(SolutionEstimator(solution), X, y, **weighted))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"The scorer {scoring!r} cannot score {solution.formulation}: {error}"
            ) from error

    return score
