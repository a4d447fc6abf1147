import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file
from sklearn.decomposition import PCA

import marginqp as mq
from marginqp import plots
from marginqp.formulations import dual, hard_margin, logistic, nu_svm, soft_margin, squared_hinge, svr
from marginqp.plots.views import principal
from tests.support.cases import CASES, case_data
from tests.support.pictures import blobs, drawn, outline, part, words

pytestmark = pytest.mark.filterwarnings("error")
plt.switch_backend("agg")


def spots(ax, gid):
    return np.asarray(part(ax, gid)[0].get_offsets())


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.5), mq.Polynomial(2)])
def test_the_lines_are_level_sets_and_the_rings_support_vectors(kernel):
    data = blobs(weights=np.arange(40) % 3)
    s = mq.solve(soft_margin(kernel=kernel), data)
    ax = drawn(plots.boundary, s)
    assert s.decision_function(outline(ax, "boundary")) == pytest.approx(0, abs=5e-3)
    assert np.abs(s.decision_function(outline(ax, "margin"))) == pytest.approx(1, abs=5e-3)
    assert (spots(ax, "rings") == data.X[s.support]).all()
    assert len(spots(ax, "points")) == np.count_nonzero(data.weights)
    starts, ends = np.array(part(ax, "slacks")[0].get_segments()).transpose(1, 0, 2)
    short = s.slack > 1e-6
    assert (starts == data.X[short]).all()
    assert s.decision_function(ends) == pytest.approx(data.y[short], abs=5e-3)


def test_scaled_data_is_drawn_in_its_own_units():
    raw = blobs()
    data = mq.Dataset(raw.X * [100, 0.01] + 7, raw.y).standardized()
    s = mq.solve(soft_margin, data)
    ax = drawn(plots.boundary, s)
    assert outline(ax, "boundary") @ s.w + s.b == pytest.approx(0, abs=1e-9)
    assert (spots(ax, "rings") == data.X[s.support]).all()


def test_the_margins_of_the_nu_svm_pass_through_its_rows_on_the_margin():
    s = mq.solve(nu_svm(0.5), blobs())
    level = np.abs(s.decision_function(outline(drawn(plots.boundary, s), "margin")))
    assert level == pytest.approx(s.margins[s.on_margin[0]], rel=1e-4)


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(3, 50), st.booleans(), st.sampled_from([None, "rbf"]))
def test_a_projection_is_named_and_keeps_every_margin(seed, d, sparse, kernel):
    data = blobs(20, d, seed=seed, sparse=sparse)
    s = mq.solve(dual(kernel=kernel), data)
    ax = drawn(plots.boundary, s)
    unit = 1.0 if kernel else s.margin
    assert np.sort(spots(ax, "points")[:, 0]) == pytest.approx(np.sort(s.decision_function(data.X)) * unit)
    assert np.abs(outline(ax, "margin")[:, 0]) == pytest.approx(unit)
    assert "projected" in words(ax)


def test_principal_coordinates():
    X = blobs(50, 12).X * 0.6 ** np.arange(12) + 3
    assert np.abs(principal(sp.csr_array(X), 2)) == pytest.approx(np.abs(PCA(2).fit_transform(X)), abs=1e-6)


def test_a_slice_holds_the_other_features_at_their_means():
    data = blobs(d=3, feature_names="abc")
    s = mq.solve(dual(kernel="rbf"), data)
    c, a = outline(drawn(plots.boundary, s, features=("c", 0)), "boundary").T
    points = np.column_stack([a, np.full(len(a), data.X[:, 1].mean()), c])
    assert s.decision_function(points) == pytest.approx(0, abs=5e-3)


def test_one_feature_and_no_boundary():
    ax = drawn(plots.boundary, mq.solve(hard_margin, mq.Dataset([[0], [1], [3]], [0, 0, 1])))
    assert outline(ax, "boundary")[:, 0] == pytest.approx(2)
    flat = mq.solve(soft_margin, mq.Dataset([[-1], [-1], [1], [1], [-5]], list("aabbb")))
    ax = drawn(plots.boundary, flat)
    assert not part(ax, "boundary") and "every point gets class b" in words(ax)


