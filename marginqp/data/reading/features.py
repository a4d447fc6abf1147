"""From the columns of a table to a matrix of numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask, Vector
from marginqp.core.errors import InputError, TooLargeError, require_memory
from marginqp.data.dataset import MAX_MAGNITUDE, counted
from marginqp.data.kinds import Kind
from marginqp.data.reading.cells import coded_column
from marginqp.data.reading.options import Options
from marginqp.data.reading.roles import counts_rows, is_id, may_be_id
from marginqp.data.reading.sheet import Column, Sheet, comma_list
from marginqp.data.schema import Feature

#: A text column with more values is names or free text, and would swamp the other features.
MAX_CATEGORIES = 1000


def usable_columns(sheet: Sheet, taken: Sequence[Column | None], options: Options) -> list[Column]:
    """The columns that may be features or the label. Notes those that are left out."""
    dropped, kept = set(sheet.find_all(options.drop, "--drop")), set(sheet.find_all(options.keep, "--keep"))
    if clash := next((column for column in taken if column in dropped), None):
        raise InputError(f"--drop names {clash}, which is the label, the weights or side data. Leave it in.")
    rest = [column for column in sheet.columns if column not in taken]
    reasons = {column: "--drop" for column in rest if column in dropped}
    # A lone feature that happens to count upwards is still the feature.
    lone = len(rest) <= 1 + (taken[0] is None and options.kind != Kind.ONE_CLASS)
    for column in rest:
        if column in dropped or column in kept:
            continue
        if column.missing[0] and column.missing.all():
            reasons[column] = "empty"
        elif (column.name or sheet.label is None) and is_id(column) and not (lone and counts_rows(column)):
            reasons[column] = "an id"
    for reason in dict.fromkeys(reasons.values()):
        left_out(sheet, [column for column, why in reasons.items() if why == reason], reason)
    return [column for column in rest if column not in reasons]


def left_out(sheet: Sheet, columns: Sequence[Column], reason: str) -> None:
    if columns:
        sheet.notes.append(f"left out: {comma_list(columns, 4)} ({reason})")


def id_doubts(sheet: Sheet, columns: Sequence[Column], options: Options) -> list[str]:
    first = columns[0]
    if len(columns) == 1 or sheet.label is not None or first in sheet.find_all(options.keep, "--keep"):
        return []
    if may_be_id(first, columns[1:]):
        key = first.name or first.position
        return [
            f"The values of {first} ({comma_list(first.spelled(np.arange(3)))}, ...) look like ids. "
            f"Leave it out with --drop {key!r}, or make it a feature with --keep {key!r}."
        ]
    sheet.notes += [f"{c} counts the rows and is a feature" for c in columns[:1] if counts_rows(c)]
    return []


def text_problems(columns: Sequence[Column], sheet: Sheet) -> list[str]:
    def example(column: Column) -> str:
        assert column.codes is not None
        row = int(np.argmax(column.codes >= 0))
        return f"{column} ({comma_list([repr(column.words[column.codes[row]])])} on {sheet.place(row)})"

    if not columns:
        return []
    measured = any(re.match(r"\W?\s?\d", column.words[0]) for column in columns)
    shown = ", ".join(map(example, columns[:4])) + (f" and {len(columns) - 4:,} more" * (len(columns) > 4))
    return [
        f"There is text in {shown}. Encode text columns with --text one-hot, or leave them out with "
        "--text drop or, by name, with --drop. If one of them is the label, name it with --label."
        + " If those are numbers with units or signs, remove these from the cells."
        * measured
    ]


def cell_problems(sheet: Sheet, numeric: Sequence[Column], rows: Mask) -> list[str]:
    """The first cell among `rows` that should be a number and is something else."""
    for column in numeric:
        if column.codes is not None and not column.is_boolean and (bad := rows & (column.codes >= 0)).any():
            row = int(np.argmax(bad))
            word = comma_list([repr(column.words[column.codes[row]])])
            marks = any(mark in word for mark in ".,") and not any(map(str.isalpha, word))
            return [
                f"On {sheet.place(row)}, {column} has {word}, which is not a number "
                f"({counted(int(bad.sum()), 'such cell')} in that column). Correct it, or treat it as "
                f"missing with --na {word}{', or name the decimal mark with --decimal' * marks}."
            ]
        if (huge := np.abs(column.numbers) > MAX_MAGNITUDE).any() and (huge & rows).any():
            row = int(np.argmax(huge & rows))
            return [
                f"On {sheet.place(row)}, {column} has {column.numbers[row]:g}, past the limit of "
                f"{MAX_MAGNITUDE:g}. Correct it, or treat it as missing with --na."
            ]
    return []


def complete_rows(
    sheet: Sheet, needed: Sequence[Column], fillable: Sequence[Column], rows: Mask, policy: str
) -> tuple[Mask, list[str]]:
    """The `rows` that are left under the policy for missing cells, and the problem if there is no policy."""
    holes = {
        c: c.missing & rows for c in (*needed, *fillable) if c.missing.any() and (c.missing & rows).any()
    }
    if holes and policy == "error":
        shown = [
            f"{column} ({counted(int(hole.sum()), 'row')}, the first on {sheet.place(int(np.argmax(hole)))})"
            for column, hole in list(holes.items())[:3]
        ]
        more = f" and {len(holes) - 3:,} more" * (len(holes) > 3)
        return rows, [
            f"Cells are missing in {', '.join(shown)}{more}. Leave those rows out with --missing drop, "
            "or fill features in with --missing mean."
        ]
    fatal = [hole for column, hole in holes.items() if policy == "drop" or column in needed]
    if fatal:
        lost = np.any(fatal, axis=0)
        sheet.notes.append(f"left out: {counted(int(lost.sum()), 'row')} with missing cells")
        rows = rows & ~lost
    if filled := sum(int((hole & rows).sum()) for hole in holes.values()):
        sheet.notes.append(f"filled {counted(filled, 'missing cell')} with the training mean")
    return rows, []


def fitted_feature(column: Column, rows: Index) -> Feature:
    """What must be remembered of a column to treat it the same way in another file."""
    feature = Feature(column.name, column.position, binary=column.has_at_most(2))
    if not column.is_text:
        numbers = numbers_of(column)
        numbers = numbers if len(rows) == len(numbers) else numbers[rows]
        numbers = numbers[~np.isnan(numbers)] if column.missing.any() else numbers
        return replace(feature, means=(float(numbers.mean()) if len(numbers) else 0.0,))
    values, places = column.levels
    used, counts = np.unique(places[rows][places[rows] >= 0], return_counts=True)
    if len(used) > MAX_CATEGORIES:
        raise TooLargeError(
            f"There are {len(used):,} different values in {column}, and the limit for --text one-hot is "
            f"{MAX_CATEGORIES:,}. Leave it out with --drop {column.name or column.position!r}."
        )
    categories = tuple(str(values[place]) for place in used)
    return replace(feature, categories=categories, means=tuple((counts / counts.sum()).tolist()))


def numbers_of(column: Column) -> Vector:
    if not column.is_boolean:
        return column.numbers
    return np.array([*(float(word.lower() == "true") for word in column.words), np.nan])[column.codes]


def feature_matrix(
    sheet: Sheet, features: Sequence[Feature], columns: Sequence[Column], rows: Index
) -> Dense:
    width = sum(len(feature.means) for feature in features)
    require_memory(16.0 * width * len(rows), f"A {len(rows):,} x {width:,} table", "Drop some columns.")
    by_column, at = np.empty((width, len(rows))), 0
    wanted = slice(None) if len(rows) == sheet.rows else rows
    for feature, column in zip(features, columns, strict=True):
        part = by_column[at : at + len(feature.means)]
        at += len(part)
        if feature.categories:
            values, places = column.levels
            known = _category_places(feature.categories)
            hot = np.array([*(known.get(str(value), -1) for value in values), -2])[places[rows]]
            part[:] = hot == np.arange(len(part))[:, None]
            if unseen := int((hot == -1).sum()):
                sheet.notes.append(f"{counted(unseen, 'value')} of {column} not seen in training, taken as 0")
        else:
            part[:] = numbers_of(column)[wanted]
        if column.missing.any():
            part[:, column.missing[rows]] = np.array(feature.means)[:, None]
    return by_column.T


def _category_places(categories: Sequence[str]) -> dict[str, int]:
    """Each category under its own spelling, and as a cell of that spelling is read: '01' is 1."""
    values, places = coded_column((None, 0), categories, np.arange(len(categories)), na=()).levels
    as_read = {str(values[place]): at for at, place in enumerate(places) if place >= 0}
    return as_read | {category: at for at, category in enumerate(categories)}


def feature_names(features: Sequence[Feature]) -> list[str] | None:
    if features[0].name is None:
        return None
    names = []
    for feature in features:
        name = feature.name or f"column {feature.position}"
        names += [f"{name}={category}" for category in feature.categories] or [name]
    return names


def weights_of(sheet: Sheet, column: Column | None, rows: Index) -> Vector | None:
    if column is None:
        return None
    weights = numbers_of(column)[rows]
    if (weights < 0).any():
        raise InputError(
            f"The weight on {sheet.place(int(rows[np.argmax(weights < 0)]))} is negative. Correct it."
        )
    return weights
