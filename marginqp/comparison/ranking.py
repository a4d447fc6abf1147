"""From rows to the time that each solver takes to reach each accuracy, and to a ranking."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from marginqp.comparison.rows import Ending, Row

#: Added before the geometric mean is taken, so that the quickest problems do not decide it.
SHIFT = 0.01

Solver = tuple[str, str]
Problem = tuple[str, str]


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def time_to_reach(rows: Sequence[Row], accuracy: float) -> float:
    """For one solver on one problem: the median over repeats, at its best setting. Infinite if never."""

    def time(row: Row) -> float:
        return row.seconds if row.accuracy <= accuracy and row.ended == Ending.FINISHED else math.inf

    return min(median(map(time, repeats)) for repeats in grouped(rows, lambda row: row.tol).values())


def times_to_reach(rows: Iterable[Row], accuracy: float) -> dict[Solver, dict[Problem, float]]:
    return {
        solver: {
            problem: time_to_reach(runs, accuracy)
            for problem, runs in grouped(its_rows, lambda row: row.problem).items()
        }
        for solver, its_rows in grouped(rows, lambda row: row.solver).items()
    }


def shifted_geometric_mean(times: Iterable[float], penalty: float) -> float:
    """A problem that was not solved counts as `penalty` seconds."""
    return math.exp(fmean(math.log(min(time, penalty) + SHIFT) for time in times)) - SHIFT


@dataclass(frozen=True)
class Standing:
    """One solver over all problems. `success` and `seconds` have one entry for each accuracy."""

    backend: str
    mode: str
    success: tuple[float, ...]
    seconds: tuple[float, ...]
    problems: int
    #: Counts of problems, so that repeats and accuracies do not multiply them.
    false_claims: int
    declined: int
    stopped: int
    different_problem: str


def standings(rows: Sequence[Row], accuracies: Sequence[float], penalty: float) -> list[Standing]:
    """Best first: by the share of problems solved, then by time."""
    times = [times_to_reach(rows, accuracy) for accuracy in accuracies]
    found = []
    for (backend, mode), runs in grouped(rows, lambda row: row.solver).items():
        levels = [list(level[backend, mode].values()) for level in times]
        found.append(
            Standing(
                backend,
                mode,
                success=tuple(fmean(map(math.isfinite, level)) for level in levels),
                seconds=tuple(shifted_geometric_mean(level, penalty) for level in levels),
                problems=len(levels[0]),
                false_claims=len({row.problem for row in runs if row.false_claim}),
                declined=len({row.problem for row in runs if row.ended == Ending.DECLINED}),
                stopped=len({row.problem for row in runs if was_stopped(row)}),
                different_problem=max(row.different_problem for row in runs),
            )
        )
    return sorted(found, key=lambda each: (-round(sum(each.success), 9), math.prod(each.seconds)))


def was_stopped(row: Row) -> bool:
    return row.ended not in (Ending.FINISHED, Ending.DECLINED)


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "never"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.{1 if seconds < 100 else 0}f} s"


def power(accuracy: float) -> str:
    """1e-06 as 1e-6."""
    mantissa, exponent = f"{accuracy:e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"
