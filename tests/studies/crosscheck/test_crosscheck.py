import math
import os
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import (
    dual,
    hard_margin,
    hinge,
    logistic,
    maximin,
    nu_svm,
    nu_svm_dual,
    soft_margin,
)
from marginqp.studies.crosscheck import crosscheck as crosscheck_module
from marginqp.studies.crosscheck.identities import identities
from tests.support.cases import CASES, case_data, case_formulations, data_file
from tests.support.generators import dense

DATA = mq.Dataset(*dense(60, 3))


def test_equivalent_formulations_pass_on_two_outside_solvers():
    report = mq.crosscheck([soft_margin(C=2), hinge(lam=0.25), dual(C=2)], DATA)
    assert report.passed
    assert all(identity.independent for identity in report.identities)
    for formulation in report.formulations:
        assert sum(cell.certified and cell.declared for cell in report.cells_of(formulation)) >= 2
    assert str(report).splitlines()[-1].startswith("All held")


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("cancer")])
def test_no_false_alarm_on_the_hard_cases(name):
    formulations = [formulation for formulation, _ in case_formulations(name)]
    report = mq.crosscheck(formulations, case_data(name), ["auto", "clarabel"])
    assert report.passed, report


@mq.formulation
def dual_with_no_half(m, C=1.0):
    a = m.alpha
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a)), [a >= 0, a <= C, m.y @ a == 0])


@pytest.mark.parametrize(
    "other", [hinge(lam=1), dual(C=1.001), dual(kernel="rbf"), dual_with_no_half()], ids=str
)
def test_different_problems_disagree(other):
    report = mq.crosscheck([soft_margin(C=1), other], DATA, ["clarabel"])
    assert not report.passed
    assert report.summary().startswith("The formulations disagree")


def test_a_slow_solver_is_no_evidence_either_way():
    formulations, slow = [soft_margin(), dual()], mq.Subgradient(passes=2)
    report = mq.crosscheck(formulations, DATA, ["clarabel", slow])
    assert report.passed
    assert "inaccurate" in str(report)
    alone = mq.crosscheck(formulations, DATA, [slow])
    assert (alone.passed, alone.disagreements) == (False, [])
    assert "no solver converged" in alone.summary()


def test_one_numeric_problem_is_one_piece_of_evidence():
    report = mq.crosscheck([soft_margin(), hinge()], DATA, ["interior_point"])
    assert [identity.independent for identity in report.identities] == [False] * 3
    assert report.passed
    assert "confirmed by no solver" in str(report)
    assert "no evidence" in report.summary()


SEPARABLE = [soft_margin(C=0.5), dual(C=0.5), hard_margin(), maximin(), dual(C=math.inf)]
GROUPS = ["soft"] * 2 + ["hard"] * 3


@pytest.mark.parametrize(
    ("which", "spoil", "statement"),
    [
        (1, lambda s: {"objective": s.objective * 1.001}, "dual: same objective"),
        (1, lambda s: {"w": s.w * 1.001}, "dual: same w"),
        (1, lambda s: {"margins": s.margins + 5 * s.data.y}, "dual: same b"),
        (1, lambda s: {"alpha": s.alpha + 0.1}, "complementary"),
        (1, lambda s: {"alpha": s.alpha * 0.99}, "w = sum_i alpha_i y_i x_i"),
        (0, lambda s: {"variables": {"xi": s.slack + 0.01}}, "each slack is the hinge"),
        (3, lambda s: {"objective": s.objective * 1.001}, "same margin"),
        (3, lambda s: {"margins": s.margins + s.data.y}, "hyperplane"),
        (3, lambda s: {"status": mq.Status.INFEASIBLE}, "same status"),
        (4, lambda s: {"alpha": s.alpha * 1.01}, "|w|^2 = sum_i alpha_i"),
        (2, lambda s: {"alpha": s.alpha / 10}, "same objective at C"),
    ],
)
def test_each_identity_can_fail(which, spoil, statement):
    data = case_data("textbook")
    report = mq.crosscheck(SEPARABLE, data, ["clarabel"])
    assert report.passed
    cells = list(report.cells)
    cells[which] = replace(
        cells[which], solution=replace(cells[which].solution, **spoil(cells[which].solution))
    )

    def solve_again(formulation, like):
        return replace(like, formulation=formulation, solution=mq.solve(formulation, data))

    failed = [
        i.statement for i in identities(report.formulations, GROUPS, cells, 1e-8, solve_again) if not i.holds
    ]
    assert any(statement in text for text in failed), failed


def test_a_wrong_witness_fails():
    report = mq.crosscheck([hard_margin()], case_data("sandwich"), ["auto"])
    (cell,) = report.cells
    wrong = replace(cell.solution.witness, weights=np.array([1.0, 1, 0]))
    spoiled = replace(cell, solution=replace(cell.solution, witness=wrong))
    assert report.passed
    assert [i.holds for i in identities(report.formulations, ["hard"], [spoiled], 1e-8, None)] == [False]


def test_check_with_no_file(cli):
    run = cli("check")
    assert run.code == 0
    assert run.out.splitlines()[-1].startswith("All held: 8 formulations")


