"""Affine CVXPY expressions as a linear map, read from their trees and not from CVXPY's compiler."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Index, Matrix, Vector, dense
from marginqp.core.balls import Ball, BallMatrix
from marginqp.declare import internals as atoms

Entries = Callable[[Any], Any]


@dataclass(frozen=True)
class AffineRows:
    """Row i is constant_i + sum_k factors[k, i] * x[columns[k, i]]."""

    columns: Index
    #: The factors and the constants, each with a bound on the rounding in reading it.
    factor_balls: Ball
    constant_balls: Ball

    @property
    def factors(self) -> Vector:
        return self.factor_balls.mid

    @property
    def constant(self) -> Vector:
        return self.constant_balls.mid

    def times(self, x: Vector, entries: Entries | None = None) -> Vector:
        return self._linear(len(x), entries) @ x

    def transposed_times(self, z: Vector, width: int, entries: Entries | None = None) -> Vector:
        return self._linear(width, entries, transposed=True) @ z

    def _linear(self, width: int, entries: Entries | None, transposed: bool = False) -> Matrix:
        """The factors in CSR, with those in one place left apart."""
        if (key := (width, entries, transposed)) not in self._matrices:
            values, *places = self._stored
            parts, count = (entries(values) if entries else values, *places), len(self.constant)
            self._matrices[key] = (
                sp.csc_array(parts, (width, count)) if transposed else sp.csr_array(parts, (count, width))
            )
        return self._matrices[key]

    @cached_property
    def _matrices(self) -> dict[Any, Matrix]:
        return {}

    @cached_property
    def _stored(self) -> tuple[Vector, Index, Index]:
        terms, count = self.columns.shape
        return self.factors.T.ravel(), self.columns.T.ravel(), np.arange(count + 1) * terms

    def __neg__(self) -> "AffineRows":
        return AffineRows(self.columns, -self.factor_balls, -self.constant_balls)

    def scaled(self, by: Ball) -> "AffineRows":
        return AffineRows(self.columns, self.factor_balls * by, self.constant_balls * by)

    def take(self, rows: Index) -> "AffineRows":
        return AffineRows(self.columns[:, rows], self.factor_balls[:, rows], self.constant_balls[rows])

    def ball_matrix(self, width: int) -> BallMatrix:
        terms, count = self.columns.shape
        values = Ball(self.factors.T.ravel(), self.factor_balls.rad.T.ravel())
        rows = np.repeat(np.arange(count), terms)
        return BallMatrix.of_entries(values, rows, self.columns.T.ravel(), (count, width))

    @classmethod
    def of_constant(cls, values: Ball) -> "AffineRows":
        shape = 0, len(values.mid)
        return cls(np.zeros(shape, np.intp), Ball.exact(np.zeros(shape)), values)

    @classmethod
    def of_columns(cls, start: int, size: int) -> "AffineRows":
        columns = np.arange(start, start + size)[None]
        return cls(columns, Ball.exact(np.ones((1, size))), Ball.exact(np.zeros(size)))

    @classmethod
    def stacked(cls, parts: Sequence["AffineRows"]) -> "AffineRows":
        constant = Ball.joined([part.constant_balls for part in parts])
        shape = max((len(part.columns) for part in parts), default=0), len(constant.mid)
        columns, factors, errors, start = np.zeros(shape, np.intp), np.zeros(shape), np.zeros(shape), 0
        for part in parts:
            place = slice(len(part.columns)), slice(start, start + len(part.constant))
            start += len(part.constant)
            columns[place], factors[place], errors[place] = part.columns, part.factors, part.factor_balls.rad
        return cls(columns, Ball(factors, errors), constant)

    @classmethod
    def added(cls, parts: Sequence["AffineRows"]) -> "AffineRows":
        factors = [part.factor_balls for part in parts]
        together = Ball(np.concatenate([f.mid for f in factors]), np.concatenate([f.rad for f in factors]))
        constants = [p.constant_balls for p in parts if p.constant.any() or p.constant_balls.rad.any()]
        constant = reduce(Ball.__add__, constants) if constants else parts[0].constant_balls
        return cls(np.concatenate([part.columns for part in parts]), together, constant)


@dataclass(frozen=True)
class _Product:
    """Columns of their own for `matrix @ inner`, so that a data matrix is never copied."""

    place: slice
    matrix: Matrix
    inner: AffineRows

    @cached_property
    def _magnitudes(self) -> Matrix:
        return abs(self.matrix)

    def expanded(self, width: int) -> BallMatrix:
        """A row for each entry, over the columns of `inner`."""
        matrix, inner = _compressed(self.matrix), self.inner
        plain = len(inner.columns) == 1 and (inner.factors == 1).all() and not inner.factor_balls.rad.any()
        if plain and (np.diff(inner.columns[0]) == 1).all():  # a variable, which only shifts the columns
            columns = matrix.indices + np.int32(inner.columns[0, 0])
            return BallMatrix.exact(
                sp.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], width))
            )
        return BallMatrix.exact(matrix) @ inner.ball_matrix(width)

    def entries(self, entries: Entries | None) -> Matrix:
        if entries is None:
            return self.matrix
        return self._magnitudes if entries is abs else entries(self.matrix)


class AffineReader:
    """Reads expressions into `AffineRows` over the variables' entries and the products that they contain.

    Entries are in C order. `entries`, where a method takes it, is applied to every coefficient: with `abs`
    the result is the magnitude of the terms that were added. `radii` holds, by id, the constants that stand
    for a value nearby.
    """

    def __init__(self, places: Mapping[int, slice], radii: Mapping[int, Any]) -> None:
        self.places, self._radii = places, radii
        self.size = self.width = max((place.stop for place in places.values()), default=0)
        self._products: list[_Product] = []
        self._seen: dict[int, tuple[cp.Expression, AffineRows]] = {}

    def read(self, expression: cp.Expression) -> AffineRows:
        if id(expression) not in self._seen:
            self._seen[id(expression)] = expression, self._read(expression)
        return self._seen[id(expression)][1]

    def columns_of(self, product: cp.Expression | None) -> Index | None:
        """Where `extended` holds a product. None if it was not read."""
        return self._seen[id(product)][1].columns[0] if id(product) in self._seen else None

    def extended(self, x: Vector, entries: Entries | None = None) -> Vector:
        """x, followed by the value of each product."""
        full = np.zeros(self.width)
        full[: self.size] = x
        for product in self._products:
            full[product.place] = product.entries(entries) @ product.inner.times(full, entries)
        return full

    def pulled_back(self, rows: AffineRows, z: Vector, entries: Entries | None = None) -> Vector:
        """The gradient of z.rows in the variables, followed by that in each product."""
        full = rows.transposed_times(z, self.width, entries)
        for product in reversed(self._products):
            if (outer := full[product.place]).any():
                full += product.inner.transposed_times(outer @ product.entries(entries), self.width, entries)
        return full

    def entries_in(self, rows: AffineRows) -> float:
        """About how many entries `matrix` would hold, found without forming it."""
        counts = np.ones(self.width)
        for product in self._products:
            inner = (counts[product.inner.columns] * (product.inner.factors != 0)).sum()
            height, width = product.matrix.shape
            counts[product.place] = min(product.matrix.size * inner / max(height * width, 1), self.size)
        return float((counts[rows.columns] * (rows.factors != 0)).sum())

    def matrix(self, rows: AffineRows) -> sp.csr_array:
        """The linear part of `rows` as one matrix over the variables."""
        return self.ball_matrix(rows).mid

    def ball_matrix(self, rows: AffineRows, kept: Sequence[cp.Expression] = ()) -> BallMatrix:
        """`matrix` with its rounding bounded. The products in `kept` stay, as columns after the variables."""
        # Where each column goes in the result, and -1 for one that gives way to what it stands for.
        moved, end = np.append(np.arange(self.size), np.full(self.width - self.size, -1)), self.size
        for node in kept:
            if (columns := self.columns_of(node)) is not None:
                moved[columns] = end + np.arange(node.size)
            end += node.size
        steps = [AffineRows.of_columns(0, self.size).ball_matrix(self.width)]
        for product in self._products:
            start, size = product.place.start, product.matrix.shape[0]
            stays = size == 0 or moved[start] >= 0
            if stays:
                steps.append(AffineRows.of_columns(start, size).ball_matrix(self.width))
            else:
                steps.append(product.expanded(self.width))
        substitution, pending = BallMatrix.stacked(steps), moved < 0
        full = rows.ball_matrix(self.width) @ substitution
        while any(
            part.indices.max(initial=0) >= self.size and pending[part.indices].any()
            for part in (full.mid, full.rad)
        ):
            full = full @ substitution

        def narrowed(part: Matrix) -> Matrix:
            columns = moved[part.indices].astype(np.int32) if kept else part.indices
            return sp.csr_array((part.data, columns, part.indptr), shape=(part.shape[0], end))

        return full.rearranged(narrowed)

    def _constant(self, node: Any, shape: tuple[int, ...]) -> Ball:
        values, radius = in_c_order(node.value, shape), self._radii.get(id(node))
        return Ball(values, np.zeros(len(values)) if radius is None else in_c_order(radius, shape))

    def _read(self, node: Any) -> AffineRows:
        if isinstance(node, cp.Variable):
            return AffineRows.of_columns(self.places[node.id].start, node.size)
        if node.is_constant():
            return AffineRows.of_constant(self._constant(node, node.shape))
        if isinstance(node, atoms.AddExpression):
            return AffineRows.added([self._broadcast(arg, node.shape) for arg in node.args])
        if isinstance(node, atoms.NegExpression):
            return -self.read(node.args[0])
        if isinstance(node, cp.multiply | atoms.DivExpression):
            factor, varying = node.args if node.args[0].is_constant() else node.args[::-1]
            by = self._constant(factor, node.shape)
            return self._broadcast(varying, node.shape).scaled(
                by if isinstance(node, cp.multiply) else by.reciprocal()
            )
        if isinstance(node, atoms.ARRANGING):
            return self._arranged(node)
        varying = [arg for arg in node.args if not arg.is_constant()]
        inner = AffineRows.stacked([self.read(arg) for arg in varying])
        matrix, start = _matrix_of(node), self.width
        self.width += node.size
        self._products.append(_Product(slice(start, self.width), matrix, inner))
        rows = AffineRows.of_columns(start, node.size)
        if not (inner.constant.any() or inner.constant_balls.rad.any()):
            return rows
        constant = BallMatrix.exact(matrix).times(inner.constant_balls)
        return AffineRows(rows.columns, rows.factor_balls, constant)

    def _broadcast(self, node: cp.Expression, shape: tuple[int, ...]) -> AffineRows:
        rows = self.read(node)
        if node.shape == shape:
            return rows
        return rows.take(np.broadcast_to(np.arange(node.size).reshape(node.shape), shape).ravel())

    def _arranged(self, node: Any) -> AffineRows:
        """The atom is run on the numbers of its arguments' entries, with 0 for an entry that is 0."""
        pool = AffineRows.stacked(
            [AffineRows.of_constant(Ball.exact([0.0])), *(self.read(arg) for arg in node.args)]
        )
        starts = np.cumsum([1, *(arg.size for arg in node.args)])
        numbers = [np.arange(arg.size).reshape(arg.shape) + starts[k] for k, arg in enumerate(node.args)]
        return pool.take(in_c_order(node.numeric(numbers), node.shape).astype(np.intp))


