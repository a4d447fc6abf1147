"""A QP's matrices in the layout of one solver, so that the solver can be timed with nothing around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from marginqp.backends import native
from marginqp.backends.outside import CvxpyBackend
from marginqp.backends.settings import RECENT_DAQP
from marginqp.core.errors import InputError, require_memory
from marginqp.declare.internals import Compiled
from marginqp.qp.program import QP, QPAnswer, Stated

#: A solver with both kinds of linear algebra gets dense matrices once this share of their entries is set.
_DENSE_SHARE = 0.25
TRIVIAL = QP.from_arrays(None, [1], [[1]], [0], [1])


class _SolverArrays(NamedTuple):
    arrays: dict[str, Any]
    #: From the solver's multipliers to those of the QP's rows.
    multipliers: Callable[[Any], Any]


@dataclass(frozen=True)
class Call:
    """A solver that is ready to run. `run` is its set-up and solve, and nothing else."""

    options: dict[str, Any]
    run: Callable[[], Any]
    answer: Callable[[Any], QPAnswer]
    #: For a solver that is called without CVXPY: the function in `native`, and its arrays.
    function: Callable[..., Any] | None = None
    arrays: dict[str, Any] | None = None


def prepared(backend: CvxpyBackend, qp: QP, accuracy: float | None, seconds: float = math.inf) -> Call:
    """With no `accuracy`, at the solver's defaults. Raises cp.SolverError if it takes no such problem."""
    settings, name, order = backend.settings, backend.name, sum(qp.A.shape)
    direct = isinstance(backend.solver, str) and name in _SOLVERS
    options = {} if direct else dict(settings.defaults)
    if accuracy is not None:
        options |= settings.for_accuracy(accuracy, order)
    if name in ("piqp", "proxqp"):
        options["backend"] = "dense" if qp.P.nnz + qp.A.nnz > _DENSE_SHARE * order * len(qp.q) else "sparse"
    options |= backend.options
    limit = "time_limit" if name == "daqp" and RECENT_DAQP else settings.time_limit
    if limit and math.isfinite(seconds):
        options[limit] = min(options.get(limit) or math.inf, seconds)
    if not direct:
        stated = Stated(qp)
        compiled = Compiled.of(stated.problem, backend.cvxpy_solver, options)
        return Call(options, lambda: compiled.solve(options), lambda found: stated.answer(*found))

    options.pop("accept_unknown", None)  # CVXPY's own option
    dense = name == "daqp" or options.get("backend") == "dense"
    if dense:
        require_memory(32.0 * order * len(qp.q), "Its dense factorisation", "Use a sparse solver.")
    function, lay_out = _SOLVERS[name]
    layout = lay_out(qp, dense)
    arrays = {key: _as_taken(value, dense) for key, value in layout.arrays.items()}

    def answer(found: Any) -> QPAnswer:
        status, x, y, iterations = found
        if x is None or "infeasible" in status or "unbounded" in status:
            return QPAnswer(status, iterations=iterations)
        return QPAnswer(status, np.array(x, float), layout.multipliers(np.array(y, float)), iterations)

    return Call(options, lambda: function(options, **arrays), answer, function, arrays)


def require_accepted(backend: CvxpyBackend) -> None:
    """Try a solver's options on one variable, so that a slip is named before a long run."""
    try:
        prepared(backend, TRIVIAL, None).run()
    except Exception as error:  # each solver has its own kind for an unknown option
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise InputError(f"{backend.label} is refused ({cause}). See {backend.name}'s own manual.") from None


def _as_taken(value: Any, dense: bool) -> Any:
    """A copy, since some solvers write to their input."""
    if not sp.issparse(value):
        return value.copy() if isinstance(value, np.ndarray) else value
    if dense:
        return np.ascontiguousarray(value.toarray())
    value = sp.csc_matrix(value).sorted_indices()
    return sp.csc_matrix((value.data, value.indices.astype("i4"), value.indptr.astype("i4")), value.shape)


