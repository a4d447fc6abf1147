"""The target column of a regression."""

from collections.abc import Sequence

import numpy as np

from marginqp.core.errors import InputError
from marginqp.data.reading.features import cell_problems
from marginqp.data.reading.roles import LABEL_NAMES, counts_rows
from marginqp.data.reading.sheet import Column, Sheet, comma_list


def named_targets(columns: Sequence[Column]) -> list[Column]:
    """The columns whose names say that they are the target. y counts last, as it is often a coordinate."""
    named = [column for column in columns if (column.name or "").casefold() in LABEL_NAMES]
    return [column for column in named if column.name not in ("y", "Y")] or named


def choose_target(sheet: Sheet, columns: Sequence[Column], taken: Sequence[Column | None]) -> Column:
    """The one of `columns` that is named as a target, or else the last. `taken` have other roles."""
    if not columns:
        raise InputError("No column is left for the target. Name it with --label.")
    last = columns[-1]
    found = named_targets(columns) or [last]
    if found[0].name in ("y", "Y") and any(column.name in ("x", "X") for column in columns):
        found += [last] * (last not in found)
    # What was left out for counting the rows or for being empty may have been meant as the target.
    spare = [column for column in sheet.columns if column not in columns and column not in taken]
    if not named_targets(columns):
        found += named_targets(spare) or [c for c in spare if c.position > last.position and counts_rows(c)]
    if len(found) > 1:
        raise InputError(f"Name the target column with --label. Candidates: {comma_list(found)}.")
    return found[0]


def require_numbers(sheet: Sheet, target: Column) -> None:
    if target.is_text:
        raise InputError(
            f"The target ({target}) holds text ({comma_list(map(repr, target.words), 3)}), and regression "
            "needs"
            "numbers. Name another column with --label, or use a formulation for two classes."
        )
    if problems := cell_problems(sheet, [target], np.ones(sheet.rows, bool)):
        raise InputError(problems[0])
