"""Terms over stacked points, brought into the shape that `primal` and `dual` read.

A declaration for many classes differs in three ways. A row's own class makes entries that cancel. Several
terms may stand under one maximum, so that their multipliers share a budget. And adding one number to every
intercept may change nothing, which leaves only k - 1 of them free.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import EPS, Dense, Index, Mask, Vector
from marginqp.core.errors import require_memory
from marginqp.declare.reader.affine import Affine, LinearPart, Unknowns, Unreadable, sources_of, spread
from marginqp.declare.reader.dual import DualVariables, read_dual
from marginqp.declare.reader.envelope import LossTerm, SharedMaximum, constant_value
from marginqp.declare.reader.primal import RawForm, read_primal
from marginqp.declare.reader.slacks import (
    EliminatedSlack,
    eliminate_slacks,
    is_constraint,
    is_equality,
    substitute,
)
from marginqp.declare.reader.terms import Terms
from marginqp.problem.losses import HINGE, Budgeted, Quadratic

#: E has an entry for each stacked point and intercept. This allows for four copies of it in float64.
_BYTES_PER_ENTRY = 32.0
#: Intercepts are found by least squares, where a common shift gives a singular value below this share.
SINGULAR = 1e-10
#: What that solve misses by less than this share is its rounding.
_MATCHES = 1e-9

Matrices = dict[Unknowns, sp.csr_array]


def read_classes(terms: Terms, objective: Any) -> tuple[list[EliminatedSlack], RawForm, DualVariables | None]:
    sample = terms.expressions.model.sample
    remedy = "Use fewer classes, intercept=False, or MarginClassifier, which fits them in pairs."
    if sample.base.intercept:
        require_memory(_BYTES_PER_ENTRY * sample.n * sample.copies, "Solving for the intercepts", remedy)
    if terms.expressions.combinations:
        return _dual(terms, objective)
    terms.terms = [layer for term in terms.terms for layer in _layers(term, terms)]
    eliminations = eliminate_slacks(terms)
    group = _under_budgets(terms)
    scored = terms.expressions.scores
    kept = terms.terms[:1] if len(group) else []  # the hinges under budgets have no constant entry
    for term in terms.terms[len(kept) :]:
        kept += _without_cancelled(term, terms) if term.argument.holds(scored) else [term]
    terms.terms = kept
    eliminations += _without_common_shift(terms)
    terms.require_accurate()
    raw = read_primal(terms, objective)
    if (spread(raw.assembled.divisor, len(raw.assembled.level))[: len(group)] != 1).any():
        raise Unreadable(objective, "has a maximum over more than a row's classes")
    return eliminations, _budgeted(raw, group, objective), None


def _matrices(affines: list[Affine]) -> Matrices:
    """The matrix of each source in these functions, one below the other, with no zeros stored."""
    firsts, found = np.cumsum([0, *(affine.size for affine in affines)]), dict[Unknowns, list[Any]]()
    for affine, first in zip(affines, firsts, strict=False):
        for part in affine.parts:
            rows, columns, values = part.triplets(affine.size)
            found.setdefault(part.source, []).append((rows + first, columns, values))
    matrices = {}
    for source, triplets in found.items():
        rows, columns, values = map(np.concatenate, zip(*triplets, strict=True))
        matrices[source] = sp.csr_array((values, (rows, columns)), shape=(firsts[-1], source.size))
        matrices[source].eliminate_zeros()
    return matrices


def _counts(matrices: Matrices, size: int) -> Index:
    """How many unknowns each entry holds."""
    return sum((np.diff(matrix.indptr) for matrix in matrices.values()), np.zeros(size, dtype=np.intp))


def _with_matrices(affine: Affine, matrices: Matrices) -> Affine:
    return replace(affine, parts=tuple(LinearPart(s, matrix=M) for s, M in matrices.items() if M.nnz))


def _picked(source: Unknowns, matrix: sp.csr_array) -> LinearPart:
    """A matrix with at most one entry in each row, as a choice of the source's entries."""
    held, factor = np.diff(matrix.indptr) > 0, np.zeros(matrix.shape[0])
    entries = np.zeros(len(factor), dtype=np.intp)
    factor[held], entries[held] = matrix.data, matrix.indices
    return LinearPart(source, factor, entries)


