"""An active-set method on a program's dual, in rational arithmetic. It proposes; `bounds` judges.

A basis is a set of terms whose rows (v_k, scalars_k) are independent, and whose `scalars` span all of theta.
Its KKT system is then regular. On an LP that is the simplex method, and Bland's rule ends a stall.
"""

import time
from collections.abc import Sequence
from typing import Any

from flint import fmpq_mat

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, Scaled, Sparse
from marginqp.certify.exact.general.problem import ProgramOnData, RationalTerm, combined, dot
from marginqp.certify.exact.pivots import (
    MOST_TIDIED,
    GaveUpError,
    UnboundedError,
    independent_columns,
    require_small,
)
from marginqp.core.progress import report

#: Steps of length 0 in a row, after which the first term that can enter is taken in place of the best.
_STALLED = 30
#: A system of many scalars is mostly zeros, and costs far less than a dense one.
_MOST_SCALARS = 1000


class InfeasibleError(Exception):
    """No multipliers meet the equalities. Along `theta` the primal falls for ever."""

    def __init__(self, theta: list[Rational]) -> None:
        self.theta = theta


def _matrix(vectors: Sequence[Sparse], columns: Sequence[int]) -> Any:
    return fmpq_mat(len(vectors), len(columns), [vector.get(j, 0) for vector in vectors for j in columns])


def _independent(rows: Any) -> list[int]:
    """The first rows that span a matrix's."""
    return independent_columns(rows.transpose().numer_denom()[0])


def _can_follow(term: RationalTerm, a: Rational, slope: Rational) -> bool:
    """Whether the multiplier is free to move the way of the slope."""
    end = term.upper if slope > 0 else term.lower
    return end is None or a != end


