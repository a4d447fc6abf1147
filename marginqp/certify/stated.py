"""The audit of a formulation with a stated dual. Weak duality is all that it trusts."""

import math
from dataclasses import replace

import numpy as np

from marginqp.certify.compensated import dot, residuals
from marginqp.certify.dual_point import MAX_TAIL_CELLS, DualPoint, equalities, feasible_point
from marginqp.certify.losses import Loss, loss_of
from marginqp.certify.plane import Plane
from marginqp.certify.scores import kernel_scores
from marginqp.core.arrays import EPS, Vector
from marginqp.core.structure import BoxDual, StatedDual, WidestMargin
from marginqp.core.threads import own_threads
from marginqp.data.sample import Sample
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import CHECKS, Certificate, Check
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution, Status

_COARSE_KERNEL = (
    "Large terms cancel in the kernel scores, and rounding limits the gap. "
    "Standardise the features, lower C, or raise tol."
)


def audit_stated(sample: Sample, stated: StatedDual, candidate: Candidate, tol: float) -> Solution:
    """Bracket the optimum from a candidate's (w, b) and alpha. Only a missing w or b is filled in."""
    if problem := _malformed(sample, candidate):
        return _without_point(sample, stated, tol, problem)
    with own_threads(), np.errstate(all="ignore"):
        given = np.zeros(sample.n) if candidate.alpha is None else candidate.alpha
        dual = feasible_point(given, sample, stated, tol)
        if dual is None:
            return _without_point(sample, stated, tol, "No alpha meets the stated dual's constraints.")
        return _Audit(sample, stated, candidate, dual, tol).solution()


def _without_point(sample: Sample, stated: StatedDual, tol: float, why: str) -> Solution:
    certificate = Certificate.unchecked(tol, why)
    return Solution(
        status=Status.FAILED, certificate=certificate, sample=sample, structure=stated, message=why
    )


def _malformed(sample: Sample, candidate: Candidate) -> str:
    if not candidate.has_point or not (sample.linear or candidate.alpha is not None):
        return candidate.message or f"The solver said '{candidate.claimed_status}' and gave no point."
    for name, shape in (("w", (sample.data.d,)), ("b", ()), ("alpha", (sample.n,))):
        value = getattr(candidate, name)
        if value is not None and np.shape(value) != shape:
            return f"The solver's {name} has shape {np.shape(value)}, not {shape}."
        if value is not None and not np.abs(value).max() < 1e150:
            return f"The solver's {name} holds NaN or infinite values."
    return ""


