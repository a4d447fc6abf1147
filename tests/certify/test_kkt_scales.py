"""`kkt` measures a point against the problem as it was written."""

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from tests.sweeps.ordinary import solve


def verdict(objective, *constraints):
    return mq.kkt(cp.Problem(cp.Minimize(objective), list(constraints))).verdict


@pytest.mark.parametrize("budget", [1e3, 1e7, 1e12])
@pytest.mark.parametrize("size", [cp.sum, cp.norm, cp.norm1, cp.sum_squares, cp.max])
def test_a_slack_row_excuses_no_violation(budget, size):
    x = cp.Variable(3, value=np.array([1.5, -0.5, 0]))
    assert verdict(-x[0] - x[1], x >= 0, x[0] + x[1] <= 1, size(x) <= budget) == "refuted"
    x.value = np.full(3, -5.0)
    assert verdict(0, x >= 1, size(x) <= budget) == "refuted"
    x.value = np.array([1.5e-7, -0.5e-7, 0])
    assert verdict(0, x >= 0, x[0] + x[1] <= 1e-7, size(x) <= budget) != "certified"


def test_a_large_slack_variable_excuses_no_violation():
    x, slack = cp.Variable(value=-0.5), cp.Variable(value=1e7 + 0.5)
    assert verdict(0, x >= 0, x + slack == 1e7) == "undecided"


@pytest.mark.parametrize(
    ("limit", "outside", "inside"),
    [
        (lambda t: cp.sum_squares(t) <= 1e-8, 5e-4, 1e-4),
        (lambda t: t**4 <= 1e-12, 2e-3, 1e-3),
        (lambda t: cp.huber(t) <= 1e-8, 5e-4, 1e-4),
        (lambda t: cp.exp(t) <= 1e-9, -15, -21),
        (lambda t: cp.logistic(t) <= 1e-9, -15, -21),
        (lambda t: cp.inv_pos(t) <= 1e-9, 1e8, 1e9),
        (lambda t: cp.square(t - 1) <= 1e-8, 1 + 5e-4, 1 + 1e-4),
        (lambda t: cp.square(t) <= 0, 5e-4, 0),
    ],
)
def test_a_small_atom_is_held_to_its_own_size(limit, outside, inside):
    t = cp.Variable(value=outside)
    assert verdict(0, limit(t)) == "refuted"
    t.value = inside
    assert verdict(0, limit(t)) != "refuted"


@pytest.mark.parametrize(
    ("objective", "low", "high", "value"),
    [
        (lambda t: t**4, 1e-3, np.inf, 0.02),
        (lambda t: t**4, 1e-5, np.inf, 0.02),
        (lambda t: t**4, 0, 1e-3, 1e-3),
        (lambda t: t**4 - 1e-9 * t, 0, np.inf, 0.02),
        (lambda t: cp.power(t, 3), 1e-4, np.inf, 5e-3),
        (cp.exp, -30, np.inf, -15),
        (cp.logistic, -30, np.inf, -15),
        (cp.inv_pos, 1, 1e13, 1e7),
    ],
)
def test_a_small_optimum_is_not_taken_for_0(objective, low, high, value):
    t = cp.Variable(value=value)
    assert verdict(objective(t), t >= low, t <= high) != "certified"


def test_solve_does_not_take_a_small_optimum_for_0():
    @mq.formulation
    def small(m):
        return cp.Problem(cp.Minimize(cp.sum(m.w**4)), [m.margins >= 1e-3])

    data = mq.Dataset([[1.0], [-1.0]], [1, -1])
    solution = mq.solve(small(), data)
    assert solution.certificate.lower <= 1.0000001e-12
    assert solution.certificate.upper >= 0.9999999e-12
    assert solution.status != "optimal" or solution.objective == pytest.approx(1e-12, rel=1e-7, abs=0)
    assert not mq.audit(small(), data, w=[0.02], b=0.0).passed


def test_audit_holds_a_small_atom_to_its_own_size():
    @mq.formulation
    def small(m):
        limits = [cp.sum_squares(m.w) <= 1e-10, cp.sum(m.w) + m.b <= 1e9]
        return cp.Problem(cp.Minimize(1 + cp.abs(m.b)), limits)

    grade = mq.audit(small(), mq.Dataset([[1.0], [-1.0]], [1, -1]), w=[5e-5], b=0.0)
    assert "primal_feasibility" in grade.failures


MATRIX_ATOMS = {
    "tr_inv": cp.tr_inv,
    "wrapped tr_inv": lambda X: cp.tr_inv(cp.symmetric_wrap(X)),
    "lambda_max": cp.lambda_max,
    "wrapped lambda_max": lambda X: cp.lambda_max(cp.symmetric_wrap(X)),
    "lambda_min": lambda X: -cp.lambda_min(X),
    "lambda_sum_largest": lambda X: cp.lambda_sum_largest(X, 1),
    "matrix_frac": lambda X: cp.matrix_frac(np.array([1.0, 2.0]), X),
    "wrapped matrix_frac": lambda X: cp.matrix_frac(np.array([1.0, 2.0]), cp.psd_wrap(X)),
    "von_neumann_entr": lambda X: -cp.von_neumann_entr(cp.symmetric_wrap(X)),
}


@pytest.mark.parametrize("name", MATRIX_ATOMS)
def test_a_matrix_atom_needs_a_symmetric_argument(name):
    X = cp.Variable((2, 2))
    objective = cp.Minimize(MATRIX_ATOMS[name](X) + cp.sum_squares(X - np.array([[2, 2], [0, 2]])))
    optimum = solve(cp.Problem(objective, [X == X.T]), "CLARABEL").value
    X.value = (X.value + X.value.T) / 2
    certificate = mq.kkt(cp.Problem(objective))
    assert certificate.verdict == "certified"
    assert (certificate.lower, certificate.upper) == pytest.approx((optimum, optimum), abs=1e-5)
    X.value = np.array([[2.0, 1.0], [0.0, 2.0]])
    assert verdict(0, MATRIX_ATOMS[name](X) <= 100) == "refuted"


@pytest.mark.parametrize("atom", [lambda X: -cp.log_det(X), cp.tr_inv, MATRIX_ATOMS["matrix_frac"]])
@pytest.mark.parametrize("corner", [-2.0, 2.0, 1.0])
def test_a_matrix_outside_an_atoms_domain_is_refuted(atom, corner):
    X = cp.Variable((2, 2), symmetric=True, value=np.array([[1, corner], [corner, 1]]))
    assert verdict(0, atom(X) <= 100) == "refuted"


def test_the_domain_of_an_atom_of_an_atom_is_checked():
    x = cp.Variable(2, value=np.array([-5.0, 1.0]))
    assert verdict(0, cp.sqrt(cp.min(x)) >= -1) == "refuted"


def test_an_atom_that_cvxpy_only_approximates_is_refused():
    X = cp.Variable((2, 2), symmetric=True, value=np.eye(2))
    with pytest.raises(mq.InputError, match="only approximates"):
        verdict(cp.quantum_rel_entr(X, np.eye(2)))
