from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import DataFile, FileOptions, SolutionFile
from marginqp.cli.model_options import Tolerance
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note_what_was_read


def command(
    solution: SolutionFile,
    file: DataFile,
    reading: FileOptions,
    formulation: Annotated[
        str | None,
        Option(
            "--formulation",
            "-f",
            metavar="FILE.py:name",
            help="Needed if the formulation is your own, since a saved solution holds no code.",
        ),
    ] = None,
    tol: Tolerance = 1e-8,
) -> Outcome:
    """Is a saved solution really optimal for its training data?

    Computes a new certificate from FILE, and ignores the stored one. Exits with 1 if a check fails.
    """
    from marginqp.formulations import lookup
    from marginqp.storage.reaudit import training_data

    saved = mq.load(solution)
    data = training_data(saved, file, **reading.given())
    note_what_was_read(file, data.describe())
    result = saved.audit(data, formulation and lookup(formulation), tol)
    return Outcome(result, result.passed)
