"""Any QP in a comparison: what is taken, what each solver is given, and how its answer is graded."""

import itertools
import math
import re
import shutil
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp.backends.direct import prepared
from marginqp.formulations import dual, hinge
from marginqp.qp.program import QP, QPAnswer
from marginqp.qp.read import each_qp
from marginqp.solving.qp import by_kkt, by_residuals
from marginqp.studies.comparison.false_claims import Reference, refutation
from marginqp.studies.comparison.rows import Row
from tests.support.generators import blobs
from tests.support.sample_qp import OPTIMUM
from tests.support.sample_qp import PATH as SAMPLE

SOLVERS = [
    s for s in ("osqp", "clarabel", "scs", "highs", "piqp", "proxqp", "daqp") if s in mq.installed_backends()
]
#: OSQP's own example, whose optimum is 1.88 at (0.3, 0.7).
ARRAYS = [[4, 1], [1, 2]], [1, 1], [[1, 1], [1, 0], [0, 1]], [1, 0, 0], [1, 0.7, 0.7]


def test_every_kind_of_qp_reaches_every_solver(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "file.QPS")
    (tmp_path / "notes.txt").write_text("not a QP")
    x = cp.Variable(2)
    problems = {
        "arrays": ARRAYS,
        "maximum": cp.Problem(cp.Maximize(3 - cp.sum_squares(x) - cp.norm1(x - 2))),
        "no rows": {"P": sp.eye_array(2), "q": np.array([1, -1])},
        "lp": (None, [1], [[1]], [1], [1e20]),
        "folder": tmp_path,
    }
    result = mq.compare(problems)
    optima = {"arrays": 1.88, "maximum": -0.5, "no rows": -1, "lp": 1, "folder/file": OPTIMUM}
    driven = [row for row in result.rows if row.mode == "driven" and row.backend != "scipy"]
    assert {row.backend for row in driven} >= {*SOLVERS, "interior_point"} and result.passed
    for row in driven:
        assert (row.status, row.graded_by) == ("optimal", "kkt"), row
        assert row.objective == pytest.approx(optima[row.dataset], rel=1e-6)
        assert row.seconds == row.solve_seconds and row.compile_seconds > 0
    assert result.verdict.startswith("On the same matrices") and "5 of 5" in result.verdict


def enumerated(P, q, A, lower, upper):
    """The optimum of a strictly convex QP, from every choice of active limits."""
    best = math.inf
    for sides in itertools.product(range(3), repeat=len(A)):
        levels = np.choose(sides, [np.full(len(A), np.inf), lower, upper])
        G, h = A[np.isfinite(levels)], levels[np.isfinite(levels)]
        system = np.block([[P, G.T], [G, np.zeros((len(G), len(G)))]])
        x = np.linalg.lstsq(system, np.r_[-q, h])[0][: len(q)]
        if (A @ x >= lower - 1e-9).all() and (A @ x <= upper + 1e-9).all():
            best = min(best, x @ P @ x / 2 + q @ x)
    return best


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_each_layout_gives_the_optimum_and_its_multipliers(seed, dense):
    """Bounds come twice, negated and as equalities, beside rows that are free or have two limits."""
    rng = np.random.default_rng(seed)
    F, q = rng.standard_normal((3, 3)), 5 * rng.standard_normal(3)
    A = np.vstack(
        [rng.standard_normal((2, 3)), np.eye(3)[rng.integers(0, 3, 3)] * rng.choice([1, -1, 2], (3, 1))]
    )
    inside, room = A @ rng.standard_normal(3), rng.choice([0.5, 1, np.inf], (2, 5))
    room[:, rng.choice([0, 4])] = 0
    arrays = F @ F.T + np.eye(3), q, A, inside - room[0], inside + room[1]
    qp, optimum = QP.from_arrays(*arrays), enumerated(*arrays)
    for solver in SOLVERS:
        options = {"backend": "dense" if dense else "sparse"} if solver in ("piqp", "proxqp") else {}
        call = prepared(mq.CvxpyBackend(solver, options), qp, 1e-9)
        grade = by_residuals(qp, call.answer(call.run()), 1e-5)
        assert grade.status == "optimal" and grade.objective == pytest.approx(optimum, abs=1e-5), solver


@pytest.mark.parametrize("grade", [by_kkt, by_residuals])
def test_a_wrong_answer_fails_either_grade(grade):
    qp, x, y = QP.from_arrays(*ARRAYS), np.array([0.3, 0.7]), np.array([-2.9, 0, 0.2])
    assert grade(qp, QPAnswer("optimal", x, y), 1e-6).accuracy < 1e-9
    for wrong in [(x + [1e-3, -1e-3], y), (x + [-1e-3, 1e-3], y), (x, -y), (x * np.nan, y), (None, None)]:  # noqa: RUF005
        found = grade(qp, QPAnswer("optimal", *wrong), 1e-6)
        assert found.status != "optimal" and found.accuracy > 1e-5


