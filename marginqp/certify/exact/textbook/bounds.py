"""Bounds on the optimum from any two points, by weak duality. Every verdict on this problem is made here."""

from itertools import accumulate
from typing import NamedTuple

from flint import arb, fmpq

from marginqp.certify.exact.arithmetic import (
    BITS,
    ZERO,
    Rational,
    Scaled,
    Sparse,
    end_of,
    over_common,
    precision,
)
from marginqp.certify.exact.textbook.problem import TextbookOnData

#: Rows that miss the margin by less than 1 over this are taken to be on it, and rounded the wrong way.
_NEARLY = 10**6


class ExactPlane(NamedTuple):
    direction: Scaled
    b: Rational

    def times(self, factor: Rational) -> "ExactPlane":
        return ExactPlane(Scaled(self.direction.integers, self.direction.factor * factor), self.b * factor)


def is_feasible(problem: TextbookOnData, c: Sparse) -> bool:
    caps, y = problem.caps, problem.y
    in_box = all(y[i] * value >= 0 and (caps[i] is None or abs(value) <= caps[i]) for i, value in c.items())
    return in_box and not (problem.statement.intercept and sum(c.values()))


def dual_value(problem: TextbookOnData, c: Sparse) -> Rational | None:
    """A lower bound on the optimum, or None if c is not feasible."""
    if not is_feasible(problem, c):
        return None
    space, scaled = problem.space, Scaled.of(c)
    half_norm = space.squared_norm(space.direction(scaled)) / 2
    if problem.statement.loss == "hinge":
        return scaled.factor * sum(map(abs, scaled.integers.values())) - half_norm
    with precision(BITS):
        total = arb(-half_norm)
        for i, value in c.items():
            if 0 < (share := abs(value) / problem.caps[i]) < 1:
                small = arb(min(share, 1 - share))
                total -= problem.caps[i] * (small * small.log() + (1 - small) * (-small).log1p())
        return end_of(total.lower())


def shortfalls(problem: TextbookOnData, plane: ExactPlane) -> tuple[list[int], int]:
    """Numerators and a denominator that give at least 1 - m_i, and exactly that in a rational space."""
    scores, factor, error = problem.space.scores(plane.direction)
    (level, slope, b), denominator = over_common([1 + error, factor, plane.b])
    return [level - y * (slope * s + b) for y, s in zip(problem.y, scores, strict=True)], denominator


def primal_value(problem: TextbookOnData, plane: ExactPlane) -> Rational | None:
    """An upper bound on the optimum, or None if the plane is not feasible."""
    if plane.b and not problem.statement.intercept:
        return None
    short, denominator = shortfalls(problem, plane)
    half_norm = problem.space.squared_norm(plane.direction) / 2
    if problem.price is None:
        return half_norm if max(short) <= 0 else None
    pairs = zip(problem.weights, short, strict=True)
    if problem.statement.loss == "hinge":
        return half_norm + problem.price * sum(weight * s for weight, s in pairs if s > 0) / denominator
    with precision(BITS):
        total, divisor = arb(0), arb(denominator)
        for weight, s in pairs:
            against = s - denominator  # -m_i
            total += weight * (max(against, 0) / divisor + (-abs(against) / divisor).exp().log1p())
        return end_of((half_norm + problem.price * total).upper())


def best_intercepts(problem: TextbookOnData, direction: Scaled) -> tuple[Rational, Rational]:
    """The interval of b with the least hinge loss; for the hard margin, midway between the classes."""
    if not problem.statement.intercept:
        return ZERO, ZERO
    scores, factor, _ = problem.space.scores(direction)
    pairs = list(zip(problem.y, scores, strict=True))
    if problem.statement.hard:
        middle = -factor * (min(s for y, s in pairs if y > 0) + max(s for y, s in pairs if y < 0)) / 2
        return middle, middle
    # The loss falls at the rate of the positive class's weight, and each row's kink adds that row's weight.
    slope, denominator = int(factor.p), int(factor.q)
    kinks = sorted(zip((y * denominator - slope * s for y, s in pairs), problem.weights, strict=True))
    falling = sum(weight for y, weight in zip(problem.y, problem.weights, strict=True) if y > 0)
    passed = enumerate(accumulate(weight for _, weight in kinks))
    at, total = next((at, total) for at, total in passed if total >= falling)
    return fmpq(kinks[at][0], denominator), fmpq(kinks[at + (total == falling)][0], denominator)


def best_plane(problem: TextbookOnData, direction: Scaled) -> tuple[ExactPlane, Rational] | None:
    """A feasible plane along `direction` for the hinge or the hard margin, and its value."""
    plane = ExactPlane(direction, sum(best_intercepts(problem, direction)) / 2)
    short, denominator = shortfalls(problem, plane)
    if problem.statement.hard:
        worst, options = max(short), []
    else:  # at a large C, stretching the plane is cheaper than paying for its rounding
        worst, options = max((s for s in short if 0 < s * _NEARLY < denominator), default=0), [plane]
    if worst < denominator and (worst or not options):
        options.append(plane.times(fmpq(denominator, denominator - worst)))
    valued = [(option, value) for option in options if (value := primal_value(problem, option)) is not None]
    return min(valued, key=lambda pair: pair[1], default=None)


def hulls_meet(problem: TextbookOnData, c: Sparse) -> bool:
    """Whether c is a feasible ray of the hard dual along which w stays 0."""
    space = problem.space
    if not (problem.statement.hard and any(c.values()) and is_feasible(problem, c)):
        return False
    if space.error:  # RBF features are independent, so only copies of one point can cancel
        return not sum(c.values()) and all(space.points[i] == space.points[min(c)] for i in c)
    return not space.squared_norm(space.direction(Scaled.of(c)))
