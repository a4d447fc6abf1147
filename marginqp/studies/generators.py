"""Seeded data of two classes, for `verify`, the claims and the suites of `compare`.

Saved comparisons name data by its suite and seed, so the draws must stay as they are, and in their order.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator

from marginqp.core.arrays import Dense, Vector

#: X, and labels of -1 and +1.
Labelled = tuple[Dense, Vector]


def gaussians(random: Generator, n: int, d: int, centre: Any) -> Labelled:
    """Two unit Gaussians, about `centre` (a vector, or one number for every axis) and its negative."""
    y = np.resize([-1.0, 1.0], n)
    return _about(random, y, d, centre), y


def overlapping(random: Generator, n: int, d: int = 5, apart: float = 2.0) -> Labelled:
    """Two unit Gaussians whose centres are `apart`."""
    return gaussians(random, n, d, apart / (2 * math.sqrt(d)))


def separable(random: Generator, n: int, d: int = 4, apart: float = 1.0) -> Labelled:
    """The two halves of a Gaussian, pushed `apart` and rotated off the axes."""
    X, y = gaussians(random, n, d, 0.0)
    X[:, 0] = y * (np.abs(X[:, 0]) + apart / 2)
    return X @ _rotation(random, d), y


def barely_separable(random: Generator, n: int, apart: float) -> Labelled:
    """Classes that are `apart` across a plane, with a third of the points at that least distance."""
    X, y = separable(random, n, apart=0.0)
    normal = np.linalg.lstsq(X, y)[0]
    normal /= np.linalg.norm(normal)
    distances = np.abs(X @ normal)
    distances[: n // 3] = 0
    return X + np.outer(y * (distances + apart / 2) - X @ normal, normal), y


def collinear(random: Generator, n: int, condition: float, d: int = 5) -> Labelled:
    """Overlapping classes whose features have about this condition number."""
    X, y = overlapping(random, n, d)
    return X * np.geomspace(condition**0.5, condition**-0.5, d) @ _rotation(random, d), y


def sparse(random: Generator, n: int, d: int, density: float) -> tuple[Any, Any]:
    """A sparse X, and whether a noisy linear score of each row is above the median."""
    X = sp.csr_array(random.standard_normal((n, d)) * (random.random((n, d)) < density))
    scores = X @ random.standard_normal(d) + 0.3 * random.standard_normal(n)
    return X, scores > np.median(scores)


def integer_gaussians(random: Generator, sizes: tuple[int, int], d: int, apart: float) -> Labelled:
    """Two rounded Gaussians of deviation 2, off the origin so that the intercept matters."""
    y = np.repeat([-1.0, 1.0], random.permutation(sizes))
    direction = random.normal(size=d)
    X = 2 * _about(random, y, d, direction * apart / 4 / np.linalg.norm(direction))
    return np.round(X + random.integers(-3, 4, d)), y


def small_integers(random: Generator, n: int, d: int) -> Labelled:
    """Coordinates from -4 to 4, with random labels of which both occur."""
    y = np.append([-1.0, 1.0], random.choice([-1.0, 1.0], n - 2))
    return random.integers(-4, 5, (n, d)).astype(float), y


def _about(random: Generator, y: Vector, d: int, centre: Any) -> Dense:
    return random.standard_normal((len(y), d)) + y[:, None] * centre


def _rotation(random: Generator, d: int) -> Dense:
    return np.linalg.qr(random.standard_normal((d, d)))[0]
