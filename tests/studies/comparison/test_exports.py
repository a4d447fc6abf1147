"""The report, CSV, JSON, scripts and MPS files, from Python and the command line."""

import base64
import csv
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import cvxpy as cp
import highspy
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp.formulations import CATALOGUE, dual, hard_margin, hinge, logistic, soft_margin
from marginqp.studies.comparison.source import ScriptArrays, problem_source
from tests.support import mock_solvers as mocks
from tests.support.generators import blobs, of_kind

NAMES = ["<script>alert(1)</script>", "=1+1", "_$\\oops{$ \x1b[31m 表"]


@pytest.fixture(scope="module")
def hostile():
    datasets = {name: blobs(12 * size) for size, name in enumerate(NAMES, 1)}
    backends = {"smo": "smo", "@<b>liar": mocks.says_zero}
    return mq.compare({"-<i>dual": dual()}, datasets, backends, accuracies=1e-6)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_is_self_contained_and_names_stay_text(hostile, tmp_path):
    hostile.to_html(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "link", "i", "a"} & {tag for tag, _ in page.tags}
    assert {*NAMES[:2], "@<b>liar"} <= set(page.texts)
    pictures = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(pictures) == 2
    for picture in pictures:
        svg = ElementTree.fromstring(base64.b64decode(picture.removeprefix("data:image/svg+xml;base64,")))
        assert not any("script" in element.tag for element in svg.iter())
    assert "\x1b" not in str(hostile) and "<script>" not in hostile._repr_html_()


def test_names_stay_text_in_csv_and_exact_in_json(hostile, tmp_path):
    hostile.to_csv(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    assert [line["dataset"] for line in lines[:4:2]] == [NAMES[0], "'=1+1"]
    assert (lines[1]["backend"], lines[1]["formulation"]) == ("'@<b>liar", "'-<i>dual")
    assert [float(line["gap"]) for line in lines] == [row.gap for row in hostile.rows]
    hostile.to_json(tmp_path / "rows.json")
    assert [row["dataset"] for row in json.loads((tmp_path / "rows.json").read_text())["rows"][::2]] == NAMES


def printed(script, capfd):
    capfd.readouterr()
    exec(script, {"__name__": "__main__"})
    return capfd.readouterr().out


def test_a_script_repeats_a_false_claim_without_marginqp(capfd):
    tiny = mq.Dataset([[0, 0], [0, 1e-6], [2e-6, 0], [3e-6, 1e-6]], [-1, -1, 1, 1])
    result = mq.compare(hard_margin(), {'"""\nraise SystemExit': tiny}, "osqp", modes="as shipped")
    assert result.rows[0].false_claim
    script = result.script(0)
    assert not re.search(r"(import|from) marginqp", script)
    output = printed(script, capfd)
    assert "status: infeasible" in output
    assert float(output.rpartition("certified optimum:")[2]) == pytest.approx(5e11)


def test_a_script_repeats_any_kind_of_row(capfd):
    data = mq.Dataset(sp.csr_array(blobs().X), blobs().y)
    backends = ["clarabel", "libsvm", "interior_point", mocks.says_zero]
    result = mq.compare([hinge(C=2), logistic()], data, backends, accuracies=1e-6)
    for row in result.rows:
        if row.ended == "declined":
            with pytest.raises(mq.InputError, match="nothing to repeat"):
                result.script(row.row)
            continue
        output = printed(result.script(row.row), capfd)
        if row.backend == "libsvm":
            assert f"iterations: [{row.iterations}]" in output
        else:
            found = float(re.findall(r"^status: optimal \| objective: (\S+)", output, re.M)[-1])
            assert found == pytest.approx(row.objective, rel=1e-6)
    with pytest.raises(mq.InputError, match="no row"):
        result.script(len(result.rows))


def test_a_rescaled_attempt_is_repeated_through_marginqp(capfd):
    tiny = mq.Dataset([[0, 0], [0, 1e-6], [2e-6, 0], [3e-6, 1e-6]], [-1, -1, 1, 1])
    result = mq.compare(hard_margin(), tiny, "osqp", modes="driven", accuracies=1e-6)
    assert "rescaled" in result.rows[0].route
    assert f"status: optimal | objective: {result.rows[0].objective}" in printed(result.script(0), capfd)


@pytest.mark.parametrize("formulation", [*(f() for f in CATALOGUE.values()), dual(kernel="rbf")], ids=str)
@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS"])
def test_source_builds_the_very_same_problem(formulation, solver):
    problem, arrays, names = formulation.problem(of_kind(blobs(8), formulation.kind)), ScriptArrays(), {}
    if solver == "HIGHS" and not problem.is_qp():
        return
    source = problem_source(problem, solver, arrays)
    imports = "import base64, io, cvxpy as cp, numpy as np, scipy.sparse as sp"
    exec(f"{imports}\n{arrays.loader()}\n{source}", names)
    first, second = (each.get_problem_data(solver)[0] for each in (problem, names["problem"]))
    for part in {"P", "c", "q", "A", "b", "F", "G", "lower_bounds", "upper_bounds"} & set(first):
        one, other = (
            data[part].toarray() if sp.issparse(data[part]) else data[part] for data in (first, second)
        )
        assert np.array_equal(one, other) or (other is None and np.isinf(one).all()), part


def highs_optimum(path):
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "qp_regularization_value": 1e-12, "time_limit": 60.0}.items():
        highs.setOptionValue(name, value)
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue(), dict(
        zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True)
    )


