"""The linear algebra of the general interior-point method, against dense matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import lu_solve

from marginqp.solvers.conic import newton_systems
from marginqp.solvers.conic.cones import ScaledSecondOrder
from marginqp.solvers.conic.newton_systems import Bordered, Unsplit
from marginqp.solvers.conic.problem import ConicForm
from marginqp.solvers.conic.refinement import NewtonSolver
from marginqp.solvers.conic.saddle import Equilibrated, partition

SEEDS = st.integers(0, 2**32)


def never():
    """A check that lets the work go on."""


def inside(sizes, random):
    tails = [random.normal(size=size - 1) for size in sizes]
    return np.concatenate([np.append(np.linalg.norm(tail) + random.uniform(0.01, 2), tail) for tail in tails])


@given(SEEDS, st.integers(1, 90), st.integers(0, 4), st.sampled_from([0.1, 1.0]))
def test_the_bordered_system_is_the_whole_one(seed, count, width, density):
    random = np.random.default_rng(seed)
    B = sp.block_diag([random.normal(size=(size, size)) for size in random.integers(1, 5, count)])
    C = random.normal(size=(B.shape[0], 30 * width)) * (random.random((B.shape[0], 30 * width)) < density)
    C[1::2] = -0.3 * C[: len(C) // 2 * 2 : 2]
    K = np.block([[(B + B.T).toarray(), C], [C.T, np.zeros((30 * width,) * 2)]])
    vector, diagonal = random.normal(size=(2, len(K)))
    no_links = tuple(np.zeros((2, 0), int))
    system = Bordered(sp.csr_array(K), partition(sp.csr_array(K)), np.ones(len(K)), no_links)
    system.factor(diagonal, np.zeros(0), never)
    assert system.multiply(vector) == pytest.approx(K @ vector)
    assert (K + np.diag(diagonal)) @ system.solve(vector) == pytest.approx(vector, abs=1e-6)


@given(SEEDS, st.integers(1, 40), st.sampled_from([0.05, 1.0]), st.booleans())
def test_both_systems_hold_the_scaling_of_cones_of_any_size(seed, n, density, split):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 2, 3, 4, 5, 9, 40], random.integers(1, 12))
    M = sp.random_array((sizes.sum(), n), density=density, rng=random, format="csr")
    program = ConicForm(sp.eye_array(n, format="csr"), np.ones(n), M, np.ones(sizes.sum()), 0, 0.0, sizes)
    problem = Equilibrated(program, never)
    K, parts = (
        np.nan_to_num(problem.K.toarray())[: problem.size, : problem.size],
        (problem.signs, problem.links),
    )
    newton = NewtonSolver(
        problem, Bordered(problem.K, problem.block, *parts) if split else Unsplit(problem.K, *parts)
    )
    s, z, right = inside(sizes, random), inside(sizes, random), random.normal(size=problem.size)
    newton.factor(np.append(np.ones(n), z), s, never)
    assert newton.squared_times(z) == pytest.approx(s)
    assert newton.multiply(right) == pytest.approx(K @ right)
    K[n:, n:] -= [newton.squared_times(unit) for unit in np.eye(len(z))]
    assert K @ newton.solve(right) == pytest.approx(right, abs=1e-4)
    assert K @ newton.refined(right, newton.solve(right)) == pytest.approx(right, abs=2e-9)


@given(SEEDS)
def test_a_cone_s_reach_and_projection(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 7, 4)
    cone, start = ScaledSecondOrder(0, sizes), inside(sizes, random)
    v, change = random.normal(size=(2, sizes.sum()))
    reach = cone.reach(start, change)
    assert reach == 1000 or cone.depth(start + reach * change) == pytest.approx(0, abs=1e-8)
    near = cone.nearest(v)  # Moreau's decomposition
    assert min(cone.depth(near), cone.depth(near - v)) > -1e-12 and abs(near @ (near - v)) < 1e-12
    slope = (cone.nearest(v + 1e-7 * change) - near) / 1e-7
    assert cone.nearest_slope(v, change[:, None])[:, 0] == pytest.approx(slope, abs=1e-3)


def test_a_large_factorisation_looks_at_the_clock(monkeypatch):
    monkeypatch.setattr(newton_systems, "_BETWEEN_CHECKS", 1)
    A, looks = np.random.default_rng(0).normal(size=(200, 200)), []
    factors = newton_systems._lu(np.array(A, order="F"), lambda: looks.append(1))
    assert lu_solve(factors, A) == pytest.approx(np.eye(200), abs=1e-9) and len(looks) == 4
