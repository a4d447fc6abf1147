"""A ball around a proposed point that holds an exact solution of some equations.

Floats seldom meet an equation exactly. The proposal says which entries may move to meet which rows, and this
file proves how far they need to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import fmpq_mat

from marginqp.certify.cone.problem import System
from marginqp.certify.exact.arithmetic import of_float
from marginqp.core.arrays import Index, Matrix, Vector, power_of_two
from marginqp.core.balls import OUTWARD, Ball, BallMatrix
from marginqp.core.definite import gram_rounding, least_eigenvalue

#: For speed alone: a matrix is made dense if it has at most this many cells for each entry, or in all.
_CELLS_PER_ENTRY, _FEW_CELLS = 10, 10_000
#: A larger move would be near to overflow as a float.
_LARGEST_MOVE = 2**1000


@dataclass(frozen=True, eq=False)
class Stage:
    """Rows to make exactly 0, by moving entries that appear in no earlier stage's rows."""

    rows: Index
    columns: Index
    #: How far each of those entries may move, relative to the others. None asks for rational arithmetic.
    weights: Vector | None


@dataclass(frozen=True, eq=False)
class ConeProposal:
    """The point `head + tail`, which has more digits than one float."""

    head: Vector
    tail: Vector
    stages: Sequence[Stage] = ()
    #: Rows that need no stage, and a matrix that gives each as a combination of rows that have one.
    redundant: tuple[Index, Matrix] | None = None


def enclose(system: System, proposal: ConeProposal) -> tuple[Ball, Ball] | None:
    """Balls that hold one point v and its rows, of which the stages' are 0. None if that was not proved."""
    head, tail = Ball.exact(proposal.head), Ball.exact(proposal.tail)
    if not head.mid.shape == tail.mid.shape == system.matrix.shape[1:]:
        return None
    at_head = system.matrix.times(head, system.offset)
    # The entries that may no longer move, and the rows that have been proved to be 0.
    frozen, solved = np.zeros(len(head.mid), dtype=bool), np.zeros(len(at_head.mid), dtype=bool)
    for stage in proposal.stages:
        equations, columns = system.matrix[stage.rows], stage.columns
        if frozen[columns].any() or np.bincount(columns).max(initial=0) > 1:
            return None
        if stage.weights is None:
            move = _rational_move(equations, system.offset[stage.rows], head, tail, columns)
        else:
            move = _bounded_move(
                equations[:, columns], equations.times(tail, at_head[stage.rows]), stage.weights
            )
        if move is None:
            return None
        tail = tail.replaced(columns, tail[columns] + move)
        frozen[equations.mid.indices] = frozen[equations.rad.indices] = solved[stage.rows] = True
    if proposal.redundant is not None:
        rows, combinations = proposal.redundant[0], BallMatrix.exact(proposal.redundant[1])
        if not (solved[combinations.mid.indices].all() and _are_combinations(system, rows, combinations)):
            return None
        solved[rows] = True
    return head + tail, system.matrix.times(tail, at_head).replaced(solved, Ball.exact(0.0))


def _are_combinations(system: System, rows: Index, combinations: BallMatrix) -> bool:
    """Whether these rows, with their offsets, are exactly those combinations of the system's rows."""
    combined, own = combinations @ system.matrix, system.matrix[rows]
    same = combined.shape == own.shape and not (
        combined.rad.nnz or own.rad.nnz or (combined.mid != own.mid).nnz
    )
    return same and not combinations.times(system.offset, -system.offset[rows]).magnitude.any()


def _bounded_move(matrix: BallMatrix, residual: Ball, weights: Vector) -> Ball | None:
    """A ball that holds a solution d of `matrix @ d = -residual`.

    With B = D matrix W for diagonal D and W, the least solution has |d / W| <= |D residual| / sigma, where
    sigma is the least singular value of B.
    """
    count, width = matrix.shape
    if not residual.magnitude.any():
        return Ball.exact(np.zeros(width))
    diagonal = Ball(matrix.mid.diagonal(), matrix.rad.diagonal())
    full_diagonal = count == width == matrix.mid.nnz == np.count_nonzero(diagonal.mid)
    if full_diagonal and matrix.rad.nnz == np.count_nonzero(diagonal.rad):  # and nothing off it
        return -residual * diagonal.reciprocal()
    columns = Ball.exact(power_of_two(np.abs(weights)))
    rows = Ball.exact(1 / power_of_two(np.sqrt(matrix.mid.power(2) @ columns.mid**2)))
    scaled = BallMatrix.diagonal(rows) @ matrix @ BallMatrix.diagonal(columns)
    factor = (
        scaled.mid.toarray()
        if count * width <= max(_CELLS_PER_ENTRY * scaled.mid.nnz, _FEW_CELLS)
        else scaled.mid
    )
    squared = (least_eigenvalue(factor @ factor.T) - gram_rounding(factor)) / OUTWARD
    sigma = math.sqrt(max(squared, 0.0)) / OUTWARD - _norm(scaled.rad.data)
    if not sigma > 0:
        return None
    longest = Ball.exact(_norm((rows * residual).magnitude)) * Ball.exact(OUTWARD / sigma)
    return Ball(np.zeros(width), (columns * longest).magnitude)


def _norm(values: Vector) -> float:
    return float(np.hypot.reduce(values, initial=0.0)) * OUTWARD


def _rational_move(
    equations: BallMatrix, offset: Ball, head: Ball, tail: Ball, columns: Index
) -> Ball | None:
    """The exact move that uses the earliest of the columns. The equations may depend on each other."""
    matrix = equations.mid
    numbers = np.concatenate([matrix.data, offset.mid, head.mid])
    if equations.rad.data.any() or offset.rad.any() or tail[matrix.indices].magnitude.any():
        return None
    if not np.isfinite(numbers).all():
        return None
    count, width = matrix.shape[0], len(columns)
    table, places = fmpq_mat(count, width + 1), dict(zip(columns.tolist(), range(width), strict=True))
    for i in range(count):
        residual, span = of_float(offset.mid[i]), slice(matrix.indptr[i], matrix.indptr[i + 1])
        for j, value in zip(matrix.indices[span].tolist(), map(of_float, matrix.data[span]), strict=True):
            residual += value * of_float(head.mid[j])
            if j in places:
                table[i, places[j]] += value
        table[i, width] = -residual
    reduced, rank = table.rref()
    mid, rad, pivot = np.zeros(width), np.zeros(width), 0
    for i in range(rank):
        while not reduced[i, pivot]:
            pivot += 1
        if pivot == width or abs(value := reduced[i, width]) > _LARGEST_MOVE:  # no solution, or none in range
            return None
        mid[pivot] = int(value.p) / int(value.q)
        rad[pivot] = 0.0 if of_float(mid[pivot]) == value else math.ulp(mid[pivot])
    return Ball(mid, rad)
