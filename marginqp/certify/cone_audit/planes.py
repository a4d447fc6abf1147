"""The classifier that a point of a cone program stands for, whether its declaration is a primal or a dual."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from marginqp.certify.cone_audit.point import ConePoint
from marginqp.certify.cone_audit.verdict import AuditedPoint
from marginqp.certify.repair.slacks import Slacks
from marginqp.certify.repair.support import shares_of_largest
from marginqp.core.arrays import Index, Vector, column_sizes, ratios
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.declare.conic import cones
from marginqp.declare.conic.declaration import ConicDeclaration
from marginqp.declare.reader.dual import objective_unit, unit_by_targets
from marginqp.results.classifier import Classifier
from marginqp.results.solution import UNBOUNDED_INTERCEPTS, why_no_classifier

#: An interval of b shorter than this is reported as a point.
_SHORTEST = 1e-5
#: A barrier leaves a multiplier that should be 0 below the larger share of the largest. One below the smaller
#: share is taken for 0 even where its constraint is tight.
_SMALL, _TINY = 1e-4, 1e-9

_NO_COMBINATION = (
    "The declaration does not show which combination of the rows is w. Write its quadratic term as "
    "m.gram_form(a), or use one m.combination(a); in a primal, use m.w."
)
#: b is unbounded if a move of `_FAR` times the largest score changes the objective by a share below `_FLAT`.
_FAR, _FLAT = 1e4, 1e-9
#: With more classes than this, the intercepts are moved one at a time only.
_MOST_PAIRED = 5
#: A w this share of the one that would move some margin by 1 counts as 0.
_NEGLIGIBLE_W = 1e-2
#: A multiplier within this share of the largest from a bound is taken to be at it.
_AT_BOUND = _SMALL**1.5
#: A rise below this is rounding.
_NO_RISE = 1e-14
#: The search for an end of b's interval takes a step beyond the first for endless, and stops at the second
#: relative accuracy or after the third number of secants.
_ENDLESS, _END_ACCURACY, _MOST_SECANTS = 1e12, 1e-10, 60
_NO_ROWS = "No multiplier belongs to one row. Write m.w_is_multiplier(), and solve with intercept=False."
_NO_BALANCE = "None of the declaration's constraints gives the intercept. Write m.balanced(a)."


@dataclass(frozen=True, eq=False)
class FittedPlane:
    """In the sample's coordinates. With a kernel, w is over the columns of `sample.kernel_features`."""

    w: Vector | None
    alpha: Vector | None
    b: float = 0.0
    interval: tuple[float, float] = (0.0, 0.0)
    #: Why there is no classifier, if there is none.
    why_none: str = ""
    #: A size of w too small to move a margin.
    w_floor: float = 0.0

    #: With many classes, the intercepts.
    offsets: Vector | None = None
    #: In a dual, the Lagrangian's slope in `m.combination` is this times w.
    unit: float = 1.0

    def margins(self, sample: Sample) -> Vector:
        assert self.w is not None
        return sample.y * ((sample.X if sample.linear else sample.kernel_features[0]) @ self.w + self.b)

    def coefficients(self, sample: Sample) -> Vector:
        assert self.w is not None
        return self.w if sample.linear else sample.expansions(self.w[None, :])[0]

    def classifier(self, sample: Sample) -> Classifier:
        return Classifier.of(sample, self.coefficients(sample), self.b)


def middle_of(low: float, high: float, otherwise: float = 0.0) -> float:
    """Of an interval with one end, that end."""
    ends = [end for end in (low, high) if math.isfinite(end)]
    return sum(ends) / len(ends) if ends else otherwise


