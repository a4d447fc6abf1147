"""The labels of `boundary` say what is true, or are refused."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import marginqp as mq
from marginqp import formulations, plots
from marginqp.formulations import dual, hard_margin, logistic, nu_svm, soft_margin, svr
from tests.support.pictures import blobs, drawn, faults_of_layout, outline, part, words

pytestmark = pytest.mark.filterwarnings("error")
ALL = {"number_points": True, "draw_w": True, "label_width": True, "label_slacks": True}


@mq.formulation
def hinge_at(m, negative=2.0, positive=2.0, norm=2):
    loss = cp.pos(np.where(m.y > 0, positive, negative) - m.margins)
    return cp.Problem(
        cp.Minimize((cp.sum_squares(m.w) if norm == 2 else cp.norm1(m.w)) / 2 + m.weights @ loss)
    )


def labels(ax):
    return {text.get_text(): np.array(text.xy) for text in part(ax, "label")}


def arrow(ax, name):
    (annotation,) = part(ax, name)
    return np.array([annotation.xyann, annotation.xy])


def test_a_textbook_example():
    data = mq.Dataset(
        [[0, 0], [9, 9], [0, 2], [2, 2], [4, 0], [4, 2]], [0, 0, 0, 1, 1, 1], [1, 0, 1, 0.01, 1, 1]
    )
    ax = drawn(plots.boundary, mq.solve(soft_margin(C=10), data), **ALL)
    found = labels(ax)
    slack = next(text for text in found if "ξ" in text)
    assert slack == "3: ξ = 1" and set(found) == {"0", "2", slack, "4", "5", "w", "width 4"}
    assert all((found[str(row)] == data.X[row]).all() for row in (0, 2, 4, 5))
    assert arrow(ax, "width")[:, 0] == pytest.approx([0, 4])


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize("units", [(1, 1), (30, 1)])
@pytest.mark.parametrize(
    "problem", [soft_margin, nu_svm(0.5), hinge_at(), formulations.l1, formulations.hulls], ids=str
)
def test_arrows_and_slacks_are_true(problem, units, standardise):
    raw = blobs(14, apart=3, seed=1)
    data = mq.Dataset(raw.X * units + 5, raw.y)
    spread = data.X.std(axis=0) if standardise else 1
    s = mq.solve(problem, data.standardized() if standardise else data)
    ax = drawn(plots.boundary, s, **ALL)
    # The margins pass through the support vectors that lie furthest on their own side.
    level, w = s.margins[s.support].max(), s.w * spread
    assert np.abs(s.decision_function(outline(ax, "margin"))) == pytest.approx(level, rel=1e-5)
    assert s.decision_function(arrow(ax, "width")) == pytest.approx([-level, level], rel=1e-5)
    across, along_w = (np.diff(arrow(ax, name), axis=0)[0] / spread for name in ("width", "w"))
    assert across == pytest.approx(2 * level * w / (w @ w), rel=1e-5, abs=1e-9)
    assert along_w / np.linalg.norm(along_w) == pytest.approx(w / np.linalg.norm(w))
    assert f"width {np.linalg.norm(across):.3g}" in labels(ax)
    assert all(ax.viewLim.contains(*end) for name in ("width", "w") for end in arrow(ax, name))
    slacks = {f"{k}: ξ = {level - m:.3g}" for k, m in enumerate(s.margins) if m < level * (1 - 1e-5)}
    assert {text for text in labels(ax) if "ξ" in text} == slacks
    ax.apply_aspect()
    on_screen = [
        np.diff(ax.transData.transform(xy), axis=0)[0] for xy in (arrow(ax, "w"), outline(ax, "boundary"))
    ]
    square = abs(on_screen[0] @ on_screen[1]) < 1e-6 * np.prod(np.linalg.norm(on_screen, axis=1))
    assert square or "right angles look skewed" in words(ax)
    assert square or (units[0] > 1 and not standardise)


@pytest.mark.parametrize("d", [1, 5])
def test_arrows_with_one_feature_and_with_many(d):
    raw = blobs(14, d)
    s = mq.solve(soft_margin, mq.Dataset(-raw.X, raw.y))
    ax = drawn(plots.boundary, s, **ALL)
    sign = np.sign(s.w[0]) if d == 1 else 1
    assert np.diff(arrow(ax, "width"), axis=0)[0] == pytest.approx([sign * 2 / np.linalg.norm(s.w), 0])
    assert np.sign(np.diff(arrow(ax, "w"), axis=0)[0]).tolist() == [sign, 0]


@pytest.mark.parametrize("problem", [dual, nu_svm, hinge_at])
def test_with_a_kernel_the_width_is_in_feature_space(problem):
    data = blobs(14)
    s = mq.solve(problem(kernel=mq.RBF(0.5)), data)
    ax = drawn(plots.boundary, s, label_width=True, label_slacks=True)
    c, level = s.alpha * data.y, s.margins[s.support].max()
    K = np.exp(-0.5 * ((data.X[:, None] - data.X) ** 2).sum(axis=2))
    assert f"width {2 * level / np.sqrt(c @ K @ c):.3g} in feature space" in words(ax)
    assert not part(ax, "width") and f"ξ = {level - s.margins.min():.3g}" in labels(ax)


def test_other_pictures_of_rows_are_numbered():
    data = blobs(12, apart=0)
    fit = mq.solve(svr, mq.Dataset(data.X[:, :1], data.X[:, 1], kind="regression"))
    for s in (mq.solve(hard_margin, data), fit):
        found = labels(drawn(plots.boundary, s, number_points=True))
        assert np.array([found[str(row)] for row in range(12)]) == pytest.approx(data.X)


def test_labels_of_equal_points_do_not_cover_each_other():
    data = mq.Dataset([[0, 0]] * 4 + [[2, 1]] * 4 + [[0, 2], [3, 3]], [0] * 4 + [1] * 4 + [0, 1])
    figure = drawn(plots.boundary, mq.solve(soft_margin, data), **ALL).figure
    figure.draw_without_rendering()
    assert faults_of_layout(figure) == []


@pytest.mark.parametrize(
    ("problem", "data", "options", "cause"),
    [
        (dual(kernel="rbf"), blobs(), {"draw_w": True}, "feature space"),
        (logistic, blobs(), {"label_slacks": True}, "no one value"),
        (hinge_at(1, 3), blobs(), {"label_width": True}, "no one value"),
        (hinge_at(norm=1), blobs(), {"label_width": True}, "no one value"),
        (soft_margin, blobs(d=3), {"features": (0, 1), "draw_w": True}, "slice"),
        (svr, mq.Dataset([[0], [1]], [0, 1], kind="regression"), {"label_width": True}, "regression"),
        (soft_margin, blobs(101), {"number_points": True}, "101 rows"),
        (soft_margin, blobs(200, apart=0.5), {"label_slacks": True}, "rows with slack"),
    ],
)
def test_what_would_not_be_true_or_readable_is_refused(problem, data, options, cause):
    before = plt.get_fignums()
    with pytest.raises(mq.InputError, match=cause):
        plots.boundary(mq.solve(problem, data), **options)
    assert plt.get_fignums() == before


def test_the_command_line(cli, tmp_path):
    (file := tmp_path / "data.csv").write_text("a,b,label\n0,0,no\n0,1,no\n2,1,yes\n2,0,yes\n")
    flags = ["--number-points", "--draw-w", "--label-width", "--label-slacks"]
    assert cli("solve", file, "-C", 0.125, "--plot", tmp_path / "p.svg", *flags).code == 0
    assert all(text in (tmp_path / "p.svg").read_text(encoding="utf-8") for text in ("width 4", "3: ξ = 0.5"))
    for more, cause in [
        ([], "Add --plot"),
        (["--plot", tmp_path / "q.svg", "--picture", "losses"], "not apply"),
    ]:
        run = cli("solve", file, "--draw-w", *more)
        assert run.code == 2 and cause in run.err
