"""CSV, TSV and their kin."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from marginqp.core.errors import InputError
from marginqp.data.dataset import counted
from marginqp.data.reading.cells import decimal_mark, text_column
from marginqp.data.reading.layout import TextLayout, after_lines, find_layout, records
from marginqp.data.reading.options import Options, Precedent
from marginqp.data.reading.sheet import Column, Sheet, comma_list

_SUMMARY_ROW = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
#: With fewer rows, starting threads costs more than converting the columns.
_ROWS_FOR_THREADS = 10_000


def read_delimited(text: bytes, options: Options, precedent: Precedent) -> Sheet:
    layout = find_layout(text, options, precedent)
    start = after_lines(text, layout.first.line - 1)
    cells = _split_as_is(text, start, layout) or _split_tidied(text[start:], layout)
    comma_in_cells = text.find(b'"' if layout.delimiter == "," else b",", start) >= 0
    decimal = options.decimal
    if decimal is None and (comma_in_cells or layout.delimiter == ";"):
        decimal = decimal_mark(cells, layout.delimiter, precedent.decimal)

    def place(row: int) -> str:
        rows = records(text[start:], layout.delimiter, layout.first.line)
        return f"line {next(islice(rows, row, None)).line}"

    def column(at: int) -> Column:
        name = None if layout.names is None else layout.names[at]
        return text_column((name, at), cells[at], mark, options.na)

    notes = [f"skipped line{'s' * (len(layout.skipped) > 1)} {comma_list(layout.skipped)}"] * bool(
        layout.skipped
    )
    mark = decimal or "."
    if summary := _summary_row(cells):
        cells = [part[:-1] for part in cells]
        notes.append(f"skipped the last row ({summary!r})")
    if len(cells[0]) < _ROWS_FOR_THREADS:
        columns = list(map(column, range(len(cells))))
    else:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            columns = list(pool.map(column, range(len(cells))))
    columns[0].is_index = layout.row_names and len(cells[0].unique()) == len(cells[0])
    if layout.short_header and not columns[0].is_index:
        raise InputError(
            "The header is one cell short, and the first column repeats, so it does not name the rows. "
            "Give each column a name."
        )
    while len(columns) > 1 and not columns[-1].name and _is_blank(columns[-1]):
        columns.pop()
    return Sheet(
        len(cells[0]),
        columns,
        notes=notes + ["decimal commas"] * (mark == ","),
        place=place,
        guessed_no_header=layout.names is None and options.header is None,
        decimal=decimal,
    )


def _is_blank(column: Column) -> bool:
    return bool(column.missing.all()) and not any(cell.strip() for cell in column.cells.unique().to_pylist())


def _split(body: Any, delimiter: str, count: int, quoted: bool, row_bytes: int) -> list[Any]:
    def on_odd_row(row: Any) -> str:
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    names = [str(at) for at in range(count)]
    # A row must fit in one of Arrow's blocks, whose size is a 32-bit number.
    block = min(max(2**20, 500 * row_bytes), 2**30)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block, use_threads=len(body) > block),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=quoted, invalid_row_handler=on_odd_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return table.columns


def _split_as_is(text: bytes, start: int, layout: TextLayout) -> list[Any] | None:
    """The columns of a regular file, or None if any row needs a closer look."""
    count, quoted = len(layout.first.cells), text.find(b'"', start) >= 0
    if count < layout.width or (quoted and (text.find(b' "', start) >= 0 or text.count(b'"', start) % 2)):
        return None
    row_bytes = sum(map(len, layout.first.cells)) + count
    try:
        columns = _split(memoryview(text)[start:], layout.delimiter, count, quoted, row_bytes)
    except pa.ArrowInvalid:
        return None
    if any(cell.strip() for extra in columns[layout.width :] for cell in extra.unique().to_pylist()):
        return None
    return _without_blank_rows(columns[: layout.width])


def _without_blank_rows(columns: list[Any]) -> list[Any]:
    filled = None
    for column in columns:
        here = pc.binary_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return columns
    return [column.filter(filled) for column in columns]


def _split_tidied(body: bytes, layout: TextLayout) -> list[Any]:
    """The columns of a file with uneven trailing separators, or with blanks before quotes."""
    page = io.StringIO()
    writer = csv.writer(page)
    width, longest, row = layout.width, 0, layout.first
    for row in records(body, layout.delimiter, layout.first.line):
        if len(row.cells) < width or row.reach > width:
            raise InputError(
                f"Line {row.line} has {counted(len(row.cells), 'cell')}, and "
                f"{'the other rows have' if layout.names is None else 'the header has'} {width} "
                f"(split at {layout.delimiter!r}). Complete or delete that line, and put quotes around any "
                "cell that holds the delimiter. If the table was not recognised, use --delimiter or --skip."
            )
        longest = max(longest, writer.writerow(row.cells[:width]))
    if row.end > row.line and body.count(b'"', after_lines(body, row.line - layout.first.line)) % 2:
        raise InputError(f"A quote on line {row.line} is never closed. Close or delete it.")
    return _split(page.getvalue().encode(), ",", width, True, longest)


def _summary_row(columns: list[Any]) -> str | None:
    """The word that marks the last row as a spreadsheet's total, if it occurs nowhere above."""
    for column in (*columns[:3], columns[-1]):
        last = column[-1].as_py()
        if len(column) > 2 and _SUMMARY_ROW.fullmatch(last.strip()):
            return None if last in column[:-1].unique().to_pylist() else last.strip()
    return None
