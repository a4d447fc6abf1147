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
from marginqp.studies.comparison.grid import Job, RunInputs
from marginqp.studies.comparison.known_answers import KnownCase, known_problems
from marginqp.studies.comparison.ranking import scientific
from marginqp.studies.comparison.rows import DRIVEN, Ending, Row
from marginqp.studies.comparison.solver_choice import named_solvers

RIGHT, WRONG, UNSOLVED, DECLINED = "right", "wrong", "unsolved", "declined"
#: The relative error in an objective that rounding accounts for.
_ROUNDING = 1e-12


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
    """What `conformance` returns. Print it for a report.

    Attributes
    ----------
    backend
        The name of what was tested.
    tol
        The relative gap that it had to reach.
    trials
        Each case, with its `case` (a name), `formulation`, `stress`, `outcome` and `detail`. The outcome is
        "right", "wrong", "unsolved" or "declined".
    """

    backend: str
    tol: float
    trials: Sequence[CaseResult]

    @property
    def failures(self) -> list[CaseResult]:
        """The cases that are wrong, and the basic ones that are unsolved."""
        return [trial for trial in self.trials if not trial.passed]

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each outcome."""
        counts = Counter(trial.outcome for trial in self.trials)
        return {outcome: counts[outcome] for outcome in (RIGHT, WRONG, UNSOLVED, DECLINED)}

    @property
    def basic_passed(self) -> bool:
        """Whether it got right every basic case that it took, and took at least one."""
        basic = [trial for trial in self.trials if not trial.stress]
        return all(trial.passed for trial in basic) and any(trial.outcome == RIGHT for trial in basic)

    @property
    def passed(self) -> bool:
        """Whether it passed the basic cases, and got no stress case wrong."""
        return self.basic_passed and not self.failures

    def tables(self) -> list[Table]:
        title = f"Conformance of {self.backend} at a gap of {scientific(self.tol)}"
        tables = [Table(title, (), [], [self._summary(False), self._summary(True)])]
        for stress, kind in ((False, "Basic"), (True, "Stress")):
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
    """Test a solver on 41 small problems whose answers are known in closed form.

    Use it on a solver that you wrote, before you time it with `compare`. It must solve each basic case that
    it takes, as any correct textbook method does. The stress cases have no separating plane, large offsets
    or extreme units. It may leave those unsolved, but must claim nothing false of them. The runs are in a
    worker process, and a hang or a crash counts as wrong.

    Parameters
    ----------
    backend
        A `contender`, or any one backend that `compare` takes.
    tol
        The relative gap that it has to reach. w and b are held to about its square root.
    time_limit
        Seconds for each case, or None.
    memory_limit
        MiB for each case. By default, half of the free memory.

    Returns
    -------
    Conformance
        Print it, or read its `passed`, `basic_passed` and `failures`.
    """
    TOLERANCES.check("tol", tol)
    limits = checked_limits(time_limit, memory_limit, 1)
    if len(solvers := named_solvers([backend], DRIVEN, on_matrices=False)) != 1:
        raise InputError("Conformance is a test of one backend, at one setting. Name just one.")
    (((name, mode), solver),) = solvers.items()
    inputs, cases, batches, rows = RunInputs(), known_problems(), [], list[Row]()
    for number, case in enumerate(cases):
        empty_row = Row(
            number, case.name, str(case.formulation), name, mode, tol, 0, case.data.n, case.data.d
        )
        keys = inputs.add(case.data), inputs.add(case.formulation), inputs.add(solver.backend)
        batches.append([Job(empty_row, *keys, limits, tol, keep_answer=True)])
    with local_pool(inputs, 1) as pool:
        dispatch(batches, pool, lambda row, _: rows.append(row))
    trials = [
        CaseResult(case.name, row.formulation, case.stress, *outcome_of(case, row))
        for case, row in zip(cases, rows, strict=True)
    ]
    return Conformance(name, tol, trials)


def outcome_of(case: KnownCase, row: Row) -> tuple[str, str]:
    """The outcome, and the reason for any but RIGHT."""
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


def _mismatch(case: KnownCase, row: Row) -> str:
    """The answer against the known one. This owes nothing to the audit."""
    if case.objective is None:
        return "" if row.status == "not_separable" else f"The verdict is {row.status}, and no plane exists."
    if row.objective is None or row.answer is None:
        return f"The verdict is {row.status}, and the optimum is {case.objective:.8g}."
    if abs(row.objective - case.objective) > (2 * row.tol + _ROUNDING) * case.objective:
        return f"The objective is {row.objective:.10g}, not {case.objective:.10g}."
    w, b, allowed = row.answer["w"], row.answer["b"], 4 * row.tol**0.5
    if case.w is None or case.b is None:
        return ""
    # |w - w*|^2 / 2 is at most the distance from the optimal objective.
    if np.linalg.norm(w - case.w) > allowed * max(np.linalg.norm(case.w), case.objective**0.5):
        return f"w is {brief(w)}, not {brief(case.w)}."
    low, high = case.b
    if max(low - b, b - high) > allowed * max(1, abs(low), abs(high)):
        return f"b is {b:.8g}, and must be from {low:.8g} to {high:.8g}."
    return ""
