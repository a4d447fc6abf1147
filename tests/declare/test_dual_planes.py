"""The classifier of a dual, however its multipliers and its balance are written."""

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import soft_margin
from tests.support.generators import gaussians

BALANCES = {
    "balanced": lambda m, u, v: m.balanced(u - v),
    "split": lambda m, u, v: [m.y @ u == m.y @ v],
    "scaled": lambda m, u, v: [-3 * cp.sum(cp.multiply(m.y, u - v)) == 0],
    "two inequalities": lambda m, u, v: [m.y @ (u - v) <= 0, m.y @ (u - v) >= 0],
    "by class": lambda m, u, v: [cp.sum((u - v)[m.y > 0]) == cp.sum((u - v)[m.y < 0])],
}


@pytest.fixture(scope="module")
def data():
    y = np.where(np.arange(30) < 11, 1, -1)
    return mq.Dataset(gaussians(y, 2, 0.7, 1) + 2, y)


@mq.formulation
def two_sided(m):
    loss = cp.pos(1 - m.margins) + cp.pos(m.margins - 2)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cp.sum(loss)))


@mq.formulation
def two_sided_dual(m, balance):
    u, v = cp.Variable(m.n, bounds=[0, 1]), cp.Variable(m.n, bounds=[0, 1])
    return cp.Problem(cp.Maximize(cp.sum(u - 2 * v) - m.gram_form(u - v) / 2), balance(m, u, v))


def assert_same_plane(found, expected, data):
    assert found.status == expected.status == "optimal"
    assert abs(expected.b) > 0.01
    assert found.decision_function(data.X) == pytest.approx(expected.decision_function(data.X), abs=1e-4)


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.5)])
@pytest.mark.parametrize("name", BALANCES)
def test_multipliers_of_the_declarations_own_give_the_primals_plane(data, name, kernel):
    found = mq.solve(two_sided_dual(BALANCES[name], kernel=kernel), data)
    expected = mq.solve(two_sided(kernel=kernel), data)
    assert_same_plane(found, expected, data)
    assert found.alpha == pytest.approx(expected.alpha, abs=1e-3)


@pytest.mark.parametrize("signed", [False, True])
def test_alpha_in_other_units_gives_the_same_plane(data, signed):
    @mq.formulation
    def shares(m):
        a = cp.multiply(m.y, m.alpha) if signed else 5 * m.alpha
        return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, a <= 5, *m.balanced(a)])

    assert_same_plane(mq.solve(shares(), data), mq.solve(soft_margin(C=5), data), data)


@pytest.mark.parametrize("constant_feature", [False, True])
def test_a_penalised_intercept_is_the_sum_that_is_squared(data, constant_feature):
    @mq.formulation
    def primal(m):
        squares = cp.sum_squares(m.w) + cp.square(m.b)
        return cp.Problem(cp.Minimize(squares / 2 + cp.sum(cp.pos(1 - m.margins))))

    @mq.formulation
    def dual(m):
        a = m.alpha
        return cp.Problem(
            cp.Maximize(cp.sum(a) - (m.gram_form(a) + cp.square(m.y @ a)) / 2), [a >= 0, a <= 1]
        )

    data = mq.Dataset(np.column_stack([data.X, np.full(data.n, constant_feature)]), data.y)
    assert_same_plane(mq.solve(dual(), data), mq.solve(primal(), data), data)


def test_an_intercept_that_cannot_be_found_gives_no_classifier(data):
    def hidden(m, u, v):
        a = cp.Variable(m.n)
        return [a == u - v, np.arange(m.n) @ a == 0]

    solution = mq.solve(two_sided_dual(hidden), data)
    assert (solution.status, solution.b) == ("optimal", None)
    with pytest.raises(mq.InputError, match="no classifier"):
        solution.predict(data.X)
