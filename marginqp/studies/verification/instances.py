"""Small seeded data sets, each kind chosen to bring out faults that the others hide."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from marginqp.core.arrays import Dense, Vector
from marginqp.data.dataset import Dataset


def _clouds(random: Generator, sizes: tuple[int, int], d: int, apart: float) -> tuple[Dense, Vector]:
    """Two clouds of integer points, away from the origin so that the intercept matters."""
    y = np.repeat([-1.0, 1.0], random.permutation(sizes))
    direction = random.normal(size=d)
    shift = np.outer(y, direction * apart / 2 / np.linalg.norm(direction))
    return np.round(2 * random.normal(size=(len(y), d)) + shift + random.integers(-3, 4, d)), y


def separable(random: Generator) -> Dataset:
    X, y = _clouds(random, (7, 8), 2, 3)
    X[y > 0, 0] += X[y < 0, 0].max() - X[y > 0, 0].min() + random.integers(1, 4)
    return Dataset(X, y)


def overlapping(random: Generator) -> Dataset:
    X, y = _clouds(random, (10, 11), 3, 4)
    X[[0, -1]] = X[[-1, 0]]  # an outlier in each class
    return Dataset(X, y)


def unbalanced(random: Generator) -> Dataset:
    return Dataset(*_clouds(random, (4, 15), 2, 5))


def wide(random: Generator) -> Dataset:
    return Dataset(*_clouds(random, (3, 4), 10, 2))


def duplicated(random: Generator) -> Dataset:
    X, y = _clouds(random, (5, 6), 2, 6)
    again = random.integers(len(y), size=5)
    return Dataset(np.vstack([X, X[again]]), np.append(y, y[again] * [1, 1, 1, 1, -1]))


def weighted(random: Generator) -> Dataset:
    X, y = _clouds(random, (7, 8), 2, 4)
    return Dataset(X, y, random.choice([0.5, 2.0, 3.0], len(y)))


UNWEIGHTED: tuple[Callable[[Generator], Dataset], ...] = (
    separable,
    overlapping,
    unbalanced,
    wide,
    duplicated,
)
KINDS = (*UNWEIGHTED, weighted)
