"""A composite form as arrays for our solvers, and the way back from their points to candidates."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from marginqp.backends.base import Request, may_take_long, time_for_audit
from marginqp.backends.reduction import Reduction
from marginqp.core.arrays import Index, Mask, Matrix, Vector, dense, first_equal_row, is_dense, sums_by
from marginqp.data.kernels import Linear
from marginqp.data.tiles import Tiles
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate, Progress
from marginqp.solvers.kernel_newton import SinglePrecision
from marginqp.solvers.monitor import Monitor
from marginqp.solvers.problem import BoxPoint
from marginqp.solvers.products import used_columns
from marginqp.solvers.spaces import FEW_CELLS, Features, KernelSpace, KernelValues, Space, StoredValues
from marginqp.solvers.term_kernels import between_terms

#: Up to this many rows, one matrix product gives every kernel value sooner than tiles can be set up.
_SMALL = 150
#: The most memory for a Gram matrix in single precision.
_MOST_SINGLE_BYTES = 2e8
#: Up to this many rows, the Gram matrix is kept for a form that would compute it many times over.
_MOST_STORED = 2500
#: With fewer multiply-adds in the Gram matrix, a copy of X in single precision costs more than it saves.
_WORTH_SINGLE_PRECISION = 2e8
#: Sparse data with more than this share of its entries set is quicker as a dense matrix.
_DENSE_SHARE = 0.3


class _LinearValues:
    """The linear kernel, whose sums go through w in time proportional to the data."""

    def __init__(self, X: Matrix) -> None:
        self.features, self.tiles = Features(X), Tiles(Linear(), X)
        self.block, self.value_cost = self.tiles.block, self.tiles.value_cost / 8

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        return self.features.times(factors @ self.features.X[sources])[rows]


class Workspace:
    """What one solve of ours works on: the `problem`, the spaces that reach its K, and the `monitor`.

    With `merge`, repeated rows become one, which removes the commonest degeneracy.
    """

    def __init__(self, task: Task, request: Request, merge: bool = False) -> None:
        sample, composite = task.sample, task.composite
        assert composite is not None
        self.sample, self.composite, self.request = sample, composite, request
        self.reduction = reduction = Reduction(composite, sample)
        #: The problem before and after repeated rows are merged.
        self.whole = self.problem = reduction.problem
        #: With the linear kernel, one row for each term. With another, the sample's rows.
        self.X, self.columns = _compact(reduction.rows_of(sample.X) if sample.linear else sample.X)
        kinked = composite.loss.kinked[reduction.kept]
        #: Whether every term's loss has a kink, and whether none has.
        self.kinked, self.curved = bool(kinked.all()), not kinked.any()
        #: For each term, the row of the problem that stands for it. None where that is itself.
        self.merged: Index | None = None
        self.kept: Mask | slice = slice(None)
        if reduction.fixed is not None:
            self.whole = self.problem = replace(self.whole, target=self.whole.target - self._fixed_scores())
        elif merge and self.kinked and reduction.by_row and sample.gram is None and sample.n > _SMALL:
            self._merge(first_equal_row(self.X))
        self.monitor = Monitor(request.deadline, self._measure if request.history else None)
        self.task = task

    def in_time(self, work: Callable[[], tuple[BoxPoint, bool]]) -> tuple[BoxPoint, bool]:
        """`work()`, or `OutOfTime` while there is still time for the audit."""
        problem = self.problem
        if self.request.time_limit is None or not may_take_long(self.task, self.request):
            return work()
        self.monitor.reserve = self._time_for_audit
        start = BoxPoint(np.clip(0.0, problem.lower, problem.upper), None, 0 * problem.totals)
        return self.monitor.in_time(work, start)

    def _time_for_audit(self, beta: Vector) -> float:
        on_rows = beta if self.sample.linear or self.reduction.by_row else beta @ self.reduction.A
        return time_for_audit(self.task, self.request, int(np.count_nonzero(on_rows)))

    def _fixed_scores(self) -> Vector:
        """What the terms whose multipliers cannot move add to the others' scores."""
        sample, reduction = self.sample, self.reduction
        if sample.linear:
            return self.X @ np.append(reduction.fixed_w, np.zeros(reduction.extra.shape[1]))[self.columns]
        on_rows = reduction.fixed @ self.composite.A
        used = np.flatnonzero(on_rows)
        return reduction.A @ self._row_values[0].sum(np.arange(sample.n), used, on_rows[used])

    def _merge(self, first: Index) -> None:
        """Rows with one point, label, target and group become one, whose box is the sum of theirs."""
        whole = self.whole
        if whole.group is None or whole.lower.max() > 0 or whole.upper.min() < 0:
            return
        own = np.arange(whole.n)
        sets, leaders = 2 * first + (self.sample.y > 0), np.full(2 * whole.n, whole.n)
        np.minimum.at(leaders, sets, own)
        leader = leaders[sets]
        first = np.where(
            (whole.target[leader] == whole.target) & (whole.group[leader] == whole.group), leader, own
        )
        kept = first == own
        if kept.all():
            return
        self.merged = (np.cumsum(kept) - 1)[first]
        lower, upper = sums_by(self.merged, whole.lower), sums_by(self.merged, whole.upper)
        part = whole.restricted(np.flatnonzero(kept), np.zeros(whole.n))
        self.problem = replace(part, lower=lower, upper=upper, totals=whole.totals)
        self.X, self.kept = self.X[kept], kept

    @cached_property
    def features(self) -> Features:
        """The terms' own rows, or a factor of their Gram matrix."""
        if self.sample.linear:
            return Features(self.X)
        return Features(self.reduction.rows_of(self.sample.kernel_features[0])[self.kept])

    def kernel_space(self) -> KernelSpace:
        return KernelSpace(*self._term_values)

    def single_precision_space(self) -> tuple[KernelSpace, float] | None:
        """In single precision, and the least violation that it can be trusted to show."""
        (values, diagonal), problem = self._row_values, self.problem
        if not (isinstance(values, Tiles) and self.reduction.by_row and problem.bounded):
            return None
        if problem.n**2 * values.value_cost < _WORTH_SINGLE_PRECISION:
            return None
        single = values.in_single_precision()
        if single is None:
            return None
        rounding = single[1] * float(np.linalg.norm(problem.upper - problem.lower))
        return KernelSpace(single[0], diagonal), 4 * rounding

    def approximate_values(self) -> KernelValues:
        """The Gram matrix in single precision if its size and range allow. Otherwise the exact values."""
        values, diagonal = self._row_values
        if 4 * len(diagonal) ** 2 > _MOST_SINGLE_BYTES or not 1e-30 < diagonal.max() < 1e30:
            return self._term_values[0]
        single: KernelValues = SinglePrecision(values, len(diagonal))
        if self.reduction.by_row:
            return single
        return between_terms(single, diagonal, self.reduction.A, self.reduction.extra)[0]

    @cached_property
    def _row_values(self) -> tuple[KernelValues, Vector]:
        kernel, X, gram = self.sample.kernel, self.X, self.sample.gram
        if gram is None and X.shape[0] <= _SMALL:
            gram = np.ascontiguousarray(kernel(X, X))
        if gram is not None:
            return StoredValues(gram), gram.diagonal().copy()
        return _LinearValues(X) if self.sample.linear else Tiles(kernel, X), kernel.diagonal(X)

    @cached_property
    def _term_values(self) -> tuple[KernelValues, Vector]:
        if self.sample.linear or self.reduction.by_row:
            return self._row_values
        values, diagonal = self._row_values
        costly = self.problem.group is None or np.diff(self.reduction.A.indptr).max() > self.sample.n / 10
        if costly and isinstance(values, Tiles) and self.sample.n <= _MOST_STORED:
            values = StoredValues(values.block(*[np.arange(self.sample.n)] * 2))
        return between_terms(values, diagonal, self.reduction.A, self.reduction.extra)

    def warm_point(self, space: Space) -> BoxPoint | None:
        """The request's start, made feasible here. Multipliers at a bound follow that bound."""
        start, sample, composite, problem = self.request.start, self.sample, self.composite, self.problem
        if start is None:
            return None
        old = start.composite
        if (
            old is not None
            and start.terms
            and old.E.shape == composite.E.shape
            and start.sample.n == sample.of_rows.n
        ):
            a, theta, loss = start.terms.multipliers, start.terms.theta, composite.loss
            ratios = (loss.upper - loss.lower) / (old.loss.upper - old.loss.lower)
            ratios = ratios[(ratios > 0) & (ratios < np.inf)]
            if len(ratios):
                inside = np.where(a == old.loss.lower, loss.lower, a * np.median(ratios))
                a = np.nan_to_num(np.where(a == old.loss.upper, loss.upper, inside), posinf=0.0, neginf=0.0)
        elif composite.by_row and start.alpha is not None and start.classifier and not sample.further:
            a = start.alpha[sample.rows] * sample.y / composite.unit
            theta = (
                0 * composite.cost if composite.shift is None else composite.shift * start.classifier.offset
            )
        else:
            return None
        beta, offsets = self.reduction.forward(a, theta)
        beta = problem.feasible(beta if self.merged is None else sums_by(self.merged, beta))
        w = space.weight_vector(beta)
        known = start.classifier is not None and start.w is not None and len(start.w) == sample.data.d
        if w is not None and sample.linear and known:
            w = self.reduction.forward_w(start.classifier.coefficients, theta)[self.columns]  # type: ignore[union-attr]
        return BoxPoint(beta, w, offsets)

    def _unreduced(self, point: BoxPoint) -> tuple[Vector | None, Vector, Vector]:
        """w, the multipliers and theta of the composite form."""
        w = None
        if self.sample.linear and point.w is not None:
            w = np.zeros(self.sample.data.d + self.reduction.extra.shape[1])
            w[self.columns] = point.w
        return self.reduction.backward(self._unmerged(point.beta), point.offsets, w)

    def candidate(self, point: BoxPoint, route: str, status: str = "optimal", message: str = "") -> Candidate:
        self.monitor.record(point)
        w, multipliers, theta = self._unreduced(point)
        by_row, intercept = self.composite.by_row, self.composite.intercept
        # Otherwise the audit finds the best b. With no row inside the box, that is the middle of an interval.
        unique = len(theta) == 1 and self.sample.linear and self.problem.free_count(point.beta) > 0
        return Candidate(
            status,
            w,
            b=float(intercept @ theta) if unique and intercept is not None else None,
            alpha=self.composite.alpha(multipliers) if by_row else None,
            message=message,
            route=route,
            iterations=self.monitor.steps,
            history=tuple(map(self._progress, self.monitor.history)),
            multipliers=None if by_row else multipliers,
            theta=theta,
        )

    def _unmerged(self, beta: Vector) -> Vector:
        """Each copy takes its share of the bound that the merged row leans toward."""
        if self.merged is None:
            return beta
        beta = beta[self.merged]
        own = np.where(beta > 0, self.whole.upper, self.whole.lower)
        shared = np.where(beta > 0, self.problem.upper[self.merged], self.problem.lower[self.merged])
        unbounded = np.isinf(own)
        evenly = beta * unbounded / np.maximum(np.bincount(self.merged, unbounded)[self.merged], 1)
        return np.where(np.isfinite(shared) & (shared != 0), beta / shared * own, evenly)

    @cached_property
    def _measuring_space(self) -> KernelSpace:
        sample = self.sample
        values = Tiles(sample.kernel, sample.X) if sample.gram is None else StoredValues(sample.gram)
        return KernelSpace(values, sample.gram_diagonal())

    def _measure(self, point: BoxPoint) -> tuple[float, float]:
        """The composite form's primal and dual objectives."""
        composite, X, loss = self.composite, self.sample.X, self.composite.loss
        w, a, theta = self._unreduced(point._replace(beta=self.problem.feasible(point.beta)))
        on_rows = a @ composite.A
        if self.sample.linear:
            combined = on_rows @ X + (0.0 if composite.G is None else a @ composite.G)
            w = combined if w is None else w
            norms, fitted = (w @ w, combined @ combined), composite.A @ (X @ w)
            fitted += 0.0 if composite.G is None else composite.G @ w
        else:
            scores = self._measuring_space.scores_at(on_rows)
            norms, fitted = (on_rows @ scores, on_rows @ scores), composite.A @ scores
        fitted += composite.E @ theta
        dual = float(composite.level @ a - loss.conjugate(a).sum() - norms[1] / 2)
        if composite.hard:  # stretch w until it is feasible
            least = (fitted / composite.level).min()
            return norms[0] / (2 * least**2) if least > 0 else np.inf, dual
        s = composite.level - fitted
        losses = loss.value(s)
        losses = np.where(np.isinf(losses), 2 * np.abs(a * s), losses)  # an exact penalty for a constraint
        return float(norms[0] / 2 + losses.sum() + composite.cost @ theta), dual

    def _progress(self, entry: tuple[float, float, float]) -> Progress:
        primal, dual = (float(self.composite.reported(value)) for value in entry[1:])
        size = max(abs(primal), abs(dual))
        return Progress(entry[0], primal, dual, abs(primal - dual) / size if 0 < size < np.inf else size)


def _compact(X: Matrix) -> tuple[Matrix, Index | slice]:
    """X without its empty columns if it is sparse, and dense if that is the faster layout."""
    if is_dense(X):
        return X, slice(None)
    used = used_columns(X.indices, X.shape[1])
    used[0] = True
    columns = np.flatnonzero(used)
    if len(columns) < X.shape[1]:
        renumbered = (np.cumsum(used, dtype=np.int32) - 1).take(X.indices)
        X = sp.csr_array((X.data, renumbered, X.indptr), shape=(X.shape[0], len(columns)))
    cells = X.shape[0] * X.shape[1]
    if X.nnz > _DENSE_SHARE * cells or cells < FEW_CELLS:
        X = dense(X)
    return X, columns
