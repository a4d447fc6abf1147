"""The repairs to try on an answer, in order of cost."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.core.arrays import EPS

#: The clearance that rounding alone calls for, relative to a row's terms.
_THINNEST = 2 * EPS
#: Multiples of the clearance to try if it gives no bound, and its divisor once it has given one.
_WIDER, _WIDEST, _THINNER = 30, 1000, 100


def repaired(
    repair: Repair,
    draft: PointUnderRepair,
    clearance: float,
    thorough: bool,
    deadline: float,
    proved: Callable[[], bool],
) -> Iterator[PointUnderRepair]:
    """A thin clearance loses least, and a wide one survives most. Only a thorough search may cost a solve.

    `proved` says whether a point so far has given a bound, so that only a tighter one is of use.
    """
    # Where to start (None for the rounded draft), the clearance, and whether to cushion it.
    settings: list[tuple[PointUnderRepair | None, float, bool]] = [(draft, clearance, False)]
    if (repair.equal | draft.zero_rows).any():
        settings.append((draft, clearance, True))
    settings.append((None, clearance, False))
    if thorough:
        settings += [
            (draft, _WIDER * clearance, False),
            (draft, _THINNEST, False),
            (draft, _WIDEST * clearance, True),
        ]
    for given, other, cushioned in settings:
        start = given or repair.rounded(draft)
        if given is None and np.array_equal(start.fixed, draft.fixed):
            continue
        yield repair.by_newton(start, other, cushioned=cushioned)
        if proved():
            if thorough:
                yield repair.by_newton(start, other, polish=True, cushioned=cushioned)
                yield repair.by_newton(start, max(other / _THINNER, _THINNEST), cushioned=cushioned)
                yield repair.by_newton(start, _THINNEST, polish=True, cushioned=cushioned)
            return
    if not thorough or time.perf_counter() >= deadline:
        return
    if (inner := repair.interior(draft, deadline)) is not None:
        for other in (clearance, _THINNEST, _WIDEST * clearance):
            yield (mixed := repair.toward(draft, inner, other))
            yield repair.by_newton(mixed, other, polish=True)
