"""The backend `subgradient`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from marginqp.backends.ours.base import OwnBackend, Stage
from marginqp.backends.workspace import Workspace
from marginqp.core.errors import InputError
from marginqp.declare.formulation import Task
from marginqp.declare.parameters import Range
from marginqp.problem.composite import Composite
from marginqp.solvers import subgradient
from marginqp.solvers.problem import BoxPoint

#: Subgradient descent can reach a relative gap of about this.
_REACHABLE = 1e-4


@dataclass(frozen=True)
class Subgradient(OwnBackend):
    """Subgradient descent, the backend `"subgradient"`. It is for teaching, and takes hinge-like losses.

    It converges slowly. At a tight `tol`, expect the status `inaccurate`, with bounds that are still true.

    Parameters
    ----------
    rule
        `"averaged"` converges for any C. `"classroom"` is the rule with a fixed step, as it is taught. Its
        steps are those for the soft margin with C = 1 / n and no weights. The audit judges its answer
        against the problem that you declared.
    step
        The step of the classroom rule, between 0 and 1.
    passes
        Over all rows. By default about two million steps' worth, from 20 to 2,000; at a `tol` of 1e-4
        or more, from a tenth of that to ten times as many, until it is reached.
    """

    rule: str = "averaged"
    step: float = 0.01
    passes: int | None = None
    name = "subgradient"

    def __post_init__(self) -> None:
        if self.rule not in ("averaged", "classroom"):
            raise InputError(f'rule must be "averaged" or "classroom", not {self.rule!r}.')
        Range(0, 1).check("step", self.step)
        Range(1, np.inf, "[)").check("passes", 1 if self.passes is None else self.passes)

    def merges_rows(self, task: Task) -> bool:
        return False

    def objection(self, composite: Composite) -> str | None:
        if not (composite.plain and composite.loss.kinked.all()):
            return "takes only the hinge and losses like it. Use interior_point."
        return None

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        problem, sample = workspace.problem, workspace.sample
        space, monitor = workspace.features, workspace.monitor
        passes = int(self.passes or np.clip(2e6 / problem.n, 20, 2000))

        def unfinished(rule: Callable[..., BoxPoint], *settings: object) -> tuple[BoxPoint, bool]:
            return rule(problem, space, monitor, *settings), False

        if self.rule == "classroom":
            # The rule as taught depends on the origin, so it runs on the user's own coordinates.
            origin = sample.origin[workspace.columns] if sample.linear else np.zeros(space.d)
            yield self.rule, partial(unfinished, subgradient.classroom, origin, self.step, passes)
            return
        within_reach = self.passes is None and workspace.request.tol >= _REACHABLE
        for count in (passes // 10, passes, 10 * passes) if within_reach else (passes,):
            yield f"{self.rule}, {count} passes", partial(unfinished, subgradient.averaged, count)
