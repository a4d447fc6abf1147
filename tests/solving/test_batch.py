"""Pairs of classes that are solved as a batch get the answers that each would get alone."""

import pickle
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import marginqp as mq
from marginqp.certify.composite import plain
from marginqp.declare import rowwise
from marginqp.formulations import CATALOGUE
from marginqp.sklearn import FitError, MarginClassifier, estimator
from marginqp.studies.path import folds, paths
from tests.support.generators import gaussians
from tests.support.restated import hinge_form
from tests.sweeps import batch as batch_sweep

X, Y = load_wine(return_X_y=True)
X = scale(X[:, :4])
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y))


def is_batched(model):
    return isinstance(model.certificate_.parts, plain.Certificates)


def both_ways(monkeypatch, formulation, *arguments, **settings):
    model = MarginClassifier(formulation, decision_function_shape="ovo", **settings).fit(X, Y, *arguments)
    with monkeypatch.context() as patch:
        patch.setattr(estimator, "solve_batch", lambda *_: [None])
        alone = MarginClassifier(formulation, decision_function_shape="ovo", **settings).fit(X, Y, *arguments)
    assert model.decision_function(X) == pytest.approx(alone.decision_function(X), abs=1e-5)
    for own, other in zip(model.certificate_, alone.certificate_, strict=True):
        assert own.passed
        assert own.lower <= other.upper
        assert other.lower <= own.upper
    return model


def row_wise_entries():
    y, names = np.array([-1.0, 1.0]), [n for n, family in CATALOGUE.items() if family.kind == "two_class"]
    return [n for n in names if rowwise.read_row_wise(CATALOGUE[n](), y, np.ones(2), {}, pure=True)]


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.full(len(Y), 2.5)], ids=["none", "uneven", "equal"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("name", row_wise_entries())
def test_a_catalogue_entry_that_reads_as_row_wise_is(name, kernel, weights, monkeypatch):
    assert is_batched(both_ways(monkeypatch, name, weights, kernel=kernel))


def test_the_common_entries_are_row_wise():
    assert {"dual", "soft_margin", "hinge", "squared_hinge", "pinball"} <= set(row_wise_entries())


def declared(loss):
    @mq.formulation
    def own(m):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss(m, cp.pos(1 - m.margins))))

    return own


@pytest.mark.parametrize(
    ("loss", "together"),
    [
        (lambda m, hinges: cp.sum(hinges), True),
        (lambda m, hinges: np.where(m.y > 0, 3.0, 1.0) @ cp.square(hinges), True),
        (lambda m, hinges: m.extra["cost"] @ hinges, True),
        (lambda m, hinges: 50 * cp.sum(hinges) / m.n, False),
        (lambda m, hinges: 50 * cp.mean(hinges), False),
        (lambda m, hinges: np.where(m.y > 0, np.mean(m.y < 0), np.mean(m.y > 0)) @ hinges, False),
        (lambda m, hinges: m.extra["cost"] / m.extra["cost"].mean() @ hinges, False),
        (lambda m, hinges: np.linspace(1, 2, m.n) @ hinges, False),
        (lambda m, hinges: cp.sum(hinges[:20]) + 2 * cp.sum(hinges[20:]), False),
        (lambda m, hinges: cp.sum(hinges) + m.y @ (0 * m.margins + 1), False),
        (lambda m, hinges: cp.sum(hinges) * (2 if m.n < 200 else 1), False),
    ],
)
def test_a_declaration_is_shared_only_if_it_treats_rows_alike(loss, together, monkeypatch):
    model = both_ways(monkeypatch, declared(loss), None, {"cost": 1.0 + WEIGHTS}, kernel="rbf")
    assert is_batched(model) == together


def dual_of(m, combined=lambda a: a):
    a = m.alpha
    objective = cp.sum(a) - m.gram_form(combined(a)) / 2
    return cp.Problem(cp.Maximize(objective), [a >= 0, a <= 1, *m.balanced(a)])


@mq.formulation
def doubled_combination(m):
    return dual_of(m, lambda a: a if m.n > 200 else 2 * a)


@mq.formulation
def doubled_w(m):
    m.w_is_multiplier(1 if m.n > 200 else 2)
    return dual_of(m)


@mq.formulation
def no_classifier_on_few_rows(m):
    if m.n <= 200:
        m.no_classifier("There are too few rows.")
    return dual_of(m)


@pytest.mark.parametrize("formulation", [doubled_combination, doubled_w], ids=str)
def test_what_the_tree_does_not_show_must_be_alike_too(formulation, monkeypatch):
    assert not is_batched(both_ways(monkeypatch, formulation, kernel="linear"))


