"""From an audited point to what the user predicts with."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.data.kinds import Kind
from marginqp.results.solution import SET_INTERCEPT, Solution, Status

_BY_ROW = ("alpha", "slack", "margins")
#: A b that is computed from the scores may miss the optimal interval by this share of their size.
_B_ROUNDING = 1e-12


@dataclass(frozen=True)
class Rule:
    """What was given to `m.predicts`."""

    intercept: Callable[[Vector], Any] | None = None
    nearest_plane: bool = False


def on_own_rows(solution: Solution) -> Solution:
    """Without the further points, which only the classifier keeps. A witness of overlap needs them too."""
    given = solution.sample.given
    if given is None or solution.status == Status.NOT_SEPARABLE:
        return solution
    n = given.data.n
    cut = {name: values[:n] for name in _BY_ROW if (values := getattr(solution, name)) is not None}
    if solution.on_margin is not None:
        cut["on_margin"] = solution.on_margin[solution.on_margin < n]
    checks = {
        name: replace(check, rows=tuple(row for row in check.rows if row < n))
        for name, check in solution.certificate.checks.items()
    }
    certificate = replace(solution.certificate, checks=checks)
    return replace(solution, sample=given, certificate=certificate, further_points=True, **cut)


def with_bounded_intercept(solution: Solution) -> Solution:
    """Where every b is optimal, none of them is the classifier's. Of a half-line, the audit took the end."""
    if solution.b_interval != (-math.inf, math.inf) or solution.status != Status.OPTIMAL:
        return solution
    form = solution.composite
    if form is not None and len(form.cost) > 1 and form.groups is not None:
        return solution  # b is a mean of offsets, each at the end of its half-line, as at nu = 1
    return _without_classifier(solution, f"Every b is optimal, so there is no classifier. {SET_INTERCEPT}")


def with_intercept(solution: Solution, intercept: Callable[[Vector], Any], held: bool) -> Solution:
    """Where the problem has `held` a b of its own, only another optimal one can replace it."""
    sample, function = solution.sample, solution.classifier or solution.without_intercept
    if function is None:
        return solution
    function = replace(function, offset=0.0)
    centred = function.at_rows(sample)
    # The function of the linear kernel is measured from an origin, which the user's w.x is not.
    shift = -function.plane()[1]
    with blamed_on(intercept, "The intercept of m.predicts"):
        b = intercept(centred + shift)
    if np.shape(b) or np.asarray(b).dtype.kind not in "iuf" or not math.isfinite(b):
        raise InputError(f"The intercept of m.predicts must be one finite number, not {b!r}.")
    b, interval = float(b), solution.b_interval
    if held and interval is not None:
        rounding = _B_ROUNDING * max(abs(b), float(np.abs(centred).max()))
        if not interval[0] - rounding <= b <= interval[1] + rounding:
            return _without_classifier(
                solution,
                f"m.predicts sets b = {b:.6g}, but the problem holds b itself, and that one is not optimal. "
                "Write the problem with m.scores - m.b, or drop m.predicts.",
            )
    margins = sample.y * (centred + (b + shift))
    return replace(
        solution,
        b=b,
        b_interval=(b, b),
        margins=sample.spread(margins),
        slack=None,
        on_margin=None,
        classifier=replace(function, offset=b + shift),
        message="" if solution.status == Status.OPTIMAL else solution.certificate.summary(),
    )


def with_nearest_plane(solution: Solution) -> Solution:
    sample, planes = solution.sample, solution.classifier
    if planes is None:
        return solution
    assert planes.kind == Kind.MULTICLASS
    if sample.linear:
        squares = (planes.coefficients**2).sum(axis=0)
    else:
        squares = (planes.by_row(sample) * (planes.at_rows(sample) - planes.offset)).sum(axis=0)
    if not (squares > 0).all():
        return _without_classifier(solution, "A class has w = 0, so it has no plane to be near to.")
    return replace(solution, classifier=replace(planes, lengths=np.sqrt(squares)))


def _without_classifier(solution: Solution, why: str) -> Solution:
    gone: dict[str, Any] = dict.fromkeys(("classifier", "b", "b_interval", "slack", "margins", "on_margin"))
    return replace(solution, message=why if solution.status == Status.OPTIMAL else solution.message, **gone)
