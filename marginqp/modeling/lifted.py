"""A declaration on one sample as a cone program, and where w, b and alpha are in it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from marginqp.core.arrays import Vector
from marginqp.core.sample import Sample
from marginqp.modeling import cones
from marginqp.modeling.internals import CVXPY_LOCK
from marginqp.modeling.lowering import Role
from marginqp.modeling.model import Conditioning, Model
from marginqp.modeling.program import Program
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
    program: Program

    @classmethod
    def of(cls, declare: Callable[[Model], cp.Problem], sample: Sample) -> "Lifted":
        for centred in (True, False):
            model = Model(sample, Conditioning(centred=centred, factored=True))
            with CVXPY_LOCK:
                problem = declare(model)
                if model.moved and model.uses("X") and model.uses("b"):
                    constraints = [model.centred(c).set_label(c.label) for c in problem.constraints]
                    problem = cp.Problem(model.centred(problem.objective), constraints)
                lifted = cls(model, Program(problem))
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
        absorbed = model.uses("b") and self.program.lowering.met(model.b) is None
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
        probe[place] = np.sin(np.arange(1.0, len(probe[place]) + 1))
        X = self.model.X if self.far_from_origin or not self.model.moved else self.model.sample.X
        scores, extended, prices = X @ probe[place], program.tape.extended(probe), []
        for product in program.lowering.products(len(y)):
            if (columns := program.tape.columns_of(product)) is not None:
                signs = next(
                    (s for s in (y, 1.0) if np.allclose(s * extended[columns], y * scores, 1e-9, 0)), None
                )
                prices += [] if signs is None else [-signs * program.slope_in(product, z)]
        return np.sum(prices, axis=0) if prices else None

    def priced_w(self, x: Vector, z: Vector) -> tuple[Vector, float] | None:
        """A dual's w, and the Lagrangian's slope in `m.combination` as a multiple of it.

        Where the objective squares the combination, w equals it. The slope is the better estimate, as the sum
        may cancel to nothing.
        """
        program, lowering = self.program, self.program.lowering
        used = [sum_ for _, sum_ in self.model.combinations if lowering.met(sum_) is not None]
        if len(used) != 1:
            return None
        root = lowering.roots.get(id(lowering.met(used[0])))
        weight = 1.0 if root is None else float(program.curvature[program.places[root[0].id]].max()) or 1.0
        return program.slope_in(used[0], z) / weight, weight

    def variables(self, x: Vector) -> dict[str, Any]:
        """The declaration's variables by name, with b in the user's coordinates."""
        named = self.program.named(x)
        if self.model.moved and (w := self.place("w")) and (b := self.place("offset")):
            named["b"] = np.array(self.model.sample.user_intercept(x[w], x[b][0]))
        return named

    def _balanced(self, a: cp.Expression) -> bool:
        """Whether the declaration's equalities imply y.a = 0."""
        program = self.program
        lowered = program.lowering.met(a)
        rows = np.flatnonzero(program.where(cone=cones.Zero, roles=[Role.CONSTRAINT]))
        if lowered is None or not 0 < len(rows) * program.size < 10_000_000:
            return lowered is None
        equalities, argument = program.rows.take(rows), program.tape.read(lowered)
        known = np.column_stack([program.tape.matrix(equalities).toarray(), equalities.constant]).T
        y = self.model.y
        wanted = np.append(program.tape.pulled_back(argument, y)[: program.size], y @ argument.constant)
        known /= np.maximum(np.abs(known).max(axis=0), 1e-300)
        missed = known @ np.linalg.lstsq(known, wanted)[0] - wanted
        return bool(np.abs(missed).max() <= 1e-13 * np.abs(wanted).max())
