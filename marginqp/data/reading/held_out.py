"""New rows, read with the columns and classes of a training file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Matrix, Vector
from marginqp.core.errors import InputError
from marginqp.data.dataset import counted
from marginqp.data.kinds import Kind
from marginqp.data.reading import features
from marginqp.data.reading.cells import tidy
from marginqp.data.reading.formats import about, open_sheet
from marginqp.data.reading.kernel_file import kernel_values
from marginqp.data.reading.labels import class_numbers, holds_labels, holds_placeholders, signs
from marginqp.data.reading.libsvm import FROM_ZERO
from marginqp.data.reading.options import FILE_OPTIONS, Options, Precedent
from marginqp.data.reading.roles import is_id
from marginqp.data.reading.sheet import Column, Sheet, comma_list
from marginqp.data.reading.side_data import SideColumns, side_data
from marginqp.data.reading.targets import named_targets, require_numbers
from marginqp.data.schema import Feature, Schema, Selection, SourceFile

#: With fewer rows, a feature may hold only label-like values by chance.
_TELLING_ROWS = 8


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows that can be scored, in their own units."""

    X: Matrix
    #: Their numbers among the file's rows of data, from 0.
    rows: Index
    #: +1 or -1, and 0 for a row with no label of either class. For regression the target, or NaN. None
    #: if the file has no labels, and for one class. For many classes, as `class_numbers` gives them.
    y: Any
    weights: Vector | None
    ids: Sequence[Column]
    notes: Sequence[str]
    extra: Mapping[str, Any]


def read_held_out(
    path: Path,
    schema: Schema | None,
    classes: NDArray[Any],
    d: int,
    names: Sequence[str] | None,
    given: Mapping[str, Any],
    source: SourceFile | None = None,
    kernel: bool = False,
    *,
    kind: Kind,
    training: bool = False,
) -> HeldOut:
    """`classes`, `d` and `names` stand in for whatever the schema lacks. `given` holds the user's options.

    With `kernel`, the rows are values of a precomputed kernel. With `training`, this is the training file
    again, whose side data is read too.
    """
    if unknown := [name for name in given if name not in FILE_OPTIONS]:
        raise InputError(f"{unknown[0]} is not an option for new rows. They are {', '.join(FILE_OPTIONS)}.")
    if schema is None and kind == Kind.TWO_CLASS:
        negative, positive = classes.tolist()
        schema = Schema(Selection((str(positive),), (str(negative),)))
    labels = tuple(map(str, classes.tolist())) * (kind == Kind.MULTICLASS)
    schema = schema or Schema(Selection((), (), classes=labels))
    arrays = [field.name for field in schema.extra if field.name]
    options = Options(
        **given, kind=kind, extra=arrays, weights=schema.weights.name if schema.weights else None
    )
    serials = [feature.position for feature in schema.features] if schema.is_kernel else None
    if serials or (kernel and not schema.features):
        # Index 0 may hold serial numbers, whatever the training file had.
        schema = replace(schema, features=(), zero_based=schema.zero_based or None)
    known = [feature.name for feature in schema.features] or names or ()
    precedent = Precedent(
        source.decimal if source else None,
        source.header if source else None,
        tuple(tidy(name) for name in known if name),
        schema.label.name if schema.label else None,
        kernel or bool(serials),
    )
    options = replace(
        options,
        missing=options.missing or schema.missing,
        na=schema.na if options.na is None else options.na,
        zero_based=schema.zero_based if options.zero_based is None or serials else options.zero_based,
    )
    with about(path):
        sheet = open_sheet(path, options, precedent)
        side = _side_columns(sheet, schema) if training else []
        if sheet.matrix is None:
            wanted = schema.features or [
                Feature(names[at] if names else None, at, (np.nan,)) for at in range(d)
            ]
            return _from_table(sheet, schema, wanted, options, side)
        X: Any = sheet.matrix
        if serials and sheet.zero_based:
            X = kernel_values(X, serials)
        elif kernel and sheet.zero_based and X.shape[1] == d + 1:
            X = kernel_values(X, range(1, d + 1))
        else:
            X = _with_width(sheet, X, d)
        if precedent.kernel and FROM_ZERO in sheet.notes:
            sheet.notes.remove(FROM_ZERO)
        needed = [column for _, column in side]
        rows = np.flatnonzero(features.complete_rows(sheet, needed, [], np.ones(sheet.rows, bool), "drop")[0])
        y = _outcomes(sheet, sheet.label, schema, kind)
        if kind == Kind.REGRESSION and not training and y is not None and not y.any():
            sheet.notes.append("left out: 0 in place of the targets")
            y = None
        weights = features.weights_of(sheet, sheet.weights, rows)
        if len(rows) < sheet.rows:
            X, y = X[rows], None if y is None else y[rows]
        return HeldOut(X, rows, y, weights, (), sheet.notes, side_data(side, rows))


