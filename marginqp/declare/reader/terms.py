"""A declaration as a sum of terms: losses of affine functions, with each constraint as an infinite loss.

The objective is walked from the top with the weight that each entry has in the total, so that sums, products
and constant factors leave no trace. CVXPY has found the problem convex, so each atom is used where it is
monotone.
"""

import math
import weakref
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import dense
from marginqp.declare import internals as atoms
from marginqp.declare.curves import curve_at
from marginqp.declare.model import Symbols
from marginqp.declare.reader.affine import (
    Affine,
    Unknowns,
    Unreadable,
    every,
    is_array,
    some,
    sources_of,
    spread,
)
from marginqp.declare.reader.envelope import LINEAR, LossTerm, largest, of_largest, weighted
from marginqp.declare.reader.expressions import (
    Expressions,
    arrangement,
    constant,
    destinations,
    flat,
    numbered,
    product_of,
    scaling_of,
)
from marginqp.problem.losses import (
    AT_MOST_ZERO,
    SQUARE,
    ZERO,
    PositivePower,
    Quadratic,
    Smooth,
    entries_at,
)

#: A sum of maxima has a piece for each choice among them, so their number is limited.
_MOST_PIECES = 8
#: The atoms that take the largest of an expression's entries, with the signs of the entries that they take.
_REDUCTIONS = {cp.max: (1.0,), cp.min: (-1.0,), cp.norm_inf: (1.0, -1.0)}


@dataclass(frozen=True, eq=False)
class EntropyTerm:
    """weight * s log(s): the conjugate of a smooth loss, which only a dual holds."""

    weight: Any = 1.0

    def times(self, weight: Any) -> "EntropyTerm":
        return EntropyTerm(self.weight * weight)

    def take(self, entries: Any) -> "EntropyTerm":
        return EntropyTerm(entries_at(self.weight, entries))


@dataclass(frozen=True, eq=False)
class NormTerm:
    """weight * |argument| in the objective, or the constraint |argument| <= radius."""

    argument: Affine
    node: Any
    weight: float = 0.0
    radius: float | None = None


