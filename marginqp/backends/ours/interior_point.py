"""The backend `interior_point`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from marginqp.backends.base import Request
from marginqp.backends.elimination import Elimination
from marginqp.backends.ours.base import MOST_FALLBACK_ORDER, OwnBackend, Stage, spaces_to_try, to_optimum
from marginqp.backends.ours.newton import newton_stage
from marginqp.backends.workspace import Workspace
from marginqp.declare.formulation import Task
from marginqp.problem.composite import Composite
from marginqp.results.candidate import Candidate
from marginqp.solvers import strategies
from marginqp.solvers.barrier import interior_point
from marginqp.solvers.spaces import Features
from marginqp.solvers.strategies import FINEST

#: About the cube of the rows whose Gram matrix is factored, and its features used, in one second.
_FACTORED_PER_SECOND = 4e10


@dataclass(frozen=True)
class InteriorPointBackend(OwnBackend):
    """Our interior-point method, the backend `"interior_point"`. The choice for the linear kernel.

    It takes any composite form, and any other LP, QP or second-order cone program. On a composite form it is
    Mehrotra's method, at O(n d^2) a step, and then a crossover that puts multipliers exactly on their bounds.
    A loss with a continuous slope (logistic, squared hinge) needs only Newton's method.

    Parameters
    ----------
    screening
        With many rows, first find those near the margin by Newton steps on a smoothed hinge, and run the
        interior-point method on them alone. The answer is certified on all the rows either way.
    """

    screening: bool = True
    name = "interior_point"

    def objection(self, composite: Composite) -> None:
        return None

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        if task.composite:
            return super().attempts(task, request)
        return Elimination(self.screening).attempts(task, request)

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        problem, monitor = workspace.problem, workspace.monitor
        quadratic = workspace.composite.quadratic
        few_rows = problem.n < min(workspace.X.shape[1], MOST_FALLBACK_ORDER)
        newton_first = not quadratic or (workspace.sample.linear and not few_rows)
        if newton_first and not workspace.kinked:
            if not _can_factor_in_time(workspace):
                yield (
                    "Newton, conjugate gradients",
                    partial(newton_stage, workspace, workspace.kernel_space()),
                )
                return
            description = "Newton" if workspace.curved else "Newton, method of multipliers"
            yield description, partial(newton_stage, workspace, workspace.features)
            if quadratic and not workspace.curved:
                yield (
                    "barrier",
                    to_optimum(interior_point, problem, workspace.features, monitor, FINEST, None, True),
                )
            if not quadratic or problem.n > MOST_FALLBACK_ORDER:
                return
        for space in spaces_to_try(workspace):
            if self.screening and isinstance(space, Features) and strategies.worth_screening(problem, space):
                work = to_optimum(
                    strategies.screened_barrier, problem, space, workspace.warm_point(space), monitor
                )
                yield "screening, barrier, crossover", work
            work = to_optimum(strategies.barrier_then_crossover, problem, space, None, monitor)
            yield "barrier, crossover", work
            if problem.hard:  # no witness was found, so the growth may end after all
                work = to_optimum(strategies.barrier_then_crossover, problem, space, None, monitor, True)
                yield "barrier to the end, crossover", work


def _can_factor_in_time(workspace: Workspace) -> bool:
    """Features for a kernel come of factoring its Gram matrix, which cannot be stopped halfway."""
    seconds = 0.0 if workspace.sample.linear else workspace.sample.n**3 / _FACTORED_PER_SECOND
    return seconds < max(workspace.request.deadline - time.perf_counter(), 0.5)
