"""Python source for arrays, and for the matrices that CVXPY hands to a solver."""

import base64
import io
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.declare.internals import Compiled, keys

#: An array of more numbers than this is packed, to keep the lines of the script short.
_MOST_WRITTEN_OUT = 6


class ScriptArrays:
    """The numbers of a script. Small ones are written out, and the rest packed at its end."""

    def __init__(self) -> None:
        self._packed: dict[str, Any] = {}

    def source(self, value: Any) -> str:
        if sp.issparse(value):
            held = value if value.format == "csc" else sp.csr_array(value)
            parts = ", ".join(self.source(part) for part in (held.data, held.indices, held.indptr))
            return f"sp.{type(held).__name__}(({parts}), shape={held.shape})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{name!r}: {self.source(item)}" for name, item in value.items()) + "}"
        if isinstance(value, np.ndarray) and value.ndim:
            if 0 < value.size <= _MOST_WRITTEN_OUT and np.isfinite(value).all():
                return f"np.array({value.tolist()}, dtype={value.dtype.name!r})"
            self._packed[name := f"a{len(self._packed)}"] = value
            return f"arrays[{name!r}]"
        if isinstance(value, np.ndarray | np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return f"float('{value}')"
        return f"({value!r})" if isinstance(value, int | float) and value < 0 else repr(value)

    def loader(self) -> str:
        """Lines that define `arrays`."""
        packed = io.BytesIO()
        np.savez_compressed(packed, **self._packed)
        text = base64.encodebytes(packed.getvalue()).decode()
        return f'DATA = """\n{text}"""\narrays = np.load(io.BytesIO(base64.b64decode(DATA)))'


def problem_source(problem: cp.Problem, solver: Any, arrays: ScriptArrays) -> str:
    """Statements that assign a `problem` with the same matrices. Empty for a cone that they cannot spell."""
    compiled, source = Compiled.of(problem, solver), arrays.source
    data, cones = compiled.data, compiled.data["dims"]
    name = solver if isinstance(solver, str) else solver.name()
    if keys.F in data:  # the form of a QP solver
        c, A, b = data[keys.Q], sp.vstack([data[keys.A], data[keys.F]]), np.r_[data[keys.B], data[keys.G]]
    elif name in ("CLARABEL", "SCS", "HIGHS", "MARGINQP") and not (cones.psd or cones.p3d or cones.pnd):
        c, A, b = data[keys.C], data[keys.A], data[keys.B]
    else:
        return ""
    ends = np.cumsum([0, cones.zero, cones.nonneg, *cones.soc]).tolist()
    rows = [f"A[:{ends[1]}] @ x == b[:{ends[1]}]"] if cones.zero else []
    rows += [f"s[{ends[1]}:{ends[2]}] >= 0"] if cones.nonneg else []
    rows += [f"cp.SOC(s[{k}], s[{k + 1}:{end}])" for k, end in pairwise(ends[2:])]
    rows += [f"cp.ExpCone(*(s[{ends[-1]} + k::3] for k in range(3)))"] if cones.exp else []
    cost = f"{source(c)} @ x + {source(compiled.inverse[-1][keys.OFFSET])}"
    if keys.P in data and data[keys.P].nnz:
        cost += f" + cp.quad_form(x, {source(data[keys.P])}, assume_PSD=True) / 2"
    maximum = isinstance(problem.objective, cp.Maximize)
    bounds = ", ".join(source(data.get(side)) for side in (keys.LOWER_BOUNDS, keys.UPPER_BOUNDS))
    objective = f"cp.{type(problem.objective).__name__}({-1 if maximum else 1} * ({cost}))"
    lines = [
        f"A, b = {source(sp.csr_array(A))}, {source(b)}",
        f"x = cp.Variable({len(c)}, bounds=[{bounds}])",
    ]
    return "\n".join([*lines, "s = b - A @ x", f"problem = cp.Problem({objective}, [{', '.join(rows)}])"])
