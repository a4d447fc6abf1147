from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import OptionalDataFile, ReadOptions
from marginqp.cli.model_options import ModelOptions, Penalty, TimeLimit, Tolerance
from marginqp.cli.runner import Outcome


def command(
    reading: ReadOptions,
    model: ModelOptions,
    file: OptionalDataFile = None,
    formulation: Annotated[
        list[str] | None, Option("--formulation", "-f", help="Check these instead: a name, or FILE.py:name.")
    ] = None,
    C: Penalty = None,
    backend: Annotated[list[str] | None, Option("--backend", "-b", help="Use these backends alone.")] = None,
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
) -> Outcome:
    """Solve the formulations on several backends, and show that they agree."""
    if formulation:
        problems = [model.formulation(name, C) for name in formulation]
        report = mq.crosscheck(problems, reading.read(file), backend or None, tol, time_limit)
    else:
        soft = model.formulation("soft_margin", C)
        problem = soft.parameters["C"], soft.kernel, soft.intercept
        report = mq.check(reading.read(file), *problem, backend or None, tol, time_limit)
    return Outcome(report, report.passed)
