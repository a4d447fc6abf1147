"""The intercept is what the declaration adds to the scores, whatever its name and their spelling."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.formulations import hard_margin, l1, soft_margin

Y = np.where(np.arange(23) % 5 < 2, 1.0, -1.0)
NEAR = np.random.default_rng(0).normal(size=(23, 3)) + 0.6 * Y[:, None] + 0.7
POINTS = {"near": NEAR, "far": NEAR + np.array([100, -30, 1000])}


def hinges(m, scores):
    return cp.sum(cp.pos(1 - cp.multiply(m.y, scores)))


def ridge(m, loss, constraints=()):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss), list(constraints))


def loop(m, b):
    return ridge(m, sum(cp.pos(1 - m.y[i] * (m.X[i] @ m.w + b)) for i in range(m.n)))


def loop_less_b(m):
    return loop(m, -m.b)


def loop_with_own_b(m):
    return loop(m, cp.Variable())


def bias_column(m):
    return ridge(m, hinges(m, np.c_[m.X, np.full(m.n, 10.0)] @ cp.hstack([m.w, m.b])))


def gram_form_under_a_bound(m):
    a, t = m.alpha, cp.Variable()
    return cp.Problem(cp.Maximize(cp.sum(a) - t / 2), [a >= 0, a <= 1, m.gram_form(a) <= t, *m.balanced(a)])


def scores_as_a_variable(m):
    f = cp.Variable(m.n)
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + hinges(m, f + cp.Variable())), [f == m.X @ m.w])


def diagonal_of_labels(m):
    xi = cp.Variable(m.n, nonneg=True)
    margins = np.diag(m.y) @ (m.X @ m.w - m.b)
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + cp.sum(xi)), [margins + xi >= 1])


def split_w(m):
    u, v = cp.Variable(m.d, nonneg=True), cp.Variable(m.d, nonneg=True)
    return cp.Problem(cp.Minimize(cp.sum(u + v) + hinges(m, m.X @ (u - v) - m.b)), [m.w == u - v])


SPELLINGS = [(f, soft_margin) for f in (loop_less_b, loop_with_own_b, bias_column, gram_form_under_a_bound)]
SPELLINGS += [(f, l1) for f in (scores_as_a_variable, diagonal_of_labels, split_w)]


@pytest.mark.parametrize("place", POINTS)
@pytest.mark.parametrize(("declare", "plain"), SPELLINGS, ids=lambda each: each.__name__)
def test_a_spelling_gives_the_plain_classifier(declare, plain, place):
    data = mq.Dataset(POINTS[place], Y)
    found, expected = mq.solve(mq.formulation(declare), data), mq.solve(plain, data)
    assert found.status == "optimal"
    assert found.decision_function(data.X) == pytest.approx(expected.decision_function(data.X), abs=1e-5)


def test_sparse_rows_get_their_intercept_too():
    data = mq.Dataset(sp.csr_array(NEAR), Y)
    assert mq.solve(mq.formulation(split_w), data).b == pytest.approx(mq.solve(l1, data).b)


@pytest.mark.parametrize("place", POINTS)
@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_constraints_on_the_class_means(place, backend):
    X = POINTS[place]

    @mq.formulation
    def means(m):
        scores = [m.X[m.y == sign].mean(axis=0) @ m.w - m.b for sign in (1, -1)]
        return ridge(m, 0, [scores[0] >= 1, scores[1] <= -1])

    scores = mq.solve(means, mq.Dataset(X, Y), backend).decision_function(X)
    assert [scores[Y > 0].mean(), scores[Y < 0].mean()] == pytest.approx([1, -1], abs=1e-6)


def centred(m):
    return ridge(m, hinges(m, (m.X - m.X.mean(axis=0)) @ m.w + m.b))


def less_a_constant(m):
    return ridge(m, hinges(m, (m.X - 0.5) @ m.w + m.b))


def stretched(m):
    return ridge(m, hinges(m, (m.X * [1, 2, 3]) @ m.w + m.b))


def hidden_scores(m):
    f = cp.Variable(m.n)
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + hinges(m, f + m.b)), [f - m.X @ m.w == 0])


@pytest.mark.parametrize("declare", [centred, less_a_constant, stretched, hidden_scores])
def test_no_intercept_is_taken_by_its_name(declare):
    solution = mq.solve(mq.formulation(declare), mq.Dataset(NEAR, Y))
    assert (solution.status, solution.b) == ("optimal", None)
    with pytest.raises(mq.InputError, match=r"m\.margins"):
        solution.predict(NEAR)


def test_an_intercept_in_a_loop_is_not_ignored():
    with pytest.raises(mq.InputError, match="intercept of its own"):
        mq.solve(mq.formulation(loop_with_own_b)(intercept=False), mq.Dataset(NEAR, Y))


def test_scores_behind_an_equality_have_the_plain_support():
    data = mq.Dataset(NEAR, Y)
    found = mq.solve(mq.formulation(scores_as_a_variable), data)
    assert found.support.tolist() == mq.solve(l1, data).support.tolist()


def test_a_tube_does_not_stretch_a_duals_plane():
    @mq.formulation
    def dual(m):
        a = m.alpha
        gain = cp.sum(a) - 0.2 * cp.norm1(a) - m.gram_form(a) / (2 * 0.25)
        return cp.Problem(cp.Maximize(gain), [cp.abs(a) <= 1, *m.balanced(a)])

    primal = mq.formulation(lambda m: ridge(m, 4 * cp.sum(cp.pos(cp.abs(m.margins - 1) - 0.2))))
    data = mq.Dataset(NEAR, Y)
    assert mq.solve(dual, data).w == pytest.approx(mq.solve(primal, data).w)


@pytest.mark.parametrize("heavy", [Y > 0, Y < 0, np.arange(23) == 3])
def test_a_cap_on_the_largest_multiplier_must_heed_weights(heavy):
    @mq.formulation
    def capped(m):
        a = m.alpha
        return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, cp.max(a) <= 1, m.y @ a == 0])

    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        mq.solve(capped, mq.Dataset(NEAR, Y, 1 + heavy))


def test_a_hard_margin_by_rows_needs_no_weights():
    by_rows = mq.formulation(lambda m: ridge(m, 0, [m.margins[i] >= 1 for i in range(m.n)]))
    data = mq.Dataset(NEAR + 2 * Y[:, None], Y, 1 + (Y > 0))
    assert mq.solve(by_rows, data).objective == pytest.approx(mq.solve(hard_margin, data).objective)


def test_an_entropy_with_a_small_cap_must_heed_weights():
    @mq.formulation
    def entropic(m):
        a = m.alpha
        gain = cp.sum(cp.entr(a) + cp.entr(0.001 - a)) - m.gram_form(a) / 2
        return cp.Problem(cp.Maximize(gain), m.balanced(a))

    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        mq.solve(entropic, mq.Dataset(NEAR, Y, 1 + (Y > 0)))


def test_an_outside_solver_takes_a_dual_with_a_sum_in_a_bound():
    @mq.formulation
    def box_robust(m):
        a, u = m.alpha, cp.Variable(m.d)
        constraints = [a >= 0, a <= 1, cp.norm_inf(u) <= 0.1 * cp.sum(a), *m.balanced(a)]
        return cp.Problem(cp.Maximize(cp.sum(a) - cp.sum_squares(m.combination(a) - u) / 2), constraints)

    ours, theirs = (mq.solve(box_robust, mq.Dataset(NEAR, Y), name) for name in ("auto", "clarabel"))
    assert theirs.status == "optimal" and theirs.objective == pytest.approx(ours.objective)
