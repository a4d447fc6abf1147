"""A regression's fit, and the region that a one-class solution accepts."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marginqp.core.errors import InputError
from marginqp.plots import layout, style, views
from marginqp.plots.facts import functional_margins, verdict
from marginqp.plots.points import Drawing, draw_group
from marginqp.plots.views import GRID, View
from marginqp.results.classifier import outliers
from marginqp.results.solution import Solution


def draw_regression(solution: Solution, ax: Axes | None, features: Any) -> Drawing:
    """The fit over the only feature, or else each row's fitted value against its target."""
    if features is not None:
        raise InputError("A regression is not drawn over two features. Drop features= (--plot-features).")
    sample, scores = solution.sample, functional_margins(solution)
    targets = sample.data.y[sample.rows]
    if views.has_one_feature(sample):
        (view, f), name = views.over_one_feature(solution, targets, "target"), "f(x)"
    else:
        view = View(np.column_stack([targets, scores]), "target", "fitted value f(x)")
        f, name = views.horizontal, "f(x) = target"
    ax = layout.axes(ax)
    legend = [draw_group(ax, view.xy, sample.n, "row", 0)]
    x = np.linspace(view.xy[:, 0].min(), view.xy[:, 0].max(), 4 * GRID)
    legend += ax.plot(x, f(x[:, None]), color=style.colour(1), zorder=6, label=name, gid="fit")
    error = np.sqrt(np.average((scores - targets) ** 2, weights=sample.weights))
    return Drawing(ax, view, [verdict(solution), f"RMSE {error:.3g} on these rows"], legend)


def draw_one_class(solution: Solution, ax: Axes | None, features: Any) -> Drawing:
    """The contour f = 0, with the outliers beyond it."""
    sample, scores = solution.sample, functional_margins(solution)
    if columns := views.drawn_columns(sample, features):
        view, f = views.slice_of(solution, columns)
    elif views.has_one_feature(sample):
        view, f = views.over_one_feature(solution, scores, "f(x)")
    else:
        view, f = views.score_view(sample, scores, None), views.horizontal
    ax = layout.axes(ax)
    x, y, values = views.on_grid(f, view.frame(ax))
    outside = outliers(scores, solution.b or 0.0)
    legend = [
        draw_group(ax, view.xy[~outside], sample.n, "inlier", 0),
        draw_group(ax, view.xy[outside], sample.n, "outlier", 1),
    ]
    views.draw_region(ax, x, y, values, style.colour(0))
    legend.append(style.legend_entry("boundary f = 0", linestyle="-"))
    return Drawing(ax, view, [verdict(solution), f"{outside.sum():,} of {sample.n:,} rows outside"], legend)
