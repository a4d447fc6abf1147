"""Where a declaration multiplies by the data: the scores X w, and combinations of the rows."""

from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.certify.exact.decimals import given_points
from marginqp.certify.exact.reading.tracing import ExactTrace
from marginqp.core.arrays import Index, Vector, dense
from marginqp.declare import internals as atoms
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import rows_of_data


class DataProducts:
    def __init__(self, model: Symbols, trace: ExactTrace) -> None:
        self.model, self.trace = model, trace

    def points(self, rows: Any = slice(None)) -> Any:
        """Exactly."""
        sample = self.model.sample
        return self.trace.numbers.many(dense(given_points(sample.data)[sample.rows[rows]]))

    def of_matrix(self, node: Any, transposed: bool = False) -> tuple[Index, Vector] | None:
        """The rows of X and their signs, if that is exactly what a constant holds."""
        sample = self.model.sample
        if not (self.model.uses("X") and isinstance(node, cp.Constant) and node.ndim == 2):
            return None
        found = rows_of_data(node.value.T if transposed else node.value, sample.features, sample.y)
        if found is None:
            return None
        rows = np.arange(sample.n) if found[0] is None else found[0]
        signs, twin = found[1] * np.ones(len(rows)), getattr(self.trace.value_of(node), "twin", None)
        if twin is not None:
            twin = twin.T if transposed else twin
            if not (twin == self.points(rows) * signs.astype(int)[:, None]).all():
                return None
        return rows, signs

    def coefficients(self, node: Any) -> Any:
        """An expression for c, if the node is sum_i c_i phi(x_i). Otherwise None."""
        model = self.model
        if node.shape != (model.width,) or node.is_constant():
            return None
        if isinstance(node, cp.Variable):
            return next(
                (cp.multiply(model.sample.y, a) for a, result in model.combinations if result is node), None
            )
        if isinstance(node, atoms.AddExpression | atoms.NegExpression):
            parts = list(map(self.coefficients, node.args))
            if any(part is None for part in parts):
                return None
            return sum(parts[1:], parts[0]) if isinstance(node, atoms.AddExpression) else -parts[0]
        if not isinstance(node, atoms.MulExpression | atoms.DivExpression | cp.multiply):
            return None
        factor, arg = node.args if node.args[0].is_constant() else node.args[::-1]
        if isinstance(node, atoms.DivExpression | cp.multiply):
            factor, inner = (
                factor.args[0] if isinstance(factor, atoms.Promote) else factor,
                self.coefficients(arg),
            )
            if inner is None or factor.size > 1:
                return None
            return inner / factor if isinstance(node, atoms.DivExpression) else cp.multiply(factor, inner)
        found = self.of_matrix(factor, factor is node.args[0]) if arg.shape == (model.n,) else None
        return None if found is None else cp.multiply(found[1], arg)

    def dual_combination(self, problem: cp.Problem) -> tuple[Any, Any] | None:
        """The one combination of the rows in a declared dual, and its coefficients. Otherwise None."""
        model, found, seen = self.model, [], set()
        if not (model.combinations or model.uses("X")):
            return None
        waiting = [
            problem.objective.expr,
            *(arg for constraint in problem.constraints for arg in constraint.args),
        ]
        while waiting:
            if id(node := waiting.pop()) in seen:
                continue
            seen.add(id(node))
            if node is model.leaf("w") or node is model.leaf("margins"):
                return None
            if (c := self.coefficients(node)) is not None:
                found.append((node, c))
            waiting += node.args if c is None else c.variables()
        combined = [result for _, result in model.combinations]
        if len(found) != 1 or any(
            variable is result for variable in found[0][1].variables() for result in combined
        ):
            return None
        return found[0]
