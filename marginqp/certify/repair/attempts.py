"""The repairs to try on an answer, in order of cost."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from marginqp.certify.repair.feasibility import Draft, Repair
from marginqp.core.arrays import EPS

#: The margin that rounding alone calls for, relative to a row's terms.
_THINNEST = 2 * EPS


def repaired(
    repair: Repair, draft: Draft, margin: float, thorough: bool, deadline: float, proved: Callable[[], bool]
) -> Iterator[Draft]:
    """A thin margin loses least, and a wide one survives most. Only a thorough search may cost a solve.

    `proved` says whether a point so far has given a bound, so that only a tighter one is of use.
    """
    yield repair.by_newton(draft, margin)
    if not proved() and not np.array_equal((rounded := repair.rounded(draft)).fixed, draft.fixed):
        yield repair.by_newton(rounded, margin)
        draft = rounded if proved() else draft
    if not thorough:
        return
    yield repair.by_newton(draft, margin, polish=True)
    if proved():
        yield repair.by_newton(draft, _THINNEST)
        yield repair.by_newton(draft, _THINNEST, polish=True)
        return
    for other in (30 * margin, _THINNEST, 1000 * margin):
        yield repair.by_newton(draft, other)
        if proved():
            yield repair.by_newton(draft, other, polish=True)
            return
    if time.perf_counter() < deadline and (inner := repair.interior(draft, deadline)) is not None:
        for other in (margin, _THINNEST, 1000 * margin):
            yield (mixed := repair.toward(draft, inner, other))
            yield repair.by_newton(mixed, other, polish=True)
