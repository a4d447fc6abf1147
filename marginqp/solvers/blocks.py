"""Compiled loops for a symmetric sparse matrix that is block diagonal but for a narrow border.

Blocks of one size form a group, stored as [row, column, block], so that every loop runs across the blocks
and vectorises. A row of `groups` is (size, number of blocks, first node, first cell).
"""

from typing import Any

import numpy as np
from numba import njit

from marginqp.core.arrays import Dense, Index, Vector

#: Blocks that are inverted together, and rows in one matrix product: both stay in the cache.
_LANES = 64
_TILE = 256


@njit(cache=True, nogil=True)
def equilibrate(starts: Any, columns: Any, values: Vector, border: Index) -> Vector:
    """Ruiz's scaling, in place: returns d such that diag(d) K diag(d) has rows of largest entry near 1.

    The border goes first and alone, as its nodes carry the units of the features.
    """
    scale = np.ones(len(starts) - 1)
    for i in border:
        largest = 0.0
        for at in range(starts[i], starts[i + 1]):
            size = abs(values[at])
            largest = max(largest, np.sqrt(size) if columns[at] == i else size * scale[columns[at]])
        if largest > 0:
            scale[i] = 1 / largest
    for _ in range(2):
        before = scale.copy()
        for i in range(len(scale)):
            largest = 0.0
            for at in range(starts[i], starts[i + 1]):
                largest = max(largest, abs(values[at]) * before[columns[at]])
            if largest > 0:
                scale[i] = np.sqrt(before[i] / largest)
    for i in range(len(scale)):
        for at in range(starts[i], starts[i + 1]):
            values[at] *= scale[i] * scale[columns[at]]
    return scale


@njit(cache=True, nogil=True)
def find_blocks(starts: Any, columns: Any, order: Index, largest: int) -> Index:
    """Each node's block, or -1 for the border.

    Nodes come in `order`, fewest neighbours first. Each joins up the blocks of its neighbours, unless the
    result would pass `largest`.
    """
    n = len(order)
    block, size, seen = np.full(n, -1), np.ones(n, np.int64), np.full(n, -1)
    following, last = np.full(n, -1), np.arange(n)  # each block is a linked list
    met = np.empty(largest + 1, np.int64)
    for node in order:
        total, count = 1, 0
        for at in range(starts[node], starts[node + 1]):
            other = block[columns[at]]
            if other >= 0 and seen[other] != node:
                seen[other], met[count] = node, other
                total, count = total + size[other], count + 1
                if total > largest:
                    break
        if total <= largest:
            block[node], size[node] = node, total
            for k in range(count):
                member = following[last[node]] = met[k]
                last[node] = last[member]
                while member >= 0:
                    block[member], member = node, following[member]
    return block


@njit(cache=True, nogil=True)
def split_rows(K: Any, nodes: Index, place: Index, block: Index) -> Any:
    """The rows `nodes` of K in two CSR parts: within their blocks, and toward the border.

    Of the latter, a multiple of another in its block is stored once, as are the two sides of a loss such as
    max(s, -s). So each node also gets the number of its stored row (or -1), and its factor.
    """
    values, starts, columns = K
    local, total = len(nodes), 0
    for node in nodes:
        total += starts[node + 1] - starts[node]
    inner_starts, outer_starts = np.zeros(local + 1, np.int64), np.zeros(local + 1, np.int64)
    inner, inner_columns = np.empty(total), np.empty(total, np.int32)
    outer, outer_columns = np.empty(total), np.empty(total, np.int32)
    stored, factors = np.full(local, -1), np.ones(local)
    latest, earlier, count = np.full(len(place), -1), np.empty(local, np.int64), 0
    for i, node in enumerate(nodes):
        near, far = inner_starts[i], outer_starts[count]
        for at in range(starts[node], starts[node + 1]):
            j = place[columns[at]]
            if j < local:
                inner[near], inner_columns[near] = values[at], j
                near += 1
            else:
                outer[far], outer_columns[far] = values[at], j - local
                far += 1
        inner_starts[i + 1], outer_starts[count + 1] = near, far
        if far == outer_starts[count]:
            continue
        other = latest[block[node]]
        while other >= 0 and not _is_multiple(outer, outer_starts, outer_columns, count, other):
            other = earlier[other]
        if other >= 0:
            stored[i], factors[i] = other, outer[outer_starts[count]] / outer[outer_starts[other]]
        else:
            earlier[count], latest[block[node]], stored[i] = latest[block[node]], count, count
            count += 1
    near, far = inner_starts[local], outer_starts[count]
    within = inner[:near].copy(), inner_columns[:near].copy(), inner_starts
    return within, (outer[:far], outer_columns[:far], outer_starts[: count + 1]), stored, factors


