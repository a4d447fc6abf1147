"""Bounds for a program that was written over a factor of the Gram matrix, with the kernel in its place.

Such a program holds vectors in feature space (w, and combinations sum_i a_i y_i phi_i) only in the scores
<w, phi_i> and in norms. Here each is a combination of the phi_i, and the kernel gives its scores and norm.
What is left is a program in scalars, with the same rows and entries: a vector's first entry holds its norm.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.bounds import DualBounds, PrimalBounds, of_directions, without_objective
from marginqp.certify.cone.problem import Problem, System
from marginqp.core.arrays import Dense, Index, Mask, Vector
from marginqp.core.balls import OUTWARD, Ball, BallMatrix
from marginqp.declare.conic import cones
from marginqp.declare.conic.program import ConeProgram

#: The number of w among the sources.
_W = -1


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    #: For coefficients c: K c, and a bound on the error in each entry.
    product: Callable[[Vector], tuple[Vector, Vector]]
    #: Bounds on |phi_i|.
    lengths: Vector
    #: Gives a matrix E such that sum_i c_i phi_i is 0 if E c is.
    null_equations: Callable[[], BallMatrix]

    def scores(self, c: Ball) -> Ball:
        """<sum_j c_j phi_j, phi_i> for each i."""
        values, errors = self.product(c.mid) if c.mid.any() else np.zeros((2, len(c.mid)))
        return Ball(values, (errors + self.lengths * (self.lengths @ c.rad)) * OUTWARD)

    def norm(self, c: Ball) -> float:
        """A bound on |sum_j c_j phi_j|."""
        middle = Ball.exact(c.mid)
        squared = middle.dot(self.scores(middle)).magnitude
        root = np.nextafter(np.sqrt(squared), np.inf) if squared else 0.0
        return float(Ball(root, self.lengths @ c.rad * OUTWARD).upper)


@dataclass(frozen=True, eq=False)
class KernelUse:
    """Where a program holds the factor F, which has `rank` columns."""

    rank: int
    #: The entries of w, if there is one.
    w: slice | None
    #: Each product (s F) @ w, with its signs s.
    scores: Sequence[tuple[Any, Vector]]
    #: Each product (s F).T @ a, with s and a.
    combinations: Sequence[tuple[Any, Vector, Any]]


class KernelProblem:
    """`supported` says whether the vectors appear as they may. If not, there are no bounds.

    A *site* is a place where the norm of a vector is taken: the tail of a second-order cone, or a *tie*. A
    tie is a block of equations that sets a new variable, its *root*, equal to a vector that the objective
    squares. The vector of a site is a sum of multiples of the *sources*, which are w and the combinations.
    """

    def __init__(self, program: ConeProgram, use: KernelUse, space: FeatureSpace) -> None:
        self.space, self.use, size, rank = space, use, program.size, use.rank
        kept = [entry[0] for entry in (*use.scores, *use.combinations)]
        whole = Problem.of(program, kept)
        matrix, starts = whole.system.matrix, np.cumsum([size, *(node.size for node in kept)])
        of_scores = slice(size, int(starts[len(use.scores)]))
        self.signs = Ball.exact(np.hstack([[], *(signs for _, signs in use.scores)]))
        self.score_rows, self.score_cost = matrix[:, of_scores], whole.cost[of_scores]

        self.w = None if use.w is None else use.w.start
        sources = np.array([*([] if use.w is None else [self.w]), *starts[len(use.scores) : -1]], np.intp)
        self.sites: Index = np.flatnonzero(np.diff((matrix.sizes + matrix.rad)[:, sources].indptr))
        ties = {program.spans[k].start: program.places[root.id] for k, root in program.lowering.ties.items()}
        #: By the number of each site that is a tie: the first entry of its root.
        self.roots = {k: ties[row].start for k, row in enumerate(self.sites.tolist()) if row in ties}
        #: For each site, the multiple of w (if there is one) and of each combination.
        self.multiples = matrix[self.sites][:, sources].dense()

        vectors = np.append(sources, list(self.roots.values())).astype(np.intp)[:, None] + np.arange(rank)
        self.site_rows = self.sites[:, None] + np.arange(rank)
        self.supported = _well_formed(whole, vectors, self.site_rows, np.isin(self.sites, list(ties)))
        # The argument of each combination, times its signs, as G x + g.
        self.arguments = []
        for _, signs, argument in use.combinations:
            rows = program.reader.read(argument).scaled(Ball.exact(signs))
            G = program.reader.ball_matrix(rows, kept)
            used = (G.sizes + G.rad).indices
            self.supported &= not ((used >= size) | np.isin(used, vectors)).any()
            self.arguments.append((G[:, :size], rows.constant_balls))
        if self.supported:
            # What is left once the vectors' entries are taken out.
            scalar = Ball.exact(~np.isin(np.arange(size), vectors))
            offset = whole.system.offset.replaced(self.site_rows, Ball.exact(0.0))  # it came of F and g
            system = System(matrix[:, :size] @ BallMatrix.diagonal(scalar), offset, whole.system.cones)
            cost, curvature, box = whole.cost[:size], whole.curvature[:size], whole.box[:, :size]
            self.scalars = replace(whole, system=system, cost=cost, curvature=curvature, box=box)

    def without_objective(self) -> "KernelProblem":
        other = copy(self)
        other.scalars, other.score_cost = without_objective(self.scalars), Ball.exact(0 * self.signs.mid)
        return other

    def with_null_combinations(self) -> "KernelProblem":
        """Restricted to the points where each combination is exactly 0."""
        other, system, null = copy(self), self.scalars.system, self.space.null_equations
        for G, g in self.arguments:
            system = system.with_equations(null() @ G, null().times(g))
        other.scalars, other.arguments = replace(self.scalars, system=system), []
        return other

    def of_directions(self) -> "KernelProblem":
        """Only directions that leave each combination as it is. w must stay too, if it is squared."""
        other = copy(self)
        other.scalars = of_directions(self.scalars)
        other.arguments = [(G, Ball.exact(0 * g.mid)) for G, g in self.arguments]
        if self.w is not None and (self.roots or self.scalars.curvature.magnitude[self.w]):
            other.signs = Ball.exact(0 * self.signs.mid)
        return other.with_null_combinations()

    def multiple(self, site: int, source: int) -> Ball:
        """`source` counts the combinations from 0, or is `_W`."""
        return self.multiples[site, source + (self.w is not None)]

    def with_norms(self, values: Ball, firsts: Sequence[int] | Index, vectors: Sequence[Ball]) -> Ball:
        """`values` with (|vector|, 0, ..., 0) written from each of the `firsts`."""
        for first, vector in zip(firsts, vectors, strict=True):
            norm = Ball.exact(self.space.norm(vector) * np.eye(1, self.use.rank)[0])
            values = values.replaced(slice(first, first + self.use.rank), norm)
        return values


def _well_formed(whole: Problem, vectors: Index, site_rows: Index, is_tie: Any) -> bool:
    """Whether coordinate j of each vector is in row j of the sites alone, and is treated like every other."""
    matrix, rank = whole.system.matrix, vectors.shape[1]
    if site_rows.size and site_rows.max() >= matrix.shape[0]:
        return False
    for part in (matrix.mid, matrix.rad):
        expected = sp.kron(part[site_rows[:, 0]][:, vectors[:, 0]], sp.eye_array(rank), "csr")
        found = part[site_rows.ravel()][:, vectors.ravel()]
        counts = {found.nnz, part[site_rows.ravel()].nnz, part[:, vectors.ravel()].nnz}
        if (found != expected).nnz or len(counts) > 1:
            return False
    in_tail = is_tie.copy()
    for cone, rows in whole.system.cones:
        if isinstance(cone, cones.SecondOrderCone):
            in_tail |= ((rows[:, :1] < site_rows[:, 0]) & (site_rows[:, -1] <= rows[:, -1:])).any(axis=0)
    curvature = whole.curvature[vectors]
    alike = not (np.ptp(curvature.mid, axis=1).any() or np.ptp(curvature.rad, axis=1).any())
    return bool(in_tail.all() and alike and not whole.cost[vectors].magnitude.any())


class KernelPrimal(PrimalBounds):
    """At w = sum_j coefficients_j phi_j."""

    def __init__(self, kernel: KernelProblem, coefficients: Vector) -> None:
        self.kernel, self.w, problem = kernel, Ball.exact(coefficients), kernel.scalars
        scores = kernel.signs * Ball.joined([kernel.space.scores(self.w)] * len(kernel.use.scores))
        own, offset = slice(kernel.score_rows.shape[0]), problem.system.offset
        system = replace(
            problem.system, offset=offset.replaced(own, kernel.score_rows.times(scores, offset[own]))
        )
        super().__init__(
            replace(problem, system=system, constant=problem.constant + kernel.score_cost.dot(scores))
        )

    def completed(self, x: Ball, rows: Ball) -> tuple[Ball, Ball]:
        kernel = self.kernel
        sources = [G.times(x, g) for G, g in kernel.arguments]
        for site, row in enumerate(kernel.sites):
            vector = Ball.exact(0 * self.w.mid) if kernel.w is None else kernel.multiple(site, _W) * self.w
            for k, source in enumerate(sources):
                vector += kernel.multiple(site, k) * source
            if site in kernel.roots:
                x = kernel.with_norms(x, [kernel.roots[site]], [vector])
            else:
                rows = kernel.with_norms(rows, [row], [vector])
        return x if kernel.w is None else kernel.with_norms(x, [kernel.w], [self.w]), rows


class KernelDual(DualBounds):
    """With the multiplier of site k at sum_j coefficients[k, j] phi_j."""

    def __init__(self, kernel: KernelProblem, coefficients: Dense, ignored: Mask | bool = False) -> None:
        self.kernel, self.multipliers = kernel, [Ball.exact(c) for c in coefficients]
        problem, space = kernel.scalars, kernel.space
        for k, (G, g) in enumerate(kernel.arguments):
            prices = space.scores(self._multiplier_of(k))
            problem = replace(
                problem, cost=G.T.times(-prices, problem.cost), constant=problem.constant - g.dot(prices)
            )
        super().__init__(problem, ignored)
        # The slope in w is a combination of the phi_i, with the coefficients `slope @ z + slope_offset`.
        count = len(space.lengths)
        copies = [sp.eye_array(count)] * len(kernel.use.scores)
        by_point = BallMatrix.exact(sp.hstack([sp.csr_array((count, 0)), *copies]))
        by_point = by_point @ BallMatrix.diagonal(-kernel.signs)
        self.slope, self.slope_offset = by_point @ kernel.score_rows.T, by_point.times(-kernel.score_cost)
        # Without curvature that slope must be 0. A site of w alone takes it up, or else it is an equation.
        self.absorbing = None
        if kernel.w is not None and not self.curved[kernel.w]:
            present = kernel.multiples.magnitude != 0
            alone = np.flatnonzero(present[:, 0] & (present.sum(axis=1) == 1))
            sizes = np.abs(coefficients[alone]).sum(axis=1) * np.abs(kernel.multiples.mid[alone, 0])
            if sizes.any():
                self.absorbing = int(alone[np.argmax(sizes)])
            else:
                null = space.null_equations()
                offset = null.times(self.slope_offset - self._multiplier_of(_W))
                self.system = self.system.with_equations(null @ self.slope, offset)

    def _multiplier_of(self, source: int) -> Ball:
        """The sum of the sites' multipliers, each times its multiple of the source."""
        parts = (self.kernel.multiple(site, source) * m for site, m in enumerate(self.multipliers))
        return sum(parts, Ball.exact(0 * self.kernel.space.lengths))

    def completed(self, z: Ball, rows: Ball) -> tuple[Ball, Ball]:
        kernel, multipliers = self.kernel, list(self.multipliers)
        if kernel.w is not None:
            slope = self.slope.times(z, self.slope_offset) - self._multiplier_of(_W)
            if self.curved[kernel.w]:
                rows = kernel.with_norms(rows, [kernel.w], [slope])
            elif self.absorbing is not None:
                multipliers[self.absorbing] += slope * kernel.multiple(self.absorbing, _W).reciprocal()
        # A tie's multiplier is the slope in its root, up to the sign. Any other is the tail of a dual cone.
        firsts = [kernel.roots.get(site, self.size + row) for site, row in enumerate(kernel.sites)]
        return z, kernel.with_norms(rows, firsts, multipliers)
