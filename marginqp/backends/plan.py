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
    RIVALS = "each row's own class against each other"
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
    #: The largest multiplier that a shortfall of 1 calls for, times the mean K(x, x).
    stiffness: float = 0.0


#: Past these sizes, a fallback would take minutes where the first method took seconds.
_MOST_FACTORED, _MOST_COMPILED_CELLS = 4000, 300_000
#: On less data than this, Clarabel is as fast as we are on a cone program, and has no compiled loops to load.
_FEWEST_CELLS = 10_000
#: With this many features, or fewer, a system in w is small however few the rows are.
_FEW_FEATURES = 30
#: On fewer rows, a factorisation is done before an iterative method has repaid its passes.
_FEWEST_FOR_DESCENT = 200
#: When rows and features both pass this, what stalls coordinate descent stalls SMO too.
_LARGE_BOTH_WAYS = 1500
#: Up to this stiffness, conjugate gradients solve a curved loss in a few dozen kernel sums.
_MILD = 30
#: Above this many rows, the barrier beats SMO on tall data whatever the stiffness.
MOST_TAME_ROWS = 1500
#: On this few rows, pivots alone are as quick as the barrier and its crossover, and half as long to compile.
_FEW_PIVOTS = 150
#: On fewer rows, SMO and its exact finish are done before the barrier has taken its dozen steps.
_FEWEST_FOR_BARRIER = 200
#: Past these, screening and working sets repay their overhead: in nanoseconds, and in cells of X.
_LONGEST_TOGETHER, _MOST_CELLS_TOGETHER = 1e7, 150_000


def plan(shape: ProblemShape) -> tuple[Method, ...]:
    """Each method is tried only if those before it gave no certified answer."""
    small = shape.cells <= _MOST_COMPILED_CELLS
    if shape.form == ProblemClass.RIVALS:
        return (Method.MANY_CLASSES,) + (Method.CLARABEL,) * small
    if shape.form == ProblemClass.CONIC:
        return Method.CLARABEL, Method.SCS
    if shape.form in (ProblemClass.LP, ProblemClass.QP, ProblemClass.SOCP):
        first = Method.CLARABEL, Method.INTERIOR_POINT
        last = {ProblemClass.LP: Method.HIGHS, ProblemClass.QP: Method.OSQP, ProblemClass.SOCP: Method.SCS}[
            shape.form
        ]
        return (first if shape.cells < _FEWEST_CELLS else first[::-1]) + (last,) * small

    n, d = shape.rows, shape.features
    tall = d is not None and d <= min(max(n, _FEW_FEATURES), _MOST_FACTORED)
    outside = [Method.CLARABEL] * small
    methods = []
    mild = (
        shape.form == ProblemClass.CURVED
        and not shape.kinks
        and shape.stiffness <= _MILD
        and n <= _MOST_FACTORED
    )
    if d is None and n > _FEWEST_FOR_DESCENT and (shape.form == ProblemClass.SMOOTH or mild):
        methods.append(Method.NEWTON_BY_KERNEL)
    # A barrier step costs d^3 / 3 besides the rows, which many sparse features cannot repay.
    wide = d is not None and n > _FEWEST_FOR_DESCENT
    wide = wide and (not tall or (shape.sparse and (d or 0) ** 3 > 150 * shape.cells + 1e8))
    if shape.form == ProblemClass.SMOOTH or (tall and shape.form == ProblemClass.CURVED):
        methods += [Method.COORDINATE_DESCENT] * (wide and shape.sparse and not shape.kinks)
        return *methods, Method.INTERIOR_POINT, *outside
    if wide and d is not None:
        methods.append(Method.BRIEF_SMO if shape.hard else Method.COORDINATE_DESCENT)
        if min(n, d) > _LARGE_BOTH_WAYS:  # a sparse factorisation does not mind
            methods, outside = methods + outside, []
    if not tall or _tame(shape):
        methods.append(Method.SMO)
    if tall or n <= _MOST_FACTORED:
        exact = [Method.INTERIOR_POINT, Method.ACTIVE_SET]
        methods += exact[::-1] if tall and n <= _FEW_PIVOTS else exact
    return (*methods, *outside)


def plan_together(rows: Index, features: int, linear: bool) -> tuple[Mask, Vector]:
    """For small problems of these sizes: whether the barrier goes before SMO, and about how many nanoseconds
    each takes. That is 0 for a problem that is better solved alone.
    """
    by_smo = 5e3 + rows * (rows + 100.0) * (0.6 + features / 40)
    by_barrier = 2e4 + (rows * (350.0 + 20 * features + features**2 / 6) + features**3 / 2)
    first = rows > max(_FEWEST_FOR_BARRIER, 8 * features) if linear else np.zeros(len(rows), dtype=bool)
    small = np.where(
        first, by_barrier <= _LONGEST_TOGETHER, rows <= min(4000, _MOST_CELLS_TOGETHER / features)
    )
    return first, np.where(first, by_barrier, by_smo) * small


def _tame(shape: ProblemShape) -> bool:
    """Whether SMO will be done in a few sweeps, before the barrier has taken its dozen steps."""
    if shape.rows > MOST_TAME_ROWS or shape.stiffness <= 0.01:  # nearly every multiplier then ends on a bound
        return False
    if shape.rows <= 8 * (
        shape.features or 0
    ):  # the classes are separable, or nearly, so a large C hardly binds
        return shape.stiffness < 1e5
    return shape.rows <= 100 and shape.stiffness < 200