def primal_plane(conic: ConicDeclaration, result: AuditedPoint, slacks: Slacks) -> FittedPlane:
    """alpha is the multiplier of each margin. b's interval is with every variable but the slacks fixed."""
    x, weights = result.point.x, conic.intercept
    w, alpha = x[conic.place("w")], _sparse_alpha(conic, result)
    if conic.model.view:
        return _planes_of_classes(conic, result, FittedPlane(w, alpha), slacks)
    if weights is None:
        return FittedPlane(w, alpha, why_none=why_no_classifier(conic.model.sample))
    b = conic.intercept_at(x)
    if not (weights.any() and result.certificate.passed):
        return FittedPlane(w, alpha, b, (b, b))
    rise = _rise_along(result.point, weights / (weights @ weights), slacks)
    # Further out than this, the scores lose their digits to b, and a rise would be rounding.
    far = _FAR * (1 + float(np.abs(FittedPlane(w, alpha, b).margins(conic.model.sample)).max()))
    down = math.inf if rise(-far) <= _FLAT else _longest_step(lambda step: rise(-step))
    up = math.inf if rise(far) <= _FLAT else _longest_step(rise)
    return FittedPlane(w, alpha, b, (b - down, b + up))


def _planes_of_classes(
    conic: ConicDeclaration, result: AuditedPoint, plane: FittedPlane, slacks: Slacks
) -> FittedPlane:
    """`plane` with the intercepts of many classes, or with the reason why there are none."""
    view, sample, x = conic.model.view, conic.model.sample, result.point.x
    place = conic.program.place_of(view.offsets) if view.intercept and view.uses("offsets") else None
    if (view.intercept and place is None) or not conic.plain_scores:
        return replace(plane, why_none=why_no_classifier(sample))
    if place is None:
        return replace(plane, offsets=np.zeros(view.k))
    if result.certificate.passed:
        far = _FAR * (1 + np.abs(plane.margins(sample)).max() + np.ptp(x[place]))
        if _flat_for_some_classes(result.point, place, far, slacks):
            return replace(plane, why_none=UNBOUNDED_INTERCEPTS)
    return replace(plane, offsets=x[place])


def _flat_for_some_classes(start: ConePoint, place: slice, far: float, slacks: Slacks) -> bool:
    """Whether one or two intercepts can go `far` from the rest at no cost, alone or with the sum fixed."""
    k, direction = place.stop - place.start, np.zeros(len(start.x))
    moves = list(np.eye(k))
    if 2 < k <= _MOST_PAIRED:
        moves += [first + second for first, second in combinations(moves, 2)]
    for move in (*moves, *(move - move.mean() for move in moves)):
        direction[place] = move
        rise = _rise_along(start, direction, slacks)
        if rise(far) <= _FLAT or rise(-far) <= _FLAT:
            return True
    return False


def _sparse_alpha(conic: ConicDeclaration, result: AuditedPoint) -> Vector | None:
    """The prices of the margins, with 0 for a row whose only price is that of inequalities that are slack."""
    program, point, z = conic.program, result.point, result.z
    if (alpha := conic.margin_prices(z)) is None:
        return None
    shares = np.abs(z) / (np.abs(alpha).max() or 1.0)
    slack = np.clip(ratios(point.lowered, point.magnitudes), _TINY, _SMALL)
    idle = program.where(cone=cones.NonNegativeCone) & (shares < slack)
    unpriced = conic.margin_prices(np.where(idle, 0.0, z)) == 0
    return np.where(unpriced | (shares_of_largest(alpha) < _TINY), 0.0, alpha)


