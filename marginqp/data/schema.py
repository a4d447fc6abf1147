"""How a file became a data set, so that other files can be read the same way."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Missing = Literal["error", "drop", "mean"]


@dataclass(frozen=True)
class Field:
    """A column of a table. Without a header it has no name."""

    name: str | None
    position: int


@dataclass(frozen=True)
class Feature(Field):
    #: What `missing="mean"` puts in an empty cell: one number, or one for each category.
    means: tuple[float, ...] = (0.0,)
    #: For a text column: its values, which become one 0/1 feature each.
    categories: tuple[str, ...] = ()
    #: Whether it had at most two values, so that it could be mistaken for the label.
    binary: bool = False


@dataclass(frozen=True)
class SideField(Field):
    #: Its name in the data set's `extra`. Columns that share one form a matrix.
    key: str = ""


@dataclass(frozen=True)
class Selection:
    """The labels that form each class. A class with none listed is all the rest.

    Data that is not of two classes lists none in either.
    """

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    #: False where the file had just these two labels, so that any other one is a mistake.
    partial: bool = False
    #: With many classes, the label of each.
    classes: tuple[str, ...] = ()

    @property
    def named(self) -> tuple[str, ...]:
        return *self.positive, *self.negative, *self.classes


@dataclass(frozen=True)
class Schema:
    """A LIBSVM file has no `features`, `label` or `width`; a table has no `zero_based`."""

    selection: Selection
    features: tuple[Feature, ...] = ()
    label: Field | None = None
    weights: Field | None = None
    width: int = 0
    missing: Missing = "error"
    na: tuple[str, ...] | None = None
    zero_based: bool | None = None
    extra: tuple[SideField, ...] = ()

    @property
    def is_kernel(self) -> bool:
        """A LIBSVM file of kernel values does have `features`: each training row's index in the file."""
        return bool(self.features and self.zero_based)


@dataclass(frozen=True)
class SourceFile:
    """The file behind a data set."""

    path: Path
    schema: Schema
    #: What was chosen, left out or filled in, a phrase each.
    notes: tuple[str, ...] = ()
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
