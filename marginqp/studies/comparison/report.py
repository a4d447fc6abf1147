"""A comparison as one HTML page. Each chart is an image of its own, so that a phone can stack them."""

import base64
import io
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from marginqp.core.tables import cell_text, printable
from marginqp.studies.comparison.ranking import scientific
from marginqp.studies.comparison.summary import Summary

#: What one page has room for: rows of a table, charts of scaling, and names in a legend.
_MOST_LINES, _MOST_FAMILIES, _MOST_KEYS = 5000, 6, 24
#: In characters: the longest name in a legend, and the legend's width.
_NAME_WIDTH, _LEGEND_WIDTH = 44, 60
#: A log axis that spans less than this factor has too few powers of ten to be read by.
_SHORT_SPAN = 100
_COLOURS = [matplotlib.colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
_MARKERS = "osD^vP<>Xh*"
#: Exact answers are drawn at the first gap, and runs with no usable answer at the second.
_GAPS = 1e-16, 10.0

#: A backend's name, its x and y, and how to draw them.
Line = tuple[str, Any, Any, dict[str, Any]]


def page(summary: Summary) -> str:
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show any name that the font lacks
        profiles = [_profile(summary, k) for k in range(len(summary.accuracies))]
        pictures = {"profile": [profiles.pop(summary.middle)], "scaling": list(_scaling(summary))}
        pictures["more"] = [*profiles, _accuracy(summary)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["cell"] = cell_text
    template = environment.get_template("report.html.jinja")
    return template.render(s=summary, pictures=pictures, most=_MOST_LINES)


def _profile(summary: Summary, k: int) -> tuple[str, str]:
    """Dolan and Moré's performance profile."""
    times = {s.backend: summary.by_accuracy[k][s.backend, s.mode] for s in summary.best_modes}
    best = {p: min(each[p].seconds for each in times.values() if p in each) for p in summary.problems}
    ratios = {
        name: sorted(t.seconds / best[p] for p, t in each.items() if math.isfinite(t.seconds))
        for name, each in times.items()
    }
    right, lines = 1.5 * max([2.0, *(ratio for each in ratios.values() for ratio in each)]), []
    for name, each in ratios.items():
        shares = np.r_[np.arange(len(each) + 1), len(each)] / len(best)
        lines.append((name, [1, *each, right], shares, {"drawstyle": "steps-post", "markevery": [-2]}))
    title = f"Performance profile at a gap of {scientific(summary.accuracies[k])}"
    return _chart(lines, title, "times the quickest", "share of problems", yscale="linear", ylim=(0, 1.03))


def families(summary: Summary) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """Problems of one model whose names differ only in their numbers, and no two of which have one size."""
    sizes, found = {row.dataset: row.n for row in summary.rows}, defaultdict(list)
    for name, model in sorted(summary.problems, key=lambda problem: sizes[problem[0]]):
        if " #" not in name:  # that number is ours, and tells only that a name came twice
            found[re.sub(r"\d+", "#", name), model].append((name, model))
    return {key: same for key, same in found.items() if 1 < len(same) == len({sizes[p[0]] for p in same})}


def _scaling(summary: Summary) -> Iterator[tuple[str, str]]:
    largest_first = sorted(families(summary).items(), key=lambda family: -len(family[1]))
    for (name, model), members in largest_first[:_MOST_FAMILIES]:
        lines: list[Line] = []
        for backend, each in summary.times.items():
            found = [each[problem] for problem in members if problem in each]
            lines.append((backend, [t.row.n for t in found], [t.seconds for t in found], {}))
        yield _chart(lines, f"{name}, {model}".removesuffix(", QP"), "n", f"seconds to {summary.gap}")


def _accuracy(summary: Summary) -> tuple[str, str]:
    look, lines = {"linestyle": "none", "alpha": 0.6, "rasterized": len(summary.rows) > _MOST_LINES}, []
    for name in summary.times:
        rows = [row for row in summary.rows if row.backend == name and row.seconds]
        lines.append((name, [r.seconds for r in rows], np.clip([r.accuracy for r in rows], *_GAPS), look))
    return _chart(lines, "Accuracy against time, for each run", "seconds", "gap")


def _chart(lines: list[Line], title: str, x: str, y: str, **axes: Any) -> tuple[str, str]:
    """Its title, and its image if there is anything to draw. As an image, an SVG can run no script."""
    if not any(np.isfinite(ys).any() for _, _, ys, _ in lines):
        return title, ""
    keys = []
    figure = Figure((5.2, 3.3 + 0.1 * min(len(lines), _MOST_KEYS)), layout="constrained")
    ax = figure.subplots()
    for k, (_, xs, ys, look) in enumerate(lines):
        style = {
            "color": _COLOURS[k % len(_COLOURS)],
            "marker": _MARKERS[k % len(_MARKERS)],
            "zorder": 2 + 1 / (k + 1),
        }
        keys += ax.plot(xs, ys, markersize=4, linewidth=1.3 if k else 2.2, **style, **look)
    ax.set(**{"xscale": "log", "yscale": "log", "xlabel": x, "ylabel": y} | axes)
    for axis in (ax.xaxis, ax.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and high < _SHORT_SPAN * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    labels = [printable(name).replace("\n", " ")[:_NAME_WIDTH] for name, *_ in lines][:_MOST_KEYS]
    columns = max(1, _LEGEND_WIDTH // (max(map(len, labels)) + 6))
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "frameon": False}
    legend = figure.legend(keys[:_MOST_KEYS], ["."] * len(labels), **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)  # set late: a legend drops names that start with _
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None}, dpi=150)
    return title, "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
