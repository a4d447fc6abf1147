"""Exact rewritings of a `RationalForm` that keep its optimum."""

import numpy as np

from marginqp.certify.exact.arithmetic import ONE
from marginqp.certify.exact.reading.affine import RationalAffine, filled, quotient, totals
from marginqp.certify.exact.reading.form import (
    BINARY_ENTROPY,
    ENTROPY,
    Losses,
    NotCoveredError,
    RationalForm,
    empty_form,
)
from marginqp.core.arrays import Index, Mask


def dual_of(form: RationalForm, combination: RationalAffine) -> RationalForm:
    """The Fenchel dual of a declared dual, as a minimum: its optimum is minus that of `form`.

    In `form` the columns of w hold v = sum_i c_i phi(x_i), with c = `combination`. The multiplier of that
    equality is w, each term's multiplier becomes a scalar, and each unknown becomes an equality.
    """
    n, first = form.n, form.first_scalar
    in_v = np.arange(n, first)
    gram_only = form.ridge and not (form.uses[in_v].any() or form.cost[in_v].any())
    if form.ridge and not gram_only:
        form.add([(RationalAffine.unknowns(in_v), Losses.of(len(in_v), ridge=1 / form.ridge))])
    if form.losses.smooth.any():
        _pair_entropies(form)
    s, losses, c = form.s, form.losses, combination
    dual = empty_form(n, form.width, np.concatenate([-c.constant, filled(form.width), -s.constant]))
    dual.constant, dual.ridge = -form.constant, 1 / form.ridge if gram_only else 0 * ONE

    owners = np.arange(first if gram_only else n, len(form.cost))
    slopes = RationalAffine(
        form.cost,
        np.concatenate([s.columns, c.columns, in_v]),
        np.concatenate([first + s.rows, c.rows, in_v]),
        np.concatenate([s.values, c.values, filled(len(in_v), -1)]),
    ).take(owners)
    blocks = [(slopes.negated(), Losses.of(len(owners))._replace(owner=owners))]

    def multipliers(terms: Mask) -> RationalAffine:
        return RationalAffine.unknowns(first + np.flatnonzero(terms))

    low, high, curved = losses.has_lower, losses.has_upper, losses.ridge.astype(bool)
    blocks.append((RationalAffine.fixed(losses.lower[low]).minus(multipliers(low)), Losses.of(low.sum(), 0)))
    blocks.append(
        (multipliers(high).minus(RationalAffine.fixed(losses.upper[high])), Losses.of(high.sum(), 0))
    )
    blocks.append((multipliers(curved), Losses.of(curved.sum(), ridge=ONE / losses.ridge[curved])))
    for name in set(losses.curve[losses.smooth]):
        if name not in (ENTROPY, BINARY_ENTROPY):
            raise NotCoveredError(f"it is a dual with a smooth term ({name}) that is no entropy")
        weight = losses.weight[terms := losses.curve == name]
        argument = (
            multipliers(terms).times(ONE / weight)._replace(constant=filled(len(weight), -(name == ENTROPY)))
        )
        blocks.append(
            (argument, Losses.of(len(weight), curve="exp" if name == ENTROPY else "logistic", weight=weight))
        )
    dual.add(blocks)
    dual.s = dual.s.compact()
    return dual


def _pair_entropies(form: RationalForm) -> None:
    """s log s + (1 - s) log(1 - s) becomes one term. Bounds that an entropy's domain implies are dropped."""
    s, losses = form.s, form.losses
    alone = s.only(form.lengths[s.rows] == 1)
    listed = list(zip(alone.rows.tolist(), alone.columns.tolist(), alone.values, strict=True))
    starts = {j: (k, e) for k, j, e in listed if losses.curve[k] == ENTROPY and not s.constant[k]}
    dropped, bounds = [], losses.inequality
    for k, j, e in listed:
        if j in starts and losses.curve[k] == ENTROPY == losses.curve[starts[j][0]]:
            other, slope = starts[j]
            if (s.constant[k], e, losses.weight[k]) == (1, -slope, losses.weight[other]):
                losses.curve[other] = BINARY_ENTROPY
                dropped.append(k)
    for k, j, e in listed:
        if j in starts and bounds[k] and s.constant[k] <= 0:
            other, slope = starts[j]
            if e * slope < 0 or (
                losses.curve[other] == BINARY_ENTROPY and s.constant[k] + e * ONE / slope <= 0
            ):
                dropped.append(k)
    form.drop(dropped)


