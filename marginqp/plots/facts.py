"""What the pictures read from a solution."""

from typing import Any

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.plots.style import shortened
from marginqp.results.solution import Solution

#: Values of y f(x) that differ by less than this share are equal. Solves at the default tol are closer.
SAME_MARGIN = 1e-6


def require_solution(solution: Any, *parts: str) -> None:
    """Refuse anything but a solution that has these attributes filled in."""
    if not isinstance(solution, Solution):
        raise InputError(f"Expected a Solution, not {type(solution).__name__}. Pass what mq.solve returns.")
    for part in parts:
        if getattr(solution, part) is None:
            raise InputError(
                f"{solution.formulation} is '{solution.status}' and has no {part} to draw. "
                f"{solution.message or 'Draw its primal form, or another picture.'}"
            )


def verdict(solution: Solution) -> str:
    return "certified" if solution.status.certified else f"NOT CERTIFIED ({solution.status})"


def class_name(solution: Solution, code: int) -> str:
    label = solution.data.classes.tolist()[code]
    return shortened(int(label) if isinstance(label, float) and label.is_integer() else label, 24)


def functional_margins(solution: Solution) -> Vector:
    """y f(x) for each row of the sample. Without classes y is 1."""
    sample = solution.sample
    if solution.margins is None:
        return sample.y * solution.decision_function(sample.data.X)[sample.rows]
    return solution.margins[sample.rows]


def margin_level(solution: Solution) -> float | None:
    """The value of y f(x) on the margins: 1 in the textbook, and rho in the nu-SVM.

    None where the rows have no one such value, as under the logistic loss, or where it cannot be told.
    """
    composite, margins = solution.composite, functional_margins(solution)
    if solution.slack is None or (composite is not None and composite.loss.smooth.all()):
        return None
    if composite is not None and composite.by_row and composite.quadratic and solution.terms is not None:
        levels = solution.terms.shortfall[: len(margins)] + margins
        level = float(np.median(levels))
        return level if np.ptp(levels) < SAME_MARGIN * level else None
    # The form does not say. But a hinge gives no multiplier to a row beyond the margin, so the furthest
    # support vector shows whether the margin is at 1.
    support, on_margin = solution.support, solution.on_margin
    if support is None or on_margin is None or solution.margins is None or not len(support):
        return None
    return 1.0 if support[solution.margins[support].argmax()] in on_margin else None


def geometric_margin(solution: Solution, level: float) -> float:
    """level / |w|, the distance from the boundary to a margin, in the space where the problem is posed."""
    assert solution.margin is not None
    # `Solution.margin` is 1 / |w|, unless the level is a variable of the problem.
    level_is_variable = solution.composite is not None and not solution.composite.level.any()
    return solution.margin if level_is_variable else solution.margin * level
