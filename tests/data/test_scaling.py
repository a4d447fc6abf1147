"""A solution on standardised data takes and gives numbers in the user's own units."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import marginqp as mq
from marginqp.core.arrays import dense
from marginqp.data.scaling import plus_dot
from marginqp.formulations import dual, hard_margin, lookup, soft_margin
from marginqp.sklearn import MarginClassifier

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


def holders(X, y):
    names = [f"x{j}" for j in range(X.shape[1])]
    data = mq.Dataset(X, y)
    scaled = data.standardized()
    columns = dict(zip(names, X.T, strict=True))
    backwards = dict(reversed(columns.items()))
    yield from (X, X.tolist(), list(X), X.copy(), np.asfortranarray(X), sp.csr_array(X), sp.coo_matrix(X))
    yield from (pd.DataFrame(backwards), pa.table(columns), pa.table(backwards), pa.record_batch(backwards))
    yield from (data, scaled, scaled.X, np.asarray(scaled.X), pickle.loads(pickle.dumps(scaled)))


def laplace(X, Z):
    return np.exp(-np.abs(dense(X)[:, None] - dense(Z)).sum(axis=2) / 100)


@given(
    seed=st.integers(0, 10**6),
    kernel=st.sampled_from(["linear", "rbf", laplace]),
    layout=st.sampled_from([np.array, sp.csr_array]),
    scale=st.booleans(),
)
def test_the_same_rows_get_the_same_labels_whatever_holds_them(tmp_path_factory, seed, kernel, layout, scale):
    random = np.random.default_rng(seed)
    y = np.resize(["no", "yes"], 30)
    X = (random.normal(size=(30, 3)) + (y == "yes")[:, None]) * 10 ** random.uniform(-1, 2, 3) + [40, -7, 0]
    X[random.random(30) < 0.7, 2] = 0
    data = mq.Dataset(layout(X[:20]), y[:20], feature_names=["x0", "x1", "x2"])
    solution = mq.solve(dual(kernel=kernel), data.standardized() if scale else data)
    mq.save(solution, path := tmp_path_factory.mktemp("saved") / "s.json")
    expected = solution.decision_function(X)
    assert expected[:20] * data.y == pytest.approx(solution.margins, abs=1e-7)
    for model in (solution, mq.load(path, kernel=kernel if callable(kernel) else None)):
        for rows in holders(X, y):
            assert model.decision_function(rows) == pytest.approx(expected, abs=1e-9)
            assert (model.predict(rows) == np.where(expected > 0, "yes", "no")).all()


def test_rows_of_standardised_data_can_be_standardised_again():
    rows = mq.Dataset(RAW, Y).standardized().X[:40]
    assert np.array_equal(rows, RAW[:40])
    solution = mq.solve(soft_margin(), mq.Dataset(rows, Y[:40]).standardized())
    assert solution.decision_function(rows) * solution.data.y == pytest.approx(solution.margins)


@LAYOUTS
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", ["soft_margin", "dual", "logistic", "l1"])
def test_planes_are_read_and_given_in_the_users_units(name, intercept, layout, tmp_path):
    problem, data = lookup(name)(intercept=intercept), mq.Dataset(layout(RAW), Y).standardized()
    s, scaler = mq.solve(problem, data), StandardScaler().fit(RAW)
    by_hand = mq.solve(problem, mq.Dataset(scaler.transform(RAW), Y))
    assert s.objective == pytest.approx(by_hand.objective, rel=1e-7)
    assert s.w * scaler.scale_ == pytest.approx(by_hand.w, rel=1e-4)
    assert data.y * (RAW @ s.w + s.b) == pytest.approx(s.margins, abs=1e-9)
    assert s.b_interval[0] - 1e-6 <= s.b <= s.b_interval[1] + 1e-6
    assert mq.audit(problem, data, w=s.w, b=s.b).passed
    assert not mq.audit(problem, data, w=1.1 * s.w, b=1.1 * s.b).passed
    mq.save(s, tmp_path / "s.json")
    saved = mq.load(tmp_path / "s.json")
    assert (saved.w.tolist(), saved.to_dict()["w"]["values"], saved.b) == (s.w.tolist(), s.w.tolist(), s.b)


def test_b_is_audited_in_the_users_units_with_alpha_alone_and_far_from_zero():
    data = mq.Dataset(RAW, Y).standardized()
    s = mq.solve(dual(), data)
    assert mq.audit(dual(), data, alpha=s.alpha, b=s.b).passed
    assert not mq.audit(dual(), data, alpha=s.alpha, b=s.b + 0.1).passed
    with pytest.raises(mq.InputError, match="passes through the means"):
        mq.audit(dual(intercept=False), data, w=s.w, b=0)
    far = mq.Dataset(UNIT + 1e11, Y).standardized()
    s = mq.solve(dual(), far)
    assert mq.audit(dual(), far, w=s.w, b=s.b).passed


def test_proofs_tables_and_witnesses_are_in_the_users_units():
    data = mq.Dataset([[100.0], [100], [104], [104]], [0, 0, 1, 1]).standardized()
    s = mq.solve(hard_margin(), data)
    proof = mq.prove(s)
    assert (proof.w, proof.b, proof.b_interval) == ((0.5,), -51, (-51, -51))
    table = mq.worked(s).table
    assert table.rows[0][1] == "100" and "w = (1/2), b = -51" in table.notes[0]
    mixed = mq.Dataset([[100.0], [104], [104], [104], [108], [104], [104], [104]], [0, 1, 1, 1] * 2)
    s = mq.solve(hard_margin(), mixed.standardized())
    assert s.witness.point == pytest.approx([104])
    assert mq.prove(s).common_point == (104,)


def test_checks_that_compare_planes_hold_on_standardised_data():
    data = mq.Dataset(RAW, Y).standardized()
    assert mq.crosscheck([soft_margin, dual], data, ["auto", "clarabel"]).passed
    ours, by_hand = (mq.path(dual, each, C=[0.1, 1]) for each in (data, mq.Dataset(data.features, Y)))
    assert [s.objective for s in ours] == pytest.approx([s.objective for s in by_hand])


@pytest.mark.parametrize("model", [SVC(kernel="linear", tol=1e-9), MarginClassifier(kernel="linear")])
def test_a_model_is_audited_on_the_numbers_that_it_saw(model):
    data = mq.Dataset(UNIT * [1, 2, 3] + 1, Y).standardized()
    assert mq.audit(model.fit(data.X, Y), data, tol=1e-4).passed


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
    assert dense(weighted.features).repeat(weights, axis=0) == pytest.approx(
        dense(repeated.features), abs=1e-9
    )
    assert not dense(weighted.features)[:, 3].any()


@given(st.integers(0, 10**6))
def test_an_intercept_is_rounded_once(seed):
    random = np.random.default_rng(seed)
    w, x = random.normal(size=(2, 6)) * 10.0 ** random.integers(-20, 20, (2, 6))
    b = -float(w @ x)
    assert plus_dot(b, w, x) == float(
        Fraction(b) + sum(Fraction(p) * Fraction(q) for p, q in zip(w, x, strict=True))
    )


def test_sparse_data_stays_sparse():
    points = sp.random_array((200, 30), density=0.1, rng=0)
    scaled = mq.Dataset(points, np.arange(200) % 2).standardized().features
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
