"""`compare`: data sets by formulations by backends by accuracy."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from os import PathLike
from typing import Any

from marginqp.comparison.cluster import cluster_pool
from marginqp.comparison.dispatch import LocalPool, Pool, dispatch
from marginqp.comparison.grid import (
    Grid,
    Limits,
    as_list,
    default_backends,
    named_datasets,
    named_formulations,
    named_solvers,
    positive_count,
)
from marginqp.comparison.journal import Journal, open_journal
from marginqp.comparison.result import Comparison
from marginqp.comparison.rows import AS_SHIPPED, DRIVEN, Ending
from marginqp.comparison.suites import suite, usual_formulations
from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.declare.parameters import TOLERANCES, Range
from marginqp.formulations import CATALOGUE


def compare(
    formulations: Any = None,
    datasets: Any = "quick",
    backends: Any = None,
    time_limit: float | None = 10,
    executor: Any = None,
    *,
    accuracies: Any = (1e-3, 1e-6, 1e-9),
    modes: Any = (AS_SHIPPED, DRIVEN),
    repeats: int = 1,
    memory_limit: float | None = None,
    threads: int = 1,
    workers: int = 1,
    seed: int = 0,
    save: str | PathLike[str] | None = None,
) -> Comparison:
    """Run every backend on every formulation and data set, and grade each answer by the same audit.

    Each run is in a worker process. A hang, a crash or a kill becomes a row.

    Parameters
    ----------
    formulations
        A list, or {name: formulation}. By default the slack, hinge and dual forms of the soft margin, or for
        other kinds of data `svr` or `one_class` with its dual.
    datasets
        {name: Dataset}, or the name of a built-in suite, which `seed` varies.
    backends
        A list, or {name: backend}: whatever `solve` takes, "libsvm", "liblinear", or a `contender`.
        By default ours, every installed QP solver, LIBSVM and LIBLINEAR.
    time_limit
        Seconds for each run.
    executor
        A Dask client, or the address of a Dask scheduler.
    accuracies
        The gaps to reach. A driven solver runs once for each.
    modes
        Outside solvers run "as shipped" (their defaults, with no conditioning), "driven", or both.
    memory_limit
        MiB that a run may add to its worker. By default, half of the free memory.
    threads, workers
        Threads for each run, and runs at a time on this machine. More workers disturb each other's times.
    save
        A file that takes each row as it arrives. The same call with the same file resumes the run.
    """
    usual = usual_formulations()
    if isinstance(datasets, str):
        Range(0, math.inf, "[)").check("seed", seed)
        datasets, usual = suite(datasets).datasets(int(seed)), suite(datasets).formulations()
    datasets = named_datasets(datasets)
    kinds = {data.kind for data in datasets.values()}
    if Kind.TWO_CLASS not in kinds:
        usual = [CATALOGUE[kind.example + form]() for kind in sorted(kinds) for form in ("", "_dual")]
    grid = Grid(
        datasets,
        named_formulations(usual if formulations is None else formulations),
        named_solvers(default_backends() if backends is None else backends, modes),
        _accuracies(accuracies),
        positive_count("repeats", repeats),
        checked_limits(time_limit, memory_limit, threads),
    )
    description = grid.description()
    with _pool(executor, workers) as pool, _journal(save, description) as journal:
        done = journal.record.rows
        waiting = [job for job in grid.jobs if job.blank.row not in done]
        dispatch(waiting, grid.pieces, pool, journal.add, len(done))
    result = Comparison(journal.record, grid)
    tried = [row for row in result.rows if row.ended != Ending.DECLINED]
    if tried and all(row.ended == Ending.BAD_INPUT for row in tried):
        raise InputError(tried[0].message)
    return result


def checked_limits(time_limit: float | None, memory_limit: float | None, threads: int) -> Limits:
    seconds = math.inf if time_limit is None else time_limit
    Range(0, math.inf, "(]").check("time_limit", seconds)
    if memory_limit is not None:
        Range(0, math.inf).check("memory_limit", memory_limit)
    return Limits(float(seconds), memory_limit and float(memory_limit), positive_count("threads", threads))


def _accuracies(given: Any) -> list[float]:
    if not (listed := as_list(given)):
        raise InputError("accuracies is empty. Give at least one gap, such as 1e-6.")
    for accuracy in listed:
        TOLERANCES.check("An accuracy", accuracy)
    return sorted(set(map(float, listed)), reverse=True)


def _pool(executor: Any, workers: int) -> AbstractContextManager[Pool]:
    if executor is None:
        return nullcontext(LocalPool(positive_count("workers", workers)))
    if workers != 1:
        raise InputError("On a cluster each Dask worker makes one run at a time. Drop workers=.")
    return cluster_pool(executor)


@contextmanager
def _journal(save: str | PathLike[str] | None, grid: dict[str, Any]) -> Iterator[Journal]:
    """With no file named, rows go to a temporary one, which outlives only a run that is cut short."""
    path = save
    if path is None:
        descriptor, path = tempfile.mkstemp(prefix="marginqp-compare-", suffix=".jsonl")
        os.close(descriptor)
    keep = save is not None
    try:
        with open_journal(path, grid) as journal:
            try:
                yield journal
            except BaseException as error:
                if count := len(journal.record.rows):
                    keep = True
                    error.add_note(f"{count} of {grid['runs']} runs are in {path}. Save to it to resume.")
                raise
    finally:
        if not keep:
            os.unlink(path)
