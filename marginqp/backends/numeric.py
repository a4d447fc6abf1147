"""A stated dual as arrays for our solvers, and the way back from their points to candidates."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from marginqp.backends.base import Request
from marginqp.core.arrays import Index, Mask, Matrix, Vector, dense, first_equal_row, is_dense, sums_by
from marginqp.core.structure import BoxDual
from marginqp.data.kernels import Linear
from marginqp.data.tiles import Tiles
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate, Progress
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxQP, Point
from marginqp.solvers.spaces import Features, KernelSpace, KernelValues, Space, Stored

#: Up to this many rows, one matrix product gives every kernel value sooner than tiles can be set up.
_SMALL = 150


class _LinearValues:
    """The linear kernel, whose sums go through w in time proportional to the data."""

    def __init__(self, X: Matrix) -> None:
        self.features, self.tiles = Features(X), Tiles(Linear(), X)
        self.block, self.value_cost = self.tiles.block, self.tiles.value_cost / 8

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        return self.features.times(factors @ self.features.X[sources])[rows]


class Numeric:
    """With `merge`, repeated rows become one, which removes the commonest degeneracy."""

    def __init__(self, task: Task, request: Request, merge: bool = False) -> None:
        sample, stated = task.sample, task.structure
        assert stated is not None
        self.sample, self.stated, self.request = sample, stated, request
        y, n, quadratic = sample.y, sample.n, isinstance(stated, BoxDual)
        self.X, self.columns = _compact(sample.X)
        upper, total = stated.upper, stated.class_total
        group, totals = np.zeros(n, dtype=np.intp), np.zeros(int(sample.intercept))
        if total is not None:
            group, totals = (y < 0).astype(np.intp), np.array([total, -total])
            upper = np.where((upper == np.inf) & (stated.lower == 0), 2 * total, upper)  # never reached
        ends = y * stated.lower, y * upper
        level, ridge = (
            (stated.linear, stated.ridge) if isinstance(stated, BoxDual) else (0.0, np.broadcast_to(0.0, n))
        )
        self.whole = self.problem = BoxQP(
            y * level, np.minimum(*ends), np.maximum(*ends), ridge, group, totals
        )
        self.smooth = not quadratic or bool(ridge.min() > 0)
        self.kinked = quadratic and not ridge.any()
        #: For each sample row, the row of the problem that stands for it. None where that is itself.
        self.merged: Index | None = None
        self.kept: Mask | slice = slice(None)
        if merge and self.kinked and sample.gram is None and n > _SMALL:
            self._merge(first_equal_row(self.X))
        self.monitor = Monitor(request.deadline, self._measure if request.history else None)

    def _merge(self, first: Index) -> None:
        whole = self.whole
        own = np.arange(whole.n)
        sets, leaders = 2 * first + (self.sample.y > 0), np.full(2 * whole.n, whole.n)
        np.minimum.at(leaders, sets, own)
        first = np.where(whole.target[leaders[sets]] == whole.target, leaders[sets], own)
        kept = first == own
        if kept.all():
            return
        self.merged = (np.cumsum(kept) - 1)[first]
        lower, upper = sums_by(self.merged, whole.lower), sums_by(self.merged, whole.upper)
        self.problem = BoxQP(
            whole.target[kept], lower, upper, whole.ridge[kept], whole.group[kept], whole.totals
        )
        self.X, self.kept = self.X[kept], kept

    @cached_property
    def features(self) -> Features:
        """The rows themselves, or a factor of the Gram matrix."""
        if self.sample.linear:
            return Features(self.X)
        return Features(self.sample.kernel_features[0][self.kept])

    def kernel_space(self) -> KernelSpace:
        return KernelSpace(*self._kernel_values)

    @cached_property
    def _kernel_values(self) -> tuple[KernelValues, Vector]:
        kernel, X, gram = self.sample.kernel, self.X, self.sample.gram
        if gram is None and X.shape[0] <= _SMALL:
            gram = np.ascontiguousarray(kernel(X, X))
        if gram is not None:
            return Stored(gram), gram.diagonal().copy()
        return _LinearValues(X) if self.sample.linear else Tiles(kernel, X), kernel.diagonal(X)

    def warm_point(self, space: Space) -> Point | None:
        """The request's start, made feasible here. Rows at a bound follow that bound."""
        start, sample, problem = self.request.start, self.sample, self.problem
        if start is None or start.alpha is None or start.classifier is None:
            return None
        alpha = start.alpha[sample.rows]
        if start.structure is not None and start.sample.n == sample.n and problem.bounded:
            ratio = np.median(self.stated.upper / start.structure.upper)
            if 0 < ratio < np.inf:
                alpha = np.where(alpha == start.structure.upper, self.stated.upper, alpha * ratio)
        beta = alpha * sample.y
        beta = problem.feasible(beta if self.merged is None else sums_by(self.merged, beta))
        w = space.weight_vector(beta)
        if w is not None and sample.linear and start.w is not None and len(start.w) == sample.data.d:
            w = start.classifier.coefficients[self.columns]
        return Point(beta, w, np.full(len(problem.totals), start.classifier.offset))

    def candidate(self, point: Point, route: str, status: str = "optimal", message: str = "") -> Candidate:
        sample, problem = self.sample, self.problem
        self.monitor.record(point)
        w = None
        if sample.linear and point.w is not None:
            w = np.zeros(sample.data.d)
            w[self.columns] = point.w
        # With no row inside the box, b is an interval, and the audit takes its middle.
        unique = len(point.offsets) == 1 and sample.linear and problem.inside(point.beta) > 0
        return Candidate(
            status,
            w,
            float(point.offsets[0]) if unique else None,
            self._unmerged(point.beta) * sample.y,
            message,
            route,
            iterations=self.monitor.steps,
            history=tuple(map(self._progress, self.monitor.history)),
        )

    def _unmerged(self, beta: Vector) -> Vector:
        """Each copy takes its share of the bound that the merged row leans toward."""
        if self.merged is None:
            return beta
        beta = beta[self.merged]
        own = np.where(beta > 0, self.whole.upper, self.whole.lower)
        shared = np.where(beta > 0, self.problem.upper[self.merged], self.problem.lower[self.merged])
        evenly = beta / np.bincount(self.merged)[self.merged]
        return np.where(np.isfinite(shared) & (shared != 0), beta / shared * own, evenly)

    @cached_property
    def _measuring_space(self) -> KernelSpace:
        return self.kernel_space()

    def _measure(self, point: Point) -> tuple[float, float]:
        beta = self.problem.feasible(point.beta)
        if point.w is None:
            scores = self._measuring_space.scores_at(beta)
            norms = float(beta @ scores), float(beta @ scores)
        else:
            scores, combined = self.features.scores(point), self.features.combine(beta)
            norms = float(point.w @ point.w), float(combined @ combined)
        if isinstance(self.stated, BoxDual):
            return self.problem.objectives(point._replace(beta=beta), scores, *norms)
        cap, y = self.stated.upper, self.sample.y
        loss = cap @ np.logaddexp(0, -y * (scores + self.problem.per_row(point.offsets)))
        return norms[0] / 2 + loss, cap @ (entr(beta * y / cap) + entr(1 - beta * y / cap)) - norms[1] / 2

    def _progress(self, entry: tuple[float, float, float]) -> Progress:
        primal, dual = (float(self.stated.reported(value)) for value in entry[1:])
        size = max(abs(primal), abs(dual))
        return Progress(entry[0], primal, dual, abs(primal - dual) / size if 0 < size < np.inf else size)


def _compact(X: Matrix) -> tuple[Matrix, Index | slice]:
    """X without its empty columns if it is sparse, and dense if that is the faster layout."""
    if is_dense(X):
        return X, slice(None)
    used = np.zeros(X.shape[1], dtype=bool)
    used[X.indices] = used[0] = True
    columns = np.flatnonzero(used)
    if len(columns) < X.shape[1]:
        renumbered = (np.cumsum(used, dtype=np.int32) - 1)[X.indices]
        X = sp.csr_array((X.data, renumbered, X.indptr), shape=(X.shape[0], len(columns)))
    cells = X.shape[0] * X.shape[1]
    return dense(X) if X.nnz > 0.3 * cells or cells < 20_000 else X, columns