def eliminate_slacks(form: RationalForm, kept: Index) -> None:
    """Remove each scalar, but those in `kept`, that only one term of its own and one other term hold."""
    allowed = np.arange(len(form.cost)) >= form.first_scalar
    allowed[kept] = False
    while _eliminated(form, allowed) or _without_redundant_bounds(form, allowed):
        pass


def _slack_candidates(form: RationalForm, allowed: Mask, own: int) -> tuple[Index, Index]:
    """For the unknowns with this many terms of their own and one other: those triplets, and the other one."""
    s = form.s
    alone = form.lengths[s.rows] == 1
    owned = np.bincount(s.columns[alone], minlength=len(allowed))
    chosen = (allowed & (form.uses == own + 1) & (owned == own))[s.columns]
    mine, others = np.flatnonzero(chosen & alone), np.flatnonzero(chosen & ~alone)
    return mine[np.argsort(s.columns[mine], kind="stable")].reshape(-1, own), others[
        np.argsort(s.columns[others])
    ]


def _eliminated(form: RationalForm, allowed: Mask) -> bool:
    s, losses = form.s, form.losses
    mine, others = _slack_candidates(form, allowed, 1)
    own = mine[:, 0]
    if not len(own):
        return False
    o, k, smooth = s.rows[own], s.rows[others], losses.smooth
    usable = ~smooth[k] & ~smooth[o] & (losses.owner[o] < 0)
    if smooth.any():
        # A curve rises, so its argument is as small as an inequality lets it be.
        tight = losses.equality[k] | (losses.inequality[k] & (s.values[own] * s.values[others] < 0))
        usable |= smooth[o] & tight & ~form.cost[s.columns[own]].astype(bool)
    once = np.flatnonzero(usable)[np.unique(k[usable], return_index=True)[1]]  # one for each term at a time
    own, others, curved = own[once], others[once], smooth[o[once]]
    if curved.any():
        own, others = own[curved], others[curved]
        _substitute(form, own, others)
    else:
        merged = _merge(form, own, others)
        own, others = own[merged], others[merged]
    rest = np.ones(len(s.rows), dtype=bool)
    rest[others] = False
    form.cost[s.columns[own]], form.s = 0, form.s.only(rest)
    form.drop(s.rows[own])
    return bool(len(own))


def _substitute(form: RationalForm, own: Index, others: Index) -> None:
    """The other term is tight, which gives the unknown's value. The curve takes that term's place."""
    s, losses = form.s, form.losses
    o, k = s.rows[own], s.rows[others]
    factors = filled(s.size, 1)
    factors[k] = quotient(-s.values[own], s.values[others])
    form.s = s.times(factors)
    form.s.constant[k] += s.constant[o]
    losses.has_lower[k], losses.curve[k], losses.weight[k] = False, losses.curve[o], losses.weight[o]
    losses.unit[k] *= factors[k]


def _merge(form: RationalForm, own: Index, others: Index) -> Mask:
    """The unknown's slope must vanish, so its own term's multiplier is p + q a, where a is the other's."""
    s, losses = form.s, form.losses
    o, k = s.rows[own], s.rows[others]
    p, q = quotient(-form.cost[s.columns[own]], s.values[own]), quotient(-s.values[others], s.values[own])
    mine, theirs = losses.take(o), losses.take(k)
    box = mine._replace(lower=mine.lower - p, upper=mine.upper - p).of_multiple(
        quotient(filled(len(q), 1), q)
    )
    raised = box.has_lower & (~theirs.has_lower | (box.lower > theirs.lower))
    lowered = box.has_upper & (~theirs.has_upper | (box.upper < theirs.upper))
    lower, upper = np.where(raised, box.lower, theirs.lower), np.where(lowered, box.upper, theirs.upper)
    has_lower, has_upper = raised | theirs.has_lower, lowered | theirs.has_upper
    fits = ~(has_lower & has_upper) | (lower <= upper)  # an empty box is left for the pivots to report
    k, level = k[fits], s.constant[o]
    losses.lower[k], losses.upper[k] = lower[fits], upper[fits]
    losses.has_lower[k], losses.has_upper[k] = has_lower[fits], has_upper[fits]
    if mine.ridge.any() or level.any():
        losses.ridge[k] += box.ridge[fits]
        s.constant[k] += (q * (level - mine.ridge * p))[fits]
        form.constant += (p * (level - mine.ridge * p * ONE / 2))[fits].sum()
    return fits


