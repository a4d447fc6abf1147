"""Verdicts do not depend on how the same problem is written down."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.certify.compensated import residuals
from marginqp.core.arrays import first_equal_row
from marginqp.data.tiles import Tiles
from marginqp.formulations import dual, hard_margin, logistic, soft_margin


@st.composite
def problems(draw):
    """Small integer coordinates, so that shifts are exact and ties are common."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.integers(2, 25)), draw(st.integers(1, 4))
    y = np.append([1, -1], random.choice([1, -1], n - 2))
    X = random.integers(-3, 4, (n, d)) + draw(st.integers(0, 4)) * y[:, None]
    C = 10.0 ** draw(st.integers(-3, 3))
    formulations = [soft_margin(C=C), hard_margin(), logistic(C=C), dual(C=C, kernel=mq.RBF(0.25))]
    return draw(st.sampled_from(formulations)), X.astype(float), y, random


def assert_same(a, b, rows=slice(None), objective=1.0, sign=1):
    """The status, the objective, and the decision values less b."""
    assert a.status == b.status
    assert a.status.certified
    if a.status == "optimal":
        assert b.objective == pytest.approx(a.objective * objective, rel=1e-7)
        first, second = (a.margins * a.data.y)[rows], sign * b.margins * b.data.y
        assert second - second[0] == pytest.approx(first - first[0], abs=1e-5)


@given(problems(), st.sampled_from([3, -1e4, 1e9]))
def test_shifts(problem, shift):
    formulation, X, y, _ = problem
    assert_same(mq.solve(formulation, mq.Dataset(X, y)), mq.solve(formulation, mq.Dataset(X + shift, y)))


@given(problems(), st.integers(-25, 25))
def test_scaling_with_C_adjusted(problem, exponent):
    formulation, X, y, _ = problem
    scale = 2.0**exponent
    if isinstance(formulation.kernel, mq.RBF):
        scaled, factor = formulation.replace(kernel=mq.RBF(0.25 / scale**2)), 1
    else:
        factor = scale**-2
        scaled = formulation.replace(**{name: C * factor for name, C in formulation.parameters.items()})
    assert_same(
        mq.solve(formulation, mq.Dataset(X, y)), mq.solve(scaled, mq.Dataset(X * scale, y)), objective=factor
    )


@given(problems())
def test_row_order_swapped_labels_and_layout(problem):
    formulation, X, y, random = problem
    solution, order = mq.solve(formulation, mq.Dataset(X, y)), random.permutation(len(y))
    assert_same(solution, mq.solve(formulation, mq.Dataset(X[order], y[order])), rows=order)
    assert_same(solution, mq.solve(formulation, mq.Dataset(X, -y)), sign=-1)
    assert_same(solution, mq.solve(formulation, mq.Dataset(sp.coo_matrix(X), y)))


@given(problems())
def test_weights_are_repeated_rows(problem):
    formulation, X, y, random = problem
    if isinstance(formulation.kernel, mq.RBF):
        formulation = formulation.replace(kernel="rbf")
    counts = np.append([1, 2], random.integers(0, 4, len(y) - 2))
    rows = np.repeat(np.arange(len(y)), counts)
    assert_same(
        mq.solve(formulation, mq.Dataset(X, y, counts)),
        mq.solve(formulation, mq.Dataset(X[rows], y[rows])),
        rows,
    )


@given(problems(), st.booleans())
def test_our_backends_agree(problem, intercept):
    formulation, X, y, _ = problem
    formulation, data = formulation.replace(intercept=intercept), mq.Dataset(X, y)
    reference = mq.solve(formulation, data, "interior_point")
    for backend in () if formulation.name == "logistic" else ("active_set", mq.SMO(finish=True)):
        assert_same(reference, mq.solve(formulation, data, backend))


@given(
    st.integers(1, 200),
    st.sampled_from([1, 7, 300]),
    st.sampled_from([0.03, 1]),
    st.sampled_from([1e-3, 1, 1e3]),
    st.booleans(),
)
def test_kernel_values_match_their_definition(n, d, filled, spread, sparse):
    random = np.random.default_rng(n)
    X = spread * random.standard_normal((n, d)) * (random.random((n, d)) < filled)
    X[n // 2 :] = X[: n - n // 2] * (1 + 1e-4)
    rows, factors = np.arange(n), random.standard_normal(n)
    exact = {
        mq.RBF(0.7): np.exp(-0.7 * ((X[:, None] - X) ** 2).sum(axis=2)),
        mq.Polynomial(3, 0.5, 2): (0.5 * X @ X.T + 2) ** 3,
        mq.Linear(): X @ X.T,
    }
    given_X = sp.csr_array(X) if sparse else X
    for kernel, K in exact.items():
        close = 1e-12 * np.abs(K).max()
        tiles = Tiles(kernel, given_X)
        assert np.abs(kernel(given_X, given_X) - K).max() <= close
        assert np.abs(tiles.block(rows[::2].copy(), rows) - K[::2]).max() <= close
        assert np.abs(tiles.sum(rows, rows, factors) - K @ factors).max() <= n * close


@given(problems(), st.sampled_from([np.asarray, sp.csr_array]))
def test_equal_rows_are_found(problem, layout):
    X = problem[1]
    X[:, 0] *= 1e20  # drowns the other columns in any projection
    assert first_equal_row(layout(X)).tolist() == (X[:, None] == X).all(axis=2).argmax(axis=1).tolist()


@given(
    st.sampled_from([1, 31, 256, 300, 1000]), st.sampled_from([np.asarray, sp.csr_array]), st.integers(0, 99)
)
def test_residuals_are_rounded_once(d, layout, seed):
    random = np.random.default_rng(seed)
    X, w = random.standard_normal((2, d)) * 1e6, random.standard_normal(d)
    targets = X @ w + 0.5  # so that nearly everything cancels
    products = [sum(Fraction(a) * Fraction(b) for a, b in zip(row, w, strict=True)) for row in X]
    exact = [float(Fraction(target) - dot) for target, dot in zip(targets, products, strict=True)]
    assert residuals(targets, layout(X), w) == pytest.approx(exact, rel=1e-9, abs=1e-20)
