"""A convex QP as matrices, and its CVXPY problem."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from marginqp.core.arrays import Mask, Vector
from marginqp.core.errors import InputError
from marginqp.declare.convexity import require_convex
from marginqp.declare.internals import CVXPY_LOCK, Compiled, keys

#: 1e20 means no bound. Files hold it less a few last digits, where a range was subtracted from it.
NO_BOUND = 0.999999e20
#: How far below 0 an eigenvalue of P may lie once its diagonal is 1. Files round P to about 7 digits.
_ROUNDING = 1e-6
#: P is symmetric if it differs from its transpose by no more than this share of its largest entry.
_ASYMMETRY = 1e-10


def is_symmetric(P: Any) -> bool:
    return not abs(P - P.T).max() > _ASYMMETRY * abs(P).max()


class QPAnswer(NamedTuple):
    """What a solver said. y has a multiplier for each row: Px + q + A'y = 0, with y > 0 at an upper limit."""

    status: str
    x: Vector | None = None
    y: Vector | None = None
    iterations: int | None = None


@dataclass(frozen=True, eq=False)
class QP:
    """Minimise x'Px / 2 + q'x + r subject to lower <= Ax <= upper. Bounds on x are rows of A.

    A problem that maximises is held negated, with `sense` -1.
    """

    P: Any
    q: Vector
    A: Any
    lower: Vector
    upper: Vector
    r: float = 0.0
    sense: int = 1
    #: The time that CVXPY took to make these matrices, if it did.
    compile_seconds: float = field(default=0.0, compare=False)

    @classmethod
    def from_arrays(
        cls, P: Any, q: Any, A: Any, lower: Any, upper: Any, r: Any = 0.0, sense: int = 1
    ) -> "QP":
        """Checked copies, of the objective as it is stated. None stands for a part that is absent."""
        if q is None:
            q = np.zeros(max(_matrix(name, given, (0, 0)).shape[1] for name, given in (("P", P), ("A", A))))
        q = _vector("q", q)
        n = len(q)
        P, A = _matrix("P", P, (n, n)), _matrix("A", A, (0, n))
        m = A.shape[0]
        lower = np.full(m, -np.inf) if lower is None else _vector("l", lower)
        upper = np.full(m, np.inf) if upper is None else _vector("u", upper)
        r = _vector("r", 0.0 if r is None else r)
        if not n or (P.shape, A.shape[1], len(lower), len(upper), len(r)) != ((n, n), n, m, m, 1):
            raise InputError(
                f"The sizes do not fit: P is {P.shape}, q has {n} entries, A is {A.shape}, l has "
                f"{len(lower)} and u has {len(upper)}. Give P as n x n, A as m x n, m limits in l and in u, "
                "and one number as r."
            )
        for name, values in {"P": P.data, "q": q, "A": A.data, "r": r}.items():
            if not np.isfinite(values).all():
                raise InputError(f"{name} holds NaN or an infinity. Only l and u may be infinite.")
        lower[lower <= -NO_BOUND], upper[upper >= NO_BOUND] = -np.inf, np.inf
        wrong = np.flatnonzero(~((lower < NO_BOUND) & (upper > -NO_BOUND)))
        if len(wrong):
            raise InputError(
                f"Row {wrong[0]} has the limits {lower[wrong[0]]:g} and {upper[wrong[0]]:g}. "
                "For no limit, give -inf in l and inf in u."
            )
        if not is_symmetric(P):
            raise InputError("P is not symmetric. If it is one triangle T, give T + T' - diag(T).")
        P = sp.csc_array(sense * (P + P.T) / 2)
        _require_semidefinite(P, sense)
        return cls(P, sense * q, A, lower, upper, sense * float(r[0]), sense)

    @classmethod
    def from_problem(cls, problem: cp.Problem) -> "QP":
        require_convex(problem, "The problem")
        if not problem.variables():
            raise InputError("The problem has no variable, so there is nothing to solve.")
        if unset := [parameter for parameter in problem.parameters() if parameter.value is None]:
            raise InputError(f"The parameter {unset[0].name()} has no value. Set it first.")
        began = time.perf_counter()
        try:
            # OSQP takes no bounds on variables, so CVXPY infers none. It infers wrong ones for a hinge.
            compiled = Compiled.of(cp.Problem(problem.objective, problem.constraints), "OSQP")
        except cp.SolverError:
            raise InputError(
                "The problem is not an LP or a QP, so QP solvers cannot be given the same matrices."
            ) from None
        except ValueError as error:
            raise InputError(f"CVXPY cannot compile the problem: {error}") from None
        seconds, data = time.perf_counter() - began, compiled.data
        equal, below = data[keys.B], data[keys.G]
        made = cls.from_arrays(
            (data[keys.P] + data[keys.P].T) / 2,
            data[keys.Q],
            sp.vstack([data[keys.A], data[keys.F]]),
            np.concatenate([equal, np.full(len(below), -np.inf)]),
            np.concatenate([equal, below]),
            compiled.inverse[-1][keys.OFFSET],
        )
        sense = -1 if isinstance(problem.objective, cp.Maximize) else 1
        return replace(made, sense=sense, compile_seconds=seconds)

    @property
    def sides(self) -> tuple[Mask, Mask, Mask]:
        """The rows that are equalities, the others with a lower limit, and those with an upper one."""
        equal = self.lower == self.upper
        return equal, np.isfinite(self.lower) & ~equal, np.isfinite(self.upper) & ~equal

    def minimand(self, x: Vector) -> float:
        return float(x @ (self.P @ x / 2 + self.q) + self.r)


