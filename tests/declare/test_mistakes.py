"""The usual mistakes in a first declaration get their remedy."""

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import soft_margin

DATA = mq.Dataset([[0, 1], [1, 0], [2, 2]], [0, 1, 1])


def primal(loss):
    return lambda m: cp.Problem(cp.Minimize(cp.sum_squares(m.w) + loss(m)))


def dual(constraints):
    return lambda m: cp.Problem(cp.Maximize(cp.sum(m.alpha) - m.gram_form(m.alpha) / 2), constraints(m))


@pytest.mark.parametrize(
    ("declare", "remedy"),
    [
        (lambda: None, "takes the model first"),
        (lambda m: cp.Minimize(0), "End it with return cp.Problem"),
        (primal(lambda m: m.margin), r"the model has no m\.margin .*Did you mean m\.margins\?"),
        (primal(lambda m: m.x), r"Did you mean m\.X\?"),
        (primal(lambda m: m.lagrangian), r"help\(mq.Model\)"),
        (primal(lambda m: np.maximum(0, 1 - m.margins)), r"cp\.pos\(s\) for np\.maximum"),
        (primal(lambda m: max(0, 1 - m.margins)), "in place of Python's max"),
        (primal(lambda m: cp.pos(1 - m.margins)), "m.weights @ loss"),
        (primal(lambda m: m.gram_form(m.w)), r"such as m\.alpha\. This one has the shape \(2,\)"),
        (lambda m: cp.Problem(cp.Maximize(cp.sum_squares(m.w))), r"maximises sum_squares\(w\).*each sign"),
        (dual(lambda m: [0 <= m.alpha <= 1]), "as two constraints"),
        (dual(lambda m: [m.alpha >= 0, m.balanced(m.alpha)]), r"\*m\.balanced"),
    ],
    ids=range(12),
)
def test_a_mistake_gets_its_remedy(declare, remedy):
    with pytest.raises(mq.InputError, match=remedy):
        mq.solve(mq.formulation(declare), DATA)


def test_the_margins_of_many_classes_are_shown_by_their_name():
    family = mq.formulation(primal(lambda m: cp.sum(cp.log_sum_exp(-m.margins, axis=1))), kind="multiclass")
    assert "log_sum_exp(-margins, 1" in family().on(mq.Dataset(np.eye(3), [0, 1, 2])).form


def test_a_family_says_that_it_must_be_called():
    with pytest.raises(AttributeError, match=r"Write soft_margin\(\)\.problem"):
        soft_margin.problem(DATA)
