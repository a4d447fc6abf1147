"""Whether the optimal intercepts of many classes go on without end, so that none is the classifier's."""

import numpy as np

from marginqp.core.arrays import Dense
from marginqp.problem.classes import ClassTables
from marginqp.problem.composite import Composite

#: In units where the direction and the gains are at most 1, a gain above this is no solver's error.
_LEAST_GAIN = 1e-4


def unbounded_intercepts(problem: Composite, offsets: Dense, tables: ClassTables | None) -> bool:
    """Whether theta can go ever further at no cost, and change the differences of `offsets` @ theta.

    Far along a direction d, with s = -E d, term k grows at the rate max(lower_k s_k, upper_k s_k).
    """
    differences = offsets[1:] - offsets[0]
    if not differences.any():
        return False
    if tables is not None:
        # Class c bounds b_r - b_c from above if one of its rows pays for r's score.
        k = len(offsets)
        bounds_above = np.eye(k)[tables.labels].T @ (tables.upper > 0) + np.eye(k) > 0
        if tables.b_penalty > 0 or bounds_above.all():
            return False
        from scipy.sparse.csgraph import connected_components

        return connected_components(bounds_above, connection="strong")[0] > 1

    from scipy import sparse
    from scipy.optimize import linprog

    # Terms with equal rows of E act as one.
    units = np.abs(problem.E).max(axis=0)
    E = problem.E / units
    _, first, group = np.unique(
        E @ np.random.default_rng(0).random(len(units)), return_index=True, return_inverse=True
    )
    lower, upper = (np.bincount(group, end) for end in (problem.loss.lower, problem.loss.upper))
    E, cost = E[first], problem.cost / units
    # The variables are d, and the parts of s above and below 0. An infinite rate forbids its part.
    rates = np.concatenate([cost, upper, -lower])
    bounds = [(-1, 1)] * len(cost) + [(0, 0 if np.isinf(rate) else None) for rate in rates[len(cost) :]]
    if not cost.any() and (lower <= 0).all() and (upper >= 0).all():  # then only the signs matter
        rates = np.sign(rates)
    rates = np.where(np.isinf(rates), 0.0, rates)
    rates /= np.abs(rates).max() or 1.0
    identity = sparse.eye_array(len(E))
    parts = sparse.hstack([sparse.csr_array(E), identity, -identity])
    # A random direction is orthogonal to no ray.
    gain = np.zeros(len(rates))
    gain[: len(cost)] = np.random.default_rng(0).normal(size=len(differences)) @ differences / units
    gain /= np.abs(gain).max()
    for sign in (1, -1):
        found = linprog(sign * gain, rates[None, :], [0], parts, np.zeros(len(E)), bounds)
        if found.success and found.fun < -_LEAST_GAIN:
            return True
    return False
