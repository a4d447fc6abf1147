"""Which column of a table is the label, and which ones only number its rows."""

import re
from collections.abc import Sequence

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.spelling import for_caller
from marginqp.data.reading.options import Options
from marginqp.data.reading.sheet import Column, Sheet, comma_list

LABEL_NAMES = ("label", "labels", "class", "classes", "target", "outcome", "y")

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row[\W_]?(id|names?|num|number|no)|unnamed: 0(\.\d+)?"
    r"|__index_level_\d+__)|.*[a-z](Id|ID)"
)
#: These are ids only if their values hardly repeat.
_POSSIBLE_ID_NAME = re.compile(
    r"|#|index|idx|row|obs|key|name|serial|case|record|sample|subject|patient|code"
    r"|(.*[\W_])?(no\.?|nr\.?|number)",
    re.IGNORECASE,
)
#: Fewer rows than this may count upwards by chance, as the points of an exercise do.
_CONVINCING_ROWS = 10
#: Whole numbers of five digits or more, in one column alone, are more often codes than measurements.
_LEAST_CODE = 10_000
#: A few rows may share an id, as with repeated visits.
_DISTINCT_SHARE = 0.9
#: A column with more values is not guessed to be the label.
_MOST_GUESSED_CLASSES = 20


def is_id(column: Column) -> bool:
    """Whether the name or the values leave no doubt that this column identifies rows."""
    if column.is_index:
        return True
    if column.name is not None:
        if _ID_NAME.fullmatch(column.name):
            return True
        if _POSSIBLE_ID_NAME.fullmatch(column.name) and (column.is_text or column.is_whole):
            return _hardly_repeats(column) and (column.position == 0 or counts_rows(column))
    return len(column.numbers) >= _CONVINCING_ROWS and counts_rows(column)


def counts_rows(column: Column) -> bool:
    numbers = column.numbers
    if len(numbers) < 3 or numbers[0] not in (0, 1) or numbers[-1] != numbers[0] + len(numbers) - 1:
        return False
    return bool((np.diff(numbers) == 1).all())


def may_be_id(column: Column, others: Sequence[Column]) -> bool:
    """Whether the first feature looks so much like an id that the user has to say."""
    numbers = column.numbers
    if len(numbers) < _CONVINCING_ROWS or not column.is_whole or column.missing.any():
        return False
    if not _hardly_repeats(column):
        return False
    if np.ptp(numbers) == len(numbers) - 1 == len(column.levels[0]) - 1:
        return True
    if column.name:
        return False
    rising = len(numbers) >= 2 * _CONVINCING_ROWS and (np.diff(numbers) > 0).all()
    alike = any(other.is_whole and np.median(other.numbers) >= _LEAST_CODE for other in others[:20])
    return bool(rising or (numbers.min() >= 0 and np.median(numbers) >= _LEAST_CODE and not alike))


def _hardly_repeats(column: Column) -> bool:
    return len(column.levels[0]) >= _DISTINCT_SHARE * len(column.numbers)


def choose_label(sheet: Sheet, columns: Sequence[Column], options: Options) -> Column:
    """The one of `columns` that is plainly the label."""
    binary = [column for column in columns if column.has_at_most(2) and len(column.levels[0]) == 2]
    binary = [column for column in binary if column.words or column.is_whole] or binary
    chosen = _by_name(columns, binary) or _by_value(columns, options)
    chosen = chosen or (sheet.usual_label if sheet.usual_label in columns else None)
    chosen = chosen or _by_shape(sheet, columns, binary)
    if chosen:
        return chosen
    likely = [column for column in columns if column in binary or could_be_classes(column)]
    selecting = options.positive or options.negative
    if (
        selecting
        and likely
        and likely[-1] is columns[-1]
        and (len(likely) == 1 or not (binary or sheet.named))
    ):
        return columns[-1]
    if not likely and len(columns) > 1 and columns[-1].has_at_most(1):
        return columns[-1]  # to be refused for its single class
    if not likely:
        raise InputError(
            "No column holds just a few values, as a label does. To predict a number, use "
            + for_caller(python="kind='regression'", command_line="a regression such as -f svr")
            + ". To cut a column of numbers into two classes, name it with --label and give the cut, as in "
            f"--positive '>=7'. If the file has more columns than the {len(sheet.columns)} found, use "
            "--delimiter." + "".join(f" Note: {note}." for note in sheet.notes)
        )
    likely.sort(key=lambda column: (column not in (columns[0], columns[-1]), column not in binary))
    shown = "; ".join(f"{column} ({comma_list(column.levels[0], 7)})" for column in likely[:8])
    raise InputError(
        f"Name the label column with --label. Candidates: {shown}{'; ...' * (len(likely) > 8)}. "
        + "Positions count from 0. " * (not sheet.named)
        + f"Of more than two classes, select two with --positive and --negative. {to_keep_every_class()}"
    )


