"""Small seeded data sets, each kind chosen to bring out faults that the others hide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.studies.generators import integer_gaussians

#: With many classes, the larger of the two is split. Above this many points, so is the smaller.
_MOST_FOR_THREE_CLASSES = 20
#: A tube or a threshold is in the targets' units, and a mistake in it shows only where residuals pass it.
_UNITS_OF_TARGETS = (1, 1, 20, 400)


def separable(random: Generator, d: int = 2) -> Dataset:
    X, y = integer_gaussians(random, (7, 8), d, 3)
    X[y > 0, 0] += X[y < 0, 0].max() - X[y > 0, 0].min() + random.integers(1, 4)
    return Dataset(X, y)


def overlapping(random: Generator, d: int = 3) -> Dataset:
    X, y = integer_gaussians(random, (10, 11), d, 4)
    X[[0, -1]] = X[[-1, 0]]  # an outlier in each class
    return Dataset(X, y)


def unbalanced(random: Generator, d: int = 2) -> Dataset:
    return Dataset(*integer_gaussians(random, (4, 15), d, 5))


def wide(random: Generator, d: int = 10) -> Dataset:
    return Dataset(*integer_gaussians(random, (3, 4), d, 2))


def duplicated(random: Generator, d: int = 2) -> Dataset:
    X, y = integer_gaussians(random, (5, 6), d, 6)
    # Five rows come twice, the last of them with the other label.
    again = random.integers(len(y), size=5)
    return Dataset(np.vstack([X, X[again]]), np.append(y, y[again] * [1, 1, 1, 1, -1]))


def weighted(random: Generator, d: int = 2) -> Dataset:
    X, y = integer_gaussians(random, (7, 8), d, 4)
    return Dataset(X, y, random.choice([0.5, 2.0, 3.0], len(y)))


Maker = Callable[[Generator], Dataset]
WEIGHTED = weighted.__name__
_KINDS = (separable, overlapping, unbalanced, wide, duplicated, weighted)


def _of_kind(kind: Kind, make: Maker, random: Generator) -> Dataset:
    """Data of this kind, on the points of two classes. Their labels give a regression a jump to fit."""
    data = make(random)
    if kind == Kind.TWO_CLASS:
        return data
    if kind == Kind.MULTICLASS:
        codes, splits = data.codes, 1 if data.n <= _MOST_FOR_THREE_CLASSES else 2
        for code in np.argsort(-np.bincount(codes))[:splits]:
            members = np.flatnonzero(codes == code)
            lower_half = members[np.argsort(data.X[members, -1])[: len(members) // 2]]
            codes[lower_half] = codes.max() + 1
        return Dataset(data.X, codes, data.weights, kind=kind)
    targets = np.round(data.X @ random.normal(size=data.d) / 2 + 2 * data.y + random.normal(size=data.n)) + 3
    if kind == Kind.ONE_CLASS:
        return Dataset(data.X, None, data.weights, kind=kind)
    return Dataset(data.X, targets * random.choice(_UNITS_OF_TARGETS), data.weights, kind=kind)


def makers(
    own: Callable[[Generator], Any] | None,
    width: int | None,
    kind: Kind = Kind.TWO_CLASS,
    scaled: bool = False,
) -> dict[str, Maker]:
    """By name: the user's own maker, or ours at the given width. With `scaled`, scalings are kept."""
    if own is None:
        return {
            make.__name__: partial(_of_kind, kind, partial(make, d=width) if width else make)
            for make in _KINDS
        }

    def made(random: Generator) -> Dataset:
        with blamed_on(own, "The maker of instances"):
            data = own(random)
        if not isinstance(data, Dataset):
            raise InputError(f"The maker returned {type(data).__name__}, and must return mq.Dataset(X, y).")
        return data if scaled else without_scaling(data)

    return {"from your maker": made}


def without_scaling(data: Dataset) -> Dataset:
    """A counterexample is printed as the plain numbers that the two formulations were given."""
    return data.unscaled().replace(X=data.features) if data.scaling else data
