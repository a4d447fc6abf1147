"""Every picture follows Matplotlib's settings, and stays readable under them."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import Collection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D

import marginqp as mq
from marginqp import plots
from marginqp.formulations import crammer_singer, dual, hard_margin, logistic, one_class, soft_margin, svr
from tests.support.pictures import blobs, faults_of_layout, part, texts_of

pytestmark = pytest.mark.filterwarnings("error")


def regression(d):
    X = blobs(d=d).X
    return mq.Dataset(X, np.sin(X[:, 0]), kind="regression")


def runs():
    return [mq.solve(soft_margin, blobs(), name, history=True) for name in ("interior_point", "smo")]


#: For each kind of picture: its function, what it draws, and its options.
PICTURES = {
    "labelled": (
        plots.boundary,
        lambda: [mq.solve(soft_margin, blobs(8, apart=2.5, seed=3))],
        {"number_points": True, "draw_w": True, "label_width": True, "label_slacks": True},
    ),
    "kernel": (plots.boundary, lambda: [mq.solve(dual(kernel="rbf"), blobs())], {}),
    "one feature": (plots.boundary, lambda: [mq.solve(soft_margin, blobs(d=1))], {}),
    "projection": (plots.boundary, lambda: [mq.solve(soft_margin, mq.demo_data().standardized())], {}),
    "many classes": (
        plots.boundary,
        lambda: [mq.solve(crammer_singer, mq.demo_data("multiclass"))],
        {},
    ),
    "one class": (
        plots.boundary,
        lambda: [mq.solve(one_class(nu=0.2, kernel="rbf"), mq.Dataset(blobs().X))],
        {},
    ),
    "regression": (plots.boundary, lambda: [mq.solve(svr(kernel="rbf"), regression(1))], {}),
    "witness": (plots.witness, lambda: [mq.solve(hard_margin, blobs(apart=0.5))], {}),
    "losses": (plots.losses, lambda: [mq.solve(soft_margin, blobs())], {}),
    "slackness": (plots.slackness, lambda: [mq.audit(soft_margin, blobs(), w=[2, -1], b=0).solution], {}),
    "errors": (plots.path, lambda: [mq.path(soft_margin, blobs(), C=[0.01, 1, 100], cv=2)], {}),
    "weights": (
        plots.path,
        lambda: [mq.path(soft_margin, blobs(d=9), C=[0.01, 1, 100], cv=2)],
        {"show": "weights"},
    ),
    "convergence": (plots.convergence, runs, {"against": "steps"}),
    "side by side": (plots.side_by_side, lambda: [mq.solve(f, blobs()) for f in (soft_margin, logistic)], {}),
}


@cache
def results(name):
    return PICTURES[name][1]()


def figure_of(name, **options):
    function, _, own = PICTURES[name]
    figure = np.ravel(function(*results(name), **own, **options))[0].figure
    figure.draw_without_rendering()
    plt.close(figure)
    return figure


def contrast(colour, face):
    """The ratio of luminances, as the Web Content Accessibility Guidelines define it."""
    colour, face = np.array(to_rgba(colour)), np.array(to_rgba(face))
    both = np.array([colour[3] * colour[:3] + (1 - colour[3]) * face[:3], face[:3]])
    light = np.where(both <= 0.04045, both / 12.92, ((both + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]
    return (light.max() + 0.05) / (light.min() + 0.05)


def colours_of(ax):
    """Of every line, edge and point. Shading is meant to be faint, and is left out."""
    artists = [*ax.lines, *ax.collections, *(ax.get_legend().legend_handles if ax.get_legend() else ())]
    for artist in artists:
        if isinstance(artist, Line2D):
            yield artist.get_color()
        elif isinstance(artist, Collection) and not (isinstance(artist, ContourSet) and artist.filled):
            yield from map(tuple, np.vstack([artist.get_facecolor(), artist.get_edgecolor()]))
    yield from (patch.get_edgecolor() for patch in ax.patches)
    yield from (text.arrow_patch.get_edgecolor() for text in ax.texts if text.arrow_patch)


@pytest.mark.parametrize("name", PICTURES)
def test_on_a_dark_slide_with_a_large_font_all_can_be_seen(name):
    with plt.style.context(["dark_background", {"font.size": 24}]):
        figure = figure_of(name)
        assert faults_of_layout(figure) == []
        for ax in figure.axes:
            assert min(contrast(text.get_color(), "black") for text in texts_of(ax)) >= 4.5
            assert min(contrast(colour, "black") for colour in colours_of(ax)) >= 3
            assert min(text.get_fontsize() for text in texts_of(ax)) >= 16


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("labelled", {}),
        ("projection", {"font.size": 18, "figure.figsize": (7, 5)}),
        ("kernel", {"font.size": 18, "axes.titlelocation": "left"}),
        ("errors", "ggplot"),
        ("weights", "grayscale"),
    ],
)
def test_text_fits_under_other_settings(name, settings):
    with plt.style.context(settings):
        assert faults_of_layout(figure_of(name)) == []


@pytest.mark.parametrize("layout", [None, "tight", "compressed"])
@pytest.mark.parametrize("name", ["labelled", "projection", "errors"])
def test_text_fits_in_the_users_own_figure_which_keeps_its_size(name, layout):
    with plt.style.context({"font.size": 24}):
        figure = figure_of(name, ax=plt.subplots(layout=layout)[1])
        assert faults_of_layout(figure) == []
    assert tuple(figure.get_size_inches()) == (6.4, 4.8)


def test_text_keeps_to_its_own_panel():
    figure, panels = plt.subplots(2, 2, figsize=(10, 8))
    for name, ax in zip(["kernel", "errors", "projection", "losses"], panels.flat, strict=True):
        figure_of(name, ax=ax)
    assert faults_of_layout(figure) == []


def test_the_users_colours_and_sizes_are_taken():
    def measured(width, size):
        settings = {"lines.linewidth": width, "lines.markersize": size, "figure.figsize": (9, 7)}
        with plt.style.context(settings | {"axes.prop_cycle": plt.cycler(color=["teal", "gold"])}):
            (ax,) = figure_of("kernel").axes
        assert tuple(ax.figure.get_size_inches()) == (9, 7)
        assert {*map(tuple, part(ax, "points")[0].get_facecolor())} == {
            *map(tuple, to_rgba_array(["teal", "gold"]))
        }
        widths = [part(ax, gid)[0].get_linewidth()[0] for gid in ("boundary", "slacks", "rings")]
        return np.array([*widths, *(np.sqrt(part(ax, gid)[0].get_sizes()[0]) for gid in ("points", "rings"))])

    assert measured(3, 12) == pytest.approx(2 * measured(1.5, 6))


def test_the_command_line_follows_the_settings(cli, tmp_path):
    (tmp_path / "data.csv").write_text("a,b,label\n0,0,no\n0,1,no\n2,1,yes\n3,0,yes\n")
    (tmp_path / "matplotlibrc").write_text("figure.figsize: 8, 5\nsavefig.dpi: 50\nfigure.facecolor: black\n")
    with plt.rc_context(fname=tmp_path / "matplotlibrc"):
        assert cli("solve", tmp_path / "data.csv", "--plot", tmp_path / "picture.png").code == 0
    picture = plt.imread(tmp_path / "picture.png")
    assert picture.shape[:2] == (250, 400) and not picture[0, 0, :3].any()
