"""The problem that is proved, taken from the user's own numbers with nothing rounded."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marginqp.certify.exact.arithmetic import (
    ONE,
    ZERO,
    Rational,
    Sparse,
    as_integers,
    fraction,
    rational,
    short_text,
)
from marginqp.certify.exact.spaces import Space, space_of
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Kernel, Linear, Polynomial
from marginqp.results.solution import Solution

COVERED = ("maximin", "hard_margin", "soft_margin", "hinge", "dual", "logistic", "logistic_dual")


@dataclass(frozen=True)
class Statement:
    """minimise scale (|w|^2 / 2 + C sum_i weight_i loss(m_i)), or the hard margin when C is None."""

    C: Rational | None
    kernel: Kernel
    intercept: bool
    loss: str = "hinge"
    scale: Rational = ONE
    #: The objective is the margin 1 / |w| instead.
    maximin: bool = False

    @classmethod
    def of(cls, solution: Solution, refusal: str = "Cannot prove") -> "Statement":
        if not isinstance(solution, Solution) or solution.formulation is None:
            raise InputError(f"{refusal} a {type(solution).__name__}. Give the result of mq.solve.")
        formulation, kernel = solution.formulation, solution.sample.kernel
        # A user's own function may have the name of a built-in one.
        built_in = sys.modules.get("marginqp.formulations")
        if formulation.name not in COVERED or getattr(built_in, formulation.name, None) != formulation.family:
            raise InputError(
                f"{refusal} {formulation}: only the built-in {', '.join(COVERED)} are covered. "
                "For any other formulation, rely on the solution's certificate."
            )
        given, name = formulation.parameters, formulation.name
        if given.get("lam") is not None:
            scale = 2 * rational(given["lam"])
            return cls(1 / scale, kernel, formulation.intercept, scale=scale)
        C = given.get("C", math.inf) or 1
        loss = "logistic" if name.startswith("logistic") else "hinge"
        return cls(
            None if math.inf == C else rational(C),
            kernel,
            formulation.intercept,
            loss,
            ONE,
            name == "maximin",
        )

    @property
    def hard(self) -> bool:
        return self.C is None

    @property
    def provable(self) -> bool:
        """Weak duality needs a kernel that is positive semidefinite exactly, and not only up to rounding."""
        return type(self.kernel) in (Linear, Polynomial, RBF) and self.kernel.known_valid

    @property
    def rational(self) -> bool:
        """Whether the optimum is a fraction."""
        return self.loss == "hinge" and not isinstance(self.kernel, RBF)

    def __str__(self) -> str:
        name = "maximin" if self.maximin else "hard margin"
        if self.C is not None:
            name = f"{self.loss} loss with C = {short_text(fraction(self.C))}"
        scale = "" if self.scale == 1 else f", times {short_text(fraction(self.scale))}"
        return f"{name}{scale}, kernel {self.kernel!r}, {'with' if self.intercept else 'no'} intercept"


class ExactProblem:
    """A statement on the rows of positive weight.

    Its dual is written in c_i = alpha_i y_i, with `low[i] <= c_i <= high[i]` (None is no bound), and
    sum_i c_i = 0 if there is an intercept.
    """

    def __init__(self, statement: Statement, data: Dataset) -> None:
        self.statement, self.data = statement, data
        #: Row numbers of the input.
        self.rows = np.flatnonzero(data.weights)
        self.n = len(self.rows)
        self.X = data.features if self.n == data.n else data.features[self.rows]
        self.y: list[int] = data.y[self.rows].astype(int).tolist()
        self.weights, unit = as_integers(data.weights[self.rows])
        #: The price of slack in row i is `price * weights[i]`.
        self.price = None if statement.C is None else statement.C * unit
        self.caps: list[Rational] = [
            None if self.price is None else self.price * weight for weight in self.weights
        ]
        pairs = list(zip(self.y, self.caps, strict=True))
        self.high = [cap if sign > 0 else ZERO for sign, cap in pairs]
        self.low = [ZERO if sign > 0 else cap and -cap for sign, cap in pairs]

    @cached_property
    def space(self) -> Space:
        return space_of(self.statement.kernel, self.X)

    def user_direction(self, w: Sparse) -> tuple[Sparse, Rational]:
        """w in the user's own units, and what those add to b."""
        if (scaling := self.data.scaling) is None:
            return w, ZERO
        w = {j: value / rational(scaling.spread[j]) for j, value in w.items()}
        return w, -sum((w[j] * rational(scaling.centre[j]) for j in w if scaling.centre[j]), ZERO)

    def user_point(self, x: Sparse) -> Sparse:
        if (scaling := self.data.scaling) is None:
            return x
        used = {*x, *np.flatnonzero(scaling.centre).tolist()}
        return {j: x.get(j, ZERO) * rational(scaling.spread[j]) + rational(scaling.centre[j]) for j in used}
