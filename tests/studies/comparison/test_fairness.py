"""Like for like: each solver's own defaults, honest labels, one model counted once, and saved runs."""

import importlib
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import marginqp as mq
from marginqp.backends.direct import prepared
from marginqp.backends.interfaces.daqp import RECENT_DAQP
from marginqp.backends.options import sweeps
from marginqp.formulations import dual, hinge, soft_margin, squared_hinge
from marginqp.qp.program import QP
from marginqp.studies.comparison.journal import RunRecord
from marginqp.studies.comparison.report import families
from marginqp.studies.comparison.rows import Row
from marginqp.studies.comparison.summary import Summary
from marginqp.studies.comparison.supervisor import keeps_defaults
from tests.support import STORED
from tests.support.generators import blobs

VERSION_1 = STORED / "comparison-1.jsonl"


def public(name):
    if not (path := Path(os.environ.get("MARGINQP_DATA", "absent"), name)).exists():
        pytest.skip(f"MARGINQP_DATA has no {name}")
    return mq.read(path)


@pytest.mark.parametrize("solver", ["osqp", "scs", "proxqp", "daqp"])
def test_as_shipped_through_cvxpy_is_the_solver_with_no_settings(solver):
    if solver not in mq.installed_backends():
        pytest.skip("it is not installed")
    data = blobs(60)
    options = {"backend": "dense"} if solver == "proxqp" else {}
    call = prepared(mq.CvxpyBackend(solver, options), QP.from_problem(soft_margin().problem(data)), None)
    assert call.options == options
    shipped = mq.solve(soft_margin(), data, mq.CvxpyBackend(solver, as_shipped=True))
    assert shipped.iterations == call.answer(call.run()).iterations


def test_osqp_as_shipped_stops_at_its_own_tolerance():
    (row,) = mq.compare(soft_margin(), public("heart_scale"), "osqp", modes="as shipped").rows
    assert 1e-5 < row.gap < 1e-3 and "eps_abs=0.001" in row.settings


def test_a_row_is_labelled_with_its_options():
    backends = [mq.CvxpyBackend("osqp", {"rho": 1}, as_shipped=True), "smo:working_set=8", "libsvm:tol=0.5"]
    rows = mq.compare(dual(), blobs(), backends, modes="as shipped", accuracies=1e-6).rows
    assert [row.backend for row in rows] == ["osqp:rho=1", "smo:working_set=8", "libsvm:tol=0.5"]
    assert rows[0].route == "osqp with rho=1"
    assert all(row.backend.partition(":")[2] in row.settings for row in rows) and rows[2].gap > 1e-3


def test_a_comma_parts_values_from_backends():
    found = sweeps("osqp:rho=0.1,1,polishing=true,smo,a.py:f,highs:solver=ipm", ["osqp", "smo", "highs"])
    osqp = [("osqp", {"rho": rho, "polishing": True}) for rho in (0.1, 1)]
    assert found == [*osqp, ("smo", {}), ("a.py:f", {}), ("highs", {"solver": "ipm"})]


@pytest.mark.parametrize("name", ["blobs", "fourclass"])
def test_driving_is_never_worse_than_the_defaults(name):
    data = blobs(200) if name == "blobs" else public(name)
    shipped, driven = mq.compare(soft_margin(), data, "osqp", 60, accuracies=1e-3).rows
    assert max(shipped.gap, driven.gap) <= 1e-3 and (driven.tuned or driven.status == shipped.status)
    assert driven.tuned == (driven.seconds != shipped.seconds) and driven.seconds <= shipped.seconds


def run(backend="a", seconds=1.0, accuracy=0.0, dataset="p", **fields):
    row = Row(
        0, dataset, "QP", backend, "driven", 1e-6, 0, 1, 1, "optimal", seconds=seconds, accuracy=accuracy
    )
    return replace(row, **fields)


