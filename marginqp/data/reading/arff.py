"""Weka's ARFF files."""

import csv
import io
import re
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.dataset import counted
from marginqp.data.reading.cells import coded_column, tidy
from marginqp.data.reading.options import Options
from marginqp.data.reading.sheet import Column, Sheet

_DATA = re.compile(r"^[ \t]*@data\b.*\n?", re.IGNORECASE | re.MULTILINE)
#: SciPy refuses strings and most dates. Here they are text, as the cells of a nominal attribute are.
_TEXT_TYPE = re.compile(r"""\s(string|date(\s+("[^"]*"|'[^']*'|\S+))?)\s*$""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(@attribute\s+)('[^']*'|"[^"]*"|[^\s{]+)(.*)""", re.IGNORECASE)


def is_arff(text: bytes) -> bool:
    return bool(re.match(rb"(?:\s|%.*\n)*+@(?i:relation|attribute)\s", text))


def read_arff(text: bytes, options: Options) -> Sheet:
    """SciPy reads the attributes.

    It does not split the rows: it would drop surplus cells in silence, and knows only the first row's quotes.
    """
    parts = _DATA.split(text.decode(), maxsplit=1)
    if len(parts) < 2:
        raise InputError("This ARFF file has no @data line. Add one above the rows.")
    head, body = parts
    names, is_nominal = _attributes(head)
    rows = _rows(body, head.count("\n") + 2, len(names))
    if not rows:
        raise InputError("This ARFF file has no rows. Check that the export succeeded.")
    lines = list(rows)

    def column(at: int, cells: tuple[str, ...]) -> Column:
        distinct = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(distinct.__getitem__, cells), np.intp)
        return coded_column((names[at], at), list(distinct), codes, na=("?", *(options.na or ())))

    columns = [column(at, cells) for at, cells in enumerate(zip(*rows.values(), strict=True))]
    usual_label = columns[-1] if is_nominal else None
    return Sheet(len(rows), columns, usual_label=usual_label, place=lambda row: f"line {lines[row]}")


def _attributes(head: str) -> tuple[list[str], bool]:
    """The names, and whether the last attribute is nominal."""
    from scipy.io.arff import loadarff

    found: list[Any] = [match for line in head.split("\n") if (match := _ATTRIBUTE.match(line.strip()))]
    # Numbered, since SciPy misreads some quoted names and refuses repeated ones.
    plain = [f"@attribute a{at} {_TEXT_TYPE.sub(' {text}', match[3])}\n" for at, match in enumerate(found)]
    try:
        types = loadarff(io.StringIO("".join([*plain, "@data\n"])))[1].types()
    except (OSError, ValueError, NotImplementedError, StopIteration, csv.Error) as error:
        reason = str(error) or "it is relational"
        raise InputError(
            f"An attribute of this ARFF file cannot be read ({reason}). Save it as CSV."
        ) from None
    if not types:
        raise InputError("This ARFF file has no @attribute lines. Add one for each column.")
    names = [tidy(match[2].strip('"')) for match in found]
    return names, types[-1] == "nominal" and not _TEXT_TYPE.search(found[-1][3])


def _rows(body: str, first_line: int, width: int) -> dict[int, list[str]]:
    """The cells of each line that has any."""
    rows = {}
    for number, line in enumerate(map(str.strip, body.split("\n")), first_line):
        if not line.strip(",") or line.startswith("%"):
            continue
        if line.startswith("{"):
            raise InputError(f"Line {number} is in sparse ARFF, which is not read. Save it as LIBSVM or CSV.")
        quote = re.search("(?:^|[,\t]) *(['\"])", line)
        try:
            cells = next(
                csv.reader(
                    [line],
                    delimiter="\t" if "\t" in line and "," not in line else ",",
                    quotechar=quote[1] if quote else "'",
                    escapechar="\\",
                    skipinitialspace=True,
                )
            )
        except csv.Error as error:
            raise InputError(f"Line {number} is not a row of ARFF ({error}). Correct it.") from None
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"Line {number} has {counted(len(cells), 'cell')}, and the ARFF header has "
                f"{counted(width, 'attribute')}. Give one cell for each, with commas between them."
            )
        rows[number] = cells[:width]
    return rows
