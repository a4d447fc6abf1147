"""Inputs on which the cone route once gave a false bound or a wrong verdict, and others of their kinds."""

import math
import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp import formulations
from marginqp.backends.base import Request
from marginqp.backends.elimination import Elimination
from marginqp.certify.cone_audit.audit import ConeAudit
from marginqp.formulations import l1
from marginqp.sklearn import MarginClassifier
from tests.support.generators import dense
from tests.support.generators import uneven_blobs as blobs
from tests.sweeps import cone as cone_sweep
from tests.sweeps.cone_families import (
    boxed_normal,
    hinges_alone,
    hull_distance,
    norm_hinge,
    nu_ball,
    nu_ball_dual,
    short_normal,
)


@pytest.fixture(autouse=True)
def _on_the_cone_route():
    with cone_sweep.as_cone_programs():
        yield


def assert_true_bounds(solution, optimum, known_to=0.0):
    certificate = solution.certificate
    assert certificate.lower <= optimum + known_to and certificate.upper >= optimum - known_to
    if solution.status == "optimal":
        assert solution.objective == pytest.approx(optimum, rel=1e-8, abs=known_to)
    assert solution.status in ("optimal", "inaccurate", "failed")


def test_hostile_instances_get_no_false_bound():
    counts, certified, faults = cone_sweep.survey(range(16))
    assert not faults
    assert {route[0] for route in counts} >= {"solve", "audit", "kkt"}
    solves = [route for route in counts if route[0] == "solve"]
    assert sum(map(certified.get, solves)) >= 0.8 * sum(map(counts.get, solves))


def test_the_judge_sees_a_bound_that_is_off_by_one_unit():
    data, _, [(formulation, optimum), _] = cone_sweep.instance(0)
    certificate = mq.solve(formulation, data).certificate
    assert cone_sweep.fault(certificate, optimum, True, certificate.upper, 1e-8) is None
    assert cone_sweep.fault(certificate, optimum, True, certificate.upper * (1 + 2e-8), 1e-8)
    above = math.nextafter(float(optimum[1]), math.inf)
    assert cone_sweep.fault(mq.Certificate(above, math.inf, {}), optimum, True)
    assert cone_sweep.fault(certificate, "infeasible", True)


def test_the_factor_of_a_polynomial_kernel_is_not_taken_as_exact():
    data = mq.Dataset([[2000], [2001], [2002]], [-1, 1, -1])
    solution = mq.solve(short_normal(cap=1e30, kernel=mq.Polynomial(2)), data, time_limit=1)
    assert_true_bounds(solution, math.sqrt(2 * 16_016_006), known_to=1e-4)


@pytest.mark.skipif("MARGINQP_DATA" not in os.environ, reason="needs the penguins")
def test_a_polynomial_kernel_on_raw_penguins():
    import pandas as pd

    table = pd.read_csv(next(Path(os.environ["MARGINQP_DATA"]).rglob("penguins.csv"))).dropna()[::3]
    data = mq.Dataset(table.select_dtypes("number").to_numpy(), table["sex"])
    solution = mq.solve(formulations.robust(radius=0, kernel=mq.Polynomial(2)), data, time_limit=2)
    assert_true_bounds(solution, 23.13427, known_to=1e-5)


def test_noise_that_hides_a_distance_does_not_make_it_zero():
    y = np.resize([1.0, -1.0], 20)
    data = mq.Dataset(np.column_stack([y, 1e4 * np.random.default_rng(0).normal(size=20)]), y)
    solution = mq.solve(hull_distance(kernel=mq.Polynomial(2)), data, time_limit=1)
    assert solution.certificate.upper >= math.sqrt(2)
    assert solution.status != "optimal" or solution.objective >= math.sqrt(2) * (1 - 1e-8)
    assert solution.status == "optimal" or solution.certificate.gap > 1e-8


@pytest.mark.parametrize("bits", [20, 30, 40])
def test_the_sum_of_hinges_on_columns_that_nearly_agree(bits):
    t, y = np.arange(1.0, 9), np.resize([1.0, -1.0], 8)
    data = mq.Dataset(np.column_stack([t, t + 2.0**-bits * y]), y)
    solution = mq.solve(hinges_alone, data)
    assert (solution.status, solution.objective, solution.certificate.gap) == ("optimal", 0, 0)
    assert (solution.predict(data.X) == y).all()