def in_c_order(value: Any, shape: tuple[int, ...]) -> Vector:
    """A value of CVXPY's, which may be sparse or lack an axis, with one entry for each of `shape`."""
    array = np.asarray(dense(value) if sp.issparse(value) else value, dtype=float)
    return (array if array.size == math.prod(shape) else np.broadcast_to(array, shape)).ravel()


def generic_point(size: int) -> Vector:
    """A fixed point with no pattern, at which affine functions that differ take different values."""
    return np.sin(np.arange(1.0, size + 1) ** 2)


def _matrix_of(node: Any) -> Matrix:
    """The matrix of a linear atom, over the entries of its arguments that are not constant."""
    if isinstance(node, atoms.Sum) and node.size == 1:
        return np.ones((1, node.args[0].size))
    if type(node) is atoms.MulExpression:
        left, right = node.args
        if left.is_constant() and right.ndim == 1 and left.ndim <= 2:
            return _two_dimensional(left.value)
        if right.is_constant() and left.ndim == 1 and right.ndim <= 2:
            return _two_dimensional(right.value.T)
    args = [arg if arg.is_constant() else cp.Variable(arg.shape) for arg in node.args]
    varying = [arg for arg in args if not arg.is_constant()]
    for variable in varying:
        variable.value = np.zeros(variable.shape)
    gradients = node.copy(args).grad
    blocks = [sp.csr_array(_two_dimensional(gradients[v]))[_c_order(v.shape)] for v in varying]
    return sp.csr_array(sp.vstack(blocks).T)[_c_order(node.shape)]


def _index_type(largest: int) -> type:
    return np.int32 if largest < 2**31 else np.int64


def _compressed(matrix: Matrix) -> sp.csr_array:
    """A dense matrix keeps its zeros, which is quicker than finding them. A product drops them."""
    if sp.issparse(matrix):
        return sp.csr_array(matrix)
    (n, d), index = matrix.shape, _index_type(matrix.size)
    columns, starts = np.tile(np.arange(d, dtype=index), n), np.arange(n + 1, dtype=index) * d
    return sp.csr_array((matrix.ravel(), columns, starts), shape=(n, d))


def _two_dimensional(value: Any) -> Matrix:
    return sp.csr_array(value.reshape(-1, value.shape[-1])) if sp.issparse(value) else np.atleast_2d(value)


def _c_order(shape: tuple[int, ...]) -> Index:
    """For each entry in C order, its number in CVXPY's Fortran order."""
    return np.arange(math.prod(shape)).reshape(shape, order="F").ravel()
