"""What our backends share: from a task to a `BoxQP`, and from each stage's point to a candidate."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from marginqp.backends.base import Backend, Request
from marginqp.backends.classes import on_classes
from marginqp.backends.plan import FEW_FEATURES
from marginqp.backends.workspace import Workspace
from marginqp.core.arrays import is_dense
from marginqp.core.threads import own_threads
from marginqp.declare.formulation import Task
from marginqp.problem.composite import Composite
from marginqp.results.candidate import Candidate
from marginqp.solvers.monitor import OutOfTime
from marginqp.solvers.problem import BoxPoint, NoOptimum
from marginqp.solvers.spaces import Space

#: A description, and the work. It returns its point, and whether it takes that for the optimum.
Stage = tuple[str, Callable[[], tuple[BoxPoint, bool]]]
#: A second route is not tried on a system larger than this.
MOST_FALLBACK_ORDER = 2000


class OwnBackend(Backend):
    """A subclass gives its `name` and its `stages`. Time limits, threads and units are seen to here."""

    @property
    def ends_on_a_face(self) -> bool:
        """Whether a multiplier that should be 0 is 0, and not merely on its way there."""
        return True

    def merges_rows(self, task: Task) -> bool:
        """Looking for repeated rows repays itself with a kernel, and on sparse data, which has many."""
        return not (task.sample.linear and is_dense(task.sample.X))

    @abstractmethod
    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        """What to run, in order, for as long as the audit is not satisfied."""

    def objection(self, composite: Composite) -> str | None:
        """Why it cannot take a composite form."""
        return None if composite.quadratic else "takes only quadratic duals. Use interior_point."

    def many_class_solver(self) -> Backend | None:
        """Its counterpart for the n x k tables of many classes. With none, it gets the stacked points."""
        return None

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        refusal = f"needs a composite form, and this is a {task.form}. Use auto or interior_point."
        why = self.objection(task.composite) if task.composite else refusal
        if why:
            yield self.declined(f"cannot take {task.formulation.name}: it {why}")
            return
        if task.sample.copies > 1:
            yield from on_classes(self, self.many_class_solver(), task, request)
            return
        candidates = self._candidates(task, request)
        while True:
            with own_threads(), np.errstate(all="ignore"):  # neither may be held across a yield
                candidate = next(candidates, None)
            if candidate is None:
                return
            yield candidate

    def _candidates(self, task: Task, request: Request) -> Iterator[Candidate]:
        workspace = Workspace(task, request, self.merges_rows(task))
        if not workspace.composite.dual_is_feasible:
            yield Candidate(
                "infeasible", message="No multipliers meet the dual's constraints.", route=self.name
            )
            return
        for description, work in self.stages(workspace):
            route = f"{self.name} ({description})"
            try:
                point, converged = workspace.in_time(work)
            except OutOfTime as stop:
                early = request.seconds_left > 0
                yield replace(workspace.candidate(stop.point, route, "user_limit"), timed_out=early)
            except NoOptimum:
                yield Candidate("unbounded", message="The dual seems to be unbounded.", route=route)
            else:
                claim = ("optimal", "") if converged else ("user_limit", "It ran out of steps.")
                yield replace(workspace.candidate(point, route, *claim), exact_zeros=self.ends_on_a_face)


def spaces_to_try(workspace: Workspace) -> Iterator[Space]:
    """The space with the smaller system, then features if that was not it: they keep more digits."""
    n, d = workspace.problem.n, workspace.X.shape[1]
    tall = workspace.kinked and workspace.sample.linear and d <= max(n, FEW_FEATURES)
    if not tall:
        yield workspace.kernel_space()
    features = d if workspace.sample.linear else n
    if tall or (workspace.kinked and features <= MOST_FALLBACK_ORDER):
        yield workspace.features


def to_optimum(strategy: Callable[..., BoxPoint], *arguments: object) -> Callable[[], tuple[BoxPoint, bool]]:
    """The work of a stage whose method always takes its point for the optimum."""
    return lambda: (strategy(*arguments), True)
