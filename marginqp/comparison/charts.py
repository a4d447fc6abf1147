"""The report's pictures. Each takes rows, and gives a figure or None if they hold nothing to draw."""

import math
from collections.abc import Iterable, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from marginqp.comparison.ranking import grouped, power, times_to_reach
from marginqp.comparison.rows import AS_SHIPPED, DRIVEN, Ending, Row
from marginqp.core.tables import printable

_WIDTH = 11.0
_COLOURS = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
_MARKERS = "osD^vP<>Xh*"
_BLUE, _ORANGE, _RED = "#0072B2", "#E69F00", "#C1121F"
_LEAST_GAP = 1e-16
#: The edge of the plot on which runs with no finite gap sit.
_NO_GAP = 10.0


def profiles(rows: Sequence[Row], accuracies: Sequence[float]) -> Figure | None:
    """Dolan and Moré's performance profiles, each solver against the fastest in any mode."""
    modes, looks = _modes(rows), _looks(rows)
    titles = [f"{mode}, gap {power(accuracy)}" for mode in modes for accuracy in accuracies]
    figure, axes = _panels(titles, min(len(accuracies), 4), "times the fastest", "share of problems")
    widest = 2.0
    for column, accuracy in enumerate(accuracies):
        times = times_to_reach(rows, accuracy)
        problems = {problem for each in times.values() for problem in each}
        best = {p: min(each.get(p, math.inf) for each in times.values()) for p in problems}
        for (backend, mode), each in times.items():
            ratios = sorted(time / best[p] for p, time in each.items() if math.isfinite(time))
            shares = np.arange(len(ratios) + 1) / len(problems)
            ax = axes[modes.index(mode) * len(accuracies) + column]
            look = looks[backend] | {"markevery": [len(ratios)] if ratios else []}
            ax.step([1, *ratios, 1e12], [*shares, shares[-1]], where="post", **look)
            widest = max([widest, *ratios])
    axes[0].set(xscale="log", xlim=(0.95, 1.5 * widest), ylim=(-0.03, 1.03))
    return _finished(figure, looks)


def accuracy_against_time(rows: Sequence[Row]) -> Figure | None:
    ran = [row for row in rows if row.seconds > 0 and row.ended != Ending.DECLINED]
    if not ran:
        return None
    by_backend = grouped(ran, lambda row: row.backend)
    figure, axes = _panels(by_backend, 5, "seconds", "gap", height=2.1)
    looks: dict[str, Any] = {
        DRIVEN: {"color": _BLUE, "marker": "o", "markersize": 3, "alpha": 0.6, "markeredgewidth": 0},
        AS_SHIPPED: {"color": _ORANGE, "marker": "^", "markersize": 4, "alpha": 0.8, "markeredgewidth": 0},
        "false claim": {"color": _RED, "marker": "x", "markersize": 5},
    }
    looks = {label: look | {"linestyle": "none"} for label, look in looks.items()}
    for ax, runs in zip(axes, by_backend.values(), strict=True):
        for label, same in grouped(runs, lambda row: "false claim" if row.false_claim else row.mode).items():
            gaps = np.clip([row.accuracy for row in same], _LEAST_GAP, _NO_GAP)
            ax.plot([row.seconds for row in same], gaps, rasterized=len(ran) > 5000, **looks[label])
    axes[0].set(xscale="log", yscale="log", ylim=(_LEAST_GAP / 5, _NO_GAP * 5))
    axes[0].set_yticks([1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 1])
    return _finished(figure, looks)


