"""Formulations as a user would write them."""

import math

import cvxpy as cp

import marginqp as mq
from tests.support.cases import CASES


@mq.formulation
def slack_form(m, C=1.0):
    xi = cp.Variable(m.n, name="xi", nonneg=True)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ xi), [m.margins >= 1 - xi])


@mq.formulation
def hinge_form(m, C=1.0):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def textbook_hinge(m, C=1.0):
    """CVXPY compiles this one wrongly for solvers that take bounds."""
    loss = cp.pos(1 - cp.multiply(m.y, m.X @ m.w + m.b))
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def hard_form(m):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2), [m.margins >= 1])


@mq.formulation
def cone_form(m):
    return cp.Problem(cp.Minimize(cp.norm(m.w)), [m.margins >= 1])


@mq.formulation
def sparsest_form(m):
    return cp.Problem(cp.Minimize(cp.norm1(m.w)), [m.margins >= 1])


@mq.formulation
def dual_form(m, C=1.0):
    a = m.alpha
    box = [a >= 0, a <= C * m.weights]
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [*box, *m.balanced(a)])


@mq.formulation
def logistic_form(m, C=1.0):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ cp.logistic(-m.margins)))


@mq.formulation
def entropy_form(m, C=1.0):
    a, cap = m.alpha, C * m.weights
    entropy = cp.entr(a / cap) + cp.entr(1 - a / cap)
    return cp.Problem(cp.Maximize(cap @ entropy - m.gram_form(a) / 2), m.balanced(a))


@mq.formulation
def pinball_form(m, C=1.0, tau=0.5):
    shortfall = 1 - m.margins
    loss = cp.maximum(shortfall, -tau * shortfall)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))


@mq.formulation
def l1_form(m, C=1.0):
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + C * m.weights @ cp.pos(1 - m.margins)))


def restatements(name):
    """Each one that applies to a hard case, with the objective that it should reach."""
    C, value = CASES[name]["C"], CASES[name].get("objective", math.nan)
    if C is None:
        return [(hard_form(), value), (dual_form(C=math.inf), value), (cone_form(), math.sqrt(2 * value))]
    return [(family(C=C), value) for family in (slack_form, hinge_form, textbook_hinge, dual_form)]
