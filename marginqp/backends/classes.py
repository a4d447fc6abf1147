"""Our solver for many classes, as a backend. It attaches to the tables of `problem/classes.py`."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from marginqp.backends.base import Backend, Request, may_take_long, time_for_audit
from marginqp.backends.declared import Lowered
from marginqp.backends.elimination import Elimination
from marginqp.core.arrays import Dense, Index, Vector, is_dense
from marginqp.core.stopping import Overdue, checkpoint, in_thread
from marginqp.core.threads import own_threads
from marginqp.data.stacked import Stacked
from marginqp.data.tiles import Tiles
from marginqp.declare.conic.declaration import ConicCandidate
from marginqp.declare.formulation import Task
from marginqp.problem.classes import ClassTables
from marginqp.problem.losses import Budgeted
from marginqp.results.candidate import Candidate, Progress
from marginqp.solvers.classes import rows as class_rows
from marginqp.solvers.classes.descent import descent, descent_then_newton
from marginqp.solvers.classes.newton import rounds
from marginqp.solvers.classes.spaces import ClassFeatures, ClassIterate, ClassKernel, ClassSpace
from marginqp.solvers.monitor import STEP_GRACE

#: Below the first gap, this many rounds with no smaller one mean that only rounding is left.
_SMALL_GAP, _PATIENCE = 1e-3, 8
#: Sparse data with this share of its entries set is quicker as a dense matrix.
_DENSE_SHARE = 0.15
#: The most rounds of coordinate descent on its own.
_MOST_SWEEPS = 3000


def on_classes(
    backend: Backend, counterpart: Backend | None, task: Task, request: Request
) -> Iterator[Candidate]:
    """The attempts of one of our backends on a composite form for many classes."""
    assert task.reading is not None and isinstance(task.sample, Stacked)
    if task.reading.tables and counterpart:
        yield from counterpart.attempts(task, request)
    elif isinstance(task.reading.composite.loss, Budgeted):  # a `BoxQP` cannot limit a row's sum
        for found in Elimination().attempts(task, request):
            if isinstance(found, ConicCandidate):
                converted = Lowered.at(task, found.claimed_status, found.x, found.z)
                yield replace(converted, route=found.route, iterations=found.iterations)
            else:
                yield found
    else:
        yield from backend.attempts(
            replace(task, sample=task.sample.written_out()), replace(request, start=None)
        )


@dataclass(frozen=True)
class ManyClassSolver(Backend):
    """As "smo" it is coordinate descent, as "active_set" the method of multipliers, and as "auto" both."""

    method: str = "auto"

    @property
    def name(self) -> str:
        return self.method

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        run = _ClassSolve(task, request, self.method)
        for accuracy in (request.tol / 5, request.tol / 1000):
            with own_threads(), np.errstate(all="ignore"):  # neither may be held across a yield
                candidate = run.until(accuracy)
            yield candidate
            if candidate.claimed_status != "optimal":
                return


class _ClassSolve:
    """One run, which can be taken on to a finer accuracy."""

    def __init__(self, task: Task, request: Request, method: str) -> None:
        assert (
            task.reading is not None and task.reading.tables is not None and isinstance(task.sample, Stacked)
        )
        self.reading, self.sample, self.request = task.reading, task.sample, request
        self.problem: ClassTables = task.reading.tables
        self.columns: Index | slice = slice(None)
        self.history: list[Progress] = []
        self.best: ClassIterate | None = None
        self.task = task
        self.method, self.space, problem = method, self._space(), self.problem
        diagonal, start = self.sample.base.gram_diagonal(), self._start()
        self.points: Iterator[ClassIterate]
        if method == "smo":
            self.points = islice(descent(problem, self.space, diagonal, start), _MOST_SWEEPS)
        elif method == "active_set":
            self.points = rounds(problem, self.space, float(diagonal.mean()), start, request.deadline)
        else:
            self.points = descent_then_newton(problem, self.space, diagonal, start, request.deadline)

    def _space(self) -> ClassSpace:
        base = self.sample.base
        if not base.linear:
            gram = base.gram
            block = Tiles(base.kernel, base.X).block if gram is None else lambda i, j: gram[np.ix_(i, j)]
            return ClassKernel(block, base.n)
        if is_dense(base.X):
            return ClassFeatures(base.X)
        self.columns = np.flatnonzero(np.bincount(base.X.indices, minlength=1))
        X = base.X[:, self.columns]
        return ClassFeatures(X.toarray() if X.nnz >= _DENSE_SHARE * math.prod(X.shape) else X)

    def _start(self) -> tuple[Dense, Vector]:
        start, problem = self.request.start, self.problem
        cold = 0 * problem.level, np.zeros(self.sample.copies)
        if start is None or start.classifier is None:
            return cold
        alpha = start.alpha
        if alpha is None or alpha.shape[1:] != problem.level.shape[1:]:
            return cold
        a = -alpha[self.sample.base.rows]
        return class_rows.multipliers(a, 0 * a, 0.0, problem.limits)[0], np.array(start.classifier.offset)

    def until(self, accuracy: float) -> Candidate:
        late = False
        if self.request.time_limit is None or not may_take_long(self.task, self.request):
            self._advance(accuracy)
        else:
            try:
                in_thread(lambda: self._advance(accuracy), self._last_moment)
            except Overdue:
                late = True
        best = self.best
        assert best is not None
        return replace(
            self._candidate(best, "optimal" if best.error <= accuracy else "user_limit"), timed_out=late
        )

    def _last_moment(self) -> float:
        if self.best is None:
            return math.inf
        support = int(np.count_nonzero(self.best.a.any(axis=1)))
        return self.request.deadline + STEP_GRACE - time_for_audit(self.task, self.request, support)

    def _advance(self, accuracy: float) -> None:
        stale, reported = 0, self.reading.composite.reported
        for point in self.points:
            checkpoint()
            if self.request.history:
                seconds = time.perf_counter() - self.request.began
                self.history.append(
                    Progress(seconds, reported(point.primal), reported(point.dual), point.error)
                )
            stale += point.method != "coordinate descent" and point.error < _SMALL_GAP
            if self.best is None or point.error < self.best.error:
                self.best, stale = point, 0
            if point.error <= accuracy or stale >= _PATIENCE or self.request.seconds_left <= 0:
                break

    def _candidate(self, point: ClassIterate, status: str) -> Candidate:
        base, w, expansion = self.sample.base, None, None
        if base.linear:
            w = np.zeros((self.sample.copies, base.data.d))
            w[:, self.columns] = point.w[:-1].T
        else:
            expansion = (point.w[: base.n] * point.a.any(axis=1, keepdims=True)).T.ravel()
        return Candidate(
            status,
            None if w is None else w.ravel(),
            route=point.method if self.method == "auto" else f"{self.method} ({point.method})",
            iterations=point.steps,
            history=tuple(self.history),
            multipliers=self.problem.multipliers(self.reading.composite, point.a),
            theta=self.reading.theta_for(point.b),
            expansion=expansion,
        )
