"""One run as a script that holds its own data, fit for a bug report.

A run of a CVXPY solver needs only CVXPY, and one of LIBSVM or LIBLINEAR only scikit-learn.
"""

import base64
import pprint
import textwrap
from collections.abc import Sequence
from typing import Any

from marginqp.backends.base import Backend
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import OURS
from marginqp.comparison.grid import Job
from marginqp.comparison.identity import Identity
from marginqp.comparison.rows import Ending, Row
from marginqp.comparison.source import Arrays, problem_source
from marginqp.core.dataset import Dataset
from marginqp.core.errors import InputError
from marginqp.core.kernels import RBF, Linear, Polynomial
from marginqp.formulations import CATALOGUE
from marginqp.modeling.formulation import Formulation, Task

_FACTS = (
    "dataset formulation backend mode tol claimed_status status ended gap objective optimum evidence message"
)

_SCRIPT = '''\
"""Repeats one run of a solver comparison. RUN is what was seen then, and "optimum" is certified."""

import base64
import fractions
import io

import numpy as np
import scipy.sparse as sp
{imports}

RUN = {facts}


def main():
{body}
    print("recorded:", RUN["claimed_status"], "| certified optimum:", RUN.get("optimum"))


{loader}

if __name__ == "__main__":
    main()
'''


def script(
    row: Row, job: Job, machines: Sequence[Any], data: Dataset, formulation: Formulation, backend: Any
) -> str:
    if row.ended in (Ending.DECLINED, Ending.BAD_INPUT):
        raise InputError(f"Row {row.row} ran no solver, so there is nothing to repeat. {row.message}")
    arrays = Arrays()
    if isinstance(backend, CvxpyBackend) and isinstance(backend.solver, str):
        imports, body = "import cvxpy as cp", _with_cvxpy(row, job, formulation.on(data), backend, arrays)
    elif hasattr(backend, "estimator"):
        imports, body = _with_scikit_learn(row, formulation.on(data), backend, arrays)
    else:
        imports, body = "import marginqp as mq", _with_marginqp(job, data, formulation, backend, arrays)
    stored = row.to_dict()
    if row.status == "optimal" and row.optimum is None:
        stored["optimum"] = row.objective
    facts = {name: stored[name] for name in _FACTS.split() if stored[name] not in (None, "")}
    for machine in machines:
        if machine["host"] == row.host:
            facts |= {name: machine[name] for name in ("system", "processor", "versions")}
    return _SCRIPT.format(
        imports=imports,
        facts=pprint.pformat(facts, width=100, sort_dicts=False),
        body=textwrap.indent(body, "    "),
        loader=arrays.loader(),
    )


def _made(row: Row, planned: Any) -> list[Any]:
    """The attempts with the row's route; all of them for a run that was killed."""
    attempts = list(planned)
    return [attempt for attempt in attempts if attempt[0] == row.route] or attempts


def _with_cvxpy(row: Row, job: Job, task: Task, backend: CvxpyBackend, arrays: Arrays) -> str:
    parts = []
    for _, problem, options in _made(row, backend.planned(task, row.tol)):
        if row.ended == Ending.TIME_LIMIT and backend.settings.time_limit:
            options = options | {backend.settings.time_limit: job.limits.seconds}
        listed = ", ".join(f"{name!r}: {arrays.source(value)}" for name, value in options.items())
        parts += [
            problem_source(problem, arrays),
            "try:",
            f"    problem.solve(solver={backend.solver.upper()!r}, warm_start=False, verbose=True, "
            f"**{{{listed}}})",
            '    print("status:", problem.status, "| objective:", problem.value)',
            "except (cp.SolverError, ValueError) as error:",
            '    print("status: solver_error |", error)',
            "",
        ]
    scaled = (
        "" if backend.as_shipped else "# marginqp's form of the problem: it may be centred and rescaled.\n"
    )
    return scaled + "\n".join(parts)


def _with_scikit_learn(row: Row, task: Task, backend: Any, arrays: Arrays) -> tuple[str, str]:
    _, model = _made(row, backend.planned(task, row.tol))[0]
    kind, sample = type(model), task.sample
    defaults = kind().get_params()
    settings = ", ".join(f"{k}={v!r}" for k, v in model.get_params().items() if v != defaults[k])
    lines = [
        f"X = {arrays.source(backend.rows(task))}",
        f"y = {arrays.source(sample.y)}",
        f"weights = {arrays.source(sample.weights)}",
        f"model = {kind.__name__}({settings}).fit(X, y, sample_weight=weights)",
        'print("iterations:", model.n_iter_)',
        'print("w:", getattr(model, "coef_", None), "| b:", model.intercept_)',
    ]
    return f"from {'.'.join(kind.__module__.split('.')[:2])} import {kind.__name__}", "\n".join(lines)


def _with_marginqp(
    job: Job, data: Dataset, formulation: Formulation, backend: Backend, arrays: Arrays
) -> str:
    plain = CATALOGUE.get(formulation.name) == formulation.family
    plain &= type(formulation.kernel) in (Linear, Polynomial, RBF)
    plain &= all(isinstance(v, int | float | str | None) for v in formulation.parameters.values())
    if plain:
        given = "".join(f"{name}={arrays.source(value)}, " for name, value in formulation.parameters.items())
        given += f"kernel=mq.{formulation.kernel!r}, intercept={formulation.intercept}"
    ours = backend.name in OURS and backend == OURS[backend.name]()
    limit = arrays.source(job.limits.seconds) if ours else None
    parts = ", ".join(arrays.source(part) for part in (data.X, data.y, data.weights))
    lines = [
        f"formulation = mq.formulations.{formulation.name}({given})"
        if plain
        else _pickled("formulation", formulation),
        f"backend = {backend.name!r}" if ours else _pickled("backend", backend),
        f"solution = mq.solve(formulation, mq.Dataset({parts}), backend, {job.blank.tol!r}, {limit})",
        "print(solution)",
        'print("status:", solution.claimed_status, "| objective:", solution.objective)',
    ]
    return "\n".join(lines)


def _pickled(name: str, value: Any) -> str:
    text = base64.encodebytes(Identity(value).pickled()).decode()
    return (
        f"import pickle  # the {name} is custom code, which loads under the Python version in RUN\n"
        f'{name} = pickle.loads(base64.b64decode("""\n{text}"""))'
    )
