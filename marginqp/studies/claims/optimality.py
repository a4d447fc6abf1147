"""Claims about the optimum, its multipliers and its support vectors."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import numpy as np
from flint import fmpq_mat
from scipy.optimize import linprog

from marginqp.certify.exact.arithmetic import rational
from marginqp.core.arrays import Mask
from marginqp.formulations import dual, soft_margin
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import SAME_TO_A_SOLVER, InconclusiveError, Trial, hinge_of

_on_the_optimum = partial(claim, topic="The optimum and its multipliers")
_on_support_vectors = partial(claim, topic="Support vectors")


@_on_the_optimum("The optimal w is unique")
def w_is_unique(t: Trial) -> Finding:
    backwards, other_solver = t.changed(rows=slice(None, None, -1)).soft.w, t.certified(soft_margin(t.C)).w
    holds = (backwards == t.soft.w).all() and t.agrees(other_solver, t.soft)
    return Finding(holds, w=t.soft.w, with_rows_reversed=backwards)


@claim("The optimal b fill an interval, which is one point if some row has 0 < alpha < C")
def _b_is_unique_corrected(t: Trial) -> Finding:
    fit, (low, high) = t.soft, t.soft.b_interval
    step = Fraction(1, 1000)  # any step would do, since the loss is convex in b
    below, *within, above = (
        t.caps @ hinge_of(t.margins(fit.w, b)) for b in (low - step, low, fit.b, high, high + step)
    )
    interval = len(set(within)) == 1 and min(below, above) > within[0]
    pinned = ((fit.alpha > 0) & (fit.alpha < t.caps)).any()
    return Finding(interval and (low == high or not pinned), optimal_b=(low, high))


@_on_the_optimum("The optimal b is unique", correction=_b_is_unique_corrected)
def b_is_unique(t: Trial) -> Finding:
    low, high = t.soft.b_interval
    losses = [t.caps @ hinge_of(t.margins(t.soft.w, b)) for b in (low, high)]
    return Finding(low == high or losses[0] != losses[1], optimal_b=(low, high), loss_at_each=losses)


@claim("The optimal alpha is unique off the margin: it is 0 where m > 1, and C where m < 1")
def _alpha_is_unique_corrected(t: Trial) -> Finding:
    m, solved = t.soft.margins, t.textbook
    # A solver's multiplier is only as sure as its point is far from the margin.
    apart = abs(solved.alpha - np.where(m > 1, 0, t.caps)) @ abs(1 - m)
    return Finding(apart <= SAME_TO_A_SOLVER * solved.value, alpha=solved.alpha, margins=m)


@_on_the_optimum("The optimal alpha is unique", correction=_alpha_is_unique_corrected)
def alpha_is_unique(t: Trial) -> Finding:
    fit, free = t.soft, t.soft.margins == 1  # only rows on the margin have a choice
    sums = np.vstack([(t.X[free] - t.X[0]).T * t.y[free], t.y[free]])
    if fmpq_mat(*sums.shape, list(map(rational, sums.flat))).rank() == free.sum():
        return Finding(True, alpha=fit.alpha)
    alpha, caps, A = (values.astype(float) for values in (fit.alpha[free], t.caps[free], sums))
    A /= np.where(A.any(axis=1), abs(A).max(axis=1), 1)[:, None]
    aim, box = np.sin(np.arange(1, len(alpha) + 1)), np.column_stack([-alpha, caps - alpha]) / fit.alpha.max()
    ends = [linprog(sign * aim, A_eq=A, b_eq=np.zeros(len(A)), bounds=box).x for sign in (1, -1)]
    if ends[0] is None or ends[1] is None:
        raise InconclusiveError
    one, another = (alpha + end * float(fit.alpha.max()) for end in ends)
    return Finding(close(one, another), alpha_on_the_margin=one.round(12), another=another.round(12))


@_on_the_optimum("Complementary slackness: alpha (m - 1 + slack) = 0 and (C - alpha) slack = 0")
def complementary_slackness(t: Trial) -> Finding:
    p, alpha = t.textbook, t.soft.alpha.astype(float)  # the plane from the primal, alpha from the dual
    total = abs(alpha * (p.margins - 1 + p.slack)).sum() + abs((t.caps - alpha) * p.slack).sum()
    return Finding(total <= SAME_TO_A_SOLVER * p.value, sum_of_products=total, objective=p.value)


@_on_the_optimum("w = sum alpha_i y_i x_i")
def w_is_a_combination(t: Trial) -> Finding:
    combination = (t.soft.alpha * t.y) @ t.X
    apart = t.textbook.w - combination
    return Finding(
        apart @ apart <= SAME_TO_A_SOLVER * t.textbook.value, primal_w=t.textbook.w, combination=combination
    )


@_on_the_optimum("The dual's optimum equals the primal's")
def no_duality_gap(t: Trial) -> Finding:
    primal, its_dual = t.certified(soft_margin(t.C)).objective, t.certified(dual(t.C)).objective
    return Finding(close(primal, its_dual), primal=primal, dual=its_dual)


@_on_the_optimum("The primal's multipliers obey alpha <= C")
def alpha_is_capped(t: Trial) -> Finding:
    largest = (t.textbook.alpha / t.caps).max()
    return Finding(largest <= 1 + 1e-6, largest_alpha_over_C=largest)


@claim("Every support vector has m <= 1, and every point with m < 1 is a support vector")
def _support_is_the_margin_corrected(t: Trial) -> Finding:
    support, m = t.soft.alpha > 0, t.soft.margins
    return Finding((m[support] <= 1).all() and support[m < 1].all(), alpha=t.soft.alpha, margins=m)


@_on_support_vectors(
    "The support vectors are the points on the margin", correction=_support_is_the_margin_corrected
)
def support_is_the_margin(t: Trial) -> Finding:
    fit = t.soft
    return Finding(((fit.alpha > 0) == (fit.margins == 1)).all(), alpha=fit.alpha, margins=fit.margins)


@claim("It goes the other way: every support vector of the hard margin is on the margin")
def _margin_points_support_corrected(t: Trial) -> Finding | None:
    if (fit := t.hard) is None:
        return None
    support, on_margin = fit.alpha > 0, fit.margins == 1
    return Finding(on_margin[support].all(), alpha=fit.alpha, margins=fit.margins)


@_on_support_vectors(
    "Every point on the hard margin is a support vector", correction=_margin_points_support_corrected
)
def margin_points_support(t: Trial) -> Finding | None:
    if (fit := t.hard) is None:
        return None
    return Finding((fit.alpha[fit.margins == 1] > 0).all(), alpha=fit.alpha, margins=fit.margins)


@claim(
    "Deleting the points that are not support vectors leaves w, and can only widen the interval of optimal b"
)
def _deleting_other_points_corrected(t: Trial) -> Finding:
    before, after = t.soft, t.changed(rows=t.soft.alpha > 0).soft
    old, new = before.b_interval, after.b_interval
    no_narrower = new[0] <= old[0] and old[1] <= new[1]
    return Finding((before.w == after.w).all() and no_narrower, b_before=old, b_after=new)


@_on_support_vectors(
    "Deleting the points that are not support vectors changes nothing",
    "only w is looked at",
    correction=_deleting_other_points_corrected,
)
def deleting_other_points(t: Trial) -> Iterator[Finding]:
    before, after = t.soft, t.changed(rows=t.soft.alpha > 0).soft
    yield Finding((before.w == after.w).all(), w_before=before.w, w_after=after.w)
    same = before.b_interval == after.b_interval
    yield Finding(same, met=False, b_before=before.b_interval, b_after=after.b_interval)


def _moved_outwards(t: Trial, rows: Mask) -> Iterator[tuple[int, Trial]]:
    """The trial with one of these rows a margin's length further on its own side, for the first few."""
    fit = t.soft
    for i in np.flatnonzero(rows)[: 3 if fit.squared_norm else 0]:
        X = t.data.X.copy()
        X[i] += (t.y[i] * fit.w / fit.squared_norm).astype(float)
        if (X[i] != t.data.X[i]).any():
            yield int(i), t.changed(X)


