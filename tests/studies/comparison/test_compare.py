"""The grid, its verdicts and its ranking."""

import math
import threading

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, logistic, maximin, soft_margin, squared_hinge
from marginqp.studies.comparison.pickling import digest_of
from marginqp.studies.comparison.ranking import (
    SHIFT,
    shifted_geometric_mean,
    standings,
    time_to_reach,
    timings,
)
from marginqp.studies.comparison.rows import Row
from marginqp.studies.comparison.suites import SUITES, suite
from tests.support import mock_solvers as mocks
from tests.support.cases import CASES, case_data
from tests.support.generators import blobs

XOR = mq.Dataset([[0, 0], [1, 1], [0, 1], [1, 0]], [1, 1, -1, -1])


def test_the_frame_has_a_row_for_each_run():
    formulations = [soft_margin(C=1), hinge(C=1), dual(C=1)]
    result = mq.compare(formulations, {"a": blobs()}, backends=["clarabel", "piqp", "smo"], time_limit=10)
    frame = result.to_frame()
    assert len(frame) == 3 * (4 + 4 + 3)
    assert not frame.duplicated(["formulation", "backend", "mode", "tol"]).any()
    assert set(frame.status) == set(frame.claimed_status) == {"optimal"}
    assert (frame.gap <= frame.tol).all()
    exact = mq.solve(soft_margin(C=1), blobs()).objective
    assert (abs(frame.objective - exact) <= 2 * frame.tol * exact).all()
    assert frame.seconds.to_numpy() == pytest.approx(frame.compile_seconds + frame.solve_seconds)
    assert (frame[["seconds", "audit_seconds", "peak_mib", "iterations"]] > 0).all().all()
    assert result.passed and not result.false_claims
    assert result.machines[0]["versions"]["cvxpy"] == cp.__version__
    assert set(frame.host) == {result.machines[0]["host"]}
    assert len(result.times()) == 3 * 5 * 3
    assert {standing.problems for standing in result.ranking} == {1}  # three forms of one model


def test_a_users_formulation_and_kernel_reach_the_worker():
    power = 2

    @mq.formulation
    def squares(m, C=1.0):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum(cp.pos(1 - m.margins) ** power)))

    formulations = {"own": squares(C=2), "kernel": dual(kernel=lambda X, Z: (1 + X @ Z.T) ** power)}
    rows = mq.compare(formulations, blobs(), ["clarabel"], accuracies=1e-6, modes="driven").rows
    known = squared_hinge(C=2), dual(kernel=mq.Polynomial(2))
    assert [row.objective for row in rows] == pytest.approx([mq.solve(f, blobs()).objective for f in known])


@pytest.mark.parametrize("family", [soft_margin, dual])
def test_a_claim_is_false_only_on_evidence(family):
    gives_up = mq.contender(lambda X: {"w": np.zeros(3), "b": 0, "status": "user_limit"}, name="gives_up")
    different = mq.contender(mocks.says_zero, name="different", different_problem="ignores the loss")
    nan = mq.contender(lambda X: (np.full(3, np.nan), 0), name="nan")
    backends = [
        mocks.right,
        mocks.slightly_off,
        gives_up,
        different,
        mocks.says_zero,
        mocks.says_infeasible,
        nan,
    ]
    result = mq.compare(family(C=1), blobs(), backends)
    rows = {row.backend: row for row in result.rows}
    assert [row.backend for row in result.false_claims] == ["says_zero", "says_infeasible", "nan"]
    assert rows["right"].status == "optimal" and rows["right"].gap < 1e-9  # though it gave no alpha
    assert rows["slightly_off"].status == "inaccurate" and 1e-6 < rows["slightly_off"].gap < 1e-3
    optimum = mq.solve(soft_margin(C=1), blobs()).objective
    assert rows["says_zero"].optimum == pytest.approx(optimum)
    assert "objective 24," in rows["says_zero"].evidence
    assert [standing.backend for standing in result.ranking[:2]] == ["right", "slightly_off"]
    assert "different solves a different problem: it ignores the loss" in str(result)