def test_a_violation_below_rounding_is_left_to_the_residuals():
    qp = QP.from_arrays(np.eye(2), [-1, 0], [[0, 1], [0, 1]], [0, -np.inf], [0, 1e-14])
    grades = [by_kkt(qp, QPAnswer("optimal", np.array([1, off]), np.zeros(2)), 1e-6) for off in (1e-18, 1e-3)]
    assert [grade.status for grade in grades] == ["optimal", "inaccurate"]
    assert "undecided" in grades[0].message
    far = by_kkt(qp, QPAnswer("optimal", np.array([1.1, 1e-18]), np.zeros(2)), 1e-6)
    assert far.graded_by == "kkt" and "worse than the optimum" in far.message


def test_where_kkt_cannot_decide_the_row_says_so(tmp_path):
    F = np.random.default_rng(0).standard_normal((160, 2))  # singular to rounding, with no limits on x
    result = mq.compare((F @ F.T, F[:, 0], None, None, None), backends="clarabel", modes="driven")
    (row,) = result.rows
    assert (row.status, row.graded_by) == ("optimal", "residuals") and row.objective == pytest.approx(-0.5)
    result.to_html(tmp_path / "report.html")
    assert "Not certified, but passed on small residuals: 1 of clarabel's" in result.verdict
    assert "on small residuals alone" in str(result) and "s ~<" in (tmp_path / "report.html").read_text()


def test_no_optimum_needs_a_witness_and_a_false_claim_a_certificate():
    problems = {"infeasible": (None, [1], [[1], [2]], [1, -np.inf], [np.inf, 0])}
    problems |= {"unbounded": (None, [-1], [[1]], [0], None), "tiny": ([[1]], [0], [[1e-6]], [1], None)}
    result = mq.compare(problems, backends=["osqp"], modes="as shipped")
    assert [(row.status, row.accuracy) for row in result.rows[:2]] == [("infeasible", 0), ("unbounded", 0)]
    (false,) = result.false_claims
    assert (false.dataset, false.claimed_status) == ("tiny", "infeasible")
    assert false.optimum == pytest.approx(5e11)
    row = Row(0, *"abcd", 1e-6, 0, 1, 1, claimed_status="optimal", objective=2.0)
    assert refutation(None, row, None, Reference.of_qp(QP.from_arrays(*ARRAYS), 60))
    assert not refutation(None, row, None, Reference(mq.Status.FAILED))


@pytest.mark.parametrize(
    ("arrays", "true"),
    [
        ((None, [1, 1], [[1, 1], [1, 1]], [2, -np.inf], [np.inf, 1]), {"infeasible"}),
        ((None, [-1, 0], [[0, 1], [0, 1]], [2, -np.inf], [np.inf, 1]), {"infeasible", "unbounded"}),
        ((None, [-1], [[1]], [0], None), {"unbounded"}),
    ],
)
def test_infeasible_and_unbounded_are_told_apart(arrays, true):
    reference = Reference.of_qp(QP.from_arrays(*arrays), 60)
    for claim in ("optimal", "infeasible", "unbounded", "infeasible_or_unbounded"):
        row = Row(0, *"abcd", 1e-6, 0, 1, 1, claimed_status=claim)
        assert bool(refutation(None, row, None, reference)) != (claim in {*true, "infeasible_or_unbounded"})


def test_a_witness_passes_no_solver_that_gave_up():
    infeasible = None, [1, 1], [[1, 1], [1, 1]], [2, -np.inf], [np.inf, 1]
    results = [mq.compare(infeasible, backends=b, modes="as shipped") for b in ("osqp:max_iter=1", "osqp")]
    assert [result.passed for result in results] == [False, True]


@pytest.mark.parametrize("sense", [1, -1])
def test_an_optimum_in_small_units_has_a_reference(sense):
    cost, A = sense * np.array([1e-9, 2e-9]), [[1, 1], [1, 0], [0, 1]]
    reference = Reference.of_qp(QP.from_arrays(None, cost, A, [1, 0, 0], None, sense=sense), 60)
    assert reference.optimum == pytest.approx(sense * 1e-9, rel=1e-6, abs=0)


def test_the_optimum_is_bounded_once_for_all_answers(monkeypatch):
    module, calls = sys.modules["marginqp.certify.kkt"], []
    solves = module.optimal_points
    monkeypatch.setattr(module, "optimal_points", lambda program: calls.append(1) or solves(program))
    qp, y = QP.from_arrays(*ARRAYS), np.array([-2.9, 0, 0.2])
    grades = [by_kkt(qp, QPAnswer("optimal", np.array([t, 1 - t]), y), 1e-6) for t in (0.5, 0.3, 0.4)]
    assert [grade.status for grade in grades] == ["inaccurate", "optimal", "inaccurate"] and len(calls) == 1
    assert grades[2].gap == pytest.approx(0.04 / 1.92, rel=1e-4)


@pytest.mark.parametrize(
    ("q", "expected"), [(None, [0, 0]), ([[1], [2]], [1, 2]), (list(np.arange(1, 3)), [1, 2])]
)
def test_q_may_be_absent_a_column_or_a_list_of_numpy_numbers(q, expected):
    for arrays in ((np.eye(2), q, None, None, None, None), {"P": np.eye(2), "q": q}):
        ((_, qp, _),) = each_qp(arrays)
        assert qp.q.tolist() == expected and qp.r == 0


