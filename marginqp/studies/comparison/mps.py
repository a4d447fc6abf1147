"""LPs and QPs as MPS files."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import cvxpy as cp
import highspy
import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.data.dataset import Dataset
from marginqp.declare.conic import cones
from marginqp.declare.conic.definitions import require_right_definitions
from marginqp.declare.conic.lowering import Role
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.formulation import as_formulation

#: HiGHS drops matrix entries up to this size, whatever its options.
_SMALLEST = 1e-12
#: An entry this small beside the largest of its column may be dropped.
_NEGLIGIBLE = 1e-8
#: HiGHS takes a cost or a bound from this size for infinite.
_INFINITE = 1e20


def write_mps(problem: Any, path: str | PathLike[str], data: Dataset | None = None) -> None:
    """Write a linear or quadratic program to a file in free MPS format, which most solvers read.

    The file minimises or maximises as the problem does, and has its optimal value. Numbers have 15 digits.
    A variable's entries keep its name, as in `w_0` and `w_1`. The variables that stand for `max`, `abs` and
    squares are `aux_0` and so on.

    Parameters
    ----------
    problem
        A CVXPY problem, or a formulation together with `data`.
    path
        The file to write.
    data
        The data set, for a formulation.

    Raises
    ------
    InputError
        If the problem is no convex LP or QP. Also if HiGHS, which writes the file, would change it: it takes
        no coefficient of 1e15 or more, no cost or bound of 1e20 or more, and drops coefficients under 1e-12.
    """
    if isinstance(problem, cp.Problem) != (data is None):
        raise InputError("Give a CVXPY problem alone, or a formulation with data=.")
    source = problem if data is None else as_formulation(problem).problem(data)
    if not source.is_dcp() or source.is_mixed_integer() or not (program := ConeProgram(source)).polyhedral:
        raise InputError(
            "Only a convex LP or QP can be written as MPS, and this problem is neither. "
            "A comparison's script() exports any problem."
        )
    require_right_definitions(program.lowering.defined)
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "small_matrix_value": _SMALLEST}.items():
        highs.setOptionValue(name, value)
    if highs.passModel(_model(program)) == highspy.HighsStatus.kError:
        raise InputError(
            "HiGHS refuses the problem: it takes no coefficient of 1e15 or more. Rescale the data."
        )
    with write_atomically(path) as scratch:
        named = Path(f"{scratch}.mps")  # HiGHS chooses the format by the suffix
        try:
            if highs.writeModel(str(named)) == highspy.HighsStatus.kError:
                raise InputError(f"Cannot write {path}. Check that its folder can be written to.")
            named.replace(scratch)
        finally:
            named.unlink(missing_ok=True)


def _model(program: ConeProgram) -> Any:
    general = ~program.where(roles=[Role.DOMAIN])
    general[program.bounds.rows] = False
    matrix, right_sides = sp.csc_array(program.matrix[general]), -program.rows.constant[general]
    matrix.sum_duplicates()
    _require_representable(matrix, program, right_sides)

    model = highspy.HighsModel()
    lp = model.lp_
    lp.num_row_, lp.num_col_ = matrix.shape
    lp.sense_ = highspy.ObjSense.kMinimize if program.sense > 0 else highspy.ObjSense.kMaximize
    lp.offset_, lp.col_cost_ = program.sense * program.constant, program.sense * program.cost
    lp.col_lower_, lp.col_upper_ = program.box
    lp.row_lower_, lp.row_upper_ = (
        right_sides,
        np.where(program.where(cone=cones.ZeroCone)[general], right_sides, np.inf),
    )
    lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = matrix.indptr, matrix.indices, matrix.data
    lp.col_names_, lp.row_names_ = _names(program), [f"row_{k}" for k in range(len(right_sides))]
    if len(quadratic := np.flatnonzero(program.curvature)):
        hessian = model.hessian_
        hessian.dim_, hessian.format_ = program.size, highspy.HessianFormat.kTriangular
        hessian.start_ = np.searchsorted(quadratic, np.arange(program.size + 1))
        hessian.index_, hessian.value_ = quadratic, program.sense * program.curvature[quadratic]
    return model


def _require_representable(matrix: Any, program: ConeProgram, right_sides: Any) -> None:
    """An entry that HiGHS drops must be mere rounding beside the rest of its column."""
    sizes = np.abs(matrix.data)
    columns = np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))
    largest = np.zeros(matrix.shape[1])
    np.maximum.at(largest, columns, sizes)
    lost = (sizes <= _SMALLEST) & (sizes > _NEGLIGIBLE * largest[columns])
    if lost.any() or ((program.curvature != 0) & (np.abs(program.curvature) <= _SMALLEST)).any():
        raise InputError(f"HiGHS would drop coefficients under {_SMALLEST:g} that matter. Rescale the data.")
    numbers = np.abs(np.concatenate([program.cost, right_sides, *program.box]))
    if (numbers[np.isfinite(numbers)] >= _INFINITE).any():
        raise InputError(
            "HiGHS would take costs or bounds of 1e20 for infinite. Lower C, or rescale the data."
        )


def _names(program: ConeProgram) -> list[str]:
    names = [f"aux_{k}" for k in range(program.size)]
    for variable in program.source.variables():
        stem = re.sub(r"\W", "_", variable.name(), flags=re.ASCII)
        own = [f"{stem}_{k}" for k in range(variable.size)] if variable.shape else [stem]
        if (place := program.place_of(variable)) is not None and set(names).isdisjoint(own):
            names[place] = own
    return names