@pytest.mark.parametrize("kernel", [None, mq.Polynomial(2)], ids=str)
def test_hulls_that_meet_are_exactly_0_apart(kernel):
    solution = mq.solve(hull_distance(kernel=kernel), blobs(apart=0.1))
    assert (solution.status, solution.certificate.lower, solution.certificate.upper) == ("optimal", 0, 0)


@pytest.mark.parametrize("nu", [4.0000000002, math.nextafter(4, 5)])
def test_a_parameter_just_past_the_edge_has_a_witness(nu):
    data = mq.Dataset(blobs(6).X, [1, 1, 0, 0, 0, 0])
    assert mq.solve(nu_ball(nu), data).status == "unbounded"
    assert mq.solve(nu_ball_dual(nu), data).status == "infeasible"
    assert mq.solve(nu_ball_dual(4.0), data).status == "optimal"


@pytest.mark.parametrize("formulation", [short_normal(cap=1e30), boxed_normal(cap=2.0**60)], ids=str)
def test_hulls_that_miss_in_many_features_get_no_witness(formulation):
    X = np.random.default_rng(0).integers(-8, 8, (200, 70)).astype(float)
    y = np.resize([1.0, -1.0], 200)
    X[:, 0] = np.round(X[:, 1:].sum(axis=1)) * 2.0**14 + 2.0**-30 * y
    assert mq.solve(formulation, mq.Dataset(X, y), time_limit=1).status != "infeasible"


@pytest.mark.parametrize("features", [70, 200])
def test_a_witness_with_many_equations_is_proved(features):
    data = blobs(3 * features, features, apart=0)
    assert mq.solve(boxed_normal(cap=1e3), data).status == "infeasible"


@pytest.mark.parametrize("kernel", [mq.Polynomial(2), mq.RBF(0.5)], ids=str)
def test_a_witness_in_feature_space(kernel):
    X, y = blobs(30, 2).X.copy(), np.resize([1, -1], 30)
    X[1] = X[0] if isinstance(kernel, mq.RBF) else X[1]
    assert mq.solve(short_normal(cap=1e30, kernel=kernel), mq.Dataset(X, y)).status == "infeasible"


def test_a_factor_of_low_rank_gives_no_witness():
    """Distinct points are always separable under RBF, whatever the rank of the rounded matrix."""
    data = mq.Dataset(np.arange(12.0)[:, None], np.resize([1, -1], 12))
    assert mq.solve(short_normal(cap=1e30, kernel=mq.RBF(1e-6)), data, time_limit=0.5).status != "infeasible"


def test_a_row_whose_terms_are_all_0():
    @mq.formulation
    def first_feature(m):
        v = cp.Variable(m.d, name="v")
        loss = m.weights @ cp.pos(1 - m.margins)
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss), [m.w == v, v[1:] == 0])

    data = blobs()
    solution, known = (
        mq.solve(first_feature, data),
        mq.solve(formulations.hinge, mq.Dataset(data.X[:, :1], data.y)),
    )
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(known.objective, rel=2e-8)


@pytest.mark.parametrize("p", [math.pi, math.sqrt(2)])
def test_a_power_is_taken_as_it_was_given(p):
    @mq.formulation
    def penalised(m, approx=True):
        penalty = cp.sum(cp.power(cp.abs(m.w), p, approx=approx))
        return cp.Problem(cp.Minimize(penalty + m.weights @ cp.pos(1 - m.margins)))

    solution = mq.solve(penalised, blobs())
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        (np.abs(solution.w) ** p).sum() + solution.slack.sum(), rel=1e-12
    )


@pytest.mark.parametrize("seed", range(3))
def test_multiple_kernels(seed):
    @mq.formulation
    def multiple(m):
        scores, norms = m.b, []
        for kernel in (mq.RBF(0.1), mq.RBF(2.0), mq.Polynomial(2)):
            values, vectors = np.linalg.eigh(kernel(m.X, m.X))
            v = cp.Variable(m.n)
            scores, norms = scores + (vectors * np.sqrt(np.maximum(values, 0))) @ v, [*norms, cp.norm(v)]
        loss = m.weights @ cp.pos(1 - cp.multiply(m.y, scores))
        return cp.Problem(cp.Minimize(cp.square(sum(norms)) / 2 + loss))

    solution = mq.solve(multiple, blobs(seed=seed), time_limit=20)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        multiple().problem(blobs(seed=seed)).solve("CLARABEL"), rel=1e-6
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["dwd", "dwd_dual", "robust"])
def test_the_audit_of_a_fitted_estimator(name, kernel):
    data = blobs()
    model = MarginClassifier(name, kernel=kernel).fit(data.X, data.y)
    assert mq.audit(model, data).passed
    model.intercept_ = model.intercept_ + 0.05
    assert not mq.audit(model, data).passed


