import math

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.backends.base import Request
from marginqp.backends.elimination import Elimination
from marginqp.certify.cone_audit.audit import ConeAudit
from marginqp.core.progress import listening
from marginqp.data.sample import Sample
from marginqp.declare.model import Conditioning, Model
from marginqp.formulations import (
    dual,
    dwd,
    dwd_dual,
    elastic_net,
    l1,
    l1_dual,
    pinball,
    pinball_dual,
    robust,
    robust_dual,
    soft_margin,
)
from tests.support.cases import CASES, case_data, case_formulations
from tests.support.generators import tall
from tests.sweeps.cone_families import group_lasso


def declared(formulation, data, tied=False):
    model = Model(Sample.of(data, formulation.kernel), Conditioning(centred=True, tied=tied))
    problem = formulation.declare(model)
    return cp.Problem(problem.objective, [*problem.constraints, *model.ties.values()])


def assert_as_clarabel(problem, multipliers=True):
    """Returns the structure that was found."""
    value = problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    theirs = [np.copy(constraint.dual_value) for constraint in problem.constraints]
    assert problem.solve(solver=mq.InteriorPoint(tol=1e-11)) == pytest.approx(value, rel=1e-8, abs=1e-9)
    assert problem.status == "optimal"
    for constraint, multiplier in zip(problem.constraints, theirs, strict=True):
        assert np.max(constraint.violation()) < 1e-8
        assert not multipliers or constraint.dual_value == pytest.approx(multiplier, abs=1e-4)
    return problem.solver_stats.extra_stats["structure"]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("family", [soft_margin, pinball, l1, elastic_net, pinball_dual])
def test_the_split_is_found(family, tied):
    assert assert_as_clarabel(declared(family(), tall(), tied)).startswith("9 dense unknowns")


@pytest.mark.parametrize(
    ("formulation", "data"),
    [
        (pinball(), tall(400, 60, density=0.05)),
        (soft_margin(), tall(30, 400)),
        (l1_dual(), tall()),
        (dual(kernel=mq.RBF(0.2)), tall(80)),
    ],
    ids=["sparse", "wide", "lp", "kernel"],
)
def test_other_shapes(formulation, data):
    assert "dense unknowns" in assert_as_clarabel(declared(formulation, data), multipliers=False)


def test_a_chain_has_no_split():
    signal = np.random.default_rng(0).normal(size=3000).cumsum()
    x = cp.Variable(3000)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - signal) + cp.norm1(cp.diff(x))), [x[0] == 1])
    assert "no split" in assert_as_clarabel(problem)


def test_sparse_data_with_many_rows_and_features_is_factored_densely():
    assert "dense unknowns" in assert_as_clarabel(declared(l1(), tall(500, 500, 0.02)), multipliers=False)


def test_a_dense_part_past_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("marginqp.core.errors.available_memory", lambda: 2.0**27)
    data = mq.Dataset(sp.random_array((3000, 3000), density=0.005, rng=0), np.arange(3000) % 2)
    with pytest.raises(mq.TooLargeError, match=r"dense part .* unknowns, needs .* GiB"):
        mq.solve(l1(), data)


