"""`predict`: a solution applied to the rows of a file."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginqp.core.arrays import Index, Vector
from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.core.spreadsheet import inert
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import counted, listed
from marginqp.data.kernels import Precomputed
from marginqp.data.reading.held_out import HeldOut, read_held_out
from marginqp.data.reading.source import refuse_overwrite, require_replaceable
from marginqp.data.schema import Schema
from marginqp.results.solution import Solution

_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Tabular):
    """A class and a score f(x) for each row of a file that could be used.

    Attributes
    ----------
    rows
        Their numbers among the file's rows of data, from 0.
    accuracy, confusion
        Over the rows that have a label of either class, each counted once; None if there are none.
        `confusion[true, predicted]` has class -1 first.
    """

    path: Path
    classes: NDArray[Any]
    scores: Vector
    held_out: HeldOut
    rows_shown: int = _ROWS_SHOWN

    @property
    def rows(self) -> Index:
        return self.held_out.rows

    @property
    def labels(self) -> NDArray[Any]:
        """The predicted label of each row."""
        return self.classes[(self.scores > 0).astype(int)]

    @property
    def confusion(self) -> NDArray[np.intp] | None:
        y = self.held_out.y
        if y is None or not y.any():
            return None
        return np.bincount((2 * (y > 0) + (self.scores > 0))[y != 0], minlength=4).reshape(2, 2)

    @property
    def accuracy(self) -> float | None:
        confusion = self.confusion
        return None if confusion is None else float(confusion.trace() / confusion.sum())

    def describe(self) -> str:
        """One line on what was read."""
        y, d = self.held_out.y, self.held_out.X.shape[1]
        parts = [f"{counted(len(self.rows), 'row')}, {counted(d, 'feature')}"]
        if y is None:
            parts.append("no labels")
        else:
            negative, positive = listed(self.classes)
            parts.append(
                f"classes {negative!r} (-1, {(y < 0).sum():,}) and {positive!r} (+1, {(y > 0).sum():,})"
            )
            if unscored := int((y == 0).sum()):
                parts.append(f"{counted(unscored, 'row')} of neither class, predicted and not counted")
        return "; ".join([*parts, *self.held_out.notes])

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the row number, any ids, the prediction, the score and any true class."""
        refuse_overwrite(path, self.path)
        require_replaceable(path, rb"row,(.*,)?prediction,score", "a file of predictions")
        names, columns = self._columns(len(self.rows))
        safe = [list(map(inert, part)) if isinstance(part[0], str) else part for part in (names, *columns)]
        with write_atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(safe[0])
            writer.writerows(zip(*safe[1:], strict=True))

    def _columns(self, count: int) -> tuple[list[str], list[Sequence[Any]]]:
        rows, y = self.rows[:count], self.held_out.y
        names = ["row", *(column.name or "id" for column in self.held_out.ids), "prediction", "score"]
        ids = [column.spelled(rows) for column in self.held_out.ids]
        columns = [rows.tolist(), *ids, listed(self.labels[:count]), self.scores[:count].tolist()]
        if y is None:
            return names, columns
        truth = dict(zip((-1, 1, 0), (*map(str, listed(self.classes)), ""), strict=True))
        return [*names, "label"], [*columns, [truth[sign] for sign in y[:count].tolist()]]

    def tables(self) -> list[Table]:
        tables = []
        if self.rows_shown:
            names, columns = self._columns(self.rows_shown)
            more = len(self.rows) - self.rows_shown
            notes = [f"... and {more:,} more. --output FILE writes them all."] * (more > 0)
            tables.append(Table("Predictions", names, list(zip(*columns, strict=True)), notes))
        if (confusion := self.confusion) is not None:
            right, classes = f"{confusion.trace():,} of {confusion.sum():,}", listed(self.classes)
            tables.append(
                Table(
                    f"Accuracy on {self.path.name}: {self.accuracy:.2%} ({right})",
                    ["true class", *(f"predicted {label}" for label in classes)],
                    [(label, *counts) for label, counts in zip(classes, confusion.tolist(), strict=True)],
                )
            )
        return tables

    def summary(self) -> "Predictions":
        """The same result, showing the accuracy without the rows."""
        return replace(self, rows_shown=0)

    def to_dict(self) -> dict[str, Any]:
        found = {"n": len(self.rows), "classes": self.classes, "accuracy": self.accuracy}
        found = jsonable(found | {"confusion": self.confusion, "notes": self.held_out.notes})
        each = {"rows": self.rows, "predictions": self.labels, "scores": self.scores}
        return found | (jsonable(each) if self.rows_shown else {})

    def __repr__(self) -> str:
        accuracy = "" if self.accuracy is None else f", accuracy={self.accuracy:.4f}"
        return f"Predictions({counted(len(self.rows), 'row')}{accuracy})"


def predict(solution: Any, path: str | PathLike[str], **options: Any) -> Predictions:
    """Score a file, with or without labels, using the columns, classes and scaling of the training data.

    Parameters
    ----------
    solution
        From `solve` or `load`.
    options
        label, missing, na, format, header, skip, delimiter, decimal, encoding and zero_based, as in `read`.
    """
    if not hasattr(solution, "classifier"):
        raise InputError(f"predict takes a solution from solve or load, not {type(solution).__name__}.")
    if not isinstance(path, str | PathLike):
        raise InputError("predict takes the path of a file. For rows in memory, use solution.predict(X).")
    classifier, source = solution._classifier(), None
    if isinstance(solution, Solution):
        source = solution.data.source
    schema = source.schema if source else getattr(solution, "schema", None)
    classes, d, names = classifier.classes, len(classifier.origin), classifier.feature_names
    if schema and schema.features and sum(len(feature.means) for feature in schema.features) != d:
        schema = Schema(schema.selection)  # a precomputed kernel takes kernel values, not the features
    kernel = isinstance(classifier.kernel, Precomputed)
    held_out = read_held_out(Path(path), schema, classes, d, names, options, source, kernel)
    return Predictions(Path(path).resolve(), classes, classifier.decision_function(held_out.X), held_out)
