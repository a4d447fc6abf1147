import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM

import marginqp as mq
from marginqp.formulations import (
    dual,
    hard_margin,
    l1,
    logistic,
    nu_svr,
    one_class,
    pinball,
    quantile,
    quantile_dual,
    soft_margin,
    svr,
)
from marginqp.studies.path import paths
from tests.support.cases import case_data, data_file
from tests.support.generators import dense


@pytest.mark.parametrize("n", [80, 3000])
@pytest.mark.parametrize("formulation", [soft_margin(), dual(kernel="rbf"), logistic(), l1()], ids=str)
def test_each_point_is_the_cold_answer_in_the_order_given(formulation, n):
    data, values = mq.Dataset(*dense(n, 4)), [3, 0.01, 1, 0.02, 100]
    for C, solution in zip(values, mq.path(formulation, data, C=values), strict=True):
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(
            mq.solve(formulation.replace(C=C), data).objective, rel=1e-7
        )


@pytest.mark.parametrize("values", [[0.1], [0.1, 1e3]])
def test_the_soft_margin_turns_hard(values):
    data = mq.demo_data()
    threshold, hard = mq.path(soft_margin, data, C=values).hard_C, mq.solve(hard_margin(), data).objective
    below, above = mq.path(soft_margin, data, C=[0.9 * threshold, threshold])
    assert below.objective < hard * (1 - 1e-4)
    assert above.objective == pytest.approx(hard, rel=1e-8)
    assert mq.path(soft_margin, case_data("iris-hard"), C=values).hard_C is None


def test_cross_validation_scores_rows_that_were_held_out():
    X, y = dense(150, 3)
    memorised = mq.path(dual, mq.Dataset(X, y), C=[100], kernel=mq.RBF(1e4))
    assert (memorised[0].predict(X) == y).all()
    assert memorised.cv_error[0] > 0.35

    result = mq.path(soft_margin, mq.Dataset(X, y), C=[1e-5, 1])
    assert (result.best_C, result.cv_error[1] < 0.25 < result.cv_error[0]) == (1, True)
    assert mq.path(dual, mq.Dataset(X, y), C=[1e-5, 1], kernel=X @ X.T).cv_error == pytest.approx(
        result.cv_error
    )
    assert mq.path(soft_margin, mq.Dataset(X, y), C=np.ones(1), cv=None).best_C is None


def test_the_command(cli, tmp_path):
    run = cli("path", "--points", 4, "--json", "--plot", tmp_path / "path.png")
    assert (run.code, len(run.json["points"])) == (0, 4)
    assert run.json["hard_C"] == pytest.approx(3.01, rel=0.01)
    assert (tmp_path / "path.png").stat().st_size > 1000
    assert "Best C" in cli("path", "--points", 2).out


def test_the_folds_are_those_asked_for():
    X, y = dense(24, 2, seed=1)
    missed = [
        mq.solve(soft_margin, mq.Dataset(np.delete(X, k, 0), np.delete(y, k))).predict(X[[k]])[0] != y[k]
        for k in range(24)
    ]
    assert mq.path(soft_margin, mq.Dataset(X, y), C=[1], cv=24).cv_error == pytest.approx([np.mean(missed)])
    with pytest.raises(mq.InputError, match="give cv=24"):
        mq.path(soft_margin, mq.Dataset(X, y), C=[1], cv=25)


def test_leave_one_out_on_real_data():
    data = mq.read(data_file("german.numer")).take(np.arange(150)).standardized()
    assert mq.path(soft_margin, data, C=[1], cv=150).cv_error == pytest.approx([23 / 150])


X, Y = dense(40, 3, seed=2)
T = X @ [1, -1, 0.5] + np.sin(np.arange(40))
CLASSES, TARGETS = mq.Dataset(X, Y), mq.Dataset(X, T, kind="regression")


