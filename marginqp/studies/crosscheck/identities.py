"""What must hold between the certified answers of equivalent formulations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from marginqp.problem.composite import Penalty
from marginqp.results.solution import Status
from marginqp.studies.answers import b_distance, common_value, declares_dual, scores, w_error
from marginqp.studies.crosscheck.groups import HARD, SOFT
from marginqp.studies.crosscheck.report import Cell, Identity

#: Two answers that are each within tol may be 2 tol apart, and maximin's gap counts double when squared.
_GAPS_APART = 5
#: The rounding of a sum, as a share of the sizes of its terms.
_SUM_ROUNDING = 1e-14
#: (residual, tolerance), for two solutions.
_Measure = Callable[[Any, Any], tuple[float, float]]


def identities(
    formulations: Sequence[Any],
    groups: Sequence[str],
    cells: Sequence[Cell],
    tol: float,
    solve_again: Callable[[Any, Cell], Cell],
) -> Iterator[Identity]:
    by_group: dict[str, list[list[Cell]]] = {}
    for formulation, group in zip(formulations, groups, strict=True):
        if answers := [cell for cell in cells if cell.formulation is formulation and cell.certified]:
            by_group.setdefault(group, []).append(answers)
    for members in by_group.values():
        members.sort(key=lambda cells: _solution(cells).composite is None)
        between = tuple(str(cells[0].formulation) for cells in members)
        yield from (replace(identity, between=between) for identity in _within_group(members, tol))
    if HARD in by_group and SOFT in by_group:
        hard, soft = by_group[HARD][0], by_group[SOFT][0]
        between = str(hard[0].formulation), str(soft[0].formulation)
        yield from (replace(i, between=between) for i in _soft_becomes_hard(hard, soft, tol, solve_again))


def _solution(cells: Sequence[Cell]) -> Any:
    return cells[0].solution


def _within_group(members: list[list[Cell]], tol: float) -> Iterator[Identity]:
    names = [cells[0].formulation.name for cells in members]
    if len(set(names)) < len(names):
        names = [str(cells[0].formulation) for cells in members]
    everything: list[Any] = [cell for cells in members for cell in cells]
    pairs = [pair for a, b in combinations(members, 2) for pair in product(a, b)]
    pairs = pairs or list(combinations(everything, 2))
    chain = ", ".join(names) if len(names) > 1 else f"{names[0]} on every backend"
    verdicts = {_verdict(cell) for cell in everything}
    if len(verdicts) > 1:
        found = ", ".join(sorted({f"{cell.formulation.name} {cell.solution.status}" for cell in everything}))
        yield Identity(f"{chain}: same status (found {found})", math.inf, 0.0)
        return
    if verdicts != {Status.OPTIMAL}:
        if witnessed := [c.solution for c in everything if c.solution.status == Status.NOT_SEPARABLE]:
            statement = f"{', '.join(names)}: the classes' convex hulls meet"
            yield Identity(statement, max(map(_witness_residual, witnessed)), tol, _independent(pairs))
        elif pairs:
            yield Identity(f"{chain}: the primal is {verdicts.pop()}", 0.0, 0.0, _independent(pairs))
        return

    first = everything[0].solution
    widest = any(c.solution.composite and c.solution.composite.penalty == Penalty.BALL for c in everything)
    if pairs:
        what = "same margin, 1 / |w|" if widest else "same objective"
        yield _worst(f"{chain}: {what}", pairs, lambda a, b: (_objectives(a, b), _GAPS_APART * tol))
    pairs = [(a, b) for a, b in pairs if all(_solution([cell]).margins is not None for cell in (a, b))]
    if pairs and first.composite is not None:  # otherwise w need not be unique
        what = "same w" if first.sample.linear else "same scores, apart from b"
        yield _worst(f"{chain}: {what}", pairs, lambda a, b: _planes(a, b, tol))
        if any(cell.formulation.intercept for cell in everything):
            yield _worst(f"{chain}: same b", pairs, lambda a, b: _intercepts(a, b, tol))
        if first.composite.hard:
            yield _worst(f"{chain}: same hyperplane", pairs, lambda a, b: (_margins(a, b), math.sqrt(tol)))
    if not _one_kink_a_row(first):
        return
    read = [cell for cell in everything if _one_kink_a_row(cell.solution)]
    duals = [cell for cell in read if cell.solution.composite.declares_dual]
    if mixed := [(primal, dual) for primal in read if primal not in duals for dual in duals]:
        primal, dual = (cell.formulation.name for cell in mixed[0])
        statement = f"{primal}, {dual}: complementary slackness"
        yield _worst(statement, mixed, lambda a, b: (_slackness(a, b), _GAPS_APART * tol))
        if first.sample.linear:
            yield _worst(
                f"{primal}, {dual}: w = sum_i alpha_i y_i x_i", mixed, lambda a, b: _stationarity(a, b, tol)
            )
        if first.composite.hard:
            yield _worst(
                f"{primal}, {dual}: |w|^2 = sum_i alpha_i",
                mixed,
                lambda a, b: (abs(b.alpha.sum() * a.margin**2 - 1), math.sqrt(tol)),
            )
    if with_slack := [cell.solution for cell in read if cell.declared and _has_plain_slack(cell.solution)]:
        # The certificate does not vouch for a solver's own xi, so the most accurate one speaks.
        statement = "each slack is the hinge loss, max(0, 1 - y f(x))"
        yield Identity(statement, min(map(_slack_residual, with_slack)), math.sqrt(tol))


def _one_kink_a_row(solution: Any) -> bool:
    composite = solution.composite
    return (
        composite is not None
        and composite.by_row
        and composite.loss.kinked.all()
        and solution.slack is not None
    )


def _has_plain_slack(solution: Any) -> bool:
    composite, xi = solution.composite, solution.variables.get("xi")
    textbook = (composite.level == 1).all() if composite.plain else not composite.level.any()
    return np.shape(xi) == (composite.size,) and textbook and not composite.loss.lower.any()


def _worst(statement: str, pairs: Sequence[tuple[Cell, Cell]], measure: _Measure) -> Identity:
    results = [measure(a.solution, b.solution) for a, b in pairs]
    residual, tolerance = max(results, key=lambda pair: (not pair[0] <= pair[1], pair[0]))
    return Identity(statement, float(residual), float(tolerance), _independent(pairs))


def _independent(pairs: Sequence[tuple[Cell, Cell]]) -> bool:
    return any(
        a.declared or b.declared or (a.formulation is b.formulation and a.backend != b.backend)
        for a, b in pairs
    )


def _verdict(cell: Cell) -> Status:
    """What the status says of the primal, which is infeasible if its dual is unbounded, and the reverse."""
    solution = _solution([cell])
    if solution.status in (Status.OPTIMAL, Status.NOT_SEPARABLE):
        return Status.OPTIMAL if solution.status == Status.OPTIMAL else Status.INFEASIBLE
    if declares_dual(cell.formulation, solution.sample):
        return Status.INFEASIBLE if solution.status == Status.UNBOUNDED else Status.UNBOUNDED
    return solution.status


def _objectives(a: Any, b: Any) -> float:
    """A primal may carry any factor, but a dual's must be 1 or its primal's, or the two values differ."""
    if a.objective is None or b.objective is None:
        return 0.0 if a.objective is b.objective else math.inf
    scales = [abs(each.composite.scale) if each.composite else 1.0 for each in (a, b)]
    duals = [each.composite is not None and each.composite.declares_dual for each in (a, b)]
    factored = math.isclose(*scales) or all(
        math.isclose(s, 1) for s, dual in zip(scales, duals, strict=True) if dual
    )
    values = [(common_value(a), common_value(b))] if factored else [(abs(a.objective), abs(b.objective))]
    if a.composite is None or b.composite is None:  # its units are not known
        values.append((a.objective, b.objective))
    return min(abs(p - q) / max(abs(p), abs(q)) if p != q else 0.0 for p, q in values)


def _planes(a: Any, b: Any, tol: float) -> tuple[float, float]:
    allowed = w_error(a, tol) + w_error(b, tol)
    if a.w is not None and b.w is not None:
        w, v = (each.sample.inner_plane(each.w, None)[0] for each in (a, b))
        apart, size = float(np.linalg.norm(w - v)), float(np.linalg.norm(w))
    else:  # |f(x) - g(x)| <= |w - v| |phi(x)|
        sample = a.sample if b.sample.linear else b.sample
        difference = scores(a) - scores(b)
        reach = 2 * math.sqrt(sample.gram_diagonal().max() or 1.0)
        apart, size = (
            np.ptp(difference, axis=0).max() / reach,
            1 / a.margin if a.margin else np.ptp(scores(a)) / reach,
        )
    size = max(size, allowed) or 1.0
    return apart / size, allowed / size


def _intercepts(a: Any, b: Any, tol: float) -> tuple[float, float]:
    apart, explained = b_distance(a, b)
    size = max(1.0, float(np.abs(scores(a)).max()))
    return apart / size, explained / size + math.sqrt(tol)


def _margins(a: Any, b: Any) -> float:
    return np.abs(a.margins - b.margins).max() / np.abs(a.margins).max()


def _slackness(primal: Any, dual: Any) -> float:
    rows, loss, slack = primal.sample.rows, primal.composite.loss, primal.terms.shortfall
    if not primal.composite.plain:  # its level is a variable, which the objective identity covers
        return _objectives(primal, dual)
    alpha = dual.alpha[rows]
    bound = np.where(slack > 0, loss.upper, np.where(slack < 0, loss.lower, alpha))
    return np.abs((bound - alpha) * slack).sum() / abs(common_value(primal))


def _stationarity(primal: Any, dual: Any, tol: float) -> tuple[float, float]:
    sample = primal.sample
    signed = dual.alpha[sample.rows] * sample.y
    allowed = (
        w_error(primal, tol)
        + w_error(dual, tol)
        + _SUM_ROUNDING * np.linalg.norm(np.abs(signed) @ abs(sample.X))
    )
    w = sample.inner_plane(primal.w, None)[0]
    size = max(np.linalg.norm(w), allowed) or 1.0
    return float(np.linalg.norm(w - signed @ sample.X) / size), float(allowed / size)


def _slack_residual(solution: Any) -> float:
    rows = solution.sample.rows
    apart = np.abs(solution.variables["xi"] - solution.slack[rows])
    by_cost = apart @ np.nan_to_num(solution.composite.loss.upper) / abs(common_value(solution))
    return float(min(apart.max() / max(1.0, solution.slack.max()), by_cost))


def _witness_residual(solution: Any) -> float:
    """The distance between the two classes' weighted means (squared, with a kernel), against their size."""
    sample = solution.sample
    signed = solution.witness.weights[sample.rows] * sample.y
    rows = np.flatnonzero(signed)
    X, signed = sample.X[rows], signed[rows]
    if sample.linear:
        return float(np.linalg.norm(signed @ X) / (np.linalg.norm(np.abs(signed) @ abs(X)) or 1.0))
    K = sample.kernel(X, X) if sample.gram is None else sample.gram[np.ix_(rows, rows)]
    return float(abs(signed @ K @ signed) / (np.abs(K).max() or 1.0))


def _soft_becomes_hard(
    hard: list[Cell], soft: list[Cell], tol: float, solve_again: Callable[[Any, Cell], Cell]
) -> Iterator[Identity]:
    reference, formulation = _solution(hard), soft[0].formulation
    composite = _solution(soft).composite
    is_hinge = composite is not None and composite.hinge
    if reference.alpha is None or not is_hinge or formulation.parameters.get("C") is None:
        return
    rows = reference.sample.rows
    C = 2 * float((reference.alpha[rows] / reference.sample.weights).max())
    for like in sorted(soft, key=lambda cell: not cell.declared):
        if (cell := solve_again(formulation.replace(C=C), like)).certified:
            statement = f"{formulation.name}, {hard[0].formulation.name}: same objective at C = {C:.3g}"
            yield _worst(
                statement,
                [(other, cell) for other in hard],
                lambda a, b: (_objectives(a, b), _GAPS_APART * tol),
            )
            return
