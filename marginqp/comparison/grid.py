"""Which runs a comparison is made of."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any

import cloudpickle

from marginqp.backends.base import Backend
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import OURS, as_backend, installed_backends
from marginqp.backends.settings import SETTINGS
from marginqp.comparison.contenders import contender
from marginqp.comparison.identity import digest_of
from marginqp.comparison.rows import AS_SHIPPED, DRIVEN, Row
from marginqp.core.errors import InputError, TooLargeError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Formulation, as_formulation
from marginqp.declare.internals import is_solver
from marginqp.formulations import load_file

MAX_RUNS = 1_000_000
_SCIKIT_LEARN = ("libsvm", "liblinear")


@dataclass(frozen=True)
class Limits:
    """What one run may use."""

    seconds: float
    #: MiB on top of what the idle worker holds. None is half of the worker's share of free memory.
    memory: float | None = None
    threads: int = 1


@dataclass(frozen=True)
class Job:
    """One run, small enough to send each time. Its data and code are named by their keys in `Pieces`."""

    blank: Row
    dataset: str
    formulation: str
    backend: str
    limits: Limits
    #: The accuracy that a reference solution has to support.
    finest: float
    keep_answer: bool = False

    @property
    def pieces(self) -> tuple[str, str, str]:
        return self.dataset, self.formulation, self.backend


def pickled(value: Any) -> bytes:
    """Code from a script or a notebook goes by value, and code from a module by its name."""
    try:
        return cloudpickle.dumps(value, protocol=5)
    except Exception as error:
        raise InputError(
            f"{getattr(value, 'name', value)} cannot be sent to a worker process ({error}). "
            "Open files, locks and libraries inside the function, or in a module that it imports."
        ) from None


class Pieces:
    """The data sets, formulations and backends of some jobs, by key."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._code: dict[str, bytes] = {}
        #: For each key, a digest that is the same in any process.
        self.digests: dict[str, str] = {}

    def add(self, value: Any) -> str:
        key = digest = digest_of(value)
        if not isinstance(value, Dataset):
            # Code may hold state that its digest cannot see, and two contenders must never be merged.
            code = pickled(value)
            key = hashlib.sha256(code).hexdigest()
            self._code[key] = code
        self._values[key], self.digests[key] = value, digest
        return key

    def value(self, key: str) -> Any:
        return self._values[key]

    def __getitem__(self, key: str) -> bytes:
        """Pickled. Data is pickled when it is sent, so that no second copy of it is kept."""
        return self._code.get(key) or pickled(self._values[key])


