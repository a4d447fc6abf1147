"""The kernel between the terms of a composite form, A K A', from the kernel K between the data's rows.

A term may repeat a row (regression), subtract two (ranking), add up many (a constraint on a mean score), or
have extra features (a penalised intercept).
"""

import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Dense, Index, Vector, sums_by
from marginqp.core.compiled import compiled
from marginqp.solvers.spaces import KernelValues, flat_rows

#: A term of more rows than this has its kernel values against all terms computed once, and kept.
_LONGEST = 8


class LowRank:
    """values + left @ right.T"""

    def __init__(self, values: KernelValues, left: Dense, right: Dense) -> None:
        self.values, self.left, self.right = values, np.ascontiguousarray(left), np.ascontiguousarray(right)
        self.value_cost = values.value_cost + left.shape[1]

    def block(self, sources: Index, rows: Index) -> Dense:
        block = _by_rows(self.values.block(sources, rows))
        _add_product(*_memory(block), self.left[sources], np.ascontiguousarray(self.right[rows].T))
        return block

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        return self.values.sum(rows, sources, factors) + (self.right @ (factors @ self.left[sources]))[rows]


class Gathered:
    """Term k is sum_j factors[j, k] phi(x_points[j, k])."""

    def __init__(self, values: KernelValues, count: int, points: Index, factors: Dense) -> None:
        self.values, self.count, self.points, self.factors = values, count, points, factors
        self.value_cost = values.value_cost * len(points) ** 2

    def block(self, sources: Index, rows: Index) -> Dense:
        total = None
        for down, left in zip(self.points[:, sources], self.factors[:, sources], strict=True):
            for across, right in zip(self.points[:, rows], self.factors[:, rows], strict=True):
                block = _by_rows(self.values.block(down.copy(), across.copy()))
                if (left != 1).any() or (right != 1).any():
                    _scale(*_memory(block), left.copy(), right.copy())
                total = block if total is None else np.add(total, block, out=total)
        assert total is not None
        return total

    def sum(self, rows: Index, sources: Index, factors: Vector) -> Vector:
        shares = self.factors.take(sources, axis=1) * factors
        on_points = sums_by(self.points.take(sources, axis=1).ravel(), shares.ravel())
        used, wanted = np.flatnonzero(on_points != 0), np.zeros(self.count, dtype=bool)
        points, scales = self.points.take(rows, axis=1), self.factors.take(rows, axis=1)
        wanted[points] = True
        scores = np.zeros(self.count)
        if len(used):
            scores[wanted] = self.values.sum(np.flatnonzero(wanted), used, on_points[used])
        return (scales * scores[points]).sum(axis=0)


def _by_rows(block: Dense) -> Dense:
    return block if block.strides[1] == 8 else block.copy()


def _memory(block: Dense) -> tuple[Vector, int]:
    return flat_rows(block, writeable=True), block.strides[0] // 8


@compiled(fastmath={"contract"})
def _add_product(block: Vector, stride: int, left: Dense, right: Dense) -> None:
    for i in range(len(left)):
        line = block[i * stride :]
        for k in range(len(right)):
            factor = left[i, k]
            for j in range(right.shape[1] if factor else 0):
                line[j] += factor * right[k, j]


@compiled()
def _scale(block: Vector, stride: int, down: Vector, across: Vector) -> None:
    for i in range(len(down)):
        line, factor = block[i * stride :], down[i]
        for j in range(len(across)):
            line[j] *= factor * across[j]


def between_terms(
    values: KernelValues, diagonal: Vector, A: sp.csr_array, extra: Dense
) -> tuple[KernelValues, Vector]:
    """A K A' + extra extra' and its diagonal, given K and its diagonal."""
    size, count = A.shape
    # The short terms are gathered from K, padded with zeros to one length.
    lengths = np.diff(A.indptr)
    long = np.flatnonzero(lengths > _LONGEST)
    lengths = np.where(lengths > _LONGEST, 0, lengths)
    place = np.arange(max(lengths.max(), 1))[:, None]
    at = np.minimum(A.indptr[:-1] + place, A.nnz - 1)
    points, factors = A.indices[at].astype(np.intp), np.where(place < lengths, A.data[at], 0.0)
    terms: KernelValues = Gathered(values, count, points, factors)
    own = factors[0] ** 2 * diagonal[points[0]]
    for first in range(0, size, 64) if len(place) > 1 else ():
        some = np.arange(first, min(first + 64, size))
        own[some] = terms.block(some, some).diagonal()

    # The long terms' rows and columns, and the extra features, are a correction of low rank.
    everything, columns = np.arange(count), np.zeros((size, len(long)))
    for k, term in enumerate(long):
        span = slice(*A.indptr[term : term + 2])
        columns[:, k] = A @ values.sum(everything, A.indices[span].astype(np.intp), A.data[span])
    units = np.zeros_like(columns)
    units[long, np.arange(len(long))] = 1
    own[long] = columns[long].diagonal()
    columns[long] /= 2  # these values are added twice, as a row and as a column
    left, right = np.column_stack([units, columns, extra]), np.column_stack([columns, units, extra])
    if left.size:
        terms = LowRank(terms, left, right)
    return terms, np.maximum(own, 0) + (extra**2).sum(axis=1)
