"""Which methods to try on a problem, and in which order. A pure function of the problem's shape."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from marginqp.core.arrays import Index, Mask, Vector


class Method(StrEnum):
    INTERIOR_POINT = "interior_point"
    ACTIVE_SET = "active_set"
    #: With an exact finish.
    SMO = "smo"
    #: A short run, after which the audit can look for a witness that the data is not separable.
    BRIEF_SMO = "brief smo"
    COORDINATE_DESCENT = "coordinate descent"
    NEWTON_BY_KERNEL = "Newton"
    MANY_CLASSES = "coordinate descent by rows, then the method of multipliers"
    CLARABEL = "clarabel"
    SCS = "scs"
    OSQP = "osqp"
    HIGHS = "highs"


class ProblemClass(StrEnum):
    #: Composite forms, by their losses.
    KINKED = "piecewise linear"
    CURVED = "piecewise linear-quadratic, with some curvature"
    SMOOTH = "with a smooth loss"
    MANY_CLASSES = "each row's own class against each other"
    #: Cone programs.
    LP = "linear program"
    QP = "quadratic program"
    SOCP = "with second-order cones"
    CONIC = "with other curved cones"


@dataclass(frozen=True, kw_only=True)
class ProblemShape:
    form: ProblemClass
    #: Of a composite form, the terms.
    rows: int
    #: Those that some row uses. None with a kernel.
    features: int | None
    #: The numbers that an outside solver would be given: the nonzeros of X, or the whole Gram matrix.
    cells: int
    sparse: bool = False
    hard: bool = False
    #: Whether a curved form has kinks or constraints too.
    kinks: bool = False
    #: C times the mean K(x, x), which has no unit. The larger it is, the worse the dual is conditioned.
    #: For any loss, C is the largest multiplier that a shortfall of 1 calls for.
    scaled_C: float = 0.0


#: Past these sizes, a fallback would take minutes where the first method took seconds.
_MOST_FACTORED, _MOST_COMPILED_CELLS = 4000, 300_000
#: On less data than this, Clarabel is as fast as we are on a cone program, and has no compiled loops to load.
_FEWEST_CELLS = 10_000
#: With this many features, or fewer, a system in w is small however few the rows are.
FEW_FEATURES = 30
#: On fewer rows, a factorisation is done before an iterative method has repaid its passes.
_FEWEST_FOR_DESCENT = 200
#: When rows and features both pass this, what stalls coordinate descent stalls SMO too.
_LARGE_BOTH_WAYS = 1500
#: Up to this scaled C, conjugate gradients solve a curved loss in a few dozen products with K.
_WELL_CONDITIONED_C = 30
#: Above this many rows, the barrier beats SMO on tall data whatever C is.
MOST_ROWS_FOR_SMO = 1500
#: Up to this scaled C, nearly every multiplier ends on a bound, and SMO must move each one there.
_TINY_C = 0.01
#: With at most this many rows for each feature, the classes are nearly separable, so a large C hardly binds.
_ROWS_PER_FEATURE = 8
#: SMO is then quick up to this scaled C.
_MOST_C_IF_SEPARABLE = 1e5
#: Otherwise it is quick only up to this many rows and this scaled C.
_FEW_ROWS, _MOST_C_IF_FEW = 100, 200
#: On this few rows, pivots alone are as quick as the barrier and its crossover, and half as long to compile.
_FEW_PIVOTS = 150
#: On fewer rows, SMO and its exact finish are done before the barrier has taken its dozen steps.
_FEWEST_FOR_BARRIER = 200
#: Past these, screening and working sets repay their overhead: in nanoseconds, in cells of X, and in rows.
_LONGEST_IN_BATCH, _MOST_CELLS_IN_BATCH, _MOST_ROWS_IN_BATCH = 1e7, 150_000, 4000
#: For a cone program, a third solver that shares no method with the two interior-point ones.
_LAST_RESORT = {ProblemClass.LP: Method.HIGHS, ProblemClass.QP: Method.OSQP, ProblemClass.SOCP: Method.SCS}


def plan(shape: ProblemShape) -> tuple[Method, ...]:
    """Each method is tried only if those before it gave no certified answer."""
    if shape.form == ProblemClass.MANY_CLASSES:
        return Method.MANY_CLASSES, *_if_small(shape, Method.CLARABEL)
    if shape.form == ProblemClass.CONIC:
        return Method.CLARABEL, Method.SCS
    if shape.form in _LAST_RESORT:
        first = Method.CLARABEL, Method.INTERIOR_POINT
        if shape.cells >= _FEWEST_CELLS:
            first = Method.INTERIOR_POINT, Method.CLARABEL
        return *first, *_if_small(shape, _LAST_RESORT[shape.form])
    return _plan_composite(shape)


def _if_small(shape: ProblemShape, outside: Method) -> list[Method]:
    return [outside] if shape.cells <= _MOST_COMPILED_CELLS else []


def _plan_composite(shape: ProblemShape) -> tuple[Method, ...]:
    n, d = shape.rows, shape.features
    smooth, curved = shape.form == ProblemClass.SMOOTH, shape.form == ProblemClass.CURVED
    # Tall: a system in w can be factored, and is the smaller one. Wide: coordinate descent goes first.
    tall = d is not None and d <= min(max(n, FEW_FEATURES), _MOST_FACTORED)
    wide = d is not None and n > _FEWEST_FOR_DESCENT and (not tall or _too_sparse_to_factor(shape, d))
    methods, outside = [], _if_small(shape, Method.CLARABEL)

    if d is None and n > _FEWEST_FOR_DESCENT:
        well_conditioned = curved and not shape.kinks and shape.scaled_C <= _WELL_CONDITIONED_C
        if smooth or (well_conditioned and n <= _MOST_FACTORED):
            methods.append(Method.NEWTON_BY_KERNEL)
    if smooth or (tall and curved):
        if wide and shape.sparse and not shape.kinks:
            methods.append(Method.COORDINATE_DESCENT)
        return *methods, Method.INTERIOR_POINT, *outside

    if wide and d is not None:
        methods.append(Method.BRIEF_SMO if shape.hard else Method.COORDINATE_DESCENT)
        if min(n, d) > _LARGE_BOTH_WAYS:  # so Clarabel's sparse factorisation goes before SMO
            methods, outside = methods + outside, []
    if not tall or _smo_is_quick(shape):
        methods.append(Method.SMO)
    if tall and n <= _FEW_PIVOTS:
        methods += [Method.ACTIVE_SET, Method.INTERIOR_POINT]
    elif tall or n <= _MOST_FACTORED:
        methods += [Method.INTERIOR_POINT, Method.ACTIVE_SET]
    return *methods, *outside


def _too_sparse_to_factor(shape: ProblemShape, d: int) -> bool:
    """Whether a barrier step's d^3 outweighs some 150 passes over the nonzeros, and is not small anyway."""
    return shape.sparse and d**3 > 150 * shape.cells + 1e8


