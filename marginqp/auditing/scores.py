"""Kernel scores in float64, a tile at a time, with an estimate of their rounding error."""

import numpy as np

from marginqp.core.arrays import EPS, Matrix, Vector, dense, entries, squared_norms
from marginqp.core.kernels import CANCELLATION_LIMIT, RBF
from marginqp.core.sample import Sample
from marginqp.core.threads import in_parts, own_threads

#: A tile of 128 x 768 values stays in a core's own cache from the product to the sum.
_TILE_ROWS, _TILE_COLUMNS = 128, 768
#: Below this share of nonzeros, sparse products beat BLAS.
_SPARSE_BELOW = 0.02


def kernel_scores(sample: Sample, coefficients: Vector) -> tuple[Vector, Vector]:
    """sum_j coefficients_j K(x_i, x_j) for each row, and the size of its rounding error.

    Errors are added as independent ones, with a safety factor; the worst case is far from what occurs.
    """
    if sample.gram is not None:
        sizes = np.abs(sample.gram.diagonal())
        return sample.gram @ coefficients, 2 * EPS * np.sqrt(sizes * (sizes @ coefficients**2))
    used = np.flatnonzero(coefficients)
    # Rows sorted by class would make the partial sums, and so their errors, far larger than the total.
    used = used[np.argsort(np.sin(used * 1e3))]
    sums = _tiled_product(
        sample, sample.X[used], np.column_stack([coefficients[used], coefficients[used] ** 2])
    )
    kernel, norms = sample.kernel, squared_norms(sample.X)
    if isinstance(kernel, RBF):  # K^2 <= K
        growth = 2 + np.minimum(kernel.gamma * norms, CANCELLATION_LIMIT)
        return sums[:, 0], EPS * growth * np.sqrt(sums[:, 1])
    sizes = (kernel.gamma * norms + kernel.coef0) ** kernel.degree  # type: ignore[attr-defined]
    return sums[:, 0], 2 * EPS * np.sqrt(sizes) * np.sqrt(sizes @ coefficients**2)


def _tiled_product(sample: Sample, points: Matrix, factors: Vector) -> Vector:
    X, (n, d) = sample.X, sample.X.shape
    layout = dense if entries(X).size >= _SPARSE_BELOW * n * d else lambda rows: rows
    height = _TILE_ROWS if layout is dense else 4 * _TILE_ROWS
    starts = range(0, points.shape[0], _TILE_COLUMNS)
    sums = np.zeros((n, 2))

    def fill(first: int, stop: int) -> None:
        tiles = [(sample.kernel.against(layout(points[j : j + _TILE_COLUMNS])), j) for j in starts]
        for i in range(first, stop, height):
            rows = slice(i, min(i + height, stop))
            block = layout(X[rows])
            for values, j in tiles:
                sums[rows] += values(block) @ factors[j : j + _TILE_COLUMNS]

    with own_threads():
        in_parts(fill, n, 4.0 * n * points.shape[0])
    return sums
