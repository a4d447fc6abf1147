"""Make a failing data set as small and as plain as it can be."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import combinations, islice

import numpy as np

from marginqp.core.arrays import Dense, Vector, dense
from marginqp.core.progress import report
from marginqp.data.dataset import Dataset

Points = tuple[Dense, Vector, Vector]

#: Each try costs two solves.
_MOST_TRIES = 160


class Freedom(Enum):
    """What shrinking may change. A user's own instances may have a width or a structure that matters."""

    ROWS = auto()
    VALUES = auto()
    WIDTH = auto()


def shrink(
    data: Dataset, fails: Callable[[Dataset], bool], freedom: Freedom = Freedom.WIDTH
) -> list[Dataset]:
    """Ever simpler data sets that still fail, starting with `data`. No step makes more points coincide."""
    kept = data.weights > 0
    points: Points = dense(data.X[kept]), data.y[kept], data.weights[kept]
    trail = [data]
    tried: set[tuple[bytes, ...]] = set()

    def still_fails(X: Dense, y: Vector, weights: Vector) -> bool:
        key = X.tobytes(), y.tobytes(), weights.tobytes()
        if key in tried or len(tried) >= _MOST_TRIES or len(set(y)) < 2 or not X.size:
            return False
        if _repeats(X) > _repeats(points[0]) or (freedom != Freedom.WIDTH and X.shape[1] != data.d):
            return False
        tried.add(key)
        report(f"shrinking a counterexample of {len(points[1])} points")
        return fails(Dataset(X, y, weights))

    before = 0
    while before < (before := len(trail)):
        for simplify in (_fewer_rows, _fewer_pairs) if freedom == Freedom.ROWS else _SIMPLIFICATIONS:
            while simpler := next((option for option in simplify(*points) if still_fails(*option)), None):
                points = simpler
                trail.append(Dataset(*points))
    return trail


def _repeats(X: Dense) -> int:
    return len(X) - len(np.unique(X + 0.0, axis=0))


def _without_runs(size: int) -> Iterator[np.ndarray]:
    """Masks that drop a half, then a quarter, and so on down to one."""
    length = size
    while length > 1:
        length = (length + 1) // 2
        for start in range(0, size, length):
            yield np.arange(size) // length != start // length


def _fewer_rows(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    # By rank within the class, so that a run takes from both classes alike.
    share = np.where(y > 0, np.cumsum(y > 0) / (y > 0).sum(), np.cumsum(y < 0) / (y < 0).sum())
    place = np.argsort(np.argsort(share, kind="stable"))
    for mask in _without_runs(len(y)):
        yield X[mask[place]], y[mask[place]], weights[mask[place]]


def _fewer_pairs(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    """Some faults need the classes in balance, and survive the loss of a pair but not of one row."""
    pairs = ((i, j) for i, j in combinations(range(len(y)), 2) if y[i] != y[j])
    for pair in islice(pairs, 12):
        yield np.delete(X, pair, axis=0), np.delete(y, pair), np.delete(weights, pair)


def _fewer_columns(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    for mask in _without_runs(X.shape[1]):
        yield X[:, mask], y, weights


def _distinct_points(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    for row in np.setdiff1d(np.arange(len(y)), np.unique(X + 0.0, axis=0, return_index=True)[1]):
        for step in (1.0, -1.0, 2.0, 4.0):
            moved = X.copy()
            moved[row, 0] += step
            if _repeats(moved) < _repeats(X):
                yield moved, y, weights


def _plainer_weights(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    if (weights != 1).any():
        yield X, y, np.ones(len(y))
    for plain in (1.0, 2.0):
        for row in np.flatnonzero((weights != 1) & (weights != plain)):
            yield X, y, np.where(np.arange(len(y)) == row, plain, weights)


def _smaller_numbers(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    def size(X: Dense) -> tuple[bool, float]:
        return bool((X % 1).any()), float(np.abs(X).sum())

    moved = X - np.sort(X, axis=0)[len(X) // 2]
    unit = np.abs(moved).max(axis=0).clip(1e-300)
    options = [np.round(moved / unit * most) for most in (1, 2, 4, 9)] + [np.round(moved), np.round(X)]
    for row, column in islice(zip(*np.nonzero(X), strict=True), 24):
        for value in (0.0, np.trunc(X[row, column] / 2)):
            options.append(X.copy())
            options[-1][row, column] = value
    for option in options:
        if size(option) < size(X):
            yield option + 0.0, y, weights


def _fresh_start(X: Dense, y: Vector, weights: Vector) -> Iterator[Points]:
    """Where no small change keeps the failure, a few unrelated points on a line often show it."""
    if len(y) > 4 or np.abs(X).max() > 4 or X.shape[1] > 2 or _repeats(X):
        random = np.random.default_rng(0)
        for n in np.repeat([2, 3, 4], 5):
            labels = np.append([-1.0, 1.0], random.choice([-1.0, 1.0], n - 2))
            yield random.integers(-4, 5, (n, 1)).astype(float), labels, np.resize(weights, n)


_SIMPLIFICATIONS = (
    _fewer_rows,
    _distinct_points,
    _fewer_columns,
    _plainer_weights,
    _smaller_numbers,
    _fewer_pairs,
    _fresh_start,
)