def _layers(term: LossTerm, terms: Terms) -> list[LossTerm]:
    """A constraint, split so that a slack which serves all of a row's classes is once in each part."""
    expressions = terms.expressions
    shared = [expressions.scores, expressions.w, _intercepts(terms)]
    own = [source for source in sources_of([term.argument]) if source not in shared and source.size > 1]
    if not is_constraint(term) or len(own) != 1 or not term.argument.holds(expressions.scores):
        return [term]
    parts, rest = term.argument.split(own[0])
    matrix = _matrices([Affine(rest.size, 0.0, tuple(parts))])[own[0]]
    if (np.diff(matrix.indptr) != 1).any():
        return [term]
    part = _picked(own[0], matrix)
    term = replace(term, argument=replace(rest, parts=(*rest.parts, part)))
    order = np.argsort(matrix.indices, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(matrix.indices[order], matrix.indices[order])
    if rank.max() >= expressions.model.sample.copies:
        return [term]
    return [term.take(order[rank == layer]) for layer in range(rank.max() + 1)]


def _intercepts(terms: Terms) -> Unknowns | None:
    view = terms.expressions.model.view
    return terms.expressions.source(view.offsets) if view.intercept and view.uses("offsets") else None


def _without_cancelled(term: LossTerm, terms: Terms) -> list[LossTerm]:
    """The term without the entries in which everything cancels. Their losses join the constant."""
    matrices = _matrices([term.argument])
    moves = _counts(matrices, term.argument.size) > 0
    term = replace(term, argument=_with_matrices(term.argument, matrices))
    if moves.all():
        return [term]
    value = constant_value(term.take(np.flatnonzero(~moves)))
    terms.linear, terms.constants = terms.linear.plus(Affine(1, value)), terms.constants + abs(value)
    return [term.take(np.flatnonzero(moves))] if moves.any() else []


def _under_budgets(terms: Terms) -> Index:
    """Write each max(p_0, p_1, ...) as p_0 + max(0, p_1 - p_0, ...). Returns the maximum of each hinge.

    The hinges become the first term. p_0 is a constant piece, or else one that holds the own class alone.
    """
    shared = [term for term in terms.terms if isinstance(term.loss, SharedMaximum)]
    if not shared:
        return np.zeros(0, dtype=np.intp)
    expressions, arguments = terms.expressions, [term.argument for term in shared]
    firsts, count = dict[int, int](), 0
    for term in shared:
        if id(term.loss.maximum) not in firsts:
            firsts[id(term.loss.maximum)], count = count, count + term.argument.size
    group = np.concatenate([firsts[id(t.loss.maximum)] + np.arange(t.argument.size) for t in shared])
    weight = np.concatenate([spread(term.loss.weight, term.argument.size) for term in shared])
    level = np.concatenate([spread(argument.constant, argument.size) for argument in arguments])
    matrices, node = _matrices(arguments), shared[0].node
    if expressions.scores not in matrices or not (weight > 0).all():
        raise Unreadable(node, "is the largest of several pieces that are not scores")
    other_classes = abs(matrices[expressions.scores]) @ (expressions.model.view.sample.sides < 0)
    order = np.lexsort((-level, _counts(matrices, len(group)) > 0, other_classes > 0, group))
    leaders = order[np.searchsorted(group[order], np.arange(count))]

    base = Affine(count, level[leaders])
    terms.constants += np.abs(weight[leaders] * base.constant).sum()
    terms.linear = terms.linear.plus(base.weighted_sum(weight[leaders]))
    if any(matrix[leaders].nnz for matrix in matrices.values()):
        _add_slopes(terms, {source: matrix[leaders] for source, matrix in matrices.items()}, weight[leaders])
        matrices = {source: matrix - matrix[leaders[group]] for source, matrix in matrices.items()}
    moves = _counts(matrices, len(group)) > 0
    argument = Affine(len(group), level, rounding=max(each.rounding for each in arguments)).minus(
        base.take(group)
    )
    if (argument.constant[~moves] > 0).any() or not moves.any():
        raise Unreadable(node, "is the largest of pieces that are parallel")
    kept = order[moves[order]]
    hinges = LossTerm(HINGE.times(weight), _with_matrices(argument, matrices), node).take(kept)
    terms.terms = [hinges, *(term for term in terms.terms if not isinstance(term.loss, SharedMaximum))]
    return group[kept]


def _add_slopes(terms: Terms, matrices: Matrices, weights: Vector) -> None:
    """Add weights @ matrices to what is linear, with 0 where only their rounding is left."""
    model = terms.expressions.model
    for source, matrix in matrices.items():
        slopes, noise = terms.linear.slopes(source) + weights @ matrix, 2 * EPS * (weights @ abs(matrix))
        noise *= model.n**0.5 if source is _intercepts(terms) else 1  # there each slope is a long sum
        slopes[np.abs(slopes) <= noise] = 0
        rest = terms.linear.split(source)[1]
        own = (LinearPart(source, matrix=slopes[None, :]),) if slopes.any() else ()
        terms.linear = replace(rest, parts=rest.parts + own)


def _without_common_shift(terms: Terms) -> list[EliminatedSlack]:
    """Where a common shift changes nothing, b is read by its differences, and adds up to 0.

    An equality that does no more than fix the shift is satisfied in that way too, and is dropped.
    """
    if (b := _intercepts(terms)) is None or terms.linear.slopes(b).any():
        return []
    # The shift is fixed by normal.b = 0: the declaration's own such equality, or else sum(b) = 0.
    ones, normal, fixing = {b: np.ones(b.size)}, np.ones(b.size), None
    for term in terms.terms:
        parts, rest = term.argument.split(b)
        own = Affine(term.argument.size, 0.0, tuple(parts))
        if own.value(ones).any():
            alone = own.size == 1 and not rest.parts and not np.any(rest.constant)
            if fixing is not None or not (alone and is_equality(term)):
                return []
            normal, fixing = own.slopes(b), term
    terms.terms = [term for term in terms.terms if term is not fixing]

    # What is free is each later intercept less the first.
    free, later = Unknowns("b", b.size - 1, b.node), np.eye(b.size)[:, 1:]
    substitute(terms, b, Affine(b.size, 0.0, (LinearPart(free, matrix=sp.csr_array(later)),)))
    terms.linear = terms.linear.split(free)[1]
    differences = LinearPart(b, matrix=later.T - np.eye(1, b.size))
    terms.defined.insert(0, (free, [Affine(free.size, 0.0, (differences,))]))
    intercepts = LinearPart(free, matrix=later - normal[1:] / normal.sum())
    return [EliminatedSlack(b, [Affine(b.size, 0.0, (intercepts,))])]


def _budgeted(raw: RawForm, group: Index, objective: Any) -> RawForm:
    """`group` has the budget of each of the first terms, or -1."""
    parts, loss = raw.assembled, raw.assembled.loss
    if np.bincount(group + 1, minlength=2)[1:].max() < 2:  # no two terms share one
        return raw
    if not isinstance(loss, Quadratic) or raw.cost.any() or loss.lower.max() > 0 or loss.upper.min() < 0:
        raise Unreadable(objective, "has a maximum beside smooth or linear terms")
    group = np.append(group, np.full(len(parts.level) - len(group), -1))
    budgeted = Budgeted(loss.lower, loss.upper, loss.ridge, group=group)
    return replace(raw, assembled=replace(parts, loss=budgeted))


def _dual(terms: Terms, objective: Any) -> tuple[list[EliminatedSlack], RawForm, DualVariables]:
    eliminations = eliminate_slacks(terms) + _without_row_sums(terms)
    sample, sums, others = terms.expressions.model.sample, list[LossTerm](), list[LossTerm]()
    for combination in terms.expressions.combinations:
        assert combination.coefficients is not None
        matrices = _matrices([combination.coefficients])
        combination.coefficients = _with_matrices(combination.coefficients, matrices)
    for term in terms.terms:
        sources = sources_of([term.argument])
        if len(sources) != 1 or sources[0].coefficients or not is_constraint(term):
            others.append(term)
            continue
        for varying in _without_cancelled(term, terms):
            matrix: Any = varying.argument.parts[0].matrix
            several = np.diff(matrix.indptr) > 1
            if is_equality(term) and term.argument.size == sample.copies:
                # The balance of the first class may follow from the others'.
                follows = not (np.ones(len(several)) @ matrix).any() and not np.any(term.argument.constant)
                others.append(varying.take(np.arange(follows, len(several))))
                continue
            if not several.all():
                bounds = varying.take(np.flatnonzero(~several))
                picked = _picked(sources[0], bounds.argument.parts[0].matrix)
                others += _once_each(replace(bounds, argument=replace(bounds.argument, parts=(picked,))))
            if several.any():
                shares = term.loss.lower == 0 and several.sum() == sample.base.n
                (sums if shares else others).append(varying.take(np.flatnonzero(several)))
    terms.terms = others
    terms.require_accurate()
    raw, dual_variables = _not_negative(*read_dual(terms, objective))
    if sums[1:] or (sums and not sums[0].argument.accurate):
        raise Unreadable(sums[-1].node, "couples the multipliers")
    return eliminations, _with_sums(raw, dual_variables, sums[0], objective) if sums else raw, dual_variables


def _once_each(bounds: LossTerm) -> list[LossTerm]:
    """Bounds, split so that no term holds an entry twice, as happens with two classes."""
    entries: Any = bounds.argument.parts[0].entries
    if np.bincount(entries).max() == 1:
        return [bounds]
    first = np.unique(entries, return_index=True)[1]
    return [bounds.take(first), *_once_each(bounds.take(np.delete(np.arange(len(entries)), first)))]


def _without_row_sums(terms: Terms) -> list[EliminatedSlack]:
    """Solve an equality on each row's sum for the entry of its own class."""
    sample = terms.expressions.model.view.sample
    n, own = sample.base.n, sample.sides > 0
    for term in terms.terms:
        sources = sources_of([term.argument])
        fits = term.argument.size == n and [source.size for source in sources] == [sample.n]
        if not (fits and is_equality(term)) or sources[0].coefficients:
            continue
        source, matrix = sources[0], _matrices([term.argument])[sources[0]].tocoo()
        if matrix.nnz != sample.n or (matrix.col % n != matrix.row).any() or np.ptp(matrix.data):
            continue
        rest, places = np.flatnonzero(~own), sample.labels * n + np.arange(n)
        free, level = Unknowns(source.name, len(rest), source.node), np.zeros(sample.n)
        level[places] = term.argument.over(-matrix.data[0]).constant
        where = np.append(rest, places[rest % n]), np.tile(np.arange(len(rest)), 2)
        whole = sp.csr_array((np.repeat([1.0, -1.0], len(rest)), where), shape=(sample.n, len(rest)))
        value = Affine(sample.n, level, (LinearPart(free, matrix=whole),), term.argument.rounding)
        terms.terms.remove(term)
        substitute(terms, source, value)
        terms.constants += np.abs(terms.linear.constant).sum()
        terms.defined.insert(0, (free, [Affine(free.size, 0.0, (LinearPart(source, 1.0, rest),))]))
        return [EliminatedSlack(source, [value])]
    return []


def _not_negative(raw: RawForm, dual_variables: DualVariables) -> tuple[RawForm, DualVariables]:
    """With each multiplier that cannot be positive turned round."""
    parts, loss = raw.assembled, raw.assembled.loss
    if not isinstance(loss, Quadratic) or parts.G is not None:
        return raw, dual_variables
    sign = np.where((loss.upper <= 0) & (loss.lower < 0), -1.0, 1.0)
    parts.A.data *= np.repeat(sign, np.diff(parts.A.indptr))
    turned = replace(parts, loss=loss.of_multiple(sign), level=parts.level * sign, E=parts.E * sign[:, None])
    return replace(raw, assembled=turned), replace(dual_variables, unit=dual_variables.unit * sign)


def _with_sums(raw: RawForm, dual_variables: DualVariables, sums: LossTerm, objective: Any) -> RawForm:
    """With a limit on each row's sum of multipliers as a budget."""
    loss, part = raw.assembled.loss, sums.argument.parts[0]
    refusal = Unreadable(sums.node, "couples the multipliers")
    if part.source not in raw.places or not isinstance(loss, Quadratic) or dual_variables.half.any():
        raise refusal
    cells, term_of = sp.coo_array(part.matrix), np.zeros(dual_variables.entry.max() + 1, dtype=np.intp)
    term_of[dual_variables.entry[dual_variables.entry >= 0]] = np.flatnonzero(dual_variables.entry >= 0)
    members = term_of[raw.places[part.source].start + cells.col]
    rates = cells.data / dual_variables.unit[members]
    caps = -spread(sums.argument.constant, sums.argument.size)[cells.row] / rates
    if (rates < 0).all() and (caps <= 0).all() and (loss.lower[members] >= 0).all():  # it asks nothing
        return raw
    idle = (loss.upper[members] == 0) & (loss.lower[members] == 0)
    hinges = (loss.lower[members] == 0) & (loss.ridge[members] == 0) & (loss.upper[members] >= caps)
    if (
        np.bincount(members).max() > 1
        or np.ptp(rates)
        or not ((hinges | idle) & (caps > 0) & (rates > 0)).all()
    ):
        raise refusal
    group, upper = np.full(len(loss.upper), -1), np.array(loss.upper)
    group[members[~idle]], upper[members[~idle]] = cells.row[~idle], caps[~idle]
    capped = replace(raw.assembled, loss=replace(loss, upper=upper))
    return _budgeted(replace(raw, assembled=capped), group, objective)


def class_offsets(
    terms: Terms, raw: RawForm, eliminations: list[EliminatedSlack], primal: bool
) -> Dense | None:
    """The matrix with b = offsets @ theta. None if the declaration determines no intercepts.

    They are whatever does to each term what adding a number to all of a class's scores does.
    """
    model, parts = terms.expressions.model, raw.assembled
    k, count, b = model.sample.copies, parts.E.shape[1], _intercepts(terms)
    scored = np.diff(parts.A.indptr) > 0

    def as_intercepts(E: Dense) -> tuple[Dense, Mask]:
        """The intercepts that come nearest to each column, and whether they do just what it does."""
        response = (parts.A @ model.view.sample.class_of)[scored]
        found = np.linalg.lstsq((response.T @ response).toarray(), response.T @ E[scored], rcond=SINGULAR)[0]
        missed = np.abs(response @ found - E[scored]).max(axis=0, initial=0.0)
        return found, missed <= _MATCHES * np.abs(E[scored]).max(initial=0.0)

    if primal and not model.view.uses("X"):
        offsets = np.zeros((k, count))
        for source, place in raw.places.items():
            if b is not None and source.node is b.node:
                offsets[:, place] = np.eye(k) if source is b else eliminations[-1].pieces[0].parts[0].matrix
        if (others := ~offsets.any(axis=0)).any():
            found, exact = as_intercepts(parts.E[:, others])
            if np.ptp(found[:, exact], axis=0).max(initial=0.0) > _MATCHES * np.abs(found).max():
                return None  # the declaration adds intercepts of its own
        return offsets
    if not count:
        return np.zeros((k, 0))
    if parts.G is not None and primal:
        return None
    offsets, exact = as_intercepts(parts.E)
    return offsets if exact.all() else None
