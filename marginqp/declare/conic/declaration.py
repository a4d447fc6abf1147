"""A declaration on one sample as a cone program, and where w, b and alpha are in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Index, Mask, Vector, dense
from marginqp.data.sample import Sample
from marginqp.declare.conic import cones
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.internals import CVXPY_LOCK, AddExpression, MulExpression, Promote
from marginqp.declare.model import Conditioning, Model, Symbols
from marginqp.declare.reader.assembly import MOST_SCALARS
from marginqp.declare.reader.class_scores import scores_are_plain
from marginqp.declare.reader.expressions import product_of, rows_of_data
from marginqp.declare.reader.intercept import intercept_weights
from marginqp.declare.reader.scores import primal_intercept
from marginqp.results.candidate import Candidate

#: Whether the equalities imply y.a = 0 takes a dense least-squares solve, of at most this many entries.
_MOST_DENSE_ENTRIES = 10_000_000
#: They do if that solve misses by no more than this share, which is its rounding.
_IMPLIED = 1e-13


@dataclass(frozen=True, eq=False)
class ConicCandidate(Candidate):
    """With every variable and multiplier of the cone program. w, b and alpha, where given, come first."""

    x: Vector = field(kw_only=True)
    z: Vector = field(kw_only=True)

    @property
    def has_point(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class ConicDeclaration:
    """A *price* here is a slope of the Lagrangian, as a multiplier is a shadow price."""

    model: Model
    program: ConeProgram
    declare: Callable[[Model], cp.Problem]

    @classmethod
    def of(cls, declare: Callable[[Model], cp.Problem], sample: Sample) -> "ConicDeclaration":
        for centred in (True, False):
            model = Model(sample, Conditioning(centred=centred, factored=True))
            with CVXPY_LOCK:
                problem = declare(model)
                if model.moved and model.uses("X") and model.uses("b"):
                    constraints = [_centred(model, c).set_label(c.label) for c in problem.constraints]
                    problem = cp.Problem(_centred(model, problem.objective), constraints)
                conic = cls(model, ConeProgram(problem), declare)
            # Moving the origin changes sum_i a_i y_i x_i unless y.a = 0.
            if not model.moved or all(conic._balanced(a) for a, _ in model.combinations):
                break
        return conic

    def place(self, name: str) -> slice | None:
        """Where x holds the model's "w", "offset" or "alpha". None if the declaration does without."""
        variable = getattr(self.model, name) if self.model.uses(name) else None
        return self.program.place_of(variable) if isinstance(variable, cp.Variable) else None

    @property
    def primal(self) -> bool:
        return self.place("w") is not None

    @property
    def far_from_origin(self) -> bool:
        """Whether the program may hold features with their offsets still in them."""
        model = self.model
        if not model.moved:
            return model.sample.linear and bool(model.sample.origin.any())
        absorbed = model.uses("b") and self.program.lowering.image_of(model.b) is None
        return model.uses("X") and not absorbed

    def candidate(self, status: str, x: Vector, z: Vector) -> ConicCandidate:
        sample = self.model.sample
        w, b, alpha = (None if p is None else x[p].copy() for p in map(self.place, ("w", "offset", "alpha")))
        offset = None if b is None else float(b[0])
        return ConicCandidate(
            status, w if sample.linear else None, offset, alpha, variables=self.variables(x), x=x, z=z
        )

    @cached_property
    def intercept(self) -> Vector | None:
        """A primal's b as weights on x. None if the declaration determines no classifier."""
        if self.model.view:  # the intercepts of many classes are variables like any others
            return np.zeros(self.program.size)
        program, shares = self.program, primal_intercept(self.declare, Symbols(self.model.sample, ""))
        if shares is None:
            return None
        weights = np.zeros(program.size)
        weights[self.place("offset") or slice(0)] = shares[0].item() if shares else 0.0
        for variable, own in zip(self.model.own_variables(program.source), shares[1:], strict=False):
            weights[program.place_of(variable)] = own.reshape(variable.shape, order="F").ravel()
        return weights

    @cached_property
    def plain_scores(self) -> bool:
        """With many classes: whether X w + b is what a primal takes for the scores."""
        view = self.model.view
        own = [each for each in self.model.own_variables(self.program.source) if each.size <= view.k]
        if view.uses("X") or any(each is not vars(view).get("offsets") for each in own):
            return scores_are_plain(self.declare, self.model.sample)
        return True

    def intercept_at(self, x: Vector) -> float:
        """A primal's b, in the sample's coordinates."""
        assert self.intercept is not None
        sample, b = self.model.sample, float(self.intercept @ x)
        # The offset is measured from the sample's origin already. Any other variable is in the user's units.
        moved = self.intercept[self.place("offset") or slice(0)].sum() if self.model.moved else 0.0
        return sample.user_intercept((moved - 1) * x[self.place("w")], b) if sample.linear else b

    def margin_prices(self, z: Vector) -> Vector | None:
        """A primal's alpha: how fast the Lagrangian falls as each margin grows."""
        if not self._scores:
            return None
        prices = np.zeros(self.model.n)
        for product, rows, signs in self._scores:
            prices[rows] -= signs * self.program.slope_in(product, z)
        return prices

    @cached_property
    def _scores(self) -> list[tuple[cp.Expression, Any, Any]]:
        """(product, rows, signs) for each product that is those rows' margins times the signs."""
        model, source = self.model, self.program.source
        found: dict[int, tuple[cp.Expression, Any, Any]] = {}
        waiting: list[Any] = [source.objective, *source.constraints] if self.primal else []
        while waiting:
            if (node := waiting.pop()) is model.signed_products:
                found[id(node)] = node, slice(None), 1.0
            elif type(node) is MulExpression and model.uses("X") and any(a is model.w for a in node.args):
                for X in (model.X, model.sample.X):  # `_centred` has put the second in place of the first
                    if (match := rows_of_data(product_of(node)[1], X, model.y)) is not None:
                        rows = slice(None) if match[0] is None else match[0]
                        found[id(node)] = node, rows, match[1] * model.y[rows]
            else:
                waiting += node.args
        return list(found.values())

    @property
    def combines(self) -> bool:
        """Whether the problem holds exactly one `m.combination`."""
        return self._combination is not None

    def combination_price(self, z: Vector) -> Vector | None:
        """The Lagrangian's slope in that combination."""
        return None if self._combination is None else self.program.slope_in(self._combination[1], z)

    def price_matrix(self) -> sp.csr_array:
        """The linear part in z of a primal's `margin_prices` or a dual's `combination_price`."""
        program = self.program

        def slopes_in(product: cp.Expression) -> sp.csr_array:
            kept = [program.lowering.image_of(product)]
            return -program.reader.ball_matrix(program.rows, kept).mid[:, program.size :].T

        if not self.primal:
            assert self._combination is not None
            return slopes_in(self._combination[1])
        identity = sp.eye_array(self.model.n, format="csc")
        return -sum((identity[:, rows] * signs) @ slopes_in(product) for product, rows, signs in self._scores)

    def balance_prices(self, z: Vector) -> Vector | None:
        """With many classes: the multipliers of `m.balanced`, which go with `combination_price`."""
        view, pairs = self.model.view, zip(self.program.blocks, self.program.spans, strict=True)
        spans = [span for block, span in pairs if any(block.owner is each for each in view.balances)]
        if len(spans) == 1:
            return z[spans[0]]
        return None if view.intercept else np.zeros(view.k)

    @property
    def combination_curvature(self) -> float | None:
        """The weight of |m.combination|^2 / 2 in the objective, if it is there."""
        assert self._combination is not None
        program = self.program
        root = program.lowering.roots.get(id(program.lowering.image_of(self._combination[1])))
        return None if root is None else float(program.curvature[program.places[root[0].id]].max()) or None

    @cached_property
    def combined(self) -> tuple[sp.csr_array, Vector]:
        """The argument of `m.combination` as matrix @ x + constant."""
        assert self._combination is not None
        rows = self.program.reader.read(self.program.lowering.image_of(self._combination[0]))
        return self.program.reader.matrix(rows), rows.constant

    @cached_property
    def multipliers(self) -> tuple[Index, Index, Vector]:
        """The entries of x that go into one row of that argument each, with that row and their factor."""
        matrix = sp.csc_array(self.combined[0])
        matrix.eliminate_zeros()
        entries = np.flatnonzero(np.diff(matrix.indptr) == 1)
        return entries, matrix.indices[matrix.indptr[entries]], matrix.data[matrix.indptr[entries]]

    @cached_property
    def dual_intercept(self) -> tuple[Vector | None, Index]:
        """Weights, and the rows of the program that tie many multipliers together. Their prices make up b."""
        assert self._combination is not None
        program, y, (entries, rows, factors) = self.program, self.model.y, self.multipliers
        held = program.matrix[:, entries]
        of_w = program.reader.columns_of(program.lowering.image_of(self._combination[1]))
        at_w = np.isin(program.rows.columns, of_w if of_w is not None else [])
        in_w = (at_w & (program.rows.factors != 0)).any(axis=0)
        counts, fewest = np.diff(held.indptr), np.unique(y, return_counts=True)[1].min()
        tying = np.flatnonzero(~in_w & (counts >= fewest) & ((counts > 1) | self.equalities))
        if not len(entries) or len(tying) > MOST_SCALARS:
            return None, tying
        offsets = dense(held[tying]).T / (factors * y[rows])[:, None]
        return intercept_weights(offsets, rows, y, np.ones(len(tying), dtype=bool), primal=False), tying

    @cached_property
    def _combination(self) -> tuple[cp.Expression, cp.Expression] | None:
        """The argument and result of `m.combination`, if the problem holds exactly one."""
        image = self.program.lowering.image_of
        used = [pair for pair in self.model.combinations if image(pair[1]) is not None]
        return used[0] if len(used) == 1 else None

    @cached_property
    def equalities(self) -> Mask:
        """The rows of the declaration's own equalities."""
        return self.program.where(cone=cones.ZeroCone, roles=[Role.CONSTRAINT])

    def variables(self, x: Vector) -> dict[str, Any]:
        """The declaration's variables by name, with b in the user's coordinates."""
        named = self.program.named(x)
        if self.model.moved and (w := self.place("w")) and (b := self.place("offset")):
            named["b"] = np.array(self.model.sample.user_intercept(x[w], x[b][0]))
        return named

    def _balanced(self, a: cp.Expression) -> bool:
        """Whether the declaration's equalities imply y.a = 0."""
        program = self.program
        lowered = program.lowering.image_of(a)
        rows = np.flatnonzero(self.equalities)
        if lowered is None or not 0 < len(rows) * program.size < _MOST_DENSE_ENTRIES:
            return lowered is None
        equalities, argument = program.rows.take(rows), program.reader.read(lowered)
        known = np.column_stack([program.reader.matrix(equalities).toarray(), equalities.constant]).T
        y = self.model.y
        wanted = np.append(program.reader.pulled_back(argument, y)[: program.size], y @ argument.constant)
        known /= np.maximum(np.abs(known).max(axis=0), 1e-300)
        missed = known @ np.linalg.lstsq(known, wanted)[0] - wanted
        return bool(np.abs(missed).max() <= _IMPLIED * np.abs(wanted).max())


def _centred(model: Model, node: Any) -> Any:
    """An expression or constraint with each `m.X @ m.w + m.b` measured from the sample's origin."""
    args = [_centred(model, arg) for arg in node.args]
    if isinstance(node, AddExpression):
        products = [k for k, arg in enumerate(args) if _is_X_times_w(model, arg)]
        offsets = [k for k, arg in enumerate(args) if len(arg.args) == 1 and arg.args[0] is model.b]
        if products and offsets and isinstance(args[offsets[0]], Promote):
            args[products[0]] = model.sample.X @ model.w
            args[offsets[0]] = cp.promote(model.offset, node.shape)
    return node if all(new is old for new, old in zip(args, node.args, strict=True)) else node.copy(args)


def _is_X_times_w(model: Model, node: Any) -> bool:
    if type(node) is not MulExpression or node.args[1] is not model.w:
        return False
    return node.args[0].shape == model.X.shape and not (node.args[0].value != model.X).sum()
