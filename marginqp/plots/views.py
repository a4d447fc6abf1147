"""Where the rows of a data set fall on a sheet of paper."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marginqp.core.arrays import Dense, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError, TooLargeError
from marginqp.data.kernels import Precomputed
from marginqp.data.sample import Sample
from marginqp.plots.style import short
from marginqp.results.solution import Solution

#: The largest ratio of two ranges that are still drawn to one scale.
_TO_SCALE = 4
#: Each point of a slice's grid is a full row of features.
_MOST_SLICED = 10_000


@dataclass(frozen=True)
class View:
    """The position of each row of a sample, and what the two axes mean."""

    xy: Dense
    x: str
    y: str
    #: Says which projection this is, if it is one.
    note: str = ""
    #: Whether both axes are lengths in the space of the features.
    euclidean: bool = False

    def frame(self, ax: Axes) -> Dense:
        """Fit the axes around the rows, to scale where the spreads allow. Returns the two corners."""
        low, high = self.xy.min(axis=0), self.xy.max(axis=0)
        spread = np.where(high > low, high - low, (high - low).max() or 1.0)
        spread = 1.16 * np.maximum(spread, 1e-12 * np.abs(high))
        if self.euclidean and spread.max() < _TO_SCALE * spread.min():
            shape = np.array([1.0, 0.7])
            spread = shape * (spread / shape).max()
            ax.set_aspect("equal")
        corners = (low + high) / 2 + np.outer([-0.5, 0.5], spread)
        ax.set(xlim=corners[:, 0], ylim=corners[:, 1])
        return corners


def has_coordinates(sample: Sample) -> bool:
    """Whether the classifier is a function of the data's columns."""
    return not isinstance(sample.kernel, Precomputed)


def user_rows(sample: Sample) -> Matrix:
    return sample.data.X if sample.n == sample.data.n else sample.data.X[sample.rows]


def column_name(sample: Sample, column: int) -> str:
    names = sample.data.feature_names
    return short(names[column]) if names else f"feature {column}"


def _columns(sample: Sample, noun: str) -> str:
    return f"{sample.data.d:,} {'standardised ' if sample.data.scaling else ''}{noun}"


def chosen_columns(sample: Sample, features: Any) -> list[int]:
    """The positions of two columns, given by name or position."""
    names, d = sample.data.feature_names or (), sample.data.d
    if not has_coordinates(sample):
        raise InputError("A precomputed kernel has no features to draw over. Drop features=.")
    given = [] if isinstance(features, str) or not np.iterable(features) else list(features)
    columns = [names.index(feature) if feature in names else feature for feature in given]
    if len(columns) != 2 or columns[0] == columns[1] or not all(column in range(d) for column in columns):
        known = f", or names such as {', '.join(map(repr, names[:3]))}" if names else ""
        raise InputError(
            f"features must be two different columns, not {features!r}. "
            f"Give positions from 0 to {d - 1}{known}."
        )
    return [int(column) for column in columns]


def column_view(sample: Sample, columns: list[int], note: str = "") -> View:
    x, y = (column_name(sample, column) for column in columns)
    return View(dense(user_rows(sample)[:, columns]), x, y, note, euclidean=sample.data.scaling is None)


def slice_view(sample: Sample, columns: list[int]) -> View:
    others = sample.data.d - 2
    note = f"rows projected on a slice with the other {others:,} features at their means"
    return column_view(sample, columns, note if others else "")


def slice_field(solution: Solution, columns: list[int]) -> Callable[[Dense], Vector]:
    """f over two columns, with the others at their means."""
    sample = solution.sample
    if not sample.linear and sample.data.d > _MOST_SLICED:
        raise TooLargeError(
            f"The data has {sample.data.d:,} features, and the limit for a slice of a kernel classifier is "
            f"{_MOST_SLICED:,}. Drop features= (--plot-features) for a projection."
        )
    centre = (sample.weights / sample.weights.sum()) @ user_rows(sample)

    def batch(xy: Dense) -> Vector:
        points = np.tile(centre, (len(xy), 1))
        points[:, columns] = xy
        return solution.decision_function(points)

    return lambda xy: np.concatenate(
        [batch(part) for part in np.array_split(xy, min(len(xy), 1 + len(xy) * len(centre) // 2**22))]
    )


def data_view(sample: Sample) -> View:
    """The data alone: against its labels with one feature, and on two principal components above two."""
    d = sample.data.d
    if d == 1:
        return View(np.column_stack([dense(user_rows(sample)), sample.y]), column_name(sample, 0), "label y")
    if d == 2:
        return column_view(sample, [0, 1])
    note = f"{_columns(sample, 'columns')}, projected on their first two principal components"
    return View(principal(sample.X, 2), "first principal component", "second principal component", note, True)


def score_view(sample: Sample, scores: Vector, w: Vector | None) -> View:
    """The classifier's own direction across, so that every row keeps its true side and its true margin.

    `w` is over the sample's X.
    """
    across, name = scores, "decision value f(x)"
    if w is not None:
        length = np.linalg.norm(w)
        across, name = scores / length, "signed distance to the boundary"
        up = principal(sample.X, 1, without=w / length)
        if np.ptp(up) < _TO_SCALE * np.ptp(across):
            note = _columns(sample, "features")
            note += ", projected on w and the widest direction at right angles to it"
            return View(np.column_stack([across, up]), name, "first principal component across w", note, True)
    # Right angles mean nothing here, and without its trend the cloud fills the paper.
    leading, trend = principal(sample.X, 3), (scores - scores.mean())[:, None]
    up = principal(leading - trend @ np.linalg.lstsq(trend, leading)[0], 1)
    note = f"{_columns(sample, 'columns')}, projected on f(x) and a principal direction uncorrelated with it"
    return View(np.column_stack([across, up]), name, "principal direction across f", note)


def principal(X: Matrix, count: int, without: Vector | None = None) -> Dense:
    """The rows' leading principal coordinates, by subspace iteration, which leaves a sparse X sparse."""
    if not is_dense(X) and 0 < X.nnz < X.shape[1]:  # most columns are empty, and would only cost time
        used = np.unique(X.indices)
        X, without = X[:, used], None if without is None else without[used]
    n, d = X.shape
    directions = np.random.default_rng(0).normal(size=(d, min(count + 4, d)))
    normal = np.zeros(d) if without is None else without
    for _ in range(12):
        directions = np.linalg.qr(directions - np.outer(normal, normal @ directions))[0]
        directions -= np.outer(normal, normal @ directions)  # QR fills a lost rank with any direction
        coordinates = X @ directions
        coordinates -= coordinates.mean(axis=0)
        directions = X.T @ (coordinates / (np.linalg.norm(coordinates) or 1.0))
    left, sizes, _ = np.linalg.svd(coordinates, full_matrices=False)
    leading = (left * np.where(sizes > 1e-12 * sizes[0], sizes, 0.0))[:, :count]
    return np.column_stack([leading, np.zeros((n, count - leading.shape[1]))])
