import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, l1, logistic, soft_margin
from tests.benchmarks.workloads import dense
from tests.cases import case_data, data_file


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