def to_keep_every_class() -> str:
    how = for_caller(python="kind='multiclass'", command_line="a formulation such as -f crammer_singer")
    return f"To keep them all, use {how}."


def choose_class_label(sheet: Sheet, columns: Sequence[Column]) -> Column:
    """The one of `columns` that is plainly a label of many classes."""
    likely = [c for c in columns if could_be_classes(c) or (c.is_text and c.has_at_most(len(c.numbers) // 3))]
    chosen = _by_name(columns, likely) or (sheet.usual_label if sheet.usual_label in columns else None)
    ends = [column for column in likely if column in (columns[0], columns[-1])]
    words = [column for column in likely if column.is_text]
    if chosen or (len(likely) == 1 and ends) or (len(words) == 1 and words[0] is columns[-1]):
        return chosen or (words or likely)[0]
    if not sheet.named and ends == [columns[-1]]:  # without a header the label comes last
        return columns[-1]
    shown = "; ".join(f"{column} ({comma_list(column.levels[0], 7)})" for column in (ends or likely)[:8])
    raise InputError(
        "Name the label column with --label."
        + f" Candidates: {shown}." * bool(likely)
        + " Positions count from 0." * (not sheet.named)
    )


def named_label(columns: Sequence[Column]) -> Column | None:
    """The column whose name alone says that it is a label, for data that needs none."""
    coordinates = any(column.name in ("x", "X") for column in columns)
    return _by_name(columns, [column for column in columns if column.has_at_most(2) and not coordinates])


def _by_name(columns: Sequence[Column], binary: Sequence[Column]) -> Column | None:
    named = [column for column in columns if (column.name or "").casefold() in LABEL_NAMES]
    # y is as often a coordinate.
    beside_x = any(column.name in ("x", "X") for column in columns)
    named = [column for column in named if column.name not in ("y", "Y")] or [
        column
        for column in named
        if column in binary and (column is columns[-1] or binary == [column] or not beside_x)
    ]
    return named[0] if len(named) == 1 else None


def _by_value(columns: Sequence[Column], options: Options) -> Column | None:
    asked = {part for label in (*options.positive, *options.negative) for part in (label, *label.split(","))}
    holding = [column for column in columns if asked.intersection(column.words)]
    return holding[0] if len(holding) == 1 else None


def _by_shape(sheet: Sheet, columns: Sequence[Column], binary: Sequence[Column]) -> Column | None:
    if not binary:
        return None
    first, last = columns[0], columns[-1]
    if len(binary) == 1:
        # It may be a yes-or-no feature beside a label with more classes.
        only = binary[0]
        rivals = [last] if only is first else [first, last]
        rivals = [c for c in rivals if could_be_classes(c) and (c.is_text or not only.is_text or c is last)]
        alone_in_words = only is first and only.is_text and not last.is_text
        return only if only is last or not rivals or alone_in_words else None
    if sheet.named or last not in binary:
        return None
    # Without a header the label comes last, unless that is one of many flags and the first is not.
    kinds = [column.levels[0] for column in binary]
    stands_out = first in binary and kinds.count(kinds[0]) == 1 and kinds.count(kinds[-1]) > 1
    return None if stands_out or (first in binary and first.is_text and not last.is_text) else last


def could_be_classes(column: Column) -> bool:
    most = min(_MOST_GUESSED_CLASSES, len(column.numbers) // (2 if column.is_text else 3))
    return (column.is_text or column.is_whole) and column.has_at_most(most) and len(column.levels[0]) > 1
