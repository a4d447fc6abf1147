"""Our own solvers as backends. They attach to the composite form, never to a formulation's name."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from marginqp.backends.base import Backend, Request
from marginqp.backends.classes import on_classes
from marginqp.backends.elimination import Elimination
from marginqp.backends.numeric import Numeric
from marginqp.core.arrays import is_dense
from marginqp.core.errors import InputError
from marginqp.core.threads import own_threads
from marginqp.declare.formulation import Task
from marginqp.declare.parameters import Range
from marginqp.problem.composite import Composite
from marginqp.results.candidate import Candidate
from marginqp.solvers import strategies, subgradient
from marginqp.solvers.barrier import interior_point
from marginqp.solvers.coordinate import smooth_descent
from marginqp.solvers.kernel_newton import KernelNewton
from marginqp.solvers.monitor import OutOfTime
from marginqp.solvers.newton import Ramp, Slope, is_factored, newton
from marginqp.solvers.problem import BoxPoint, NoOptimum
from marginqp.solvers.smo import MAX_WORKING_SET, Smo
from marginqp.solvers.smoothing import by_multipliers
from marginqp.solvers.spaces import Features, Space

#: A description, and the work. It returns its point, and whether it takes that for the optimum.
Stage = tuple[str, Callable[[], tuple[BoxPoint, bool]]]
#: A second route is not tried on a system larger than this.
_MOST_FALLBACK_ORDER = 2000
#: About the cube of the rows whose Gram matrix is factored, and its features used, in one second.
_FACTORED_PER_SECOND = 4e10


class OwnBackend(Backend):
    @property
    def ends_on_a_face(self) -> bool:
        """Whether a multiplier that should be 0 is 0, and not merely on its way there."""
        return True

    def merges_rows(self, task: Task) -> bool:
        """Looking for repeated rows repays itself with a kernel, and on sparse data, which has many."""
        return not (task.sample.linear and is_dense(task.sample.X))

    @abstractmethod
    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        """What to run, in order, for as long as the audit is not satisfied."""

    def objection(self, composite: Composite) -> str | None:
        """Why it cannot take a composite form."""
        return None if composite.quadratic else "takes only quadratic duals. Use interior_point."

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        refusal = f"needs a composite form, and this is a {task.form}. Use auto or interior_point."
        why = self.objection(task.composite) if task.composite else refusal
        if why:
            yield self.declined(f"cannot take {task.formulation.name}: it {why}")
            return
        if task.sample.copies > 1:
            yield from on_classes(self, task, request)
            return
        candidates = self._candidates(task, request)
        while True:
            with own_threads(), np.errstate(all="ignore"):  # neither may be held across a yield
                candidate = next(candidates, None)
            if candidate is None:
                return
            yield candidate

    def _candidates(self, task: Task, request: Request) -> Iterator[Candidate]:
        numeric = Numeric(task, request, self.merges_rows(task))
        if not numeric.composite.dual_is_feasible:
            yield Candidate(
                "infeasible", message="No multipliers meet the dual's constraints.", route=self.name
            )
            return
        for description, work in self.stages(numeric):
            route = f"{self.name} ({description})"
            try:
                point, converged = numeric.in_time(work)
            except OutOfTime as stop:
                early = request.seconds_left > 0
                yield replace(numeric.candidate(stop.point, route, "user_limit"), timed_out=early)
            except NoOptimum:
                yield Candidate("unbounded", message="The dual seems to be unbounded.", route=route)
            else:
                claim = ("optimal", "") if converged else ("user_limit", "It ran out of steps.")
                yield replace(numeric.candidate(point, route, *claim), exact_zeros=self.ends_on_a_face)


def _natural_spaces(numeric: Numeric) -> Iterator[Space]:
    """The space with the smaller system, then features if that was not it: they keep more digits."""
    n, d = numeric.problem.n, numeric.X.shape[1]
    tall = numeric.kinked and numeric.sample.linear and d <= max(n, 30)
    if not tall:
        yield numeric.kernel_space()
    if tall or (numeric.kinked and (d if numeric.sample.linear else n) <= _MOST_FALLBACK_ORDER):
        yield numeric.features


@dataclass(frozen=True)
class InteriorPointBackend(OwnBackend):
    """Mehrotra's method with a crossover to exact zeros. The choice for the linear kernel.

    With many rows, smoothed Newton steps first find those near the margin; `screening=False` skips that.
    A loss that is already smooth (logistic, squared hinge) needs those Newton steps alone.
    """

    screening: bool = True
    name = "interior_point"

    def objection(self, composite: Composite) -> None:
        return None

    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        if task.composite:
            return super().attempts(task, request)
        return Elimination(self.screening).attempts(task, request)

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, monitor = numeric.problem, numeric.monitor
        few_rows, quadratic = (
            problem.n < min(numeric.X.shape[1], _MOST_FALLBACK_ORDER),
            numeric.composite.quadratic,
        )
        if not numeric.kinked and ((numeric.sample.linear and not few_rows) or not quadratic):
            if not _can_factor_in_time(numeric):
                yield "Newton, conjugate gradients", partial(_newton, numeric, numeric.kernel_space())
                return
            description = "Newton" if numeric.curved else "Newton, method of multipliers"
            yield description, partial(_newton, numeric, numeric.features)
            if quadratic and not numeric.curved:
                yield "barrier", _exact(interior_point, problem, numeric.features, monitor, 1e-13, None, True)
            if not quadratic or problem.n > _MOST_FALLBACK_ORDER:
                return
        for space in _natural_spaces(numeric):
            if self.screening and isinstance(space, Features) and strategies.worth_screening(problem, space):
                work = _exact(strategies.screened_barrier, problem, space, numeric.warm_point(space), monitor)
                yield "screening, barrier, crossover", work
            work = _exact(strategies.barrier_then_crossover, problem, space, None, monitor)
            yield "barrier, crossover", work
            if problem.hard:  # no witness was found, so the growth may end after all
                work = _exact(strategies.barrier_then_crossover, problem, space, None, monitor, True)
                yield "barrier to the end, crossover", work


def _can_factor_in_time(numeric: Numeric) -> bool:
    """Features for a kernel come of factoring its Gram matrix, which cannot be stopped halfway."""
    seconds = 0.0 if numeric.sample.linear else numeric.sample.n**3 / _FACTORED_PER_SECOND
    return seconds < max(numeric.request.deadline - time.perf_counter(), 0.5)


def _newton(numeric: Numeric, space: Space) -> tuple[BoxPoint, bool]:
    problem, composite, monitor = numeric.problem, numeric.composite, numeric.monitor
    by_kernel = None if isinstance(space, Features) else KernelNewton(space, numeric.rough_values())

    def minimise(loss: Slope, start: BoxPoint, accuracy: float) -> BoxPoint:
        if by_kernel is not None:
            return by_kernel.minimise(problem, loss, start, monitor, accuracy)
        assert isinstance(space, Features)
        return newton(problem, space, loss, start, monitor, accuracy)

    loss = Ramp(problem, 1 / problem.ridge, np.zeros(problem.n)) if composite.quadratic else numeric.reduction
    beta, accuracy = np.clip(0.0, problem.lower, problem.upper), numeric.request.tol / 100
    w = np.zeros(space.d) if isinstance(space, Features) else None
    start = numeric.warm_point(space) or BoxPoint(beta, w, 0 * problem.totals)
    if numeric.curved:  # the gap is the square of the error, which is far less than the last step
        cheap_steps = isinstance(space, Features) and is_factored(space)
        return minimise(loss, start, accuracy if cheap_steps else accuracy**0.5), True
    kinked = composite.loss.kinked[numeric.reduction.kept]
    return by_multipliers(problem, space.diagonal, minimise, loss, kinked, start, accuracy), True


@dataclass(frozen=True)
class NewtonByKernel(OwnBackend):
    """The first thing that `auto` tries on a curved loss with a kernel, which has many support vectors."""

    name = "Newton"

    def objection(self, composite: Composite) -> None:
        return None

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        yield "conjugate gradients", partial(_newton, numeric, numeric.kernel_space())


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

    @property
    def ends_on_a_face(self) -> bool:
        return self.finish

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, space = numeric.problem, numeric.kernel_space()
        smo = Smo(numeric.monitor, int(self.working_set), 1e6 * self.cache_mb)
        beta = (numeric.warm_point(space) or strategies.cold_point(problem, space)).beta
        tol = numeric.request.tol
        sweep = 3e7 + problem.n**2 * (space.values.value_cost + 20)

        def run(accuracy: float, sweeps: float, finish: bool) -> tuple[BoxPoint, bool]:
            nonlocal beta
            rough = numeric.steering_space() if finish and not (smo.work or numeric.request.start) else None
            while True:
                if finish:
                    point, spread = (
                        strategies.smo_then_finish(problem, space, beta, smo, accuracy, rough),
                        0.0,
                    )
                else:
                    point, spread = smo.solve(problem, space, beta, accuracy, sweeps * sweep)
                beta = point.beta
                # A margin that is short by `accuracy` costs C times that, which a large C makes count.
                doubtful = spread <= accuracy and not problem.hard and accuracy >= tol / 5 and not rough
                if not (doubtful and (gap := problem.gap(point, space.scores(point))) > tol):
                    return point, spread <= accuracy
                accuracy = max(accuracy * tol / gap / 4, min(1e-14, tol / 10))

        accuracy = tol / 5
        if problem.hard and not (self.finish and problem.n < 500):
            # A pause, in which the audit can look for a witness: without one, SMO would never end.
            yield "pairs", partial(run, accuracy, 2 + min(3e9 / sweep, 15), False)
        for factor in (1, 1e-3):
            description = "pairs, exact finish" if self.finish else "pairs"
            yield description, partial(run, max(accuracy * factor, 1e-15), 500, self.finish)


@dataclass(frozen=True)
class CoordinateDescent(OwnBackend):
    """The first thing that `auto` tries on the linear kernel with many features."""

    name = "coordinate descent"

    def objection(self, composite: Composite) -> str | None:
        return None if composite.loss.smooth.all() else super().objection(composite)

    def merges_rows(self, task: Task) -> bool:
        return False

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, space = numeric.problem, numeric.features
        start = numeric.warm_point(space) or strategies.cold_point(problem, space)
        if not numeric.composite.quadratic:
            settings = numeric.reduction, start, numeric.monitor, numeric.request.tol
            yield "on quadratic models", partial(smooth_descent, problem, space, *settings)
            return
        arguments = problem, space, numeric.kernel_space, start, numeric.monitor, numeric.request.tol / 2
        yield "exact finish if needed", _exact(strategies.descent_then_finish, *arguments)


@dataclass(frozen=True)
class Subgradient(OwnBackend):
    """Subgradient descent. It converges slowly, so expect `inaccurate` and a true bracket at a tight `tol`.

    Parameters
    ----------
    rule
        "averaged" converges for any C. "classroom" is the fixed-step rule as taught, with the given `step`;
        it ignores C and the weights, and descends the soft margin with C = 1 / n.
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

    def stages(self, numeric: Numeric) -> Iterator[Stage]:
        problem, sample = numeric.problem, numeric.sample
        space, monitor = numeric.features, numeric.monitor
        passes = int(self.passes or np.clip(2e6 / problem.n, 20, 2000))

        def unfinished(rule: Callable[..., BoxPoint], *settings: object) -> tuple[BoxPoint, bool]:
            return rule(problem, space, monitor, *settings), False

        if self.rule == "classroom":
            # The rule as taught depends on the origin, so it runs on the user's own coordinates.
            origin = sample.origin[numeric.columns] if sample.linear else np.zeros(space.d)
            yield self.rule, partial(unfinished, subgradient.classroom, origin, self.step, passes)
            return
        within_reach = self.passes is None and numeric.request.tol >= 1e-4
        for count in (passes // 10, passes, 10 * passes) if within_reach else (passes,):
            yield f"{self.rule}, {count} passes", partial(unfinished, subgradient.averaged, count)


def _exact(strategy: Callable[..., BoxPoint], *arguments: object) -> Callable[[], tuple[BoxPoint, bool]]:
    return lambda: (strategy(*arguments), True)
