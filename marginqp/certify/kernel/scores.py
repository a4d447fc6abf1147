"""Kernel scores, with a proved bound on their error. No solver shares this arithmetic."""

import math
from typing import Any

import numpy as np

from marginqp.certify.kernel.arithmetic import (
    PAIR_UNIT,
    SAFETY_FACTOR,
    TINY,
    UNIT,
    add,
    exact_product,
    summing_error,
)
from marginqp.certify.kernel.gaussian import gaussian_sums
from marginqp.certify.kernel.polynomial import polynomial_diagonal_bound, polynomial_sums
from marginqp.certify.kernel.products import Products
from marginqp.core.arrays import Dense, Index, Matrix, Vector, first_equal_row
from marginqp.core.compiled import compiled
from marginqp.core.errors import InputError
from marginqp.data.kernels import RBF, Linear, Polynomial
from marginqp.data.sample import Sample

#: Kernel values above which it pays to look for equal rows.
_WORTH_FINDING_COPIES = 4e6


@np.errstate(all="ignore")
def kernel_scores(sample: Sample, coefficients: Vector, precise: bool = False) -> tuple[Vector, Vector]:
    """(scores, errors), with |scores_i - sum_j coefficients_j K(x_i, x_j)| <= errors_i in real arithmetic.

    `precise` works in double-double, which leaves little but the last rounding of each score.
    Where anything overflows, the score is 0 and its error is infinite.
    """
    if sample.copies > 1:
        each = [kernel_scores(sample.base, c, precise) for c in coefficients.reshape(sample.copies, -1)]
        return np.hstack([scores for scores, _ in each]), np.hstack([errors for _, errors in each])
    kernel, total, used = _formula(sample), np.abs(coefficients).sum(), np.flatnonzero(coefficients)
    if not total < 1 / TINY:
        return np.zeros(sample.n), np.full(sample.n, np.inf)
    if kernel is None:
        high, low, error = _gram_sums(np.ascontiguousarray(sample.gram), used, coefficients[used])
    else:
        high, low, error = _formula_sums(kernel, sample.X, used, coefficients[used], precise)
    scores = high + low
    # The last term is for underflow, in a kernel value or in its product with a coefficient.
    errors = SAFETY_FACTOR * (error + UNIT * np.abs(scores)) + TINY * (total + len(used))
    known = errors < np.inf
    return np.where(known, scores, 0.0), np.where(known, errors, np.inf)


@np.errstate(all="ignore")
def kernel_diagonal_bound(sample: Sample) -> Vector:
    """A true upper bound on each K(x_i, x_i)."""
    if sample.copies > 1:
        return np.tile(kernel_diagonal_bound(sample.base), sample.copies)
    kernel = _formula(sample)
    if isinstance(kernel, Polynomial):
        return polynomial_diagonal_bound(Products(sample.X, np.arange(0), precise=False), kernel)
    return np.ones(sample.n) if sample.gram is None else sample.gram.diagonal().copy()


def _formula(sample: Sample) -> RBF | Polynomial | None:
    """None if the Gram matrix itself is the kernel."""
    if isinstance(sample.kernel, RBF | Polynomial):
        return sample.kernel
    if isinstance(sample.kernel, Linear):
        return Polynomial(degree=1, gamma=1.0, coef0=0.0)
    if sample.gram is None:
        raise InputError(
            f"The kernel {sample.kernel!r} has no formula. Pass a callable or the kernel values."
        )
    return None


def _formula_sums(kernel: RBF | Polynomial, X: Matrix, used: Index, factors: Vector, precise: bool) -> Dense:
    m = len(used)
    summing = (1 + m) * PAIR_UNIT if precise else summing_error(m)
    copy_of: Any = slice(None)
    if X.shape[0] * m > _WORTH_FINDING_COPIES:
        distinct, copy_of = np.unique(first_equal_row(X), return_inverse=True)
        X, used = X[distinct], copy_of[used]
        if not precise:
            used, factors = _merged(used, factors)
            summing += UNIT
    products = Products(X, used, precise)
    if isinstance(kernel, RBF):
        return gaussian_sums(products, kernel.gamma, factors, summing)[:, copy_of]
    return polynomial_sums(products, kernel, factors, summing)[:, copy_of]


def _merged(rows: Index, factors: Vector) -> tuple[Index, Vector]:
    """Each row once, with the sum of its factors, rounded once."""
    order = np.argsort(rows)
    distinct, starts, counts = np.unique(rows[order], return_index=True, return_counts=True)
    merged = factors[order[starts]]
    for k in np.flatnonzero(counts > 1):
        merged[k] = math.fsum(factors[order[starts[k] : starts[k] + counts[k]]])
    return distinct, merged


@compiled()
def _gram_sums(gram: Dense, used: Index, factors: Vector) -> tuple[Vector, Vector, Vector]:
    """Always in double-double, which costs little beside reading the matrix. That is exactly symmetric."""
    high, low, error = np.zeros(len(gram)), np.zeros(len(gram)), np.zeros(len(gram))
    for j in range(len(used)):
        column, factor = gram[used[j]], factors[j]
        for i in range(len(column)):
            term = exact_product(factor, column[i])
            error[i] += PAIR_UNIT * (abs(high[i]) + abs(term[0]))
            high[i], low[i] = add((high[i], low[i]), term)
    return high, low, error
