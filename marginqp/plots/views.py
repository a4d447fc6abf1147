"""Two coordinates for each row of a data set, and f as a function of those coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from marginqp.core.arrays import Dense, Matrix, Vector, dense, is_dense
from marginqp.core.errors import InputError, TooLargeError
from marginqp.data.kernels import Precomputed
from marginqp.data.sample import Sample
from marginqp.plots import style
from marginqp.results.solution import Solution

#: Points along each side of the grid on which f is computed. A contour through them looks smooth.
GRID = 160
#: At one scale, ranges that differ by more than this factor would squeeze the rows into a strip.
_MOST_RANGE_RATIO = 4
#: Height over width of axes that are drawn to scale. It is about what the text leaves of a figure.
_SHAPE = 0.6
#: The axes are this much larger than the data, so that no point lies on their edge.
_PADDING = 1.16
#: A range below this share of the numbers themselves is rounding.
_ROUNDING = 1e-12
#: Each point of a slice's grid is a full row of features, so more than this would take minutes.
_MOST_SLICED_FEATURES = 10_000
#: Cells of such rows that are held at once, which is 32 MB.
_BATCH_CELLS = 2**22
#: Rounds of subspace iteration, and spare directions that speed it up. A picture needs few digits.
_ROUNDS, _SPARE_DIRECTIONS = 12, 4

#: f at each of some places in a view. With many classes it has a column for each.
ScoreFunction = Callable[[Dense], Dense]


@dataclass(frozen=True)
class View:
    """The position of each row of a sample, and what the two axes mean."""

    xy: Dense
    x: str
    y: str
    #: Says which projection this is, if it is one.
    note: str = ""
    #: Whether both axes are lengths in the space where the problem is posed, once divided by `units`.
    euclidean: bool = False
    #: One unit of length along each axis. For standardised data it is the feature's spread.
    units: Vector = field(default_factory=lambda: np.ones(2))

    def corners(self, shown: Dense) -> Dense:
        """The lower left and upper right corner of axes around the points `shown`."""
        low, high = shown.min(axis=0), shown.max(axis=0)
        size = _PADDING * self._ranges(shown)
        if self._is_to_scale():
            shape = self.units * [1.0, _SHAPE]
            size = shape * (size / shape).max()
        return (low + high) / 2 + np.outer([-0.5, 0.5], size)

    def frame(self, ax: Axes, shown: Dense | None = None) -> Dense:
        """Fit the axes around the rows, or the points `shown`, to scale if possible. Returns the corners."""
        corners = self.corners(self.xy if shown is None else shown)
        if self._is_to_scale():
            ax.set_aspect(self.units[0] / self.units[1])
        ax.set(xlim=corners[:, 0], ylim=corners[:, 1])
        return corners

    def _ranges(self, xy: Dense) -> Vector:
        ranges = np.ptp(xy, axis=0) / self.units
        ranges = np.where(ranges > 0, ranges, ranges.max() or 1.0) * self.units
        return np.maximum(ranges, _ROUNDING * np.abs(xy.max(axis=0)))

    def _is_to_scale(self) -> bool:
        lengths = self._ranges(self.xy) / self.units
        return self.euclidean and lengths.max() < _MOST_RANGE_RATIO * lengths.min()


def on_grid(
    f: ScoreFunction, corners: Dense, counts: tuple[int, int] = (GRID, GRID)
) -> tuple[Dense, Dense, Dense]:
    """x, y and f on a grid between two corners."""
    x, y = np.meshgrid(*(np.linspace(corners[0, k], corners[1, k], counts[k]) for k in (0, 1)))
    values = f(np.column_stack([x.ravel(), y.ravel()]))
    return x, y, values.reshape(*x.shape, *values.shape[1:])


def draw_contour(ax: Axes, x: Dense, y: Dense, f: Dense, value: float) -> Dense:
    """The line where f has this value, which is dashed unless it is the boundary. Returns its points."""
    width, dashes = (style.line_width(style.MEDIUM), "--") if value else (style.line_width(), "-")
    lines = ax.contour(
        x, y, f, [value], colors=[style.foreground()], linewidths=width, linestyles=dashes, zorder=4
    )
    lines.set_gid("margin" if value else "boundary")
    return np.asarray(lines.get_paths()[0].vertices)


def draw_region(ax: Axes, x: Dense, y: Dense, f: Dense, colour: Any) -> None:
    """Shade and outline the region where f is positive."""
    if f.max() > 0:
        ax.contourf(x, y, f, [0, 2 * f.max()], colors=[to_rgba(colour, 0.14)], zorder=0)
    if f.min() < 0 < f.max():
        draw_contour(ax, x, y, f, 0.0)


def horizontal(xy: Dense) -> Vector:
    """f in a view whose horizontal axis is f itself."""
    return xy[:, 0]


def _has_coordinates(sample: Sample) -> bool:
    """Whether the classifier is a function of the data's columns."""
    return not isinstance(sample.kernel, Precomputed)


def has_one_feature(sample: Sample) -> bool:
    return _has_coordinates(sample) and sample.data.d == 1


def _user_rows(sample: Sample) -> Matrix:
    return sample.data.X if sample.n == sample.data.n else sample.data.X[sample.rows]


def column_name(sample: Sample, column: int) -> str:
    names = sample.data.feature_names
    return style.shortened(names[column]) if names else f"feature {column}"


