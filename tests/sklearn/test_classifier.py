import pickle
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import marginqp as mq
from marginqp.formulations import dual, hard_margin, logistic, soft_margin
from marginqp.sklearn import FitError, MarginClassifier
from marginqp.sklearn.pairs import coupled

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@mq.formulation
def pinball(m: mq.Model, C: float = 1.0, tau: float = 0.5) -> cp.Problem:
    shortfall = 1 - m.margins
    loss = cp.maximum(shortfall, -tau * shortfall)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


def blobs(n=60, classes=2, seed=0):
    return make_blobs(n, centers=3 * np.eye(4, 3)[:classes], cluster_std=1.2, random_state=seed)


def close(values, accuracy=1e-5):
    return pytest.approx(values, rel=accuracy, abs=accuracy)


@pytest.mark.parametrize(
    "model",
    [MarginClassifier(kernel="linear"), MarginClassifier(), MarginClassifier("logistic", kernel="linear")],
    ids=["linear", "rbf", "logistic"],
)
def test_scikit_learns_own_checks(model):
    results = check_estimator(model, on_skip=None)
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")} <= passed
    check_dataframe_column_names_consistency("MarginClassifier", model)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_digits])
def test_matches_svc(load, kernel):
    X, y = load(return_X_y=True)
    X = scale(X)
    options = {"kernel": kernel, "decision_function_shape": "ovo"}
    ours = MarginClassifier(**options).fit(X[::2], y[::2])
    theirs = SVC(tol=1e-10, **options).fit(X[::2], y[::2])
    assert ours.certificate_.passed and ours.fit_status_ == 0
    assert ours.decision_function(X) == close(theirs.decision_function(X), 1e-4)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_fitted_attributes_are_svcs(kernel, classes):
    X, y = blobs(80, classes)
    y = np.array(list("dbca"))[y]
    options = {"kernel": kernel, "C": 2, "class_weight": {"b": 3}, "break_ties": True}
    ours, theirs = MarginClassifier(**options).fit(X, y), SVC(tol=1e-10, **options).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "support_vectors_", "class_weight_", "shape_fit_"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name
    for name in ("dual_coef_", "intercept_", *(["coef_"] if kernel == "linear" else [])):
        assert getattr(ours, name) == close(getattr(theirs, name), 1e-3), name
    assert hasattr(ours, "coef_") == (kernel == "linear")
    assert ours.decision_function(X) == close(theirs.decision_function(X), 1e-4)
    assert (ours.predict(X) == theirs.predict(X)).all()


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from(["linear", "rbf", "poly"]), st.booleans())
def test_a_weight_is_a_repeated_row(seed, classes, kernel, sparse):
    X, y = blobs(24, classes, seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    counts[[np.argmax(y == 0), np.argmax(y == 1)]] = 1
    model = MarginClassifier(kernel=kernel, class_weight="balanced", decision_function_shape="ovo")
    weighted = clone(model).fit(sp.csr_array(X) if sparse else X, y, counts)
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.decision_function(X) == close(repeated.decision_function(X))
    assert weighted.class_weight_ == close(repeated.class_weight_)
    assert counts[weighted.support_].all()
    assert not (X[weighted.support_] != weighted.support_vectors_).sum()


def test_a_class_without_weight_is_left_out():
    X, y = blobs(60, 3)
    model = MarginClassifier().fit(X, y, y != 1)
    without = MarginClassifier().fit(X[y != 1], y[y != 1])
    assert model.classes_.tolist() == [0, 2]
    assert model.support_.tolist() == np.flatnonzero(y != 1)[without.support_].tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_precomputed_and_callable_kernels_in_folds(classes):
    X, y = blobs(45, classes)
    weights = {"sample_weight": np.arange(45) % 4}

    def scores(X, **options):
        return cross_val_predict(
            MarginClassifier(**options), X, y, cv=3, method="decision_function", params=weights
        )

    expected = scores(X, gamma=1 / 3)
    assert scores(rbf_kernel(X), kernel="precomputed") == close(expected)
    assert scores(X, kernel=rbf_kernel) == close(expected)
    assert scores(X, kernel=mq.RBF(1 / 3)) == close(expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_offset_changes_no_decision(kernel):
    X, y = blobs(45, 3)
    X = np.round(X * 64) / 64  # so that the offset is added exactly
    model = MarginClassifier(kernel=kernel, gamma=0.3, decision_function_shape="ovo")
    far = clone(model).fit(X + 2.0**40, y).decision_function(X + 2.0**40)
    assert far == close(model.fit(X, y).decision_function(X), 1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("family", [pinball, logistic, soft_margin])
def test_any_formulation_predicts_like_its_solution(family, kernel):
    X, y = blobs(40)
    weights = np.arange(40) % 3
    model = MarginClassifier(family, C=2, kernel=kernel).fit(X, y, weights)
    solution = mq.solve(family(C=2, kernel=kernel), mq.Dataset(X, y, weights))
    assert model.certificate_.passed
    assert model.certificate_.upper == close(solution.objective)
    assert model.decision_function(X + 0.1) == close(solution.decision_function(X + 0.1))


def test_where_each_setting_comes_from():
    X, y = blobs(20)

    def solved(*args, **options):
        return str(MarginClassifier(*args, **options).fit(X, y).formulation_)

    assert solved(gamma=2) == "dual(C=1, kernel=RBF(gamma=2.0))"
    assert solved(soft_margin, gamma=2) == "soft_margin(C=1, kernel=RBF(gamma=2.0))"
    assert solved(pinball, gamma=2) == "pinball(C=1, tau=0.5, kernel=RBF(gamma=2.0))"
    assert solved("l1") == "l1(C=1)"
    assert solved(soft_margin(C=3, intercept=False)) == "soft_margin(C=3, intercept=False)"
    assert solved(dual(C=3, kernel=mq.RBF(2)), C=1.0) == "dual(C=1, kernel=RBF(gamma=2.0))"
    assert solved(dual(C=3, kernel=mq.RBF(2)), kernel="linear") == "dual(C=3)"
    assert solved("hinge", kernel="linear", formulation_params={"lam": 2}) == "hinge(lam=2)"


def test_a_search_reaches_the_formulations_own_parameters_in_other_processes():
    X, y = blobs(40)
    pipeline = make_pipeline(StandardScaler(), MarginClassifier(pinball, kernel="linear"))
    assert pipeline.get_params()["marginclassifier__formulation__tau"] == 0.5
    grid = {"marginclassifier__formulation__tau": [0.0, 0.9], "marginclassifier__C": [3]}

    def objective(fitted, X, y):
        return fitted[-1].certificate_.upper

    search = GridSearchCV(pipeline, grid, scoring=objective, cv=[(np.arange(40), np.arange(40))], n_jobs=2)
    search.fit(X, y)
    expected = [mq.solve(pinball(3, tau), mq.Dataset(scale(X), y)).objective for tau in (0, 0.9)]
    assert search.cv_results_["mean_test_score"] == close(expected)
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert str(copy[-1].formulation_) == "pinball(C=3, tau=0.9)"
    assert (copy.decision_function(X) == search.decision_function(X)).all()


def test_logistic_probabilities():
    X, y = blobs(60, 3)
    model = MarginClassifier(logistic, C=2, kernel="linear")
    two = clone(model).fit(X, y > 0).predict_proba(X)
    assert two == close(LogisticRegression(C=2, tol=1e-12).fit(X, y > 0).predict_proba(X))
    three = model.fit(X, y).predict_proba(X)
    assert three.sum(axis=1) == close(np.ones(60), 1e-12)
    assert (three.argmax(axis=1) == model.predict(X)).all()


@given(st.lists(st.floats(-30, 30), min_size=3, max_size=6))
def test_coupling_recovers_consistent_odds(logits):
    logits = np.array(logits)
    i, j = np.triu_indices(len(logits), 1)
    expected = np.exp(logits) / np.exp(logits).sum()
    assert coupled((logits[i] - logits[j])[None], len(logits))[0] == close(expected, 1e-9)


def test_other_losses_get_probabilities_from_platt_scaling_only():
    X, y = load_iris(return_X_y=True)
    assert not hasattr(MarginClassifier(), "predict_proba")
    assert not hasattr(MarginClassifier().fit(X, y), "predict_proba")
    assert hasattr(MarginClassifier("logistic"), "predict_proba")
    ours, theirs = (
        CalibratedClassifierCV(model, cv=2).fit(X, y).predict_proba(X)
        for model in (MarginClassifier(), SVC(tol=1e-9))
    )
    assert ours == close(theirs, 1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "linear"}, {"formulation": "logistic", "kernel": "linear"}]
)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_pickle_holds_the_support_vectors_once_and_no_other_row(options, classes):
    X, y = blobs(90, classes)
    model = MarginClassifier(**options).fit(X, y)
    stored = pickle.dumps(model)
    expected = np.isin(np.arange(90), model.support_) & ("formulation" not in options)
    assert [stored.count(row.tobytes()) for row in X] == expected.astype(int).tolist()


class Sloppy(mq.Backend):
    """Right on pairs of 40 rows, and wrong on the others."""

    name = "sloppy"

    def attempts(self, task, request):
        right = mq.solve(task.formulation, task.sample.data)
        yield mq.Candidate("optimal", right.w * (1 if task.sample.n == 40 else 2), right.b, right.alpha)


def test_an_uncertified_fit_warns_and_names_the_users_rows():
    X, y = blobs(60, 3)
    X, y = X[np.argsort(y)][:-1], np.sort(y)[:-1]
    with pytest.warns(ConvergenceWarning, match="not certified in 2 of 3 pairs.*classes 0 and 2"):
        model = MarginClassifier(kernel="linear", backend=Sloppy()).fit(X, y)
    certificate = model.certificate_
    assert model.fit_status_ == 1 and not certificate.passed
    assert [part.passed for part in certificate] == [True, False, False]
    assert certificate.pairs == ((0, 1), (0, 2), (1, 2))
    rows = certificate[2].checks["complementary_slackness"].rows
    assert rows and min(rows) >= 20
    assert "NOT CERTIFIED" in str(certificate) and certificate.to_dict()["parts"][0]["passed"]
    with pytest.warns(ConvergenceWarning, match="not certified"):
        MarginClassifier(kernel="linear", backend=Sloppy()).fit(X, y > 0)


def test_no_classifier_is_an_error_with_its_witness():
    X, y = np.array([[0.0], [5], [1], [2]]), np.array(["a", "c", "b", "a"])
    model = MarginClassifier(hard_margin()).fit(X[:3], y[:3])
    with pytest.raises(FitError, match=r"not_separable' on the classes 'a' and 'b'.*soft margin") as caught:
        model.fit(X, y)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.rows[error.solution.witness.rows].tolist() == [0, 2, 3]
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("options", "weights", "words"),
    [
        ({"C": 0}, None, "C must be a positive"),
        ({"gamma": -1}, None, "gamma must be"),
        ({"kernel": "sigmoid"}, None, "indefinite"),
        ({"kernel": np.eye(20)}, None, "Pass it as X"),
        ({"kernel": "precomputed"}, None, "square"),
        ({"formulation": "nothing"}, None, "nothing"),
        ({"formulation": len}, None, "@mq.formulation"),
        ({"formulation": "hard_margin", "C": 2}, None, "Its parameters are"),
        ({"formulation": soft_margin(C=1), "gamma": 2}, None, "gamma would have no effect"),
        ({"formulation": "l1", "kernel": "rbf"}, None, "cannot take a kernel"),
        ({"C": 2, "formulation_params": {"C": 3}}, None, "twice"),
        ({"formulation_params": {"tau": 3}}, None, "tau"),
        ({"class_weight": {0: -1}}, None, "not negative"),
        ({"decision_function_shape": "all"}, None, "ovr"),
        ({}, [-1] + [1] * 19, "Row 0"),
        ({}, [1, 2], "one for each row"),
    ],
)
def test_bad_settings_name_their_cause(options, weights, words):
    with pytest.raises(mq.InputError, match=words):
        MarginClassifier(**options).fit(*blobs(20), weights)


def test_data_frames_and_notebooks():
    X, y = blobs(30, 3)
    frame = pd.DataFrame(X, columns=["u", "v", "w"])
    labels = pd.Series(np.array(["<b>", "x", "y"])[y], dtype="category")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = MarginClassifier(soft_margin).fit(frame, labels)
        assert (model.predict(frame) == MarginClassifier().fit(X, labels).predict(X)).all()
    assert "soft_margin" in model._repr_html_()
    assert "&lt;b&gt;" in model.certificate_._repr_html_()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_fit_can_be_audited_again(kernel):
    X, y = blobs(30)
    weights = np.arange(30) % 3
    model = MarginClassifier(kernel=kernel, class_weight={1: 2}).fit(X, y, weights)
    assert mq.audit(model, mq.Dataset(X, y, weights)).passed
    assert not mq.audit(model, mq.Dataset(X, y, 3 * weights)).passed
    with pytest.raises(mq.InputError, match="same rows"):
        mq.audit(model, mq.Dataset(X[1:], y[1:]))
