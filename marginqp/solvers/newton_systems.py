"""Solves with K + diag(d), where K = [[P, M'], [M, 0]] stays and d changes at every step.

Variables and rows alike are the nodes of K's graph. In a margin problem a few of them (w and b, or the
equalities of a dual) touch nearly all the others. Without that border, the graph falls into small blocks.
"""

from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from marginqp.core.arrays import Dense, Index, Vector, is_dense, row_storage
from marginqp.core.errors import require_memory
from marginqp.core.threads import in_parts
from marginqp.solvers import blocks

_LARGEST_BLOCK = 24
#: A border up to this size costs nothing to factor, however sparse it is.
_SMALL_BORDER = 200
#: Neighbours of a border node, on average, that a tree or a mesh does not reach.
_WELL_LINKED = 9
#: How much faster a dense factorisation does its arithmetic than a sparse one.
_DENSE_SPEEDUP = 10
#: From this share of nonzeros on, a dense product is the faster.
_DENSE_FROM = 0.2
#: Blocks that are inverted together, and rows in one matrix product: both stay in the cache.
_LANES = 64
_TILE = 512


class NewtonSystem(Protocol):
    #: The structure that was found, in words.
    description: str
    #: Whether the factors are exact enough to use without refinement.
    exact: bool

    def multiply(self, vector: Vector) -> Vector:
        """K times the vector."""

    def factor(self, diagonal: Vector) -> None:
        """May raise `LinAlgError`."""

    def solve(self, right: Vector) -> Vector: ...


def partition(K: Any) -> Index:
    """The block of each node of the CSR matrix K, or -1 for the border."""
    degrees = np.minimum(np.diff(K.indptr), 2**16 - 1).astype(np.uint16)  # which NumPy sorts by radix
    block, following, seen = np.full((3, len(degrees)), -1)
    lists = following, np.arange(len(block)), np.ones_like(block), seen, np.empty(_LARGEST_BLOCK + 1, np.intp)
    blocks.find_blocks(*row_storage(K)[1:], np.argsort(degrees, kind="stable"), block, *lists)
    return block


def equilibrate(K: Any, border: Index) -> Vector:
    """Ruiz's scaling, in place: returns d such that diag(d) K diag(d) has rows of largest entry near 1."""
    scale = np.ones(K.shape[0])
    blocks.equilibrate(K.data, *row_storage(K)[1:], border, scale, np.empty_like(scale))
    return scale


def narrowed(A: Any) -> Any:
    """A CSR matrix with 32-bit indices where they fit."""
    return _csr((A.data, A.indices, A.indptr), A.shape[1])


def newton_system(K: Any, block: Index, variables: int) -> NewtonSystem:
    """The bordered system if this partition pays, and the sparse one otherwise."""
    border = np.diff(K.indptr)[block < 0]
    signs = np.where(np.arange(len(block)) < variables, 1.0, -1.0)
    # Cutting a chain or a grid into blocks leaves a border too, but a long one of ordinary nodes.
    if len(border) <= _SMALL_BORDER or (border.mean() >= _LARGEST_BLOCK and len(border) ** 2 <= 100 * K.nnz):
        return Bordered(K, block, signs)
    # Sparse data links its rows at random, so that a sparse factor fills in and is the slower by far.
    if border.mean() >= _WELL_LINKED and _banded_cost(K) > len(border) ** 3 / _DENSE_SPEEDUP:
        return Bordered(K, block, signs)
    return Unsplit(K, signs)


def _banded_cost(K: Any) -> float:
    """Multiply-adds that suffice for a sparse factor of K less its hubs: those of its narrowed band."""
    ordinary = np.flatnonzero(np.diff(K.indptr) <= 10 * np.sqrt(K.shape[0]))
    graph = K[ordinary][:, ordinary]
    place = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    earliest, links = place.copy(), graph.tocoo()
    np.minimum.at(earliest, links.row, place[links.col])
    return float(np.square(place - earliest, dtype=float).sum() / 2)


