"""The audit against faulty backends, and against answers from elsewhere."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.svm import SVC, LinearSVC

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, hulls, logistic, maximin, soft_margin
from tests.support.cases import CASES, case_data
from tests.support.generators import dense
from tests.sweeps import extremes

X, Y = dense(120, 4, seed=3)
DATA = mq.Dataset(X + 0.5, Y)


@dataclass
class Faulty(mq.Backend):
    spoil: object
    name = "faulty"

    def attempts(self, task, request):
        yield self.spoil(next(mq.InteriorPointBackend().attempts(task, request)), task)


def with_wrong_C(candidate, task):
    other = task.formulation.replace(C=1.1 * task.formulation.parameters["C"]).on(task.sample.data)
    return next(mq.InteriorPointBackend().attempts(other, mq.Request()))


@pytest.mark.parametrize("formulation", [soft_margin(C=1), hinge(C=1), dual(C=1), logistic(C=1)], ids=str)
@pytest.mark.parametrize(
    ("spoil", "status", "failure"),
    [
        (lambda c, _: c, "optimal", None),
        (lambda c, _: replace(c, w=c.w * np.nan), "failed", "duality_gap"),
        (lambda c, _: replace(c, w=c.w * 1.01), "inaccurate", "stationarity"),
        (lambda c, _: replace(c, b=-c.b), "inaccurate", "complementary_slackness"),
        (lambda c, _: replace(c, alpha=None), "optimal", None),
        (lambda c, _: replace(c, alpha=None, w=c.w * 1.01), "inaccurate", "duality_gap"),
        (lambda c, _: replace(c, alpha=c.alpha[1:]), "failed", "duality_gap"),
        (with_wrong_C, "inaccurate", "duality_gap"),
        (lambda c, _: mq.Candidate("infeasible"), "failed", "duality_gap"),
        (lambda c, _: 1 / 0, "failed", "duality_gap"),
    ],
    ids=[
        "honest",
        "nan",
        "w",
        "b",
        "no alpha",
        "no alpha and a wrong w",
        "shape",
        "C",
        "infeasible",
        "exception",
    ],
)
def test_faulty_backends_are_caught(formulation, spoil, status, failure):
    solution = mq.solve(formulation, DATA, Faulty(spoil))
    assert solution.status == status
    assert solution.certificate.passed if failure is None else failure in solution.certificate.failures
    best = mq.solve(formulation, DATA).objective
    assert solution.certificate.lower <= best <= solution.certificate.upper


@pytest.mark.parametrize("name", ["textbook", "micro-units", "cancer-raw-hard"])
def test_a_false_infeasible_is_not_believed(name):
    solution = mq.solve(hard_margin(), case_data(name), Faulty(lambda *_: mq.Candidate("infeasible")))
    assert (solution.status, solution.claimed_status) == ("failed", "infeasible")


@pytest.mark.parametrize(("factor", "failure"), [(0.99, "primal_feasibility"), (1.01, "duality_gap")])
def test_a_hard_margin_at_the_wrong_scale_is_not_repaired(factor, failure):
    grade = mq.audit(hard_margin(), case_data("textbook"), w=np.array([-2, 2]) * factor, b=factor)
    assert failure in grade.failures
    assert mq.audit(maximin(), case_data("textbook"), w=np.array([-2, 2]) * factor, b=factor).passed


def test_w_is_pinned_down_where_the_objective_hardly_depends_on_it():
    case, data = CASES["iris-tiny-C"], case_data("iris-tiny-C")
    grade = mq.audit(soft_margin(C=case["C"]), data, w=np.array(case["w"]) * 1.01, b=0)
    assert grade.gap < 1e-8
    assert grade.failures == ["stationarity"]


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["status"] == "optimal"])
def test_each_half_alone_passes(name):
    case, data = CASES[name], case_data(name)
    formulation = hard_margin() if case["C"] is None else soft_margin(C=case["C"])
    solution = mq.solve(formulation, data)
    assert mq.audit(formulation, data, w=solution.w, b=solution.b).passed
    recovered = mq.audit(formulation, data, alpha=solution.alpha)
    assert recovered.passed
    assert recovered.solution.w == pytest.approx(case["w"], rel=1e-5, abs=1e-9)


def test_the_distance_from_optimal_and_the_rows_are_named():
    solution = mq.solve(soft_margin(C=1), DATA)
    w, b = solution.w * 1.2, solution.b
    grade = mq.audit(soft_margin(C=1), DATA, w=w, b=b)
    value = w @ w / 2 + np.maximum(0, 1 - DATA.y * (DATA.X @ w + b)).sum()
    assert grade.gap == pytest.approx(1 - solution.objective / value)

    alpha = solution.alpha.copy()
    row = int(np.argmax(alpha))
    alpha[row] = 3
    check = mq.audit(dual(C=1), DATA, alpha=alpha).checks["dual_feasibility"]
    assert (check.passed, check.worst_row) == (False, row)
    assert str(row) in mq.audit(dual(C=1), DATA, alpha=alpha).summary()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear", C=2, tol=1e-9),
        SVC(class_weight="balanced", tol=1e-9),
        SVC(kernel=lambda A, B: sp.csr_array(A @ B.T).toarray(), tol=1e-9),
        SVC(kernel="poly", degree=2, coef0=1, tol=1e-9),
        LogisticRegression(C=3, tol=1e-12, max_iter=5000, class_weight="balanced"),
        LinearSVC(loss="hinge", fit_intercept=False, tol=1e-9, max_iter=10**6),
        LinearSVC(fit_intercept=False, tol=1e-9),
    ],
)
def test_fitted_models(model, layout):
    weights = np.arange(len(Y)) % 3
    data = mq.Dataset(X, Y, weights)
    model = clone(model).fit(layout(X), Y, sample_weight=weights)
    assert mq.audit(model, data, tol=1e-4).passed
    assert not mq.audit(model.set_params(C=model.C / 50), data, tol=1e-4).passed


def test_scikit_learn_is_not_taken_as_a_reference():
    X, y = load_breast_cancer(return_X_y=True)
    assert mq.audit(SVC(kernel="linear").fit(X, y), mq.Dataset(X, y)).gap > 1e-3
    grade = mq.audit(LinearSVC(loss="hinge", max_iter=10**6).fit(DATA.X, Y), DATA)
    assert not grade.passed
    assert "penalises the intercept" in grade.note


@pytest.mark.parametrize("gap", [1e-6, 1e-12, 2**-52])
def test_hulls_that_nearly_touch_are_never_called_not_separable(gap):
    def status(offset):
        points = [[0, 1], [2, 1], [1, 1 + offset], [1, 3], [1, -2]]
        return mq.solve(hard_margin(), mq.Dataset(points, [0, 0, 1, 1, 0])).status

    assert status(gap) != "not_separable"
    assert status(0) == status(-gap) == "not_separable"


def test_a_witness_survives_a_column_that_is_a_rounded_sum():
    points = np.round(X[:, :2], 1)
    data = mq.Dataset(np.column_stack([points, points.sum(axis=1)]), np.arange(len(Y)) % 2)
    assert mq.solve(hard_margin(), data).witness.exact


@pytest.mark.parametrize("kernel", [mq.Polynomial(2), lambda A, B: (A @ B.T + 1) ** 2])
def test_witnesses_in_feature_space(kernel):
    data = mq.Dataset(np.arange(6.0)[:, None], [0, 1] * 3)
    solution = mq.solve(dual(C=math.inf, kernel=kernel), data)
    assert solution.status == "not_separable"
    assert (np.asarray(solution.witness) * data.y) @ data.X ** np.arange(3) == pytest.approx(0, abs=1e-6)
    assert mq.solve(dual(C=math.inf, kernel=mq.RBF(1)), data).status == "optimal"


def test_hulls_that_meet_have_distance_zero():
    solution = mq.solve(hulls(), DATA)
    assert (solution.status, solution.objective, solution.w.any()) == ("optimal", 0, False)
    assert not mq.audit(hulls(), case_data("textbook"), w=[0, 0], b=0).passed


def test_extreme_instances_draw_no_wrong_verdict():
    counts, faults = extremes.survey(range(240), ["auto", "active_set", "clarabel"])
    assert faults == []
    assert counts["auto"]["optimal"] + counts["auto"]["not_separable"] == 240


def test_the_exact_judge_sees_a_wrong_verdict():
    solution = mq.solve(hard_margin(), case_data("textbook"))
    proof = mq.prove(solution)
    assert extremes.fault(solution, proof) is None
    assert extremes.fault(replace(solution, objective=4.001), proof) == "wrong optimal"
    assert extremes.fault(replace(solution, status=mq.Status.NOT_SEPARABLE), proof) == "wrong not_separable"


def test_a_model_that_chose_its_own_C():
    model = LogisticRegressionCV(Cs=[0.1, 1], l1_ratios=[0], tol=1e-10, max_iter=1000).fit(X, Y)
    assert mq.audit(model, mq.Dataset(X, Y), tol=1e-6).passed


def test_a_kernel_answer_with_w_zero():
    points = np.eye(4)[np.arange(120) % 4]
    solution = mq.solve(dual(C=1000, kernel=mq.RBF(0.3)), mq.Dataset(points, np.arange(120) < 8))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(16_000))


@pytest.mark.parametrize("backend", ["auto", "smo"])
def test_alpha_and_b_alone_reproduce_a_kernel_objective(backend):
    data, kernel = mq.Dataset(*dense(1200, 6)), mq.RBF(2)
    solution = mq.solve(dual(C=1000, kernel=kernel), data, backend)
    scores = kernel(data.X, data.X) @ (solution.alpha * data.y)
    loss = np.maximum(0, 1 - data.y * (scores + solution.b)).sum()
    assert (solution.alpha * data.y) @ scores / 2 + 1000 * loss == pytest.approx(solution.objective, rel=2e-8)


@pytest.mark.parametrize("offset", [1e3, 1e5, 1e7])
def test_a_rounded_kernel_gives_no_false_witness(offset):
    cancer = case_data("cancer-raw-hard")
    for points, y in ((offset + np.arange(4.0)[:, None], [0, 0, 1, 1]), (cancer.X[::4], cancer.y[::4])):
        for backend in ("auto", Faulty(lambda *_: mq.Candidate("infeasible"))):
            solution = mq.solve(hard_margin(kernel=points @ points.T), mq.Dataset(points, y), backend)
            assert solution.status != "not_separable"


def test_the_bounds_do_not_cross_over_many_equal_columns():
    data = mq.Dataset(np.random.default_rng(0).integers(0, 2, (12, 60_000)), np.arange(12) % 2)
    for C in np.geomspace(1e-6, 1, 12):
        solution = mq.solve(soft_margin(C=C), data, "interior_point")
        assert solution.route == ("interior_point (barrier, crossover): optimal",)


@pytest.mark.parametrize("seed", [4, 898])
def test_kernel_bounds_allow_for_rounding(seed):
    formulation, data = extremes.instance(seed)
    kernel = mq.RBF(10.0 ** (seed % 5 - 2) / data.X.var(axis=0).sum())
    C = formulation.parameters.get("C", math.inf)
    solution = mq.solve(dual(C=min(C, 1000), kernel=kernel), data)
    proof = mq.prove(solution)
    assert solution.certificate.lower <= proof.upper
    assert solution.certificate.upper >= proof.lower