class Terms:
    """`sense` times the declared objective is `linear`, plus the terms and the norms."""

    def __init__(self, problem: cp.Problem, model: Symbols) -> None:
        # A cycle of references would keep the data set in memory until the next collection.
        self.problem, self.expressions = (
            problem,
            Expressions(model, partial(Terms._define_scalar, weakref.proxy(self))),
        )
        self.sense = 1.0 if isinstance(problem.objective, cp.Minimize) else -1.0
        self.classes = model.sample.copies > 1
        self.terms: list[LossTerm] = []
        self.norms: list[NormTerm] = []
        self.linear = Affine(1)
        #: The magnitudes that were added up in the constant of `linear`.
        self.constants = 0.0
        #: Unknowns that are the largest of some pieces at an optimum. Each may hold those after it.
        #: One with several entries equals its one piece.
        self.defined: list[tuple[Unknowns, list[Affine]]] = []
        #: The scalars that the reading brought in, which are no variables of the user's.
        self.auxiliary: list[Unknowns] = []
        #: Slacks that equal a CVXPY expression at an optimum.
        self.epigraphs: list[tuple[Unknowns, Any]] = []
        self._add(problem.objective.expr, self.sense)
        curved = [constraint for constraint in problem.constraints if not self._constrain(constraint)]
        for constraint in curved:
            self._epigraph(constraint)
        for slack, expression in self.epigraphs:
            if self.linear.holds(slack) or slack in self.held():
                raise Unreadable(expression, "is bounded by a variable that has other uses")
        for source in list(self.expressions.variables.values()):
            self._attributes(source)

    def held(self) -> list[Unknowns]:
        """The unknowns that some term or norm holds."""
        return sources_of([term.argument for term in self.terms] + [norm.argument for norm in self.norms])

    def require_accurate(self) -> None:
        for term in self.terms:
            if not term.argument.accurate:
                raise Unreadable(term.node, "holds numbers that cancel past what float64 keeps")

    def include(self, terms: list[LossTerm], weights: Any) -> None:
        for term in terms:
            if term.loss is LINEAR:
                self.linear = self.linear.plus(term.argument.weighted_sum(weights))
                if some(term.argument.constant):
                    added = spread(weights * term.argument.constant, term.argument.size)
                    self.constants += np.abs(added).sum()
            elif is_array(weights) and term.argument.size != len(weights):
                raise Unreadable(term.node, "has more kinks in some rows than in others")
            else:
                self.terms += weighted(term, weights)

    def _define_scalar(self, scalar: Unknowns, value: Affine) -> None:
        self.auxiliary.append(scalar)
        self.defined.insert(0, (scalar, [value]))
        self.terms.append(LossTerm(ZERO, value.minus(Affine.of(scalar)), scalar.node))

    def _add(self, node: Any, weights: Any) -> None:
        """Add sum_r weights_r node_r."""
        if node.is_affine():
            self.include([LossTerm(LINEAR, self.expressions.affine(node), node)], weights)
        elif isinstance(node, atoms.AddExpression | atoms.Promote):
            for arg in node.args:
                self._add(arg, _broadcast_weights(weights, arg, node))
        elif isinstance(node, atoms.NegExpression):
            self._add(node.args[0], -weights)
        elif (scaling := scaling_of(node)) is not None:
            arg, factor, divisor = scaling
            self._add(
                arg, _broadcast_weights(weights * factor if divisor is None else weights / divisor, arg, node)
            )
        elif isinstance(node, atoms.MulExpression):
            arg, matrix = product_of(node)
            self._add(arg, spread(weights, node.size) @ matrix)
        elif isinstance(node, atoms.Sum):
            self._add(node.args[0], _summand_weights(weights, node))
        elif isinstance(node, atoms.ARRANGING):
            for arg, (entries, present) in zip(node.args, arrangement(node), strict=True):
                self._add(arg, np.bincount(entries, spread(weights * present, node.size), arg.size))
        elif atoms.is_identity(node):
            self._add(node.args[0], weights)
        else:
            self._atom(node, weights if np.size(weights) > 1 else float(np.asarray(weights).item()))

    def _atom(self, node: Any, weights: Any) -> None:
        arg = node.args[0]
        if (smooth := curve_at(node)) is not None:
            curve, argument = smooth
            self.include([LossTerm(Smooth(curve), self._affine(argument, node), node)], weights)
        elif atoms.is_square(node) and atoms.is_euclidean_norm(arg):
            self._add_even(SQUARE, arg.args[0], _summand_weights(weights, arg), node)
        elif atoms.is_square(node):
            self._add_even(SQUARE, arg, weights, node)
        elif isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
            if not (divisor := constant(node.args[1], ())) > 0:
                raise Unreadable(node, "divides by a number that is not positive")
            self._add_even(SQUARE, arg, _summand_weights(weights, node) / divisor, node)
        elif isinstance(node, atoms.QuadForm):
            self._add_even(SQUARE, arg, weights * _diagonal(node), node)
        elif isinstance(node, atoms.HuberAtom):
            width = 2 * constant(node.M, ())
            self._add_even(Quadratic(-width, width, 0.5), arg, weights * (width > 0), node)
        elif isinstance(node, atoms.Power) and (p := float(node.p.value)) > 1:
            if node.domain and not arg.is_nonneg():
                raise Unreadable(node, "is defined only where its argument is not negative")
            self._add_even(Smooth(PositivePower(p), p), arg, weights, node)
        elif isinstance(node, atoms.ENTROPIES):
            self._entropy(node, weights)
        elif _is_length(node) and (
            atoms.is_euclidean_norm(node) or _is_whole_objective(node, self.problem.objective.expr)
        ):
            self.norms += [NormTerm(self._affine(arg, node), node, weights)] if weights else []
        elif isinstance(node, cp.norm1):
            self.include(largest(self._magnitude(arg), node), _summand_weights(weights, node))
        else:
            sign = 1.0 if node.is_convex() else -1.0
            self.include(largest(self.pieces(node, sign), node, self.classes), sign * weights)

    def _affine(self, arg: Any, node: Any) -> Affine:
        if not arg.is_affine():
            raise Unreadable(node, "is a loss of another loss")
        return self.expressions.affine(arg)

    def _add_even(self, loss: Quadratic | Smooth, arg: Any, weights: Any, node: Any) -> None:
        """Add a loss of |arg|."""
        if some(weights < 0):
            raise Unreadable(node, "has a negative weight")
        if not isinstance(loss, Quadratic):
            self.include(of_largest(loss, self._magnitude(arg), node), weights)
        elif arg.is_affine():
            self.include([LossTerm(loss, self.expressions.affine(arg), node)], weights)
        else:
            self.include(of_largest(replace(loss, lower=0.0), self._magnitude(arg), node), weights)

    def _entropy(self, node: Any, weights: Any) -> None:
        """entr(x) is -x log x. Against a constant c, rel_entr is x log x - x log c, and kl_div adds c - x."""
        x = self.expressions.broadcast(self._affine(node.args[0], node), node.args[0], node.shape)
        if not every(weights) or not all(arg.is_constant() for arg in node.args[1:]):
            raise Unreadable(node, "is not an entropy of one multiplier")
        self.include([LossTerm(EntropyTerm(), x, node)], -weights if isinstance(node, cp.entr) else weights)
        if not isinstance(node, cp.entr):
            c, whole = constant(node.args[1], node.shape), float(isinstance(node, cp.kl_div))
            rest = x.times(-np.log(c) - whole).plus(Affine(x.size, whole * c))
            self.include([LossTerm(LINEAR, rest, node)], weights)

    def _magnitude(self, arg: Any) -> list[Affine]:
        """The pieces of |arg|. An argument that is not affine has one sign."""
        if arg.is_affine():
            return [*self.pieces(arg, 1.0), *self.pieces(arg, -1.0)]
        return self.pieces(arg, 1.0 if arg.is_convex() else -1.0)

    def pieces(self, node: Any, sign: float) -> list[Affine]:
        """Affine functions whose largest is sign * node, entry by entry."""
        if node.is_affine():
            affine = self.expressions.affine(node)
            return [affine if sign > 0 else affine.times(-1.0)]

        def filled(arg: Any, sign: float) -> list[Affine]:
            return [self.expressions.broadcast(piece, arg, node.shape) for piece in self.pieces(arg, sign)]

        if isinstance(node, atoms.AddExpression | atoms.Promote):
            return _sums([filled(arg, sign) for arg in node.args], node)
        if isinstance(node, atoms.NegExpression):
            return self.pieces(node.args[0], -sign)
        if (scaling := scaling_of(node)) is not None:
            arg, factor, divisor = scaling
            found = filled(arg, sign if every((factor if divisor is None else divisor) >= 0) else -sign)
            return [p.times(np.abs(factor)) if divisor is None else p.over(np.abs(divisor)) for p in found]
        if isinstance(node, cp.maximum | cp.minimum):
            return [piece for arg in node.args for piece in filled(arg, sign)]
        if isinstance(node, cp.abs) or (isinstance(node, cp.norm1) and node.args[0].size == 1):
            return self._magnitude(node.args[0])
        if atoms.is_identity(node):
            return self.pieces(node.args[0], sign)
        if isinstance(node, atoms.ARRANGING) and len(node.args) == 1:
            ((entries, present),) = arrangement(node)
            return [piece.take(entries).times(present) for piece in self.pieces(node.args[0], sign)]
        if type(node) in _REDUCTIONS:
            return self._reduced(node)
        raise Unreadable(node, "is not one of the losses that our solvers know")

    def _entries(self, node: Any) -> list[Affine]:
        """The pieces that a reduction takes the largest of."""
        return [piece for sign in _REDUCTIONS[type(node)] for piece in self._signed(node.args[0], sign)]

    def _signed(self, arg: Any, sign: float) -> list[Affine]:
        """The pieces of sign * arg, or none where that is concave and so not the largest."""
        return self.pieces(arg, sign) if (arg.is_convex() if sign > 0 else arg.is_concave()) else []

    def _reduced(self, node: Any) -> list[Affine]:
        entries = self._entries(node)
        if node.size > 1:
            layers = np.argsort(destinations(node), kind="stable").reshape(node.size, -1).T
            if len(layers) > max(_MOST_PIECES, self.expressions.model.sample.copies + 1):
                raise Unreadable(node, "is the largest of too many pieces")
            return [piece.take(layer) for piece in entries for layer in layers]
        bound = Unknowns("a maximum", 1, node)
        self.auxiliary.append(bound)
        self.defined.insert(0, (bound, entries))
        for piece in entries:
            above = self.expressions.broadcast(Affine.of(bound), node, (piece.size,))
            self.terms.append(LossTerm(AT_MOST_ZERO, piece.minus(above), node))
        return [Affine.of(bound)]

    def _constrain(self, constraint: Any) -> bool:
        """Add a constraint's terms. False for one that bounds a curved loss by a variable."""
        sides = atoms.sides_of(constraint)
        if sides is None:
            raise Unreadable(constraint, "is a cone")
        small, large = sides
        if not isinstance(constraint, atoms.EQUALITIES) and large.is_constant() and self._ball(constraint):
            return True

        def pieces_of(side: Any, sign: float) -> list[Affine]:
            # Each entry under a bound is simpler than their maximum under it.
            reduces = type(side) in _REDUCTIONS and constraint.size == 1
            return self._entries(side) if reduces else self.pieces(side, sign)

        try:
            found = [(pieces_of(small, 1.0), small), (pieces_of(large, -1.0), large)]
        except Unreadable:
            by_variable = isinstance(large, cp.Variable) and large.shape == constraint.shape
            if by_variable and large is not self.expressions.model.leaf("margins"):
                return False
            raise
        sizes = {pieces[0].size for pieces, _ in found} - {1}
        if constraint.size == 1 and len(sizes) > 1:
            raise Unreadable(constraint, "holds every entry against every other")
        if constraint.size == 1 and all(type(side) in _REDUCTIONS for side in sides):
            found[0] = self.pieces(small, 1.0), small
        shape = constraint.shape if constraint.size > 1 else (max(pieces[0].size for pieces, _ in found),)
        filled = [[self.expressions.broadcast(p, side, shape) for p in pieces] for pieces, side in found]
        loss = ZERO if isinstance(constraint, atoms.EQUALITIES) else AT_MOST_ZERO
        for piece in _sums(filled, constraint):
            self._indicator(loss, piece, constraint)
        return True

    def _indicator(self, loss: Quadratic, argument: Affine, node: Any) -> None:
        binding = argument.constant > -math.inf  # an infinite bound holds nothing
        if every(binding):
            self.terms.append(LossTerm(loss, argument, node))
        elif some(binding):
            self.terms.append(LossTerm(loss, argument.take(np.flatnonzero(binding)), node))

    def _ball(self, constraint: Any) -> bool:
        """Add the constraint if it is a constant bound on a Euclidean norm, and say whether it was."""
        small, large = atoms.sides_of(constraint)  # type: ignore[misc]
        euclidean = atoms.is_euclidean_norm(small)
        squared = isinstance(small, cp.quad_over_lin) and small.args[1].is_constant()
        length = _is_length(small) and (euclidean or self.problem.objective.expr.is_affine())
        if constraint.size > 1 or not (squared or length):
            return False
        radius = constant(large, ()) * (constant(small.args[1], ()) if squared else 1.0)
        if not 0 < radius < math.inf:
            raise Unreadable(constraint, "is a ball with no inside")
        radius = math.sqrt(radius) if squared else radius
        self.norms.append(NormTerm(self._affine(small.args[0], small), constraint, radius=radius))
        return True

    def _epigraph(self, constraint: Any) -> None:
        """A slack that only bounds a loss, at a price, is that loss."""
        small, large = atoms.sides_of(constraint)  # type: ignore[misc]
        slack = self.expressions.source(large)
        prices = self.linear.slopes(slack)
        free = not atoms.attributes_of(large) and slack is not self.expressions.w
        if not (free and (prices > 0).all() and small.size == slack.size):
            raise Unreadable(constraint, "bounds a curved function")
        self.linear = self.linear.split(slack)[1]
        self._add(small, prices)
        self.epigraphs.append((slack, small))

    def _attributes(self, source: Unknowns) -> None:
        variable = source.node
        given = atoms.attributes_of(variable)
        if not given:
            return
        if others := given - atoms.BOUNDING:
            raise Unreadable(variable, f"has the attribute {min(others)}")
        for sign, bound in atoms.bounds_of(variable):
            if isinstance(bound, cp.Expression) and not bound.is_constant():
                raise Unreadable(variable, "has a bound that is not constant")
            if not isinstance(bound, float):
                bound = constant(
                    bound if isinstance(bound, cp.Expression) else cp.Constant(bound), variable.shape
                )
            self._indicator(AT_MOST_ZERO, replace(Affine.of(source), constant=-bound).times(sign), variable)


