"""The trials that claims are tested on, and the search for a smaller one."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from marginqp.claims.trial import Trial
from marginqp.core.arrays import dense
from marginqp.core.dataset import Dataset

MOST_ROWS, MOST_COLUMNS = 100, 40
PRICES = (1 / 32, 1.0, 8.0)

#: Ties and near-misses that random points seldom hit: the points, their signs, and C.
_DELICATE: Sequence[tuple[list[list[float]], str, float]] = (
    ([[0], [1]], "-+", 0.5),
    ([[-0.5], [0.5]], "-+", 8),
    ([[0], [1], [3]], "-++", 0.5),
    ([[-1, 0], [1, 0], [1, 1]], "-++", 8),
    ([[1, 0], [1, 1], [-1, 0], [-1, 1]], "++--", 8),
    ([[0, 0], [1, 1], [0, 1], [1, 0]], "++--", 1),
    ([[-5], [-3], [-1], [1], [4]], "--+-+", 1 / 32),
    ([[-1], [-1], [1], [1]], "--++", 1),
)


def generated(seed: int) -> list[Trial]:
    """Delicate cases, a few points on a grid, and clouds that are apart, overlapping and wide."""
    random = np.random.default_rng(seed)
    trials = [Trial(X, [1 if sign == "+" else -1 for sign in signs], C) for X, signs, C in _DELICATE]
    for k in range(12):
        n = 3 + k // 2
        y = np.array([-1, 1, *random.choice([-1, 1], n - 2)])
        trials.append(Trial(random.integers(-4, 5, (n, 1 + k % 2)), y, PRICES[k % 3]))
    for n, d, apart in ((24, 2, 3.0), (31, 3, 0.5), (8, 20, 0.0)):
        y = np.resize([-1, 1], n)
        trials.append(Trial(np.round(8 * (random.normal(size=(n, d)) + apart * y[:, None])) / 8, y))
    return trials


def from_data(data: Dataset, seed: int) -> list[Trial]:
    """The data at each price. Of a large set, random rows of each class and the fullest columns."""
    rows, random = np.flatnonzero(data.weights), np.random.default_rng(seed)
    if len(rows) > MOST_ROWS:
        rows = random.permutation(rows)
        each_class = np.unique(data.y[rows], return_index=True)[1]
        rows = np.sort(np.append(rows[each_class], np.delete(rows, each_class)[: MOST_ROWS - 2]))
    X = data.X[rows]
    if data.d > MOST_COLUMNS:
        columns, counts = np.unique(X.nonzero()[1], return_counts=True)
        X = X[:, np.sort(columns[np.argsort(-counts, kind="stable")[:MOST_COLUMNS]]) if len(columns) else [0]]
    return [Trial(dense(X), data.y[rows], C, data.weights[rows]) for C in PRICES]


def smallest(trial: Trial, fails: Callable[[Trial], bool]) -> Trial:
    """A failing trial from which no row and no column can be dropped."""
    while (smaller := next(filter(fails, _simpler(trial)), None)) is not None:
        trial = smaller
    return trial


def _simpler(trial: Trial) -> Iterator[Trial]:
    X, y = trial.data.X, trial.data.y
    for rows in _parts(trial.n):
        if len(set(y[rows])) == 2:
            yield trial.changed(rows=rows)
    for columns in _parts(trial.d):
        yield trial.changed(X[:, columns])
    if (trial.data.weights != 1).any():
        yield Trial(X, y, trial.C)
    if (X.round() != X).any():
        yield trial.changed(X.round())


def _parts(size: int) -> Iterator[list[int]]:
    """Everything but one run of positions, with the long runs first."""
    run = size // 2
    while run:
        for start in range(0, size, run):
            yield [k for k in range(size) if not start <= k < start + run]
        run //= 2
