"""The Newton system of `barrier.py`: (K + D) d_beta + equalities' d_offsets = rhs.

D is the diagonal that the barrier and the ridge add, and `weights` is its inverse. With features, the system
is reduced to the normal equations in w and the offsets, at O(n d^2). With kernel values, K + D is factored at
O(n^3), and the offsets come from their Schur complement.
"""

import numpy as np

from marginqp.core.arrays import Dense, Vector
from marginqp.core.compiled import compiled
from marginqp.solvers.cholesky import LEAST_JITTER, MOST_JITTER, back_substitute, factor, forward_substitute
from marginqp.solvers.operators import BY_FEATURES, Operator, stationarity_error
from marginqp.solvers.products import outer_products, times


@compiled(fastmath={"contract", "reassoc"})
def factor_system(
    K: Operator,
    equalities: Dense,
    weights: Vector,
    formed: bool,
    matrix: Dense,
    added: Vector,
    R: Dense,
    border: Dense,
    schur: Dense,
) -> bool:
    """R, for the normal equations in w and the offsets, or else for K + D.

    In the second case `border` becomes R'^-1 equalities', and `schur` the factor of the Schur complement.
    """
    n, m = len(weights), len(equalities)
    if len(K) == BY_FEATURES:
        if not formed:
            for line in matrix:
                for j in range(len(line)):
                    line[j] = 0.0
            outer_products(K.values, K.starts, K.columns, equalities, weights, np.intp(0), n, matrix)
        for j in range(len(K.base)):
            added[j] = 1.0
        return factor(matrix, added, LEAST_JITTER, MOST_JITTER, R)
    for i in range(n):
        line, values, added[i] = matrix[i], K.cache[K.places[i] :], 1 / weights[i]
        for j in range(n):
            line[j] = values[j]
    if not factor(matrix, added, LEAST_JITTER, MOST_JITTER, R):
        return False
    inner = np.zeros((m, m))
    for g in range(m):
        for i in range(n):
            border[g, i] = equalities[g, i]
        forward_substitute(R, border[g])
        for h in range(g + 1):
            for i in range(n):
                inner[h, g] += border[h, i] * border[g, i]
    return factor(inner, np.zeros(m), LEAST_JITTER, MOST_JITTER, schur)


@compiled(fastmath={"contract", "reassoc"})
def solve_system(
    K: Operator,
    equalities: Dense,
    weights: Vector,
    R: Dense,
    border: Dense,
    schur: Dense,
    beta: Vector,
    w: Vector,
    unmet: Vector,
    rhs: Vector,
    change: Vector,
) -> None:
    """(K + D) d_beta + equalities' d_offsets = rhs, with the totals met and w back at base + X' beta.

    `rhs` becomes d_beta, and `change` holds the steps in w and in the offsets.
    """
    n, d, ahead = len(beta), len(w), np.empty(len(beta))
    if len(K) == BY_FEATURES:
        for i in range(n):
            ahead[i] = beta[i] + weights[i] * rhs[i]
        stationarity_error(K, ahead, w, change)
        for i in range(n):
            ahead[i] = weights[i] * rhs[i]
    else:
        equalities, ahead = border, forward_substitute(R, rhs)
    for g in range(len(equalities)):
        total = 0.0
        for i in range(n):
            total += equalities[g, i] * ahead[i]
        change[d + g] = total - unmet[g]
    small = R if d else schur
    back_substitute(small, forward_substitute(small, change))
    for g in range(len(equalities)):
        step = change[d + g]
        for i in range(n):
            rhs[i] -= step * equalities[g, i]
    if len(K) == BY_FEATURES:
        times(K.values, K.starts, K.columns, change[:d], ahead)
        for i in range(n):
            rhs[i] = (rhs[i] - ahead[i]) * weights[i]
    else:
        back_substitute(R, rhs)
