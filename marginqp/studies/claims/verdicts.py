"""What the experiments found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

#: So that a claim's numbers fit on a line or two.
_DIGITS, _ENTRIES_SHOWN = 4, 6
_KEY = "f(x) = w.x + b is a point's score, m = y f(x) its functional margin, and alpha its multiplier."


class Verdict(StrEnum):
    """What the experiments say of a claim. It compares equal to its text, such as "false"."""

    #: No case went against it. That is evidence, and no proof.
    HOLDS = "holds"
    #: It failed somewhere, but never where its condition was met.
    CONDITIONAL = "conditional"
    #: A case went against it, and no condition saves it.
    FALSE = "false"
    #: No trial applied.
    UNTESTED = "untested"
    #: The experiment raised an exception.
    ERROR = "error"


@dataclass(frozen=True, repr=False)
class Result:
    """What the experiments found for one claim.

    Attributes
    ----------
    claim
        The `Claim`, with its `name`, `statement` and `topic`.
    verdict
        A `Verdict`.
    cases, failures
        The number of findings over all trials, and of those that went against the claim.
    counterexample
        A `Trial` on which the claim fails, and from which no row or column can be dropped. None if it held.
    numbers
        What the experiment measured: on the counterexample if there is one, and otherwise on the last trial.
    condition_met
        False if no case met the claim's condition, so that the trials say nothing about the claim under it.
    correction
        The `Result` for the corrected wording, which is `correction.claim.statement`. None if there is none.
    """

    claim: Claim
    verdict: Verdict
    cases: int = 0
    failures: int = 0
    numbers: Mapping[str, Any] = field(default_factory=dict)
    counterexample: Trial | None = None
    condition_met: bool = True
    correction: "Result | None" = None

    def to_dict(self) -> dict[str, Any]:
        found, t = {name: _plain(value) for name, value in self.numbers.items()}, self.counterexample
        example = t and {"X": t.data.X, "y": t.data.y, "weights": t.data.weights, "C": t.C}
        about = {
            "name": self.claim.name,
            "statement": self.claim.statement,
            "condition": self.claim.condition,
            "topic": self.claim.topic,
        }
        counts = {"verdict": self.verdict, "cases": self.cases, "failures": self.failures}
        counts["condition_met"] = self.condition_met
        evidence = {"numbers": found, "counterexample": example}
        return jsonable(
            about | counts | evidence | {"correction": self.correction and self.correction.to_dict()}
        )

    def __repr__(self) -> str:
        held = f"held in {self.cases - self.failures} of {self.cases}"
        return f"Result({self.claim.name}: {self.verdict}, {held})"


@dataclass(frozen=True, repr=False)
class Report(Tabular):
    """What `run` returns: a sequence of `Result`, which can also be indexed by a claim's name.

    Attributes
    ----------
    results
        One for each claim, in the order in which they were given.
    source
        The data that they were tested on, in words.
    """

    results: Sequence[Result]
    source: str

    @property
    def passed(self) -> bool:
        """Whether every experiment ran. That a claim is false is a finding, not a failure."""
        corrections = [result.correction for result in self.results if result.correction]
        return all(result.verdict != Verdict.ERROR for result in (*self.results, *corrections))

    def by_topic(self) -> dict[str, list[Result]]:
        """The results under each topic's heading, in the order of the printed report."""
        topics: dict[str, list[Result]] = {}
        for result in self.results:
            topics.setdefault(result.claim.topic, []).append(result)
        return topics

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
        topics = [
            Table(topic, ("verdict", "claim"), [(result.verdict, _account(result)) for result in results])
            for topic, results in self.by_topic().items()
        ]
        last = [
            f"Verdicts: {self._counts()}.",
            "A claim that holds was not refuted by these trials, which is no proof.",
        ]
        return [Table(f"Claims, tested on {self.source}", (), [], [_KEY]), *topics, Table("", (), [], last)]

    def to_dict(self) -> dict[str, Any]:
        topics = {topic: [r.claim.name for r in results] for topic, results in self.by_topic().items()}
        claims = [result.to_dict() for result in self.results]
        return {"passed": self.passed, "source": self.source, "claims": claims, "topics": topics}

    def _counts(self) -> str:
        verdicts = [result.verdict for result in self.results]
        return ", ".join(
            f"{verdicts.count(verdict)} '{verdict}'" for verdict in Verdict if verdict in verdicts
        )

    def __repr__(self) -> str:
        return f"Report({self._counts()})"


def _account(result: Result) -> str:
    """The claim, and under it the evidence and any correction."""
    lines = _evidence(result)
    if correction := result.correction:
        heading = "Corrected" if result.failures else "In general"
        if correction.verdict in (Verdict.FALSE, Verdict.ERROR):
            heading = "Its correction FAILS"
        if correction.verdict == Verdict.HOLDS:  # its count is evidence enough
            correction = replace(correction, numbers={})
        first, *rest = _evidence(correction)
        lines += [f"{heading}: {correction.claim.statement.rstrip('.')}. {first}", *rest]
    return "\n- ".join([f"{result.claim.statement} ({result.claim.name})", *lines])


def _evidence(result: Result) -> list[str]:
    numbers = "; ".join(f"{name.replace('_', ' ')}: {_text(value)}" for name, value in result.numbers.items())
    if result.verdict == Verdict.ERROR:
        return [f"Its experiment raised {result.numbers['error']}"]
    if result.verdict == Verdict.UNTESTED:
        return ["It was not tested on any case."]
    held = f"It held in {result.cases - result.failures} of {result.cases} cases"
    if result.verdict == Verdict.CONDITIONAL:
        held += f", and holds if {result.claim.condition}"
    elif not result.condition_met:
        held += f", but was never tested where {result.claim.condition}"
    if result.counterexample is None:
        return [f"{held}." + f" In the last, {numbers}" * bool(numbers)]
    return [f"{held}.", f"Counterexample: {result.counterexample}", *[f"There, {numbers}"] * bool(numbers)]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value] if np.ndim(value) else _plain(np.asarray(value).item())
    return float(value) if isinstance(value, Fraction) else value


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        more = ", ..." if len(value) > _ENTRIES_SHOWN else ""
        return (
            _text(value[0]) if len(value) == 1 else f"({', '.join(map(_text, value[:_ENTRIES_SHOWN]))}{more})"
        )
    if isinstance(value, Real) and not isinstance(value, int):
        return short_text(value if isinstance(value, Fraction) else float(value), _DIGITS)
    return str(value)