class Bordered:
    """[[B, C], [C', D]] with B block diagonal: invert the blocks, and factor D - C' B^-1 C densely."""

    exact = True

    def __init__(self, K: Any, block: Index, signs: Vector) -> None:
        own = K.diagonal()
        sizes = np.bincount(block + 1)[block + 1]
        # An equality among the border's variables is a block of its own, and a singular one.
        alone = np.flatnonzero((block >= 0) & (sizes == 1) & (own == 0))
        if len(alone) <= _SMALL_BORDER:
            block[alone] = -1
        border = np.flatnonzero(block < 0)
        require_memory(
            40.0 * len(border) ** 2,
            f"The dense part of this problem, with {len(border):,} unknowns,",
            "Use fewer rows or features, or name the backend 'highs' (for an LP) or 'scs'.",
        )
        is_coupled = np.zeros(len(block), dtype=bool)
        edge = K[border]
        is_coupled[edge.indices] = True
        nodes, self.groups, coupled_counts = _grouped(block, is_coupled)
        self.local, self.order = len(nodes), np.concatenate([nodes, border])
        self.place = np.empty_like(self.order)
        self.place[self.order] = np.arange(len(block))
        self.signs = signs[self.order]
        self.shift = 1e-13 * self.signs * (own[self.order] == 0)  # for dependent rows and idle variables
        self.description = f"{len(border):,} dense unknowns, {self.groups[:, 1].sum():,} local blocks"

        self.D, outward = edge[:, border].toarray(), edge.nnz
        del edge  # as large as the data
        self.B, self.rows, stored, factors = _split(K, nodes, self.place, block, outward)
        # C is `spread` times `rows`, which holds once the rows that are multiples of one another.
        coupled = np.flatnonzero(stored >= 0)
        entries = factors[coupled], (coupled, stored[coupled])
        self.spread = sp.csc_array(entries, shape=(len(block), self.rows.shape[0]))
        self.gather = self.spread.T
        if self.rows.nnz >= _DENSE_FROM * self.rows.shape[0] * len(border):
            self.rows = self.rows.toarray()
        self._lay_out_cells(coupled, coupled_counts, stored, factors)

    def _lay_out_cells(self, coupled: Index, coupled_counts: Index, stored: Index, factors: Vector) -> None:
        """Where B's entries go, and how the entries of spread' B^-1 spread follow from those of B^-1."""
        size, count, first, cell = self.groups.T
        group = np.repeat(np.arange(len(size)), size * count)
        position, lane = np.divmod(np.arange(self.local) - first[group], count[group])
        across = position * count[group]
        row_cell = cell[group] + across * size[group] + lane
        self.cells = np.zeros((size**2 * count).sum())
        self.cells[np.repeat(row_cell, np.diff(self.B.indptr)) + across[self.B.indices]] = self.B.data
        self.inverse = np.empty_like(self.cells)
        self.whole, self.coupled_columns = np.c_[size, size], np.c_[size, coupled_counts]

        lengths, height = coupled_counts[group[coupled]], self.rows.shape[0]
        left = np.repeat(coupled, lengths)
        step = (np.arange(len(left)) - np.repeat(np.cumsum(lengths) - lengths, lengths)) * count[group[left]]
        right = left - across[left] + step
        pairs, pair = np.unique(stored[left] * height + stored[right], return_inverse=True)
        self.pair_starts = np.searchsorted(pairs, np.arange(height + 1) * height)
        self.pair_columns = pairs % max(height, 1)
        entries = factors[left] * factors[right], (pair, row_cell[left] + step)
        self.to_pairs = sp.csr_array(entries, shape=(len(pairs), len(self.cells)))

    def multiply(self, vector: Vector) -> Vector:
        vector = vector[self.order]
        local, border = vector[: self.local], vector[self.local :]
        product = self.spread @ (self.rows @ border)
        product[: self.local] += self.B @ local
        product[self.local :] = (self.gather @ vector) @ self.rows + self.D @ border
        return product[self.place]

    def factor(self, diagonal: Vector) -> None:
        diagonal = diagonal[self.order]
        diagonal = np.where(diagonal == 0, self.shift, diagonal)
        for size, count, first, cell in self.groups:
            work, factor = np.empty((size, 2 * size, _LANES)), np.empty(_LANES)
            blocks.invert_blocks(
                count, self.cells[cell:], diagonal[first:], self.inverse[cell:], work, factor
            )
        if not len(self.D):
            return
        schur = self.D - self._through_blocks()
        sizes = np.abs(schur.diagonal())
        schur.flat[:: len(schur) + 1] += diagonal[self.local :] + 1e-15 * self.signs[self.local :] * sizes
        self.units = 1 / np.sqrt(np.abs(schur).max(axis=1))
        schur *= self.units
        schur *= self.units[:, None]
        self.lu, self.pivots, singular = lapack.dgetrf(schur.T, overwrite_a=True)
        if singular:
            raise np.linalg.LinAlgError("the border is singular")

    def _through_blocks(self) -> Dense:
        """C' B^-1 C"""
        pairs = self.pair_starts, self.pair_columns, self.to_pairs @ self.inverse
        C, (rows, width) = self.rows, self.rows.shape

        def dense_part(start: int, stop: int) -> Dense:
            total, tile = np.zeros((width, width)), np.empty((max(_TILE, width), width))
            for top in range(start, stop, len(tile)):
                weighted = tile[: stop - top]
                blocks.combine_rows(C, *pairs, top, weighted)
                total += C[top : top + len(weighted)].T @ weighted
            return total

        def sparse_part(start: int, stop: int) -> Dense:
            half = np.zeros((width, width))
            blocks.half_sandwich(stored, *pairs, start, stop, half)
            return half + half.T

        if is_dense(C):
            parts = in_parts(dense_part, rows, rows * width**2)
        else:
            stored = row_storage(C)
            parts = in_parts(sparse_part, rows, 2 * C.nnz**2 / rows)
        return sum(parts[1:], parts[0])

    def solve(self, right: Vector) -> Vector:
        right, solution = right[self.order], np.zeros(len(right))
        blocks.multiply_blocks(self.groups, self.inverse, right, solution, self.whole)
        if len(self.D):
            left = right[self.local :] - (self.gather @ solution) @ self.rows
            border = self.units * lapack.dgetrs(self.lu, self.pivots, self.units * left, trans=1)[0]
            solution[self.local :], right = border, self.spread @ (self.rows @ -border)
            blocks.multiply_blocks(self.groups, self.inverse, right, solution, self.coupled_columns)
        return solution[self.place]


