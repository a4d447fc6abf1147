"""Dual coordinate descent, which only `auto` uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from marginqp.backends.ours.base import OwnBackend, Stage, to_optimum
from marginqp.backends.workspace import Workspace
from marginqp.declare.formulation import Task
from marginqp.problem.composite import Composite
from marginqp.solvers import strategies
from marginqp.solvers.coordinate import smooth_descent


@dataclass(frozen=True)
class CoordinateDescent(OwnBackend):
    """The first thing that `auto` tries on the linear kernel with many features."""

    name = "coordinate descent"

    def objection(self, composite: Composite) -> str | None:
        return None if composite.loss.smooth.all() else super().objection(composite)

    def merges_rows(self, task: Task) -> bool:
        return False

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        problem, space = workspace.problem, workspace.features
        start = workspace.warm_point(space) or strategies.cold_point(problem, space)
        if not workspace.composite.quadratic:
            settings = workspace.reduction, start, workspace.monitor, workspace.request.tol
            yield "on quadratic models", partial(smooth_descent, problem, space, *settings)
            return
        arguments = (
            problem,
            space,
            workspace.kernel_space,
            start,
            workspace.monitor,
            workspace.request.tol / 2,
        )
        yield "exact finish if needed", to_optimum(strategies.descent_then_finish, *arguments)
