"""`mq.InteriorPoint` on QPs that are degenerate, and its screening."""

import os
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import marginqp as mq
from marginqp.backends.ours.interior_point import InteriorPointBackend
from marginqp.core.progress import listening
from marginqp.formulations import l1, robust
from marginqp.qp.program import Stated
from marginqp.qp.read import read_matrices
from tests.support import maros_meszaros
from tests.support.generators import dense
from tests.sweeps.cone_families import group_lasso


@pytest.mark.skipif("MARGINQP_DATA" not in os.environ, reason="needs the public data sets")
@pytest.mark.parametrize("name", ["CVXQP3_S", "QGROW7", "QPCBLEND", "QRECIPE", "QFORPLAN", "LISWET9"])
@pytest.mark.parametrize("as_ranges", [False, True])
def test_maros_meszaros(name, as_ranges):
    problem = maros_meszaros.problem(name, as_ranges)
    assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(maros_meszaros.optima()[name], rel=1e-6)
    assert problem.status == "optimal"


@pytest.mark.parametrize("bound", [1e8, 1e12, 1e16, 1e19, 1e20, 1e30, np.inf])
def test_a_huge_bound(bound):
    x = cp.Variable()
    for objective, optimum in ((x, 1), (-x, -bound if bound < 1e20 else -np.inf)):
        problem = cp.Problem(cp.Minimize(objective), [x >= 1, x <= bound])
        assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(optimum, rel=1e-8)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@given(st.integers(0, 2**32), st.integers(2, 60), st.integers(0, 3), st.sampled_from([0.1, 1.0]))
def test_degenerate_programs_with_a_planted_optimum(seed, n, decades, density):
    """Rows repeat and depend on each other, P is singular, and many tight rows have no multiplier."""
    random = np.random.default_rng(seed)

    def matrix(rows):
        A = random.integers(-3, 4, (rows, n)) * (random.random((rows, n)) < density)
        return np.vstack([A, A[::2], A[:1] + A[-1:]]).astype(float)

    A, G, root, best = matrix(n // 3 + 1), matrix(n), matrix(n // 4 + 1), random.integers(-3, 4, n)
    slack = random.integers(0, 3, len(G))
    z = random.integers(0, 2, len(G)) * (slack == 0)
    q = -root.T @ (root @ best) - G.T @ z - A.T @ random.integers(-2, 3, len(A))
    optimum = np.sum((root @ best) ** 2) / 2 + q @ best
    sizes = 10.0 ** random.uniform(-decades, decades, n)
    # Powers of 2 change no digit. Rounding in other units can leave the stored problem unbounded.
    exact = 2.0 ** np.round(np.log2(sizes))
    for units, statuses in ((exact, ["optimal"]), (sizes, ["optimal", "optimal_inaccurate"])):
        x = cp.multiply(units, cp.Variable(n))
        rows = [A @ x == A @ best, G @ x <= G @ best + slack]
        problem = cp.Problem(cp.Minimize(cp.sum_squares(root @ x) / 2 + q @ x), rows)
        assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(optimum, rel=1e-7, abs=1e-7)
        assert problem.status in statuses


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_a_tolerance_out_of_reach_gives_the_best_point():
    problem = l1().problem(mq.Dataset(*dense(200, 5)))
    optimum = problem.solve("HIGHS")
    assert problem.solve(solver=mq.InteriorPoint(tol=1e-30)) == pytest.approx(optimum, rel=1e-9)
    assert problem.status == "optimal_inaccurate"


@mq.formulation
def retyped_l1(m):
    xi, up, down = cp.Variable(m.n), cp.Variable(m.d, nonneg=True), cp.Variable(m.d, nonneg=True)
    rows = [m.w == up - down, 3 * m.margins + 3 * xi >= 3, xi >= 0]
    return cp.Problem(cp.Minimize(cp.sum(up + down) + m.weights @ xi), rows)


@mq.formulation
def ridge_and_largest(m):
    penalty = cp.sum_squares(m.w[:6]) + cp.norm_inf(m.w)
    return cp.Problem(cp.Minimize(penalty + m.weights @ cp.abs(1 - m.margins)))


@mq.formulation
def boxed_pinball(m):
    loss = cp.maximum(1 - m.margins, 0.3 * (m.margins - 2))
    return cp.Problem(cp.Minimize(cp.norm_inf(m.w) + m.weights @ loss), [m.w >= -0.1, cp.norm(m.w) <= 0.5])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("family", [l1, ridge_and_largest, robust, group_lasso, retyped_l1, boxed_pinball])
def test_screening_finds_the_optimum_of_the_whole_program(family, sparse):
    X, y = dense(2500, 12)
    data = mq.Dataset(sp.csr_array(X * (np.abs(X) > 1.5)) if sparse else X, y)
    screened, whole = (mq.solve(family(), data, InteriorPointBackend(on)) for on in (True, False))
    assert len(screened.route) == 1 and "screening kept" in screened.route[0]
    assert "screening" not in whole.route[0] and screened.status == whole.status == "optimal"
    assert screened.objective == pytest.approx(whole.objective, rel=1e-8)


def test_hinges_that_cross_are_brought_back(monkeypatch):
    problem = l1().problem(mq.Dataset(*dense(2500, 12)))
    optimum = problem.solve("HIGHS")
    monkeypatch.setattr("marginqp.solvers.conic.runs._KEPT_WIDTHS", 0.4)
    runs = []
    with listening(runs.append):
        assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(optimum, rel=1e-8)
    assert sum(line.startswith("interior point:") for line in runs) > 1
    assert "screening kept" in problem.solver_stats.extra_stats["structure"] and mq.kkt(problem).passed


@pytest.mark.parametrize("links", [15, 18])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_distant_optimum_is_not_called_infeasible_or_unbounded(links, sign):
    x = cp.Variable(links + 1)
    problem = cp.Problem(
        cp.Minimize(sign * x[-1]), [sign * (x[0] - 1) >= 0, sign * (x[1:] - 10 * x[:-1]) >= 0]
    )
    assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(sign * 10.0**links, rel=1e-6)


def test_a_slight_curvature_is_no_ray():
    x, y = cp.Variable(), cp.Variable()
    problem = cp.Problem(cp.Minimize(1e-15 * x**2 - x + y**2), [x >= y])
    assert problem.solve(solver=mq.InteriorPoint()) == pytest.approx(-2.5e14, rel=1e-6)


@pytest.mark.skipif("MARGINQP_DATA" not in os.environ, reason="needs the public data sets")
@pytest.mark.parametrize("name", ["QPCBOEI2", "QBANDM", "QCAPRI"])
def test_a_real_problem_that_a_cut_makes_infeasible(name):
    qp = read_matrices(Path(os.environ["MARGINQP_DATA"], "qp", f"{name}.mat"))
    stated = Stated(qp)
    cut, rows = (np.abs(qp.q) + 1) @ stated.x, stated.problem.constraints
    least = cp.Problem(cp.Minimize(cut), rows).solve(solver="HIGHS")
    problem = cp.Problem(stated.problem.objective, [*rows, cut <= least - 0.01 * abs(least) - 1])
    problem.solve(solver=mq.InteriorPoint())
    assert problem.status == "infeasible"
