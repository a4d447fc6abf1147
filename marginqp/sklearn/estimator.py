"""`MarginClassifier`: SVC's interface over `mq.solve`."""

from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from marginqp.core.arrays import Dense, Index, Vector, dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Linear
from marginqp.data.kinds import Kind
from marginqp.data.sample import origin_for, shifted
from marginqp.formulations import is_built_in
from marginqp.sklearn import pairs, settings
from marginqp.sklearn.base import MarginEstimator, Training
from marginqp.sklearn.certificates import PairCertificates
from marginqp.sklearn.joint import fitted_attributes
from marginqp.sklearn.pairs import Fits
from marginqp.solving.batch import Problems, can_batch, solve_batch
from marginqp.solving.grade import Grade
from marginqp.solving.solve import checked_request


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


class MarginClassifier(ClassifierMixin, MarginEstimator):
    """Any formulation as a classifier with SVC's interface, and a certificate for each fit.

    Parameters
    ----------
    formulation : str, family or formulation, default="dual"
        A built-in name, a function marked with `@mq.formulation`, or one with its parameters filled in,
        which then brings its own C and kernel. The default is SVC's problem. One for many classes, such as
        "crammer_singer", is solved once for all of them, and has a row of `coef_` for each as in LinearSVC.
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

    _kind = Kind.TWO_CLASS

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
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties

    def fit(self, X: Any, y: Any, sample_weight: Any = None, extra: Any = None) -> Self:
        """Solve and audit one problem for each pair of classes. A weight of k counts a row k times.

        `extra` is side data by name: a data frame, a structured array or a dict of arrays.
        An answer that is not certified gives a `ConvergenceWarning`, and no answer a `FitError`.
        """
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InputError(
                f'decision_function_shape must be "ovr" or "ovo", not {self.decision_function_shape!r}.'
            )
        given = self._training(X, y, sample_weight, extra)
        if given.y.dtype.kind not in "iub" and not (given.y.dtype.kind == "f" and not (given.y % 1).any()):
            check_classification_targets(given.y)
        classes, codes, class_weight = self._classes(given.y, given.weights)
        if self.class_weight is not None:
            given = replace(given, weights=given.weights * np.append(class_weight, 0.0)[codes])
        if given.formulation.kind == Kind.MULTICLASS:
            return self._fit_jointly(replace(given, y=codes), classes, class_weight)
        labels, count = classes.tolist(), len(classes)
        given, live = replace(given, y=codes), np.where(given.weights > 0, codes, -1)
        fits = Fits.joined([self._fit_pairs(given, labels, *some) for some in pairs.pair_rows(live, count)])
        support, packed = pairs.pack(fits, codes, count)
        # As in SVC, with more than two classes a pair's first class is positive.
        self._keep(given, fits, support, packed, sign=1.0 if count == 2 else -1.0)
        self.n_support_ = np.bincount(codes[support], minlength=count).astype(np.int32)
        self.classes_, self.class_weight_ = classes, class_weight
        opposed, parts = list(combinations(labels, 2)), fits.certificates
        self.certificate_ = parts[0] if count == 2 else PairCertificates.of(opposed, parts)
        for number, doubt in list(fits.doubts.items())[:1]:
            where = f" in {len(fits.doubts)} of {len(opposed)} pairs of classes" * (count > 2)
            self._warn("On the classes {!r} and {!r}: {}".format(*opposed[number], doubt), where)
        return self

    def _fit_pairs(self, given: Training, labels: list[Any], rows: Index, edges: Index, y: Vector) -> Fits:
        """Together as far as that is certified, and the others one by one."""
        count, formulation, known = len(edges) - 1, given.formulation, dict[int, Fits]()

        def rows_of(number: int) -> Index:
            return rows[edges[number] : edges[number + 1]]

        def alone(number: int) -> Fits:
            first, second = (labels[code] for code in np.unique(given.y[rows_of(number)]))
            return self._fit_rows(given, rows_of(number), f" on the classes {first!r} and {second!r}")

        request = checked_request(self.tol, self.time_limit)
        if self.backend == "auto" and can_batch(formulation, given.X, request):
            origin = origin_for(X := dense(given.X), formulation.kernel, intercept=True)
            pure = is_built_in(formulation.family)
            dataset = None if pure else lambda number: given.dataset(rows_of(number))
            extra = {} if pure else {name: values[rows] for name, values in given.extra.items()}
            problems = Problems(shifted(X, origin), rows, edges, y, given.weights[rows], extra, dataset)
            if answers := solve_batch([formulation], problems, self.tol)[0]:
                fits = Fits.of_answers(answers, problems, origin, isinstance(formulation.kernel, Linear))
                if answers.certified.all():
                    return fits
                known = {number: fits.only(number) for number in np.flatnonzero(answers.certified).tolist()}
        return Fits.joined([known.get(number) or alone(number) for number in range(count)])

    def _fit_jointly(self, given: Training, classes: NDArray[Any], class_weight: Vector) -> Self:
        if self.decision_function_shape == "ovo":
            raise InputError(
                f'{given.formulation.name} has a score for each class, and no pairs. Drop "ovo".'
            )
        solution = self._solved(given, rows := np.flatnonzero(given.weights))
        for name, value in fitted_attributes(solution, given.X, rows).items():
            setattr(self, name, value)
        self.classes_, self.class_weight_, self.formulation_ = classes, class_weight, given.formulation
        self._logistic = False
        if self.fit_status_:
            self._warn(solution.message)
        return self

    def _classes(self, y: Any, weights: Vector) -> tuple[NDArray[Any], Index, Vector]:
        """The classes that have weight, each row's place among them or -1, and their class weights."""
        classes = np.unique(y)
        codes = classes.searchsorted(y)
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
        if live.all():
            return classes, codes, factors
        return classes[live], np.where(live, np.cumsum(live) - 1, -1)[codes], factors[live]

    def audit(self, data: Dataset, tol: float = 1e-8) -> Grade:
        """Audit a two-class fit again, given its rows and sample weights. `mq.audit` calls this."""
        check_is_fitted(self)
        labels = self.classes_.tolist()
        if not (
            isinstance(data, Dataset)
            and (data.n, data.d) == self.shape_fit_
            and data.classes.tolist() == labels
            and (len(labels) == 2 or hasattr(self, "joint_"))
        ):
            raise InputError(
                f"This model was fitted on {self.shape_fit_[0]} x {self.shape_fit_[1]} values with the "
                f"classes {labels}. An audit takes a two-class model or a formulation for many classes, "
                "and a Dataset of the same rows."
            )
        data = data.unscaled().replace(weights=data.weights * self.class_weight_[data.codes])
        if hasattr(self, "joint_"):
            return self.joint_.graded(self.formulation_, data, tol)
        return self._grade(data, tol)

    def decision_function(self, X: Any) -> Dense:
        """f(x) for two classes. For more, a column for each pair ("ovo") or for each class ("ovr")."""
        scores, count = self._scores(X), len(self.classes_)
        if hasattr(self, "joint_"):
            return scores if count > 2 else scores[:, 1] - scores[:, 0]
        if count == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        return np.log(pairs.coupled(scores, count)) if self._logistic else np.add(*pairs.votes(scores, count))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most pairs, or under the logistic loss the most probable one."""
        scores, count = self._scores(X), len(self.classes_)
        if hasattr(self, "joint_"):
            return self.classes_[scores.argmax(axis=1)]
        if count == 2:
            return self.classes_[(scores[:, 0] > 0).astype(int)]
        if self._logistic:
            return self.classes_[pairs.coupled(scores, count).argmax(axis=1)]
        wins, lean = pairs.votes(scores, count)
        return self.classes_[(wins + lean if self.break_ties else wins).argmax(axis=1)]

    @available_if(_has_logistic_loss)
    def predict_proba(self, X: Any) -> Dense:
        """The probability of each class. For the logistic loss only."""
        scores, count = self._scores(X), len(self.classes_)
        return expit(scores * [-1, 1]) if count == 2 else pairs.coupled(scores, count)

    @available_if(_has_logistic_loss)
    def predict_log_proba(self, X: Any) -> Dense:
        """The logarithm of `predict_proba`."""
        scores, count = self._scores(X), len(self.classes_)
        return log_expit(scores * [-1, 1]) if count == 2 else np.log(pairs.coupled(scores, count))
