"""A solution on standardised data takes raw rows, and no row is scaled twice."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import marginqp as mq
from marginqp.core.arrays import dense
from marginqp.formulations import dual, soft_margin

RNG = np.random.default_rng(0)
UNIT = RNG.normal(size=(60, 3))
RAW, Y = UNIT * [1e-3, 1, 1e4] + [5, -20, 1e6], UNIT.sum(axis=1) + RNG.normal(size=60) > 0
LAYOUTS = pytest.mark.parametrize("layout", [np.array, sp.csr_array], ids=["dense", "sparse"])


@LAYOUTS
@pytest.mark.parametrize("problem", [soft_margin(), dual(kernel="rbf"), dual(kernel="poly")], ids=str)
def test_raw_rows_are_scaled_as_scikit_learn_would(problem, layout):
    scaler = StandardScaler().fit(RAW[:40])
    by_hand = mq.solve(problem, mq.Dataset(scaler.transform(RAW[:40]), Y[:40]))
    ours = mq.solve(problem, mq.Dataset(layout(RAW[:40]), Y[:40]).standardized())
    expected = by_hand.decision_function(scaler.transform(RAW[40:]))
    assert ours.decision_function(layout(RAW[40:])) == pytest.approx(expected, abs=1e-6)


@LAYOUTS
def test_no_row_is_scaled_twice(layout):
    data = mq.Dataset(layout(RAW), Y).standardized()
    s = mq.solve(soft_margin(), data.take(np.arange(40)))
    expected = s.decision_function(RAW)
    separately_scaled = mq.Dataset(layout(RAW[40:]), Y[40:]).standardized()
    for rows, points in [
        (slice(None), data),
        (slice(None), data.X),
        (slice(None), data.X.copy()),
        (slice(None), dense(data.X)),
        (slice(None), data.standardized().X),
        (slice(None), data.replace(weights=np.full(60, 2)).X),
        (slice(None), pickle.loads(pickle.dumps(data)).X),
        (Y, data.X[Y]),
        (slice(45, None), train_test_split(data.X, shuffle=False)[1]),
        (slice(40, None), separately_scaled.X),
    ]:
        assert s.decision_function(points) == pytest.approx(expected[rows], abs=1e-9)
    assert s.classifier.scores(np.array(dense(data.X))) == pytest.approx(expected, abs=1e-9)
    w, b = data.scaling.raw_plane(s.w, s.b)
    assert RAW @ w + b == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("backend", ["clarabel", "interior_point", "smo"])
def test_backends_take_standardised_data(backend):
    frame = pd.DataFrame(RAW, columns=["a", "b", "c"])
    s = mq.solve(dual(), mq.Dataset(frame, Y).standardized(), backend)
    assert s.status == "optimal"
    assert (s.predict(frame[["c", "a", "b"]]) == Y).mean() > 0.75


@given(st.lists(st.integers(0, 3), min_size=8, max_size=8), st.sampled_from([np.array, sp.csr_array]))
def test_weights_count_as_repeated_rows(extra, layout):
    weights, y = np.array([1, 1, *extra]), np.arange(10) % 2
    points = np.column_stack([RAW[:10], np.full(10, 0.1), np.arange(10) % 3 == 0])
    weighted = mq.Dataset(layout(points), y, weights).standardized()
    repeated = mq.Dataset(layout(points.repeat(weights, axis=0)), y.repeat(weights)).standardized()
    assert dense(weighted.X).repeat(weights, axis=0) == pytest.approx(dense(repeated.X), abs=1e-9)
    assert not dense(weighted.X)[:, 3].any()


def test_sparse_data_stays_sparse():
    points = sp.random_array((200, 30), density=0.1, rng=0)
    scaled = mq.Dataset(points, np.arange(200) % 2).standardized().X
    assert scaled.nnz == points.nnz
    assert np.asarray(scaled.toarray()).std(axis=0) == pytest.approx(1)


def test_more_columns_than_a_solve_could_hold_are_refused(monkeypatch):
    monkeypatch.setattr("marginqp.core.errors.available_memory", lambda: 2.0**31)
    with pytest.raises(mq.TooLargeError, match="99,999,999 columns needs"):
        mq.Dataset(sp.eye_array(2, 99_999_999), [0, 1])


def test_a_scaling_and_a_classifier_print_in_one_line():
    data = mq.Dataset([[0.0, 1], [2, 5]], [0, 1]).standardized()
    solution = mq.solve(mq.formulations.dual(kernel=mq.RBF(0.5)), data)
    assert repr(data.scaling) == "Scaling(2 features)"
    assert repr(solution.classifier) == "Classifier(RBF(gamma=0.5), 2 support vectors)"
