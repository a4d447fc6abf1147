from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions
from marginqp.cli.runner import Outcome


def command(
    reading: ReadOptions,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A data file; generated data by default.")
    ] = None,
    claim: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE.py", help="Test only this built-in claim, or the claims in this file."),
    ] = None,
    seed: Annotated[int, Option(help="Draws the generated data, or the rows of a large file.")] = 0,
) -> Outcome:
    """Put the textbook's claims to the test. A false claim is a finding, and exits with 0."""
    chosen: list[Any] = []
    for given in claim or ():
        chosen += mq.claims.from_file(given) if given.endswith(".py") else [given]
    result = mq.claims.run(None if file is None else reading.read(file), chosen or None, seed)
    return Outcome(result, result.passed)
