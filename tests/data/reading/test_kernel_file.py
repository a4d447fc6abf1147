"""LIBSVM's precomputed kernels, against scikit-learn's SVC on the points themselves."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import marginqp as mq
from marginqp.formulations import soft_margin

EXAMPLE = "-1 0:1 1:1 2:3\n1 0:2 1:3 2:9\n"
POINTS, NEW = np.split(np.random.default_rng(0).normal(size=(20, 2)), [15])
LABELS = np.arange(15) % 3
K, K_NEW = rbf_kernel(POINTS, gamma=0.5), rbf_kernel(NEW, POINTS, gamma=0.5)


def lines(labels, starts, rows):
    pairs = [" ".join(f"{at}:{value}" for at, value in enumerate(row, 1)) for row in rows]
    return "".join(f"{' '.join(map(str, line))}\n" for line in zip(labels, starts, pairs, strict=True))


def expected(rows):
    return SVC(gamma=0.5, tol=1e-9).fit(POINTS[rows], LABELS[rows] == 1).decision_function(NEW)


@pytest.mark.parametrize("options", [[], ["--kernel", "precomputed"]])
def test_the_example_on_the_command_line(cli, file, tmp_path, options):
    train, new, saved = file(EXAMPLE), file("1 0:? 1:4 2:12\n-1 0:? 1:0 2:0\n", "new"), tmp_path / "s.json"
    run = cli("solve", train, *options, "--test", new, "--save", saved, "--json")
    assert (run.json["objective"], run.json["test"]["accuracy"]) == (pytest.approx(0.5), 1)
    assert "a precomputed kernel" in run.err
    assert cli("predict", saved, new, "--json").json["scores"] == pytest.approx([2, -2])
    assert cli("audit", saved, train).code == 0


@pytest.mark.parametrize("start", ["0:?", "0:0", "0:7", ""])
@pytest.mark.parametrize(
    ("rows", "negative"),
    [
        (np.arange(15), None),
        (np.arange(15) * 7 % 15, None),
        (np.array([9, 1, 4, 12, 2]), None),
        (np.arange(15), 2),
    ],
    ids=["in order", "shuffled", "some rows", "two of three classes"],
)
def test_serial_numbers_pick_the_columns(file, tmp_path, rows, negative, start):
    train = file(lines(LABELS[rows], [f"0:{row + 1}" for row in rows], K[rows]))
    solution = mq.solve(soft_margin(), mq.read(train, positive=1, negative=negative))
    mq.save(solution, tmp_path / "s.json")
    saved, new = mq.load(tmp_path / "s.json"), file(lines(["UNK"] * 5, [start] * 5, K_NEW), "new")
    right = expected(rows if negative is None else rows[LABELS[rows] > 0])
    for model in (solution, saved):
        assert mq.predict(model, new).scores == pytest.approx(right, abs=1e-5)
    assert saved.audit(train).passed


@pytest.mark.parametrize("start", ["0:?", "0:1", ""])
def test_new_rows_for_a_kernel_given_in_memory(file, start):
    new = file(lines([0] * 5, [start] * 5, K_NEW))
    for kernel, X in [("precomputed", K), (K, POINTS)]:
        solution = mq.solve(soft_margin(kernel=kernel), mq.Dataset(X, np.where(LABELS == 1, 1, -1)))
        assert mq.predict(solution, new).scores == pytest.approx(expected(np.arange(15)), abs=1e-5)


def test_features_are_not_taken_for_a_kernel(file):
    assert mq.read(file(EXAMPLE), zero_based=True).X.toarray().tolist() == [[1, 1, 3], [2, 3, 9]]
    assert mq.read(file("-1 0:1 5:1\n1 0:2 6:3\n")).d == 7
    with pytest.raises(mq.InputError, match=r"not symmetric.*--zero-based"):
        mq.read(file(EXAMPLE.replace("1:3", "1:4")))


def test_what_does_not_fit_a_kernel_is_refused(file):
    data = mq.read(file(EXAMPLE))
    for problem, given in [(soft_margin(kernel="rbf"), data), (soft_margin(), data.standardized())]:
        with pytest.raises(mq.InputError, match="holds a precomputed kernel"):
            mq.solve(problem, given)
    for short in ("1 0:1 1:4\n", "1 1:4\n"):
        with pytest.raises(mq.InputError, match="up to index 2"):
            mq.predict(mq.solve(soft_margin(), data), file(short, "new"))
