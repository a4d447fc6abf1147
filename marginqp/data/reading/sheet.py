"""A file's cells, before any column has a role."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Mask, Matrix, Vector
from marginqp.core.errors import InputError
from marginqp.data.schema import Field

Value = str | int | float


@dataclass(eq=False)
class Column:
    """Each cell is a number, one of `words`, or missing."""

    name: str | None
    position: int
    #: NaN where the cell is a word or missing.
    numbers: Vector
    words: tuple[str, ...] = ()
    #: For each row its place in `words`, or -1. None if there are no words.
    codes: Index | None = None
    #: The Arrow column that it was made from.
    cells: Any = None
    #: Whether the file itself calls it the index of a data frame.
    is_index: bool = False

    @property
    def field(self) -> Field:
        return Field(self.name, self.position)

    @cached_property
    def missing(self) -> Mask:
        empty = np.isnan(self.numbers)
        return empty if self.codes is None else empty & (self.codes < 0)

    @cached_property
    def is_boolean(self) -> bool:
        words = {word.lower() for word in self.words}
        return bool(words) and words <= {"true", "false"} and bool(np.isnan(self.numbers).all())

    @cached_property
    def is_text(self) -> bool:
        """Whether words are the rule here, and not stray cells among numbers."""
        if self.codes is None or self.is_boolean:
            return False
        return bool(2 * (self.codes >= 0).sum() >= (~self.missing).sum())

    @cached_property
    def is_whole(self) -> bool:
        head = self.numbers[:20]
        return not self.words and all(not (part > np.floor(part)).any() for part in (head, self.numbers))

    @cached_property
    def levels(self) -> tuple[list[Value], Index]:
        """The distinct values in order, numbers first, and each row's place among them or -1."""
        known = ~np.isnan(self.numbers)
        places = np.full(len(known), -1)
        numbers, places[known] = np.unique(self.numbers[known], return_inverse=True)
        if self.codes is not None:
            ranks = len(numbers) + np.argsort(np.argsort(np.array(self.words, dtype=object)))
            places = np.where(self.codes >= 0, ranks[self.codes], places)
        return [*map(plain_number, numbers.tolist()), *sorted(self.words)], places

    def has_at_most(self, count: int) -> bool:
        """Whether there are at most `count` distinct values. Most columns are ruled out by their head."""
        head = {number for number in self.numbers[: 8 * count].tolist() if number == number}
        return len(head) + len(self.words) <= count and len(self.levels[0]) <= count

    def spelled(self, rows: Index) -> list[str]:
        """Cells as the file has them, so that an id keeps its leading zeros."""
        cells = self.numbers.tolist() if self.cells is None else self.cells.to_pylist()
        return ["" if cells[row] is None else str(cells[row]).strip() for row in rows]

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position}"


@dataclass
class Sheet:
    """A table has `columns`. A sparse file has a `matrix`, and perhaps a `label` and `weights`."""

    rows: int
    columns: list[Column] = field(default_factory=list)
    matrix: Matrix | None = None
    #: Set where the format itself says which they are.
    label: Column | None = None
    weights: Column | None = None
    #: The arrays beside the matrix that were asked for as side data.
    arrays: dict[str, Column] = field(default_factory=dict)
    #: The label by the format's custom, where nothing names another.
    usual_label: Column | None = None
    notes: list[str] = field(default_factory=list)
    #: A row's place in the file, for messages.
    place: Callable[[int], str] = lambda row: f"row {row} (counting from 0)"
    #: Whether the first row was taken for data without being told so.
    guessed_no_header: bool = False
    decimal: str | None = None
    zero_based: bool | None = None

    @property
    def named(self) -> bool:
        return bool(self.columns) and self.columns[0].name is not None

    def by_name(self, name: str) -> Column | None:
        """The column of this name, in any letter case if none matches exactly."""
        found = self._by_folded_name.get(name.casefold(), [])
        found = [column for column in found if column.name == name] or found
        if len(found) > 1:
            positions = comma_list(column.position for column in found)
            raise InputError(f"Columns {positions} are all named {name!r}. Rename them, or give a position.")
        return found[0] if found else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            if column.name is not None:
                found.setdefault(column.name.casefold(), []).append(column)
        return found

    def find(self, key: Any, option: str) -> Column:
        """The column that an option names, or gives the position of."""
        if isinstance(key, str) and (column := self.by_name(key.strip())):
            return column
        count = len(self.columns)
        if re.fullmatch(r"\s*-?[0-9]{1,9}\s*", str(key)) and -count <= int(key) < count:
            return self.columns[int(key)]
        names = f"one of {comma_list((repr(c.name) for c in self.columns), 12)}, or " if self.named else ""
        raise InputError(
            f"{option} {key}: there is no such column. Give {names}a position from 0 to {count - 1} "
            "(-1 is the last)."
        )

    def find_all(self, keys: Sequence[Any], option: str) -> list[Column]:
        """As `find`, where one key may also be several with commas between them."""
        found = []
        for key in keys:
            several = isinstance(key, str) and not self.by_name(key.strip())
            found += [self.find(part, option) for part in (key.split(",") if several else [key])]
        return found


def plain_number(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def label_array(values: Sequence[Value]) -> NDArray[Any]:
    """Numbers stay numbers unless there is text among them."""
    if set(values) == {"False", "True"}:
        return np.array([value == "True" for value in values])
    return np.array([str(v) for v in values] if any(isinstance(v, str) for v in values) else values)


def comma_list(items: Iterable[Any], most: int = 6) -> str:
    texts = [str(item) for item in items]
    shown = ", ".join(text if len(text) <= 60 else text[:57] + "..." for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"
