"""From a candidate to a solution: complete it, repair it, and let the checker judge."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marginqp.certify.compensated import LARGEST_VALUE
from marginqp.certify.composite.checker import RepairedAnswer, certificate, declared_bounds
from marginqp.certify.composite.declaration import disagreement
from marginqp.certify.composite.dual import DualPoint, combine_points
from marginqp.certify.composite.primal import PrimalPoint
from marginqp.certify.composite.zero import optimum_is_zero
from marginqp.certify.intercepts import unbounded_intercepts
from marginqp.certify.repair import composite as repair
from marginqp.certify.repair.scalars import BestScalars
from marginqp.core.arrays import Dense, Vector
from marginqp.core.threads import own_threads
from marginqp.data.stacked import Stacked
from marginqp.declare.reader.reading import Reading
from marginqp.problem.composite import Composite, Penalty
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import CHECKS, Certificate, Check
from marginqp.results.classes import class_fields
from marginqp.results.classifier import Classifier
from marginqp.results.solution import (
    COMPOSITE,
    UNBOUNDED_INTERCEPTS,
    Solution,
    Status,
    TermValues,
    why_no_classifier,
)

_COARSE_KERNEL = (
    "Large terms cancel in the kernel scores, and rounding limits the gap. "
    "Standardise the features, lower C, or raise tol."
)
#: A shortfall within this many times its error bound may be on either side of its kink.
_UNSURE_RADII = 4
#: Precise scores are tried if rounding costs over the first share of the allowed gap, and the answer's own
#: error is below the second.
_ROUNDING_MATTERS, _NEARLY_PASSES = 1e-2, 10
#: A multiplier this share of the largest away from its bounds is surely free, so its row is on the margin.
_SURELY_FREE = 1e-3
#: Other rows are on the margin within this many times the error of those, and always within the second.
_MARGIN_SPREAD, _ON_MARGIN = 10, 1e-9


def lacks_multipliers(problem: Composite, candidate: Candidate) -> bool:
    """Whether the candidate leaves the dual point, or the scalars, to be found by a solve."""
    b_is_all = len(problem.cost) == 1 and problem.shift is not None
    if candidate.theta is None and problem.groups is None and not b_is_all:
        return True
    return candidate.multipliers is None and (candidate.alpha is None or not problem.set_by_alpha)


def audit(reading: Reading, candidate: Candidate, tol: float, keep_b: bool = False) -> Solution:
    """Unless `keep_b`, a certified b gives way to the middle of its interval."""
    if why := malformed(reading, candidate):
        unchecked = Certificate.unchecked(tol, why)
        return Solution(status=Status.FAILED, certificate=unchecked, sample=reading.sample, message=why)
    with own_threads(), np.errstate(all="ignore"):
        attempt = _Audit(reading, candidate, tol, keep_b, precise=False)
        if attempt.limited_by_rounding:
            attempt = _Audit(reading, candidate, tol, keep_b, precise=True)
        return attempt.solution()


def malformed(reading: Reading, candidate: Candidate) -> str:
    """Why the candidate cannot be audited, or "" if it can."""
    problem, sample = reading.composite, reading.sample
    w = candidate.w if sample.linear else candidate.expansion
    if candidate.alpha is None and candidate.multipliers is None and w is None:
        return candidate.message or f"The solver said '{candidate.claimed_status}' and gave no point."
    shapes = {
        "w": (sample.data.d,),
        "b": (),
        "alpha": (sample.n,),
        "multipliers": (problem.size,),
        "theta": problem.cost.shape,
    }
    for name, shape in shapes.items():
        value = getattr(candidate, name)
        if value is not None and np.shape(value) != shape:
            return f"The solver's {name} has shape {np.shape(value)}, not {shape}."
        if value is not None and not np.abs(value).max(initial=0.0) < LARGEST_VALUE:
            return f"The solver's {name} holds NaN or infinite values."
    return ""


@dataclass(frozen=True)
class _Judged:
    points: RepairedAnswer
    certificate: Certificate


class _Audit:
    """One audit, with kernel scores in the usual precision or, if `precise`, in twice that."""

    def __init__(
        self, reading: Reading, candidate: Candidate, tol: float, keep_b: bool, precise: bool
    ) -> None:
        self.reading, self.candidate, self.tol, self.precise = reading, candidate, tol, precise
        self.problem, self.sample = problem, sample = reading.composite, reading.sample
        alpha, given = candidate.alpha, candidate.multipliers
        if alpha is not None and problem.by_row:
            given, alpha = alpha * problem.y / problem.unit, None
        proposal = None if given is None else repair.proposal(problem, given)

        # With a kernel, w is that of the multipliers, unless the candidate has an alpha of its own.
        a = given if proposal is None else proposal.a
        w = candidate.w if sample.linear else candidate.expansion
        if w is None:
            w = self._weight_vector(a, alpha)
        point = PrimalPoint.at(problem, sample, w, self._theta(), precise)
        has_plane = candidate.w is not None and (candidate.b is not None or problem.shift is None)
        if problem.penalty == Penalty.BALL and has_plane:
            least = float((1 - point.shortfall.middle / problem.level).min())  # its plane comes at any scale
            point = point.stretched(1 / least - 1) if least > 0 and abs(least - 1) > tol else point
        self.start, self.best_scalars = point, BestScalars.of(problem, point.shortfall.middle)
        if alpha is not None and (given is None or keep_b):
            shortfall = point.shortfall.middle - problem.E @ self.best_scalars.middle()
            given = repair.split_alpha(problem, alpha, shortfall, given)
            proposal = repair.proposal(problem, given)
        assert given is not None
        self.given, self.dual = given, repair.dual_point(proposal, point, tol)
        self.judged = self._with_best_scalars(w, keep_b)

    def _with_best_scalars(self, w: Vector, keep_b: bool) -> _Judged:
        """The verdict with theta at its best for this w. A given b stays, unless it is optimal too."""
        problem, sample, candidate, offsets = self.problem, self.sample, self.candidate, self.reading.offsets
        if keep_b and offsets is not None and candidate.theta is not None:
            # The given intercepts of many classes stay. Only the other scalars take their best values.
            return self._judge(np.where(offsets.any(axis=0), 0.0, self.best_scalars.middle()))
        low, high = self.best_scalars.interval
        # Far from the origin, the user's b cannot be stated more closely than this.
        rounding = sample.intercept_rounding(w) if sample.linear else 0.0
        has_b = candidate.b is not None and problem.shift is not None
        if not has_b or (low - rounding <= 0 <= high + rounding and not keep_b):
            return self._judge(self.best_scalars.middle())
        assert problem.shift is not None and problem.intercept is not None
        change = self.best_scalars.nearest(0.0)
        moved = float(problem.intercept @ change)
        judged = self._judge(change - problem.shift * (moved - min(max(moved, -rounding), rounding)))
        if judged.certificate.passed and not keep_b and high - low > self.tol:
            centred = self._judge(self.best_scalars.middle())
            return centred if centred.certificate.passed else judged
        return judged

    def _weight_vector(self, a: Vector | None, alpha: Vector | None) -> Vector:
        problem, sample = self.problem, self.sample
        if alpha is None:
            assert a is not None
            alpha = problem.alpha(a)
        if not sample.linear:
            return alpha * problem.y
        rows = np.flatnonzero(alpha)
        w = combine_points(sample, rows, (alpha * problem.y)[rows])[:2].sum(axis=0)
        return w if problem.G is None or a is None else w + a @ problem.G

    def _theta(self) -> Vector:
        problem, candidate = self.problem, self.candidate
        theta = (
            np.zeros(len(problem.cost)) if candidate.theta is None else np.array(candidate.theta, dtype=float)
        )
        if candidate.b is None or problem.shift is None or problem.intercept is None:
            return theta
        return theta - problem.shift * (problem.intercept @ theta) + problem.shift * candidate.b

    def _judge(self, change: Vector) -> _Judged:
        """Adds `change` to theta, repairs the primal point, and gives both points to the checker."""
        given = self.start.shifted(change) if change.any() else self.start
        if self.dual is not None:
            given = repair.snapped_to_kinks(given, self.dual, self.tol)
        primal = repair.feasible_point(given, -math.inf if self.dual is None else self.dual.lower, self.tol)
        points = RepairedAnswer(given, primal, self.given, self.dual)
        return _Judged(points, certificate(points, self.tol))

    @cached_property
    def limited_by_rounding(self) -> bool:
        """Whether better kernel scores might turn a failure into a pass."""
        points, found = self.judged.points, self.judged.certificate
        if self.sample.linear or found.passed or self.dual is None:
            return False
        point, loss = points.given, self.problem.loss
        s, radius = point.shortfall
        unsure = np.abs(s) <= _UNSURE_RADII * radius
        prices = np.where(unsure, np.maximum(loss.upper, -loss.lower), 0.0)
        prices = np.abs(self.dual.a) + np.where(np.isfinite(prices), prices, 0.0)
        rounding_cost = float(
            prices @ radius + np.abs(self.dual.a).sum() * radius[loss.constraints].max(initial=0.0)
        )
        snapped = np.where(unsure, 0.0, s)
        if loss.constraints.any():
            snapped = np.where(np.isinf(loss.value(snapped)) & (np.abs(s) < self.tol), 0.0, snapped)
        products = float((loss.value(snapped) + loss.conjugate(self.dual.a) - self.dual.a * snapped).sum())
        allowed = self.tol * max(abs(self.dual.value), point.squared_norm / 2)
        return rounding_cost > _ROUNDING_MATTERS * allowed and products < _NEARLY_PASSES * allowed

    def solution(self) -> Solution:
        problem, tol, dual = self.problem, self.tol, self.dual
        points, found = self.judged.points, self.judged.certificate
        primal = points.primal
        if not found.passed and dual is not None and (zero := self._at_zero(dual)) is not None:
            primal, found = zero
            dual = replace(dual, value=0.0, squared_norm=0.0)
        elif self.precise and not found.passed:
            found = replace(found, note=_COARSE_KERNEL)
        # A wrong answer is not mended into a right one.
        shown = primal if found.checks["primal_feasibility"].passed else points.given
        a = self.given if dual is None else dual.a
        w = primal.w.middle if self.sample.linear else None
        leaves = self.reading.leaves(w, primal.squared_norm, primal.theta.middle, primal.scores.middle, a)
        if why := disagreement(self.reading, leaves, primal, dual):
            note = f"The declaration is not the problem that was read from it: {why}."
            found = Certificate(
                -math.inf, math.inf, {**found.checks, "duality_gap": Check(math.inf, 1.0, tol)}, note
            )
        value = primal.value if math.isfinite(primal.value) else primal.upper
        if problem.declares_dual and dual is not None and not self.candidate.borrowed:
            value = dual.value
        passed = found.passed
        offsets = self.reading.offsets
        why_none = why_no_classifier(self.sample) if problem.intercept is None and offsets is None else ""
        if passed and offsets is not None and unbounded_intercepts(problem, offsets, self.reading.tables):
            offsets, why_none = None, UNBOUNDED_INTERCEPTS
        return Solution(
            status=Status.OPTIMAL if passed else Status.INACCURATE,
            certificate=found,
            sample=self.sample,
            message=why_none if passed else " ".join(filter(None, [found.summary(), found.note, why_none])),
            objective=float(problem.reported(value)),
            variables=self.reading.named(leaves),
            terms=TermValues(a, shown.shortfall.middle, shown.theta.middle),
            composite=problem,
            form=COMPOSITE,
            **self._classifier(shown, a, offsets),
        )

    def _at_zero(self, dual: DualPoint) -> tuple[PrimalPoint, Certificate] | None:
        """The point w = 0 with its certificate, if the optimum is shown to be exactly there."""
        problem, feasibility = self.problem, self.judged.certificate.checks["dual_feasibility"]
        if problem.level.any() or self.sample.copies > 1 or not feasibility.passed:
            return None
        size = float(np.abs(problem.alpha(dual.a)) @ np.sqrt(self.sample.gram_diagonal()))
        if dual.squared_norm > self.tol * size**2 or not optimum_is_zero(problem, self.sample, dual.a):
            return None
        checks = dict.fromkeys(CHECKS, Check(0.0, 1.0, self.tol)) | {"dual_feasibility": feasibility}
        note = "The optimum is at w = 0: exact multipliers were found whose combination of the rows vanishes."
        zero = PrimalPoint.at(problem, self.sample, 0 * dual.w, 0 * problem.cost)
        no_change = 0 * self.best_scalars.weights
        self.start, self.best_scalars = zero, replace(self.best_scalars, low=no_change, high=no_change)
        bounds = declared_bounds(problem, 0.0, 0.0)
        return zero, Certificate(*bounds, checks, note)

    def _classifier(self, point: PrimalPoint, a: Vector, offsets: Dense | None) -> dict[str, Any]:
        """The fields of the solution that describe it."""
        problem, sample = self.problem, self.sample
        coefficients, theta, s = point.w.middle + 0.0, point.theta.middle, point.shortfall.middle
        alpha = self.candidate.alpha
        if alpha is None or self.candidate.multipliers is None or sample.linear:  # else it is what defines w
            alpha = problem.alpha(a)
        if isinstance(sample, Stacked):
            each = None if offsets is None else offsets @ theta
            return class_fields(
                sample, coefficients, each, alpha if problem.A.nnz else None, point.scores.middle
            )
        alpha = sample.spread(alpha + 0.0) if problem.A.nnz else None
        w = coefficients if sample.linear else None
        if problem.intercept is None:
            function = Classifier.of(sample, coefficients, 0.0)
            return {"alpha": alpha, "w": sample.user_plane(w, 0.0)[0], "without_intercept": function}
        offset = float(problem.intercept @ theta) + 0.0
        margins = problem.y * (point.scores.middle + offset)
        level, shortfall = 1.0, 1 - margins  # the margin that rows are asked to reach
        if problem.by_row and problem.quadratic:
            levels = problem.level - (problem.E - np.outer(problem.y, problem.intercept)) @ theta
            if not problem.level.any() and not np.ptp(levels) and levels[0] > 0:
                level = float(levels[0])  # the formulation chooses it, as the nu-SVM does
            if (levels == level).all():
                shortfall, margins = s, level - s  # these have kept their digits
        w, b = sample.user_plane(w, offset)
        moved = float(problem.intercept @ (theta - self.start.theta.middle))
        low, high = self.best_scalars.interval
        length = math.sqrt(point.squared_norm)
        return dict(  # noqa: C408
            alpha=alpha,
            w=w,
            b=b,
            b_interval=(b + (low - moved), b + (high - moved)),
            slack=sample.spread(np.maximum(shortfall, 0)),
            margins=sample.spread(margins),
            margin=level / length if length else math.inf,
            on_margin=sample.rows[np.abs(shortfall) <= level * self._accuracy(a, s / level)],
            classifier=Classifier.of(sample, coefficients, offset),
        )

    def _accuracy(self, a: Vector, s: Vector) -> float:
        """Terms well inside their boxes are on their kinks, so they show how exact the answer is."""
        loss = self.problem.loss
        inside = loss.kinked & (np.minimum(a - loss.lower, loss.upper - a) > _SURELY_FREE * np.abs(a).max())
        spread = _MARGIN_SPREAD * np.abs(s[inside & (self.problem.row >= 0)]).max(initial=0.0)
        return min(max(min(self.tol, _ON_MARGIN), spread), math.sqrt(self.tol))
