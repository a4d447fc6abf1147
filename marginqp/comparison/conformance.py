"""`conformance`: one suite of problems with known answers, for any backend or contender."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from marginqp.comparison.compare import checked_limits
from marginqp.comparison.dispatch import LocalPool, dispatch
from marginqp.comparison.grid import Job, Pieces, as_contender, mode_of
from marginqp.comparison.known import Known, known_problems
from marginqp.comparison.ranking import power
from marginqp.comparison.rows import Ending, Row
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.declare.parameters import TOLERANCES

RIGHT, WRONG, UNSOLVED, DECLINED = "right", "wrong", "unsolved", "declined"


@dataclass(frozen=True)
class Trial:
    case: str
    formulation: str
    #: A stress case may be left unsolved, so long as nothing false is claimed of it.
    stress: bool
    outcome: str
    detail: str

    @property
    def passed(self) -> bool:
        return self.outcome in (RIGHT, DECLINED) or (self.stress and self.outcome == UNSOLVED)


@dataclass(frozen=True, repr=False)
class Conformance(Tabular):
    """Every case has an outcome: right, wrong, unsolved or declined."""

    backend: str
    tol: float
    trials: Sequence[Trial]

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.passed]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(trial.outcome for trial in self.trials)
        return {outcome: counts[outcome] for outcome in (RIGHT, WRONG, UNSOLVED, DECLINED)}

    @property
    def passed(self) -> bool:
        """A backend that declines everything has shown nothing."""
        return not self.failures and self.counts[RIGHT] > 0

    def tables(self) -> list[Table]:
        lines = [
            (t.case, t.formulation, t.outcome if t.passed else t.outcome.upper(), t.detail)
            for t in sorted(self.trials, key=lambda trial: trial.passed)
            if t.outcome != RIGHT
        ]
        title = f"Conformance of {self.backend} at a gap of {power(self.tol)}"
        return [Table(title, ("case", "formulation", "outcome", "why"), lines, [self._summary()])]

    def to_dict(self) -> dict[str, Any]:
        trials = [asdict(trial) | {"passed": trial.passed} for trial in self.trials]
        facts = {"backend": self.backend, "tol": self.tol, "passed": self.passed, "counts": self.counts}
        return jsonable(facts | {"trials": trials})

    def __repr__(self) -> str:
        return f"Conformance({self.backend!r}, {self._summary()[:-1].lower()})"

    def _summary(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.counts.items())
        return f"{'Passed' if self.passed else 'Failed'}: {counts}."


def conformance(
    backend: Any, tol: float = 1e-6, time_limit: float | None = 10, memory_limit: float | None = None
) -> Conformance:
    """Run a backend or a contender on small problems whose answers are known in closed form.

    It must solve each basic case that it takes, and claim nothing false of a stress case. The runs are in a
    worker process, and a hang or a crash is a wrong outcome.

    Parameters
    ----------
    tol
        The relative gap that it has to reach. w and b are held to about its square root.
    """
    TOLERANCES.check("tol", tol)
    chosen, limits = as_contender(backend), checked_limits(time_limit, memory_limit, 1)
    pieces, cases = Pieces(), known_problems()
    key = pieces.add(chosen)
    jobs = []
    for number, case in enumerate(cases):
        names: dict[str, Any] = {
            "dataset": case.name,
            "formulation": str(case.formulation),
            "backend": chosen.name,
        }
        blank = Row(
            row=number, **names, mode=mode_of(chosen), tol=tol, repeat=0, n=case.data.n, d=case.data.d
        )
        jobs.append(Job(blank, pieces.add(case.data), pieces.add(case.formulation), key, limits, tol, True))
    rows: list[Row] = []
    dispatch(jobs, pieces, LocalPool(1), lambda row, _: rows.append(row))
    trials = [
        Trial(case.name, row.formulation, case.stress, *_judged(case, row))
        for case, row in zip(cases, rows, strict=True)
    ]
    return Conformance(chosen.name, tol, trials)


def _judged(case: Known, row: Row) -> tuple[str, str]:
    if row.ended == Ending.DECLINED:
        return DECLINED, row.message
    if row.false_claim:
        return WRONG, row.evidence
    if row.solve_seconds is None or row.ended == Ending.MEMORY_LIMIT:  # it never came back
        return WRONG, row.message
    if row.accuracy > row.tol:
        reached = f"It reached a gap of {row.accuracy:.1e}." if row.status == "optimal" else row.message
        if row.status == "not_separable":
            reached = f"It said '{row.claimed_status}' of data that is not separable."
        return UNSOLVED, reached
    if row.claimed_status.startswith(("infeasible", "unbounded")) and case.objective is not None:
        return WRONG, f"It said '{row.claimed_status}' of a problem that has an optimum."
    fault = _mismatch(case, row)
    return (WRONG, fault) if fault else (RIGHT, "")


def _mismatch(case: Known, row: Row) -> str:
    """The answer against the known one. This owes nothing to the audit."""
    if case.objective is None:
        return "" if row.status == "not_separable" else f"The verdict is {row.status}, and no plane exists."
    if row.objective is None or row.answer is None:
        return f"The verdict is {row.status}, and the optimum is {case.objective:.8g}."
    if abs(row.objective - case.objective) > (2 * row.tol + 1e-12) * case.objective:
        return f"The objective is {row.objective:.10g}, not {case.objective:.10g}."
    w, b, slack = row.answer["w"], row.answer["b"], 4 * row.tol**0.5
    if case.w is None or case.b is None:
        return ""
    # |w - w*|^2 / 2 is at most the distance from the optimal objective.
    if np.linalg.norm(w - case.w) > slack * max(np.linalg.norm(case.w), case.objective**0.5):
        return f"w is {brief(w)}, not {brief(case.w)}."
    low, high = case.b
    if max(low - b, b - high) > slack * max(1, abs(low), abs(high)):
        return f"b is {b:.8g}, and must be from {low:.8g} to {high:.8g}."
    return ""
