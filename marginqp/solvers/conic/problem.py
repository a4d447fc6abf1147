"""What the general interior-point method takes and returns:

    minimise x'P x / 2 + q'x + offset  subject to  M x + s = h,

where s is 0 on the first `equalities` rows, lies in second-order cones on the last ones, and is not negative
on those between. With multipliers z in the same cones, the optimum has s'z = 0 and
K (x, z) + (0, s) = (-q, h) for K = [[P, M'], [M, 0]].
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.core.progress import report


@dataclass(frozen=True, eq=False)
class ConicForm:
    P: Any
    q: Vector
    M: Any
    h: Vector
    equalities: int
    offset: float = 0.0
    #: The number of rows in each second-order cone. Its first row bounds the length of the others.
    cone_sizes: Index = field(default_factory=lambda: np.zeros(0, np.intp))

    @property
    def inequalities(self) -> slice:
        return slice(self.equalities, len(self.h) - int(self.cone_sizes.sum()))

    def value(self, x: Vector) -> float:
        return float(x @ (self.P @ x / 2 + self.q)) + self.offset


@dataclass(frozen=True, eq=False)
class ConicAnswer:
    #: optimal, inaccurate, limit, failed, infeasible (z is Farkas's witness) or unbounded (x is a ray).
    #: With a prover, the last two end in _inaccurate if they are not proved, and optimal_if_rounded is
    #: optimal for data within rounding but proved not to be for the data as given.
    status: str
    x: Vector
    z: Vector
    iterations: int = 0
    structure: str = ""
    #: The largest of the relative residuals and the gap.
    error: float = math.inf


#: From a program, "infeasible" or "unbounded", guesses and a deadline, to a witness that is proved or None.
Prover = Callable[[ConicForm, str, list[Vector], float], Vector | None]


@dataclass(frozen=True)
class StoppingRule:
    tol: float = 1e-9
    iterations: int = 400
    #: On the clock of `time.perf_counter`.
    deadline: float = math.inf
    log: Callable[[str], None] = report
    #: A run that stalls short of `tol` with an error below this is not tried again.
    enough: float = 0.0
    #: For a caller that audits nothing itself. With it, an optimum must be confirmed and a witness proved.
    prover: Prover | None = None

    @property
    def expired(self) -> bool:
        return time.perf_counter() >= self.deadline

    def check(self) -> None:
        """For work within one step."""
        if self.expired:
            raise TimeoutError
