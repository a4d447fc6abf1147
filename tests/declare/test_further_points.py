"""`m.scores_at` under a kernel, against the same problem over a factor of the Gram matrix."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.model_selection import LeaveOneOut

import marginqp as mq
from marginqp.sklearn import MarginClassifier, MarginRegressor
from tests.sweeps import composite as composite_sweep
from tests.sweeps import further as further_sweep

RANDOM = np.random.default_rng(0)
Y = np.arange(24) % 2
X = (RANDOM.normal(size=(24, 2)) + Y[:, None]) * [1, 30] + [0, 500]
U = (RANDOM.normal(size=(7, 2)) + 0.5) * [3, 30] + [0, 500]
NEW = X[:9] + 0.3
WEIGHTS = np.append(0, RANDOM.uniform(0.5, 2, 23))
DATA = mq.Dataset(X, Y, WEIGHTS).standardized()


def loss(name, margins, weights, f, w):
    hinge = weights @ cp.pos(1 - margins) + cp.sum_squares(w) / 2
    if name == "universum":
        return hinge + cp.sum(cp.pos(cp.abs(f) - 0.1)) / 2
    return (
        hinge + {"squares": cp.sum_squares(f), "graph": cp.sum_squares(cp.diff(f)), "cone": cp.norm(f)}[name]
    )


@mq.formulation
def further(m, U=U, name="universum", C=1.0):
    return cp.Problem(cp.Minimize(loss(name, m.margins, C * m.weights, m.scores_at(U), m.w)))


@mq.formulation
def universum_dual(m, U=U):
    a, c = m.alpha, cp.Variable(len(U))
    gain = cp.sum(a) - 0.1 * cp.norm1(c) - cp.sum_squares(m.combination(a) + m.combination_at(U, c)) / 2
    return cp.Problem(cp.Maximize(gain), [a >= 0, a <= m.weights, cp.abs(c) <= 0.5, m.y @ a + cp.sum(c) == 0])


def reference(name, kernel):
    """The optimum, and f at NEW."""
    mean = np.average(X, axis=0, weights=WEIGHTS)
    points = (np.vstack([X, U, NEW]) - mean) / np.sqrt(np.average((X - mean) ** 2, axis=0, weights=WEIGHTS))
    K = polynomial_kernel(points, None, 2, 0.5, 1) if kernel == "poly" else rbf_kernel(points, gamma=0.5)
    values, vectors = np.linalg.eigh(K)
    w, b = cp.Variable(len(K)), cp.Variable()
    f = vectors * np.sqrt(values.clip(0)) @ w + b
    problem = cp.Problem(cp.Minimize(loss(name, cp.multiply(2 * Y - 1, f[:24]), WEIGHTS, f[24:31], w)))
    return problem.solve(cp.CLARABEL), f.value[31:]


KERNELS = {"rbf": "rbf", "poly": mq.Polynomial(2, 0.5, 1), "own": lambda A, B: rbf_kernel(A, B, gamma=0.5)}


@pytest.mark.parametrize(
    ("name", "kernel", "backend"),
    [
        *(
            (name, "rbf", backend)
            for name in ("universum", "graph", "cone")
            for backend in ("auto", "clarabel")
        ),
        ("squares", "rbf", "auto"),
        ("universum", "poly", "auto"),
        ("universum", "own", "auto"),
    ],
)
def test_the_optimum_and_the_function_are_the_references(name, kernel, backend, tmp_path):
    value, f = reference(name, kernel)  # gamma="scale" is 1/2 on the standardised rows alone
    formulation = further(name=name, kernel=KERNELS[kernel])
    solution = mq.solve(formulation, DATA, backend)
    assert solution.status == "optimal" and (solution.composite is None) == (name == "cone")
    assert solution.objective == pytest.approx(value, rel=1e-6)
    assert solution.decision_function(NEW) == pytest.approx(f, abs=1e-3)
    assert solution.data is DATA and solution.alpha.shape == solution.slack.shape == (24,)
    assert solution.margins[1:] == pytest.approx((DATA.y * solution.decision_function(X))[1:], abs=1e-6)
    mq.save(solution, tmp_path / "s.json")
    saved = mq.load(tmp_path / "s.json", KERNELS[kernel] if kernel == "own" else None)
    assert (saved.decision_function(NEW) == solution.decision_function(NEW)).all()
    assert saved.audit(DATA, formulation).passed
    assert not saved.audit(DATA, formulation.replace(U=U + 1)).passed


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_a_dual_has_the_same_classifier(backend):
    value, f = reference("universum", "rbf")
    solution = mq.solve(universum_dual(kernel="rbf"), DATA, backend)
    assert solution.status == "optimal" and solution.objective == pytest.approx(value, rel=1e-6)
    assert solution.decision_function(NEW) == pytest.approx(f, abs=1e-3)


def test_an_audit_of_alpha_recovers_the_further_points_terms():
    formulation = further(kernel="rbf")
    best = mq.solve(formulation, DATA)
    assert mq.audit(formulation, DATA, alpha=best.alpha, b=best.b).passed
    assert not mq.audit(formulation, DATA, alpha=best.alpha * 1.1, b=best.b).passed
    assert not mq.audit(formulation, DATA, alpha=best.alpha, b=best.b + 0.1).passed


@pytest.mark.parametrize("name", ["universum", "squares"])
def test_a_path_is_its_folds_solved_afresh(name):
    data = mq.Dataset(DATA.features[:10], Y[:10])
    formulation = further(DATA.scaling.apply(U), name, kernel=mq.RBF(0.5))
    path = mq.path(formulation, data, C=[1, 3], cv=LeaveOneOut())
    wrong = [
        mq.solve(formulation, data.take(np.arange(10) != i)).predict(data.X[[i]])[0] != Y[i]
        for i in range(10)
    ]
    assert path.passed and path.cv_error[0] == pytest.approx(np.mean(wrong)) and path.tables()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_the_estimators_keep_the_further_points(layout):
    points, labels = DATA.features, np.arange(24) % 3
    formulation = further(DATA.scaling.apply(U), kernel=mq.RBF(0.5))
    model = MarginClassifier(formulation, decision_function_shape="ovo").fit(layout(points), labels)
    pair = mq.Dataset(points[labels > 0], labels[labels > 0])
    expected = mq.solve(formulation, pair).decision_function(points)
    assert model.decision_function(points)[:, 2] == pytest.approx(-expected, abs=1e-5)
    assert mq.audit(model.fit(layout(pair.X), pair.labels), pair).passed

    @mq.formulation(kind="regression")
    def pinned(m):
        objective = cp.sum_squares(m.w) + cp.sum_squares(m.targets - m.scores)
        return cp.Problem(cp.Minimize(objective), [m.scores_at([[3, 3]]) == 7])

    assert MarginRegressor(pinned).fit(layout(points), Y).predict([[3, 3]]) == pytest.approx(7)


@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm])
def test_many_classes_take_further_points(norm, tmp_path):
    def cost(margins, f, w):
        return norm(cp.vec(w, "F")) + cp.sum(cp.pos(1 - np.eye(3)[labels] - margins)) + cp.sum_squares(f)

    @mq.formulation(kind="multiclass")
    def many(m):
        return cp.Problem(cp.Minimize(cost(m.margins, m.scores_at(points[24:]), m.w)))

    points, labels = DATA.scaling.apply(np.vstack([X, U])), np.arange(24) % 3
    w, b = cp.Variable((31, 3)), cp.Variable((1, 3))
    f = np.linalg.cholesky(rbf_kernel(points, gamma=0.5)) @ w + np.ones((31, 1)) @ b
    margins = cp.multiply(np.eye(3)[labels], f[:24]) @ np.ones((3, 3)) - f[:24]
    value = cp.Problem(cp.Minimize(cost(margins, f[24:], w))).solve(cp.CLARABEL)
    formulation, data = many(kernel=mq.RBF(0.5)), mq.Dataset(points[:24], labels)
    solution = mq.solve(formulation, data)
    assert solution.status == "optimal" and solution.objective == pytest.approx(value, rel=1e-6)
    assert solution.decision_function(points) == pytest.approx(f.value, abs=1e-3)
    assert solution.margins == pytest.approx(margins.value, abs=1e-3)
    mq.save(solution, tmp_path / "s.json")
    assert mq.load(tmp_path / "s.json").audit(data, formulation).passed
    assert mq.audit(MarginClassifier(formulation).fit(data.X, labels), data).passed
    assert not mq.audit(formulation, data, alpha=solution.alpha * 1.1, b=solution.b).passed


def test_hostile_instances_get_no_false_bound():
    counts, certified, faults = composite_sweep.survey(range(12), further_sweep.instance)
    assert not faults and certified.total() > counts.total() / 2


def test_what_cannot_take_further_points_says_so():
    @mq.formulation
    def restless(m):
        return cp.Problem(
            cp.Minimize(loss("squares", m.margins, m.weights, m.scores_at(RANDOM.random((2, 2))), m.w))
        )

    @mq.formulation
    def heedless(m):
        return cp.Problem(cp.Minimize(loss("squares", m.margins, np.ones(m.n), m.scores_at(U), m.w)))

    with pytest.raises(mq.InputError, match="precomputed kernel has no values"):
        mq.solve(further(kernel=mq.Precomputed(np.eye(24))), DATA)
    with pytest.raises(mq.InputError, match="other points each time"):
        mq.solve(restless(kernel="rbf"), DATA)
    with pytest.raises(mq.InputError, match="never reads"):
        mq.solve(heedless(kernel="rbf"), DATA)
    with pytest.raises(mq.InputError, match="further points"):
        mq.prove(mq.solve(further(kernel="rbf"), DATA))


def test_the_pictures_are_of_the_rows():
    from matplotlib.figure import Figure

    from marginqp import plots

    solution = mq.solve(further(name="squares", kernel="rbf"), DATA)
    for draw in (plots.boundary, plots.slackness, plots.losses):
        assert draw(solution, Figure().subplots()).collections


def test_verify_standardises_the_further_points_with_the_data(capsys):
    @mq.formulation
    def raw(m, U=U):
        return cp.Problem(cp.Minimize(loss("universum", m.margins, m.weights, U @ m.w + m.b, m.w)))

    assert mq.verify(further(), universum_dual(), data=DATA, instances=0).passed
    result = mq.verify(further(), raw(), data=DATA, instances=0, time_limit=2)
    assert not result.passed
    scope = {"further": further, "raw": raw}
    exec("\n".join(line for line in result.counterexample.code.splitlines() if "tests" not in line), scope)
    assert scope["data"].scaling is not None
    printed = list(map(float, capsys.readouterr().out.split()))
    assert printed == pytest.approx(result.counterexample.values, rel=1e-5)
