"""The repairs to try on an answer, in order of cost."""

import time
from collections.abc import Iterator

import numpy as np

from marginqp.certify.repair.feasibility import Draft, Repair
from marginqp.core.arrays import EPS

#: The margin that rounding alone calls for, relative to a row's terms.
_THINNEST = 2 * EPS


def repaired(repair: Repair, draft: Draft, margin: float, thorough: bool, deadline: float) -> Iterator[Draft]:
    """A thin margin loses least, and a wide one survives most. Only a thorough search may cost a solve."""
    yield repair.by_newton(draft, margin)
    rounded = repair.rounded(draft)
    if not np.array_equal(rounded.fixed, draft.fixed):
        yield repair.by_newton(rounded, margin)
    if not thorough:
        return
    for other in (_THINNEST, 100 * margin):
        yield repair.by_newton(draft, other)
    if time.perf_counter() < deadline and (inner := repair.interior(draft, deadline)) is not None:
        for other in (margin, _THINNEST, 100 * margin):
            yield repair.toward(draft, inner, other)
    yield repair.by_newton(rounded, _THINNEST)
    yield repair.by_newton(draft, 1e4 * margin)
