"""Kernels as people write them, and errors that point the right way."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import marginqp as mq
from marginqp.data.gram import require_pairwise
from marginqp.data.kernels import Function
from marginqp.formulations import dual, logistic, soft_margin
from marginqp.sklearn import MarginClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X.sum(axis=1) + RNG.normal(size=40) > 0
DATA = mq.Dataset(X, Y)


class Laplace(mq.RBF):
    def __call__(self, A, B):
        return np.exp(-self.gamma * cdist(A, B, "cityblock"))


class Doubled(mq.Linear):
    def __call__(self, A, B):
        return 2 * A @ B.T


class Normalised(mq.Polynomial):
    def __init__(self):
        super().__init__(2)

    def __call__(self, A, B):
        return super().__call__(A, B) / np.sqrt(np.outer(self.diagonal(A), self.diagonal(B)))


class Sigmoid(mq.Kernel):
    def __call__(self, A, B):
        return np.tanh(A @ B.T - 2)


LIFTED = np.column_stack([X, np.ones(40)])


@pytest.mark.parametrize(
    ("kernel", "K"),
    [
        (Laplace(0.3), np.exp(-0.3 * cdist(X, X, "cityblock"))),
        (Laplace(), np.exp(-cdist(X, X, "cityblock") / (3 * X.var()))),
        (Doubled, 2 * X @ X.T),
        (Normalised(), (1 - cdist(LIFTED, LIFTED, "cosine")) ** 2),
    ],
)
def test_a_subclass_is_solved_with_its_own_formula(kernel, K, tmp_path):
    expected = SVC(kernel="precomputed", tol=1e-9).fit(K, Y).decision_function(K)
    solution = mq.solve(dual(kernel=kernel), DATA)
    mq.save(solution, tmp_path / "s.json")
    saved = mq.load(tmp_path / "s.json", kernel=kernel)
    for model in (solution, saved, MarginClassifier(kernel=kernel).fit(X, Y)):
        assert model.decision_function(X) == pytest.approx(expected, abs=1e-4)
    assert saved.audit(DATA).passed


def test_an_indefinite_subclass_is_refused():
    with pytest.raises(mq.InputError, match="indefinite"):
        mq.solve(dual(kernel=Sigmoid()), DATA)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda A, B: np.exp(-cdist(A, B, "sqeuclidean") / A.var()),
        lambda A, B: np.exp(-cdist(A, B, "sqeuclidean") / B.var()),
        lambda A, B: np.exp(-(D := cdist(A, B, "sqeuclidean")) / np.median(D)),
        lambda A, B: (A - A.mean(axis=0)) @ (B - B.mean(axis=0)).T,
        lambda A, B: (A / A.std(axis=0)) @ (B / B.std(axis=0)).T,
        lambda A, B: A @ B.T / len(A),
        lambda A, B: A @ B.T + np.eye(len(A), len(B)),
    ],
)
def test_a_kernel_that_depends_on_the_batch_is_refused(kernel):
    with pytest.raises(mq.InputError, match="depends on which rows"):
        mq.solve(dual(kernel=kernel), DATA)


def test_a_kernel_in_single_precision_is_not_taken_for_one():
    def single(A, B):
        A, B = A.astype(np.float32), B.astype(np.float32)
        return np.exp(2 * A @ B.T - (A * A).sum(axis=1)[:, None] - (B * B).sum(axis=1))

    K = single(X, X).astype(float)
    require_pairwise(Function(single), X, K)
    with pytest.raises(mq.InputError, match="depends on which rows"):
        require_pairwise(Function(single), X, 1.001 * K)


@pytest.mark.parametrize("kind", [mq.RBF, lambda: mq.Polynomial(1, "scale")])
@pytest.mark.parametrize("points", [X + 1e8, X * (X > 0)], ids=["offset", "zeros"])
def test_gamma_scale_is_the_same_for_sparse_data(kind, points):
    for layout in (np.array, sp.csr_array):
        assert kind().fitted(layout(points), np.ones(40)).gamma == pytest.approx(1 / (3 * points.var()))


@pytest.mark.parametrize("rounded", [np.float32, lambda K: K.round(6)], ids=["float32", "six decimals"])
def test_a_rounded_gram_matrix_is_repaired_on_request(rounded, tmp_path, cli):
    K, exact = rounded(X @ X.T), mq.solve(dual(), DATA)
    with pytest.raises(mq.InputError, match="repair=True"):
        mq.solve(dual(kernel=K), DATA)
    solution = mq.solve(dual(kernel=mq.Precomputed(K, repair=True)), DATA)
    assert solution.status == "optimal" and solution.objective == pytest.approx(exact.objective, rel=1e-4)
    said = float(re.search(r"more than (\S+),", solution.sample.repair)[1])
    assert said == pytest.approx(np.abs(solution.sample.gram - K).max(), rel=0.01) and said < 1e-5
    with pytest.warns(UserWarning, match="No entry moved"):
        model = MarginClassifier(kernel=mq.Precomputed(repair=True)).fit(K, Y)
    assert (model.predict(K) == exact.predict(X)).all()
    np.savez(file := tmp_path / "gram.npz", X=K, y=Y)
    run = cli("solve", file, "--kernel", "precomputed", "--repair-kernel", "--save", tmp_path / "s.json")
    assert run.code == 0 and "nearest valid" in run.out
    assert cli("audit", tmp_path / "s.json", file).code == 0


WORDS = ["ab", "abb", "ba", "bb"] * 10


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: soft_margin(C=np.inf), "hard_margin"),
        (lambda: logistic(C=np.inf), "hard_margin"),
        (lambda: MarginClassifier().fit(X * 1e300, Y), "past the limit.*Rescale"),
        (lambda: MarginClassifier().fit(X, Y).predict(X * 1e300), "past the limit.*Rescale"),
        (lambda: MarginClassifier().fit(X * 1e-160, Y), "differ too little.*Rescale"),
        (lambda: mq.Dataset(X * 1e300, Y), "past the limit.*Rescale"),
        (lambda: dual(kernel=["rbf", "linear"]), "one kernel"),
        (lambda: dual(kernel=(mq.RBF(1), mq.Linear())), "one kernel"),
        (lambda: dual(kernel=[X @ X.T, X @ X.T]), "one kernel"),
        (lambda: MarginClassifier(kernel=["rbf", "poly"]).fit(X, Y), "one kernel"),
        (lambda: MarginClassifier(kernel=cdist).fit(WORDS, Y), "precomputed"),
        (lambda: MarginClassifier(kernel=cdist).fit([set(word) for word in WORDS], Y), "precomputed"),
        (lambda: mq.Dataset(WORDS, Y), "precomputed"),
        (lambda: mq.solve(dual(kernel="precomputed"), mq.Dataset(X @ X.T, Y).standardized()), "Gram matrix"),
    ],
)
def test_errors_point_the_right_way(call, advice):
    with pytest.raises(mq.InputError, match=advice):
        call()
