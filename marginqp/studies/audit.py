"""`audit`: a certificate for an answer from elsewhere, fitted scikit-learn models included."""

from dataclasses import replace
from typing import Any

import numpy as np

from marginqp.core.arrays import dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Polynomial
from marginqp.declare.formulation import Formulation
from marginqp.formulations import dual, logistic, lookup, soft_margin
from marginqp.solving.grade import Grade, grade

_PENALISED_INTERCEPT = (
    "LIBLINEAR penalises the intercept, so it solves a slightly different problem from the one graded here."
)


def audit(
    answer_to: Any, data: Dataset, *, w: Any = None, b: Any = None, alpha: Any = None, tol: float = 1e-8
) -> Grade:
    """Say how far from optimal someone else's answer is, and what is wrong with it.

    Use it on the output of your own solver, on a calculation by hand, or on a fitted model. Give `w` and `b`,
    or `alpha`, or all three. A missing half is recovered by a solve, so the gap is the answer's own distance
    from the optimum.

    Parameters
    ----------
    answer_to : formulation, fitted model or saved solution
        The problem that the answer is for. A fitted SVC, LinearSVC, LogisticRegression, SVR, NuSVR or
        OneClassSVM brings its own problem and answer, and so does one of our estimators.
    data : Dataset
        For a fitted model, the data and the sample weights that it was fitted on.
    w : array, optional
        One weight for each feature. With a kernel there is no `w`. With many classes it has a column for each
        class, and so has `alpha`.
    b : float or array, optional
        The intercept in f(x) = w.x + b, or one for each class.
    alpha : array, optional
        One multiplier for each row, without the label's sign.
    tol : float
        The relative gap and residuals allowed.

    Returns
    -------
    Grade
        A certificate, with `passed`, `lower`, `upper` and `checks`. Its `diagnosis` has sentences such as
        "b should be 1.2, not -1.2", and its `solution` holds both halves of the answer.

    Raises
    ------
    InputError
        If there is no answer or it has the wrong shape, or if the model is of another kind, is not fitted, or
        does not fit the data. A wrong answer is no error: its grade has not passed.
    """
    if not hasattr(answer_to, "fit") and not hasattr(answer_to, "audit"):
        return grade(answer_to, data, w, b, alpha, tol)
    if not (w is None and b is None and alpha is None):
        raise InputError("A fitted model brings its own answer. Drop w, b and alpha.")
    if hasattr(answer_to, "audit"):  # our estimator, or a saved solution
        return answer_to.audit(data, tol=tol)
    return _grade_model(answer_to, data, tol)


def _grade_model(model: Any, data: Dataset, tol: float) -> Grade:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVC, SVR, LinearSVC, NuSVR, OneClassSVM

    kind = type(model).__name__
    if not isinstance(model, SVC | LinearSVC | LogisticRegression | SVR | NuSVR | OneClassSVM):
        raise InputError(
            f"Cannot audit a {kind}. Give a fitted SVC, LinearSVC, LogisticRegression, SVR, NuSVR or "
            "OneClassSVM."
        )
    if not hasattr(model, "intercept_"):
        raise InputError(f"This {kind} is not fitted. Call fit first.")
    if not isinstance(data, Dataset):
        raise InputError("The data must be a Dataset. Use mq.Dataset(X, y).")
    data = data.unscaled()  # the model was fitted on X as it stands
    if isinstance(model, SVR):
        return _grade_libsvm(model, lookup("svr_dual")(C=model.C, epsilon=model.epsilon), data, tol)
    if isinstance(model, NuSVR):
        return _grade_libsvm(model, lookup("nu_svr_dual")(C=model.C, nu=model.nu), data, tol)
    if isinstance(model, OneClassSVM):
        return _grade_libsvm(model, lookup("one_class_dual")(nu=model.nu), data, tol)
    if getattr(model, "multi_class", "") == "crammer_singer" and len(model.classes_) > 2:
        return _grade_crammer_singer(model, data, tol)
    data.require_two_classes(f"The audit of a {kind}")
    features = model.shape_fit_[1] if isinstance(model, SVC) else model.n_features_in_
    if len(model.classes_) != 2 or features != data.d:
        raise InputError(
            f"This {kind} has {len(model.classes_)} classes and {features} features, and "
            f"the data has 2 and {data.d}. Give a two-class model with the data that it was fitted on."
        )
    if model.classes_.tolist() == data.classes[::-1].tolist():  # the model's positive class is the later one
        data = Dataset(data.X, data.labels, data.weights)
    if isinstance(model, SVC):
        return _grade_libsvm(model, dual(C=model.C), _weighted(data, model.class_weight_), tol)
    return _grade_linear(model, data, tol)


