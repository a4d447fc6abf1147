"""Multipliers that a barrier left near 0, set to 0, so that the support vectors are the true ones."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marginqp.core.arrays import Vector
from marginqp.problem.composite import Composite
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution, Status

#: A multiplier above this share of the largest is never taken for a barrier's leftover.
_LARGEST_LEFTOVER = 1e-3
#: A multiplier below this share of the largest, and of its own box, is what rounding left of a 0.
_ROUNDING_SHARE = 1e-12


def without_rounding(
    problem: Composite, candidate: Candidate, solution: Solution, audit: Callable[[Candidate], Solution]
) -> Solution:
    """An exact method can keep a row on the margin whose multiplier is 0 but for rounding."""
    assert solution.terms is not None
    a = solution.terms.multipliers
    sizes = np.abs(a)
    residue = (sizes > 0) & (sizes < _ROUNDING_SHARE * sizes.max(initial=0.0))
    if not residue.any():
        return solution
    loss = problem.loss
    residue &= loss.kinked & (sizes < _ROUNDING_SHARE * (loss.upper - loss.lower))
    if not residue.any():
        return solution
    clean = audit(replace(candidate, alpha=None, multipliers=np.where(residue, 0.0, a)))
    return clean if clean.status == Status.OPTIMAL else solution


def with_exact_support(
    problem: Composite,
    candidate: Candidate,
    solution: Solution,
    audit: Callable[[Candidate], Solution],
    tol: float,
) -> Solution | None:
    """The answer with its nearly zero multipliers set to zero. None if it is no longer certified then."""
    assert solution.terms is not None
    (a, s, _), loss, rows = solution.terms, problem.loss, solution.sample.rows
    if candidate.borrowed:  # those are exact, and only a kernel's own alpha is left to clean
        if solution.sample.linear or solution.alpha is None or solution.alpha.ndim > 1:
            return solution
        alpha = solution.alpha[rows]
        idle = (problem.alpha(a) == 0) & (shares_of_largest(alpha) < math.sqrt(tol))
        clean = audit(replace(candidate, alpha=np.where(idle, 0.0, alpha)))
        return clean if clean.status == Status.OPTIMAL else solution
    share = np.where(loss.smooth | (loss.lower > 0) | (loss.upper < 0), math.inf, shares_of_largest(a))
    clear = (loss.slope(s) == 0) & (share < np.minimum(np.abs(s), _LARGEST_LEFTOVER))
    # A row on the margin that is not a support vector keeps a multiplier near the root of the gap.
    for small in (clear | (share < math.sqrt(tol)), clear | (share < tol)):
        if not a[small].any():
            return solution
        # Those that are as near to another bound go there, or the equalities would bring the small ones back.
        ends, reach = loss.slope(s), np.abs(a[small]).max()
        full = loss.kinked & (np.abs(a - ends) <= np.minimum(10 * reach, np.abs(s) * np.abs(a).max()))
        clean = audit(
            replace(candidate, alpha=None, multipliers=np.where(small, 0.0, np.where(full, ends, a)))
        )
        if clean.certificate.failures == ["dual_feasibility"] and clean.terms:  # they were part of y.alpha
            clean = audit(replace(candidate, alpha=None, multipliers=clean.terms.multipliers))
        if clean.status != Status.OPTIMAL:
            continue
        if clean.on_margin is None or not problem.plain:
            return clean
        degenerate = small & (np.abs(s) < math.sqrt(tol)) & (share > np.abs(s) / 100) & (problem.level == 1)
        return replace(clean, on_margin=np.union1d(clean.on_margin, rows[degenerate]))
    return None


def shares_of_largest(values: Vector) -> Vector:
    return np.abs(values) / (np.abs(values).max() or 1.0)
