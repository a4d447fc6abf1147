"""The trials that claims are tested on, and the search for a smaller one."""

from collections.abc import Callable, Sequence

import numpy as np

from marginqp.core.arrays import dense
from marginqp.data.dataset import Dataset
from marginqp.studies.claims.trial import Trial
from marginqp.studies.generators import gaussians, small_integers
from marginqp.studies.shrinking import OMISSIONS, shrink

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
        trials.append(Trial(*small_integers(random, 3 + k // 2, 1 + k % 2), PRICES[k % 3]))
    for n, d, centre in ((24, 2, 3.0), (31, 3, 0.5), (8, 20, 0.0)):
        X, y = gaussians(random, n, d, centre)
        trials.append(Trial(np.round(8 * X) / 8, y))  # eighths keep the exact arithmetic short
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

    def on(data: Dataset) -> Trial:
        return trial if data is trial.data else Trial(data.X, data.y, trial.C, data.weights)

    return on(shrink(trial.data, lambda data: fails(on(data)), OMISSIONS, may_coincide=True)[-1])
