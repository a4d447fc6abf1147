from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marginqp.cli.data_options import DataFile, ReadOptions
from marginqp.cli.runner import Outcome


def command(
    proof: Annotated[Path, Argument(metavar="PROOF", help="A file written by solve --save-proof.")],
    file: DataFile,
    reading: ReadOptions,
    kind: Annotated[
        str,
        Option(
            help="What the data is for: two_class, multiclass, regression or one_class.",
            rich_help_panel="Data",
        ),
    ] = "two_class",
) -> Outcome:
    """Is a saved exact proof valid for this data?

    Checks it in exact arithmetic, with no solver. Read FILE with the options that solve was given.
    """
    from marginqp.certify.exact.recheck import recheck

    result = recheck(proof, reading.read(file, kind))
    return Outcome(result, result.passed)
