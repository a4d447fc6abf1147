"""A user's own formulations: their certificates, witnesses and errors."""

import math
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp import formulations
from marginqp.declare.internals import Compiled
from marginqp.results.certificate import CHECKS
from tests.support.cases import CASES, assert_right, case_data
from tests.support.generators import uneven_blobs
from tests.support.restated import (
    cone_form,
    dual_form,
    entropy_form,
    hard_form,
    hinge_form,
    l1_form,
    logistic_form,
    pinball_form,
    restatements,
    slack_form,
    sparsest_form,
    textbook_hinge,
)

blobs = partial(uneven_blobs, weighted=True)
DATA = blobs()


@pytest.mark.parametrize("name", CASES)
def test_hard_cases_are_right(name):
    for formulation, objective in restatements(name):
        solution = mq.solve(formulation, case_data(name))
        if CASES[name]["status"] == "optimal":
            assert_right(name, solution, objective, accuracy=1e-4)
        else:
            assert solution.status == "not_separable"


@pytest.mark.parametrize("backend", ["osqp", "highs", "scs"])
@pytest.mark.parametrize("name", ["micro-units", "mega-units", "timestamps", "iris-tiny-C", "b-interval"])
def test_other_backends_are_never_wrong(name, backend):
    solutions = [(mq.solve(f, case_data(name), backend), value) for f, value in restatements(name)]
    assert any(solution.status.certified for solution, _ in solutions)
    for solution, objective in solutions:
        if solution.status.certified:
            assert_right(name, solution, objective, accuracy=1e-4)


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.5)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("restated", "built_in"),
    [
        (slack_form, formulations.soft_margin),
        (hinge_form, formulations.soft_margin),
        (dual_form, formulations.soft_margin),
        (logistic_form, formulations.logistic),
        (entropy_form, formulations.logistic),
    ],
)
def test_the_solution_is_as_full_as_a_built_in_one(restated, built_in, intercept, kernel):
    ours, known = (mq.solve(f(C=2, intercept=intercept, kernel=kernel), DATA) for f in (restated, built_in))
    assert ours.status == "optimal"
    assert tuple(ours.certificate.checks) == CHECKS
    for name in ("objective", "w", "b", "b_interval", "alpha", "slack", "margins", "margin"):
        assert getattr(ours, name) == pytest.approx(getattr(known, name), abs=1e-4), name
    assert ours.support.tolist() == known.support.tolist()
    assert ours.on_margin.tolist() == known.on_margin.tolist()
    new = blobs(seed=1).X
    assert ours.decision_function(new) == pytest.approx(known.decision_function(new), abs=1e-4)


def test_a_dual_in_m_combination_gives_the_primal_plane():
    primal, dual = (mq.solve(f(C=2), DATA) for f in (formulations.robust, formulations.robust_dual))
    assert np.append(dual.w, dual.b) == pytest.approx(np.append(primal.w, primal.b), abs=1e-4)


@settings(max_examples=12)
@given(st.integers(0, 1000), st.integers(-6, 6), st.sampled_from([0, 1e7]), st.integers(-5, 5))
def test_units_and_offsets_change_no_verdict(seed, unit, offset, price):
    plain, unit = blobs(12, 2, seed=seed), 10.0**unit
    data = mq.Dataset((plain.X + offset) * unit, plain.y, plain.weights)
    C = 10.0**price / unit**2
    known = mq.solve(formulations.soft_margin(C), data)
    for family in (hinge_form, dual_form):
        solution = mq.solve(family(C), data)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(known.objective, rel=3e-8, abs=0)


