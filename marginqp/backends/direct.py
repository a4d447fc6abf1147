"""A QP's matrices in the layout of one solver, so that the solver can be timed with nothing around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.backends.outside import DENSE_BYTES, CvxpyBackend
from marginqp.core.errors import InputError, require_memory
from marginqp.declare.internals import Compiled
from marginqp.qp.program import QP, QPAnswer, Stated

#: A solver with both kinds of linear algebra gets dense matrices once this share of their entries is set.
_DENSE_SHARE = 0.25
TRIVIAL = QP.from_arrays(None, [1], [[1]], [0], [1])


@dataclass(frozen=True)
class Call:
    """A solver that is ready to run. `run` is its set-up and solve, and nothing else."""

    options: dict[str, Any]
    run: Callable[[], Any]
    answer: Callable[[Any], QPAnswer]
    #: For a solver that is called without CVXPY: its `DirectCall.function`, and its arrays.
    function: Callable[..., Any] | None = None
    arrays: dict[str, Any] | None = None


def prepared(backend: CvxpyBackend, qp: QP, accuracy: float | None, seconds: float = math.inf) -> Call:
    """With no `accuracy`, at the solver's defaults. Raises cp.SolverError if it takes no such problem."""
    settings, order = backend.settings, sum(qp.A.shape)
    direct = settings.direct if isinstance(backend.solver, str) else None
    options = {} if direct else dict(settings.defaults)
    if accuracy is not None:
        options |= settings.for_accuracy(accuracy, order)
    if direct and direct.algebra_option:
        filled = qp.P.nnz + qp.A.nnz > _DENSE_SHARE * order * len(qp.q)
        options[direct.algebra_option] = "dense" if filled else "sparse"
    options |= backend.options
    limit = (direct and direct.time_limit) or settings.time_limit
    if limit and math.isfinite(seconds):
        options[limit] = min(options.get(limit) or math.inf, seconds)
    if not direct:
        stated = Stated(qp)
        compiled = Compiled.of(stated.problem, backend.cvxpy_solver, options)
        compiled = replace(compiled, own_process=settings.own_process)
        return Call(options, lambda: compiled.solve(options), lambda found: stated.answer(*found))

    options.pop("accept_unknown", None)  # CVXPY's own option
    dense = options[direct.algebra_option] == "dense" if direct.algebra_option else settings.dense
    if dense:
        require_memory(DENSE_BYTES * order * len(qp.q), "Its dense factorisation", "Use a sparse solver.")
    function, layout = direct.function, direct.lay_out(qp, dense)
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
