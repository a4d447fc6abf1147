"""Tables as pandas and R write them, quoted cells, and stand-ins for labels."""

import json

import numpy as np
import pandas as pd
import pytest

import marginqp as mq
from marginqp.formulations import soft_margin

Y = np.arange(12) % 2
X = np.random.default_rng(0).normal(size=(12, 2)).round(3) + 6 * Y[:, None]
NAMES = [7, 2, 19, 4, 150, 33, 8, 1, 61, 12, 90, 5]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (1, 2), ("a", "b")])
@pytest.mark.parametrize("names", [[0, 1, 2], [0, 0, 1], [1, 2, 3], [0, 4, 7]])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_column_numbers_are_never_a_row(file, place, names, classes, index):
    frame, labels = pd.DataFrame(X, columns=["p", "q"]), np.array(classes)[Y]
    frame.insert(place, "y", labels)
    path = file(frame.set_axis(names, axis=1).to_csv(index=index))
    try:
        data = mq.read(path)
    except mq.InputError as error:
        assert "--header" in str(error)
        data = mq.read(path, header=True)
    assert (data.X.tolist(), data.labels.tolist()) == (X.tolist(), labels.tolist())


def test_a_row_that_may_be_column_numbers_is_asked_about(file, cli):
    path = file("0,1,2\n1,5,7\n0,2,3\n1,6,9\n")
    with pytest.raises(mq.InputError, match=r"Line 1 \(0, 1, 2\).*--no-header or --header"):
        mq.read(path)
    for option, n in [("--header", 3), ("--no-header", 4)]:
        run = cli("solve", path, "--label", 0, option, "--test", path, "--json")
        assert (run.json["n"], run.json["test"]["n"]) == (n, n)
    solution = mq.solve(soft_margin(), mq.read(path, header=True, label=0))
    assert mq.predict(solution, file("1,2\n5,7\n2,3\n", "new")).labels.tolist() == [1, 0]
    assert mq.predict(solution, file("1,1,2\n1,5,7\n", "new")).rows.tolist() == [0, 1]
    assert mq.read(file("0,0,1\n0,1,0\n1,0,0\n1,1,1\n")).n == 4


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ('"a" "b" "y"', '"{}" {} {} {}', NAMES),
        ("a b y", "{} {} {} {}", NAMES),
        ('"a"\t"b"\t"y"', '"{}"\t{}\t{}\t"{}"', NAMES),
        ("a,b,y", "{},{},{},{}", NAMES),
        ("a,b,y,", "{},{},{},{},", NAMES),
        ('"a" "b" "y"', '"{}" {} {} {}', [*NAMES[:-2], "7.1", "7.2"]),  # sampled with replacement
        ('"","a","b","y"', '"{}",{},{},{}', [*NAMES[:-2], "7.1", "7.2"]),
    ],
)
@pytest.mark.parametrize("n", [3, 12])
def test_row_names_in_any_order(file, header, row, names, n):
    rows = [row.format(name, *x, y) for name, x, y in zip(names, X, Y, strict=True)]
    data = mq.read(file("\n".join([header, *rows[-n:]])))
    assert (data.X.tolist(), data.labels.tolist()) == (X[-n:].tolist(), Y[-n:].tolist())
    assert data.feature_names == ("a", "b")


def test_a_short_header_over_measurements_is_refused(file):
    with pytest.raises(mq.InputError, match="Line 2 has 3 cells"):
        mq.read(file("a,b\n1.5,2,0\n2.5,3,1\n"))
    with pytest.raises(mq.InputError, match="one cell short"):
        mq.read(file("a,b\n" + "".join(f"{k % 150},{k},{k % 2}\n" for k in range(200))))


@pytest.mark.parametrize("quotes", ["'{}'", "b'{}'", " '{}' ", "\u2018{}\u2019", "\u201c{}\u201d"])
@pytest.mark.parametrize("line", ["{0},{1},{y}", "{y} 1:{0} 2:{1}", "'{0}';'{1}';{y}"])
def test_labels_in_quotes(file, quotes, line):
    path = file("\n".join(line.format(*x, y=quotes.format(2 * y - 1)) for x, y in zip(X, Y, strict=True)))
    for positive, sign in [(1, 1), ("-1", -1), ("'1'", 1)]:
        data = mq.read(path, positive=positive, decimal=".")
        assert (data.labels.tolist(), data.y.tolist()) == (
            (2 * Y - 1).tolist(),
            (sign * (2 * Y - 1)).tolist(),
        )
        assert data.X.sum() == pytest.approx(X.sum())


def test_a_solution_saved_with_its_quotes_still_reads_its_file(file, tmp_path):
    path = file("'town',label\n" + "'Oslo','no'\n'Rome','yes'\n" * 3)
    mq.save(mq.solve(soft_margin(), mq.read(path, text="one-hot")), tmp_path / "s.json")
    text = (tmp_path / "s.json").read_text()
    for word in ("town", "Oslo", "Rome", "no", "yes"):
        text = text.replace(f'"{word}"', f"\"'{word}'\"")
    assert json.loads(text)["columns"]["features"][0]["categories"] == ["'Oslo'", "'Rome'"]
    assert mq.predict(mq.load(file(text, "old.json")), path).accuracy == 1


def libsvm(labels):
    return "".join(f"{label} 1:{x[0]} 2:{x[1]}\n" for label, x in zip(labels, X, strict=True))


@pytest.mark.parametrize("labels", [["0"] * 12, ["UNK"] * 12, ["?"] * 12, ["-999"] * 12, range(1, 13)])
def test_stand_ins_for_labels(file, cli, tmp_path, labels):
    train, new, saved = file(libsvm(2 * Y - 1)), file(libsvm(labels), "new"), tmp_path / "s.json"
    solved = cli("solve", train, "--test", new, "--save", saved, "--json")
    applied = cli("predict", saved, new, "--json")
    assert (solved.code, applied.code) == (0, 0)
    for result in (solved.json["test"], applied.json):
        assert (result["predictions"], result["accuracy"]) == ((2 * Y - 1).tolist(), None)


def test_stand_ins_are_told_from_labels(file):
    solution = mq.solve(soft_margin(), mq.read(file(libsvm(2 * Y - 1))))
    assert mq.predict(solution, file(libsvm([1] * 12), "new")).accuracy == 0.5
    assert mq.predict(solution, file("0.1,0.1,0\n6.1,6.1,0\n", "new"), label=2).labels.tolist() == [-1, 1]
    with pytest.raises(mq.InputError, match="label 0 on line 1 is neither"):
        mq.predict(solution, file(libsvm(Y), "new"))
    some = file(libsvm(np.where(Y, "1", "UNK")), "new")
    with pytest.raises(mq.InputError, match="--na 'UNK'"):
        mq.predict(solution, some)
    assert mq.predict(solution, some, na="UNK").confusion.tolist() == [[0, 0], [0, 6]]
    against_rest = mq.solve(
        soft_margin(), mq.read(file(libsvm(np.where(Y, 3, [1, 1, 2, 2] * 3))), positive=3)
    )
    assert mq.predict(against_rest, file(libsvm(["UNK"] * 12), "new")).accuracy is None
    assert mq.predict(against_rest, file(libsvm([2] * 12), "new")).accuracy == 0.5
