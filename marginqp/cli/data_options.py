"""The options that say which data to read."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import marginqp as mq
from marginqp.cli.terminal import note

if TYPE_CHECKING:
    from marginqp.data.dataset import Dataset


def _data(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Data", show_default=False)


def _form(help: str, *flags: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="File format (found unless given)")


@dataclass(frozen=True)
class FileOptions:
    """What applies to any file, for training or not."""

    label: Annotated[str | None, _data("The label or target: a name, or a position from 0.", "COLUMN")] = None
    missing: Annotated[str | None, _data("Drop rows with missing cells, or fill in.", "drop|mean")] = None
    na: Annotated[list[str] | None, _data("A cell that means missing, in place of ? and NA.", "TEXT")] = None
    format: Annotated[str | None, _form("csv, libsvm, arff, mat, npz or parquet.")] = None
    header: Annotated[bool | None, _form("Whether the columns have names.", "--header/--no-header")] = None
    skip: Annotated[int | None, _form("Lines above the table.")] = None
    delimiter: Annotated[str | None, _form("A character, tab or space.")] = None
    decimal: Annotated[str | None, _form("The decimal mark.", metavar=".|,")] = None
    encoding: Annotated[str | None, _form("UTF-8 by default; cp1252, for example.")] = None
    zero_based: Annotated[bool | None, _form("LIBSVM's first index.", "--zero-based/--one-based")] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, [])}


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    positive: Annotated[list[str] | None, _data("The labels of class +1, or a cut: '>=7'.", "LABEL")] = None
    negative: Annotated[list[str] | None, _data("The labels of class -1; else the rest.", "LABEL")] = None
    drop: Annotated[list[str] | None, _data("Columns to leave out.", "COLUMN")] = None
    keep: Annotated[list[str] | None, _data("Columns to use although they look like ids.", "COLUMN")] = None
    text: Annotated[str | None, _data("What to do with text columns.", "drop|one-hot")] = None
    weights: Annotated[str | None, _data("The column of row weights.", "COLUMN")] = None
    extra: Annotated[list[str] | None, _data("Side data, or NAME=COLUMN,... to name it.", "COLUMN")] = None
    scale: Annotated[bool, Option("--scale", help="Standardise the features.", rich_help_panel="Data")] = (
        False
    )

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
        note(f"{file or demo + 'as shipped with scikit-learn)'}: {data.describe()}")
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


_FORMATS = "CSV, TSV, LIBSVM, ARFF, MATLAB, npz or Parquet, compressed or not"
DataFile = Annotated[Path, Argument(metavar="FILE", help=f"{_FORMATS}.")]
OptionalDataFile = Annotated[Path | None, Argument(metavar="[FILE]", help=f"{_FORMATS}; else demo data.")]
SolutionFile = Annotated[Path, Argument(metavar="SOLUTION", help="A file that solve --save wrote.")]
