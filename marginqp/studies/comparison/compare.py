"""`compare`: problems by backends by accuracy."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from os import PathLike
from typing import Any

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import as_formulation
from marginqp.declare.parameters import TOLERANCES, Range
from marginqp.qp.program import QP
from marginqp.qp.read import each_qp, is_qp
from marginqp.studies.comparison.dispatch import cluster_pool, dispatch, local_pool
from marginqp.studies.comparison.grid import Problems, RunGrid, RunInputs, RunLimits, as_list, distinct
from marginqp.studies.comparison.journal import Journal, open_journal
from marginqp.studies.comparison.result import Comparison
from marginqp.studies.comparison.rows import AS_SHIPPED, DRIVEN, END_TO_END, SAME_MATRICES, Ending
from marginqp.studies.comparison.solver_choice import named_solvers
from marginqp.studies.comparison.suites import suite, usual_formulations

#: The default time limit of a run. Many QPs share `_SECONDS_FOR_ALL_QPS`, down to the least for each.
_USUAL_SECONDS, _LEAST_SECONDS, _SECONDS_FOR_ALL_QPS = 10, 2, 120


def compare(
    formulations: Any = None,
    datasets: Any = None,
    backends: Any = None,
    time_limit: float | str | None = "auto",
    executor: Any = None,
    *,
    question: str | None = None,
    accuracies: Any = None,
    modes: Any = (AS_SHIPPED, DRIVEN),
    repeats: int = 1,
    memory_limit: float | None = None,
    threads: int = 1,
    workers: int = 1,
    seed: int = 0,
    save: str | PathLike[str] | None = None,
) -> Comparison:
    """Time solvers on the same problems, check every answer in the same way, and rank them.

    Use it to choose a solver, or to find out whether one claims a success that it does not have. Each run
    is in a worker process, so a solver that hangs or crashes costs one row of the result.

    Parameters
    ----------
    formulations
        Formulations or quadratic programs (QPs): one, a list, or a mapping from names. A QP is a CVXPY
        problem, the arrays `(P, q, A, l, u)`, or the path of a file or folder. By default, the usual forms
        of the model for the kind of data. For two classes, those are `soft_margin`, `hinge` and `dual` at
        C = 1.
    datasets
        For formulations: a `Dataset`, a list, a mapping from names, or the name of a built-in suite. By
        default, the suite "quick".
    backends
        One, a list, or a mapping from names. Each is whatever `solve` takes, a name with options such as
        "osqp:rho=0.1,1", "libsvm", "liblinear", or a `contender`. For QPs the default is "interior_point"
        and each installed solver. For formulations it is marginqp's own but "subgradient", each installed
        QP solver, "libsvm" and "liblinear".
    time_limit
        Seconds for each run, or None. "auto" is 10. For QPs it is 120 over their number, from 2 to 10.
    executor
        A Dask client, or the address of a Dask scheduler, to run on a cluster.
    question
        "same matrices" ranks the solver's own time, and is the default for QPs. "end to end" includes the
        building of the problem, and takes each solver's best form of a model. It is the default for
        formulations.
    accuracies
        The relative gaps to reach. The middle one decides the ranking. By default 1e-6 for QPs, and 1e-3,
        1e-6 and 1e-9 for formulations.
    modes
        Outside solvers run "as shipped" (at their default settings), "driven" (with their tolerances set to
        reach each gap), or both.
    repeats
        How often each run is timed. The median counts.
    memory_limit
        MiB that a run may add to its worker process. By default, half of the free memory.
    threads
        For each run.
    workers
        Runs at a time on this machine. Several disturb each other's times.
    seed
        For the data of a suite.
    save
        A file that takes each row as it arrives. The same call with the same file resumes the comparison.

    Returns
    -------
    Comparison
        Print it, or read its `verdict`, `ranking` and `to_frame()`.

    Raises
    ------
    InputError
        If an option or a problem is not valid, or `save` holds a different comparison.
    TooLargeError
        If there would be over 1,000,000 runs.
    """
    qps = is_qp(formulations)
    question = str(question or (SAME_MATRICES if qps else END_TO_END)).replace("-", " ").replace("_", " ")
    if question not in (SAME_MATRICES, END_TO_END):
        raise InputError(f"question must be '{SAME_MATRICES}' or '{END_TO_END}', not {question!r}.")
    if qps and datasets is not None:
        raise InputError("A QP holds its own data. Drop the data sets, and name solvers with backends=.")
    if executor is not None and workers != 1:
        raise InputError("On a cluster each Dask worker makes one run at a time. Drop workers=.")
    problems, files = _qps(formulations) if qps else _models(formulations, datasets, seed, question)
    if time_limit == "auto":
        share = max(_SECONDS_FOR_ALL_QPS // len(problems), _LEAST_SECONDS)
        time_limit = min(share, _USUAL_SECONDS) if qps else _USUAL_SECONDS
    if accuracies is None:
        accuracies = 1e-6 if qps else (1e-3, 1e-6, 1e-9)
    inputs = RunInputs()
    grid = RunGrid(
        problems,
        _not_empty(named_solvers(backends, modes, qps or question == SAME_MATRICES), "backend"),
        _accuracies(accuracies),
        _count("repeats", repeats),
        checked_limits(time_limit, memory_limit, threads),
        question,
        inputs,
    )
    description, size = grid.description(), _count("workers", workers)
    pool = local_pool(inputs, size) if executor is None else cluster_pool(inputs, executor)
    with pool as running, _journal(save, description) as journal:
        done = journal.record.rows
        left = ([job for job in batch if job.empty_row.row not in done] for batch in grid.batches)
        dispatch([batch for batch in left if batch], running, journal.add, len(done))
    result = Comparison(journal.record, grid, files)
    tried = [row for row in result.rows if row.ended != Ending.DECLINED]
    if tried and all(row.ended == Ending.BAD_INPUT for row in tried):
        raise InputError(tried[0].message)
    return result


def _qps(given: Any) -> tuple[Problems, list[Any]]:
    """The grid's problems, and the files that they came from."""
    found = distinct((name, rest) for name, *rest in each_qp(given))
    return {(name, "QP"): (qp, None) for name, (qp, _) in found.items()}, [f for _, f in found.values() if f]