def _csr(parts: tuple[Vector, Any, Any], width: int) -> Any:
    values, columns, starts = parts
    if len(values) < 2**31:  # both, or SciPy widens the other again
        columns, starts = columns.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
    return sp.csr_array((values, columns, starts), shape=(len(starts) - 1, width))


def _split(K: Any, nodes: Index, place: Index, block: Index, outward: int) -> tuple[Any, Any, Index, Vector]:
    """The rows `nodes` of K in two parts: within their blocks, and the at most `outward` entries beyond.

    Of the latter, a multiple of another in its block is stored once, as are the two sides of a loss such as
    max(s, -s). So each node also gets the number of its stored row (or -1), and its factor.
    """
    local = len(nodes)
    inner, outer = (
        (np.empty(most), np.empty(most, np.int32), np.zeros(local + 1, np.intp))
        for most in (K.nnz - outward, outward)
    )
    stored, factors, lists = np.full(local, -1), np.ones(local), np.full((2, len(place)), -1)
    count = blocks.split_rows(row_storage(K), nodes, place, block, inner, outer, stored, factors, *lists)
    near, far = inner[2][local], outer[2][count]
    within = _csr((inner[0][:near], inner[1][:near], inner[2]), local)
    beyond = _csr((outer[0][:far], outer[1][:far], outer[2][: count + 1]), len(place) - local)
    return within, beyond, stored, factors


def _grouped(block: Index, is_coupled: Any) -> tuple[Index, Index, Index]:
    """The local nodes in storage order, the table of groups, and how many of a block's touch the border.

    Those come first in their block.
    """
    nodes = np.flatnonzero(block >= 0)
    owner = block[nodes]
    kinds = (np.bincount(owner) * (_LARGEST_BLOCK + 1) + np.bincount(owner, is_coupled[nodes]).astype(int))[
        owner
    ]
    nodes = nodes[np.argsort((kinds * len(block) + owner) * 2 + ~is_coupled[nodes], kind="stable")]
    members = np.bincount(kinds)
    present = np.flatnonzero(members)
    size, coupled_counts = np.divmod(present, _LARGEST_BLOCK + 1)
    members = members[present]
    first, cell = np.cumsum(members) - members, np.cumsum(members * size) - members * size
    for start, length, width in zip(first, members, size, strict=True):
        nodes[start : start + length] = nodes[start : start + length].reshape(-1, width).T.ravel()
    return nodes, np.c_[size, members // size, first, cell], coupled_counts


class Unsplit:
    """A sparse L D L' factorisation. It does not pivot, so K is made quasi-definite by a small shift."""

    exact = False
    description = "no split, so a sparse factorisation"

    def __init__(self, K: Any, signs: Vector) -> None:
        self.K, self.own = K, K.diagonal() + 1e-9 * signs
        self.upper = sp.csc_matrix(sp.triu(K, 1) + sp.eye_array(len(signs)))
        self.upper.sort_indices()
        self.factors: Any = None

    def multiply(self, vector: Vector) -> Vector:
        return self.K @ vector

    def factor(self, diagonal: Vector) -> None:
        import qdldl

        self.upper.data[self.upper.indptr[1:] - 1] = self.own + diagonal
        try:
            if self.factors is None:
                self.factors = qdldl.Solver(self.upper, upper=True)
            else:
                self.factors.update(self.upper, upper=True)
        except (ValueError, RuntimeError) as error:
            raise np.linalg.LinAlgError(str(error)) from None

    def solve(self, right: Vector) -> Vector:
        return self.factors.solve(right)