def _without_redundant_bounds(form: RationalForm, allowed: Mask) -> bool:
    """Drop xi >= 0 where a loss is least at xi = 0, and the one other term only pushes xi up."""
    s, losses = form.s, form.losses
    mine, other = _slack_candidates(form, allowed, 2)
    if not len(other):
        return False
    inequality = losses.inequality
    first = inequality[s.rows[mine[:, 0]]]
    bound, loss = np.where(first, mine[:, 0], mine[:, 1]), np.where(first, mine[:, 1], mine[:, 0])
    b, k, theirs = s.rows[bound], s.rows[loss], losses.take(s.rows[other])
    redundant = (
        inequality[b] & (losses.owner[b] < 0) & ~(s.constant[b].astype(bool) | s.constant[k].astype(bool))
    )
    redundant &= ~form.cost[s.columns[other]].astype(bool) & (s.values[bound] * s.values[other] > 0)
    redundant &= theirs.has_lower & (theirs.lower >= 0)
    own = losses.take(k)
    powers = np.array([name.startswith("power") for name in own.curve], dtype=bool)
    redundant &= powers | (
        ~own.smooth & ~(own.has_lower & (own.lower > 0)) & ~(own.has_upper & (own.upper < 0))
    )
    form.drop(b[redundant])
    return bool(redundant.any())


def gather_ridge(form: RationalForm) -> None:
    """Move the largest multiple of |w|^2 / 2 that the squares of w's entries hold into `ridge`."""
    s, losses, n = form.s, form.losses, form.n
    square = losses.ridge.astype(bool) & ~(losses.has_lower | losses.has_upper) & (form.lengths == 1)
    squares = s.only(square[s.rows] & (s.columns >= n) & (s.columns < form.first_scalar))
    if len(np.unique(squares.columns)) < form.width:
        return
    level, inverse = s.constant[squares.rows], ONE / losses.ridge[squares.rows]
    curvature = totals(squares.columns - n, squares.values**2 * inverse, form.width)
    form.cost = form.cost + totals(squares.columns, squares.values * level * inverse, len(form.cost))
    form.constant += (level**2 * inverse).sum() / 2
    form.ridge += (least := curvature.min())
    form.drop(squares.rows)
    more = np.flatnonzero(curvature > least)
    form.add(
        [(RationalAffine.unknowns(n + more), Losses.of(len(more), ridge=ONE / (curvature[more] - least)))]
    )


def absorb_costs(form: RationalForm) -> None:
    """Leave no cost on the scores or on w. It tilts a loss of that entry alone, or else is one more term."""
    first = form.first_scalar
    if not form.cost[:first].any():
        return
    s, losses = form.s, form.losses
    in_w = s.only(s.columns < first)
    alone = (np.bincount(in_w.rows, minlength=s.size) == 1) & ~losses.smooth & (losses.owner < 0)
    hosts = in_w.only(alone[in_w.rows] & form.cost[in_w.columns].astype(bool))
    hosts = hosts.only(np.unique(hosts.columns, return_index=True)[1])
    k, tilt = hosts.rows, quotient(form.cost[hosts.columns], hosts.values)
    form.add_cost(k, -tilt)
    losses.lower[k] += np.where(losses.has_lower[k], tilt, 0)
    losses.upper[k] += np.where(losses.has_upper[k], tilt, 0)
    s.constant[k] += losses.ridge[k] * tilt
    form.constant -= (losses.ridge[k] * tilt * tilt).sum() * ONE / 2
    if len(left := np.flatnonzero(form.cost[:first].astype(bool))):
        form.add([(RationalAffine(filled(1), 0 * left, left, form.cost[left]), Losses.of(1, 1, 1))])
        form.cost[left] = 0
