"""A file gives the data of its clean twin, or a message that names the cause."""

import bz2
import csv
import gzip
import lzma
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import marginqp as mq
from marginqp.core.arrays import dense
from marginqp.data.reading.units import units_hint
from tests.support.cases import data_file

X = [[1.5, 20.0], [-0.25, 35.5], [3.0, 12.25], [4.75, 8.0]]
LABELS = ["no", "yes", "no", "yes"]
BODY = "1.5,20,no\n-0.25,35.5,yes\n3,12.25,no\n4.75,8,yes\n"
CLEAN = "a,b,kind\n" + BODY
LIBSVM = "-1 1:1.5 2:20\n+1 1:-0.25 2:35.5\n-1 1:3 2:12.25\n+1 1:4.75 2:8\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "data"

    def run(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mq.read(path, **options)

    return run


def table(columns, header=True):
    return pd.DataFrame(columns).to_csv(index=False, header=header)


SAME_TABLE = {
    "clean": CLEAN,
    "no header": BODY,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bars": CLEAN.replace(",", "|"),
    "aligned with blanks": "   a      b kind\n" + BODY.replace(",", "   "),
    "savetxt header": "# a b kind\n" + BODY.replace(",", " "),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted decimal commas": 'a,b,kind\n"1,5",20,no\n"-0,25","35,5",yes\n3,"12,25",no\n"4,75",8,yes\n',
    "export details": "Trial 7, site B\nExported:,2024\n\n" + CLEAN,
    "title with as many commas": "Wine, red, first lot\n\n" + CLEAN,
    "title with a comma, no header": "Trial data, part 2\n" + BODY,
    "title just like a header": "Wine, red, first lot\n" + CLEAN,
    "many comments": "# a long note\n" * 200 + CLEAN,
    "units under the names": "a,b,kind\ncm,kg,\n" + BODY,
    "groups over the names": "size,,\n" + CLEAN,
    "total": CLEAN + "9,75.75,Total\n",
    "bare separators": CLEAN + ",,\n,,\n",
    "separator after one row": CLEAN.replace("yes\n", "yes,\n", 1),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "numbers for names": "400,410,label\n" + BODY,
    "pandas' default names": "0,1,2\n" + BODY,
    "pandas' index": pd.DataFrame(X).assign(kind=LABELS).to_csv(),
    "R's row names": '"a","b","kind"\n' + "".join(f'"{k}",{r}\n' for k, r in enumerate(BODY.split(), 1)),
    "label first": "no,1.5,20\nyes,-0.25,35.5\nno,3,12.25\nyes,4.75,8\n",
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_a_table_in_another_form(read, name):
    data = read(SAME_TABLE[name])
    assert (data.X.tolist(), data.labels.tolist()) == (X, LABELS)


SAME_LIBSVM = {
    "clean": LIBSVM,
    "bzip2": bz2.compress(LIBSVM.encode()),
    "xz": lzma.compress(LIBSVM.encode()),
    "mark, CRLF, blank rows": "\ufeff" + LIBSVM.replace("\n", " \r\n \r\n"),
    "tabs and indents": "  " + LIBSVM.replace(" ", "\t"),
    "comments": "# made by hand\n" + LIBSVM.replace("\n", " # 9:9\n"),
    "title": "Heart data, 1990\n\n" + LIBSVM,
    "title with a time": "Exported at 12:30\n" + LIBSVM,
    "query ids": LIBSVM.replace(" 1:", " qid:3 1:"),
    "unsorted": LIBSVM.replace("1:1.5 2:20", "2:20 1:1.5"),
    "from zero": LIBSVM.replace(" 1:", " 0:").replace(" 2:", " 1:"),
    "text labels": LIBSVM.replace("-1 ", "no ").replace("+1 ", '"yes sir" '),
    "labels spelled two ways": LIBSVM.replace("+1 ", "1.0 ", 1),
}


@pytest.mark.parametrize("name", SAME_LIBSVM)
def test_libsvm_in_another_form(read, name):
    data = read(SAME_LIBSVM[name])
    assert (data.X.toarray().tolist(), data.y.tolist()) == (X, [-1, 1, -1, 1])


@st.composite
def saved_tables(draw):
    """Points and labels, and a file of them with any mix of the ways that people save."""
    n, d = draw(st.integers(4, 14)), draw(st.integers(1, 4))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    points = rng.normal(size=(n, d)) * 10.0 ** draw(st.sampled_from([-9, 0, 3, 30]))
    if draw(st.booleans()):
        points = np.round(rng.normal(size=(n, d)) * 50, 1) + 0.0625
    classes = draw(st.sampled_from([(0, 1), (-1, 1), (2, 4), ("B", "M"), ("a b", "c, d"), ("café", "thé")]))
    signs = rng.permutation(np.arange(n) % 2)
    delimiter, header, first = draw(st.sampled_from(",;\t")), draw(st.booleans()), draw(st.booleans())
    mark = "," if delimiter != "," and draw(st.booleans()) else "."
    rows = [[repr(value).replace(".", mark) for value in row] for row in points.tolist()]
    rows = [[f"size {k}" for k in range(d)]] * header + rows
    for row, label in zip(rows, ["kind"] * header + [str(classes[sign]) for sign in signs], strict=True):
        row.insert(0 if first else d, label)
    if header and draw(st.booleans()):
        rows = [[name, *row] for name, row in zip(["ID", *map(str, range(500, 500 + n))], rows, strict=True)]
    everything, gap = draw(st.booleans()), draw(st.sampled_from(["", " "]))
    trailing = draw(st.sampled_from(["", delimiter]))
    quoted = [[f'"{c}"' if everything or delimiter in c else c for c in row] for row in rows]
    lines = [(delimiter + gap).join(row) + trailing for row in quoted]
    for blank in draw(st.lists(st.sampled_from(["", "  ", delimiter * d]), max_size=2)):
        lines.insert(draw(st.integers(0, len(lines))), blank)
    titles = ["Results", "Results of the 2024 trial", "Results" + delimiter * d, "# exported 2024-01-05"]
    lines = draw(st.lists(st.sampled_from(titles), max_size=1)) + lines
    end = draw(st.sampled_from(["\n", "\r\n"]))
    text = draw(st.sampled_from(["", "\ufeff"])) + end.join(lines) + draw(st.sampled_from(["", end]))
    return points, [classes[sign] for sign in signs], text


@settings(max_examples=300)
@given(saved_tables())
def test_any_mix_of_habits_gives_the_clean_result(read, case):
    points, labels, text = case
    data = read(text)
    assert (data.X.tolist(), data.labels.tolist()) == (points.tolist(), labels)


@settings(max_examples=300)
@given(st.sampled_from([CLEAN, BODY, LIBSVM]), st.data())
def test_damage_is_never_a_crash(read, text, data):
    for _ in range(data.draw(st.integers(1, 4))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.sampled_from([0, 1, 3, 100]))
        text = text[:at] + data.draw(st.text(',;:"\n\t #0-.e?é\0', max_size=3)) + text[at + cut :]
    try:
        result = read(text)
    except mq.InputError as error:
        assert "data: " in str(error)
    else:
        assert result.n <= text.count("\n") + 1


@given(st.lists(st.floats(-1e150, 1e150), min_size=2, max_size=8), st.sampled_from(["{!r}", "{:.25e}"]))
def test_floats_round_trip(read, values, form):
    cells = [(form.format(value), k % 2) for k, value in enumerate(values)]
    for line, options in [("{},{}\n", {}), ("{1} 1:{0}\n", {}), ("{};{}\n", {"decimal": ","})]:
        text = "".join(line.format(*cell) for cell in cells).replace(".", options.get("decimal", "."))
        assert dense(read(text, label=-1, **options).X).ravel().tolist() == values


ROWS = np.arange(24)
NOISE, TWO = np.sin(ROWS * 1.0), ROWS % 2
REFUSED = [
    ("", "no rows"),
    ("a,b,kind\n", "no rows of data"),
    (CLEAN.replace("35.5", "?"), r"column 'b' \(1 row, the first on line 3\).*--missing"),
    ("Title\n\n" + CLEAN.replace("12.25", "x1"), "line 6, column 'b' has 'x1'.*--na"),
    (BODY.replace("1.5", "oops"), "line 1, column 0 has 'oops'"),
    ("oops,no\n1.5,yes\n2.5,no\n3.5,yes\n", "line 1, column 0 has 'oops'"),
    (BODY.replace("1.5,20", "?,?"), "first on line 1"),
    (BODY.replace("1.5,20,no", "1.5,no"), "Line 1 has 2 cells"),
    (CLEAN.replace("1.5,20", "1.5cm,20kg"), "line 2, column 'a' has '1.5cm'"),
    (CLEAN.replace("35.5", "inf"), "line 3, column 'b' has inf"),
    (CLEAN.replace("35.5", "35,5"), "Line 3 has 4 cells"),
    (CLEAN.replace(".", ",").replace(",20,", ",20,0,"), "Line 2 has 5 cells"),
    (CLEAN.replace("35.5,yes", '35.5,"yes'), "quote on line 3 is never closed"),
    ("?,,,,0\n1.5,2,3,4,1\n2.5,3,4,5,0\n", "first on line 1"),
    (CLEAN + CLEAN, "--label"),
    (CLEAN.replace("yes", "no"), "only one class"),
    (CLEAN.replace("no", "né").encode("cp1252"), "--encoding"),
    ("a;kind\n1.234;no\n987;yes\n", "'1.234' may have decimals or thousands.*--decimal"),
    ('a,kind\n"1,234",no\n987,yes\n', "--decimal"),
    (table({"a": TWO, "x": NOISE, "b": ROWS // 12}), "--label. Candidates: column 'a'.*column 'b'"),
    (table({"smoker": TWO, "x": NOISE, "grade": ROWS % 4}), "Candidates: .*'smoker'.*'grade'"),
    (table({"sex": np.array(["f", "m"])[TWO], "x": NOISE, "sick": ROWS // 12}), "Candidates"),
    (table({"l": 2 * TWO - 1, "a": ROWS // 12, "b": ROWS // 6 % 2}, header=False), "Candidates"),
    (table({"x": NOISE, "class": ROWS % 3}), "3 classes.*--positive"),
    (table({"x": NOISE, "town": [f"t{k}" for k in ROWS], "y": TWO}), "'town' .'t0' on line 2.*--text"),
    (table({"k": 10**6 + ROWS**2, "x": NOISE, "y": TWO}, header=False), "--drop 0.*--keep 0"),
    (table({"k": ROWS[::-1], "x": NOISE, "y": TWO}), "--drop 'k'.*--keep 'k'"),
    (LIBSVM + "1 1000000000000:1\n", "Line 5.*limit for an index is 100,000,000"),
    (LIBSVM + f"1 {10**30}:1\n", "limit for an index"),
    ("1 1;2 2;3\n" + LIBSVM, "Line 1 has '1;2'"),
    ("x,y,c\n0,0,r\n0,1,b\n1,0,b\n1,1,r\n", "Candidates"),
    (LIBSVM + "1 -3:1\n", "Line 5 has '-3:1'"),
    (LIBSVM + "1 1:nan\n", "Line 5 has '1:nan'"),
    (LIBSVM + "1 1:2 2:\n", "Line 5 has '2:'"),
    (LIBSVM + "1 1:2 7\n", "Line 5 has '7'"),
    (LIBSVM.replace(".", ","), "Line 1 has '1:1,5'"),
    (LIBSVM + "1 2:1 1:1 2:3\n", "index 2 is twice on line 5"),
    (LIBSVM + "1:2 2:3\n", "missing.*line 5"),
    (gzip.compress(CLEAN.encode())[:-9], "damaged"),
    (b"PAR1\x15" + bytes(20), "Parquet"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(mq.InputError, match=f"(?s){message}"):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "knid"}, "no such column.*'kind'"),
        ({"label": 3}, "from 0 to 2"),
        ({"positive": "maybe", "label": -1}, "no row has that label"),
        ({"positive": "yes", "negative": "yes"}, "in both"),
        ({"positive": "yes,no"}, "every label"),
        ({"drop": "a,b"}, "No feature is left"),
        ({"drop": "kind", "label": "kind"}, "is the label"),
        ({"weights": "a"}, "weight on line 3 is negative"),
        ({"missing": "median"}, "'drop' or 'mean'"),
        ({"encoding": "utf-9"}, "Unknown encoding"),
        ({"delimiter": "::"}, "one character"),
        ({"skip": 9}, "no rows"),
    ],
)
def test_wrong_options(read, options, message):
    with pytest.raises(mq.InputError, match=message):
        read(CLEAN, **options)


def test_options_settle_what_is_ambiguous(read):
    doubtful = "a;kind\n1.234;no\n987;yes\n"
    assert read(doubtful, decimal=".", label=1).X.tolist() == [[1.234], [987]]
    assert read(doubtful, decimal=",", label=1).X.tolist() == [[1234], [987]]
    assert read("1.234,5;no\n1 987,25;yes\n").X.tolist() == [[1234.5], [1987.25]]
    assert read(CLEAN.replace("no", "né").encode("cp1252"), encoding="cp1252").classes[0] == "né"
    assert read("7,8,9\n" + BODY, header=True).feature_names == ("7", "8")
    assert read("1,2,no\n" + CLEAN, skip=1).X.tolist() == X
    assert read(LIBSVM, zero_based=True).d == 3
    assert read(CLEAN.replace("35.5", "-999"), na=-999, missing="drop").n == 3
    assert read(CLEAN.replace("no", "NA"), na="?").classes.tolist() == ["NA", "yes"]
    assert read("1,5;no\n-9,9;no\n?;no\n2;yes\n", na=["-9,9", "?"], missing="drop").X.tolist() == [[1.5], [2]]
    assert read(CLEAN, weights="B").weights.tolist() == [20, 35.5, 12.25, 8]


def test_a_header_of_numbers_is_not_taken_for_a_row_of_the_rest(read):
    text = "400,410,7\n" + table({"a": NOISE, "b": NOISE**2, "y": TWO}, header=False)
    with pytest.raises(mq.InputError, match="--header"):
        read(text, label=2, positive=1)


@pytest.mark.parametrize("name", ["id", "Patient ID", "PassengerId", "row_number", "Unnamed: 0", "No.", ""])
def test_ids_are_left_out_and_named(read, name):
    text = table({name: ROWS**2, "width": NOISE, "y": TWO})
    data = read(text)
    assert data.feature_names == ("width",)
    assert "(an id)" in data.describe()
    assert read(text, keep=0).d == 2


def test_features_are_not_mistaken_for_ids(read):
    columns = {"acid": ROWS**2, "index": NOISE, "number": ROWS % 5, "humid": NOISE, "y": TWO}
    assert read(table(columns)).d == 4
    assert read(table({"x": ROWS, "y": TWO}, header=False)).X.ravel().tolist() == ROWS.tolist()


def test_row_numbers_without_a_header(read):
    assert read(table({"k": ROWS + 1, "x": NOISE, "y": TWO}, header=False)).d == 1
    few = read(table({"k": ROWS[:5], "x": NOISE[:5], "y": TWO[:5]}, header=False))
    assert "column 0 counts the rows and is a feature" in few.describe()


@pytest.mark.parametrize(
    ("options", "classes", "signs"),
    [
        ({"positive": 3, "negative": 5}, [5, 3], [1, -1]),
        ({"positive": 4}, ["not 4", "4"], [-1, 1, -1, -1]),
        ({"negative": "4.0"}, ["4", "not 4.0"], [1, -1, 1, 1]),
        ({"positive": ">=5"}, ["not >=5", ">=5"], [-1, -1, 1, 1]),
        ({"positive": [3, 6], "negative": "4"}, ["4", "3,6"], [1, -1, 1]),
        ({"positive": "3,6", "negative": "4,5"}, ["4,5", "3,6"], [1, -1, -1, 1]),
    ],
)
def test_selecting_classes(read, options, classes, signs):
    data = read(table({"x": NOISE, "class": 3 + ROWS % 4}), **options)
    assert (data.classes.tolist(), data.y.tolist()) == (classes, signs * 6)


def test_a_selection_points_at_the_last_column(read):
    assert read(table({"x": NOISE, "k": ROWS % 3}, header=False), positive=2, negative=0).n == 16
    assert read(CLEAN.replace("no", "False").replace("yes", "True")).classes.tolist() == [False, True]


def test_the_positive_class_may_come_first(read):
    data = read(CLEAN, positive="no")
    assert (data.y.tolist(), data.labels.tolist()) == ([1, -1, 1, -1], LABELS)
    assert data.take([0, 1]).y.tolist() == data.replace(X=np.eye(4)).y.tolist()[:2] == [1, -1]
    with pytest.raises(mq.InputError, match="differ only in case"):
        read(CLEAN + "2,2,Yes\n", positive="yes")


def test_text_and_missing_cells(read):
    text = "a,town,ok,label\n1,Rome,True,0\n?,Oslo,False,1\n5,,True,0\n6,Rome,False,1\n9,Oslo,True,\n"
    filled = read(text, text="one-hot", missing="mean")
    assert filled.feature_names == ("a", "town=Oslo", "town=Rome", "ok")
    assert filled.X.tolist() == [[1, 0, 1, 1], [4, 1, 0, 0], [5, 1 / 3, 2 / 3, 1], [6, 0, 1, 0]]
    dropped = read(text, text="drop", missing="drop")
    assert dropped.X.tolist() == [[1, 1], [5, 1], [6, 0]]
    assert "column 'town' (text); left out: 2 rows with missing cells" in dropped.describe()


def test_parquet(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"], index=[7, 3, 9, 4]).assign(kind=pd.Categorical(LABELS))
    frame.to_parquet(tmp_path / "t.parquet")
    data = mq.read(tmp_path / "t.parquet")
    assert (data.X.tolist(), data.labels.tolist(), data.feature_names) == (X, LABELS, ("a", "b"))
    frame.assign(a=pd.array([1, None, 3, 4], "Int64")).rename_axis("when").to_parquet(tmp_path / "t.parquet")
    with pytest.raises(mq.InputError, match=r"column 'a' \(1 row, the first on row 1"):
        mq.read(tmp_path / "t.parquet")
    assert mq.read(tmp_path / "t.parquet", missing="drop").X.tolist() == [[1, 20], [3, 12.25], [4, 8]]


def test_npz(tmp_path):
    path, matrix = tmp_path / "t.npz", sp.csr_array(X)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape", "format")}
    for arrays in [{"X": X, "y": LABELS}, {"arr_0": X, "arr_1": LABELS}, parts | {"labels": LABELS}]:
        np.savez_compressed(path, **arrays, weights=[1, 2, 3, 4])
        data = mq.read(path)
        assert (dense(data.X).tolist(), data.labels.tolist(), data.weights[3]) == (X, LABELS, 4)
    np.savez(path, table=np.column_stack([X, [0, 1, 0, 1]]))
    assert mq.read(path).X.tolist() == X
    for arrays, message in [
        ({"X": X, "y": np.array(LABELS, dtype=object)}, "plain arrays"),
        ({"X": X, "y": LABELS[:3]}, "array of 4 labels"),
        ({"train": X, "test": X, "y": LABELS}, "one matrix named X"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(mq.InputError, match=message):
            mq.read(path)


def test_files_of_several_blocks(tmp_path):
    rng = np.random.default_rng(0)
    points, y = rng.normal(size=(12_000, 20)), rng.integers(0, 2, 12_000)
    np.savetxt(tmp_path / "t.csv", np.column_stack([points, y]), delimiter=",")
    assert np.array_equal(mq.read(tmp_path / "t.csv").X, points)
    dump_svmlight_file(points, y, str(tmp_path / "t.svm"))
    assert (load_svmlight_file(tmp_path / "t.svm")[0] != mq.read(tmp_path / "t.svm").X).nnz == 0
    with (tmp_path / "t.svm").open("a") as file:
        file.write("\n1 4:x\n")
    with pytest.raises(mq.InputError, match="Line 12002 has '4:x'"):
        mq.read(tmp_path / "t.svm")


def test_reading_waits_for_no_heavy_import(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace(",", ";").replace(".", ","))
    (tmp_path / "t.svm").write_text(LIBSVM)
    script = "import sys, marginqp as mq; mq.read('t.csv'); mq.read('t.svm'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"pandas", "sklearn", "cvxpy", "numba"}.intersection(loaded)


def test_the_hint_on_units(read):
    data = read(table({"mass": 1000 * NOISE, "length": NOISE**2, "constant": 1.0, "y": TWO}))
    assert "'mass' spans 1.99e+03 and 'length' only 1" in units_hint(data)
    assert units_hint(data.standardized()) is None
    assert units_hint(read(CLEAN)) is None
    assert "feature 9 spans 5e+03" in units_hint(read(LIBSVM + "1 9:5000\n"))


def test_the_command_line_says_what_it_read(cli, tmp_path):
    (tmp_path / "t.csv").write_text(table({"id": ROWS, "a": 1000 * NOISE, "b": NOISE**2, "y": TWO}))
    run = cli("solve", tmp_path / "t.csv", "--json")
    assert (run.code, run.json["n"], run.json["d"]) == (0, 24, 2)
    first, second = run.err.splitlines()[:2]
    assert first.endswith(
        "24 rows, 2 features; 12 labelled 0 (y = -1) and 12 labelled 1 (y = +1); label: column 'y'; "
        "left out: column 'id' (an id)"
    )
    assert "--scale" in second
    absent = cli("solve", tmp_path / "absent.csv")
    assert (absent.code, "Traceback" in absent.err, "absent.csv" in absent.err) == (2, False, True)


#: The options that each message names, those that answer it, and the shape that results.
NEED_OPTIONS = {
    "breast-cancer-wisconsin.data": ("--drop 0.*--missing", {"drop": 0, "missing": "mean"}, (699, 9)),
    "penguins.csv": ("--label", {"positive": "Gentoo", "text": "one-hot", "missing": "drop"}, (333, 10)),
    "winequality-white.csv": ("--label.*--positive", {"label": "quality", "positive": ">=7"}, (4898, 11)),
    "svmguide3.t": ("one class.*--test", None, None),
}


def test_every_public_data_set():
    with data_file("SOURCES.tsv").open() as file:
        sources = list(csv.DictReader(file, delimiter="\t"))
    assert len(sources) >= 24
    for source in sources:
        path, options, shape = data_file(source["file"]), {}, (int(source["n"]), int(source["d"]))
        if path.name in NEED_OPTIONS:
            message, options, shape = NEED_OPTIONS[path.name]
            with pytest.raises(mq.InputError, match=f"(?s){message}"):
                mq.read(path)
        if options is not None:
            data = mq.read(path, **options)
            assert data.X.shape == shape, path.name
            if source["format"] == "libsvm":
                points, labels = load_svmlight_file(path, zero_based=False)
                assert (points != data.X).nnz == 0 and np.array_equal(data.labels, labels), path.name