def _side_columns(sheet: Sheet, schema: Schema) -> SideColumns:
    found = []
    for field in schema.extra:
        column = (sheet.arrays.get(field.name) or sheet.by_name(field.name)) if field.name else None
        if not (field.name and sheet.named) and len(sheet.columns) + bool(sheet.label) == schema.width:
            column = column or next(iter(sheet.columns[field.position :]), None)
        if column is None:
            raise InputError(f"It lacks the side data {field.key!r}. Give the training file.")
        found.append((field.key, column))
    return found


def _with_width(sheet: Sheet, X: Any, d: int) -> Matrix:
    if X.shape[1] > d and (beyond := int((X.indices >= d).sum())):
        sheet.notes.append(f"left out: {counted(beyond, 'value')} past the {d:,} features of training")
    X = X[:, :d] if X.shape[1] > d else X
    X.resize((sheet.rows, d))
    return X


def _from_table(
    sheet: Sheet, schema: Schema, wanted: Sequence[Feature], options: Options, side: SideColumns
) -> HeldOut:
    label = sheet.label or (None if options.label is None else sheet.find(options.label, "--label"))
    match = _by_name if sheet.named and wanted[0].name is not None else _by_position
    columns, label, weights = match(sheet, schema, wanted, label)
    if options.kind == Kind.REGRESSION and label is None and schema.label is None:
        label = next(iter(named_targets([column for column in sheet.columns if column not in columns])), None)
    beside = [column for _, column in side]
    weights = weights or sheet.weights
    numeric = [column for column, feature in zip(columns, wanted, strict=True) if not feature.categories]
    weighing = [weights] if weights else []
    if options.missing == "mean" and not schema.features and any(c.missing.any() for c in columns):
        raise InputError(
            "The training data was not a table in a file, so it left no means. Use --missing drop."
        )
    everything = np.ones(sheet.rows, bool)
    problems = features.cell_problems(
        sheet, numeric + weighing + [c for c in beside if not c.is_text], everything
    )
    kept, holes = features.complete_rows(sheet, weighing + beside, columns, everything, options.missing)
    if problems or holes:
        raise InputError("\n".join(problems + holes))
    if not kept.any():
        raise InputError("Every row has a missing cell. Fill them in with --missing mean.")
    rows, y = np.flatnonzero(kept), _outcomes(sheet, label, schema, options.kind)
    used = {*columns, label, weights, *beside}
    unused = [column for column in sheet.columns if column not in used]
    features.left_out(sheet, unused, "not a feature" if schema.extra else "not used in training")
    return HeldOut(
        features.feature_matrix(sheet, wanted, columns, rows),
        rows,
        None if y is None else y[rows],
        features.weights_of(sheet, weights, rows),
        [column for column in unused if is_id(column)],
        sheet.notes,
        side_data(side, rows),
    )


def _outcomes(sheet: Sheet, label: Column | None, schema: Schema, kind: Kind) -> Any:
    if label is None or label.missing.all():
        return None
    if kind == Kind.ONE_CLASS:
        sheet.notes.append("left out: the labels")
        return None
    if kind == Kind.REGRESSION:
        require_numbers(sheet, label)
        return features.numbers_of(label)
    if holds_placeholders(label, schema.selection):
        shown = comma_list(map(repr, label.levels[0]), 3)
        sheet.notes.append(f"left out: {shown} in place of the labels")
        return None
    return (class_numbers if kind == Kind.MULTICLASS else signs)(sheet, label, schema.selection)


