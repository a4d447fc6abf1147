"""One problem for each pair of classes, and the answers joined again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, combinations, pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from marginqp.core.arrays import Dense, Index, Vector, first_equal_row, is_dense
from marginqp.data.kernels import Precomputed
from marginqp.data.scaling import plus_dot
from marginqp.results.certificate import Certificate
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution
from marginqp.sklearn.certificates import renumbered
from marginqp.solving.batch import Answers, Problems

#: About the most rows of pairs that are held at once. All the pairs could fill the memory.
_MOST_ROWS = 2**21
#: Entries of the linear systems for probabilities that are held at once, which is 32 MB.
_BATCH_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Fits:
    """What is kept of some solutions: none of their data. The later class is the positive one.

    f(x) = offset + w.(x - origin), or with a kernel offset + sum_j coefficients_j K(x, X[support_j]).
    """

    #: For each support row of each problem: the problem's number, the row, and its coefficient.
    problem: Index
    support: Index
    coefficients: Vector
    origin: Vector
    #: These have an entry for each problem.
    w: Dense | None
    offsets: Vector
    b: Vector
    iterations: Index
    certificates: Sequence[Certificate]
    logistic: bool
    #: For each problem whose answer is not certified, why not.
    uncertified: dict[int, str]
    #: For each problem whose f holds further points besides the support rows, all of f.
    with_further_points: dict[int, Classifier] = field(default_factory=dict)

    @classmethod
    def of(cls, solution: Solution, rows: Index) -> Self:
        """`rows` numbers the solution's rows in the estimator's X."""
        classifier = solution.classifier
        assert classifier is not None and solution.b is not None
        support, coefficients = _expansion(solution)
        return cls(
            np.zeros(len(support), dtype=np.intp),
            rows[support],
            coefficients,
            classifier.origin,
            np.array([solution.w]) if solution.sample.linear else None,
            np.array([classifier.offset]),
            np.array([solution.b]),
            np.array([max(solution.iterations or 1, 1)]),
            [renumbered(solution.certificate, rows)],
            solution.composite is not None and solution.composite.logistic,
            {} if solution.status.certified else {0: solution.message or solution.certificate.summary()},
            {0: classifier} if solution.further_points else {},
        )

    @classmethod
    def of_answers(cls, answers: Answers, problems: Problems, origin: Vector, linear: bool) -> Self:
        """Over points that were measured from `origin`."""
        used, b = answers.factors.nonzero()[0], answers.b
        if linear and origin.any():
            b = np.array([plus_dot(offset, -w, origin) for offset, w in zip(b, answers.w, strict=True)])
        return cls(
            problems.edges.searchsorted(used, side="right") - 1,
            problems.rows[used],
            answers.factors[used],
            origin,
            answers.w if linear else None,
            answers.b,
            b,
            np.maximum(answers.steps, 1),
            answers.certificates,
            False,
            {},
        )

    def only(self, number: int) -> Self:
        """One problem's, if it is certified."""
        own, entry = slice(*self.problem.searchsorted([number, number + 1])), slice(number, number + 1)
        return replace(
            self,
            problem=self.problem[own] - number,
            support=self.support[own],
            coefficients=self.coefficients[own],
            w=None if self.w is None else self.w[entry],
            **{name: getattr(self, name)[entry] for name in ("offsets", "b", "iterations", "certificates")},
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        numbered = list(zip(accumulate((len(part.b) for part in parts), initial=0), parts, strict=False))
        origin, linear = parts[0].origin, parts[0].w is not None
        return replace(
            parts[0],
            problem=np.concatenate([first + part.problem for first, part in numbered]),
            **{  # type: ignore[arg-type]
                name: np.concatenate([getattr(part, name) for part in parts])
                for name in ("support", "coefficients", "b", "iterations", *["w"] * linear)
            },
            offsets=np.concatenate(
                [p.offsets + (0.0 if p.w is None else p.w @ (origin - p.origin)) for p in parts]
            ),
            certificates=[certificate for part in parts for certificate in part.certificates],
            uncertified={
                first + number: reason
                for first, part in numbered
                for number, reason in part.uncertified.items()
            },
            with_further_points={
                first + number: f
                for first, part in numbered
                for number, f in part.with_further_points.items()
            },
        )


def _expansion(solution: Solution) -> tuple[Index, Vector]:
    """The rows that carry the classifier, and their coefficients: alpha_i y_i, where there is an alpha."""
    sample, classifier, support = solution.sample, solution.classifier, solution.support
    assert classifier is not None
    if sample.linear or solution.further_points:
        if solution.alpha is None or support is None:
            return np.empty(0, dtype=np.intp), np.empty(0)
        return support, (solution.alpha * sample.data.signs)[support]
    coefficients = classifier.coefficients
    if isinstance(sample.kernel, Precomputed):
        return np.flatnonzero(coefficients), coefficients[coefficients != 0]
    if solution.composite is not None and support is not None and len(support) == len(coefficients):
        return support, coefficients
    # A declaration over kernel features has its own expansion, on the rows that span those features.
    both: list[Any] = [sample.X, classifier.points]
    first = first_equal_row(np.vstack(both) if is_dense(sample.X) else sp.vstack(both, format="csr"))
    totals = np.bincount(first[sample.n :], coefficients, sample.n)
    return sample.rows[totals != 0], totals[totals != 0]


@cache
def pair_classes(count: int) -> tuple[Index, Index]:
    """The first and the second class of each pair."""
    return np.triu_indices(count, 1)


def pair_rows(codes: Index, count: int) -> Iterator[tuple[Index, Index, Vector]]:
    """The rows of the pairs end to end, where each pair starts, and the rows' signs; some pairs at a time.

    `codes` is the class of each row, or -1 for a row that is left out.
    """
    members = [(codes == code).nonzero()[0] for code in range(count)]
    parts, edges, seconds = [], [0], []
    for i, j in combinations(range(count), 2):
        parts.append(np.concatenate([members[i], members[j]]))
        parts[-1].sort()
        edges.append(edges[-1] + len(parts[-1]))
        seconds.append(j)
        if edges[-1] > _MOST_ROWS or i == count - 2:
            rows, starts = np.concatenate(parts), np.array(edges)
            yield rows, starts, 2.0 * (codes[rows] == np.array(seconds).repeat(starts[1:] - starts[:-1])) - 1
            parts, edges, seconds = [], [0], []


def libsvm_layout(fits: Fits, codes: Index, count: int) -> tuple[Index, Dense]:
    """The support rows grouped by class, and their coefficients in LIBSVM's layout.

    The coefficient of a row of class i in its problem against class j is in row j, or j - 1 if j > i.
    """
    used = np.bincount(fits.support, minlength=1).nonzero()[0]
    support = used[codes[used].argsort(kind="stable")]
    position = np.empty(len(codes), dtype=np.intp)
    position[support] = np.arange(len(support))
    dual_coef, (i, j) = (
        np.zeros((count - 1, len(support))),
        (each[fits.problem] for each in pair_classes(count)),
    )
    dual_coef[np.where(codes[fits.support] == i, j - 1, i), position[fits.support]] = fits.coefficients
    return support, dual_coef


def pair_sums(K: Any, dual_coef: Dense, sizes: Any) -> Dense:
    """For each pair, the sum of coefficients times the kernel values `K` against the support rows."""
    edges = np.concatenate([[0], np.cumsum(sizes)])
    by_class = np.stack([K[:, a:b] @ dual_coef[:, a:b].T for a, b in pairwise(edges)])
    i, j = pair_classes(len(sizes))
    return (by_class[i, :, j - 1] + by_class[j, :, i]).T


def votes(scores: Dense, count: int) -> tuple[Dense, Dense]:
    """Each class's wins, and a tie-break in (-1/3, 1/3) that orders classes with as many wins, as in SVC.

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
    i, j = pair_classes(count)
    diagonal, parts = np.arange(count), []
    for part in np.array_split(scores, 1 + len(scores) * count**2 // _BATCH_ENTRIES):
        r = np.zeros((len(part), count, count))
        r[:, i, j], r[:, j, i] = expit(part), expit(-part)
        system = np.ones((len(part), count + 1, count + 1))
        system[:, :count, :count] = -r * r.transpose(0, 2, 1)
        system[:, diagonal, diagonal] = (r**2).sum(axis=1)
        system[:, count, count] = 0
        parts.append(np.linalg.solve(system, np.eye(count + 1)[count])[:, :count])
    return np.clip(np.vstack(parts), np.finfo(float).tiny, 1)
