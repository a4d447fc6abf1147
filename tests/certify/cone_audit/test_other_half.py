"""Right multipliers pass where they are not unique, and a verdict that rests on rounding says so."""

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import robust

TWINS = mq.Dataset([[0, 0], [2, 1], [2, 1], [4, 4], [-1, -2]], [-1, 1, 1, 1, -1])


@mq.formulation
def sparsest(m):
    return cp.Problem(cp.Minimize(cp.norm1(m.w)), [m.margins >= 1])


@mq.formulation
def sparsest_dual(m):
    limits = [m.alpha >= 0, cp.norm_inf(m.combination(m.alpha)) <= 1, *m.balanced(m.alpha)]
    return cp.Problem(cp.Maximize(cp.sum(m.alpha)), limits)


@pytest.mark.parametrize("formulation", [sparsest(), robust(C=10), robust(C=10, kernel=mq.RBF(0.1))], ids=str)
@pytest.mark.parametrize(("share", "right"), [(0, True), (0.9, True), (1.01, False), (-0.5, False)])
def test_twins_may_split_their_alpha_in_any_way(formulation, share, right):
    best = mq.solve(formulation, TWINS)
    alpha = best.alpha.copy()
    alpha[1:3] = alpha[1:3].sum() * np.array([share, 1 - share])
    assert mq.audit(formulation, TWINS, alpha=alpha).passed == right
    assert not mq.audit(formulation, TWINS, alpha=1.001 * alpha).passed
    assert mq.audit(formulation, TWINS, w=best.w, b=best.b, alpha=alpha).passed == right
    assert not mq.audit(formulation, TWINS, w=best.w, b=best.b + 0.5, alpha=alpha).passed


@pytest.mark.parametrize(
    ("w", "b", "right"),
    [([1, 0], -1, True), ([0.2, 0.8], -1, True), ([1, 0], -0.9, False), ([1.1, -0.1], -1, False)],
)
def test_a_dual_may_have_many_planes(w, b, right):
    data = mq.Dataset([[0, 0], [2, 2]], [-1, 1])
    assert mq.audit(sparsest_dual(), data, w=w, b=b, alpha=[0.5, 0.5]).passed == right


def test_a_search_that_fails_is_not_called_a_wrong_answer(monkeypatch):
    monkeypatch.setattr("marginqp.certify.cone_audit.audit.multipliers_near", lambda *_: [])
    grade = mq.audit(sparsest(), TWINS, w=[1, 0], b=-1, alpha=[0.5, 0.5, 0, 0, 0])
    assert not grade.passed
    assert "could not be checked" in grade.summary()


@pytest.mark.parametrize(("total", "by_rounding"), [(0.3, True), (0.4, False)])
def test_totals_that_differ_in_the_last_digit_are_named(total, by_rounding):
    @mq.formulation
    def redundant(m):
        v = cp.Variable(2)
        equations = [v == [0.1, 0.2], cp.sum(v) == total]
        return cp.Problem(cp.Minimize(cp.norm1(m.w)), [m.margins >= 1, *equations])

    solution = mq.solve(redundant(), TWINS)
    assert solution.status == "infeasible"
    assert ("last digit" in solution.message) == by_rounding