@pytest.mark.parametrize("arguments", [["heart_scale"], ["heart_scale", "--kernel", "rbf"], ["german.numer"]])
def test_check_on_real_data(cli, arguments):
    run = cli("check", data_file(arguments[0]), *arguments[1:], "--json")
    assert (run.code, run.json["passed"]) == (0, True)


def test_check_says_what_size_rules_out():
    report = mq.check(mq.Dataset(*dense(2500, 3)), kernel="rbf")
    assert report.passed and "no evidence" in report.summary()
    assert {"too large"} == {cell.left_out for cell in report.cells if cell.backend != "auto"}
    assert "hard margin and logistic" in str(report)


def test_formulations_with_nothing_between_them_do_not_pass():
    apart = mq.crosscheck([soft_margin(), logistic()], DATA, ["clarabel"])
    assert (apart.passed, apart.disagreements) == (False, [])
    one_alone = mq.crosscheck([soft_margin(), hinge(), logistic()], DATA, ["clarabel"])
    assert one_alone.passed
    assert one_alone.summary().endswith("no other formulation: logistic(C=1).")


def test_a_hard_margin_past_float64_is_left_out_by_name():
    report = mq.check(mq.Dataset(*dense(80, 1)), kernel="rbf", backends=["auto"])
    assert not report.uncertified
    assert "too thin" in str(report)


XOR = mq.Dataset([[0, 0], [1, 1], [0, 1], [1, 0]], [-1, -1, 1, 1])


@mq.formulation
def twin(m, sign=-1.0, lift=0.0):
    margins = cp.multiply(m.y, m.X @ m.w + sign * m.b + lift)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cp.sum(cp.pos(1 - margins))))


def test_b_is_compared():
    report = mq.crosscheck([soft_margin, twin], DATA, ["clarabel"])
    first, second = (cell.solution for cell in report.cells)
    assert report.passed and abs(first.b) > 0.01 and second.b == pytest.approx(first.b, abs=1e-6)
    lifted = mq.crosscheck([soft_margin, twin(1.0, 0.01)], DATA, ["clarabel"])
    assert [identity.statement for identity in lifted.disagreements] == ["soft_margin, twin: same b"]


def test_unbounded_is_not_taken_for_not_separable():
    endless = mq.formulation(lambda m: cp.Problem(cp.Minimize(cp.sum(m.w) + m.b)))
    report = mq.crosscheck([hard_margin, endless], XOR)
    assert not report.passed and "unbounded" in report.summary() and "not_separable" in report.summary()
    assert mq.crosscheck([hard_margin, maximin, dual(C=math.inf)], XOR).passed


def test_an_unbounded_primal_agrees_with_an_infeasible_dual():
    data = mq.Dataset([[0], [1], [2], [3]], [1, -1, -1, -1])
    assert mq.crosscheck([nu_svm(nu=0.9), nu_svm_dual(nu=0.9)], data, ["clarabel"]).passed


def capless(m, cap=None):
    a = m.alpha
    box = [a >= 0] + ([a <= cap] if cap else [])
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [*box, m.y @ a == 0])


@pytest.mark.parametrize(
    ("others", "wrong"),
    [
        ([soft_margin, dual, hard_margin], lambda m, C=1.0: capless(m)),
        ([soft_margin, dual], lambda m: capless(m)),
        ([soft_margin, hard_margin, maximin], lambda m: capless(m, 1.0)),
        ([hard_margin, maximin], lambda m, C=1.0: capless(m, C)),
    ],
)
def test_a_formulation_does_not_choose_its_group(others, wrong):
    assert mq.crosscheck([*others, mq.formulation(wrong)], XOR, ["clarabel"]).disagreements


def test_a_solver_that_runs_out_of_time_does_not_starve_the_others(monkeypatch):
    honest = crosscheck_module.run

    def run(task, backend, request):
        solution = honest(task, backend, replace(request, time_limit=None))
        if backend.name != "clarabel":
            return solution
        return replace(solution, status=mq.Status.INACCURATE, timed_out=True, timings={"solve": 50.0})

    monkeypatch.setattr(crosscheck_module, "run", run)
    report = mq.crosscheck([soft_margin, hinge, dual], DATA)
    for formulation in report.formulations:
        assert sum(cell.certified and cell.declared for cell in report.cells_of(formulation)) >= 2


@pytest.mark.skipif("MARGINQP_SEEDS" not in os.environ, reason="part of the long sweep")
def test_two_outside_solvers_confirm_wide_dense_data():
    random = np.random.default_rng(0)
    report = mq.check(mq.Dataset(random.normal(size=(72, 7129)), np.arange(72) < 25))
    assert report.passed
    for formulation in report.formulations:
        assert sum(cell.certified and cell.declared for cell in report.cells_of(formulation)) >= 2


def test_outside_solvers_that_confirm_nothing_fail_the_check():
    crippled = mq.CvxpyBackend("clarabel", {"max_iter": 1})
    report = mq.crosscheck([soft_margin(), hinge()], DATA, ["auto", crippled])
    assert not report.passed and "no evidence" in report.summary()
