"""An active-set method on the dual, in rational arithmetic. It proposes a point; `bounds` judges it.

    minimise c'Kc / 2 - y.c  subject to  low <= c <= high,  sum_i c_i = 0

The basis holds rows that are on the margin, strictly inside the box and affinely independent. So each pivot
lowers the objective, no basis returns, and degenerate problems need no rule against cycling.
"""

import time
from itertools import compress
from typing import Any

from flint import fmpq, fmpz_mat

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, Scaled, Sparse
from marginqp.certify.exact.pivots import (
    MOST_TIDIED,
    GaveUpError,
    UnboundedError,
    independent_columns,
    most_rows,
    require_small,
)
from marginqp.certify.exact.textbook.problem import TextbookOnData
from marginqp.core.progress import report


class TextbookPivoting:
    def __init__(self, problem: TextbookOnData, start: Sparse, time_limit: float) -> None:
        """`start` is feasible."""
        self.problem, self.space, self.c = problem, problem.space, dict(start)
        self.intercept = problem.statement.intercept
        self.time_limit, self.deadline = time_limit, time.perf_counter() + time_limit
        self.basis: list[int] = []
        #: The basis rows' Gram matrix.
        self.block: list[list[Any]] = []
        self.can_rise = [True if high is None else high > 0 for high in problem.high]
        self.can_fall = [True if low is None else low < 0 for low in problem.low]
        for i, value in start.items():
            self._set(i, value)

    def optimum(self) -> Sparse:
        """The optimal c. Raises `UnboundedError` with a ray, or `GaveUpError` at a limit."""
        others = self._choose_basis()
        if others and self.problem.statement.hard:
            self._try_ray(others[0])
        self._reach_margin()
        pivots = 0
        while (violation := self._worst_row()) is not None:
            self._enter(*violation)
            pivots += 1
            report(f"Proving: exact pivot {pivots:,}")
        # Rows left inside the box still hold a solver's digits. Moving them changes nothing else.
        if len(left := [i for i in self.c if self._inside(i) and i not in self.basis]) <= MOST_TIDIED:
            for i in left:
                self._enter(i, -self.problem.y[i], ZERO)
        return self.c

    def _choose_basis(self) -> list[int]:
        """Independent rows of the start, those with most room first. Returns the rest."""
        caps = self.problem.caps

        def room(i: int) -> Rational:
            return abs(self.c[i]) if caps[i] is None else min(abs(self.c[i]), caps[i] - abs(self.c[i]))

        inside = sorted(filter(self._inside, self.c), key=room, reverse=True)
        if not inside:
            return []
        bits = self.space.gram(inside[:1], inside[:1])[0][0].bit_length()
        if self.space.error:  # definite, so every row will be in the basis
            require_small(len(inside), bits)
        inside = inside[: 2 * most_rows(bits)]  # pivots bring in any others that are needed
        gram = self.space.gram(inside, inside)
        # Adding 1 to the Gram matrix makes independence affine independence.
        affine = [[value + 1 for value in row] for row in gram] if self.intercept else gram
        chosen = independent_columns(fmpz_mat(affine))
        self.basis = [inside[k] for k in chosen]
        self.block = [[gram[k][m] for m in chosen] for k in chosen]
        return [i for i in inside if i not in self.basis]

    def _try_ray(self, entering: int) -> None:
        """A start that is a witness up to rounding has the exact one as its only dependency."""
        step, curvature, _ = self._edge(entering, self.problem.y[entering])
        if not curvature and self._room(step) is None:
            raise UnboundedError(step)

    def _reach_margin(self) -> None:
        """Newton steps that put the basis on the margin, dropping the rows that meet a bound first."""
        while self.basis:
            intercepts, denominator = self._margin_intercepts()
            solved = self._solve([intercepts[i] for i in self.basis], 0)
            unit = self.space.unit * denominator
            step = {i: value / unit for i, value in zip(self.basis, solved, strict=False)}
            room = self._room(step)
            self._move(step, ONE if room is None else min(room, ONE))
            if room is None or room >= 1:
                return

    def _margin_intercepts(self) -> tuple[list[int], int]:
        """For each row the b that would put it on the margin, over one denominator."""
        scores, factor, _ = self.space.scores(self.space.direction(Scaled.of(self.c)))
        slope, denominator = int(factor.p), int(factor.q)
        return [y * denominator - slope * s for y, s in zip(self.problem.y, scores, strict=True)], denominator

    def _worst_row(self) -> tuple[int, int, Rational] | None:
        """The row that breaks its KKT condition most, the way its c should go, and the rate of gain."""
        intercepts, denominator = self._margin_intercepts()
        rows, intercept_of = range(self.problem.n), intercepts.__getitem__
        rising = max(compress(rows, self.can_rise), key=intercept_of, default=None)
        falling = min(compress(rows, self.can_fall), key=intercept_of, default=None)
        if self.intercept and not self.basis:  # b is free, and c can only move in pairs
            assert rising is not None and falling is not None
            if intercepts[rising] <= intercepts[falling]:
                return None
            self.basis, self.block = [falling], self.space.gram([falling], [falling])
            return rising, 1, fmpq(intercepts[rising] - intercepts[falling], denominator)
        b = intercepts[self.basis[0]] if self.intercept else 0
        ends = [
            (sign * (intercepts[i] - b), i, sign) for i, sign in ((rising, 1), (falling, -1)) if i is not None
        ]
        gain, row, sign = max(ends)
        return (row, sign, fmpq(gain, denominator)) if gain > 0 else None

    def _enter(self, row: int, sign: int, gain: Rational) -> None:
        """Move one c_i, with the basis kept on the margin, until its row is there too or meets a bound."""
        while True:
            if self.intercept and not self.basis:  # b alone puts it on the margin
                self.basis, self.block = [row], self.space.gram([row], [row])
                return
            step, curvature, column = self._edge(row, sign)
            room = self._room(step)
            arrives = curvature > 0 and (room is None or gain <= curvature * room)
            if not arrives and room is None:
                raise UnboundedError(step)
            length = gain / curvature if arrives else room
            self._move(step, length)
            if not self._inside(row):
                return
            if arrives:
                self.basis.append(row)
                for i, line in zip(self.basis, self.block, strict=False):
                    line.append(column[i])
                self.block.append([column[i] for i in self.basis])
                return
            gain -= curvature * length

    def _edge(self, row: int, sign: int) -> tuple[Sparse, Rational, dict[int, Any]]:
        """The change of c for a unit of this row's, the curvature along it, and the row's kernel values."""
        rows = [*self.basis, row]
        *shared, own = column = self.space.gram([row], rows)[0]
        solved = self._solve(shared, 1)
        explained = sum(value * entry for value, entry in zip(solved, [*shared, 1], strict=False))
        step = {i: -sign * value for i, value in zip(self.basis, solved, strict=False)} | {row: fmpq(sign)}
        return step, (own - explained) * self.space.unit, dict(zip(rows, column, strict=True))

    def _solve(self, right: list[Any], total: int) -> list[Rational]:
        """x and then t, with block x + t = right and sum x = total. Without an intercept, block x = right."""
        if time.perf_counter() > self.deadline:
            raise GaveUpError(f"the time limit of {self.time_limit:g} s was reached")
        size, matrix = len(self.basis), self.block
        if not size:
            return []
        require_small(size, max(line[k] for k, line in enumerate(matrix)).bit_length())
        if self.intercept:
            matrix, right = [*([*line, 1] for line in matrix), [1] * size + [0]], [*right, total]
        return fmpz_mat(matrix).solve(fmpz_mat(len(right), 1, right)).entries()

    def _room(self, step: Sparse) -> Rational | None:
        """How far c can go along `step`; None is for ever."""
        low, high = self.problem.low, self.problem.high
        ends = ((i, high[i] if change > 0 else low[i], change) for i, change in step.items() if change)
        return min(
            ((end - self.c.get(i, ZERO)) / change for i, end, change in ends if end is not None), default=None
        )

    def _move(self, step: Sparse, length: Rational) -> None:
        for i, change in step.items():
            self._set(i, self.c.get(i, ZERO) + length * change)
        for k in reversed(range(len(self.basis))):
            if not self._inside(self.basis[k]):
                del self.basis[k], self.block[k]
                for line in self.block:
                    del line[k]

    def _set(self, i: int, value: Rational) -> None:
        low, high = self.problem.low[i], self.problem.high[i]
        self.can_rise[i], self.can_fall[i] = high is None or value != high, low is None or value != low
        if value:
            self.c[i] = value
        else:
            self.c.pop(i, None)

    def _inside(self, i: int) -> bool:
        return self.can_rise[i] and self.can_fall[i]
