"""A primal active-set method for the box QP, exact on degenerate faces.

Rows outside the basis are held where they are, at a bound or not. The basis rows stay independent: a
dependent row enters as in the simplex method, along a direction that leaves w alone.
"""

import numpy as np

from marginqp.core.arrays import EPS, Index, Vector
from marginqp.solvers.faces import face_of
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, NoOptimum, Point
from marginqp.solvers.spaces import Features, Space

#: After this many steps of length zero in a row, Bland's rule takes over and prevents a cycle.
_STALLS_BEFORE_BLAND = 30


class ActiveSet:
    def __init__(self, problem: BoxQP, space: Space, start: Point, monitor: Monitor) -> None:
        self.problem, self.space, self.monitor = problem, space, monitor
        self.beta, self.offsets = problem.feasible(start.beta), start.offsets
        self.w = space.weight_vector(self.beta) if start.w is None else start.w
        # The offsets are folded into the target, so that scores far below 1 keep their digits.
        self.target = problem.target - problem.per_row(self.offsets)
        self.face = face_of(problem, space)
        self.pivots = self.stalls = 0
        room = np.minimum(problem.room(self.beta), np.abs(self.beta))
        if len(inside := np.flatnonzero(room)):
            self.face.begin(inside, room[inside])

    @property
    def point(self) -> Point:
        return Point(self.beta, self.w, self.offsets)

    def run(self, most_pivots: float) -> bool:
        """Pivot to the optimum. False if that takes more than `most_pivots`."""
        residuals = self._residuals()
        while self.pivots <= most_pivots:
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
        pull, drift = residuals[self.face.basis], self._drift()
        lacking = self.problem.shortage(self.beta)
        for _ in range(3):
            while len(basis := self.face.basis) or drift is not None:
                beta, w, offsets = self.face.newton(pull, lacking, drift)
                length, blocking = self._advance(basis, beta, 1.0)
                self.w = None if self.w is None else self.w + length * w
                self.offsets = self.offsets + length * offsets
                self.target = self.target - self.problem.per_row(length * offsets)
                if blocking is None:
                    break
                self.face.remove(blocking)
                pull, lacking = (1 - length) * np.delete(pull, blocking), (1 - length) * lacking
                drift = None if drift is None else (1 - length) * drift
            # Iterative refinement, for as long as the basis rows are measurably off the margin.
            residuals = self._residuals()
            pull, drift, lacking = residuals[self.face.basis], None, 0 * lacking
            if np.abs(pull).max(initial=0.0) <= self.face.noise(self.point) / 4:
                break
        return residuals

    def _drift(self) -> Vector | None:
        space = self.space
        if not isinstance(space, Features):
            return None
        drift = space.weight_vector(self.beta) - self.w  # type: ignore[operator]
        rounding = EPS * (np.abs(space.base) + space.sizes * np.linalg.norm(self.beta))
        return np.where(np.abs(drift) > rounding, drift, 0.0)

    def _advance(self, rows: Index, change: Vector, most: float) -> tuple[float, int | None]:
        """Move along `change` as far as the box allows. Returns the length, and which row stopped it."""
        problem, beta = self.problem, self.beta[rows]
        lower, upper = problem.lower[rows], problem.upper[rows]
        bounds = np.where(change > 0, upper, lower)
        lengths = np.where(change != 0, (bounds - beta) / change, np.inf)
        lengths[problem.pinned(rows)] = np.inf  # any change in those is rounding
        length, blocking = min(float(lengths.min(initial=np.inf)), most), None
        if length == np.inf:
            raise NoOptimum
        moved = np.minimum(np.maximum(beta + length * change, lower), upper)
        if length < most:
            ties = np.flatnonzero(lengths == length)
            by_number = self.stalls > _STALLS_BEFORE_BLAND
            blocking = int(ties[np.argmin(rows[ties] if by_number else -np.abs(change[ties]))])
            moved[ties] = bounds[ties]
            self.pivots += 1
        self.stalls = self.stalls + 1 if length == 0 else 0 if (moved != beta).any() else self.stalls
        self.beta[rows] = moved
        return length, blocking

    def _enter(self, residuals: Vector) -> bool:
        """Bring in rows that violate the optimality conditions. False if there are none."""
        face = self.face
        noise = face.noise(self.point) + np.abs(residuals[face.basis]).max(initial=0.0)
        violations = self.problem.violations(self.beta, residuals) - 8 * EPS * np.abs(self.target)
        violations[face.basis] = 0
        rows = np.flatnonzero(violations > 2 * noise)
        careful = self.stalls > _STALLS_BEFORE_BLAND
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
        self.pivots += added
        return added + moved > 0

    def _swap_in(self, row: int, combination: Vector, sign: float) -> bool:
        """Move a dependent row until it or a basis row meets a bound. True if the basis changed."""
        combination[np.abs(combination) < 1e-12 * np.abs(combination).max(initial=0.0)] = 0
        rows = np.append(self.face.basis, row)
        _, blocking = self._advance(rows, sign * np.append(-combination, 1.0), np.inf)
        if blocking is None or blocking == len(combination):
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