class Pivoting:
    def __init__(
        self,
        problem: ProgramOnData,
        terms: list[RationalTerm],
        cost: list[Rational],
        start: list[Rational],
        time_limit: float,
    ) -> None:
        """`start` is in the box. The terms have no curves, and hold w only if it has its ridge."""
        self.problem, self.cost, self.count, self.scalars = problem, cost, len(terms), range(len(cost))
        self.time_limit, self.deadline = time_limit, time.perf_counter() + time_limit
        if len(cost) > _MOST_SCALARS:
            raise GaveUpError(f"there are {len(cost):,} free scalars, and the limit is {_MOST_SCALARS:,}")
        # Terms that are 0 everywhere complete a basis where the others do not span theta.
        self.terms = terms + [RationalTerm(ZERO, {}, {}, {j: ONE}, ZERO, ZERO) for j in self.scalars]
        self.a = start + [ZERO] * len(cost)
        self.basis: list[int] = []
        #: The last multipliers that satisfied the equalities, or None.
        self.feasible: list[Rational] | None = None
        self._vectors: dict[int, Any] = {}

    def make_feasible(self, order: list[int]) -> None:
        """Phase one: a new term carries what the equalities lack, and is driven from 1 to 0.

        `order` lists the terms from the likeliest to be in the final basis.
        """
        totals = ((-a, term.scalars) for a, term in zip(self.a, self.terms, strict=True))
        if lacking := combined([(1, dict(enumerate(self.cost))), *totals]):
            terms, self.basis = self.terms, []
            self.terms = [RationalTerm(ZERO, {}, {}, term.scalars, term.lower, term.upper) for term in terms]
            self.terms.append(RationalTerm(-ONE, {}, {}, lacking, ZERO, ONE))
            self.a.append(ONE)
            self._span_scalars(order)
            theta = self._descend(until_zero=len(terms))
            if self.a.pop():
                raise InfeasibleError(theta)
            self.terms = terms
        self._vectors, self.feasible = {}, self.a[: self.count]

    def optimum(self, order: list[int]) -> tuple[list[Rational], list[Rational]]:
        """Phase two: the optimal multipliers and theta."""
        inside = [k for k in order if self.terms[k].inside(self.a[k])]
        kinked = [k for k in inside if not self.terms[k].ridge][: 2 * _MOST_SCALARS]
        rows = _matrix([self.terms[k].scalars for k in kinked], self.scalars)
        if holding := [k for k in kinked if self.terms[k].rows or self.terms[k].features]:
            if self.problem.space.error:  # definite, so every one will be in the basis
                require_small(len(holding), self._gram(holding[:1], holding[:1])[0, 0].height_bits())
            rows = self._gram(kinked, kinked) + rows * rows.transpose()
        self.basis = [kinked[k] for k in _independent(rows)] + [k for k in inside if self.terms[k].ridge]
        self._span_scalars(order)
        theta = self._descend()
        # Multipliers that are not unique still hold a solver's digits. Moving them changes nothing else.
        left = [k for k in kinked if self.terms[k].inside(self.a[k]) and k not in self.basis]
        if len(left) <= MOST_TIDIED:
            for k in left:
                self._tidy(k)
        return self.a[: self.count], theta

    def _span_scalars(self, order: list[int]) -> None:
        """Add terms to the basis until it spans theta."""
        taken, others = set(self.basis), order[: len(self.basis) + 4 * len(self.cost) + 64]
        listed = [*self.basis, *others, *range(self.count, self.count + len(self.cost))]
        chosen = _independent(_matrix([self.terms[k].scalars for k in listed], self.scalars))
        self.basis += [listed[k] for k in chosen if listed[k] not in taken]

    def _descend(self, until_zero: int | None = None) -> list[Rational]:
        """Pivot to the optimum, or until the multiplier `until_zero` is 0. Returns theta."""
        pivots = stalled = 0
        while True:
            theta, slopes = self._settle()
            if until_zero is not None and not self.a[until_zero]:
                return theta
            basic = set(self.basis)
            triples = enumerate(zip(slopes, self.terms, self.a, strict=True))
            able = [
                k
                for k, (slope, term, a) in triples
                if slope and k not in basic and _can_follow(term, a, slope)
            ]
            if not able:
                return theta
            k = able[0] if stalled > _STALLED else max(able, key=lambda k: abs(slopes[k]))
            step, curvature = self._edge(k, 1 if slopes[k] > 0 else -1)
            length, blocking = self._room(step, abs(slopes[k]) / curvature if curvature else None)
            if length is None:
                raise UnboundedError(step)
            self._move(step, length, k, blocking)
            stalled, pivots = 0 if length else stalled + 1, pivots + 1
            report(f"Proving: exact pivot {pivots:,}")

    def _tidy(self, k: int) -> None:
        """Move a multiplier toward 0, if that leaves the objective as it is."""
        step, curvature = self._edge(k, -1 if self.a[k] > 0 else 1)
        if not curvature:
            length, blocking = self._room(step, abs(self.a[k]))
            self._move(step, length, k, k if blocking is None else blocking)

    def _gains(self, terms: Sequence[int]) -> list[Rational]:
        """The dual objective's slope in some multipliers."""
        w = self.problem.direction(zip(self.a, self.terms, strict=True))
        chosen = [self.terms[k] for k in terms]
        products = self.problem.products(w, chosen) if w.integers else [ZERO] * len(chosen)
        return [
            t.level - product - t.ridge * self.a[k]
            for k, t, product in zip(terms, chosen, products, strict=True)
        ]

    def _settle(self) -> tuple[list[Rational], list[Rational]]:
        """Newton steps in the basis, which terms leave at their bounds. Returns theta and the slopes."""
        while True:
            changes, theta = self._solve(self._gains(self.basis), {})
            step = dict(zip(self.basis, changes, strict=True))
            length, blocking = self._room(step, ONE)
            self._move(step, length, None, blocking)
            if blocking is None:
                gains = self._gains(range(len(self.terms)))
                return theta, [
                    gain - dot(term.scalars, theta) for gain, term in zip(gains, self.terms, strict=True)
                ]

    def _edge(self, k: int, sign: int) -> tuple[Sparse, Rational]:
        """The step for a unit of one multiplier, with the basis kept stationary, and its curvature."""
        term = self.terms[k]
        *shared, own = self._gram([*self.basis, k], [k]).entries()
        changes, theta = self._solve(shared, term.scalars)
        explained = sum(x * z for x, z in zip(changes, shared, strict=True)) + dot(term.scalars, theta)
        step = {i: -sign * change for i, change in zip(self.basis, changes, strict=True)} | {k: sign * ONE}
        return step, own + term.ridge - explained

    def _room(self, step: Sparse, longest: Rational | None) -> tuple[Rational | None, int | None]:
        """How far the multipliers can go, and the first term that stops them short of `longest`."""
        ends = ((k, self.terms[k].upper if x > 0 else self.terms[k].lower, x) for k, x in step.items() if x)
        stop = min((((end - self.a[k]) / x, k) for k, end, x in ends if end is not None), default=None)
        return (longest, None) if stop is None or (longest is not None and longest <= stop[0]) else stop

    def _move(self, step: Sparse, length: Rational, entering: int | None, leaving: int | None) -> None:
        for k, change in step.items():
            self.a[k] += length * change
        self.basis = [k for k in (*self.basis, entering) if k is not None and k != leaving]
        if self.feasible is not None:
            self.feasible = self.a[: self.count]

    def _vector(self, k: int) -> Any:
        """v_k's coordinates, or with a kernel its products with every row."""
        if k not in self._vectors:
            term, space = self.terms[k], self.problem.space
            if self.problem.program.kernel.linear:
                self._vectors[k] = self.problem.direction([(ONE, term)]).rationals()
            else:
                self._vectors[k] = space.scores(Scaled.of(term.rows))[:2]
        return self._vectors[k]

    def _gram(self, first: Sequence[int], second: Sequence[int]) -> Any:
        if not self.problem.program.kernel.linear:
            columns = list(map(self._vector, second))
            cells = [unit * dot(self.terms[k].rows, scores) for k in first for scores, unit in columns]
            return fmpq_mat(len(first), len(second), cells)
        left, right = list(map(self._vector, first)), list(map(self._vector, second))
        used = list({j for vector in right for j in vector})
        return _matrix(left, used) * _matrix(right, used).transpose()

    def _solve(self, gains: list[Rational], totals: Sparse) -> tuple[list[Rational], list[Rational]]:
        """x and theta with (Gram + ridge) x + E theta = gains and E'x = totals, over the basis."""
        if time.perf_counter() > self.deadline:
            raise GaveUpError(f"the time limit of {self.time_limit:g} s was reached")
        basis, size = self.basis, len(self.basis)
        if not size:
            return [], []
        terms = [self.terms[k] for k in basis]
        E = _matrix([term.scalars for term in terms], self.scalars)
        right = [totals.get(j, ZERO) for j in self.scalars]
        if size == len(right):  # a vertex
            x = E.transpose().solve(_column(right)) if totals else fmpq_mat(size, 1)
            moved = [k for k, change in zip(basis, x.entries(), strict=True) if change]
            products = (self._gram(basis, moved) * _column(list(filter(None, x.entries())))).entries()
            left = [
                g - product - t.ridge * change
                for g, product, t, change in zip(gains, products, terms, x.entries(), strict=True)
            ]
            return x.entries(), E.solve(_column(left)).entries()
        if self.problem.program.kernel.linear:
            used = list({j for k in basis for j in self._vector(k)})
            if len(used) < sum(bool(term.ridge) for term in terms):
                return self._solve_for_w(_matrix(list(map(self._vector, basis)), used), E, gains, right)
        require_small(size - len(right), self._gram(basis[:1], basis[:1])[0, 0].height_bits())
        block = self._gram(basis, basis)
        for k, term in enumerate(terms):
            block[k, k] += term.ridge
        solved = _bordered(block, E).solve(_column(gains + right)).entries()
        return solved[:size], solved[size:]

    def _solve_for_w(self, V: Any, E: Any, gains: list[Rational], right: list[Rational]) -> Any:
        """The same, with z = (V'x, theta) as the unknowns in place of the many x that have a ridge."""
        width, ridges = V.ncols(), [self.terms[k].ridge for k in self.basis]
        rows = [v + e for v, e in zip(V.tolist(), E.tolist(), strict=True)]
        curved, kinked = (
            [k for k, ridge in enumerate(ridges) if bool(ridge) is kind] for kind in (True, False)
        )
        M, scaled = (
            fmpq_mat([rows[k] for k in curved]),
            fmpq_mat([[x / ridges[k] for x in rows[k]] for k in curved]),
        )
        block = M.transpose() * scaled
        for j in range(width):
            block[j, j] += 1
        require_small(block.nrows() + len(kinked), block[0, 0].height_bits())
        products = scaled.transpose() * _column([gains[k] for k in curved]) - _column([ZERO] * width + right)
        border = fmpq_mat(len(kinked), block.nrows(), [x for k in kinked for x in rows[k]]).transpose()
        solved = (
            _bordered(block, border).solve(_column(products.entries() + [gains[k] for k in kinked])).entries()
        )
        z = solved[: block.nrows()]
        x = {k: -value for k, value in zip(kinked, solved[len(z) :], strict=True)}
        x |= {
            k: (gains[k] - used) / ridges[k]
            for k, used in zip(curved, (M * _column(z)).entries(), strict=True)
        }
        return [x[k] for k in range(len(ridges))], z[width:]


def _column(values: list[Rational]) -> Any:
    return fmpq_mat(len(values), 1, values)


def _bordered(block: Any, border: Any) -> Any:
    if not (count := border.ncols()):
        return block
    top = [left + right for left, right in zip(block.tolist(), border.tolist(), strict=True)]
    return fmpq_mat(top + [row + [0] * count for row in border.transpose().tolist()])
