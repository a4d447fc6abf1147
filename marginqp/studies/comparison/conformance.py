"""`conformance`: one suite of problems with known answers, for any backend or contender."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.declare.parameters import TOLERANCES
from marginqp.studies.comparison.compare import checked_limits
from marginqp.studies.comparison.dispatch import dispatch, local_pool
from marginqp.studies.comparison.entrants import named_solvers
from marginqp.studies.comparison.grid import Job, Pieces
from marginqp.studies.comparison.known import Known, known_problems
from marginqp.studies.comparison.ranking import power
from marginqp.studies.comparison.rows import DRIVEN, Ending, Row

RIGHT, WRONG, UNSOLVED, DECLINED = "right", "wrong", "unsolved", "declined"


@dataclass(frozen=True)
class CaseResult:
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
    trials: Sequence[CaseResult]

    @property
    def failures(self) -> list[CaseResult]:
        return [trial for trial in self.trials if not trial.passed]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(trial.outcome for trial in self.trials)
        return {outcome: counts[outcome] for outcome in (RIGHT, WRONG, UNSOLVED, DECLINED)}

    @property
    def basic_passed(self) -> bool:
        """A backend that declines everything has shown nothing."""
        basic = [trial for trial in self.trials if not trial.stress]
        return all(trial.passed for trial in basic) and any(trial.outcome == RIGHT for trial in basic)

    @property
    def passed(self) -> bool:
        return self.basic_passed and not self.failures

    def tables(self) -> list[Table]:
        title = f"Conformance of {self.backend} at a gap of {power(self.tol)}"
        tables = [Table(title, (), [], [self._summary(False), self._summary(True)])]
        for stress, kind in enumerate(("Basic", "Stress")):
            missed = [t for t in self.trials if t.stress == stress and t.outcome in (WRONG, UNSOLVED)]
            lines = [(t.case, t.formulation, t.outcome, t.detail) for t in missed]
            tables.append(Table(f"{kind} cases missed", ("case", "formulation", "outcome", "why"), lines))
        declined = Counter(trial.detail for trial in self.trials if trial.outcome == DECLINED)
        tables.append(Table("Declined, which is no fault", ("why", "cases"), list(declined.items())))
        return [table for table in tables if table.rows or table.notes]

    def to_dict(self) -> dict[str, Any]:
        trials = [asdict(trial) | {"passed": trial.passed} for trial in self.trials]
        facts = {"backend": self.backend, "tol": self.tol, "passed": self.passed, "counts": self.counts}
        return jsonable(facts | {"basic_passed": self.basic_passed, "trials": trials})

    def __repr__(self) -> str:
        return f"Conformance({self.backend!r}. {self._summary(False)} {self._summary(True)})"

    def _summary(self, stress: bool) -> str:
        counts = Counter(trial.outcome for trial in self.trials if trial.stress == stress)
        listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in self.counts if counts[outcome])
        if stress:
            return f"Stress cases (offsets, extreme units, no separating plane): {listed}."
        return f"Basic cases {'passed' if self.basic_passed else 'failed'}: {listed}."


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
    limits = checked_limits(time_limit, memory_limit, 1)
    if len(solvers := named_solvers([backend], DRIVEN, on_matrices=False)) != 1:
        raise InputError("Conformance is a test of one backend, at one setting. Name just one.")
    (((name, mode), solver),) = solvers.items()
    pieces, cases, batches, rows = Pieces(), known_problems(), [], list[Row]()
    for number, case in enumerate(cases):
        blank = Row(number, case.name, str(case.formulation), name, mode, tol, 0, case.data.n, case.data.d)
        keys = pieces.add(case.data), pieces.add(case.formulation), pieces.add(solver.backend)
        batches.append([Job(blank, *keys, limits, tol, keep_answer=True)])
    with local_pool(pieces, 1) as pool:
        dispatch(batches, pool, lambda row, _: rows.append(row))
    trials = [
        CaseResult(case.name, row.formulation, case.stress, *_judged(case, row))
        for case, row in zip(cases, rows, strict=True)
    ]
    return Conformance(name, tol, trials)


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
