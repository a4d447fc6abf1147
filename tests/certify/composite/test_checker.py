"""The composite form's bounds are true on hostile inputs, and whatever the repair proposes."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import marginqp as mq
from marginqp.certify.compensated import CompensatedSums, exact_dot, total_at_most
from marginqp.certify.composite import checker
from marginqp.certify.composite.dual import DualProposal
from marginqp.certify.repair import composite as repair
from marginqp.formulations import hard_margin, hulls, nu_svm, soft_margin
from marginqp.solvers import active_set, strategies
from tests.support.cases import data_file
from tests.support.declarations import fair
from tests.support.generators import dense
from tests.support.restated import hard_form, hinge_form
from tests.sweeps import composite as composite_sweep

DATA = mq.Dataset(*dense(40, 3))


@pytest.mark.parametrize("first", [0, 20, 40])
def test_hostile_instances_get_no_false_bound(first):
    counts, certified, faults = composite_sweep.survey(range(first, first + 20))
    assert not faults
    assert certified.total() > counts.total() / 2


def test_the_sweep_sees_a_bound_that_is_too_tight(monkeypatch):
    monkeypatch.setattr(checker, "declared_bounds", lambda p, low, high: (p.reported(low) * (1 + 1e-12),) * 2)
    assert composite_sweep.survey(range(4))[2]


@pytest.mark.parametrize(
    "formulation",
    [soft_margin(), soft_margin(kernel="rbf"), nu_svm(nu=0.8), fair(), hard_margin(kernel="rbf")],
    ids=str,
)
@pytest.mark.parametrize(
    ("step", "planted"),
    [
        ("proposal", lambda problem, a: DualProposal(1.01 * a, *np.zeros((2, 0), int), np.arange(len(a)))),
        (
            "proposal",
            lambda problem, a: DualProposal(a * (1 + problem.A @ np.ones(40) * 1e-3), *np.zeros((3, 0), int)),
        ),
        ("feasible_point", lambda point, *_: point.stretched(-0.01)),
    ],
    ids=["outside the box", "off the equality", "short of the constraints"],
)
def test_a_bug_in_the_repair_falsifies_no_bound(step, planted, formulation, monkeypatch):
    optimum = mq.solve(formulation, DATA).certificate
    monkeypatch.setattr(repair, step, planted)
    solution = mq.solve(formulation, DATA, "active_set")
    assert solution.status == "inaccurate"
    assert solution.certificate.lower <= optimum.upper and optimum.lower <= solution.certificate.upper


def test_a_bug_in_a_solver_is_not_certified(monkeypatch):
    def wrong(*arguments, **settings):
        point, reached = active_set.active_set(*arguments, **settings)
        return point._replace(beta=point.beta * (1 - 1e-6)), reached

    monkeypatch.setattr(strategies, "active_set", wrong)
    assert mq.solve(soft_margin, DATA, "active_set").status == "inaccurate"


@pytest.mark.parametrize("width", [3, 700])
def test_compensated_sums_enclose_the_exact_ones(width):
    random = np.random.default_rng(width)
    X, w = random.normal(size=(20, width)) * 10.0 ** random.integers(-8, 9, width), random.normal(size=width)
    exact = [
        Fraction(t) - sum(Fraction(a) * Fraction(b) for a, b in zip(row, w, strict=True))
        for t, row in zip(X @ w, X, strict=True)
    ]
    middle, radius = CompensatedSums(X @ w).subtract(X, w).rounded()
    assert all(abs(Fraction(m) - e) <= r for m, r, e in zip(middle, radius, exact, strict=True))
    assert (radius < 1e-9 * np.abs(X @ w)).all()
    assert sum(map(Fraction, exact_dot(X[0], w))) == Fraction((X @ w)[0]) - exact[0]
    assert total_at_most(X[0]) >= sum(map(Fraction, X[0]))


def test_a_polynomial_kernel_on_years_is_not_taken_from_a_factor():
    solution = mq.solve(hard_form(kernel=mq.Polynomial(2)), mq.Dataset([[2000], [2001], [2002]], [-1, 1, -1]))
    assert solution.certificate.lower <= 16_016_006 <= solution.certificate.upper
    assert solution.status == "inaccurate" or solution.objective == pytest.approx(16_016_006)


def test_a_polynomial_kernel_on_raw_penguins():
    table = pd.read_csv(data_file("penguins.csv")).dropna().iloc[::3]
    data = mq.Dataset(table.filter(regex="_mm|_g|year"), table["sex"])
    solution = mq.solve(hinge_form(kernel=mq.Polynomial(2)), data)
    assert solution.certificate.lower <= 23.13428 and solution.certificate.upper >= 23.13426
    assert solution.status == "inaccurate" or solution.objective == pytest.approx(23.13427, abs=1e-5)


def test_hulls_that_do_not_meet_are_not_taken_for_zero():
    y = np.resize([1.0, -1.0], 20)
    data = mq.Dataset(np.column_stack([y, 1e4 * np.random.default_rng(0).normal(size=20)]), y)
    solution = mq.solve(hulls(kernel=mq.Polynomial(2)), data)
    assert solution.certificate.upper >= 4
    assert solution.status == "inaccurate" or solution.objective >= 4 * (1 - 1e-8)


@pytest.mark.parametrize("kernel", [None, mq.Polynomial(2)], ids=str)
def test_hulls_that_meet_have_the_exact_optimum_zero(kernel):
    data = mq.Dataset(dense(200, 2)[0], np.arange(200) % 2)
    solution = mq.solve(hulls(kernel=kernel), data)
    assert (solution.status, solution.certificate.lower, solution.certificate.upper) == ("optimal", 0, 0)
    assert not solution.decision_function(data.X).any()


def test_a_high_degree_on_near_twins_has_true_bounds():
    data = mq.Dataset([[0.5], [0.5 + 1e-9], [1.5], [1.5 + 1e-9]], [-1, 1, -1, 1])
    solution = mq.solve(hard_margin(kernel=mq.Polynomial(7)), data)
    proof = mq.prove(solution, exact=True)
    assert solution.certificate.lower <= proof.upper and proof.lower <= solution.certificate.upper


def test_a_saved_optimum_passes_its_own_audit(tmp_path):
    audited = []
    for seed in range(25):
        data = mq.Dataset(*dense(20, 2, seed))
        solution = mq.solve(soft_margin(C=1e6, kernel=mq.RBF(0.003)), data)
        if solution.status == "optimal":
            mq.save(solution, tmp_path / f"{seed}.json")
            audited.append(mq.load(tmp_path / f"{seed}.json").audit(data).passed)
    assert len(audited) > 10 and all(audited)


def test_a_constant_that_cancels_the_objective_leaves_true_bounds():
    optimum = mq.solve(soft_margin, DATA).objective
    shifted = mq.formulation(
        lambda m: cp.Problem(cp.Minimize(hinge_form.declare(m).objective.expr - optimum))
    )
    certificate = mq.solve(shifted, DATA).certificate
    assert certificate.passed and certificate.lower < 0 < certificate.upper
