"""A witness for a precomputed kernel is exact for the matrix as it was given."""

from fractions import Fraction

import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import hard_margin


def solved(X, y, lift=0.0, **options):
    K = X @ X.T + lift * np.eye(len(X))
    return K, mq.solve(hard_margin(kernel="precomputed", **options), mq.Dataset(K, y), time_limit=5)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("intercept", [True, False])
def test_the_dual_of_the_rounded_matrix_is_unbounded_along_the_witness(seed, intercept):
    X, y = np.random.default_rng(seed).normal(size=(40, 3)), np.resize([1, -1], 40)
    K, solution = solved(X, y, intercept=intercept)
    assert solution.status == "not_separable"
    a = np.array([Fraction(weight) for weight in solution.witness.weights])
    for sign in (1, -1) if intercept else ():
        a[y == sign] /= a[y == sign].sum()
    assert (a * y) @ np.vectorize(Fraction)(K) @ (a * y) <= 0


def test_a_matrix_of_integers_has_a_witness_in_thirds():
    solution = solved(np.array([[0.0], [1], [3]]), [1, -1, 1])[1]
    assert solution.status == "not_separable"
    assert solution.witness.weights == pytest.approx([2 / 3, 1, 1 / 3])


def test_a_matrix_that_separates_by_its_last_digits_has_no_witness():
    solution = solved(np.array([[1.0], [2], [3]]), [1, -1, 1], lift=2e-15)[1]
    assert solution.status != "not_separable"
