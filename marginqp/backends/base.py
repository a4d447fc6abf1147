"""What a backend is."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from marginqp.core.errors import InputError, TooLargeError
from marginqp.declare.formulation import Task
from marginqp.results.candidate import Candidate
from marginqp.results.solution import Solution

#: The claimed status of a backend that declined to start.
UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Request:
    """What the caller asks of one solve."""

    tol: float = 1e-8
    time_limit: float | None = None
    #: An answer on the same rows to start from.
    start: Solution | None = None
    history: bool = False
    began: float = field(default_factory=time.perf_counter)

    @property
    def deadline(self) -> float:
        return math.inf if self.time_limit is None else self.began + self.time_limit

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()


class Backend(ABC):
    """A way to get candidate answers. Subclass it to add a solver; nothing it returns is trusted."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def attempts(self, task: Task, request: Request) -> Iterator[Candidate]:
        """Yield a candidate, and a better one each time the last is turned down. May raise."""

    def declined(self, why: str) -> Candidate:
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
    except (InputError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # a panic in a Rust solver is not an Exception
        message = f"{backend.name} raised {type(error).__name__}: {error}"
        yield Candidate("solver_error", message=message, route=backend.name)
