"""All that we know about one outside solver: how it spells its options, and how to call it directly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marginqp.qp.program import QP

#: An active-set method that needs more steps than 2,000 and 2 for each unknown and constraint is cycling.
_PIVOTS = (2000, 2)


class SolverArrays(NamedTuple):
    """A QP in one solver's layout."""

    arrays: dict[str, Any]
    #: From the solver's multipliers to those of the QP's rows.
    multipliers: Callable[[Any], Any]


@dataclass(frozen=True)
class DirectCall:
    """The solver's own Python interface, by which a comparison times it without CVXPY."""

    #: `function(options, **arrays)` sets up and solves. It returns CVXPY's word for the status, x, the
    #: multipliers (positive at an upper limit) and the number of iterations. Its source is copied into
    #: scripts, so it imports its solver itself, and uses no other names than `np` and `Any`.
    function: Callable[..., Any]
    #: The arrays for a QP, given whether its matrices will be made dense. They are sparse until then.
    lay_out: Callable[[QP, bool], SolverArrays]
    #: Where it has both kinds of linear algebra: the option that is "dense" or "sparse".
    algebra_option: str | None = None
    #: The option for seconds, where CVXPY does not pass it on.
    time_limit: str | None = None


@dataclass(frozen=True)
class Settings:
    """The defaults describe a solver about which nothing is known."""

    #: The distribution whose version a comparison records.
    package: str | None = None
    #: Options that are set to the accuracy, and the least value that the solver accepts.
    tolerances: tuple[str, ...] = ()
    finest: float = 1e-14
    #: The option for seconds, if the solver obeys one.
    time_limit: str | None = None
    #: For a solver that keeps the GIL, catches Ctrl-C in its set-up or has no time limit. A long solve then
    #: runs in a forked process, which is killed to stop it.
    own_process: bool = False
    #: The option that limits the steps of an active-set method.
    pivot_limit: str | None = None
    always: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it holds the problem in dense matrices, unless `direct` has an option for that.
    dense: bool = False
    #: Where CVXPY silently drops all other options: those that it hands to the solver.
    forwarded: tuple[str, ...] = ()
    #: The solver's own defaults, where CVXPY would put others in their place.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: The solver's default tolerance.
    usual: float = 0.0
    #: Why it takes no time limit through CVXPY.
    unstoppable: str = "it has no setting that stops it"
    #: None for a solver that is reached only through CVXPY.
    direct: DirectCall | None = None

    def for_accuracy(self, accuracy: float, order: int = 0) -> dict[str, Any]:
        """`order` counts the problem's unknowns and constraints."""
        pivots = {self.pivot_limit: _PIVOTS[0] + _PIVOTS[1] * order} if self.pivot_limit else {}
        return {**self.always, **pivots, **dict.fromkeys(self.tolerances, max(accuracy, self.finest))}
