"""The options that say which data to read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.terminal import note

if TYPE_CHECKING:
    from marginqp.core.dataset import Dataset


@dataclass(frozen=True)
class ReadOptions:
    label: Annotated[str | None, Option(help="The label column.")] = None
    positive: Annotated[str | None, Option(help="The label of the positive class.")] = None

    def read(self, file: Path | None) -> "Dataset":
        """The file's data, or the demo data without one. Says what was read."""
        data = mq.demo_data() if file is None else mq.read(file, self.label, self.positive)
        note(f"{file or 'wine (UCI, as shipped with scikit-learn)'}: {data!r}")
        return data


DataFile = Annotated[Path, Argument(metavar="FILE", help="A LIBSVM or CSV file.")]
OptionalDataFile = Annotated[
    Path | None, Argument(metavar="[FILE]", help="A data file; demo data by default.")
]
