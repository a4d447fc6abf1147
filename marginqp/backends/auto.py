"""The fastest route first, and others while the certificate fails."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from marginqp.backends.base import Backend, Request, guarded
from marginqp.backends.ours import SMO, ActiveSet, CoordinateDescent, InteriorPointBackend
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.unstated import routes
from marginqp.core.arrays import entries, is_dense
from marginqp.core.structure import BoxDual
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate

#: Past these sizes, a fallback would take minutes where the first route took seconds.
_MOST_DENSE_ROWS = 4000
_MOST_COMPILED_CELLS = 300_000


@dataclass(frozen=True)
class Auto(Backend):
    name = "auto"

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        for backend in _stated_routes(task) if task.structure else routes(task, request):
            stoppable = not isinstance(backend, CvxpyBackend) or backend.settings.time_limit
            if stoppable or request.time_limit is None:
                yield from guarded(backend, task, request)


def _stated_routes(task: Task) -> Iterator[Backend]:
    sample, stated = task.sample, task.structure
    (n, d), sparse = sample.X.shape, sample.linear and not is_dense(sample.X)
    cells = entries(sample.X).size if sample.linear else n * n
    if sparse and d > 400:
        d = int(np.count_nonzero(np.bincount(sample.X.indices)))
    tall = sample.linear and d <= min(max(n, 30), _MOST_DENSE_ROWS)
    compiled = [CvxpyBackend("clarabel")] if cells <= _MOST_COMPILED_CELLS else []
    if not isinstance(stated, BoxDual) or (tall and stated.ridge.min() > 0):
        yield from (InteriorPointBackend(), *compiled)
        return
    # A barrier step costs d^3 / 3 besides the rows, which many sparse features cannot repay.
    if sample.linear and n > 200 and (not tall or (sparse and d**3 > 150 * cells + 1e8)):
        yield _FirstAttempt(SMO()) if stated.hard else CoordinateDescent()
        if min(n, d) > 1500:  # what stalls those stalls SMO too, and a sparse factorisation does not mind
            yield from compiled
            compiled = []
    if not tall or _small_and_tame(task):
        yield SMO(finish=True)
    if tall or n <= _MOST_DENSE_ROWS:
        yield from (InteriorPointBackend(), ActiveSet())
    yield from compiled


@dataclass(frozen=True)
class _FirstAttempt(Backend):
    backend: Backend

    @property
    def name(self) -> str:
        return self.backend.name

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        return islice(self.backend.attempts(task, request), 1)


def _small_and_tame(task: Task) -> bool:
    """Whether SMO will be done in a few sweeps, before the barrier has taken its dozen steps."""
    n, d = task.sample.X.shape
    assert task.structure is not None
    stiffness = (
        float(task.structure.upper.max()) * float(task.sample.gram_diagonal().mean()) if n <= 1500 else 0
    )
    # With few rows to a feature the classes are separable, or nearly, and a large C hardly binds.
    return 0.01 < stiffness < (1e5 if n <= 8 * d else 200 if n <= 100 else 0)