def test_a_dual_without_the_equality_is_not_centred():
    @mq.formulation
    def unbalanced(m):
        return cp.Problem(
            cp.Maximize(cp.sum(m.alpha) - m.gram_form(m.alpha) / 2), [m.alpha >= 0, m.alpha <= 1]
        )

    data = mq.Dataset(DATA.X + 20, DATA.y)
    known, solution = mq.solve(formulations.dual(intercept=False), data), mq.solve(unbalanced, data)
    assert solution.objective == pytest.approx(known.objective, rel=1e-7)
    assert solution.decision_function(data.X) == pytest.approx(known.decision_function(data.X), abs=1e-4)


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_the_wrongly_compiled_hinge_is_solved(backend):
    known, solution = mq.solve(formulations.hinge, DATA), mq.solve(textbook_hinge, DATA, backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(known.objective, rel=1e-8)
    assert solution.alpha == pytest.approx(known.alpha, abs=1e-5)


def test_a_solver_as_shipped_is_graded_on_what_it_returned():
    known = mq.solve(formulations.hinge, DATA).objective
    for backend in ("highs", "clarabel"):
        solution = mq.solve(textbook_hinge, DATA, mq.CvxpyBackend(backend, as_shipped=True), tol=1e-5)
        assert (solution.status == "optimal") == (solution.objective == pytest.approx(known, rel=1e-5))
        assert solution.certificate.lower == pytest.approx(known, rel=1e-8)


def test_the_audit_neither_compiles_nor_solves(monkeypatch):
    compilations, compile_ = [], Compiled.of
    monkeypatch.setattr(Compiled, "of", lambda *args: compilations.append(args) or compile_(*args))
    assert mq.solve(pinball_form, DATA, "clarabel").status == "optimal"
    assert len(compilations) == 1


class Faulty(mq.Backend):
    name = "faulty"

    def __init__(self, spoil=lambda candidate: candidate, **parameters):
        self.spoil, self.parameters = spoil, parameters

    def attempts(self, task, request):
        other = task.formulation.replace(**self.parameters).on(task.sample.data)
        yield self.spoil(next(mq.CvxpyBackend("clarabel").attempts(other, request)))


@pytest.mark.parametrize("family", [slack_form, pinball_form, l1_form, logistic_form])
@pytest.mark.parametrize(
    ("backend", "status"),
    [
        (Faulty(), "optimal"),
        (Faulty(lambda c: mq.Candidate("optimal", c.w, c.b)), "optimal"),
        (Faulty(lambda c: replace(c, w=1.01 * c.w)), "inaccurate"),
        (Faulty(lambda c: replace(c, b=-c.b)), "inaccurate"),
        (
            Faulty(lambda c: replace(c, z=0 * c.z) if hasattr(c, "z") else replace(c, alpha=0 * c.alpha)),
            "inaccurate",
        ),
        (Faulty(C=0.1), "inaccurate"),
        (Faulty(lambda c: replace(c, w=math.nan * c.w)), "failed"),
        (Faulty(lambda c: mq.Candidate("infeasible")), "failed"),
        (Faulty(lambda c: mq.Candidate("unbounded")), "failed"),
    ],
)
def test_faulty_backends_are_caught(family, backend, status):
    assert mq.solve(family, DATA, backend).status == status


@pytest.mark.parametrize("family", [slack_form, l1_form, formulations.dwd])
def test_audit_of_a_plane_from_elsewhere(family):
    known = mq.solve(family, DATA)
    assert mq.audit(family, DATA, w=known.w, b=known.b, tol=1e-7).passed
    wrong = mq.audit(family, DATA, w=0.9 * known.w, b=known.b)
    assert "duality_gap" in wrong.failures
    assert wrong.lower == pytest.approx(known.objective, rel=1e-7)
    assert not mq.audit(family, DATA, alpha=0.5 * known.alpha).passed


def test_audit_of_multipliers_with_a_kernel():
    alpha = mq.solve(formulations.dual(kernel="rbf"), DATA).alpha
    assert mq.audit(hinge_form(kernel="rbf"), DATA, alpha=alpha).passed
    assert not mq.audit(hinge_form(kernel="rbf"), DATA, alpha=0.99 * alpha).passed


def test_audit_of_an_answer_to_a_dual():
    known = mq.solve(formulations.dual, DATA)
    assert mq.audit(dual_form, DATA, alpha=known.alpha).passed
    assert mq.audit(dual_form, DATA, w=known.w, b=known.b).passed
    assert not mq.audit(dual_form, DATA, w=1.01 * known.w, b=known.b).passed
    assert not mq.audit(dual_form, DATA, alpha=known.alpha, b=known.b + 0.1).passed
    alpha = known.alpha.copy()
    alpha[(row := np.flatnonzero(alpha == 0)[0])] = -0.1
    assert mq.audit(dual_form, DATA, alpha=alpha).checks["dual_feasibility"].worst_row == row


def test_the_witness_of_infeasibility_is_a_point_in_both_hulls():
    solution = mq.solve(sparsest_form, DATA)
    assert solution.status == "infeasible"
    (weights,) = solution.witness.multipliers.values()
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (weights * DATA.y) @ np.column_stack([DATA.X, np.ones(DATA.n)]) == pytest.approx(0, abs=1e-14)
    assert "contradiction" in str(solution)


def test_slacks_that_may_be_negative_are_unbounded():
    @mq.formulation
    def careless(m):
        xi = cp.Variable(m.n, name="xi")
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + m.weights @ xi), [m.margins >= 1 - xi])

    solution = mq.solve(careless, DATA)
    assert (solution.status, solution.certificate.upper) == ("unbounded", -math.inf)
    point, direction = solution.witness.point, solution.witness.direction
    far = {name: point[name] + 1e6 * direction[name] for name in point}
    assert (DATA.y * (DATA.X @ far["w"] + far["b"]) + far["xi"]).min() >= 1 - 1e-6
    assert not direction["w"].any()
    assert DATA.weights @ direction["xi"] < 0
    assert set(solution.to_dict()["witness"]) == {"point", "direction"}


