"""`read`: a training file as a data set."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from marginqp.core.arrays import Mask
from marginqp.core.errors import InputError
from marginqp.core.spelling import respelled
from marginqp.data.dataset import Dataset, counted
from marginqp.data.kinds import Kind
from marginqp.data.reading import features
from marginqp.data.reading.formats import about, open_sheet
from marginqp.data.reading.kernel_file import kernel_values, serial_numbers
from marginqp.data.reading.labels import class_numbers, every_class, select_classes, signs
from marginqp.data.reading.libsvm import FROM_ZERO
from marginqp.data.reading.options import Options, Precedent
from marginqp.data.reading.roles import choose_class_label, choose_label, could_be_classes, named_label
from marginqp.data.reading.sheet import Column, Sheet, comma_list
from marginqp.data.reading.side_data import side_columns, side_data
from marginqp.data.reading.targets import choose_target, named_targets, require_numbers
from marginqp.data.schema import Feature, Schema, Selection, SideField, SourceFile


def read(
    path: str | PathLike[str],
    label: str | int | None = None,
    positive: Any = None,
    negative: Any = None,
    *,
    kind: str = "two_class",
    extra: Any = None,
    scale: bool = False,
    drop: Any = None,
    keep: Any = None,
    weights: str | int | None = None,
    missing: str = "error",
    text: str = "error",
    na: Any = None,
    format: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    zero_based: bool | None = None,
) -> Dataset:
    """Read a CSV, TSV, LIBSVM, ARFF, MATLAB, npz or Parquet file, perhaps compressed with gzip, bzip2 or xz.

    Whatever is ambiguous raises an `InputError` that names the option to settle it. The result's
    `describe()` says what was chosen and what was left out.

    Parameters
    ----------
    path
        The file. Its contents decide the format, whatever its name.
    label, weights
        The column of labels or targets, and that of row weights: a name, or a position from 0 (-1 is the
        last). The label is found from the file unless given.
    positive, negative
        The labels of each class: one, a list, or a comparison such as ">=7". With one side given, the other
        is all the rest. With both, rows of any other label are left out.
    kind
        "two_class" unless given.
        With "regression", `label` is the column of targets. With "one_class", it is a column to leave out.
        With "multiclass", each of its values is a class.
    extra
        Columns that become side data in place of features: a list, or {name: columns}.
    scale
        Standardise the features, as `Dataset.standardized` does.
    drop, keep
        Columns to leave out, and columns to use although they look like ids.
    missing
        "drop" leaves out the rows with missing cells, and "mean" fills features in.
    text
        "drop" leaves out the text columns, and "one-hot" makes a 0/1 feature of each value.
    na
        The cells that mean missing, in place of ?, NA, N/A, NULL and the like.
    format, header, skip, delimiter, decimal, zero_based
        Found from the contents unless given. `skip` counts the lines above the table.
    encoding
        UTF-8 unless given, or unless a byte-order mark says otherwise.

    Returns
    -------
    Dataset
        It remembers the columns, so that `predict` can read new files in the same way.
    """
    given = dict(locals())
    options = Options(**{name: value for name, value in given.items() if name not in ("path", "scale")})
    if not isinstance(path, str | PathLike):
        raise InputError(f"read takes a path, not {type(path).__name__}. For data in memory, use Dataset.")
    with about(Path(path)):
        data = _training_data(Path(path), open_sheet(Path(path), options, Precedent()), options)
    return data.standardized() if scale else data


def _training_data(path: Path, sheet: Sheet, options: Options) -> Dataset:
    side = side_columns(sheet, options.extra)
    beside = [column for _, column in side]
    label, weights, columns = _assign_roles(sheet, options, beside)
    outcome = None if options.kind == Kind.ONE_CLASS else label
    y: Any = None
    selection, rows = Selection((), ()), np.ones(sheet.rows, bool)
    if outcome and options.kind == Kind.TWO_CLASS:
        selection, classes = select_classes(sheet, outcome, options)
        y = signs(sheet, outcome, selection)
        rows = _selected_rows(sheet, outcome, y)
    elif outcome and options.kind == Kind.MULTICLASS:
        selection, classes = every_class(sheet, outcome)
        y = class_numbers(sheet, outcome, selection)
    elif outcome:
        require_numbers(sheet, outcome)
    problems = features.id_doubts(sheet, columns, options) if columns else []
    textual = [column for column in columns if column.is_text]
    if options.text == "error":
        problems += features.text_problems(textual, sheet)
    if options.text == "drop":
        features.left_out(sheet, textual, "text")
        columns = [column for column in columns if not column.is_text]
    weighing = [weights] if weights else []
    problems += features.cell_problems(sheet, [c for c in columns + beside if not c.is_text] + weighing, rows)
    needed = [column for column in (outcome, weights, *beside) if column]
    rows, holes = features.complete_rows(sheet, needed, columns, rows, options.missing or "error")
    if problems or holes:
        raise InputError("\n".join(problems + holes))
    if not columns and sheet.matrix is None:
        raise InputError(
            f"No feature is left ({'; '.join(sheet.notes)}). See --keep, --text and --delimiter."
        )
    used = np.flatnonzero(rows)
    values, positive = None if outcome is None else features.numbers_of(outcome)[used], None
    if options.kind.has_classes:
        two = options.kind == Kind.TWO_CLASS
        codes = (y[used] > 0).astype(int) if two else y[used]
        for code, name in enumerate(classes.tolist()):
            if code not in codes:
                raise InputError(
                    f"Every row of class {name!r} has a missing cell. Use --missing mean or --drop."
                )
        values, positive = classes[codes], classes[1] if two else None
    if not len(used):
        raise InputError("Every row has a missing cell. Use --missing mean, --drop or another --label.")
    fitted = tuple(features.fitted_feature(column, used) for column in columns)
    if sheet.matrix is None:
        X, names = features.feature_matrix(sheet, fitted, columns, used), features.feature_names(fitted)
    elif not options.zero_based and (serials := serial_numbers(sheet)) is not None:
        X, names = kernel_values(sheet.matrix[used], serials[used]), None
        fitted = tuple(Feature(None, serial) for serial in serials[used].tolist())
        sheet.notes[sheet.notes.index(FROM_ZERO)] = "a precomputed kernel"
    else:
        X, names = sheet.matrix if rows.all() else sheet.matrix[used], None
    data = Dataset(
        X,
        values,
        features.weights_of(sheet, weights, used),
        kind=options.kind,
        extra=side_data(side, used),
        feature_names=names,
        positive=positive,
    )
    width = len(sheet.columns) + (sheet.label is not None) if sheet.matrix is None else sheet.matrix.shape[1]
    schema = Schema(
        selection,
        fitted,
        label=label.field if label and columns else None,
        weights=weights.field if weights else None,
        width=width if fitted else 0,
        missing=options.missing or "error",
        na=options.na,
        zero_based=sheet.zero_based,
        extra=tuple(SideField(column.name, column.position, key) for key, column in side),
    )
    notes = tuple(map(respelled, sheet.notes))
    data.source = SourceFile(path.resolve(), schema, notes, options.encoding, sheet.decimal, options.header)
    return data


def _assign_roles(
    sheet: Sheet, options: Options, side: list[Column]
) -> tuple[Column | None, Column | None, list[Column]]:
    """The label or target, the weights and the feature columns."""
    label, weights, kind = sheet.label, sheet.weights, options.kind
    if sheet.matrix is not None:
        labelled = label is not None and not label.missing.all()
        if kind == Kind.ONE_CLASS:
            sheet.notes += ["left out: the labels"] * labelled
        elif not labelled:
            raise InputError("It has no labels. Training needs a label for each row.")
        if options.drop or options.keep or (options.weights is not None and weights is None):
            raise InputError("A sparse file has no columns for --drop, --keep or --weights. Omit them.")
        return label, weights, []
    if label is None and options.label is not None:
        label = sheet.find(options.label, "--label")
    if weights is None and options.weights is not None:
        weights = sheet.find(options.weights, "--weights")
    if label is not None and label is weights:
        raise InputError(f"--label and --weights both name {label}. Give two columns.")
    if label in side and kind != Kind.ONE_CLASS:
        raise InputError(f"--label and --extra both name {label}. Give two columns.")
    columns = features.usable_columns(sheet, [label, weights, *side], options)
    if kind == Kind.TWO_CLASS:
        label = label or choose_label(sheet, columns, options)
        role = f"label: {label}"
    elif kind == Kind.MULTICLASS:
        label = label or choose_class_label(sheet, columns)
        role = f"label: {label}"
    elif kind == Kind.REGRESSION:
        label = label or choose_target(
            sheet, columns, [weights, *side, *sheet.find_all(options.drop, "--drop")]
        )
        role = f"target: {label}"
    else:
        kept = sheet.find_all(options.keep, "--keep")
        label = label or named_label([column for column in columns if column not in kept])
        role = f"left out: {label} (the label)" if label else _no_label(columns)
    sheet.notes.insert(0, role + (f", weights: {weights}" if weights else ""))
    return label, weights, [column for column in columns if column is not label]


def _no_label(columns: list[Column]) -> str:
    """Says that what another kind would take for the label is a feature of one class."""
    ends = [column for column in dict.fromkeys(columns[-1:] + columns[:1]) if could_be_classes(column)]
    likely = named_targets(columns) or ends
    if not likely:
        return "no column was left out as a label"
    return f"used as a feature: {comma_list(likely)} (--label leaves a label out)"


def _selected_rows(sheet: Sheet, label: Column, y: Any) -> Mask:
    """All rows but those of the classes that were not selected."""
    others = (y == 0) & ~label.missing
    if others.any():
        values, places = label.levels
        names = comma_list((repr(values[place]) for place in np.unique(places[others])), 4)
        sheet.notes.append(f"left out: {counted(int(others.sum()), 'row')} of {names}")
    return ~others


def demo_data(kind: str = "two_class") -> Dataset:
    """A small real data set to try things on. It comes with scikit-learn, so nothing is downloaded.

    Parameters
    ----------
    kind
        "two_class" gives two cultivars of the UCI wine data, unscaled: 130 rows and 13 features. "one_class"
        gives the same rows without labels, and "multiclass" all three cultivars. "regression" gives the
        diabetes data.
    """
    from sklearn.datasets import load_diabetes, load_wine

    if Kind.named(kind) == Kind.REGRESSION:
        diabetes = load_diabetes()
        return Dataset(diabetes.data, diabetes.target, kind=kind, feature_names=diabetes.feature_names)
    wine = load_wine()
    rows = wine.target < (3 if kind == Kind.MULTICLASS else 2)
    if kind == Kind.ONE_CLASS:
        return Dataset(wine.data[rows], feature_names=wine.feature_names)
    return Dataset(wine.data[rows], wine.target_names[wine.target[rows]], feature_names=wine.feature_names)
