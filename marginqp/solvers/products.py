"""Compiled products with X, which comes as (values, row starts, columns). A dense X has no columns."""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.core.lapack import PLAIN, TRANSPOSED, dgemv
from marginqp.data.lanes import SIDE, WIDTH, load, load_across, load_down, multiply_add, store

#: Dense rows are multiplied this many at a time, while they are in the cache.
_BATCH = 48


@compiled(fastmath={"contract", "reassoc"})
def times(values: Vector, starts: Index, columns: Any, w: Vector, scores: Vector) -> None:
    """scores = X w"""
    n, d = len(scores), len(w)
    if len(columns) < len(values):
        dgemv((TRANSPOSED, d, n, 1.0, values[starts[0] :], d, w, 1, 0.0, scores, 1))
        return
    for i in range(n):
        score, k, stop = 0.0, np.uint64(starts[i]), np.uint64(starts[i + 1])
        while k < stop:
            score += values[k] * w[columns[k]]
            k += np.uint64(1)
        scores[i] = score


@compiled(fastmath={"contract"})
def combine(values: Vector, starts: Index, columns: Any, beta: Vector, total: Vector) -> None:
    """total = X' beta"""
    n, d, used, is_dense = len(beta), len(total), 0, len(columns) < len(values)
    for i in range(n if is_dense else 0):
        used += beta[i] != 0
    if 4 * used > n:  # too few rows could be skipped to beat BLAS
        dgemv((PLAIN, d, n, 1.0, values[starts[0] :], d, beta, 1, 0.0, total, 1))
        return
    for j in range(d):
        total[j] = 0.0
    for i in range(n):
        factor, start = beta[i], np.uint64(starts[i])
        if factor != 0 and is_dense:
            for j in range(np.uint64(d)):
                total[j] += factor * values[start + j]
        elif factor != 0:
            for k in range(start, np.uint64(starts[i + 1])):
                total[columns[k]] += factor * values[k]


@compiled(fastmath={"contract"})
def outer_products(
    values: Vector,
    starts: Index,
    columns: Any,
    equalities: Dense,
    weights: Vector,
    first: int,
    stop: int,
    total: Dense,
) -> None:
    """Add to `total` the upper triangle of A' diag(weights) A, over some rows of A = [X, equalities']."""
    if len(columns) < len(values):
        _dense_outer_products(values, equalities, weights, first, stop, total)
        return
    d, one = len(total) - len(equalities), np.uint64(1)
    for i in range(first, stop):
        weight = weights[i]
        if weight == 0:
            continue
        end = np.uint64(starts[i + 1])
        for a in range(np.uint64(starts[i]), end):
            column, scaled, b = columns[a], weight * values[a], np.uint64(a)
            while b < end:
                total[column, columns[b]] += scaled * values[b]
                b += one
            for g in range(len(equalities)):
                total[column, d + g] += scaled * equalities[g, i]
        for g in range(len(equalities)):
            for h in range(g, len(equalities)):
                total[d + g, d + h] += weight * equalities[g, i] * equalities[h, i]


@compiled()
def _dense_outer_products(
    values: Vector, equalities: Dense, weights: Vector, first: int, stop: int, total: Dense
) -> None:
    """It is as fast as BLAS, which would need a copy of the rows and takes no negative weight."""
    order, d = len(total), len(total) - len(equalities)
    sides = (order + SIDE - 1) // SIDE
    stride = (sides | 1) * SIDE  # an odd number of cache lines keeps the rows from sharing cache sets
    memory = np.zeros(2 * _BATCH * stride + sides * (sides + 1) // 2 * WIDTH + SIDE)
    plain = memory[-np.int64(memory.ctypes.data) // 8 % SIDE :]  # from the start of a cache line
    weighted, squares = plain[_BATCH * stride :], plain[2 * _BATCH * stride :]
    held = 0
    for i in range(first, stop):
        weight = weights[i]
        if weight != 0:
            row, at = np.uint64(i * d), np.uint64(held * stride)
            for j in range(np.uint64(d)):
                plain[at + j], weighted[at + j] = values[row + j], weight * values[row + j]
            for g in range(len(equalities)):
                place = held * stride + d + g
                plain[place], weighted[place] = equalities[g, i], weight * equalities[g, i]
            held += 1
        if held == _BATCH or i == stop - 1:
            square = 0
            for down in range(0, order, SIDE):
                for across in range(down, order, SIDE):
                    sums = load(squares, square)
                    for line in range(0, held * stride, stride):
                        left, right = load_down(weighted, line + down), load_across(plain, line + across)
                        sums = multiply_add(left, right, sums)
                    store(squares, square, sums)
                    square += WIDTH
            held = 0
    square = 0
    for down in range(0, order, SIDE):
        for across in range(down, order, SIDE):
            for a in range(min(SIDE, order - down)):
                for b in range(min(SIDE, order - across)):
                    total[down + a, across + b] += squares[square + a * SIDE + b]
            square += WIDTH


@compiled()
def stepped(x: Vector, length: float, step: Vector) -> Vector:
    """x + length * step, in one pass."""
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[i] + length * step[i]
    return out


@compiled()
def used_columns(columns: Any, d: int) -> Mask:
    """Which columns of a sparse X hold an entry."""
    used = np.zeros(d, np.bool_)
    for k in range(len(columns)):
        used[np.uint64(columns[k])] = True
    return used
