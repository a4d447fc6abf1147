"""Hostile instances of cone declarations through `solve`, `audit` and `kkt`, judged in high precision.

python -m tests.sweeps.cone [first seed] [last seed] [--ours | --ours-alone]

The instances are small. `--ours` sends them the way of large ones: to our interior-point method first, with
screening and the audit's short cuts. `--ours-alone` leaves out the outside solvers that would follow it.
"""

import math
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from fractions import Fraction
from unittest.mock import patch

import cvxpy as cp
import numpy as np

import marginqp as mq
from marginqp.backends.plan import Method
from marginqp.formulations import robust
from tests.support.generators import dense
from tests.sweeps.cone_families import INFEASIBLE, LINEAR_ONLY, WITH_KERNELS, Reference, cases

TRAITS = ("plain", "collinear", "years", "offset", "twins", "scales", "touching", "whole numbers")


def as_cone_programs():
    """A context in which no declaration is read as a composite form."""
    return patch("marginqp.declare.formulation.read", lambda *_: "the cone route is under test")


def as_large_programs(alone=False):
    """A context in which every size threshold of the cone route is passed."""
    stack = ExitStack()
    for name in (
        "backends.plan._FEWEST_CELLS",
        "certify.cone_audit.optimum._LARGE",
        "solvers.conic.hinges._FEWEST_EACH",
        "solvers.conic.runs._MOST_ALWAYS_REFINED",
    ):
        stack.enter_context(patch(f"marginqp.{name}", 0))
    stack.enter_context(patch("marginqp.solvers.conic.hinges._FEWEST", 1))
    stack.enter_context(patch.multiple("marginqp.solvers.conic.runs", _IN_BAND=(1, 1), _MOST_KEPT=1))
    mq.solve(robust(), mq.Dataset(*dense(1600, 8)), "interior_point")  # loads the code off the sweep's clock
    if alone:
        stack.enter_context(patch("marginqp.backends.auto.plan", lambda _: [Method.INTERIOR_POINT]))
    return stack