def test_the_audit_of_a_plane_against_a_dual():
    known, data = mq.solve(formulations.dwd_dual, blobs()), blobs()
    assert mq.audit(formulations.dwd_dual, data, w=known.w, b=known.b).passed
    assert not mq.audit(formulations.dwd_dual, data, w=1.01 * known.w, b=known.b).passed


def test_the_audit_of_multipliers_alone_with_a_kernel():
    formulation, data = formulations.dwd(kernel=mq.RBF(0.5)), blobs()
    alpha = mq.solve(formulation, data).alpha
    assert mq.audit(formulation, data, alpha=alpha).passed
    assert not mq.audit(formulation, data, alpha=0.99 * alpha).passed


@pytest.mark.parametrize(
    "limit", [lambda w: cp.sum(w**2) <= 4, lambda w: cp.norm(w / 3) <= 2 / 3, lambda w: cp.SOC(2, w)]
)
def test_each_way_to_write_a_norm_in_feature_space(limit):
    @mq.formulation
    def capped(m):
        return cp.Problem(cp.Minimize(m.weights @ cp.pos(1 - m.margins)), [limit(m.w)])

    solution = mq.solve(capped(kernel=mq.RBF(0.5)), blobs())
    assert solution.status == "optimal"
    assert solution.margin == pytest.approx(0.5)


def test_a_kernel_of_rank_one():
    data = blobs(d=1)
    known = mq.solve(norm_hinge, mq.Dataset(data.X**3, data.y)).objective
    solution = mq.solve(norm_hinge(kernel=mq.Polynomial(3, coef0=0)), data)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(known, rel=2e-8))


def test_a_wrong_factor_costs_the_verdict_and_not_the_bounds(monkeypatch):
    formulation, data = norm_hinge(kernel=mq.RBF(0.5)), blobs(12)
    optimum = mq.solve(formulation, data).objective
    for scale in (0.99, 1.01):
        monkeypatch.setattr(
            "marginqp.data.sample.gram_factor",
            lambda K, scale=scale: (scale * np.linalg.cholesky(K), np.arange(12)),
        )
        solution = mq.solve(formulation, data, time_limit=0.3)
        assert solution.status == "inaccurate"
        assert_true_bounds(solution, optimum, known_to=1e-8 * optimum)


def test_a_coefficient_that_was_rounded_in_reading_is_allowed_for():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(0.1 * (0.7 * x)), [x / 3 >= 0.1])
    problem.solve(solver="HIGHS")
    certificate = mq.kkt(problem)
    assert certificate.passed
    assert certificate.lower <= Fraction(0.1) ** 2 * Fraction(0.7) * 3 <= certificate.upper


def test_the_hostile_sweep_by_the_route_of_large_programs():
    with cone_sweep.as_large_programs(alone=True), cone_sweep.as_cone_programs():
        cases = [(cone_sweep.instance(seed), seed) for seed in (0, 1, 4, 5, 8, 9)]
        verdicts = [trial for case in cases for trial in cone_sweep.trials(*case, None, with_kkt=False)]
    assert not any(wrong for *_, wrong in verdicts)
    assert np.mean([passed for route, _, passed, _ in verdicts if route[0] == "solve"]) >= 0.75


def test_the_short_cuts_of_the_audit_do_not_pass_a_wrong_answer():
    task = l1().on(mq.Dataset(*dense(2500, 12)))
    right = next(Elimination().attempts(task, Request()))
    optimum = ConeAudit(task, 1e-8, math.inf).solution(right).certificate
    # The first has its hinges below their lines, and the second leaves out rows that have a price.
    shrunk = replace(right, x=0.99 * right.x, w=0.99 * right.w)
    for wrong in (shrunk, replace(right, z=1.01 * right.z * (right.z > 0.5))):
        found = ConeAudit(task, 1e-8, math.inf).solution(wrong).certificate
        assert optimum.passed and not found.passed
        assert found.lower <= optimum.upper and found.upper >= optimum.lower
