"""Data on which two formulations differ, made small enough to work on paper."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginqp.core.arrays import Dense, Vector, dense
from marginqp.core.errors import InputError
from marginqp.core.tables import brief, jsonable
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Kernel, Linear
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Formulation
from marginqp.formulations import how_to_import
from marginqp.studies.verification.classifiers import ClassifierComparison
from marginqp.studies.verification.pair import CLEAR_DIFFERENCE, Optimum, Pair

#: `shrink`, with what it may change already chosen.
Shrinker = Callable[[Dataset, Callable[[Dataset], bool]], list[Dataset]]
#: A ratio of two optima beyond this, or its inverse, comes from one that is 0, and is no lost factor.
_LARGEST_FACTOR = 1e6
#: Two such ratios are one if they agree to the five digits that the hint prints.
_SAME_FACTOR = 1e-5


@dataclass(frozen=True, repr=False)
class Counterexample:
    """Data on which two certified optima or classifiers differ. Printing it gives code that shows so."""

    #: The data, after shrinking. `X`, `y`, `weights` and `n` are its parts.
    data: Dataset
    #: The value of each parameter.
    parameters: Mapping[str, Any]
    formulations: tuple[Formulation, Formulation]
    optima: tuple[Optimum, Optimum]
    #: What the second optimum should have been, given the first.
    expected: float
    #: What the shrinking showed about the cause.
    hints: Sequence[str] = ()
    #: How the classifiers differ, where it is they that make the counterexample.
    classifiers: ClassifierComparison | None = None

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
        """The two optimal values."""
        return self.optima[0].value, self.optima[1].value

    @property
    def code(self) -> str:
        """Python that makes the data, and prints what differs."""
        imports = dict.fromkeys(line for f in self.formulations for line in how_to_import(f.family))
        lines = ["import marginqp as mq", *imports]
        lines.append(f"data = mq.Dataset({', '.join(self._data_arguments())})")
        if scaling := self.data.scaling:
            lines.append(
                f"data = data.standardized(Scaling({as_code(scaling.centre)}, {as_code(scaling.spread)}))"
            )
            lines.insert(1, "from marginqp.data.scaling import Scaling")
        for k, formulation in enumerate(self.formulations):
            call = _call(formulation)
            if self.classifiers is None or self.classifiers.solutions is None:
                lines.append(f'print({call}.problem(data).solve("CLARABEL"))  # {_value(self.optima[k])}')
            elif (solution := self.classifiers.solutions[k]).classifier is None:
                lines.append(f"print(mq.solve({call}, data).w)")
            else:
                shown = brief(solution.decision_function(self.X).round(8))
                lines.append(f"print(mq.solve({call}, data).decision_function(data.X))  # {shown}")
        if any("np.array(" in line for line in lines):
            lines.insert(0, "import numpy as np")
        return "\n".join(lines)

    def _data_arguments(self) -> Iterator[str]:
        kind = self.data.kind
        yield as_code(self.X.tolist())
        if kind != Kind.ONE_CLASS:
            yield as_code(self.y.tolist())
        if (self.weights != 1).any():
            yield f"weights={as_code(self.weights.tolist())}"
        if kind in (Kind.REGRESSION, Kind.MULTICLASS):
            yield f'kind="{kind}"'
        if extra := {name: dense(values).tolist() for name, values in self.data.extra.items()}:
            yield f"extra={extra}"

    def summary(self) -> str:
        """The difference, in one sentence."""
        if self.classifiers is not None:
            return f"On {self.n} points, {self.classifiers.sentence()}."
        (a, b), (first, second) = self.formulations, self.optima
        due = (
            ""
            if self.expected == first.value
            else f", where the relation between them gives {self.expected:.7g}"
        )
        return f"On {self.n} points, {a} {_outcome(first)}, but {b} {_outcome(second)}{due}."

    def to_dict(self) -> dict[str, Any]:
        names = ("n", "X", "y", "weights", "parameters", "values", "expected", "hints", "code")
        return jsonable({name: getattr(self, name) for name in names})

    def __str__(self) -> str:
        return self.code

    def __repr__(self) -> str:
        return f"Counterexample({self.summary()})"


def of_optima(pair: Pair, found: Dataset, shrink: Shrinker) -> Counterexample:
    """The simplest data on the way down whose difference is certified, as that of `found` is."""
    # Shrinking must not trade a clear difference for one that is barely there.
    times = CLEAR_DIFFERENCE if pair.apart(*pair.uncertified(found), CLEAR_DIFFERENCE) else 1.0
    fails = _guarded(pair, lambda data: pair.apart(*pair.uncertified(data), times))
    for data in reversed(shrink(found, fails)):
        if pair.apart(*(optima := pair.certified(data))):
            break
    expected = pair.expected(optima[0].value)
    hints = list(_hints(pair, data, [pair.uncertified(found), optima], fails))
    return Counterexample(data, pair.setting, (pair.a, pair.b), optima, expected, hints)


def of_classifiers(
    pair: Pair, found: Dataset, classifiers: ClassifierComparison, shrink: Shrinker
) -> Counterexample:
    """The simplest data on which the certified classifiers differ in the same way as on `found`."""
    data = shrink(found, _guarded(pair, lambda data: pair.classifiers(data).match == classifiers.match))[-1]
    last = replace(pair, deadline=math.inf).classifiers(data)
    if last.match != classifiers.match:
        data, last = found, classifiers
    optima = pair.uncertified(data)
    expected = pair.expected(optima[0].value)
    return Counterexample(data, pair.setting, (pair.a, pair.b), optima, expected, classifiers=last)


def _guarded(pair: Pair, fails: Callable[[Dataset], bool]) -> Callable[[Dataset], bool]:
    """`fails`, but false once the time is up."""

    def guarded(data: Dataset) -> bool:
        try:
            return time.perf_counter() < pair.deadline and fails(data)
        except InputError:  # a declaration may need more rows or columns
            return False

    return guarded


def _hints(
    pair: Pair, data: Dataset, optima: list[tuple[Optimum, Optimum]], fails: Callable[[Dataset], bool]
) -> Iterator[str]:
    """`optima` are those on the data before shrinking, and on `data`."""
    if (data.weights != 1).any() and not fails(data.replace(weights=np.ones(data.n))):
        yield "They agree here without the weights: check where each uses m.weights."
    for formulation, optimum, other in zip((pair.a, pair.b), optima[-1], optima[-1][::-1], strict=True):
        if other.status == "optimal" and optimum.status != "optimal":
            cause = (
                "lack a constraint"
                if optimum.status == "unbounded"
                else "have a constraint that is too tight"
            )
            yield f"{formulation.name} is {optimum.status}, so it may {cause}."
    with np.errstate(all="ignore"):
        ratios = [np.float64(second.value) / pair.expected(first.value) for first, second in optima]
    if 1 / _LARGEST_FACTOR < abs(ratios[0]) < _LARGEST_FACTOR and math.isclose(*ratios, rel_tol=_SAME_FACTOR):
        yield (
            f"The second optimal value is {ratios[0]:.5g} times what it should be, here and on larger data. "
            "Look for a lost factor or, if it is meant, state it with `objective`."
        )


def _value(optimum: Optimum) -> str:
    return f"{round(optimum.value, 10) + 0:.7g}" if math.isfinite(optimum.value) else optimum.status


def _outcome(optimum: Optimum) -> str:
    return (
        f"has the optimal value {_value(optimum)}" if math.isfinite(optimum.value) else f"is {optimum.status}"
    )


def _call(formulation: Formulation) -> str:
    given = {name: value for name, value in formulation.parameters.items() if value is not None}
    given |= {} if isinstance(formulation.kernel, Linear) else {"kernel": formulation.kernel}
    given |= {} if formulation.intercept else {"intercept": False}
    return f"{formulation.name}({', '.join(f'{name}={as_code(value)}' for name, value in given.items())})"


def as_code(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({value.tolist()})"
    if isinstance(value, list):
        return f"[{', '.join(map(as_code, value))}]"
    if isinstance(value, float):
        return repr(float(value) + 0.0).removesuffix(".0") if math.isfinite(value) else f'float("{value}")'
    return f"mq.{value!r}" if isinstance(value, Kernel) else repr(value)
