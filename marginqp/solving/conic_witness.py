"""The cone checker's verdict on a witness that the interior-point method found. No other solver is called."""

import time

import numpy as np

from marginqp.certify.cone.bounds import DualBounds, PrimalBounds
from marginqp.certify.cone.problem import ConeRows, Problem, System
from marginqp.certify.repair.attempts import repaired
from marginqp.certify.repair.exact_rays import exact_ray
from marginqp.certify.repair.feasibility import PointUnderRepair, Repair
from marginqp.certify.repair.proposals import proposals
from marginqp.core.arrays import Vector
from marginqp.core.balls import Ball, BallMatrix
from marginqp.declare.conic import cones
from marginqp.solvers.conic.problem import ConicForm

#: How far a repair enters the cones, as a share of a row's terms: well past rounding, and too little to
#: undo a witness.
_MARGIN = 1e-13


def proved_witness(program: ConicForm, status: str, guesses: list[Vector], deadline: float) -> Vector | None:
    """A Farkas vector ("infeasible") or a ray ("unbounded") near one of the guesses, if one is proved."""
    checker: PrimalBounds | DualBounds
    if status == "infeasible":
        checker, rates, sign = DualBounds(_problem(_constraints(program, program.h))), program.h, -1.0
    else:
        directions = _constraints(program, 0 * program.h)
        if len(curved := np.unique(program.P.nonzero()[0])):
            curvature = program.P.tocsr()[curved]
            curvature.eliminate_zeros()  # the checker takes each stored entry for one that it can solve for
            directions = directions.with_equations(BallMatrix.exact(curvature))
        checker, rates, sign = PrimalBounds(_problem(directions, program.q)), program.q, 1.0
    system = checker.system

    def overdue() -> bool:
        return time.perf_counter() > deadline

    for guess in guesses:
        repair = Repair(system, guess, [])
        repair.overdue = overdue
        draft = PointUnderRepair(guess, guess == 0, np.zeros(system.matrix.shape[0], dtype=bool))
        for tried in repaired(repair, draft, _MARGIN, False, deadline, lambda: False):
            if overdue():
                return None
            if not (np.isfinite(tried.v).all() and rates @ tried.v < 0):
                continue
            if any(sign * checker.bound(each) < 0 for each in proposals(system, tried, repair)):
                return tried.v
    exact = exact_ray(system, rates, guesses[0] if guesses else None, deadline)
    return exact.head if exact is not None and sign * checker.bound(exact) < 0 else None


def _constraints(program: ConicForm, h: Vector) -> System:
    """h - M x lies in the cones."""
    rows, sizes = np.arange(len(h))[:, None], program.cone_sizes
    tops = program.inequalities.stop + np.cumsum(sizes) - sizes
    tables: list[ConeRows] = [
        (cones.ZeroCone(), rows[: program.equalities]),
        (cones.NonNegativeCone(), rows[program.inequalities]),
        *(
            (cones.SecondOrderCone(), tops[sizes == size, None] + np.arange(size))
            for size in np.unique(sizes)
        ),
    ]
    matrix = -program.M.tocsr()
    matrix.eliminate_zeros()
    return System(BallMatrix.exact(matrix), Ball.exact(h), tables)


def _problem(system: System, cost: Vector | None = None) -> Problem:
    """With a linear objective or none, and no box."""
    size = system.matrix.shape[1]
    zeros, everywhere = Ball.exact(np.zeros(size)), np.full((2, size), [[-np.inf], [np.inf]])
    slopes = zeros if cost is None else Ball.exact(cost)
    return Problem(system, slopes, zeros, Ball.exact(0.0), everywhere, np.zeros(0, np.intp))
