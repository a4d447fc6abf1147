"""The witness that data is not separable: found in floating point, then proved.

No tolerance can tell hulls that touch from hulls that nearly do, so a small residual is not enough.
"""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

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
from marginqp.data.kernels import RBF, Polynomial
from marginqp.data.sample import Sample
from marginqp.problem.composite import Composite
from marginqp.results.certificate import Certificate, Check
from marginqp.results.solution import Solution, Status
from marginqp.results.witness import HullWitness

_MAX_CELLS = 25_000_000
_MAX_EXACT_CELLS = 300_000
_MAX_KERNEL_ROWS = 3000
_EXACT_SECONDS = 20.0
#: A floating-point residual above this is real, and not worth an exact attempt.
_CLEARLY_APART = 1e-9


def not_separable(sample: Sample, problem: Composite, tol: float, deadline: float) -> Solution | None:
    """The verdict `not_separable` with its witness, or None if no witness was found and confirmed."""
    sample = replace(sample, intercept=bool(len(problem.cost)))  # a declaration may do without b
    weights, exact = _contradiction(sample), True
    if weights is None and sample.linear:
        weights = _linear_witness(sample, deadline)
    elif weights is None and not isinstance(sample.kernel, RBF):  # RBF separates any distinct points
        weights, exact = _kernel_witness(sample, deadline), sample.gram is None
    if weights is None:
        return None
    point = None
    if sample.linear:
        point = sample.user_point((weights * (sample.y > 0) * sample.intercept) @ sample.X)
    note = "exact weights exist on these rows" if exact else "the hulls meet within the kernel's rounding"
    bound = problem.reported(math.inf)
    return Solution(
        status=Status.NOT_SEPARABLE,
        certificate=Certificate(bound, bound, {"witness": Check(0.0, 1.0, tol, note=note)}),
        sample=sample,
        message="No hyperplane separates the classes. Use a soft margin (a finite C), or a richer kernel.",
        witness=HullWitness(sample.spread(weights), point, exact),
    )


def _contradiction(sample: Sample) -> Vector | None:
    """One point with both labels."""
    first = first_equal_row(sample.X if sample.gram is None else sample.gram)
    clashes = np.flatnonzero(sample.y[first] != sample.y)
    if not len(clashes):
        return None
    weights = np.zeros(sample.n)
    weights[[clashes[0], first[clashes[0]]]] = 1.0 if sample.intercept else 0.5
    return weights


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

    def nearest(self, deadline: float) -> tuple[Index, Vector, float] | None:
        """Rows, their weights (some 0) and the distance left, growing a small pool of rows as needed."""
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
            pulls = self.signed @ (features / self.units) + sums @ self.sums
            pulls[pool] = 0
            entering = np.argsort(-pulls)[: min(batch, int((pulls > 0).sum()))]
            if distance < 100 * EPS or not len(entering):
                return pool, weights, distance
            pool = np.concatenate([pool, entering])
        return None


def _linear_witness(sample: Sample, deadline: float) -> Vector | None:
    system = HullSystem(sample.X, sample.y, sample.intercept)
    found = system.nearest(deadline)
    if found is None or found[2] > _CLEARLY_APART:
        return None
    pool, weights, _ = found
    support = pool[weights > 0]
    if _has_positive_solution(system.columns(support), system.target, weights[weights > 0]):
        return _on_all_rows(sample, pool, weights)
    from marginqp.certify.exact_hull import rational_matrix

    # The support alone is nearly always enough, and far cheaper to convert.
    spare = np.setdiff1d(np.arange(sample.n), support)
    spare = spare[:: 1 + len(spare) * len(system.target) // _MAX_EXACT_CELLS]
    for rows in (support, np.concatenate([support, spare])):
        columns = rational_matrix(system.columns(rows).T).tolist()
        if (exact := _exact_weights(columns, system.target, len(support), deadline)) is not None:
            return _on_all_rows(sample, rows, exact)
    return None


def _has_positive_solution(A: Dense, target: Vector, x: Vector) -> bool:
    """Whether a square system provably has an exact solution near x, by a bound on all rounding errors."""
    used = A.any(axis=1) | (target != 0)
    A, target = A[used], target[used]
    if A.shape[0] != A.shape[1]:
        return False
    inverse = np.linalg.pinv(A)
    rounding = 2 * (len(A) + 2) * EPS
    defect = np.abs(np.eye(len(A)) - inverse @ A) + rounding * np.abs(inverse) @ np.abs(A)
    residual = np.abs(target - A @ x) + rounding * (np.abs(A) @ x + target)
    return bool(defect.sum(axis=1).max() < 0.25 and 2 * (np.abs(inverse) @ residual).max() < x.min())


def _exact_weights(columns: list[list[Any]], target: Vector, start: int, deadline: float) -> Vector | None:
    from marginqp.certify.exact_hull import nearest_in_cone

    deadline = min(deadline, time.perf_counter() + _EXACT_SECONDS)
    found = nearest_in_cone(columns, [int(value) for value in target], range(start), deadline)
    if found is None or any(found[1]):
        return None
    return np.array([float(found[0].get(j, 0)) for j in range(len(columns))])


def _kernel_witness(sample: Sample, deadline: float) -> Vector | None:
    rows = np.arange(sample.n)
    if sample.gram is None:  # a witness among some rows is a witness for all
        rows = rows[:: 1 + sample.n // _MAX_KERNEL_ROWS]
    K = sample.kernel(sample.X[rows], sample.X[rows]) if sample.gram is None else sample.gram
    y = sample.y[rows]
    features, spanning = gram_factor(K)
    centred = features - features.mean(axis=0) if sample.intercept else features
    found = HullSystem(centred, y, sample.intercept).nearest(deadline)
    if found is None or found[2] > _CLEARLY_APART:
        return None
    pool, weights, _ = found
    if sample.gram is not None:
        # The factor stands for K only if its rank is plain, and rounding is slight against the spread.
        rounding, spread = EPS * K.diagonal().max(), squared_norms(centred).max()
        plain = features[spanning].diagonal().min(initial=np.inf) ** 2 > 1e4 * rounding
        return _on_all_rows(sample, pool, weights) if plain and rounding <= 1e-12 * spread else None
    assert isinstance(sample.kernel, Polynomial)
    count = int((weights > 0).sum())
    rows = rows[pool[np.argsort(-weights)][: 2 * count + 8]]
    columns = _polynomial_columns(sample, sample.kernel, rows)
    target = np.concatenate([np.zeros(len(rows)), np.ones(len(columns[0]) - len(rows))])
    exact = _exact_weights(columns, target, count, deadline)
    return None if exact is None else _on_all_rows(sample, rows, exact)


def _polynomial_columns(sample: Sample, kernel: Polynomial, rows: Index) -> list[list[Any]]:
    """A positive semidefinite K has K c = 0 exactly when the features cancel, so its rows stand for them."""
    from marginqp.certify.exact_hull import rational_matrix

    points = rational_matrix(dense(sample.X[rows]))
    gamma, coef0 = rational_matrix(np.array([[kernel.gamma, kernel.coef0]])).entries()
    return [
        [int(sign) * (gamma * product + coef0) ** kernel.degree for product in products]
        + ([int(sign > 0), int(sign < 0)] if sample.intercept else [1])
        for sign, products in zip(sample.y[rows], (points * points.transpose()).tolist(), strict=True)
    ]


def _on_all_rows(sample: Sample, rows: Index, weights: Vector) -> Vector:
    full = np.zeros(sample.n)
    full[rows] = weights
    return full
