"""An answer that nobody has checked yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marginqp.core.arrays import Vector


class Progress(NamedTuple):
    """One point of a solver's history, by its own account."""

    seconds: float
    primal: float
    dual: float
    gap: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """An answer that nobody has checked yet. A `Backend` of your own yields these, and the audit judges them.

    Give the parts that your solver has, and leave the others None. They run over the rows of `task.sample`,
    and are in its coordinates.

    Attributes
    ----------
    claimed_status
        The solver's own word, such as "optimal". It is reported and never trusted.
    w, b
        The plane. With a kernel, `w` is None.
    alpha
        The multipliers. For a composite form, they are at the scale where `w = sum_i alpha_i y_i x_i`.
    iterations, compile_seconds
        The solver's count of steps, and the time that went into building its problem.
    history
        The solver's own `(seconds, primal, dual, gap)` as it went.
    """

    claimed_status: str
    w: Vector | None = None
    b: float | None = None
    alpha: Vector | None = None
    #: Why there is no point, or why the solver stopped.
    message: str = ""
    #: What was run, in words.
    route: str = ""
    #: The settings that an outside solver was given.
    options: Mapping[str, Any] | None = None
    #: False where multipliers that should be 0 are only small, as from a barrier method.
    exact_zeros: bool = True
    #: The declaration's own variables, by name.
    variables: Mapping[str, Any] = field(default_factory=dict)
    iterations: int | None = None
    compile_seconds: float = 0.0
    history: Sequence[Progress] = ()
    #: For a composite form that has more to it than alpha and b: each term's multiplier, and the free
    #: scalars.
    multipliers: Vector | None = None
    theta: Vector | None = None
    #: With a kernel: the coefficient of each row in f, where that is not quite alpha y.
    expansion: Vector | None = None
    #: Whether `multipliers` came from another solve, and only serve to bound this answer.
    borrowed: bool = False
    #: Whether the backend stopped for the time limit, perhaps early enough to leave time for the audit.
    timed_out: bool = False

    @property
    def has_point(self) -> bool:
        """Whether there is anything to audit."""
        return self.w is not None or self.alpha is not None or self.multipliers is not None
