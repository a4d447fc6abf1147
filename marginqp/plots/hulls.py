"""The hull witness: why no hyperplane separates the classes."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from scipy.spatial import ConvexHull

from marginqp.core.arrays import Dense, scale_rows
from marginqp.core.errors import InputError
from marginqp.plots import labels, layout, points, style, views
from marginqp.plots.facts import require_solution
from marginqp.plots.style import MEDIUM, THIN
from marginqp.results.solution import Solution
from marginqp.results.witness import HullWitness


def witness(
    solution: Solution,
    ax: Axes | None = None,
    *,
    features: Any = None,
    title: str | None = None,
    number_points: bool = False,
) -> Axes:
    """Draw why no hyperplane separates two classes: their convex hulls share a point.

    The rows that average to that point are ringed, and a larger ring means a larger weight. With a kernel
    the hulls lie in feature space, so only the rings are drawn.

    Parameters
    ----------
    solution : Solution
        One whose status is `not_separable`.
    features : pair of str or int, optional
        Two columns to draw over, by name or position. By default, data with more than two is projected on
        its first two principal components.
    ax, title, number_points
        As in `boundary`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_solution(solution)
    solution.data.require_two_classes("The picture of a witness")
    if not isinstance(solution.witness, HullWitness):
        raise InputError(
            f"{solution.formulation} is '{solution.status}', and only a 'not_separable' solution has a hull "
            "witness. Solve hard_margin on data whose classes overlap."
        )
    sample = solution.sample
    if number_points:
        labels.require_few(sample.n, "rows", "number_points")
    weights = solution.witness.weights[sample.rows]
    used = weights > 0
    view = views.data_view(sample)
    if features is not None:
        note = f"{sample.data.d:,} features, projected on two of them" if sample.data.d > 2 else ""
        view = views.column_view(sample, views.chosen_columns(sample, features), note)
    through_origin = sample.linear and not sample.intercept
    if through_origin:
        view = _mirrored(solution, view, features)
    ax = layout.axes(ax)
    view.frame(ax)
    legend = points.draw_two_classes(ax, solution, view.xy, emphasised=used)
    rings = points.ring_area(sample.n) + style.marker_size(2.6) ** 2 * weights[used]
    legend.append(points.draw_rings(ax, view.xy[used], rings, "witness row, by weight"))

    claim = "the ringed rows of each class have the same average in the kernel's feature space"
    if sample.linear:
        groups = [(sample.y < 0, style.colour(0)), (sample.y > 0, style.colour(1))]
        if through_origin:
            groups = [(sample.y != 0, style.muted())]
        for rows, colour in groups:
            outline = _hull(view.xy[rows])
            ax.fill(
                *outline.T,
                facecolor=to_rgba(colour, 0.12),
                edgecolor=colour,
                lw=style.line_width(MEDIUM),
                zorder=1,
            )
        point = weights @ view.xy / weights.sum()
        spokes = [(row, point) for row in view.xy[used]]
        dotted: dict[str, Any] = {
            "color": style.foreground(),
            "lw": style.line_width(THIN),
            "linestyles": ":",
        }
        ax.add_collection(LineCollection(spokes, zorder=4, **dotted), autolim=False)
        pivot = "centre" if sample.data.scaling else "origin"
        name = pivot if through_origin else "common point"
        star: dict[str, Any] = {"markersize": style.marker_size(2.5), "markeredgecolor": ax.get_facecolor()}
        legend += ax.plot(*point, "*", color=style.foreground(), zorder=6, label=name, **star)
        claim = "each class's ringed rows average to one point, in both hulls"
        if through_origin:
            claim = f"with the first class mirrored through the {pivot}, the {pivot} is in the hull"
    return points.Drawing(ax, view, [f"not separable: {claim}"], legend).finish(
        solution, title, number_points
    )


def _mirrored(solution: Solution, view: views.View, features: Any) -> views.View:
    """With no intercept the witness is about y_i x_i."""
    sample = solution.sample
    if features is None and sample.data.d > 2:
        xy = views.principal(scale_rows(sample.X, sample.y), 2)
        return replace(view, xy=xy - solution.witness.weights[sample.rows] @ xy)  # the origin back at 0
    centre = sample.user_point(np.zeros(sample.data.d))  # the means, if the data is standardised
    centre = centre[[0, -1] if features is None else views.chosen_columns(sample, features)]
    xy = centre + (view.xy - centre) * sample.y[:, None]
    return replace(view, xy=np.column_stack([xy[:, 0], sample.y]) if sample.data.d == 1 else xy)


def _hull(xy: Dense) -> Dense:
    if len(xy) < 4:
        return xy
    spread = np.ptp(xy, axis=0)
    unit = (xy - xy[0]) / np.where(spread > 0, spread, 1.0)
    # Joggled, so that points on one line have a hull too.
    return xy[ConvexHull(unit, qhull_options="QJ").vertices] if spread.any() else xy[:1]
