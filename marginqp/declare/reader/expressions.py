"""Affine CVXPY expressions as `Affine` values, with the scores and the combinations of rows recognised."""

import math
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Index, Matrix, Vector, dense, is_dense, scale_rows
from marginqp.declare import internals as atoms
from marginqp.declare.model import Symbols
from marginqp.declare.reader.affine import Affine, LinearPart, Unknowns, Unreadable, equal, is_array, some

#: This many rows rule out nearly every matrix that is not X, before all are compared.
_SAMPLED_ROWS = 16


class Expressions:
    """Reads the expressions of one declaration. `on_scalar` is called for each scalar that it brings in."""

    def __init__(self, model: Symbols, on_scalar: Callable[[Unknowns, Affine], None]) -> None:
        self.model, self.on_scalar = model, on_scalar
        self.scores = Unknowns("scores", model.n)
        #: By the id of the CVXPY variable.
        self.variables: dict[int, Unknowns] = {}
        self.combinations: list[Unknowns] = []
        self._known: dict[int, Affine] = {}
        self._scalars: dict[Affine, Unknowns] = {}

    def source(self, variable: cp.Variable) -> Unknowns:
        if variable.id not in self.variables:
            self.variables[variable.id] = Unknowns(variable.name(), variable.size, variable)
        return self.variables[variable.id]

    @property
    def w(self) -> Unknowns | None:
        return self.source(self.model.w) if self.model.uses("w") else None

    @property
    def b(self) -> Unknowns | None:
        return self.source(self.model.b) if self.model.intercept and self.model.uses("b") else None

    def affine(self, node: Any) -> Affine:
        if id(node) not in self._known:
            self._known[id(node)] = self._read(node)
        return self._known[id(node)]

    def broadcast(self, affine: Affine, node: Any, shape: tuple[int, ...]) -> Affine:
        """The value of `node`, repeated to fill `shape`."""
        size = math.prod(shape)
        if affine.size == size:
            return affine
        if affine.size > 1:
            return affine.take(flat(np.broadcast_to(numbered(node), shape)))
        if any(part.matrix is not None for part in affine.parts):
            # Copying a mean into every row would take n^2 numbers, so it gets a scalar of its own.
            if affine not in self._scalars:
                self._scalars[affine] = Unknowns("a sum", 1, node)
                self.on_scalar(self._scalars[affine], affine)
            return Affine(size, 0.0, (LinearPart(self._scalars[affine]),))
        if all(part.source.size == 1 for part in affine.parts):
            parts = tuple(LinearPart(part.source, np.asarray(part.factor).item()) for part in affine.parts)
            return Affine(size, np.asarray(affine.constant).item(), parts, affine.rounding)
        return affine.take(np.zeros(size, dtype=np.intp))

    def _read(self, node: Any) -> Affine:
        if isinstance(node, cp.Variable):
            return self._leaf(node)
        if node.is_constant():
            return Affine(node.size, constant(node, node.shape))
        if isinstance(node, atoms.AddExpression):
            total, *others = (self._filled(arg, node) for arg in node.args)
            for other in others:
                total = total.plus(other)
            return total
        if isinstance(node, atoms.NegExpression):
            return self.affine(node.args[0]).times(-1.0)
        if (scaling := scaling_of(node)) is not None:
            arg, factor, divisor = scaling
            filled = self._filled(arg, node)
            return filled.times(factor) if divisor is None else filled.over(divisor)
        if isinstance(node, atoms.MulExpression):
            return self._product(node)
        if isinstance(node, atoms.Promote):
            return self._filled(node.args[0], node)
        if isinstance(node, atoms.Sum):
            return self.affine(node.args[0]).after(summation(node))
        if isinstance(node, atoms.ARRANGING):
            total = Affine(node.size)
            for arg, (entries, present) in zip(node.args, arrangement(node), strict=True):
                total = total.plus(self.affine(arg).take(entries).times(present))
            return total
        if atoms.is_identity(node):
            return self.affine(node.args[0])
        raise Unreadable(node, "is not a sum of multiples of the variables")

    def _filled(self, arg: Any, node: Any) -> Affine:
        return self.broadcast(self.affine(arg), arg, node.shape)

    def _leaf(self, variable: cp.Variable) -> Affine:
        model = self.model
        if variable is model.leaf("margins"):
            sources = [self.scores, self.source(model.b)] if model.intercept else [self.scores]
            return Affine(model.n, 0.0, tuple(LinearPart(source, model.y) for source in sources))
        for argument, combination in model.combinations:
            if variable is combination:
                return self._combination(self.affine(argument).times(model.y), variable)
        return Affine.of(self.source(variable))

    def _combination(self, coefficients: Affine, node: Any) -> Affine:
        self.combinations.append(Unknowns("combination", node.size, node, coefficients))
        return Affine.of(self.combinations[-1])

    def _product(self, node: Any) -> Affine:
        if self.model.view and self.model.view.uses("X") and (by_class := self._class_product(node)):
            return by_class
        arg, matrix = product_of(node)
        inner, model = self.affine(arg), self.model
        if model.uses("X"):
            whole = len(inner.parts) == 1 and inner.parts[0].entrywise and not is_array(inner.parts[0].factor)
            of_w = whole and inner.parts[0].source is self.w and not some(inner.constant)
            found = rows_of_data(matrix if of_w else matrix.T, model.X, model.y)
            if found is not None:
                rows, signs = found
                if of_w:  # X @ w
                    scores = LinearPart(self.scores, signs * inner.parts[0].factor, rows)
                    return Affine(node.size, 0.0, (scores,))
                if rows is None:  # X.T @ coefficients
                    return self._combination(inner.times(signs), node)
        return inner.after(matrix)

    def _class_product(self, node: Any) -> Affine | None:
        """With many classes: X times some columns of w, or X' times n x k coefficients."""
        (left, right), view = node.args, self.model.view
        if not left.is_constant() or left.ndim != 2:
            return None
        matrix, inner, (n, d) = _value(left), self.affine(right), view.X.shape

        def is_X(matrix: Matrix) -> bool:
            alike = matrix.shape == (n, d) and is_dense(matrix) == is_dense(view.X)
            return alike and _equal_rows(matrix, view.X, 1.0)

        if not inner.holds(self.w):
            return self._combination(inner, node) if right.shape == (n, view.k) and is_X(matrix.T) else None
        (part, *others), size = inner.parts, inner.size
        of_w_alone = not (others or part.matrix is not None or is_array(part.factor) or some(inner.constant))
        if not (of_w_alone and is_X(matrix)):
            return None
        classes = part.columns(size)[::d, None] // d
        if not equal(part.columns(size), (classes * d + np.arange(d)).ravel()):
            return None
        points = (classes * n + np.arange(n)).ravel()
        return Affine(node.size, 0.0, (LinearPart(self.scores, part.factor, points),))


