import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC, NuSVC

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, soft_margin

X, Y = np.array([[0.0, 1], [1, 0], [2, 2], [3, 1]]), [0, 0, 1, 1]
DATA = mq.Dataset(X, Y)


def spoiled(value):
    copy = X.copy()
    copy[2, 1] = value
    return copy


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mq.Dataset(spoiled(np.nan), Y), "NaN in row 2, column 1"),
        (lambda: mq.Dataset(sp.csc_array(spoiled(-np.inf)), Y), "infinite value in row 2, column 1"),
        (lambda: mq.Dataset(spoiled(1e200), Y), "Rescale"),
        (lambda: mq.Dataset(np.empty((0, 2)), []), "no rows"),
        (lambda: mq.Dataset([], []), "no rows"),
        (lambda: mq.Dataset(X, [1] * 4), "one class"),
        (lambda: mq.solve(soft_margin, mq.Dataset(X, [0, 1, 2, 2])), "3 classes"),
        (lambda: mq.Dataset(X, [0, 1, np.nan, 1]), "missing"),
        (lambda: mq.Dataset(X, Y[1:]), "4 rows but y"),
        (lambda: mq.Dataset(X[:, 0], Y), "reshape"),
        (lambda: mq.Dataset(X * 1j, Y), "real numbers"),
        (lambda: mq.Dataset(pd.DataFrame({"a": list("wxyz")}), Y), "real numbers"),
        (lambda: mq.Dataset(X, Y, [1, -1, 1, 1]), "Row 1 .* not negative"),
        (lambda: mq.Dataset(X, Y, [0, 0, 1, 1]), "Class 0 has no weight"),
        (lambda: soft_margin(C=0), "C must be a positive"),
        (lambda: dual(C=-1), "C must be a positive"),
        (lambda: hinge(C=math.nan), "C must be a positive"),
        (lambda: soft_margin(C=math.inf), "finite"),
        (lambda: soft_margin(c=1), "parameters are C"),
        (lambda: mq.solve(hinge(C=1, lam=1), DATA), "not both"),
        (lambda: mq.RBF(0), "gamma"),
        (lambda: mq.Polynomial(2.5), "whole number"),
        (lambda: dual(kernel="sigmoid"), "Unknown kernel"),
        (lambda: mq.solve(dual(kernel=np.diag([1, 1, 1, -0.5])), DATA), "indefinite.*eigenvalue -0.5"),
        (lambda: mq.solve(dual(kernel=1e-20 * np.diag([1, 1, 1, -0.5])), DATA), "indefinite"),
        (lambda: mq.solve(dual(kernel=lambda A, B: np.tanh(A @ B.T - 2)), DATA), "indefinite"),
        (lambda: mq.solve(dual(kernel=np.triu(np.ones((4, 4)))), DATA), "symmetric"),
        (lambda: mq.solve(dual(kernel=np.eye(3)), DATA), "4 x 4"),
        (lambda: mq.solve(soft_margin(), DATA, "gurobbi"), "installed ones are .*interior_point.*clarabel"),
        (lambda: mq.solve(soft_margin(), DATA, tol=0), "tol"),
        (lambda: mq.solve(soft_margin(), DATA, time_limit=-1), "time_limit"),
        (lambda: mq.solve(soft_margin(), X), "Dataset"),
        (lambda: mq.solve("soft_margin", DATA), "formulation"),
        (lambda: mq.solve(soft_margin(), DATA).predict(np.ones((1, 3))), "3 columns"),
        (lambda: mq.solve(hard_margin(), mq.Dataset([[0], [0]], [0, 1])).predict([[0]]), "not_separable"),
        (lambda: mq.audit(soft_margin(), DATA), "no answer"),
        (lambda: mq.audit(soft_margin(), DATA, w=[1, 2, 3], b=0), "Give 2 values"),
        (lambda: mq.audit(SVC(), DATA), "not fitted"),
        (lambda: mq.audit(NuSVC().fit(X, Y), DATA), "Cannot audit"),
        (lambda: mq.audit(SVC().fit(X + 1, Y), DATA), "not rows of the data"),
        (lambda: mq.path(hard_margin, DATA), "no parameter C"),
        (lambda: mq.crosscheck([], DATA), "at least one"),
    ],
)
def test_the_error_names_the_cause(call, cause):
    with pytest.raises(mq.InputError, match=cause):
        call()


def test_a_valid_kernel_is_accepted_at_any_scale():
    points = np.random.default_rng(0).standard_normal((40, 2)) * 1e5
    data = mq.Dataset(points, points[:, 0] > 0)
    assert mq.solve(dual(C=1e-10, kernel=points @ points.T), data).status == "optimal"


@pytest.mark.parametrize(
    ("kernel", "backend"), [("rbf", "clarabel"), ("rbf", "interior_point"), (np.dot, "auto")]
)
def test_a_gram_matrix_that_cannot_fit_is_refused(kernel, backend):
    n = 1_000_000
    with pytest.raises(mq.TooLargeError, match=r"Gram matrix needs .* GiB"):
        mq.solve(dual(kernel=kernel), mq.Dataset(np.arange(n)[:, None], np.arange(n) % 2), backend)


@pytest.mark.parametrize("backend", ["auto", "smo", "subgradient", "clarabel"])
def test_the_users_arrays_are_neither_changed_nor_kept(backend):
    unsorted = sp.csr_array(([1.0, 2, 0, 3], [1, 0, 1, 1], [0, 2, 3, 3, 4]), shape=(4, 2))
    points, y, weights = X + 1e6, np.array(Y)[:, None], np.array([1.0, 0, 2, 1])
    arrays = [points, y, weights, unsorted.data, unsorted.indices]
    before = [array.copy() for array in arrays]
    datasets = [mq.Dataset(given, y, weights) for given in (points, unsorted)]
    for data in datasets:
        mq.solve(soft_margin(), data, backend)
    assert all(np.array_equal(*pair) and pair[0].flags.writeable for pair in zip(arrays, before, strict=True))
    points[:] = 0
    assert np.array_equal(datasets[0].X, before[0])
