"""Folds: which rows each one trains on, and when that leaves the optimum as it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from marginqp.core.arrays import Index, Vector, dense
from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.declare.formulation import Formulation
from marginqp.declare.parameters import Range
from marginqp.formulations import is_built_in
from marginqp.problem.composite import Composite
from marginqp.problem.losses import Quadratic
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution, Status
from marginqp.solving.batch import Problems, can_batch, solve_batch
from marginqp.solving.solve import checked_request

DEFAULT_FOLDS = 5
#: A term is clear of its kink if its shortfall is above this share of the largest.
_CLEAR = 1e-6


@dataclass(frozen=True, eq=False)
class Folds:
    #: A number of folds, a scikit-learn splitter, or a list of (training rows, held-out rows).
    cv: Any
    groups: Any = None

    @classmethod
    def of(cls, cv: Any, groups: Any, data: Dataset) -> Self | None:
        splitter = hasattr(cv, "get_n_splits")
        if groups is not None and not splitter:
            raise InputError("groups needs a splitter that heeds them, such as cv=GroupKFold(5).")
        if splitter:
            return cls(cv, groups)
        if isinstance(cv, Iterable) and not isinstance(cv, str):
            return cls(list(cv))
        if not cv:
            return None
        Range(2, np.inf, "[)").check("cv", cv)
        if cv % 1:
            raise InputError(f"cv must be a whole number of folds, not {cv}.")
        rows = np.count_nonzero(data.weights) if isinstance(data, Dataset) else np.inf
        if cv > rows and cv != DEFAULT_FOLDS:
            raise InputError(f"cv is {cv}, and there are {rows} rows. For leave-one-out, give cv={rows}.")
        return cls(int(cv))

    def split(self, data: Dataset) -> Iterator[tuple[Dataset, Index]]:
        """Each fold's training data, in which the other rows have weight 0, and its held-out rows."""
        try:
            for training, held_out in self._rows(data):
                training, held_out = np.arange(data.n)[training], np.arange(data.n)[held_out]
                held_out = held_out[data.weights[held_out] > 0]
                if len(held_out):
                    yield _reweighted(data, data.weights * np.bincount(training, minlength=data.n)), held_out
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"cv does not give usable (training, held-out) rows. {error}") from error

    def _rows(self, data: Dataset) -> Iterable[tuple[Any, Any]]:
        if isinstance(self.cv, int):
            return _stratified(data, self.cv)
        return self.cv if isinstance(self.cv, list) else self.cv.split(data.X, data.labels, self.groups)


def _stratified(data: Dataset, count: int) -> Iterator[tuple[Any, Any]]:
    """Shuffled, and stratified by class. None if a class has one row."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(data.weights))
    codes = data.codes[order]
    if np.unique(codes, return_counts=True)[1].min() < 2:
        return
    order = order[np.argsort(codes, kind="stable")]
    for fold in range(count):
        yield np.delete(order, np.s_[fold::count]), order[fold::count]


def _reweighted(data: Dataset, weights: Vector) -> Dataset:
    training = data.unscaled().replace(weights=weights)
    return training if data.scaling is None else training.standardized()


def fitted_in_batch(
    formulations: Sequence[Formulation], training: Dataset, options: Mapping[str, Any]
) -> dict[int, Classifier]:
    """The certified classifiers of a small fold, by the number of their formulation. It may leave out any."""
    first, request = formulations[0], checked_request(options["tol"], options["time_limit"])
    if options["backend"] != "auto" or not first.kind == training.kind == Kind.TWO_CLASS:
        return {}
    if not can_batch(first, training.features, request):
        return {}
    sample, built_in = Sample.of(training, first.kernel), is_built_in(first.family)
    extra = {} if built_in else {name: values[sample.rows] for name, values in training.extra.items()}
    rows = np.arange(sample.n)
    dataset = None if built_in else lambda _: training
    problems = Problems(
        dense(sample.X), rows, np.array([0, sample.n]), sample.y, sample.weights, extra, dataset
    )
    found = solve_batch([replace(each, kernel=sample.kernel) for each in formulations], problems, request.tol)
    return {
        k: Classifier.of(sample, answers.w[0] if sample.linear else answers.factors, float(answers.b[0]))
        for k, answers in enumerate(found)
        if answers and answers.certified[0]
    }


def also_solves(solution: Solution, training: Dataset) -> bool:
    """Whether a fold has the same unique optimum as all the data, so that it needs no solve.

    It has if its problem is the whole one less some terms that are flat around the optimum. That fails where
    the scaling, gamma="scale" or a constant such as nu n depends on the rows.
    """
    whole, terms, sample, interval = solution.composite, solution.terms, solution.sample, solution.b_interval
    if solution.status != Status.OPTIMAL or whole is None or terms is None or interval is None:
        return False
    if training.scaling is not None or sample.repair or solution.further_points or whole.row.min() < 0:
        return False
    dropped = training.weights[sample.rows[whole.row]] == 0
    clear = _CLEAR * np.abs(terms.shortfall).max()
    flat = (terms.multipliers == 0) & (np.abs(terms.shortfall) > clear)
    unique_b = interval[1] - interval[0] <= 1e-3 * clear  # so narrow that no flat term can reach its kink
    if not (flat[dropped].all() and unique_b):
        return False
    fold = solution.formulation.on(training)
    part = fold.composite
    if part is None or fold.rule or part.row.min() < 0 or fold.sample.kernel != sample.kernel:
        return False
    if not (isinstance(whole.loss, Quadratic) and isinstance(part.loss, Quadratic)):
        return False
    kept = _terms(whole, sample.rows)[~dropped]
    return np.array_equal(whole.cost, part.cost) and np.array_equal(kept, _terms(part, fold.sample.rows))


def _terms(form: Composite, rows: Index) -> Any:
    """A line of numbers for each term."""
    loss = form.loss
    columns = np.broadcast_arrays(rows[form.row], form.unit, form.level, loss.lower, loss.upper, loss.ridge)
    return np.column_stack([*columns, form.E])