def rows_of_data(matrix: Matrix, X: Matrix, y: Vector) -> tuple[Index | None, Any] | None:
    """(rows, signs), if the matrix is X or the rows of one class, each times +-1 or +-y. None is all rows."""
    if matrix.shape[1] != X.shape[1]:
        return None
    for rows in (None, np.flatnonzero(y > 0), np.flatnonzero(y < 0)):
        if matrix.shape[0] != (len(y) if rows is None else len(rows)):
            continue
        own, labels = (X, y) if rows is None else (X[rows], y[rows])
        if is_dense(own) != is_dense(matrix):
            own, matrix = dense(own), dense(matrix)
        for signs in (1.0, labels, -labels, -1.0):
            if _equal_rows(matrix, own, signs):
                return rows, signs
    return None


def _equal_rows(matrix: Matrix, X: Matrix, signs: Any) -> bool:
    if not is_dense(X):
        return not (matrix != (scale_rows(X, signs) if is_array(signs) else signs * X)).nnz
    few = slice(None, None, 1 + len(X) // _SAMPLED_ROWS)
    if not equal(matrix[few], X[few] * (signs[few, None] if is_array(signs) else signs)):
        return False
    return equal(matrix, scale_rows(X, signs) if is_array(signs) else X if signs > 0 else -X)


def constant(node: Any, shape: tuple[int, ...]) -> Any:
    """A constant's entries when broadcast to `shape`, or one number that stands for all."""
    while isinstance(node, atoms.Promote):
        node = node.args[0]
    value = _value(node)
    return float(value.item()) if value.size == 1 else flat(np.broadcast_to(dense(value), shape))


def _value(node: Any) -> Matrix:
    value = node.value
    if value is None or np.iscomplexobj(value):
        raise Unreadable(node, "has no real value")
    if not sp.issparse(value):
        return np.asarray(value, dtype=float)
    return value if value.shape[0] * value.shape[1] > 1 else dense(value)


def scaling_of(node: Any) -> tuple[Any, Any, Any] | None:
    """(expression, factor, None) or (expression, None, divisor), if the node scales entry by entry."""
    if isinstance(node, atoms.DivExpression) and node.args[1].is_constant():
        return node.args[0], None, constant(node.args[1], node.shape)
    if isinstance(node, cp.multiply):
        factor, arg = node.args if node.args[0].is_constant() else node.args[::-1]
        return arg, constant(factor, node.shape), None
    return None


def product_of(node: Any) -> tuple[Any, Matrix]:
    """(expression, matrix), where the entries of the node are matrix @ the entries of the expression."""
    left, right = node.args
    if max(left.ndim, right.ndim) > 2:
        raise Unreadable(node, "multiplies arrays of more than two dimensions")
    if left.is_constant():
        arg, matrix = right, _value(left)
        matrix, copies = matrix.reshape(1, -1) if left.ndim < 2 else matrix, right.shape[1:]
    else:
        arg, matrix = left, _value(right)
        matrix, copies = matrix.reshape(1, -1) if right.ndim < 2 else matrix.T, left.shape[:-1]
    if copies and copies[0] > 1:
        identity = sp.eye_array(copies[0])
        matrix = sp.kron(identity, matrix) if arg is right else sp.kron(matrix, identity)
    return arg, matrix if is_dense(matrix) else sp.csr_array(matrix)


def summation(node: Any) -> Matrix:
    """The matrix of a `cp.sum`."""
    size = node.args[0].size
    if node.size == 1:
        return np.ones((1, size))
    return sp.csr_array((np.ones(size), (destinations(node), np.arange(size))), shape=(node.size, size))


def destinations(node: Any) -> Index:
    """For a reduction along axes, the entry of the result that each entry of its argument goes to."""
    shape, axes = node.args[0].shape, node.axis
    if node.size == 1:
        return np.zeros(node.args[0].size, dtype=np.intp)
    kept = np.zeros(shape, dtype=bool).any(axis=axes, keepdims=True).shape
    return flat(np.broadcast_to(np.arange(node.size).reshape(kept, order="F"), shape))


def arrangement(node: Any) -> list[tuple[Index, Any]]:
    """For each argument of an arranging atom: the entry that each entry takes, and 1 where one does."""
    starts = np.cumsum([1, *(arg.size for arg in node.args)])
    numbers = node.numeric([numbered(arg) + start for arg, start in zip(node.args, starts, strict=False)])
    numbers = flat(np.asarray(dense(numbers) if sp.issparse(numbers) else numbers)).astype(np.intp)
    found: list[tuple[Index, Any]] = []
    for arg, start in zip(node.args, starts, strict=False):
        present = (numbers >= start) & (numbers < start + arg.size)
        found.append(((numbers - start) * present, 1.0 if present.all() else present.astype(float)))
    return found


def numbered(node: Any) -> Index:
    """In the node's shape, the place of each entry."""
    return np.arange(node.size).reshape(node.shape, order="F")


def flat(values: Any) -> Any:
    return values.ravel(order="F")
