"""The layouts of a QP's constraints that several solvers share."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.backends.interfaces.base import SolverArrays
from marginqp.qp.program import QP


class SimpleBounds:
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
        on_bounds, columns = found[count:][self._columns], self._columns
        binding = np.where(
            on_bounds > 0, self._ends[1] == self.most[columns], self._ends[0] == self.least[columns]
        )
        first = np.flatnonzero(binding)[np.unique(columns[binding], return_index=True)[1]]
        y[self._rows[first]] = self._signs[first] * on_bounds[first]
        return y


def conic(qp: QP, dense: bool) -> SolverArrays:
    """Ax + s = b, with s = 0 in the first rows and s >= 0 in the rest."""
    equal, low, high = qp.sides
    each = sp.eye_array(len(equal), format="csr")
    # SCS needs a row, so a problem with none gets 0 <= 1.
    spare = int(not (equal | low | high).any())
    rows = sp.vstack([each[equal], -each[low], each[high], sp.csr_array((spare, len(equal)))], format="csr")
    b = np.concatenate([qp.upper[equal], -qp.lower[low], qp.upper[high], np.ones(spare)])
    arrays = {"P": sp.triu(qp.P), "q": qp.q, "A": rows @ qp.A, "b": b, "equalities": int(equal.sum())}
    return SolverArrays(arrays, lambda z: rows.T @ z)
