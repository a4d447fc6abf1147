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
from marginqp.core.spelling import for_caller
from marginqp.core.spreadsheet import inert
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.dataset import class_counts, counted, listed, sign_counts
from marginqp.data.kernels import Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.reading.held_out import HeldOut, read_held_out
from marginqp.data.reading.source import refuse_overwrite, require_replaceable
from marginqp.data.schema import Schema
from marginqp.results.solution import Solution

#: Enough to see what the rows look like. `write_csv` gives them all.
_ROWS_SHOWN = 10
_FIGURES = {
    Kind.TWO_CLASS: ("accuracy",),
    Kind.MULTICLASS: ("accuracy",),
    Kind.REGRESSION: ("rmse", "mae", "r2"),
    Kind.ONE_CLASS: ("outlier_share",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Tabular):
    """What `predict` returns: a prediction for each usable row of a file, and how good they are.

    A measure of fit counts each row once, and is None if the file has no labels or targets for it.

    Attributes
    ----------
    labels
        The predicted label of each row. For regression, its score.
    scores
        The score f(x) of each row. With many classes, a column for each.
    classes, kind
        As in the training `Dataset`.
    path
        The file that was read.
    """

    path: Path
    classes: NDArray[Any]
    scores: Vector
    held_out: HeldOut
    kind: Kind
    labels: NDArray[Any]
    rows_shown: int = _ROWS_SHOWN

    @property
    def rows(self) -> Index:
        """The number of each predicted row among the file's rows of data, from 0."""
        return self.held_out.rows

    @property
    def confusion(self) -> NDArray[np.intp] | None:
        """Counts of rows as `confusion[true, predicted]`, in the order of `classes`."""
        y = self.held_out.y
        if self.kind == Kind.MULTICLASS and y is not None and (y >= 0).any():
            k = len(self.classes)
            return np.bincount((k * y + self.scores.argmax(axis=1))[y >= 0], minlength=k * k)[
                : k * k
            ].reshape(k, k)
        if self.kind != Kind.TWO_CLASS or y is None or not y.any():
            return None
        return np.bincount((2 * (y > 0) + (self.scores > 0))[y != 0], minlength=4).reshape(2, 2)

    @property
    def accuracy(self) -> float | None:
        """The share of labelled rows that are right. Of many classes, one that training lacked is wrong."""
        confusion = self.confusion
        return None if confusion is None else float(confusion.trace() / self._labelled)

    @property
    def _labelled(self) -> int:
        y = self.held_out.y
        return int(np.count_nonzero(y >= 0 if self.kind == Kind.MULTICLASS else y))

    @property
    def _errors(self) -> Vector | None:
        y = self.held_out.y
        if self.kind != Kind.REGRESSION or y is None or np.isnan(y).all():
            return None
        return (self.scores - y)[~np.isnan(y)]

    @property
    def rmse(self) -> float | None:
        """For regression, the root of the mean squared error."""
        return None if (errors := self._errors) is None else float(np.sqrt(np.mean(errors**2)))

    @property
    def mae(self) -> float | None:
        """For regression, the mean absolute error."""
        return None if (errors := self._errors) is None else float(np.abs(errors).mean())

    @property
    def r2(self) -> float | None:
        """For regression, the share of the targets' variance that is explained. None if they are equal."""
        y = self.held_out.y
        if self.rmse is None or np.nanmin(y) == np.nanmax(y):
            return None
        return float(1 - self.rmse**2 / np.nanvar(y))

    @property
    def outlier_share(self) -> float | None:
        """For one class, the share of rows that are predicted -1."""
        return float((self.labels < 0).mean()) if self.kind == Kind.ONE_CLASS else None

    @property
    def figures(self) -> dict[str, float | None]:
        """The measures that suit the kind of data, by name."""
        return {name: getattr(self, name) for name in _FIGURES[self.kind]}

    def describe(self) -> str:
        """One line on what was read."""
        y, d = self.held_out.y, self.held_out.X.shape[1]
        parts = [f"{counted(len(self.rows), 'row')}, {counted(d, 'feature')}"]
        if y is None:
            parts.append("no targets" if self.kind == Kind.REGRESSION else "no labels")
        elif self.kind == Kind.REGRESSION:
            if unscored := int(np.isnan(y).sum()):
                parts.append(f"{counted(unscored, 'row')} without a target, predicted and not counted")
        elif self.kind == Kind.MULTICLASS:
            parts.append(class_counts(self.classes, y[(y >= 0) & (y < len(self.classes))]))
            if others := int((y == len(self.classes)).sum()):
                parts.append(f"{counted(others, 'row')} of a class that training lacked, counted as wrong")
            if unscored := int((y < 0).sum()):
                parts.append(f"{counted(unscored, 'row')} without a label, predicted and not counted")
        else:
            parts.append(sign_counts(self.classes, y))
            if unscored := int((y == 0).sum()):
                parts.append(f"{counted(unscored, 'row')} of neither class, predicted and not counted")
        return "; ".join([*parts, *self.held_out.notes])

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the row number, any ids, the prediction, the score and any true class or target."""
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
        names = ["row", *(column.name or "id" for column in self.held_out.ids), "prediction"]
        many = self.kind == Kind.MULTICLASS
        names += [f"score {label}" for label in listed(self.classes)] if many else ["score"]
        ids = [column.spelled(rows) for column in self.held_out.ids]
        columns = [
            rows.tolist(),
            *ids,
            listed(self.labels[:count]),
            *np.atleast_2d(self.scores[:count].T).tolist(),
        ]
        if y is None:
            return names, columns
        if self.kind == Kind.REGRESSION:
            return [*names, "target"], [*columns, [None if np.isnan(t) else t for t in y[:count].tolist()]]
        codes = (*range(len(self.classes)), -1, len(self.classes)) if many else (-1, 1, 0)
        truth = dict(zip(codes, (*map(str, listed(self.classes)), "", "(another)"), strict=False))
        return [*names, "label"], [*columns, [truth[sign] for sign in y[:count].tolist()]]

    def _rule(self) -> str:
        """How a score becomes a prediction, in words."""
        if self.kind == Kind.TWO_CLASS:
            return f"where a score above 0 means {listed(self.classes)[1]!r}"
        if self.kind == Kind.ONE_CLASS:
            return "where a score below 0 means an outlier (-1)"
        return "where the highest score wins" if self.kind == Kind.MULTICLASS else "which are the scores"

    def tables(self) -> list[Table]:
        tables = []
        if self.rows_shown:
            names, columns = self._columns(self.rows_shown)
            more = len(self.rows) - self.rows_shown
            writer = for_caller(python="write_csv(path)", command_line="--output FILE")
            notes = [f"... and {more:,} more. {writer} writes them all."] * (more > 0)
            tables.append(
                Table(f"Predictions, {self._rule()}", names, list(zip(*columns, strict=True)), notes)
            )
        if (confusion := self.confusion) is not None:
            right, classes = f"{confusion.trace():,} of {self._labelled:,}", listed(self.classes)
            tables.append(
                Table(
                    f"Accuracy on {self.path.name}: {self.accuracy:.2%} ({right})",
                    ["true class", *(f"predicted {label}" for label in classes)],
                    [(label, *counts) for label, counts in zip(classes, confusion.tolist(), strict=True)],
                )
            )
        if (errors := self._errors) is not None:
            fit = [
                ("root mean squared error (RMSE)", self.rmse),
                ("mean absolute error (MAE)", self.mae),
                ("R^2 (1 is a perfect fit)", "undefined" if self.r2 is None else self.r2),
            ]
            tables.append(Table(f"Fit on {self.path.name} ({counted(len(errors), 'row')})", (), fit))
        if (share := self.outlier_share) is not None:
            count = int((self.labels < 0).sum())
            split = [("outliers (-1)", count), ("inliers (+1)", len(self.rows) - count)]
            tables.append(Table(f"Outliers in {self.path.name}: {share:.2%}", (), split))
        return tables

    def summary(self) -> "Predictions":
        """The same result, showing the figures without the rows."""
        return replace(self, rows_shown=0)

    def to_dict(self) -> dict[str, Any]:
        found = {"n": len(self.rows), "kind": self.kind, "classes": self.classes, **self.figures}
        found = jsonable(found | {"confusion": self.confusion, "notes": self.held_out.notes})
        each = {"rows": self.rows, "predictions": self.labels, "scores": self.scores}
        return found | (jsonable(each) if self.rows_shown else {})

    def __repr__(self) -> str:
        known = "".join(f", {name}={value:.4f}" for name, value in self.figures.items() if value is not None)
        return f"Predictions({counted(len(self.rows), 'row')}{known})"


def predict(solution: Any, path: str | PathLike[str], **options: Any) -> Predictions:
    """Apply a solution to a file of new rows, and measure the fit if the file has labels or targets.

    The file is read with the columns, classes and scaling of the training data. For rows in memory, use
    `solution.predict(X)`.

    Parameters
    ----------
    solution
        From `solve` or `load`.
    path
        The file.
    **options
        label, missing, na, format, header, skip, delimiter, decimal, encoding and zero_based, as in `read`.

    Returns
    -------
    Predictions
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
    kind = solution.data.kind if isinstance(solution, Solution) else solution.kind
    held_out = read_held_out(Path(path), schema, classes, d, names, options, source, kernel, kind=kind)
    scores = classifier.decision_function(held_out.X)
    return Predictions(Path(path).resolve(), classes, scores, held_out, kind, classifier.outcomes(scores))
