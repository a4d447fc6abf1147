"""From the values of a label column to classes."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Mask
from marginqp.core.errors import InputError
from marginqp.core.spelling import for_caller
from marginqp.data.reading.cells import is_number, tidy
from marginqp.data.reading.options import Options
from marginqp.data.reading.roles import counts_rows, to_keep_every_class
from marginqp.data.reading.sheet import Column, Sheet, Value, comma_list, label_array
from marginqp.data.schema import Selection

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def _rows_of_each_value(sheet: Sheet, label: Column) -> Any:
    """The rows of each value of a label that training can use."""
    values, places = label.levels
    counts = np.bincount(places[places >= 0], minlength=len(values))
    if not values:
        raise InputError(f"The label ({label}) has no values. Fill it in, or name another with --label.")
    if len(values) == 1:
        raise InputError(
            f"The label ({label}) has only one class, {values[0]!r}, and training needs two. Name another "
            "column with --label, or score this file with "
            + for_caller(python="mq.predict.", command_line="--test or marginqp predict.")
        )
    first_is_odd = len(values) > 2 and np.flatnonzero(counts == 1).tolist() == [places[0]]
    if sheet.guessed_no_header and first_is_odd and counts.sum() > 3 * len(values):
        raise InputError(
            f"The label {values[places[0]]!r} occurs only on {sheet.place(0)}, which may be a header. "
            "Say so with --header or --no-header."
        )
    return counts


def every_class(sheet: Sheet, label: Column) -> tuple[Selection, NDArray[Any]]:
    """A class for each value of the label, and their names in sorted order."""
    values, counts = label.levels[0], _rows_of_each_value(sheet, label)
    if not (label.words or label.is_whole) and len(values) > 2 and np.median(counts) < 3:
        raise InputError(
            f"The label ({label}) holds {len(values):,} different numbers, such as {comma_list(values, 3)}, "
            "and"
            "not classes. Name another column with --label, or use a formulation for regression."
        )
    spellings = {str(value).casefold(): value for value in values}
    if twins := [value for value in values if spellings[str(value).casefold()] != value]:
        other = spellings[str(twins[0]).casefold()]
        raise InputError(f"The labels {twins[0]!r} and {other!r} differ only in case. Spell them alike.")
    names = label_array(values)
    order = np.argsort(names)
    return Selection((), (), classes=tuple(str(values[at]) for at in order)), names[order]


def class_numbers(sheet: Sheet, label: Column, selection: Selection) -> Index:
    """Each row's place among the classes. It is -1 with no label, and their number for any other label."""
    (values, places), count = label.levels, len(selection.classes)
    numbers = np.full(len(values), count)
    for number, name in enumerate(selection.classes):
        # A label such as "<5" is a name here, and no comparison.
        numbers[[v == name for v in values] if name.startswith(("<", ">")) else _matching(values, name)] = (
            number
        )
    spellings = {name.casefold() for name in selection.classes}
    for at in np.flatnonzero(numbers == count):
        if str(values[at]).casefold() in spellings or (numbers == count).all():
            raise InputError(
                f"The label {values[at]!r} on {sheet.place(int(np.argmax(places == at)))} is none of the "
                f"training labels, {comma_list(selection.classes, 8)}. Spell the labels as in the training "
                "file."
            )
    return np.append(numbers, -1)[places]


def select_classes(sheet: Sheet, label: Column, options: Options) -> tuple[Selection, NDArray[Any]]:
    """The labels of each class, and the names of the two classes, negative first."""
    values, counts = label.levels[0], _rows_of_each_value(sheet, label)
    if not options.positive and not options.negative:
        if len(values) == 2:
            return Selection((str(values[1]),), (str(values[0]),)), label_array(values)
        raise InputError(_too_many(sheet, label, counts))
    positive, negative = (_chosen(values, options, side) for side in ("positive", "negative"))
    if (positive & negative).any():
        raise InputError(f"{values[np.argmax(positive & negative)]!r} is in both --positive and --negative.")
    if positive.all() or negative.all():
        raise InputError(
            f"The selection takes every label ({comma_list(values)}). Leave some for the other class."
        )
    _refuse_lookalikes(values, positive | negative)
    sides = [
        (negative if options.negative else ~positive, options.negative),
        (positive if options.positive else ~negative, options.positive),
    ]
    names: list[Value] = []
    for (members, asked), (_, opposite) in zip(sides, sides[::-1], strict=True):
        several = ",".join(asked) or f"not {','.join(opposite)}"
        names.append(values[np.argmax(members)] if members.sum() == 1 else several)
    if len(values) == 2:
        return Selection((str(names[1]),), (str(names[0]),)), label_array(names)
    return Selection(options.positive, options.negative, partial=True), label_array(names)