@pytest.mark.parametrize("gap", [1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("formulation", [hard_form(), dual_form(math.inf), cone_form()])
def test_classes_that_nearly_touch_get_no_witness(formulation, gap):
    data = mq.Dataset([[0.0], [1.0], [1 + gap], [2.0]], [-1, -1, 1, 1])
    solution = mq.solve(formulation, data, "clarabel")
    assert solution.status in ("optimal", "inaccurate", "failed")
    assert solution.status != "optimal" or solution.margin == pytest.approx(gap / 2, rel=1e-3)


@pytest.mark.parametrize("name", ["hulls", "hulls_dual", "nu_svm", "nu_svm_dual"])
def test_an_optimum_of_zero_is_certified_as_such(name):
    parameters = {"nu": 0.01} if "nu" in name else {}
    solution = mq.solve(formulations.lookup(name)(intercept=False, **parameters), blobs(apart=0.1))
    assert solution.status == "optimal"
    assert abs(solution.objective) < 1e-12


@pytest.mark.parametrize("C", [1, 1e7])
@pytest.mark.parametrize("tol", [1e-8, 1e-3])
def test_a_tiny_optimum_is_not_taken_for_zero(C, tol):
    data = case_data("mega-units")
    for restated, built_in in ((entropy_form, formulations.logistic), (dual_form, formulations.dual)):
        solution, known = mq.solve(restated(C), data, "clarabel", tol), mq.solve(built_in(C), data)
        assert solution.status != "optimal" or solution.objective == pytest.approx(
            known.objective, 2 * tol, 0
        )


@pytest.mark.parametrize(
    ("objective", "constraint", "shown"),
    [
        (lambda m: cp.norm(m.w) / cp.min(m.margins), None, r"in the objective, Pnorm.*\(w, 2\) / min"),
        (lambda m: m.w @ m.w, None, "w @ w is neither convex nor concave"),
        (lambda m: -cp.norm1(m.w), None, r"minimises -\(?norm1\(w\)+, which is concave"),
        (
            lambda m: m.b,
            lambda m: cp.norm1(m.w) == 1,
            r"constraint 0.*norm1\(w\) is convex and must be affine",
        ),
        (lambda m: m.b, lambda m: cp.norm1(m.w) >= 1, r"the larger side norm1\(w\) is convex"),
        (lambda m: cp.Variable(name="k", integer=True), None, "k takes whole numbers"),
    ],
)
def test_the_error_shows_what_is_not_convex(objective, constraint, shown):
    @mq.formulation
    def mine(m):
        return cp.Problem(cp.Minimize(objective(m)), [constraint(m)] if constraint else [])

    with pytest.raises(mq.InputError, match=f"mine is not convex.*{shown}") as error:
        mq.solve(mine, DATA)
    assert len(str(error.value)) < 500


def test_a_loss_that_reaches_zero_is_certified():
    @mq.formulation
    def bare(m):
        return cp.Problem(cp.Minimize(m.weights @ cp.pos(1 - m.margins)))

    for seed in range(4):
        solution = mq.solve(bare, blobs(apart=4, seed=seed), "clarabel")
        assert (solution.status, solution.objective) == ("optimal", 0)
