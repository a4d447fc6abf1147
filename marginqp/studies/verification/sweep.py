"""The sweep: try one instance after another, until two formulations are seen to differ."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.data.dataset import Dataset
from marginqp.data.sample import Sample
from marginqp.studies.answers import declares_dual
from marginqp.studies.verification.classifiers import ClassifierComparison, Match
from marginqp.studies.verification.counterexample import Counterexample, Shrinker, of_classifiers, of_optima
from marginqp.studies.verification.instances import WEIGHTED, Maker
from marginqp.studies.verification.pair import Agreement, Optimum, Pair, unweighted
from marginqp.studies.verification.parameters import ParameterGrid
from marginqp.studies.verification.relation import Relation, candidates, in_words
from marginqp.studies.verification.result import TriedInstance


class Instance(NamedTuple):
    """One data set, and the two formulations at one setting of the parameters."""

    pair: Pair
    kind: str
    data: Dataset
    #: Whether a sweep that stops before it is incomplete: it is the user's, or the first of its kind.
    needed: bool


def instances_of(
    pairs: Sequence[Pair], makers: Mapping[str, Maker], own: Sequence[Dataset], count: int, seed: int
) -> Iterator[Instance]:
    """One of each kind at each setting, then the user's data, and then more rounds up to `count`."""
    random = np.random.default_rng(seed)

    def one_round(needed: bool) -> Iterator[Instance]:
        for kind, make in makers.items():
            yield from (Instance(pair, kind, make(random), needed) for pair in pairs)

    rounds = math.ceil(count / (len(pairs) * len(makers)))
    if rounds:
        yield from one_round(True)
    for number, given in enumerate(own, 1):
        yield from (Instance(pair, f"your data set {number}", given, True) for pair in pairs)
    for _ in range(rounds - 1):
        yield from one_round(False)


class _Solved(NamedTuple):
    pair: Pair
    data: Dataset
    optima: tuple[Optimum, Optimum]
    classifiers: ClassifierComparison

    @property
    def total_weight(self) -> float:
        return float(self.data.weights.sum())


def _rule_for(instances: Sequence[_Solved]) -> Relation | None:
    """The simplest rule that links the two optima on all these instances of one setting."""

    def holds(rule: Relation, solved: _Solved) -> bool:
        under_rule = replace(solved.pair, objective=lambda value: rule(value, solved.total_weight))
        return not under_rule.apart(*solved.optima)

    known = [solved for solved in instances if all(optimum.known for optimum in solved.optima)]
    values = [(solved.optima[0].value, solved.optima[1].value, solved.total_weight) for solved in known]
    return next((rule for rule in candidates(values) if all(holds(rule, each) for each in instances)), None)


