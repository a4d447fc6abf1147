"""The repairs to try on an answer, in order of cost."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.core.arrays import EPS

#: The margin that rounding alone calls for, relative to a row's terms.
_THINNEST = 2 * EPS


def repaired(
    repair: Repair,
    draft: PointUnderRepair,
    margin: float,
    thorough: bool,
    deadline: float,
    proved: Callable[[], bool],
) -> Iterator[PointUnderRepair]:
    """A thin margin loses least, and a wide one survives most. Only a thorough search may cost a solve.

    `proved` says whether a point so far has given a bound, so that only a tighter one is of use.
    """
    # Where to start (None for the rounded draft), the margin, and whether to cushion it.
    settings: list[tuple[PointUnderRepair | None, float, bool]] = [(draft, margin, False)]
    if (repair.equal | draft.pinned).any():
        settings.append((draft, margin, True))
    settings.append((None, margin, False))
    if thorough:
        settings += [(draft, 30 * margin, False), (draft, _THINNEST, False), (draft, 1000 * margin, True)]
    for given, other, cushioned in settings:
        start = given or repair.rounded(draft)
        if given is None and np.array_equal(start.fixed, draft.fixed):
            continue
        yield repair.by_newton(start, other, cushioned=cushioned)
        if proved():
            if thorough:
                yield repair.by_newton(start, other, polish=True, cushioned=cushioned)
                yield repair.by_newton(start, max(other / 100, _THINNEST), cushioned=cushioned)
                yield repair.by_newton(start, _THINNEST, polish=True, cushioned=cushioned)
            return
    if (
        thorough
        and time.perf_counter() < deadline
        and (inner := repair.interior(draft, deadline)) is not None
    ):
        for other in (margin, _THINNEST, 1000 * margin):
            yield (mixed := repair.toward(draft, inner, other))
            yield repair.by_newton(mixed, other, polish=True)
