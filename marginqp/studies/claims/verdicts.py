"""What the experiments found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from marginqp.certify.exact.arithmetic import short_text
from marginqp.core.errors import InputError
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.studies.claims.experiment import Claim
from marginqp.studies.claims.trial import Trial

_DIGITS, _SHOWN = 4, 6


class Verdict(StrEnum):
    HOLDS = "holds"
    #: It failed somewhere, but never where its condition was met.
    CONDITIONAL = "conditional"
    FALSE = "false"
    #: No trial applied.
    UNTESTED = "untested"
    #: The experiment raised an exception.
    ERROR = "error"


@dataclass(frozen=True, repr=False)
class Result:
    """`numbers` come from the counterexample if there is one, and otherwise from the largest trial."""

    claim: Claim
    verdict: Verdict
    #: The findings over all trials, and those that went against the claim.
    cases: int = 0
    failures: int = 0
    numbers: Mapping[str, Any] = field(default_factory=dict)
    counterexample: Trial | None = None
    #: False if no case met the claim's condition, so that the trials say nothing about the claim under it.
    condition_met: bool = True

    def to_dict(self) -> dict[str, Any]:
        found, t = {name: _plain(value) for name, value in self.numbers.items()}, self.counterexample
        example = t and {"X": t.data.X, "y": t.data.y, "weights": t.data.weights, "C": t.C}
        about = {
            "name": self.claim.name,
            "statement": self.claim.statement,
            "condition": self.claim.condition,
        }
        counts = {"verdict": self.verdict, "cases": self.cases, "failures": self.failures}
        counts["condition_met"] = self.condition_met
        return jsonable(about | counts | {"numbers": found, "counterexample": example})

    def __repr__(self) -> str:
        held = f"held in {self.cases - self.failures} of {self.cases}"
        return f"Result({self.claim.name}: {self.verdict}, {held})"

    def cells(self) -> tuple[str, ...]:
        verdict = f"holds if {self.claim.condition}" if self.verdict == Verdict.CONDITIONAL else self.verdict
        if not self.condition_met:
            verdict += f" here, but never tested where {self.claim.condition}"
        evidence = [] if self.counterexample is None else [str(self.counterexample)]
        evidence += [f"{name.replace('_', ' ')}: {_text(value)}" for name, value in self.numbers.items()]
        held = f"{self.cases - self.failures} of {self.cases}"
        return f"{self.claim.statement}\n({self.claim.name})", verdict, held, "\n".join(evidence)


@dataclass(frozen=True, repr=False)
class Report(Tabular):
    """A sequence of results, which also indexes by a claim's name."""

    results: Sequence[Result]
    source: str

    @property
    def passed(self) -> bool:
        """Whether every experiment ran. That a claim is false is a finding, not a failure."""
        return all(result.verdict != Verdict.ERROR for result in self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: int | str) -> Result:
        if not isinstance(key, str):
            return self.results[key]
        if not (found := [result for result in self.results if result.claim.name == key]):
            raise InputError(f"No claim here is named {key!r}. Use one of the names that the report prints.")
        return found[0]

    def tables(self) -> list[Table]:
        columns = ("claim", "verdict", "held in", "counterexample and numbers")
        notes = [f"{self._counts()}. A claim that holds was not refuted by these trials, which is no proof."]
        return [Table(f"Claims, tested on {self.source}", columns, [r.cells() for r in self.results], notes)]

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "source": self.source, "claims": [r.to_dict() for r in self.results]}

    def _counts(self) -> str:
        verdicts = [result.verdict for result in self.results]
        return ", ".join(
            f"{verdict}: {verdicts.count(verdict)}" for verdict in Verdict if verdict in verdicts
        )

    def __repr__(self) -> str:
        return f"Report({self._counts()})"


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value] if np.ndim(value) else _plain(np.asarray(value).item())
    return float(value) if isinstance(value, Fraction) else value


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        more = ", ..." if len(value) > _SHOWN else ""
        return _text(value[0]) if len(value) == 1 else f"({', '.join(map(_text, value[:_SHOWN]))}{more})"
    if isinstance(value, Real) and not isinstance(value, int):
        return short_text(value if isinstance(value, Fraction) else float(value), _DIGITS)
    return str(value)