@pytest.mark.parametrize("formulation", [*(f() for f in CATALOGUE.values()), dual(kernel="rbf")], ids=str)
def test_highs_reads_an_mps_file_back_to_the_same_optimum(formulation, tmp_path):
    data, path = of_kind(blobs(16), formulation.kind), tmp_path / "problem.mps"
    if not (formulation.problem(data).is_qp() or formulation.name == "huber_hinge"):
        with pytest.raises(mq.InputError, match="LP or QP"):
            mq.write_mps(formulation, path, data)
        assert not list(tmp_path.iterdir())
        return
    if mq.solve(formulation, data).status != "optimal":
        data = mq.Dataset(data.X + 3 * data.y[:, None], data.y)
    mq.write_mps(formulation, path, data)
    assert highs_optimum(path)[0] == pytest.approx(mq.solve(formulation, data).objective, rel=1e-6)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([1, -1]), st.floats(-50, 50))
def test_any_qp_keeps_its_sense_constant_and_names(tmp_path, seed, sense, constant):
    rng, x = np.random.default_rng(seed), cp.Variable(3, name="my x", nonneg=True)
    # The textbook hinge, which CVXPY itself compiles wrongly for HiGHS.
    loss = cp.sum(cp.pos(1 - cp.multiply(rng.choice([-1, 1], 5), rng.standard_normal((5, 3)) @ x)))
    cost = cp.sum_squares(x - rng.standard_normal(3)) + loss + constant
    problem = cp.Problem(cp.Minimize(cost) if sense > 0 else cp.Maximize(-cost), [cp.sum(x) == 2, x <= 1.5])
    mq.write_mps(problem, tmp_path / "any name")
    optimum, values = highs_optimum((tmp_path / "any name").rename(tmp_path / "problem.mps"))
    assert optimum == pytest.approx(problem.solve(solver="CLARABEL"), abs=1e-6)
    assert [values[f"my_x_{k}"] for k in range(3)] == pytest.approx(x.value, abs=1e-3)


def test_numbers_that_highs_would_change_are_refused(tmp_path):
    for formulation, scale in [(hard_margin(), 1e-14), (hard_margin(), 1e16), (soft_margin(C=1e21), 1)]:
        with pytest.raises(mq.InputError, match=r"(?i)rescale"):
            mq.write_mps(formulation, tmp_path / "problem.mps", mq.Dataset(blobs().X * scale, blobs().y))


def test_the_command_takes_files_contenders_and_exports(cli, tmp_path):
    data, code, saved = tmp_path / "data.csv", tmp_path / "mine.py", tmp_path / "run.jsonl"
    data.write_text("x,label\n1,no\n3,yes\n1.5,no\n4.5,yes\n")
    code.write_text("import numpy as np\ndef zero(X):\n    return np.zeros(X.shape[1]), 0\n")
    grid = ["compare", data, "-f", "dual,hard_margin", "-C", 1, "-C", 10, "-b", "osqp", "-b", f"{code}:zero"]
    exports = ["--export", f"0={tmp_path / 'row.py'}", "--export", f"5={tmp_path / 'row.mps'}"]
    run = cli(*grid, "--save", saved, "--csv", tmp_path / "rows.csv", *exports, "--json")
    assert run.code == 0 and len(run.json["rows"]) == 3 * 5
    assert [each["false_claims"] for each in run.json["ranking"]] == [0, 0, 2]
    assert highs_optimum(tmp_path / "row.mps")[0] == pytest.approx(8 / 9)
    assert "import cvxpy" in (tmp_path / "row.py").read_text()
    assert "Evidence of false claims" in cli("compare", "--load", saved).out
    assert cli("compare", data, "-b", f"{code}:zero").code == 1  # nobody certified anything

    before = [path.read_bytes() for path in (data, code, saved)]
    mistakes = [["--csv", data], ["--html", code], ["--csv", saved], ["--save", data], ["--suite", "size"]]
    mistakes += [["--export", "0"], ["--html", tmp_path / "no" / "folder.html"], ["-b", f"{code}:absent"]]
    for mistake in mistakes:
        run = cli(*grid, *mistake)
        assert run.code == 2 and "error: " in run.err, mistake
    assert before == [path.read_bytes() for path in (data, code, saved)]
