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
from marginqp.plots import style, views
from marginqp.plots.style import GREY, INK
from marginqp.results.solution import Solution
from marginqp.results.witness import HullWitness


def witness(
    solution: Solution, ax: Axes | None = None, *, features: Any = None, title: str | None = None
) -> Axes:
    """The convex hulls of both classes, a point that they share, and the rows that average to it.

    Parameters
    ----------
    features
        Two columns, by name or position, to draw over instead of the principal components.
    """
    style.require_solution(solution)
    solution.data.require_two_classes("The picture of a witness")
    if not isinstance(solution.witness, HullWitness):
        raise InputError(
            f"{solution.formulation} is '{solution.status}', and only a 'not_separable' solution has a hull "
            "witness. Solve hard_margin on data whose classes overlap."
        )
    sample = solution.sample
    weights = solution.witness.weights[sample.rows]
    used = weights > 0
    view = views.data_view(sample)
    if features is not None:
        note = f"{sample.data.d:,} features, projected on two of them" if sample.data.d > 2 else ""
        view = views.column_view(sample, views.chosen_columns(sample, features), note)
    through_origin = sample.linear and not sample.intercept
    if through_origin:
        view = _mirrored(solution, view, features)
    ax = style.axes(ax)
    view.frame(ax)
    keys = style.draw_classes(ax, solution, view.xy, strong=used)
    rings = style.marker_area(sample.n) * 2 + 20 + 240 * weights[used]
    keys.append(style.draw_rings(ax, view.xy[used], rings, "witness row, by weight"))

    claim = "the ringed rows of each class have the same average in the kernel's feature space"
    if sample.linear:
        groups = [(sample.y != 0, GREY)] if through_origin else []
        groups = groups or list(zip((sample.y < 0, sample.y > 0), style.CLASS_COLOURS, strict=True))
        for rows, colour in groups:
            outline = _hull(view.xy[rows])
            ax.fill(*outline.T, facecolor=to_rgba(colour, 0.12), edgecolor=colour, lw=1.1, zorder=1)
        point = weights @ view.xy / weights.sum()
        spokes = [(row, point) for row in view.xy[used]]
        ax.add_collection(LineCollection(spokes, colors=INK, lw=0.7, linestyles=":", zorder=4), autolim=False)
        pivot = "centre" if sample.data.scaling else "origin"
        name = pivot if through_origin else "common point"
        keys += ax.plot(*point, "*", markersize=15, color=INK, markeredgecolor="white", zorder=6, label=name)
        claim = "each class's ringed rows average to one point, in both hulls"
        if through_origin:
            claim = f"with the first class mirrored through the {pivot}, the {pivot} is in the hull"
    notes = [f"not separable: {claim}", view.note]
    return style.caption(ax, title or solution.formulation, notes, view.x, view.y, keys)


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


def _hull(points: Dense) -> Dense:
    if len(points) < 4:
        return points
    spread = np.ptp(points, axis=0)
    unit = (points - points[0]) / np.where(spread > 0, spread, 1.0)
    # Joggled, so that points on one line have a hull too.
    return points[ConvexHull(unit, qhull_options="QJ").vertices] if spread.any() else points[:1]
