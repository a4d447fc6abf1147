"""What a cell of text holds: a number, a word or nothing.

Arrow's `to_numpy`, `array` and scalars each import pandas, which takes longer than reading a small file.
Nothing in this package calls them.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginqp.core.errors import InputError
from marginqp.data.reading.sheet import Column

#: An empty cell and NaN are missing whatever the list.
MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null")

_NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)"
    rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    for mark, group in (".,", ",.")
}
_ANY_NUMBER = re.compile(f"{_NUMBER['.']}|{_NUMBER[',']}|[+-]?(?i:inf|infinity)")
#: Python's bytes are among these: b'yes' is what an ARFF label becomes on its way through pandas.
_QUOTED = re.compile(r"b?'([^']*)'|[\u2018\u201c]([^\u2019\u201d]*)[\u2019\u201d]")


def tidy(cell: str) -> str:
    """Without the blanks and quotes around it. Splitting a row has already removed plain double quotes."""
    cell = cell.strip().strip("\0\u200b\ufeff")
    if quoted := _QUOTED.fullmatch(cell):
        cell = (quoted[1] or quoted[2] or "").strip()
    return unicodedata.normalize("NFC", cell)


def _digits(cell: str) -> str:
    """The typographic minus and no-break spaces, as their ASCII counterparts."""
    return cell if cell.isascii() else re.sub(r"\s", " ", cell.replace("\u2212", "-"))


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(_digits(cell)))


def is_missing(cell: str, na: Sequence[str] | None) -> bool:
    return not cell or cell in (MISSING if na is None else na) or cell.lower().lstrip("+-") == "nan"


def as_numpy(values: Any) -> Any:
    """An Arrow column without nulls."""
    return np.from_dlpack(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)


def text_column(field: tuple[str | None, int], cells: Any, decimal: str, na: Sequence[str] | None) -> Column:
    """A column from Arrow strings. Arrow converts what it can, and Python the distinct cells of the rest."""
    numbers = _all_numbers(cells, decimal, na)
    if numbers is not None:
        return Column(*field, numbers, cells=cells)
    encoded = cells.combine_chunks().dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    return coded_column(field, distinct, as_numpy(encoded.indices), decimal, na, cells)


def coded_column(
    field: tuple[str | None, int],
    distinct: Sequence[str],
    codes: Any,
    decimal: str = ".",
    na: Sequence[str] | None = None,
    cells: Any = None,
) -> Column:
    """The column whose row i holds `distinct[codes[i]]`."""
    number = re.compile(_NUMBER[decimal])
    plain = str.maketrans(dict.fromkeys(" '.,", "") | {decimal: "."})
    numbers, word_codes = np.full(len(distinct), math.nan), np.full(len(distinct), -1)
    words: dict[str, int] = {}
    for at, cell in enumerate(map(tidy, distinct)):
        if is_missing(cell, na):
            continue
        if number.fullmatch(_digits(cell)):
            numbers[at] = float(_digits(cell).translate(plain))
        else:
            word_codes[at] = words.setdefault(cell, len(words))
    return Column(*field, numbers[codes], tuple(words), word_codes[codes] if words else None, cells)


def _all_numbers(cells: Any, decimal: str, na: Sequence[str] | None) -> Any:
    def converted(cells: Any) -> Any:
        try:
            return as_numpy(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    if decimal == ",":
        cells = pa.chunked_array(list(map(_marks_swapped, cells.chunks)), pa.string())
    if not any(map(is_number, na or ())) and (numbers := converted(cells)) is not None:
        return numbers
    if decimal == "," and any("," in mark or "." in mark for mark in na or ()):
        return None
    marks = "|".join(rf"\Q{mark}\E" for mark in (MISSING if na is None else na))
    return converted(pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), f"^(?:{marks}|)$", "nan"))


def _marks_swapped(chunk: Any) -> Any:
    """Commas for points and points for commas, several times faster than Arrow's own replacement."""
    valid, offsets, letters = chunk.buffers()
    swapped = pa.py_buffer(letters.to_pybytes().translate(bytes.maketrans(b".,", b",.")))
    return pa.Array.from_buffers(pa.string(), len(chunk), [valid, offsets, swapped], offset=chunk.offset)


def decimal_mark(columns: Sequence[Any], delimiter: str, otherwise: str | None) -> str:
    """The mark that the cells prove, as 0,5 and 12.25 do and 1,234 and 1.234 do not."""
    doubtful = None
    for most in (100, None):
        cells = pa.chunked_array([chunk for column in columns for chunk in column[:most].chunks], pa.string())
        cells = pc.utf8_trim_whitespace(cells.filter(pc.match_substring_regex(cells, "[.,]")))
        cells = pc.utf8_trim(cells, "'")
        point, comma = (pc.match_substring_regex(cells, f"^{_NUMBER[mark]}$") for mark in ".,")
        proofs = {".": pc.sum(pc.and_not(point, comma)), ",": pc.sum(pc.and_not(comma, point))}
        counts = {mark: proof.as_py() or 0 for mark, proof in proofs.items()}
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        doubtful = cells.filter(point)
        if delimiter != ";":  # where 1.234 is not in doubt
            doubtful = doubtful.filter(pc.match_substring(doubtful, ","))
    if otherwise or doubtful is None or not len(doubtful):
        return otherwise or "."
    raise InputError(
        f"The number {doubtful[0].as_py()!r} may have decimals or thousands, and no other cell settles it. "
        "Name the decimal mark with --decimal '.' or --decimal ','."
    )
