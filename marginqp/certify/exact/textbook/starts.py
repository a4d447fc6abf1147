"""Exactly feasible points from floating-point answers, however poor."""

import math
import time

import numpy as np

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, Scaled, Sparse, as_integers, rational
from marginqp.certify.exact.textbook.bounds import ExactPlane
from marginqp.certify.exact.textbook.problem import TextbookOnData
from marginqp.core.arrays import Vector, first_equal_row
from marginqp.results.solution import Solution

#: A multiplier this near a bound, or a margin this far from 1, is read as "at the bound".
_NEAR_BOUND, _OFF_MARGIN = 1e-11, 1e-4


def usable(values: Vector | None, size: int) -> bool:
    return values is not None and np.shape(values) == (size,) and bool(np.isfinite(values).all())


def multipliers(problem: TextbookOnData, alpha: Vector | None) -> Sparse:
    """The positive entries of `alpha`, which runs over the input's rows."""
    if alpha is None or not usable(alpha, problem.data.n):
        return {}
    return {i: rational(value) for i, value in enumerate(alpha[problem.rows].tolist()) if value > 0}


def at_bounds(problem: TextbookOnData, solution: Solution) -> Sparse:
    """The solution's multipliers, with those that stand for 0 or for their cap put there exactly."""
    alpha = multipliers(problem, solution.alpha)
    margins = [1.0] * problem.n
    if solution.margins is not None and solution.status.certified:
        margins = solution.margins[problem.rows].tolist()
    near = rational(_NEAR_BOUND)
    for i, value in list(alpha.items()):
        cap = problem.caps[i]
        if margins[i] > 1 + _OFF_MARGIN:
            del alpha[i]
        elif cap is not None and (margins[i] < 1 - _OFF_MARGIN or cap - value < near * cap):
            alpha[i] = cap
    return alpha


def dual_point(problem: TextbookOnData, alpha: Sparse) -> Sparse:
    """A feasible c = alpha y near the given positive alpha."""
    caps, y = problem.caps, problem.y
    alpha = {i: value if caps[i] is None else min(value, caps[i]) for i, value in alpha.items()}
    surplus = sum(y[i] * value for i, value in alpha.items()) if problem.statement.intercept else 0
    if surplus:
        heavy, surplus = (1 if surplus > 0 else -1), abs(surplus)

        def room(i: int) -> Rational:
            return alpha[i] if caps[i] is None else min(alpha[i], caps[i] - alpha[i])

        # A row well inside the box is on the margin, where a small change costs nothing to first order.
        roomiest = max(alpha, key=room)
        if room(roomiest) > surplus:
            alpha[roomiest] -= heavy * y[roomiest] * surplus
        else:
            for i in sorted((i for i in alpha if y[i] == heavy), key=room, reverse=True):
                taken = min(alpha[i], surplus)
                alpha[i], surplus = alpha[i] - taken, surplus - taken
    return {i: y[i] * value for i, value in alpha.items() if value}


def given_plane(problem: TextbookOnData, solution: Solution, c: Sparse) -> ExactPlane:
    """The solution's (w, b), with w = sum_i c_i phi(x_i) where it has no w."""
    classifier = solution.classifier
    if classifier is None or not usable(solution.w, problem.data.d):
        b = solution.b if problem.statement.intercept else None
        return ExactPlane(
            problem.space.direction(Scaled.of(c)), rational(b) if b and math.isfinite(b) else ZERO
        )
    used = np.flatnonzero(classifier.coefficients)
    integers, factor = as_integers(classifier.coefficients[used])
    w = Scaled(dict(zip(used.tolist(), integers, strict=True)), factor)
    if not problem.statement.intercept or not math.isfinite(classifier.offset):
        return ExactPlane(w, ZERO)
    # `solution.b` is rounded at the size of w.origin, which may dwarf the margin.
    moved = used[classifier.origin[used] != 0].tolist()
    shift = sum(w.integers[j] * rational(classifier.origin[j]) for j in moved)
    return ExactPlane(w, rational(classifier.offset) - factor * shift)


def contradiction(problem: TextbookOnData) -> Sparse:
    """c on one point that has both labels, or nothing."""
    first, y = first_equal_row(problem.data.features[problem.rows]).tolist(), problem.y
    points = problem.space.points  # Fractions may differ where their floats do not
    clashes = ((i, j) for i, j in enumerate(first) if y[i] != y[j] and points[i] == points[j])
    return next(({i: y[i] * ONE, j: y[j] * ONE} for i, j in clashes), {})


def nearest_hull_points(problem: TextbookOnData, solution: Solution, time_limit: float) -> Sparse:
    """Weights of the two hulls' nearest points, in floating point: a witness, or near the support."""
    from marginqp.certify.separability import HullSystem

    sample = solution.sample
    found = HullSystem(sample.X, sample.y, sample.intercept).nearest(time.perf_counter() + time_limit)
    if found is None:
        return {}
    return {
        int(i): rational(weight) for i, weight in zip(found.rows, found.weights, strict=True) if weight > 0
    }
