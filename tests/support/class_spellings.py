"""Declarations for many classes, as papers and people write them."""

import cvxpy as cp
import numpy as np

import marginqp as mq

many = mq.formulation(kind="multiclass")


def minimise(m, cost, constraints=()):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cost), list(constraints))


def own_scores(m, scores):
    return cp.sum(cp.multiply(m.indicator, scores), axis=1, keepdims=True)


@many
def shared_slack(m, C=1.0):
    xi = cp.Variable((m.n, 1), name="xi")
    return minimise(m, C * m.weights @ xi, [m.margins >= 1 - m.indicator - xi])


@many
def slack_by_class(m, C=1.0):
    xi, own = cp.Variable(m.n, nonneg=True), m.scores[np.arange(m.n), m.y]
    return minimise(m, C * m.weights @ xi, [own - m.scores[:, c] >= (m.y != c) - xi for c in range(m.k)])


@many
def slack_of_the_others(m, C=1.0):
    xi = cp.Variable(m.n)
    return minimise(
        m, C * m.weights @ xi, [xi >= 0, *(m.margins[m.y != c, c] >= 1 - xi[m.y != c] for c in range(m.k))]
    )


@many
def own_score_outside(m, C=1.0):
    loss = cp.max(m.scores + 1 - m.indicator, axis=1) - cp.sum(cp.multiply(m.indicator, m.scores), axis=1)
    return cp.Problem(cp.Minimize(0.5 * cp.norm(m.w, "fro") ** 2 + C * cp.sum(cp.multiply(m.weights, loss))))


@many
def from_features(m, C=1.0):
    scores = m.X @ m.w + cp.outer(np.ones(m.n), m.b)
    loss = cp.max(1 - m.indicator + scores - own_scores(m, scores), axis=1)
    return minimise(m, C * m.weights @ loss, [cp.sum(m.b) == 0] if m.intercept else [])


@many
def largest_hinge(m, C=1.0):
    return minimise(m, C * m.weights @ cp.max(cp.pos(1 - m.indicator - m.margins), axis=1))


@many
def simplex_dual(m, C=1.0):
    p, cap = cp.Variable((m.n, m.k), nonneg=True), C * m.weights
    a = cap[:, None] * m.indicator - p
    gain = cp.sum(cp.multiply(1 - m.indicator, p))
    return cp.Problem(cp.Maximize(gain - m.gram_form(a) / 2), [cp.sum(p, axis=1) == cap, *m.balanced(a)])


@many
def budget_dual(m, C=1.0):
    p = cp.Variable((m.n, m.k))
    a = cp.multiply(m.indicator, cp.sum(p, axis=1, keepdims=True)) - p
    limits = [p >= 0, cp.sum(p, axis=1) <= C * m.weights, *m.balanced(a)]
    return cp.Problem(cp.Minimize(m.gram_form(a) / 2 - cp.sum(cp.multiply(1 - m.indicator, p))), limits)


@many
def slack_for_each(m, C=1.0):
    xi = cp.Variable((m.n, m.k))
    return minimise(m, C * cp.sum(m.weights @ xi), [m.margins >= 1 - m.indicator - xi, xi >= 0])


@many
def masked_hinges(m, C=1.0):
    hinges = cp.pos(1 + m.scores - own_scores(m, m.scores))
    return minimise(m, C * cp.sum(cp.multiply(m.weights[:, None] * (1 - m.indicator), hinges)))


@many
def boxed_dual(m, C=1.0):
    p = cp.Variable((m.n, m.k))
    a = cp.multiply(m.indicator, cp.sum(p, axis=1, keepdims=True)) - p
    limits = [p >= 0, p <= C * m.weights[:, None] * (1 - m.indicator), *m.balanced(a)]
    return cp.Problem(cp.Maximize(cp.sum(p) - m.gram_form(a) / 2), limits)


SAME_AS = {
    "crammer_singer": [
        *(shared_slack, slack_by_class, slack_of_the_others, own_score_outside),
        *(from_features, largest_hinge, simplex_dual, budget_dual),
    ],
    "weston_watkins": [slack_for_each, masked_hinges, boxed_dual],
}


@many
def penalised_b(m, C=1.0):
    """LIBLINEAR's problem with an intercept."""
    return minimise(m, cp.sum_squares(m.b) / 2 + C * m.weights @ cp.max(1 - m.indicator - m.margins, axis=1))


@many
def ordinal(m, C=1.0):
    """A class must be beaten by its distance from the right one."""
    return minimise(m, C * m.weights @ cp.max(np.abs(m.y[:, None] - np.arange(m.k)) - m.margins, axis=1))


@many
def squared_hinges(m, C=1.0):
    return minimise(m, C * cp.sum(m.weights @ cp.square(cp.pos(1 - m.indicator - m.margins))))


@many
def hard(m):
    return minimise(m, 0, [m.margins >= 1 - m.indicator])


@many
def one_against_the_rest(m, C=1.0):
    return minimise(m, C * cp.sum(m.weights @ cp.pos(1 - cp.multiply(2 * m.indicator - 1, m.scores))))


@many
def logistic_pairs(m, C=1.0):
    return minimise(
        m, C * cp.sum(cp.multiply(m.weights[:, None] * (1 - m.indicator), cp.logistic(-m.margins)))
    )


@many
def softmax(m, C=1.0):
    return minimise(m, C * m.weights @ cp.log_sum_exp(-m.margins, axis=1))


@many
def sparse_weights(m, C=1.0):
    loss = cp.max(1 - m.indicator - m.margins, axis=1)
    return cp.Problem(cp.Minimize(cp.sum(cp.abs(m.w)) + C * m.weights @ loss))