@pytest.mark.parametrize("name", CASES)
def test_every_hard_case_shows_all_its_rows(name):
    C, data = CASES[name]["C"], case_data(name)
    ax = drawn(plots.boundary, mq.solve(dual(C=C or np.inf), data))
    xy = spots(ax, "points")
    assert len(xy) == np.count_nonzero(data.weights)
    for values, (low, high) in zip(xy.T, (ax.get_xlim(), ax.get_ylim()), strict=True):
        assert low < values.min() <= values.max() < high


def test_a_precomputed_kernel_is_drawn_by_its_decision_values():
    data = blobs()
    s = mq.solve(dual(kernel=data.X @ data.X.T), data)
    assert np.sort(spots(drawn(plots.boundary, s), "points")[:, 0]) == pytest.approx(
        np.sort(s.margins * data.y)
    )


def test_the_witness_is_drawn_where_it_is():
    s = mq.solve(hard_margin, blobs(apart=0.5))
    for picture in (plots.witness, plots.boundary):
        ax = drawn(picture, s)
        point = ax.lines[0].get_xydata()[0]
        assert point == pytest.approx(s.witness.point)
        assert (spots(ax, "rings") == s.data.X[s.witness.rows]).all()
        assert [hull.get_path().contains_point(point, radius=1e-6) for hull in ax.patches] == [True, True]
    ax = drawn(plots.witness, mq.solve(hard_margin(intercept=False), blobs(d=3)))
    assert ax.lines[0].get_xydata()[0] == pytest.approx([0, 0], abs=1e-9)


def distance_from_the_curve(ax):
    ((curve,), xy) = part(ax, "allowed"), spots(ax, "points")
    starts, steps = curve.get_xydata()[:-1], np.diff(curve.get_xydata(), axis=0)
    offsets = xy[:, None] - starts
    along = np.clip((offsets * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=1), 1e-300), 0, 1)
    return np.linalg.norm(offsets - along[..., None] * steps, axis=2).min(axis=1).max()


@pytest.mark.parametrize(
    "problem",
    [soft_margin(2), logistic(2), squared_hinge(2), nu_svm(0.5), dual(np.inf, kernel="rbf")],
    ids=str,
)
def test_optimal_rows_lie_on_the_curve_of_slackness(problem):
    s = mq.solve(problem, blobs(20, weights=1 + np.arange(20) % 3))
    ax = drawn(plots.slackness, s)
    assert distance_from_the_curve(ax) < 5e-3


def test_a_wrong_answer_leaves_the_curve_and_says_so():
    s = mq.audit(soft_margin, blobs(), w=[2, -1], b=0).solution
    ax = drawn(plots.slackness, s)
    assert distance_from_the_curve(ax) > 0.3
    assert f"row {s.certificate.checks['complementary_slackness'].worst_row}" in words(ax)
    assert all("NOT CERTIFIED" in words(drawn(picture, s)) for picture in (plots.boundary, plots.losses))


@pytest.mark.parametrize(
    ("problem", "loss"),
    [(soft_margin, lambda m: np.maximum(1 - m, 0)), (logistic, lambda m: np.log2(1 + np.exp(-m)))],
)
def test_rows_sit_on_their_loss_and_grow_with_their_multiplier(problem, loss):
    s = mq.solve(problem, blobs())
    ax = drawn(plots.losses, s)
    m, height = spots(ax, "points").T
    assert height == pytest.approx(loss(m))
    areas = part(ax, "points")[0].get_sizes()[np.argsort(m)]
    assert np.corrcoef(areas, s.alpha[np.argsort(s.margins)])[0, 1] > 0.99


def test_the_path():
    result = mq.path(soft_margin, blobs(d=9), C=[100, 1, 0.01], cv=2)
    lines = {line.get_label(): line.get_ydata()[::-1] for line in drawn(plots.path, result).lines}
    assert lines["support vectors"] == pytest.approx([len(s.support) / 40 for s in result])
    assert lines["training error"] == pytest.approx(
        [np.mean(s.predict(s.data.X) != s.data.labels) for s in result]
    )
    assert lines["cross-validated error"] == pytest.approx(result.cv_error)
    weights = sorted(line.get_ydata()[1] for line in drawn(plots.path, result, show="weights").lines[:9])
    assert weights == pytest.approx(sorted(result[1].w))


def test_convergence_shows_the_audits_gap_beside_the_solvers():
    s = mq.solve(soft_margin, blobs(), "interior_point", history=True)
    wrong = mq.audit(soft_margin, blobs(), w=[2, -1], b=0).solution
    ax = drawn(plots.convergence, s, replace(wrong, history=s.history), against="steps")
    assert ax.lines[0].get_ydata() == pytest.approx([abs(step.gap) for step in s.history])
    assert part(ax, "audit")[1].get_ydata()[0] == wrong.certificate.gap
    assert words(ax).count("NOT CERTIFIED") == 1


