"""Formulations by backends: solve them all, then hold the certified answers against each other."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marginqp.backends.base import UNSUPPORTED, Backend, Request
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import as_backend
from marginqp.core.arrays import entries
from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.progress import report
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Task, as_formulation
from marginqp.solving.solve import checked_request, run
from marginqp.studies.crosscheck.identities import identities
from marginqp.studies.crosscheck.kinds import kinds_of
from marginqp.studies.crosscheck.report import Cell, CrossCheck

_DEFAULT_BACKENDS = ("auto", "clarabel", "scs", "osqp", "highs")
#: By default, outside solvers are not given more nonzeros than this, nor more seconds in all.
_MOST_NONZEROS = 2_500_000
_OUTSIDE_SECONDS = 120.0
_MOST_SECONDS = 10.0
#: A third or fourth outside solver adds little, so they share this many seconds.
_SPARE_SECONDS = 1.0
_OWN_SECONDS = 120.0


def crosscheck(
    formulations: Sequence[Any],
    data: Dataset,
    backends: Sequence[Any] | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
) -> CrossCheck:
    """Check that formulations which should be the same problem have the same certified answer.

    Hard-margin formulations are compared with each other, logistic ones with each other, and all the
    others with each other. It passes when each formulation has a certified answer, no identity fails, and
    some identity rests on independent solves.

    Parameters
    ----------
    backends
        By default `auto` and at least two outside solvers for each declaration, as far as the size of the
        data and two minutes allow. Named backends are all run, whatever the size.
    time_limit
        Seconds for each solve.
    """
    request = checked_request(tol, time_limit)
    problems = [replace(as_formulation(given)) for given in _listed(formulations, "formulation")]
    chosen = [
        as_backend(name) for name in _listed(_DEFAULT_BACKENDS if backends is None else backends, "backend")
    ]
    tasks = [problem.on(data) for problem in problems]
    kinds = kinds_of(tasks)
    grid = _Solves(request, rationed=backends is None)
    if backends is None:
        grid.confirm(tasks, kinds, *chosen)
    else:
        grid.fill(tasks, chosen)

    def solve_again(formulation: Any, like: Cell) -> Cell:
        backend = next(backend for backend in chosen if like.backend.split(" (")[0] == backend.name)
        return _Solves(request, rationed=backends is None).solve(formulation.on(data), backend, like.backend)

    return CrossCheck(problems, grid.cells, list(identities(problems, kinds, grid.cells, tol, solve_again)))


def _listed(values: Any, what: str) -> list[Any]:
    values = [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
    if not values:
        raise InputError(f"A cross-check needs at least one {what}.")
    return values


class _Solves:
    def __init__(self, request: Request, rationed: bool) -> None:
        self.request, self.rationed = request, rationed
        self.cells: list[Cell] = []
        self.outside_seconds = self.spare_seconds = 0.0

    def fill(self, tasks: Sequence[Task], backends: Sequence[Backend]) -> None:
        for number, backend in enumerate(backends):
            repeats = sum(other.name == backend.name for other in backends[:number])
            name = backend.name + (f" ({repeats + 1})" if repeats else "")
            for task in tasks:
                self.cells.append(self.solve(task, backend, name))

    def confirm(self, tasks: Sequence[Task], kinds: Sequence[str], own: Backend, *outside: Backend) -> None:
        """Each declaration gets one outside confirmation before any gets a second, and so on.

        A solver that has run out of time on one kind of problem is tried last on the rest of that kind.
        """
        self.fill(tasks, [own])
        untried = [list(outside) for _ in tasks]
        time_outs = {kind: Counter[str]() for kind in kinds}
        for wanted in range(1, len(outside) + 1):
            for task, kind, left in zip(tasks, kinds, untried, strict=True):
                while left and self._confirmations(task) < wanted:
                    backend = left.pop(int(np.argmin([time_outs[kind][each.name] for each in left])))
                    self.cells.append(cell := self.solve(task, backend, backend.name))
                    time_outs[kind][backend.name] += cell.solution is not None and cell.solution.timed_out
        names = [backend.name for backend in (own, *outside)]
        self.cells.sort(key=lambda cell: names.index(cell.backend))

    def solve(self, task: Task, backend: Backend, name: str) -> Cell:
        outside = isinstance(backend, CvxpyBackend)
        cell = Cell(task.formulation, name, declared=outside or task.composite is None)
        limit = self.request.time_limit
        if self.rationed:
            share = self._ration(task) if outside else _OWN_SECONDS
            if isinstance(share, str):
                return replace(cell, left_out=share)
            limit = limit or share
        report(f"{task.formulation} on {name}")
        try:
            solution = run(task, backend, replace(self.request, time_limit=limit, began=time.perf_counter()))
        except TooLargeError:
            return replace(cell, left_out="too large")
        self.outside_seconds += outside * solution.seconds
        self.spare_seconds += (self._confirmations(task) >= 2) * solution.seconds
        if solution.claimed_status == UNSUPPORTED:
            return replace(cell, left_out="n/a")
        return replace(cell, solution=solution)

    def _ration(self, task: Task) -> float | str:
        """The seconds that an outside solver gets, or why it gets none."""
        sample = task.sample
        nonzeros = entries(sample.X).size + 4 * sample.n if sample.linear else sample.n**2
        if nonzeros > _MOST_NONZEROS:
            return "too large"
        enough = 0.3 + 2e-5 * nonzeros
        if self._confirmations(task) >= 2:
            return 0.25 if self.spare_seconds + 1e-5 * nonzeros < _SPARE_SECONDS else "skipped"
        left = _OUTSIDE_SECONDS - self.outside_seconds
        return min(2 * enough, _MOST_SECONDS, left) if left > min(enough, 3.0) else "no time"

    def _confirmations(self, task: Task) -> int:
        """How many outside solvers have certified this formulation."""
        mine = (cell for cell in self.cells if cell.formulation is task.formulation)
        return sum(cell.certified and cell.backend != "auto" for cell in mine)
