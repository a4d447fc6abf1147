from pathlib import Path
from typing import Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.data_options import DataFile, FileOptions, SolutionFile
from marginqp.cli.runner import Outcome
from marginqp.cli.terminal import note, note_what_was_read


def command(
    solution: SolutionFile,
    file: DataFile,
    reading: FileOptions,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write every prediction to this CSV file. Only the first ten are printed.",
        ),
    ] = None,
) -> Outcome:
    """What does a saved solution predict for new rows?

    Reads FILE with the columns and the scaling of the training data. If FILE has labels or targets, the
    fit is measured too. Exits with 1 if the solution was saved without a certificate.
    """
    saved = mq.load(solution)
    predictions = mq.predict(saved, file, **reading.given())
    note_what_was_read(file, predictions.describe())
    if not saved.status.certified:
        note(f"note: this solution was saved as '{saved.status}', without a certificate.")
    if output is not None:
        predictions.write_csv(output)
        note(f"saved {output}")
    return Outcome(predictions, saved.status.certified)