def test_the_defaults_stand_unless_tuning_does_clearly_better():
    tuned = [run(seconds=6), run(seconds=0.95), run(seconds=0.1, accuracy=1e-3), run(ended="crashed")]
    assert all(keeps_defaults(run(), each) for each in tuned)
    assert not keeps_defaults(run(), run(seconds=0.5)) and not keeps_defaults(
        run(accuracy=1e-3), run(seconds=6)
    )


def test_forms_of_one_model_count_once_and_other_models_apart():
    formulations = [soft_margin(), hinge(), dual(), dual(C=2), squared_hinge()]
    result = mq.compare(formulations, blobs(), ["clarabel", "auto"], accuracies=1e-6, modes="driven")
    assert {standing.problems for standing in result.ranking} == {3}
    for backend, times in result._summary.times.items():
        forms = [row.seconds for row in result.rows if row.backend == backend][:3]
        assert times["data", "soft_margin(C=1)"].seconds == min(forms)
    assert result.verdict.startswith("End to end") and "pay for CVXPY's compilation" in str(result)


def summary(rows, repeats=1):
    grid = {"accuracies": [1e-6], "time_limit": 10, "parameters": {}, "question": "same matrices"}
    return Summary(RunRecord(grid | {"repeats": repeats}, {}), rows)


def test_the_verdict_gives_the_lead_on_what_both_solved_and_doubts_a_small_one():
    rows = [run("a"), run("a", dataset="q"), run("b", 2), run("b", accuracy=1, dataset="q")]
    assert (
        "solved 1 of 2 and typically took 2 times as long on a problem that both" in summary(rows).verdict()
    )
    assert "too close" in summary([run("a"), run("b", 1.1)]).verdict()
    overlapping = [run("a", t) for t in (1, 1, 3)] + [run("b", t) for t in (2, 2, 2)]
    assert "too close" in summary(overlapping, 3).verdict()
    assert summary([run(accuracy=1)]).verdict().startswith("No solver")


def test_scaling_joins_only_problems_of_one_family():
    sizes = {
        "n=20": 20,
        "n=180": 180,
        "n=60": 60,
        "n=10, units 1e6": 10,
        "heart": 270,
        "data #2": 5,
        "data #3": 6,
    }
    sizes |= {"offset 1e2": 100, "offset 1e4": 100}
    (family,) = families(summary([run(dataset=name, n=n) for name, n in sizes.items()])).values()
    assert [name for name, _ in family] == ["n=20", "n=60", "n=180"]


MODULE = """
import cvxpy as cp, marginqp as mq, changed_settings
PRICE, TABLE = 1.0, {"price": 1.0}
class Prices:
    unit = 1.0
def price():
    return PRICE * TABLE["price"] * Prices.unit * changed_settings.PRICE
@mq.formulation
def priced(m):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + price() * cp.sum(cp.pos(1 - m.margins))))
"""


