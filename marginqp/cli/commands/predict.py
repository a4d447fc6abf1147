from pathlib import Path
from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import DataFile, FileOptions, SolutionFile
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note


def command(
    solution: SolutionFile,
    file: DataFile,
    reading: FileOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write every prediction as CSV.")
    ] = None,
) -> Outcome:
    """Apply a saved solution to a file, and measure the fit if the file has labels or targets."""
    saved = mq.load(solution)
    predictions = mq.predict(saved, file, **reading.given())
    note(f"{file}: {predictions.describe()}")
    if not saved.status.certified:
        note(f"note: this solution was saved as '{saved.status}', without a certificate.")
    if output is not None:
        predictions.write_csv(output)
        note(f"saved {output}")
    return Outcome(predictions, saved.status.certified)
