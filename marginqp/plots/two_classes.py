"""The boundary between two classes, with its margins, support vectors and slacks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from scipy.spatial import KDTree

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.errors import InputError
from marginqp.plots import arrows, facts, labels, layout, points, style, views
from marginqp.plots.points import MOST_MARKED, Drawing
from marginqp.plots.style import MEDIUM, THIN, legend_entry
from marginqp.plots.views import GRID, ScoreFunction, View
from marginqp.results.solution import Solution

#: Scores that differ by less than this, in share and in size, are one constant and a solver's rounding.
_CONSTANT_SHARE, _CONSTANT_SIZE = 1e-7, 1e-12
#: The graph of f over one feature is shown up to this many times its value on the margin.
_GRAPH_HEIGHT = 2.2


class Annotations(NamedTuple):
    """The options of `boundary` that only two classes have."""

    draw_w: bool
    label_width: bool
    label_slacks: bool

    def refuse(self, cause: str, *options: str) -> None:
        """Raise if any of these options is on. With none named, if any at all is."""
        if given := [labels.option_name(name) for name in options or self._fields if getattr(self, name)]:
            raise InputError(f"{cause} Drop {' and '.join(given)}.")


@dataclass(frozen=True)
class _Scene:
    """A view of the rows, and f as a function of a place in that view."""

    view: View
    f: ScoreFunction
    #: Where f is affine, its gradient along the two axes.
    gradient: Vector | None = None
    #: Whether the view leaves features out, so that f at a row's place is not that row's score.
    is_slice: bool = False
    #: Whether f is drawn as a graph over the only feature.
    is_graph: bool = False


def draw_boundary(solution: Solution, ax: Axes | None, features: Any, wanted: Annotations) -> Drawing:
    sample, margins = solution.sample, facts.functional_margins(solution)
    scores, margin_level = margins * sample.y, facts.margin_level(solution)
    level = margin_level or 1.0
    constant = np.ptp(scores) <= _CONSTANT_SIZE + _CONSTANT_SHARE * np.abs(scores).max()
    scene = _scene(solution, scores, level, features, constant)
    slacks = np.zeros(sample.n) if margin_level is None else level - margins
    violators = np.flatnonzero(slacks > facts.SAME_MARGIN * level)
    _refuse_untrue(solution, scene, wanted, margin_level is not None, len(violators))

    ax, view = layout.axes(ax), scene.view
    shown = view.xy
    if scene.is_graph:
        shown = np.vstack([shown, *([shown[0, 0], side * _GRAPH_HEIGHT * level] for side in (-1, 1))])
    ends: dict[str, Dense] = {}
    if (
        (wanted.draw_w or wanted.label_width)
        and sample.linear
        and scene.gradient is not None
        and not constant
    ):
        band = level if wanted.label_width else None
        lines = _along_slacks(scene, violators[:MOST_MARKED], level * sample.y, {})
        obstacles, corners = np.vstack([view.xy, *lines]), view.corners(shown)
        ends = arrows.positions(view.units, corners, obstacles, scene.f, scene.gradient, band, wanted.draw_w)
    corners = view.frame(ax, np.vstack([shown, *ends.values()]))

    support = points.support_of(solution)
    many = support is not None and len(support) > MOST_MARKED
    emphasised = np.isin(np.arange(sample.n), support) if support is not None and many else None
    legend = points.draw_two_classes(ax, solution, view.xy, emphasised=emphasised)
    drawing = Drawing(ax, view, [facts.verdict(solution)], legend)
    if constant:
        label = facts.class_name(solution, int(scores[0] > 0))
        drawing.facts.append(f"w = 0, so there is no boundary: every point gets class {label}")
    else:
        contours = _draw_level_sets(drawing, scene, corners, level, "margins" if margin_level else "")
        if not scene.is_slice and 0 < len(violators) <= MOST_MARKED:
            _draw_slacks(drawing, _along_slacks(scene, violators, level * sample.y, contours))
        if margin_level is not None:
            _state_distances(drawing, solution, level, ends, wanted)
        elif ends:
            arrows.draw(drawing, ends, "")
        drawing.facts.append(f"{(margins <= 0).sum():,} of {sample.n:,} rows misclassified")
    if emphasised is not None:
        drawing.facts.append(f"{emphasised.sum():,} support vectors, in full colour")
    else:
        points.mark_support(drawing, solution)
    if ends and sample.data.scaling:
        drawing.facts.append("arrows refer to the standardised features")
    if ends and sample.data.d == 2 and ax.get_aspect() == "auto":
        drawing.facts.append("the axes differ in scale, so right angles look skewed")
    if wanted.label_slacks:
        drawing.row_labels = {k: f"ξ = {slacks[k]:.3g}" for k in violators.tolist()}
    return drawing


def _refuse_untrue(
    solution: Solution, scene: _Scene, wanted: Annotations, has_margins: bool, slacks: int
) -> None:
    if scene.is_slice:
        wanted.refuse(
            "A slice along two features shows neither the true w nor true distances. The picture without "
            "features= (--plot-features) does."
        )
    if not solution.sample.linear:
        wanted.refuse("With a kernel, w lies in feature space and has no direction in the picture.", "draw_w")
    if not has_margins:
        wanted.refuse(
            f"{solution.formulation} has no one value of y f(x) that is known to mark its margins, "
            "so there is no width or slack to label.",
            "label_width",
            "label_slacks",
        )
    if wanted.label_slacks:
        labels.require_few(slacks, "rows with slack", "label_slacks")


def _scene(solution: Solution, scores: Vector, level: float, features: Any, constant: bool) -> _Scene:
    sample, w = solution.sample, solution.w
    if columns := views.drawn_columns(sample, features):
        view, f = views.slice_of(solution, columns)
        return _Scene(view, f, None if w is None else w[columns], is_slice=sample.data.d > 2)
    if constant:
        return _Scene(views.data_view(sample), solution.decision_function)
    if views.has_one_feature(sample):
        view, f = views.over_one_feature(solution, sample.y * level, "f(x); rows at their labels")
        return _Scene(view, f, None if w is None else np.array([w[0], 0.0]), is_graph=True)
    w = sample.inner_plane(w, None)[0]
    gradient = np.array([1.0 if w is None else np.linalg.norm(w), 0.0])
    return _Scene(views.score_view(sample, scores, w), lambda xy: xy @ gradient, gradient)


def _draw_level_sets(
    drawing: Drawing, scene: _Scene, corners: Dense, level: float, name: str
) -> dict[float, Dense]:
    """Shade both sides, and draw f = 0 and f = ±level. Returns the points of each line that are in view."""
    ax = drawing.ax
    counts = (4 * GRID, 2) if scene.is_graph else (GRID, GRID) if scene.gradient is None else (2, 2)
    x, y, f = views.on_grid(scene.f, corners, counts)
    if scene.is_graph:
        ax.axhline(0, color=style.muted(), lw=style.line_width(THIN))
        drawing.legend += ax.plot(x[0], f[0], color=style.colour(2), label="f(x)")
    far = 2 * max(np.abs(f).max(), level)
    shades = [
        to_rgba(style.colour(code), alpha) for code, alpha in ((0, 0.14), (0, 0.05), (1, 0.05), (1, 0.14))
    ]
    ax.contourf(x, y, f, [-far, -level, 0, level, far], colors=shades, zorder=0)
    contours = {}
    for value in (-level, 0.0, level):
        if f.min() < value < f.max():
            contours[value] = views.draw_contour(ax, x, y, f, value)
    dashed = f"{name} f = ±{level:.3g}".strip()
    drawing.legend += [
        legend_entry("boundary", linestyle="-"),
        legend_entry(dashed, linestyle="--", lw=style.line_width(MEDIUM)),
    ]
    return contours


def _along_slacks(scene: _Scene, rows: Index, targets: Vector, contours: dict[float, Dense]) -> Dense:
    """Points on the line from each row to the nearest place where f is its target, or to the graph of f."""
    starts, targets = scene.view.xy[rows], targets[rows]
    if not len(rows):
        return np.empty((0, arrows.POINTS_ALONG, 2))
    if scene.is_graph:
        ends = np.column_stack([starts[:, 0], scene.f(starts)])
    elif scene.gradient is not None:
        ends = starts + np.outer(
            targets - scene.f(starts), arrows.unit_step(scene.gradient, scene.view.units)
        )
    else:
        ends, units = starts.copy(), scene.view.units
        for value, line in contours.items():
            ends[targets == value] = line[KDTree(line / units).query(starts[targets == value] / units)[1]]
    return np.linspace(starts, ends, arrows.POINTS_ALONG, axis=1)


def _draw_slacks(drawing: Drawing, lines: Dense) -> None:
    look: dict[str, Any] = {"color": style.muted(), "lw": style.line_width(THIN)}
    drawing.ax.add_collection(LineCollection(list(lines[:, [0, -1]]), gid="slacks", **look), autolim=False)
    drawing.line_points.extend(lines)
    drawing.legend.append(legend_entry("slack ξ", linestyle="-", **look))


def _state_distances(
    drawing: Drawing, solution: Solution, level: float, ends: dict[str, Dense], wanted: Annotations
) -> None:
    margin = facts.geometric_margin(solution, level)
    width = f"width {2 * margin:.3g}"
    drawing.facts.append(f"margin {margin:.3g}" + " in standardised units" * bool(solution.data.scaling))
    if wanted.label_width and not solution.sample.linear:
        drawing.facts.append(f"{width} in feature space")
    arrows.draw(drawing, ends, width)
