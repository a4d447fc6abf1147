"""Sequences of answers: along C, and along a solver's steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from marginqp.core.arrays import EPS, Vector
from marginqp.core.errors import InputError
from marginqp.plots import style, views
from marginqp.plots.multipliers import margins_of
from marginqp.plots.style import GREY, INK, key
from marginqp.results.solution import Solution

_NAMED_WEIGHTS = 7


def path(result: Any, ax: Axes | None = None, *, show: str = "errors") -> Axes:
    """What changes along a path in C, as `mq.path` returns it.

    Parameters
    ----------
    show
        "errors": the share of rows that are misclassified or support vectors, with the margin on a
        second scale. "weights": each entry of w.
    """
    if not (isinstance(result, Sequence) and len(result) and hasattr(result, "C")):
        raise InputError(f"Expected a path, not {type(result).__name__}. Pass what mq.path returns.")
    if show not in ("errors", "weights"):
        raise InputError(f'show must be "errors" or "weights", not {show!r}.')
    order = np.argsort(result.C)
    C, solutions = np.asarray(result.C)[order], [result[k] for k in order]
    if show == "weights" and not result[0].sample.linear:
        raise InputError('With a kernel there is no w. Use show="errors".')
    ax = style.axes(ax)
    ax.set_xscale("log")
    if show == "weights":
        keys = _draw_weights(ax, C, solutions)
    else:
        cv_error = result.cv_error  # type: ignore[attr-defined]
        keys = _draw_errors(ax, C, solutions, None if cv_error is None else cv_error[order])
    for name, words, dashes in (("best_C", "best C", "-"), ("hard_C", "hard margin from C", ":")):
        value = getattr(result, name)
        if value is not None and C[0] <= value <= C[-1] and np.isfinite(value):
            keys.append(ax.axvline(value, color=GREY, lw=1, ls=dashes, label=f"{words} = {value:.3g}"))
    doubtful = np.array([not solution.status.certified for solution in solutions])
    note = f"all {len(C)} solutions certified"
    if doubtful.any():
        note = f"{doubtful.sum()} of {len(C)} solutions NOT CERTIFIED"
        cross: dict[str, Any] = {
            "marker": "x",
            "ls": "none",
            "color": INK,
            "clip_on": False,
            "label": "not certified",
        }
        keys += ax.plot(C[doubtful], np.zeros(doubtful.sum()), transform=ax.get_xaxis_transform(), **cross)
    if np.isinf(C).any():
        note += "; C = inf is off the scale"
    title = f"{result[0].formulation.name} along C"
    return style.caption(
        ax, title, [note], "C", "entries of w" if show == "weights" else "share of rows", keys
    )


def _draw_errors(ax: Axes, C: Vector, result: list[Solution], cv_error: Vector | None) -> list[Any]:
    def training_error(s: Solution) -> float:
        return float(np.average(margins_of(s) <= 0, weights=s.sample.weights))

    shares: dict[str, Any] = {
        "support vectors": [np.nan if s.support is None else len(s.support) / s.sample.n for s in result],
        "training error": [np.nan if s.classifier is None else training_error(s) for s in result],
        "cross-validated error": cv_error,
    }
    keys = [
        ax.plot(C, values, marker=".", label=name, **style.series(number))[0]
        for number, (name, values) in enumerate(shares.items())
        if values is not None
    ]
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
    margins = np.array([s.margin or np.nan for s in result])
    if np.isfinite(margins).any():
        right = ax.twinx()
        right.set(yscale="log", ylabel="margin 1 / |w|")
        right.spines["top"].set_visible(False)
        keys += right.plot(C, margins, color=INK, lw=1, ls=(0, (6, 2)), label="margin (right scale)")
    return keys


def _draw_weights(ax: Axes, C: Vector, result: list[Solution]) -> list[Any]:
    sample = result[0].sample
    W = np.array([np.full(sample.data.d, np.nan) if s.w is None else s.w for s in result])
    spread = sample.data.scaling.spread if sample.data.scaling else 1.0  # so that units do not decide
    order = np.argsort(-np.abs(np.nan_to_num(W)).max(axis=0) * spread, kind="stable")
    named, others = order[:_NAMED_WEIGHTS], order[_NAMED_WEIGHTS : style.CROWD]
    keys = [
        ax.plot(
            C,
            W[:, column],
            label=style.short(views.column_name(sample, column), 22),
            zorder=3,
            **style.series(number),
        )[0]
        for number, column in enumerate(named)
    ]
    if len(others):
        ax.plot(C, W[:, others], color="#BBBBBB", lw=0.6)
        keys.append(key(f"the next {len(others)}", color="#BBBBBB", linestyle="-"))
    return keys


def convergence(*solutions: Solution, ax: Axes | None = None, against: str = "seconds") -> Axes:
    """The relative gap at each step of one or more solves, which were run with `history=True`.

    The lines are each solver's own account. The star at the end is the gap that the audit found.

    Parameters
    ----------
    against
        "seconds" or "steps".
    """
    if against not in ("seconds", "steps"):
        raise InputError(f'against must be "seconds" or "steps", not {against!r}.')
    if not solutions:
        raise InputError("There is nothing to draw. Pass one or more solutions.")
    for solution in solutions:
        style.require_solution(solution)
        if not solution.history:
            raise InputError(
                f"This solve by '{solution.backend}' has no history. Solve with history=True, on one of the "
                "backends interior_point, active_set, smo or subgradient."
            )
    ax = style.axes(ax)
    problems = {str(solution.formulation) for solution in solutions}
    keys, ends = [], []
    for number, solution in enumerate(solutions):
        seconds, _, _, gap = np.array(solution.history, dtype=float).T
        x = seconds if against == "seconds" else np.arange(1.0, len(gap) + 1)
        name = solution.backend + (f": {solution.formulation}" if len(problems) > 1 else "")
        name = style.short(name, 60) + ("" if solution.status.certified else " (NOT CERTIFIED)")
        look = style.series(number)
        keys += ax.plot(
            x, np.maximum(np.abs(gap), EPS), label=name, marker="." if len(gap) <= 60 else "", **look
        )
        ax.plot(
            x[-1], max(solution.certificate.gap, EPS), "*", markersize=12, color=look["color"], gid="audit"
        )
        ends.append(x[-1])
    keys.append(key("audited gap", marker="*", markersize=10))
    check = solutions[0].certificate.checks.get("duality_gap")
    if check is not None:
        keys.append(ax.axhline(check.tolerance, color=GREY, lw=0.8, label=f"tolerance {check.tolerance:g}"))
    ax.set_yscale("log")
    if max(ends) > 20 * min(ends):
        ax.set_xscale("log")
    elif against == "steps":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = problems.pop() if len(problems) == 1 else "Convergence"
    x_name = "seconds" if against == "seconds" else "recorded steps"
    return style.caption(
        ax, title, ["lines are each solver's own account"], x_name, "relative duality gap", keys
    )
