"""Our own solvers as backends. They attach to a stated dual, never to a formulation's name."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from marginqp.backends.base import Backend, Request
from marginqp.backends.numeric import Numeric
from marginqp.backends.unstated import Elimination
from marginqp.core.arrays import is_dense
from marginqp.core.errors import InputError
from marginqp.core.structure import BoxDual
from marginqp.core.threads import own_threads
from marginqp.modeling.formulation import Task
from marginqp.modeling.parameters import Range
from marginqp.results.candidate import Candidate
from marginqp.solvers import strategies, subgradient
from marginqp.solvers.monitor import OutOfTime
from marginqp.solvers.newton import Ramp, Sigmoid, newton
from marginqp.solvers.problem import Point, Unbounded
from marginqp.solvers.smo import MAX_WORKING_SET, Smo
from marginqp.solvers.spaces import Features, Space

#: A description, and the work. It returns its point, and whether it takes that for the optimum.
Stage = tuple[str, Callable[[], tuple[Point, bool]]]


class OwnBackend(Backend):
    def merges_rows(self, task: Task) -> bool:
        """Looking for repeated rows repays itself with a kernel, and on sparse data, which has many."""
        return not (task.sample.linear and is_dense(task.sample.X))

    @abstractmethod
    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        """What to run, in order, for as long as the audit is not satisfied."""

    def objection(self, task: Task) -> str | None:
        """Why it cannot take a task that has a stated dual."""
        return (
            None if isinstance(task.structure, BoxDual) else "takes only quadratic duals. Use interior_point."
        )

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        why = (
            "needs a stated dual. Use auto or interior_point."
            if task.structure is None
            else self.objection(task)
        )
        if why:
            yield self.declined(f"cannot take {task.formulation.name}: it {why}")
            return
        numeric = Numeric(task, request, self.merges_rows(task))
        for description, work in self.stages(numeric):
            route = f"{self.name} ({description})"
            with own_threads(), np.errstate(all="ignore"):
                try:
                    point, converged = work()
                    claim = ("optimal", "") if converged else ("user_limit", "It ran out of steps.")
                    candidate = numeric.candidate(point, route, *claim)
                except OutOfTime as stop:
                    candidate = numeric.candidate(stop.point, route, "user_limit")
                except Unbounded:
                    candidate = Candidate("unbounded", message="The dual seems to be unbounded.", route=route)
            yield candidate


def is_tall(numeric: Numeric) -> bool:
    """Whether a system in the features is smaller than one in the rows."""
    return numeric.sample.linear and numeric.X.shape[1] <= max(numeric.problem.n, 30)


def _natural_spaces(numeric: Numeric) -> Iterator[Space]:
    """The faster space, then features if that was not it: they keep more digits."""
    if not (is_tall(numeric) and numeric.kinked):
        yield numeric.kernel_space()
    if numeric.kinked and (is_tall(numeric) or min(numeric.X.shape) <= 2000 >= numeric.features.d):
        yield numeric.features


@dataclass(frozen=True)
class InteriorPointBackend(OwnBackend):
    """Mehrotra's method with a crossover to exact zeros. The choice for the linear kernel.

    With many rows, smoothed Newton steps first find those near the margin; `screening=False` skips that.
    A loss that is already smooth (logistic, squared hinge) needs those Newton steps alone.
    """

    screening: bool = True
    name = "interior_point"

    def objection(self, task: Task) -> None:
        return None

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        return super().attempts(task, request) if task.structure else Elimination().attempts(task, request)

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, monitor = numeric.problem, numeric.monitor
        if numeric.smooth and (numeric.sample.linear or not isinstance(numeric.stated, BoxDual)):
            yield "Newton", partial(self._newton, numeric)
        if not isinstance(numeric.stated, BoxDual):
            return
        for space in _natural_spaces(numeric):
            if self.screening and isinstance(space, Features) and strategies.worth_screening(problem, space):
                start = numeric.warm_point(space)
                yield (
                    "screening, barrier, crossover",
                    _exact(strategies.screened_barrier, problem, space, start, monitor),
                )
            yield (
                "barrier, crossover",
                _exact(strategies.barrier_then_crossover, problem, space, None, monitor),
            )

    def _newton(self, numeric: Numeric) -> tuple[Point, bool]:
        problem, space = numeric.problem, numeric.features
        logistic = not isinstance(numeric.stated, BoxDual)
        slope = Sigmoid(problem.lower + problem.upper) if logistic else Ramp(problem, 1 / problem.ridge)
        start = numeric.warm_point(space) or Point(problem.target, np.zeros(space.d), 0 * problem.totals)
        return newton(problem, space, slope, start, numeric.monitor, accuracy=numeric.request.tol / 100), True


@dataclass(frozen=True)
class ActiveSet(OwnBackend):
    """Pivots on an updated factorisation: finite and exact. Best for small problems and warm starts."""

    name = "active_set"

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        for space in _natural_spaces(numeric):
            start = numeric.warm_point(space)
            yield "pivots", _exact(strategies.pivots_alone, numeric.problem, space, start, numeric.monitor)


@dataclass(frozen=True)
class SMO(OwnBackend):
    """Sequential minimal optimisation, which never forms the Gram matrix. The choice for kernels.

    Parameters
    ----------
    finish
        Hand the rows near the margin to the active-set or interior-point method once that is cheaper,
        as `auto` does. Without it, SMO alone can crawl on a badly conditioned problem.
    cache_mb
        The most memory for kernel values that are kept.
    """

    finish: bool = False
    cache_mb: float = 200.0
    working_set: int = 512
    name = "smo"

    def __post_init__(self) -> None:
        Range(0, np.inf, "[)").check("cache_mb", self.cache_mb)
        Range(8, MAX_WORKING_SET // 2, "[]").check("working_set", self.working_set)

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, space = numeric.problem, numeric.kernel_space()
        smo = Smo(numeric.monitor, int(self.working_set), 1e6 * self.cache_mb)
        beta = (numeric.warm_point(space) or strategies.cold_point(problem, space)).beta
        sweep = 3e7 + problem.n**2 * (space.values.value_cost + 20)

        def run(accuracy: float, sweeps: float, finish: bool) -> tuple[Point, bool]:
            nonlocal beta
            if finish:
                point, spread = strategies.smo_then_finish(problem, space, beta, smo, accuracy), 0.0
            else:
                point, spread = smo.solve(problem, space, beta, accuracy, sweeps * sweep)
            beta = point.beta
            return point, spread <= accuracy

        accuracy = numeric.request.tol / 5
        if numeric.stated.hard and not (self.finish and problem.n < 500):
            # A pause, in which the audit can look for a witness: without one, SMO would never end.
            yield "pairs", partial(run, accuracy, 2, False)
        for factor in (1, 1e-3):
            description = "pairs, exact finish" if self.finish else "pairs"
            yield description, partial(run, max(accuracy * factor, 1e-15), 500, self.finish)


@dataclass(frozen=True)
class Subgradient(OwnBackend):
    """Subgradient descent. It converges slowly, so expect `inaccurate` and a true bracket at a tight `tol`.

    Parameters
    ----------
    rule
        "averaged" converges for any C. "classroom" is the fixed-step rule as taught, with the given `step`;
        it ignores C and the weights, and descends the soft margin with C = 1 / n.
    passes
        Over all rows. By default about two million steps' worth, from 20 to 2,000.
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

    def objection(self, task: Task) -> str | None:
        stated = task.structure
        if not isinstance(stated, BoxDual) or stated.ridge.any() or stated.class_total is not None:
            return "takes only the hinge and losses like it. Use interior_point."
        return None

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, sample = numeric.problem, numeric.sample
        passes = int(self.passes or np.clip(2e6 / problem.n, 20, 2000))

        def classroom() -> tuple[Point, bool]:
            # The rule as taught depends on the origin, so it runs on the user's own coordinates.
            moved = sample.linear and sample.origin.any()
            origin = sample.origin[numeric.columns] if moved else np.zeros(numeric.features.d)
            return subgradient.classroom(
                problem, numeric.features, origin, numeric.monitor, self.step, passes
            ), False

        def averaged() -> tuple[Point, bool]:
            return subgradient.averaged(problem, numeric.features, numeric.monitor, passes), False

        yield self.rule, classroom if self.rule == "classroom" else averaged


def _exact(strategy: Callable[..., Point], *arguments: object) -> Callable[[], tuple[Point, bool]]:
    return lambda: (strategy(*arguments), True)
