"""Newton's method on the primal, for losses with curvature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from marginqp.backends.ours.base import OwnBackend, Stage
from marginqp.backends.workspace import Workspace
from marginqp.problem.composite import Composite
from marginqp.solvers.kernel_newton import KernelNewton
from marginqp.solvers.newton import HuberSlope, Slope, is_factored, newton
from marginqp.solvers.problem import BoxPoint
from marginqp.solvers.smoothing import method_of_multipliers
from marginqp.solvers.spaces import Features, Space


def newton_stage(workspace: Workspace, space: Space) -> tuple[BoxPoint, bool]:
    """By Newton's method alone, or inside the method of multipliers if some losses have kinks."""
    problem, composite, monitor = workspace.problem, workspace.composite, workspace.monitor
    by_kernel = None if isinstance(space, Features) else KernelNewton(space, workspace.approximate_values())

    def minimise(loss: Slope, start: BoxPoint, accuracy: float) -> BoxPoint:
        if by_kernel is not None:
            return by_kernel.minimise(problem, loss, start, monitor, accuracy)
        assert isinstance(space, Features)
        return newton(problem, space, loss, start, monitor, accuracy)

    loss = (
        HuberSlope(problem, 1 / problem.ridge, np.zeros(problem.n))
        if composite.quadratic
        else workspace.reduction
    )
    beta, accuracy = np.clip(0.0, problem.lower, problem.upper), workspace.request.tol / 100
    w = np.zeros(space.d) if isinstance(space, Features) else None
    start = workspace.warm_point(space) or BoxPoint(beta, w, 0 * problem.totals)
    if workspace.curved:  # the gap is the square of the error, which is far less than the last step
        cheap_steps = isinstance(space, Features) and is_factored(space)
        return minimise(loss, start, accuracy if cheap_steps else accuracy**0.5), True
    kinked = composite.loss.kinked[workspace.reduction.kept]
    return method_of_multipliers(problem, space.diagonal, minimise, loss, kinked, start, accuracy), True


@dataclass(frozen=True)
class NewtonByKernel(OwnBackend):
    """The first thing that `auto` tries on a curved loss with a kernel, which has many support vectors."""

    name = "Newton"

    def objection(self, composite: Composite) -> None:
        return None

    def stages(self, workspace: Workspace) -> Iterator[Stage]:
        yield "conjugate gradients", partial(newton_stage, workspace, workspace.kernel_space())
