"""Points near the optimum, in floating point. Nothing here is trusted."""

import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from flint import fmpq

from marginqp.certify.exact.arithmetic import Sparse
from marginqp.certify.exact.general.bounds import box
from marginqp.certify.exact.general.problem import RationalProgram
from marginqp.core.arrays import Vector
from marginqp.data.stacked import as_written
from marginqp.declare.internals import CVXPY_LOCK, Compiled
from marginqp.problem.losses import CURVES, Curve, PositivePower
from marginqp.results.solution import Solution

#: With a kernel, a hint of our own is a dense solve.
_MOST_KERNEL_ROWS = 2000
#: A cap on a curve's derivatives, which leaves room below overflow for a weight.
_STEEPEST = 1e260


class Hint(NamedTuple):
    multipliers: Vector
    shortfalls: Vector
    theta: Vector
    #: With a kernel, the coefficients of the rows.
    w: Vector


def _matrix(vectors: list[Sparse], width: int) -> Any:
    values = [float(value) for vector in vectors for value in vector.values()]
    columns = np.array([j for vector in vectors for j in vector], dtype=np.intp)
    return sp.csr_array((values, columns, np.cumsum([0, *map(len, vectors)])), shape=(len(vectors), width))


class RoundedProgram:
    """A program, rounded."""

    def __init__(self, program: RationalProgram, solution: Solution) -> None:
        self.program, self.solution, self.sample = program, solution, as_written(solution.sample)
        terms, sample = program.terms, self.sample
        self.A, self.E = (
            _matrix([t.rows for t in terms], sample.n),
            _matrix([t.scalars for t in terms], len(program.cost)),
        )
        self.G = _matrix([t.features for t in terms], sample.data.d)
        self.level, self.ridge = np.array([(float(t.level), float(t.ridge)) for t in terms]).reshape(-1, 2).T
        self.lower = np.array([-np.inf if (end := box(t)[0]) is None else float(end) for t in terms])
        self.upper = np.array([np.inf if (end := box(t)[1]) is None else float(end) for t in terms])
        self.cost = np.array(list(map(float, program.cost)))

    def from_solution(self) -> Hint | None:
        """Where each term has a row to itself, the solution's alpha holds the multipliers."""
        solution, sample, program = self.solution, self.sample, self.program
        rows = [term.row for term in program.terms]
        if solution.alpha is None or solution.margins is None or None in rows or len(set(rows)) < len(rows):
            return None
        if not (program.penalised and rows and sample.copies == 1 and np.isfinite(solution.alpha).all()):
            return None
        a = np.clip((solution.alpha[sample.rows] * sample.y)[rows] / self.A.data, self.lower, self.upper)
        w = (a @ self.A) @ sample.features if sample.linear else a @ self.A
        if sample.linear:
            scores = sample.features @ w
        else:
            scores = sample.y * solution.margins[sample.rows] - (solution.b or 0.0)
        left = self.level - self.A @ scores
        free = (a > self.lower) & (a < self.upper)
        wanted = self.ridge * a
        for name, terms, weights in self._curves():
            share = np.maximum(a[terms] / weights, 1e-300)
            free[terms] &= (share > 1e-6) & (share < _curve(name).steepest - 1e-6)
            wanted[terms] = _curve(name).inverse_slope(share)
        if self.E.shape[1] > 128 or not np.isfinite(left).all():
            return None
        E = self.E[np.flatnonzero(free)].toarray()
        theta, _, rank, _ = np.linalg.lstsq(E, (left - wanted)[free])
        return Hint(a, left - self.E @ theta, theta, w) if rank == len(theta) else None

    def nearest_to_feasible(self, seconds: float) -> Vector | None:
        """Multipliers in the box that miss the equalities by least, where there may be no optimum."""
        from scipy.optimize import linprog

        size, count = self.E.shape
        if not self.cost.any():
            return None
        rows = sp.hstack([self.E.T, sp.eye_array(count), -sp.eye_array(count)])
        box = np.vstack([np.column_stack([self.lower, self.upper]), np.tile([0, np.inf], (2 * count, 1))])
        prices = np.append(np.zeros(size), np.ones(2 * count))
        found = linprog(
            prices, A_eq=rows, b_eq=self.cost, bounds=box, options={"time_limit": seconds, "presolve": False}
        )
        return None if found.x is None else np.clip(found.x[:size], self.lower, self.upper)

    def _curves(self) -> list[tuple[str, Any, Vector]]:
        terms = self.program.terms
        names = np.array([term.curve for term in terms], dtype=object)
        groups = [(name, np.flatnonzero(names == name)) for name in sorted(set(names) - {""})]
        return [(name, at, np.array([float(terms[k].weight) for k in at])) for name, at in groups]

    def solved(self, seconds: float) -> Hint | None:
        """By an outside solver on the dual: a simplex method for an LP, since it ends at a vertex."""
        sample, penalised = self.sample, self.program.penalised
        if not len(self.level) or (not sample.linear and sample.n > _MOST_KERNEL_ROWS):
            return None
        if sample.linear:
            V = self.A @ sp.csr_array(sample.features) + self.G
            used = np.unique(V.indices)
        else:
            V = self.A @ (sample.kernel_features[0] if penalised else sample.gram_matrix())
            used = np.arange(V.shape[1])
        V = V[:, used]
        with CVXPY_LOCK:
            a, v = cp.Variable(len(self.level)), cp.Variable(len(used)) if penalised and len(used) else 0
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        constraints = [a[low] >= self.lower[low]] if low.any() else []
        constraints += [a[high] <= self.upper[high]] if high.any() else []
        objective = -self.level @ a + (self.ridge / 2 @ cp.square(a) if self.ridge.any() else 0)
        for name, terms, weights in self._curves():
            objective += weights @ _curve(name).conjugate_in_cvxpy(cp, a[terms] / weights)
        balance = [self.E.T @ a == self.cost] if len(self.cost) else []
        tie = [V.T @ a == v] if len(used) else []
        objective += cp.sum_squares(v) / 2 if penalised and len(used) else 0
        options: dict[str, Any] = {"time_limit": seconds}
        if not (linear := objective.is_affine()):
            options |= dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12) | {
                "accept_unknown": True
            }
        try:
            with warnings.catch_warnings(action="ignore"):
                problem = cp.Problem(cp.Minimize(objective), [*constraints, *balance, *tie])
                Compiled.of(problem, "HIGHS" if linear else "CLARABEL").solve(options)
        except (cp.SolverError, ValueError):
            return None
        theta, normal = (np.ravel(each[0].dual_value) if each else np.zeros(0) for each in (balance, tie))
        if a.value is None or not all(
            x.dtype == float and np.isfinite(x).all() for x in (a.value, theta, normal)
        ):
            return None
        multipliers = np.clip(a.value, self.lower, self.upper)
        w = np.zeros(sample.data.d if sample.linear else sample.n)
        w[used] = normal
        w = multipliers @ self.A if penalised and not sample.linear else w
        return Hint(multipliers, self.level - V @ normal - self.E @ theta, theta, w)


def _curve(name: str) -> Curve:
    return CURVES.get(name) or PositivePower(float(fmpq(name.removeprefix("power "))))


def slope_and_curvature(name: str, s: float) -> tuple[float, float]:
    curve, at = _curve(name), np.array(s)
    with np.errstate(over="ignore"):
        return min(float(curve.slope(at)), _STEEPEST), min(float(curve.curvature(at)), _STEEPEST)
