"""`mq.InteriorPoint` gives a plain status only if it is right."""

import math
import os
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.qp.program import Stated
from marginqp.qp.read import read_matrices
from marginqp.solving.qp import by_kkt
from tests.sweeps import interior_point as sweep

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
ALWAYS_SETTLED = (sweep.ordinary, sweep.mixed_units, sweep.planted_cones, sweep.roots_and_reciprocals)


@pytest.mark.parametrize("family", sweep.FAMILIES)
def test_the_sweep(family):
    found = set(sweep.outcomes(family, range(8)).values())
    assert found == {"right"} if family in ALWAYS_SETTLED else "wrong" not in found


@pytest.mark.parametrize("wrong", [1.00001, 0.0, sweep.INFEASIBLE, sweep.UNBOUNDED])
def test_the_sweep_tells_a_wrong_answer(wrong):
    problem, optimum = sweep.qp(None, [1], [[-1]], [-1])
    assert optimum == 1 and sweep.outcome(problem, wrong) == "wrong"


@pytest.mark.parametrize("by", [1e-7, 1e-9, 1e-12])
def test_a_narrow_miss_is_not_optimal(by):
    for parts, optimum in (
        (([1, 1], [[-1, -1], [1, 1]], [-1, 1 - by]), sweep.INFEASIBLE),
        (([1, 1 + by], [[-1, -1]], [-1]), sweep.UNBOUNDED),
        (([1, 1], [[-1, -1], [1, 1]], [-1, 1 + by]), 1),
    ):
        problem, exact = sweep.qp(None, *parts)
        assert exact == optimum and sweep.outcome(problem, optimum) == "right"


def test_a_ray_without_a_feasible_point_is_not_unbounded():
    problem, optimum = sweep.qp(None, [1, -1], [[-1, -1], [1, 1]], [-9, np.nextafter(9, 0)])
    assert optimum == sweep.INFEASIBLE and sweep.outcome(problem, optimum) != "wrong"


@pytest.mark.parametrize(
    ("parts", "optimum"),
    [
        (([0, 1], [[-1, -1], [1, 1 - 2.0**-50]], [-1, 0]), 2.0**50),
        (([0, -1], [[-1, -1], [1, 1 + 2.0**-50]], [0, 1]), -(2.0**50)),
    ],
)
def test_nearly_parallel_rows_meet(parts, optimum):
    problem, exact = sweep.qp(None, *parts)
    assert exact == optimum and sweep.outcome(problem, optimum) != "wrong"


def test_an_optimum_that_rounding_moves_is_inaccurate():
    P = np.array([[1, 1], [1, 1 + 1e-12]]) / 3
    problem, _ = sweep.qp(P, [1e-6, -1e-6], [[0, 0]], [1])
    problem.solve(solver=mq.InteriorPoint())
    assert problem.status == "optimal_inaccurate"


@pytest.mark.parametrize(
    ("family", "seed", "optimum"),
    [
        (sweep.barely_bounded, 1089, sweep.UNBOUNDED),
        (sweep.far_optimum, 1089, -1.021624659415598),
        (sweep.far_optimum, 1143, 1.9996966533152856),
    ],
)
def test_a_slope_within_rounding_that_leads_far_is_inaccurate(family, seed, optimum):
    problem, exact = family(np.random.default_rng(seed))
    problem.solve(solver=mq.InteriorPoint())
    assert exact == pytest.approx(optimum) and problem.status == "optimal_inaccurate"


@pytest.mark.parametrize("rows", [10, 5000])
@pytest.mark.parametrize(
    ("bound", "status"), [(None, "optimal_inaccurate"), (1e15, "optimal_inaccurate"), (100, "optimal")]
)
def test_costs_that_cancel_only_to_rounding_beside_a_fit(rows, bound, status):
    """As stored, 0.1 + 0.2 exceeds 0.3, so the objective falls by 3e-17 along (1, 1, -1)."""
    x, level = cp.Variable(3), cp.Variable()
    fit = cp.norm1(level - np.linspace(0, 1, rows)) / rows
    limits = [x[:2] + x[2] <= 1, *([x <= bound, x >= -bound] if bound else [])]
    problem = cp.Problem(cp.Minimize(fit - np.array([0.1, 0.2, 0.3]) @ x), limits)
    problem.solve(solver=mq.InteriorPoint())
    assert problem.status == status
    if bound != 1e15:
        assert problem.value == pytest.approx(rows / (rows - 1) / 4 - 0.3, rel=1e-8)


def test_a_level_direction_and_a_distant_bound_leave_an_optimum():
    problem, optimum = sweep.qp(None, [-3, 2], [[3, -2], [1, 0], [-1, 0]], [1, 1e9, 1e9])
    assert optimum == -1 and sweep.outcome(problem, optimum) == "right"


def test_a_feature_that_repeats_others_to_rounding_leaves_an_optimum():
    random = np.random.default_rng(0)
    A, y, x = random.normal(size=(40, 2)), random.normal(size=40), cp.Variable(3)
    optimum = cp.Problem(cp.Minimize(cp.norm1(A @ x[:2] - y))).solve(solver="CLARABEL")
    problem = cp.Problem(cp.Minimize(cp.norm1(np.c_[A, A @ [0.1, 0.7]] @ x - y)))
    assert sweep.outcome(problem, optimum) == "right"


def test_the_prover_takes_a_curvature_with_stored_zeros():
    assert "wrong" not in sweep.outcomes(sweep.far_optimum, [1005]).values()


def test_equations_that_disagree_only_by_rounding_are_solved():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[0]), [x[0] == 0.1, x[1] == 0.2, cp.sum(x) == 0.3])
    assert sweep.outcome(problem, 0.1) == "right"


@pytest.mark.parametrize("size", [1e-6, 1e4, 1e8])
def test_roots_and_reciprocals_and_their_multipliers(size):
    x = cp.Variable()
    root = math.sqrt(size)
    for objective, optimum, slope in ((cp.inv_pos(x), 1 / size, size**-2), (-cp.sqrt(x), -root, 0.5 / root)):
        problem = cp.Problem(cp.Minimize(objective), [bound := x <= size])
        assert sweep.outcome(problem, optimum) == "right"
        assert bound.dual_value == pytest.approx(slope, rel=1e-4, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_multipliers_of_cones_are_good_to_the_root_of_the_tolerance(seed):
    random = np.random.default_rng(seed)
    x, edge, multiplier = cp.Variable(6), np.array([3, 1, 2, 2]) / 3, np.array([3, -1, -2, -2]) / 3
    matrices = random.normal(size=(3, 4, 6))
    cones = [cp.SOC(A[0] @ (x - 1) + edge[0], A[1:] @ (x - 1) + edge[1:]) for A in matrices]
    cp.Problem(cp.Minimize(multiplier @ matrices.sum(axis=0) @ x), cones).solve(solver=mq.InteriorPoint())
    for cone in cones:
        assert np.concatenate([np.ravel(part) for part in cone.dual_value]) == pytest.approx(
            multiplier, abs=1e-4
        )


@pytest.mark.skipif("MARGINQP_DATA" not in os.environ, reason="needs the public data sets")
@pytest.mark.parametrize("name", ["QSCSD6", "QSHELL"])
def test_each_row_holds_on_its_own_scale(name):
    stated = Stated(qp := read_matrices(Path(os.environ["MARGINQP_DATA"], "qp", f"{name}.mat")))
    stated.problem.solve(solver=mq.InteriorPoint())
    assert by_kkt(qp, stated.answer(stated.problem.status, None), 1e-6)[:2] == ("optimal", "kkt")
