"""More declarations for many classes, and duals with a slip in them."""

import cvxpy as cp
import numpy as np

from tests.support.class_spellings import many, minimise

COSTS = [[0, 1, 2], [3, 0, 1], [0.5, 2, 0]]


@many
def lee_lin_wahba(m, C=1.0):
    loss = cp.multiply(1 - m.indicator, cp.pos(m.scores + 1 / (m.k - 1)))
    return minimise(m, C * cp.sum(m.weights @ loss), [cp.sum(m.scores, axis=1) == 0])


@many
def planes_add_to_zero(m, C=1.0):
    loss = cp.multiply(1 - m.indicator, cp.pos(m.scores + 1))
    limits = [cp.sum(m.w, axis=1) == 0] + [cp.sum(m.b) == 0] * m.intercept
    return minimise(m, C * cp.sum(m.weights @ loss), limits)


@many
def cost_matrix(m, C=1.0, cost=COSTS):
    return minimise(m, C * m.weights @ cp.max(np.asarray(cost)[m.y] - m.margins, axis=1))


@many
def costs_of_each_row(m, C=1.0):
    return minimise(m, C * cp.sum(m.weights @ cp.multiply(m.extra["cost"], cp.pos(1 - m.margins))))


@many
def class_prices(m, price=[1.0, 2.0, 0.5]):  # noqa: B006
    return minimise(m, (m.weights * np.asarray(price)[m.y]) @ cp.max(1 - m.indicator - m.margins, axis=1))


@many
def squared_maximum(m, C=1.0):
    return minimise(m, C * m.weights @ cp.square(cp.pos(cp.max(1 - m.indicator - m.margins, axis=1))))


@many
def masked_squares(m, C=1.0):
    return minimise(m, C * cp.sum(m.weights @ cp.multiply(1 - m.indicator, cp.square(cp.pos(1 - m.margins)))))


@many
def slack_column(m, C=1.0):
    xi = cp.Variable(m.n, nonneg=True)
    return minimise(m, C * m.weights @ xi, [m.margins >= (m.y[:, None] != np.arange(m.k)) - xi[:, None]])


@many
def indexed(m, C=1.0):
    own = m.scores[np.arange(m.n), m.y]
    return minimise(m, C * m.weights @ (cp.max(m.scores + 1 - np.eye(m.k)[m.y], axis=1) - own))


@many
def squared_errors(m, C=1.0):
    return minimise(m, C * cp.sum(m.weights @ cp.square(m.scores - m.indicator)))


@many
def negated_scores(m, C=1.0):
    """It has the optimum of crammer_singer, and the opposite classifier."""
    return minimise(m, C * m.weights @ cp.max(1 - m.indicator + m.margins, axis=1))


@many
def subtracted_b(m, C=1.0):
    scores = m.X @ m.w - cp.outer(np.ones(m.n), m.b)
    own = cp.sum(cp.multiply(m.indicator, scores), axis=1, keepdims=True)
    return minimise(m, C * m.weights @ cp.max(1 - m.indicator + scores - own, axis=1))


def slipped(primal, slip):
    """The catalogue's dual of that primal, with one slip."""

    @many
    def dual(m, C=1.0):
        a, cap = m.alpha, C * m.weights[:, None]
        cap = {"cap": cap / m.n, "cap over k": cap / m.k, "two": cap * 2 / (m.k - 1)}.get(slip, cap)
        if primal == "crammer_singer":
            gain = cp.sum(cp.multiply(m.indicator, a))
            limits = [a <= (cap if slip == "every class" else cap * m.indicator)]
        else:
            gain = -cp.sum(cp.multiply(1 - m.indicator, a))
            limits = [a >= -cap * (1 - m.indicator)] + [cp.multiply(1 - m.indicator, a) <= 0] * (
                slip != "sign"
            )
        limits += [a >= 0] * (slip == "floor") + [cp.sum(a, axis=1) == 0] * (slip != "row sums")
        limits += m.balanced(a) * (slip != "balance")
        gain = {"gain": 2 * gain, "negated": -gain}.get(slip, gain)
        return cp.Problem(cp.Maximize(gain - m.gram_form(a) / (1 if slip == "half" else 2)), limits)

    return dual
