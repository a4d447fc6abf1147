"""The matrix K = [[P, M'], [M, 0]] of a cone program: its assembly, its scaling and its blocks.

Variables and rows alike are the nodes of K's graph. In a margin problem a few of them (w and b, or the
equalities of a dual) touch nearly all the others. Without that border, the graph falls into small blocks.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas
from scipy.sparse.linalg import cg

from marginqp.core.arrays import Index, Vector, row_storage
from marginqp.solvers.conic import blocks
from marginqp.solvers.conic.cones import cones_of
from marginqp.solvers.conic.problem import ConicAnswer, ConicForm

#: Inverting a block costs the cube of its size, so a node that would make one larger goes to the border.
LARGEST_BLOCK = 24
#: Real models have right sides such as 1e-16 that are meant to be 0. One below this share of the largest
#: sets no unit.
_STRAY = 1e-10
#: The least-squares problem of the geometric scaling is singular without this ridge. A scale need only be
#: rough, so it is solved to this accuracy, in at most these steps.
_RIDGE, _SCALE_ACCURACY, _SCALE_STEPS = 1e-6, 1e-3, 50
#: The pairs of nodes, each once, at which the cones' scaling adds entries off the diagonal.
Links = tuple[Index, Index]


class Equilibrated:
    """A program as K (x, z) + (0, s) = `right`, in units in which the data is near 1."""

    def __init__(self, program: ConicForm, check: Callable[[], None], geometric: bool = False) -> None:
        self.program, self.cones = program, cones_of(program)
        #: The numbers of variables, of those and the equalities, and of those and all the rows.
        self.n = n = len(program.q)
        self.free, self.size = n + program.equalities, n + len(program.h)
        self.identity = joined([cone.identity for cone in self.cones])
        extra = joined([cone.extra for cone in self.cones])
        #: The sign of each node's pivot.
        self.signs = np.concatenate([np.ones(n), -np.ones(len(program.h)), extra])
        self.links = self._links()
        check()
        self.K = K = saddle_matrix(program, self.links, len(self.signs))
        check()
        self.block = partition(K)
        curved = n + program.inequalities.stop + np.append(0, np.cumsum(program.cone_sizes))
        # Ruiz's scaling starts from the border alone, or else from geometric means.
        start = _geometric_scale(K, curved) if geometric else np.ones(K.shape[0])
        border = np.flatnonzero((self.block < 0) & (not geometric))
        self.units = _equilibrate(K, start, border, curved)[: self.size]
        check()
        self.right = self.units * np.concatenate([-program.q, program.h])
        self.reach = _distance_from_zero(program, self.right[n:])
        self.right /= self.reach
        P = program.P.tocsr()
        curvature = P.data * self.units[P.indices] * np.repeat(self.units[:n], np.diff(P.indptr))
        self.linear = not curvature.any()
        # The objective's unit makes the multipliers about as large as the slacks.
        self.cost = largest(self.right[:n]) or largest(curvature) or 1.0
        self.right[:n] /= self.cost
        if self.cost != 1 and not self.linear:
            top = slice(K.indptr[n])
            K.data[top][K.indices[top] < n] /= self.cost
        self.P = csr((curvature / self.cost, P.indices, P.indptr), n)
        self.objective_unit = self.cost * self.reach**2
        self.offset = program.offset / self.cost / self.reach**2

    def _links(self) -> Links:
        pairs, first_extra = [np.zeros((2, 0), np.intp)], self.size
        for cone in self.cones:
            pairs.append(np.array(cone.links(self.free + cone.rows.start, first_extra)))
            first_extra += len(cone.extra)
        return tuple(np.hstack(pairs))

    def unscaled(self, answer: ConicAnswer) -> ConicAnswer:
        units = self.units * self.reach
        return replace(answer, x=answer.x * units[: self.n], z=answer.z * units[self.n :] * self.cost)


def _distance_from_zero(program: ConicForm, h: Vector) -> float:
    """By how much x = 0 misses the constraints with this right side, or up to 1 if it meets them."""
    missed, most = violation(program, h), largest(h)
    return (missed if missed > _STRAY * most else max(missed, min(most, 1.0))) or 1.0


def violation(program: ConicForm, slack: Vector) -> float:
    """How far a slack is outside the program's cones."""
    rest = slack[program.equalities :]
    depths = [cone.depth(rest[cone.rows]) for cone in cones_of(program)]
    return max(largest(slack[: program.equalities]), -min(depths, default=0.0))


