"""Each row against its functional margin y f(x): its loss, and its multiplier."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit

from marginqp.core.arrays import Vector
from marginqp.plots import labels, layout, style
from marginqp.plots.facts import functional_margins, require_solution, verdict
from marginqp.plots.points import draw_two_classes
from marginqp.plots.style import MEDIUM, legend_entry
from marginqp.results.solution import Solution

_X_NAME = "functional margin y f(x)"
#: The area of a row's point at alpha = 0 and at the largest alpha, as multiples of the usual area.
_SMALLEST_AREA, _LARGEST_AREA = 0.4, 4.4
#: A few rows are enough to start looking for a fault.
_MOST_NAMED_ROWS = 5
#: With more curves than this, one cannot tell which of them a row should lie on.
_MOST_CURVES = 4
#: A bound that is this many times the largest multiplier is left out, as it would flatten the picture.
_FAR_BOUND = 3


def losses(solution: Solution | None = None, ax: Axes | None = None) -> Axes:
    """Draw the hinge, logistic and 0-1 losses, to show which rows decide the boundary.

    Parameters
    ----------
    solution : Solution, optional
        One for two classes. Each row is drawn on the solution's own loss, or under the curves if that is
        neither the hinge nor the logistic loss. The area of its point grows with its multiplier alpha, which
        is its weight in `w = sum alpha y x`. Without a solution, the curves are drawn alone.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    margins = np.array([-2.0, 3.0])
    if solution is not None:
        require_solution(solution, "classifier", "alpha")
        solution.data.require_two_classes("The picture of losses")
        margins = functional_margins(solution)
    ax = layout.axes(ax)
    m = np.union1d(np.linspace(min(margins.min(), -2) - 0.2, max(margins.max(), 3) + 0.2, 600), [0.0, 1.0])
    legend = [
        *ax.plot(m, _hinge(m), color=style.foreground(), ls="-", label="hinge"),
        *ax.plot(m, _logistic(m), color=style.colour(2), ls="--", label="logistic, in bits"),
        *ax.plot([m[0], 0, 0, m[-1]], [1, 1, 0, 0], color=style.colour(3), ls=":", label="0-1"),
    ]
    if solution is None:
        note = "a row's multiplier grows with the slope of its loss; beyond 1, the hinge has none"
        return layout.caption(ax, "Losses", [note], _X_NAME, "loss", legend)

    assert solution.alpha is not None
    alpha = np.abs(solution.alpha[solution.sample.rows])
    heights = np.where(solution.sample.y > 0, -0.03, -0.06) * _logistic(m[:1])
    if solution.composite is not None and solution.composite.logistic:
        heights = _logistic(margins)
    elif _is_hinge(solution):
        heights = _hinge(margins)
    smallest, largest = style.marker_area(len(alpha)) * np.array([_SMALLEST_AREA, _LARGEST_AREA])
    area = smallest + (largest - smallest) * alpha / (alpha.max() or 1.0)
    legend += draw_two_classes(ax, solution, np.column_stack([margins, heights]), area, alpha > 0)
    legend += [
        legend_entry(f"alpha = {value:.3g}", marker="o", color=style.muted(), markersize=math.sqrt(size))
        for value, size in ((alpha.max(), largest), (0, smallest))
    ]
    note = f"area shows the multiplier alpha; it is 0 on {(alpha == 0).sum():,} of {len(alpha):,} rows"
    return layout.caption(ax, solution.formulation, [f"{verdict(solution)}; {note}"], _X_NAME, "loss", legend)


