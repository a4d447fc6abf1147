"""The rows of the data as points, and the last steps of any picture of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle

from marginqp.core.arrays import Dense, Index, Mask, nonzero_rows
from marginqp.plots import labels, layout, style
from marginqp.plots.facts import class_name
from marginqp.plots.style import THIN, legend_entry
from marginqp.plots.views import View
from marginqp.results.solution import Solution

#: More rings or lines than this would hide the points that they mark.
MOST_MARKED = 300
#: More points than this make an SVG or a PDF slow to open, so they go into it as one image.
_MOST_AS_VECTORS = 3000
#: With more points than this, the pale ones pile up to full colour unless they are paler still.
_MOST_UNCROWDED = 900


@dataclass
class Drawing:
    """A picture of the rows that still lacks its text."""

    ax: Axes
    view: View
    #: Short statements for the line under the title.
    facts: list[str]
    legend: list[Any]
    #: What to write beside some rows, by their places in the sample.
    row_labels: dict[int, str] = field(default_factory=dict)
    arrow_labels: list[labels.Label] = field(default_factory=list)
    #: Points along arrows and slack lines, which no label should cover.
    line_points: list[Dense] = field(default_factory=list)

    def finish(self, solution: Solution, title: str | None, number_points: bool) -> Axes:
        view, words = self.view, self.row_labels
        notes = ["; ".join(self.facts), view.note]
        layout.caption(self.ax, title or solution.formulation, notes, view.x, view.y, self.legend)
        if number_points:
            words = {
                k: f"{row}: {words[k]}" if k in words else str(row)
                for k, row in enumerate(solution.sample.rows)
            }
        beside_rows = [(view.xy[k], text) for k, text in words.items()]
        labels.place(self.ax, self.arrow_labels + beside_rows, np.vstack([view.xy, *self.line_points]))
        return self.ax


def draw_two_classes(
    ax: Axes, solution: Solution, xy: Dense, area: Any = None, emphasised: Mask | None = None
) -> list[Line2D]:
    """Each row of the sample at `xy`, paler where it is not `emphasised`. Returns the legend's entries."""
    codes = (solution.sample.y > 0).astype(int)
    n = len(codes)
    emphasised = np.ones(n, dtype=bool) if emphasised is None else emphasised
    # Shuffled, so that neither class is painted over the other.
    order = np.random.default_rng(0).permutation(n)
    order = order[np.argsort(emphasised[order], kind="stable")]
    colours = np.array([style.colour(0), style.colour(1)])[codes]
    colours[:, 3] = np.where(emphasised, 1.0, 0.6 if n <= _MOST_UNCROWDED else 0.3)
    areas = np.broadcast_to(style.marker_area(n) if area is None else area, n)
    dots = _scatter(ax, xy[order], n, s=areas[order], c=colours[order], gid="points")
    markers = [MarkerStyle(style.marker(code)) for code in (0, 1)]
    shapes = [marker.get_path().transformed(marker.get_transform()) for marker in markers]
    dots.set_paths([shapes[code] for code in codes[order]])
    return [
        legend_entry(
            f"class {class_name(solution, code)}", color=style.colour(code), marker=style.marker(code)
        )
        for code in (0, 1)
    ]


def draw_group(ax: Axes, xy: Dense, n: int, name: str, number: int) -> Line2D:
    """Some of n rows, in the colour and shape of group `number`. Returns the legend's entry."""
    look: dict[str, Any] = {"color": style.colour(number), "marker": style.marker(number)}
    _scatter(ax, xy, n, s=style.marker_area(n), alpha=0.85, gid=name, **look)
    return legend_entry(name, **look)


def _scatter(ax: Axes, xy: Dense, n: int, **look: Any) -> Any:
    return ax.scatter(xy[:, 0], xy[:, 1], linewidths=0, zorder=3, rasterized=n > _MOST_AS_VECTORS, **look)


def draw_rings(ax: Axes, xy: Dense, area: Any, name: str) -> Line2D:
    """Ring some rows. Returns the legend's entry."""
    width, colour = style.line_width(THIN), style.foreground()
    ax.scatter(
        xy[:, 0],
        xy[:, 1],
        s=area,
        marker="o",
        facecolors="none",
        edgecolors=[colour],
        lw=width,
        zorder=5,
        gid="rings",
    )
    size = style.marker_size(1.5)
    return legend_entry(name, marker="o", markerfacecolor="none", markersize=size, markeredgewidth=width)


def ring_area(n: int) -> float:
    """Of a ring that goes round one of n points."""
    return 2.6 * style.marker_area(n) + style.marker_size(0.6) ** 2


def support_of(solution: Solution) -> Index | None:
    """The places of the support vectors in the sample. None where every row is one, whatever the data."""
    composite = solution.composite
    if solution.alpha is None or (composite is not None and composite.loss.smooth.all()):
        return None
    return nonzero_rows(solution.alpha[solution.sample.rows])


def mark_support(drawing: Drawing, solution: Solution) -> None:
    """Ring the support vectors, or dot them if they are many."""
    if (support := support_of(solution)) is None:
        return
    xy, n = drawing.view.xy[support], solution.sample.n
    drawing.facts.append(f"{len(xy):,} support vectors")
    if len(xy) <= MOST_MARKED:
        drawing.legend.append(draw_rings(drawing.ax, xy, ring_area(n), "support vector"))
    else:
        _scatter(drawing.ax, xy, n, s=style.marker_area(n) / 4, color=style.foreground(), marker="o")
        drawing.legend.append(legend_entry("support vector", marker=".", markersize=style.marker_size(0.5)))
