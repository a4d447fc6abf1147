"""A declaration on one sample as a cone program, and where w, b and alpha are in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Mask, Vector
from marginqp.data.sample import Sample
from marginqp.declare import cones
from marginqp.declare.affine import Entries, Rows, scattered
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.lowering import Role
from marginqp.declare.model import Conditioning, Model
from marginqp.declare.program import ConeProgram
from marginqp.results.candidate import Candidate


@dataclass(frozen=True, eq=False)
class LiftedCandidate(Candidate):
    """With every variable and multiplier of the cone program. w, b and alpha, where given, come first."""

    x: Vector = field(kw_only=True)
    z: Vector = field(kw_only=True)

    @property
    def has_point(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Lifted:
    model: Model
    program: ConeProgram

    @classmethod
    def of(cls, declare: Callable[[Model], cp.Problem], sample: Sample) -> "Lifted":
        for centred in (True, False):
            model = Model(sample, Conditioning(centred=centred, factored=True))
            with CVXPY_LOCK:
                problem = declare(model)
                if model.moved and model.uses("X") and model.uses("b"):
                    constraints = [model.centred(c).set_label(c.label) for c in problem.constraints]
                    problem = cp.Problem(model.centred(problem.objective), constraints)
                lifted = cls(model, ConeProgram(problem))
            # Moving the origin changes sum_i a_i y_i x_i unless y.a = 0.
            if not model.moved or all(lifted._balanced(a) for a, _ in model.combinations):
                break
        return lifted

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

    def candidate(self, status: str, x: Vector, z: Vector) -> LiftedCandidate:
        sample = self.model.sample
        w, b, alpha = (None if p is None else x[p].copy() for p in map(self.place, ("w", "offset", "alpha")))
        offset = None if b is None else float(b[0])
        return LiftedCandidate(
            status, w if sample.linear else None, offset, alpha, variables=self.variables(x), x=x, z=z
        )

    def margin_prices(self, z: Vector) -> Vector | None:
        """A primal's alpha: how fast the Lagrangian falls as each margin grows."""
        if self.model.scores is not None:
            return -self.program.slope_in(self.model.scores, z)
        if not self.model.uses("X") or (place := self.place("w")) is None:
            return None
        # The declaration has formed X @ w or (y X) @ w by itself.
        program, y, probe = self.program, self.model.y, np.zeros(self.program.size)
        probe[place] = scattered(len(probe[place]))
        X = self.model.X if self.far_from_origin or not self.model.moved else self.model.sample.X
        scores, extended, prices = X @ probe[place], program.tape.extended(probe), []
        for product in program.lowering.products(len(y)):
            if (columns := program.tape.columns_of(product)) is not None:
                signs = next(
                    (s for s in (y, 1.0) if np.allclose(s * extended[columns], y * scores, 1e-9, 0)), None
                )
                prices += [] if signs is None else [-signs * program.slope_in(product, z)]
        return np.sum(prices, axis=0) if prices else None

    def combination_price(self, z: Vector) -> Vector | None:
        """The Lagrangian's slope in `m.combination`, if the problem holds exactly one."""
        return None if self._combination is None else self.program.slope_in(self._combination[1], z)

    def priced_w(self, x: Vector, z: Vector) -> tuple[Vector, float] | None:
        """A dual's w, and the Lagrangian's slope in `m.combination` as a multiple of it.

        Where the objective squares the combination, w equals it. The slope is the better estimate, as the sum
        may cancel to nothing.
        """
        program, lowering = self.program, self.program.lowering
        if self._combination is None:
            return None
        combination = self._combination[1]
        root = lowering.roots.get(id(lowering.image_of(combination)))
        weight = 1.0 if root is None else float(program.curvature[program.places[root[0].id]].max()) or 1.0
        return program.slope_in(combination, z) / weight, weight

    def priced_b(self, z: Vector) -> float | None:
        """A dual's b, times the weight of `priced_w`: the price of y.a, where w is the combination of a.

        None if the equalities add something to the margins that is no intercept.
        """
        program, y = self.program, self.model.y
        signs, ones = self._slope_of_argument(y), self._slope_of_argument(np.ones(len(y)))
        if not signs.any():
            return None
        involved = self._slope_of_argument(np.ones(len(y)), abs) > 0
        direct, equalities = self._rows_along(signs, involved), self.equalities
        b = float(-program.transposed_times(z * direct) @ signs / (signs @ signs))
        # Other equalities may hold y.a mixed with sum(a), as one total for each class does.
        others = z * (equalities & ~direct)
        added, basis = -program.transposed_times(others)[involved], np.column_stack([signs, ones])[involved]
        shares = np.linalg.lstsq(basis, added)[0]
        if np.abs(basis @ shares - added).max() <= 1e-9 * np.abs(added).max():
            return b + float(shares[0])
        return b if direct.any() else None

    def alpha(self, x: Vector) -> Vector | None:
        """A dual's multipliers: `m.alpha`, or else the expression that w is the combination of."""
        if (place := self.place("alpha")) is not None:
            return x[place]
        if self._combination is None:
            return None
        return self._argument.times(self.program.tape.extended(x)) + self._argument.constant

    @property
    def combines_alpha(self) -> bool:
        """Whether w is the combination of `m.alpha` itself."""
        model = self.model
        return self._combination is not None and model.uses("alpha") and self._combination[0] is model.alpha

    @cached_property
    def _combination(self) -> tuple[cp.Expression, cp.Expression] | None:
        """The argument and result of `m.combination`, if the problem holds exactly one."""
        used = [
            pair for pair in self.model.combinations if self.program.lowering.image_of(pair[1]) is not None
        ]
        return used[0] if len(used) == 1 else None

    @cached_property
    def _argument(self) -> Rows:
        assert self._combination is not None
        return self.program.tape.read(self.program.lowering.image_of(self._combination[0]))

    def _slope_of_argument(self, weights: Vector, entries: Entries | None = None) -> Vector:
        return self.program.tape.pulled_back(self._argument, weights, entries)[: self.program.size]

    @cached_property
    def equalities(self) -> Mask:
        """The rows of the declaration's own equalities."""
        return self.program.where(cone=cones.Zero, roles=[Role.CONSTRAINT])

    def _rows_along(self, slope: Vector, involved: Mask) -> Mask:
        """The rows whose slope in the involved entries is a multiple of this one, but for those of w."""
        assert self._combination is not None
        program, rows = self.program, self.program.rows
        probe = scattered(program.size) * involved
        probe -= slope * (slope @ probe) / (slope @ slope)
        terms = program.times(involved.astype(float), abs)
        along = (terms > 0) & (np.abs(program.times(probe)) <= 1e-12 * terms)
        of_w = program.tape.columns_of(program.lowering.image_of(self._combination[1]))
        return along if of_w is None else along & ~(np.isin(rows.columns, of_w) & (rows.factors != 0)).any(0)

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
        if lowered is None or not 0 < len(rows) * program.size < 10_000_000:
            return lowered is None
        equalities, argument = program.rows.take(rows), program.tape.read(lowered)
        known = np.column_stack([program.tape.matrix(equalities).toarray(), equalities.constant]).T
        y = self.model.y
        wanted = np.append(program.tape.pulled_back(argument, y)[: program.size], y @ argument.constant)
        known /= np.maximum(np.abs(known).max(axis=0), 1e-300)
        missed = known @ np.linalg.lstsq(known, wanted)[0] - wanted
        return bool(np.abs(missed).max() <= 1e-13 * np.abs(wanted).max())
