"""Mehrotra's predictor-corrector iteration, apart from any one problem's algebra or stopping rule."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from marginqp.core.arrays import Vector


class Step(NamedTuple):
    slack: Vector
    multiplier: Vector
    #: The change in the barrier's other variables.
    rest: Any


class Barrier(Protocol):
    """A problem whose optimum has slack * multiplier = 0, at a point where both are positive."""

    slack: Vector
    multiplier: Vector

    def factor(self) -> None:
        """Linearise at the current point. May raise `LinAlgError`."""

    def direction(self, products: Vector | float) -> Step:
        """The Newton step that clears the residuals and takes slack * multiplier to `products`."""

    def advance(self, step: Step, length: float) -> None:
        """Move every variable, the slacks and multipliers included."""


def iterate(barrier: Barrier, most: int = 200) -> Iterator[float]:
    """Take steps, yielding each one's length. Ends after `most`, or when rounding prevents another."""
    for _ in range(most):
        slack, multiplier = barrier.slack, barrier.multiplier
        try:
            barrier.factor()
        except np.linalg.LinAlgError:
            return
        # Predictor: how much of the complementarity would a pure Newton step remove?
        step = barrier.direction(0.0)
        length = 1.0
        if len(slack):
            total, length = slack @ multiplier, min(1.0, _reach(barrier, step))
            left = float((slack + length * step.slack) @ (multiplier + length * step.multiplier) / total)
            # Corrector: centre by what was left, and cancel the predictor's second-order error.
            centre = max(left, 0.0) ** 3 * total / len(slack)
            step = barrier.direction(centre - min(1.0, 2 * length) * step.slack * step.multiplier)
            length = min(1.0, (1 - min(0.05, max(left, 1e-3))) * _reach(barrier, step))
        if not length > 1e-12:
            return
        barrier.advance(step, length)
        yield length


def _reach(barrier: Barrier, step: Step) -> float:
    """The step length at which a slack or a multiplier would reach zero. NaN for a broken step."""
    fall = -np.minimum((step.slack / barrier.slack).min(), (step.multiplier / barrier.multiplier).min())
    return float(1 / np.maximum(fall, 1e-3)) if np.isfinite(fall) else 0.0
