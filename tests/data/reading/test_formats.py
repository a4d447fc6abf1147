"""ARFF and MATLAB files are read, and other formats are refused by name."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import marginqp as mq
from marginqp.core.arrays import dense
from marginqp.formulations import soft_margin

X = [[1.5, 20.0], [-0.25, 35.5], [3.0, 12.25], [4.75, 8.0]]
LABELS, Y = ["no", "yes", "no", "yes"], [0, 1, 0, 1]
ARFF = """% A trial
@relation trial

@attribute a numeric
@attribute 'b c' real
@attribute kind {no,yes}
@data
1.5,20,no
-0.25,35.5,yes
3,12.25,no
4.75,8,yes
"""

SAME_ARFF = {
    "clean": ARFF,
    "capitals": ARFF.replace("@attribute", "@ATTRIBUTE").replace("@data", "@DATA").replace("real", "REAL"),
    "Windows": "\ufeff" + ARFF.replace("\n", "\r\n"),
    "gzip": gzip.compress(ARFF.encode()),
    "blanks": ARFF.replace(",", ", ").replace("@", "  @"),
    "tabs": ARFF.replace(",", "\t"),
    "quotes after the first row": ARFF.replace("yes", "'yes'"),
    "double quotes": ARFF.replace("yes", '"yes"').replace("'", '"'),
    "comments among the rows": ARFF.replace("3,", "% more\n\n3,") + "%\n%\n",
    "a string label": ARFF.replace("{no,yes}", "string"),
}


@pytest.mark.parametrize("name", SAME_ARFF)
def test_arff(file, name):
    data = mq.read(file(SAME_ARFF[name]))
    assert (data.X.tolist(), data.labels.tolist(), data.feature_names) == (X, LABELS, ("a", "b c"))


def test_arff_with_text_and_missing_cells(file):
    head = (
        "@relation r\n@attribute town {NA,'Köln, Süd'}\n@attribute x integer\n@attribute sick {0,1}\n@data\n"
    )
    data = mq.read(file(head + "NA,1,0\n'Köln, Süd',?,1\nNA,5,1\n"), text="one-hot", missing="mean")
    assert data.feature_names == ("town=Köln, Süd", "town=NA", "x")
    assert (data.X.tolist(), data.labels.tolist()) == ([[0, 1, 1], [1, 0, 3], [0, 1, 5]], [0, 1, 1])
    solution = mq.solve(soft_margin(C=1e3), mq.read(file(ARFF)))
    unlabelled = file(ARFF.replace(",no\n", ",?\n").replace(",yes\n", ",?\n"), "new")
    assert mq.predict(solution, unlabelled).labels.tolist() == LABELS


def mat(variables, **options):
    stream = io.BytesIO()
    savemat(stream, variables, **options)
    return stream.getvalue()


SAME_MAT = {
    "labels in a row": mat({"X": X, "y": Y}),
    "labels in a column": mat({"X": X, "y": Y, "C": 3.0}, oned_as="column", do_compression=True),
    "other names": mat({"fea": X, "gnd": Y, "about": "a trial"}),
    "sparse": mat({"X": sp.csc_array(X), "y": sp.csc_array([Y]).T}),
    "a column for each point": mat({"X": np.transpose(X), "y": Y}),
    "a struct": mat({"trial": {"data": X, "labels": Y}}),
    "logical labels": mat({"X": X, "Y": np.array(Y, bool)}),
    "a cell array": mat({"meas": X, "species": np.array(LABELS, object)}),
    "a character matrix": mat({"X": X, "y": LABELS}),
    "one table": mat({"A": np.column_stack([X, Y])}),
    "version 4": mat({"X": X, "y": np.array(Y, float)}, format="4"),
}


@pytest.mark.parametrize("name", SAME_MAT)
def test_matlab(file, name):
    data = mq.read(file(SAME_MAT[name], "data.mat"))
    assert (dense(data.X).tolist(), data.y.tolist()) == (X, [-1, 1, -1, 1])
    assert data.labels.tolist() in (Y, LABELS)


def test_matlab_names_and_new_rows(file):
    data = mq.read(file(mat({"X": X, "y": Y, "feature_names": np.array(["a", "bc"], object)})))
    assert data.feature_names == ("a", "bc")
    solution = mq.solve(soft_margin(C=1e3), data)
    assert mq.predict(solution, file(mat({"X": X[1:2]}), "new")).labels.tolist() == [1]


def archive(member):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as packed:
        packed.writestr(member, "1,2\n")
    return stream.getvalue()


def exported(method):
    stream = io.BytesIO()
    getattr(pd.DataFrame(X, columns=["a", "b"]), method)(stream)
    return stream.getvalue()


REFUSED = [
    (ARFF + "1,2,no,7\n", "Line 12 has 4 cells.*ARFF"),
    (ARFF + "1,2\n", "Line 12 has 2 cells.*ARFF"),
    (ARFF + "1,x,no\n", "line 12, column 'b c' has 'x'"),
    (ARFF + "{0 1, 2 no}\n", "sparse ARFF"),
    (ARFF.replace("real", "complex"), "ARFF"),
    (ARFF.replace("real", "relational"), "ARFF"),
    (ARFF.replace("@data", ""), "no @data"),
    (mat({"X": X, "y": Y})[:-20], "not a readable MATLAB file"),
    (mat({"train": X, "test": X, "y": Y}), "one matrix named X"),
    (mat({"X": X, "y": Y[:3]}), "array of 4 labels"),
    (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "MATLAB 7.3.*-v7"),
    ("# Created by Octave 8\n# name: X\n1 2\n3 4\n# name: y\n1\n0\n", "Octave"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504), r"Excel workbook \(.xls\).*CSV"),
    (archive("xl/workbook.xml"), r"Excel workbook \(.xlsx\).*CSV"),
    (archive("content.xml"), "OpenDocument"),
    (archive("data.csv"), "zip archive.*Unpack"),
    (b"\x89HDF\r\n\x1a\n", "HDF5"),
    (gzip.compress(b"X\n\0\0\0\3\0\4"), "R data file"),
    (pickle.dumps(X), "pickle"),
    (exported("to_feather"), "Feather"),
    (exported("to_stata"), "Stata"),
    (exported("to_json"), "JSON"),
    ("<!DOCTYPE html>\n<html>", "HTML"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_refusals_name_the_format(file, content, message):
    with pytest.raises(mq.InputError, match=message):
        mq.read(file(content))


@settings(max_examples=150)
@given(st.integers(0, len(ARFF)), st.sampled_from([0, 1, 3, 30]), st.text(",'\"{}\n %@?\\\0é", max_size=3))
def test_a_damaged_arff_file_is_never_a_crash(file, at, cut, put):
    try:
        data = mq.read(file(ARFF[:at] + put + ARFF[at + cut :]))
    except mq.InputError as error:
        assert "data: " in str(error)
    else:
        assert data.n <= 4
