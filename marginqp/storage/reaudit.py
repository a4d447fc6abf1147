"""A new certificate for a saved solution."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from marginqp.backends.base import Request
from marginqp.core.dataset import Dataset
from marginqp.core.errors import InputError
from marginqp.core.kernels import Precomputed
from marginqp.core.schema import Source
from marginqp.formulations import CATALOGUE
from marginqp.modeling.formulation import Family, Formulation, as_formulation
from marginqp.prediction import rows_for
from marginqp.results.candidate import Candidate
from marginqp.results.certificate import Check
from marginqp.results.classifier import Classifier
from marginqp.solving.grade import Grade, grade
from marginqp.solving.judge import Judge
from marginqp.solving.solve import TOLERANCES
from marginqp.storage.saved import SavedSolution


def audit_saved(saved: SavedSolution, data: Any, formulation: Any, tol: float, options: Any) -> Grade:
    TOLERANCES.check("tol", tol)
    classifier = saved._classifier()
    data = training_data(saved, data, **options)
    problem = _formulation(saved, formulation)
    task = problem.on(data)
    sample, w, alpha = task.sample, saved.w, saved.alpha
    if task.structure is not None and alpha is not None and np.array_equal(sample.origin, classifier.origin):
        # The stored offset is measured from this origin. Far from zero, b itself has lost digits.
        candidate = Candidate("saved", w, classifier.offset, alpha[sample.rows])
        solution = replace(Judge(task, Request(tol)).audit(candidate), formulation=problem)
        found = solution.certificate
        result = Grade(found.lower, found.upper, found.checks, found.note, solution=solution)
    else:
        result = grade(problem, data, w, saved.b, alpha, tol)
    if w is not None and task.structure is not None and np.array_equal(sample.origin, classifier.origin):
        return result
    same = _same_function(classifier, result.solution.classifier, data, tol)
    return replace(result, checks={**result.checks, "stored_classifier": same})


def training_data(saved: SavedSolution, data: Any, **options: Any) -> Dataset:
    """A data set or a file, with the classes and the scaling that the solution was fitted with."""
    classifier, document = saved._classifier(), saved.document
    if isinstance(data, str | PathLike):
        data = _from_file(saved, Path(data), options)
    elif not isinstance(data, Dataset) or options:
        raise InputError("Give the training data as a Dataset, or as a path with any options for reading it.")
    if (data.n, data.d) != (document.n, document.d):
        raise InputError(
            f"The solution was fitted on {document.n:,} x {document.d:,}, and this data is {data.n:,} x "
            f"{data.d:,}. Give the training data."
        )
    if data.classes.tolist() == classifier.classes.tolist()[::-1]:
        raw = data.X if data.scaling is None else data.scaling.undo(data.X)
        data = Dataset(raw, data.labels, data.weights, positive=classifier.classes[1])
    return data if classifier.scaling is None else data.standardized(classifier.scaling)


def _from_file(saved: SavedSolution, path: Path, options: Any) -> Dataset:
    classifier = saved._classifier()
    rows = rows_for(classifier, saved.schema, path, options)
    if rows.y is None:
        raise InputError(f"{path} has no labels. Give the training file, or name its label with --label.")
    used = np.flatnonzero(rows.y)
    data = Dataset(
        rows.X[used],
        classifier.classes[(rows.y[used] > 0).astype(int)],
        None if rows.weights is None else rows.weights[used],
        feature_names=classifier.feature_names,
        positive=classifier.classes[1],
    )
    data.source = saved.schema and Source(path.resolve(), saved.schema, tuple(rows.notes))
    return data


def _formulation(saved: SavedSolution, given: Any) -> Formulation:
    stored, kernel = saved.document.formulation, saved._classifier().kernel
    if given is None:
        # Never `lookup`, which would run a file that the name points to.
        given = CATALOGUE.get(stored.name) if stored.built_in else None
        if given is None:
            raise InputError(
                f"{stored.name} is not built in, and files hold no code. Give it with --formulation "
                "FILE.py:name, or formulation= in Python."
            )
    if not isinstance(given, Family):
        return as_formulation(given)
    lacking = [name for name, value in stored.special.items() if value is None]
    if isinstance(kernel, Precomputed) and saved.document.d != saved.document.n:
        lacking.append("kernel")
    if lacking:
        raise InputError(f"The file cannot hold {lacking[0]}. Pass formulation={stored.name}(...) in full.")
    infinite = {name: float(value) for name, value in stored.special.items() if value}
    settings: dict[str, Any] = {"kernel": kernel, "intercept": stored.intercept}
    return given(**stored.parameters | infinite | settings)


def _same_function(stored: Classifier, audited: Classifier | None, data: Dataset, tol: float) -> Check:
    """Whether the function that predicts is the one that was audited."""
    if audited is None:
        return Check(np.nan, np.nan, tol)
    if isinstance(stored.kernel, Precomputed) or isinstance(audited.kernel, Precomputed):
        found, expected = (np.append(part.coefficients, part.offset) for part in (stored, audited))
        if found.shape != expected.shape:
            return Check(np.inf, 1.0, tol)
    else:
        found, expected = stored.scores(data.X), audited.scores(data.X)
    return Check(float(np.abs(found - expected).max()), max(float(np.abs(expected).max()), 1.0), tol**0.5)