@pytest.mark.parametrize(
    ("formulation", "data", "name"),
    [
        (pinball(C=2), CLASSES, "tau"),
        (svr(kernel="rbf"), TARGETS, "epsilon"),
        (nu_svr(), TARGETS, "nu"),
        (one_class(kernel="rbf"), mq.Dataset(X), "nu"),
    ],
    ids=str,
)
def test_any_one_parameter_of_any_kind(formulation, data, name):
    values = [0.6, 0.1, 0.3]
    result = mq.path(formulation, data, cv=2, **{name: values})
    cold = [mq.solve(formulation.replace(**{name: value}), data).objective for value in values]
    assert result.passed and [s.objective for s in result] == pytest.approx(cold, rel=1e-7)
    assert result.best_value == (None if data.kind == "one_class" else values[result.cv_error.argmin()])
    assert [point[name] for point in result.to_dict()["points"]] == values
    assert "CV" in str(result) and mq.plots.path(result).get_xlabel() == name


def test_splitters_and_scorers_give_scikit_learns_numbers():
    options = {"cv": GroupKFold(3), "groups": np.arange(40) % 5, "scoring": "roc_auc"}
    ours = mq.path(dual, mq.Dataset(X, Y, positive=Y.min()), C=[1], kernel="rbf", **options)
    assert ours.cv_score == pytest.approx([cross_val_score(SVC(tol=1e-9), X, Y, **options).mean()])

    options = {"cv": TimeSeriesSplit(3), "scoring": "neg_mean_squared_error"}
    ours = mq.path(svr, TARGETS.standardized(), C=2, epsilon=[2, 0.1], **options)
    models = [
        make_pipeline(StandardScaler(), SVR(kernel="linear", C=2, epsilon=e, tol=1e-9)) for e in (2, 0.1)
    ]
    expected = np.array([cross_val_score(model, X, T, **options).mean() for model in models])
    assert ours.cv_score == pytest.approx(expected, rel=1e-4)
    assert ours.cv_error == pytest.approx(-expected, rel=1e-4)
    assert ours.best_value == 0.1

    folds = list(KFold(4).split(X))
    inliers = cross_val_score(OneClassSVM(nu=0.3, tol=1e-9), X, np.ones(40), cv=folds, scoring="accuracy")
    ours = mq.path(one_class, mq.Dataset(X), nu=[0.3], kernel="rbf", cv=folds)
    assert ours.cv_error == pytest.approx([1 - inliers.mean()])


@pytest.mark.parametrize(
    ("formulation", "data", "saves"),
    [
        (soft_margin(), CLASSES, True),
        (svr(epsilon=0.8, kernel=mq.RBF(0.2)), TARGETS, True),
        (svr(epsilon=0.8, kernel="rbf"), TARGETS, False),
        (svr(epsilon=0.8), TARGETS.standardized(), False),
        (nu_svr(), TARGETS, False),
    ],
    ids=str,
)
def test_leave_one_out_refits_only_the_support_vectors_where_that_is_exact(
    monkeypatch, formulation, data, saves
):
    result, solves = mq.path(formulation, data, C=[1], cv=LeaveOneOut()), []
    monkeypatch.setattr(
        paths, "solve", lambda *args, **options: solves.append(1) or mq.solve(*args, **options)
    )
    error = result.cv_error
    assert len(solves) == (len(result[0].support) if saves else 40) and len(result[0].support) < 40
    others = [data.unscaled().take(np.arange(40) != k) for k in range(40)]
    fits = [mq.solve(formulation, rest.standardized() if data.scaling else rest) for rest in others]
    missed = np.array([fit.predict(X[[k]])[0] for k, fit in enumerate(fits)]) - data.labels
    assert error == pytest.approx([np.mean(missed != 0 if data is CLASSES else missed**2)], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"C": [1, 2], "tau": [0, 0.5]}, "one parameter"),
        ({"tau": []}, "at least one"),
        ({"scoring": "best"}, "get_scorer_names"),
        ({"scoring": "accuracy", "cv": 0}, "needs folds"),
        ({"C": 1, "scoring": "neg_log_loss"}, "cannot score"),
        ({"groups": Y}, "GroupKFold"),
        ({"C": 1, "cv": GroupKFold(2)}, "groups"),
        ({"C": 1, "cv": [(Y > 0, Y <= 0)]}, "has no weight"),
    ],
)
def test_bad_requests_name_their_cause(options, words):
    with pytest.raises(mq.InputError, match=words):
        mq.path(pinball, CLASSES, **options).tables()


