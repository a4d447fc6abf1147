"""Many classes through files, the estimator and the tools that check."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import marginqp as mq
from marginqp.certify.exact import checker
from marginqp.cli import main
from marginqp.formulations import crammer_singer, crammer_singer_dual, weston_watkins, weston_watkins_dual
from marginqp.sklearn import MarginClassifier

X, CODES = (part[::5] for part in load_iris(return_X_y=True))
Y = np.array(["setosa", "versicolor", "virginica"])[CODES]
DATA = mq.Dataset(X, Y)


def table(path, rows=X, labels=Y, header="a,b,c,d,species\n"):
    path.write_text(
        header + "".join(f"{','.join(map(str, x))},{y}\n" for x, y in zip(rows, labels, strict=True))
    )
    return path


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_command_line_solves_saves_predicts_and_audits(tmp_path, capsys, kernel):
    train, saved, out = table(tmp_path / "train.csv"), tmp_path / "s.json", tmp_path / "out.csv"
    test = table(tmp_path / "test.csv", X[:4], ["setosa", "virginica", "", "other"])
    for command in (
        f"solve {train} -f crammer_singer --kernel {kernel} --scale --save {saved} --plot {tmp_path}/p.png",
        f"audit {saved} {train}",
        f"predict {saved} {test} --output {out}",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    assert "33.33% (1 of 3)" in capsys.readouterr().out
    assert out.read_text().startswith("row,prediction,score setosa,score versicolor,score virginica,label\n")
    expected = mq.solve(crammer_singer(kernel=kernel), DATA.standardized())
    assert mq.load(saved).decision_function(X) == pytest.approx(expected.decision_function(X))

    damaged = json.loads(saved.read_text())
    damaged["classifier"]["offset"][0] += 0.5
    saved.write_text(json.dumps(damaged))
    assert not mq.load(saved).audit(train).passed
    damaged["classifier"]["offset"].pop()
    saved.write_text(json.dumps(damaged))
    with pytest.raises(mq.InputError, match="2 intercepts"):
        mq.load(saved)


def test_files_of_any_format_give_the_same_classes(tmp_path):
    libsvm = tmp_path / "data.svm"
    lines = (
        f"{10 - 4 * y} " + " ".join(f"{j + 1}:{v}" for j, v in enumerate(x))
        for x, y in zip(X, CODES, strict=True)
    )
    libsvm.write_text("\n".join(lines))
    for path in (libsvm, table(tmp_path / "bare.csv", X, 10 - 4 * CODES, "")):
        data = mq.read(path, kind="multiclass")
        assert data.classes.tolist() == [2, 6, 10] and (data.labels == 10 - 4 * CODES).all()
        for trained in (data, mq.Dataset(X, 10 - 4 * CODES)):
            solution = mq.solve(weston_watkins, trained)
            predictions = mq.predict(solution, path)
            assert predictions.accuracy == np.mean(solution.predict(X) == data.labels) > 0.9
            assert predictions.confusion.sum(axis=1).tolist() == [10, 10, 10]


def test_labels_that_are_not_plainly_classes_are_refused(tmp_path):
    with pytest.raises(mq.InputError, match="To keep them all"):
        mq.read(table(tmp_path / "a.csv"), label="species")
    with pytest.raises(mq.InputError, match="differ only in case"):
        mq.read(table(tmp_path / "b.csv", X, ["Setosa", *Y[1:]]), kind="multiclass")
    with pytest.raises(mq.InputError, match="regression"):
        mq.read(table(tmp_path / "c.csv"), label="a", kind="multiclass")
    with pytest.raises(mq.InputError, match="Spell the labels"):
        mq.predict(mq.solve(crammer_singer, DATA), table(tmp_path / "d.csv", X, CODES), label="species")


def test_a_cross_check_tells_the_two_problems_apart():
    assert mq.crosscheck([crammer_singer(), crammer_singer_dual()], DATA, ["auto", "clarabel"]).passed
    assert not mq.crosscheck([crammer_singer(C=0.01), weston_watkins_dual(C=0.01)], DATA, ["auto"]).passed
    # So small a C leaves many best intercepts, and each solver may end at another.
    flat = [weston_watkins(C=1e-4, kernel="rbf"), weston_watkins_dual(C=1e-4, kernel="rbf")]
    assert mq.crosscheck(flat, DATA, ["auto", "clarabel"]).passed


def test_verify_passes_a_dual_and_refutes_the_wrong_one():
    assert mq.verify(weston_watkins(), weston_watkins_dual(), instances=6).passed
    refuted = mq.verify(crammer_singer, weston_watkins_dual)
    assert not refuted.passed and len(set(refuted.counterexample.y)) == 3


def test_a_path_has_the_folds_scores_of_the_estimator():
    folds = StratifiedKFold(3)
    result = mq.path(crammer_singer, DATA, [0.02, 1], cv=folds, scoring="f1_macro")
    for C, score in zip(result.C, result.cv_score, strict=True):
        model = MarginClassifier("crammer_singer", C=C, kernel="linear")
        assert score == pytest.approx(cross_val_score(model, X, Y, cv=folds, scoring="f1_macro").mean())
    assert result.passed and result.cv_error[1] < result.cv_error[0]
    assert mq.plots.path(result).get_lines()


@pytest.mark.parametrize("width", [1, 2, 4])
def test_the_picture_has_each_class_and_the_boundaries(width):
    ax = mq.plots.boundary(mq.solve(crammer_singer(C=10), mq.Dataset(X[:, -width:], Y)))
    drawn = {each.get_gid() for each in ax.collections}
    assert drawn >= {*Y, "boundary", "rings"}


@pytest.mark.parametrize("family", [crammer_singer, weston_watkins_dual])
@pytest.mark.parametrize("kernel", [None, mq.Polynomial(2), mq.RBF(0.5)], ids=str)
def test_a_proof_holds_for_its_own_data_alone(family, kernel):
    data = mq.Dataset(X[::2], Y[::2], np.arange(15) % 4)
    solution = mq.solve(family(kernel=kernel), data)
    proof = mq.prove(solution)
    assert solution.certificate.lower <= proof.upper and proof.lower <= solution.certificate.upper
    assert proof.gap < 1e-9 and mq.recheck(proof, data) and str(proof)
    assert not mq.recheck(proof, mq.Dataset(data.X, np.roll(data.labels, 1), data.weights))
    assert not mq.recheck(proof.to_dict() | {"lower": str(proof.upper + Fraction(1, 10**9))}, data)
    if kernel is None:
        assert np.array(proof.w, float) == pytest.approx(solution.w, abs=1e-5)


def test_the_stand_alone_checker_reads_many_classes(tmp_path):
    mq.prove(mq.solve(crammer_singer, DATA)).save(tmp_path / "proof.json")
    for labels, status in ((Y, 0), (Y[::-1], 1)):
        arguments = [checker.__file__, tmp_path / "proof.json", table(tmp_path / "data.csv", X, labels, "")]
        assert subprocess.run([sys.executable, "-I", *arguments], capture_output=True).returncode == status


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator_passes_scikit_learns_checks():
    check_estimator(MarginClassifier("crammer_singer"))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.parametrize("labels", [Y, Y == "virginica"], ids=["three", "two"])
def test_the_estimator_is_the_solution(kernel, labels):
    weights, rows = np.arange(30) % 4, X @ X.T if kernel == "precomputed" else X
    model = MarginClassifier("weston_watkins", kernel=kernel).fit(rows, labels, weights)
    solution = mq.solve(weston_watkins(kernel=kernel), mq.Dataset(rows, labels, weights, kind="multiclass"))
    scores = solution.decision_function(rows)
    assert model.decision_function(rows) == pytest.approx(
        scores if labels is Y else scores @ [-1, 1], abs=1e-5
    )
    assert (model.predict(rows) == solution.predict(rows)).all()
    assert mq.audit(model, mq.Dataset(rows, labels, weights)).passed
    if kernel == "linear":
        assert (X @ model.coef_.T + model.intercept_).squeeze() == pytest.approx(model.decision_function(X))


@pytest.mark.parametrize("name", ["vehicle.csv", "segment.csv", "dna.csv"])
def test_scores_on_public_data_are_liblinears(name):
    if not (path := Path(os.environ.get("MARGINQP_DATA", "")) / "more" / name).exists():
        pytest.skip("set MARGINQP_DATA")
    data = mq.read(path, -1, kind="multiclass", scale=True)
    peer = LinearSVC(C=0.01, multi_class="crammer_singer", fit_intercept=False, tol=1e-8, max_iter=100_000)
    expected = peer.fit(data.features, data.labels).decision_function(data.features)
    solution = mq.solve(crammer_singer(C=0.01, intercept=False), data)
    assert solution.status == "optimal"
    assert solution.decision_function(data.X) == pytest.approx(expected, abs=1e-4)
