"""What the estimators share: their settings, one audited solve, and the function that it gives."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from marginqp.core.arrays import Dense, Index, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset, as_matrix, checked_cells, column_names
from marginqp.data.kernels import Linear, Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.sample import shifted
from marginqp.data.tiles import kernel_sum
from marginqp.declare.formulation import Formulation
from marginqp.results.solution import Solution
from marginqp.sklearn import pairs, settings
from marginqp.sklearn.certificates import FitError
from marginqp.sklearn.joint import JointFit
from marginqp.sklearn.pairs import Fits
from marginqp.solving.diagnosis import GivenAnswer
from marginqp.solving.grade import Grade, grade, grade_classifier
from marginqp.solving.solve import solve

_PREFIX = "formulation__"
#: Kernel values held at once in a prediction for many classes: 2 MB, which stays in the cache.
_BLOCK = 2**18
#: With fewer rows in a block, the calls would cost more than the arithmetic.
_FEWEST_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Training:
    """The checked arguments of `fit`, and the problem to solve on them."""

    formulation: Formulation
    X: Matrix
    #: Class numbers or targets. None for one class.
    y: Any
    weights: Vector
    extra: Mapping[str, Any]

    def dataset(self, rows: Index) -> Dataset:
        X = self.X
        if len(rows) < X.shape[0]:
            X = X[np.ix_(rows, rows)] if isinstance(self.formulation.kernel, Precomputed) else X[rows]
        y = None if self.y is None else self.y[rows]
        extra = {name: values[rows] for name, values in self.extra.items()}
        return Dataset(X, y, self.weights[rows], kind=self.formulation.kind, extra=extra)


class MarginEstimator(BaseEstimator):
    """The base of the three estimators. `MarginClassifier` describes the parameters."""

    _kind: ClassVar[Kind]
    n_support_: NDArray[np.int32]
    n_iter_: Any
    #: Set where one problem was solved for all classes.
    _joint: JointFit | None = None

    def __init__(
        self,
        formulation: Any,
        C: float | None,
        kernel: Any,
        degree: int,
        gamma: float | str,
        coef0: float,
        formulation_params: dict[str, Any] | None,
        fit_intercept: bool,
        tol: float,
        backend: Any,
        time_limit: float | None,
    ) -> None:
        self.formulation = formulation
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.formulation_params = formulation_params
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, the formulation's own parameters appear as `formulation__name`."""
        own = settings.own_parameters(self) if deep else {}
        return super().get_params(deep) | {_PREFIX + name: value for name, value in own.items()}

    def set_params(self, **params: Any) -> Self:
        """`formulation__name` goes into `formulation_params`, unless it is already the value in force."""
        own = {
            name.removeprefix(_PREFIX): params.pop(name) for name in list(params) if name.startswith(_PREFIX)
        }
        super().set_params(**params)
        present = settings.own_parameters(self) if own else {}
        if changes := {
            name: value for name, value in own.items() if name not in present or present[name] is not value
        }:
            self.formulation_params = {**(self.formulation_params or {}), **changes}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = settings.is_precomputed(self)
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def _training(self, X: Any, y: Any, sample_weight: Any, extra: Any) -> Training:
        # A fit that fails must not leave the last one in place, under the new data's feature names.
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        self._joint = None
        settings.require_numbers(self, X)
        if _needs_no_conversion(X, y):  # on a few hundred rows, scikit-learn's checks take longer than a fit
            self.n_features_in_ = X.shape[1]
        elif self._kind == Kind.ONE_CLASS:
            X, y = validate_data(self, X, accept_sparse="csr", dtype=np.float64), None
        else:
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        extra = _side_data(extra, X.shape[0])
        formulation = settings.configured(self, X.shape[1], extra)
        X = _as_features(X)
        if isinstance(formulation.kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be a square matrix, and X has shape {X.shape}.")
        weights = _sample_weights(sample_weight, X.shape[0])
        # gamma="scale" is settled once, on all classes, and sees no class weights.
        formulation = replace(formulation, kernel=formulation.kernel.fitted(X, weights))
        return Training(formulation, X, y, weights, extra)

    def _fit_rows(self, training: Training, rows: Index, where: str = "") -> Fits:
        return Fits.of(self._solved(training, rows, where), rows)

    def _solved(self, training: Training, rows: Index, where: str = "") -> Solution:
        solution = solve(
            training.formulation, training.dataset(rows), self.backend, self.tol, self.time_limit
        )
        if solution.classifier is None:
            why = solution.message
            if solution.status == "optimal" and not why:
                why = f"It defines no w: use its primal form, or write it with m.gram_form. {why}"
            lacking = "classifier" if self._kind == Kind.TWO_CLASS else "model"
            error = FitError(
                f"{training.formulation} is '{solution.status}'{where}, and gives no {lacking}. {why}"
            )
            error.solution, error.rows = solution, rows
            raise error
        if solution.sample.repair:
            warnings.warn(solution.sample.repair, stacklevel=2)
        return solution

    def _store(
        self, training: Training, fits: Fits, support: Index, dual_coef: Dense, sign: float = 1.0
    ) -> None:
        """Store the answers, times `sign`, as SVC does."""
        formulation, X = training.formulation, training.X
        self._logistic, self._origin, self._offsets = fits.logistic, fits.origin, sign * fits.offsets
        self._with_further_points = {
            number: replace(f, coefficients=sign * f.coefficients, offset=sign * f.offset)
            for number, f in fits.with_further_points.items()
        }
        linear = fits.w is not None
        if fits.w is not None:
            self.coef_ = sign * fits.w
        # Under the logistic loss every row is a support vector, and a linear model needs none of them.
        keeps_no_rows = isinstance(formulation.kernel, Precomputed) or (linear and self._logistic)
        self.support_vectors_ = np.empty((0, 0)) if keeps_no_rows else X[support]
        self.support_ = support.astype(np.int32)
        self.dual_coef_ = sign * dual_coef + 0.0
        self.intercept_ = sign * fits.b + 0.0
        self.n_iter_ = fits.iterations
        self.fit_status_ = int(bool(fits.uncertified))
        self.shape_fit_ = X.shape
        self.formulation_ = formulation

    def _warn(self, reason: str, where: str = "") -> None:
        warnings.warn(
            f"The fit of {self.formulation_} is not certified{where}. {reason} See certificate_. "
            "Scale the features, allow more time, or choose another backend or a larger tol.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _grade(self, data: Dataset, tol: float) -> Grade:
        alpha = np.zeros(data.n)
        alpha[self.support_] = self.dual_coef_[0] * data.signs[self.support_]
        if self._with_further_points:
            f = self._with_further_points[0]
            return grade_classifier(self.formulation_.on(data), f, GivenAnswer(None, f.offset, alpha), tol)
        w = getattr(self, "coef_", None)
        return grade(
            self.formulation_,
            data,
            w,
            self.intercept_,
            alpha if w is None or alpha.any() else None,
            tol,
            expansion=w is None,
        )

    def _scores(self, X: Any) -> Dense:
        """f(x), with a column for each problem that was solved."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, order="C", reset=False)
        X = _as_features(X)
        if self._joint is not None:
            return self._joint.scores(X)
        scores = self._over_support(X)
        for number, f in self._with_further_points.items():
            scores[:, number] = f.decision_function(X)
        return scores

    def _over_support(self, X: Matrix) -> Dense:
        kernel, dual_coef, sizes = self.formulation_.kernel, self.dual_coef_, self.n_support_
        if isinstance(kernel, Precomputed):
            K = dense(X[:, self.support_])
            return (
                K @ dual_coef.T if len(dual_coef) == 1 else pairs.pair_sums(K, dual_coef, sizes)
            ) + self._offsets
        X = shifted(X, self._origin)
        if isinstance(kernel, Linear):
            return X @ self.coef_.T + self._offsets
        if not len(self.support_):
            return np.tile(self._offsets, (X.shape[0], 1))
        points = shifted(self.support_vectors_, self._origin)
        if len(dual_coef) == 1:
            return kernel_sum(kernel, X, points, dual_coef[0])[:, None] + self._offsets
        # The pairs share their support vectors, so each kernel value is computed once.
        step = max(_BLOCK // len(self.support_), _FEWEST_BLOCK_ROWS)
        sums = [
            pairs.pair_sums(kernel(X[k : k + step], points), dual_coef, sizes)
            for k in range(0, X.shape[0], step)
        ]
        return np.vstack(sums) + self._offsets


def _as_features(X: Any) -> Matrix:
    """X after scikit-learn's checks, with ours, and with no copy if it is dense."""
    return checked_cells(X) if is_dense(X) else as_matrix(X)


def _needs_no_conversion(X: Any, y: Any) -> bool:
    if not (type(X) is type(y) is np.ndarray and X.dtype == np.float64 and y.dtype.kind in "iubf"):
        return False
    if not (X.ndim == 2 and X.size > 0 and y.shape == X.shape[:1]):
        return False
    with np.errstate(all="ignore"):
        return math.isfinite(X.sum() + y.sum())


def _sample_weights(given: Any, n: int) -> Vector:
    if given is None:
        return np.ones(n)
    given = np.full(n, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n,):
        raise InputError(
            f"X has {n} rows but sample_weight has shape {weights.shape}. Give one for each row."
        )
    if weights.min() < 0:
        raise InputError(
            f"Row {weights.argmin()} has the sample_weight {weights.min():g}. Give none below 0."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows more.")
    return weights


def _side_data(given: Any, n: int) -> dict[str, Any]:
    if given is None:
        return {}
    names = list(given) if isinstance(given, Mapping) else column_names(given)
    if names is None and isinstance(given, np.ndarray):
        names = list(given.dtype.names or ()) or None
    if names is None:
        raise InputError(
            f"extra must be a data frame, a structured array or a dict of arrays, not {type(given).__name__}."
        )
    extra = {
        name: sp.csr_array(given[name]) if sp.issparse(given[name]) else np.asarray(given[name])
        for name in names
    }
    for name, values in extra.items():
        if values.shape[:1] != (n,):
            raise InputError(
                f"X has {n} rows but extra[{name!r}] has shape {values.shape}. Give one for each row. In a "
                "search or cross-validation, pass a data frame or a structured array: scikit-learn does not "
                "split a dict into folds."
            )
    return extra
