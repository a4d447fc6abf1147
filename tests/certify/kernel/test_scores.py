"""The bound on kernel scores is judged in ball arithmetic, which shares no code with it."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from flint import arb, arb_mat, ctx

import marginqp as mq
from marginqp.certify.kernel import arithmetic, products
from marginqp.certify.kernel import scores as scores_module
from marginqp.certify.kernel.scores import kernel_diagonal_bound, kernel_scores
from marginqp.core.arrays import EPS, dense
from marginqp.data.kernels import Precomputed
from marginqp.data.sample import Sample

SEEDS = range(400)
BITS = 4600  # squared distances between any floats are exact
both_modes = pytest.mark.parametrize("precise", [False, True])


def sample_of(X, kernel):
    """The rows as they are: not centred, and not refused for their size."""
    plain = Sample.of(mq.Dataset(np.eye(X.shape[0], 1), np.arange(X.shape[0]) % 2), mq.Linear())
    return replace(plain, X=X, kernel=kernel)


def hostile_rows(rng):
    n, d = rng.integers(2, 14), rng.choice([1, 2, 3, 7, 40])
    X = rng.normal(size=(n, d))
    match rng.integers(8):
        case 0:  # an offset
            X += 10.0 ** rng.integers(1, 13)
        case 1:  # two distant clusters
            X += rng.choice([-1, 1], size=(n, 1)) * 10.0 ** rng.integers(1, 10)
        case 2:  # powers of years
            X = rng.integers(1990, 2025, size=(n, 1)) ** np.arange(1.0, min(d, 5) + 1)
        case 3:  # mixed units
            X *= 10.0 ** rng.integers(-9, 9, size=d)
        case 4:  # squares that overflow or underflow
            X *= 10.0 ** rng.choice([-320, -200, -162, -155, -100, 100, 150, 154, 160, 307])
        case 5:  # an outlier
            X[0] *= 10.0 ** rng.integers(1, 100)
    if rng.random() < 0.3:
        X *= rng.random(X.shape) < 0.5
    if rng.random() < 0.5:  # twins, or near twins
        half = X[: n // 2]
        X[n - n // 2 :] = half * (1 + rng.choice([0, 1e-15, 1e-10, 1e-5]) * rng.normal(size=half.shape))
    return X


@cache
@np.errstate(all="ignore")
def hostile_case(seed):
    rng = np.random.default_rng(seed)
    X = hostile_rows(rng)
    n = len(X)
    natural = 1 / rng.choice([((X - X[-1]) ** 2).mean(), (X**2).mean(), 1.0]) / X.shape[1]
    decades = rng.choice([1, 3, 20, 300], p=[0.5, 0.3, 0.1, 0.1])
    gamma = float(np.clip(natural * 10 ** rng.uniform(-decades, decades), 5e-324, 1.7e308))
    if seed % 2:
        kernel = mq.RBF(gamma)
    elif seed % 10:
        root = np.nan_to_num(-gamma * X[0] @ X[-1])  # a base that cancels
        coef0 = rng.choice([0.0, 1.0, -1.0, 1e9, root])
        kernel = mq.Polynomial(int(rng.choice([1, 2, 3, 7, 30, 100])), gamma, coef0)
    else:
        kernel = mq.Linear()
    c = rng.normal(size=n) * 10.0 ** rng.choice([0, 0, 0, 12, 140, -140, -315])
    c *= 10 ** rng.uniform(-8, 8, size=n) if rng.random() < 0.3 else rng.random(n) < 0.8
    if rng.random() < 0.5:  # twins cancel
        c[n - n // 2 :] = -c[: n // 2]
    sample = sample_of(sp.csr_array(X) if rng.random() < 0.4 else X, kernel)
    return sample, c, true_gram(X, kernel)


@ctx.workprec(BITS)
def true_gram(X, kernel):
    rows = arb_mat(dense(X).tolist())
    P, every = (rows * rows.transpose()).tolist(), range(X.shape[0])
    if isinstance(kernel, mq.RBF):
        exponents = [[kernel.gamma * (2 * P[i][j] - P[i][i] - P[j][j]) for j in every] for i in every]
        with ctx.workprec(1500):
            return arb_mat([[t.exp() for t in row] for row in exponents])
    if isinstance(kernel, mq.Polynomial):
        return arb_mat([[(kernel.gamma * p + kernel.coef0) ** kernel.degree for p in row] for row in P])
    return arb_mat(P)


@ctx.workprec(BITS)
def holds(K, c, scores, errors):
    truth = (K * arb_mat(c[:, None].tolist())).entries()
    return all(abs(t - arb(s)) <= arb(e) for t, s, e in zip(truth, scores, errors, strict=True))


def broken_seeds(precise, shrink=1.0, seeds=SEEDS):
    broken = []
    for seed in seeds:
        sample, c, K = hostile_case(seed)
        scores, errors = kernel_scores(sample, c, precise)
        if not holds(K, c, scores, errors / shrink):
            broken.append(seed)
    return broken


@pytest.fixture(params=["as is", "small tiles", "copies", "sparse loop", "wide sparse loop"])
def route(request, monkeypatch):
    """Sends small inputs the way that large ones go."""
    if request.param != "as is":
        monkeypatch.setattr(products, "_TILE", 5)
    if request.param == "copies":
        monkeypatch.setattr(scores_module, "_WORTH_FINDING_COPIES", 0)
    if "sparse" in request.param:
        monkeypatch.setattr(products, "_FEW_CELLS", 0)
        monkeypatch.setattr(products, "_SPARSE_BELOW", 2.0)
    if "wide" in request.param:
        monkeypatch.setattr(products, "_MOST_SPREAD_COLUMNS", 0)


@both_modes
def test_the_bound_holds_on_hostile_inputs(route, precise):
    assert broken_seeds(precise) == []


@pytest.mark.parametrize(("precise", "shrink"), [(False, 10), (True, 1.2)])
@pytest.mark.parametrize("seeds", [SEEDS[1::2], SEEDS[::2]], ids=["rbf", "polynomial"])
def test_the_sweep_catches_a_shrunk_bound(precise, shrink, seeds):
    assert broken_seeds(precise, shrink, seeds)


@both_modes
def test_the_bound_is_finite_unless_the_terms_are_huge(precise):
    for seed in SEEDS:
        sample, c, _ = hostile_case(seed)
        if isinstance(sample.kernel, mq.RBF):
            assert (kernel_scores(sample, c, precise)[1] < 1e-10 * np.abs(c).sum() + 1e-250).all()
        elif max(kernel_diagonal_bound(sample).max(), np.abs(c).max()) < 1e100:
            assert np.isfinite(kernel_scores(sample, c, precise)[1]).all()


def test_the_diagonal_bound_holds():
    for seed in SEEDS:
        sample, _, K = hostile_case(seed)
        assert all(K[i, i] <= arb(bound) for i, bound in enumerate(kernel_diagonal_bound(sample)))


@pytest.mark.parametrize("kernel", [mq.RBF(0.3), mq.Polynomial(3, 0.3), mq.Linear()])
def test_the_bounds_are_tight_on_ordinary_data(kernel):
    rng = np.random.default_rng(0)
    X, c = rng.normal(size=(600, 4)), rng.normal(size=600)
    sample, K = sample_of(X, kernel), kernel(X, X)
    magnitudes = np.abs(K) @ np.abs(c)
    scores, errors = kernel_scores(sample, c)
    assert (errors < 100 * EPS * magnitudes).all()
    finer, fine_errors = kernel_scores(sample, c, precise=True)
    assert (fine_errors < 0.51 * EPS * np.abs(finer) + 1e-28 * magnitudes).all()
    assert (np.abs(scores - finer) <= errors + fine_errors).all()
    assert kernel_diagonal_bound(sample) == pytest.approx(K.diagonal(), rel=1e-13)


@both_modes
@pytest.mark.parametrize("kernel", [mq.RBF(0.1), mq.Polynomial(2, 0.1)])
def test_long_sums_lose_nothing(precise, kernel):
    # A plain sum drops each small term, which comes to many times the bound.
    X = np.tile([[1.0, 2.0]], (1500, 1))
    c = np.r_[1.0, np.full(1498, 3e-17), -1.0]
    scores, errors = kernel_scores(sample_of(X, kernel), c, precise)
    row = arb_mat([[true_gram(X[:1], kernel)[0, 0]] * 1500])
    assert holds(row, c, scores[:1], errors[:1])
    assert errors[0] < scores[0] / 4


@ctx.workprec(300)
def test_both_exps_are_within_their_bounds():
    rng = np.random.default_rng(0)
    edges = -np.log(2) * np.arange(0.5, 115)
    t = np.r_[-80 * rng.random(3000), edges, -(10 ** rng.uniform(-30, 0, 300)), 0.0, 1e-4, -80.0]
    tails = t * EPS / 4 * rng.uniform(-1, 1, len(t))
    high, low = t.copy(), tails.copy()
    arithmetic.pair_exps(high, low, np.empty((3, len(t))))
    plain = max(float(abs(arithmetic.exp(x) / arb(x).exp() - 1)) for x in t)
    paired = max(
        float(abs((arb(a) + b) / (arb(x) + tail).exp() - 1))
        for x, tail, a, b in zip(t, tails, high, low, strict=True)
    )
    assert arithmetic.EXP_ERROR / 10 < plain < arithmetic.EXP_ERROR
    assert arithmetic.PAIR_EXP_ERROR / 100 < paired < arithmetic.PAIR_EXP_ERROR


@both_modes
def test_a_gram_matrix_is_taken_as_exact(precise):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 3)) + 1e4
    sample = Sample.of(mq.Dataset(X, np.arange(30) % 2), Precomputed(X @ X.T))
    c = 1e12 * np.linalg.svd(sample.gram)[2][-1]
    scores, errors = kernel_scores(sample, c, precise)
    assert holds(arb_mat(sample.gram.tolist()), c, scores, errors)
    assert not holds(arb_mat(sample.gram.tolist()), c, sample.gram @ c, errors)
    assert (kernel_diagonal_bound(sample) == sample.gram.diagonal()).all()


def test_a_polynomial_with_negative_coef0_comes_from_its_formula():
    X = np.array([[3.1, 0.2], [0.3, 2.7]])
    sample, c = Sample.of(mq.Dataset(X, [0, 1]), mq.Polynomial(3, 0.7, -0.1)), np.array([1.0, -2.0])
    spoiled = replace(sample, gram=sample.gram / 2)
    K = true_gram(X, sample.kernel)
    assert holds(K, c, *kernel_scores(spoiled, c))
    assert K[0, 0] <= arb(kernel_diagonal_bound(spoiled)[0])


@both_modes
@pytest.mark.parametrize("value", [np.inf, np.nan, 1.7e308])
def test_coefficients_out_of_range_get_an_infinite_error(precise, value):
    scores, errors = kernel_scores(sample_of(np.eye(2), mq.RBF(1.0)), np.full(2, value), precise)
    assert not scores.any() and np.isposinf(errors).all()


@both_modes
@pytest.mark.parametrize("kernel", [mq.RBF(1.0), mq.Polynomial()])
def test_zero_coefficients_give_exact_zeros(precise, kernel):
    assert not np.any(kernel_scores(sample_of(np.eye(3), kernel), np.zeros(3), precise))


def test_no_square_array_is_formed():
    n = 4000
    sample, c = sample_of(np.random.default_rng(0).normal(size=(n, 3)), mq.RBF(1.0)), np.ones(n)
    kernel_scores(sample, c)
    tracemalloc.start()
    kernel_scores(sample, c)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * n / 4