class _SimpleBounds:
    """Rows of the form l <= x_j <= u or l <= -x_j <= u as bounds, for the solvers that take those apart."""

    def __init__(self, qp: QP, wanted: bool = True) -> None:
        A, n = sp.csr_array(qp.A), len(qp.q)
        single = np.flatnonzero((np.diff(A.indptr) == 1) & wanted)
        if A.shape[0] >= n and not (A[-n:] != sp.eye_array(n)).nnz:
            single = single[single >= A.shape[0] - n]  # its author has already set the bounds apart
        self._rows = single[np.abs(A.data[A.indptr[single]]) == 1]
        self._columns, self._signs = A.indices[A.indptr[self._rows]], A.data[A.indptr[self._rows]]
        ends = self._signs * qp.lower[self._rows], self._signs * qp.upper[self._rows]
        self._ends = np.where(self._signs > 0, ends, ends[::-1])
        self.least, self.most = np.full(n, -np.inf), np.full(n, np.inf)
        np.maximum.at(self.least, self._columns, self._ends[0])
        np.minimum.at(self.most, self._columns, self._ends[1])
        equal, low, high = qp.sides
        equal[self._rows] = low[self._rows] = high[self._rows] = False
        #: The other rows that limit anything: the equalities, the inequalities, and both.
        self.equal, self.unequal = np.flatnonzero(equal), np.flatnonzero(low | high)
        self.general = np.concatenate([self.equal, self.unequal])
        self.A = A

    def multipliers(self, found: Any) -> Any:
        """From those of the general rows and then of the bounds. A bound's goes to one row that sets it."""
        y, count = np.zeros(self.A.shape[0]), len(self.general)
        y[self.general] = found[:count]
        prices, columns = found[count:][self._columns], self._columns
        binding = np.where(
            prices > 0, self._ends[1] == self.most[columns], self._ends[0] == self.least[columns]
        )
        first = np.flatnonzero(binding)[np.unique(columns[binding], return_index=True)[1]]
        y[self._rows[first]] = self._signs[first] * prices[first]
        return y


def _osqp(qp: QP, dense: bool) -> _SolverArrays:
    return _SolverArrays(
        {"P": sp.triu(qp.P), "q": qp.q, "A": qp.A, "lower": qp.lower, "upper": qp.upper}, np.copy
    )


def _conic(qp: QP, dense: bool) -> _SolverArrays:
    """Ax + s = b, with s = 0 in the first rows and s >= 0 in the rest."""
    equal, low, high = qp.sides
    each = sp.eye_array(len(equal), format="csr")
    # SCS needs a row, so a problem with none gets 0 <= 1.
    spare = int(not (equal | low | high).any())
    rows = sp.vstack([each[equal], -each[low], each[high], sp.csr_array((spare, len(equal)))], format="csr")
    b = np.concatenate([qp.upper[equal], -qp.lower[low], qp.upper[high], np.ones(spare)])
    arrays = {"P": sp.triu(qp.P), "q": qp.q, "A": rows @ qp.A, "b": b, "equalities": int(equal.sum())}
    return _SolverArrays(arrays, lambda z: rows.T @ z)


def _piqp(qp: QP, dense: bool) -> _SolverArrays:
    box = _SimpleBounds(qp)
    arrays = {"P": qp.P, "c": qp.q, "A": box.A[box.equal], "b": qp.upper[box.equal], "G": box.A[box.unequal]}
    arrays |= {"h_l": qp.lower[box.unequal], "h_u": qp.upper[box.unequal], "x_l": box.least, "x_u": box.most}
    return _SolverArrays(arrays, box.multipliers)


def _proxqp(qp: QP, dense: bool) -> _SolverArrays:
    box = _SimpleBounds(qp, wanted=dense)  # only its dense solver takes bounds
    arrays = {"H": qp.P, "g": qp.q, "A": box.A[box.equal], "b": qp.upper[box.equal], "C": box.A[box.unequal]}
    limits = {"l": qp.lower[box.unequal], "u": qp.upper[box.unequal]}
    limits |= {"l_box": box.least, "u_box": box.most} if dense else {}
    return _SolverArrays(
        arrays | {key: np.clip(ends, -1e20, 1e20) for key, ends in limits.items()}, box.multipliers
    )


def _daqp(qp: QP, dense: bool) -> _SolverArrays:
    box = _SimpleBounds(qp)
    lower, upper = np.r_[box.least, qp.lower[box.general]], np.r_[box.most, qp.upper[box.general]]
    arrays = {"P": qp.P, "q": qp.q, "A": box.A[box.general], "lower": lower, "upper": upper}
    sense = np.where(lower == upper, 5, 0).astype(np.intc)  # 5 marks an equality
    return _SolverArrays(arrays | {"sense": sense}, box.multipliers)


def _highs(qp: QP, dense: bool) -> _SolverArrays:
    box = _SimpleBounds(qp)
    arrays = {"P": sp.tril(qp.P), "q": qp.q, "A": box.A[box.general], "least": box.least, "most": box.most}
    return _SolverArrays(
        arrays | {"lower": qp.lower[box.general], "upper": qp.upper[box.general]}, box.multipliers
    )


_SOLVERS: dict[str, tuple[Callable[..., Any], Callable[[QP, bool], _SolverArrays]]] = {
    "osqp": (native.call_osqp, _osqp),
    "clarabel": (native.call_clarabel, _conic),
    "scs": (native.call_scs, _conic),
    "piqp": (native.call_piqp, _piqp),
    "proxqp": (native.call_proxqp, _proxqp),
    "daqp": (native.call_daqp, _daqp),
    "highs": (native.call_highs, _highs),
}
