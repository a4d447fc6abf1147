"""The trials that claims are tested on, and the search for a smaller one."""

from collections.abc import Callable, Sequence

import numpy as np

from marginqp.core.arrays import dense
from marginqp.data.dataset import Dataset
from marginqp.studies.claims.trial import Trial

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
    X = data.features[rows]
    if data.d > MOST_COLUMNS:
        columns, counts = np.unique(X.nonzero()[1], return_counts=True)
        X = X[:, np.sort(columns[np.argsort(-counts, kind="stable")[:MOST_COLUMNS]]) if len(columns) else [0]]
    return [Trial(dense(X), data.y[rows], C, data.weights[rows]) for C in PRICES]


def smallest(trial: Trial, fails: Callable[[Trial], bool]) -> Trial:
    """A failing trial from which no row and no column can be dropped."""
    before = None
    while trial is not before:
        before = trial
        trial = _thinned(_thinned(trial, 0, fails), 1, fails)
        X, y = trial.data.X, trial.data.y
        plainer = [Trial(X, y, trial.C)] if (trial.data.weights != 1).any() else []
        plainer += [trial.changed(X.round())] if (X.round() != X).any() else []
        trial = next(filter(fails, plainer), trial)
    return trial


def _thinned(trial: Trial, axis: int, fails: Callable[[Trial], bool]) -> Trial:
    """Drop runs of rows (axis 0) or of columns while the trial still fails, the long runs first."""
    run = trial.data.X.shape[axis]
    while run := run // 2:
        start = 0
        while start < (size := trial.data.X.shape[axis]):
            kept = np.delete(np.arange(size), slice(start, start + run))
            if axis:
                smaller = trial.changed(trial.data.X[:, kept]) if len(kept) else None
            else:
                smaller = trial.changed(rows=kept) if len(set(trial.data.y[kept])) == 2 else None
            if smaller and fails(smaller):
                trial = smaller
            else:
                start += run
    return trial
