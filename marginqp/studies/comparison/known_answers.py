"""Small problems whose answers follow in closed form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.data.dataset import Dataset
from marginqp.data.kernels import RBF, Polynomial
from marginqp.declare.formulation import Formulation
from marginqp.formulations import dual, hard_margin, hinge, logistic, maximin, soft_margin

INF = math.inf


@dataclass(frozen=True)
class KnownCase:
    """A problem, and as much of its answer as is unique."""

    name: str
    formulation: Formulation
    data: Dataset
    #: None where the data is not separable.
    objective: float | None
    w: Sequence[float] | None = None
    #: The interval of optimal intercepts.
    b: tuple[float, float] | None = None
    #: Whether a correct textbook method may fail to solve it.
    stress: bool = False


def _svm(
    name: str,
    data: Dataset,
    C: float,
    objective: float | None = None,
    w: Any = None,
    b: Any = None,
    stress: bool = False,
    **options: Any,
) -> Iterator[KnownCase]:
    """One problem, in its primal and in its dual form."""
    primal = soft_margin(C=C, **options) if C < INF else hard_margin(**options)
    interval = b if b is None or isinstance(b, tuple) else (b, b)
    for formulation in (primal, dual(C=C, **options)):
        yield KnownCase(name, formulation, data, objective, w, interval, stress)


def _line(x: Sequence[float], y: Sequence[int], weights: Any = None) -> Dataset:
    return Dataset(np.array(x, dtype=float)[:, None], y, weights)


def known_problems() -> list[KnownCase]:
    pair, opposite = _line([1, 3], [-1, 1]), _line([-1, 1], [-1, 1])
    slanted = Dataset([[3, 4], [2, 2], [4, 4], [1, 4], [2, 1], [4, 3], [4, 1]], [1, 1, 1, 1, -1, -1, -1])
    rectangle = Dataset([[1, 0], [1, 1], [-1, 0], [-1, 1]], [1, 1, -1, -1])
    outlier = _line([-1, -1, -1, 1, 1, 1, -3], [-1, -1, -1, 1, 1, 1, 1])
    xor = Dataset([[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1])
    both_labels = _line([0, 1, 1, 2], [-1, -1, 1, 1])
    sparse = Dataset(sp.csr_array([[0, 0, 0], [0, 2, 0], [0, 4, 0.0]]), [-1, 1, 1])
    weighted = _line([0, 1, 2, 5], [-1, 1, -1, 1], [3, 1, 2, 1])
    corners, sides = np.array([[0, 0], [0, 1], [2, 0], [3, 1.0]]), [-1, -1, 1, 1]
    # On the points -1 and 1, the logistic optimum has w = 2 C / (1 + e^w), so C = 1.5 log 2 gives log 2.
    log2 = math.log(2)
    logistic_optimum = log2**2 / 2 + 3 * log2 * math.log(1.5)
    return [
        *_svm("two points", pair, 10, 0.5, [1], -2),
        *_svm("b is an interval", pair, 0.1, 0.18, [0.2], (-1.2, 0.4)),
        *_svm("no intercept", _line([-2, 1], [-1, 1]), 10, 0.5, [1], 0, intercept=False),
        *_svm("a slanted boundary", slanted, INF, 4, [-2, 2], 1),
        KnownCase("a slanted boundary", maximin(), slanted, 8**-0.5, [-2, 2], (1, 1)),
        *_svm("alpha is not unique", rectangle, 10, 0.5, [1, 0], 0),
        *_svm("an outlier", outlier, 1, 4.5, [1], 0),
        KnownCase("an outlier", hinge(C=1), outlier, 4.5, [1], (0, 0)),
        *_svm("w is zero", _line([-1, 0, 1], [1, -1, 1]), 1, 2, [0], 1),
        *_svm("repeated rows", _line([1, 1, 1, 3, 3, 3], [-1, -1, -1, 1, 1, 1]), 10, 0.5, [1], -2),
        *_svm("one point, both labels", both_labels, 1, 2.5, [1], -1),
        *_svm("weights", weighted, 1, 26 / 9, [2 / 3], -7 / 3),
        *_svm("a row of weight 0", _line([9, 1, 3], [-1, -1, 1], [0, 1, 1]), 10, 0.5, [1], -2),
        *_svm("sparse, with an empty row", sparse, 10, 0.5, [0, 1, 0], -1),
        KnownCase("logistic loss", logistic(C=1.5 * log2), opposite, logistic_optimum, [log2], (0, 0)),
        KnownCase("polynomial kernel", dual(C=10, kernel=Polynomial(2)), xor, 0.25),
        KnownCase("RBF kernel", dual(C=10, kernel=RBF(0.25)), opposite, 1 / (1 - math.exp(-1))),
        *_svm("not separable", xor, INF, stress=True),
        *_svm("hulls that touch", both_labels, INF, stress=True),
        *_svm("far from the origin", _line([100, 102], [-1, 1]), 10, 0.5, [1], -101, stress=True),
        *_svm("timestamps", Dataset(corners + 1e9, sides), 1, 0.5, [1, 0], -1e9 - 1, stress=True),
        *_svm("tiny units", Dataset(corners * 1e-6, sides), INF, 5e11, [1e6, 0], -1, stress=True),
        *_svm("huge units", Dataset(corners * 1e6, sides), 1, 5e-13, [1e-6, 0], -1, stress=True),
    ]
