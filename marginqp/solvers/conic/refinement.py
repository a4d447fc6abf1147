"""Newton steps to full accuracy from a factorisation that is regularised.

The matrix is factored with a proximal term around the current point, which keeps it regular when rows depend
on each other or the optimum is not unique. Iterative refinement then takes that term's effect back. Too large
a weight slows the refinement and too small a one spoils the factors, so it is kept where the two errors meet.
"""

from collections.abc import Callable

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.solvers.conic.newton_systems import NewtonSystem
from marginqp.solvers.conic.saddle import Equilibrated, joined, largest

#: The proximal weight: its range, and its first value for a factorisation that pivots and one that does not.
_LIGHTEST, _HEAVIEST, _PIVOTED, _UNPIVOTED = 1e-16, 1e-6, 1e-13, 1e-8
#: A solve that leaves this share of its right side gives no step.
_SPOILT = 1e-4
#: Refinement ends after this many steps, or at one that leaves over this share, as more seldom help.
_MOST_REFINEMENTS, _PROGRESS = 8, 0.9
#: It aims no lower than this share of the right side, which is a few roundings.
_ROUNDING = 1e-15
#: What a solve may leave until the run knows better: the usual tolerance.
_FIRST_ALLOWANCE = 1e-9
#: The sizes of x and z count as at least the first, and as at most the second apart, so that neither half
#: loses its regularisation.
_LEAST_SIZE, _MOST_RATIO = 1e-9, 1e8
#: The weight changes by this factor when the two errors are this far apart, and by its square on a breakdown.
_RETUNING = 10


class NewtonSolver:
    """Solves with K - W^2, for the cones' scaling W."""

    def __init__(self, problem: Equilibrated, system: NewtonSystem) -> None:
        self.problem, self.system = problem, system
        self.weight = _PIVOTED if system.exact else _UNPIVOTED
        #: What a solve may leave of its right side.
        self.allowance = _FIRST_ALLOWANCE
        self._diagonal, self._proximal = problem.signs.copy(), np.zeros(problem.size)

    def factor(self, point: Vector, slack: Vector, check: Callable[[], None]) -> None:
        """May raise `LinAlgError`."""
        problem, diagonal = self.problem, self._diagonal
        n, free = problem.n, problem.free
        z, own = point[free:], diagonal[free:]
        entries = [cone.scale(slack[cone.rows], z[cone.rows], own[cone.rows]) for cone in problem.cones]
        # Each half is weighed in the units of the other, so that the term does not depend on either.
        x_size, z_size = largest(point[:n]), largest(point[n:])
        ratio = (z_size + _LEAST_SIZE) / (x_size + _LEAST_SIZE) if x_size else 1.0
        ratio = min(max(ratio, 1 / _MOST_RATIO), _MOST_RATIO)
        self._proximal[:n], self._proximal[n:] = self.weight * ratio, -self.weight / ratio
        diagonal[:free] = 0.0
        diagonal[: problem.size] += self._proximal
        #: Of the solves that fell short: rounding's error over the proximal term's, and the share left.
        self._noise = self._missed = 0.0
        self.system.factor(diagonal, joined(entries), check)

    def retuned(self, broken: bool) -> bool:
        """Set the weight by the solves since the last factorisation. Whether those should be done again."""
        if (broken or self._noise > _RETUNING) and self.weight < _HEAVIEST:
            self.weight *= _RETUNING**2 if broken else _RETUNING
            return broken or self._missed > _SPOILT
        if 0 < self._noise < 1:
            self.weight = max(self.weight / _RETUNING, _LIGHTEST)
        return False

    def multiply(self, vector: Vector) -> Vector:
        """K times the vector."""
        return self._padded(self.system.multiply, vector)

    def squared_times(self, dz: Vector) -> Vector:
        return joined([cone.squared_times(dz[cone.rows]) for cone in self.problem.cones])

    def solve(self, right: Vector) -> Vector:
        """By the factors alone."""
        return self._padded(self.system.solve, right)

    def refined(self, right: Vector, solution: Vector) -> Vector:
        """Each refinement minimises the residual over all the corrections so far (conjugate residuals)."""
        missing, goal = right - self._times(solution), max(_ROUNDING * largest(right), self.allowance)
        if not (size := largest(missing)) > goal:
            return solution
        bias, earlier = self._proximal * solution, list[tuple[Vector, Vector]]()
        noise = np.divide(largest(missing - bias), largest(bias))
        while size > goal and len(earlier) < _MOST_REFINEMENTS:
            change = self.solve(missing)
            effect = self._times(change)
            for other_change, other_effect in earlier:
                share = effect @ other_effect
                change, effect = change - share * other_change, effect - share * other_effect
            length = np.linalg.norm(effect)
            earlier.append((change / length, effect / length))
            refined = solution + (missing @ effect / length**2) * change
            missing = right - self._times(refined)
            if not (left := np.abs(missing).max()) < _PROGRESS * size:
                break
            solution, size = refined, left
        if size > goal:
            self._noise, self._missed = max(self._noise, noise), max(self._missed, size / largest(right))
        return solution

    def _times(self, change: Vector) -> Vector:
        product, free = self.multiply(change), self.problem.free
        product[free:] -= self.squared_times(change[free:])
        return product

    def _padded(self, work: Callable[[Vector], Vector], vector: Vector) -> Vector:
        """The Newton system has the cones' extra unknowns too."""
        if extra := len(self._diagonal) - len(vector):
            return work(np.concatenate([vector, np.zeros(extra)]))[: len(vector)]
        return work(vector)
