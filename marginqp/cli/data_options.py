"""The options that say which data to read."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.terminal import note, note_what_was_read

if TYPE_CHECKING:
    from marginqp.data.dataset import Dataset


def _data(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Data", show_default=False)


def _form(help: str, *flags: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="File format (found unless given)")


@dataclass(frozen=True)
class FileOptions:
    """What applies to any file, for training or not."""

    label: Annotated[
        str | None,
        _data(
            "The column of labels or targets: its name, or its position from 0 (-1 is the last). Found "
            "from the file by default.",
            "COLUMN",
        ),
    ] = None
    missing: Annotated[
        str | None,
        _data(
            "drop leaves out the rows with missing cells, and mean fills in the column's mean. By default "
            "a missing cell is an error.",
            "drop|mean",
        ),
    ] = None
    na: Annotated[
        list[str] | None,
        _data("A cell that means missing, in place of ?, NA, NULL and the like. May be repeated.", "TEXT"),
    ] = None
    format: Annotated[str | None, _form("csv, libsvm, arff, mat, npz or parquet.")] = None
    header: Annotated[
        bool | None, _form("Whether the first row holds the columns' names.", "--header/--no-header")
    ] = None
    skip: Annotated[int | None, _form("The number of lines above the table.")] = None
    delimiter: Annotated[
        str | None, _form("What separates the cells: one character, or the word tab or space.")
    ] = None
    decimal: Annotated[str | None, _form("The decimal mark: a point or a comma.", metavar=".|,")] = None
    encoding: Annotated[str | None, _form("The text encoding, such as cp1252; UTF-8 by default.")] = None
    zero_based: Annotated[
        bool | None,
        _form("Whether a LIBSVM file numbers its features from 0 or from 1.", "--zero-based/--one-based"),
    ] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, [])}


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    positive: Annotated[
        list[str] | None,
        _data(
            "The labels that become y = +1: one, several as in 3,5, or a cut such as '>=7'. By default, "
            "the later of two labels in sorted order.",
            "LABEL",
        ),
    ] = None
    negative: Annotated[
        list[str] | None,
        _data(
            "The labels that become y = -1; by default all the rest. With --positive too, other rows are "
            "left out.",
            "LABEL",
        ),
    ] = None
    drop: Annotated[list[str] | None, _data("A column to leave out. May be repeated.", "COLUMN")] = None
    keep: Annotated[
        list[str] | None,
        _data("A column to use as a feature although it looks like an id. May be repeated.", "COLUMN"),
    ] = None
    text: Annotated[
        str | None,
        _data(
            "drop leaves out the text columns, and one-hot makes a 0/1 feature of each value. By default "
            "text is an error.",
            "drop|one-hot",
        ),
    ] = None
    weights: Annotated[
        str | None, _data("The column of row weights. A weight of k counts a row k times.", "COLUMN")
    ] = None
    extra: Annotated[
        list[str] | None,
        _data(
            "A column that is no feature, and that your formulation reads from m.extra. NAME=COLUMN,... "
            "names one or several. May be repeated.",
            "COLUMN",
        ),
    ] = None
    scale: Annotated[
        bool,
        Option(
            "--scale",
            help="Solve with each feature at mean 0 and variance 1. w and b are still in the file's units.",
            rich_help_panel="Data",
        ),
    ] = False

    def read(self, file: Path | None, kind: str = "two_class") -> "Dataset":
        """The file's data, or the demo data without one. Says what was read."""
        from marginqp.data.reading.units import units_hint

        if file is not None:
            data = mq.read(file, kind=kind, **self.given())
        elif needless := [name for name in self.given() if name != "scale"]:
            raise mq.InputError(f"--{needless[0].replace('_', '-')} applies to a data file. Name one.")
        else:
            data = mq.demo_data(kind).standardized() if self.scale else mq.demo_data(kind)
        demo = "diabetes (" if kind == "regression" else "wine (UCI, "
        note_what_was_read(file or f"{demo}as shipped with scikit-learn)", data.describe())
        if hint := units_hint(data):
            note(f"note: {hint}")
        return data


def common_kind(formulations: Iterable[Any]) -> str:
    """How a file is to be read for these formulations."""
    by_kind = {formulation.kind: formulation.name for formulation in formulations}
    if len(by_kind) > 1:
        each = " and ".join(f"{name} is for {kind.words}" for kind, name in by_kind.items())
        raise mq.InputError(f"A file is read one way, and {each}. Run them separately.")
    return next(iter(by_kind), "two_class")


_FORMATS = "A data file: CSV, TSV, LIBSVM, ARFF, MATLAB, npz or Parquet, compressed or not"
DataFile = Annotated[Path, Argument(metavar="FILE", help=f"{_FORMATS}.")]
OptionalDataFile = Annotated[
    Path | None, Argument(metavar="[FILE]", help=f"{_FORMATS}. Without a file, demo data is used.")
]
SolutionFile = Annotated[Path, Argument(metavar="SOLUTION", help="A file that solve --save wrote.")]