def test_side_by_side_shares_one_frame():
    left, right = plots.side_by_side(mq.solve(soft_margin, blobs()), mq.solve(logistic, blobs()))
    assert (left.get_xlim(), left.get_ylim()) == (right.get_xlim(), right.get_ylim())
    assert part(left, "rings") and not part(right, "rings")
    plt.close(left.figure)


def test_users_names_stay_text():
    names = [r"$\nonsense{$", "_a\x1b<b>"]
    data = mq.Dataset(blobs().X, np.array(names)[np.arange(40) % 2], feature_names=names)
    pictures = [
        drawn(plots.boundary, mq.solve(problem, data), title=names[0]) for problem in (dual, hard_margin)
    ]
    for ax in [*pictures, drawn(plots.path, mq.path(soft_margin, data, C=[1, 2]), show="weights")]:
        ax.figure.savefig(io.BytesIO(), format="svg")
        assert names[0] in words(ax) and r"_a\x1b<b>" in words(ax)


def test_what_cannot_be_drawn_says_why_and_opens_no_figure():
    s, none = mq.solve(soft_margin, blobs(d=3)), mq.solve(hard_margin, blobs(apart=0))
    for call, cause in [
        (lambda: plots.boundary(s.data), "Expected a Solution"),
        (lambda: plots.boundary(s, features=(0, 3)), "from 0 to 2"),
        (lambda: plots.boundary(s, features="ab"), "two different columns"),
        (lambda: plots.witness(s), "not_separable"),
        (lambda: plots.slackness(none), "no classifier"),
        (lambda: plots.convergence(s), "history=True"),
        (lambda: plots.convergence(), "one or more"),
        (lambda: plots.path([s]), "mq.path"),
        (lambda: plots.side_by_side(s), "two or more"),
    ]:
        before = plt.get_fignums()
        with pytest.raises(mq.InputError, match=cause):
            call()
        assert plt.get_fignums() == before


@pytest.fixture
def file(tmp_path):
    data = blobs(d=3)
    dump_svmlight_file(data.X, data.y, str(tmp_path / "data"), zero_based=False)
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ([], "signed distance"),
        (["--plot-features", 0, 2], "a slice"),
        (["-f", "hard_margin"], "common point"),
        (["--picture", "slackness"], "complementary slackness"),
        (["--picture", "convergence"], "audited gap"),
    ],
)
def test_solve_saves_a_picture(cli, file, options, shown):
    picture = file.with_name("picture.SVG")
    run = cli("solve", file, "--plot", picture, "--json", *options)
    assert run.code == 0 and run.json["n"] == 40
    assert shown in picture.read_text(encoding="utf-8")
    assert {path.name for path in file.parent.iterdir()} == {"data", "picture.SVG"}


@pytest.mark.parametrize(("name", "cause"), [("picture.doc", "format"), ("nowhere/picture.png", "folder")])
def test_a_bad_file_name_is_refused_before_the_data_is_read(cli, tmp_path, name, cause):
    run = cli("solve", tmp_path / "missing", "--plot", tmp_path / name)
    assert run.code == 2 and cause in run.err and "missing" not in run.err


def test_empty_columns_change_no_projection_and_a_huge_slice_is_refused():
    X = np.random.default_rng(0).normal(size=(30, 3)) * [9, 3, 1]
    padded = sp.hstack([sp.csr_array((30, 20_000)), sp.csr_array(X)], format="csr")
    assert np.abs(principal(padded, 2)) == pytest.approx(np.abs(PCA(2).fit_transform(X)))
    solution = mq.solve(dual(kernel=mq.RBF(0.1)), mq.Dataset(padded, X[:, 0] > 0))
    with pytest.raises(mq.TooLargeError, match="limit for a slice"):
        plots.boundary(solution, features=(0, 1))


def test_on_the_users_own_axes_the_legend_avoids_the_points():
    x = np.linspace(0, 6, 60)
    solution = mq.solve(svr(), mq.Dataset(x[:, None], x, kind="regression"))
    ax = plots.boundary(solution, Figure().subplots())
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().count_contains(ax.transData.transform(np.c_[x, x]))
