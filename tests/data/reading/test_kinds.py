"""Files for regression and for one class, and side data, from reading to a saved solution's audit."""

import json
import runpy

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.io
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import marginqp as mq
from marginqp.formulations import CATALOGUE, one_class, svr
from tests.support.generators import blobs, of_kind

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2)).round(3) + 3
T = (X @ [1, -2] + RNG.normal(size=30) / 3).round(3)
COST = RNG.uniform(1, 2, 30).round(2)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "price": T})
ARFF = "@relation r\n@attribute a real\n@attribute b real\n@attribute price real\n@data\n"
WRITERS = {
    "named.csv": lambda path: FRAME.to_csv(path, index=False),
    "bare.csv": lambda path: FRAME.to_csv(path, index=False, header=False),
    "t.parquet": FRAME.to_parquet,
    "t.npz": lambda path: np.savez(path, X=X, y=T),
    "t.mat": lambda path: scipy.io.savemat(path, {"X": X, "y": T}),
    "t.svm": lambda path: dump_svmlight_file(X, T, str(path), zero_based=False),
    "t.arff": lambda path: path.write_text(ARFF + FRAME.to_csv(index=False, header=False)),
}


@mq.formulation(kind="regression")
def priced(m):
    return cp.Problem(
        cp.Minimize(cp.sum_squares(m.w) / 2 + (m.weights * m.extra["cost"]) @ cp.abs(m.targets - m.scores))
    )


@pytest.fixture
def table(tmp_path):
    def write(frame, name="t.csv", **options):
        frame.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write


def reloaded(solution, folder):
    mq.save(solution, folder / "s.json")
    return mq.load(folder / "s.json")


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_targets_or_one_class(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    data = mq.read(path, kind="regression")
    assert data.y == pytest.approx(T) and data.X @ np.eye(2) == pytest.approx(X)
    saved = reloaded(mq.solve(svr(), data), tmp_path)
    found, fitted = mq.predict(saved, path), saved.predict(X)
    assert found.labels == pytest.approx(fitted) and found.accuracy is None
    assert found.rmse == pytest.approx(metrics.mean_squared_error(T, fitted) ** 0.5)
    assert found.mae == pytest.approx(metrics.mean_absolute_error(T, fitted))
    assert found.r2 == pytest.approx(metrics.r2_score(T, fitted))
    assert saved.audit(path).passed

    points = mq.read(path, None if name in ("t.npz", "t.mat", "t.svm") else -1, kind="one_class")
    assert points.d == 2 and "left out" in points.describe()
    saved = reloaded(mq.solve(one_class(nu=0.3, kernel="rbf"), points), tmp_path)
    assert mq.predict(saved, path).outlier_share == pytest.approx(0.3, abs=0.15)
    assert saved.audit(path).passed


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", [name for name, family in CATALOGUE.items() if family.kind != "two_class"])
def test_a_saved_solution_passes_on_its_own_data_alone(name, kernel, tmp_path):
    kind = CATALOGUE[name].kind
    data = of_kind(blobs(16), kind)
    saved = reloaded(solution := mq.solve(CATALOGUE[name](kernel=kernel), data), tmp_path)
    assert np.array_equal(saved.predict(data.X + 0.1), solution.predict(data.X + 0.1))
    assert saved.audit(data).passed and not saved.audit(of_kind(blobs(16, seed=1), kind)).passed
    with pytest.raises(mq.InputError, match="two classes"):
        saved.audit(blobs(16))


def test_a_kind_that_contradicts_the_classes_is_damage(tmp_path):
    document = reloaded(mq.solve(svr(), of_kind(blobs(), "regression")), tmp_path).to_dict()
    (tmp_path / "s.json").write_text(json.dumps(document | {"kind": "two_class"}))
    with pytest.raises(mq.InputError, match="damaged"):
        mq.load(tmp_path / "s.json")


def test_the_target_goes_by_its_name_and_never_by_having_two_values(table):
    assert mq.read(table(FRAME.assign(b=T > -3)), kind="regression").y == pytest.approx(T)
    assert mq.read(table(FRAME.rename(columns={"a": "target"})), kind="regression").y == pytest.approx(
        X[:, 0]
    )


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (FRAME.assign(price="dear"), {}, "holds text"),
        (FRAME.assign(price=["dear", *T[1:]]), {"header": True}, "not a number"),
        (FRAME.assign(price=[np.nan, *T[1:]]), {}, "--missing drop"),
        (FRAME.set_axis(["x", "y", "z"], axis=1), {}, "Candidates"),
        (FRAME.assign(price=np.arange(30)), {}, "Candidates"),
        (FRAME, {"positive": ">0"}, "two classes"),
        (FRAME, {"extra": "cost"}, "no such column"),
        (FRAME, {"extra": "a", "label": "a"}, "both name"),
    ],
)
def test_a_doubtful_target_is_refused(frame, options, cause, table):
    with pytest.raises(mq.InputError, match=cause):
        mq.read(table(frame), kind="regression", **options)