def test_the_audits_own_witness_earns_a_solver_nothing():
    backends = [mq.contender(f, hard_margin=True) for f in (mocks.says_zero, mocks.says_infeasible)]
    liar, honest = mq.compare(hard_margin(), XOR, backends).rows
    assert liar.status == honest.status == "not_separable"
    assert (liar.false_claim, liar.accuracy) == (True, math.inf)
    assert (honest.false_claim, honest.accuracy) == (False, 0)


def test_the_cone_programs_optimum_of_zero_is_no_false_claim():
    (row,) = mq.compare(maximin(), XOR, "clarabel", modes="as shipped").rows
    assert (row.claimed_status, row.status, row.false_claim) == ("optimal", "not_separable", False)


def test_the_ill_conditioned_suite_exposes_solvers_as_shipped():
    datasets = suite("ill_conditioned")
    tiny, huge = datasets["separable, units 1e-6"], datasets["separable, units 1e6"]
    result = mq.compare(hard_margin(), {"tiny": tiny, "huge": huge}, ["osqp", "clarabel"], modes="as shipped")
    found = {(row.dataset, row.backend, row.claimed_status): row for row in result.false_claims}
    assert {("tiny", "osqp", "infeasible"), ("huge", "clarabel", "optimal")} <= set(found)
    # Neither the audit nor the reference is needed to see it: a plane for unit-sized data, rescaled.
    problem = hard_margin().problem(mq.Dataset(tiny.X * 1e6, tiny.y))
    optimum = problem.solve(solver="CLARABEL")
    assert found["tiny", "osqp", "infeasible"].optimum == pytest.approx(optimum * 1e12, rel=1e-6)
    assert found["huge", "clarabel", "optimal"].objective > 1.01 * optimum * 1e-12


def test_a_huge_price_of_slack_does_not_make_a_right_plane_false():
    case = CASES["two-points"]
    nearly = mq.contender(lambda X: ([1 - 1e-6], -2 + 2e-6), name="nearly")
    (row,) = mq.compare(soft_margin(C=1e9), case_data("two-points"), nearly, accuracies=1e-9).rows
    assert row.objective > 100 * case["objective"] and not row.false_claim


def test_libsvm_and_liblinear_are_graded_on_the_declared_problem():
    data = blobs()
    shifted = mq.Dataset(data.X + 30, data.y, np.resize([1, 2, 0], data.n))
    formulations = [dual(kernel=mq.RBF(0.5)), soft_margin(), hard_margin()]
    formulations += [family(C=0.5, intercept=False) for family in (hinge, squared_hinge, logistic)]
    rows = mq.compare(formulations[:3], shifted, ["libsvm", "liblinear"], accuracies=1e-4).rows
    by_libsvm = [row for row in rows if row.backend == "libsvm"]
    assert [row.ended for row in by_libsvm] == ["finished"] * 4 + ["declined"] * 2
    assert all(row.gap < 1e-2 for row in by_libsvm[:4]) and by_libsvm[1].gap < 1e-4
    penalised = next(row for row in rows if row.backend == "liblinear" and row.ended == "finished")
    assert penalised.different_problem == "penalises the intercept" and not penalised.false_claim
    assert penalised.gap > 1e-2
    rows = mq.compare(formulations[3:], data, "liblinear", accuracies=1e-6, modes="driven").rows
    assert [(row.status, row.different_problem) for row in rows] == [("optimal", "")] * 3


def test_a_contender_is_a_backend_for_solve_too():
    @mq.contender
    def by_gram(K, y, C):
        found = mq.solve(
            dual(C=C), mq.Dataset(y[:, None] * 0 + np.linalg.cholesky(K + 1e-13 * np.eye(len(y))), y)
        )
        return {"alpha": found.alpha, "iterations": 7}

    solution = mq.solve(dual(C=1, kernel=mq.RBF(1.0)), blobs(), by_gram, tol=1e-6)
    assert (solution.status, solution.iterations) == ("optimal", 7)
    assert "`intercept`" in mq.solve(dual(intercept=False), blobs(), by_gram).message
    assert "Return (w, b)" in mq.solve(dual(), blobs(), mq.contender(lambda X: 3)).message
    with pytest.raises(mq.InputError, match="`data`, which nothing fills"):
        mq.contender(lambda data: None)


