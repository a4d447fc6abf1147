"""Compiled products with the rows of X, which come as `row_storage` gives them, dense or sparse."""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask, Vector
from marginqp.core.compiled import compiled
from marginqp.data.lanes import SIDE, WIDTH, load, load_across, load_down, multiply_add, store

#: Dense rows are multiplied this many at a time, while they are in the cache.
_BATCH = 48


@compiled(nogil=True, fastmath={"contract", "reassoc"})
def times(values: Vector, starts: Any, columns: Any, w: Vector) -> Vector:
    """X w"""
    n = len(starts) - 1
    scores = np.empty(n)
    if columns is None:
        return np.dot(values[starts[0] : starts[n]].reshape(n, len(w)), w, scores)
    for i in range(n):
        score, k, stop = 0.0, np.uint64(starts[i]), np.uint64(starts[i + 1])
        while k < stop:
            score += values[k] * w[columns[k]]
            k += np.uint64(1)
        scores[i] = score
    return scores


@compiled(nogil=True, fastmath={"contract"})
def combine(values: Vector, starts: Any, columns: Any, beta: Vector, d: int) -> Vector:
    """X' beta"""
    n, used, total = len(beta), 0, np.zeros(d)
    if columns is None:
        for i in range(n):
            used += beta[i] != 0
        if 4 * used > n:
            return np.dot(beta, values[starts[0] : starts[n]].reshape(n, d), total)
    for i in range(n):
        factor = beta[i]
        if factor != 0:
            start = np.uint64(starts[i])
            for k in range(np.uint64(starts[i + 1]) - start):
                total[k if columns is None else columns[start + k]] += factor * values[start + k]
    return total


@compiled(nogil=True)
def dense_outer_products(
    values: Vector, d: int, members: Dense, weights: Vector, first: int, stop: int
) -> Dense:
    """The upper triangle of A' diag(weights) A, over some rows of A = [X, members'].

    It is as fast as BLAS, which would need a copy of the rows and takes no negative weight.
    """
    order = d + len(members)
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
            for g in range(len(members)):
                place = held * stride + d + g
                plain[place], weighted[place] = members[g, i], weight * members[g, i]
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
    total, square = np.zeros((order, order)), 0
    for down in range(0, order, SIDE):
        for across in range(down, order, SIDE):
            for a in range(min(SIDE, order - down)):
                for b in range(min(SIDE, order - across)):
                    total[down + a, across + b] = squares[square + a * SIDE + b]
            square += WIDTH
    return total


@compiled(nogil=True, fastmath={"contract"})
def sparse_outer_products(
    values: Vector, starts: Any, columns: Any, d: int, members: Dense, weights: Vector, first: int, stop: int
) -> Dense:
    total, one = np.zeros((d + len(members), d + len(members))), np.uint64(1)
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
            for g in range(len(members)):
                total[column, d + g] += scaled * members[g, i]
        for g in range(len(members)):
            for h in range(g, len(members)):
                total[d + g, d + h] += weight * members[g, i] * members[h, i]
    return total


@compiled(nogil=True)
def filled_in(values: Vector, starts: Any, columns: Any, rows: Index, d: int) -> Dense:
    """Some rows of a sparse X, with their zeros."""
    out = np.zeros((len(rows), d))
    for at in range(len(rows)):
        for k in range(starts[rows[at]], starts[rows[at] + 1]):
            out[at, columns[k]] = values[k]
    return out


@compiled(nogil=True)
def stepped(x: Vector, length: float, step: Vector) -> Vector:
    """x + length * step, in one pass."""
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[i] + length * step[i]
    return out


@compiled(nogil=True)
def used_columns(columns: Any, d: int) -> Mask:
    """Which columns of a sparse X hold an entry."""
    used = np.zeros(d, np.bool_)
    for k in range(len(columns)):
        used[np.uint64(columns[k])] = True
    return used
