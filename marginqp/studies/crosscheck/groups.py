"""Which formulations of a cross-check must agree. That is settled before anything is solved."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real

from marginqp.declare.formulation import Task
from marginqp.formulations import CATALOGUE

SOFT, HARD, LOGISTIC = "soft", "hard", "logistic"


def groups_of(tasks: Sequence[Task]) -> list[str]:
    """A catalogue entry is what it reads as. A user's goes by its parameters, since it may hold a slip."""
    built_in = [task.formulation.family in CATALOGUE.values() for task in tasks]
    has_hard = any(known and _as_read(task) == HARD for task, known in zip(tasks, built_in, strict=True))
    groups = [
        _as_read(task) if known else _as_meant(task, has_hard)
        for task, known in zip(tasks, built_in, strict=True)
    ]
    for k, known in enumerate(built_in):
        counts = Counter(groups[:k] + groups[k + 1 :])
        if not known and not counts[groups[k]]:  # it must not escape comparison by being unlike the rest
            groups[k] = next((group for group in (SOFT, HARD, LOGISTIC) if counts[group]), groups[k])
    return groups


def _as_read(task: Task) -> str:
    composite = task.composite
    if composite is None:
        return SOFT
    return HARD if composite.hard else LOGISTIC if composite.logistic else SOFT


def _as_meant(task: Task, has_hard: bool) -> str:
    """One with a price may have lost its cap, and one without may have gained one."""
    if (read := _as_read(task)) == LOGISTIC:
        return read
    values = task.formulation.parameters.values()
    if any(isinstance(v, Real) and not isinstance(v, bool) and math.isfinite(v) for v in values):
        return SOFT
    return HARD if has_hard else read