def points(trait, random):
    n = int(random.integers(4, 11))
    y = np.resize([1.0, -1.0], n) * random.choice([1, -1], n, p=[0.9, 0.1])
    y[:2] = 1, -1
    X = random.normal(size=(n, 3)) + random.choice([0, 1, 3]) * y[:, None]
    tiny = 2.0 ** -random.integers(10, 50)
    if trait == "collinear":
        X[:, 2] = X[:, 0] + random.choice([0, 1]) * X[:, 1] + random.choice([0, tiny]) * y
    elif trait == "years":
        X = (2000.0 + random.integers(0, 25, (n, 1))) ** [1, 2, 3]
    elif trait == "offset":
        X += 10.0 ** random.integers(2, 10, 3) * random.choice([0, 1], 3)
    elif trait == "twins":
        X[1::2] = X[: n // 2 * 2 : 2] + random.choice([0, tiny, tiny]) * random.normal(size=(n // 2, 3))
    elif trait == "scales":
        X *= 10.0 ** random.integers(-7, 8, 3 if random.random() < 0.5 else 1)
    elif trait == "touching":
        X[:, 0] = y * (np.abs(X[:, 0]) * (np.arange(n) > 3) + random.choice([-tiny, 0, tiny])) + 1
    elif trait == "whole numbers":
        X = np.round(X)
    return mq.Dataset(X, y, random.choice([0.25, 1, 4], n) if random.random() < 0.3 else None)


def setting(seed, random):
    """The kind of kernel, hostile points, and the kernel."""
    kind = ("linear", "linear", "polynomial", "rbf")[seed % 4]
    data, kernel = points(random.choice(TRAITS), random), None
    if kind == "polynomial":
        kernel = mq.Polynomial(
            int(random.integers(2, 5)), 10.0 ** random.integers(-3, 2), random.choice([0, 1])
        )
    elif kind == "rbf":
        kernel = mq.RBF(10.0 ** random.uniform(-7, 3))
    return kind, data, kernel


def price(random):
    return 10.0 ** random.choice([random.uniform(-1, 2), random.uniform(-7, 9)])


def instance(seed):
    """The data, the kind of kernel, and each formulation with its outcome."""
    random = np.random.default_rng(seed)
    kind, data, kernel = setting(seed, random)
    name = random.choice(WITH_KERNELS if kernel else WITH_KERNELS + LINEAR_ONLY)
    C, intercept = (
        price(random),
        random.random() < 0.85,
    )
    found = cases(name, Reference(data, kernel, int(intercept)), C, random)
    return data, kind, [(f.replace(kernel=kernel, intercept=intercept), outcome) for f, outcome in found]


def fault(certificate, outcome, minimises, objective=None, tol=0.0, zero=0.0):
    """What is false in a certificate, or None. `objective` is given if it was certified to `tol`."""
    if isinstance(outcome, str):
        low = high = math.inf if (outcome == INFEASIBLE) == minimises else -math.inf
    else:
        low, high = outcome
    if not (certificate.lower <= high and certificate.upper >= low):
        return f"the bounds [{certificate.lower}, {certificate.upper}] miss {float(low)}"
    if (
        objective is not None
        and not low - (slack := Fraction(max(tol * abs(objective), zero))) <= objective <= high + slack
    ):
        return f"{objective} was certified, and the optimum is {float(low)}"
    return None


def trials(case, seed, time_limit=1.0, with_kkt=True):
    """(route, formulation, whether it was certified, fault) for each verdict on one instance."""
    data, kind, declared = case
    random = np.random.default_rng(seed)
    for formulation, outcome in declared:
        problem = formulation.replace(kernel=None).problem(data)
        minimises, primal = isinstance(problem.objective, cp.Minimize), "w" in problem.var_dict
        route = kind, "primal" if primal else "dual"
        solution = mq.solve(formulation, data, time_limit=time_limit)
        objective = solution.objective if solution.status == "optimal" else None
        wrong = fault(solution.certificate, outcome, minimises, objective, 1.01e-8)
        yield ("solve", *route), formulation, solution.status.certified, wrong

        answer = (
            {"w": solution.w, "b": solution.b} if primal and kind == "linear" else {"alpha": solution.alpha}
        )
        if solution.status == "optimal" and all(value is not None for value in answer.values()):
            for label, error in (("audit", 0), ("audit, spoiled", 10 ** random.uniform(-9, -1))):
                given = {k: v * (1 + error * random.normal(size=np.shape(v))) for k, v in answer.items()}
                grade = mq.audit(formulation, data, **given)
                objective = grade.solution.objective if grade.passed else None
                yield (
                    (label, *route),
                    formulation,
                    grade.passed,
                    fault(grade, outcome, minimises, objective, 1.01e-8),
                )

        if kind == "linear" and with_kkt:
            with suppress(cp.SolverError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                problem.solve(solver="SCS" if seed % 8 == 0 else "CLARABEL")
            if problem.status is not None:
                yield ("kkt", *route), formulation, *_judged_kkt(problem, outcome, minimises)


def _judged_kkt(problem, outcome, minimises):
    certificate = mq.kkt(problem)
    at_point = certificate.passed and certificate.witness is None
    objective, zero = (
        problem.objective.value if at_point else None,
        certificate.lower <= 0 <= certificate.upper,
    )
    wrong = fault(certificate, outcome, minimises, objective, 1.01e-6, 1e-6 * zero)
    if "the objective, " in certificate.reason and not isinstance(outcome, str):
        value = problem.objective.value
        if abs(value - float(outcome[0])) <= 0.99e-6 * abs(value):
            wrong = f"{value} was refuted, and the optimum is {float(outcome[0])}"
    return certificate.verdict != "undecided", wrong


def tally(seeds, instance, **options):
    """By route: the verdicts, and those that were certified (for kkt, decided). Then the faults."""
    counts, certified, faults = Counter(), Counter(), []
    for seed in seeds:
        try:
            case = instance(seed)
        except ArithmeticError:  # the reference gave up, so there is nothing to judge by
            counts["no reference",] += 1
            continue
        for route, formulation, passed, wrong in trials(case, seed, **options):
            counts[route] += 1
            certified[route] += bool(passed)
            faults += [(seed, route[0], str(formulation), wrong)] if wrong else []
    return counts, certified, faults


@as_cone_programs()
def survey(seeds):
    return tally(seeds, instance)


def show(counts, certified, faults):
    for route, count in sorted(counts.items()):
        print(*route, certified[route], count, sep="\t")
    print(f"{len(faults)} false of {counts.total()}", *faults, sep="\n")


if __name__ == "__main__":
    ends = [int(word) for word in sys.argv[1:] if word.isdecimal()]
    alone = "--ours-alone" in sys.argv
    with as_large_programs(alone) if alone or "--ours" in sys.argv else ExitStack():
        show(*survey(range(*ends or [2000])))