def signs(sheet: Sheet, label: Column, selection: Selection) -> NDArray[np.int8]:
    """+1 or -1 for each row, and 0 where the label is missing or was not selected."""
    values, places = label.levels
    positive, negative = _members(values, selection.positive), _members(values, selection.negative)
    positive = positive if selection.positive else ~negative
    negative = negative if selection.negative else ~positive
    if not selection.partial and not (positive | negative).all():
        stranger = int(np.argmin(positive | negative))
        can_be_na = sheet.matrix is not None or isinstance(values[stranger], str)
        raise InputError(
            f"The label {values[stranger]!r} on {sheet.place(int(np.argmax(places == stranger)))} is neither "
            f"of the training labels, {selection.negative[0]!r} and {selection.positive[0]!r}. "
            "Spell the labels as in the training file."
            + f" If it marks a row with no label, use --na {str(values[stranger])!r}."
            * can_be_na
        )
    return np.append(positive.astype(np.int8) - negative, 0).astype(np.int8)[places]


def holds_placeholders(label: Column, selection: Selection) -> bool:
    """Whether the column only fills the place of labels that are unknown, as LIBSVM's format demands."""
    values, named = label.levels[0], selection.named
    if len(values) != 1:
        return not selection.partial and counts_rows(label) and len(values) > len(selection.classes)
    if _members(values, named).any():
        return False
    # Where one class is all the rest, any label of the training labels' own kind belongs to it.
    numeric = all(is_number(part.lstrip("<>=")) for asked in named for part in asked.split(","))
    is_foreign = numeric == isinstance(values[0], str) or str(values[0]).lower() in ("unk", "unknown")
    return is_foreign or not selection.partial


def holds_labels(column: Column, selection: Selection) -> bool:
    """Whether the column has only labels of the classes, or with `partial` at least one of them."""
    if not selection.partial and not column.has_at_most(len(selection.classes) or 2):
        return False
    known = _members(column.levels[0], selection.named)
    return bool(known.any() and (known.all() or selection.partial))


def _chosen(values: Sequence[Value], options: Options, side: str) -> Mask:
    texts = set(map(str, values))
    for asked in getattr(options, side):
        for part in [asked] if asked in texts else asked.split(","):
            if not _matching(values, part).any():
                raise InputError(
                    f"--{side} {part!r}: no row has that label. The labels are {comma_list(values, 12)}."
                )
    return _members(values, getattr(options, side))


def _members(values: Sequence[Value], asked: Sequence[str]) -> Mask:
    """Each of `asked` is a label, a comparison such as >=7, or several of those with commas between."""
    members = np.zeros(len(values), bool)
    for label in asked:
        whole = _matching(values, label)
        members |= whole if whole.any() else np.any([_matching(values, p) for p in label.split(",")], axis=0)
    return members


def _matching(values: Sequence[Value], asked: str) -> Mask:
    asked = tidy(asked)
    parts: Any = re.fullmatch(r"([<>]=?)?(.*)", asked, re.DOTALL)
    compare = _COMPARISONS.get(parts[1], operator.eq)
    try:
        number = float(parts[2])
    except ValueError:
        number = np.nan
    truth = asked.lower() if asked.lower() in ("true", "false") else None
    return np.array(
        [asked == v or truth == v.lower() if isinstance(v, str) else compare(v, number) for v in values], bool
    )


def _refuse_lookalikes(values: Sequence[Value], named: Mask) -> None:
    spellings = {str(value).casefold(): value for value, chosen in zip(values, named, strict=True) if chosen}
    for value, chosen in zip(values, named, strict=True):
        if not chosen and (twin := spellings.get(str(value).casefold())):
            raise InputError(
                f"The labels {twin!r} and {value!r} differ only in case. Give each to --positive or "
                "--negative."
            )


def _too_many(sheet: Sheet, label: Column, counts: Any) -> str:
    values, places = label.levels
    shown = comma_list((f"{value!r} ({count:,})" for value, count in zip(values, counts, strict=True)), 8)
    rarest = int(np.argmin(counts))
    stray = counts[rarest] == 1 and len(values) <= 4
    hint = f" {values[rarest]!r} is only on {sheet.place(int(np.argmax(places == rarest)))}." if stray else ""
    cut = "" if label.words else f", or cut at a value with --positive '>={values[len(values) // 2]}'"
    return (
        f"The label ({label}) has {len(values):,} classes: {shown}.{hint} Select two with --positive and "
        f"--negative, or one against the rest with --positive alone{cut}. {to_keep_every_class()}"
    )
