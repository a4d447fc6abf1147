"""Nonnegative least squares in rational arithmetic, which decides whether A x = target has an x >= 0."""

import time
from collections.abc import Sequence
from typing import Any

from flint import fmpq, fmpq_mat


def nearest_in_cone(
    columns: Sequence[Sequence[Any]], target: Sequence[Any], start: Sequence[int], deadline: float
) -> tuple[dict[int, Any], list[Any]] | None:
    """Lawson and Hanson's nonnegative least squares, from the columns in `start`.

    Returns the positive weights by column and the residual r, or None at the deadline. Either r = 0, or
    r.column <= 0 for every column while r.target > 0, which proves that there is no solution.
    """
    goal = fmpq_mat(len(target), 1, list(target))
    everything = fmpq_mat([list(column) for column in columns])
    weights = dict.fromkeys(_independent(columns, start), fmpq(1))
    while time.perf_counter() < deadline:
        residual = goal
        if weights:
            chosen = fmpq_mat([list(columns[j]) for j in weights])
            basis = chosen.transpose()
            square = len(weights) == len(target)
            best = basis.solve(goal) if square else (chosen * basis).solve(chosen * goal)
            pairs = dict(zip(weights, zip(weights.values(), best.entries(), strict=True), strict=True))
            step = min((old / (old - new) for old, new in pairs.values() if new < 0), default=fmpq(1))
            weights = {j: x for j, (old, new) in pairs.items() if (x := old + step * (new - old)) > 0}
            if step < 1:
                continue
            residual = goal - basis * best
        gains = (everything * residual).entries()
        entering = max(range(len(gains)), key=gains.__getitem__)
        if gains[entering] <= 0:
            return weights, residual.entries()
        weights[entering] = fmpq(0)
    return None


def _independent(columns: Sequence[Sequence[Any]], chosen: Sequence[int]) -> list[int]:
    if not len(chosen):
        return []
    reduced, rank = fmpq_mat([list(columns[j]) for j in chosen]).transpose().rref()
    return [chosen[next(k for k, value in enumerate(row) if value)] for row in reduced.tolist()[:rank]]