_Match = tuple[list[Column], Column | None, Column | None]


def _by_name(sheet: Sheet, schema: Schema, wanted: Sequence[Feature], label: Column | None) -> _Match:
    def find(name: str, position: int) -> Column | None:
        in_place = position < len(sheet.columns) and sheet.columns[position].name == name
        repeated = name in twins or not name
        return (
            sheet.columns[position]
            if in_place and repeated
            else sheet.by_name(tidy(name)) or sheet.by_name(name)
        )

    names = np.unique([str(feature.name) for feature in wanted], return_counts=True)
    twins = set(names[0][names[1] > 1].tolist())
    found = [find(str(feature.name), feature.position) for feature in wanted]
    if absent := [repr(feature.name) for feature, column in zip(wanted, found, strict=True) if not column]:
        raise InputError(f"It lacks the training column {comma_list(absent)}. Add it, under the same name.")
    columns = [column for column in found if column]
    if label is None and schema.label is not None:
        label = find(str(schema.label.name), schema.label.position)
    elif label is None:
        label = _only_label(schema, [column for column in sheet.columns if column not in set(columns)])
    weights = find(str(schema.weights.name), schema.weights.position) if schema.weights else None
    return columns, label, weights


def _by_position(sheet: Sheet, schema: Schema, wanted: Sequence[Feature], label: Column | None) -> _Match:
    columns, count = sheet.columns, len(sheet.columns)

    def as_in_training(columns: Sequence[Any]) -> _Match:
        label = columns[schema.label.position] if schema.label else None
        weights = (
            columns[schema.weights.position]
            if schema.weights and schema.weights.position < len(columns)
            else None
        )
        return [columns[feature.position] for feature in wanted], label, weights

    if schema.features and schema.label is None and label is None and count == schema.width:
        return as_in_training(columns)
    if sheet.label and schema.label and schema.label.position == count == schema.width - 1:
        return [columns[feature.position] for feature in wanted], label, None
    if schema.label is not None and sheet.label is None:
        place = schema.label.position
        if count == schema.width and (label is None or label.position == place):
            return as_in_training(columns)
        if label is None and count == schema.width - 1:
            # Either the label is absent, or another column is and the label has moved up.
            ends = [
                column for column in columns[max(place - 1, 0) : place + 1] if _like_labels(column, schema)
            ]
            match = as_in_training([*columns[:place], None, *columns[place:]])
            moved = [c for c in ends if c in match[0] and not wanted[match[0].index(c)].binary]
            spare = [c for c in columns if c not in match[0] and c is not match[2]]
            # Only two classes can be told from a feature by their values.
            blind = schema.extra or not (schema.selection.positive or schema.selection.negative)
            if blind and not all(map(is_id, spare)):
                raise InputError(
                    f"It has {count} columns and training had {schema.width}, so it is not clear which "
                    "one is absent. Give them all, or the features alone."
                )
            if not moved:
                return match
            label = moved[0]
    rest = [column for column in columns if column is not label]
    if len(rest) > len(wanted):
        rest = [column for column in rest if not is_id(column)]
    if label is None and len(rest) == len(wanted) + 1:
        label = _only_label(schema, rest[-1:]) or _only_label(schema, rest)
        rest = [column for column in rest if column is not label]
    if len(rest) != len(wanted):
        raise InputError(
            f"It has {counted(len(rest), 'column')}{f' besides the label ({label})' * bool(label)}, and "
            f"training had {counted(len(wanted), 'feature column')}. Give the same columns in the same order"
            f"{', and name any label column with --label' * (label is None)}."
        )
    return rest, label, None


def _like_labels(column: Column, schema: Schema) -> bool:
    if column.is_text:
        return holds_labels(column, schema.selection)
    telling = len(column.numbers) >= _TELLING_ROWS and not schema.selection.partial
    return telling and holds_labels(column, schema.selection) and len(column.levels[0]) == 2


def _only_label(schema: Schema, columns: Sequence[Column]) -> Column | None:
    fitting = [column for column in columns if holds_labels(column, schema.selection)]
    return fitting[0] if len(fitting) == 1 else None
