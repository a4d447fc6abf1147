"""The audit of many plain forms in one compiled call. Trusted.

In a *plain* form, row i has one piecewise linear-quadratic loss of s_i = level_i - y_i (f_i + b), which is no
constraint, and the dual has the one equality y.a = 0. Problem p has the rows from edges[p] to edges[p + 1].

The bounds and checks are those of `primal`, `dual` and `checker`, as loops over single numbers: for a small
problem, their calls to NumPy would take longer than the solve. Nothing is repaired here. An answer that fails
goes to the general audit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.certify.compensated import add_rows, expansion, subtract_products, total_at_most
from marginqp.certify.composite.checker import (
    KINK_RADII,
    NO_SLACKS,
    NO_W,
    complementarity_scale,
    outward,
    stationarity_floor,
)
from marginqp.certify.composite.primal import ROUNDING_ALLOWANCE
from marginqp.certify.kernel.arithmetic import SAFETY_FACTOR, TINY, exact_sum
from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.results.certificate import Certificate, Check

#: The columns of an audit. The objectives have no allowance for rounding; the bounds have.
LOWER, UPPER, PRIMAL, DUAL, SQUARED_NORM, WORST = range(6)
#: Then the residual and scale of stationarity, those of complementary slackness, and y.a over sum |a|.
_DISTANCE, _LENGTH, _PRODUCTS, _SCALE, _REPAIR, COLUMNS = range(6, 12)
#: The columns of `norms`: bounds on |w|^2 and on |w(a)|^2, |w - w(a)|, a bound on each support vector's
#: |x|^2, and the length of the magnitudes that add up to w(a).
_W_SQUARED, _DUAL_W_SQUARED, _W_DISTANCE, _X_SQUARED, _W_MAGNITUDE = range(5)


@compiled()
def linear_scores(
    edges: Index, values: Vector, factors: Vector, w: Dense, scores: Dense, norms: Dense
) -> None:
    """Fills in X w and its error bound as the two rows of `scores`, and the `norms` of each problem.

    w(a) is X' factors. It takes the place of a w that is 0.
    """
    d = w.shape[1]
    for p in range(len(edges) - 1):
        first, n, given = edges[p], edges[p + 1] - edges[p], False
        X, starts, rows = values[first * d :], np.empty(n + 1, np.intp), np.empty(n, np.intp)
        combined, used, count = np.zeros((3, d)), np.empty(n), 0
        for i in range(n + 1):
            starts[i] = i * d
        for i in range(n):
            rows[count], used[count] = i, factors[first + i]
            count += used[count] != 0
        add_rows(X, starts, None, rows[:count], used, combined)
        size = 0.0
        for j in range(d):
            given, size = given or w[p, j] != 0, size + combined[2, j] ** 2
        squares, dual_squares, negated = np.empty(d), np.empty(d), np.empty(d)
        apart = longest = 0.0
        for j in range(d):
            total = combined[0, j] + combined[1, j]
            w[p, j] = w[p, j] if given else total
            squares[j], negated[j] = w[p, j] ** 2, -w[p, j]
            apart += (w[p, j] - total) ** 2
            dual_squares[j] = (abs(total) * (1 + 2 * EPS) + 4 * ((n + 2) * EPS) ** 2 * combined[2, j]) ** 2
        sums = np.zeros((3, n))
        subtract_products(X, starts, None, negated, None, sums, np.intp(0), n)
        for i in range(n):
            scores[0, first + i] = sums[0, i] + sums[1, i]
            scores[1, first + i] = sums[2, i] + EPS * abs(scores[0, first + i])
            if factors[first + i] != 0:
                length = 0.0
                for value in X[i * d : (i + 1) * d]:
                    length += value * value
                longest = max(longest, length)
        norms[p, _W_SQUARED] = total_at_most(squares)
        norms[p, _DUAL_W_SQUARED] = total_at_most(dual_squares) * (1 + 4 * EPS)
        norms[p, _W_DISTANCE] = math.sqrt(apart)
        norms[p, _X_SQUARED] = longest * (1 + (d + 2) * EPS)
        norms[p, _W_MAGNITUDE] = math.sqrt(size)


@compiled()
def kernel_norms(edges: Index, factors: Vector, scores: Dense, longest: float, norms: Dense) -> None:
    """As `linear_scores` gives them, from the scores of w = sum_i factors_i phi(x_i)."""
    for p in range(len(edges) - 1):
        terms, error = np.empty(edges[p + 1] - edges[p]), 0.0
        for i in range(edges[p], edges[p + 1]):
            terms[i - edges[p]] = factors[i] * scores[0, i]
            error += abs(factors[i]) * scores[1, i]
        squared_norm = total_at_most(terms) * (1 + 2 * EPS) + SAFETY_FACTOR * error
        norms[p, _W_SQUARED] = norms[p, _DUAL_W_SQUARED] = squared_norm
        norms[p, _W_DISTANCE] = norms[p, _W_MAGNITUDE] = 0.0
        norms[p, _X_SQUARED] = longest


@compiled(forceinline=True)
def _loss(s: float, lower: float, upper: float, ridge: float) -> float:
    """`Quadratic.value` of one number."""
    if ridge == 0:
        return max(lower * s, upper * s)
    a = min(max(s / ridge, lower), upper)
    return a * (s - ridge * a / 2)


@compiled()
def judge(
    edges: Index, y: Vector, losses: Dense, a: Vector, b: Vector, scores: Dense, norms: Dense, tol: float
) -> Dense:
    """A row of COLUMNS for each problem. The rows of `losses` are level, lower, upper and ridge.

    The scores are overwritten with the margins.
    """
    audits = np.empty((len(b), COLUMNS))
    for p in range(len(b)):
        first, stop, audit = edges[p], edges[p + 1], audits[p]
        # The terms of the upper bound, with |w|^2 / 2 last, and those of the lower one, negated.
        primal_terms, dual_terms = np.empty(stop - first + 1), np.empty(stop - first)
        total_loss = products = worst_product = dual_size = level_size = total_a = 0.0
        # Of the multiplier that is farthest from its bounds: that distance, and a bound on its terms' slope.
        room = slope = 0.0
        in_box, audit[WORST] = True, -1
        for i in range(first, stop):
            level, lower, upper, ridge = losses[0, i], losses[1, i], losses[2, i], losses[3, i]
            fitted, lost = exact_sum(scores[0, i], b[p])
            scores[0, i] = y[i] * fitted
            s = (level - y[i] * fitted) - y[i] * lost
            radius = (scores[1, i] + 2 * EPS * (abs(s) + abs(lost))) * (1 + 4 * EPS)
            # A convex loss is largest at an end of the enclosure.
            primal_terms[i - first] = max(
                _loss(s - radius, lower, upper, ridge), _loss(s + radius, lower, upper, ridge)
            )
            total_loss += _loss(s, lower, upper, ridge)

            conjugate = ridge * a[i] * a[i] / 2
            dual_terms[i - first] = conjugate - level * a[i]
            dual_size = dual_size + conjugate + abs(level * a[i])
            level_size += abs(a[i] * level) * (level != 1)  # a level of 1 was read with no rounding
            total_a += abs(a[i])
            in_box = in_box and lower <= a[i] <= upper
            if a[i] != 0 and min(a[i] - lower, upper - a[i]) > room:
                room = min(a[i] - lower, upper - a[i])
                slope = abs(level) + 2 * ridge * abs(a[i])

            s = 0.0 if abs(s) <= KINK_RADII * radius else s
            product = abs(_loss(s, lower, upper, ridge) + conjugate - a[i] * s)
            products += product
            if product > worst_product:
                worst_product, audit[WORST] = product, i - first

        # The multiplier with most room absorbs y.a, which is at most `repair`. w(a) moves by at most `moved`.
        repair = largest_ridge = 0.0
        for part in expansion(y[first:stop], a[first:stop]):
            repair += 2 * abs(part)
        for i in range(first, stop if repair else first):
            largest_ridge = max(largest_ridge, losses[3, i])
        moved = repair * math.sqrt(norms[p, _X_SQUARED])
        squared_norm, dual_norm = norms[p, _W_SQUARED], norms[p, _DUAL_W_SQUARED]
        dual_norm += moved * (2 * math.sqrt(dual_norm) + moved)

        primal_terms[-1] = squared_norm / 2
        primal, dual = total_at_most(primal_terms), -total_at_most(dual_terms) - dual_norm / 2
        dual_error = ROUNDING_ALLOWANCE * (dual_size + dual_norm / 2 + level_size)
        dual_error += repair * (slope + largest_ridge * repair)
        audit[LOWER] = dual - dual_error if in_box and repair <= room else -np.inf
        audit[UPPER] = primal + ROUNDING_ALLOWANCE * (primal + level_size)
        audit[PRIMAL], audit[DUAL], audit[SQUARED_NORM] = total_loss + squared_norm / 2, dual, squared_norm
        audit[_DISTANCE], audit[_PRODUCTS], audit[_REPAIR] = norms[p, _W_DISTANCE], products, repair / total_a
        audit[_LENGTH] = math.sqrt(squared_norm) + stationarity_floor(total_a, norms[p, _W_MAGNITUDE], tol)
        audit[_SCALE] = complementarity_scale(audit[UPPER], squared_norm, tol)
    return audits


@dataclass(frozen=True, eq=False)
class Certificates(Sequence[Certificate]):
    """Those of `judge`'s rows. Each is made when it is asked for, as that takes longer than its audit."""

    audits: Dense
    #: The declared objective over the composite form's.
    scale: float
    tol: float
    linear: bool
    #: For each problem, the row of the user's data with the largest product, or -1.
    worst_rows: Index

    def shares(self) -> Dense:
        """For each check that can fail and each problem, the residual as a share of what is allowed."""
        columns, tol = self.audits.T, self.tol
        return np.array(
            [
                columns[_REPAIR] / tol,
                columns[_DISTANCE] / (math.sqrt(tol) * columns[_LENGTH]),
                columns[_PRODUCTS] / (tol * columns[_SCALE]),
                # The declared objective's bounds are rounded outward.
                (np.abs(columns[UPPER] - columns[LOWER]) / columns[UPPER] + 8 * EPS) / tol,
            ]
        )

    def passed(self) -> Mask:
        lower, upper = self.audits[:, LOWER], self.audits[:, UPPER]
        clear_of_underflow = lower > TINY / min(abs(self.scale), 1.0)
        return (self.shares().max(axis=0) <= 1) & (lower <= upper) & clear_of_underflow

    def bounds(self) -> tuple[float, float]:
        """On the sum of the declared objectives."""
        lower, upper = (math.fsum(self.audits[:, side].tolist()) for side in (LOWER, UPPER))
        return self._declared(lower * (1 - EPS), upper * (1 + EPS))

    def _declared(self, lower: float, upper: float) -> tuple[float, float]:
        return outward(*sorted([self.scale * lower, self.scale * upper]))

    def __len__(self) -> int:
        return len(self.audits)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return tuple(self[each] for each in range(len(self))[number])
        audit, tol, worst = self.audits[number].tolist(), self.tol, int(self.worst_rows[number])
        lower, upper = self._declared(audit[LOWER], audit[UPPER])
        length, note = audit[_LENGTH], "" if self.linear else NO_W
        checks = {
            "primal_feasibility": Check(0.0, 1.0, tol, note=NO_SLACKS),
            "dual_feasibility": Check(audit[_REPAIR], 1.0, tol),
            "stationarity": Check(audit[_DISTANCE], length, math.sqrt(tol), note=note),
            "complementary_slackness": Check(audit[_PRODUCTS], audit[_SCALE], tol, (worst,) * (worst >= 0)),
            "duality_gap": Check(upper - lower, max(abs(lower), abs(upper)), tol),
        }
        return Certificate(lower, upper, checks)
