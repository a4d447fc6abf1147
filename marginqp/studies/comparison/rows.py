"""The record of one run."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, ClassVar

from marginqp.core.tables import jsonable

#: A solver's modes: at its default settings, or with its tolerances set to reach a gap.
AS_SHIPPED, DRIVEN = "as shipped", "driven"
#: What is timed: the solver alone, or the building of the problem too.
SAME_MATRICES, END_TO_END = "same matrices", "end to end"


class Ending(StrEnum):
    """How a run ended, whatever its answer was worth."""

    FINISHED = "finished"
    DECLINED = "declined"
    TIME_LIMIT = "time_limit"
    MEMORY_LIMIT = "memory_limit"
    CRASHED = "crashed"
    ERROR = "error"
    BAD_INPUT = "bad_input"


def out_of_memory(text: str) -> bool:
    """Whether an error message, from Python, C++ or Rust, tells of a failed allocation."""
    return bool(re.search(r"MemoryError|bad_alloc|memory allocation|out of memory", text, re.IGNORECASE))


@dataclass(frozen=True, repr=False)
class Row:
    """One run. `Comparison.to_frame` describes each field."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    row: int
    dataset: str
    formulation: str
    backend: str
    mode: str
    tol: float
    repeat: int
    n: int
    d: int
    status: str = "failed"
    claimed_status: str = "no answer"
    ended: Ending = Ending.FINISHED
    false_claim: bool = False
    gap: float = math.inf
    accuracy: float = math.inf
    objective: float | None = None
    optimum: float | None = None
    seconds: float = 0.0
    compile_seconds: float | None = None
    solve_seconds: float | None = None
    audit_seconds: float | None = None
    cold_seconds: float | None = None
    iterations: int | None = None
    attempts: int = 0
    route: str = ""
    settings: str = ""
    tuned: bool = False
    graded_by: str = ""
    peak_mib: float | None = None
    added_mib: float | None = None
    threads: int = 1
    host: str = ""
    worker: str = ""
    different_problem: str = ""
    evidence: str = ""
    message: str = ""
    #: (seconds, gap) by the solver's own account. Only runs saved in version 1 have one.
    history: tuple[tuple[float, float], ...] = ()
    #: w and b, for a run that asked for them.
    answer: Mapping[str, Any] | None = None

    @property
    def solver(self) -> tuple[str, str]:
        return self.backend, self.mode

    @property
    def problem(self) -> tuple[str, str]:
        return self.dataset, self.formulation

    def reaches(self, accuracy: float) -> bool:
        return self.accuracy <= accuracy and self.ended == Ending.FINISHED

    def to_dict(self) -> dict[str, Any]:
        return jsonable({name: value for name, value in vars(self).items() if name != "answer"})

    def __repr__(self) -> str:
        run = f"{self.backend} ({self.mode}) on {self.dataset}, {self.formulation}"
        claim = f", falsely claimed {self.claimed_status}" if self.false_claim else ""
        return f"Row({self.row}: {run}: {self.status}{claim}, gap={self.gap:.1e}, {self.seconds:.3g} s)"


COLUMNS = [field.name for field in fields(Row) if field.name not in ("history", "answer")]