def plan_batch(rows: Index, features: int, linear: bool) -> tuple[Mask, Vector]:
    """For small problems of these sizes: whether the barrier goes before SMO, and the nanoseconds of each.

    The time is an estimate. It is 0 for a problem that is better solved alone.
    """
    by_smo = 5e3 + rows * (rows + 100.0) * (0.6 + features / 40)
    by_barrier = 2e4 + (rows * (350.0 + 20 * features + features**2 / 6) + features**3 / 2)
    first = linear & (rows > max(_FEWEST_FOR_BARRIER, _ROWS_PER_FEATURE * features))
    most_rows = min(_MOST_ROWS_IN_BATCH, _MOST_CELLS_IN_BATCH / features)
    small = np.where(first, by_barrier <= _LONGEST_IN_BATCH, rows <= most_rows)
    return first, np.where(first, by_barrier, by_smo) * small


def _smo_is_quick(shape: ProblemShape) -> bool:
    """Whether SMO will be done in a few sweeps, before the barrier has taken its dozen steps."""
    if shape.rows > MOST_ROWS_FOR_SMO or shape.scaled_C <= _TINY_C:
        return False
    if shape.rows <= _ROWS_PER_FEATURE * (shape.features or 0):
        return shape.scaled_C < _MOST_C_IF_SEPARABLE
    return shape.rows <= _FEW_ROWS and shape.scaled_C < _MOST_C_IF_FEW
