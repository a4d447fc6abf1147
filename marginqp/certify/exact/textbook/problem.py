"""The textbook's problem, which has a faster exact method and a shorter proof than a general one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from marginqp.certify.exact.arithmetic import ZERO, Rational, fraction, short_text
from marginqp.certify.exact.decimals import Numbers, given_points, given_weights
from marginqp.certify.exact.objective import Objective
from marginqp.certify.exact.spaces import ExactKernel, Space, space_of
from marginqp.data.dataset import Dataset


@dataclass(frozen=True)
class TextbookProblem:
    """minimise |w|^2 / 2 + C sum_i weight_i loss(m_i), or the hard margin when C is None."""

    C: Rational | None
    kernel: ExactKernel
    intercept: bool
    loss: str = "hinge"
    objective: Objective = field(default_factory=Objective)

    @property
    def hard(self) -> bool:
        return self.C is None

    @property
    def rational(self) -> bool:
        """Whether the optimum is a fraction."""
        return self.loss == "hinge" and self.kernel.rational

    def __str__(self) -> str:
        name = (
            "hard margin" if self.C is None else f"{self.loss} loss with C = {short_text(fraction(self.C))}"
        )
        return f"{name}{self.objective}, kernel {self.kernel}, {'with' if self.intercept else 'no'} intercept"


class TextbookOnData:
    """A statement on the rows of positive weight.

    Its dual is written in c_i = alpha_i y_i, with `low[i] <= c_i <= high[i]` (None is no bound), and
    sum_i c_i = 0 if there is an intercept.
    """

    def __init__(self, statement: TextbookProblem, data: Dataset, numbers: Numbers) -> None:
        self.statement, self.data, self.numbers = statement, data, numbers
        #: Row numbers of the input.
        self.rows = np.flatnonzero(data.weights)
        self.n = len(self.rows)
        self.X = given_points(data) if self.n == data.n else given_points(data)[self.rows]
        self.y: list[int] = data.signs[self.rows].astype(int).tolist()
        self.weights, unit = numbers.integers(given_weights(data)[self.rows])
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
        return space_of(self.statement.kernel, self.X, self.numbers)
