"""A declaration's expression tree as a `Form`.

A piecewise linear atom gets unknowns that bound it, which CVXPY's rules of convexity make sound. A curved
atom gets an unknown that stands for its value, and becomes a term once its price in the objective is known.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from flint import fmpq

from marginqp.certify.exact.arithmetic import ONE, Rational, rational
from marginqp.certify.exact.decimals import given_points
from marginqp.certify.exact.reading.affine import Affine, Exact, filled, quotient, totals
from marginqp.certify.exact.reading.form import ENTROPY, Form, Losses, NotCoveredError, empty_form
from marginqp.certify.exact.reading.tracing import Trace, traced_source
from marginqp.core.arrays import Index, dense
from marginqp.declare import internals as atoms
from marginqp.declare.convexity import text_of
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import arrangement, destinations, flat, numbered, rows_of_data

#: Past this many coefficients, a sum that is copied into every row gets an unknown of its own.
_MOST_COPIED = 100_000
#: An affine atom with no rule here is read by evaluating it on each unit vector.
_MOST_PROBED = 2000


def refused(node: Any, why: str) -> NotCoveredError:
    return NotCoveredError(f"{text_of(node)} {why}")


class Reader:
    """`sense` times the declared objective is the objective of `form`."""

    def __init__(self, problem: cp.Problem, model: Symbols, trace: Trace, lengths: bool) -> None:
        """With `lengths`, the Euclidean norm of w may be the objective, or be held in a ball."""
        self.model, self.trace, self.lengths = model, trace, lengths
        self.n, self.width = int(model.n), model.width
        self.count = self.n + self.width
        self.y = trace.numbers.many(model.sample.y)
        #: Each variable with its entries' columns, by its id.
        self.variables: dict[int, tuple[cp.Variable, Index]] = {}
        #: The c of sum_i c_i phi(x_i), in a declared dual. That sum then has the columns of w.
        self.combination: Affine | None = None
        #: The unknown that stands for |w|.
        self.length: int | None = None
        self._known: dict[int, tuple[Any, Affine]] = {}
        self._blocks: list[tuple[Affine, Losses]] = []
        self._curved: list[tuple[Any, Index, Callable[[Exact], None]]] = []
        self._ridge: Rational = 0 * ONE
        used = {variable.id for variable in problem.variables()}
        sums = [result for _, result in model.combinations if result.id in used]
        primal = any(leaf is not None and leaf.id in used for leaf in map(model.leaf, ("w", "margins")))
        self._one_sum = len(sums) == 1 and not primal

        self.sense = 1 if isinstance(problem.objective, cp.Minimize) else -1
        objective = self.value(problem.objective.expr).times(filled(1, self.sense))
        for constraint in problem.constraints:
            self._constrain(constraint)
        self.form = self._priced(objective)

    def _priced(self, objective: Affine) -> Form:
        form = empty_form(self.n, self.width, totals(objective.columns, objective.values, self.count))
        form.constant += objective.constant[0]
        form.add(self._blocks)
        form.s, self._blocks = form.s.compact(), []
        for node, columns, include in reversed(self._curved):
            self._undo_epigraph(form, node, columns)
            prices, form.cost[columns] = form.cost[columns], 0
            include(prices)
            form.add([(s.compact(), losses) for s, losses in self._blocks])
            self._blocks = []
        form.ridge = self._ridge
        return form

    def _undo_epigraph(self, form: Form, node: Any, columns: Index) -> None:
        """A constraint on a curved atom is a price on it, if a slack with no other use takes it up."""
        s = form.s
        terms = np.unique(s.rows[np.isin(s.columns, columns)])
        if not len(terms):
            return
        curved = np.concatenate([each for _, each, _ in self._curved])
        free = (form.uses[s.columns] == 1) & (s.columns >= form.first_scalar) & ~np.isin(s.columns, curved)
        slacks = s.only(free & np.isin(s.rows, terms))
        prices = quotient(-form.cost[slacks.columns], slacks.values)
        if not (
            np.array_equal(slacks.rows, terms) and form.losses.inequality[terms].all() and (prices >= 0).all()
        ):
            raise refused(node, "is curved, and stands in a constraint or inside another loss")
        form.add_cost(terms, prices)
        form.drop(terms)

    def _new(self, size: int) -> Index:
        self.count += size
        return np.arange(self.count - size, self.count)

    def _require(self, s: Affine, equal: bool = False) -> None:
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

    def value(self, node: Any) -> Affine:
        if id(node) not in self._known:  # the node is kept, so that its id is not given to another
            self._known[id(node)] = node, self._read(node)
        return self._known[id(node)][1]

    def _filled(self, arg: Any, shape: tuple[int, ...]) -> Affine:
        """Broadcast to a shape."""
        affine, size = self.value(arg), int(np.prod(shape))
        if affine.size == size:
            return affine
        if affine.size == 1 and len(affine.rows) > 2 and len(affine.rows) * size > _MOST_COPIED:
            own = Affine.unknowns(self._new(1))
            self._require(affine.minus(own), equal=True)
            affine = own
        return affine.take(flat(np.broadcast_to(numbered(arg), shape)))

    def _numbers(self, node: Any, shape: tuple[int, ...]) -> Exact:
        return self._filled(node, shape).constant

    def _read(self, node: Any) -> Affine:
        if node.is_complex():
            raise refused(node, "is complex")
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if node.is_constant() and not (node.args and isinstance(node, atoms.AffAtom)):
            if (
                node.value is None
                or not np.isfinite(
                    value := dense(node.value) if sp.issparse(node.value) else node.value
                ).all()
            ):
                raise refused(node, "has no finite value")
            return Affine.fixed(flat(self.trace.exact(value)))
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
            total = Affine.fixed(filled(node.size))
            for arg, (entries, present) in zip(node.args, arrangement(node), strict=True):
                places = np.flatnonzero(np.broadcast_to(present, node.size))
                total = total.plus(self.value(arg).take(entries[places]).summed(places, node.size))
            return total
        if atoms.is_identity(node):
            return self.value(node.args[0])
        return self._probed(node) if isinstance(node, atoms.AffAtom) else self._atom(node)

    def _variable(self, variable: cp.Variable) -> Affine:
        model = self.model
        if variable is model.leaf("margins"):
            scores = Affine.unknowns(np.arange(self.n))
            return (scores.plus(self._filled(model.b, (self.n,))) if model.intercept else scores).times(
                self.y
            )
        for argument, result in model.combinations:
            if variable is result:
                return self._combined(self.value(argument).times(self.y), variable)
        if variable is model.leaf("w"):
            return Affine.unknowns(self.n + np.arange(variable.size))
        columns = self._new(variable.size)
        self.variables[variable.id] = variable, columns
        self._known[id(variable)] = variable, (entries := Affine.unknowns(columns))
        given = atoms.attributes_of(variable)
        if others := given - {"nonneg", "pos", "nonpos", "neg", "bounds", "symmetric"}:
            raise refused(variable, f"has the attribute {min(others)}")
        lower, upper = variable.bounds if "bounds" in given else (None, None)
        constraints = [variable >= 0] * bool(given & {"nonneg", "pos"}) + [variable <= 0] * bool(
            given & {"nonpos", "neg"}
        )
        constraints += [] if lower is None else [variable >= lower]
        constraints += [] if upper is None else [variable <= upper]
        constraints += [variable == cp.swapaxes(variable, -1, -2)] if "symmetric" in given else []
        for constraint in constraints:
            self._constrain(constraint)
        return entries

    def _combined(self, c: Affine, node: Any) -> Affine:
        if self._one_sum:
            self.combination = c.compact()
            return Affine.unknowns(self.n + np.arange(node.size))
        sample = self.model.sample
        if not sample.linear:
            raise NotCoveredError(
                "with a kernel, its rows must be combined in one m.gram_form or m.combination"
            )
        rows, columns, values = self._triplets(
            self.trace.traced(dense(given_points(sample.data)[sample.rows]))
        )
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

    def _product(self, node: Any) -> Affine:
        left, right = node.args
        if max(left.ndim, right.ndim) > 2:
            raise refused(node, "multiplies arrays of more than two dimensions")
        if (scores := self._scores(left, right)) is not None:
            return scores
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

    def _scores(self, left: Any, right: Any) -> Affine | None:
        """X w, or some of its rows with signs, as the scores: a proof then holds no copy of the data."""
        model, sample = self.model, self.model.sample
        if not (
            right is model.leaf("w") and model.uses("X") and isinstance(left, cp.Constant) and left.ndim == 2
        ):
            return None
        if (found := rows_of_data(left.value, model)) is None:
            return None
        rows = np.arange(self.n) if found[0] is None else found[0]
        signs = self.trace.numbers.many(np.broadcast_to(found[1], len(rows)))
        source = traced_source(left.value)
        if source is not None and source.twin is not None:
            points = self.trace.numbers.many(dense(given_points(sample.data)[sample.rows[rows]]))
            if not (source.twin == points * signs[:, None]).all():
                return None
        return Affine.unknowns(rows).times(signs)

    def _probed(self, node: Any) -> Affine:
        """An atom such as cumsum or trace, whose coefficients are whole numbers."""
        varying = [k for k, arg in enumerate(node.args) if not arg.is_constant()]
        if not varying:
            return Affine.fixed(flat(self.trace.exact(np.asarray(node.value))))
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

    def _larger(self, first: Affine, second: Affine) -> Affine:
        """max(p, q) = q + max(p - q, 0)"""
        if len(second.rows) > len(first.rows):
            first, second = second, first
        excess = Affine.unknowns(self._new(first.size))
        self._require(excess.negated())
        self._require(first.minus(second).minus(excess))
        return second.plus(excess)

    def _atom(self, node: Any) -> Affine:
        arg = node.args[0] if node.args else None
        if self.lengths and arg is self.model.leaf("w") and isinstance(node, atoms.Pnorm | cp.norm1):
            self.length = int(self._new(1)[0]) if self.length is None else self.length
            return Affine.unknowns(np.array([self.length]))
        if isinstance(node, cp.maximum | cp.minimum):
            signs = filled(node.size, 1 if isinstance(node, cp.maximum) else -1)
            largest, *others = (self._filled(each, node.shape).times(signs) for each in node.args)
            for other in others:
                largest = self._larger(largest, other)
            return largest.times(signs)
        if isinstance(node, cp.abs):
            return self._magnitude(arg)
        if isinstance(node, cp.norm1):
            return self._magnitude(arg).summed(destinations(node), node.size)
        if isinstance(node, cp.kl_div):
            return self.value(cp.rel_entr(*node.args) - node.args[0] + node.args[1])
        if (include := self._curve(node)) is not None:
            self._curved.append((node, columns := self._new(node.size), include))
            return Affine.unknowns(columns)
        if node.is_pwl() or isinstance(node, cp.max | cp.min | cp.norm_inf | cp.sum_largest):
            if (defined := atoms.as_cones(node, list(node.args))) is not None:
                for constraint in defined[1]:
                    self._constrain(constraint)
                return self.value(defined[0])
        raise refused(node, "is not linear or quadratic, nor a smooth loss of one number")

    def _magnitude(self, arg: Any) -> Affine:
        """An argument that is not affine has one sign."""
        value = self.value(arg)
        if arg.is_affine():
            return self._larger(value, value.negated())
        return value if arg.is_convex() else value.negated()

    def _curve(self, node: Any) -> Callable[[Exact], None] | None:
        """For a curved atom, the function that adds its terms at given prices."""
        arg = node.args[0]
        if atoms.is_square(node) and atoms.is_euclidean_norm(arg):
            return self._squares(arg.args[0], lambda prices: prices[destinations(arg)])
        if atoms.is_square(node):
            return self._squares(arg, lambda prices: prices)
        if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
            if not (divisor := self._numbers(node.args[1], ())[0] * ONE) > 0:
                raise refused(node, "divides by a number that is not positive")
            return self._squares(arg, lambda prices: (prices / divisor)[destinations(node)])
        if isinstance(node, atoms.QuadForm):
            sign = 1 if node.is_convex() else -1
            matrix = sign * self.value(node.args[1]).constant.reshape(arg.size, arg.size)
            pivots, factor = _as_squares((matrix + matrix.T) * fmpq(1, 2), node)
            rows, columns, values = self._triplets(factor)
            s = self.value(arg).take(columns).times(values).summed(rows, len(pivots))
            return lambda prices: self._quadratic(s, sign * prices[0] * pivots)
        if isinstance(node, atoms.HuberAtom):
            s, reach = self.value(arg), 2 * self._numbers(node.M, ())[0]
            return lambda prices: self._quadratic(s, prices, reach)
        if isinstance(node, atoms.Power) and (p := Fraction(repr(float(node.p.value)))) > 1:
            s = self.value(arg) if arg.is_convex() else self.value(arg).negated()
            if p % 2 and not arg.is_nonneg():
                raise refused(node, "is defined only where its argument is not negative")
            sides = [s, s.negated()] if arg.is_affine() and not arg.is_nonneg() else [s]
            return self._smooth(sides, f"power {p}", rational(p))
        if isinstance(node, cp.logistic | cp.exp):
            return self._smooth([self.value(arg)], "exp" if isinstance(node, cp.exp) else "logistic", 1)
        if isinstance(node, cp.entr):
            return self._smooth([self.value(arg)], ENTROPY, -1)
        if isinstance(node, cp.rel_entr) and node.args[1].is_constant():
            c = self._numbers(node.args[1], node.shape)
            return self._smooth([self._filled(arg, node.shape).times(ONE / c)], ENTROPY, c)
        return None

    def _squares(self, arg: Any, spread: Callable[[Exact], Exact]) -> Callable[[Exact], None]:
        s = self.value(arg)
        whole = isinstance(arg, cp.Variable) and np.array_equal(s.columns, self.n + np.arange(self.width))

        def include(prices: Exact) -> None:
            prices = spread(prices)
            if whole and (prices == prices[0]).all():
                self._ridge += 2 * prices[0]
            else:
                self._quadratic(s, prices)

        return include

    def _quadratic(self, s: Affine, prices: Exact, reach: Any = None) -> None:
        """price * s^2, with slopes of at most price * reach."""
        kept = np.flatnonzero(prices.astype(bool))
        upper = None if reach is None else prices[kept] * reach
        losses = Losses.of(len(kept), None if upper is None else -upper, upper, ONE / (2 * prices[kept]))
        self._blocks.append((s.take(kept), losses))

    def _smooth(self, sides: list[Affine], curve: str, factor: Any) -> Callable[[Exact], None]:
        def include(prices: Exact) -> None:
            kept = np.flatnonzero(prices.astype(bool))
            if curve == ENTROPY and len(kept) < len(prices):
                raise NotCoveredError("an entropy has the weight 0, and still limits its argument")
            for s in sides:
                self._blocks.append(
                    (s.take(kept), Losses.of(len(kept), curve=curve, weight=(prices * factor)[kept]))
                )

        return include


def _as_squares(matrix: Exact, node: Any) -> tuple[Exact, Exact]:
    """Positive d and rows L with matrix = L' diag(d) L, by symmetric elimination."""
    pivots, rows = [], []
    for j in range(len(matrix)):
        used = np.flatnonzero(matrix[j].astype(bool))
        if not len(used):
            continue
        if not (pivot := matrix[j, j]) > 0:
            raise refused(
                node, "has a matrix that is not exactly positive semidefinite (in a dual, use m.gram_form)"
            )
        pivots.append(pivot)
        rows.append(matrix[j] / pivot)
        matrix[np.ix_(used, used)] -= np.outer(matrix[j, used], rows[-1][used])
    return np.array(pivots, dtype=object), np.array(rows, dtype=object).reshape(len(rows), len(matrix))
