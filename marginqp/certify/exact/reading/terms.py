"""A declaration's expression tree as a `RationalForm`.

A piecewise linear atom gets unknowns that bound it, which CVXPY's rules of convexity make sound. A curved
atom gets an unknown that stands for its value, and becomes a term once its price in the objective is known.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from flint import fmpq

from marginqp.certify.exact.arithmetic import ONE, Rational, rational
from marginqp.certify.exact.curves import EXACT_CURVES
from marginqp.certify.exact.reading.affine import Exact, RationalAffine, filled, quotient, totals
from marginqp.certify.exact.reading.expressions import RationalExpressions, refused
from marginqp.certify.exact.reading.form import ENTROPY, Losses, NotCoveredError, RationalForm, empty_form
from marginqp.certify.exact.reading.tracing import ExactTrace
from marginqp.core.arrays import Index
from marginqp.declare import internals as atoms
from marginqp.declare.curves import curve_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.expressions import destinations


class RationalReader(RationalExpressions):
    """`sense` times the declared objective is the objective of `form`."""

    def __init__(self, problem: cp.Problem, model: Symbols, trace: ExactTrace, lengths: bool) -> None:
        """With `lengths`, the Euclidean norm of w may be the objective, or be bounded by a radius."""
        super().__init__(problem, model, trace)
        self.lengths = lengths
        #: The unknown that stands for |w|.
        self.length: int | None = None
        self._curved: list[tuple[Any, Index, Callable[[Exact], None]]] = []
        self._ridge: Rational = 0 * ONE

        self.sense = 1 if isinstance(problem.objective, cp.Minimize) else -1
        objective = self.value(problem.objective.expr).times(filled(1, self.sense))
        for constraint in problem.constraints:
            self._constrain(constraint)
        self.form = self._priced(objective)

    def _priced(self, objective: RationalAffine) -> RationalForm:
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

    def _undo_epigraph(self, form: RationalForm, node: Any, columns: Index) -> None:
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

    def _larger(self, first: RationalAffine, second: RationalAffine) -> RationalAffine:
        """max(p, q) = q + max(p - q, 0)"""
        if len(second.rows) > len(first.rows):
            first, second = second, first
        excess = RationalAffine.unknowns(self._new(first.size))
        self._require(excess.negated())
        self._require(first.minus(second).minus(excess))
        return second.plus(excess)

    def _atom(self, node: Any) -> RationalAffine:
        arg = node.args[0] if node.args else None
        if self.lengths and arg is self.model.leaf("w") and isinstance(node, atoms.Pnorm | cp.norm1):
            self.length = int(self._new(1)[0]) if self.length is None else self.length
            return RationalAffine.unknowns(np.array([self.length]))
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
            return RationalAffine.unknowns(columns)
        piecewise = node.is_pwl() or isinstance(node, cp.max | cp.min | cp.norm_inf | cp.sum_largest)
        if piecewise and (defined := atoms.as_cones(node, list(node.args))) is not None:
            for constraint in defined[1]:
                self._constrain(constraint)
            return self.value(defined[0])
        raise refused(node, "is not linear or quadratic, nor a smooth loss of one number")

    def _magnitude(self, arg: Any) -> RationalAffine:
        """An argument that is not affine has one sign."""
        value = self.value(arg)
        if arg.is_affine():
            return self._larger(value, value.negated())
        return value if arg.is_convex() else value.negated()

    def _curve(self, node: Any) -> Callable[[Exact], None] | None:
        """For a curved atom, the function that adds its terms at given prices."""
        arg = node.args[0]
        if (smooth := curve_at(node)) is not None and smooth[0].name in EXACT_CURVES:
            return self._smooth([self.value(smooth[1])], smooth[0].name, 1)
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
            if node.domain and not arg.is_nonneg():
                raise refused(node, "is defined only where its argument is not negative")
            sides = [s, s.negated()] if arg.is_affine() and not arg.is_nonneg() else [s]
            return self._smooth(sides, f"power {p}", rational(p))
        if isinstance(node, cp.entr):
            return self._smooth([self.value(arg)], ENTROPY, -1)
        if isinstance(node, cp.rel_entr) and node.args[1].is_constant():
            c = self._numbers(node.args[1], node.shape)
            return self._smooth([self._filled(arg, node.shape).times(ONE / c)], ENTROPY, c)
        return None

    def _squares(self, arg: Any, spread: Callable[[Exact], Exact]) -> Callable[[Exact], None]:
        s = self.value(arg)
        whole = arg is (self._dual[0] if self._dual else self.model.leaf("w"))

        def include(prices: Exact) -> None:
            prices = spread(prices)
            if whole and (prices == prices[0]).all():
                self._ridge += 2 * prices[0]
            else:
                self._quadratic(s, prices)

        return include

    def _quadratic(self, s: RationalAffine, prices: Exact, reach: Any = None) -> None:
        """price * s^2, with slopes of at most price * reach."""
        kept = np.flatnonzero(prices.astype(bool))
        upper = None if reach is None else prices[kept] * reach
        losses = Losses.of(len(kept), None if upper is None else -upper, upper, ONE / (2 * prices[kept]))
        self._blocks.append((s.take(kept), losses))

    def _smooth(self, sides: list[RationalAffine], curve: str, factor: Any) -> Callable[[Exact], None]:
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
