"""Claims about the update rule that is taught as a solver for the hard margin."""

from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import Trial, hinge_of

_on_the_rule = partial(claim, topic="The classroom rule: a small subgradient step for each point in turn")

#: A step that courses use, and enough passes for it to forget its start: (1 - STEP)^(2 PASSES) is 3e-4.
STEP, PASSES = 0.01, 400


def update(w: Any, b: Any, x: Any, y: Any, step: Any) -> tuple[Any, Any]:
    if y * (w @ x + b) >= 1:
        return w - step * w, b
    return w - step * (w - y * x), b + step * y


@lru_cache(maxsize=64)
def _after(t: Trial, passes: int) -> tuple[Vector, float]:
    w, b = np.zeros(t.d), 0.0
    for x, y in list(zip(t.data.X, t.data.y.tolist(), strict=True)) * passes:
        w, b = update(w, b, x, y, STEP)
    return w, b


@claim("The problem that the classroom rule descends, on average, is the soft margin with C = 1/n")
def _rule_solves_the_hard_margin_corrected(t: Trial) -> Finding | None:
    return rule_descends_the_soft_margin.experiment(t)


@_on_the_rule(
    "The classroom rule solves the hard margin, to within 5%",
    correction=_rule_solves_the_hard_margin_corrected,
)
def rule_solves_the_hard_margin(t: Trial) -> Finding | None:
    if t.hard is None:
        return None
    w = _after(t, PASSES)[0]
    return Finding(close(w, t.hard.w, 0.05), rule_w=w, hard_margin_w=t.hard.w)


@_on_the_rule("On average the classroom rule descends the soft margin with C = 1/n")
def rule_descends_the_soft_margin(t: Trial) -> Finding | None:
    w, b = t.plane
    steps = [update(w, b, x, y, 1) for x, y in zip(t.X, t.y, strict=True)]
    dw: Any = sum(new - w for new, _ in steps) / t.n
    db = sum(new - b for _, new in steps) / t.n
    margins, change = t.margins(w, b), t.margins(dw, db)
    if (margins == 1).any():
        return None

    def objective(h: Fraction) -> Fraction:
        return (w + h * dw) @ (w + h * dw) / 2 + hinge_of(margins + h * change).sum() / t.n

    h = abs(margins - 1).min() / (2 + 2 * abs(change).max())  # short of every kink
    slope = (objective(h) - objective(-h)) / (2 * h)
    return Finding(slope == -(dw @ dw + db**2), slope=slope, minus_squared_step=-(dw @ dw + db**2))


@claim(
    "The soft margin with C = 1/n, which the rule descends, leaves some m < 1 whenever the hard margin 1 / "
    "|w| is below 1"
)
def _rule_meets_every_constraint_corrected(t: Trial) -> Finding | None:
    # With no slack, |w|^2 would be the sum of n multipliers that are each at most C.
    if t.hard is None or t.hard.squared_norm <= t.n * Fraction(1 / t.n):
        return None
    least = Trial(t.data.X, t.data.y, 1 / t.n).soft.margins.min()
    return Finding(least < 1, least_margin=least)


@_on_the_rule(
    "On separable data the classroom rule ends with every m >= 1, to within 5%",
    correction=_rule_meets_every_constraint_corrected,
)
def rule_meets_every_constraint(t: Trial) -> Finding | None:
    if t.hard is None:
        return None
    w, b = _after(t, PASSES)
    least = (t.data.y * (t.data.X @ w + b)).min()
    return Finding(least >= 0.95, least_margin=least)


@claim(
    "One pass over n points leaves |w| at most n times the step times the longest |x|, so a longer w needs "
    "more passes"
)
def _one_pass_is_enough_corrected(t: Trial) -> Finding:
    length = np.linalg.norm(_after(t, 1)[0])
    most = t.n * STEP * np.linalg.norm(t.data.X, axis=1).max()
    return Finding(length <= most, length_of_w=length, bound=most)


@_on_the_rule(
    "One pass of the classroom rule is enough, to within 5%", correction=_one_pass_is_enough_corrected
)
def one_pass_is_enough(t: Trial) -> Finding:
    once, settled = _after(t, 1)[0], _after(t, PASSES)[0]
    return Finding(close(once, settled, 0.05), w_after_one_pass=once, w_in_the_end=settled)
