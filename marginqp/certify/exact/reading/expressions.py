"""CVXPY's affine expressions and linear constraints, with rational coefficients."""

from abc import ABC, abstractmethod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.certify.exact.reading.affine import Exact, RationalAffine, filled, quotient
from marginqp.certify.exact.reading.form import Losses, NotCoveredError
from marginqp.certify.exact.reading.rows import DataProducts
from marginqp.certify.exact.reading.tracing import ExactTrace
from marginqp.core.arrays import Index, dense
from marginqp.declare import internals as atoms
from marginqp.declare.convexity import text_of
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import arrangement, destinations, flat, numbered

#: Past this many coefficients, a sum that is copied into every row gets an unknown of its own.
_MOST_COPIED = 100_000
#: An affine atom with no rule here is read by evaluating it on each unit vector.
_MOST_PROBED = 2000


def refused(node: Any, why: str) -> NotCoveredError:
    return NotCoveredError(f"{text_of(node)} {why}")


class RationalExpressions(ABC):
    """The unknowns are numbered as in a `RationalForm`."""

    def __init__(self, problem: cp.Problem, model: Symbols, trace: ExactTrace) -> None:
        self.model, self.trace, self._rows = model, trace, DataProducts(model, trace)
        self.n, self.width = int(model.n), model.width
        self.count = self.n + self.width
        self.y = trace.numbers.many(model.sample.y)
        #: Each variable with its entries' columns, by its id.
        self.variables: dict[int, tuple[cp.Variable, Index]] = {}
        #: The c of sum_i c_i phi(x_i), in a declared dual. That sum then has the columns of w.
        self.combination: RationalAffine | None = None
        self._dual = self._rows.dual_combination(problem)
        self._known: dict[int, tuple[Any, RationalAffine]] = {}
        self._blocks: list[tuple[RationalAffine, Losses]] = []

    @abstractmethod
    def _atom(self, node: Any) -> RationalAffine:
        """What stands for an atom that is not affine."""

    def _new(self, size: int) -> Index:
        self.count += size
        return np.arange(self.count - size, self.count)

    def _require(self, s: RationalAffine, equal: bool = False) -> None:
        """s <= 0, or s = 0."""
        self._blocks.append((s, Losses.of(s.size, None if equal else 0)))

    def _constrain(self, constraint: Any) -> None:
        if (sides := atoms.sides_of(constraint)) is None:
            raise refused(constraint, "is a cone")
        binding, parts = np.ones(constraint.size, dtype=bool), []
        for side, loose in zip(sides, (-np.inf, np.inf), strict=True):
            if (
                side.is_constant()
                and np.isinf(values := dense(side.value) if sp.issparse(side.value) else side.value).any()
            ):
                if isinstance(constraint, atoms.EQUALITIES) or (values == -loose).any():
                    raise refused(constraint, "cannot hold")
                binding &= flat(np.broadcast_to(values != loose, constraint.shape))
                side = cp.Constant(np.where(values == loose, 0.0, values))
            parts.append(self._filled(side, constraint.shape))
        s = parts[0].minus(parts[1])
        self._require(
            s if binding.all() else s.take(np.flatnonzero(binding)), isinstance(constraint, atoms.EQUALITIES)
        )

    def value(self, node: Any) -> RationalAffine:
        if id(node) not in self._known:  # the node is kept, so that its id is not given to another
            self._known[id(node)] = node, self._read(node)
        return self._known[id(node)][1]

    def _filled(self, arg: Any, shape: tuple[int, ...]) -> RationalAffine:
        """Broadcast to a shape."""
        affine, size = self.value(arg), int(np.prod(shape))
        if affine.size == size:
            return affine
        if affine.size == 1 and len(affine.rows) > 2 and len(affine.rows) * size > _MOST_COPIED:
            own = RationalAffine.unknowns(self._new(1))
            self._require(affine.minus(own), equal=True)
            affine = own
        return affine.take(flat(np.broadcast_to(numbered(arg), shape)))

    def _numbers(self, node: Any, shape: tuple[int, ...]) -> Exact:
        return self._filled(node, shape).constant

    def _read(self, node: Any) -> RationalAffine:
        if node.is_complex():
            raise refused(node, "is complex")
        if self._dual and node is self._dual[0]:
            self.combination = self.value(self._dual[1]).compact()
            return RationalAffine.unknowns(self.n + np.arange(node.size))
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if node.is_constant() and not (node.args and isinstance(node, atoms.AffAtom)):
            value = dense(node.value) if sp.issparse(node.value) else self.trace.value_of(node)
            if value is None or not np.isfinite(value).all():
                raise refused(node, "has no finite value")
            return RationalAffine.fixed(flat(self.trace.exact(value)))
        if isinstance(node, atoms.AddExpression):
            total, *others = (self._filled(arg, node.shape) for arg in node.args)
            for other in others:
                total = total.plus(other)
            return total
        if isinstance(node, atoms.NegExpression):
            return self.value(node.args[0]).negated()
        if isinstance(node, atoms.DivExpression):
            divisors = self._numbers(node.args[1], node.shape)
            return self._filled(node.args[0], node.shape).times(quotient(filled(node.size, 1), divisors))
        if isinstance(node, cp.multiply):
            factor, arg = node.args if node.args[0].is_constant() else node.args[::-1]
            return self._filled(arg, node.shape).times(self._numbers(factor, node.shape))
        if isinstance(node, atoms.MulExpression):
            return self._product(node)
        if isinstance(node, atoms.Promote):
            return self._filled(node.args[0], node.shape)
        if isinstance(node, atoms.Sum):
            return self.value(node.args[0]).summed(destinations(node), node.size)
        if isinstance(node, atoms.ARRANGING):
            total = RationalAffine.fixed(filled(node.size))
            for arg, (entries, present) in zip(node.args, arrangement(node), strict=True):
                places = np.flatnonzero(np.broadcast_to(present, node.size))
                total = total.plus(self.value(arg).take(entries[places]).summed(places, node.size))
            return total
        if atoms.is_identity(node):
            return self.value(node.args[0])
        return self._probed(node) if isinstance(node, atoms.AffAtom) else self._atom(node)

    def _variable(self, variable: cp.Variable) -> RationalAffine:
        model = self.model
        if variable is model.leaf("margins"):
            scores = RationalAffine.unknowns(np.arange(self.n))
            return (scores.plus(self._filled(model.b, (self.n,))) if model.intercept else scores).times(
                self.y
            )
        for argument, result in model.combinations:
            if variable is result:
                return self._combined(self.value(argument).times(self.y), variable)
        if variable is model.leaf("w"):
            return RationalAffine.unknowns(self.n + np.arange(variable.size))
        columns = self._new(variable.size)
        self.variables[variable.id] = variable, columns
        self._known[id(variable)] = variable, (entries := RationalAffine.unknowns(columns))
        given = atoms.attributes_of(variable)
        if others := given - {"nonneg", "pos", "nonpos", "neg", "bounds", "symmetric"}:
            raise refused(variable, f"has the attribute {min(others)}")
        lower, upper = variable.bounds if "bounds" in given else (None, None)
        constraints = [variable >= 0] if given & {"nonneg", "pos"} else []
        constraints += [variable <= 0] if given & {"nonpos", "neg"} else []
        constraints += [] if lower is None else [variable >= lower]
        constraints += [] if upper is None else [variable <= upper]
        constraints += [variable == cp.swapaxes(variable, -1, -2)] if "symmetric" in given else []
        for constraint in constraints:
            self._constrain(constraint)
        return entries

    def _combined(self, c: RationalAffine, node: Any) -> RationalAffine:
        """sum_i c_i x_i written out, where it is not the one combination of a dual."""
        if not self.model.sample.linear:
            raise NotCoveredError("with a kernel, it must combine the rows once, and not hold w as well")
        rows, columns, values = self._triplets(self._rows.points())
        return c.take(rows).times(values).summed(columns, node.size)

    def _triplets(self, matrix: Any) -> tuple[Index, Index, Exact]:
        if sp.issparse(matrix):
            listed = sp.coo_array(matrix)
            return listed.row.astype(np.intp), listed.col.astype(np.intp), self.trace.exact(listed.data)
        exact = matrix if matrix.dtype == object else self.trace.exact(matrix)
        rows, columns = np.nonzero(exact.astype(bool))
        return rows, columns, exact[rows, columns]

    def _matrix(self, node: Any, shape: tuple[int, int]) -> tuple[Index, Index, Exact]:
        if not node.args and sp.issparse(node.value):
            return self._triplets(node.value.reshape(shape))
        return self._triplets(self.value(node).constant.reshape(shape, order="F"))

    def _product(self, node: Any) -> RationalAffine:
        left, right = node.args
        if max(left.ndim, right.ndim) > 2:
            raise refused(node, "multiplies arrays of more than two dimensions")
        if right is self.model.leaf("w") and (found := self._rows.of_matrix(left)) is not None:
            rows, signs = found  # read as scores, so that a proof holds no copy of X
            return RationalAffine.unknowns(rows).times(self.trace.numbers.many(signs))
        height, copies = left.shape[0] if left.ndim == 2 else 1, right.shape[1] if right.ndim == 2 else 1
        inner = left.size // height
        if left.is_constant():
            i, k, values = self._matrix(left, (height, inner))
            j = np.arange(copies)[:, None]
            arg, sources = right, k + inner * j
        else:
            k, j, values = self._matrix(right, (inner, copies))
            i = np.arange(height)[:, None]
            arg, sources = left, i + height * k
        products = self.value(arg).take(sources.ravel()).times(np.tile(values, len(sources)))
        total = products.summed((i + height * j).ravel(), node.size)
        return total.compact() if len(products.rows) > products.size else total

    def _probed(self, node: Any) -> RationalAffine:
        """An atom such as cumsum or trace, whose coefficients are whole numbers."""
        varying = [k for k, arg in enumerate(node.args) if not arg.is_constant()]
        if not varying:
            return RationalAffine.fixed(flat(self.trace.exact(np.asarray(node.value))))
        arg = node.args[varying[0]]
        if varying[1:] or arg.size > _MOST_PROBED:
            raise refused(node, "is an affine atom that a proof cannot read")
        images = [
            node.numeric(
                [unit.reshape(arg.shape, order="F") if each is arg else each.value for each in node.args]
            )
            for unit in np.eye(arg.size)
        ]
        sources, places, values = self._triplets(np.array([flat(np.asarray(image)) for image in images]))
        return self.value(arg).take(sources).times(values).summed(places, node.size)