def scaling(rows: Sequence[Row], accuracy: float) -> Figure | None:
    sizes = {row.dataset: row.n for row in rows}
    times = times_to_reach(rows, accuracy)
    if len(set(sizes.values())) < 2 or not any(math.isfinite(t) for e in times.values() for t in e.values()):
        return None
    formulations, looks = list(grouped(rows, lambda row: row.formulation)), _looks(rows)
    panels = [(mode, formulation) for mode in _modes(rows) for formulation in formulations]
    titles = [f"{formulation}, {mode}" for mode, formulation in panels]
    figure, axes = _panels(titles, min(len(formulations), 4), "n", "seconds")
    ns = sorted(set(sizes.values()))
    for (backend, mode), each in times.items():
        for formulation in formulations:
            by_size = [[t for (d, f), t in each.items() if f == formulation and sizes[d] == n] for n in ns]
            means = [geometric_mean(ts) if ts and max(ts) < math.inf else math.nan for ts in by_size]
            axes[panels.index((mode, formulation))].plot(ns, means, **looks[backend])
    axes[0].set(xscale="log", yscale="log")
    if len(ns) <= 6:
        axes[0].set_xticks(ns, [f"{n:,}" for n in ns])
    return _finished(figure, looks)


def convergence(rows: Sequence[Row]) -> Figure | None:
    recorded = [row for row in rows if len(row.history) > 1]
    if not recorded:
        return None
    by_backend, looks = grouped(recorded, lambda row: row.backend), _looks(recorded, "dataset")
    figure, axes = _panels(by_backend, 4, "seconds", "gap, by its own account")
    for ax, runs in zip(axes, by_backend.values(), strict=True):
        for row in runs:
            seconds, gaps = np.array(row.history).T
            look = looks[row.dataset] | {"markevery": [-1], "linewidth": 1}
            ax.plot(np.maximum(seconds, 1e-6), np.maximum(gaps, _LEAST_GAP), **look)
    axes[0].set(xscale="log", yscale="log")
    return _finished(figure, looks)


def _modes(rows: Sequence[Row]) -> list[str]:
    return [mode for mode in (DRIVEN, AS_SHIPPED) if any(row.mode == mode for row in rows)]


def _looks(rows: Sequence[Row], column: str = "backend") -> dict[str, dict[str, Any]]:
    """A marker repeats what each colour says."""
    return {
        name: {"color": _COLOURS[k % 20], "marker": _MARKERS[k % 11], "markersize": 4, "linewidth": 1.3}
        for k, name in enumerate(grouped(rows, lambda row: getattr(row, column)))
    }


def _panels(titles: Iterable[str], columns: int, x: str, y: str, height: float = 2.6) -> tuple[Figure, Any]:
    titles = list(titles)
    columns = min(columns, len(titles))
    lines = math.ceil(len(titles) / columns)
    figure = Figure((min(_WIDTH, 2 + 4 * columns), 0.8 + height * lines), layout="constrained")
    axes = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for ax in axes[len(titles) :]:
        ax.remove()
    for number, (ax, title) in enumerate(zip(axes, titles, strict=False)):
        ax.set_title(_short(title), fontsize=10, parse_math=False)
        ax.set_ylabel(y if number % columns == 0 else "")
        if number + columns >= len(titles):
            ax.set_xlabel(x)
            ax.tick_params(labelbottom=True)
        ax.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#e6e6e6", linewidth=0.6)
    return figure, axes[: len(titles)]


def _finished(figure: Figure, looks: dict[str, dict[str, Any]]) -> Figure:
    for axis in (figure.axes[0].xaxis, figure.axes[0].yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and (high > 30 * low or not isinstance(axis.major.locator, LogLocator)):
            axis.set_minor_locator(LogLocator(subs=()))
        elif axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    labels = [_short(label) for label in looks][:40]
    keys = [Line2D([], [], **look) for look in looks.values()][:40]
    columns = max(1, int(12 * figure.get_figwidth()) // (max(map(len, labels)) + 8))
    legend = figure.legend(keys, ["."] * len(keys), loc="outside lower center", ncols=columns, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, fontsize=9)  # set late: a legend drops names that start with _
    return figure


def _short(name: str) -> str:
    line = printable(name).replace("\n", " ")
    return line if len(line) <= 40 else f"{line[:24]}…{line[-15:]}"