def test_backends_of_one_name_stay_apart():
    rows = mq.compare(dual(), blobs(), ["osqp", "osqp"], modes="as shipped", repeats=2).rows
    assert [(row.backend, row.repeat) for row in rows] == [
        (b, r) for r in (0, 1) for b in ("osqp", "osqp #2")
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"datasets": "nonsense"}, "Unknown suite"),
        ({"datasets": {"a": "train.csv"}}, "mq.read"),
        ({"datasets": {}}, "at least one data set"),
        ({"formulations": []}, "at least one formulation"),
        ({"formulations": [len]}, "@mq.formulation"),
        ({"backends": ["nonsense"]}, "libsvm"),
        ({"time_limit": 0}, "time_limit"),
        ({"memory_limit": -1}, "memory_limit"),
        ({"repeats": 1.5}, "whole number"),
        ({"repeats": 10**7}, "limit is 1,000,000"),
        ({"accuracies": [2]}, "accuracy"),
        ({"modes": "fast"}, "modes"),
        ({"executor": 4}, "workers="),
        ({"backends": [lambda X, lock=threading.Lock(): None]}, "cannot be sent"),  # noqa: B008
        ({"formulations": mq.formulation(lambda m: cp.Problem(cp.Maximize(cp.sum_squares(m.w))))}, "convex"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(mq.InputError, match=words):
        mq.compare(**{"formulations": dual(), "datasets": blobs(), "backends": "clarabel"} | arguments)


@pytest.mark.parametrize("name", SUITES)
def test_suites_are_seeded(name):
    first, again, other = (digest_of(suite(name, seed)) for seed in (0, 0, 1))
    assert first == again != other


def run(seconds, accuracy=0.0, **fields):
    names = {"dataset": "a", "formulation": "f", "backend": "b", "mode": "driven", "tol": 1e-6}
    return Row(row=0, repeat=0, n=1, d=1, seconds=seconds, accuracy=accuracy, **names | fields)


def test_the_time_to_an_accuracy_is_the_median_at_the_loosest_setting_that_reaches_it():
    rows = [run(t, 1e-4, tol=1e-3) for t in (1, 2, 9)] + [run(t, 1e-7) for t in (5, 4, 6)]
    assert [time_to_reach(rows, accuracy).seconds for accuracy in (1e-3, 1e-6, 1e-9)] == [2, 5, math.inf]
    assert time_to_reach([run(1, ended="time_limit")], 1e-3).seconds == math.inf
    assert time_to_reach([*rows, run(0.1, tol=1e-9)], 1e-3)[:3] == (2, 1, 9)  # more settings win nothing


def test_solving_more_outranks_solving_sooner():
    rows = [run(1e-3, backend="hasty"), run(1e-3, 1.0, backend="hasty", dataset="b", false_claim=True)]
    rows += [run(1.0 - SHIFT, backend="sure"), run(4.0 - SHIFT, backend="sure", dataset="b")]
    sure, hasty = standings(rows, [timings(rows, 1e-6, {})], penalty=10)
    assert (sure.success, hasty.success, hasty.false_claims) == ((1.0,), (0.5,), 1)
    assert sure.seconds[0] == pytest.approx(2 - SHIFT)


@given(st.lists(st.floats(0, 100) | st.just(math.inf), min_size=1), st.floats(0.1, 100))
def test_the_mean_lies_between_the_charged_times(times, penalty):
    charged = np.minimum(times, penalty)
    assert charged.min() - 1e-9 <= shifted_geometric_mean(times, penalty) <= charged.max() + 1e-9
