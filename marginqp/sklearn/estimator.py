"""`MarginClassifier`: SVC's interface over `mq.solve`."""

import warnings
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from marginqp.core.arrays import Dense, Index, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset, as_matrix, checked_cells
from marginqp.data.kernels import Linear, Precomputed
from marginqp.data.sample import shifted
from marginqp.data.tiles import kernel_sum
from marginqp.declare.formulation import Formulation
from marginqp.sklearn import pairs, settings
from marginqp.sklearn.certificates import FitError, PairCertificates
from marginqp.sklearn.pairs import PairFit
from marginqp.solving.grade import Grade, grade
from marginqp.solving.solve import solve

_OWN = "formulation__"
#: Kernel values held at once in a prediction for many classes.
_BLOCK = 2**18


def _has_logistic_loss(model: "MarginClassifier") -> bool:
    try:
        logistic = (
            model._logistic
            if hasattr(model, "classes_")
            else settings.is_logistic(settings.configured(model))
        )
    except InputError:
        logistic = False
    if not logistic:
        raise AttributeError(
            'Only the logistic loss gives probabilities. Use formulation="logistic", or wrap this '
            "estimator in CalibratedClassifierCV for Platt scaling."
        )
    return True


class MarginClassifier(ClassifierMixin, BaseEstimator):
    """Any formulation as a classifier with SVC's interface, and a certificate for each fit.

    Parameters
    ----------
    formulation : str, family or formulation, default="dual"
        A built-in name, a function marked with `@mq.formulation`, or one with its parameters filled in,
        which then brings its own C and kernel. The default is SVC's problem.
    C : float, default=None
        None keeps the formulation's own, which is 1 for the built-in ones.
    kernel : {"linear", "poly", "rbf", "precomputed"}, Kernel or callable, default=None
        None is the kernel of a formulation whose parameters are filled in. Otherwise it is "rbf", or
        "linear" for a formulation that cannot take a kernel.
    degree, gamma, coef0 : default=3, "scale", 0.0
        As in SVC, for a kernel that is given by name.
    formulation_params : dict, default=None
        The formulation's own parameters. A search can also set one as `formulation__tau`.
    fit_intercept : bool, default=True
        False holds b at 0.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows.
    tol : float, default=1e-8
        The relative duality gap to certify.
    backend : str or Backend, default="auto"
    time_limit : float, default=None
        Seconds for each pair of classes.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=False
        As in SVC: whether a tie in the votes goes to the larger decision value, or to the first class.

    Attributes
    ----------
    certificate_ : Certificate
        With more than two classes it also holds one for each pair.
    formulation_ : Formulation
        The problem that was solved, with gamma as a number.
    classes_, class_weight_, coef_, dual_coef_, intercept_, support_, support_vectors_, n_support_
        As in SVC. A class whose rows all have weight 0 is left out.
    fit_status_, n_iter_, shape_fit_, n_features_in_, feature_names_in_
        As in SVC. `fit_status_` is 0 when the fit is certified, and 1 when it is not.
    """

    def __init__(
        self,
        formulation: Any = "dual",
        *,
        C: float | None = None,
        kernel: Any = None,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        formulation_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = 1e-8,
        backend: Any = "auto",
        time_limit: float | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
    ) -> None:
        self.formulation = formulation
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.formulation_params = formulation_params
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, the formulation's own parameters appear as `formulation__name`."""
        own = settings.own_parameters(self) if deep else {}
        return super().get_params(deep) | {_OWN + name: value for name, value in own.items()}

    def set_params(self, **params: Any) -> Self:
        """`formulation__name` goes into `formulation_params`, unless it is already the value in force."""
        own = {name.removeprefix(_OWN): params.pop(name) for name in list(params) if name.startswith(_OWN)}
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve and audit one problem for each pair of classes. A weight of k counts a row k times.

        An answer that is not certified gives a `ConvergenceWarning`, and no answer a `FitError`.
        """
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InputError(
                f'decision_function_shape must be "ovr" or "ovo", not {self.decision_function_shape!r}.'
            )
        # A fit that fails must not leave the last one in place, under the new data's feature names.
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        settings.require_numbers(self, X)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        formulation = settings.configured(self, X.shape[1])
        X = checked_cells(X) if is_dense(X) else as_matrix(X)
        if isinstance(formulation.kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be a square matrix, and X has shape {X.shape}.")
        given = _sample_weights(sample_weight, len(y))
        classes, codes, class_weight = self._classes(y, given)
        weights = given * np.append(class_weight, 0.0)[codes]
        # gamma="scale" is settled once, on all classes, and sees no class weights.
        formulation = replace(formulation, kernel=formulation.kernel.fitted(X, given))
        labels = classes.tolist()

        def fit_rows(rows: Index) -> PairFit:
            return self._fit_rows(formulation, X, codes, weights, rows, labels)

        rows = np.flatnonzero(weights)
        fits = pairs.fit_pairs(fit_rows, rows, codes[rows], len(classes))
        self._keep(formulation, X, codes, fits, labels)
        self.classes_, self.class_weight_ = classes, class_weight
        self._warn_of_doubts(fits)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _classes(self, y: Any, weights: Vector) -> tuple[NDArray[Any], Index, Vector]:
        """The classes that have weight, each row's place among them or -1, and their class weights."""
        classes, codes = np.unique(y, return_inverse=True)
        totals = np.bincount(codes, weights)
        factors = (totals > 0).astype(float)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            factors[totals > 0] = totals.sum() / (factors.sum() * totals[totals > 0])
        elif self.class_weight is not None:
            factors *= compute_class_weight(self.class_weight, classes=classes, y=y)
            if not np.all(np.isfinite(factors) & (factors >= 0)):
                raise InputError(
                    f"Class weights must be finite and not negative, unlike {self.class_weight}."
                )
        live = factors > 0
        if live.sum() < 2:
            raise InputError(
                f"The rows of positive weight hold {live.sum()} class, {classes[live].tolist()}, and a fit "
                "needs more than one class. Add rows of another class, or give them weight."
            )
        return classes[live], np.where(live, np.cumsum(live) - 1, -1)[codes], factors[live]

    def _fit_rows(
        self,
        formulation: Formulation,
        X: Matrix,
        codes: Index,
        weights: Vector,
        rows: Index,
        labels: list[Any],
    ) -> PairFit:
        if len(rows) < len(codes):
            X = X[np.ix_(rows, rows)] if isinstance(formulation.kernel, Precomputed) else X[rows]
        data = Dataset(X, codes[rows], weights[rows])
        solution = solve(formulation, data, self.backend, self.tol, self.time_limit)
        if solution.classifier is None:
            first, second = (labels[code] for code in data.classes)
            why = solution.message
            if solution.status == "optimal":
                why = f"It defines no w: use its primal form, or write it with m.gram_form. {why}"
            error = FitError(
                f"{formulation} is '{solution.status}' on the classes {first!r} and {second!r}, and gives "
                f"no classifier. {why}"
            )
            error.solution, error.rows = solution, rows
            raise error
        if solution.sample.repair:
            warnings.warn(solution.sample.repair, stacklevel=2)
        return PairFit.of(solution, rows)

    def _keep(
        self, formulation: Formulation, X: Matrix, codes: Index, fits: list[PairFit], labels: list[Any]
    ) -> None:
        """Store the answers as SVC does. With more than two classes, a pair's first class is positive."""
        count = len(labels)
        sign = 1.0 if count == 2 else -1.0
        support, packed = pairs.pack(fits, codes, count)
        self._logistic, self._origin = fits[0].logistic, fits[0].origin
        self._offsets = sign * np.array([fit.offset for fit in fits])
        linear = isinstance(formulation.kernel, Linear)
        if linear:
            self.coef_ = sign * np.array([fit.w for fit in fits])
            self._offsets += [
                w @ (self._origin - fit.origin) for w, fit in zip(self.coef_, fits, strict=True)
            ]
        # Under the logistic loss every row is a support vector, and a linear model needs none of them.
        rowless = isinstance(formulation.kernel, Precomputed) or (linear and self._logistic)
        self.support_vectors_ = np.empty((0, 0)) if rowless else X[support]
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(codes[support], minlength=count).astype(np.int32)
        self.dual_coef_ = sign * packed + 0.0
        self.intercept_ = sign * np.array([fit.b for fit in fits]) + 0.0
        self.n_iter_ = np.array([fit.iterations for fit in fits])
        self.fit_status_ = int(any(fit.doubt for fit in fits))
        self.shape_fit_ = X.shape
        self.formulation_ = formulation
        parts = [fit.certificate for fit in fits]
        self.certificate_ = (
            parts[0] if count == 2 else PairCertificates.of(list(combinations(labels, 2)), parts)
        )

    def _warn_of_doubts(self, fits: list[PairFit]) -> None:
        doubts = [
            f"On the classes {first!r} and {second!r}: {fit.doubt}"
            for (first, second), fit in zip(combinations(self.classes_.tolist(), 2), fits, strict=True)
            if fit.doubt
        ]
        if doubts:
            where = f" in {len(doubts)} of {len(fits)} pairs of classes" if len(fits) > 1 else ""
            warnings.warn(
                f"The fit of {self.formulation_} is not certified{where}. {doubts[0]} See certificate_. "
                "Scale the features, allow more time, or choose another backend or a larger tol.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def audit(self, data: Dataset, tol: float = 1e-8) -> Grade:
        """Audit a two-class fit again, given its rows and sample weights. `mq.audit` calls this."""
        check_is_fitted(self)
        labels = self.classes_.tolist()
        if not (
            isinstance(data, Dataset)
            and (data.n, data.d) == self.shape_fit_
            and data.classes.tolist() == labels
        ):
            raise InputError(
                f"This model was fitted on {self.shape_fit_[0]} x {self.shape_fit_[1]} values with the "
                f"classes {labels}. An audit takes a two-class model, and a Dataset of the same rows."
            )
        data = data.unscaled().replace(weights=data.weights * self.class_weight_[(data.y > 0).astype(int)])
        alpha = np.zeros(data.n)
        alpha[self.support_] = self.dual_coef_[0] * data.y[self.support_]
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

    def _pair_scores(self, X: Any) -> Dense:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, order="C", reset=False)
        X = checked_cells(X) if is_dense(X) else as_matrix(X)
        kernel, packed, sizes = self.formulation_.kernel, self.dual_coef_, self.n_support_
        if isinstance(kernel, Precomputed):
            return pairs.pair_sums(dense(X[:, self.support_]), packed, sizes) + self._offsets
        X = shifted(X, self._origin)
        if isinstance(kernel, Linear):
            return X @ self.coef_.T + self._offsets
        if not len(self.support_):
            return np.tile(self._offsets, (X.shape[0], 1))
        points = shifted(self.support_vectors_, self._origin)
        if len(sizes) == 2:
            return kernel_sum(kernel, X, points, packed[0])[:, None] + self._offsets
        # The pairs share their support vectors, so each kernel value is computed once.
        step = max(_BLOCK // len(self.support_), 256)
        sums = [
            pairs.pair_sums(kernel(X[k : k + step], points), packed, sizes)
            for k in range(0, X.shape[0], step)
        ]
        return np.vstack(sums) + self._offsets

    def decision_function(self, X: Any) -> Dense:
        """f(x) for two classes. For more, a column for each pair ("ovo") or for each class ("ovr")."""
        scores, count = self._pair_scores(X), len(self.classes_)
        if count == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        return np.log(pairs.coupled(scores, count)) if self._logistic else np.add(*pairs.votes(scores, count))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most pairs, or under the logistic loss the most probable one."""
        scores, count = self._pair_scores(X), len(self.classes_)
        if count == 2:
            return self.classes_[(scores[:, 0] > 0).astype(int)]
        if self._logistic:
            return self.classes_[pairs.coupled(scores, count).argmax(axis=1)]
        wins, lean = pairs.votes(scores, count)
        return self.classes_[(wins + lean if self.break_ties else wins).argmax(axis=1)]

    @available_if(_has_logistic_loss)
    def predict_proba(self, X: Any) -> Dense:
        """The probability of each class. For the logistic loss only."""
        scores, count = self._pair_scores(X), len(self.classes_)
        return expit(scores * [-1, 1]) if count == 2 else pairs.coupled(scores, count)

    @available_if(_has_logistic_loss)
    def predict_log_proba(self, X: Any) -> Dense:
        """The logarithm of `predict_proba`."""
        scores, count = self._pair_scores(X), len(self.classes_)
        return log_expit(scores * [-1, 1]) if count == 2 else np.log(pairs.coupled(scores, count))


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
        raise InputError("Every sample weight is zero. Give weight to rows of two classes.")
    return weights
