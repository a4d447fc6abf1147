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
    """Any formulation as a scikit-learn classifier, with a certificate for each fit.

    Use it in pipelines, searches and cross-validation. `MarginClassifier()` solves the problem of `SVC()`.
    It takes arrays, sparse matrices and data frames, and any labels.

    Parameters
    ----------
    formulation : str, Family or Formulation, default="dual"
        A built-in name, a function marked with `@mq.formulation`, or one with its parameters filled in,
        which then brings its own C and kernel. One for many classes, such as "crammer_singer", is solved once
        for all of them. Any other is solved for each pair of classes.
    C : float, default=None
        The weight of the loss. None keeps the formulation's own, which is 1 for the built-in ones.
    kernel : {"linear", "poly", "rbf", "precomputed"}, Kernel or callable, default=None
        None is the kernel of a formulation whose parameters are filled in. Otherwise it is "rbf", or
        "linear" for a formulation that cannot take a kernel. A callable is given numbers only.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        As in SVC, for "rbf" and "poly". "scale" is computed once, on all the rows.
    coef0 : float, default=0.0
        The constant of "poly".
    formulation_params : dict, default=None
        The formulation's own parameters. A search can also set one as `formulation__tau`.
    fit_intercept : bool, default=True
        False holds b at 0.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows. "balanced" gives each class the same total weight.
    tol : float, default=1e-8
        The relative duality gap to certify.
    backend : str or Backend, default="auto"
        The solver, as in `mq.solve`.
    time_limit : float, default=None
        Seconds for each problem, such as one pair of classes.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class, or for each pair. A formulation for many
        classes has no pairs, and refuses "ovo".
    break_ties : bool, default=False
        Whether a tie in the votes goes to the class with the larger scores. Otherwise it goes to the first.

    Attributes
    ----------
    certificate_ : Certificate
        The audit's evidence, with rows numbered as in X. With several pairs it is a `PairCertificates`.
    fit_status_ : int
        0 if the fit is certified, and 1 if it is not.
    formulation_ : Formulation
        The problem that was solved, with gamma as a number.
    classes_ : ndarray
        The labels, sorted. A class whose rows all have weight 0 is left out.
    class_weight_ : ndarray
        The factor on the weights of each class.
    coef_ : ndarray
        w, with a row for each pair of classes, for the linear kernel only. It is always dense. A formulation
        for many classes has a row for each class, as in `LinearSVC`, and with two classes one row for their
        difference. The same goes for `intercept_` and `dual_coef_`.
    intercept_ : ndarray
        b, for each pair of classes.
    dual_coef_ : ndarray
        alpha times y for the support vectors, with SVC's layout and signs. It is always dense. For a cone
        program with a kernel, it holds the coefficients of f over rows that span the kernel's features.
    support_ : ndarray of int
        The rows of X that `dual_coef_` refers to, grouped by class.
    support_vectors_ : ndarray or sparse matrix
        Those rows. The model keeps no others. It is empty for a precomputed kernel, and for the logistic
        loss with the linear kernel.
    n_support_ : ndarray of int
        The number of support vectors in each class.
    n_iter_ : ndarray of int
        The solver's steps on each problem.
    shape_fit_ : tuple of int
        The shape of X.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a data frame.

    Notes
    -----
    Small pairs of classes are solved together on all cores, which is far quicker than one by one. That takes
    the default backend, an intercept, a built-in kernel, and a loss like the hinge or its square that treats
    each row by itself. Dividing by `m.n` rules it out, since pairs differ in size. The answers and
    certificates mean the same either way.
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
        """Solve the problem and audit the answer.

        Parameters
        ----------
        X : array, sparse matrix or data frame
            A row for each point. With `kernel="precomputed"`, the Gram matrix.
        y : array
            The label of each row.
        sample_weight : array, optional
            A weight of k counts a row k times, and 0 leaves it out.
        extra : data frame, structured array or dict of arrays, optional
            Side data with an entry for each row, which the formulation reads as `m.extra[name]`.
            scikit-learn does not split a dict into folds, so a search needs one of the other two.

        Returns
        -------
        self

        Raises
        ------
        FitError
            If a solve gives nothing to predict with.

        Warns
        -----
        ConvergenceWarning
            If an answer is not certified. The answer is kept, and `fit_status_` is 1.
        """
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InputError(
                f'decision_function_shape must be "ovr" or "ovo", not {self.decision_function_shape!r}.'
            )
        training = self._training(X, y, sample_weight, extra)
        if training.y.dtype.kind not in "iub" and not (
            training.y.dtype.kind == "f" and not (training.y % 1).any()
        ):
            check_classification_targets(training.y)
        classes, codes, class_weight = self._classes(training.y, training.weights)
        if self.class_weight is not None:
            training = replace(training, weights=training.weights * np.append(class_weight, 0.0)[codes])
        if training.formulation.kind == Kind.MULTICLASS:
            return self._fit_jointly(replace(training, y=codes), classes, class_weight)
        labels, count = classes.tolist(), len(classes)
        training, weighted_codes = replace(training, y=codes), np.where(training.weights > 0, codes, -1)
        fits = Fits.joined(
            [self._fit_pairs(training, labels, *some) for some in pairs.pair_rows(weighted_codes, count)]
        )
        support, dual_coef = pairs.libsvm_layout(fits, codes, count)
        # As in SVC, with more than two classes a pair's first class is positive.
        self._store(training, fits, support, dual_coef, sign=1.0 if count == 2 else -1.0)
        self.n_support_ = np.bincount(codes[support], minlength=count).astype(np.int32)
        self.classes_, self.class_weight_ = classes, class_weight
        label_pairs, parts = list(combinations(labels, 2)), fits.certificates
        self.certificate_ = parts[0] if count == 2 else PairCertificates.of(label_pairs, parts)
        for number, reason in list(fits.uncertified.items())[:1]:
            where = f" in {len(fits.uncertified)} of {len(label_pairs)} pairs of classes" * (count > 2)
            self._warn("On the classes {!r} and {!r}: {}".format(*label_pairs[number], reason), where)
        return self

    def _fit_pairs(self, training: Training, labels: list[Any], rows: Index, edges: Index, y: Vector) -> Fits:
        """Together as far as that is certified, and the others one by one."""
        count, formulation, known = len(edges) - 1, training.formulation, dict[int, Fits]()

        def rows_of(number: int) -> Index:
            return rows[edges[number] : edges[number + 1]]

        def alone(number: int) -> Fits:
            first, second = (labels[code] for code in np.unique(training.y[rows_of(number)]))
            return self._fit_rows(training, rows_of(number), f" on the classes {first!r} and {second!r}")

        request = checked_request(self.tol, self.time_limit)
        if self.backend == "auto" and can_batch(formulation, training.X, request):
            origin = origin_for(X := dense(training.X), formulation.kernel, intercept=True)
            built_in = is_built_in(formulation.family)
            dataset = None if built_in else lambda number: training.dataset(rows_of(number))
            extra = {} if built_in else {name: values[rows] for name, values in training.extra.items()}
            problems = Problems(shifted(X, origin), rows, edges, y, training.weights[rows], extra, dataset)
            if answers := solve_batch([formulation], problems, self.tol)[0]:
                fits = Fits.of_answers(answers, problems, origin, isinstance(formulation.kernel, Linear))
                if answers.certified.all():
                    return fits
                known = {number: fits.only(number) for number in np.flatnonzero(answers.certified).tolist()}
        return Fits.joined([known.get(number) or alone(number) for number in range(count)])

    def _fit_jointly(self, training: Training, classes: NDArray[Any], class_weight: Vector) -> Self:
        if self.decision_function_shape == "ovo":
            raise InputError(
                f'{training.formulation.name} has a score for each class, and no pairs. Drop "ovo".'
            )
        solution = self._solved(training, rows := np.flatnonzero(training.weights))
        for name, value in fitted_attributes(solution, training.X, rows).items():
            setattr(self, name, value)
        self.classes_, self.class_weight_, self.formulation_ = classes, class_weight, training.formulation
        self._logistic = False
        if self.fit_status_:
            self._warn(solution.message)
        return self

    def _classes(self, y: Any, weights: Vector) -> tuple[NDArray[Any], Index, Vector]:
        """The classes that have weight, each row's place among them or -1, and their class weights."""
        classes = np.unique(y)
        codes = classes.searchsorted(y)
        totals = np.bincount(codes, weights)
        class_weight = (totals > 0).astype(float)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            class_weight[totals > 0] = totals.sum() / (class_weight.sum() * totals[totals > 0])
        elif self.class_weight is not None:
            class_weight *= compute_class_weight(self.class_weight, classes=classes, y=y)
            if not np.all(np.isfinite(class_weight) & (class_weight >= 0)):
                raise InputError(
                    f"Class weights must be finite and not negative, unlike {self.class_weight}."
                )
        present = class_weight > 0
        if present.sum() < 2:
            raise InputError(
                f"The rows of positive weight hold {present.sum()} class, {classes[present].tolist()}, "
                "and a fit needs more than one class. Add rows of another class, or give them weight."
            )
        if present.all():
            return classes, codes, class_weight
        return classes[present], np.where(present, np.cumsum(present) - 1, -1)[codes], class_weight[present]

    def audit(self, data: Dataset, tol: float = 1e-8) -> Grade:
        """Audit a two-class fit again, given its rows and sample weights. `mq.audit` calls this."""
        check_is_fitted(self)
        labels = self.classes_.tolist()
        if not (
            isinstance(data, Dataset)
            and (data.n, data.d) == self.shape_fit_
            and data.classes.tolist() == labels
            and (len(labels) == 2 or self._joint is not None)
        ):
            raise InputError(
                f"This model was fitted on {self.shape_fit_[0]} x {self.shape_fit_[1]} values with the "
                f"classes {labels}. An audit takes a two-class model or a formulation for many classes, "
                "and a Dataset of the same rows."
            )
        data = data.unscaled().replace(weights=data.weights * self.class_weight_[data.codes])
        if self._joint is not None:
            return self._joint.graded(self.formulation_, data, tol)
        return self._grade(data, tol)

    def decision_function(self, X: Any) -> Dense:
        """f(x) for two classes. For more, a column for each pair ("ovo") or for each class ("ovr")."""
        scores, count = self._scores(X), len(self.classes_)
        if self._joint is not None:
            return scores if count > 2 else scores[:, 1] - scores[:, 0]
        if count == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        return np.log(pairs.coupled(scores, count)) if self._logistic else np.add(*pairs.votes(scores, count))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most pairs, or under the logistic loss the most probable one."""
        scores, count = self._scores(X), len(self.classes_)
        if self._joint is not None:
            return self.classes_[scores.argmax(axis=1)]
        if count == 2:
            return self.classes_[(scores[:, 0] > 0).astype(int)]
        if self._logistic:
            return self.classes_[pairs.coupled(scores, count).argmax(axis=1)]
        wins, tie_break = pairs.votes(scores, count)
        return self.classes_[(wins + tie_break if self.break_ties else wins).argmax(axis=1)]

    @available_if(_has_logistic_loss)
    def predict_proba(self, X: Any) -> Dense:
        """The probability of each class, for the logistic loss only.

        With more than two classes it couples the pairs' probabilities, as LIBSVM does. That differs from
        multinomial logistic regression.
        """
        scores, count = self._scores(X), len(self.classes_)
        return expit(scores * [-1, 1]) if count == 2 else pairs.coupled(scores, count)

    @available_if(_has_logistic_loss)
    def predict_log_proba(self, X: Any) -> Dense:
        """The logarithm of `predict_proba`."""
        scores, count = self._scores(X), len(self.classes_)
        return log_expit(scores * [-1, 1]) if count == 2 else np.log(pairs.coupled(scores, count))
