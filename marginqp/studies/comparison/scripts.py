"""One run as a script that holds its own data, fit for a bug report.

It needs only what the run called: the solver itself, CVXPY, or scikit-learn.
"""

import base64
import inspect
import pprint
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from marginqp.backends.base import Backend
from marginqp.backends.direct import prepared
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.registry import as_backend, installed_backends
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Linear, Polynomial
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Formulation, Task
from marginqp.formulations import is_built_in
from marginqp.qp.program import QP, Stated
from marginqp.studies.comparison.grid import Job
from marginqp.studies.comparison.pickling import pickled
from marginqp.studies.comparison.rows import Ending, Row
from marginqp.studies.comparison.source import ScriptArrays, problem_source

_FACTS = "dataset formulation backend mode tol settings claimed_status status ended gap objective optimum"

_SCRIPT = '''\
"""Repeats one run of a solver comparison. RUN is what was seen then, and "optimum" is certified."""

import base64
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
_WITH_CVXPY = """\
# The matrices that the solver was given. In a driven run, the data may be centred.
{source}
try:
    problem.solve(solver={solver}, warm_start=False, verbose=True, **{options})
    print("status:", problem.status, "| objective:", problem.value)
except (cp.SolverError, ValueError) as error:
    print("status: solver_error |", error)"""


def script(row: Row, job: Job, machines: Sequence[Any], data: Any, formulation: Any, backend: Any) -> str:
    if row.ended in (Ending.DECLINED, Ending.BAD_INPUT):
        raise InputError(f"Row {row.row} ran no solver, so there is nothing to repeat. {row.message}")
    arrays = ScriptArrays()
    imports, body, task = "import cvxpy as cp", "", formulation and formulation.on(data)
    # What the solver was given, where that can be told without solving anything.
    planned = backend.planned(task, row.tol) if task and hasattr(backend, "planned") else ()
    attempt = next((rest for route, *rest in planned if route == row.route or backend.as_shipped), None)
    if task is None:
        imports, body = _on_matrices(row, job, data, backend, arrays)
    elif attempt and hasattr(backend, "estimator"):
        imports, body = _with_scikit_learn(task, backend, attempt[0], arrays)
    elif attempt and isinstance(backend.solver, str):
        body = _with_cvxpy(row, job, backend, arrays, *attempt)
    if not body and task is None:
        raise InputError(f"A script cannot spell out the call of {row.backend}. Export the row as MPS.")
    if not body:
        imports, body = "import marginqp as mq", _with_marginqp(job, data, formulation, backend, arrays)
    stored = row.to_dict()
    if row.status == "optimal" and row.graded_by != "residuals" and row.optimum is None:
        stored["optimum"] = row.objective
    names = [*_FACTS.split(), "evidence", "message"]
    facts = {name: stored[name] for name in names if stored[name] not in (None, "")}
    for machine in machines:
        if machine["host"] == row.host:
            facts |= {name: machine[name] for name in ("system", "processor", "versions")}
    return _SCRIPT.format(
        imports=imports,
        facts=pprint.pformat(facts, width=100, sort_dicts=False),
        body=textwrap.indent(body, "    "),
        loader=arrays.loader(),
    )


def _on_matrices(row: Row, job: Job, qp: QP, backend: Any, arrays: ScriptArrays) -> tuple[str, str]:
    asked = re.match(r"\S+ at (\d\S*)", row.route)  # as in "osqp at 1e-07"
    call = prepared(backend, qp, asked and float(asked[1]), job.limits.seconds)
    if call.function is None or call.arrays is None:
        imports = "import cvxpy as cp"
        if backend.name == "marginqp":
            imports += "\nimport marginqp as mq"
        return imports, _with_cvxpy(row, job, backend, arrays, Stated(qp).problem, call.options)
    given = f"{arrays.source(call.options)}, **{arrays.source(call.arrays)}"
    body = f"status, x, y, iterations = {call.function.__name__}({given})\n"
    body += 'print("status:", status, "| iterations:", iterations, "| x:", np.array(x))'
    return f"from typing import Any\n\n\n{inspect.getsource(call.function)}", body


def _with_cvxpy(row: Row, job: Job, backend: Any, arrays: ScriptArrays, problem: Any, options: Any) -> str:
    if row.ended == Ending.TIME_LIMIT and backend.settings.time_limit:
        options = options | {backend.settings.time_limit: job.limits.seconds}
    source = problem_source(problem, backend.cvxpy_solver, arrays)
    solver = "mq.InteriorPoint()" if backend.name == "marginqp" else repr(backend.name.upper())
    return source and _WITH_CVXPY.format(source=source, solver=solver, options=arrays.source(options))


def _with_scikit_learn(task: Task, backend: Any, model: Any, arrays: ScriptArrays) -> tuple[str, str]:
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
    job: Job, data: Dataset, formulation: Formulation, backend: Backend, arrays: ScriptArrays
) -> str:
    named = backend.name in installed_backends() and backend == as_backend(backend.name)
    stoppable = named and (not isinstance(backend, CvxpyBackend) or backend.settings.time_limit)
    limit = arrays.source(job.limits.seconds) if stoppable else None
    lines = [
        _dataset(data, arrays),
        _formulation(formulation, arrays),
        f"backend = {backend.name!r}" if named else _pickled("backend", backend),
        f"solution = mq.solve(formulation, data, backend, tol={job.empty_row.tol!r}, time_limit={limit})",
        "print(solution)",
        'print("status:", solution.claimed_status, "| objective:", solution.objective)',
    ]
    return "\n".join(lines)


def _dataset(data: Dataset, arrays: ScriptArrays) -> str:
    y = "None" if data.kind == Kind.ONE_CLASS else arrays.source(data.y)
    given = f"{arrays.source(data.features)}, {y}, {arrays.source(data.weights)}"
    if data.kind != Kind.TWO_CLASS:
        given += f', kind="{data.kind}"'
    if not data.extra:
        return f"data = mq.Dataset({given})"
    # Side data may be text or objects.
    return f"{_pickled('extra', dict(data.extra))}\ndata = mq.Dataset({given}, extra=extra)"


def _formulation(formulation: Formulation, arrays: ScriptArrays) -> str:
    built_in = is_built_in(formulation.family)
    plain = all(isinstance(value, int | float | str | None) for value in formulation.parameters.values())
    if not (built_in and plain and type(formulation.kernel) in (Linear, Polynomial, RBF)):
        return _pickled("formulation", formulation)
    given = "".join(f"{name}={arrays.source(value)}, " for name, value in formulation.parameters.items())
    given += f"kernel=mq.{formulation.kernel!r}, intercept={formulation.intercept}"
    return f"formulation = mq.formulations.{formulation.name}({given})"


def _pickled(name: str, value: Any) -> str:
    text = base64.encodebytes(pickled(value)).decode()
    return (
        f"import pickle  # the {name} needs the Python version in RUN, and the modules that it uses\n"
        f'{name} = pickle.loads(base64.b64decode("""\n{text}"""))'
    )
