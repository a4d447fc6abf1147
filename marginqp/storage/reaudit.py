"""A new certificate for a saved solution."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from marginqp.backends.base import Request
from marginqp.core.errors import InputError
from marginqp.core.spelling import for_caller
from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.reading.held_out import read_held_out
from marginqp.data.schema import SourceFile
from marginqp.declare.formulation import Family, Formulation, Task, as_formulation
from marginqp.declare.parameters import TOLERANCES
from marginqp.formulations import CATALOGUE
from marginqp.results.candidate import Candidate
from marginqp.solving.classes import class_candidate, row_sums
from marginqp.solving.diagnosis import GivenAnswer
from marginqp.solving.grade import Grade, classifier_candidate, same_function
from marginqp.solving.judge import Judge
from marginqp.storage.contents import SavedContents


def audit_saved(saved: SavedContents, data: Any, formulation: Any, tol: float, options: Any) -> Grade:
    TOLERANCES.check("tol", tol)
    if saved.classifier is None and saved.alpha is None:
        raise InputError(f"This solution is '{saved.status}' and has no point to audit. Solve it again.")
    problem = _formulation(saved, formulation)
    task = problem.on(training_data(saved, data, **options))
    solution = Judge(task, Request(tol)).audit(_candidate(saved, task))
    found, checks = solution.certificate, dict(solution.certificate.checks)
    if saved.kind == Kind.MULTICLASS and saved.alpha is not None:
        checks |= row_sums(task, saved.alpha[task.sample.of_rows.rows], tol)
    stored = saved.classifier
    if stored is not None and (saved.w is None or task.rule or stored.lengths is not None):
        checks["stored_classifier"] = same_function(task, stored, solution, tol)
    solution = replace(solution, formulation=problem, backend="saved", claimed_status=str(saved.status))
    given = GivenAnswer(saved.w, saved.b, saved.alpha)
    return Grade(found.lower, found.upper, checks, found.note, solution=solution, given=given)


def training_data(saved: SavedContents, data: Any, **options: Any) -> Dataset:
    """A data set or a file, with the classes and the scaling that the solution was fitted with."""
    document = saved.document
    if isinstance(data, str | PathLike):
        data = _from_file(saved, Path(data), options)
    elif not isinstance(data, Dataset) or options:
        raise InputError("Give the training data as a Dataset, or as a path with any options for reading it.")
    if data.kind != saved.kind:
        raise InputError(
            f"The solution is for {saved.kind.words}, and this data is for {data.kind.words}. "
            f"Pass {saved.kind.call}."
        )
    if (data.n, data.d) != (document.n, document.d):
        raise InputError(
            f"The solution was fitted on {document.n:,} rows of {document.d:,} features, and this data has "
            f"{data.n:,} rows of {data.d:,}. Give the training data."
        )
    if data.kind == Kind.MULTICLASS and len(data.classes) != len(saved.classes):
        raise InputError(
            f"The solution has {len(saved.classes)} classes, and this data has {len(data.classes)}. "
            "Give the training data."
        )
    if data.kind == Kind.TWO_CLASS and data.classes.tolist() == saved.classes.tolist()[::-1]:
        data = data.replace(positive=saved.classes[1])
    return data.unscaled() if saved.scaling is None else data.standardized(saved.scaling)


def _from_file(saved: SavedContents, path: Path, options: Any) -> Dataset:
    classes, names = saved.classes, saved.document.feature_names
    kind, d = saved.kind, saved.document.d
    rows = read_held_out(path, saved.schema, classes, d, names, options, kind=kind, training=True)
    used, y, positive = np.arange(len(rows.rows)), None, None
    if kind != Kind.ONE_CLASS and rows.y is None:
        raise InputError(f"{path} has no labels. Give the training file, or name its label with --label.")
    if kind == Kind.TWO_CLASS:
        used = np.flatnonzero(rows.y)
        y, positive = classes[(rows.y[used] > 0).astype(int)], classes[1]
    elif kind == Kind.MULTICLASS:
        used = np.flatnonzero((rows.y >= 0) & (rows.y < len(classes)))
        y = classes[rows.y[used]]
    elif kind == Kind.REGRESSION:
        used = np.flatnonzero(~np.isnan(rows.y))
        y = rows.y[used]
    weights = None if rows.weights is None else rows.weights[used]
    extra = {name: values[used] for name, values in rows.extra.items()}
    data = Dataset(rows.X[used], y, weights, kind=kind, extra=extra, feature_names=names, positive=positive)
    data.source = SourceFile(path.resolve(), saved.schema, tuple(rows.notes)) if saved.schema else None
    return data


def _candidate(saved: SavedContents, task: Task) -> Candidate:
    sample, stored = task.sample.base, saved.classifier
    alpha = None if saved.alpha is None else saved.alpha[sample.of_rows.rows]
    if sample.further:
        if stored is None:
            raise InputError(f"The file has no classifier to audit. {saved.document.message}")
        return classifier_candidate(task, stored)
    if stored is None and saved.kind == Kind.MULTICLASS:
        return class_candidate(task, None, None, alpha)
    if stored is None:
        return Candidate("saved", alpha=alpha)
    w = stored.coefficients if sample.linear else None
    # From the stored offset and not from b, which has lost digits if the data is far from zero.
    b = stored.offset if w is None else stored.offset + (sample.origin - stored.origin) @ w
    if saved.kind == Kind.MULTICLASS:
        return class_candidate(task, w, b, alpha, None if sample.linear else stored.by_row(sample))
    if task.composite is not None:
        return Candidate("saved", w, b, alpha, expansion=None if sample.linear else stored.by_row(sample))
    if not task.conic.primal:
        return Candidate("saved", w, b, alpha)
    # A declared primal's multipliers need not be unique, and the audit recovers its own.
    variables = {} if sample.linear else {"w": sample.kernel_features[0].T @ stored.by_row(sample)}
    return Candidate("saved", w, b, variables=variables)


def _formulation(saved: SavedContents, given: Any) -> Formulation:
    stored, kernel = saved.document.formulation, saved.kernel
    if given is None:
        # Never `lookup`, which would run a file that the name points to.
        given = CATALOGUE.get(stored.name) if stored.built_in else None
        if given is None:
            raise InputError(
                f"{stored.name} is not built in, and files hold no code. Give it with "
                + for_caller(python="formulation=.", command_line="--formulation FILE.py:name.")
            )
    if not isinstance(given, Family):
        given = as_formulation(given)
        if type(given.kernel) is not type(kernel):
            raise InputError(
                f"The solution has the kernel {kernel!r}, and {given} has another. Give the same."
            )
        return given
    lacking = [name for name, value in stored.special.items() if value is None]
    if isinstance(kernel, Precomputed) and saved.document.d != saved.document.n:
        lacking.append("kernel")
    if lacking:
        raise InputError(f"The file cannot hold {lacking[0]}. Pass formulation={stored.name}(...) in full.")
    infinite = {name: float(value) for name, value in stored.special.items() if value}
    settings: dict[str, Any] = {
        **stored.parameters,
        **infinite,
        "kernel": kernel,
        "intercept": stored.intercept,
    }
    return given(**settings)
