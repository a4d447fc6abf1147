"""Saving, loading, predicting from files and auditing again."""

import csv
import json
import math
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp.formulations import CATALOGUE, dual, hard_margin, soft_margin
from tests.support import STORED
from tests.support.cases import CASES, case_data, case_formulations, data_file
from tests.support.generators import of_kind

SCORES_V1 = [-1.0226202814355, -1.0, -1.0, 1.0, 1.0, 2.9725046180374]
RNG = np.random.default_rng(1)
POINTS = RNG.normal(size=(40, 3)) * [1, 10, 100] + 50
LABELS = np.where((POINTS - 50) @ [1, 0.1, 0.01] + RNG.normal(size=40) > 0, "yes", "no")
FRAME = pd.DataFrame(POINTS, columns=["a", "b", "c"]).assign(label=LABELS)
FRAME.insert(0, "id", [f"{k:03}" for k in range(40)])

OWN = """
import cvxpy as cp
import marginqp as mq

@mq.formulation
def tilted(m: mq.Model, C: float = 1.0, tau: float = 0.5) -> cp.Problem:
    shortfall = 1 - m.margins
    loss = cp.maximum(shortfall, -tau * shortfall)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[:30].to_csv("train.csv", index=False)
    FRAME[30:].to_csv("test.csv", index=False)


def reloaded(solution, **options):
    mq.save(solution, "s.json")
    return mq.load("s.json", **options)


def edit(change):
    document = json.loads(Path("s.json").read_text())
    change(document)
    Path("s.json").write_text(json.dumps(document))


@pytest.mark.parametrize("layout", [np.array, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", mq.Polynomial(2, 0.5, 1)], ids=str)
def test_a_loaded_solution_predicts_the_same_and_passes_again(kernel, layout):
    raw = mq.Dataset(layout(POINTS), LABELS, np.arange(40) % 3, positive="no")
    solution = mq.solve(dual(C=3, kernel=kernel), raw.standardized())
    saved = reloaded(solution)
    assert np.array_equal(saved.decision_function(POINTS), solution.decision_function(POINTS))
    assert np.array_equal(saved.predict(POINTS), solution.predict(POINTS))
    assert np.array_equal(saved.support, solution.support)
    for data in (raw, raw.standardized(), mq.Dataset(layout(POINTS), LABELS, raw.weights)):
        again = saved.audit(data)
        assert again.passed and again.upper == pytest.approx(solution.objective)
    assert not saved.audit(raw.replace(X=POINTS[::-1])).passed


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_built_in_formulation_passes_again(name):
    data = of_kind(case_data("textbook"), CATALOGUE[name].kind)
    solution = mq.solve(CATALOGUE[name], data)
    saved = reloaded(solution)
    assert saved.status == solution.status == "optimal"
    if solution.classifier is not None:
        assert np.array_equal(saved.decision_function(data.X), solution.decision_function(data.X))
    assert saved.audit(data).passed


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["status"] == "optimal"])
def test_hard_cases_pass_again(name):
    problem = case_formulations(name)[1][0]
    assert reloaded(mq.solve(problem, case_data(name))).audit(case_data(name)).passed


def test_far_from_zero_no_digit_is_lost():
    data = mq.Dataset(POINTS + 1e11, LABELS)
    assert reloaded(mq.solve(soft_margin(), data)).audit(data).passed


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("part", ["offset", "coefficients", "alpha", "scaling"])
def test_an_altered_file_fails_its_audit(kernel, part):
    mq.save(mq.solve(dual(kernel=kernel), mq.read("train.csv", scale=True)), "s.json")

    def alter(document):
        stored = document["classifier"]
        arrays = {"alpha": document["alpha"], "scaling": document["scaling"]["spread"]} | {
            "coefficients": stored["coefficients"]
        }
        if part == "offset":
            stored["offset"] += 0.1
        else:
            arrays[part]["values"] = [0.9 * value for value in arrays[part]["values"]]

    assert mq.load("s.json").audit("train.csv").passed
    edit(alter)
    assert not mq.load("s.json").audit("train.csv").passed


def test_kernels_that_a_file_cannot_hold():
    def squared(X, Z):
        return (X @ Z.T / 1e4) ** 2

    data, gram = mq.Dataset(POINTS, LABELS), squared(POINTS, POINTS)
    solution = mq.solve(dual(kernel=squared), data)
    with pytest.raises(mq.InputError, match="kernel function squared"):
        reloaded(solution)
    saved = mq.load("s.json", kernel=squared)
    assert np.array_equal(saved.decision_function(POINTS), solution.decision_function(POINTS))
    assert saved.audit(data).passed
    saved = reloaded(mq.solve(dual(kernel=gram), data))
    assert saved.decision_function(gram) == pytest.approx(solution.decision_function(POINTS), abs=1e-5)
    assert saved.audit(data, dual(kernel=gram)).passed
    with pytest.raises(mq.InputError, match="cannot hold kernel"):
        saved.audit(data)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_formulation_of_ones_own(cli, kernel):
    Path("own.py").write_text(OWN)
    problem = ["-f", "own.py:tilted", "-p", "tau=0.25", "--kernel", kernel]
    solved = cli("solve", "train.csv", "--scale", *problem, "--save", "s.json", "--json")
    assert cli("predict", "s.json", "test.csv").code == 0
    without = cli("audit", "s.json", "train.csv")
    assert (without.code, "--formulation" in without.err) == (2, True)
    again = cli("audit", "s.json", "train.csv", "-f", "own.py:tilted", "--json")
    assert (again.code, again.json["upper"]) == (0, pytest.approx(solved.json["objective"]))
    edit(lambda document: document["classifier"].update(offset=document["classifier"]["offset"] + 0.1))
    assert cli("audit", "s.json", "train.csv", "-f", "own.py:tilted").code == 1


def test_a_name_in_the_file_is_never_run_or_taken_for_a_built_in():
    @mq.formulation
    def hinge(m):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) + cp.sum(cp.pos(2 - m.margins))))

    with pytest.raises(mq.InputError, match="not built in"):
        reloaded(mq.solve(hinge, mq.read("train.csv"))).audit("train.csv")
    Path("own.py").write_text("open('ran', 'w').close()")
    edit(lambda document: document["formulation"].update(name="own.py:hinge", built_in=True))
    with pytest.raises(mq.InputError, match="not built in"):
        mq.load("s.json").audit("train.csv")
    assert not Path("ran").exists()


def test_a_solution_without_a_classifier():
    saved = reloaded(mq.solve(hard_margin(), case_data("xor")))
    assert saved.status == "not_separable"
    with pytest.raises(mq.InputError, match="has no classifier"):
        saved.predict([[0, 0]])


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), (0.5, 2.5), ("1", "é"), (b"a", b"b")], ids=str)
def test_labels_keep_their_type(labels):
    saved = reloaded(mq.solve(dual(C=math.inf), mq.Dataset([[0.0], [1.0]], labels)))
    expected = [label.decode() if isinstance(label, bytes) else label for label in labels]
    assert repr(saved.predict([[0], [1]]).tolist()) == repr(expected)
    json.loads(Path("s.json").read_text(), parse_constant=pytest.fail)


def test_version_1_still_opens():
    saved = mq.load(STORED / "solution-v1.json")
    scored = mq.predict(saved, STORED / "solution-v1.csv")
    assert scored.labels.tolist() == ["low", "low", "low", "high", "high", "high"]
    assert scored.scores == pytest.approx(SCORES_V1, abs=1e-12)
    assert saved.audit(STORED / "solution-v1.csv").passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n", "not JSON"),
        ("[1]", "not a saved solution"),
        ('{"format": "marginqp solution", "version": 3}', "Upgrade"),
        ('{"format": "marginqp solution", "version": 1}', "damaged"),
    ],
)
def test_other_files_are_refused(text, message):
    Path("s.json").write_text(text)
    with pytest.raises(mq.InputError, match=message):
        mq.load("s.json")


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_never_a_crash(data):
    document = part = json.loads((STORED / "solution-v1.json").read_text())
    key = data.draw(
        st.sampled_from(
            ["classifier", "scaling", "kernel", "classes", "columns", "formulation", "alpha", "d"]
        )
    )
    while isinstance(part[key], dict | list) and part[key] and data.draw(st.integers(0, 4)):
        part = part[key]
        key = data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part))))
    part[key] = data.draw(st.sampled_from([None, 0, -1, 10**12, math.nan, "x", [], [1], {}]))
    Path("s.json").write_text(json.dumps(document))
    try:
        scored = mq.predict(mq.load("s.json"), STORED / "solution-v1.csv")
    except mq.InputError:
        return
    assert np.isfinite(scored.scores).all()


NEW_ROWS = {
    "as in training": (lambda f: f, True, True),
    "reordered, with more": (lambda f: f[["label", "c", "a", "b"]].assign(remark="x"), True, True),
    "names in capitals": (lambda f: f.rename(columns=str.upper), True, True),
    "no label": (lambda f: f.drop(columns="label"), True, False),
    "empty label": (lambda f: f.assign(label=""), True, False),
    "no header": (lambda f: f, False, True),
    "no header or label": (lambda f: f.drop(columns="label"), False, False),
    "no header or id": (lambda f: f.drop(columns="id"), False, True),
    "features alone": (lambda f: f[["a", "b", "c"]], False, False),
}


@pytest.mark.parametrize("rows", [slice(30, None), slice(30, 31)], ids=["ten rows", "one row"])
@pytest.mark.parametrize("name", NEW_ROWS)
def test_new_rows_get_the_training_columns(name, rows):
    change, header, labelled = NEW_ROWS[name]
    solution = mq.solve(soft_margin(), mq.read("train.csv", scale=True))
    change(FRAME[rows]).to_csv("new.csv", index=False, header=header)
    scored = mq.predict(reloaded(solution), "new.csv")
    assert scored.scores == pytest.approx(solution.decision_function(POINTS[rows]), abs=1e-12)
    assert scored.accuracy == ((solution.predict(POINTS[rows]) == LABELS[rows]).mean() if labelled else None)


def test_new_rows_that_do_not_fit_are_refused():
    solution = mq.solve(soft_margin(), mq.read("train.csv"))
    for frame, header, message in [
        (FRAME.drop(columns="b"), True, "lacks the training column 'b'"),
        (FRAME[["a", "b"]], False, "2 columns, and training had 3"),
        (FRAME.replace("yes", "Yes"), True, "'Yes' on line .* is neither"),
        (FRAME.assign(a=np.nan), True, "missing in column 'a'.*missing='drop'"),
        (FRAME.assign(a="x"), True, "line 2, column 'a' has 'x'"),
    ]:
        frame.to_csv("new.csv", index=False, header=header)
        with pytest.raises(mq.InputError, match=message):
            mq.predict(solution, "new.csv")


def test_a_data_set_with_other_columns_is_refused():
    solution = mq.solve(soft_margin(), mq.read("train.csv"))
    with pytest.raises(mq.InputError, match="not the training features"):
        solution.predict(mq.Dataset(FRAME[["b", "a", "c"]], LABELS))


def test_a_label_does_not_stand_in_for_a_missing_feature():
    numeric = FRAME.drop(columns="id").assign(label=1 * (LABELS == "yes"))
    numeric.to_csv("train.csv", index=False, header=False)
    numeric.drop(columns="a").to_csv("new.csv", index=False, header=False)
    with pytest.raises(mq.InputError, match="2 columns besides the label"):
        mq.predict(mq.solve(soft_margin(), mq.read("train.csv")), "new.csv")


def test_files_for_a_solution_fitted_on_arrays():
    solution = mq.solve(soft_margin(), mq.Dataset(POINTS, LABELS))
    np.savez("new.npz", X=POINTS[30:], y=LABELS[30:])
    FRAME[30:].to_parquet("new.parquet")
    for name in ("test.csv", "new.npz", "new.parquet"):
        assert mq.predict(solution, name).accuracy == (solution.predict(POINTS[30:]) == LABELS[30:]).mean()


def test_categories_means_and_classes_come_from_training():
    Path("train.csv").write_text("x,town,class\n1,Rome,a\n2,Oslo,a\n5,Rome,b\n8,Oslo,b\n99,Bern,c\n")
    Path("new.csv").write_text("x,town,class\n?,Rome,a\n7,Bern,b\n3,Oslo,c\n")
    data = mq.read("train.csv", positive="b", negative="a", text="one-hot", missing="mean")
    saved = reloaded(mq.solve(soft_margin(), data))
    scored = mq.predict(saved, "new.csv")
    assert scored.held_out.X.tolist() == [[4, 0, 1], [7, 0, 0], [3, 1, 0]]
    assert scored.confusion.sum() == 2
    assert "not seen in training" in scored.describe()
    assert mq.predict(saved, "new.csv", missing="drop").rows.tolist() == [1, 2]
    assert saved.audit("train.csv").passed


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_test_files_keep_the_training_columns(first):
    def write(name, rows):
        lines = [f"{y} " + " ".join(f"{first + k}:{x}" for k, x in cells.items()) for y, cells in rows]
        Path(name).write_text("\n".join(lines))

    write("train", [(-1, {0: 1, 1: 1}), (1, {1: 3, 2: 1})])
    solution = mq.solve(soft_margin(), mq.read("train"))
    for cells in ({1: 5}, {1: 5, 7: 1}):
        write("new", [(1, cells)])
        assert mq.predict(solution, "new").held_out.X.toarray().tolist() == [[0, 5, 0]]
    Path("new").write_text(f"{first + 1}:5\n")
    assert mq.predict(solution, "new").scores.tolist() == solution.decision_function([[0, 5, 0]]).tolist()
    if first:
        Path("new").write_text("1 0:1\n")
        with pytest.raises(mq.InputError, match="zero_based=True"):
            mq.predict(solution, "new")


@pytest.mark.parametrize(
    ("train", "test", "rows", "least"),
    [("svmguide3", "svmguide3.t", 41, 0.5), ("sofia_text.train", "sofia_text.test", 1000, 0.8)],
)
def test_public_test_files(cli, train, test, rows, least):
    scale = ["--scale"] * (train == "svmguide3")
    found = cli("solve", data_file(train), *scale, "--test", data_file(test), "--json").json["test"]
    assert found["n"] == rows and found["accuracy"] > least


def test_the_command_line_agrees_with_python(cli):
    solution = mq.solve(dual(kernel="rbf"), mq.Dataset(POINTS[:30], LABELS[:30]).standardized())
    expected = solution.predict(POINTS[30:])
    options = ["--scale", "-f", "dual", "--kernel", "rbf", "--test", "test.csv", "--save", "s.json"]
    assert cli("solve", "train.csv", *options, "--json").json["test"]["accuracy"] == np.mean(
        expected == LABELS[30:]
    )
    found = cli("predict", "s.json", "test.csv", "-o", "out.csv", "--json").json
    written = pd.read_csv("out.csv", dtype=str)
    assert found["predictions"] == written.prediction.tolist() == expected.tolist()
    assert found["scores"] == pytest.approx(solution.decision_function(POINTS[30:]), abs=1e-6)
    assert written.id.tolist() == FRAME.id[30:].tolist()
    assert cli("audit", "s.json", "train.csv").code == 0
    assert cli("audit", "s.json", "test.csv").code == 2


def test_text_stays_text(cli):
    Path("train.csv").write_text('@id,x,label\n=1+1,0,-1\n"\x1b[31m[b]x",2,=A1\n')
    cli("solve", "train.csv", "--save", "s.json")
    run = cli("predict", "s.json", "train.csv", "-o", "out.csv")
    with open("out.csv") as file:
        rows = [row[1:3] for row in csv.reader(file)]
    assert rows == [["'@id", "prediction"], ["'=1+1", "-1"], ["\\x1b[31m[b]x", "'=A1"]]
    assert "\x1b" not in run.out + run.err and "[b]x" in run.out


def test_no_output_destroys_an_input(cli):
    cli("solve", "train.csv", "--save", "s.json")
    Path("link.csv").symlink_to("train.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments in [
        ("solve", "train.csv", "--save", "train.csv"),
        ("solve", "train.csv", "--save", "link.csv"),
        ("solve", "train.csv", "--test", "test.csv", "--save", "test.csv"),
        ("solve", "train.csv", "--save", "absent/s.json"),
        ("predict", "s.json", "train.csv", "-o", "link.csv"),
        ("predict", "s.json", "test.csv", "-o", "s.json"),
        ("predict", "s.json", "test.csv", "-o", "train.csv"),
    ]:
        assert cli(*arguments).code == 2, arguments
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    for _ in range(2):
        assert cli("solve", "train.csv", "--save", "s.json").code == 0
        assert cli("predict", "s.json", "test.csv", "-o", "out.csv").code == 0
