"""What `verify` found."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Vector, dense
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Kernel, Linear
from marginqp.declare.formulation import Formulation
from marginqp.formulations import how_to_import
from marginqp.studies.verification.trial import Optimum, Verdict

_NAMED = 6


@dataclass(frozen=True)
class Trial:
    """One instance at one setting of the parameters."""

    kind: str
    parameters: Mapping[str, Any]
    data: Dataset
    verdict: Verdict

    def __repr__(self) -> str:
        given = {k: v for k, v in self.parameters.items() if v is not None and not getattr(v, "ndim", 0)}
        shown = ", ".join(f"{name}={_code(value)}" for name, value in given.items())
        return f"{self.kind} ({shown})" if shown else self.kind


@dataclass(frozen=True, repr=False)
class Counterexample:
    """Data on which the two certified optima differ. Printing it gives code that shows so."""

    data: Dataset
    parameters: Mapping[str, Any]
    formulations: tuple[Formulation, Formulation]
    optima: tuple[Optimum, Optimum]
    #: What the second optimum should have been, given the first.
    expected: float
    #: What the shrinking showed about the cause.
    hints: Sequence[str] = ()

    @property
    def X(self) -> Dense:
        return dense(self.data.X)

    @property
    def y(self) -> Vector:
        return self.data.y

    @property
    def weights(self) -> Vector:
        return self.data.weights

    @property
    def n(self) -> int:
        return self.data.n

    def __len__(self) -> int:
        return self.n

    @property
    def values(self) -> tuple[float, float]:
        return self.optima[0].value, self.optima[1].value

    @property
    def code(self) -> str:
        weights = f", weights={_code(self.weights.tolist())}" if (self.weights != 1).any() else ""
        imports = dict.fromkeys(line for f in self.formulations for line in how_to_import(f.family))
        lines = ["import marginqp as mq", *imports]
        lines.append(f"data = mq.Dataset({_code(self.X.tolist())}, {_code(self.y.tolist())}{weights})")
        for formulation, optimum in zip(self.formulations, self.optima, strict=True):
            lines.append(f'print({_call(formulation)}.problem(data).solve("CLARABEL"))  # {_value(optimum)}')
        if any("np.array(" in line for line in lines):
            lines.insert(0, "import numpy as np")
        return "\n".join(lines)

    def summary(self) -> str:
        (a, b), (first, second) = self.formulations, self.optima
        due = "" if self.expected == first.value else f", where the relation gives {self.expected:.7g}"
        return f"On {self.n} points, {a} is {_value(first)} but {b} is {_value(second)}{due}."

    def to_dict(self) -> dict[str, Any]:
        names = ("n", "X", "y", "weights", "parameters", "values", "expected", "hints", "code")
        return jsonable({name: getattr(self, name) for name in names})

    def __str__(self) -> str:
        return self.code

    def __repr__(self) -> str:
        return f"Counterexample({self.summary()})"


@dataclass(frozen=True, repr=False)
class Verification(Tabular):
    """What `verify` returns.

    Attributes
    ----------
    counterexample
        None unless two certified optima differ. The sweep stops at the first such instance.
    never_binding
        The constraints whose multipliers were 0 on every instance: a fault in one would not have shown.
    proved
        Both reduce to one symbolic form, so they agree on all data. Never true beside a counterexample.
    differences
        How the two differ, one sentence each.
    """

    names: tuple[str, str]
    trials: Sequence[Trial]
    counterexample: Counterexample | None
    never_binding: list[str]
    proved: bool
    differences: list[str]

    @property
    def zero_w(self) -> list[Trial]:
        """The instances whose optimum has w = 0, where nearly any two models agree."""
        return self._with(Verdict.ZERO_W)

    @property
    def unsettled(self) -> list[Trial]:
        """The instances that could not be solved accurately. They are no evidence either way."""
        return self._with(Verdict.UNSETTLED, Verdict.SUSPECT)

    @property
    def passed(self) -> bool:
        """No difference, certified or not; some optima that agree, and something settled at every setting."""
        return self.counterexample is None and not self._shortfall()

    def _with(self, *verdicts: Verdict) -> list[Trial]:
        return [trial for trial in self.trials if trial.verdict in verdicts]

    def _shortfall(self) -> str:
        if suspects := self._with(Verdict.SUSPECT):
            return f"the solver's optima differ on {suspects[0]}, but cannot be certified. Try milder values"
        settled = {id(trial.parameters) for trial in self.trials if trial.verdict != Verdict.UNSETTLED}
        if blind := [trial for trial in self.trials if id(trial.parameters) not in settled]:
            return f"no instance was solved accurately at the setting of {blind[0]}. Try milder values"
        return "" if self._with(Verdict.AGREE, Verdict.ZERO_W) else "no instance had an optimum to compare"

    def summary(self) -> str:
        if self.counterexample is not None:
            return f"Not the same problem. {self.counterexample.summary()}"
        if shortfall := self._shortfall():
            return f"Inconclusive: {shortfall}."
        if not (agreed := len(self._with(Verdict.AGREE))):
            return "Passed, but the pass is empty: w = 0 wherever there was an optimum. Try other parameters."
        return f"Passed: no difference on {len(self.trials)} instances, {agreed} of them with w not 0."

    def tables(self) -> list[Table]:
        counts = Counter((trial.kind, trial.verdict) for trial in self.trials)
        shown = [verdict for verdict in Verdict if verdict == Verdict.AGREE or self._with(verdict)]
        kinds = dict.fromkeys(trial.kind for trial in self.trials)
        rows = [(kind, *(counts[kind, verdict] for verdict in shown)) for kind in kinds]
        notes = [f"Never binding, so not tested: {name}" for name in self.never_binding]
        empty = self.zero_w if self.counterexample is None else []
        for title, trials in (("w = 0 on", empty), ("No evidence either way from", self.unsettled)):
            names = list(dict.fromkeys(map(repr, trials)))
            more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            notes += [f"{title}: {'; '.join(names[:_NAMED])}{more}."] if trials else []
        notes += ["Proved: they are one problem on all data."] if self.proved else []
        notes += [self.summary(), *(f"- {difference}" for difference in self.differences)]
        if self.counterexample is not None:
            notes += [*self.counterexample.hints, "", self.counterexample.code]
        return [Table(" against ".join(self.names), ("instances", *shown), rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        trials = [{"kind": t.kind, "parameters": t.parameters, "verdict": t.verdict} for t in self.trials]
        example = self.counterexample and self.counterexample.to_dict()
        head = {"passed": self.passed, "formulations": self.names, "summary": self.summary()}
        head |= {"proved": self.proved, "differences": self.differences}
        return jsonable(
            head | {"counterexample": example, "never_binding": self.never_binding, "trials": trials}
        )

    def __repr__(self) -> str:
        return f"Verification({' against '.join(self.names)}. {self.summary()})"


@dataclass(frozen=True, repr=False)
class Verifications(Tabular):
    """One `Verification` for each pair of a file."""

    pairs: Sequence[Verification]

    @property
    def passed(self) -> bool:
        return all(pair.passed for pair in self.pairs)

    def tables(self) -> list[Table]:
        return [table for pair in self.pairs for table in pair.tables()]

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"passed": self.passed, "pairs": self.pairs})

    def __repr__(self) -> str:
        return f"Verifications({sum(pair.passed for pair in self.pairs)} of {len(self.pairs)} passed)"


def _value(optimum: Optimum) -> str:
    return f"{round(optimum.value, 10) + 0:.7g}" if math.isfinite(optimum.value) else optimum.status


def _call(formulation: Formulation) -> str:
    given = {name: value for name, value in formulation.parameters.items() if value is not None}
    given |= {} if isinstance(formulation.kernel, Linear) else {"kernel": formulation.kernel}
    given |= {} if formulation.intercept else {"intercept": False}
    return f"{formulation.name}({', '.join(f'{name}={_code(value)}' for name, value in given.items())})"


def _code(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({value.tolist()})"
    if isinstance(value, list):
        return f"[{', '.join(map(_code, value))}]"
    if isinstance(value, float):
        return repr(float(value) + 0.0).removesuffix(".0") if math.isfinite(value) else f'float("{value}")'
    return f"mq.{value!r}" if isinstance(value, Kernel) else repr(value)
