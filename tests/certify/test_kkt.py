"""`kkt` and `dualize`, on problems that are not SVMs."""

import json

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import marginqp as mq
from marginqp.declare.conic import cones
from marginqp.declare.conic.program import ConeProgram
from tests.support import problems
from tests.support.problems import PROBLEMS

pytestmark = pytest.mark.filterwarnings("ignore:.*is being approximated")


def solved(make, solver=cp.CLARABEL):
    problem = make()
    problem.solve(solver=solver)
    return problem


def state(problem):
    leaves = [*problem.variables(), *(v for c in problem.constraints for v in c.dual_variables)]
    return problem.status, problem.value, [np.array(leaf.value).tolist() for leaf in leaves]


@pytest.mark.parametrize("make", PROBLEMS)
def test_right_answers_pass_and_are_left_alone(make):
    problem = solved(make)
    before = state(problem)
    certificate = mq.kkt(problem)
    assert certificate.passed, certificate.summary()
    assert certificate.lower - 1e-6 <= problem.value <= certificate.upper + 1e-6
    assert state(problem) == before


@pytest.mark.parametrize("make", PROBLEMS)
def test_a_perturbed_point_fails(make):
    problem = solved(make)
    optimum, variable = problem.value, problem.variables()[0]
    variable.save_value(1.01 * variable.value)
    certificate = mq.kkt(problem)
    assert not certificate.passed
    assert certificate.lower - 1e-6 <= optimum <= certificate.upper + 1e-6


@pytest.mark.parametrize("make", [make for make in PROBLEMS if make().constraints])
def test_perturbed_multipliers_fail(make):
    problem = solved(make)
    multiplier = problem.constraints[0].dual_variables[0]
    multiplier.save_value(1.05 * multiplier.value + 0.05)
    assert not mq.kkt(problem).passed


@pytest.mark.parametrize("make", PROBLEMS)
def test_the_dual_has_the_same_value(make):
    problem = make()
    dual = mq.dualize(problem)
    assert type(dual.objective) is not type(problem.objective)
    assert dual.solve(solver=cp.CLARABEL) == pytest.approx(problem.solve(solver=cp.CLARABEL), abs=2e-6)


def test_the_duals_variables_are_the_multipliers():
    problem = solved(problems.portfolio)
    dual = solved(lambda: mq.dualize(problem))
    for number, constraint in enumerate(problem.constraints):
        assert dual.var_dict[f"dual_{number}"].value == pytest.approx(constraint.dual_value, abs=1e-4)
    assert solved(lambda: mq.dualize(dual)).value == pytest.approx(problem.value, abs=1e-6)


def test_a_problem_with_no_constraint_has_a_dual():
    x = cp.Variable(2)
    assert mq.dualize(cp.Problem(cp.Minimize(cp.sum_squares(x) + 2 * x[0] + 5))).solve() == pytest.approx(4)


def test_parameters_are_taken_at_their_values():
    x, level = cp.Variable(name="x"), cp.Parameter(value=2.0)
    problem = solved(lambda: cp.Problem(cp.Minimize(level * x), [x >= level]))
    assert mq.kkt(problem).passed
    level.value = 1.0
    assert not mq.kkt(problem).passed
    assert mq.dualize(problem).solve() == pytest.approx(1)


def test_the_wrongly_compiled_hinge_fails():
    problem, optimum = solved(problems.hinge, cp.HIGHS), solved(problems.hinge).value
    if problem.value == pytest.approx(optimum, rel=1e-4):
        pytest.skip("this CVXPY compiles the hinge correctly")
    certificate = mq.kkt(problem)
    assert not certificate.passed
    assert (certificate.lower, certificate.upper) == pytest.approx((optimum, problem.value))


def test_faults_are_named_by_constraint_and_variable():
    x = cp.Variable(3, name="stock")
    floor = (x >= [0, 2, 0]).set_label("floor")
    problem = solved(lambda: cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [cp.sum(x) <= 9, floor]))
    x.value = np.array([1.0, 1.9, 1.0])
    certificate = mq.kkt(problem)
    assert [part.name for part in certificate.constraints if not part.passed] == ["floor"]
    assert certificate.checks["primal_feasibility"].worst_row == 1
    assert "worst at entry 1 of floor" in certificate.summary()
    assert "constraint 0: " in str(certificate)
    assert json.loads(json.dumps(certificate.to_dict()))["variables"][0]["name"] == "stock"

    problem = solved(problems.linear_program)
    problem.constraints[1].dual_variables[0].value += [0, 0, 0, 0.5, 0]
    assert "stationarity is off" in mq.kkt(problem).summary()
    assert mq.kkt(problem).checks["stationarity"].note == "worst at entry 3 of x"


def test_a_multiplier_of_the_wrong_sign_fails():
    problem = solved(problems.linear_program)
    multiplier = problem.constraints[0].dual_variables[0]
    multiplier.value = -multiplier.value
    assert "dual_feasibility" in mq.kkt(problem).failures