def _models(given: Any, datasets: Any, seed: int, question: str) -> tuple[Problems, list[Any]]:
    """The grid's problems, and the files that the data came from."""
    datasets = "quick" if datasets is None else datasets
    name = datasets if isinstance(datasets, str) else ""
    if name:
        Range(0, math.inf, "[)").check("seed", seed)
        datasets = suite(name, int(seed))
    listed = datasets if isinstance(datasets, list | tuple) else [datasets]
    datasets = distinct(datasets.items() if isinstance(datasets, Mapping) else (("data", d) for d in listed))
    for label, data in _not_empty(datasets, "data set").items():
        if not isinstance(data, Dataset):
            hint = "mq.read" if isinstance(data, str | PathLike) else "mq.Dataset(X, y)"
            raise InputError(f"The data set {label!r} is a {type(data).__name__}, not a Dataset. Use {hint}.")
    if given is None:
        given = usual_formulations({data.kind for data in datasets.values()}, name)
    pairs = given.items() if isinstance(given, Mapping) else ((as_formulation(f), f) for f in as_list(given))
    formulations = _not_empty(distinct((label, as_formulation(f)) for label, f in pairs), "formulation")
    problems = {
        (label, form): (data, f) if question == END_TO_END else (QP.from_problem(f.problem(data)), None)
        for label, data in datasets.items()
        for form, f in formulations.items()
    }
    return problems, [data.source.path for data in datasets.values() if data.source]


def checked_limits(time_limit: Any, memory_limit: float | None, threads: int) -> RunLimits:
    seconds = math.inf if time_limit is None else time_limit
    Range(0, math.inf, "(]").check("time_limit", seconds)
    if memory_limit is not None:
        Range(0, math.inf).check("memory_limit", memory_limit)
    return RunLimits(float(seconds), memory_limit and float(memory_limit), _count("threads", threads))


def _accuracies(given: Any) -> list[float]:
    for accuracy in (listed := _not_empty(as_list(given), "accuracy, such as 1e-6")):
        TOLERANCES.check("An accuracy", accuracy)
    return sorted(set(map(float, listed)), reverse=True)


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def _not_empty(given: Any, kind: str) -> Any:
    if not given:
        raise InputError(f"There is nothing to compare. Give at least one {kind}.")
    return given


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
