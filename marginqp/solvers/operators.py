"""K as compiled loops reach it: through the rows of X, or through rows of kernel values."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from marginqp.core.arrays import Index, Vector
from marginqp.core.compiled import compiled
from marginqp.data.lanes import WIDTH, load, multiply_add, store
from marginqp.data.tiles import POWER, Formula, gaussian, power
from marginqp.solvers.products import combine, times


class FeatureRows(NamedTuple):
    """K = X X' and w = base + X' beta, with X as `products` takes it."""

    diagonal: Vector
    values: Vector
    starts: Index
    columns: Any
    base: Vector


class Gram(NamedTuple):
    """Rows of kernel values in a cache, with what is needed to compute one that is missing."""

    diagonal: Vector
    #: Row i of K starts at cache[places[i]]. At -1, it is yet to be computed.
    cache: Vector
    places: Index
    #: The row in each line of the cache, and at the end the line that is next in turn to be replaced.
    owners: Index
    #: The points, WIDTH at a time, stored by feature. Empty if every row is in the cache.
    panels: Vector
    formula: Formula


#: One of those two. Numba settles `len(K) == BY_FEATURES` before it compiles, and so compiles only the way
#: that is used.
Operator: TypeAlias = Any
BY_FEATURES = len(FeatureRows._fields)
NO_NUMBERS = np.zeros(0)


@compiled()
def fetch(K: Gram, row: int, kept: int) -> None:
    """Compute a row of kernel values. It takes the place of the oldest one, unless that is `kept`."""
    kind, gamma, coef0, degree = K.formula
    owners, panels, cache = K.owners, K.panels, K.cache
    lines, width = len(owners) - 1, (len(K.places) + WIDTH - 1) // WIDTH * WIDTH
    line = owners[lines]
    if owners[line] == kept and kept >= 0:
        line = (line + 1) % lines
    if owners[line] >= 0:
        K.places[owners[line]] = -1
    owners[line] = row
    owners[lines] = (line + 1) % lines
    K.places[row] = line * (len(cache) // lines)
    d, place = len(panels) // width, K.places[row]
    point = row // WIDTH * WIDTH * d + row % WIDTH
    for first in range(0, width, WIDTH):
        value = multiply_add(0.0, 0.0, 0.0)
        if kind == POWER:
            for k in range(0, d * WIDTH, WIDTH):
                value = multiply_add(load(panels, first * d + k), panels[point + k], value)
            value = power(value, gamma, coef0, degree)
        else:
            for k in range(0, d * WIDTH, WIDTH):
                step = multiply_add(load(panels, first * d + k), 1.0, -panels[point + k])
                value = multiply_add(step, step, value)
            value = gaussian(value, gamma)
        store(cache, place + first, value)


@compiled(fastmath={"contract"})
def rescore(K: Operator, beta: Vector, w: Vector, scored: Vector, scores: Vector) -> None:
    """Bring the scores up to date. With kernel values they were those of `scored`, which becomes `beta`."""
    if len(K) == BY_FEATURES:
        times(K.values, K.starts, K.columns, w, scores)
        return
    for i in range(len(beta)):
        change, scored[i] = beta[i] - scored[i], beta[i]
        if change != 0:
            if K.places[i] < 0:
                fetch(K, i, np.intp(-1))
            line = K.cache[K.places[i] :]
            for j in range(len(scores)):
                scores[j] += change * line[j]


@compiled()
def stationarity_error(K: FeatureRows, beta: Vector, w: Vector, out: Vector) -> None:
    """out = base + X' beta - w, which is 0 at the optimum."""
    combine(K.values, K.starts, K.columns, beta, out[: len(w)])
    for j in range(len(w)):
        out[j] = out[j] + K.base[j] - w[j]
