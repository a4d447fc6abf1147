"""The hard cases of cases.json, and the public data sets."""

import json
import math
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import marginqp as mq
from marginqp.core.stopping import CAN_FORK
from marginqp.formulations import dual, hard_margin, hinge, maximin, soft_margin

CASES = {case["name"]: case for case in json.loads((Path(__file__).parent / "cases.json").read_text())}


@cache
def case_data(name):
    case = CASES[name]
    if "X" in case:
        return mq.Dataset(case["X"], case["y"], case.get("weights"))
    from sklearn.datasets import load_breast_cancer, load_iris

    if case["data"].startswith("load_breast_cancer"):
        return mq.Dataset(*load_breast_cancer(return_X_y=True))
    X, y = load_iris(return_X_y=True)
    units = np.array([1e-6, 1e-2, 1e2, 1e6]) if "columns times" in case["data"] else 1.0
    return mq.Dataset(X[50:] * units, y[50:])


def case_formulations(name):
    """Each formulation that applies, with the objective that it should reach."""
    case = CASES[name]
    C, value = case["C"], case.get("objective", math.nan)
    if C is None:
        return [(hard_margin(), value), (dual(C=math.inf), value), (maximin(), (2 * value) ** -0.5)]
    by_lambda = (hinge(lam=1 / (2 * C)), value / C)
    return [(soft_margin(C=C), value), (hinge(C=C), value), by_lambda, (dual(C=C), value)]


def assert_right(name, solution, objective, accuracy=1e-6):
    """The status, the objective, w and the interval of b are those of the case."""
    case = CASES[name]
    assert solution.status == case["status"], solution.message
    if case["status"] != "optimal":
        weights, data = np.asarray(solution.witness), solution.data
        assert weights.min() >= 0
        assert [weights[data.y == sign].sum() for sign in (-1, 1)] == pytest.approx([1, 1])
        assert (weights * data.y) @ data.X == pytest.approx(0, abs=1e-12)
        return
    assert solution.objective == pytest.approx(objective, rel=1e-6, abs=0)
    assert solution.certificate.lower <= objective * (1 + 1e-12)
    assert solution.certificate.upper >= objective * (1 - 1e-12)
    assert np.linalg.norm(solution.w - case["w"]) <= accuracy * (np.linalg.norm(case["w"]) or 1)
    assert solution.b_interval == pytest.approx(case["b_interval"], rel=accuracy, abs=accuracy)


def data_file(name):
    """The path of a public data set; skips the test if there are none."""
    if "MARGINQP_DATA" not in os.environ:
        pytest.skip("MARGINQP_DATA is not set")
    return Path(os.environ["MARGINQP_DATA"]) / name


def tally(backend):
    """(certified, attempted) over every case and formulation. Fails on a wrong verdict or a false bound."""
    certified = attempted = 0
    seconds = 2 if backend == "proxqp" and CAN_FORK else None  # on some runs it does not end on raw data
    for name in CASES:
        for formulation, objective in case_formulations(name):
            solution = mq.solve(formulation, case_data(name), backend, time_limit=seconds)
            attempted += solution.claimed_status != "unsupported"
            if solution.status.certified:
                assert_right(name, solution, objective, accuracy=1e-4)
                certified += 1
            elif CASES[name]["status"] == "optimal":
                assert solution.certificate.lower <= objective * (1 + 1e-10)
                assert solution.certificate.upper >= objective * (1 - 1e-10)
    return certified, attempted


if __name__ == "__main__":
    for backend in mq.installed_backends():
        print(backend, *tally(backend), flush=True)