class _Audit:
    def __init__(
        self, sample: Sample, stated: StatedDual, candidate: Candidate, dual: DualPoint, tol: float
    ) -> None:
        self.sample, self.stated, self.candidate, self.dual, self.tol = sample, stated, candidate, dual, tol
        self.loss: Loss = loss_of(stated)
        #: What rounding w to float64 does to a support vector's margin.
        self.rounding = 0.0

    def solution(self) -> Solution:
        sample, stated, loss = self.sample, self.stated, self.loss
        plane, dual_norm, stationarity = self._linear_plane() if sample.linear else self._kernel_plane()
        if (vanishing := self._vanishing(plane, dual_norm)) is not None:
            return vanishing
        plane, shifts = self._with_intercept(plane)
        plane = self._past_rounding(plane)
        if (
            isinstance(stated, WidestMargin)
            and (least := (loss.level - plane.shortfall).min()) > 1 + self.tol
        ):
            plane = plane.stretched(1 / least - 1, loss.level)

        alpha = self.dual.alpha
        bonus = loss.bonus(alpha)
        gains = loss.level * alpha + bonus
        gained = gains.sum() + loss.level[self.dual.tail_rows] @ self.dual.tail
        lower = gained - dual_norm / 2 - 8 * EPS * (np.abs(gains).sum() + dual_norm)
        if stated.class_total is None:
            lower = max(lower, 0.0)  # alpha = 0 is feasible
        feasibility = self._primal_feasibility(plane)
        feasible, upper = self._feasible_plane(plane, lower)
        if feasibility.passed:
            plane = feasible

        bounds = sorted([stated.reported(lower), stated.reported(upper)])
        width = bounds[1] - bounds[0] if lower <= upper else math.nan
        checks = {
            "primal_feasibility": feasibility,
            "dual_feasibility": self.dual.feasibility,
            "stationarity": stationarity,
            "complementary_slackness": self._complementarity(feasible, bonus, upper),
            "duality_gap": Check(float(width), float(max(map(abs, bounds))), self.tol),
        }
        if self.candidate.alpha is None:
            checks |= dict.fromkeys(("dual_feasibility", "stationarity"), Check(math.nan, math.nan, self.tol))
        coarse = plane.noise is not None and plane.noise.max() > self.tol / 10
        coarse = coarse and not all(check.passed for check in checks.values())
        certificate = Certificate(float(bounds[0]), float(bounds[1]), checks, _COARSE_KERNEL * bool(coarse))
        value = gained - dual_norm / 2 if stated.declares_dual else self._primal_value(feasible)
        return self._described(plane, shifts, certificate, float(stated.reported(value)))

    def _vanishing(self, plane: Plane, dual_norm: float) -> Solution | None:
        """The answer w = 0 with the objective 0, where the classes' (reduced) hulls meet.

        No gap is small against 0, so this one is held against the terms that cancel in sum alpha y x.
        """
        sample, tol = self.sample, self.tol
        if self.stated.class_total is None or self.loss.level.any() or not self.loss.kinked:
            return None
        size = float(np.abs(self.dual.alpha) @ np.sqrt(sample.gram_diagonal()))
        resolution = 1e-24 if sample.linear else 100 * EPS  # a kernel gives |w|^2, never w
        if max(dual_norm, plane.squared_norm) > resolution * size**2:
            return None
        note = "The optimum is 0 to rounding, so the gap is relative to the terms that cancel."
        exact = Check(0.0, 1.0, tol)
        checks = dict.fromkeys(CHECKS, exact) | {
            "dual_feasibility": self.dual.feasibility,
            "stationarity": Check(math.sqrt(dual_norm), size, math.sqrt(tol)),
            "duality_gap": Check(dual_norm / 2, size**2, tol),
        }
        lower, upper = sorted([self.stated.reported(-dual_norm / 2), 0.0])
        zero = Plane(np.zeros(len(plane.coefficients)), 0.0, 0.0, np.zeros(sample.n))
        return self._described(zero, (0.0, 0.0), Certificate(lower, upper, checks, note), 0.0)

    def _linear_plane(self) -> tuple[Plane, float, Check]:
        """The candidate's plane, |sum alpha y x|^2, and the check that the two agree."""
        sample, tol = self.sample, self.tol
        combined, terms = self.dual.weight_vector(sample)
        w = combined if self.candidate.w is None else self.candidate.w
        size, mass = math.sqrt(terms @ terms), np.abs(self.dual.alpha).sum()
        apart = math.dist(w, combined) if len(w) < 64 else float(np.linalg.norm(w - combined))
        if self.loss.kinked and tol * min(mass, w @ w) / 100 < apart**2 < (1e-9 * size) ** 2:
            self.dual = self.dual.refined(sample, self.stated, w - combined)
            combined = self.dual.weight_vector(sample)[0]
            apart = float(np.linalg.norm(w - combined))
        # The residual enters the gap squared, hence the root of tol. Where w is 0 it is held against the
        # terms that cancel, and against the size at which it would move a margin.
        root = math.sqrt(tol)
        floor = root * min(size, mass / size) if size else 0.0
        if apart > root * math.sqrt(w @ w) / 100:  # alpha itself is known only to its rounding
            floor += 8 * EPS * mass * math.sqrt(sample.gram_diagonal().max()) / root
        stationarity = Check(apart, math.sqrt(w @ w) + floor, root)
        self.rounding = EPS * float(terms @ np.abs(w)) / mass if mass else 0.0
        b = self._given_intercept()
        return Plane(w, b, dot(w, w), self._shortfall(w, b)), dot(combined, combined), stationarity

    def _kernel_plane(self) -> tuple[Plane, float, Check]:
        y, b = self.sample.y, self._given_intercept()
        coefficients = self.dual.alpha * y
        scores, noise = kernel_scores(self.sample, coefficients)
        norm, errors = max(dot(coefficients, scores), 0.0), np.abs(coefficients) * noise
        # Among few rows, rounding errors can all lean one way.
        error = min(2 * float(errors.sum()), 16 * float(np.linalg.norm(errors)))
        error += 2 * float(np.abs(self.dual.tail * scores[self.dual.tail_rows]).sum())
        plane = Plane(coefficients, b, norm + error, (self.loss.level - y * b) - y * scores, noise)
        note = "with a kernel, w is defined as sum alpha y phi(x)"
        return plane, norm + error, Check(0.0, math.sqrt(norm), math.sqrt(self.tol), note=note)

    def _given_intercept(self) -> float:
        return float(self.candidate.b or 0.0) if self.sample.intercept else 0.0

    def _shortfall(self, w: Vector, b: float) -> Vector:
        y = self.sample.y
        return y * residuals(y * self.loss.level, self.sample.X, w, b)

    def _with_intercept(self, plane: Plane) -> tuple[Plane, tuple[float, float]]:
        """Fill in a missing b, and say how far b may move either way and stay optimal for this w."""
        sample, y = self.sample, self.sample.y
        ranges = [self.loss.best_shifts(plane.shortfall, *pair) for pair in equalities(sample, self.stated)]
        if not ranges:
            return plane, (0.0, 0.0)
        low, high = (sum(ends) / len(ranges) for ends in zip(*ranges, strict=True))
        if self.candidate.b is None:
            finite = [end for end in (low, high) if math.isfinite(end)] or [0.0]
            move = sum(finite) / len(finite)
        else:  # far from the origin, the user's b cannot be stated more closely than this
            play = sample.intercept_rounding(plane.coefficients) if sample.linear else 0.0
            move = min(max(min(max(0.0, low), high), -play), play)
        b = plane.b + move
        move, lift, shortfall = b - plane.b, 0.0, plane.shortfall
        if move:
            shortfall = self._shortfall(plane.coefficients, b) if sample.linear else shortfall - y * move
        if len(ranges) == 2:  # the positive class moves by move - lift, the negative by move + lift
            first = min(max(0.0, move - ranges[0][1]), move - ranges[0][0])
            lift = min(max(first, ranges[1][0] - move), ranges[1][1] - move)
            lift = min(max(lift, move - ranges[0][1]), move - ranges[0][0])
            shortfall = shortfall + lift
            if self.loss.walls is not None and (over := shortfall[self.loss.walls].max()) > 0:
                lift, shortfall = lift - over, shortfall - over
        return replace(plane, b=b, shortfall=shortfall, lift=lift), (low - move, high - move)

    def _past_rounding(self, plane: Plane) -> Plane:
        """The plane, or a better one that float64 cannot tell from it."""
        if self.rounding < 1e-5 * self.tol or not self.loss.kinked:
            return plane
        alpha, loss = self.dual.alpha, self.loss
        close = np.abs(plane.shortfall) < min(64 * self.rounding, 1e-2)
        rows = np.flatnonzero(close & (alpha > loss.lower) & (alpha < loss.upper))
        if not 0 < len(rows) * len(plane.coefficients) <= MAX_TAIL_CELLS:
            return plane
        settled = plane.settled(self.sample, rows)
        before, after = (np.abs(p.shortfall[rows]).max() for p in (plane, settled))
        return settled if after < before else plane

    def _primal_feasibility(self, plane: Plane) -> Check:
        if self.loss.walls is None:
            return Check(0.0, 1.0, self.tol, note="the slacks are recomputed from the margins")
        violation = np.where(self.loss.walls, np.maximum(plane.shortfall, 0), 0.0)
        return Check.over_rows(violation.max(), 1.0, self.tol, violation, self.sample.rows)

    def _primal_value(self, plane: Plane, cautious: bool = False) -> float:
        losses = self.loss.value(plane.shortfall)
        if cautious and plane.noise is not None and self.stated.class_total is None:
            losses = np.maximum(*(self.loss.value(plane.shortfall + sign * plane.noise) for sign in (-1, 1)))
        rebate = 2 * (self.stated.class_total or 0.0) * plane.lift
        size = plane.squared_norm / 2 + float(losses.sum())
        return size - rebate + (8 * EPS * (size + abs(rebate)) if cautious else 0.0)

    def _feasible_plane(self, plane: Plane, lower: float) -> tuple[Plane, float]:
        """The plane and its objective, stretched if rows fall just short of the margin at a high price."""
        upper = self._primal_value(plane, cautious=True)
        if upper - lower <= 1e-4 * self.tol * lower or self.stated.class_total is not None:
            return plane, upper
        level = self.loss.level
        # The cushion keeps the rows clear when the stretched w is rounded.
        cushion = min(4 * EPS * (1 + abs(plane.b)), self.tol / 100)
        short = plane.shortfall + (cushion if plane.noise is None else 2 * plane.noise)
        near = (short > 0) & (short < level)
        near &= short < self.tol if self.loss.walls is None else self.loss.walls
        if not near.any():
            return plane, upper
        excess = float((short[near] / (level[near] - short[near])).max())
        stretched = plane.stretched(excess * (1 + 8 * EPS), level)
        stretched_upper = self._primal_value(stretched, cautious=True)
        return (stretched, stretched_upper) if stretched_upper < upper else (plane, upper)

    def _complementarity(self, plane: Plane, bonus: Vector, upper: float) -> Check:
        """The products alpha_i (m_i - 1 + xi_i) + mu_i xi_i, which bound |w - w*|^2 / 2 between them.

        Where the loss dwarfs |w|^2, a small gap says little about w, so the scale shrinks to pin w down.
        """
        shortfall = plane.shortfall
        if plane.noise is not None:  # the gap pays for rounding; here it would drown a small scale
            shortfall = np.where(np.abs(shortfall) <= 8 * plane.noise, 0.0, shortfall)
        losses = self.loss.value(shortfall)
        if not math.isfinite(upper):
            losses, upper = np.where(np.isinf(losses), 0.0, losses), plane.squared_norm / 2
        products = np.abs(losses - self.dual.alpha * shortfall - bonus)
        objective = abs(upper)
        floor = min(1.0, max(1e-4, 1e-12 / self.tol))
        scale = min(objective, max(1e3 * plane.squared_norm, floor * objective))
        return Check.over_rows(products.sum(), scale, self.tol, products, self.sample.rows)

    def _described(
        self, plane: Plane, shifts: tuple[float, float], certificate: Certificate, objective: float
    ) -> Solution:
        sample, loss, alpha = self.sample, self.loss, self.dual.alpha
        margins = loss.level + plane.lift - plane.shortfall
        shortfall = plane.shortfall if isinstance(self.stated, BoxDual) else 1 - margins
        accuracy = min(self.tol, 1e-9)
        if loss.kinked:  # rows well inside the box are on the margin, so they show how exact the answer is
            inside = np.minimum(alpha - loss.lower, loss.upper - alpha) > 1e-3 * np.abs(alpha).max()
            spread = 10 * np.abs(shortfall[inside]).max(initial=0.0)
            accuracy = min(max(accuracy, spread), math.sqrt(self.tol))
        w, b = sample.user_plane(plane.coefficients + 0.0 if sample.linear else None, plane.b)
        street = 1.0 if self.stated.class_total is None else float(loss.level[0] + plane.lift)
        margin = street / math.sqrt(plane.squared_norm) if plane.squared_norm else math.inf
        return Solution(
            status=Status.OPTIMAL if certificate.passed else Status.INACCURATE,
            certificate=certificate,
            sample=sample,
            structure=self.stated,
            message="" if certificate.passed else f"{certificate.summary()} {certificate.note}".strip(),
            objective=objective,
            w=w,
            b=b,
            b_interval=(b + float(shifts[0]), b + float(shifts[1])),
            alpha=sample.spread(alpha + 0.0),
            slack=sample.spread(np.maximum(shortfall, 0)),
            margins=sample.spread(margins),
            margin=objective if isinstance(self.stated, WidestMargin) else margin,
            on_margin=sample.rows[np.abs(shortfall) <= accuracy],
            classifier=Classifier.of(sample, plane.coefficients, plane.b),
        )