def _is_length(node: Any) -> bool:
    """CVXPY turns the Euclidean norm of one number into norm1."""
    one_number = isinstance(node, cp.norm1) and node.args[0].size == 1
    return one_number or (atoms.is_euclidean_norm(node) and node.size == 1)


def _is_whole_objective(node: Any, objective: Any) -> bool:
    """Whether the objective is a multiple of the node, plus a constant."""
    varying = [arg for arg in objective.args if not arg.is_constant()]
    return objective is node or (len(varying) == 1 and _is_whole_objective(node, varying[0]))


def _broadcast_weights(weights: Any, arg: Any, node: Any) -> Any:
    """The weights of an argument that is broadcast to the node's shape."""
    if arg.size == node.size:
        return weights
    entries = flat(np.broadcast_to(numbered(arg), node.shape))
    return np.bincount(entries, spread(weights, node.size), arg.size)


def _summand_weights(weights: Any, node: Any) -> Any:
    """The weights of the entries that a node sums."""
    return weights[destinations(node)] if np.size(weights) > 1 else float(np.asarray(weights).item())


def _sums(choices: list[list[Affine]], node: Any) -> list[Affine]:
    """The pieces of a sum of maxima."""
    if math.prod(map(len, choices)) > max(_MOST_PIECES, *map(len, choices)):
        raise Unreadable(node, "is the largest of too many pieces")
    totals = choices[0]
    for pieces in choices[1:]:
        totals = [total.plus(piece) for total in totals for piece in pieces]
    return totals


def _diagonal(node: Any) -> Any:
    matrix = node.args[1].value
    diagonal = matrix.diagonal()
    nonzeros = matrix.count_nonzero() if sp.issparse(matrix) else np.count_nonzero(matrix)
    if nonzeros > np.count_nonzero(diagonal):
        raise Unreadable(node, "has a matrix that is not diagonal")
    return dense(diagonal)
