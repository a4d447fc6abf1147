"""`MarginClassifier` with a formulation for many classes, which is one problem and not one for each pair."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Matrix, nonzero_rows
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Precomputed
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution
from marginqp.sklearn.certificates import renumbered
from marginqp.solving.diagnosis import GivenAnswer
from marginqp.solving.grade import Grade, grade_classes, grade_classifier


@dataclass(frozen=True, eq=False)
class JointFit:
    """What is kept of the solution. It was solved on `rows` of the estimator's X."""

    classifier: Classifier
    rows: Index
    #: alpha on the rows of `support`, with a column for each class.
    support: Index
    alpha: Dense

    def scores(self, X: Matrix) -> Dense:
        """A column for each class."""
        precomputed = isinstance(self.classifier.kernel, Precomputed)
        return self.classifier.decision_function(X[:, self.rows] if precomputed else X)

    def graded(self, formulation: Any, data: Dataset, tol: float) -> Grade:
        (alpha, expansion), (w, b) = np.zeros((2, data.n, len(data.classes))), self.classifier.plane()
        alpha[self.support] = self.alpha
        many = Dataset(data.X, data.labels, data.weights, kind="multiclass", extra=data.extra)
        task = formulation.on(many)
        if w is not None:
            return grade_classes(task, w, b, alpha if alpha.any() else None, tol)
        stored = self.classifier
        if task.sample.base.further:
            return grade_classifier(task, stored, GivenAnswer(None, b, alpha), tol)
        expansion[self.rows] = (
            stored.coefficients if stored.points is None else stored.by_row(task.sample.base)
        )
        return grade_classes(task, None, b, alpha, tol, expansion)


def fitted_attributes(solution: Solution, X: Matrix, rows: Index) -> dict[str, Any]:
    """As in LinearSVC there is a row for each class, or with two classes one row for their difference.

    Two planes that predict by their distances keep a row each.
    """
    classifier, sample = solution.classifier, solution.sample
    assert classifier is not None
    k = len(classifier.classes)

    def by_class(table: Any) -> Any:
        return np.diff(table.T, axis=0) if k == 2 and classifier.lengths is None else table.T.copy()

    alpha = np.zeros((len(rows), k)) if solution.alpha is None else solution.alpha
    support = nonzero_rows(alpha)
    support = support[np.argsort(solution.data.codes[support], kind="stable")]
    return ({"coef_": by_class(solution.w)} if sample.linear else {}) | {
        "_joint": JointFit(classifier, rows, rows[support], alpha[support]),
        "intercept_": by_class(solution.b),
        "dual_coef_": by_class(alpha[support]),
        "support_": rows[support].astype(np.int32),
        "support_vectors_": np.empty((0, 0)) if isinstance(sample.kernel, Precomputed) else X[rows[support]],
        "n_support_": np.bincount(solution.data.codes[support], minlength=k).astype(np.int32),
        "n_iter_": np.array([max(solution.iterations or 1, 1)]),
        "fit_status_": int(not solution.status.certified),
        "shape_fit_": X.shape,
        "certificate_": renumbered(solution.certificate, rows),
    }