def test_a_solver_object_keeps_and_names_its_options():
    result = mq.compare(ARRAYS, backends=[mq.InteriorPoint(tol=0.01)])
    assert {(row.backend, row.status) for row in result.rows} == {("marginqp:tol=0.01", "inaccurate")}
    assert all("tol=0.01" in row.settings and "0.01" in result.script(row.row) for row in result.rows)


def test_either_question_can_be_asked_of_either_input():
    (row,) = mq.compare(ARRAYS, backends="clarabel", modes="driven", question="end to end").rows
    assert row.seconds == row.compile_seconds + row.solve_seconds
    backends = ["interior_point", "clarabel", "smo"]
    result = mq.compare([hinge(), dual()], blobs(), backends, question="same matrices", accuracies=1e-6)
    assert {standing.problems for standing in result.ranking} == {2}
    assert {row.ended for row in result.rows if row.backend == "smo"} == {"declined"}
    objectives = [row.objective for row in result.rows if row.backend != "smo"]
    assert objectives == pytest.approx([mq.solve(dual(), blobs()).objective] * 8, rel=1e-5)


def test_a_script_repeats_the_call_with_the_solver_alone(capfd, tmp_path):
    result = mq.compare(SAMPLE, backends=[*SOLVERS, "interior_point"], accuracies=1e-8)
    for row in result.rows:
        script = result.script(row.row)
        assert row.backend == "interior_point" or not re.search("import (marginqp|cvxpy)", script)
        capfd.readouterr()
        exec(script, {"__name__": "__main__"})
        expected = "objective" if row.backend == "interior_point" else f"iterations: {row.iterations} "
        assert f"status: {row.claimed_status} | {expected}" in capfd.readouterr().out
    result.to_mps(0, tmp_path / "again.mps")
    assert mq.read_qp(tmp_path / "again.mps").solve(solver="CLARABEL") == pytest.approx(OPTIMUM)


X = cp.Variable(2)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (([[4, 1], [0, 2]], *ARRAYS[1:]), "one triangle"),
        (([[1, 2], [2, 1]], *ARRAYS[1:]), "not convex"),
        (([[1, np.nan], [np.nan, 1]], *ARRAYS[1:]), "NaN"),
        ((*ARRAYS[:3], [0, np.nan, 0], None), "Row 1"),
        ((*ARRAYS[:4], [1]), "sizes do not fit"),
        ((np.eye(2), [1, 1], np.eye(2), [0, 0], [[1, 1]], [1]), "G, h, A, b"),
        (ARRAYS[:4], r"\(P, q, A, l, u\)"),
        ({"P": 1, "q": 1, "lb": 0}, "'lb' would be ignored"),
        ({"cone": cp.Problem(cp.Minimize(cp.norm2(X)))}, "cone: .* not an LP or a QP"),
        (cp.Problem(cp.Minimize(cp.Variable(integer=True))), "whole numbers"),
        (cp.Problem(cp.Minimize(cp.sum_squares(X - cp.Parameter(2)))), "no value"),
        ([SAMPLE, dual()], "call of their own"),
        ("absent.mps", "Cannot read"),
        (Path(__file__).parent, "no .mps"),
    ],
)
def test_bad_input_is_named(given, words):
    with pytest.raises(mq.InputError, match=words):
        mq.compare(given)


def test_the_command_takes_a_folder_and_sweeps_options(cli, tmp_path):
    file, saved = Path(shutil.copy(SAMPLE, tmp_path)), tmp_path / "run.jsonl"
    grid = ["compare", tmp_path, "-b", "osqp:rho=0.1,1:max_iter=9000,clarabel", "--repeats", 2]
    run = cli(*grid, "--save", saved, "--json")
    names = ["osqp:rho=0.1:max_iter=9000", "osqp:rho=1:max_iter=9000", "clarabel"]
    assert run.code == 0 and [row["backend"] for row in run.json["rows"][::2]] == names * 2
    assert run.json["rows"][2]["settings"] == "rho=1, max_iter=9000, time_limit=10"
    assert run.json["rows"][0]["iterations"] != run.json["rows"][2]["iterations"]
    assert cli(*grid, "--save", saved, "--json").json == run.json
    assert "spread" in cli("compare", "--load", saved).out
    (tmp_path / "data.csv").write_text("x,y\n1,a\n2,b\n")
    mistakes = [["--csv", file], ["-C", 1], [tmp_path / "data.csv"], ["--question", "why"]]
    mistakes += [["-b", name] for name in ("osqp:rhoo=1", "osqp:rho", "highs:x=1", "smo:x=1", "libsvm:C=2")]
    for mistake in mistakes:
        run = cli(*grid, *mistake)
        assert run.code == 2 and "error: " in run.err, mistake
    assert file.read_bytes() == SAMPLE.read_bytes()


def test_the_verdict_says_that_a_problem_has_no_optimum():
    contradiction = ([[1.0]], [0.0], [[1.0], [1.0]], [1, -1e20], [1e20, 0])
    assert "have no optimum: 1" in mq.compare(contradiction, backends=["clarabel"]).verdict
