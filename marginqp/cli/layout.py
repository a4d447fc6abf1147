"""Tables at the terminal's width. Rich alone narrows every column, and so breaks numbers in two."""

from collections.abc import Iterator
from dataclasses import replace

import rich.table
from rich.cells import cell_len
from rich.console import Console

from marginqp.core.tables import Table, cell_text

#: A longer word, such as a path, may be broken.
_LONGEST_WORD = 28


def show(console: Console, table: Table) -> None:
    for number, part in enumerate(_parts(table, console.width)):
        if number:
            console.print()
        for piece in part.__rich__().renderables:
            if isinstance(piece, rich.table.Table):
                _fit(piece, part, console.width)
                console.print(piece)
            else:  # a note of several lines is code, which a line break would spoil
                console.print(piece, soft_wrap="\n" in piece.plain)


def _widths(table: Table) -> tuple[list[int], list[int]]:
    """For each column, the length of its longest word and of its longest line."""
    lines = [table.columns, *table.rows] if table.columns else table.rows
    texts = ["\n".join(map(cell_text, column)) for column in zip(*lines, strict=True)]
    least = [min(max(map(cell_len, text.split()), default=1), _LONGEST_WORD) for text in texts]
    return least, [max(1, *map(cell_len, text.split("\n"))) for text in texts]


def _parts(table: Table, width: int) -> Iterator[Table]:
    """The columns that do not fit go on in another table, under the first column again."""
    least = _widths(table)[0]
    count = len(least)
    while count > 2 and sum(least[:count]) + count - 1 > width:
        count -= 1
    if count == len(least) or not table.rows:
        yield table
        return
    yield Table(table.title, table.columns[:count], [row[:count] for row in table.rows])
    columns = [*table.columns[:1], *table.columns[count:]]
    rows = [[row[0], *row[count:]] for row in table.rows]
    yield from _parts(replace(table, title="", columns=columns, rows=rows), width)


def _fit(grid: rich.table.Table, table: Table, width: int) -> None:
    """Close up the columns first, and then wrap the longest cells between words."""
    least, widths = _widths(table)
    gaps = len(widths) - 1
    if sum(widths) + 3 * gaps + 2 <= width:
        return
    gap = 2 if sum(least) + 2 * gaps <= width else 1
    grid.padding, grid.pad_edge = (0, gap - 1, 0, 0), False
    widths = [min(most, width) for most in widths]
    while sum(widths) + gap * gaps > width:
        loose = [k for k in range(len(widths)) if widths[k] > least[k]]
        if not loose:
            return
        widths[max(loose, key=widths.__getitem__)] -= 1
    for column, fitted in zip(grid.columns, widths, strict=True):
        column.max_width = fitted
