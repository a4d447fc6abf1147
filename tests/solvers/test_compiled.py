"""The solvers' compiled steps against plain NumPy, and the shortcuts that must not change an answer."""

import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.backends import workspace
from marginqp.data.tiles import Tiles
from marginqp.formulations import logistic, nu_svm, soft_margin, squared_hinge
from marginqp.solvers import coordinate, pivots, spaces
from marginqp.solvers.barrier import interior_point
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.newton import _Hessian
from marginqp.solvers.problem import Box, BoxQP
from marginqp.solvers.spaces import Features
from tests.support.generators import dense


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("seed", range(20))
def test_products_agree_with_numpy(seed, layout, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(spaces, "_MANY_ENTRIES", 2**21 * (seed % 2))
    n, d = (4000, 130) if seed < 2 else random.integers(1, [150, 40])
    X = random.standard_normal((n, d)) * (random.random((n, d)) < 0.6)
    weights = random.standard_normal(n) * (random.random(n) < [1, 0.8, 0.1, 0][seed % 4])
    equalities, w = random.standard_normal((seed % 3, n)), random.standard_normal(d)
    space, A = Features(layout(X)), np.column_stack([X, equalities.T])
    assert np.allclose(space.times(w), X @ w)
    assert np.allclose(space.combine(weights), weights @ X)
    assert np.allclose(space.column_squares(weights), weights @ X**2)
    assert np.allclose(np.triu(space.outer_products(weights, equalities)), np.triu(A.T * weights @ A))


def test_an_updated_hessian_keeps_its_digits_when_a_huge_row_leaves():
    X, _ = dense(50, 3)
    X[0] *= 1e9
    box = np.ones(50), np.zeros(50), np.ones(50), np.zeros(50)
    hessian = _Hessian(BoxQP(*box, np.ones((1, 50)), np.zeros(1), np.zeros(50, dtype=int)), Features(X))
    A, descent = np.column_stack([X, np.ones(50)]), np.ones(4)
    hessian.solve(np.ones(50), descent, 0.0)
    for gone in (1, 2, 3):
        curvature = 1.0 * (np.arange(50) >= gone)
        expected = np.linalg.solve(A.T * curvature @ A + np.diag([1, 1, 1, 0]), descent)
        assert hessian.solve(curvature, descent, 0.0) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("by_kernel", [False, True])
def test_the_barrier_counts_the_rows_that_are_held_fixed(by_kernel):
    (X, y), rows = dense(60, 3), np.arange(0, 60, 2)
    box = y, np.minimum(y, 0), np.maximum(y, 0), np.zeros(60)
    whole = BoxQP(*box, np.ones((1, 60)), np.zeros(1), np.zeros(60, dtype=int))
    beta = mq.solve(soft_margin, mq.Dataset(X, y)).alpha * y
    space = spaces.KernelSpace(spaces.StoredValues(X @ X.T), (X**2).sum(axis=1)) if by_kernel else Features(X)
    part = whole.restricted(rows, beta), space.restricted(rows, beta)
    assert interior_point(*part, Monitor(), 1e-12, None, False).beta == pytest.approx(beta[rows], abs=1e-6)


@pytest.mark.parametrize("kernel", [mq.RBF(0.01), mq.Polynomial(2, 0.01)], ids=str)
@pytest.mark.parametrize("shape", [(700, 130), (700, 7)], ids=["by BLAS", "by panels"])
def test_tiles_agree_with_the_kernel(kernel, shape):
    (X, y), rows, sources = dense(*shape), np.arange(100, 700), np.arange(0, 700, 3)
    tiles, K = Tiles(kernel, X), kernel(X[sources], X[rows])
    for each, error in [(tiles, 1e-14), *filter(None, [tiles.in_single_precision()])]:
        assert each.block(sources, rows[::-1]) == pytest.approx(K[:, ::-1], abs=10 * error * K.max())
        assert each.sum(rows, sources, y[sources]) == pytest.approx(y[sources] @ K, abs=200 * error * K.max())


@pytest.mark.parametrize("C", [1, 100, 1e5])
def test_single_precision_only_steers(C, monkeypatch):
    data, formulation = mq.Dataset(*dense(1500, 4)), soft_margin(C=C, kernel="rbf")
    plain = mq.solve(formulation, data)
    monkeypatch.setattr(workspace, "_WORTH_SINGLE_PRECISION", 0)
    steered = mq.solve(formulation, data)
    assert steered.route == plain.route == ("smo (pairs, exact finish): optimal",)
    assert steered.objective == pytest.approx(plain.objective, rel=2e-8)


def test_a_smooth_loss_on_text_is_solved_by_coordinates():
    X = sp.random_array((600, 3000), density=0.01, rng=np.random.default_rng(0), format="csr")
    data = mq.Dataset(X, X @ np.sin(np.arange(3000)) > 0)
    solution = mq.solve(logistic, data)
    assert solution.route == ("coordinate descent (on quadratic models): optimal",)
    assert solution.objective == pytest.approx(mq.solve(logistic, data, "interior_point").objective, rel=2e-8)


def test_a_row_that_the_equalities_pin_does_not_block_a_step():
    equalities = np.array([[1.0, 1.0, 1.0], [1.0, 1.0, -1.0]])  # their difference holds the last row still
    beta, counts = np.array([0.5, 0.25, 0.0]), np.zeros(3, dtype=np.intp)
    box = Box(np.ones(3), np.zeros(3), np.ones(3), np.zeros(3), equalities, np.zeros(2))
    assert pivots.step_to_bound(box, np.arange(3), np.array([1, -1, -1e-17]), 1.0, beta, counts) == (0.25, 1)
    assert beta.tolist() == [0.75, 0, 0]


@pytest.mark.parametrize(
    "formulation", [soft_margin(), soft_margin(intercept=False), squared_hinge(C=100), nu_svm()], ids=str
)
def test_conjugate_gradients_shorten_coordinate_descent(formulation, monkeypatch):
    random = np.random.default_rng(0)
    X = sp.random_array((600, 3000), density=0.01, rng=random, format="csr")
    X = sp.vstack([X, X[:100] * 1.01], format="csr")  # near copies make single coordinates crawl
    score = X @ random.standard_normal(3000)
    data = mq.Dataset(X, score > 0)
    finished = mq.solve(formulation, data)
    monkeypatch.setattr(coordinate, "_SETTLED", 0.0)
    plain = mq.solve(formulation, data)
    assert finished.route == ("coordinate descent (exact finish if needed): optimal",)
    assert finished.objective == pytest.approx(plain.objective, rel=2e-8)
    assert finished.iterations < plain.iterations


def test_a_gram_matrix_is_not_factored_against_the_clock():
    data = mq.Dataset(*dense(4000, 5))
    solution = mq.solve(logistic(kernel="rbf"), data, "interior_point", time_limit=1)
    assert "conjugate gradients" in solution.route[0]
