"""Sequences of answers: along a parameter, and along a solver's steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from marginqp.core.arrays import EPS, Vector
from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.plots import layout, style, views
from marginqp.plots.facts import functional_margins, require_solution
from marginqp.plots.style import MEDIUM, THIN, legend_entry
from marginqp.results.classifier import outliers
from marginqp.results.solution import Solution

#: Entries of w that get a line style and a name of their own. More could not be told apart.
_MOST_NAMED_WEIGHTS = 7
#: More lines than this would be one blur.
_MOST_DRAWN_WEIGHTS = 300
#: More steps than this would merge their dots into a thick line.
_MOST_DOTTED_STEPS = 60
#: Values that span more than this factor get a logarithmic axis. With less, its ticks are few and long.
_LOG_SCALE_RATIO = 20


def path(result: Any, ax: Axes | None = None, *, show: str = "errors") -> Axes:
    """Draw how the solution changes along a parameter such as C, to help choose its value.

    Parameters
    ----------
    result : Path
        What `mq.path` returns.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    show : {"errors", "weights"}, default "errors"
        "errors" draws the shares of rows that are misclassified and that are support vectors, with the margin
        on a second scale. In regression the errors are mean squares, on the second scale. "weights" draws
        the 300 largest entries of w, and needs the linear kernel.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not (isinstance(result, Sequence) and len(result) and hasattr(result, "parameter")):
        raise InputError(f"Expected a path, not {type(result).__name__}. Pass what mq.path returns.")
    if show not in ("errors", "weights"):
        raise InputError(f'show must be "errors" or "weights", not {show!r}.')
    parameter, values = result.parameter, result.values  # type: ignore[attr-defined]
    order = np.argsort(values)
    x, solutions = values[order], [result[k] for k in order]
    if show == "weights" and not result[0].sample.linear:
        raise InputError('With a kernel there is no w. Use show="errors".')
    ax = layout.axes(ax)
    ax.set_xscale(_scale_for(x))
    if show == "weights":
        legend = _draw_weights(ax, x, solutions)
    else:
        cv_error = result.cv_error  # type: ignore[attr-defined]
        legend = _draw_errors(ax, x, solutions, None if cv_error is None else cv_error[order])
    for name, words, dashes in (
        ("best_value", f"best {parameter}", "-"),
        ("hard_C", "hard margin from C", ":"),
    ):
        value = getattr(result, name)
        if value is not None and x[0] <= value <= x[-1] and np.isfinite(value):
            legend.append(
                ax.axvline(
                    value,
                    color=style.muted(),
                    lw=style.line_width(MEDIUM),
                    ls=dashes,
                    label=f"{words} = {value:.3g}",
                )
            )
    uncertified = np.array([not solution.status.certified for solution in solutions])
    note = f"all {len(x)} solutions certified"
    if uncertified.any():
        note = f"{uncertified.sum()} of {len(x)} solutions NOT CERTIFIED"
        cross: dict[str, Any] = {
            "marker": "x",
            "ls": "none",
            "color": style.foreground(),
            "clip_on": False,
            "label": "not certified",
        }
        legend += ax.plot(
            x[uncertified], np.zeros(uncertified.sum()), transform=ax.get_xaxis_transform(), **cross
        )
    if np.isinf(x).any():
        note += f"; {parameter} = inf is off the scale"
    title = f"{result[0].formulation.name} along {parameter}"
    return layout.caption(
        ax, title, [note], parameter, "entries of w" if show == "weights" else "share of rows", legend
    )


def _draw_errors(ax: Axes, x: Vector, result: list[Solution], cv_error: Vector | None) -> list[Any]:
    regression = result[0].data.kind == Kind.REGRESSION

    def training_error(s: Solution) -> float:
        margins = functional_margins(s)
        errors = (margins - s.data.y[s.sample.rows]) ** 2 if regression else margins <= 0
        if s.data.kind == Kind.MULTICLASS:
            errors = margins.argmin(axis=1) != s.data.codes[s.sample.rows]
        if s.data.kind == Kind.ONE_CLASS:
            errors = outliers(margins, s.b or 0.0)
        return float(np.average(errors, weights=s.sample.weights))

    word = "outliers" if result[0].data.kind == Kind.ONE_CLASS else "error"
    curves: dict[str, Any] = {
        "support vectors": [np.nan if s.support is None else len(s.support) / s.sample.n for s in result],
        f"training {word}": [np.nan if s.classifier is None else training_error(s) for s in result],
        f"cross-validated {word}": cv_error,
    }
    errors_ax = _second_scale(ax, ylabel="mean squared error") if regression else ax
    legend = [
        (errors_ax if number else ax).plot(x, values, marker=".", label=name, **style.series(number))[0]
        for number, (name, values) in enumerate(curves.items())
        if values is not None
    ]
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(bottom=-0.08 * ax.get_ylim()[1])  # keeps 0% clear of the first number on the x axis
    margins = np.array([s.margin or np.nan for s in result])
    if np.isfinite(margins).any():
        right = _second_scale(ax, yscale=_scale_for(margins[np.isfinite(margins)]), ylabel="margin")
        look = style.series(4)
        look.update(color=style.foreground(), lw=style.line_width(MEDIUM))
        legend += right.plot(x, margins, label="margin (right scale)", **look)
    return legend


