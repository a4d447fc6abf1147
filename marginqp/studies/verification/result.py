"""What `verify` found."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import Dataset
from marginqp.studies.verification.counterexample import Counterexample, as_code
from marginqp.studies.verification.pair import Agreement

#: A note names this many instances, and counts the rest.
_MOST_NAMED = 6


@dataclass(frozen=True)
class TriedInstance:
    """One instance at one setting of the parameters."""

    kind: str
    parameters: Mapping[str, Any]
    data: Dataset
    verdict: Agreement

    def __repr__(self) -> str:
        given = {k: v for k, v in self.parameters.items() if v is not None and not getattr(v, "ndim", 0)}
        shown = ", ".join(f"{name}={as_code(value)}" for name, value in given.items())
        return f"{self.kind} ({shown})" if shown else self.kind


@dataclass(frozen=True, repr=False)
class Verification(Tabular):
    """What `verify` returns. Print it for a report.

    An instance is one data set at one setting of the parameters.

    Attributes
    ----------
    names
        The names of the two formulations.
    trials
        Every instance that was tried, with its `kind`, `parameters`, `data` and `verdict`.
    counterexample
        None, or a small data set on which two certified optimal values or classifiers differ. It has `data`,
        `n`, `parameters`, `values` (the two optimal values) and `hints`. Printing it gives code that shows
        the difference.
    never_binding
        The constraints whose multipliers were 0 on every instance, so that a mistake in one might not have
        shown. `constraint.set_label("cap")` gives a constraint its name here.
    proved
        Whether algebra shows the two to be the same problem on all data. Never true beside a counterexample.
    differences
        How the two differ, in sentences such as "the quadratic term lacks its 1/2".
    same_classifier
        True or False, or None where that was not settled.
    relation
        Where the classifiers agree and the optimal values do not: the second value as a formula in the
        first, v, such as "v / C". Otherwise None.
    notes
        What was assumed, and what was not tested.
    cut_short
        Whether the time ran out before every setting was tried on each kind of data, and on your own.
    assumed
        The signs that the proof holds for, such as "tau > 0", of parameters that state no range.
    """

    names: tuple[str, str]
    trials: Sequence[TriedInstance]
    counterexample: Counterexample | None
    never_binding: list[str]
    proved: bool
    differences: list[str]
    same_classifier: bool | None = None
    relation: str | None = None
    notes: Sequence[str] = ()
    cut_short: bool = False
    assumed: Sequence[str] = ()

    @property
    def tried(self) -> dict[str, list[Any]]:
        """The values of each parameter on the instances that were solved."""
        values: dict[str, dict[str, Any]] = {}
        for trial in self.trials:
            for name, value in trial.parameters.items() if trial.verdict != Agreement.REFUSED else ():
                values.setdefault(name, {})[repr(value)] = value
        return {name: list(each.values()) for name, each in values.items()}

    @property
    def zero_w(self) -> list[TriedInstance]:
        """The instances whose optimum has w = 0, where nearly any two models agree."""
        return self._with(Agreement.ZERO_W)

    @property
    def unsettled(self) -> list[TriedInstance]:
        """The instances that could not be solved accurately. They are no evidence either way."""
        return self._with(Agreement.UNSETTLED, Agreement.SUSPECT)

    @property
    def passed(self) -> bool:
        """Whether no difference was seen, on enough evidence.

        Some optima must agree. Over half of the instances must be solved accurately, some at every setting.
        The time must not have run out early.
        """
        return (
            self.counterexample is None and self.same_classifier is not False and not self._why_inconclusive()
        )

    def _with(self, *verdicts: Agreement) -> list[TriedInstance]:
        return [trial for trial in self.trials if trial.verdict in verdicts]

    def _why_inconclusive(self) -> str:
        """Empty if there is enough evidence for a pass."""
        remedy = "Try less extreme values of the parameters"
        if suspects := self._with(Agreement.SUSPECT):
            return f"the optimal values seem to differ on {suspects[0]}, but that was not certified. {remedy}"
        if self.cut_short:
            return "the time ran out before every setting was tried on each kind of data. Allow more time"
        accepted = [trial for trial in self.trials if trial.verdict != Agreement.REFUSED]
        if accepted and len(self.unsettled) >= len(accepted) / 2:
            return f"{len(self.unsettled)} of {len(accepted)} instances were not solved accurately. {remedy}"
        settled = {id(trial.parameters) for trial in accepted if trial.verdict != Agreement.UNSETTLED}
        if untested := [trial for trial in accepted if id(trial.parameters) not in settled]:
            return f"no instance was solved accurately with the parameters of {untested[0]}. {remedy}"
        compared = self._with(Agreement.AGREE, Agreement.ZERO_W, Agreement.RELATED)
        return "" if compared else "no instance had an optimum to compare"

    def summary(self) -> str:
        """The verdict, in a sentence or two."""
        first, second = self.names
        related = f"if the optimal value of {first} is v, that of {second} is {self.relation}"
        if self.counterexample is not None:
            if self.relation is None or self.counterexample.classifiers is not None:
                return f"Not the same problem. {self.counterexample.summary()}"
            return (
                f"Not the same problem. The classifiers agree, but a dual must also have its primal's "
                f"optimal value, and {related}. {self.counterexample.summary()}"
            )
        if self.same_classifier is False:
            return f"Not the same classifier: the formulas show that {self.differences[0]}."
        if reason := self._why_inconclusive():
            return f"Inconclusive: {reason}."
        count = len(self.trials) - len(self._with(Agreement.REFUSED))
        if self.relation is not None and self.same_classifier is None:
            return (
                f"Passed on {count} instances, with no classifier compared. The objectives differ: {related}."
            )
        if self.relation is not None:
            return f"Passed: the same classifier on {count} instances. The objectives differ: {related}."
        if not self._with(Agreement.AGREE):
            return (
                "Passed, but that shows little: every optimum had w = 0, where nearly any two formulations "
                "agree. Try other values of the parameters."
            )
        passed = f"Passed: no difference on {count} instances."
        if self.same_classifier is None:
            return f"{passed} Only the optimal values were compared, and no classifier."
        return passed

    def tables(self) -> list[Table]:
        counts = Counter((trial.kind, trial.verdict) for trial in self.trials)
        verdicts = [verdict for verdict in Agreement if self._with(verdict)]
        kinds = dict.fromkeys(trial.kind for trial in self.trials)
        rows = [(kind, *(counts[kind, verdict] for verdict in verdicts)) for kind in kinds]
        title = f"{' against '.join(self.names)}, each solved on the same data sets (instances)"
        notes = [*self._what_was_tested(), "", *self._conclusion()]
        return [Table(title, ("kind of data", *verdicts), rows, notes)]

    def _what_was_tested(self) -> Iterator[str]:
        tried = [f"{name} = {', '.join(map(_shown, values))}" for name, values in self.tried.items()]
        yield f"Parameters tried: {'; '.join(tried)}." if tried else "No parameter was varied."
        yield from self.notes
        for name in self.never_binding:
            yield f"A constraint was never binding, so a mistake in it might not show. It is in {name}"
        if self.zero_w and self.counterexample is None:
            yield f"The optimum has w = 0, which is a weak test, on: {_listed(self.zero_w)}."
        if self.unsettled:
            yield f"Not solved accurately, so no evidence either way: {_listed(self.unsettled)}."
        if refused := self._with(Agreement.REFUSED):
            yield f"A formulation refused the values chosen for its parameters on: {_listed(refused)}."

    def _conclusion(self) -> Iterator[str]:
        yield (summary := self.summary())
        if self.proved:
            scope = f", for {' and '.join(self.assumed)}" if self.assumed else ""
            yield f"Proved by algebra: they are the same problem on all data{scope}."
        yield from (f"- {difference}" for difference in self.differences if difference not in summary)
        if self.counterexample is not None:
            yield from self.counterexample.hints
            yield from ("", "This code shows the difference:", self.counterexample.code)

    def to_dict(self) -> dict[str, Any]:
        """What `marginqp verify --json` prints for one pair."""
        trials = [{"kind": t.kind, "parameters": t.parameters, "verdict": t.verdict} for t in self.trials]
        example = self.counterexample and self.counterexample.to_dict()
        head = {"passed": self.passed, "formulations": self.names, "summary": self.summary()}
        head |= {"same_classifier": self.same_classifier, "relation": self.relation}
        head |= {"tried": self.tried, "notes": self.notes}
        head |= {"proved": self.proved, "assumed": self.assumed, "differences": self.differences}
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


def _listed(trials: Sequence[TriedInstance]) -> str:
    names = list(dict.fromkeys(map(repr, trials)))
    more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _shown(value: Any) -> str:
    return f"<{' x '.join(map(str, value.shape))} array>" if getattr(value, "ndim", 0) else as_code(value)