def test_matrix_variables_and_attributes():
    cost = np.random.default_rng(0).random((30, 40))
    plan = cp.Variable((30, 40), nonneg=True)
    rows = [plan.sum(axis=1) == 4, plan.sum(axis=0) == 3, plan <= 2]  # one equality is redundant
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, plan)) + 5), rows)
    assert_as_clarabel(problem, multipliers=False)
    assert mq.kkt(problem).passed


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name):
    for formulation, value in case_formulations(name):
        if formulation.name in ("hard_margin", "soft_margin", "dual"):
            found = declared(formulation, case_data(name)).solve(solver=mq.InteriorPoint())
            assert found == (math.inf if math.isnan(value) else pytest.approx(value, rel=1e-7, abs=0))


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(0, 40), st.integers(0, 4), st.booleans())
def test_random_programs_get_the_status_that_highs_gives(seed, n, rows, equalities, curved):
    random = np.random.default_rng(seed)

    def integers(*shape):
        return random.integers(-3, 4, shape) * (random.random(shape) < random.choice([0.1, 0.5, 1]))

    x, q, root = cp.Variable(n), integers(n), integers(n // 2 + 1, n) * curved
    G, A = integers(rows + 1, n), integers(equalities, n)
    constraints = [G @ x <= integers(rows + 1) + random.integers(3)]
    constraints += [A @ x == integers(equalities)] if equalities else []
    problem = cp.Problem(cp.Minimize(q @ x + cp.sum_squares(root @ x)), constraints)
    problem.solve(solver=mq.InteriorPoint())
    status, certified = problem.status, problem.status == "optimal" and mq.kkt(problem, tol=1e-6).passed
    ray = [G @ x <= 0, root @ x == 0, q @ x >= -1, *([A @ x == 0] if equalities else [])]
    if cp.Problem(cp.Minimize(0), constraints).solve("HIGHS") == math.inf:
        assert status == "infeasible"
    elif cp.Problem(cp.Minimize(q @ x), ray).solve("HIGHS") < -0.5:
        assert status == "unbounded"
    else:
        assert status == "optimal" and certified


def test_infeasibility_comes_with_its_witness():
    x = cp.Variable(2)
    low, high = x >= 1, cp.sum(x) <= 1
    assert cp.Problem(cp.Minimize(x[0]), [low, high]).solve(solver=mq.InteriorPoint()) == math.inf
    assert low.dual_value == pytest.approx([1, 1]) and high.dual_value == pytest.approx(1)


def test_edges():
    x, solver = cp.Variable(2), mq.InteriorPoint()
    assert cp.Problem(cp.Minimize(cp.sum_squares(x - 1))).solve(solver=solver) == pytest.approx(0, abs=1e-12)
    assert cp.Problem(cp.Maximize(x[0])).solve(solver=solver) == math.inf
    assert cp.Problem(cp.Maximize(x[0]), [x <= [2, math.inf]]).solve(solver=solver) == pytest.approx(2)
    assert cp.Problem(cp.Minimize(0), [x[0] == 1, x[0] == 2]).solve(solver=solver) == math.inf
    for beyond in (cp.exp(x) <= 1, cp.Variable(integer=True) >= x[0]):
        with pytest.raises(cp.SolverError):
            cp.Problem(cp.Maximize(x[0]), [beyond]).solve(solver=solver)
    with pytest.raises(mq.InputError, match="no option 'eps'"):
        cp.Problem(cp.Maximize(x[0])).solve(solver=solver, eps=1)
    with pytest.raises(mq.InputError, match="tol must be"):
        mq.InteriorPoint(tol=-1)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("limit", "steps"), [({"time_limit": 1e-9}, 0), ({"max_iter": 3}, 3)])
def test_limits(limit, steps):
    problem = declared(pinball(), tall())
    problem.solve(solver=mq.InteriorPoint(), **limit)
    assert (problem.status, problem.solver_stats.num_iters) == ("user_limit", steps)


def test_an_interrupt_gets_through():
    def interrupt(message):
        if "step 2" in message:
            raise KeyboardInterrupt

    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        mq.solve(l1(), tall(1500))


@pytest.mark.parametrize("family", [pinball, l1, pinball_dual])
def test_auto_takes_it_for_a_declaration_with_no_statement(family):
    own, data = mq.formulation(lambda m: family.declare(m)), tall(1500)
    solution = mq.solve(own, data)
    assert len(solution.route) == 1 and solution.route[0].startswith("interior_point")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(family().problem(data).solve("CLARABEL"), rel=1e-7)
    assert mq.solve(own, data, mq.InteriorPoint(), time_limit=60).status == "optimal"


def test_auto_gets_a_witness_after_it():
    own = mq.formulation(lambda m: cp.Problem(cp.Minimize(cp.norm1(m.w)), [m.margins >= 1]))
    solution = mq.solve(own, tall(1500))
    assert solution.status in ("infeasible", "not_separable") and len(solution.route) == 1


@pytest.mark.parametrize("family", [dwd, dwd_dual, robust, robust_dual, group_lasso])
def test_auto_takes_it_for_second_order_cones(family):
    solution = mq.solve(family(), tall(1600))
    assert len(solution.route) == 1 and solution.route[0].startswith("interior_point")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(family().problem(tall(1600)).solve("CLARABEL"), rel=1e-6)


