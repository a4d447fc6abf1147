"""The search for tight bounds on a cone program: the repair proposes points, and the checker judges them.

Every bound here is a value that `PrimalBounds.bound` or `DualBounds.bound` returned.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marginqp.certify.cone.bounds import DualBounds, PrimalBounds
from marginqp.certify.cone.enclosure import ConeProposal
from marginqp.certify.cone.kernel import KernelDual, KernelPrimal, KernelProblem
from marginqp.certify.cone.membership import in_cones
from marginqp.certify.cone.problem import Problem
from marginqp.certify.cone_audit.feature_space import KernelView
from marginqp.certify.cone_audit.point import ConePoint
from marginqp.certify.cone_audit.residuals import Residuals
from marginqp.certify.repair.attempts import repaired
from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.certify.repair.proposals import proposals
from marginqp.core.arrays import EPS, Mask, Vector
from marginqp.core.balls import Ball
from marginqp.core.threads import own_threads
from marginqp.declare.conic.cones import ZeroCone
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram

#: How far a repair enters the cones, as a share of `tol` and at most.
_CLEARANCE, _WIDEST_CLEARANCE = 1e-5, 1e-12
#: A bound on an entry that is this many times its size away is left out, as it would magnify any slope.
_FAR = 100.0
#: An answer whose gap looks this many times `tol` is not worth a long repair.
_HOPELESS = 30.0
#: An objective below this share of its terms may be 0.
_NEAR_ZERO = 1e-4
#: The source may differ from its cone form by this share of the terms, at a point that meets both.
_AGREEMENT = 1e-6
#: From this many entries on, a repair is costly enough that a short cut is tried first.
_LARGE = 20_000
#: From this many on, no new stage of the search begins once the deadline is past by these seconds.
_SLOW, _GRACE = 1_000_000, 0.2
#: A bound is good enough within a third of the allowed gap of the answer's own objective, or if it leaves
#: this share of that gap between the two bounds.
_GOOD_GAP = 0.9

#: The checker for each repaired point. With a kernel it depends on the point.
Checkers = Callable[[Vector], PrimalBounds | DualBounds]


@dataclass(frozen=True, eq=False)
class Bound:
    """A true bound, and the x or z that it was proved near. The bound is infinite if that is None."""

    value: float
    point: Vector | None = None

    @property
    def proved(self) -> bool:
        return self.point is not None


@dataclass(frozen=True, eq=False)
class OptimumBounds:
    """In the program's sense, which is a minimisation."""

    lower: Bound = Bound(-math.inf)
    upper: Bound = Bound(math.inf)

    def best_with(self, other: "OptimumBounds") -> "OptimumBounds":
        lower = max(other.lower, self.lower, key=lambda bound: bound.value)
        return OptimumBounds(lower, min(other.upper, self.upper, key=lambda bound: bound.value))

    def within(self, tol: float) -> bool:
        lower, upper = self.lower.value, self.upper.value
        return upper - lower <= tol * max(abs(lower), abs(upper)) < math.inf