def _scale_for(values: Any) -> str:
    return "log" if 0 < _LOG_SCALE_RATIO * min(values) < max(values) else "linear"


def _second_scale(ax: Axes, **settings: Any) -> Axes:
    right = ax.twinx()
    right.set(**settings)
    right.grid(False)  # it would cross the grid of the first scale
    return right


def _draw_weights(ax: Axes, x: Vector, result: list[Solution]) -> list[Any]:
    sample = result[0].sample
    # With many classes, a feature is drawn as the length of its row of w.
    planes = [s.w if s.w is None or s.w.ndim < 2 else np.linalg.norm(s.w, axis=1) for s in result]
    W = np.array([np.full(sample.data.d, np.nan) if w is None else w for w in planes])
    spread = sample.data.scaling.spread if sample.data.scaling else 1.0  # so that units do not decide
    order = np.argsort(-np.abs(np.nan_to_num(W)).max(axis=0) * spread, kind="stable")
    named, others = order[:_MOST_NAMED_WEIGHTS], order[_MOST_NAMED_WEIGHTS:_MOST_DRAWN_WEIGHTS]
    legend = [
        ax.plot(
            x,
            W[:, column],
            label=style.shortened(views.column_name(sample, column), 22),
            zorder=3,
            **style.series(number),
        )[0]
        for number, column in enumerate(named)
    ]
    if len(others):
        faint: dict[str, Any] = {
            "color": style.foreground(0.5),
            "lw": style.line_width(THIN),
            "linestyle": "-",
        }
        ax.plot(x, W[:, others], **faint)
        legend.append(legend_entry(f"the next {len(others)}", **faint))
    return legend


def convergence(*solutions: Solution, ax: Axes | None = None, against: str = "seconds") -> Axes:
    """Draw the relative duality gap at each step of some solves, to compare how fast solvers converge.

    The lines are each solver's own account. The star at the end is the gap that the audit found.

    Parameters
    ----------
    *solutions : Solution
        Each solved with `history=True`, on one of marginqp's own backends.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    against : {"seconds", "steps"}, default "seconds"
        The horizontal axis. A backend's first solve in a process includes the time to load its compiled
        code, so solve once before you compare seconds.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if against not in ("seconds", "steps"):
        raise InputError(f'against must be "seconds" or "steps", not {against!r}.')
    if not solutions:
        raise InputError("There is nothing to draw. Pass one or more solutions.")
    for solution in solutions:
        require_solution(solution)
        if not solution.history:
            raise InputError(
                f"This solve by '{solution.backend}' has no history. Solve with history=True, on one of the "
                "backends interior_point, active_set, smo or subgradient."
            )
    ax = layout.axes(ax)
    problems = {str(solution.formulation) for solution in solutions}
    legend, ends = [], []
    for number, solution in enumerate(solutions):
        seconds, _, _, gap = np.array(solution.history, dtype=float).T
        x = seconds if against == "seconds" else np.arange(1.0, len(gap) + 1)
        name = solution.backend + (f": {solution.formulation}" if len(problems) > 1 else "")
        name = style.shortened(name, 60) + ("" if solution.status.certified else " (NOT CERTIFIED)")
        look = style.series(number)
        legend += ax.plot(
            x,
            np.maximum(np.abs(gap), EPS),
            label=name,
            marker="." if len(gap) <= _MOST_DOTTED_STEPS else "",
            **look,
        )
        ax.plot(
            x[-1],
            max(solution.certificate.gap, EPS),
            "*",
            markersize=style.marker_size(2),
            color=look["color"],
            gid="audit",
        )
        ends.append(x[-1])
    legend.append(legend_entry("audited gap", marker="*", markersize=style.marker_size(2)))
    check = solutions[0].certificate.checks.get("duality_gap")
    if check is not None:
        legend.append(
            ax.axhline(
                check.tolerance,
                color=style.muted(),
                lw=style.line_width(THIN),
                label=f"tolerance {check.tolerance:g}",
            )
        )
    ax.set_yscale("log")
    if _scale_for(ends) == "log":
        ax.set_xscale("log")
    elif against == "steps":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    title = problems.pop() if len(problems) == 1 else "Convergence"
    x_name = "seconds" if against == "seconds" else "recorded steps"
    return layout.caption(
        ax, title, ["lines are each solver's own account"], x_name, "relative duality gap", legend
    )
