"""Every installed backend goes through the conformance suite, and so do mocks with known faults."""

from dataclasses import replace

import numpy as np
import pytest

import marginqp as mq
from marginqp.studies.comparison import known_answers
from marginqp.studies.comparison.conformance import outcome_of
from marginqp.studies.comparison.rows import Row
from tests.support import mock_solvers as mocks

OURS = ["auto", "interior_point", "active_set", "smo"]


@pytest.mark.parametrize("backend", OURS)
def test_our_solvers_conform(backend):
    result = mq.conformance(backend, tol=1e-9, time_limit=60)
    assert result.passed and result.counts["right"] >= 36, str(result)


def test_the_subgradient_rule_is_slow_but_never_wrong():
    counts = mq.conformance(mq.Subgradient(passes=2000), tol=1e-1, time_limit=60).counts
    assert counts["wrong"] == 0 and counts["right"] >= 10


@pytest.mark.parametrize("backend", sorted({*mq.installed_backends(), "libsvm"} - {*OURS, "subgradient"}))
def test_outside_solvers_get_each_basic_case_right_or_decline_it(backend):
    """Some make false claims on the stress cases, which is theirs to mend."""
    result = mq.conformance(backend, time_limit=60)
    assert all(trial.stress for trial in result.failures), str(result)
    assert result.counts["right"] >= 25 or backend == "scipy"  # it takes LPs alone


def test_liblinear_fails_only_where_the_intercept_matters():
    trials = mq.conformance("liblinear", time_limit=60).trials
    assert {trial.outcome for trial in trials if trial.case == "no intercept"} == {"right"}
    assert {trial.outcome for trial in trials if trial.case == "weights"} == {"unsolved"}


def flips_b(X, y, C):
    w, b = mocks.right(X, y, C)
    return w, -b


def ignores_weights(X, y, C, weights):
    return mocks.right(X, y, C)


def ignores_the_price(X, y, C):
    return mocks.right(X, y, 1e6)


def single_precision(X, y, C):
    return mocks.right(X.astype(np.float32), y, C)


def denies_its_answer(X, y, C):
    return dict(zip("wb", mocks.right(X, y, C), strict=True), status="infeasible")


def gives_up(X):
    return {"status": "user_limit"}


def test_a_right_contender_passes():
    result = mq.conformance(mocks.right, time_limit=60)
    assert result.passed and result.counts["declined"] > 0
    assert "has no parameter `weights`" in str(result)


@pytest.mark.parametrize(
    ("mock", "case", "outcome"),
    [
        (flips_b, "two points", "wrong"),
        (ignores_weights, "weights", "wrong"),
        (ignores_the_price, "b is an interval", "wrong"),
        (single_precision, "timestamps", "wrong"),
        (denies_its_answer, "two points", "wrong"),
        (mocks.says_infeasible, "two points", "wrong"),
        (mocks.slightly_off, "an outlier", "unsolved"),
        (mocks.raises, "two points", "unsolved"),
        (gives_up, "two points", "unsolved"),
        (mq.contender(mocks.says_zero, hard_margin=True), "not separable", "wrong"),
    ],
)
def test_a_faulty_contender_fails_where_it_should(mock, case, outcome):
    result = mq.conformance(mock, time_limit=60)
    assert not result.passed
    assert (case, outcome) in {(trial.case, trial.outcome) for trial in result.failures}, str(result)


def test_a_wrong_answer_fails_even_if_the_audit_passed_it():
    case = known_answers.known_problems()[0]
    names = dict.fromkeys(["dataset", "formulation", "backend", "mode"], "")
    row = Row(row=0, tol=1e-6, repeat=0, n=2, d=1, status="optimal", accuracy=0, solve_seconds=1, **names)
    row = replace(row, objective=0.5, answer={"w": np.ones(1), "b": -2.0})
    faults = [{"objective": 0.5001}, {"answer": {"w": np.ones(1), "b": -2.1}}, {"solve_seconds": None}]
    faults.append({"answer": {"w": np.full(1, 1.1), "b": -2.0}})
    assert [outcome_of(case, replace(row, **fault))[0] for fault in [{}, *faults]] == ["right"] + [
        "wrong"
    ] * 4


def test_declining_everything_is_no_pass(cli):
    assert cli("compare", "--conformance", "-b", "scipy").code == 1
    assert cli("compare", "--conformance", "-b", "smo", "--json").json["passed"]
