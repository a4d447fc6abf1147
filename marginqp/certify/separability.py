"""The witness that data is not separable: found in floating point, then proved.

No tolerance can tell hulls that touch from hulls that nearly do, so a small residual is not enough.
Data that was typed as decimals has two readings, and the witness says which one it holds for.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq_mat

from marginqp.certify.exact.arithmetic import polynomial_gram
from marginqp.certify.exact.decimals import Numbers, given_points, written_reading
from marginqp.certify.exact.spaces import ExactKernel
from marginqp.certify.rational_nnls import nearest_in_cone
from marginqp.core.arrays import (
    EPS,
    Dense,
    Index,
    Matrix,
    Vector,
    column_sizes,
    dense,
    first_equal_row,
    power_of_two,
    scale_rows,
    squared_norms,
)
from marginqp.data.gram import gram_factor
from marginqp.data.kernels import RBF
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite
from marginqp.results.certificate import Certificate, Check
from marginqp.results.solution import Solution, Status
from marginqp.results.witness import HullWitness

#: The largest dense systems that are solved, in floats and in fractions.
_MAX_CELLS, _MAX_EXACT_CELLS = 25_000_000, 300_000
#: With a kernel, the search takes every so many rows, so that their Gram matrix has at most this order.
_MAX_KERNEL_ROWS = 3000
#: The time for one search in fractions.
_EXACT_SECONDS = 20.0
#: A distance this small is rounding, which more rows would not reduce.
_TOUCHING = 100 * EPS
#: The bound in `_has_positive_solution` needs |I - inverse A| < 1/2. The rest covers its own rounding.
_MOST_DEFECT = 0.25
#: A Gram matrix has a clear rank if each pivot of its factor is this many times the matrix's rounding.
_CLEAR_PIVOT = 1e4
#: Its rounding is slight up to this share of the points' squared spread.
_SLIGHT_ROUNDING = 1e-12
#: A floating-point residual above this is real, and not worth an exact attempt.
_CLEARLY_APART = 1e-9
#: With a rounded kernel matrix, about every other set of rows gives a witness.
_MATRIX_TRIES = 30


#: Exact weights on all rows, for the numbers in one reading (None is float64), or None if none were found.
Confirm = Callable[[Numbers | None], Vector | None]


def not_separable(
    sample: Sample, problem: Composite, tol: float, deadline: float, last: bool = False
) -> Solution | None:
    """The verdict `not_separable` with its witness, or None if no witness was found and confirmed.

    Hulls that touch in decimals may be apart in float64, where a solver may yet find a certified optimum. So
    a witness that holds only as written is given as the `last` resort, once every attempt has failed.
    """
    sample = replace(sample, intercept=bool(len(problem.cost)))  # a declaration may do without b
    written = written_reading(sample.data, sample.kernel) if sample.gram is None else None
    if last and written is None:
        return None
    weights, decimal = _point_with_both_labels(sample), written is not None
    if weights is None and not isinstance(sample.kernel, RBF):  # RBF separates any distinct points
        confirm = (_linear_witness if sample.linear else _kernel_witness)(sample, deadline)
        weights = confirm and confirm(written if last else None)
        if confirm and weights is not None and written and not last:
            typed = confirm(written)
            weights, decimal = (weights, False) if typed is None else (typed, True)
            if typed is None and given_points(sample.data).dtype == object:  # Fractions have no other reading
                return None
    if weights is None:
        return None
    point = None
    if sample.linear:
        point = sample.user_point((weights * (sample.y > 0) * sample.intercept) @ sample.X)
    note = "exact weights exist on these rows" + ", with numbers read as they were written" * decimal
    bound = problem.reported(math.inf)
    return Solution(
        status=Status.NOT_SEPARABLE,
        certificate=Certificate(bound, bound, {"witness": Check(0.0, 1.0, tol, note=note)}),
        sample=sample,
        message="No hyperplane separates the classes. Use a soft margin (a finite C), or a richer kernel.",
        witness=HullWitness(sample.spread(weights), point, decimal),
    )


def _point_with_both_labels(sample: Sample) -> Vector | None:
    """One point with both labels."""
    first = first_equal_row(sample.X if sample.gram is None else sample.gram)
    clashes = np.flatnonzero(sample.y[first] != sample.y)
    if sample.gram is None and (points := given_points(sample.data)).dtype == object:
        clashes = clashes[(points[sample.rows[clashes]] == points[sample.rows[first[clashes]]]).all(axis=1)]
    if not len(clashes):
        return None
    weights = np.zeros(sample.n)
    weights[[clashes[0], first[clashes[0]]]] = 1.0 if sample.intercept else 0.5
    return weights


class HullWeights(NamedTuple):
    """Weights on some rows, of which some are 0, and how far they leave the system from its target."""

    rows: Index
    weights: Vector
    distance: float


class HullSystem:
    """A x = target with x >= 0: the signed features cancel, and the weights add up to 1 in each class."""

    def __init__(self, features: Matrix, y: Vector, intercept: bool) -> None:
        sizes = column_sizes(features)
        self.used = np.flatnonzero(sizes)
        self.units = power_of_two(sizes[self.used])
        self.signed = scale_rows(features if len(self.used) == len(sizes) else features[:, self.used], y)
        self.sums = np.array([y > 0, y < 0] if intercept else [y != 0], dtype=float)
        self.target = np.concatenate([np.zeros(len(self.used)), np.ones(len(self.sums))])

    def columns(self, rows: Index) -> Dense:
        """Exact: signs and powers of two do not round."""
        return np.vstack([(dense(self.signed[rows]) / self.units).T, self.sums[:, rows]])

    def nearest(self, deadline: float) -> HullWeights | None:
        """Nonnegative least squares on a small pool of rows, which grows as needed."""
        from scipy.optimize import nnls

        n, batch = self.sums.shape[1], 4 * len(self.target) + 64
        pool = np.arange(0, n, max(1, n // batch))
        while len(pool) * len(self.target) <= _MAX_CELLS and time.perf_counter() < deadline:
            A = self.columns(pool)
            try:
                weights, distance = nnls(A, self.target, maxiter=30 * len(pool))
            except RuntimeError:
                return None
            residual = self.target - A @ weights
            features, sums = np.split(residual, [len(self.used)])
            gains = self.signed @ (features / self.units) + sums @ self.sums
            gains[pool] = 0
            entering = np.argsort(-gains)[: min(batch, int((gains > 0).sum()))]
            if distance < _TOUCHING or not len(entering):
                return HullWeights(pool, weights, distance)
            pool = np.concatenate([pool, entering])
        return None


def _linear_witness(sample: Sample, deadline: float) -> Confirm | None:
    """Finds weights in floating point, and returns what proves them. None if the hulls are clearly apart."""
    system = HullSystem(sample.X, sample.y, sample.intercept)
    found = system.nearest(deadline)
    # A number as written is within this of its float64 value, in the system's units.
    rounding = EPS * (2 + np.abs(sample.origin[system.used]) / system.units) + math.ulp(0.0) / system.units
    if found is None or found.distance > _CLEARLY_APART + 4 * rounding.sum():
        return None
    pool, weights, _ = found
    support = pool[weights > 0]

    def confirm(numbers: Numbers | None) -> Vector | None:
        A = system.columns(support)
        entry_error = np.append(rounding, np.zeros(len(system.sums))) * (numbers is not None)
        # A column that is constant in float64 is constant in decimals, though not always in Fractions.
        floats = numbers is None or given_points(sample.data).dtype != object
        if floats and _has_positive_solution(A, system.target, weights[weights > 0], entry_error):
            return _on_all_rows(sample, pool, weights)
        # The support alone is nearly always enough, and far cheaper to convert.
        spare = np.setdiff1d(np.arange(sample.n), support)
        spare = spare[:: 1 + len(spare) * len(system.target) // _MAX_EXACT_CELLS]
        for rows in (support, np.concatenate([support, spare])):
            points = _exact_points(sample, rows, numbers)
            signed = points[:, points.astype(bool).any(axis=0)] * sample.y[rows, None].astype(int)
            if (exact := _exact_weights(sample, rows, signed.tolist(), len(support), deadline)) is not None:
                return exact
        return None

    return confirm


def _exact_points(sample: Sample, rows: Index, numbers: Numbers | None) -> Any:
    points = sample.data.features if numbers is None else given_points(sample.data)
    chosen = points[sample.rows[rows]]
    used = np.flatnonzero(dense(abs(chosen).sum(axis=0)).ravel())
    return (numbers or Numbers(False)).many(dense(chosen[:, used]))


def _has_positive_solution(A: Dense, target: Vector, x: Vector, entry_error: Vector) -> bool:
    """Whether a square system provably has an exact solution near x, by a bound on all rounding errors.

    That holds too if each entry of A moves by up to its row's `entry_error`, and the rows of zeros stay.
    """
    used = A.any(axis=1) | (target != 0)
    A, target, entry_error = A[used], target[used], entry_error[used, None]
    if A.shape[0] != A.shape[1]:
        return False
    inverse = np.linalg.pinv(A)
    rounding = 2 * (len(A) + 2) * EPS
    defect = np.abs(np.eye(len(A)) - inverse @ A) + np.abs(inverse) @ (rounding * np.abs(A) + entry_error)
    residual = np.abs(target - A @ x) + rounding * (np.abs(A) @ x + target) + entry_error[:, 0] * x.sum()
    return bool(defect.sum(axis=1).max() < _MOST_DEFECT and 2 * (np.abs(inverse) @ residual).max() < x.min())


def _exact_weights(
    sample: Sample, rows: Index, signed: list[list[Any]], start: int, deadline: float
) -> Vector | None:
    """Weights on some rows that cancel their signed features, starting from the first few."""
    sums = [[int(y > 0), int(y < 0)] if sample.intercept else [1] for y in sample.y[rows]]
    columns = [features + own for features, own in zip(signed, sums, strict=True)]
    deadline = min(deadline, time.perf_counter() + _EXACT_SECONDS)
    found = nearest_in_cone(columns, [0] * len(signed[0]) + [1] * len(sums[0]), range(start), deadline)
    if found is None or any(found[1]):
        return None
    return _on_all_rows(sample, rows, np.array([float(found[0].get(j, 0)) for j in range(len(rows))]))


def _kernel_witness(sample: Sample, deadline: float) -> Confirm | None:
    """As `_linear_witness`, with a factor of the Gram matrix for the features."""
    rows = np.arange(sample.n)
    if sample.gram is None:  # a witness among some rows is a witness for all
        rows = rows[:: 1 + sample.n // _MAX_KERNEL_ROWS]
    K = sample.kernel(sample.X[rows], sample.X[rows]) if sample.gram is None else sample.gram
    y = sample.y[rows]
    features, spanning = gram_factor(K)
    centred = features - features.mean(axis=0) if sample.intercept else features
    found = HullSystem(centred, y, sample.intercept).nearest(deadline)
    if found is None or found.distance > _CLEARLY_APART:
        return None
    pool, weights, _ = found
    if sample.gram is not None:
        # The factor stands for K only if its rank is clear, and rounding is slight against the spread.
        rounding, spread = EPS * K.diagonal().max(), squared_norms(centred).max()
        clear_rank = features[spanning].diagonal().min(initial=np.inf) ** 2 > _CLEAR_PIVOT * rounding
        if not (clear_rank and rounding <= _SLIGHT_ROUNDING * spread):
            return None
        return lambda _: _matrix_witness(sample, centred, pool[weights > 0], weights[weights > 0], deadline)
    count = int((weights > 0).sum())
    rows = rows[pool[np.argsort(-weights)][: 2 * count + 8]]
    return lambda numbers: _exact_weights(
        sample, rows, _polynomial_rows(sample, rows, numbers), count, deadline
    )


def _matrix_witness(
    sample: Sample, features: Dense, rows: Index, weights: Vector, deadline: float
) -> Vector | None:
    """Weights for which the squared distance between the hulls, by the matrix as given, is exactly 0 or less.

    The dual is unbounded along them. Where the matrix was rounded, that distance comes out on either side of
    0, so other sets of rows are tried too.
    """
    assert sample.gram is not None
    random, numbers = np.random.default_rng(0), Numbers(False)
    for attempt in range(_MATRIX_TRIES):
        y, K = sample.y[rows].astype(int), numbers.many(sample.gram[np.ix_(rows, rows)])
        signed = numbers.many(weights) * y
        for sign in (-1, 1) if sample.intercept else ():
            signed[y == sign] /= abs(signed[y == sign].sum())
        if signed @ K @ signed <= 0:
            return _on_all_rows(sample, rows, weights)
        if attempt == 0:
            exact = _exact_weights(sample, rows, (K * y[:, None]).tolist(), len(rows), deadline)
            if exact is not None:
                return exact
        kept = np.delete(np.arange(sample.n), random.choice(rows))
        kept = random.permutation(kept)[: max(len(kept) * 3 // 4, 20)]
        found = HullSystem(features[kept], sample.y[kept], sample.intercept).nearest(deadline)
        if time.perf_counter() > deadline:
            break
        if found is not None and found.distance <= _CLEARLY_APART:
            used = found.weights > 0
            rows, weights = kept[found.rows[used]], found.weights[used]
    return None


def _polynomial_rows(sample: Sample, rows: Index, numbers: Numbers | None) -> list[list[Any]]:
    """A positive semidefinite K has K c = 0 exactly when the features cancel, so its rows stand for them."""
    exact = _exact_points(sample, rows, numbers)
    kernel = ExactKernel.of(sample.kernel, numbers or Numbers(False))
    points = fmpq_mat(*exact.shape, exact.ravel().tolist())
    gram = polynomial_gram(points, kernel.gamma, kernel.coef0, kernel.degree)
    return [[int(sign) * value for value in row] for sign, row in zip(sample.y[rows], gram, strict=True)]


def _on_all_rows(sample: Sample, rows: Index, weights: Vector) -> Vector:
    full = np.zeros(sample.n)
    full[rows] = weights
    return full
