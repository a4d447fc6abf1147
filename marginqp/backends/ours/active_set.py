"""The backend `active_set`."""

from collections.abc import Iterator
from dataclasses import dataclass

from marginqp.backends.base import Backend
from marginqp.backends.classes import ManyClassSolver
from marginqp.backends.ours.base import OwnBackend, Stage, spaces_to_try, to_optimum
from marginqp.backends.workspace import Workspace
from marginqp.solvers import strategies


@dataclass(frozen=True)
class ActiveSet(OwnBackend):
    """Our active-set method, the backend `"active_set"`. The choice for small problems and warm starts.

    It moves rows on and off the margin a few at a time, and updates a QR or Cholesky factor as it goes. It
    ends in a finite number of steps, and is exact on degenerate problems too. It takes composite forms whose
    losses are piecewise linear-quadratic, and has no options.
    """

    name = "active_set"

    def many_class_solver(self) -> Backend:
        return ManyClassSolver(self.name)

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        for space in spaces_to_try(workspace):
            start = workspace.warm_point(space)
            yield (
                "pivots",
                to_optimum(strategies.pivots_alone, workspace.problem, space, start, workspace.monitor),
            )