@dataclass(frozen=True)
class Grid:
    datasets: Mapping[str, Dataset]
    formulations: Mapping[str, Formulation]
    #: By (name, mode).
    solvers: Mapping[tuple[str, str], Backend]
    accuracies: Sequence[float]
    repeats: int
    limits: Limits

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces()

    @cached_property
    def _keys(self) -> tuple[dict[Any, str], ...]:
        groups: list[Mapping[Any, Any]] = [self.datasets, self.formulations, self.solvers]
        return tuple({name: self.pieces.add(value) for name, value in group.items()} for group in groups)

    @cached_property
    def jobs(self) -> list[Job]:
        """Data set by data set, with the repeats interleaved so that a drift in speed favours nobody."""
        middle = self.accuracies[len(self.accuracies) // 2]
        settings = [
            (solver, tol)
            for solver in self.solvers
            for tol in (self.accuracies if solver[1] == DRIVEN else [middle])
        ]
        count = len(self.datasets) * len(self.formulations) * self.repeats * len(settings)
        if count > MAX_RUNS:
            raise TooLargeError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
        datasets, formulations, solvers = self._keys
        jobs: list[Job] = []
        for name, formulation, repeat, (solver, tol) in product(
            datasets, formulations, range(self.repeats), settings
        ):
            data = self.datasets[name]
            blank = Row(
                row=len(jobs),
                dataset=name,
                formulation=formulation,
                backend=solver[0],
                mode=solver[1],
                tol=tol,
                repeat=repeat,
                n=data.n,
                d=data.d,
                threads=self.limits.threads,
            )
            keys = datasets[name], formulations[formulation], solvers[solver]
            jobs.append(Job(blank, *keys, self.limits, self.accuracies[-1]))
        return jobs

    def description(self) -> dict[str, Any]:
        """Everything that two halves of one saved run must share."""
        datasets, formulations, solvers = (
            {name: self.pieces.digests[key] for name, key in group.items()} for group in self._keys
        )
        return {
            "datasets": [list(item) for item in datasets.items()],
            "formulations": [list(item) for item in formulations.items()],
            "backends": [[*solver, digest] for solver, digest in solvers.items()],
            "accuracies": list(self.accuracies),
            "repeats": self.repeats,
            "time_limit": self.limits.seconds if math.isfinite(self.limits.seconds) else None,
            "memory_limit": self.limits.memory,
            "threads": self.limits.threads,
            "runs": len(self.jobs),
        }


def positive_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def named_datasets(given: Any) -> dict[str, Dataset]:
    if not isinstance(given, Mapping):
        listed = list(given) if isinstance(given, list | tuple) else [given]
        given = dict(zip(_distinct(["data"] * len(listed)), listed, strict=True))
    for name, data in given.items():
        if not isinstance(data, Dataset):
            hint = "mq.read" if isinstance(data, str | os.PathLike) else "mq.Dataset(X, y)"
            raise InputError(f"The data set {name!r} is a {type(data).__name__}, not a Dataset. Use {hint}.")
    return _not_empty(dict(zip(_distinct(map(str, given)), given.values(), strict=True)), "data set")


def named_formulations(given: Any) -> dict[str, Formulation]:
    formulations = [
        as_formulation(f) for f in (given.values() if isinstance(given, Mapping) else as_list(given))
    ]
    names = _distinct(map(str, given if isinstance(given, Mapping) else formulations))
    return _not_empty(dict(zip(names, formulations, strict=True)), "formulation")


def default_backends() -> list[str]:
    """Ours and every installed QP solver. The subgradient rule reaches none of the usual accuracies."""
    usual = [name for name in installed_backends() if name in OURS or name in SETTINGS]
    return [*(name for name in usual if name != "subgradient"), *_SCIKIT_LEARN]


def named_solvers(given: Any, modes: Any) -> dict[tuple[str, str], Backend]:
    """Each backend in each of the modes that it has. One that has a single mode always runs in it."""
    modes = [str(mode).replace("_", " ").replace("-", " ") for mode in as_list(modes)]
    if not modes or set(modes) - {AS_SHIPPED, DRIVEN}:
        raise InputError(f"modes must be '{AS_SHIPPED}', '{DRIVEN}' or both, not {modes!r}.")
    listed = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    backends = [as_contender(backend) for backend in listed]
    names = map(str, given) if isinstance(given, Mapping) else (backend.name for backend in backends)
    entries = [
        (name, variant)
        for name, backend, item in zip(names, backends, listed, strict=True)
        for variant in _variants(backend, modes, chosen=isinstance(item, Backend) or ".py:" in str(item))
    ]
    solvers: dict[tuple[str, str], Backend] = {}
    for name, backend in entries:
        mode = mode_of(backend)
        taken = [other for other, its_mode in solvers if its_mode == mode]
        solvers[_distinct([*taken, name])[-1], mode] = backend
    return _not_empty(solvers, "backend")


def mode_of(backend: Backend) -> str:
    return AS_SHIPPED if getattr(backend, "as_shipped", False) else DRIVEN


def as_contender(given: Any) -> Backend:
    """Anything that `solve` takes as a backend, "libsvm", "liblinear", a function, or "FILE.py:name"."""
    if isinstance(given, str) and ".py:" in given:
        path, _, name = given.rpartition(":")
        if (given := getattr(load_file(path), name, None)) is None:
            raise InputError(f"{path} defines no {name!r}. Name a contender or a backend in it.")
    if isinstance(given, str) and given.lower() in _SCIKIT_LEARN:
        from marginqp.comparison.libsvm import Liblinear, Libsvm

        return Libsvm() if given.lower() == "libsvm" else Liblinear()
    if isinstance(given, type) and issubclass(given, Backend):
        given = given()
    if callable(given) and not isinstance(given, Backend) and not is_solver(given):
        return contender(given)
    try:
        return as_backend(given)
    except InputError as error:
        raise InputError(f"{error} A comparison also takes {' and '.join(_SCIKIT_LEARN)}.") from None


def _variants(backend: Any, modes: list[str], chosen: bool) -> Iterator[Backend]:
    """A backend object runs as it was configured."""
    if chosen or not (isinstance(backend, CvxpyBackend) or backend.name in _SCIKIT_LEARN):
        yield backend
    else:
        yield from (replace(backend, as_shipped=mode == AS_SHIPPED) for mode in dict.fromkeys(modes))


def _distinct(names: Iterable[str]) -> list[str]:
    counts: Counter[str] = Counter()
    labels: list[str] = []
    for name in names:
        label = name
        while label in labels:
            counts[name] += 1
            label = f"{name} #{counts[name] + 1}"
        labels.append(label)
    return labels


def _not_empty(named: dict[Any, Any], kind: str) -> dict[Any, Any]:
    if not named:
        raise InputError(f"There is nothing to compare. Give at least one {kind}.")
    return named
