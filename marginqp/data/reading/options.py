"""The choices that reading leaves to the user."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.data.reading.cells import tidy

#: The options that also apply to new rows. Training has settled the others.
FILE_OPTIONS = (
    "label",
    "missing",
    "na",
    "format",
    "header",
    "skip",
    "delimiter",
    "decimal",
    "encoding",
    "zero_based",
)

_CHOICES = {
    "missing": (None, "error", "drop", "mean"),
    "text": ("error", "drop", "one-hot"),
    "format": (None, "csv", "libsvm", "npz", "parquet", "arff", "mat"),
    "decimal": (None, ".", ","),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass
class Options:
    """The keywords of `read`, which describes them."""

    label: str | int | None = None
    positive: Any = None
    negative: Any = None
    kind: Any = Kind.TWO_CLASS
    extra: Any = None
    drop: Any = None
    keep: Any = None
    weights: str | int | None = None
    missing: Any = None
    text: str = "error"
    na: Any = None
    format: str | None = None
    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    zero_based: bool | None = None

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (given := getattr(self, name)) not in allowed:
                choices = " or ".join(repr(choice) for choice in allowed if choice)
                raise InputError(f"--{name} takes {choices}, not {given!r}.")
        if self.delimiter is not None:
            self.delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0':
                raise InputError(f"--delimiter takes one character, tab or space, not {self.delimiter!r}.")
        if self.skip is not None and not (isinstance(self.skip, int) and self.skip >= 0):
            raise InputError(f"--skip takes a number of lines, not {self.skip!r}.")
        self.drop, self.keep = _several(self.drop), _several(self.keep)
        self.positive = tuple(map(str, _several(self.positive)))
        self.negative = tuple(map(str, _several(self.negative)))
        self.kind = Kind.named(self.kind)
        if self.kind != Kind.TWO_CLASS and (self.positive or self.negative):
            raise InputError(
                f"--positive and --negative select two classes. Omit them for {self.kind.words}."
            )
        if isinstance(self.extra, Mapping):
            self.extra = [f"{name}={key}" for name, keys in self.extra.items() for key in _several(keys)]
        self.extra = _several(self.extra)
        self.na = None if self.na is None else tuple(tidy(str(mark)) for mark in _several(self.na))


@dataclass(frozen=True)
class Precedent:
    """What training settled, for a file of new rows whose own cells leave it open."""

    decimal: str | None = None
    #: Whether there was a header, if the user said so.
    header: bool | None = None
    #: The names of the feature columns, and of the label's.
    names: tuple[str, ...] = ()
    label: str | None = None
    #: Whether the rows are kernel values.
    kernel: bool = False


def _several(given: Any) -> tuple[Any, ...]:
    if isinstance(given, list | tuple | set | range | np.ndarray):
        return tuple(given)
    return () if given is None else (given,)
