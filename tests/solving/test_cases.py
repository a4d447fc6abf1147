"""The hard cases, and the published values."""

import math

import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, logistic, logistic_dual, maximin, soft_margin
from tests.support.cases import CASES, assert_right, case_data, case_formulations, data_file, tally


@pytest.mark.parametrize("backend", ["auto", "interior_point", "active_set"])
@pytest.mark.parametrize("name", CASES)
def test_exact_backends_get_every_case_right(name, backend):
    for formulation, objective in case_formulations(name):
        assert_right(name, mq.solve(formulation, case_data(name), backend), objective)


LEAST_CERTIFIED = {"clarabel": 95, "osqp": 78, "scs": 95, "highs": 80, "piqp": 90, "daqp": 80, "proxqp": 70}


@pytest.mark.parametrize(("backend", "least"), (LEAST_CERTIFIED | {"smo": 88, "subgradient": 9}).items())
def test_no_backend_gives_a_wrong_verdict(backend, least):
    if backend not in mq.installed_backends():
        pytest.skip(f"{backend} is not installed")
    assert tally(backend)[0] >= least


@pytest.mark.parametrize("backend", ["auto", "interior_point", "active_set", "smo", "clarabel", "osqp"])
def test_the_support_set_is_exact(backend):
    def solved(name):
        return mq.solve(case_formulations(name)[0][0], case_data(name), backend)

    assert solved("on-margin-not-support").support.tolist() == [0, 1]
    assert solved("on-margin-not-support").on_margin.tolist() == [0, 1, 2]
    assert solved("tiny-alpha").support.tolist() == [0, 1]
    assert solved("zero-weight").support.tolist() == [1, 2]
    assert solved("two-points").alpha == pytest.approx([0.5, 0.5])


def test_a_solution_describes_itself():
    solution = mq.solve(maximin(), case_data("textbook"))
    assert solution.margin == solution.objective == pytest.approx(8**-0.5)
    assert mq.solve(soft_margin(C=1), case_data("zero-w")).margin == math.inf
    assert mq.solve(soft_margin(C=1), case_data("b-not-an-average")).slack == pytest.approx([0] * 6 + [4])
    assert np.asarray(mq.solve(hard_margin(), case_data("sandwich")).witness) == pytest.approx([0.5, 1, 0.5])
    far = mq.solve(soft_margin(C=1), case_data("timestamps"))
    assert far.decision_function(far.data.X) == pytest.approx([-1, -1, 1, 2], abs=1e-12)


@pytest.mark.parametrize("backend", ["auto", "interior_point", "active_set", "smo", "clarabel"])
def test_heart_scale(backend):
    data = mq.read(data_file("heart_scale"))
    solution = mq.solve(dual(C=1, kernel=mq.RBF(1 / 13)), data, backend)
    assert solution.objective == pytest.approx(100.877286, rel=1e-6)
    assert (len(solution.support), (solution.alpha > 1 - 1e-6).sum()) == (132, 107)
    assert mq.solve(hinge(C=1), data, backend).objective == pytest.approx(92.47337462, rel=1e-8)


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
@pytest.mark.parametrize("family", [logistic, logistic_dual])
def test_logistic_on_heart_scale(family, backend):
    solution = mq.solve(family(C=1), mq.read(data_file("heart_scale")), backend)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(94.65522422, rel=1e-8))


def test_w8a():
    solution = mq.solve(dual(C=16, kernel=mq.RBF(1 / 32)), mq.read(data_file("w8a")))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(15885.8455, rel=1e-6))


@pytest.mark.parametrize(
    ("name", "scaled", "C", "gamma", "correct"),
    [
        ("svmguide1", False, 1, 1 / 4, 2677),
        ("svmguide1", True, 1, 1 / 4, 3846),
        ("svmguide1", True, 2, 2, 3875),
        ("svmguide3", True, 128, 1 / 8, 36),
    ],
)
def test_the_practical_guide(name, scaled, C, gamma, correct):
    from sklearn.datasets import load_svmlight_files
    from sklearn.preprocessing import MinMaxScaler

    X, y, test, truth = load_svmlight_files([data_file(name), data_file(name + ".t")])
    X, test = X.toarray(), test.toarray()
    if scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, test = scaler.transform(X), scaler.transform(test)
    solution = mq.solve(dual(C=C, kernel=mq.RBF(gamma)), mq.Dataset(X, y))
    assert solution.status == "optimal"
    assert abs((solution.predict(test) == truth).sum() - correct) <= 1


@pytest.mark.parametrize("backend", ["auto", "active_set", "clarabel"])
def test_xor_under_every_spelling_of_its_kernel(backend):
    X = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
    data, K = mq.Dataset(X, ["same", "same", "mixed", "mixed"]), (1 + X @ X.T) ** 2
    for kernel, points in ((mq.Polynomial(2, 1, 1), X), (lambda A, B: (1 + A @ B.T) ** 2, X), (K, K)):
        solution = mq.solve(dual(C=math.inf, kernel=kernel), data, backend)
        assert solution.alpha == pytest.approx([1 / 8] * 4)
        assert solution.objective == pytest.approx(1 / 4)
        assert solution.predict(points).tolist() == ["same", "same", "mixed", "mixed"]
    explicit = np.column_stack([X**2, 2**0.5 * X, 2**0.5 * X.prod(axis=1)])
    assert mq.solve(hard_margin(), mq.Dataset(explicit, data.y), backend).objective == pytest.approx(1 / 4)


@pytest.mark.parametrize("backend", ["auto", "active_set", "interior_point", "clarabel"])
def test_rounding_makes_no_support_vector(backend):
    X = [[1, 1], [2, 0], [0, 2.5], [3.5, 3], [4, 4], [5, 2], [3, 5], [2, 2]]
    solution = mq.solve(mq.formulations.soft_margin(C=1), mq.Dataset(X, [-1] * 4 + [1] * 4), backend)
    assert solution.status == "optimal" and (solution.alpha[solution.support] > 1e-9).all()
