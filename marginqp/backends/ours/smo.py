"""The backend `smo`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from marginqp.backends.base import Backend
from marginqp.backends.classes import ManyClassSolver
from marginqp.backends.ours.base import OwnBackend, Stage
from marginqp.backends.workspace import Workspace
from marginqp.declare.parameters import Range
from marginqp.solvers import strategies
from marginqp.solvers.problem import BoxPoint
from marginqp.solvers.smo import MAX_WORKING_SET, SMOSolver

#: SMO gives up after this many sweeps. A sweep is the work of one pass over the Gram matrix.
_MOST_SWEEPS = 500
#: On fewer rows the exact finish soon ends a run on data that is not separable, so no pause is needed.
_FEWEST_TO_PAUSE = 500


@dataclass(frozen=True)
class SMO(OwnBackend):
    """Sequential minimal optimisation, the backend `"smo"`. The choice for kernels and for wide data.

    It improves two multipliers at a time, and computes kernel values as it needs them, so the whole Gram
    matrix need not fit in memory. It takes composite forms whose losses are piecewise linear-quadratic.

    Parameters
    ----------
    finish
        Hand the rows near the margin to the active-set or interior-point method once that is cheaper, as
        `auto` does. Without it, SMO is slow on a badly conditioned problem, and may end `inaccurate`. With
        it, a large RBF problem begins in single precision. The finish and the audit use double precision.
    cache_mb
        The most memory, in megabytes, for kernel values that are kept.
    working_set
        The number of rows among which pairs are chosen, between two updates of all the others.
    """

    finish: bool = False
    cache_mb: float = 200.0
    working_set: int = 512
    name = "smo"

    def __post_init__(self) -> None:
        Range(0, np.inf, "[)").check("cache_mb", self.cache_mb)
        Range(8, MAX_WORKING_SET // 2, "[]").check("working_set", self.working_set)

    @property
    def ends_on_a_face(self) -> bool:
        return self.finish

    def many_class_solver(self) -> Backend:
        return ManyClassSolver(self.name)

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        problem, space = workspace.problem, workspace.kernel_space()
        smo = SMOSolver(workspace.monitor, int(self.working_set), 1e6 * self.cache_mb)
        beta = (workspace.warm_point(space) or strategies.cold_point(problem, space)).beta
        tol = workspace.request.tol
        sweep = 3e7 + problem.n**2 * (space.values.value_cost + 20)

        def run(accuracy: float, sweeps: float, finish: bool) -> tuple[BoxPoint, bool]:
            nonlocal beta
            cold = not (smo.work or workspace.request.start)
            single = workspace.single_precision_space() if finish and cold else None
            while True:
                if finish:
                    point = strategies.smo_then_finish(problem, space, beta, smo, accuracy, single)
                    violation = 0.0
                else:
                    point, violation = smo.solve(problem, space, beta, accuracy, sweeps * sweep)
                beta = point.beta
                # A margin that is short by `accuracy` costs C times that, which a large C makes count.
                doubtful = violation <= accuracy and not problem.hard and accuracy >= tol / 5 and not single
                gap = problem.gap(point, space.scores(point)) if doubtful else 0.0
                if not gap > tol:
                    return point, violation <= accuracy
                accuracy = max(accuracy * tol / gap / 4, min(1e-14, tol / 10))

        accuracy = tol / 5
        if problem.hard and not (self.finish and problem.n < _FEWEST_TO_PAUSE):
            # A pause, in which the audit can look for a witness: without one, SMO would never end.
            yield "pairs", partial(run, accuracy, 2 + min(3e9 / sweep, 15), False)
        for factor in (1, 1e-3):
            description = "pairs, exact finish" if self.finish else "pairs"
            yield description, partial(run, max(accuracy * factor, 1e-15), _MOST_SWEEPS, self.finish)
