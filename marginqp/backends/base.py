"""What a backend is."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from marginqp.core.arrays import entries
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.stopping import Abandoned
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution

#: The claimed status of a backend that declined to start.
UNSUPPORTED = "unsupported"
#: Up to these, a whole solve ends well within the grace of a time limit.
_FEW_ROWS, _FEW_CELLS = 300, 30_000
#: Up to these, a pass over linear data takes well under a second.
_FEW_FEATURES, _MOST_CELLS = 100, 1e8
#: In multiply-adds: a factorisation that takes some tenths of a second, and what else is done for a row.
_LONG, _ROW_COST = 5e9, 20_000
#: What the audit takes for one kernel value, and besides for each of a row's features.
_VALUE_SECONDS, _FEATURE_SECONDS = 1.2e-9, 3e-11
#: And for each row, and with the linear kernel for each entry of X.
_ROW_SECONDS, _ENTRY_SECONDS = 1e-6, 5e-9


@dataclass(frozen=True)
class Request:
    """What the caller asks of one solve. A `Backend` gets one with each task."""

    #: The relative duality gap that the certificate must reach.
    tol: float = 1e-8
    #: Seconds for all attempts together, or None for no limit.
    time_limit: float | None = None
    #: An answer on the same rows to start from.
    start: Solution | None = None
    #: Whether to record the objectives at each step.
    history: bool = False
    #: When the solve began, by `time.perf_counter()`.
    began: float = field(default_factory=time.perf_counter)

    @property
    def deadline(self) -> float:
        """When the time is up, by `time.perf_counter()`. Infinite with no limit."""
        return math.inf if self.time_limit is None else self.began + self.time_limit

    @property
    def grace(self) -> float:
        """How long after the deadline an audit may go on. A solve is over within 1 s or 25% of its limit."""
        return 0.0 if self.time_limit is None else 0.8 * max(1.0, self.time_limit / 4)

    @property
    def seconds_left(self) -> float:
        """Until the deadline. Give this to a solver as its own time limit."""
        return self.deadline - time.perf_counter()


def may_take_long(task: Task, request: Request, backend: "Backend | None" = None) -> bool:
    """Whether one call in its solve might outlast the grace, or keep Ctrl-C waiting.

    Other solves are spared a thread, which takes time and cannot reuse the memory that the reader has freed.
    """
    n, d = task.sample.n, task.sample.base.data.d
    if request.time_limit is not None:
        return n > _FEW_ROWS or n * d > _FEW_CELLS
    order = min(n, d * task.sample.copies) if task.sample.linear else n
    if n * (order**2 + _ROW_COST) <= _LONG:
        return False
    return not (backend is not None and backend.name == "auto" and _takes_short_passes(task))


def _takes_short_passes(task: Task) -> bool:
    """Whether `auto` will make only passes over the rows, with a check between each two."""
    form, sample = task.composite, task.sample
    if form is None or sample.copies > 1:
        return False
    narrow = sample.linear and sample.data.d <= _FEW_FEATURES and sample.n * sample.data.d <= _MOST_CELLS
    return narrow and form.plain and not form.loss.constraints.any()


def time_for_audit(task: Task, request: Request, support: int) -> float:
    """Seconds before the deadline at which to stop, with this many rows whose coefficient is not 0."""
    base = task.sample.base
    features = entries(base.X).size / base.n if base.gram is None else 0.0
    if base.linear:
        each = _ENTRY_SECONDS * features
    else:
        each = support * (_VALUE_SECONDS + _FEATURE_SECONDS * features)
    return max(task.sample.n * (_ROW_SECONDS + each) - request.grace / 3, 0.0)


class Backend(ABC):
    """A solver, as `solve` and `compare` see it. Subclass it to add your own.

    Give it a `name` and an `attempts` method. Nothing that it returns is trusted: each `Candidate` is
    audited.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """What results and reports call it. A plain class attribute will do."""

    @abstractmethod
    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        """Yield a candidate, and a better one each time that the last was not certified.

        An exception becomes the status `failed`, unless it is an `InputError`.

        Parameters
        ----------
        task
            The formulation on the data. `task.sample` has `X`, `y` and `weights` for the rows of positive
            weight. X is measured from `task.sample.origin`, and a candidate's b is in those coordinates.
            `task.formulation.parameters` holds C and the others.
        request
            The tolerance and the time limit.
        """

    def declined(self, why: str) -> Candidate:
        """What to yield for a task that it cannot take. `why` follows its name, to make a sentence."""
        return Candidate(UNSUPPORTED, message=f"{self.name} {why}", route=self.name)


def guarded(backend: Backend, task: Task, request: Request) -> Iterator[Candidate]:
    """The backend's attempts, with an exception turned into a result. Bad input still raises."""
    answered = False
    try:
        for candidate in backend.attempts(task, request):
            answered = True
            yield candidate
    except TooLargeError:
        if not answered:  # otherwise only a fallback was too large, and the answer so far stands
            raise
    except (InputError, KeyboardInterrupt, SystemExit, GeneratorExit, Abandoned):
        raise
    except BaseException as error:  # a panic in a Rust solver is not an Exception
        message = f"{backend.name} raised {type(error).__name__}: {error}"
        yield Candidate("solver_error", message=message, route=backend.name)
