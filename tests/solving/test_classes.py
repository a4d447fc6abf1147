"""Many classes, from the declaration to the certificate."""

import gc
import weakref
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris
from sklearn.svm import LinearSVC

import marginqp as mq
from marginqp.backends.base import Request
from marginqp.certify.composite.dual import DualPoint, DualProposal
from marginqp.certify.composite.primal import PrimalPoint
from marginqp.data.stacked import Stacked
from marginqp.formulations import CATALOGUE, crammer_singer, hinge, soft_margin, weston_watkins
from marginqp.results.candidate import Candidate
from marginqp.solvers.classes import newton as class_newton
from marginqp.solvers.classes import spaces as class_spaces
from marginqp.solving.judge import Judge
from tests.support import class_spellings as spellings
from tests.sweeps import classes as classes_sweep
from tests.sweeps import composite as composite_sweep
from tests.sweeps.cone import as_cone_programs

X, Y = (part[::4] for part in load_iris(return_X_y=True))
Y = np.where(X[:, 1] < 2.65, 3, Y)  # a fourth class, among two others
WEIGHTS = np.arange(len(Y)) % 5 * 0.7
DATA = mq.Dataset(X + np.array([0, 100, 0, 0]), Y, WEIGHTS)
RBF = mq.RBF(0.3)
NAMES = [name + side for name in ("crammer_singer", "weston_watkins") for side in ("", "_dual")]


def by_hand(name, solution):
    """The objective at C = 1, from the predictions alone."""
    f = solution.decision_function(DATA.X)
    hinges = np.maximum(1 + f - f[np.arange(len(Y)), Y][:, None], 0) * (Y[:, None] != np.arange(4))
    norm = (solution.w**2).sum() if solution.sample.linear else (solution.alpha * (f - solution.b)).sum()
    return norm / 2 + WEIGHTS @ (hinges.max(axis=1) if "crammer" in name else hinges.sum(axis=1))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", [None, RBF], ids=str)
@pytest.mark.parametrize("backend", ["auto", "smo", "active_set", "interior_point", "clarabel"])
def test_each_backend_gives_the_certified_classifier(name, kernel, backend):
    solution = mq.solve(CATALOGUE[name](kernel=kernel), DATA, backend)
    assert solution.status == "optimal" and solution.form == "composite form"
    assert by_hand(name, solution) == pytest.approx(solution.objective, rel=1e-6)
    assert solution.alpha.shape == solution.margins.shape == (len(Y), 4) and abs(solution.b.sum()) < 1e-6
    assert 0 < len(solution.support) < np.count_nonzero(WEIGHTS) and WEIGHTS[solution.support].all()
    if kernel is None:
        assert solution.w == pytest.approx(DATA.X.T @ solution.alpha, abs=1e-3)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", [None, RBF], ids=str)
def test_the_cone_route_gives_the_same_classifier(name, kernel):
    read = mq.solve(CATALOGUE[name](kernel=kernel), DATA)
    with as_cone_programs():
        cone = mq.solve(CATALOGUE[name](kernel=kernel), DATA)
    assert cone.status == "optimal" and cone.composite is None
    assert by_hand(name, cone) == pytest.approx(read.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "spelling"), [(name, each) for name, own in spellings.SAME_AS.items() for each in own], ids=str
)
@pytest.mark.parametrize("intercept", [True, False])
def test_any_spelling_goes_to_the_same_solver(name, spelling, intercept):
    task = spelling(intercept=intercept).on(DATA)
    own, built_in = task.reading.tables, CATALOGUE[name](intercept=intercept).on(DATA).reading.tables
    for table in ("upper", "ridge", "budget", "b_penalty"):
        assert getattr(own, table) == pytest.approx(getattr(built_in, table))
    solution = mq.solve(spelling(intercept=intercept), DATA)
    assert solution.status == "optimal"
    assert by_hand(name, solution) == pytest.approx(abs(solution.objective), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, "own") for name in ("penalised_b", "ordinal", "squared_hinges")]
    + [(name, "composite") for name in ("one_against_the_rest", "logistic_pairs")]
    + [(name, "cone") for name in ("softmax", "sparse_weights")],
)
def test_a_new_declaration_has_the_optimum_that_cvxpy_finds(name, route):
    formulation = getattr(spellings, name)()
    reading, solution = formulation.on(DATA).reading, mq.solve(formulation, DATA)
    assert route == ("cone" if reading is None else "own" if reading.tables else "composite")
    assert solution.status == "optimal" and solution.predict(X).shape == Y.shape
    assert solution.objective == pytest.approx(formulation.problem(DATA).solve("CLARABEL"), rel=1e-6)


