"""Which runs a comparison is made of."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from typing import Any, NamedTuple

from marginqp.backends.base import Backend
from marginqp.core.errors import TooLargeError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Formulation
from marginqp.qp.program import QP
from marginqp.studies.comparison.pickling import digest_of, packed
from marginqp.studies.comparison.rows import DRIVEN, END_TO_END, Row

MAX_RUNS = 1_000_000


class RunLimits(NamedTuple):
    """What one run may use."""

    seconds: float
    #: MiB on top of what the idle worker holds. None is half of the worker's share of free memory.
    memory: float | None = None
    threads: int = 1


class Solver(NamedTuple):
    backend: Backend
    #: For one that is driven: itself as shipped, which is reported wherever driving does no better.
    shipped: Backend | None = None


@dataclass(frozen=True)
class Job:
    """One run, small enough to send each time. Its data and code are named by their keys in `RunInputs`."""

    #: Says which run this is, and has no result yet.
    empty_row: Row
    dataset: str
    formulation: str
    backend: str
    limits: RunLimits
    #: The accuracy that a reference solution has to support.
    finest: float
    #: The key of `Solver.shipped`, if there is one.
    shipped: str = ""
    #: Whether the time of modelling is ranked too.
    end_to_end: bool = True
    keep_answer: bool = False

    @property
    def input_keys(self) -> set[str]:
        return {self.dataset, self.formulation, self.backend, self.shipped} - {""}


#: One repeat of one backend on one problem: as shipped, and then driven to each accuracy.
Batch = Sequence[Job]
#: By the names of the data set and the formulation. A QP has no formulation.
Problems = Mapping[tuple[str, str], tuple[Any, Formulation | None]]


class RunInputs:
    """The data sets, QPs, formulations and backends of some jobs, by key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {"": None}
        self._code: dict[str, bytes] = {}
        self._keys = {id(None): ""}

    def add(self, value: Any) -> str:
        """Its key. Equal values share one."""
        if id(value) not in self._keys:
            # Code may hold state that its digest cannot see, and two contenders must never be merged.
            code = b"" if isinstance(value, Dataset | QP) else packed(value)
            key = hashlib.sha256(code).hexdigest() if code else digest_of(value)
            if self.values.setdefault(key, value) is not value:
                return key  # an id is noted only while its value is held
            self._keys[id(value)], self._code[key] = key, code
        return self._keys[id(value)]

    def __getitem__(self, key: str) -> bytes:
        """Data is packed when it is sent, so that no second copy of it is kept."""
        return self._code[key] or packed(self.values[key])


@dataclass(frozen=True)
class RunGrid:
    problems: Problems
    #: By name and mode, with a name's modes together.
    solvers: Mapping[tuple[str, str], Solver]
    accuracies: Sequence[float]
    repeats: int
    limits: RunLimits
    question: str
    inputs: RunInputs

    @cached_property
    def batches(self) -> list[Batch]:
        """Problem by problem, with the repeats interleaved so that a drift in speed favours nobody."""
        middle, add = self.accuracies[len(self.accuracies) // 2], self.inputs.add
        settings = [
            (name, mode, tol, add(solver.backend), add(solver.shipped))
            for (name, mode), solver in self.solvers.items()
            for tol in (self.accuracies if mode == DRIVEN else [middle])
        ]
        if (count := len(self.problems) * self.repeats * len(settings)) > MAX_RUNS:
            raise TooLargeError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
        jobs, end_to_end = list[Job](), self.question == END_TO_END
        for names, (data, formulation) in self.problems.items():
            keys, threads = (add(data), add(formulation)), self.limits.threads
            n, d = (data.n, data.d) if formulation else reversed(data.A.shape)
            for repeat, (name, mode, tol, backend, shipped) in product(range(self.repeats), settings):
                empty_row = Row(len(jobs), *names, name, mode, tol, repeat, n, d, threads=threads)
                jobs.append(
                    Job(empty_row, *keys, backend, self.limits, self.accuracies[-1], shipped, end_to_end)
                )
        runs = groupby(jobs, lambda job: (job.empty_row.problem, job.empty_row.repeat, job.empty_row.backend))
        return [list(batch) for _, batch in runs]

    def description(self) -> dict[str, Any]:
        """Everything that two halves of one saved run must share."""
        runs = sum(map(len, self.batches))
        data = dict.fromkeys((name, self.inputs.add(data)) for (name, _), (data, _) in self.problems.items())
        forms = {name: formulation for (_, name), (_, formulation) in self.problems.items()}
        return {
            "datasets": list(map(list, data)),
            "formulations": [[name, digest_of(formulation)] for name, formulation in forms.items()],
            "parameters": {name: parameters_in(str(form)) for name, form in forms.items() if form},
            "backends": [[*names, digest_of(solver.backend)] for names, solver in self.solvers.items()],
            "question": self.question,
            "accuracies": list(self.accuracies),
            "repeats": self.repeats,
            "time_limit": self.limits.seconds if math.isfinite(self.limits.seconds) else None,
            "memory_limit": self.limits.memory,
            "threads": self.limits.threads,
            "runs": runs,
        }


def parameters_in(formulation: str) -> str:
    """From "dual(C=1)", "C=1"."""
    return formulation.partition("(")[2].removesuffix(")")


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def distinct(named: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """A name that comes again gets a number."""
    found: dict[str, Any] = {}
    for name, value in named:
        label, count = str(name), 1
        while label in found:
            label = f"{name} #{(count := count + 1)}"
        found[label] = value
    return found
