"""One problem for each pair of classes, and the answers joined again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.multiclass import OneVsOneClassifier

from marginqp.core.arrays import Dense, Index, Vector, first_equal_row, is_dense
from marginqp.data.kernels import Precomputed
from marginqp.results.certificate import Certificate
from marginqp.results.solution import Solution
from marginqp.sklearn.certificates import renumbered


@dataclass(frozen=True, eq=False)
class PairFit:
    """What is kept of one solution: none of its data. The later class is the positive one.

    f(x) = offset + w.(x - origin), or with a kernel offset + sum_j factors_j K(x, X[support_j]).
    """

    support: Index
    factors: Vector
    w: Vector | None
    origin: Vector
    offset: float
    b: float
    logistic: bool
    iterations: int
    certificate: Certificate
    #: Why the answer is not certified, if it is not.
    doubt: str

    @classmethod
    def of(cls, solution: Solution, rows: Index) -> Self:
        """`rows` numbers the solution's rows in the estimator's X."""
        classifier = solution.classifier
        assert classifier is not None and solution.b is not None
        support, factors = _expansion(solution)
        return cls(
            rows[support],
            factors,
            solution.w if solution.sample.linear else None,
            classifier.origin,
            classifier.offset,
            solution.b,
            solution.composite is not None and solution.composite.logistic,
            max(solution.iterations or 1, 1),
            renumbered(solution.certificate, rows),
            "" if solution.status.certified else solution.message or solution.certificate.summary(),
        )


def _expansion(solution: Solution) -> tuple[Index, Vector]:
    """The rows that carry the classifier, and their factors: alpha_i y_i, where there is an alpha."""
    sample, classifier, support = solution.sample, solution.classifier, solution.support
    assert classifier is not None
    if sample.linear:
        if solution.alpha is None or support is None:
            return np.empty(0, dtype=np.intp), np.empty(0)
        return support, (solution.alpha * sample.data.signs)[support]
    factors = classifier.coefficients
    if isinstance(sample.kernel, Precomputed):
        return np.flatnonzero(factors), factors[factors != 0]
    if solution.composite is not None and support is not None and len(support) == len(factors):
        return support, factors
    # A declaration over kernel features has its own expansion, on the rows that span those features.
    both: list[Any] = [sample.X, classifier.points]
    first = first_equal_row(np.vstack(both) if is_dense(sample.X) else sp.vstack(both, format="csr"))
    totals = np.bincount(first[sample.n :], factors, sample.n)
    return sample.rows[totals != 0], totals[totals != 0]


class _OnRows(BaseEstimator):
    """Is handed row numbers as its X, so that weights follow the rows and nothing is copied twice."""

    def __init__(self, fit_rows: Callable[[Index], PairFit]) -> None:
        self.fit_rows = fit_rows

    def fit(self, X: Any, y: Any) -> Self:
        self.fit_ = self.fit_rows(X[:, 0])
        return self


def fit_pairs(fit_rows: Callable[[Index], PairFit], rows: Index, codes: Index, count: int) -> list[PairFit]:
    """One fit for each pair among `count` classes. `codes` is the class of each of `rows`."""
    if count == 2:
        return [fit_rows(rows)]
    reduction = OneVsOneClassifier(_OnRows(fit_rows), n_jobs=1).fit(rows[:, None], codes)
    return [estimator.fit_ for estimator in reduction.estimators_]


def pack(fits: Sequence[PairFit], codes: Index, count: int) -> tuple[Index, Dense]:
    """The support rows grouped by class, and their factors in LIBSVM's layout.

    The factor of a row of class i in its problem against class j is in line j, or j - 1 if j > i.
    """
    used = np.unique(np.concatenate([fit.support for fit in fits]))
    support = used[np.argsort(codes[used], kind="stable")]
    position = np.empty(len(codes), dtype=np.intp)
    position[support] = np.arange(len(support))
    packed = np.zeros((count - 1, len(support)))
    for (i, j), fit in zip(combinations(range(count), 2), fits, strict=True):
        packed[np.where(codes[fit.support] == i, j - 1, i), position[fit.support]] = fit.factors
    return support, packed


def pair_sums(K: Any, packed: Dense, sizes: Any) -> Dense:
    """For each pair, the sum of factors times the kernel values `K` against the support rows."""
    edges = np.concatenate([[0], np.cumsum(sizes)])
    by_class = np.stack([K[:, a:b] @ packed[:, a:b].T for a, b in pairwise(edges)])
    i, j = np.triu_indices(len(sizes), 1)
    return (by_class[i, :, j - 1] + by_class[j, :, i]).T


def votes(scores: Dense, count: int) -> tuple[Dense, Dense]:
    """Each class's wins, and a lean in (-1/3, 1/3) that orders classes with as many wins, as in SVC.

    A pair's score is positive for its first class.
    """
    wins, confidence = np.zeros((2, len(scores), count))
    for i, later in enumerate(np.split(scores, np.cumsum(range(count - 1, 1, -1)), axis=1)):
        wins[:, i] += (later > 0).sum(axis=1)
        wins[:, i + 1 :] += later <= 0
        confidence[:, i] += later.sum(axis=1)
        confidence[:, i + 1 :] -= later
    return wins, confidence / (3 * (np.abs(confidence) + 1))


def coupled(scores: Dense, count: int) -> Dense:
    """Class probabilities from the log-odds of each pair, by the second method of Wu, Lin and Weng (2004).

    With r_ij = P(i | i or j), it minimises sum (r_ji p_i - r_ij p_j)^2 subject to sum p = 1.
    """
    i, j = np.triu_indices(count, 1)
    diagonal, parts = np.arange(count), []
    for part in np.array_split(scores, 1 + len(scores) * count**2 // 2**22):
        r = np.zeros((len(part), count, count))
        r[:, i, j], r[:, j, i] = expit(part), expit(-part)
        system = np.ones((len(part), count + 1, count + 1))
        system[:, :count, :count] = -r * r.transpose(0, 2, 1)
        system[:, diagonal, diagonal] = (r**2).sum(axis=1)
        system[:, count, count] = 0
        parts.append(np.linalg.solve(system, np.eye(count + 1)[count])[:, :count])
    return np.clip(np.vstack(parts), np.finfo(float).tiny, 1)
