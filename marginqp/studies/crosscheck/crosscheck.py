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
from marginqp.studies.crosscheck.groups import groups_of
from marginqp.studies.crosscheck.identities import identities
from marginqp.studies.crosscheck.report import Cell, CrossCheck

_DEFAULT_BACKENDS = ("auto", "clarabel", "scs", "osqp", "highs")
#: By default, an outside solver gets no larger problem, which it would not finish in `_MOST_SECONDS`.
_MOST_NONZEROS = 2_500_000
#: So that a default check ends in minutes: for all outside solves, for one of them, and for one of our own.
_OUTSIDE_SECONDS, _MOST_SECONDS, _OWN_SECONDS = 120.0, 10.0, 120.0
#: With two outside solvers behind a declaration, no one solver's fault can confirm it.
_ENOUGH_CONFIRMATIONS = 2
#: A third or fourth outside solver adds little, so they share this many seconds, and each gets this many.
_SPARE_SECONDS, _SECONDS_FOR_A_SPARE = 1.0, 0.25
#: A rough time for an outside solve: to start, and for each nonzero. A slow solver takes twice as long.
_SECONDS_TO_START, _SECONDS_PER_NONZERO = 0.3, 1e-5
#: With this much of the time left, even a large problem is worth a try.
_SECONDS_WORTH_A_TRY = 3.0


def crosscheck(
    formulations: Sequence[Any],
    data: Dataset,
    backends: Sequence[Any] | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
) -> CrossCheck:
    """Check that formulations which should be one problem have the same certified answer on this data.

    Each is solved on several backends. Hard margins are compared with each other, logistic formulations with
    each other, and all the rest with each other. To test a derivation on many data sets, use `verify`.

    Parameters
    ----------
    formulations
        A list, such as `[soft_margin(C=2), dual(C=2)]`.
    data
        The `Dataset`.
    backends
        By default `auto` and at least two outside solvers for each declaration, as far as the size of the
        data and two minutes allow. Named backends are all run, whatever the size.
    tol
        The relative gap to which each answer is certified.
    time_limit
        Seconds for each solve.

    Returns
    -------
    CrossCheck
    """
    request = checked_request(tol, time_limit)
    problems = [replace(as_formulation(given)) for given in _at_least_one(formulations, "formulation")]
    chosen = [
        as_backend(name)
        for name in _at_least_one(_DEFAULT_BACKENDS if backends is None else backends, "backend")
    ]
    tasks = [problem.on(data) for problem in problems]
    groups = groups_of(tasks)
    grid = _Solves(request, budgeted=backends is None)
    if backends is None:
        grid.confirm(tasks, groups, *chosen)
    else:
        grid.fill(tasks, chosen)

    def solve_again(formulation: Any, like: Cell) -> Cell:
        backend = next(backend for backend in chosen if like.backend.split(" (")[0] == backend.name)
        return _Solves(request, budgeted=backends is None).solve(formulation.on(data), backend, like.backend)

    return CrossCheck(problems, grid.cells, list(identities(problems, groups, grid.cells, tol, solve_again)))


def _at_least_one(values: Any, what: str) -> list[Any]:
    values = [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
    if not values:
        raise InputError(f"A cross-check needs at least one {what}.")
    return values


class _Solves:
    def __init__(self, request: Request, budgeted: bool) -> None:
        self.request, self.budgeted = request, budgeted
        self.cells: list[Cell] = []
        self.outside_seconds = self.spare_seconds = 0.0

    def fill(self, tasks: Sequence[Task], backends: Sequence[Backend]) -> None:
        for number, backend in enumerate(backends):
            repeats = sum(other.name == backend.name for other in backends[:number])
            name = backend.name + (f" ({repeats + 1})" if repeats else "")
            for task in tasks:
                self.cells.append(self.solve(task, backend, name))

    def confirm(self, tasks: Sequence[Task], groups: Sequence[str], own: Backend, *outside: Backend) -> None:
        """Each declaration gets one outside confirmation before any gets a second, and so on.

        A solver that has run out of time on one formulation is tried last on the rest of its group.
        """
        self.fill(tasks, [own])
        untried = [list(outside) for _ in tasks]
        time_outs = {group: Counter[str]() for group in groups}
        for wanted in range(1, len(outside) + 1):
            for task, group, left in zip(tasks, groups, untried, strict=True):
                while left and self._confirmations(task) < wanted:
                    backend = left.pop(int(np.argmin([time_outs[group][each.name] for each in left])))
                    self.cells.append(cell := self.solve(task, backend, backend.name))
                    time_outs[group][backend.name] += cell.solution is not None and cell.solution.timed_out
        names = [backend.name for backend in (own, *outside)]
        self.cells.sort(key=lambda cell: names.index(cell.backend))

    def solve(self, task: Task, backend: Backend, name: str) -> Cell:
        outside = isinstance(backend, CvxpyBackend)
        cell = Cell(task.formulation, name, declared=outside or task.composite is None)
        limit = self.request.time_limit
        if self.budgeted:
            share = self._time_allowed(task) if outside else _OWN_SECONDS
            if isinstance(share, str):
                return replace(cell, left_out=share)
            limit = limit or share
        report(f"{task.formulation} on {name}")
        try:
            solution = run(task, backend, replace(self.request, time_limit=limit, began=time.perf_counter()))
        except TooLargeError:
            return replace(cell, left_out="too large")
        self.outside_seconds += outside * solution.seconds
        self.spare_seconds += (self._confirmations(task) >= _ENOUGH_CONFIRMATIONS) * solution.seconds
        if solution.claimed_status == UNSUPPORTED:
            return replace(cell, left_out="n/a")
        return replace(cell, solution=solution)

    def _time_allowed(self, task: Task) -> float | str:
        """The seconds that an outside solver gets, or why it gets none."""
        sample = task.sample
        nonzeros = entries(sample.X).size + 4 * sample.n if sample.linear else sample.n**2
        if nonzeros > _MOST_NONZEROS:
            return "too large"
        usual = _SECONDS_PER_NONZERO * nonzeros
        enough = _SECONDS_TO_START + 2 * usual
        if self._confirmations(task) >= _ENOUGH_CONFIRMATIONS:
            return _SECONDS_FOR_A_SPARE if self.spare_seconds + usual < _SPARE_SECONDS else "skipped"
        left = _OUTSIDE_SECONDS - self.outside_seconds
        return min(2 * enough, _MOST_SECONDS, left) if left > min(enough, _SECONDS_WORTH_A_TRY) else "no time"

    def _confirmations(self, task: Task) -> int:
        """How many outside solvers have certified this formulation."""
        mine = (cell for cell in self.cells if cell.formulation is task.formulation)
        return sum(cell.certified and cell.backend != "auto" for cell in mine)
