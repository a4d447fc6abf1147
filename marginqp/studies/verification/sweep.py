"""Try one instance after another, until two formulations are seen to differ."""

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
from marginqp.studies.verification.classifiers import Contrast, Likeness
from marginqp.studies.verification.counterexample import Counterexample, of_classifiers, of_optima
from marginqp.studies.verification.findings import TriedInstance
from marginqp.studies.verification.grid import ParameterGrid
from marginqp.studies.verification.instances import WEIGHTED, Maker
from marginqp.studies.verification.relation import Relation, candidates, in_words
from marginqp.studies.verification.shrinking import Freedom
from marginqp.studies.verification.trial import Agreement, Optimum, Pair, unweighted


class Instance(NamedTuple):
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


class _Seen(NamedTuple):
    pair: Pair
    data: Dataset
    optima: tuple[Optimum, Optimum]
    contrast: Contrast


@dataclass
class Sweep:
    """What the instances have shown so far."""

    grid: ParameterGrid
    freedom: Freedom
    trials: list[TriedInstance] = field(default_factory=list)
    counterexample: Counterexample | None = None
    differences: list[str] = field(default_factory=list)
    #: The second optimum as a formula in the first, v, where the classifiers agree and the optima do not.
    relation: str | None = None
    #: What to say where no such formula fits.
    unrelated: str = ""
    #: For each constraint, whether it was ever binding.
    binding: dict[str, bool] = field(default_factory=dict)
    without_weights: list[str] = field(default_factory=list)
    #: The instance before which the time ran out.
    stopped_at: Instance | None = None
    _seen: list[_Seen] = field(default_factory=list)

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
        if any(seen.contrast.differs for seen in self._seen):
            return False
        if self.counterexample is not None and self.relation is None:
            return None
        return True if self.compared else None

    @property
    def compared(self) -> int:
        return sum(seen.contrast.likeness not in (Likeness.NONE, Likeness.UNKNOWN) for seen in self._seen)

    @property
    def scaled(self) -> list[_Seen]:
        return [seen for seen in self._seen if seen.contrast.likeness == Likeness.SCALED]

    def _try(self, pair: Pair, kind: str, data: Dataset) -> None:
        try:
            with np.errstate(all="ignore"):
                optima = pair.glance(data)
        except InputError:
            if not self.grid.is_guess(pair.setting):
                raise
            self.trials.append(TriedInstance(kind, pair.setting, data, Agreement.REFUSED))
            return
        contrast = pair.contrast(data)
        self._seen.append(_Seen(pair, data, optima, contrast))
        alike = contrast.likeness in (Likeness.SAME, Likeness.SCALED, Likeness.NONE)
        if alike and pair.objective is None and pair.apart(*optima):
            verdict = Agreement.RELATED  # unless no one rule fits them all, which is known only at the end
        else:
            verdict = pair.verdict(data, *optima)
        if verdict == Agreement.DIFFER:
            self.counterexample = of_optima(pair, data, self.freedom)
            self.differences += [contrast.sentence()] if contrast.likeness == Likeness.NEGATED else []
        elif contrast.differs:
            verdict = Agreement.DIFFER
            self._refute(self._seen[-1])
        self.trials.append(TriedInstance(kind, pair.setting, data, verdict))
        for formulation, optimum in zip((pair.a, pair.b), optima, strict=True):
            for constraint, binding in optimum.binding.items():
                name = f"{formulation.name}: {constraint}"
                self.binding[name] = binding or self.binding.get(name, False)

    def _refute(self, seen: _Seen) -> None:
        self.counterexample = of_classifiers(seen.pair, seen.data, seen.contrast, self.freedom)
        assert self.counterexample.contrast is not None
        self.differences.append(self.counterexample.contrast.sentence())

    def _relate(self) -> None:
        """Where only the optima or the scale of w differ: another form of one problem, or a slip?"""
        if not self._seen or self._seen[0].pair.objective is not None:
            return
        pair, data = self._seen[0][:2]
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
        # The nearest points of the hulls give w at a scale of their own. A fixed scale is a slip.
        if self.counterexample is None and self.scaled and all(rule.power == 1 for _, rule in rules or ()):
            self._refute(self.scaled[0])

    def _rules(self) -> list[tuple[Pair, Relation]] | None:
        """For each setting, a rule that holds on all its instances. None if some setting has none."""
        rules = []
        for pair in {id(seen.pair): seen.pair for seen in self._seen}.values():
            mine = [(s.optima, float(s.data.weights.sum())) for s in self._seen if s.pair is pair]
            known = [
                (first.value, second.value, n) for (first, second), n in mine if first.known and second.known
            ]
            for rule in candidates(known):
                ruled = ((replace(pair, objective=lambda v, n=n, rule=rule: rule(v, n)), o) for o, n in mine)
                if not any(each.apart(*optima) for each, optima in ruled):
                    rules.append((pair, rule))
                    break
            else:
                return None
        return rules

    def _settle_related(self) -> None:
        """Optima that differ for no good reason go to the certificates, as any other difference does."""
        optima = {(id(seen.pair.setting), seen.data): seen for seen in self._seen}
        for k, trial in enumerate(self.trials):
            if trial.verdict == Agreement.RELATED:
                seen = optima[id(trial.parameters), trial.data]
                self.trials[k] = replace(trial, verdict=seen.pair.verdict(seen.data, *seen.optima))
                if self.trials[k].verdict == Agreement.DIFFER:
                    self.counterexample = of_optima(seen.pair, seen.data, self.freedom)
                    return
        self.relation = None