def test_a_pair_with_no_classifier_gets_none():
    with pytest.raises(FitError, match="too few rows"):
        MarginClassifier(no_classifier_on_few_rows, kernel="linear").fit(X, Y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_users_dual_is_shared(kernel, monkeypatch):
    assert is_batched(both_ways(monkeypatch, mq.formulation(lambda m: dual_of(m)), kernel=kernel))


@pytest.mark.parametrize("tol", [Fraction(1, 10**6), np.longdouble(1e-6), np.float16(1e-3)], ids=repr)
def test_the_tolerance_is_any_real_number(tol):
    assert is_batched(MarginClassifier(tol=tol).fit(X, Y))


def test_b_is_the_middle_of_its_interval_when_the_weights_balance_to_rounding():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        y = np.arange(301 + seed % 8) < 150
        points = gaussians(y, 5, 0.5, rng)
        model = MarginClassifier(C=1e-3, class_weight="balanced").fit(points, y)
        # Every row is on its upper bound, so b may go either way until some margin reaches 1.
        f = model.decision_function(points)
        assert f[y].max() == pytest.approx(-f[~y].min())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:overflow")
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("C", [1.3e-315, 1e-310])
def test_bounds_hold_where_the_objective_underflows(C, kernel):
    formulation = declared(lambda m, _: C * cp.sum(cp.pos(0.3 - m.margins)))
    found = MarginClassifier(formulation, kernel=kernel).fit(X[:42], np.arange(42) % 2).certificate_
    at_zero = 42 * Fraction(C) * Fraction(0.3)  # the optimum is less by about C^2
    assert found.lower < at_zero <= found.upper


@pytest.mark.filterwarnings("error")
def test_labels_whose_sum_overflows_give_no_warning():
    assert MarginClassifier().fit(X, np.float16(20_000 * Y)).classes_.tolist() == [0, 20_000, 40_000]


def test_a_misreading_is_caught_by_the_declaration(monkeypatch):
    true = rowwise.RowWise.losses.func
    monkeypatch.setattr(
        rowwise.RowWise, "losses", property(lambda self: true(self) * [[1], [1], [1.01], [1]])
    )
    for name in ("dual", "hinge", "soft_margin"):
        assert not is_batched(both_ways(monkeypatch, name, kernel="rbf"))


def test_a_pair_that_fails_is_solved_alone(monkeypatch):
    true = plain.Certificates.passed
    monkeypatch.setattr(plain.Certificates, "passed", lambda self: true(self) & [True, False, True])
    assert not is_batched(both_ways(monkeypatch, "dual", kernel="linear"))


def test_pairs_in_several_batches_and_far_from_the_origin(monkeypatch):
    whole = MarginClassifier(kernel="linear").fit(X + 1e6, Y)
    monkeypatch.setattr(estimator.pairs, "_MOST_ROWS", 1)
    split = MarginClassifier(kernel="linear").fit(X + 1e6, Y)
    assert is_batched(whole)
    assert split.intercept_ == pytest.approx(whole.intercept_, rel=1e-9)
    near = MarginClassifier(kernel="linear").fit(X, Y).decision_function(X)
    assert split.decision_function(X + 1e6) == pytest.approx(near, abs=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("formulation", [CATALOGUE["soft_margin"], hinge_form], ids=str)
def test_the_values_of_a_path_share_each_fold(formulation, kernel, monkeypatch):
    data, fitted = mq.Dataset(X * [1, 10, 100, 1] + 500, Y == 1, WEIGHTS).standardized(), []
    settings = {"C": [0.01, 1, 100], "kernel": kernel, "scoring": "roc_auc"}

    def recorded(*arguments):
        fitted.append(folds.fitted_in_batch(*arguments))
        return fitted[-1]

    monkeypatch.setattr(paths, "fitted_in_batch", recorded)
    together = mq.path(formulation, data, **settings)
    found = together.cv_error, together.cv_score
    assert [len(each) for each in fitted] == [3] * 5
    monkeypatch.setattr(paths, "fitted_in_batch", lambda *_: {})
    alone = mq.path(formulation, data, **settings)
    assert np.array(found) == pytest.approx(np.array([alone.cv_error, alone.cv_score]))


def test_the_certificates_survive_a_pickle():
    before = MarginClassifier().fit(X, Y).certificate_
    after = pickle.loads(pickle.dumps(before))
    assert after.to_dict() == before.to_dict()
    assert after.lower <= sum(part.upper for part in after)
    assert len(after.parts[1:]) == 2


@pytest.mark.parametrize("first", [0, 20])
def test_hostile_instances_get_no_false_bound(first):
    counts, certified, faults = batch_sweep.survey(range(first, first + 20))
    assert not faults
    assert certified.total() > counts.total() / 4


def test_the_sweep_sees_a_bound_that_is_too_tight(monkeypatch):
    monkeypatch.setattr(plain, "outward", lambda low, high: (low + 1e-11 * abs(low), high))
    assert batch_sweep.survey(range(10))[2]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_wrong_answer_is_not_certified(kernel, monkeypatch):
    with batch_sweep.spoiled(1e-4, np.random.default_rng(0)):
        assert not is_batched(both_ways(monkeypatch, "dual", kernel=kernel))
