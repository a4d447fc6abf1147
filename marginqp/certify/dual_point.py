"""From a solver's multipliers to a point that is feasible for the dual."""

from dataclasses import dataclass, replace

import numpy as np

from marginqp.certify.compensated import combination, dot, residuals
from marginqp.core.arrays import EPS, Dense, Index, Vector, dense, power_of_two
from marginqp.core.structure import StatedDual
from marginqp.data.sample import Sample
from marginqp.results.certificate import Check

#: The largest system that is solved to refine a tail.
MAX_TAIL_CELLS = 4_000_000


@dataclass(frozen=True)
class DualPoint:
    """`alpha` plus a tail below its rounding, left unevaluated, so that the equalities hold in full."""

    alpha: Vector
    tail_rows: Index
    tail: Vector
    #: How far the solver's own multipliers were from feasible.
    feasibility: Check

    def weight_vector(self, sample: Sample) -> tuple[Vector, Vector]:
        """sum_i alpha_i y_i x_i, and the magnitude of its terms."""
        support = np.flatnonzero(self.alpha)
        rows = np.concatenate([support, self.tail_rows])
        return combination(sample.X, rows, np.concatenate([self.alpha[support], self.tail]) * sample.y[rows])

    def refined(self, sample: Sample, stated: StatedDual, missing: Vector) -> "DualPoint":
        """With a tail that adds `missing` to the weight vector, if a change in the last digits can.

        When C |x|^2 passes 1e20, rounding alpha to float64 moves the dual objective by more than 1e-8.
        """
        room = _room(self.alpha, stated)
        free = np.flatnonzero(room > 1e-9 * np.abs(self.alpha))
        if not 0 < len(free) * len(missing) <= MAX_TAIL_CELLS:
            return self
        sums = [signs[free] for signs, _ in equalities(sample, stated)]
        system = np.vstack([dense(sample.X[free]).T * sample.y[free], *sums])
        units = power_of_two(np.abs(system).max(axis=1))
        wanted = np.concatenate([missing, np.zeros(len(sums))]) / units
        tail = least_change(system / units[:, None], wanted)
        for signs in sums:  # least squares meets the equalities only if it can meet everything
            tail -= signs * (signs @ tail) / max(float(signs @ signs), 1.0)
        if (np.abs(tail) > np.minimum(room[free] / 2, 1e-6 * np.abs(self.alpha).max())).any():
            return self
        return replace(self, tail_rows=np.append(self.tail_rows, free), tail=np.append(self.tail, tail))


def least_change(system: Dense, wanted: Vector) -> Vector:
    """The shortest x with system @ x nearest to `wanted`, refined once for badly conditioned rows."""
    inverse = np.linalg.pinv(system, rcond=1e-14)
    x = inverse @ wanted
    return x + inverse @ residuals(wanted, np.ascontiguousarray(system), x, 0.0)


def equalities(sample: Sample, stated: StatedDual) -> list[tuple[Vector, float]]:
    """Pairs (signs, total) with signs.alpha = total. No row is in two of them."""
    if stated.class_total is not None:
        return [(np.where(sample.y == sign, sign, 0.0), sign * stated.class_total) for sign in (1.0, -1.0)]
    return [(sample.y, 0.0)] if sample.intercept else []


def feasible_point(given: Vector, sample: Sample, stated: StatedDual, tol: float) -> DualPoint | None:
    """`given`, moved into the box and onto the equalities. None if the two do not meet."""
    alpha = np.minimum(np.maximum(given, stated.lower), stated.upper)
    outside = np.abs(alpha - given)
    residual, tail_rows, tail = outside.sum(), [], []
    for signs, total in equalities(sample, stated):
        surplus = dot(signs, alpha, less=total)
        residual += abs(surplus)
        for _ in range(3):  # moving alpha rounds it again
            if abs(surplus) <= 4 * EPS * np.abs(alpha).max() * np.sqrt(len(alpha)):
                break
            shares = _givers(alpha, signs * np.sign(surplus), abs(surplus), stated)
            if shares is None:
                return None
            alpha = np.clip(alpha - signs * shares * (surplus / shares.sum()), stated.lower, stated.upper)
            surplus = dot(signs, alpha, less=total)
        if surplus:
            shares = _givers(alpha, signs * np.sign(surplus), abs(surplus), stated)
            if shares is not None:  # otherwise the box meets the equality in one point, up to rounding
                tail_rows.append(np.argmax(shares))
                tail.append(-surplus * signs[tail_rows[-1]])
    feasibility = Check.over_rows(residual, np.abs(given).sum(), tol, outside, sample.rows)
    return DualPoint(alpha, np.array(tail_rows, dtype=np.intp), np.array(tail, dtype=float), feasibility)


def _room(alpha: Vector, stated: StatedDual) -> Vector:
    return np.minimum(np.minimum(alpha - stated.lower, stated.upper - alpha), np.abs(alpha))


def _givers(alpha: Vector, pull: Vector, amount: float, stated: StatedDual) -> Vector | None:
    """How much each row can take off pull.alpha: rows inside the box if they suffice, as they cost least."""
    if (inside := _room(alpha, stated) * np.abs(pull)).sum() >= amount:
        return inside
    if (toward_zero := np.maximum(alpha * pull, 0)).sum() >= amount * (1 - 1e-12):
        return toward_zero
    anywhere = np.minimum(np.where(pull > 0, alpha - stated.lower, stated.upper - alpha), amount) * np.abs(
        pull
    )
    return anywhere if anywhere.sum() >= amount * (1 - 1e-12) else None
