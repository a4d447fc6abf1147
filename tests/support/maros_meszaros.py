"""The Maros-Meszaros problems in $MARGINQP_DATA/qp, read with none of marginqp's code."""

import os
from pathlib import Path

import cvxpy as cp
import scipy.sparse as sp
from scipy.io import loadmat


def folder():
    return Path(os.environ["MARGINQP_DATA"]) / "qp"


def optima():
    rows = [line.split() for line in (folder() / "OPTIMA.tsv").read_text().splitlines()[1:]]
    return {row[0]: float(row[-1]) for row in rows}


def problem(name, as_ranges=False):
    stored = loadmat(folder() / f"{name}.mat")
    P, A = (sp.csr_array(stored[key], dtype=float) for key in "PA")
    q, lower, upper, r = (stored[key].astype(float).ravel() for key in "qlur")
    x, equal = cp.Variable(len(q)), lower == upper
    rows = [A[kept] @ x == upper[kept] for kept in [equal] if kept.any()]
    for sign, end in ((1, upper), (-1, lower)):
        rows += [
            sign * A[kept] @ x <= sign * end[kept] for kept in [~equal & (abs(end) < 1e19)] if kept.any()
        ]
    objective = cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + r[0])
    return cp.Problem(objective, [A @ x >= lower, A @ x <= upper] if as_ranges else rows)
