"""Claims about planes, margins and the hard margin."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import numpy as np
from scipy.linalg import null_space

from marginqp.formulations import hard_margin, maximin
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import Trial

_on_margins = partial(claim, topic="Planes and margins")


@_on_margins("w is normal to the boundary")
def w_is_normal(t: Trial) -> Iterator[Finding]:
    w, b = t.plane
    ends = [x - np.eye(t.d, dtype=int)[i % t.d] * (x @ w + b) / w[i % t.d] for i, x in enumerate(t.X)]
    for p in ends[1:]:  # each point was slid along an axis until it met the boundary
        yield Finding(w @ p + b == 0 and w @ (p - ends[0]) == 0, w_dot_chord=w @ (p - ends[0]))


@_on_margins("The distance from a point to the boundary is |f(x)| / |w|")
def distance_formula(t: Trial) -> Iterator[Finding]:
    w, b = t.plane
    along, k = null_space([w.astype(float)]), np.argmax(abs(w))
    for x in t.X:
        to_boundary = np.eye(t.d)[k] * float((x @ w + b) / w[k])
        shortest = np.linalg.norm(to_boundary - along @ (along.T @ to_boundary))
        formula = abs(x @ w + b) / math.sqrt(w @ w)
        yield Finding(close(shortest, formula), shortest_path=shortest, formula=formula)


@_on_margins(
    "Rescaling (w, b) multiplies functional margins and leaves geometric ones",
    "the factor is positive",
    correction="Multiplying (w, b) by k > 0 multiplies functional margins by k, and leaves geometric ones",
)
def rescaling(t: Trial) -> Iterator[Finding]:
    w, b = t.plane
    for k in (3, Fraction(1, 2), -2):
        before, after = t.margins(w, b), t.margins(k * w, k * b)
        old, new = before / math.sqrt(w @ w), after / math.sqrt((k * w) @ (k * w))
        holds = (after == k * before).all() and close(old, new)
        yield Finding(holds, k > 0, factor=k, geometric_before=old[0], geometric_after=new[0])


@_on_margins(
    'Maximin, "min |f| = 1" and the hard-margin problem share their optimum',
    "the data is separable",
    correction="On separable data, maximin, 'min |f| = 1' and the hard-margin problem share their optimum",
)
def one_optimum(t: Trial) -> Finding:
    widest = t.certified(maximin())
    if t.hard is None:
        return Finding(widest.w is not None, met=False, maximin=widest.status)
    margin, least = t.hard.squared_norm**-0.5, abs(t.hard.margins).min()
    holds = close(widest.objective, margin) and least == 1 and t.agrees(widest.w, t.hard)
    return Finding(holds, maximin=widest.objective, one_over_norm=margin, least_abs_f=least)


@_on_margins(
    "The empty band between the classes is 2 / |w| wide",
    "the data is separable and the margin is hard",
    correction="For the hard margin, the empty band between the classes is 2 / |w| wide",
)
def street_width(t: Trial) -> Iterator[Finding]:
    for fit in (t.hard, t.soft):
        if fit and fit.squared_norm:
            along, norm = t.X @ fit.w, math.sqrt(fit.squared_norm)
            empty = along[t.y > 0].min() - along[t.y < 0].max()
            yield Finding(empty == 2, fit is t.hard, empty_width=empty / norm, two_over_norm=2 / norm)


@_on_margins(
    "Without the sign constraint, the margin grows without bound",
    "the margin is unsigned, |f| / |w|",
    correction="The unsigned margin |f| / |w| grows without bound as the plane moves away from the data",
)
def unbounded_without_signs(t: Trial) -> Iterator[Finding]:
    w, b = t.plane
    for unsigned in (True, False):
        planes = [t.margins(w, b + shift) for shift in (10**3, 10**6, 10**9)]
        margins = np.array([(abs(m) if unsigned else m).min() / math.sqrt(w @ w) for m in planes])
        grows = margins[0] > 0 and (margins[1:] > 100 * margins[:-1]).all()
        yield Finding(grows, unsigned, margins_as_b_grows=margins)


@claim("Dropping the 1/2 leaves the hard margin's w, and gives the soft margin's w at C / 2")
def _half_is_harmless_corrected(t: Trial) -> Iterator[Finding]:
    for hard, fit in ((True, t.hard), (False, t.soft)):
        if fit:
            t.reaching(t.primal(hard), fit)
            expected, without = fit if hard else t.fit(t.C / 2), t.primal(hard, half=1)
            yield Finding(t.agrees(without.w, expected), w_expected=expected.w, w_without=without.w)


@_on_margins(
    "The 1/2 in |w|^2 / 2 does not move the minimiser",
    "the margin is hard",
    correction=_half_is_harmless_corrected,
)
def half_is_harmless(t: Trial) -> Iterator[Finding]:
    for hard, fit in ((True, t.hard), (False, t.soft)):
        if fit:
            with_half, without = t.reaching(t.primal(hard), fit), t.primal(hard, half=1)
            yield Finding(t.agrees(without.w, fit), hard, w_with=with_half.w, w_without=without.w)


@_on_margins("Without the 1/2, the hard margin's multipliers double")
def multipliers_double(t: Trial) -> Finding | None:
    if t.hard is None:
        return None
    with_half, without = t.reaching(t.primal(hard=True), t.hard).alpha.sum(), t.primal(True, 1).alpha.sum()
    return Finding(close(2 * with_half, without, 1e-3), sum_with=with_half, sum_without=without)


@_on_margins("The hard margin is infeasible exactly when the data is not separable")
def infeasible_when_not_separable(t: Trial) -> Finding:
    feasible = t.certified(hard_margin()).w is not None
    if t.hard:
        separated = (t.margins(t.hard.w, t.hard.b) > 0).all()
        return Finding(feasible and separated, feasible=feasible, a_plane_separates=separated)
    signed = np.array(t.proof(math.inf).hull_weights) * t.y
    meet = signed.any() and signed.sum() == 0 and not (signed @ t.X).any()
    return Finding(meet and not feasible, feasible=feasible, hulls_meet=meet)


@_on_margins(
    "The data set's margin is 1 / |w|",
    "the margin is hard",
    correction="For the hard margin, the least geometric margin of any point is 1 / |w|",
)
def margin_is_one_over_norm(t: Trial) -> Iterator[Finding]:
    for fit in (t.hard, t.soft):
        if fit and fit.squared_norm:
            least, norm = fit.margins.min(), math.sqrt(fit.squared_norm)
            yield Finding(least == 1, fit is t.hard, least_margin=least / norm, one_over_norm=1 / norm)
