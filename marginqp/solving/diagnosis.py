"""What is wrong with someone's answer, in a student's terms. It explains a verdict and never changes one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth
from scipy.optimize import linprog

from marginqp.core.arrays import Vector
from marginqp.core.tables import brief
from marginqp.data.dataset import listed
from marginqp.data.kinds import Kind
from marginqp.problem.composite import Penalty
from marginqp.results.solution import Solution

#: Shares of a part's size: an error below the first is none, and one below the second is in the last digits.
_EXACT, _NEAR = 1e-9, 1e-2
#: Numbers with more decimals than this are taken as they came from a computer.
_MOST_DECIMALS = 8
#: A sentence names at most this many wrong rows.
_ROWS_NAMED = 5
#: Other optimal alphas are looked for only with at most this many rows on the margin.
_MOST_FREE_ROWS = 1000
#: The time for that search.
_MOST_SECONDS = 2.0


class GivenAnswer(NamedTuple):
    """As it was given, in the user's units and over the user's rows."""

    w: Vector | None = None
    b: Any = None
    alpha: Vector | None = None


@dataclass(frozen=True, eq=False)
class _Quantity:
    """One of w, b and alpha, beside the right value that is nearest to it."""

    given: Vector
    right: Vector
    #: Against which an error is large or small.
    size: float

    @property
    def error(self) -> float:
        return float(np.abs(self.given - self.right).max())

    @property
    def written(self) -> int | None:
        """The number of decimals that it was written with."""
        return next((k for k in range(_MOST_DECIMALS + 1) if (self.given.round(k) == self.given).all()), None)

    @property
    def rounding(self) -> float:
        """The error that writing it down accounts for. A whole number is taken as meant."""
        return 0.5 * 10.0**-self.written + _EXACT * self.size if self.written else 0.0

    @property
    def decimals(self) -> float | None:
        """To how many decimals it is right. None if it is plainly wrong."""
        if self.error <= _EXACT * self.size:
            return math.inf
        count = math.floor(-math.log10(2 * self.error))
        if self.error <= self.rounding:
            return max(self.written or 0, count)  # -0.60 arrives as -0.6
        return count if self.error <= _NEAR * self.size and count > 0 and self.factor is None else None

    @property
    def factor(self) -> float | None:
        """The number other than 1 by which the right vector was multiplied, if that is what happened."""
        if not self.right.any():
            return None
        fitted = float(self.given @ self.right / (self.right @ self.right))
        if abs(fitted - 1) < 1e-3 or (len(self.right) == 1 and abs(fitted - 1) < _NEAR) or not fitted:
            return None
        return next((c for c in (-1.0, round(fitted, 2), fitted) if c != 1 and self.is_times(c)), None)

    def is_times(self, factor: float) -> bool:
        allowed = max(self.rounding, 1e-3 * min(abs(factor - 1), abs(factor)) * np.abs(self.right).max())
        return bool(np.abs(self.given - factor * self.right).max() <= allowed)


def diagnose(given: GivenAnswer, best: Solution) -> list[str]:
    """Sentences that compare an answer which failed its audit with an optimal one."""
    for name, value in given._asdict().items():
        if value is not None and not (np.abs(value) < 1e150).all():
            return [f"{name} holds NaN or infinite values."]
    if best.data.kind == Kind.MULTICLASS:
        return _about_classes(given, best)
    parts = dict(_parts(given, best))
    decimals = {name: part.decimals for name, part in parts.items()}
    if None not in decimals.values():
        least = min((count for count in decimals.values() if count is not None), default=math.inf)
        return [] if math.isinf(least) else [f"The answer is {_right_to(least)}."]
    sentences = {
        name: f"{name} is {_right_to(count)}." for name, count in decimals.items() if count is not None
    }
    for name, explain in (("w", _about_w), ("b", _about_b), ("alpha", _about_alpha)):
        if name in parts and name not in sentences:
            sentences[name] = explain(parts, best)
    return [sentences[name] for name in sorted(parts, key=lambda name: decimals[name] is not None)]


def _about_classes(given: GivenAnswer, best: Solution) -> list[str]:
    """Of an answer for many classes only w is unique."""
    if given.w is None or best.w is None:
        return []
    part = _Quantity(given.w.ravel(), best.w.ravel(), float(np.abs(best.w).max()))
    if part.decimals is not None:
        return [f"w is {_right_to(part.decimals)}."]
    if part.factor is not None:
        return [f"w is {part.factor:.4g} times the right one."]
    label = listed(best.data.classes)[int(np.abs(given.w - best.w).max(axis=0).argmax())]
    return [f"w is off by up to {part.error:.3g}, in the class {label!r}."]


def _right_to(decimals: float) -> str:
    return "right" if math.isinf(decimals) else f"right to {decimals} decimal{'s' * (decimals != 1)}"


def _parts(given: GivenAnswer, best: Solution) -> Iterator[tuple[str, _Quantity]]:
    w, b, stretch = given.w, given.b, 1.0
    if w is not None and best.w is not None:
        if best.composite is not None and best.composite.penalty == Penalty.BALL and w.any():
            stretch = float(np.linalg.norm(w) / np.linalg.norm(best.w))  # maximin's plane comes at any scale
            as_given = _Quantity(w, best.w, 1.0)
            stretch = 1.0 if as_given.error <= as_given.rounding else stretch
        yield "w", _Quantity(w, stretch * best.w, stretch * float(np.abs(best.w).max()))
    if b is not None and best.b is not None and best.sample.intercept:
        low, high = stretch * np.array(best.b_interval or (best.b, best.b))
        yield "b", _Quantity(np.array([b]), np.clip([b], low, high), stretch * max(1.0, abs(best.b)))
    if given.alpha is not None and best.alpha is not None:
        yield (
            "alpha",
            _Quantity(given.alpha, _nearest_alpha(given.alpha, best), float(np.abs(best.alpha).max())),
        )


def _about_w(parts: dict[str, _Quantity], best: Solution) -> str:
    w = parts["w"]
    if best.composite is None and w.factor is None:  # a cone program may have several
        return f"w is not the optimal one that was found, {brief(w.right.round(10))}."
    if w.factor is None:
        return f"w should be {brief(w.right.round(10))}."
    how = "negated" if w.factor == -1 else f"scaled by {w.factor:.4g}"
    return f"w is {how}: it should be {brief(w.right.round(10))}."


def _about_b(parts: dict[str, _Quantity], best: Solution) -> str:
    b = parts["b"]
    low, high = best.b_interval or (0.0, 0.0)
    right = f"{round(b.right[0], 10) + 0:.6g}"
    if high - low > 1e-6 * b.size:
        right = f"{best.b:.6g} (or any in [{low:.6g}, {high:.6g}])"
    sentence = f"b should be {right}, not {b.given[0]:.6g}"
    if b.right[0] and (b.is_times(-1.0) or low <= -b.given[0] <= high):
        if "w" in parts and parts["w"].factor == -1:
            return f"{sentence}: it is negated too, so the classes are swapped."
        return f"{sentence}: its sign is wrong, as f(x) = w.x + b."
    if "w" in parts and (factor := parts["w"].factor) and b.is_times(factor):
        return f"{sentence}: it has the same factor as w."
    return f"{sentence}."


def _about_alpha(parts: dict[str, _Quantity], best: Solution) -> str:
    alpha = parts["alpha"]
    unsigned = alpha.given * best.data.signs
    if _Quantity(unsigned, _nearest_alpha(unsigned, best), alpha.size).decimals is not None:
        return "alpha has the labels' signs in it: give alpha, and not alpha y."
    total = alpha.given.sum()
    if best.data.kind != Kind.REGRESSION and total and alpha.right.sum():
        # Every optimal alpha has the same sum.
        alpha = replace(alpha, right=_nearest_alpha(alpha.given * (alpha.right.sum() / total), best))
    if alpha.factor is not None:
        return "alpha is negated." if alpha.factor == -1 else f"alpha is scaled by {alpha.factor:.4g}."
    alpha = replace(alpha, right=_nearest_alpha(alpha.given, best, in_few_rows=True))
    errors = np.abs(alpha.given - alpha.right)
    wrong = np.flatnonzero(errors > max(alpha.rounding, _NEAR * alpha.error))
    wrong = wrong if len(wrong) else np.flatnonzero(errors == alpha.error)
    worst = np.sort(wrong[np.argsort(-errors[wrong], kind="stable")[:_ROWS_NAMED]])
    rows = "; ".join(
        f"row {row} has {alpha.given[row]:.6g} and should have {round(alpha.right[row], 10) + 0:.6g}"
        for row in worst
    )
    more = f"; and {len(wrong) - len(worst)} more" if len(wrong) > len(worst) else ""
    return f"alpha is wrong on {len(wrong)} row{'s' * (len(wrong) > 1)}, counting from 0: {rows}{more}."


def _nearest_alpha(given: Vector, best: Solution, in_few_rows: bool = False) -> Vector:
    """The optimal alpha with the least largest error or, `in_few_rows`, the least sum of errors.

    Rows on the margin may trade their alphas, so long as w and sum alpha y stay as they are.
    """
    composite, sample = best.composite, best.sample
    assert best.alpha is not None
    if composite is None or not composite.plain or not composite.loss.kinked.all() or best.on_margin is None:
        return best.alpha
    free = np.flatnonzero(np.isin(sample.rows, best.on_margin))
    if not 1 < len(free) <= _MOST_FREE_ROWS:
        return best.alpha
    X, y, rows = sample.X[free], sample.y[free], sample.rows[free]
    K = sample.kernel(X, X) if sample.gram is None else sample.gram[np.ix_(free, free)]
    fixed = orth((K / (np.abs(K).max() or 1.0) + sample.intercept) * np.outer(y, y), rcond=1e-12).T
    count, size = len(free), float(np.abs(best.alpha).max())
    if len(fixed) == count or not size:
        return best.alpha
    # The variables are the step from the best alpha, in units of its size, and bounds on the errors left.
    own, identity = best.alpha[rows], sp.eye_array(count)
    errors = identity if in_few_rows else sp.csr_array(np.ones((count, 1)))
    wanted, extra = (given[rows] - own) / size, errors.shape[1]
    room = (np.column_stack([composite.loss.lower[free], composite.loss.upper[free]]) - own[:, None]) / size
    found = linprog(
        np.append(np.zeros(count), np.ones(extra)),
        sp.block_array([[identity, -errors], [-identity, -errors]]),
        np.append(wanted, -wanted),
        np.hstack([fixed, np.zeros((len(fixed), extra))]),
        np.zeros(len(fixed)),
        [*room, *[(0, None)] * extra],
        options={"time_limit": _MOST_SECONDS},
    )
    nearest = best.alpha.copy()
    nearest[rows] += size * found.x[:count] if found.success else 0.0
    return nearest