def test_values_set_by_hand_need_no_multipliers():
    problem = problems.portfolio()
    problem.variables()[0].value = solved(problems.portfolio).variables()[0].value
    assert mq.kkt(problem).passed
    assert "recovered" in mq.kkt(problem).note
    problem.variables()[0].value = np.full(5, 0.2)
    assert not mq.kkt(problem).passed


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_verdict_does_not_depend_on_the_objectives_unit(unit):
    plain = solved(problems.lasso)
    problem = cp.Problem(unit * plain.objective)
    assert mq.kkt(problem).passed
    plain.variables()[0].value *= 1.01
    assert not mq.kkt(problem).passed


def test_infeasible_and_unbounded_need_a_witness():
    x, floor = cp.Variable(2, name="x"), cp.Parameter(value=2.0)
    problem = solved(lambda: cp.Problem(cp.Minimize(x[0]), [cp.norm(x) <= 1, x[1] >= floor]))
    assert len(mq.kkt(problem).witness.multipliers) == 2
    floor.value = 0.5  # the status is now a false claim
    assert not mq.kkt(problem).passed

    certificate = mq.kkt(solved(lambda: cp.Problem(cp.Maximize(x[0]), [cp.norm(x) <= 2 * x[0] + 1])))
    assert certificate.passed
    assert certificate.witness.direction["x"][0] > 0


@pytest.mark.parametrize("function", [mq.kkt, mq.dualize])
def test_bad_input(function):
    x = cp.Variable(2, name="x")
    for problem, message in [
        ("text", "cp.Problem"),
        (cp.Problem(cp.Minimize(3)), "no variables"),
        (cp.Problem(cp.Maximize(cp.norm1(x))), r"maximises norm1\(x\)"),
        (cp.Problem(cp.Minimize(cp.Variable(boolean=True))), "whole numbers"),
    ]:
        with pytest.raises(mq.InputError, match=message):
            function(problem)


@pytest.mark.parametrize("objective", [cp.norm1, cp.norm, cp.sum])
def test_an_optimum_at_the_origin_passes(objective):
    x = cp.Variable(3)
    problem = solved(lambda: cp.Problem(cp.Minimize(objective(x)), [x >= 0]))
    assert mq.kkt(problem).passed
    x.value = np.full(3, 1e-3)
    assert not mq.kkt(problem).passed


def test_an_unsolved_problem_is_refused():
    with pytest.raises(mq.InputError, match="Solve the problem first"):
        mq.kkt(problems.lasso())


M = np.arange(6.0).reshape(2, 3) ** 2 - 4


@pytest.mark.parametrize(
    "build",
    [
        lambda X: X.T @ M - 1,
        lambda X: sp.csr_array(M) @ X[0] + X[:, 1] / [2, 4],
        lambda X: X[1] @ sp.csr_array(M.T),
        lambda X: cp.multiply(M[0], X) + X[:, :1],
        lambda X: cp.vstack([X[::-1], M])[M.ravel()[:4] > -1],
        lambda X: cp.hstack([cp.vec(X, order="F"), cp.diag(X[:, 1:]), cp.sum(X, axis=0)]),
        lambda X: cp.diag(X[0]) + cp.cumsum(X.T @ M, axis=1),
        lambda X: cp.kron(M, X + 1),
        lambda X: cp.convolve(M[0], X[1]),
        lambda X: cp.upper_tri(M.T @ X),
        lambda X: cp.trace(X @ M.T),
    ],
)
def test_affine_expressions_are_read_as_cvxpy_evaluates_them(build):
    X = cp.Variable((2, 3))
    expression, X.value = build(X), np.sin(M)
    program, x = ConeProgram(cp.Problem(cp.Minimize(0), [expression >= 0])), np.sin(M).ravel()
    value = expression.value.toarray() if sp.issparse(expression.value) else expression.value
    assert program.at(x) == pytest.approx(np.ravel(value))
    assert program.matrix @ x == pytest.approx(program.times(x))
    z = np.cos(np.arange(expression.size))
    assert program.transposed_times(z) == pytest.approx(z @ program.matrix)


@pytest.mark.parametrize(
    "cone",
    [
        cones.NonNegativeCone(),
        cones.SecondOrderCone(),
        cones.ExponentialCone(),
        cones.PowerCone(np.array([0.3])),
    ],
)
@given(arrays(float, (2, 1, 3), elements=st.floats(-50, 50)))
def test_points_of_a_cone_and_of_its_dual_never_have_a_negative_product(cone, points):
    primal, dual = cone.inside(points[0]), cone.inside_dual(points[1])
    assert (primal * dual).sum() >= -1e-9
    assert cone.inside(primal) == pytest.approx(primal, abs=1e-9)
