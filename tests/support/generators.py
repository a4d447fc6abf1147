"""Seeded data for tests, sweeps and benchmarks.

The manual's figures were measured on `dense` and `sparse`, so their values must stay as they are.
"""

import numpy as np
import scipy.sparse as sp

import marginqp as mq


def gaussians(y, d, shift, random):
    """X with one unit Gaussian for each label, centred at the label times `shift` on every axis."""
    return np.random.default_rng(random).normal(size=(len(y), d)) + shift * y[:, None]


def blobs(n=24, d=3, apart=0.7, seed=0):
    """Two Gaussians with the same number of points."""
    y = np.resize([-1, 1], n)
    return mq.Dataset(gaussians(y, d, apart, seed), y)


def uneven_blobs(n=40, d=3, apart=0.7, seed=0, weighted=False):
    """Two Gaussians, of which the positive has twice the points."""
    random, y = np.random.default_rng(seed), np.resize([-1.0, 1.0, 1.0], n)
    return mq.Dataset(gaussians(y, d, apart, random), y, random.uniform(0.5, 2, n) if weighted else None)


def dense(n, d, seed=0):
    """Correlated Gaussian features with a noisy linear label."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    return X, _noisy_label(X, random)


def sparse(n, d, seed):
    """One cell in a hundred is set, with a noisy linear label."""
    random = np.random.default_rng(seed)
    X = sp.random_array((n, d), density=0.01, rng=random, format="csr")
    return X, _noisy_label(X, random)


def _noisy_label(X, random):
    score = X @ random.standard_normal(X.shape[1])
    return np.sign(score / score.std() + 0.5 * random.standard_normal(len(score)))


def tall(n=300, d=8, density=1.0):
    """Weighted rows of independent features. X is sparse at a density under 1."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d)) * (random.random((n, d)) < density)
    y = np.sign(X.sum(axis=1) + random.normal(size=n))
    return mq.Dataset(X if density == 1 else sp.csr_array(X), y, random.uniform(0.5, 2, n))


def text_like(n, d):
    """Sparse, with about 20 cells set in each row."""
    random = np.random.default_rng(0)
    X = sp.random_array((n, d), density=20 / d, rng=random, format="csr")
    return mq.Dataset(X, X @ random.standard_normal(d) + 0.5 * random.standard_normal(n) > 0)


def of_kind(data, kind):
    """The points of a two-class data set, for a formulation of this kind."""
    if kind == "multiclass":
        return mq.Dataset(data.X, np.where(np.arange(data.n) % 3 == 2, 0, data.y), kind=kind)
    if kind == "regression":
        return mq.Dataset(data.X, data.y + np.sin(np.arange(data.n)), kind=kind)
    return mq.Dataset(data.X + 2) if kind == "one_class" else data
