"""The default score of a regression loss that charges more on one side of the fit than on the other.

Squared error is least at the mean. It would choose the value at which a quantile is fitted worst.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.data.kinds import Kind
from marginqp.results.solution import Solution
from marginqp.solving.solve import solve

#: A residual beyond any tube or Huber threshold, in units of the largest level.
_FAR = 1e9
#: Shares that agree to this many decimals are the same.
_DECIMALS = 6
#: Optima this near are the same, beyond what their certificates allow.
_SAME_OPTIMUM = 1e-6


class Asymmetry(NamedTuple):
    """The loss tau |r|^power of a target that is r above the fit, and (1 - tau) |r|^power of one below it."""

    tau: float
    #: 1 for a quantile, and 2 for an expectile.
    power: int

    def can_score(self, solution: Solution) -> bool:
        """Whether this is the whole loss of the solution's rows, with no tube or threshold nearer in."""
        form, terms, rows = solution.composite, solution.terms, solution.sample.rows
        if not 0 < self.tau < 1:  # a loss with nothing on one side would be won by a fit that is far off
            return False
        if form is None or terms is None or solution.margins is None:
            return False
        on_rows = (form.row >= 0) & ~form.loss.constraints
        declared = np.bincount(form.row[on_rows], form.loss.value(terms[1])[on_rows], len(rows))
        ours = self._losses((solution.data.y - solution.margins)[rows]) * solution.data.weights[rows]
        declared, ours = (losses / (losses.sum() or 1.0) for losses in (declared, ours))
        return np.allclose(declared, ours, rtol=0, atol=10.0**-_DECIMALS)

    def _losses(self, residuals: Vector) -> Vector:
        return np.where(residuals > 0, self.tau, 1 - self.tau) * np.abs(residuals) ** self.power

    def score(self, solution: Solution, X: Any, targets: Any, weights: Vector) -> float:
        """Minus the mean loss, since the highest score wins."""
        return -float(np.average(self._losses(targets - solution.decision_function(X)), weights=weights))


def asymmetry_of(solution: Solution) -> Asymmetry | None:
    """From the slopes of a composite form's loss far out on each side. None if they are the same."""
    form = solution.composite
    if solution.data.kind != Kind.REGRESSION or form is None or not form.quadratic:
        return None
    on_rows = (form.row >= 0) & ~form.loss.constraints
    far = _FAR * (np.abs(form.level).max() or 1.0)

    def slope(residual: float) -> float:
        with np.errstate(all="ignore"):
            return abs(float(form.unit[on_rows] @ form.loss.slope(form.unit * residual)[on_rows]))

    above, below = slope(far), slope(-far)
    tau = round(above / (above + below), _DECIMALS) if above + below else 0.5
    if tau == 0.5:
        return None
    return Asymmetry(tau, 2 if slope(2 * far) > 1.5 * above else 1)


def may_be_asymmetric(solution: Solution, options: dict[str, Any]) -> bool:
    """A loss that cannot be read is symmetric if negating the targets leaves the optimum as it is."""
    form = solution.composite
    if solution.data.kind != Kind.REGRESSION or (form is not None and form.quadratic):
        return asymmetry_of(solution) is not None
    mirrored = copy.copy(solution.data)
    mirrored.y = -mirrored.y
    one, other = solution.certificate, solve(solution.formulation, mirrored, **options).certificate
    if math.isinf(one.upper - one.lower) or math.isinf(other.upper - other.lower):
        return True
    return max(one.lower, other.lower) - min(one.upper, other.upper) > _SAME_OPTIMUM * abs(one.upper)