def test_the_command_varies_another_parameter(cli):
    run = cli("path", "-f", "pinball", "-p", "tau=0,0.5", "-C", 2, "--scoring", "roc_auc", "--json")
    expected = mq.path(pinball(C=2), mq.demo_data(), tau=[0, 0.5], scoring="roc_auc")
    assert [point["objective"] for point in run.json["points"]] == pytest.approx(
        [s.objective for s in expected]
    )
    assert [point["cv_score"] for point in run.json["points"]] == pytest.approx(expected.cv_score)
    assert cli("path", "-f", "pinball", "-p", "tau=0,0.5", "--points", 3).code == 2


def widening_noise():
    """Its mean is flat and its quantiles are not."""
    random = np.random.default_rng(0)
    X = random.random((80, 1))
    return mq.Dataset(X, 3 * X[:, 0] * random.standard_normal(80), kind="regression")


@pytest.mark.parametrize("formulation", [quantile, quantile_dual])
def test_a_quantile_is_tuned_by_its_own_loss(formulation):
    data, C = widening_noise(), [0.01, 0.1, 1, 10]
    own = mq.path(formulation, data, C, tau=0.9)
    scorer = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    expected = mq.path(formulation, data, C, tau=0.9, scoring=scorer)
    assert own.cv_score == pytest.approx(expected.cv_score)
    assert own.best_C == expected.best_C != C[np.argmin(own.cv_error)]


def test_an_expectile_is_tuned_by_its_own_loss():
    @mq.formulation(kind="regression")
    def expectile(m, C=1.0):
        r = m.targets - m.scores
        loss = 4 * cp.sum_squares(cp.pos(r)) + cp.sum_squares(cp.neg(r))
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * loss))

    def score(model, X, t):
        r = t - model.predict(X)
        return -np.mean(np.where(r > 0, 0.8, 0.2) * r**2)

    own, expected = (
        mq.path(expectile, widening_noise(), [0.01, 1], scoring=given) for given in (None, score)
    )
    assert own.cv_score == pytest.approx(expected.cv_score)


def test_no_quantile_is_better_than_another_and_a_symmetric_loss_keeps_squared_error():
    path = mq.path(quantile, widening_noise(), tau=[0.5, 0.9])
    assert path.best_value is None and "cannot choose tau" in str(path)
    for formulation in (quantile, svr, nu_svr):
        path = mq.path(formulation, widening_noise(), [0.01, 1])
        assert path.cv_score is None and path.best_C == path.C[np.argmin(path.cv_error)]


@pytest.mark.parametrize(("tau", "chosen"), [(0.5, True), (0.9, False)])
def test_squared_error_does_not_choose_for_an_asymmetric_cone_program(tau, chosen):
    @mq.formulation(kind="regression")
    def sparse_quantile(m, C=1.0):
        r = m.targets - m.scores
        return cp.Problem(cp.Minimize(cp.norm1(m.w) + C * cp.sum(cp.maximum(tau * r, (tau - 1) * r))))

    assert (mq.path(sparse_quantile, widening_noise(), [0.01, 1]).best_C is not None) == chosen


def test_a_tube_around_a_quantile_is_not_scored_as_the_quantile():
    @mq.formulation(kind="regression")
    def with_tube(m, C=1.0):
        r = m.targets - m.scores
        return cp.Problem(
            cp.Minimize(cp.sum_squares(m.w) + C * cp.sum(9 * cp.pos(r - 0.5) + cp.pos(-r - 0.5)))
        )

    path = mq.path(with_tube, widening_noise(), [0.01, 1])
    assert path.best_C is None and "not symmetric" in str(path)
