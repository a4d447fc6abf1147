"""A dual point, and the lower bound that it gives. Trusted.

Floats seldom satisfy E'a = cost exactly. So the point is `a` plus a small `tail`, which holds further digits.
What is then left of each equality is made up by a few *absorbing* terms, with a solve in rational arithmetic.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import fmpq_mat

from marginqp.certify.compensated import combine, dot, exact_dot, total_at_most
from marginqp.certify.composite.primal import ROUNDING_ALLOWANCE, PrimalPoint
from marginqp.certify.exact.arithmetic import exact_total, of_float, rational_matrix
from marginqp.certify.kernel.arithmetic import SAFETY_FACTOR
from marginqp.certify.kernel.scores import kernel_diagonal_bound
from marginqp.core.arrays import EPS, Dense, Index, Vector
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite


@dataclass(frozen=True, eq=False)
class DualProposal:
    #: Multipliers in their box.
    a: Vector
    #: `tail[j]` is added to the multiplier of term `tail_terms[j]`.
    tail_terms: Index
    tail: Vector
    #: The terms whose multipliers may change to make the equalities exact.
    absorbing: Index


@dataclass(frozen=True, eq=False)
class DualPoint:
    a: Vector
    #: w(a), rounded. With a kernel, its coefficient on each row.
    w: Vector
    #: The magnitude of the terms that add up to each entry of `w`.
    magnitude: Vector
    #: At least |w(a)|^2.
    squared_norm: float
    #: About |w - w(a)|, for the primal point that this was made beside.
    distance: float
    #: The objective, with no allowance for rounding.
    value: float
    #: At most the optimum.
    lower: float

    @classmethod
    def of(cls, proposal: DualProposal, primal: PrimalPoint) -> "DualPoint | None":
        """None unless the proposal is shown to be feasible. `primal` lends its kernel scores."""
        problem, a = primal.problem, proposal.a
        support = np.flatnonzero(a)
        terms, amounts = np.append(support, proposal.tail_terms), np.append(a[support], proposal.tail)
        residuals = [
            exact_total([total]) - exact_total(exact_dot(column, amounts))
            for total, column in zip(problem.cost, problem.E[terms].T, strict=True)
        ]
        changes = exact_corrections(
            problem, proposal, rational_matrix(problem.E[proposal.absorbing].T), residuals
        )
        if changes is None:
            return None
        # Two floats hold each change to eps^2, which the error bound of `combine` covers.
        heads = [float(change) for change in changes.values()]
        rests = [float(change - of_float(head)) for change, head in zip(changes.values(), heads, strict=True)]
        terms = np.concatenate([terms, np.array([*changes, *changes], dtype=np.intp)])
        amounts = np.concatenate([amounts, heads, rests])

        w, magnitude, squared_norm, distance = _weight_vector(primal, terms, amounts)
        total = a + np.bincount(terms[len(support) :], amounts[len(support) :], len(a))
        total = np.minimum(np.maximum(total, problem.loss.lower), problem.loss.upper)
        # Only forms in which 0 is feasible have budgets, so a multiple of the point stays on the equalities.
        if (share := problem.loss.affordable(total + 2 * EPS * np.abs(a))) != 1:
            if not problem.zero_is_feasible:
                return None
            a, w, total = share * a, share * w, share * total
            squared_norm *= share**2 * (1 + 2 * EPS)
        gains, conjugates = problem.level * total, problem.loss.conjugate(total)
        size = float(np.abs(gains).sum() + np.abs(conjugates).sum()) + squared_norm / 2
        value = -total_at_most(conjugates - gains) - squared_norm / 2
        lower = value - ROUNDING_ALLOWANCE * size
        if not math.isfinite(lower):
            lower = -math.inf
        return cls(a, w, magnitude, squared_norm, distance, value, lower)


def exact_corrections(
    problem: Composite, proposal: DualProposal, columns: Any, residuals: list[Any]
) -> dict[int, Any] | None:
    """Exact changes to the absorbing terms with columns @ changes = residuals, if all stay in their boxes."""
    a, loss, changes = proposal.a, problem.loss, dict[int, Any]()
    if any(residuals):
        width = columns.ncols()
        joined = [
            entry for row, total in zip(columns.tolist(), residuals, strict=True) for entry in (*row, total)
        ]
        reduced, rank = fmpq_mat(len(residuals), width + 1, joined).rref()
        for row in reduced.tolist()[:rank]:
            if (pivot := next(k for k, entry in enumerate(row) if entry)) == width:  # the row says 0 = 1
                return None
            changes[int(proposal.absorbing[pivot])] = row[-1]
    moves = dict(changes)
    for k, amount in zip(proposal.tail_terms.tolist(), proposal.tail.tolist(), strict=True):
        moves[k] = moves.get(k, 0) + of_float(amount)
    for k, move in moves.items():
        bound = loss.upper[k] if move > 0 else loss.lower[k]
        if math.isfinite(bound) and abs(move) > abs(exact_total([bound, -a[k]])):
            return None
    return changes if ((loss.lower <= a) & (a <= loss.upper)).all() else None


def _weight_vector(primal: PrimalPoint, terms: Index, amounts: Vector) -> tuple[Vector, Vector, float, float]:
    """`DualPoint`'s w, magnitude, squared_norm and distance, for multipliers in these amounts."""
    problem, sample = primal.problem, primal.sample
    high, low, size = combine(problem.A, terms, amounts)
    error = ((2 * len(terms) + 2 * sample.n + 4) * EPS) ** 2  # of `combine`, relative to the magnitudes
    if sample.linear:
        rows, rest = np.flatnonzero(high), np.flatnonzero(low)
        sums = combine_points(sample, np.append(rows, rest), np.append(high[rows], low[rest]))
        if problem.G is not None:
            combine(problem.G, terms, amounts, sums)
        if not problem.by_row:  # the terms of one row may cancel
            rows = np.flatnonzero(size > 2 * np.abs(high))
            sums[2] += combine_points(sample, rows, size[rows])[2]
        w = sums[0] + sums[1]
        bound = np.abs(w) * (1 + 2 * EPS) + 4 * error * sums[2]
        apart = w - primal.w.middle
        return w, sums[2], total_at_most(bound**2), math.sqrt(apart @ apart)

    # Kernel scores are costly, so the primal's are used again if its w is within rounding of this one.
    # |w + e|^2 <= |w|^2 + 2 e.f + (sum_i |e_i| |phi_i|)^2, where w has the scores f.
    w, lengths, given = high + low, np.sqrt(kernel_diagonal_bound(sample)), primal
    farthest = float(np.abs(w - primal.w.middle) @ lengths)
    if farthest**2 > EPS * primal.squared_norm and (w != primal.w.middle).any():
        primal = primal.direction(w, 0 * primal.theta.middle)
    e = (high - primal.w.middle) + low
    e_error = 2 * EPS * (np.abs(e) + np.abs(low)) + error * size + primal.w.radius
    cross_error = float(np.abs(e) @ primal.scores.radius + e_error @ primal.scores.magnitude)
    cross = sum(dot(e, primal.scores.middle)) + SAFETY_FACTOR * cross_error
    squared_norm = (
        primal.squared_norm + 2 * cross + SAFETY_FACTOR * float((np.abs(e) + e_error) @ lengths) ** 2
    )
    apart = float((primal.w.middle - given.w.middle) @ (primal.scores.middle - given.scores.middle))
    return w, size, max(squared_norm, 0.0), math.sqrt(max(apart, 0.0))


def combine_points(sample: Sample, rows: Index, factors: Vector) -> Dense:
    """`combine` over a sample's points. Stacked ones are taken class by class."""
    if sample.copies == 1:
        return combine(sample.X, rows, factors)
    classes, rows = np.divmod(rows, sample.base.n)
    return np.hstack(
        [combine(sample.base.X, rows[classes == c], factors[classes == c]) for c in range(sample.copies)]
    )