def _grade_linear(model: Any, data: Dataset, tol: float) -> Grade:
    """A LinearSVC or a LogisticRegression of two classes."""
    from sklearn.linear_model import LogisticRegression

    family = logistic if isinstance(model, LogisticRegression) else soft_margin
    if getattr(model, "loss", None) == "squared_hinge":
        family = lookup("squared_hinge")
    has_l1 = np.any(getattr(model, "l1_ratio_", getattr(model, "l1_ratio", None)))
    plain_l2 = getattr(model, "penalty", "l2") in ("l2", "deprecated") and not has_l1
    C = _fitted_C(model)
    if np.inf == C or not plain_l2 or getattr(model, "multi_class", "") == "crammer_singer":
        kind = type(model).__name__
        raise InputError(f"Only a {kind} with the plain L2 penalty can be audited. Refit it with that.")
    problem = family(C=C, intercept=model.fit_intercept)
    result = grade(
        problem, _weighted(data, _class_weights(model, data)), model.coef_, model.intercept_, tol=tol
    )
    if model.fit_intercept and getattr(model, "solver", "liblinear") == "liblinear":
        return replace(result, note=f"{result.note} {_PENALISED_INTERCEPT}".strip())
    return result


def _grade_crammer_singer(model: Any, data: Dataset, tol: float) -> Grade:
    if model.classes_.tolist() != data.classes.tolist() or model.class_weight is not None:
        raise InputError("Give a model with no class_weight, and the data that it was fitted on.")
    problem = lookup("crammer_singer")(C=model.C, intercept=model.fit_intercept)
    result = grade(problem, data, model.coef_.T, model.intercept_ if model.fit_intercept else None, tol=tol)
    return replace(result, note=f"{result.note} {_PENALISED_INTERCEPT * model.fit_intercept}".strip())


def _grade_libsvm(model: Any, problem: Formulation, data: Dataset, tol: float) -> Grade:
    """`problem` is the model's dual, still without its kernel."""
    name, (rows, columns) = type(model).__name__, model.shape_fit_
    if data.kind != problem.kind:
        raise InputError(f"This {name} is for {problem.kind.words}. Pass {problem.kind.call}.")
    if (rows, columns) != (data.n, data.d):
        raise InputError(
            f"This {name} was fitted on {rows} rows of {columns} values, not {data.n} of {data.d}. "
            "Give the same data."
        )
    kernel = model.kernel
    if kernel == "sigmoid":
        raise InputError("The sigmoid kernel is indefinite, so there is no convex problem. Use rbf or poly.")
    if kernel in ("rbf", "poly"):
        gamma = model._gamma  # the public attribute may still say "scale"
        kernel = RBF(gamma) if kernel == "rbf" else Polynomial(model.degree, gamma, model.coef0)
    rows = _support_rows(model, data)
    alpha = np.zeros(data.n)
    alpha[rows] = dense(model.dual_coef_).ravel() * data.signs[rows]
    return grade(problem.replace(kernel=kernel), data, b=model.intercept_, alpha=alpha, tol=tol)


def _fitted_C(model: Any) -> float:
    """From scikit-learn 1.10, logistic regression has alpha = 1 / C, and C may be the word "deprecated"."""
    if hasattr(model, "alpha_") or getattr(model, "C", None) == "deprecated":
        alpha = float(np.ravel(model.alpha_ if hasattr(model, "alpha_") else model.alpha)[0])
        return 1 / alpha if alpha else np.inf
    return float(np.ravel(model.C_ if hasattr(model, "C_") else model.C)[0])


def _support_rows(model: Any, data: Dataset) -> Any:
    """LIBSVM numbers its support vectors among the rows of positive weight alone."""
    kept = np.flatnonzero(data.weights)
    stored = model.support_vectors_
    options = [kept[model.support_]] if model.support_.max(initial=0) < len(kept) else []
    for rows in [*options, model.support_]:
        if not stored.shape[0] or not (dense(data.X[rows]) != dense(stored)).any():
            return rows
    raise InputError(
        f"This {type(model).__name__}'s support vectors are not rows of the data. "
        "Give the data that it was fitted on."
    )


def _class_weights(model: Any, data: Dataset) -> Any:
    from sklearn.utils.class_weight import compute_class_weight

    labels = model.classes_[(data.y > 0).astype(int)]
    return compute_class_weight(
        model.class_weight, classes=model.classes_, y=labels, sample_weight=data.weights
    )


def _weighted(data: Dataset, class_weights: Any) -> Dataset:
    if np.all(class_weights == 1):
        return data
    return data.replace(weights=data.weights * class_weights[(data.y > 0).astype(int)])