def test_the_hard_margin_is_infeasible_where_the_classes_overlap():
    assert mq.solve(spellings.hard(kernel=RBF), DATA).status == "optimal"
    assert mq.solve(spellings.hard, mq.Dataset([[0], [1], [2], [3]], [0, 1, 2, 0])).status == "infeasible"


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_scores_are_liblinears(layout):
    wide = layout(np.hstack([X, np.eye(len(X), 60)]))
    for formulation, intercept in ((crammer_singer(intercept=False), False), (spellings.penalised_b, True)):
        peer = LinearSVC(multi_class="crammer_singer", fit_intercept=intercept, tol=1e-8, max_iter=10**6).fit(
            wide, Y
        )
        solution = mq.solve(formulation, mq.Dataset(wide, Y))
        assert solution.decision_function(wide) == pytest.approx(peer.decision_function(wide), abs=1e-5)
        assert mq.audit(peer, mq.Dataset(wide, Y), tol=1e-5).passed != intercept


@pytest.mark.parametrize("family", [crammer_singer, weston_watkins])
def test_two_classes_give_the_soft_margin_and_a_weight_repeats_a_row(family):
    two = mq.solve(hinge(C=2), mq.Dataset(X, Y == 1, WEIGHTS))
    many = mq.solve(family, mq.Dataset(X, Y == 1, WEIGHTS, kind="multiclass"))
    assert many.w @ [-1, 1] == pytest.approx(two.w, abs=1e-5)
    rows = np.repeat(np.arange(len(Y)), counts := np.arange(len(Y)) % 3)
    repeated, weighted = mq.Dataset(X[rows], Y[rows]), mq.Dataset(X, Y, counts)
    assert mq.solve(family, repeated).w == pytest.approx(mq.solve(family, weighted).w, abs=1e-5)


def test_a_kernel_forms_no_stacked_matrix_and_need_keep_no_values(monkeypatch):
    expected = mq.solve(crammer_singer(kernel=RBF(X, X)), mq.Dataset(X, Y))
    for name in ("X", "gram_matrix", "kernel_features"):
        monkeypatch.setattr(Stacked, name, None)
    monkeypatch.setattr(class_spaces, "_MOST_KEPT", 200)
    monkeypatch.setattr(class_newton, "_MOST_ORDER", 0)
    found = mq.solve(crammer_singer(kernel=RBF), mq.Dataset(X, Y), "active_set")
    assert found.status == "optimal"
    assert found.decision_function(X) == pytest.approx(expected.decision_function(RBF(X, X)), abs=1e-4)


def test_a_solution_frees_its_data():
    gc.disable()
    try:
        data = mq.Dataset(X, Y)
        alive = weakref.ref(data)
        assert mq.solve(crammer_singer, data).status == "optimal"
        del data
        assert alive() is None
    finally:
        gc.enable()


