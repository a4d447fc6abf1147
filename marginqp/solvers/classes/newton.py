"""The method of multipliers for many classes, with semismooth Newton steps.

    minimise  |w|^2 / 2 + sum_i loss_i(s_i),    s_ic = level_ic - f_y(x_i) + f_c(x_i)

Each round minimises the augmented Lagrangian, in which the loss of a row is smoothed over a width of
multiplier / step, and takes the slopes of the smoothed losses as its next multipliers. Only the terms whose
multipliers are free to move have curvature, so a Newton step is a primal-dual active-set step. Free
intercepts are the weights of a large constant feature, whose penalty is centred anew in each round.
"""

import math
import time
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from marginqp.core.arrays import Dense, Index, Mask, Vector, sums_by
from marginqp.core.lapack import cholesky
from marginqp.core.progress import report
from marginqp.problem.classes import ClassTables
from marginqp.solvers.classes import rows as class_rows
from marginqp.solvers.classes.spaces import ClassFeatures, ClassIterate, ClassSpace, measured

_MOST_ROUNDS, _MOST_STEPS = 60, 200
#: The largest system that is factored.
_MOST_ORDER = 5000
#: The step grows by this factor in each round, or by the second after a round of many Newton steps.
_GROWTH, _SLOW_GROWTH, _MANY_STEPS = 5.0, 2.0, 20
#: Conjugate gradients cut the residual to this share, in so many iterations where nothing can be factored.
_RESIDUAL, _MOST_ITERATIONS = 0.03, 1000


def _constant_feature(problem: ClassTables, mean_square: float) -> float:
    """The feature whose weights are the intercepts. `mean_square` is the mean K(x, x)."""
    if problem.b_penalty:
        return problem.b_penalty**-0.5
    return math.sqrt(100 * max(mean_square, 1 / _typical_multiplier(problem, math.inf)))


def _typical_multiplier(problem: ClassTables, most: float) -> float:
    """That of a term whose shortfall is 1, up to `most`."""
    held = problem.upper > 0
    return min(float(np.minimum(problem.upper[held], 1 / problem.ridge[held]).mean()), most)


def rounds(
    problem: ClassTables, space: ClassSpace, mean_square: float, start: tuple[Dense, Vector], deadline: float
) -> Iterator[ClassIterate]:
    """The point after each round, from the multipliers and intercepts of `start`."""
    space.constant = _constant_feature(problem, mean_square)
    (a, b), free_b, held = start, problem.b_penalty == 0, problem.upper > 0
    w = space.combination(class_rows.coefficients(a, problem.labels))
    b, w[-1] = b * free_b, w[-1] * (not free_b)
    unit = np.abs(problem.level).max() or 1.0
    step = _GROWTH * _typical_multiplier(problem, 10 * unit / (mean_square or 1e-100)) / unit
    lagrangian, last_move = _Lagrangian(problem, space, deadline), math.inf
    for _ in range(_MOST_ROUNDS):
        s = class_rows.shortfalls(problem.level, space.scores(w) + b, problem.labels)
        # Where a sum is at its limit, only the differences of the shortfalls count, and step * s would round
        # them. So they are lowered, as far as is safe given how far the last round moved them.
        highest = np.where(held, s, -np.inf).max(axis=1)
        lowering = np.maximum(highest - 100 * last_move - 10 * problem.budget / step, 0)[:, None] * held
        before = lagrangian.steps
        a, w, lowered, gradient = lagrangian.minimised(a, step, w, s - lowering)
        last_move = np.abs(lowered - (s - lowering)).max() or last_move
        gradient[-1] *= not free_b
        squared_error = abs(space.dot(gradient, gradient))
        point = measured(problem, space, a, w.copy(), b, lowered + lowering, squared_error, mean_square)
        if free_b:
            b, w[-1] = point.b, 0
        report(f"method of multipliers, step {lagrangian.steps:,}, gap {point.error:.0e}")
        yield point._replace(method="method of multipliers", steps=lagrangian.steps)
        step *= _GROWTH if lagrangian.steps - before < _MANY_STEPS else _SLOW_GROWTH


