"""The estimators for regression and one class, and side data in all three."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR, NuSVR, OneClassSVM
from sklearn.utils.estimator_checks import check_estimator

import marginqp as mq
from marginqp.sklearn import MarginClassifier, MarginOutlierDetector, MarginRegressor
from tests.support.cases import data_file

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(45, 3))
T = X @ [1, -2, 0.5] + rng.normal(size=45)
CLASSES = np.digitize(T, [-1, 1])
COSTS, WEIGHTS = rng.uniform(0.2, 3, 45), np.arange(45) % 4
# Where nu n is a whole number, b need not be unique.
PEERS = [
    (MarginRegressor(C=2, epsilon=0.2), SVR(C=2, epsilon=0.2, tol=1e-9)),
    (MarginRegressor("nu_svr", nu=0.3), NuSVR(nu=0.3, tol=1e-9)),
    (MarginOutlierDetector(nu=0.215), OneClassSVM(nu=0.215, tol=1e-9)),
]
NAMES = ["svr", "nu_svr", "one_class"]


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("model", [MarginRegressor(), MarginOutlierDetector()], ids=str)
def test_scikit_learns_own_checks(model):
    passed = {r["check_name"] for r in check_estimator(model, on_skip=None) if r["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_dense_data" in passed


@pytest.mark.parametrize("name", ["abalone", "cpusmall", "cadata"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("models", PEERS, ids=NAMES)
def test_matches_libsvm_on_real_data(models, kernel, name):
    table = pd.read_csv(data_file(f"more/{name}.csv")).select_dtypes("number").dropna()
    table = scale(table.sample(600, random_state=0))
    X, t = table[:, :-1] + 4, table[:, -1]  # around the origin, one class has w = 0
    if kernel == "linear":  # LIBSVM keeps its kernel in single precision, which holds these products exactly
        X = np.round(X * 64) / 64
    ours, theirs = (clone(model).set_params(kernel=kernel).fit(X[:300], t[:300]) for model in models)
    expected = scores(theirs, X)
    error = np.abs(scores(ours, X) - expected).max() / np.abs(expected).max()
    assert ours.certificate_.passed and error < 1e-4


@pytest.mark.parametrize("models", PEERS, ids=NAMES)
def test_attributes_and_precomputed_kernels(models):
    ours, theirs = (clone(model).set_params(gamma=1 / 3).fit(X, T) for model in models)
    assert ours.support_.tolist() == theirs.support_.tolist()
    for name in ("dual_coef_", "intercept_", "n_support_", "support_vectors_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-4), name
    given = clone(models[0]).set_params(kernel="precomputed").fit(rbf_kernel(X), T, WEIGHTS)
    assert scores(given, rbf_kernel(X)) == pytest.approx(scores(ours.fit(X, T, WEIGHTS), X), abs=1e-6)


def test_rows_on_the_boundary_are_not_outliers():
    assert np.mean(MarginOutlierDetector(nu=0.1, gamma=1).fit_predict(X) < 0) <= 0.1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("models", PEERS, ids=NAMES)
def test_a_fit_can_be_audited(models, kernel):
    def data(weights):
        if isinstance(models[1], OneClassSVM):
            return mq.Dataset(X + 2, weights=weights)
        return mq.Dataset(X + 2, T, weights, kind="regression")

    for model in models:
        model = clone(model).set_params(kernel=kernel).fit(X + 2, T, COSTS)
        assert mq.audit(model, data(COSTS), tol=1e-4).passed
        assert mq.audit(model, data(3 * COSTS), tol=1e-4).summary().startswith("Not certified")
        with pytest.raises(mq.InputError, match=r"mq\.Dataset"):
            mq.audit(model, mq.Dataset(X + 2, T > 0))


def test_the_wrong_kind_names_the_right_one():
    with pytest.raises(mq.InputError, match="Use MarginRegressor"):
        MarginClassifier("svr").fit(X, CLASSES)
    with pytest.raises(mq.InputError, match="Use MarginOutlierDetector"):
        MarginRegressor("one_class").fit(X, T)
    with pytest.raises(mq.InputError, match="Use MarginClassifier"):
        MarginOutlierDetector("dual").fit(X)
    with pytest.raises(mq.InputError, match="needs two classes"):
        mq.audit(SVC().fit(X, T > 0), mq.Dataset(X, T, kind="regression"))


def priced(m, loss):
    return cp.sum_squares(m.w) / 2 + (m.weights * m.extra["cost"]) @ loss


@mq.formulation
def costly_hinge(m):
    return cp.Problem(cp.Minimize(priced(m, cp.pos(1 - m.margins))))


@mq.formulation(kind="regression")
def costly_tube(m):
    return cp.Problem(cp.Minimize(priced(m, cp.pos(cp.abs(m.targets - m.scores) - 0.1))))


@mq.formulation(kind="one_class")
def costly_boundary(m):
    return cp.Problem(cp.Minimize(priced(m, cp.pos(-m.scores)) + m.weights @ m.extra["cost"] * m.b / 2))


@pytest.mark.parametrize(
    ("estimator", "family", "y"),
    [
        (MarginClassifier, costly_hinge, CLASSES),
        (MarginRegressor, costly_tube, T),
        (MarginOutlierDetector, costly_boundary, None),
    ],
)
def test_side_data_follows_zero_weights_pairs_and_folds(estimator, family, y):
    model, plain = estimator(family, gamma=0.3), estimator(gamma=0.3)
    expected = scores(clone(plain).fit(X, y, WEIGHTS * COSTS), X)
    assert scores(model.fit(X, y, WEIGHTS, {"cost": COSTS}), X) == pytest.approx(expected, abs=1e-5)

    options = {
        "cv": 3,
        "scoring": lambda fitted, X, y=None: fitted.certificate_.upper,
        "error_score": "raise",
    }
    expected = np.abs(cross_val_score(plain, X, y, params={"sample_weight": COSTS}, **options)).mean()
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model.set_fit_request(extra=True), {"gamma": [0.3]}, refit=False, **options)
        for extra in (pd.DataFrame({"cost": COSTS}), np.rec.fromarrays([COSTS], names="cost")):
            assert abs(search.fit(X, y, extra=extra).best_score_) == pytest.approx(expected)
        with pytest.raises(mq.InputError, match="does not split a dict"):
            search.fit(X, y, extra={"cost": COSTS})
    with pytest.raises(mq.InputError, match="extra must be"):
        model.fit(X, y, extra=COSTS)
