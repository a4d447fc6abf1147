"""Regression, one class and side data, through solving and the tools that check it."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVR, NuSVR, OneClassSVM

import marginqp as mq
from marginqp.formulations import CATALOGUE, one_class, quantile, soft_margin, svr
from tests.sweeps import composite as composite_sweep
from tests.sweeps import kinds as kinds_sweep

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 3)).round(2) + np.array([0, 1, 2])
T = (X @ [1, -2, 0.5] + RANDOM.normal(size=30)).round(2)
WEIGHTS = RANDOM.choice([0, 1, 2.0], 30)
NAMES = ["svr", "nu_svr", "quantile", "one_class"]


def data_for(name, weights=None, rows=slice(None)):
    if name == "one_class":
        return mq.Dataset(X[rows], weights=weights)
    return mq.Dataset(X[rows], T[rows], weights, kind="regression")


def pair(name):
    return CATALOGUE[name], CATALOGUE[f"{name}_dual"]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("name", "peer"), [("svr", SVR), ("nu_svr", NuSVR), ("one_class", OneClassSVM)])
@pytest.mark.parametrize("backend", ["auto", "smo", "active_set", "interior_point", "clarabel"])
def test_scores_and_support_are_libsvms(name, peer, kernel, backend):
    fitted = peer(kernel=kernel, tol=1e-10).fit(X, T)
    expected = fitted.decision_function(X) if name == "one_class" else fitted.predict(X)
    for family in pair(name):
        solution = mq.solve(family(kernel=kernel), data_for(name), backend)
        assert (solution.status, solution.form) == ("optimal", "composite form")
        assert solution.decision_function(X) == pytest.approx(expected, abs=1e-4)
        assert np.flatnonzero(np.abs(solution.alpha) > 1e-12).tolist() == fitted.support_.tolist()


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.8])
def test_a_quantile_has_its_share_of_the_targets_below_it(tau):
    residuals = T - mq.solve(quantile(tau=tau), data_for("quantile")).predict(X)
    assert np.mean(residuals < -1e-7) <= tau <= np.mean(residuals < 1e-7)


def test_one_class_calls_a_far_point_an_outlier():
    solution = mq.solve(one_class(nu=0.1, kernel="rbf"), mq.Dataset(X))
    assert solution.predict([X.mean(axis=0), X.mean(axis=0) + 9]).tolist() == [1, -1]
    assert np.mean(solution.predict(X) < 0) <= 0.1


@pytest.mark.parametrize("name", NAMES)
def test_a_weight_repeats_a_row(name):
    rows = np.repeat(np.arange(30), WEIGHTS.astype(int))
    for family in pair(name):
        weighted, repeated = (
            mq.solve(family, d) for d in (data_for(name, WEIGHTS), data_for(name, rows=rows))
        )
        assert weighted.decision_function(X) == pytest.approx(repeated.decision_function(X))


@pytest.mark.parametrize("name", NAMES)
def test_the_tools_that_check_take_each_kind(name):
    data = data_for(name, WEIGHTS)
    assert mq.crosscheck([family(kernel="rbf") for family in pair(name)], data).passed
    assert mq.verify(*pair(name), instances=6).passed
    solutions = [mq.solve(family, data) for family in pair(name)]
    primal, dual = map(mq.prove, solutions)
    assert primal.exact and (primal.lower, primal.w, primal.b) == (dual.upper, dual.w, dual.b)
    assert mq.recheck(primal, data).passed
    best = solutions[0]
    assert mq.audit(best.formulation, data, w=best.w, b=best.b).passed
    assert not mq.audit(best.formulation, data, w=1.01 * best.w, b=best.b).passed


def test_a_proof_is_tied_to_its_targets():
    proof = mq.prove(mq.solve(svr, data_for("svr")))
    assert "other targets" in mq.recheck(proof, mq.Dataset(X, T + 1, kind="regression")).finding


@pytest.mark.parametrize("offset", [0, -1e3, 1e6])
@pytest.mark.parametrize(("sign", "factor"), [(1, 1), (-1, 1), (1, 3), (-1, 0.25)])
@pytest.mark.parametrize("cone", [False, True])
def test_any_spelling_of_a_dual_fits_the_targets(sign, factor, offset, cone):
    @mq.formulation(kind="regression")
    def dual(m):
        a = m.alpha
        cost = m.gram_form(a) / 2 - sign * m.targets @ a + 0.1 * cp.norm1(a)
        idle = [cp.norm(a) <= 100] * cone
        return cp.Problem(cp.Minimize(factor * cost), [cp.abs(a) <= 1, cp.sum(a) == 0, *idle])

    data = mq.Dataset(X, T + offset, kind="regression")
    assert mq.solve(dual, data).predict(X) == pytest.approx(mq.solve(svr, data).predict(X), abs=1e-3, rel=0)


def test_verify_refutes_a_dual_without_its_tube_on_data_of_its_kind():
    @mq.formulation(kind="regression")
    def slip(m, C=1.0, epsilon=0.1):
        a = m.alpha
        constraints = [cp.abs(a) <= C * m.weights, *m.balanced(a)]
        return cp.Problem(cp.Maximize(m.targets @ a - m.gram_form(a) / 2), constraints)

    found = mq.verify(svr, slip).counterexample
    assert found.n <= 3
    scope = {"slip": slip}
    exec(found.code, scope)
    assert scope["data"].kind == "regression"


def test_hostile_instances_get_no_false_bound():
    counts, certified, faults = composite_sweep.survey(
        [*range(20), 52, 117, 325, 363, 477], kinds_sweep.instance
    )
    assert not faults
    assert certified.total() > counts.total() / 2


@mq.formulation
def fair(m, cap=0.01, slip=False):
    z = m.extra["z"] - np.average(m.extra["z"], weights=m.weights)
    covariance = (m.weights * z) @ m.scores / m.weights.sum()
    objective = cp.sum_squares(m.w) / 2 + m.weights @ cp.pos(1 - m.margins)
    return cp.Problem(cp.Minimize(objective), [cp.abs(covariance) <= cap * (1 + slip)])


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.3)], ids=str)
@pytest.mark.parametrize("backend", ["auto", "clarabel", "osqp"])
def test_side_data_follows_its_rows(kernel, backend):
    data = mq.Dataset(X, np.median(T) < T, WEIGHTS, extra={"z": X[:, 1] > 1})
    kept = data.take(np.flatnonzero(WEIGHTS)[::-1])
    scores, again = (
        mq.solve(fair(kernel=kernel), each, backend).decision_function(X) for each in (data, kept)
    )
    assert scores == pytest.approx(again, abs=1e-5)
    assert abs(np.cov(scores, X[:, 1] > 1, aweights=WEIGHTS, ddof=0)[0, 1]) == pytest.approx(0.01, rel=1e-4)


def test_side_data_survives_the_shrinking_of_a_counterexample():
    data = mq.Dataset(X, np.median(T) < T, extra={"z": X[:, 1]})
    found = mq.verify(fair(), fair(slip=True), data=data).counterexample
    assert found.n < 10 and set(found.data.extra["z"]) <= set(X[:, 1])
    assert "extra={'z': [" in found.code


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mq.solve(svr, mq.Dataset(X, T > 0)), r'Pass mq.Dataset\(X, targets, kind="regression"\)'),
        (lambda: mq.solve(soft_margin, mq.Dataset(X)), r"Pass mq.Dataset\(X, y\).*one_class"),
        (lambda: mq.Dataset(X, T), 'kind="regression"'),
        (lambda: mq.Dataset(X, kind="regression"), "needs y"),
        (lambda: mq.Dataset(X, T, kind="one_class"), "takes no y"),
        (lambda: mq.Dataset(X, T, kind="ranking"), "kind must be one of"),
        (lambda: mq.Dataset(X, np.where(T > 0, T, np.nan), kind="regression"), "y has NaN"),
        (lambda: mq.Dataset(X, ["a"] * 30, kind="regression"), "real numbers"),
        (lambda: mq.Dataset(X, weights=np.zeros(30)), "weight zero"),
        (lambda: mq.Dataset(X, extra={"z": T[1:]}), "one for each row"),
        (lambda: mq.Dataset(X, extra={"z": sp.csr_array(X * np.inf)}), "NaN or infinite"),
        (lambda: mq.solve(fair, mq.Dataset(X, T > 0)), "no side data 'z'"),
        (
            lambda: mq.solve(mq.formulation(lambda m: m.y, kind="regression"), data_for("svr")),
            "Use m.targets",
        ),
        (lambda: mq.solve(mq.formulation(lambda m: m.targets), mq.Dataset(X, T > 0)), "is for regression"),
        (lambda: mq.worked(mq.solve(svr, data_for("svr", rows=slice(5)))), "needs two classes"),
    ],
)
def test_a_mismatch_says_what_to_pass(call, message):
    with pytest.raises(mq.InputError, match=message):
        call()


@pytest.mark.parametrize("kernel", [None, "rbf"])
@pytest.mark.parametrize("standardised", [False, True])
def test_scores_at_other_points_are_the_classifiers(standardised, kernel):
    @mq.formulation
    def pinned(m, U):
        objective = cp.sum_squares(m.w) / 2 + m.weights @ cp.pos(1 - m.margins)
        return cp.Problem(cp.Minimize(objective), [m.scores_at(U) == [0.25, -0.5]])

    U = X[:2] + 100.5
    data = mq.Dataset(X + 100, np.median(T) < T)
    solution = mq.solve(pinned(U, kernel=kernel), data.standardized() if standardised else data)
    assert solution.decision_function(U) == pytest.approx([0.25, -0.5])


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_a_labelled_multiplier_is_the_slope_of_the_optimum(kernel):
    @mq.formulation(kind="regression")
    def capped(m, cap):
        objective = 3 * (cp.sum_squares(m.w) / 2 + m.weights @ cp.square(m.targets - m.scores))
        return cp.Problem(cp.Minimize(objective), [(2 * cp.mean(m.scores) <= cap).set_label("mean")])

    cap = 2 * T.mean() - 1
    low, middle, high = (
        mq.solve(capped(cap + step, kernel=kernel), data_for("svr")) for step in (-0.1, 0, 0.1)
    )
    assert middle.multipliers == {"mean": pytest.approx((low.objective - high.objective) / 0.2)}
    assert mq.solve(svr, data_for("svr")).multipliers == {}


@pytest.mark.parametrize("name", NAMES)
def test_a_derived_dual_has_the_optimum_and_the_fit_of_its_primal(name):
    data = data_for(name, WEIGHTS)
    given, derived = (
        mq.solve(f(kernel="rbf"), data) for f in (CATALOGUE[name], mq.derive(CATALOGUE[name]).dual)
    )
    assert derived.objective == pytest.approx(given.objective)
    assert derived.decision_function(X) == pytest.approx(given.decision_function(X), abs=1e-3)


@pytest.mark.parametrize("cone", [False, True])
@pytest.mark.parametrize("side", ["primal", "by rows", "dual"])
def test_a_ball_around_the_data_is_not_taken_for_a_half_space(side, cone):
    @mq.formulation(kind="one_class")
    def ball(m):
        a, radius, squares = m.alpha, cp.Variable(), (m.X**2).sum(axis=1)
        if side == "dual":
            constraints = [a >= 0, a <= 0.2, cp.sum(a) == 1, *[cp.norm(a) <= 9] * cone]
            return cp.Problem(cp.Maximize(squares @ a - m.gram_form(a)), constraints)
        products = m.X @ m.w if side == "primal" else cp.hstack([x @ m.w for x in m.X])
        loss = 0.2 * cp.sum(cp.pos(squares - 2 * products - radius))
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) + radius + loss), [cp.norm(m.w) <= 99] * cone)

    solution = mq.solve(ball, mq.Dataset(X))
    assert solution.status == "optimal"
    with pytest.raises(mq.InputError, match="ball around the data"):
        solution.predict(X)