def test_a_changed_global_reaches_the_worker(tmp_path, monkeypatch):
    (tmp_path / "changed_model.py").write_text(MODULE)
    (tmp_path / "changed_settings.py").write_text("PRICE = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("changed_model")
    changes = [(vars(module), "PRICE"), (module.TABLE, "price"), (vars(module.changed_settings), "PRICE")]
    for step, C in enumerate([2, 4, 8, 16, 8]):
        if step < 3:
            changes[step][0][changes[step][1]] = 2.0
        module.Prices.unit = 2.0 if step == 3 else 1.0
        (row,) = mq.compare(module.priced, blobs(), "auto", accuracies=1e-8).rows
        assert row.objective == pytest.approx(mq.solve(hinge(C=C), blobs()).objective)


@pytest.mark.parametrize(
    ("line", "part", "field", "value"),
    [
        *(
            (3, "row", *fault)
            for fault in [("seconds", [1]), ("backend", 7), ("row", "x"), ("ended", "well")]
        ),
        (4, "row", "history", 3),
        (4, "row", "accuracy", None),
        (2, "machine", "versions", "1.0"),
        (1, "grid", "accuracies", "fine"),
        (1, "grid", "time_limit", {}),
    ],
)
def test_a_field_of_the_wrong_type_is_named_with_its_line(line, part, field, value, tmp_path):
    entries = [json.loads(text) for text in VERSION_1.read_text().splitlines()]
    entries[line - 1][part][field] = value
    (tmp_path / "run.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    with pytest.raises(mq.InputError, match=rf"Line {line} of .* is damaged \({field}"):
        mq.Comparison.load(tmp_path / "run.jsonl")


def test_version_1_is_migrated_whole_and_never_mixed_with_new_times(tmp_path):
    result = mq.Comparison.load(VERSION_1)
    stored = [json.loads(text)["row"] for text in VERSION_1.read_text().splitlines()[2:]]
    for row, old in zip(result.rows, stored, strict=True):
        assert old.items() <= row.to_dict().items() and row.graded_by == "audit"
    result.to_html(tmp_path / "report.html")
    assert "interior_point comes first" in result.verdict and "defaults that CVXPY sets" in str(result)
    with pytest.raises(mq.InputError, match="older release"):
        mq.compare(dual(), blobs(), "smo", save=shutil.copy(VERSION_1, tmp_path))
    assert (tmp_path / VERSION_1.name).read_bytes() == VERSION_1.read_bytes()


def test_a_run_saved_in_version_2_opens():
    result = mq.Comparison.load(VERSION_1.with_name("comparison-2.jsonl"))
    assert [(row.status, row.graded_by) for row in result.rows] == [("inaccurate", "kkt"), ("optimal", "kkt")]
    assert result.verdict.startswith("On the same matrices, osqp ran alone")


def test_the_report_answers_first(tmp_path):
    mq.Comparison.load(VERSION_1).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text().partition("<body>")[2]
    parts = [
        "comes first",
        "Performance profile",
        "(best)",
        "The order is",
        "by problem",
        "False claims</h2>",
    ]
    assert re.search(".*".join(map(re.escape, [*parts, "settings</h2>", "Limits of"])), page, re.DOTALL)


def textbook_smo(X, y, C):
    """Pairs of multipliers in turn, with nothing done about offsets or units."""
    K, alpha = X @ X.T, np.zeros(len(y))
    for _ in range(200):
        for i, j in zip(*np.triu_indices(len(y), 1), strict=True):
            errors, curvature = K @ (alpha * y) - y, max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-12)
            ends = [sorted([-alpha[k] * sign, (C - alpha[k]) * sign]) for k, sign in ((i, y[i]), (j, -y[j]))]
            step = np.clip(
                (errors[j] - errors[i]) / curvature, max(ends[0][0], ends[1][0]), min(ends[0][1], ends[1][1])
            )
            alpha[[i, j]] += step * y[i], -step * y[j]
    return {"alpha": alpha}


def test_a_textbook_smo_passes_the_basic_cases_with_the_stress_cases_apart():
    result = mq.conformance(textbook_smo, time_limit=60)
    text = str(result)
    assert result.basic_passed and text.splitlines()[1].startswith("Basic cases passed")
    assert "Stress cases" in text and "Failed" not in text and text.count("`weights`") == 1
    assert not mq.conformance(lambda X: (np.zeros(X.shape[1]), 0), time_limit=60).basic_passed


@pytest.mark.skipif(not RECENT_DAQP, reason="it needs a DAQP with a time limit")
def test_daqps_time_limit_is_honoured_or_cvxpy_is_named(monkeypatch):
    monkeypatch.setattr("marginqp.backends.outside.CAN_FORK", False)
    assert "CVXPY does not pass" in mq.solve(dual(), blobs(), "daqp", time_limit=5).message
    qp = QP.from_problem(dual(kernel="rbf").problem(blobs(300)))
    for seconds, status in [(1e-9, "user_limit"), (600, "optimal")]:
        call = prepared(mq.CvxpyBackend("daqp"), qp, None, seconds)
        assert call.answer(call.run()).status == status
