from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import DataFile, FileOptions, SolutionFile
from marginqp.cli.model_options import Tolerance
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note


def command(
    solution: SolutionFile,
    file: DataFile,
    reading: FileOptions,
    formulation: Annotated[
        str | None, Option("--formulation", "-f", help="FILE.py:name, if the formulation is your own.")
    ] = None,
    tol: Tolerance = 1e-8,
) -> Outcome:
    """Certify a saved solution again, from its training file."""
    from marginqp.formulations import lookup
    from marginqp.storage.reaudit import training_data

    saved = mq.load(solution)
    data = training_data(saved, file, **reading.given())
    note(f"{file}: {data.describe()}")
    result = saved.audit(data, formulation and lookup(formulation), tol)
    return Outcome(result, result.passed)
