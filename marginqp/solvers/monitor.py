"""The clock, the history and the progress line that every solver reports to."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from marginqp.core.arrays import Index, Vector
from marginqp.core.progress import report
from marginqp.core.stopping import Overdue, checkpoint, in_thread
from marginqp.solvers.problem import BoxPoint

T = TypeVar("T")

_REPORT_SECONDS = 0.25
#: The multiply-adds of some 50 ms.
_WORK_BETWEEN_REPORTS = 2e8
#: A step that ends within this many seconds of the time to stop is waited for.
STEP_GRACE = 0.1


class OutOfTime(Exception):
    """The deadline has come. `point` is the latest one, in the whole problem."""

    def __init__(self, point: BoxPoint) -> None:
        self.point = point


class Monitor:
    """Given `measure`, it records the whole problem's (primal, dual) as the solver goes, off the clock."""

    def __init__(
        self, deadline: float = math.inf, measure: Callable[[BoxPoint], tuple[float, float]] | None = None
    ) -> None:
        self.deadline, self.measure = deadline, measure
        self.history: list[tuple[float, float, float]] = []
        self.steps = 0
        self._began = self._reported = time.perf_counter()
        #: For each subproblem that the solver is inside: its rows, and the beta of the problem around it.
        self._subproblems: list[tuple[Index, Vector]] = []
        self._next_record = 0.0
        #: The seconds to leave for the audit, given the whole problem's multipliers.
        self.reserve: Callable[[Vector], float] = lambda _: 0.0
        self._latest: BoxPoint | None = None
        self._stop_at = deadline

    @property
    def work_between_reports(self) -> float:
        """The multiply-adds that a compiled loop may do before it reports. A history wants every step."""
        return 0.0 if self.measure else _WORK_BETWEEN_REPORTS

    def step(self, method: str, point: BoxPoint, steps: int = 1) -> None:
        self.steps += steps
        now = self.check(point)
        if now - self._reported > _REPORT_SECONDS:
            self._reported = now
            report(f"{method}, step {self.steps:,}, {len(point.beta):,} rows in play")
        if self.steps >= self._next_record:
            self._next_record = self.steps * 1.02  # every step at first, then ever fewer
            self.record(point)

    def check(self, point: BoxPoint) -> float:
        """The time. Past the deadline it raises `OutOfTime`, with the point in the whole problem."""
        checkpoint()
        now = time.perf_counter()
        if self.deadline < math.inf:
            self._latest = whole = self._whole(point)
            self._stop_at = self.deadline - self.reserve(whole.beta)
            if now >= self._stop_at:
                raise OutOfTime(whole)
        return now

    def in_time(self, work: Callable[[], T], start: BoxPoint) -> T:
        """`work()`, or `OutOfTime` with the last point that it reported, even in the middle of a step."""
        try:
            return in_thread(work, lambda: self._stop_at + STEP_GRACE)
        except Overdue:
            beta, w, offsets = self._latest or start
            self._subproblems = []
            # The step under way may still write to these.
            raise OutOfTime(BoxPoint(beta.copy(), None if w is None else w.copy(), offsets.copy())) from None

    def record(self, point: BoxPoint) -> None:
        if self.measure:
            now = time.perf_counter()
            self.history.append((now - self._began, *self.measure(self._whole(point))))
            self._began += time.perf_counter() - now

    @contextmanager
    def within(self, rows: Index, beta: Vector) -> Iterator[None]:
        """Steps in this block are over `rows`, with the others at `beta`."""
        subproblems = self._subproblems
        subproblems.append((rows, beta))
        try:
            yield
        finally:
            subproblems.pop()

    def _whole(self, point: BoxPoint) -> BoxPoint:
        beta = point.beta
        for rows, outer in reversed(self._subproblems):
            beta, inner = outer.copy(), beta
            beta[rows] = inner
        return point._replace(beta=beta)
