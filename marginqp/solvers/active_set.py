"""A primal active-set method for the box QP, exact on degenerate faces.

Rows outside the basis are held where they are, at a bound or not. The basis rows stay independent: a
dependent row enters as in the simplex method, along a direction that leaves w alone.
"""

import numpy as np

from marginqp.core.arrays import EPS, Vector
from marginqp.solvers.faces import face_of
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.pivots import PIVOTS, STALLS, STALLS_BEFORE_BLAND, advance, descend
from marginqp.solvers.problem import BoxQP, NoOptimum, Point
from marginqp.solvers.spaces import Features, Space


class ActiveSet:
    def __init__(self, problem: BoxQP, space: Space, start: Point, monitor: Monitor) -> None:
        self.problem, self.space, self.monitor = problem, space, monitor
        self.beta, self.offsets = problem.feasible(start.beta), start.offsets
        self.w = space.weight_vector(self.beta) if start.w is None else start.w.copy()
        # The offsets are folded into the target, so that scores far below 1 keep their digits.
        self.target = problem.target - problem.per_row(self.offsets)
        self.face = face_of(problem, space)
        self.box, self.counts = (problem.lower, problem.upper, problem.members), np.zeros(2, dtype=np.intp)
        room = np.minimum(problem.room(self.beta), np.abs(self.beta))
        if len(inside := np.flatnonzero(room)):
            self.face.begin(inside, room[inside])

    @property
    def point(self) -> Point:
        return Point(self.beta, self.w, self.offsets)

    def run(self, most_pivots: float) -> bool:
        """Pivot to the optimum. False if that takes more than `most_pivots`."""
        residuals = self._residuals()
        while self.counts[PIVOTS] <= most_pivots:
            self._determine_offsets(residuals)
            residuals = self._descend(residuals)
            self.monitor.step("active set", self.point)
            if not self._enter(residuals):
                self._snap()
                return True
        return False

    def _residuals(self) -> Vector:
        return self.target - self.space.scores(self.point) - self.problem.ridge * self.beta

    def _determine_offsets(self, residuals: Vector) -> None:
        for row in self.problem.spanning(self.face.basis, np.abs(residuals)):
            self.face.add(row)

    def _descend(self, residuals: Vector) -> Vector:
        """Go to the optimum of the face, dropping the rows that meet a bound on the way."""
        face, w = self.face, np.zeros(0) if self.w is None else self.w
        errors = residuals[face.basis], self.problem.shortage(self.beta), self._drift()
        for _ in range(3):
            done = False
            while not done:
                moved = np.zeros(len(self.offsets))
                point = self.beta, w, moved
                size, done = descend(
                    face.R, face.Q, face.lift, face.basis, self.box, point, errors, self.counts
                )
                face.basis, self.offsets = face.basis[:size], self.offsets + moved
                self.target = self.target - self.problem.per_row(moved)
                self.monitor.check(self.point)
            # Iterative refinement, for as long as the basis rows are measurably off the margin.
            residuals = self._residuals()
            errors = residuals[face.basis], errors[1], errors[2]
            if np.abs(errors[0]).max(initial=0.0) <= face.noise(self.point) / 4:
                break
        return residuals

    def _drift(self) -> Vector:
        """What w lacks of base + X' beta, beyond rounding."""
        space = self.space
        if not isinstance(space, Features):
            return np.zeros(0)
        drift = space.weight_vector(self.beta) - self.w  # type: ignore[operator]
        rounding = EPS * (np.abs(space.base) + space.sizes * self.beta.dot(self.beta) ** 0.5)
        return np.where(np.abs(drift) > rounding, drift, 0.0)

    def _enter(self, residuals: Vector) -> bool:
        """Bring in rows that violate the optimality conditions. False if there are none."""
        face = self.face
        noise = face.noise(self.point) + np.abs(residuals[face.basis]).max(initial=0.0)
        violations = self.problem.violations(self.beta, residuals) - 8 * EPS * np.abs(self.target)
        violations[face.basis] = 0
        rows = np.flatnonzero(violations > 2 * noise)
        careful = self.counts[STALLS] > STALLS_BEFORE_BLAND
        if not careful:
            rows = rows[np.argsort(-violations[rows])]
        added, moved, batch = 0, 0, 1 if careful else 1 + len(face.basis) // 24
        for row in rows[: 4 * batch + 50].tolist():
            combination = face.add(row)
            if combination is None:
                added += 1
            elif not added and violations[row] > noise * (1 + np.abs(combination).sum()):
                moved += 1  # the violation is more than the rounding that it inherits from the basis
                if self._swap_in(row, combination, np.sign(residuals[row])) or careful:
                    break
            if added == batch or (added and combination is not None):
                break
        self.counts[PIVOTS] += added
        return added + moved > 0

    def _swap_in(self, row: int, combination: Vector, sign: float) -> bool:
        """Move a dependent row until it or a basis row meets a bound. True if the basis changed."""
        combination[np.abs(combination) < 1e-12 * np.abs(combination).max(initial=0.0)] = 0
        rows, change = np.concatenate([self.face.basis, [row]]), sign * np.concatenate([-combination, [1.0]])
        length, blocking = advance(rows, change, np.inf, self.box, self.beta, self.counts)
        if length == np.inf:
            raise NoOptimum
        if blocking == len(combination):
            return False
        self.face.remove(blocking)
        self.face.add(row)
        return True

    def _snap(self) -> None:
        """A basis row that belongs on a bound lands within rounding of it. Put it there."""
        basis, problem = self.face.basis, self.problem
        beta, sizes = self.beta[basis], np.sqrt(self.space.diagonal[basis]) + self.face.lift
        near = 64 * EPS * (np.abs(beta) * sizes).max(initial=0.0) / sizes
        lower, upper = problem.lower[basis], problem.upper[basis]
        near = np.minimum(near, 1e-9 * (upper - lower))
        for bound in (lower, upper):
            beta = np.where(np.abs(beta - bound) <= near, bound, beta)
        self.beta[basis] = beta
