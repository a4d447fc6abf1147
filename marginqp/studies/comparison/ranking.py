"""From rows to the time that each solver takes to reach each accuracy, and to a ranking."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from marginqp.studies.comparison.rows import Ending, Row

#: Added before the geometric mean is taken, so that the quickest problems do not decide it.
SHIFT = 0.01
#: Two optima may differ by this share through rounding, even where both gaps are 0.
_ROUNDING = 1e-12


class Timing(NamedTuple):
    """The median, least and greatest time over the repeats, infinite if never, and one of those runs."""

    seconds: float
    fastest: float
    slowest: float
    row: Row


#: By (backend, mode), and then by (data set, model).
Timings = dict[tuple[str, str], dict[tuple[str, str], Timing]]


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def time_to_reach(rows: Sequence[Row], accuracy: float) -> Timing:
    """At the loosest setting that reaches it. The quickest would favour a solver with more settings."""
    for _, repeats in sorted(grouped(rows, lambda row: row.tol).items(), reverse=True):
        times = [row.seconds if row.reaches(accuracy) else math.inf for row in repeats]
        if math.isfinite(median(times)):
            break
    return Timing(median(times), min(times), max(times), repeats[0])


def timings(rows: Iterable[Row], accuracy: float, models: Mapping[str, str]) -> Timings:
    """On each solver's best form of each model. A formulation that `models` does not name is its own."""
    found: Timings = defaultdict(dict)
    for (solver, (dataset, form)), runs in grouped(rows, lambda row: (row.solver, row.problem)).items():
        timing, problem = time_to_reach(runs, accuracy), (dataset, models.get(form, form))
        found[solver][problem] = min(found[solver].get(problem, timing), timing, key=lambda t: t.seconds)
    return dict(found)


def models_of(rows: Sequence[Row], parameters: Mapping[str, str]) -> dict[str, str]:
    """For each formulation, the name of its model: the first formulation that is equivalent to it.

    Two are equivalent if their certified answers agree, and no parameter of both has two values.
    """
    answers: dict[str, dict[str, Row]] = {name: {} for name in parameters}
    for row in sorted(rows, key=lambda row: -row.gap):
        if row.formulation in answers and row.status not in ("failed", "inaccurate"):
            answers[row.formulation][row.dataset] = row

    def same(one: str, other: str) -> bool:
        pairs = [(row, answers[other][name]) for name, row in answers[one].items() if name in answers[other]]
        fewer, more = sorted((set(parameters[name].split(", ")) - {""} for name in (one, other)), key=len)
        return fewer <= more and bool(pairs) and all(_agree(*pair) for pair in pairs)

    return {
        name: next(first for first in parameters if first == name or same(first, name)) for name in parameters
    }


def _agree(one: Row, other: Row) -> bool:
    if one.objective is None or other.objective is None:
        return one.status == other.status
    return math.isclose(one.objective, other.objective, rel_tol=2 * (one.gap + other.gap) + _ROUNDING)


def shifted_geometric_mean(times: Iterable[float], penalty: float) -> float:
    """A problem that was not solved counts as `penalty` seconds."""
    return math.exp(fmean(math.log(min(time, penalty) + SHIFT) for time in times)) - SHIFT


@dataclass(frozen=True)
class Standing:
    """How one solver did in one mode, over all problems."""

    backend: str
    mode: str
    #: For each accuracy: the share of problems solved.
    success: tuple[float, ...]
    #: For each accuracy: the shifted geometric mean of the times.
    seconds: tuple[float, ...]
    #: At the middle accuracy: the mean of its quickest repeats, and that of its slowest.
    spread: tuple[float, float]
    problems: int
    #: Counts of problems as they were stated, so that repeats and accuracies do not multiply them.
    false_claims: int
    declined: int
    stopped: int
    different_problem: str


def standings(rows: Sequence[Row], by_accuracy: Sequence[Timings], penalty: float) -> list[Standing]:
    """Best first: by the share solved to the middle accuracy, then by the time to it, then by the others."""
    found, middle = [], len(by_accuracy) // 2
    for (backend, mode), runs in grouped(rows, lambda row: row.solver).items():
        times = [timings_at[backend, mode].values() for timings_at in by_accuracy]
        _, fastest, slowest, _ = zip(*times[middle], strict=True)
        standing = Standing(
            backend,
            mode,
            success=tuple(fmean(math.isfinite(t.seconds) for t in timings_at) for timings_at in times),
            seconds=tuple(
                shifted_geometric_mean((t.seconds for t in timings_at), penalty) for timings_at in times
            ),
            spread=(shifted_geometric_mean(fastest, penalty), shifted_geometric_mean(slowest, penalty)),
            problems=len(fastest),
            false_claims=len({row.problem for row in runs if row.false_claim}),
            declined=len({row.problem for row in runs if row.ended == Ending.DECLINED}),
            stopped=len({row.problem for row in runs if was_stopped(row)}),
            different_problem=max(row.different_problem for row in runs),
        )
        found.append(standing)
    return sorted(found, key=lambda s: (-s.success[middle], round(s.seconds[middle], 12), -sum(s.success)))


def was_stopped(row: Row) -> bool:
    return row.ended not in (Ending.FINISHED, Ending.DECLINED)


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "never"
    if round(seconds, 3) < 1:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:,.0f} s"


def scientific(accuracy: float) -> str:
    """1e-06 as 1e-6."""
    mantissa, exponent = f"{accuracy:e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"