@njit(cache=True, nogil=True, error_model="numpy")
def _is_multiple(values: Vector, starts: Index, columns: Any, row: int, other: int) -> bool:
    here, there, length = starts[row], starts[other], starts[row + 1] - starts[row]
    if starts[other + 1] - there != length:
        return False
    factor = values[here] / values[there]
    for k in range(length):
        apart = abs(values[here + k] - factor * values[there + k])
        if columns[here + k] != columns[there + k] or not apart <= 2e-15 * abs(values[here + k]):
            return False
    return True


@njit(cache=True, nogil=True, error_model="numpy")
def invert_blocks(groups: Index, cells: Vector, diagonal: Vector, inverse: Vector) -> None:
    """Invert each block plus its part of `diagonal`, by Gauss-Jordan elimination with row exchanges."""
    for g in range(len(groups)):
        size, count, first, cell = groups[g, 0], groups[g, 1], groups[g, 2], groups[g, 3]
        work, factor = np.empty((size, 2 * size, _LANES)), np.empty(_LANES)
        for start in range(0, count, _LANES):
            lanes = min(_LANES, count - start)
            for i in range(size):
                for j in range(size):
                    source = cells[cell + (i * size + j) * count + start :]
                    for c in range(lanes):
                        work[i, j, c], work[i, size + j, c] = source[c], 0.0
                source = diagonal[first + i * count + start :]
                for c in range(lanes):
                    work[i, i, c] += source[c]
                    work[i, size + i, c] = 1.0
            _eliminate(work, factor, lanes)
            for i in range(size):
                for j in range(size):
                    target = inverse[cell + (i * size + j) * count + start :]
                    for c in range(lanes):
                        target[c] = work[i, size + j, c]


@njit(cache=True, nogil=True, error_model="numpy")
def _eliminate(work: Any, factor: Vector, lanes: int) -> None:
    size = len(work)
    for k in range(size):
        for i in range(k + 1, size):
            exchanges = 0
            for c in range(lanes):
                factor[c] = abs(work[i, k, c]) - abs(work[k, k, c])
                exchanges += factor[c] > 0
            for j in range(k, 2 * size if exchanges else k):
                for c in range(lanes):
                    upper, lower, exchange = work[k, j, c], work[i, j, c], factor[c] > 0
                    work[k, j, c] = lower if exchange else upper
                    work[i, j, c] = upper if exchange else lower
        for c in range(lanes):
            factor[c] = 1 / work[k, k, c]
        for j in range(k + 1, 2 * size):
            for c in range(lanes):
                work[k, j, c] *= factor[c]
        for i in range(size):
            filled = 0
            for c in range(lanes):
                factor[c] = work[i, k, c]
                filled += factor[c] != 0
            for j in range(k + 1, 2 * size if filled and i != k else k):
                for c in range(lanes):
                    work[i, j, c] -= factor[c] * work[k, j, c]


@njit(cache=True, nogil=True)
def multiply_blocks(groups: Index, cells: Vector, vector: Vector, product: Vector, ends: Index) -> None:
    """Add the blocks times `vector` to `product`, over the first ends[g] = (rows, columns) of each."""
    for g in range(len(groups)):
        size, count, first, cell = groups[g, 0], groups[g, 1], groups[g, 2], groups[g, 3]
        for i in range(ends[g, 0]):
            target = product[first + i * count :]
            for j in range(ends[g, 1]):
                entries, source = cells[cell + (i * size + j) * count :], vector[first + j * count :]
                for c in range(count):
                    target[c] += entries[c] * source[c]


@njit(cache=True, nogil=True)
def dense_sandwich(C: Dense, starts: Index, columns: Index, values: Vector, start: int, stop: int) -> Dense:
    """C[start:stop]' (W C)[start:stop], with W in CSR."""
    width = C.shape[1]
    total, tile = np.zeros((width, width)), np.empty((max(_TILE, width), width))
    for top in range(start, stop, len(tile)):
        rows = min(len(tile), stop - top)
        for i in range(rows):
            at = starts[top + i]
            weight, source = values[at], C[columns[at]]
            for j in range(width):
                tile[i, j] = weight * source[j]
            for at in range(starts[top + i] + 1, starts[top + i + 1]):
                weight, source = values[at], C[columns[at]]
                for j in range(width):
                    tile[i, j] += weight * source[j]
        total += C[top : top + rows].T @ tile[:rows]
    return total


@njit(cache=True, nogil=True)
def sparse_sandwich(
    C: Any, width: int, starts: Index, columns: Index, values: Vector, start: int, stop: int
) -> Dense:
    """The same for C in CSR, as (values, row starts, columns)."""
    entries, rows, places = C
    total = np.zeros((width, width))
    for i in range(start, stop):
        for at in range(starts[i], starts[i + 1]):
            j = columns[at]
            source, where = entries[rows[j] : rows[j + 1]], places[rows[j] : rows[j + 1]]
            for left in range(rows[i], rows[i + 1]):
                weight, target = values[at] * entries[left], total[places[left]]
                for right in range(len(source)):
                    target[where[right]] += weight * source[right]
    return total
