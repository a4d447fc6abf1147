"""Compiled loops for a symmetric sparse matrix that is block diagonal but for a narrow border.

Blocks of one size form a group, stored as [row, column, block], so that every loop runs across the blocks
and vectorises. A row of `groups` is (size, number of blocks, first node, first cell).

Callers allocate every array, since NumPy's functions take Numba far longer to compile than plain loops do.
"""

from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector
from marginqp.core.compiled import compiled

#: Rows that agree to this share, a few roundings, are multiples of each other.
_ROUNDING = 2e-15
#: Each pass of Ruiz's scaling halves the spread of the logarithms, and costs a pass over the data.
_RUIZ_PASSES = 2


@compiled()
def assemble(P: Any, M: Any, V: Any, ends: Index, values: Vector, columns: Any) -> None:
    """Fill the rows of [[P, M'], [M, 0]] + V. `ends` has the next free place in each."""
    n = len(P[1]) - 1
    _append(P, ends, values, columns)
    _append(M, ends[n:], values, columns)
    entries, starts, places = M
    for i in range(len(starts) - 1):
        for at in range(starts[i], starts[i + 1]):
            free = ends[places[at]]
            values[free], columns[free], ends[places[at]] = entries[at], n + i, free + 1
    _append(V, ends, values, columns)


@compiled()
def _append(part: Any, ends: Index, values: Vector, columns: Any) -> None:
    entries, starts, places = part
    for i in range(len(starts) - 1):
        source, where = entries[starts[i] : starts[i + 1]], places[starts[i] : starts[i + 1]]
        target, target_columns = values[ends[i] :], columns[ends[i] :]
        for k in range(len(source)):
            target[k], target_columns[k] = source[k], where[k]
        ends[i] += len(source)


@compiled()
def equilibrate(
    values: Vector,
    starts: Index,
    columns: Any,
    border: Index,
    cones: Index,
    scale: Vector,
    largest: Vector,
    before: Vector,
) -> None:
    """Ruiz's scaling of `values`, from a first `scale`. An entry that is NaN counts for nothing.

    The border goes first and alone, as its nodes carry the units of the features.
    """
    for i in border:
        most = 0.0
        for at in range(starts[i], starts[i + 1]):
            size = abs(values[at])
            size = np.sqrt(size) if columns[at] == i else size * scale[columns[at]]
            most = size if size > most else most
        if most > 0 and i < cones[0]:
            scale[i] = 1 / most
    for _ in range(_RUIZ_PASSES):
        for i in range(len(scale)):
            before[i] = scale[i]
        for i in range(len(scale)):
            most, row, where = 0.0, values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
            for k in range(len(row)):
                size = abs(row[k]) * before[where[k]]
                most = size if size > most else most
            largest[i] = most
        for k in range(len(cones) - 1):
            most = 0.0
            for i in range(cones[k], cones[k + 1]):
                most = max(most, largest[i])
            for i in range(cones[k], cones[k + 1]):
                largest[i] = most
        for i in range(len(scale)):
            if largest[i] > 0:
                scale[i] = np.sqrt(before[i] / largest[i])
    for i in range(len(scale)):
        own, row, where = scale[i], values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        for k in range(len(row)):
            row[k] *= own * scale[where[k]]


@compiled()
def find_blocks(
    starts: Index,
    columns: Any,
    order: Index,
    block: Index,
    following: Index,
    last: Index,
    size: Index,
    seen: Index,
    met: Index,
) -> None:
    """Set each node's `block`, which stays -1 for the border. A block is a list, linked by `following`.

    Nodes come in `order`, fewest neighbours first. Each joins up the blocks of its neighbours, unless the
    result would fill `met`.
    """
    largest = len(met) - 1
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


@compiled()
def read_border(K: Any, border: Index, place: Index, is_coupled: Any, D: Dense) -> None:
    """Mark the nodes that the border touches, and fill D with its entries among those that have a `place`."""
    values, starts, columns = K
    for i in range(len(border)):
        for at in range(starts[border[i]], starts[border[i] + 1]):
            is_coupled[columns[at]] = True
            if place[columns[at]] >= 0:
                D[i, place[columns[at]]] = values[at]


@compiled()
def split_rows(
    K: Any,
    nodes: Index,
    place: Index,
    block: Index,
    within: Any,
    beyond: Any,
    stored: Index,
    factors: Vector,
    latest: Index,
    earlier: Index,
) -> int:
    """Fill the CSR parts `within` and `beyond` the blocks, and return the number of rows in the latter.

    `latest` and `earlier` link the stored rows of each block.
    """
    values, starts, columns = K
    inner, inner_columns, inner_starts = within
    outer, outer_columns, outer_starts = beyond
    local, count = len(nodes), np.intp(0)
    for i in range(local):
        node = nodes[i]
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
    return int(count)


@compiled()
def _is_multiple(values: Vector, starts: Index, columns: Any, row: int, other: int) -> bool:
    here, there, length = starts[row], starts[other], starts[row + 1] - starts[row]
    if starts[other + 1] - there != length:
        return False
    factor = values[here] / values[there]
    for k in range(length):
        apart = abs(values[here + k] - factor * values[there + k])
        if columns[here + k] != columns[there + k] or not apart <= _ROUNDING * abs(values[here + k]):
            return False
    return True


@compiled()
def invert_blocks(
    count: int, cells: Vector, diagonal: Vector, inverse: Vector, work: Any, factor: Vector
) -> None:
    """Invert one group's blocks plus their `diagonal`, by Gauss-Jordan elimination with row exchanges."""
    size = len(work)
    for start in range(0, count, len(factor)):
        lanes = min(len(factor), count - start)
        for i in range(size):
            for j in range(size):
                source = cells[(i * size + j) * count + start :]
                for c in range(lanes):
                    work[i, j, c], work[i, size + j, c] = source[c], 0.0
            source = diagonal[i * count + start :]
            for c in range(lanes):
                work[i, i, c] += source[c]
                work[i, size + i, c] = 1.0
        _eliminate(work, factor, lanes)
        for i in range(size):
            for j in range(size):
                target = inverse[(i * size + j) * count + start :]
                for c in range(lanes):
                    target[c] = work[i, size + j, c]


@compiled()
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


@compiled()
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


@compiled()
def combine_rows(C: Dense, starts: Index, columns: Index, values: Vector, top: int, tile: Dense) -> None:
    """Fill `tile` with the rows of W C from `top` on, with W in CSR."""
    for i in range(len(tile)):
        at = starts[top + i]
        weight, source = values[at], C[columns[at]]
        for j in range(len(source)):
            tile[i, j] = weight * source[j]
        for at in range(starts[top + i] + 1, starts[top + i + 1]):
            weight, source = values[at], C[columns[at]]
            for j in range(len(source)):
                tile[i, j] += weight * source[j]


@compiled()
def half_sandwich(
    C: Any, starts: Index, columns: Index, values: Vector, start: int, stop: int, half: Dense
) -> None:
    """Add to `half` these rows' share of an H with H + H' = C' W C, for C and a symmetric W in CSR."""
    entries, rows, places = C
    for i in range(start, stop):
        for at in range(starts[i], starts[i + 1]):
            j = columns[at]
            if j > i:
                continue
            source, where = entries[rows[j] : rows[j + 1]], places[rows[j] : rows[j + 1]]
            for left in range(rows[i], rows[i + 1]):
                weight, target = values[at] * entries[left], half[places[left]]
                for right in range(left - rows[i] if i == j else len(source)):
                    target[where[right]] += weight * source[right]
                if i == j:
                    target[places[left]] += weight * entries[left] / 2
