"""The classifier is the certified point, and nothing that is given is ignored."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, hulls, l1, l1_dual, maximin, nu_svm, soft_margin
from marginqp.sklearn import MarginClassifier
from marginqp.sklearn.certificates import FitError
from tests.support.cases import data_file
from tests.support.restated import cone_form, dual_form, hinge_form, l1_form, sparsest_form

DEMO = mq.demo_data().standardized()
RANDOM = np.random.default_rng(0)
Y = np.where(np.arange(40) % 3, 1, -1)
OFFSET = mq.Dataset(RANDOM.normal(size=(40, 3)) + 0.6 * Y[:, None] + 9, Y)
WEIGHTED = OFFSET.replace(weights=RANDOM.uniform(0.5, 2, 40))


def assert_same_plane(found, known, accuracy=1e-4):
    assert found.status == known.status == "optimal"
    assert np.append(found.w, found.b) == pytest.approx(
        np.append(known.w, known.b), abs=accuracy, rel=accuracy
    )


def test_a_bound_on_w_is_heeded():
    @mq.formulation
    def bounded(m):
        return cp.Problem(hinge_form.declare(m).objective, [cp.abs(m.w) <= 2])

    solution = mq.solve(bounded, mq.read(data_file("banknote_authentication.csv")).standardized())
    assert (solution.status, round(solution.objective, 2)) == ("optimal", 73.72)
    assert np.abs(solution.variables["w"]).max() <= 2


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
@pytest.mark.parametrize("factor", [1, -1, 3])
@pytest.mark.parametrize("known", [soft_margin, l1], ids=str)
def test_an_intercept_of_the_users_own(known, factor, backend):
    @mq.formulation
    def own(m):
        loss = cp.sum(cp.pos(1 - cp.multiply(m.y, m.X @ m.w + factor * cp.Variable())))
        return cp.Problem(cp.Minimize(loss + (cp.norm1(m.w) if known is l1 else cp.sum_squares(m.w) / 2)))

    solution = mq.solve(own, OFFSET, backend)
    assert_same_plane(solution, mq.solve(known, OFFSET))
    assert mq.audit(own, OFFSET, w=solution.w, b=solution.b, tol=1e-6).passed
    assert not mq.audit(own, OFFSET, w=solution.w, b=solution.b + 0.5, tol=1e-6).passed
    with pytest.raises(mq.InputError, match="intercept of its own"):
        mq.solve(own(intercept=False), OFFSET)


def minimax(m):
    means = [m.X[m.y == sign].mean(axis=0) for sign in (1, -1)]
    spreads = [cp.norm((m.X[m.y == sign] - mean) @ m.w) for sign, mean in zip((1, -1), means, strict=True)]
    return cp.Problem(cp.Minimize(sum(spreads)), [(means[0] - means[1]) @ m.w == 1])


def minimax_by_scores(m):
    scores = [m.X[m.y == sign] @ m.w for sign in (1, -1)]
    spreads = [cp.norm(each - cp.mean(each)) for each in scores]
    return cp.Problem(cp.Minimize(sum(spreads)), [cp.mean(scores[0]) - cp.mean(scores[1]) == 1])


def ranking(m):
    scores = cp.multiply(m.y, m.margins)
    pairs = scores[m.y > 0][:10] - scores[m.y < 0][:10]
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cp.sum(cp.pos(1 - pairs))))


@pytest.mark.parametrize("declare", [minimax, minimax_by_scores, ranking])
def test_b_is_never_made_up(declare):
    family = mq.formulation(declare)
    solution = mq.solve(family, OFFSET)
    assert (solution.status, solution.b, solution.w.shape) == ("optimal", None, (3,))
    with pytest.raises(mq.InputError, match=r"no classifier.*m\.b"):
        solution.predict(OFFSET.X)
    assert mq.solve(family(intercept=False), OFFSET).b == 0


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
@pytest.mark.parametrize("idle", [False, True], ids=["composite", "cone"])
@pytest.mark.parametrize(("sign", "factor"), [(1, 1), (-1, 1), (1, 7), (-1, 0.2)])
def test_a_dual_has_its_primals_sign_and_scale(sign, factor, idle, backend):
    @mq.formulation
    def by_lambda(m, lam=0.3):
        a = sign * m.alpha
        constraints = [a >= 0, a <= 1, m.y @ a == 0] + [cp.norm(a) <= 100] * idle
        return cp.Problem(cp.Maximize(factor * (cp.sum(a) - m.gram_form(m.alpha) / (4 * lam))), constraints)

    solution, known = mq.solve(by_lambda, DEMO, backend), mq.solve(hinge(lam=0.3), DEMO)
    assert (solution.composite is None) == idle
    assert_same_plane(solution, known)
    assert solution.alpha == pytest.approx(known.alpha, abs=1e-4)
    assert solution.support.tolist() == known.support.tolist()
    with pytest.raises(mq.InputError, match=r"holds y @ a.*m\.balanced"):
        mq.solve(by_lambda(intercept=False), DEMO)


def test_a_dual_with_no_gram_form_has_its_primals_plane():
    assert_same_plane(mq.solve(l1_dual, OFFSET), mq.solve(l1, OFFSET))


def plain_hinge(m):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cp.sum(cp.pos(1 - m.margins))))


def mean_hinge(m):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cp.mean(cp.pos(1 - m.margins))))


def plain_dual(m):
    a = cp.Variable(m.n, bounds=[0, 1])
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), m.balanced(a))


def plain_l1(m):
    xi = cp.Variable(m.n, nonneg=True)
    return cp.Problem(cp.Minimize(cp.norm1(m.w) + cp.sum(xi)), [m.margins >= 1 - xi])


@pytest.mark.parametrize("declare", [plain_hinge, mean_hinge, plain_dual, plain_l1, minimax])
def test_weights_that_would_be_ignored_are_an_error(declare):
    family = mq.formulation(declare)
    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        mq.solve(family, WEIGHTED)
    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        MarginClassifier(family, kernel="linear", class_weight="balanced").fit(OFFSET.X, OFFSET.y)
    assert mq.solve(family, OFFSET.replace(weights=np.arange(40) > 3)).status == "optimal"


def test_equal_weights_matter_to_a_sum_and_not_to_a_mean():
    doubled = OFFSET.replace(weights=np.full(40, 2))
    assert mq.solve(mq.formulation(mean_hinge), doubled).status == "optimal"
    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        mq.solve(mq.formulation(plain_hinge), doubled)


@pytest.mark.parametrize(
    "formulation", [hard_margin, maximin, dual(C=np.inf), hulls, cone_form, sparsest_form], ids=str
)
def test_weights_that_change_nothing_are_taken(formulation):
    weighted = DEMO.replace(weights=np.linspace(1, 3, DEMO.n))
    assert mq.solve(formulation, weighted).objective == pytest.approx(mq.solve(formulation, DEMO).objective)


@pytest.mark.parametrize("backend", ["auto", "smo", "active_set", "clarabel", "osqp", "scs"])
@pytest.mark.parametrize("family", [soft_margin, hinge_form, dual_form], ids=str)
def test_b_is_the_middle_of_its_interval(family, backend):
    solution = mq.solve(family(C=1e-4), mq.Dataset([[-2], [-1], [1], [2]], [-1, -1, 1, 1]), backend)
    assert solution.b == pytest.approx(0, abs=1e-7)
    assert solution.b_interval == pytest.approx((-0.9988, 0.9988))
    assert solution.predict(solution.data.X).tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("backend", ["auto", "highs", "clarabel"])
@pytest.mark.parametrize("family", [l1_form, l1_dual], ids=str)
def test_so_is_that_of_a_cone_program(family, backend):
    solution = mq.solve(family(C=1e-2), mq.Dataset([[-2], [-1], [1], [3]], [-1, -1, 1, 1]), backend)
    assert (solution.b, *solution.b_interval) == pytest.approx((0, -1, 1), abs=1e-6)


def test_multipliers_that_are_zero_are_no_support_vectors():
    @mq.formulation
    def group_lasso(m):
        penalty = sum(cp.norm(m.w[first : first + 4]) for first in range(0, m.d, 4))
        return cp.Problem(cp.Minimize(penalty + m.weights @ cp.pos(1 - m.margins)))

    solution = mq.solve(group_lasso, mq.read(data_file("german.numer")).standardized())
    assert solution.status == "optimal"
    assert solution.support.tolist() == np.flatnonzero(solution.margins < 1 + 1e-6).tolist()


@pytest.mark.parametrize("unit", [1, 1e3])
def test_a_gram_matrix_of_the_users_own_points_to_gram_form(unit):
    @mq.formulation
    def textbook(m):
        a, Z = m.alpha, m.y[:, None] * m.X
        return cp.Problem(
            cp.Maximize(cp.sum(a) - cp.quad_form(a, Z @ Z.T) / 2), [a >= 0, a <= 1, m.y @ a == 0]
        )

    data = mq.Dataset(unit * (OFFSET.X - 9), Y)
    with pytest.raises(mq.InputError, match=r"m\.gram_form"):
        mq.solve(textbook, data).predict(data.X)


def test_arithmetic_on_sparse_data_says_what_to_write():
    @mq.formulation
    def centred(m):
        return cp.Problem(plain_hinge(m).objective, [(m.X[:, 0] - 0.5) @ m.margins <= 1])

    with pytest.raises(mq.InputError, match=r"m\.X is sparse.*toarray"):
        mq.solve(centred, mq.Dataset(sp.csr_array(OFFSET.X), Y))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_nu_that_is_too_large_is_named(kernel):
    X, y = RANDOM.normal(size=(60, 2)), np.arange(60) < 5
    with pytest.raises(FitError, match=r"lower nu.*0\.167"):
        MarginClassifier("nu_svm", kernel=kernel).fit(X, y)
    assert "raise mu" in mq.solve(hulls(mu=0.1, kernel=kernel), mq.Dataset(X, y)).message


def test_a_parameter_just_past_its_limit_has_no_optimum():
    X = np.arange(6.0)[:, None]
    assert mq.solve(nu_svm(nu=0.6666666667), mq.Dataset(X, [0, 0, 0, 0, 1, 1])).status == "unbounded"
    assert mq.solve(hulls(mu=0.3333333333), mq.Dataset(X, [0, 0, 0, 1, 1, 1])).status == "infeasible"