def joined(parts: list[Vector]) -> Vector:
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def largest(vector: Vector) -> float:
    return float(abs(vector[blas.idamax(vector)])) if len(vector) else 0.0


def saddle_matrix(program: ConicForm, links: Links, size: int) -> Any:
    """K in CSR, with `size` nodes. It holds NaN at the links, whose entries change at every step."""
    n, ends = len(program.q), np.concatenate([links, links[::-1]], axis=1)
    varying = sp.csr_array((np.full(ends.shape[1], np.nan), ends), shape=(size, size))
    parts = [row_storage(part.tocsr()) for part in (program.P, program.M, varying)]
    counts = np.diff(parts[2][1])
    counts[:n] += np.diff(parts[0][1]) + np.bincount(parts[1][2].view(np.int32), minlength=n)
    counts[n : n + len(program.h)] += np.diff(parts[1][1])
    starts = np.append(0, np.cumsum(counts))
    values, columns = np.empty(starts[-1]), np.empty(starts[-1], np.int32)
    blocks.assemble(*parts, starts[:-1].copy(), values, columns)
    K = csr((values, columns, starts), size)
    if not (parts[0][0].all() and parts[1][0].all()):
        K.eliminate_zeros()
    return K


def partition(K: Any) -> Index:
    """The block of each node of the CSR matrix K, or -1 for the border."""
    degrees = np.minimum(np.diff(K.indptr), 2**16 - 1).astype(np.uint16)  # which NumPy sorts by radix
    block, following, seen = np.full((3, len(degrees)), -1)
    lists = following, np.arange(len(block)), np.ones_like(block), seen, np.empty(LARGEST_BLOCK + 1, np.intp)
    blocks.find_blocks(*row_storage(K)[1:], np.argsort(degrees, kind="stable"), block, *lists)
    return block


def _geometric_scale(K: Any, cones: Index) -> Vector:
    """The d under which the logarithms of K's entries are nearest 0 in least squares (Curtis and Reid).

    Unlike Ruiz's scaling it does not depend on the units that the program came in, but a few stray entries
    can mislead it. The nodes of a cone share one scale.
    """
    known = np.isfinite(K.data)
    pattern, logs = (
        csr((np.where(known, values, 0.0), K.indices, K.indptr), K.shape[1])
        for values in (1.0, np.log(np.abs(K.data)))
    )
    counts = pattern.sum(axis=1) + _RIDGE
    normal = pattern + sp.diags_array(counts)
    jacobi = sp.diags_array(1 / counts)
    scale = cg(normal, -logs.sum(axis=1), rtol=_SCALE_ACCURACY, maxiter=_SCALE_STEPS, M=jacobi)[0]
    if len(sizes := np.diff(cones)):
        curved = scale[cones[0] : cones[-1]]
        curved[:] = np.repeat(np.add.reduceat(curved, cones[:-1] - cones[0]) / sizes, sizes)
    return np.exp(scale)


def _equilibrate(K: Any, scale: Vector, border: Index, cones: Index) -> Vector:
    """Ruiz's scaling, in place: returns d such that diag(d) K diag(d) has rows of largest entry near 1.

    The nodes from each entry of `cones` up to the next share one scale.
    """
    blocks.equilibrate(K.data, *row_storage(K)[1:], border, cones, scale, *np.empty((2, len(scale))))
    return scale


def csr(parts: tuple[Vector, Any, Any], width: int) -> Any:
    """From (values, columns, starts), with 32-bit indices where they fit."""
    values, columns, starts = parts
    if len(values) < 2**31:  # both, or SciPy widens the other again
        columns, starts = columns.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
    return sp.csr_array((values, columns, starts), shape=(len(starts) - 1, width))
