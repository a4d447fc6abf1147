"""An answer, with the audit's verdict on it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Vector, nonzero_rows
from marginqp.core.errors import InputError
from marginqp.core.spelling import respelled
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite
from marginqp.results.candidate import Progress
from marginqp.results.certificate import Certificate
from marginqp.results.classifier import Classifier

#: The `form` of a declaration that was read as the composite form.
COMPOSITE = "composite form"
_COMPOSITE_IN_WORDS = f"a penalty on w plus a sum of losses (the {COMPOSITE})"
#: The ends of a narrower interval of b differ only by rounding, and one number is shown.
_ONE_B = 1e-9
SET_INTERCEPT = (
    "Pass intercept=False if b is to be 0, as for a ranking, or set it with m.predicts(intercept=...)."
)
_NO_INTERCEPT = (
    "The declaration determines w, and no intercept for the scores m.X @ m.w, so there is no classifier. "
    f"Write it with m.margins or m.X @ m.w + m.b, in which b does not cancel. {SET_INTERCEPT}"
)
_NO_INTERCEPTS = (
    "The declaration determines w, and no intercept for each class, so there is no classifier. Write a "
    "primal with m.scores or m.margins and no intercepts of its own, and a dual with m.balanced(a). "
    "For scores with b = 0, pass intercept=False."
)
UNBOUNDED_INTERCEPTS = (
    "Some classes' intercepts can go ever further from the others' at no cost, so there is no classifier. "
    "Give every class a loss on both sides, add cp.sum_squares(m.b), or pass intercept=False."
)
_NO_BOUNDARY = (
    "The declaration determines w and no classifier. For one class, the boundary must be at a score of 0, "
    "with no other number in the loss. For a ball around the data, use solution.variables. "
    "m.predicts(intercept=...) sets a boundary after the solve."
)


def why_no_classifier(sample: Sample) -> str:
    if sample.data.kind == Kind.MULTICLASS:
        return _NO_INTERCEPTS
    return _NO_BOUNDARY if sample.data.kind == Kind.ONE_CLASS else _NO_INTERCEPT


class TermValues(NamedTuple):
    """The point of the composite form that an answer stands for."""

    multipliers: Vector
    shortfall: Vector
    theta: Vector


class Status(StrEnum):
    """The verdict on an answer. It comes from the audit, and is never the solver's own word.

    A status compares equal to its text, as in `solution.status == "optimal"`.
    """

    #: Every check of the certificate holds.
    OPTIMAL = "optimal"
    #: A hard margin has no solution. The `witness` is a point in the convex hulls of both classes.
    NOT_SEPARABLE = "not_separable"
    #: No point meets the constraints, as the `witness` proves.
    INFEASIBLE = "infeasible"
    #: The objective improves without end, as the `witness` proves.
    UNBOUNDED = "unbounded"
    #: A point came back and did not pass. The certificate's bounds are still true.
    INACCURATE = "inaccurate"
    #: No point came back. The solution's `message` has the cause.
    FAILED = "failed"

    @property
    def certified(self) -> bool:
        """Whether a certificate or a witness stands behind the verdict."""
        return self not in (Status.INACCURATE, Status.FAILED)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Tabular):
    """What `solve` returns: the classifier, its multipliers, and the certificate that it is optimal.

    Look at `status` first. Arrays have an entry for each row of the input, and are None where the solver gave
    no point. Print a solution for a summary, or call `to_dict()` for plain values.

    Attributes
    ----------
    status
        The audit's verdict, a `Status`.
    certificate
        The `Certificate`: bounds on the optimum, and the conditions that were checked.
    message
        The cause of a failure, or why there is no classifier.
    objective
        The declared objective at the audited point. For maximin, it is the margin.
    w, b
        The score of a point is `f(x) = w.x + b`, in the features' own units. With a kernel, `w` is None. `b`
        is None where nothing in the problem determines it. Maximin's plane is scaled so that the least
        `y f(x)` is 1. With many classes, `w`, `b`, `alpha` and `margins` have a column or entry for each.
    b_interval
        The least and the greatest b that are optimal with this w.
    alpha
        The multipliers, with `w = sum_i alpha_i y_i x_i` over the features as they were solved, that is,
        after any standardising.
    margins, slack
        `y f(x)` and `max(0, 1 - y f(x))`. Like `alpha`, they are 0 on rows of weight 0. With no classes,
        `margins` holds `f(x)`. Only two classes have `slack`, `margin` and `on_margin`.
    margin
        `1 / |w|`, half the width of the band between the margins. Infinite when w = 0.
    on_margin
        The rows where `y f(x) = 1`, to the accuracy of the answer.
    witness
        The proof that there is no optimum. For "not_separable", it has `weights` on the rows, and the `point`
        to which they average both classes.
    variables
        The declaration's own variables, by name.
    further_points
        Whether the classifier holds the points of `m.scores_at` besides the rows.
    formulation, form
        What was solved, and what its declaration was read as, in words. For a cone program, `form` names the
        expression that made it one.
    backend, claimed_status
        The solver that was asked, and its own word on the answer.
    route
        Each method that was tried, with its verdict.
    iterations, timed_out
        The solver's count of steps, and whether it stopped for the time limit.
    timings
        The seconds spent to "compile", "solve" and "audit".
    history
        With `solve(..., history=True)`, the solver's `seconds`, `primal`, `dual` and `gap` as it went.
    """

    status: Status
    certificate: Certificate
    sample: Sample
    # The composite form in numbers, and the answer in its terms. They cover any further points too.
    composite: Composite | None = None
    terms: TermValues | None = None
    form: str = ""
    message: str = ""
    objective: float | None = None
    w: Vector | None = None
    b: Any = None
    b_interval: tuple[float, float] | None = None
    alpha: Vector | None = None
    slack: Vector | None = None
    margins: Vector | None = None
    margin: float | None = None
    on_margin: Index | None = None
    witness: Any = None
    classifier: Classifier | None = None
    # w.phi(x), where the problem determines that and no classifier.
    without_intercept: Classifier | None = None
    further_points: bool = False
    formulation: Any = None
    backend: str = ""
    claimed_status: str = ""
    route: Sequence[str] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    iterations: int | None = None
    timings: Mapping[str, float] = field(default_factory=dict)
    timed_out: bool = False
    history: Sequence[Progress] = ()
    # What `multipliers` calls. It needs CVXPY, which a result does not import.
    find_multipliers: Callable[["Solution"], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.sample.data.kind != Kind.TWO_CLASS:  # only two classes have a band between margins
            vars(self).update(slack=None, margin=None, on_margin=None)

    @property
    def data(self) -> Dataset:
        """The `Dataset` that was solved on."""
        return self.sample.data

    @property
    def support(self) -> Index | None:
        """The rows of the support vectors, where `alpha` is not 0."""
        return None if self.alpha is None else nonzero_rows(self.alpha)

    @cached_property
    def multipliers(self) -> Mapping[str, Any]:
        """The multiplier of each labelled constraint, with CVXPY's signs. The first use costs a solve."""
        if self.find_multipliers is None:
            raise InputError("Only a result of mq.solve has multipliers. Solve the formulation.")
        return self.find_multipliers(self)

    @property
    def seconds(self) -> float:
        """The sum of `timings`."""
        return sum(self.timings.values())

    def decision_function(self, X: Any) -> Vector:
        """The score f(x) of each row of X. Where the nearest plane wins, minus each distance."""
        return self._classifier().decision_function(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Your own label for each row of X. For regression f(x), and for one class -1 at an outlier."""
        return self._classifier().predict(X)

    def _classifier(self) -> Classifier:
        if self.classifier is None:
            raise InputError(f"This solution is '{self.status}' and has no classifier. {self.message}")
        return self.classifier

    def tables(self) -> list[Table]:
        rows: list[tuple[str, Any]] = [
            ("status", self.status),
            ("objective", self.objective),
            ("w", None if self.w is None else brief(self.w)),
            ("b", self._b_text()),
            ("margin", self._margin_text()),
            ("support vectors", self._share_of_rows(self.support)),
            ("on the margin", self._share_of_rows(self.on_margin)),
            ("backend", f"{self.backend}, which said '{self.claimed_status}' after {self.seconds:.3g} s"),
            ("read as", _COMPOSITE_IN_WORDS if self.form == COMPOSITE else self.form or None),
            ("methods tried", "\n".join(self.route) or None),
        ]
        notes = [respelled(self.message)] if self.message and self.status != Status.INACCURATE else []
        notes += self.sample.notes
        tables = [Table(str(self.formulation), (), [row for row in rows if row[1] is not None], notes)]
        if self.witness is not None:
            return tables + self.witness.tables()
        return tables + ([] if self.status == Status.FAILED else self.certificate.tables())

    def _margin_text(self) -> str | None:
        if self.margin is None:
            return None
        return "none, since w = 0" if self.margin == math.inf else f"{self.margin:.10g}, which is 1 / |w|"

    def _share_of_rows(self, rows: Index | None) -> str | None:
        return None if rows is None else f"{len(rows):,} of {self.data.n:,} rows"

    def _b_text(self) -> Any:
        if np.ndim(self.b):
            return brief(self.b)
        if self.b is None or self.b_interval is None or math.isclose(*self.b_interval, abs_tol=_ONE_B):
            return self.b
        if self.status != Status.OPTIMAL:  # its b need not be among the best for its w
            return self.b
        return f"{self.b:.10g}, or any in [{self.b_interval[0]:.10g}, {self.b_interval[1]:.10g}]"

    def to_dict(self) -> dict[str, Any]:
        names = (
            "status claimed_status message formulation form backend route objective w b b_interval margin "
            "alpha slack support on_margin witness certificate iterations timings history"
        )
        shape = {
            "n": self.data.n,
            "d": self.data.d,
            "kind": self.data.kind,
            "classes": self.data.classes,
            "notes": self.sample.notes,
        }
        return jsonable({name: getattr(self, name) for name in names.split()} | shape)

    def __repr__(self) -> str:
        value = "" if self.objective is None else f", objective={self.objective:.10g}"
        gap = "" if self.objective is None else f", gap={self.certificate.gap:.1e}"
        return f"Solution({self.formulation}, {self.status}{value}{gap}, backend={self.backend!r})"