class Stated:
    """A QP as a CVXPY problem, with the way from a `QPAnswer` to its values and back.

    `by_parts` states the quadratic form on just the variables that it couples. `kkt` can then prove it
    convex more often, but CVXPY would hand a solver other matrices.
    """

    def __init__(self, qp: QP, by_parts: bool = False) -> None:
        self.qp, A = qp, sp.csr_array(qp.A)
        with CVXPY_LOCK:
            x = self.x = cp.Variable(len(qp.q), name="x")
            #: Each constraint with its rows of A, and the sign of its multiplier in y.
            self._parts: list[tuple[cp.Constraint, Mask, int]] = []
            equal, low, high = qp.sides
            if equal.any():
                self._parts.append(((A[equal] @ x == qp.upper[equal]).set_label("equalities"), equal, 1))
            if low.any():
                self._parts.append(((A[low] @ x >= qp.lower[low]).set_label("lower limits"), low, -1))
            if high.any():
                self._parts.append(((A[high] @ x <= qp.upper[high]).set_label("upper limits"), high, 1))
            cost = sum(_quadratic_terms(qp.P, x, by_parts), qp.q @ x + qp.r)
            objective = cp.Minimize(cost) if qp.sense > 0 else cp.Maximize(-cost)
            self.problem = cp.Problem(objective, [constraint for constraint, _, _ in self._parts])

    def answer(self, status: str, iterations: int | None) -> QPAnswer:
        y = np.zeros(len(self.qp.lower))
        for constraint, rows, sign in self._parts:
            if constraint.dual_value is not None:
                y[rows] += sign * constraint.dual_value
        return QPAnswer(status, self.x.value, y, iterations)

    def hold(self, x: Vector, y: Vector) -> None:
        """Make these the values and multipliers of the CVXPY problem."""
        self.x.value = x
        for constraint, rows, sign in self._parts:
            free = isinstance(constraint, cp.constraints.Equality)
            constraint.save_dual_value(y[rows] if free else np.maximum(sign * y[rows], 0.0))


def _quadratic_terms(P: Any, x: cp.Variable, by_parts: bool) -> list[cp.Expression]:
    if not by_parts:
        return [cp.quad_form(x, P, assume_PSD=True) / 2] if P.nnz else []
    entries = np.diff(P.indptr)
    coupled, alone = np.flatnonzero(entries > 1), np.flatnonzero(entries == 1)
    terms = [cp.quad_form(x[coupled], P[coupled][:, coupled], assume_PSD=True) / 2] if len(coupled) else []
    return terms + ([P.diagonal()[alone] / 2 @ cp.square(x[alone])] if len(alone) else [])


def _vector(name: str, given: Any) -> Vector:
    values = _real(name, given.toarray() if sp.issparse(given) else given)
    if np.squeeze(values).ndim > 1:
        raise InputError(f"{name} must be a vector, and has the shape {values.shape}. Give (P, q, A, l, u).")
    return values.ravel()


def _matrix(name: str, given: Any, absent: tuple[int, int]) -> Any:
    if given is None:
        return sp.csc_array(absent)
    if sp.issparse(given):
        matrix = sp.csc_array(given, copy=True)
        matrix.data = _real(name, matrix.data)
    elif (values := np.atleast_2d(_real(name, given))).ndim == 2:
        matrix = sp.csc_array(values if values.size else absent)
    else:
        raise InputError(f"{name} must be a matrix, and has the shape {values.shape}. Give (P, q, A, l, u).")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _real(name: str, given: Any) -> Any:
    try:
        if not np.iscomplexobj(given):
            return np.array(given, dtype=float)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be an array of real numbers. Give (P, q, A, l, u).")


def _require_semidefinite(P: Any, sense: int) -> None:
    """P is semidefinite if it has a Cholesky factor, once it is scaled and its rounding is allowed for."""
    used = np.flatnonzero(np.diff(P.indptr))
    diagonal = P.diagonal()[used]
    convex = bool((diagonal > 0).all())
    if convex and P.nnz > len(used):
        scale = sp.diags_array(diagonal**-0.5)
        shifted = sp.csc_array(scale @ P[used][:, used] @ scale + _ROUNDING * sp.eye_array(len(used)))
        try:
            factor = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            convex = (factor.U.diagonal() > 0).all() and (factor.perm_r == factor.perm_c).all()
        except RuntimeError:  # a pivot of exactly 0
            convex = False
    if not convex:
        needed = "positive semidefinite" if sense > 0 else "negative semidefinite, as a maximum needs"
        raise InputError(f"The problem is not convex: P is not {needed}. Check its signs and the sense.")
