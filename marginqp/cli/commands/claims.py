from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.data_options import ReadOptions
from marginqp.cli.runner import Outcome


def command(
    reading: ReadOptions,
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]", help="A data file with two classes. Without one, small data sets are generated."
        ),
    ] = None,
    claim: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE.py",
            help="Test only this built-in claim, by the name that the report prints, or the claims in this "
            "Python file. May be repeated.",
        ),
    ] = None,
    seed: Annotated[
        int, Option(help="The random seed for the generated data, or for the rows taken from a large file.")
    ] = 0,
) -> Outcome:
    """Is what my course says about SVMs true?

    Tests each claim by experiment. A claim that fails gets a counterexample and a corrected wording. That is
    a finding, so the exit status is 0 unless an experiment raised an error.
    """
    chosen: list[Any] = []
    for given in claim or ():
        chosen += mq.claims.from_file(given) if given.endswith(".py") else [given]
    result = mq.claims.run(None if file is None else reading.read(file), chosen or None, seed)
    return Outcome(result, result.passed)