def _counted(sample: Sample, noun: str) -> str:
    return f"{sample.data.d:,} {'standardised ' if sample.data.scaling else ''}{noun}"


def chosen_columns(sample: Sample, features: Any) -> list[int]:
    """The positions of two columns, given by name or position."""
    names, d = sample.data.feature_names or (), sample.data.d
    if not _has_coordinates(sample):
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


def drawn_columns(sample: Sample, features: Any) -> list[int]:
    """The two columns to draw over: those chosen, or the only two. Empty if there are no such two."""
    if features is not None:
        return chosen_columns(sample, features)
    return [0, 1] if _has_coordinates(sample) and sample.data.d == 2 else []


def column_view(sample: Sample, columns: list[int], note: str = "") -> View:
    x, y = (column_name(sample, column) for column in columns)
    units = np.ones(2) if sample.data.scaling is None else sample.data.scaling.spread[columns]
    return View(dense(_user_rows(sample)[:, columns]), x, y, note, euclidean=True, units=units)


def over_one_feature(solution: Solution, heights: Any, name: str) -> tuple[View, ScoreFunction]:
    """The rows at these heights over the only feature."""
    sample = solution.sample
    view = View(np.column_stack([dense(_user_rows(sample)), heights]), column_name(sample, 0), name)
    return view, lambda xy: solution.decision_function(xy[:, :1])


def slice_of(solution: Solution, columns: list[int]) -> tuple[View, ScoreFunction]:
    """The rows and f over two columns, with the others at their means."""
    sample = solution.sample
    if not sample.linear and sample.data.d > _MOST_SLICED_FEATURES:
        raise TooLargeError(
            f"The data has {sample.data.d:,} features, and the limit for a slice of a kernel classifier is "
            f"{_MOST_SLICED_FEATURES:,}. Drop features= (--plot-features) for a projection."
        )
    centre = (sample.weights / sample.weights.sum()) @ _user_rows(sample)

    def batch(xy: Dense) -> Vector:
        points = np.tile(centre, (len(xy), 1))
        points[:, columns] = xy
        return solution.decision_function(points)

    def f(xy: Dense) -> Dense:
        batches = min(len(xy), 1 + len(xy) * len(centre) // _BATCH_CELLS)
        return np.concatenate([batch(part) for part in np.array_split(xy, batches)])

    others = sample.data.d - 2
    note = f"rows projected on a slice with the other {others:,} features at their means"
    return column_view(sample, columns, note if others else ""), f


def data_view(sample: Sample) -> View:
    """The data alone: against its labels with one feature, and on two principal components above two."""
    d = sample.data.d
    if d == 1:
        return View(np.column_stack([dense(_user_rows(sample)), sample.y]), column_name(sample, 0), "label y")
    if d == 2:
        return column_view(sample, [0, 1])
    note = f"{_counted(sample, 'columns')}, projected on their first two principal components"
    return View(principal(sample.X, 2), "first principal component", "second principal component", note, True)


def score_view(sample: Sample, scores: Vector, w: Vector | None) -> View:
    """The classifier's own direction across, so that every row keeps its true side and its true margin.

    `w` is over the sample's X.
    """
    across, name = scores, "score f(x)"
    if w is not None:
        length = np.linalg.norm(w)
        across, name = scores / length, "signed distance to the boundary"
        up = principal(sample.X, 1, without=w / length)
        if np.ptp(up) < _MOST_RANGE_RATIO * np.ptp(across):
            note = _counted(sample, "features")
            note += ", projected on w and the widest direction at right angles to it"
            return View(np.column_stack([across, up]), name, "widest direction across w", note, True)
    # Right angles mean nothing here, and without its trend the data fills the axes.
    leading, trend = principal(sample.X, 3), (scores - scores.mean())[:, None]
    up = principal(leading - trend @ np.linalg.lstsq(trend, leading)[0], 1)
    note = f"{_counted(sample, 'columns')}, projected on f(x) and a principal direction uncorrelated with it"
    return View(np.column_stack([across, up]), name, "principal direction across f", note)


def principal(X: Matrix, count: int, without: Vector | None = None) -> Dense:
    """The rows' leading principal coordinates, by subspace iteration, which leaves a sparse X sparse."""
    if not is_dense(X) and 0 < X.nnz < X.shape[1]:  # most columns are empty, and would only cost time
        used = np.unique(X.indices)
        X, without = X[:, used], None if without is None else without[used]
    n, d = X.shape
    directions = np.random.default_rng(0).normal(size=(d, min(count + _SPARE_DIRECTIONS, d)))
    normal = np.zeros(d) if without is None else without
    for _ in range(_ROUNDS):
        directions = np.linalg.qr(directions - np.outer(normal, normal @ directions))[0]
        directions -= np.outer(normal, normal @ directions)  # QR fills a lost rank with any direction
        coordinates = X @ directions
        coordinates -= coordinates.mean(axis=0)
        directions = X.T @ (coordinates / (np.linalg.norm(coordinates) or 1.0))
    left, sizes, _ = np.linalg.svd(coordinates, full_matrices=False)
    leading = (left * np.where(sizes > _ROUNDING * sizes[0], sizes, 0.0))[:, :count]
    return np.column_stack([leading, np.zeros((n, count - leading.shape[1]))])