def slackness(solution: Solution, ax: Axes | None = None) -> Axes:
    """Draw each row's multiplier against `y f(x)`, to check complementary slackness by eye.

    At the optimum every row lies on the curve that is drawn. If the answer is wrong, the five rows that miss
    it most are named, which helps to debug a solver.

    Parameters
    ----------
    solution : Solution
        One for two classes, from `mq.solve` or from the `solution` of an audit.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_solution(solution, "classifier", "alpha")
    solution.data.require_two_classes("The picture of slackness")
    assert solution.alpha is not None
    sample, composite, margins = solution.sample, solution.composite, functional_margins(solution)
    alpha, name = solution.alpha[sample.rows], "multiplier alpha"
    if np.ptp(sample.weights):
        alpha, name = alpha / sample.weights, "multiplier alpha per unit of weight"
    else:
        name += "" if sample.weights[0] == 1 else f", at weight {sample.weights[0]:g}"
    ax = layout.axes(ax)
    xy = np.column_stack([margins, alpha])
    legend = draw_two_classes(ax, solution, xy)
    note = "this formulation is not one loss for each row, so there is no curve to hold the rows against"
    by_row = composite is not None and composite.by_row and not solution.further_points
    if by_row and composite and (composite.quadratic or composite.logistic):
        note = "at the optimum every row lies on the curve"
        curves = _allowed_curves(solution, margins, alpha)
        look: dict[str, Any] = {"color": style.foreground(), "linestyle": "-", "lw": style.line_width(MEDIUM)}
        for curve in curves:
            ax.plot(*curve, zorder=2, gid="allowed", **look)
        legend += [legend_entry("complementary slackness", **look)] if curves else []
        note = note if curves else "each row has its own bounds, so there is no one curve"
    check = solution.certificate.checks.get("complementary_slackness")
    worst = () if check is None or check.passed else check.rows[:_MOST_NAMED_ROWS]
    named = [(xy[k], f"row {sample.rows[k]}") for k in np.flatnonzero(np.isin(sample.rows, worst))]
    if named:
        note += "; the rows that miss it most are named"
    layout.caption(ax, solution.formulation, [f"{verdict(solution)}; {note}"], _X_NAME, name, legend)
    labels.place(ax, named, xy)
    return ax


def _allowed_curves(solution: Solution, margins: Vector, alpha: Vector) -> list[tuple[Vector, Vector]]:
    """The pairs (margin, alpha) that are optimal, for each kind of row if there are few kinds."""
    composite, weights = solution.composite, solution.sample.weights
    assert composite is not None and solution.terms is not None
    unit, loss = weights if np.ptp(weights) else np.ones(len(weights)), composite.loss
    shape = [loss.lower / unit, loss.upper / unit]
    if composite.quadratic:
        shape += [
            composite.level if composite.plain else np.round(solution.terms.shortfall + margins, 9),
            loss.ridge * unit,
        ]
    distinct = np.unique(np.column_stack(shape).astype(np.float32), axis=0).astype(float)
    pad = 0.05 * (np.ptp(margins) or 1.0)
    m = np.linspace(margins.min() - pad, margins.max() + pad, 400)
    curves = []
    for lower, upper, *box in distinct if len(distinct) <= _MOST_CURVES else ():
        if not box:
            curves.append((m, upper * expit(-m)))
        elif box[1]:
            curves.append((m, np.clip((box[0] - m) / box[1], lower, upper)))
        else:  # a step, whose ends are cut off where a bound is infinite or far out of reach
            reach = 1.15 * (np.abs(alpha).max() or 1.0)
            left = min(m[0], box[0] - pad) if upper <= _FAR_BOUND * reach else box[0]
            right = max(m[-1], box[0] + pad) if lower >= -_FAR_BOUND * reach else box[0]
            top, bottom = (upper if left < box[0] else reach), (lower if right > box[0] else -reach)
            curves.append((np.array([left, box[0], box[0], right]), np.array([top, top, bottom, bottom])))
    return curves


def _is_hinge(solution: Solution) -> bool:
    composite = solution.composite
    return composite is not None and composite.hinge and bool((composite.level == 1).all())


def _hinge(m: Vector) -> Vector:
    return np.maximum(1 - m, 0)


def _logistic(m: Vector) -> Vector:
    """In base 2, where it bounds the 0-1 loss from above."""
    return np.logaddexp(0, -m) / math.log(2)
