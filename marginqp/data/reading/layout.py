"""Where the table is in a text file: its delimiter, its header and its first row of data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from marginqp.core.errors import InputError
from marginqp.data.reading.cells import is_missing, is_number, tidy
from marginqp.data.reading.options import Options, Precedent
from marginqp.data.reading.roles import LABEL_NAMES
from marginqp.data.reading.sheet import comma_list

_DELIMITERS = "\t;|, "
_COMMENTS = re.compile(rb"(?:#(?:[ #].*)?\n)*")
#: Cells looked at on each side of a wide row.
_EDGE = 20


class TextRow(NamedTuple):
    """A row that is not blank, on the lines from `line` to `end`, counting from 1."""

    line: int
    end: int
    cells: list[str]

    @property
    def reach(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next(at + 1 for at in reversed(range(len(self.cells))) if self.cells[at].strip())

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    names: list[str] | None
    #: The cells in a row of data, less any trailing separator.
    width: int
    first: TextRow
    #: Lines above the data that are neither blank nor the header.
    skipped: list[int]
    #: Whether the first column names the rows, as R writes them, and whether the header has no cell for it.
    row_names: bool
    short_header: bool


def records(text: bytes, delimiter: str, first_line: int = 1) -> Iterator[TextRow]:
    """The rows of `text`, whose first line has this number. A space stands for any run of blanks."""
    lines: Iterator[str] = (line.decode() for line in io.BytesIO(text))
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("```"):
                yield TextRow(line, first_line + reader.line_num - 1, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {line} is not a row of a table ({error}). Look for an unclosed quote."
        ) from None


def after_lines(text: bytes, count: int) -> int:
    """The offset at which line `count + 1` starts."""
    return sum(map(len, islice(io.BytesIO(text), count)))


def find_layout(text: bytes, options: Options, precedent: Precedent) -> TextLayout:
    # The last of several comment lines may be the header.
    comments = max(_COMMENTS.match(text).group().count(b"\n") - 1, 0)  # type: ignore[union-attr]
    skip = comments if options.skip is None else options.skip
    start = after_lines(text, skip)
    # A hundred lines show the layout. Very long lines get fewer, but enough to pass any titles.
    head = text[start : max(after_lines(text, skip + 12), min(after_lines(text, skip + 100), start + 2**16))]
    head = head if len(head) + start == len(text) else head[: head.rfind(b"\n") + 1]
    delimiter = options.delimiter
    if declared := re.match(rb'"?sep=([ -~\t])"?[,;\t]*\n', head):  # Excel's own way to say it
        delimiter, head, skip = delimiter or declared[1].decode(), head[declared.end() :], skip + 1
    delimiter = delimiter or max(_DELIMITERS, key=lambda option: _plausibility(head, option))
    rows = [row._replace(cells=list(map(tidy, row.cells))) for row in records(head, delimiter, skip + 1)]
    rows = [row for row in rows if row.filled]
    if not rows:
        raise InputError("It has no rows. Check that the export succeeded.")
    body = _Body(rows, options.na)
    start = next((at for at in range(len(rows)) if body.holds(at)), len(rows))
    lines, spaced = head.split(b"\n"), f"{delimiter} ".encode()
    # A title may hold commas. Unlike those between the cells, they have a space after them.
    prose = [
        spaced in lines[row.line - skip - 1] and spaced not in lines[rows[-1].line - skip - 1] for row in rows
    ]
    header = _header(rows, start, body, prose, options, precedent)
    if header is not None:
        # One line under the names may hold units. Anything else there is damaged data.
        units = header + 2 == start and not any(re.search(r"^\W*\d", cell) for cell in rows[header + 1].cells)
        start = header + 1 + units
    elif options.header is False or options.skip is not None:
        start = next((at for at in range(start) if options.skip is not None or body.is_full(rows[at])), start)
    if start >= len(rows):
        raise InputError("It has no rows of data below its heading. Check that the export succeeded.")
    names = None if header is None else _names(rows[header], rows[start:], delimiter)
    quoted = lines[rows[start].line - skip - 1].lstrip().startswith(b'"')
    short = names is not None and _lacks_corner(names, rows[start:], quoted)
    names = ["", *names] if names and short else names
    row_names = short or (names is not None and not names[0] and quoted)
    width = Counter(len(row.cells) for row in rows[start:]).most_common(1)[0][0]
    if names is not None:
        width = len(names)
    elif all(row.reach < width for row in rows[start:] if len(row.cells) == width):
        width -= 1
    skipped = [*range(1, comments + 1)] * (options.skip is None)
    skipped += [row.line for at, row in enumerate(rows[:start]) if at != header]
    return TextLayout(delimiter, names, width, rows[start], skipped, row_names, short)


def _plausibility(head: bytes, delimiter: str) -> float:
    """High where the rows have equal lengths and their cells are numbers."""
    try:
        rows = [row.cells for row in islice(records(head, delimiter), 30)]
    except InputError:
        return -1.0
    rows = rows[len(rows) // 3 :] or [[""]]
    width, agreeing = Counter(map(len, rows)).most_common(1)[0]
    cells = [tidy(cell) for row in rows for cell in row[:_EDGE] if cell.strip()]
    return agreeing / len(rows) * (1 if width > 1 else 0.25) + sum(map(is_number, cells)) / (len(cells) or 1)


class _Body:
    """What the rows of data look like, going by the later half of the first rows."""

    def __init__(self, rows: Sequence[TextRow], na: Sequence[str] | None) -> None:
        self.rows, self.na = rows, na
        later = rows[len(rows) // 2 :]
        self.width = max(Counter(row.reach for row in later).most_common(), key=lambda pair: pair[::-1])[0]
        seen = {*range(min(_EDGE, self.width)), *range(max(self.width - _EDGE, 0), self.width)}
        self.numeric: list[int] = []
        self.textual: list[int] = []
        for at in sorted(seen):
            numbers, words = self._count(self.column(at, len(rows) // 2))
            if numbers or words:
                (self.numeric if numbers >= words else self.textual).append(at)

    def column(self, at: int, start: int) -> list[str]:
        return [row.cells[at] for row in self.rows[start:] if at < len(row.cells)]

    def _count(self, cells: Sequence[str]) -> tuple[int, int]:
        given = [cell for cell in cells if not is_missing(cell, self.na)]
        numbers = sum(map(is_number, given))
        return numbers, len(given) - numbers

    def is_full(self, row: TextRow) -> bool:
        """Whether the row spans the table, unlike a title. The corner above row names may be empty."""
        return 2 * row.filled > self.width or (row.filled == 1 and self.width == 2 and not row.cells[0])

    def holds(self, at: int) -> bool:
        """Whether this row is data. A damaged row counts, so that it is reported and never skipped."""
        row = self.rows[at]
        numbers, words = self._count([row.cells[k] for k in self.numeric if k < len(row.cells)])
        repeats = any(
            k < len(row.cells) and row.cells[k] and row.cells[k] in self.column(k, at + 1)
            for k in self.textual
        )
        if is_number(row.cells[0]) and (row.filled > 1 or self.width == 1) and numbers >= words:
            return True
        if not self.is_full(row):
            has_end = len(row.cells) >= self.width > 2 and bool(row.cells[self.width - 1])
            return repeats or (not words and (has_end or (numbers > 0 and is_missing(row.cells[0], self.na))))
        if words:
            return (repeats and words == 1) or (numbers >= words and len(row.cells) >= max(self.width, 3))
        return bool(self.numeric) or repeats or (at > 0 and self.is_full(self.rows[at - 1]))

    def has_numbers_for_names(self, at: int, options: Options) -> bool:
        """Whether a row that could be data is a header, such as 0,1,2 or label,400,410."""
        cells = self.rows[at].cells
        counting = [cell for cell in cells if is_number(cell)]
        counts = len(counting) > 1 and counting == [str(k) for k in range(len(counting))]
        for k in (*self.numeric, *self.textual):
            below = self.column(k, at + 1)
            if k >= len(cells) or cells[k] in below or len(below) < 2:
                continue
            if not is_number(cells[k]) and cells[k].casefold() in (
                *LABEL_NAMES,
                str(options.label).casefold(),
            ):
                return True
            if counts and (len(set(below)) == 2 < len(below) - 1 or len(counting) > 4):
                return True
        return False

    def may_number_columns(self, at: int) -> bool:
        """Whether a row is 0,1,2, or whole numbers over a column that has no others."""
        cells = self.rows[at].cells[: self.rows[at].reach]
        if len(cells) < 2 or not all(map(str.isdecimal, [cells[0] or "0", *cells[1:]])):
            return False
        counting = [str(k) for k in range(len(cells))]
        # pandas.concat gives the labels a 0 of their own.
        if cells == counting or (len(cells) > 3 and counting[:-1] in (cells[1:], cells[:-1])):
            return True
        columns = (self.column(k, at + 1) for k in self.numeric)
        return any(len(below) > 4 and all(re.search("[.,]", cell) for cell in below) for below in columns)


def _is_header(body: _Body, at: int, options: Options, precedent: Precedent) -> bool:
    """Whether a row that could be data is the header. Asks where it could be either."""
    row = body.rows[at]
    if at + 1 == len(body.rows):
        return False
    if tuple(cell for cell in row.cells if cell and cell != precedent.label) == precedent.names != ():
        return True
    under_index = row.cells == ["", *map(str, range(len(row.cells) - 1))] and len(row.cells) > 2
    if under_index or body.has_numbers_for_names(at, options):
        return True
    if not body.may_number_columns(at):
        return False
    if precedent.header is None:
        raise InputError(
            f"Line {row.line} ({comma_list(row.cells)}) may be a row of data, or the numbers that pandas "
            "gives"
            "to columns without names. Say which with --no-header or --header."
        )
    return precedent.header


def _header(
    rows: Sequence[TextRow],
    start: int,
    body: _Body,
    prose: Sequence[bool],
    options: Options,
    precedent: Precedent,
) -> int | None:
    """Which of the rows holds the column names. The data seems to begin at `start`."""
    if options.header is False:
        return None
    if options.header and options.skip is not None:
        return 0
    candidates = [
        at
        for at in range(start)
        if body.is_full(rows[at]) and not (prose[at] and rows[at].reach != body.width)
    ]
    if not candidates:
        named = start < len(rows) and (options.header or _is_header(body, start, options, precedent))
        return start if named else None

    def merit(at: int) -> tuple[bool, bool, bool, int]:
        row = rows[at]
        adjoins = start == len(rows) or rows[start].line - row.end <= start - at
        return row.reach == body.width, adjoins, not prose[at], len({*row.cells[: body.width]} - {""})

    return max(candidates[-2:], key=merit)


def _names(header: TextRow, data: Sequence[TextRow], delimiter: str) -> list[str]:
    names = header.cells[: header.reach]
    reach = Counter(row.reach for row in data).most_common(1)[0][0]
    if names[0].startswith("# ") or (names[0] == "#" and delimiter == " " and len(names) > reach):
        names = [*filter(None, [names[0][1:].strip()]), *names[1:]]  # as numpy.savetxt writes them
    # A separator at the end of every line is not an empty name.
    trailing = header.reach < len(header.cells) < min(len(row.cells) for row in data)
    return names + [""] * (reach - len(names)) if len(header.cells) >= reach and not trailing else names


def _lacks_corner(names: Sequence[str], data: Sequence[TextRow], quoted: bool) -> bool:
    """Whether the header is one cell short because each row starts with its name, as R writes them."""
    reach = Counter(row.reach for row in data).most_common(1)[0][0]
    firsts = [row.cells[0] for row in data]
    like_names = quoted or all(map(str.isdecimal, firsts)) or not any(map(is_number, firsts))
    return len(names) + 1 == reach and like_names and len(set(firsts)) == len(firsts)