def dual_plane(conic: ConicDeclaration, result: AuditedPoint) -> FittedPlane:
    """(w, b) is the Lagrangian's slope in `m.combination(a)` and in y.a, in the units of the margins."""
    program, sample, x = conic.program, conic.model.sample, result.point.x
    price = conic.combination_price(result.z)
    if price is None or conic.model.classifier_lack:
        place = conic.place("alpha")
        return FittedPlane(
            None, None if place is None else x[place], why_none=conic.model.classifier_lack or _NO_COMBINATION
        )
    matrix, constant = conic.combined
    entries, rows, factors = conic.multipliers
    if not len(entries):  # as with a multiplier for each pair of rows, where no convention gives w or b
        if (stated := conic.model.stated_unit) is None or sample.intercept or conic.equalities.any():
            return FittedPlane(None, None, why_none=_NO_ROWS)
        alpha = (matrix @ x + constant) * (conic.combination_curvature or abs(stated)) / stated
        return FittedPlane(price / stated, alpha, unit=stated)
    curvature = conic.combination_curvature
    unit = objective_unit(program.cost[entries] / factors, curvature, program.source.objective.expr)
    unit = math.copysign(unit, (matrix @ x + constant).sum())
    if view := conic.model.view:  # a row adds to its own class's w, and the margin is 1
        unit = math.copysign(unit, (matrix @ x + constant) @ view.sample.sides)
    if sample.data.kind == Kind.REGRESSION:
        gains, targets = -program.cost[entries] / factors, conic.model.targets[rows]
        unit = unit_by_targets(gains, targets, curvature, program.source.objective.expr)
    unit = conic.model.stated_unit or unit

    # An entry is on a bound of 0 if it is small against the slope that holds it there.
    x, (lower, upper) = x.copy(), program.box
    threshold = np.clip(np.abs(result.slopes[entries] / (factors * unit)), _TINY, _SMALL)
    on_zero = (shares_of_largest(x[entries]) < threshold) & ((lower == 0) | (upper == 0))[entries]
    x[entries[on_zero]] = 0
    alpha = (matrix @ x + constant) * (curvature / unit if curvature else math.copysign(1.0, unit))

    if view:
        if (offsets := conic.balance_prices(result.z)) is None:
            return FittedPlane(price / unit, alpha, why_none=_NO_BALANCE)
        return FittedPlane(price / unit, alpha, offsets=offsets / unit, unit=unit)
    w, (weights, equalities) = price / unit, conic.dual_intercept
    if sample.data.kind == Kind.ONE_CLASS and program.cost[entries].any():
        return FittedPlane(w, alpha, why_none=why_no_classifier(sample))
    if weights is None:
        return FittedPlane(w, alpha, why_none=_NO_BALANCE)
    b, rates = float(-weights @ result.z[equalities]), factors * sample.y[conic.multipliers[1]] * unit
    low, high = _dual_shifts(result, entries, rates) if weights.any() else (0.0, 0.0)
    b /= unit
    if sample.linear and not conic.model.moved:
        b = sample.user_intercept(-w, b)
    data_size = float(np.linalg.norm(column_sizes(sample.X))) if sample.linear else 1.0
    w_floor = _NEGLIGIBLE_W / data_size if data_size else math.inf
    return FittedPlane(w, alpha, b + middle_of(low, high), (b + low, b + high), w_floor=w_floor, unit=unit)


def _dual_shifts(result: AuditedPoint, entries: Index, rates: Vector) -> tuple[float, float]:
    """How far b may move before a multiplier would rather leave its bound. It adds `rates` to the slopes."""
    x = result.point.x[entries]
    lower, upper = (ends[entries] for ends in result.point.program.box)
    near = _AT_BOUND * np.abs(x).max()
    can_fall, can_rise = x - lower > near, upper - x > near
    limits = -result.slopes[entries] / rates
    low = limits[np.where(rates > 0, can_rise, can_fall)].max(initial=-math.inf)
    high = limits[np.where(rates > 0, can_fall, can_rise)].min(initial=math.inf)
    return (float(min(low, 0.0)), float(max(high, 0.0))) if high - low > _SHORTEST else (0.0, 0.0)


def _rise_along(start: ConePoint, direction: Vector, slacks: Slacks) -> Callable[[float], float]:
    """A convex function of the step in b, positive where the objective or a violation has grown."""
    program = start.program

    def rise(step: float) -> float:
        point = ConePoint(program, slacks.tightened(start.x + step * direction), start.tol)
        worse = (point.objective - start.objective) / (abs(start.objective) or 1.0)
        return max(worse, (point.violations - start.violations).max(initial=0.0)) - _NO_RISE

    return rise


def _longest_step(rise: Callable[[float], float]) -> float:
    """The longest step that does not rise. Secants from outside end on it if `rise` is piecewise linear."""
    if not rise(_SHORTEST) <= 0:
        return 0.0
    near = 1.0
    while (near_rise := rise(near)) <= 0:
        near *= 16
        if near > _ENDLESS:
            return math.inf
    far, far_rise = 2 * near, rise(2 * near)
    for _ in range(_MOST_SECANTS):
        if not far_rise > near_rise > 0:
            break
        step = near_rise * (far - near) / (far_rise - near_rise)
        far, far_rise, near = near, near_rise, max(near - step, _SHORTEST)
        if step < _END_ACCURACY * near:
            break
        near_rise = rise(near)
    return near