def test_a_row_without_a_target_is_predicted_and_not_counted(table, tmp_path):
    path = table(FRAME.assign(price=[*T[:-1], np.nan]))
    saved = reloaded(mq.solve(svr(), mq.read(path, kind="regression", missing="mean")), tmp_path)
    found = mq.predict(saved, path)
    assert found.mae == pytest.approx(np.abs(found.scores - T)[:-1].mean()) and "29 rows" in str(found)
    found.write_csv(tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["target"].isna().tolist() == [False] * 29 + [True]
    assert saved.audit(path).passed
    assert mq.predict(saved, table(FRAME[["b", "a"]], "new.csv")).rmse is None


@pytest.mark.parametrize("name", ["label", "Class", "y"])
def test_one_class_never_learns_from_a_column_named_as_the_label(name, table):
    path = table(FRAME.assign(**{name: (T > -3).astype(int)}))
    data = mq.read(path, kind="one_class")
    assert name not in data.feature_names and f"left out: column {name!r}" in data.describe()
    assert len(mq.predict(mq.solve(mq.formulations.one_class(), data), path).rows) == data.n
    assert name in mq.read(path, kind="one_class", keep=name).feature_names


def test_one_class_keeps_the_coordinate_y(file):
    assert mq.read(file("x,y\n0.5,0\n2,1\n3.5,1\n"), kind="one_class").d == 2


def test_one_class_says_that_a_label_is_a_feature(table):
    data = mq.read(table(FRAME.assign(sick=(T > -3).astype(int))), kind="one_class")
    assert data.d == 4 and "used as a feature: column 'sick'" in data.describe()


@pytest.mark.parametrize("header", [True, False])
def test_side_data_leaves_the_features_and_returns_for_an_audit(header, table, tmp_path):
    frame = FRAME.assign(cost=[*COST[:-1], np.nan])[["cost", "a", "b", "price"]]
    path = table(frame, header=header)
    data = mq.read(path, kind="regression", extra={"cost": 0}, missing="mean")
    assert pytest.approx(X[:-1]) == data.X and data.extra["cost"] == pytest.approx(COST[:-1])
    saved = reloaded(mq.solve(priced, data), tmp_path)
    assert saved.audit(path, priced).passed
    assert not saved.audit(
        table(frame.assign(cost=frame.cost * 9), "other.csv", header=header), priced
    ).passed
    for columns in (frame, frame[["a", "b"]]):
        assert mq.predict(saved, table(columns, "new.csv", header=header)).scores == pytest.approx(
            saved.predict(X)
        )
    with pytest.raises(mq.InputError, match="side data"):
        saved.audit(table(FRAME, "new.csv", header=header), priced)
    if not header:
        with pytest.raises(mq.InputError, match="not clear"):
            mq.predict(saved, tmp_path / "new.csv")


def test_side_data_may_be_text_a_matrix_or_an_array(table, tmp_path):
    frame = FRAME.assign(sex=["f", "m"] * 15, label=(T > -3).astype(int))
    data = mq.read(table(frame), extra=["sex", "z=a,b"])
    assert data.d == 1 and data.extra["z"] == pytest.approx(X) and data.extra["sex"][1] == "m"
    np.savez(path := tmp_path / "t.npz", X=X, y=T, cost=COST)
    saved = reloaded(mq.solve(priced, mq.read(path, kind="regression", extra="cost")), tmp_path)
    assert saved.audit(path, priced).passed


@pytest.mark.parametrize("name", ["soft_margin", "svr", "one_class"])
def test_an_array_of_weights_returns_for_an_audit(name, tmp_path):
    np.savez(path := tmp_path / "t.npz", X=X, y=np.sign(T + 3), mass=COST)
    data = mq.read(path, kind=CATALOGUE[name].kind, weights="mass")
    assert reloaded(mq.solve(CATALOGUE[name], data), tmp_path).audit(path).passed


def test_the_formulation_decides_how_a_command_reads(cli, table, tmp_path):
    path, model = table(FRAME), tmp_path / "m.json"
    run = cli("solve", path, "-f", "svr", "--test", path, "--save", model, "--json")
    assert run.code == 0 and run.json["test"]["r2"] > 0.9
    assert cli("audit", model, path).code == 0 and "RMSE" in cli("predict", model, path).out
    run = cli("solve", path, "-f", "one_class", "--extra", "price", "--test", path)
    assert run.code == 0 and "Outliers in" in run.out
    run = cli("check", path, "-f", "svr", "-b", "clarabel")
    assert run.code == 0 and "svr_dual" in run.out
    assert cli("check", path, "-f", "svr,hinge").code == 2


@pytest.mark.parametrize("formulation", [priced(), one_class()], ids=str)
def test_a_comparison_runs_and_its_script_repeats_it(formulation, tmp_path, capsys):
    data = mq.Dataset(
        X, T if formulation.kind == "regression" else None, kind=formulation.kind, extra={"cost": COST}
    )
    result = mq.compare([formulation], data, ["auto", "libsvm"], 30, accuracies=1e-6, modes="driven")
    assert result.rows[0].status == "optimal" and result.rows[1].ended == "declined"
    result.script(row=0, path=tmp_path / "again.py")
    runpy.run_path(str(tmp_path / "again.py"), run_name="__main__")
    objective = capsys.readouterr().out.rpartition("| objective:")[2].split()[0]
    assert float(objective) == pytest.approx(result.rows[0].objective, rel=1e-5)
