"""The region that each of many classes wins."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marginqp.core.arrays import Dense
from marginqp.plots import layout, style, views
from marginqp.plots.facts import class_name, verdict
from marginqp.plots.points import Drawing, draw_group
from marginqp.plots.views import GRID, ScoreFunction, View
from marginqp.results.solution import Solution

#: A legend with more classes than this would leave no room for the picture.
_MOST_NAMED = 12
#: Regions meet in corners, which need a finer grid than a smooth curve does.
_FINE_GRID = 3 * GRID // 2


def draw_many_classes(solution: Solution, ax: Axes | None, features: Any) -> Drawing:
    """Each row in its class's colour, over the class that has the highest score there."""
    sample, codes = solution.sample, solution.data.codes[solution.sample.rows]
    assert solution.margins is not None
    scores = -solution.margins[sample.rows]  # each row's, but for a common shift
    if (planes := solution.classifier) and planes.lengths is not None:
        scores = planes.decisions(planes.at_rows(sample))
    if columns := views.drawn_columns(sample, features):
        view, f = views.slice_of(solution, columns)
    elif views.has_one_feature(sample):
        view, f = views.over_one_feature(solution, codes, "class number")
    else:
        view, f = _principal_scores(scores)
    ax = layout.axes(ax)
    x, y, values = views.on_grid(f, view.frame(ax), (_FINE_GRID, _FINE_GRID))
    second, best = np.moveaxis(np.sort(values)[..., -2:], -1, 0)
    legend = []
    for code, own in enumerate(np.moveaxis(values, -1, 0)):
        legend.append(draw_group(ax, view.xy[codes == code], sample.n, class_name(solution, code), code))
        views.draw_region(ax, x, y, own - np.where(own == best, second, best), style.colour(code))
    if len(legend) > _MOST_NAMED:
        legend[_MOST_NAMED:] = [style.legend_entry(f"and {len(legend) - _MOST_NAMED} more")]
    wrong = np.count_nonzero(scores.argmax(axis=1) != codes)
    return Drawing(ax, view, [verdict(solution), f"{wrong:,} of {sample.n:,} rows misclassified"], legend)


def _principal_scores(scores: Dense) -> tuple[View, ScoreFunction]:
    """Only the differences of a row's scores matter, and for three classes those fill a plane."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    centre = scores.mean(axis=0)
    directions = np.linalg.eigh((scores - centre).T @ (scores - centre))[1][:, :-3:-1]
    note = "the scores of the classes, on their first two principal components"
    note += "; a row may lie outside its true region" * (scores.shape[1] > 3)
    view = View((scores - centre) @ directions, "first component", "second component", note, euclidean=True)
    return view, lambda xy: centre + xy @ directions.T