@dataclass
class Sweep:
    """What the instances have shown so far."""

    grid: ParameterGrid
    shrink: Shrinker
    trials: list[TriedInstance] = field(default_factory=list)
    counterexample: Counterexample | None = None
    differences: list[str] = field(default_factory=list)
    #: The second optimum as a formula in the first, v, where the classifiers agree and the optima do not.
    relation: str | None = None
    #: What to say where no such formula fits.
    unrelated: str = ""
    #: For each constraint, whether it was ever binding.
    binding: dict[str, bool] = field(default_factory=dict)
    #: The names of the formulations that take no row weights.
    without_weights: list[str] = field(default_factory=list)
    #: The instance before which the time ran out.
    stopped_at: Instance | None = None
    _solved: list[_Solved] = field(default_factory=list)

    def run(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            pair, kind, data, _ = instance
            if time.perf_counter() >= pair.deadline:
                self.stopped_at = instance
                break
            report(f"{pair.a} against {pair.b}: instance {len(self.trials) + 1}, {kind}")
            if names := pair.without_weights(data):
                self.without_weights, data = names, unweighted(data)
                if kind == WEIGHTED:
                    continue
            self._try(pair, kind, data)
            if self.counterexample is not None:
                return
        self._relate()

    @property
    def same_classifier(self) -> bool | None:
        """None if no two classifiers were compared, or if a difference in the optima ended the sweep."""
        if any(solved.classifiers.differs for solved in self._solved):
            return False
        if self.counterexample is not None and self.relation is None:
            return None
        return True if self.compared else None

    @property
    def compared(self) -> int:
        """On how many instances both classifiers were certified."""
        return sum(solved.classifiers.match not in (Match.NONE, Match.UNKNOWN) for solved in self._solved)

    @property
    def scaled(self) -> list[_Solved]:
        """The instances on which the classifiers differ by a positive factor alone."""
        return [solved for solved in self._solved if solved.classifiers.match == Match.SCALED]

    def _try(self, pair: Pair, kind: str, data: Dataset) -> None:
        try:
            with np.errstate(all="ignore"):
                optima = pair.uncertified(data)
        except InputError:
            if not self.grid.is_guess(pair.setting):
                raise
            self.trials.append(TriedInstance(kind, pair.setting, data, Agreement.REFUSED))
            return
        classifiers = pair.classifiers(data)
        self._solved.append(_Solved(pair, data, optima, classifiers))
        alike = classifiers.match in (Match.SAME, Match.SCALED, Match.NONE)
        if classifiers.match == Match.UNKNOWN:  # to minimise the negative is the same problem in any case
            known = all(optimum.known for optimum in optima)
            alike = known and not replace(pair, objective=lambda value: -value).apart(*optima)
        if alike and pair.objective is None and pair.apart(*optima):
            verdict = Agreement.RELATED  # unless no one rule fits them all, which is known only at the end
        else:
            verdict = pair.verdict(data, *optima)
        if verdict == Agreement.DIFFER:
            self.counterexample = of_optima(pair, data, self.shrink)
            if classifiers.match == Match.NEGATED:
                self.differences.append(classifiers.sentence())
        elif classifiers.differs:
            verdict = Agreement.DIFFER
            self._refute_by_classifiers(self._solved[-1])
        self.trials.append(TriedInstance(kind, pair.setting, data, verdict))
        for formulation, optimum in zip((pair.a, pair.b), optima, strict=True):
            for constraint, binding in optimum.binding.items():
                name = f"{formulation.name}: {constraint}"
                self.binding[name] = binding or self.binding.get(name, False)

    def _refute_by_classifiers(self, solved: _Solved) -> None:
        self.counterexample = of_classifiers(solved.pair, solved.data, solved.classifiers, self.shrink)
        assert self.counterexample.classifiers is not None
        self.differences.append(self.counterexample.classifiers.sentence())

    def _relate(self) -> None:
        """Where only the optima or the scale of w differ: another form of one problem, or a mistake?"""
        if not self._solved or self._solved[0].pair.objective is not None:
            return
        pair, data = self._solved[0][:2]
        rules = self._rules() if any(trial.verdict == Agreement.RELATED for trial in self.trials) else []
        if rules:
            self.relation = in_words([(pair.setting, rule) for pair, rule in rules])
        # A primal may be in any units, but a dual must have its primal's optimum, up to its sign.
        dual = any(declares_dual(f, Sample.of(data, f.kernel, f.intercept)) for f in (pair.a, pair.b))
        if rules is None or (dual and any(rule.rescales for _, rule in rules)):
            self._settle_related()
        if rules is None and self.counterexample is not None and self.compared:
            scale = " up to a positive factor" if self.scaled else ""
            self.unrelated = (
                f"on the {self.compared} instances compared, the classifiers agree{scale}, "
                "but no simple rule links the two optima"
            )
        # The nearest points of the hulls give w at a scale of their own. A fixed scale is a mistake.
        if self.counterexample is None and self.scaled and all(rule.power == 1 for _, rule in rules or ()):
            self._refute_by_classifiers(self.scaled[0])

    def _rules(self) -> list[tuple[Pair, Relation]] | None:
        """For each setting, a rule that holds on all its instances. None if some setting has none."""
        rules = []
        for pair in {id(solved.pair): solved.pair for solved in self._solved}.values():
            if (rule := _rule_for([solved for solved in self._solved if solved.pair is pair])) is None:
                return None
            rules.append((pair, rule))
        return rules

    def _settle_related(self) -> None:
        """Optima that differ for no good reason go to the certificates, as any other difference does."""
        by_instance = {(id(solved.pair.setting), solved.data): solved for solved in self._solved}
        for k, trial in enumerate(self.trials):
            if trial.verdict == Agreement.RELATED:
                solved = by_instance[id(trial.parameters), trial.data]
                self.trials[k] = replace(trial, verdict=solved.pair.verdict(solved.data, *solved.optima))
                if self.trials[k].verdict == Agreement.DIFFER:
                    self.counterexample = of_optima(solved.pair, solved.data, self.shrink)
                    return
        self.relation = None
