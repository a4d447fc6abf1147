"""The classifier that a point of a declaration stands for, whether that is a primal or a dual."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from marginqp.certify.bracket import Bracket
from marginqp.certify.composite.support import shares_of_largest
from marginqp.certify.point import Point
from marginqp.certify.repair.slacks import Slacks
from marginqp.core.arrays import Vector, column_sizes
from marginqp.data.sample import Sample
from marginqp.declare.lifted import Lifted
from marginqp.results.classifier import Classifier

#: An interval of b shorter than this is reported as a point.
_PROBE = 1e-5
#: A multiplier below this share of the largest, on a row clear of the margin, is what a barrier left of 0.
_DUST = 1e-6


@dataclass(frozen=True, eq=False)
class Plane:
    """In the sample's coordinates. With a kernel, w is over the columns of `sample.kernel_features`."""

    w: Vector | None
    b: float
    interval: tuple[float, float]
    alpha: Vector | None
    #: A size of w too small to move a margin.
    w_floor: float = 0.0

    def margins(self, sample: Sample) -> Vector:
        assert self.w is not None
        return sample.y * ((sample.X if sample.linear else sample.kernel_features[0]) @ self.w + self.b)

    def classifier(self, sample: Sample) -> Classifier:
        assert self.w is not None
        if sample.linear:
            return Classifier.of(sample, self.w, self.b)
        (features, spanning), coefficients = sample.kernel_features, np.zeros(sample.n)
        if len(spanning):
            coefficients[spanning] = solve_triangular(features[spanning], self.w, lower=True, trans="T")
        return Classifier.of(sample, coefficients, self.b)


def primal_plane(lifted: Lifted, result: Bracket, slacks: Slacks) -> Plane:
    """alpha is the price of each margin. The interval holds w and every variable but the slacks fixed."""
    model, x = lifted.model, result.point.x
    w, place = x[lifted.place("w")], lifted.place("offset")
    b = 0.0 if place is None else float(x[place][0])
    if place is None and model.moved:
        b = 0.0 if model.uses("margins") else model.sample.user_intercept(-w, 0.0)
    interval = (b, b)
    if place is not None and result.certificate.passed:
        rise = _rise_along(result.point, place, slacks)
        interval = (b - _reach(lambda step: rise(-step)), b + _reach(rise))
    plane, alpha = Plane(w, b, interval, None), lifted.margin_prices(result.z)
    return plane if alpha is None else replace(plane, alpha=_without_dust(alpha, plane, lifted))


def dual_plane(lifted: Lifted, result: Bracket) -> Plane:
    """w is the price of `m.combination(a)`, and b that of y.a. Without both prices there is no plane."""
    model, x, z = lifted.model, result.point.x, result.z
    sample, alpha, priced = model.sample, lifted.alpha(x), lifted.priced_w(x, z)
    if priced is None or (b := lifted.priced_b(z) if sample.intercept else 0.0) is None:
        return Plane(None, 0.0, (0.0, 0.0), alpha)
    w, weight = priced
    b, low, high = b / weight, 0.0, 0.0
    if sample.intercept and lifted.combines_alpha and lifted.equalities.any():
        low, high = _dual_shifts(lifted, result, weight)
    if sample.linear and not model.moved:
        b = sample.user_intercept(-w, b)
    reach = float(np.linalg.norm(column_sizes(sample.X))) if sample.linear else 1.0
    plane = Plane(w, b, (b + low, b + high), None, 1e-2 / reach if reach else math.inf)
    return plane if alpha is None else replace(plane, alpha=_without_dust(alpha, plane, lifted))


def _dual_shifts(lifted: Lifted, result: Bracket, weight: float) -> tuple[float, float]:
    """How far b may move before some alpha would rather leave its bound."""
    place, y = lifted.place("alpha"), lifted.model.y
    alpha = result.point.x[place]
    near = _DUST * np.abs(alpha).max()
    lower, upper = (ends[place] for ends in lifted.program.box)
    can_fall, can_rise = alpha - lower > near, upper - alpha > near
    limits = -y * result.slopes[place] / weight
    low = limits[np.where(y > 0, can_rise, can_fall)].max(initial=-math.inf)
    high = limits[np.where(y > 0, can_fall, can_rise)].min(initial=math.inf)
    return (float(min(low, 0.0)), float(max(high, 0.0))) if high - low > _PROBE else (0.0, 0.0)


def _without_dust(alpha: Vector, plane: Plane, lifted: Lifted) -> Vector:
    if not lifted.program.polyhedral:
        return alpha
    clear = np.abs(plane.margins(lifted.model.sample) - 1)
    return np.where(shares_of_largest(alpha) < np.clip(clear, 1e-3 * _DUST, _DUST), 0.0, alpha)


def _rise_along(start: Point, place: slice, slacks: Slacks) -> Callable[[float], float]:
    """A convex function of the step in b, positive where the objective or a violation has grown."""
    program = start.program

    def rise(step: float) -> float:
        x = start.x.copy()
        x[place] += step
        point = Point(program, slacks.tightened(x), start.tol)
        worse = (point.objective - start.objective) / (abs(start.objective) or 1.0)
        return max(worse, (point.violations - start.violations).max(initial=0.0)) - 1e-14

    return rise


def _reach(rise: Callable[[float], float]) -> float:
    """The longest step that does not rise. Secants from outside end on it if `rise` is piecewise linear."""
    if not rise(_PROBE) <= 0:
        return 0.0
    near = 1.0
    while (near_rise := rise(near)) <= 0:
        near *= 16
        if near > 1e12:
            return math.inf
    far, far_rise = 2 * near, rise(2 * near)
    for _ in range(60):
        if not far_rise > near_rise > 0:
            break
        step = near_rise * (far - near) / (far_rise - near_rise)
        far, far_rise, near = near, near_rise, max(near - step, _PROBE)
        if step < 1e-10 * near:
            break
        near_rise = rise(near)
    return near