class _Lagrangian:
    """Minimises the augmented Lagrangian of one round after another."""

    def __init__(self, problem: ClassTables, space: ClassSpace, deadline: float) -> None:
        self.problem, self.space, self.deadline = problem, space, deadline
        self.newton, self.steps = _NewtonSystem(space), 0
        #: Whether each row's sum is at its limit, at the latest multipliers.
        self.binds: Mask | None = None

    def minimised(self, centre: Dense, step: float, w: Dense, s: Dense) -> tuple[Dense, Dense, Dense, Dense]:
        """From w and its shortfalls: the next multipliers, w, its shortfalls, and the gradient there."""
        space, labels, limits = self.space, self.problem.labels, self.problem.limits
        guess = None if self.binds is None else self._same_face(centre, step, w, s)
        previous = math.inf
        for taken in range(_MOST_STEPS + 1):
            a, self.binds = class_rows.multipliers(centre, s, step, limits)
            gradient = space.residual(w, class_rows.coefficients(a, labels))
            squared, moved = space.dot(gradient, gradient), float(np.vdot(a - centre, a - centre)) / step
            moved += float(w[-1] @ w[-1]) if self.problem.b_penalty == 0 else 0.0
            stalled = previous / 4 < squared < 1e-13 * space.dot(w, w)  # a whole step left only rounding
            # Rockafellar's rule: the gradient need only be small against the move in the multipliers.
            accurate = not squared > moved / 2
            if accurate or stalled or taken == _MOST_STEPS or time.perf_counter() > self.deadline:
                break
            direction = guess
            if taken or direction is None or space.dot(gradient, direction) >= 0:
                direction = self.newton.direction(self._free(a, step), gradient)
            slope, curvature = space.dot(gradient, direction), space.dot(direction, direction)
            if not slope < -1e-30 * space.dot(w, w):
                break
            change = class_rows.shortfalls(0 * s, space.scores(direction), labels)
            length = class_rows.step_length(centre, s, change, a, step, limits, slope, curvature)
            if not length:
                break
            w, s, self.steps = w + length * direction, s + length * change, self.steps + 1
            previous = squared if length > 0.5 else math.inf
        return a, w, s, gradient

    def _free(self, a: Dense, step: float) -> tuple[Index, Dense]:
        return class_rows.free_directions(a, self.binds, step, self.problem.labels, self.problem.limits)

    def _same_face(self, a: Dense, step: float, w: Dense, s: Dense) -> Dense:
        """The step that ends a round if the same multipliers stay free as in the last.

        The round's own first multipliers are a poor guide to that, since the larger step throws them outward.
        """
        free = self._free(a, step)
        change = class_rows.curvature_times(*free, s - self.problem.ridge * a)
        coefficients = class_rows.coefficients(a, self.problem.labels) - change
        return self.newton.direction(free, self.space.residual(w, coefficients))


def _costs(space: ClassSpace, product: float, m: int, k: int) -> tuple[float, float, float]:
    """Of a Newton step with m free directions: in w, in the terms, and for each conjugate gradient.

    The unit is a multiply-add in a matrix product, and a call of NumPy costs about a million.
    """
    order = math.inf if space.width is None else space.width * k
    by_weights = m * order * (order / 2 + 50) + order**3 / 5 if order <= _MOST_ORDER else math.inf
    by_terms = m**2 * (m / 5 + 150) if m <= _MOST_ORDER else math.inf
    return by_weights, by_terms, 6 * product * k + 200 * k * (space.width or 2 * min(m, space.n)) + 1e6


def finishing_cost(space: ClassSpace, a: Dense, problem: ClassTables) -> float:
    """About what `rounds` would take from multipliers that are near the optimum, in the unit of `_costs`."""
    free = (a > 0) & (a < problem.upper)
    share = np.count_nonzero(free.any(axis=1)) / len(a)
    product = space.cost * (share if space.width else share**2)
    by_weights, by_terms, iteration = _costs(space, product, int(free.sum()), a.shape[1])
    return 15 * (min(by_weights, by_terms, 100 * iteration) + 4 * space.cost * a.shape[1] + 5e6)


