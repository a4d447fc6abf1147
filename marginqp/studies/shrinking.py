"""Shrinking: make a data set on which something fails as small and as plain as it can be."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from marginqp.core.arrays import Dense, Index, Vector, dense
from marginqp.core.progress import report
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.studies.generators import small_integers

#: Each try costs solves, so a step that could make very many changes tries only the first few.
_MOST_PAIRS, _MOST_CELLS = 12, 24
#: Data within these sizes is as easy to work on paper as any that `_unrelated_points` makes.
_FEW_ROWS, _FEW_COLUMNS, _SMALL_NUMBER = 4, 2, 4


class Points(NamedTuple):
    X: Dense
    y: Vector
    weights: Vector
    #: Their places in the data that is being shrunk, by which side data follows them.
    rows: Index

    def take(self, kept: Any) -> "Points":
        return Points(*(part[kept] for part in self))


#: One kind of simplification. It yields simpler points to try, the boldest change first.
Step = Callable[[Points], Iterator[Points]]


def shrink(
    data: Dataset,
    fails: Callable[[Dataset], bool],
    steps: Sequence[Step],
    *,
    most_tries: float = math.inf,
    may_coincide: bool = False,
    keep_width: bool = False,
) -> list[Dataset]:
    """Ever simpler data sets that still fail, starting with `data`, until no step finds another.

    Parameters
    ----------
    steps
        What may change: `ROWS_ONLY`, `OMISSIONS` or `ALL_STEPS`.
    most_tries
        How often `fails` may be called.
    may_coincide
        Whether a step may make distinct points equal.
    keep_width
        Whether the number of features must stay.
    """
    points = Points(dense(data.X), data.y, data.weights, np.arange(data.n)).take(data.weights > 0)
    failing = [data]
    tried: set[tuple[bytes, ...]] = set()

    def as_data(option: Points) -> Dataset:
        extra = {name: values[option.rows] for name, values in data.extra.items()}
        y = None if data.kind == Kind.ONE_CLASS else option.y
        made = Dataset(option.X, y, option.weights, kind=data.kind, extra=extra)
        return made.standardized(data.scaling) if data.scaling else made

    def still_fails(option: Points) -> bool:
        X, key = option.X, tuple(part.tobytes() for part in option)
        if key in tried or len(tried) >= most_tries or not X.size:
            return False
        if data.kind.has_classes and len(set(option.y)) < 2:
            return False
        if keep_width and X.shape[1] != data.d:
            return False
        if not may_coincide and _repeats(X) > _repeats(points.X):
            return False
        tried.add(key)
        report(f"shrinking a counterexample of {len(points.y)} points")
        return fails(as_data(option))

    while True:
        found_before = len(failing)
        for step in ROWS_ONLY if data.scaling else steps:  # a scaling belongs to these very columns
            while simpler := next(filter(still_fails, step(points)), None):
                points = simpler
                failing.append(as_data(points))
        if len(failing) == found_before:
            return failing


def _repeats(X: Dense) -> int:
    """How many rows equal an earlier one. Adding 0.0 turns -0.0 into 0.0."""
    return len(X) - len(np.unique(X + 0.0, axis=0))


def _without_runs(size: int) -> Iterator[np.ndarray]:
    """Masks that drop a half, then a quarter, and so on down to one."""
    length = size
    while length > 1:
        length = (length + 1) // 2
        for start in range(0, size, length):
            yield np.arange(size) // length != start // length


def _fewer_rows(points: Points) -> Iterator[Points]:
    # By rank within the class, so that a run takes from both classes alike.
    above, below = (np.cumsum(side) / max(side.sum(), 1) for side in (points.y > 0, points.y <= 0))
    place = np.argsort(np.argsort(np.where(points.y > 0, above, below), kind="stable"))
    for mask in _without_runs(len(place)):
        yield points.take(mask[place])


def _fewer_pairs(points: Points) -> Iterator[Points]:
    """Some faults need the classes in balance, and survive the loss of a pair but not of one row."""
    y = points.y
    pairs = ((i, j) for i, j in combinations(range(len(y)), 2) if y[i] != y[j])
    for pair in islice(pairs, _MOST_PAIRS):
        yield points.take(np.delete(np.arange(len(y)), pair))


def _fewer_columns(points: Points) -> Iterator[Points]:
    for mask in _without_runs(points.X.shape[1]):
        yield points._replace(X=points.X[:, mask])


def _distinct_points(points: Points) -> Iterator[Points]:
    """Points that coincide are a special case, and a reader may take that for the cause."""
    X = points.X
    for row in np.setdiff1d(np.arange(len(X)), np.unique(X + 0.0, axis=0, return_index=True)[1]):
        for step in (1.0, -1.0, 2.0, 4.0):
            moved = X.copy()
            moved[row, 0] += step
            if _repeats(moved) < _repeats(X):
                yield points._replace(X=moved)


def _plainer_weights(points: Points) -> Iterator[Points]:
    weights = points.weights
    if (weights != 1).any():
        yield points._replace(weights=np.ones(len(weights)))
    for plain in (1.0, 2.0):
        for row in np.flatnonzero((weights != 1) & (weights != plain)):
            yield points._replace(weights=np.where(np.arange(len(weights)) == row, plain, weights))


def _whole_numbers(points: Points) -> Iterator[Points]:
    if (points.X % 1).any():
        yield points._replace(X=np.round(points.X) + 0.0)


def _smaller_numbers(points: Points) -> Iterator[Points]:
    def size(X: Dense) -> tuple[bool, float]:
        """Whole numbers are simpler than any with a fraction."""
        return bool((X % 1).any()), float(np.abs(X).sum())

    X = points.X
    moved = X - np.sort(X, axis=0)[len(X) // 2]  # each column's median goes to 0
    unit = np.abs(moved).max(axis=0).clip(1e-300)
    options = [np.round(moved / unit * most) for most in (1, 2, 4, 9)] + [np.round(moved), np.round(X)]
    for row, column in islice(zip(*np.nonzero(X), strict=True), _MOST_CELLS):
        for value in (0.0, np.trunc(X[row, column] / 2)):
            options.append(X.copy())
            options[-1][row, column] = value
    for option in options:
        if size(option) < size(X):
            yield points._replace(X=option + 0.0)


def _unrelated_points(points: Points) -> Iterator[Points]:
    """Where no small change keeps the failure, a few unrelated points on a line often show it."""
    X = points.X
    if len(X) > _FEW_ROWS or X.shape[1] > _FEW_COLUMNS or np.abs(X).max() > _SMALL_NUMBER or _repeats(X):
        random = np.random.default_rng(0)
        for n in np.repeat([2, 3, 4], 5):
            line, labels = small_integers(random, n, 1)
            yield Points(line, labels, np.resize(points.weights, n), np.resize(points.rows, n))


#: For data whose values have a structure that matters.
ROWS_ONLY = (_fewer_rows, _fewer_pairs)
#: Leave out rows, columns, weights and decimals, so that what remains is still the given data.
OMISSIONS = (_fewer_rows, _fewer_columns, _plainer_weights, _whole_numbers)
ALL_STEPS = (
    _fewer_rows,
    _distinct_points,
    _fewer_columns,
    _plainer_weights,
    _smaller_numbers,
    _fewer_pairs,
    _unrelated_points,
)
