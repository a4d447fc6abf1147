"""One small data set and one C, with what experiments on it share."""

import math
import warnings
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from marginqp.certify.exact.proof import Proof
from marginqp.certify.exact.prove import prove
from marginqp.core.arrays import Dense, Vector, dense
from marginqp.data.dataset import Dataset
from marginqp.formulations import dual
from marginqp.results.solution import Solution
from marginqp.solving.solve import solve

#: An array of Fractions, on which `==` is exact.
Exact = Any
#: The relative gap that a certificate asks for by default.
_REACHED = 1e-8
#: As a share of the objective. That gap leaves |w - w*|^2, and complementary slackness, 50 times smaller.
SAME_TO_A_SOLVER = 1e-6


class InconclusiveError(Exception):
    """A solver fell short, so this trial is evidence neither way."""


def exactly(values: Any) -> Exact:
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values).astype(object))


def hinge_of(margins: Exact) -> Exact:
    return (1 - margins) * (margins < 1).astype(object)


@dataclass(frozen=True)
class Fit:
    """An exact optimum of the soft or the hard margin. Its numbers are Fractions, so `==` is exact.

    Attributes
    ----------
    objective
        The optimal value.
    w, b
        The score of a point is `w.x + b`. `b` is the middle of `b_interval`.
    b_interval
        The least and the greatest optimal b.
    alpha, margins
        Each row's multiplier, and its functional margin `y (w.x + b)`.
    """

    objective: Fraction
    w: Exact
    b: Fraction
    b_interval: tuple[Fraction, Fraction]
    alpha: Exact
    margins: Exact

    @property
    def slack(self) -> Exact:
        """`max(0, 1 - m)` for each row's functional margin m."""
        return hinge_of(self.margins)

    @cached_property
    def squared_norm(self) -> Fraction:
        """`|w|^2`."""
        return self.w @ self.w


class UnrepairedPrimal(NamedTuple):
    """What Clarabel returns for the primal as a textbook writes it. Nothing here has been repaired."""

    value: float
    w: Vector
    margins: Vector
    slack: Vector
    alpha: Vector


class Trial:
    """One small data set and one C. A claim's function gets a trial, and asks it for exact optima.

    Attributes
    ----------
    data
        The `Dataset`. Its weights are all positive.
    n, d
        The numbers of rows and of features.
    C
        The price of a unit of slack.
    y, weights, caps
        Arrays of Fractions: the labels as -1 and 1, the row weights, and C times the weights.
    """

    def __init__(self, X: Any, y: Any, C: float = 1.0, weights: Any = None) -> None:
        self.data, self.C = Dataset(dense(X) if hasattr(X, "toarray") else X, y, weights), C
        self.n, self.d = self.data.n, self.data.d
        self.y, self.weights = exactly(self.data.y), exactly(self.data.weights)
        self.caps = Fraction(C) * self.weights
        self._proofs: dict[float, Proof] = {}

    def __str__(self) -> str:
        def point(x: Any) -> str:
            text = ", ".join(f"{value + 0:.15g}" for value in x)
            return text if len(x) == 1 else f"({text})"

        signs = ", ".join("+" if sign > 0 else "-" for sign in self.y)
        weights = "" if (self.weights == 1).all() else f", weights {point(self.data.weights)}"
        return f"x = {', '.join(map(point, self.data.X))}; y = {signs}; C = {self.C:g}{weights}"

    def __repr__(self) -> str:
        return f"Trial({self.n} x {self.d}, C={self.C:g})"

    @cached_property
    def X(self) -> Exact:
        """The points, as Fractions."""
        return exactly(self.data.X)

    def changed(self, X: Any = None, rows: Any = slice(None), C: float | None = None) -> "Trial":
        """The trial with other features, some of its rows, or another C."""
        data = self.data
        return Trial((data.X if X is None else X)[rows], data.y[rows], C or self.C, data.weights[rows])

    def proof(self, C: float) -> Proof:
        """The `Proof` behind `fit`. The trial is skipped if it is not exact."""
        if C not in self._proofs:
            self._proofs[C] = prove(solve(dual(C=C), self.data), decimal=False)
        if not self._proofs[C].exact:
            raise InconclusiveError
        return self._proofs[C]

    def fit(self, C: float) -> Fit:
        """The exact soft margin at this C."""
        p: Any = self.proof(C)
        return Fit(p.lower, np.array(p.w), p.b, p.b_interval, np.array(p.alpha), np.array(p.margins))

    @cached_property
    def soft(self) -> Fit:
        """The exact soft margin at the trial's own C, as a `Fit`."""
        return self.fit(self.C)

    @cached_property
    def hard(self) -> Fit | None:
        """The exact hard margin as a `Fit`, or None where the data is not separable."""
        return self.fit(math.inf) if self.proof(math.inf).separable else None

    @cached_property
    def plane(self) -> tuple[Exact, Fraction]:
        """Some (w, b) that is not fitted, but passes among the points."""
        spread = np.ptp(self.data.X, axis=0)
        w = exactly(np.random.default_rng(0).normal(size=self.d) / np.where(spread, spread, 1) / self.d**0.5)
        return w, Fraction(1, 7) - w @ self.X[0]

    def margins(self, w: Exact, b: Any) -> Exact:
        """Each row's functional margin `y (w.x + b)`, for any plane."""
        return self.y * (self.X @ w + b)

    @cached_property
    def in_unit_cube(self) -> Dense:
        """The features as floats in [0, 1], for experiments that lean on an outside solver."""
        X = self.data.X - self.data.X.min(axis=0)
        return X / np.where(X.any(axis=0), X.max(axis=0), 1)

    def certified(self, formulation: Any, backend: str = "clarabel") -> Any:
        """The formulation's `Solution` from an outside solver. The trial is skipped if it is uncertified."""
        solution: Solution = solve(formulation, self.data, backend)
        if not solution.status.certified:
            raise InconclusiveError
        return solution

    def agrees(self, w: Vector, fit: Fit) -> bool:
        """Whether a solver's w is the fit's, as far as a certified answer can tell."""
        apart = w - fit.w.astype(float)
        return bool(apart @ apart <= SAME_TO_A_SOLVER * float(fit.objective))

    def primal(self, hard: bool = False, half: float = 0.5) -> UnrepairedPrimal:
        """Minimise `half |w|^2 + C sum slack` in plain CVXPY, with no audit."""
        data, w, b, slack = self.data, cp.Variable(self.d), cp.Variable(), cp.Variable(self.n)
        margins = (data.y[:, None] * (data.X - data.X[0])) @ w + data.y * b
        rows = [margins >= 1 - slack, slack == 0 if hard else slack >= 0]
        cost = 0 if hard else self.C * data.weights @ slack
        problem = cp.Problem(cp.Minimize(half * cp.sum_squares(w) + cost), rows)
        if status_of(problem) != "optimal":
            raise InconclusiveError
        return UnrepairedPrimal(problem.value, w.value, margins.value, slack.value, rows[0].dual_value)

    @cached_property
    def textbook(self) -> UnrepairedPrimal:
        """The soft margin's primal, on trials where the solver reaches the exact optimal value."""
        return self.reaching(self.primal(), self.soft)

    def reaching(self, primal: UnrepairedPrimal, fit: Fit) -> UnrepairedPrimal:
        """`primal` itself. The trial is skipped if its value is not the fit's."""
        if not math.isclose(primal.value, fit.objective, rel_tol=_REACHED):
            raise InconclusiveError
        return primal


def status_of(problem: cp.Problem) -> str:
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            raise InconclusiveError from None
    return problem.status
