"""Results describe themselves as tables, which render the same in a terminal and in a notebook."""

import html
import io
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import rich.table
    from rich.console import Console

#: Columns of text, where there is no terminal to ask. It fits a page of the manual and a notebook's cell.
PAGE_WIDTH = 100
#: A longer word, such as a path, may be broken.
_LONGEST_WORD = 28


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a user's label cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def encodable(text: str) -> str:
    """`text` with escapes for the characters that `print` cannot write in the console's encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def cell_text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value) + 0.0:.10g}"
    return printable(str(value))


def brief(values: Any, most: int = 8) -> str:
    """The first few numbers of a vector."""
    if getattr(values, "ndim", 1) > 1:
        return f"{' x '.join(map(str, values.shape))}, first row {brief(values[0], most)}"
    shown = ", ".join(f"{value + 0:.6g}" for value in values[:most])
    return f"({shown})" if len(values) <= most else f"({shown}, ... {len(values):,} in all)"


def jsonable(value: Any) -> Any:
    """`value` in the types of strict JSON. Infinities become "inf" and "-inf", and NaN becomes null."""
    if isinstance(value, Tabular):
        return value.to_dict()
    if hasattr(value, "tolist"):
        kind = value.dtype.kind
        if kind in "biu" or (kind == "f" and (abs(value) < math.inf).all()):
            return value.tolist()
        value = (value.astype(str) if kind in "mM" else value).tolist()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


@dataclass(frozen=True)
class Table:
    """Cells are plain values, never markup. With no `columns` there is no header line."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()

    def __rich__(self) -> Any:
        import rich.table
        from rich.box import Box
        from rich.console import Group
        from rich.text import Text

        # A rule of hyphens under the header, which every encoding has.
        rule = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
        grid = rich.table.Table(box=rule, show_header=bool(self.columns), show_edge=False)
        for name in self.columns or [""] * len(self.rows[0] if self.rows else ()):
            grid.add_column(Text(printable(name)), overflow="fold")
        for row in self.rows:
            grid.add_row(*(Text(cell_text(cell)) for cell in row))
        title = [Text(printable(self.title), style="bold")] if self.title else []
        return Group(*title, *([grid] if self.rows else []), *(Text(printable(n)) for n in self.notes))

    def html(self) -> str:
        def line(tag: str, cells: Sequence[Any]) -> str:
            start = f'<{tag} style="text-align:left;vertical-align:top;white-space:pre-line">'
            return "<tr>" + "".join(f"{start}{html.escape(cell_text(c))}</{tag}>" for c in cells) + "</tr>"

        title = f"<p><b>{html.escape(self.title)}</b></p>" if self.title else ""
        head = f"<thead>{line('th', self.columns)}</thead>" if self.columns else ""
        body = "".join(line("td", row) for row in self.rows)
        grid = f"<table>{head}<tbody>{body}</tbody></table>" if self.rows else ""
        notes = "".join(f'<p style="white-space:pre-line">{html.escape(note)}</p>' for note in self.notes)
        # The classes keep MathJax away from dollar signs in users' text.
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{grid}{notes}</div>'


def show(console: "Console", table: Table) -> None:
    """Print at the console's width. Rich alone narrows every column, and so breaks numbers in two."""
    import rich.table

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
    from rich.cells import cell_len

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


def _fit(grid: "rich.table.Table", table: Table, width: int) -> None:
    """Close up the columns first, and then wrap the longest cells between words."""
    least, widths = _widths(table)
    gaps = len(widths) - 1
    if sum(widths) + 3 * gaps + 2 <= width:
        return
    # The last column keeps its padding, since some versions of Rich count it even when it is not drawn.
    padding = int(sum(least) + 2 * gaps + 1 <= width)
    grid.padding = (0, padding, 0, 0)
    widths = [min(most, width) for most in widths]
    while sum(widths) + padding * len(widths) + gaps > width:
        loose = [k for k in range(len(widths)) if widths[k] > least[k]]
        if not loose:
            return
        widths[max(loose, key=widths.__getitem__)] -= 1
    for column, fitted in zip(grid.columns, widths, strict=True):
        column.max_width = fitted


class Tabular(ABC):
    """A result that `print`, Jupyter and the command line can all show."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """The tables that `print` shows."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result in plain values that JSON can hold. It is what `--json` prints."""

    def __str__(self) -> str:
        from rich.console import Console

        def text(table: Table) -> str:
            page = io.StringIO()
            show(Console(file=page, width=PAGE_WIDTH, force_jupyter=False, color_system=None), table)
            return "\n".join(line.rstrip() for line in page.getvalue().splitlines())

        return encodable("\n\n".join(map(text, self.tables())))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())