def test_the_checker_holds_multipliers_to_their_budget():
    """Weston and Watkins's multipliers are in each box, and have a dual value above the optimum."""
    task, optimum = crammer_singer(intercept=False).on(DATA), mq.solve(crammer_singer(intercept=False), DATA)
    other = mq.solve(weston_watkins(intercept=False), DATA)
    assert other.objective > 1.01 * optimum.objective
    a = task.reading.tables.multipliers(task.composite, -other.alpha[WEIGHTS > 0])
    point, none = (
        PrimalPoint.at(task.composite, task.sample, optimum.w.T.ravel(), np.zeros(0)),
        np.zeros(0, int),
    )
    assert DualPoint.of(DualProposal(a, none, np.zeros(0), none), point).lower <= optimum.objective
    assert point.upper == pytest.approx(by_hand("crammer_singer", optimum), rel=1e-12)


@pytest.mark.parametrize("name", ["crammer_singer", "weston_watkins_dual"])
def test_each_wrong_part_of_an_answer_fails_its_check(name):
    formulation = CATALOGUE[name]()
    right = mq.solve(formulation, DATA, tol=1e-10)
    parts, row = {"w": right.w, "b": right.b, "alpha": right.alpha}, right.support[0]
    own_entry = right.alpha.copy()
    own_entry[row, Y[row]] *= 2
    wrong = {
        "complementary_slackness": {"b": right.b + np.array([0.1, 0, 0, 0])},
        "stationarity": {"alpha": right.alpha / 2},
        "dual_feasibility": {"alpha": own_entry},
        "duality_gap": {"w": right.w[:, ::-1]},
    }
    assert mq.audit(formulation, DATA, **parts).passed
    assert mq.audit(formulation, DATA, w=right.w, b=right.b + 5).passed
    for check, change in wrong.items():
        grade = mq.audit(formulation, DATA, **parts | change)
        assert check in grade.failures and grade.lower <= right.objective * (1 + 1e-9)
        assert grade.upper >= right.objective * (1 - 1e-9) and grade.summary().startswith("Not certified")
    assert mq.audit(formulation, DATA, **parts | wrong["dual_feasibility"]).checks[
        "dual_feasibility"
    ].rows == (row,)


def test_a_misread_maximum_is_caught_by_the_declaration():
    task, other = crammer_singer().on(DATA), weston_watkins().on(DATA)
    misread = replace(task, reading=replace(task.reading, composite=other.composite))
    terms = mq.solve(weston_watkins, DATA).terms
    verdict = Judge(misread, Request()).audit(Candidate("", multipliers=terms.multipliers, theta=terms.theta))
    assert "not the problem that was read" in verdict.certificate.note and verdict.status == "inaccurate"


def test_hostile_instances_get_no_false_bound():
    for family in (crammer_singer(), crammer_singer(kernel="rbf")):  # so that no time limit goes on compiling
        mq.solve(family, DATA)
    counts, certified, faults = composite_sweep.survey(range(10), classes_sweep.instance)
    assert not faults and certified.total() > counts.total() / 3


@spellings.many
def unweighted(m):
    return spellings.minimise(m, cp.sum(cp.pos(1 - m.indicator - m.margins)))


@spellings.many
def one_column(m):
    return cp.Problem(cp.Maximize(-m.gram_form(m.alpha[:, 0])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mq.solve(soft_margin, DATA), "has 4 classes.*crammer_singer.*MarginClassifier"),
        (lambda: mq.solve(crammer_singer, mq.Dataset(X, Y == 0)), 'kind="multiclass"'),
        (lambda: mq.Dataset(X, X[:, 0]), 'kind="regression"'),
        (lambda: mq.Dataset(X, Y, Y != 2), "Class 2 has no weight"),
        (lambda: mq.solve(unweighted, DATA), "never reads m.weights"),
        (lambda: mq.solve(one_column, DATA), "one for each row and class"),
        (lambda: mq.solve(spellings.sparse_weights(kernel="rbf"), DATA), "cannot take a kernel"),
        (lambda: mq.audit(crammer_singer, DATA, w=np.ones(4)), "Give 4 x 4"),
        (lambda: mq.worked(mq.solve(crammer_singer, DATA)), "needs two classes"),
    ],
)
def test_a_mismatch_says_what_to_pass(call, message):
    with pytest.raises(mq.InputError, match=message):
        call()