class BoundSearch:
    """`kernel` is given if the program holds a factor of a Gram matrix, which then only guides the repair."""

    def __init__(
        self, program: ConeProgram, tol: float, deadline: float = math.inf, kernel: KernelView | None = None
    ) -> None:
        self.program, self.tol, self.deadline, self.kernel = program, tol, deadline, kernel
        #: The problem with the kernel itself, if there is one.
        self.kernel_problem = None if kernel is None else kernel.problem
        self.clearance = min(max(_CLEARANCE * tol, 4 * EPS), _WIDEST_CLEARANCE)

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(self.program)

    def overdue(self) -> bool:
        """Whether to give up. A small program is given its first bounds whatever the time."""
        return time.perf_counter() > self.deadline + _GRACE and self.program.entries >= _SLOW

    @property
    def obstacle(self) -> str:
        """Why no point can give a bound, if that is so."""
        if self.overdue():
            return "the time limit left no time to prove both bounds"
        if self.kernel is not None and self.kernel.problem is None:
            return "the declaration uses feature space in a way that the kernel alone cannot check"
        if not all(np.isfinite(radius) for radius in self.program.lowering.radii.values()):
            return (
                "a quadratic form is singular to rounding and its argument has no bounds, so it may not be "
                "convex. Write it as the sum of squares of a factor"
            )
        return ""

    @own_threads()
    def bounds(self, residuals: Residuals, interior: Vector | None = None) -> OptimumBounds:
        """From a point that has a value for every entry of the program.

        `interior` is a point nearby that may be strictly feasible, as those of an interior-point method are.
        """
        if self.obstacle:
            return OptimumBounds()
        point = residuals.point
        tol, primal, dual = self.tol, self.program.value(point.x), residuals.dual_objective
        size = max(abs(primal), abs(dual))
        near_zero = size <= _NEAR_ZERO * point.objective_terms
        promising = abs(primal - dual) <= _HOPELESS * tol * size
        upper = self._unrepaired(point.x if interior is None else interior)
        lower = self._lower(point, residuals.z, dual - tol * size / 3, promising)
        goal = max(primal + tol * size / 3, lower.value + _GOOD_GAP * tol * size)
        found = OptimumBounds(lower, upper)
        if not (upper.proved and upper.value <= goal):
            found = found.best_with(OptimumBounds(upper=self.upper(point.x, goal, promising)))
        if near_zero and not found.within(tol) and found.lower.value <= 0 <= found.upper.value:
            found = found.best_with(self._at_zero(point, residuals.z))
            if not promising and not found.upper.proved:
                found = found.best_with(OptimumBounds(upper=self.upper(point.x, math.inf, True)))
            if not promising and not found.lower.proved:
                found = found.best_with(OptimumBounds(self._lower(point, residuals.z, -math.inf, True)))
        return found if self._agrees_with_source(found, point) else OptimumBounds()

    def _agrees_with_source(self, bounds: OptimumBounds, point: ConePoint) -> bool:
        """The problem as written must bear out its cone form, at the point that was proved feasible."""
        if bounds.upper.point is None:
            return True
        proved = ConePoint(self.program, bounds.upper.point, _AGREEMENT)
        allowed = _AGREEMENT * (point.objective_terms + abs(proved.objective))
        lowest = bounds.lower.value if self.kernel is None else -math.inf  # the source holds only the factor
        highest = self.program.value(proved.x)
        within = lowest - allowed <= proved.objective <= highest + allowed
        return within and math.isfinite(proved.objective) and not proved.plainly_infeasible

    def upper(self, x: Vector, goal: float, thorough: bool, zeros: Mask | None = None) -> Bound:
        """`zeros` are entries to fix at 0. With a kernel, the combinations are then fixed there too."""
        if self.overdue():
            return Bound(math.inf)
        repair = Repair(self.problem.system, x, list(self.program.places.values()))
        draft = PointUnderRepair.at(x, repair.system)
        kernel_problem = self.kernel_problem
        if zeros is not None:
            draft, kernel_problem = (
                draft.with_fixed(zeros),
                kernel_problem and kernel_problem.with_null_combinations(),
            )
        return self.best(repair, draft, self.primal(self.problem, kernel_problem), 1.0, goal, thorough)

    def _lower(self, point: ConePoint, z: Vector, goal: float, thorough: bool) -> Bound:
        """A `guide` is the dual as the repair sees it. It is the checker too, unless there is a kernel."""
        box, best = self.problem.box, Bound(-math.inf)
        far = np.isfinite(box) & (np.abs(box - point.x) > _FAR * point.sizes)
        if self._takes_short_cuts and not self.overdue():
            best = self._lower_by_support(z, far, goal)
        for ignored in (far, np.zeros_like(far)) if far.any() else (far,):
            if (best.value >= goal and best.proved) or self.overdue():
                break
            guide = DualBounds(self.problem, ignored)
            repair = Repair(guide.system, z, self.program.spans)
            checker = self.dual(guide, self.kernel_problem, ignored)
            found = self.best(repair, self._dual_draft(guide, z), checker, -1.0, goal, thorough)
            best = max(best, found, key=lambda bound: bound.value)
        return best

    @property
    def _takes_short_cuts(self) -> bool:
        return self.kernel is None and self.problem.system.matrix.mid.nnz >= _LARGE

    def _unrepaired(self, x: Vector) -> Bound:
        """The upper bound from x as it is, which an interior-point method leaves strictly feasible."""
        if not self._takes_short_cuts or self.problem.system.rows_in(ZeroCone).any():
            return Bound(math.inf)
        if not in_cones(Ball.exact(self.program.at(x)), self.problem.system.cones):  # a quick look first
            return Bound(math.inf)
        value = PrimalBounds(self.problem).bound(ConeProposal(x, np.zeros(len(x))))
        return Bound(value, x if math.isfinite(value) else None)

    def _lower_by_support(self, z: Vector, ignored: Mask, goal: float) -> Bound:
        """From the rows that have a multiplier, which after screening are a small part of the data."""
        relaxed, kept = self.problem.relaxed(z == 0)
        guide, whole = DualBounds(relaxed, ignored), np.zeros(len(z))
        spans = [slice(*np.searchsorted(kept, [span.start, span.stop])) for span in self.program.spans]
        draft = PointUnderRepair.at(z[kept], guide.system)
        found = self.best(Repair(guide.system, draft.v, spans), draft, lambda _: guide, -1.0, goal, False)
        if found.point is None:
            return found
        whole[kept] = found.point
        return Bound(found.value, whole)

    def _dual_draft(self, guide: DualBounds, z: Vector) -> PointUnderRepair:
        """The box does the work of the simple bounds, and other rows that of the domains."""
        unused = self.program.where(roles=[Role.DOMAIN]) & (z == 0)
        unused[self.problem.boxed] = True
        return PointUnderRepair.at(z, guide.system).with_fixed(unused)

    def _at_zero(self, point: ConePoint, z: Vector) -> OptimumBounds:
        """Points at which every term of the objective, and of the dual's, is exactly 0."""
        program, found = self.program, OptimumBounds()
        if program.constant:
            return found
        for zeros in ((program.cost != 0) | (program.curvature != 0), np.ones(program.size, dtype=bool)):
            if found.upper.value > 0:
                found = found.best_with(OptimumBounds(upper=self.upper(point.x, 0.0, not zeros.all(), zeros)))
        ignored = self.problem.box != 0
        guide = DualBounds(self.problem, ignored)
        checker = self.dual(guide, self.kernel_problem, ignored)
        repair = Repair(guide.system, z, program.spans)
        for zeros in (np.ones(len(z), dtype=bool), program.rows.constant != 0):
            if found.lower.value < 0:
                draft = self._dual_draft(guide, z).with_fixed(zeros)
                draft.zero_rows[: program.size] = guide.curved
                found = found.best_with(
                    OptimumBounds(self.best(repair, draft, checker, -1.0, 0.0, not zeros.all()))
                )
        return found

    def primal(
        self, problem: Problem, kernel_problem: KernelProblem | None
    ) -> Callable[[Vector], PrimalBounds]:
        """The checker for a repaired x. With a `kernel_problem` it depends on the x."""
        if kernel_problem is None or (kernel := self.kernel) is None:
            return lambda _: PrimalBounds(problem)
        return lambda x: KernelPrimal(kernel_problem, kernel.of_w(x))

    def dual(
        self, guide: DualBounds, kernel_problem: KernelProblem | None, ignored: Mask | bool
    ) -> Callable[[Vector], DualBounds]:
        if kernel_problem is None or (kernel := self.kernel) is None:
            return lambda _: guide
        return lambda z: KernelDual(kernel_problem, kernel.coefficients(z[kernel_problem.site_rows]), ignored)

    def best(
        self,
        repair: Repair,
        draft: PointUnderRepair,
        checker_for: Checkers,
        sign: float,
        goal: float,
        thorough: bool,
    ) -> Bound:
        """The best bound from repairs of the draft: an upper one if `sign` is 1, and a lower one if it is -1.

        It stops at the `goal`. Only a `thorough` search may cost a solve.
        """
        best, repair.overdue = Bound(sign * math.inf), self.overdue
        if self.overdue():
            return best

        def proved() -> bool:
            return best.proved

        if self.kernel is not None:
            checker, v = checker_for(draft.v), Ball.exact(draft.v)
            repair.allow_for(
                checker.completed(v, checker.system.matrix.times(v, checker.system.offset))[1], v.mid
            )
        for tried in repaired(repair, draft, self.clearance, thorough, self.deadline, proved):
            if self.overdue():
                break
            if not np.isfinite(tried.v).all():
                continue
            checker = checker_for(tried.v)
            zero_rows = np.zeros(checker.system.matrix.shape[0], dtype=bool)
            zero_rows[: len(tried.zero_rows)] = tried.zero_rows[: len(zero_rows)]
            for proposal in proposals(checker.system, replace(tried, zero_rows=zero_rows), repair):
                if self.overdue():
                    break
                if math.isfinite(value := checker.bound(proposal)):
                    best = Bound(value, tried.v) if sign * value < sign * best.value else best
                    break
            if (best.proved and sign * best.value <= sign * goal) or time.perf_counter() > self.deadline:
                break
        return best
