"""`kkt` on ordinary problems: the gallery, and the convex ones among CVXPY's own test helpers.

python -m tests.sweeps.ordinary [draws of the gallery's data]
"""

import re
import sys
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.tests import solver_test_helpers as helpers

import marginqp as mq
from tests.support.convex_gallery import GALLERY

TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def from_cvxpy():
    makers = {n: f for n, f in vars(helpers).items() if re.match("(lp|qp|socp|sdp|expcone|pcp)_", n)}
    for name, choices in {"socp_3": (0, 1), "sdp_1": ("min", "max")}.items():
        make = makers.pop(name)
        makers |= {f"{name}_{choice}": partial(make, choice) for choice in choices}
    makers.pop("lp_7")  # its data is in a package of its own
    return {name: (lambda make=make: make().prob) for name, make in makers.items()}


def from_gallery(draw):
    return {f"{f.__name__}_{draw}": (lambda f=f: f(np.random.default_rng(draw))) for f in GALLERY}


def solve(problem, solver, **options):
    with suppress(cp.SolverError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver=solver, warm_start=False, **options)
    return problem


def errors(problem, optimum):
    """The objective's error, relative unless the optimum is 0, and the worst violation."""
    with np.errstate(all="ignore"):
        violation = max((np.max(c.violation()) for c in problem.constraints), default=0.0)
        return abs(problem.objective.value - optimum) / (
            abs(optimum) if abs(optimum) > 1e-8 else 1
        ), violation


def graded(make, solvers=("CLARABEL", "SCS", "HIGHS")):
    """(kind, solver, certificate). An answer is accurate within 0.3 tol, and spoiled past 30 tol."""
    reference = solve(make(), "CLARABEL", **TIGHT)
    for solver in solvers:
        problem = solve(make(), solver, **({"eps": 1e-9, "max_iters": 20_000} if solver == "SCS" else {}))
        if (
            problem.status in ("infeasible", "unbounded") and reference.status.startswith(problem.status)
        ) or (problem.status == "optimal" and max(errors(problem, reference.value)) <= 3e-7):
            yield "accurate", solver, mq.kkt(problem)
    if np.isfinite(optimum := reference.value):
        random = np.random.default_rng(0)
        for variable in reference.variables():
            noise = 1 + 0.02 * random.normal(size=variable.shape)
            square = variable.ndim > 1 and variable.shape[-1] == variable.shape[-2]
            variable.save_value(variable.value * ((noise + noise.mT) / 2 if square else noise))
        if not max(errors(reference, optimum)) <= 3e-5:
            yield "spoiled", "CLARABEL", mq.kkt(reference)


if __name__ == "__main__":
    makers, counts = from_cvxpy(), Counter()
    for draw in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        makers |= from_gallery(draw)
    for name, make in makers.items():
        for kind, solver, certificate in graded(make):
            counts[kind, certificate.verdict] += 1
            if certificate.verdict != {"accurate": "certified", "spoiled": "refuted"}[kind]:
                print(name, kind, solver, certificate.summary())
    print(len(makers), "problems:", dict(counts))