def test_it_declines_other_cones():
    own = mq.formulation(lambda m: cp.Problem(cp.Minimize(cp.norm1(m.w) + m.weights @ cp.exp(-m.margins))))
    assert "second-order cones" in mq.solve(own, tall(), "interior_point").message


@pytest.mark.parametrize("family", [dwd, robust])
def test_cones_through_cvxpy(family):
    problem = declared(family(), tall())
    value = problem.solve("CLARABEL")
    assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(value, rel=1e-7)
    assert problem.status == "optimal" and mq.kkt(problem).passed


def test_the_multipliers_of_a_cone():
    x = cp.Variable(2)
    ball = cp.SOC(cp.Constant(2.0), x)
    assert cp.Problem(cp.Maximize(3 * x[0] + 4 * x[1]), [ball]).solve(
        solver=mq.InteriorPoint()
    ) == pytest.approx(10)
    assert np.concatenate([np.ravel(part) for part in ball.dual_value]) == pytest.approx(
        [5, -3, -4], abs=1e-4
    )


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from(["optimal", "infeasible", "unbounded"]))
def test_random_cone_programs_with_a_planted_outcome(seed, n, outcome):
    random = np.random.default_rng(seed)
    x, best, cost, constraints = cp.Variable(n), random.normal(size=n), np.zeros(n), []
    for size in random.integers(2, 9, random.integers(1, 6)):
        A, axis = random.normal(size=(size, n)), random.normal(size=size - 1)
        edge = np.append(1.0, axis / np.linalg.norm(axis))
        if outcome == "unbounded":  # x[0] may grow for ever
            A[:, 0] = np.eye(size)[0]
        kind = random.integers(3) if outcome == "optimal" else 1  # on the boundary, inside, or at the apex
        rows = A @ (x - best) + [edge, np.eye(size)[0], 0 * edge][kind]
        cost += A.T @ [np.append(1.0, -edge[1:]), 0 * edge, np.eye(size)[0]][kind]
        constraints.append(cp.SOC(rows[0], rows[1:]))
    cost[0] -= outcome == "unbounded"
    constraints += [cp.norm(x) <= 1, cp.sum(x) >= 1.01 * math.sqrt(n)] * (outcome == "infeasible")
    problem = cp.Problem(cp.Minimize(cost @ x), constraints)
    value = problem.solve(solver=mq.InteriorPoint(tol=1e-8))
    # With fewer rows than variables, rounding in the planted cost leaves the stored problem unbounded.
    rounded = outcome == "optimal" and sum(cone.size for cone in constraints) < n
    assert problem.status == outcome or (rounded and problem.status == "optimal_inaccurate")
    assert outcome != "optimal" or value == pytest.approx(cost @ best, rel=1e-6, abs=1e-6)


def test_the_deadline_and_the_memory_bind_before_the_work_begins(monkeypatch):
    solution = mq.solve(dwd(), tall(1500), time_limit=1e-9)
    assert solution.timed_out and solution.iterations == 0
    monkeypatch.setattr("marginqp.core.errors.available_memory", lambda: 2.0**27)
    for backend in ("auto", "clarabel"):
        with pytest.raises(mq.TooLargeError, match=r"coefficients, needs .* GiB"):
            mq.solve(dwd(), tall(20_000, 30), backend)


def test_a_solve_that_stops_early_for_its_audit_is_not_followed_by_another(monkeypatch):
    monkeypatch.setattr("marginqp.backends.elimination._SET_UP_SECONDS", 1.0)
    solution = mq.solve(dwd(), tall(1500), time_limit=600)
    assert solution.timed_out and solution.route == ("interior_point: failed",)


def test_a_large_audit_gives_up_after_the_deadline(monkeypatch):
    answer = next(Elimination().attempts(task := robust().on(tall(1600)), Request()))
    monkeypatch.setattr("marginqp.certify.cone_audit.optimum._SLOW", 0)
    assert ConeAudit(task, 1e-8, math.inf).solution(answer).status == "optimal"
    late = ConeAudit(task, 1e-8, 0.0).solution(answer)
    assert late.status == "inaccurate" and late.certificate.gap == math.inf