@claim("Only a support vector can change w by moving away from the boundary")
def _moving_a_support_vector_corrected(t: Trial) -> Iterator[Finding]:
    fit = t.soft
    for i, moved in _moved_outwards(t, fit.alpha == 0):
        yield Finding((moved.soft.w == fit.w).all(), row=i, w_before=fit.w, w_after=moved.soft.w)


@_on_support_vectors(
    "Moving a support vector moves the boundary", correction=_moving_a_support_vector_corrected
)
def moving_a_support_vector(t: Trial) -> Iterator[Finding]:
    fit = t.soft
    for i, moved in _moved_outwards(t, fit.alpha > 0):
        differs = (moved.soft.w != fit.w).any() or moved.soft.b_interval != fit.b_interval
        yield Finding(differs, row=i, moved_to=moved.data.X[i], w_before=fit.w, w_after=moved.soft.w)


@claim("There are at least as many support vectors as points with slack, however many that is")
def _few_support_vectors_corrected(t: Trial) -> Finding:
    count, with_slack = int((t.soft.alpha > 0).sum()), int((t.soft.slack > 0).sum())
    return Finding(count >= with_slack, support_vectors=count, points_with_slack=with_slack)


@_on_support_vectors(
    "There is only a handful of support vectors: 5, or a tenth of the points",
    correction=_few_support_vectors_corrected,
)
def few_support_vectors(t: Trial) -> Finding:
    count = int((t.soft.alpha > 0).sum())
    return Finding(count <= max(5, t.n / 10), support_vectors=count, points=t.n)