class _NewtonSystem:
    """Solves (I + Z'Z) d = -g, where Z has the row v (x) phi(x_i) for each free direction."""

    def __init__(self, space: ClassSpace) -> None:
        self.space = space
        #: What conjugate gradients last took, or are thought to need.
        self.iterations = 0.0

    def direction(self, free: tuple[Index, Dense], gradient: Dense) -> Dense:
        rows, vectors = free
        if not len(rows):
            return -gradient
        held, at = np.unique(rows, return_inverse=True)
        part, points, g = self.space.within(held, gradient)
        by_weights, by_terms, iteration = _costs(part, part.cost, *vectors.shape)
        most = min(min(by_weights, by_terms) / iteration, _MOST_ITERATIONS)
        # Conjugate gradients go first, if they should end before a factorisation would.
        if most >= min(max(self.iterations, 8), _MOST_ITERATIONS):
            found, converged = self._iterated(part, at, vectors, g, int(most))
            if converged or min(by_weights, by_terms) == math.inf:
                return self.space.extended(points, found)
        if isinstance(part, ClassFeatures) and by_weights < by_terms:
            found = _in_weights(part, at, vectors, g)
        else:
            found = _in_terms(part, len(held), at, vectors, g)
        return self.space.extended(points, found)

    def _iterated(
        self, part: ClassSpace, at: Index, vectors: Dense, g: Dense, most: int
    ) -> tuple[Dense, bool]:
        """By conjugate gradients, and whether they converged."""
        found, residual, search = 0 * g, -g, -g
        size = first = part.dot(g, g)
        for taken in range(most):
            image = search + part.combination(class_rows.curvature_times(at, vectors, part.scores(search)))
            curvature = part.dot(search, image)
            if not curvature > 0:
                break
            found += size / curvature * search
            residual = residual - size / curvature * image
            previous, size = size, part.dot(residual, residual)
            if size <= _RESIDUAL**2 * first:
                self.iterations = taken
                return found, True
            search = residual + size / previous * search
        self.iterations = 2 * most
        return found, False


def _in_weights(part: ClassFeatures, at: Index, vectors: Dense, g: Dense) -> Dense:
    """By forming and factoring I + Z'Z itself."""
    features, hessian = part.features(), np.zeros((g.size, g.size))
    for first in range(0, len(at), 2048):
        some = slice(first, first + 2048)
        Z = (vectors[some, :, None] * features[at[some], None, :]).reshape(-1, g.size)
        hessian += Z.T @ Z
    return np.ascontiguousarray(_solved(hessian, -g.T.ravel()).reshape(g.shape[::-1]).T)


def _in_terms(part: ClassSpace, count: int, at: Index, vectors: Dense, g: Dense) -> Dense:
    """By Woodbury's identity: d = Z'z - g, where (I + Z Z') z = Z g."""
    if isinstance(part, ClassFeatures):
        gram = part.gram()
    else:
        gram = part.gram_of(np.arange(count)) + part.constant**2
    system = vectors @ vectors.T
    system *= class_rows.gathered(gram, at, at)
    z = _solved(system, (vectors * part.scores(g)[at]).sum(axis=1))
    return part.combination(np.column_stack([sums_by(at, z * v, part.n) for v in vectors.T])) - g


def _solved(matrix: Dense, right: Vector) -> Vector:
    """(I + matrix) x = right, for a matrix that is positive semidefinite but for its rounding."""
    diagonal = matrix.diagonal().copy()
    for damping in (0.0, 1e-14, 1e-12, 1e-8):
        np.fill_diagonal(matrix, diagonal * (1 + damping) + 1)
        factor = np.array(matrix.T, order="F")
        if not cholesky(factor):
            return lapack.dpotrs(factor, right, lower=True)[0]
    return 0 * right
