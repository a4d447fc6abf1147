"""Solves with K + V, where K = [[P, M'], [M, 0]] stays and V changes at every step.

V is a diagonal, and entries at the `links` of the curved cones.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from marginqp.core.arrays import Dense, Index, Vector, entries, is_dense, row_storage
from marginqp.core.errors import require_memory
from marginqp.core.threads import in_parts
from marginqp.solvers.conic import blocks
from marginqp.solvers.conic.saddle import LARGEST_BLOCK, Links, csr

#: A border up to this size costs nothing to factor, however sparse it is.
_SMALL_BORDER = 200
#: The sizes of border at which a sparse factor may be the faster, and is quick to try even if it is not.
_TRIED = 80, 900
#: Neighbours of a border node, on average, that a tree or a mesh does not reach.
_WELL_LINKED = 9
#: How much faster a dense factorisation does its arithmetic than a sparse one.
_DENSE_SPEEDUP = 10
#: From this share of nonzeros on, a dense product is the faster.
_DENSE_FROM = 0.2
#: Blocks that are inverted together, and rows in one matrix product: both stay in the cache.
_LANES = 64
_TILE = 512
#: Multiply-adds between two looks at the clock, which take a fraction of a second.
_BETWEEN_CHECKS = 4e9
#: Forming the dense border costs about as much as this many sparse multiply-adds for each of its entries.
_FORMING = 5
#: A dense border with up to this many entries for each of K's is in proportion to the problem.
_MOST_FILL = 100
#: A node with over this many times sqrt(nodes) neighbours is ordered last, as minimum-degree codes do.
_DENSE_NODE = 10
#: Five arrays of the border's size are held at once.
_BYTES_EACH_ENTRY = 40.0
#: A few roundings. The Schur complement's diagonal grows by this share, so that it stays regular.
_ROUNDING = 1e-15
#: A tile with under this share of nonzeros is multiplied as a sparse matrix.
_SPARSE_BELOW = 0.01
#: The multiply-adds that BLAS does at once, and the narrowest panel on which it is efficient.
_VECTOR_WIDTH, _NARROWEST_PANEL = 4, 64


class NewtonSystem(Protocol):
    #: The structure that was found, in words.
    description: str
    #: Whether the factors are exact enough to use without refinement.
    exact: bool

    def multiply(self, vector: Vector) -> Vector:
        """K times the vector."""

    def factor(self, diagonal: Vector, linked: Vector, check: Callable[[], None]) -> None:
        """Long work calls `check`. May raise `LinAlgError`."""

    def solve(self, right: Vector) -> Vector: ...


def newton_system(K: Any, block: Index, signs: Vector, links: Links, on_trial: bool) -> NewtonSystem:
    """The bordered system if this partition pays, and the sparse one otherwise.

    With `on_trial`, a sparse factor is computed to see how much it fills in, where that costs little.
    """
    border = np.diff(K.indptr)[block < 0]
    if on_trial and _TRIED[0] <= len(border) <= _TRIED[1]:
        sparse = Unsplit(K, signs, links)
        if sparse.cost() < len(border) ** 3 / (3 * _DENSE_SPEEDUP) + _FORMING * len(border) ** 2:
            return sparse
    # Cutting a chain or a grid into blocks leaves a border too, but a long one of ordinary nodes.
    in_proportion = len(border) ** 2 <= _MOST_FILL * K.nnz
    if len(border) <= _SMALL_BORDER or (border.mean() >= LARGEST_BLOCK and in_proportion):
        return Bordered(K, block, signs, links)
    # Sparse data links its rows at random, so that a sparse factor fills in and is the slower by far.
    if border.mean() >= _WELL_LINKED and _banded_cost(K) > len(border) ** 3 / _DENSE_SPEEDUP:
        return Bordered(K, block, signs, links)
    return Unsplit(K, signs, links)


def _banded_cost(K: Any) -> float:
    """Multiply-adds that suffice for a sparse factor of K less its dense nodes: those of its band."""
    ordinary = np.flatnonzero(np.diff(K.indptr) <= _DENSE_NODE * np.sqrt(K.shape[0]))
    graph = K[ordinary][:, ordinary]
    place = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    earliest, links = place.copy(), graph.tocoo()
    np.minimum.at(earliest, links.row, place[links.col])
    return float(np.square(place - earliest, dtype=float).sum() / 2)


class Bordered:
    """[[B, C], [C', D]] with B block diagonal: invert the blocks, and factor D - C' B^-1 C densely."""

    exact = True

    def __init__(self, K: Any, block: Index, signs: Vector, links: Links) -> None:
        own = K.diagonal()
        sizes = np.bincount(block + 1)[block + 1]
        # An equality among the border's variables is a block of its own, and a singular one.
        alone = np.flatnonzero((block >= 0) & (sizes == 1) & (own == 0))
        alone = alone[~np.isin(alone, links)]
        if len(alone) <= _SMALL_BORDER:
            block[alone] = -1
        border = np.flatnonzero(block < 0)
        require_memory(
            _BYTES_EACH_ENTRY * len(border) ** 2,
            f"The dense part of this problem, with {len(border):,} unknowns,",
            "Use fewer rows or features, or name the backend 'highs' (for an LP) or 'scs'.",
        )
        is_coupled, self.D = np.zeros(len(block), dtype=bool), np.zeros((len(border), len(border)))
        blocks.read_border(
            row_storage(K), border, np.where(block < 0, np.cumsum(block < 0) - 1, -1), is_coupled, self.D
        )
        nodes, self.groups, coupled_counts = _grouped(block, is_coupled)
        self.local, self.order = len(nodes), np.concatenate([nodes, border])
        self.place = np.empty_like(self.order)
        self.place[self.order] = np.arange(len(block))
        self.signs = signs[self.order]
        self.description = f"{len(border):,} dense unknowns, {self.groups[:, 1].sum():,} local blocks"

        outward = int(np.diff(K.indptr)[border].sum())
        self.B, self.rows, stored, factors = _split(K, nodes, self.place, block, outward)
        # C is `spread` times `rows`, which holds once the rows that are multiples of one another.
        coupled = np.flatnonzero(stored >= 0)
        weights = factors[coupled], (coupled, stored[coupled])
        self.spread = sp.csc_array(weights, shape=(len(block), self.rows.shape[0]))
        self.gather = self.spread.T
        if self.rows.nnz >= _DENSE_FROM * self.rows.shape[0] * len(border):
            self.rows = self.rows.toarray()
        self.columns = self.rows.T
        self._find_links(links, stored, *self._lay_out_cells(coupled, coupled_counts, stored, factors))

    def _lay_out_cells(
        self, coupled: Index, coupled_counts: Index, stored: Index, factors: Vector
    ) -> tuple[Index, Index]:
        """Where B's entries go, and how the entries of spread' B^-1 spread follow from those of B^-1.

        Returns r and c such that B[i, j] is in the cell r[i] + c[j].
        """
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
        weights = factors[left] * factors[right], (pair, row_cell[left] + step)
        self.to_pairs = sp.csr_array(weights, shape=(len(pairs), len(self.cells)))
        return row_cell, across

    def _find_links(self, links: Links, stored: Index, row_cell: Index, across: Index) -> None:
        """For B, C and D: the numbers of the links that fall in it, and where their entries go."""
        ends = self.place[links[0]], self.place[links[1]]
        i, j = np.minimum(*ends), np.maximum(*ends)
        in_B, in_D = np.flatnonzero(j < self.local), np.flatnonzero(i >= self.local)
        self.in_B = in_B, row_cell[i[in_B]] + across[j[in_B]], row_cell[j[in_B]] + across[i[in_B]]
        self.in_D = in_D, i[in_D] - self.local, j[in_D] - self.local
        self.B.data[np.isnan(self.B.data)], self.D[np.isnan(self.D)] = 0.0, 0.0
        # A row that holds NaN is no multiple of another, so each of these is stored by itself.
        in_C = np.flatnonzero((i < self.local) & (j >= self.local))
        in_C = in_C[np.lexsort([j[in_C], stored[i[in_C]]])]
        self.in_C = in_C, np.flatnonzero(np.isnan(entries(self.rows))) if len(in_C) else in_C

    def multiply(self, vector: Vector) -> Vector:
        vector, values = vector[self.order], entries(self.rows)
        local, border = vector[: self.local], vector[self.local :]
        varying, values[self.in_C[1]] = values[self.in_C[1]], 0.0  # they are no part of K
        product = self.spread @ (self.rows @ border)
        product[: self.local] += self.B @ local
        product[self.local :] = self.columns @ (self.gather @ vector) + self.D @ border
        values[self.in_C[1]] = varying
        return product[self.place]

    def factor(self, diagonal: Vector, linked: Vector, check: Callable[[], None]) -> None:
        diagonal = diagonal[self.order]
        self.cells[self.in_B[1]] = self.cells[self.in_B[2]] = linked[self.in_B[0]]
        entries(self.rows)[self.in_C[1]] = linked[self.in_C[0]]
        for size, count, first, cell in self.groups:
            work, factor = np.empty((size, 2 * size, _LANES)), np.empty(_LANES)
            blocks.invert_blocks(
                count, self.cells[cell:], diagonal[first:], self.inverse[cell:], work, factor
            )
        if not len(self.D):
            return
        schur, (numbers, i, j) = self.D - self._through_blocks(check), self.in_D
        schur[i, j] += linked[numbers]
        schur[j, i] += linked[numbers]
        sizes = np.abs(schur.diagonal())
        schur.flat[:: len(schur) + 1] += diagonal[self.local :] + _ROUNDING * self.signs[self.local :] * sizes
        self.units = 1 / np.sqrt(np.abs(schur).max(axis=1))
        schur *= self.units
        schur *= self.units[:, None]
        self.lu, self.pivots = _lu(schur.T, check)

    def _through_blocks(self, check: Callable[[], None]) -> Dense:
        """C' B^-1 C"""
        pairs = self.pair_starts, self.pair_columns, self.to_pairs @ self.inverse
        C, (rows, width) = self.rows, self.rows.shape

        def dense_part(start: int, stop: int) -> Dense:
            total, tile = np.zeros((width, width)), np.empty((min(max(_TILE, width), stop - start), width))
            for top in range(start, stop, len(tile)):
                weighted = tile[: stop - top]
                blocks.combine_rows(C, *pairs, top, weighted)
                plain = C[top : top + len(weighted)]
                # The rows of a large cone are all but empty, though they are stored among dense ones.
                if width > _SMALL_BORDER and np.count_nonzero(plain) < _SPARSE_BELOW * plain.size:
                    plain = sp.csr_array(plain)
                total += plain.T @ weighted
            return total

        def sparse_part(start: int, stop: int) -> Dense:
            half = np.zeros((width, width))
            blocks.half_sandwich(stored, *pairs, start, stop, half)
            return half + half.T

        stored = None if is_dense(C) else row_storage(C)
        part, cost = (dense_part, width**2) if is_dense(C) else (sparse_part, 2 * (C.nnz / max(rows, 1)) ** 2)
        # A sparse multiply-add takes as long as many dense ones.
        stretch = max(_TILE, int(_BETWEEN_CHECKS / (1 + cost) / (1 if is_dense(C) else _DENSE_SPEEDUP)))
        total = np.zeros((width, width))
        for first in range(0, rows, stretch):
            check()
            count = min(stretch, rows - first)
            worth = count * cost / (_VECTOR_WIDTH if is_dense(C) else 1)
            for share in in_parts(lambda a, b: part(first + a, first + b), count, worth):  # noqa: B023
                total += share
        return total

    def solve(self, right: Vector) -> Vector:
        right, solution = right[self.order], np.zeros(len(right))
        blocks.multiply_blocks(self.groups, self.inverse, right, solution, self.whole)
        if len(self.D):
            left = right[self.local :] - self.columns @ (self.gather @ solution)
            border = self.units * lapack.dgetrs(self.lu, self.pivots, self.units * left, trans=1)[0]
            solution[self.local :], right = border, self.spread @ (self.rows @ -border)
            blocks.multiply_blocks(self.groups, self.inverse, right, solution, self.coupled_columns)
        return solution[self.place]


def _lu(A: Dense, check: Callable[[], None]) -> tuple[Dense, Any]:
    """LAPACK's factors of a matrix in Fortran order, in place. A large one goes by panels."""
    size, pivots = len(A), np.empty(len(A), np.int32)
    width = max(_NARROWEST_PANEL, int(_BETWEEN_CHECKS / size**2))
    for first in range(0, size, width):
        last = min(first + width, size)
        A[first:, first:last], order, singular = lapack.dgetrf(A[first:, first:last])
        if singular:
            raise np.linalg.LinAlgError("the border is singular")
        pivots[first:last] = order + first
        if size <= width:
            break
        check()
        for part in (A[:, :first], A[:, last:]):
            if part.size:
                part[:] = lapack.dlaswp(part, pivots, k1=first, k2=last - 1, overwrite_a=True)
        if last < size:
            upper = blas.dtrsm(1.0, A[first:last, first:last], A[first:last, last:], lower=True, diag=True)
            A[first:last, last:] = upper
            A[last:, last:] -= (upper.T @ A[last:, first:last].T).T
    return A, pivots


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
    within = csr((inner[0][:near], inner[1][:near], inner[2]), local)
    beyond = csr((outer[0][:far], outer[1][:far], outer[2][: count + 1]), len(place) - local)
    return within, beyond, stored, factors


def _grouped(block: Index, is_coupled: Any) -> tuple[Index, Index, Index]:
    """The local nodes in storage order, the table of groups, and how many of a block's touch the border.

    Those come first in their block.
    """
    nodes = np.flatnonzero(block >= 0)
    owner = block[nodes]
    kinds = (np.bincount(owner) * (LARGEST_BLOCK + 1) + np.bincount(owner, is_coupled[nodes]).astype(int))[
        owner
    ]
    nodes = nodes[np.argsort((kinds * len(block) + owner) * 2 + ~is_coupled[nodes], kind="stable")]
    members = np.bincount(kinds)
    present = np.flatnonzero(members)
    size, coupled_counts = np.divmod(present, LARGEST_BLOCK + 1)
    members = members[present]
    first, cell = np.cumsum(members) - members, np.cumsum(members * size) - members * size
    for start, length, width in zip(first, members, size, strict=True):
        nodes[start : start + length] = nodes[start : start + length].reshape(-1, width).T.ravel()
    return nodes, np.c_[size, members // size, first, cell], coupled_counts


class Unsplit:
    """A sparse L D L' factorisation. It does not pivot, so the diagonal must make K quasi-definite."""

    exact = False
    description = "no split, so a sparse factorisation"

    def __init__(self, K: Any, signs: Vector, links: Links) -> None:
        self.K, self.own = csr((np.nan_to_num(K.data), K.indices, K.indptr), len(signs)), K.diagonal()
        self.upper = sp.csc_matrix(sp.triu(K, 1) + sp.eye_array(len(signs)))
        self.upper.sort_indices()
        self.linked = np.flatnonzero(np.isnan(self.upper.data))
        self.link_order = np.lexsort([np.minimum(*links), np.maximum(*links)])
        self.factors: Any = None

    def cost(self) -> float:
        """The multiply-adds in one factorisation."""
        # With this diagonal, no pivot can vanish.
        self.factor(np.full(len(self.own), 10.0 * len(self.own)), np.zeros(len(self.linked)), lambda: None)
        return float(np.square(np.diff(self.factors.factors()[0].indptr), dtype=float).sum() / 2)

    def multiply(self, vector: Vector) -> Vector:
        return self.K @ vector

    def factor(self, diagonal: Vector, linked: Vector, check: Callable[[], None]) -> None:
        import qdldl

        self.upper.data[self.upper.indptr[1:] - 1] = self.own + diagonal
        self.upper.data[self.linked] = linked[self.link_order]
        try:
            if self.factors is None:
                self.factors = qdldl.Solver(self.upper, upper=True)
            else:
                self.factors.update(self.upper, upper=True)
        except (ValueError, RuntimeError) as error:
            raise np.linalg.LinAlgError(str(error)) from None

    def solve(self, right: Vector) -> Vector:
        return self.factors.solve(right)
