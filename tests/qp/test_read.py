"""MPS, QPS and MATLAB files, against values worked by hand and against HiGHS's reader."""

import gzip
import os
from pathlib import Path

import cvxpy as cp
import highspy
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.qp.mps import parse_mps
from marginqp.qp.program import QP
from marginqp.qp.read import read_matrices
from tests.support.sample_qp import OPTIMUM, PATH, POINT

SAMPLE = PATH.read_text()
INF = np.inf


def solved(tmp_path, content, name="model.qps"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    problem = mq.read_qp(tmp_path / name)
    return problem.solve(solver="CLARABEL"), problem.variables()[0].value


def test_ranges_and_bounds_of_every_kind():
    qp = parse_mps(SAMPLE)
    rows = [(1.5, 4), (2, 5), (1, 3), (-2, 1)]
    free = -INF, INF
    bounds = [(0, INF), (0, INF), (0, INF), free, (-INF, -2), (-4, 6), (0.5, 0.5), free, free]
    assert list(zip(qp.lower, qp.upper, strict=True)) == rows + bounds
    assert qp.r == 10 and qp.P.toarray()[7:, 7:].tolist() == [[2, 1], [1, 2]]


FREE = "\n".join(" ".join(line.split()) for line in SAMPLE.splitlines())
SPELLINGS = {
    "plain": SAMPLE,
    "free, with data in the first column": FREE,
    "tabs and Windows line ends": FREE.replace(" ", "\t").replace("\n", "\r\n"),
    "names with spaces": SAMPLE.replace("DOWNWARD", "DOWN WAR")
    .replace("CAP  ", "C A P")
    .replace("CAP\n", "C A P\n"),
    "no names of sets": SAMPLE.replace("    RHS ", "        ").replace("RNG", "   ").replace("BND", "   "),
    "QMATRIX": SAMPLE.replace("QUADOBJ", "QMATRIX\n H I 1"),
    "the upper triangle": SAMPLE.replace("    I         H ", "    H         I "),
    "QSECTION": SAMPLE.replace("QUADOBJ", "QSECTION COST"),
    "OBJNAME": SAMPLE.replace("ROWS", "OBJNAME\n COST\nROWS\n N FIRST"),
    "Fortran's exponent": SAMPLE.replace("1000", "1D+3"),
    "1e30 for no bound": SAMPLE.replace(" FR BND       D", " LO BND D -1e30"),
    "gzip": gzip.compress(SAMPLE.encode()),
    "UTF-16": SAMPLE.encode("utf-16"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_the_same_problem(spelling, tmp_path):
    optimum, x = solved(tmp_path, SPELLINGS[spelling])
    assert optimum == pytest.approx(OPTIMUM) and x == pytest.approx(POINT, abs=1e-3)


@pytest.mark.parametrize(
    "sense", ["OBJSENSE\n    MAX", "OBJSENSE MAXIMIZE", "OBJSENSE\nMAX", "*SENSE:Maximize"]
)
def test_a_maximum_keeps_its_sign_and_constant(sense, tmp_path):
    text = f"NAME\n{sense}\nROWS\n N z\nCOLUMNS\n x z 4\nRHS\n r z -1\nQUADOBJ\n x x -2\nENDATA\n"
    assert solved(tmp_path, text)[0] == pytest.approx(5)  # 1 + 4 x - x^2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("-1.5", "-1,5", "Line 11: '-1,5' is not a number"),
        ("1000", "nan ", "Line 13: 'nan' is not a number"),
        ("SPARE     7", "OTHER     7", "'OTHER' is not in ROWS"),
        ("SPARE     7", "COST      7", "second entry"),
        ("COLUMNS", "COLUMNS\n M 'MARKER' 'INTORG'", "integer"),
        *((" PL BND       A", f" {kind} BND A 1", "integer") for kind in ("BV", "LI", "UI", "SC")),
        (" PL BND       A", " PL BND       Z", "'Z' is not in COLUMNS"),
        (" PL BND       A", " PL OTHER     A", "two sets"),
        ("QUADOBJ", "QMATRIX", "QMATRIX is not symmetric"),
        ("QUADOBJ", "QUADOBJ\n H I 1", "given twice"),
        ("QUADOBJ", "QCMATRIX CAP", "beyond an LP or a QP"),
        ("QUADOBJ", "QSECTION CAP", "quadratic constraint"),
        ("H         1", "H         3", "not convex"),
        ("ROWS", "OBJSENSE MAX\nROWS", "not convex"),
        ("RANGES", "RANGE", "no section"),
        ("ENDATA", "", "cut short"),
        ("ENDATA", "ENDATA\nQMATRIX", "follows ENDATA"),
    ],
)
def test_a_fault_is_named(old, new, words, tmp_path):
    with pytest.raises(mq.InputError, match=f"model.qps: .*{words}"):
        solved(tmp_path, SAMPLE.replace(old, new))


@given(st.integers(0, 10**6))
def test_what_highs_writes_is_read_back(tmp_path, seed):
    rng, n, m = np.random.default_rng(seed), 4, 3
    A, F = (rng.integers(-2, 3, shape).astype(float) for shape in ((m, n), (n, n)))
    ends = np.sort(rng.integers(-3, 4, (2, m + n)).astype(float), axis=0)
    ends[0, rng.random(m + n) < 0.3] = -INF
    ends[1, (rng.random(m + n) < 0.3) & ((np.arange(m + n) >= m) | (ends[0] > -INF))] = INF
    sense, q = rng.choice([1, -1]), rng.integers(1, 9, n).astype(float)
    columns, P, highs = sp.csc_array(A), sp.csc_array(np.tril(sense * F @ F.T)), highspy.Highs()
    highs.setOptionValue("output_flag", False)
    matrices = columns.indptr, columns.indices, columns.data, P.indptr, P.indices, P.data
    highs.passModel(
        n, m, columns.nnz, P.nnz, 1, 1, sense, 2.5, q, *ends[:, m:], *ends[:, :m], *matrices, np.zeros(n)
    )
    highs.writeModel(str(tmp_path / "highs.mps"))
    qp = read_matrices(tmp_path / "highs.mps")
    assert np.array_equal(qp.A.toarray(), np.vstack([A, np.eye(n)]))
    assert np.array_equal([qp.lower, qp.upper], ends) and np.array_equal(qp.P.toarray(), F @ F.T)
    assert (qp.sense, qp.r, qp.q.tolist()) == (sense, sense * 2.5, (sense * q).tolist())


def test_a_matlab_file_may_hold_integers_and_1e20(tmp_path):
    arrays = {"P": sp.csc_array([[2.0]]), "q": np.uint8([[4]]), "A": np.eye(1), "r": np.int8(-3)}
    arrays |= {"l": [[-9.99999999999999e19]], "u": np.uint8([[7]])}
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    problem = mq.read_qp(tmp_path / "a.mat")
    assert len(problem.constraints) == 1 and problem.solve(solver="CLARABEL") == pytest.approx(-7)
    scipy.io.savemat(tmp_path / "b.mat", arrays | {"lb": 0})
    scipy.io.savemat(tmp_path / "c.mat", {"X": 1})
    (tmp_path / "d.mat").write_text("no")
    for name, words in {
        "b": "lb would be ignored",
        "c": "no array P",
        "d": "MATLAB",
        "e": "Cannot read",
    }.items():
        with pytest.raises(mq.InputError, match=words):
            mq.read_qp(tmp_path / f"{name}.mat")


@pytest.mark.parametrize("name", ["HS21", "QRECIPE", "QPCBLEND", "DUALC1", "CVXQP3_S"])
def test_published_optima(name):
    if not (folder := Path(os.environ.get("MARGINQP_DATA", "absent"), "qp")).is_dir():
        pytest.skip("MARGINQP_DATA has no QPs")
    lines = [line.split("\t") for line in (folder / "OPTIMA.tsv").read_text().splitlines()]
    published = {line[0]: line[-1] for line in lines}[name]
    assert mq.read_qp(folder / f"{name}.mat").solve(solver="CLARABEL") == pytest.approx(
        float(published), rel=1e-5
    )


def test_the_textbook_hinge_and_a_maximum_keep_their_optimum_as_matrices():
    rng, w = np.random.default_rng(0), cp.Variable(3)
    loss = cp.sum(cp.pos(1 - cp.multiply(rng.choice([-1, 1], 9), rng.standard_normal((9, 3)) @ w)))
    problem = cp.Problem(cp.Maximize(4 - cp.sum_squares(w) - loss))
    qp = QP.from_problem(problem)
    x = cp.Variable(len(qp.q))
    again = cp.Problem(cp.Minimize(cp.quad_form(x, qp.P) / 2 + qp.q @ x + qp.r), [qp.A @ x <= qp.upper])
    assert qp.sense * again.solve(solver="CLARABEL") == pytest.approx(problem.solve(solver="CLARABEL"))


SMALL = "NAME t\nROWS\nN obj\nG c\nCOLUMNS\nx obj 1 c 1\nY obj 2 c 1\nRHS\nSET c 3\nQUADOBJ\nY Y 2\nENDATA\n"


@pytest.mark.parametrize("old", ["Y", "SET"])
@pytest.mark.parametrize("name", ["name", "NAME", "rows", "Columns", "qmatrix", "$1"])
def test_a_name_that_looks_like_a_section_loses_no_line(old, name):
    qp = parse_mps(SMALL.replace(old, name))
    assert (qp.q.tolist(), qp.P.diagonal().tolist(), qp.lower[0]) == ([1, 2], [0, 2], 3)


def test_a_dollar_begins_a_comment_unless_it_names_a_row():
    commented = (
        SMALL.replace("G c", "G c $ a row").replace("c 3", "c 3 $ c 4").replace("RHS", "z c 0 $ empty\nRHS")
    )
    for text in (commented, SMALL.replace(" c", " $c")):
        qp = parse_mps(text)
        assert qp.A.toarray()[0, :2].tolist() == [1, 1] and qp.lower[0] == 3


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("x obj", " *x obj", "Line 6: it may be a comment or a column"),
        ("QUADOBJ", "BOUNDS\nUP b x 4\nUP b x 5\nQUADOBJ", "Line 12: 'x' has a second UP"),
    ],
)
def test_what_readers_differ_on_is_refused(old, new, words):
    with pytest.raises(mq.InputError, match=words):
        parse_mps(SMALL.replace(old, new))


def test_kkt_certifies_a_file_whose_p_has_empty_rows(tmp_path):
    """P is too large for its rank to be found exactly, and x has no bounds."""
    P, A = sp.block_diag([[[2.1, 0.7], [0.7, 1.3]], sp.csc_array((200, 200))]), sp.eye_array(202)
    arrays = {"P": P, "q": np.ones(202), "A": A, "l": np.ones(202), "u": np.full(202, 9.99999999999997e19)}
    scipy.io.savemat(tmp_path / "empty.mat", arrays)
    problem = mq.read_qp(tmp_path / "empty.mat")
    problem.solve(solver="CLARABEL")
    found = mq.kkt(problem)
    assert found.passed and found.lower == pytest.approx(204.4)
    problem.variables()[0].value = np.full(202, 1.01)
    assert mq.kkt(problem).verdict == "refuted"
