"""`MarginRegressor` and `MarginOutlierDetector`, which solve one problem on all the rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from marginqp.core.arrays import Index, Vector
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.results.classifier import outliers
from marginqp.sklearn.base import MarginEstimator
from marginqp.solving.grade import Grade


class _OneProblem(MarginEstimator):
    def _fit(self, X: Any, y: Any, sample_weight: Any, extra: Any) -> None:
        training = self._training(X, y, sample_weight, extra)
        fit = self._fit_rows(training, np.flatnonzero(training.weights))
        self._store(training, fit, fit.support, fit.coefficients[None])
        self.n_support_ = np.array([len(fit.support)], dtype=np.int32)
        self.n_iter_, self.certificate_ = int(fit.iterations[0]), fit.certificates[0]
        if fit.uncertified:
            self._warn(fit.uncertified[0])

    def audit(self, data: Dataset, tol: float = 1e-8) -> Grade:
        """Audit the fit again, given its rows, sample weights and side data. `mq.audit` calls this."""
        check_is_fitted(self)
        if not (
            isinstance(data, Dataset) and (data.n, data.d) == self.shape_fit_ and data.kind == self._kind
        ):
            raise InputError(
                f"This model was fitted on {self.shape_fit_[0]} x {self.shape_fit_[1]} values. "
                f"Give {self._kind.call} of the same rows."
            )
        return self._grade(data.unscaled(), tol)


class MarginRegressor(RegressorMixin, _OneProblem):
    """Any formulation for regression as a scikit-learn estimator, with a certificate for each fit.

    Parameters
    ----------
    formulation : str, Family or Formulation, default="svr"
        One for regression. The default is the problem of `SVR`, and "nu_svr" is that of `NuSVR`.
    C : float, default=None
        The weight of the loss. Here and for the next two, None keeps the formulation's own.
    epsilon : float, default=None
        The largest error that costs nothing, in "svr".
    nu : float, default=None
        In "nu_svr", an upper bound on the share of rows whose error costs something.
    kernel, degree, gamma, coef0, formulation_params, fit_intercept, tol, backend, time_limit
        As in `MarginClassifier`.

    Attributes
    ----------
    n_iter_ : int
        The solver's steps.

    Notes
    -----
    The other attributes are those of `MarginClassifier` with two classes, less `classes_` and
    `class_weight_`. `n_support_` has one entry.
    """

    _kind = Kind.REGRESSION

    def __init__(
        self,
        formulation: Any = "svr",
        *,
        C: float | None = None,
        epsilon: float | None = None,
        nu: float | None = None,
        kernel: Any = None,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        formulation_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-8,
        backend: Any = "auto",
        time_limit: float | None = None,
    ) -> None:
        super().__init__(
            formulation,
            C,
            kernel,
            degree,
            gamma,
            coef0,
            formulation_params,
            fit_intercept,
            tol,
            backend,
            time_limit,
        )
        self.epsilon = epsilon
        self.nu = nu

    def fit(self, X: Any, y: Any, sample_weight: Any = None, extra: Any = None) -> Self:
        """Solve and audit. Weights, side data and failures are as in `MarginClassifier.fit`."""
        self._fit(X, y, sample_weight, extra)
        return self

    def predict(self, X: Any) -> Vector:
        """The fitted value f(x) for each row."""
        return self._scores(X)[:, 0]


class MarginOutlierDetector(OutlierMixin, _OneProblem):
    """Any formulation for one class as a scikit-learn outlier detector, with a certificate for each fit.

    Parameters
    ----------
    formulation : str, Family or Formulation, default="one_class"
        One for one class. The default is the problem of `OneClassSVM`.
    C : float, default=None
        The weight of the loss, if the formulation has one. None keeps its own.
    nu : float, default=None
        An upper bound on the share of training rows that are outliers. None keeps the formulation's own.
    kernel, degree, gamma, coef0, formulation_params, fit_intercept, tol, backend, time_limit
        As in `MarginClassifier`.

    Attributes
    ----------
    offset_ : ndarray
        Minus `intercept_`. It is what `score_samples` adds to `decision_function`.

    Notes
    -----
    The other attributes are those of `MarginRegressor`.
    """

    _kind = Kind.ONE_CLASS

    def __init__(
        self,
        formulation: Any = "one_class",
        *,
        C: float | None = None,
        nu: float | None = None,
        kernel: Any = None,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        formulation_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-8,
        backend: Any = "auto",
        time_limit: float | None = None,
    ) -> None:
        super().__init__(
            formulation,
            C,
            kernel,
            degree,
            gamma,
            coef0,
            formulation_params,
            fit_intercept,
            tol,
            backend,
            time_limit,
        )
        self.nu = nu

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, extra: Any = None) -> Self:
        """Solve and audit. y is not used. The rest is as in `MarginClassifier.fit`."""
        self._fit(X, None, sample_weight, extra)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Vector:
        """f(x), which is negative at an outlier.

        Some training rows lie on the boundary, and rounding must not make them outliers. So a negative score
        within 1e-8 times the intercept is given as 0.
        """
        scores = self._scores(X)[:, 0]
        return np.where(outliers(scores, self._offsets), scores, np.maximum(scores, 0))

    def score_samples(self, X: Any) -> Vector:
        """f(x) without its intercept."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Index:
        """-1 at an outlier, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)
