"""The columns that become a data set's `extra`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marginqp.core.arrays import Index
from marginqp.core.errors import InputError
from marginqp.data.reading.features import numbers_of
from marginqp.data.reading.sheet import Column, Sheet

#: Each column, after the name that it has in `extra`. Columns that share a name form a matrix.
SideColumns = list[tuple[str, Column]]


def side_columns(sheet: Sheet, asked: Sequence[Any]) -> SideColumns:
    """Each of `asked` is a column, several with commas between them, or NAME=COLUMN,..."""
    found: SideColumns = []
    for key in asked:
        name, parts = None, key
        if isinstance(key, str) and "=" in key and not sheet.by_name(key.strip()):
            name, _, parts = map(str.strip, key.partition("="))
        whole = not isinstance(parts, str) or sheet.by_name(parts.strip())
        for part in [parts] if whole else parts.split(","):
            if part not in sheet.arrays and sheet.matrix is not None:
                raise InputError(f"--extra {part!r}: a sparse file has no such column. Use Dataset's extra=.")
            column = sheet.arrays.get(part) or sheet.find(part, "--extra")
            found.append((name or column.name or str(column.position), column))
    return list(dict.fromkeys(found))


def side_data(columns: SideColumns, rows: Index) -> dict[str, Any]:
    groups: dict[str, list[Column]] = {}
    for name, column in columns:
        groups.setdefault(name, []).append(column)
    for name, group in groups.items():
        if len(group) > 1 and (text := [column for column in group if column.is_text]):
            raise InputError(f"--extra {name!r} joins numbers, and {text[0]} is text. Give it by itself.")
    values = {name: [_values(column)[rows] for column in group] for name, group in groups.items()}
    return {name: np.column_stack(parts) if len(parts) > 1 else parts[0] for name, parts in values.items()}


def _values(column: Column) -> Any:
    if not column.is_text:
        return numbers_of(column)
    values, places = column.levels
    return np.array(list(map(str, values)))[places]
