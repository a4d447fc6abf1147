"""Claims about the optimum, its multipliers and its support vectors."""

from collections.abc import Iterator

import numpy as np
from flint import fmpq_mat
from scipy.optimize import linprog

from marginqp.certify.exact.arithmetic import rational
from marginqp.formulations import dual, soft_margin
from marginqp.studies.claims.experiment import Finding, claim, close
from marginqp.studies.claims.trial import InconclusiveError, Trial, hinge_of


@claim("The optimal w is unique")
def w_is_unique(t: Trial) -> Finding:
    backwards, other_solver = t.changed(rows=slice(None, None, -1)).soft.w, t.certified(soft_margin(t.C)).w
    holds = (backwards == t.soft.w).all() and t.agrees(other_solver, t.soft)
    return Finding(holds, w=t.soft.w, with_rows_reversed=backwards)


@claim("The optimal b is unique")
def b_is_unique(t: Trial) -> Finding:
    low, high = t.soft.b_interval
    losses = [t.caps @ hinge_of(t.margins(t.soft.w, b)) for b in (low, high)]
    return Finding(low == high or losses[0] != losses[1], optimal_b=(low, high), loss_at_each=losses)


@claim("The optimal alpha is unique")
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


@claim("Complementary slackness: alpha (m - 1 + slack) = 0 and (C - alpha) slack = 0")
def complementary_slackness(t: Trial) -> Finding:
    p, alpha = t.textbook, t.soft.alpha.astype(float)  # the plane from the primal, alpha from the dual
    total = abs(alpha * (p.margins - 1 + p.slack)).sum() + abs((t.caps - alpha) * p.slack).sum()
    return Finding(total <= 1e-6 * p.value, sum_of_products=total, objective=p.value)


@claim("w = sum alpha_i y_i x_i")
def w_is_a_combination(t: Trial) -> Finding:
    combination = (t.soft.alpha * t.y) @ t.X
    apart = t.textbook.w - combination
    return Finding(apart @ apart <= 1e-6 * t.textbook.value, primal_w=t.textbook.w, combination=combination)


@claim("The dual's optimum equals the primal's")
def no_duality_gap(t: Trial) -> Finding:
    primal, its_dual = t.certified(soft_margin(t.C)).objective, t.certified(dual(t.C)).objective
    return Finding(close(primal, its_dual), primal=primal, dual=its_dual)


@claim("The primal's multipliers obey alpha <= C")
def alpha_is_capped(t: Trial) -> Finding:
    largest = (t.textbook.alpha / t.caps).max()
    return Finding(largest <= 1 + 1e-6, largest_alpha_over_C=largest)


@claim("The support vectors are the points on the margin")
def support_is_the_margin(t: Trial) -> Finding:
    fit = t.soft
    return Finding(((fit.alpha > 0) == (fit.margins == 1)).all(), alpha=fit.alpha, margins=fit.margins)


@claim("Every point on the hard margin is a support vector")
def margin_points_support(t: Trial) -> Finding | None:
    if (fit := t.hard) is None:
        return None
    return Finding((fit.alpha[fit.margins == 1] > 0).all(), alpha=fit.alpha, margins=fit.margins)


@claim("Deleting the points that are not support vectors changes nothing", "only w is looked at")
def deleting_other_points(t: Trial) -> Iterator[Finding]:
    before, after = t.soft, t.changed(rows=t.soft.alpha > 0).soft
    yield Finding((before.w == after.w).all(), w_before=before.w, w_after=after.w)
    same = before.b_interval == after.b_interval
    yield Finding(same, met=False, b_before=before.b_interval, b_after=after.b_interval)


@claim("Moving a support vector moves the boundary")
def moving_a_support_vector(t: Trial) -> Iterator[Finding]:
    fit = t.soft
    for i in np.flatnonzero(fit.alpha)[: 3 if fit.squared_norm else 0]:
        X = t.data.X.copy()
        X[i] += (t.y[i] * fit.w / fit.squared_norm).astype(float)  # away from the boundary
        if (X[i] != t.data.X[i]).any():
            moved = t.changed(X).soft
            differs = (moved.w != fit.w).any() or moved.b_interval != fit.b_interval
            yield Finding(differs, row=int(i), moved_to=X[i], w_before=fit.w, w_after=moved.w)


@claim("There is only a handful of support vectors: 5, or a tenth of the points")
def few_support_vectors(t: Trial) -> Finding:
    count = int((t.soft.alpha > 0).sum())
    return Finding(count <= max(5, t.n / 10), support_vectors=count, points=t.n)
